"""Regressing views onto their labels, with a ridge and a calibration from held-out scores."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

import numpy as np

from xmodal._core.groups import item_groups, shuffled
from xmodal._core.labels import Labels
from xmodal._core.memory import require_memory
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.classifier import Block, Classifier, ViewClassifier, classify, classify_views
from xmodal._solvers.linalg import Scaling
from xmodal._solvers.posteriors import Calibration, row_blocks
from xmodal._solvers.ridge_path import RIDGES, RidgePath, label_path, principal_coordinates
from xmodal._solvers.summary import Summary, summarize

#: The maximum number of rows on which the ridge is chosen and the scores are calibrated; of this
#: many items or fewer, up to five times as many.
CALIBRATION_ROWS = 8192
#: The maximum number of scores that calibration holds for a view. Over 2,048 labels, it takes fewer
#: rows.
CALIBRATION_SCORES = 1 << 24
#: Nothing is learned from held-out rows if over this share of them are alone in their labels.
MAX_ALONE = 0.5
#: The ridge in that case, as a multiple of the mean eigenvalue.
PLAIN_RIDGE = 3.0
#: A class of no more rows than this, on average, may be one photo with its captions.
MAX_CAPTIONS = 10


class LabelRegression:
    """The regressions of some views, which have all their labelled rows.

    Attributes
    ----------
    sample : array of int
        The increasing numbers of the labelled rows whose held-out scores are used.
    groups : array of int or None
    rule : Calibration
    """

    def __init__(
        self,
        views: Sequence[Rows],
        labels: Labels,
        multilabel: bool,
        ridge: float | Literal["auto"],
        standardize: Scaling,
        seed: int,
        work: Work,
    ) -> None:
        self.views, self.ridge, self.work = views, ridge, work
        self.groups = groups = label_groups(views, labels)
        order = shuffled(np.flatnonzero(labels.index >= 0), groups, np.random.default_rng(seed))
        few = groups is not None and len(np.unique(groups[order])) <= CALIBRATION_ROWS
        order = order[: CALIBRATION_ROWS * (5 if few and len(order) <= 5 * CALIBRATION_ROWS else 1)]
        c = len(labels.names)
        self.sample = sample = np.sort(order[: max(2, CALIBRATION_SCORES // c)])
        size = 8 * c * (3 * len(sample) + 6 * sum(view.shape[1] for view in views))
        require_memory(size, f"Calibrating {c:,} labels")

        self.summary = summary = summarize(
            views, labels, work, cross=False, standardize=standardize
        )
        self.rule = Calibration(
            targets=labels.sets[labels.index[sample]].toarray(),
            shares=summary.sets.T @ summary.counts / summary.count,
            multilabel=multilabel,
            groups=None if groups is None else groups[sample],
            learn=not mostly_alone(labels, groups),
        )

    def by_left_out_rows(self) -> list[ViewClassifier]:
        """Each view's classifier, calibrated by leaving each group out of the regression."""
        summary = self.summary

        def prepare(i: int) -> tuple[RidgePath, np.ndarray, np.ndarray]:
            coordinates = principal_coordinates(summary.views[i], self.views[i], self.sample)
            return label_path(summary.views[i], summary), self._ridges(summary, i), coordinates

        paths, grids, coordinates = zip(
            *self.work.map(prepare, range(len(self.views))), strict=True
        )
        return self._of_features(classify_views(paths, grids, coordinates, self.rule, self.work))

    def by_folds(self, folds: Sequence[list[list[Block]]]) -> list[ViewClassifier]:
        """Each view's classifier, calibrated on `fold_scores` that cover the sample."""
        classifiers = []
        for i, view in enumerate(self.summary.views):
            blocks = [block for fold in folds for block in fold[i]]
            path, ridges = label_path(view, self.summary), self._ridges(self.summary, i)
            classifiers.append(classify(path, ridges, blocks, self.rule, self.work))
        return self._of_features(classifiers)

    def fold_scores(
        self, rest: Summary, held: Sequence[Rows], places: np.ndarray
    ) -> list[list[Block]]:
        """For each view, the scores of some places in the sample, from a summary of other rows."""
        parts, scores = row_blocks(len(places), len(rest.names)), []
        for i, view in enumerate(rest.views):
            coordinates = principal_coordinates(view, held[i], np.arange(len(places)))
            score = partial(_scores, label_path(view, rest), self._ridges(rest, i))
            blocks: list[Block] = [(places[at], partial(score, coordinates[at])) for at in parts]
            scores.append(blocks)
        return scores

    def _ridges(self, summary: Summary, position: int) -> np.ndarray:
        """What may be added to a view's covariance."""
        view = summary.views[position]
        if not isinstance(self.ridge, str):
            return np.array([self.ridge * view.mean_eigenvalue])
        if not self.rule.learn:
            return np.array([PLAIN_RIDGE * view.mean_eigenvalue])
        return RIDGES * view.total_variance / summary.n_groups

    def _of_features(self, classifiers: Sequence[Classifier]) -> list[ViewClassifier]:
        both = zip(self.summary.views, classifiers, strict=True)
        return [ViewClassifier.of(view, fit, self.sample) for view, fit in both]


def label_groups(views: Sequence[Rows], labels: Labels) -> np.ndarray | None:
    """A view's one item for a large class describes it. For a small class, it is a member."""
    large = np.count_nonzero(labels.index >= 0) > MAX_CAPTIONS * labels.sets.shape[0]
    return item_groups(views, labels if large else None)


def mostly_alone(labels: Labels, groups: np.ndarray | None) -> bool:
    """Whether most items are alone in their class, so that leaving one out removes the class."""
    index = labels.index if groups is None else np.unique([groups, labels.index], axis=1)[1]
    counts = np.bincount(index + 1, minlength=labels.sets.shape[0] + 1)[1:]
    alone = ~(labels.sets @ (labels.sets.T @ counts > 1))
    return bool(counts[alone].sum() > MAX_ALONE * counts.sum())


def _scores(
    path: RidgePath, ridges: np.ndarray, coordinates: np.ndarray, places: slice
) -> Iterator[np.ndarray]:
    return (coordinates @ path.weights(ridge) for ridge in ridges[places])
