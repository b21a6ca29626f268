"""Label propagation (Zhou et al. 2004): unlabelled items take labels from their neighbours.

Neighbours are found with all of an item's views together. Each view's classifier then learns the
propagated labels of all the items, and is calibrated on the true ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from xmodal._core.labels import Labels
from xmodal._core.rows import Rows, block_rows
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._solvers.classifier import Classifier, ViewClassifier
from xmodal._solvers.linalg import Scaling
from xmodal._solvers.posteriors import Calibration, probabilities
from xmodal._solvers.ridge_path import RIDGES, RidgePath, best_on_path, principal_coordinates
from xmodal._solvers.summary import ViewSummary, summarize
from xmodal._validation.folds import partition
from xmodal._validation.thresholds import MIN_GROUPS

N_NEIGHBOURS = 10
#: The share of a label that passes over each edge, and the most edges that it passes over.
DECAY, N_STEPS = 0.7, 20
#: The maximum number of rows on which a ridge is chosen.
RIDGE_ROWS = 2000


def neighbour_graph(points: np.ndarray) -> Any:
    """The symmetric graph of nearest neighbours by dot product, as D^−½ W D^−½."""
    n, count = len(points), min(N_NEIGHBOURS, len(points) - 1)
    nearest = np.empty((n, count), np.intp)
    for rows in split(n, block_rows(n)):
        scores = points[rows] @ points.T
        np.fill_diagonal(scores[:, rows], -np.inf)
        nearest[rows] = np.argpartition(scores, -count, axis=1)[:, -count:]
    edges = sparse.csr_array(
        (np.ones(n * count), nearest.ravel(), count * np.arange(n + 1)), (n, n)
    )
    edges = edges + edges.T
    roots = sparse.diags_array(edges.sum(axis=1) ** -0.5)
    return roots @ edges @ roots


def propagate(graph: Any, known: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each item, the mean of the known items' targets, weighted by (I − `DECAY` graph)⁻¹.

    Known items keep their own targets, and one that no label reaches gets their plain mean.
    """
    sources = np.zeros((graph.shape[0], targets.shape[1] + 1))
    sources[known] = np.c_[targets, np.ones(len(known))]
    spread = sources
    for _ in range(N_STEPS):
        spread = DECAY * (graph @ spread) + sources
    spread += 1e-12 * sources[known].mean(axis=0)
    means = spread[:, :-1] / spread[:, -1:]
    means[known] = targets
    return means


def propagated_classifiers(
    views: Sequence[Rows],
    labels: Labels,
    points: np.ndarray,
    rule: Calibration,
    ridge: float | Literal["auto"],
    standardize: Scaling,
    seed: int,
    work: Work,
) -> list[ViewClassifier]:
    """Each view's classifier, from independent items of which some have `labels`.

    `points` place the items for the graph, and `rule` has the labelled ones' targets. A labelled
    item's held-out scores come from labels that were propagated without its fold, by a regression
    without the item.
    """
    graph, known = neighbour_graph(points), np.flatnonzero(labels.index >= 0)
    everyone = propagate(graph, known, rule.targets)
    regressions = [_Regression.of(view, everyone, ridge, standardize, work) for view in views]

    scores: np.ndarray = np.zeros((len(views), *rule.targets.shape), rule.dtype)
    for fold in partition(known, seed):
        targets = propagate(graph, known[fold.train], rule.targets[fold.train])
        for view, regression, out in zip(views, regressions, scores, strict=True):
            held = fold.held[view.mask[known[fold.held]]]
            out[held] = regression.left_out(targets, known[held])

    # All the views predict the same targets, so one with few labelled items borrows a calibration.
    having = [np.flatnonzero(view.mask[known]) for view in views]
    fullest = int(np.argmax([len(rows) for rows in having]))
    classifiers = []
    for i, regression in enumerate(regressions):
        source = i if len(having[i]) >= min(MIN_GROUPS, len(having[fullest])) else fullest
        matrix, intercepts = rule.of_rows(having[source]).fit(scores[source][having[source]], work)
        logits = scores[i][having[i]] @ matrix + intercepts
        held_out = probabilities(logits, multilabel=rule.multilabel).__getitem__
        weights = regression.path(everyone).weights(regression.ridge) @ matrix
        classifier = Classifier(regression.ridge, weights, intercepts, held_out)
        classifiers.append(ViewClassifier.of(regression.view, classifier, known[having[i]]))
    return classifiers


@dataclass
class _Regression:
    """Ridge regression from the `rows` that have one view, onto targets that all items have."""

    view: ViewSummary
    rows: np.ndarray
    coordinates: np.ndarray
    ridge: float = 0.0

    @classmethod
    def of(
        cls, view: Rows, targets: np.ndarray, ridge: float | str, standardize: Scaling, work: Work
    ) -> "_Regression":
        """Set up the regression. By default, its ridge is the best at predicting left-out rows."""
        stored, rows = view.stored, np.flatnonzero(view.mask)
        (summary,) = summarize([stored], None, work, cross=False, standardize=standardize).views
        found = cls(summary, rows, principal_coordinates(summary, stored, np.arange(len(rows))))
        if not isinstance(ridge, str):
            found.ridge = ridge * summary.mean_eigenvalue
            return found
        ridges = RIDGES * summary.total_variance / len(rows)
        some = slice(None, None, -(-len(rows) // RIDGE_ROWS))
        path = found.path(targets).left_out(found.coordinates[some], targets[rows[some]], ridges)
        found.ridge = ridges[best_on_path(path, targets[rows[some]])[0]]
        return found

    def path(self, targets: np.ndarray) -> RidgePath:
        n, own = len(self.rows), targets[self.rows]
        return RidgePath(self.view.axes[0], self.coordinates.T @ own / n, own.mean(axis=0), n)

    def left_out(self, targets: np.ndarray, items: np.ndarray) -> np.ndarray:
        coordinates = self.coordinates[np.searchsorted(self.rows, items)]
        return next(
            self.path(targets).left_out(coordinates, targets[items], np.array([self.ridge]))
        )
