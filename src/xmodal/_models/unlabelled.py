"""What `SemanticMatching` gains from pairs that have no label.

They give it a CCA, which ranks by topic fairly well with no labels at all. Labels are propagated
among neighbours in its space, and its similarity is blended with that of the posteriors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Literal, Self

import numpy as np

from xmodal._core.copies import first_rows
from xmodal._core.groups import complete, selected
from xmodal._core.labels import Labels
from xmodal._core.matrices import unit_rows
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._models.cca import CCA
from xmodal._solvers.blends import blend_views
from xmodal._solvers.classifier import ViewClassifier
from xmodal._solvers.linalg import Scaling
from xmodal._solvers.posteriors import Calibration, discounted, is_multilabel
from xmodal._solvers.propagation import propagated_classifiers
from xmodal._validation.balance import label_share, other_examples, worth_using
from xmodal._validation.gains import surely_beats
from xmodal._validation.scores import average_precisions
from xmodal._validation.thresholds import FOLD_GROUPS, MIN_GROUPS

#: The most items in the graph, and the most propagated labels. With over half as many labelled
#: items, nothing is propagated.
GRAPH_ITEMS, GRAPH_VALUES = 8192, 1 << 23


@dataclass(frozen=True)
class PartlyLabelled:
    """Training rows, with one row of each group in `labelled` or `unlabelled`, in random order."""

    views: Sequence[Rows]
    labels: Labels
    groups: np.ndarray
    labelled: np.ndarray
    unlabelled: np.ndarray
    standardize: Scaling
    seed: int
    work: Work

    @classmethod
    def of(
        cls,
        views: Sequence[Rows],
        labels: Labels,
        groups: np.ndarray | None,
        standardize: Scaling,
        seed: int,
        work: Work,
    ) -> Self | None:
        """Sort the rows by kind. Returns None if the unlabelled pairs are too few to matter."""
        if (labels.index >= 0).all():
            return None
        groups = np.arange(len(labels)) if groups is None else groups
        labelled, unlabelled = independent_rows(views, labels, groups, seed)
        if not worth_using(len(unlabelled), len(labelled)):
            return None
        return cls(views, labels, groups, labelled, unlabelled, standardize, seed, work)

    @cached_property
    def pair_model(self) -> CCA:
        """The CCA of all the complete pairs."""
        return self._cca(complete(self.views))

    def improved(
        self, direct: list[ViewClassifier | None], ridge: float | Literal["auto"], learn: bool
    ) -> list[ViewClassifier | None]:
        """For each view, a classifier of propagated labels, unless the `direct` one is better."""
        size = min(GRAPH_ITEMS, GRAPH_VALUES // len(self.labels.names))
        labelled = self.labelled
        if len(labelled) < 2 or (len(labelled) > size // 2 and None not in direct):
            return direct
        labelled = labelled[: size // 2]
        rows = np.sort(np.r_[labelled, self.unlabelled][:size])
        views = [view.take(rows).with_index(None) for view in self.views]
        points = np.zeros((len(rows), self.pair_model.n_components_))
        for position, view in enumerate(views):
            points[view.mask] += unit_rows(embedded(self.pair_model, view, position))
        labels, targets = self.labels[rows], self._targets(np.sort(labelled))
        rule = Calibration(targets, targets.mean(axis=0), is_multilabel(self.labels), learn=learn)
        settings = rule, ridge, self.standardize, self.seed, self.work
        found = propagated_classifiers(views, labels, unit_rows(points), *settings)
        found = [replace(each, rows=rows[each.rows]) for each in found]
        return [self._better(*both) for both in zip(found, direct, strict=True)]

    def label_share(self, classifiers: Sequence[ViewClassifier], discount: float) -> float:
        """The posteriors' share of a blend with `pair_model`."""
        rows = self._validation_rows(classifiers)
        views = [view.take(rows) for view in self.views]

        @cache
        def members() -> list[list[np.ndarray]]:
            cca = self._cca(complete(self.views) & ~np.isin(self.groups, self.groups[rows]))
            both = zip(classifiers, views, strict=True)
            return [
                [discounted(fit.posteriors(rows[view.mask]), discount) for fit, view in both],
                [embedded(cca, view, position) for position, view in enumerate(views)],
            ]

        def scores(share: float) -> np.ndarray | None:
            if len(rows) < MIN_GROUPS:
                return None
            blended = zip(blend_views(members(), (share, 1 - share), (0, 1)), views, strict=True)
            gapped = [Rows(each, view.what).among(view.present) for each, view in blended]
            return average_precisions(gapped, self.labels[rows], own=False)

        return label_share(other_examples(self.labels[self.labelled]), scores)

    def _cca(self, kept: np.ndarray) -> CCA:
        views = selected(self.views, None, kept)[0]
        return CCA(standardize=self.standardize, **vars(self.work)).fit(views)

    def _targets(self, rows: np.ndarray) -> np.ndarray:
        return self.labels.sets[self.labels.index[rows]].toarray()

    def _better(self, propagated: ViewClassifier, direct: ViewClassifier | None) -> ViewClassifier:
        """Compare by Brier score. Propagation misleads if labels are not about what views share."""
        if direct is None or len(rows := np.intersect1d(propagated.rows, direct.rows)) < MIN_GROUPS:
            return propagated
        targets = self._targets(rows)
        errors = [
            ((fit.posteriors(rows) - targets) ** 2).sum(axis=1) for fit in (direct, propagated)
        ]
        return direct if surely_beats(-errors[0], -errors[1]) else propagated

    def _validation_rows(self, classifiers: Sequence[ViewClassifier]) -> np.ndarray:
        """Labelled items with held-out posteriors in each of their views, that a CCA can spare."""
        rows = self.labelled
        for view, classifier in zip(self.views, classifiers, strict=True):
            rows = rows[~view.mask[rows] | np.isin(rows, classifier.rows)]
        is_pair = complete(self.views)
        n_pairs = len(self.unlabelled) + np.count_nonzero(is_pair[self.labelled])
        rows = rows[~is_pair[rows] | (is_pair[rows].cumsum() <= n_pairs // 4)]
        return np.sort(rows[:FOLD_GROUPS])


def independent_rows(
    views: Sequence[Rows], labels: Labels | None, groups: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """One row of each group, in random order: those with a label, and the other complete pairs."""
    known = np.zeros(len(groups), bool) if labels is None else labels.index >= 0
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(known | complete(views)))
    rows = rows[np.argsort(~known[rows], kind="stable")]
    rows = rows[np.sort(first_rows(groups[rows]))]
    return rows[known[rows]], rows[~known[rows]]


def embedded(model: CCA, view: Rows, position: int) -> np.ndarray:
    """The embeddings of the rows that exist, in memory."""
    return np.asarray(model.transform(view.stored, view=position))
