"""The training rows, and fitting a recipe on them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from xmodal._core.contract import Estimator, capabilities_of
from xmodal._core.groups import complete, item_groups, selected
from xmodal._core.labels import Labels
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._models.pipeline import ViewPipeline
from xmodal._models.selection.candidates import AS_GIVEN, MAX_LANDMARKS, Recipe
from xmodal._models.unlabelled import independent_rows
from xmodal._solvers.alignment import are_aligned
from xmodal._solvers.scaling import ColumnStatistics
from xmodal._validation.balance import worth_using

MIN_LANDMARKS = 256
#: The landmarks of all views together, where CCA solves for more than two at once.
JOINT_LANDMARKS = 3072
#: Landmarks are halved while a map would take more arithmetic than this, down to 512, or while
#: they would hold more values.
MAX_OPERATIONS, MAX_VALUES = 3e12, 1 << 24
#: Embeddings are dense, so sparse views that are wider than this are never left as they are.
MAX_UNTRAINED_WIDTH = 4096


class TrainingSet:
    """All the rows. `labelled` and `unlabelled` have one row of each group, in random order."""

    def __init__(
        self, views: Mapping[str, Rows], labels: Labels | None, seed: int, work: Work
    ) -> None:
        self.names, self.views = list(views), list(views.values())
        self.labels, self.seed, self.work = labels, seed, work
        self.columns = [ColumnStatistics.of(view.stored, work) for view in self.views]
        for view, columns in zip(self.views, self.columns, strict=True):
            if not columns.variances.any():
                raise ValueError(
                    f"{view.what} is the same in every training row: nothing to learn."
                )
        groups = item_groups(self.views, labels)
        self.groups = np.arange(len(self.views[0])) if groups is None else groups
        self.labelled, self.unlabelled = independent_rows(self.views, labels, self.groups, seed)
        self.n_groups = len(self.labelled) + len(self.unlabelled)
        self.partly_labelled = worth_using(len(self.unlabelled), len(self.labelled))

    @property
    def labels_are_topics(self) -> bool:
        """Whether there are labels to learn, rather than ids that name one or two pairs each."""
        if self.labels is None or self.partly_labelled:
            return self.labels is not None
        labels = self.labels[self.labelled]
        sizes = labels.sets.T @ labels.counts
        return bool(sizes[sizes > 2].sum() > sizes.sum() / 2)

    @cached_property
    def untrained(self) -> Recipe | None:
        """The recipe that leaves the views as they are, if they are aligned already."""
        wide = any(c.sparse and len(c.mean) > MAX_UNTRAINED_WIDTH for c in self.columns)
        pairs = selected(self.views, None, complete(self.views))[0]
        if wide or len(pairs[0]) < 2 or not are_aligned(pairs):
            return None
        return Recipe("no training", (AS_GIVEN,) * len(self.views))

    def fit(
        self,
        recipe: Recipe,
        rows: np.ndarray | None = None,
        most_landmarks: int = MAX_LANDMARKS,
    ) -> ViewPipeline:
        """The recipe, fitted on some rows or all. Large views are mapped block by block."""
        views = self.views if rows is None else [_taken(view, rows) for view in self.views]
        groups = self.groups if rows is None else self.groups[rows]
        labels = self.labels if rows is None or self.labels is None else self.labels[rows]
        if recipe.model == "CCA" and len(views) > 2:
            joint = max(JOINT_LANDMARKS // len(views), MIN_LANDMARKS // 2)
            most_landmarks = min(most_landmarks, joint)
        maps: dict[str | int, object] = {}
        widths = []
        for i, (view, columns) in enumerate(zip(views, self.columns, strict=True)):
            items, features = view.stored.distinct()[0], recipe.features[i]
            count = _affordable(items, columns, most_landmarks)
            if recipe.model != "Contrastive":
                maps[i] = features.build(count, self.seed, self.work)
            linear = features.kernel == "linear"
            n_varying = int(np.count_nonzero(columns.variances))
            widths.append(n_varying if linear else min(count, len(items)))
        n_pairs = max(len(np.unique(groups[complete(views)])), 1)
        model = recipe.build(n_pairs, widths, self.seed, self.work)
        pipeline = ViewPipeline(maps, model or "passthrough")
        return fit_pipeline(pipeline, dict(zip(self.names, views, strict=True)), labels)


def fit_pipeline(pipeline: ViewPipeline, views: Any, y: Any) -> ViewPipeline:
    """Fit, with labels only if the model needs them, and keep of each kernel map what is read."""
    pipeline.fit(views, y if pipeline.capabilities.labels == "required" else None)
    for position, name in enumerate(pipeline.view_names_):
        kernel_map = pipeline.transformers_.get(name)
        if kernel_map is not None and kernel_map.kernel_ != "linear":
            # The embeddings stay the same, but need no landmarks × landmarks matrix.
            kernel_map._narrow(pipeline.model_._narrow(position))
    return pipeline


def member_embeddings(model: Estimator, views: Sequence[Rows]) -> list[np.ndarray]:
    """The embeddings of each view's existing rows, without the model's own hub correction."""
    end = -capabilities_of(model).hub_columns or None
    return [np.asarray(model.transform(v.stored, view=i))[:, :end] for i, v in enumerate(views)]


def values_a_row(view: Rows, columns: ColumnStatistics) -> float:
    """How many values a kernel reads in one row."""
    return columns.n_nonzero.sum() / columns.n_rows if columns.sparse else view.shape[1]


def landmarks_for(view: Rows, most: int) -> int:
    """The number of landmarks for a view. One with few columns has no use for many."""
    return min(most, max(64 * view.shape[1], MIN_LANDMARKS))


def _taken(view: Rows, rows: np.ndarray) -> Rows:
    """A few rows of a file or a Dask array are read once, as a fit passes over them often."""
    taken = view.take(rows)
    small = len(rows) * view.shape[1] <= MAX_VALUES
    return taken.by_item(Rows.load) if small and not view.resident else taken


def _affordable(view: Rows, columns: ColumnStatistics, most: int) -> int:
    count, values = landmarks_for(view, most), values_a_row(view, columns)
    while count > 512 and len(view) * count * (3 * count + 10 * values) > MAX_OPERATIONS:
        count //= 2
    return min(count, max(int(MAX_VALUES / values), MIN_LANDMARKS))
