"""A linear classifier for each view, whose logits are calibrated."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from xmodal._core.work import SERIAL, Work
from xmodal._solvers.posteriors import Calibration, probabilities, row_blocks
from xmodal._solvers.ridge_path import RidgePath
from xmodal._solvers.summary import ViewSummary

#: The share of a view's targets that the other views' posteriors make up, when it learns from them.
TAUGHT = 0.5

#: Some calibration rows, and a function from ridges, by their places in the grid, to the held-out
#: scores of those rows under each.
Block = tuple[Any, Callable[[slice], Iterable[np.ndarray]]]


@dataclass(frozen=True)
class Classifier:
    """Logits are ``coordinates @ weights + intercepts``.

    `held_out` gives the posteriors of some of the rows that it was calibrated on.
    """

    ridge: float
    weights: np.ndarray
    intercepts: np.ndarray
    held_out: Callable[[Any], np.ndarray]


@dataclass(frozen=True)
class ViewClassifier:
    """A classifier of a view's raw features. Logits are ``(x − mean) @ weights + intercepts``.

    `ridge` is in mean eigenvalues, and `rows` are the increasing numbers of the calibration rows.
    """

    ridge: float
    mean: np.ndarray
    weights: np.ndarray
    intercepts: np.ndarray
    rows: np.ndarray
    held_out: Callable[[Any], np.ndarray]

    @classmethod
    def of(cls, view: ViewSummary, fit: Classifier, rows: np.ndarray) -> Self:
        """Convert a classifier of the view's principal coordinates."""
        ridge, weights = fit.ridge / view.mean_eigenvalue, view.lift(view.axes[1] @ fit.weights)
        return cls(float(ridge), view.mean, weights, fit.intercepts, rows, fit.held_out)

    def posteriors(self, rows: np.ndarray) -> np.ndarray:
        """The posteriors of some calibration rows, each from a fit without that row."""
        return self.held_out(np.searchsorted(self.rows, rows))


def classify(
    path: RidgePath, ridges: np.ndarray, blocks: Sequence[Block], rule: Calibration, work: Work
) -> Classifier:
    """Take the ridge whose held-out scores follow the targets best, and calibrate on those."""
    best = _best_ridge(blocks, rule.targets, work) if len(ridges) > 1 else 0
    chosen: np.ndarray = np.empty(rule.targets.shape, rule.dtype)

    def fill(block: Block) -> None:
        (chosen[block[0]],) = block[1](slice(best, best + 1))

    work.map(fill, blocks)
    matrix, intercepts = rule.fit(chosen, work)

    def held_out(rows: Any) -> np.ndarray:
        return probabilities(chosen[rows] @ matrix + intercepts, multilabel=rule.multilabel)

    return Classifier(ridges[best], path.weights(ridges[best]) @ matrix, intercepts, held_out)


def classify_views(
    paths: Sequence[RidgePath],
    grids: Sequence[np.ndarray],
    coordinates: Sequence[np.ndarray],
    rule: Calibration,
    work: Work,
) -> list[Classifier]:
    """Each view's classifier, calibrated by leaving out each of a sample of its training rows.

    Rows of one group are left out together.

    If the sample is all the rows, a second round learns from the other views' posteriors as well
    as from the labels: they tell a typical member of a class from a doubtful one.
    """
    views, n, groups = range(len(paths)), paths[0].count, rule.groups
    parts = row_blocks(len(rule.targets), rule.targets.shape[1], groups)
    # The threads share whichever there are several of, so no task is long and Ctrl-C is heard.
    by_view, by_block = (work, SERIAL) if len(parts) == 1 else (Work(1, work.verbose), work)

    def solve(i: int, path: RidgePath, ridges: np.ndarray, targets: Callable) -> Classifier:
        def scores(rows: Any, places: slice) -> Iterable[np.ndarray]:
            together = None if groups is None else groups[rows]
            return path.left_out(coordinates[i][rows], targets(rows), ridges[places], together)

        blocks = [(rows, partial(scores, rows)) for rows in parts]
        return classify(path, ridges, blocks, rule, by_block)

    def from_labels(i: int) -> Classifier:
        return solve(i, paths[i], grids[i], rule.targets.__getitem__)

    first = by_view.map(from_labels, views, "Calibrating")
    if len(rule.targets) < n or not rule.learn or len(paths) == 1:
        return first

    def from_others(i: int) -> Classifier:
        soft: np.ndarray = np.empty(rule.targets.shape, rule.dtype)
        products = np.zeros((coordinates[i].shape[1], soft.shape[1]))

        def teach(rows: Any) -> np.ndarray:
            others = np.mean([first[j].held_out(rows) for j in views if j != i], axis=0)
            soft[rows] = (1 - TAUGHT) * rule.targets[rows] + TAUGHT * others
            return coordinates[i][rows].T @ soft[rows]

        by_block.each(teach, parts, products.__iadd__)
        path = RidgePath(paths[i].variances, products / n, soft.mean(axis=0, dtype=float), n)
        ridges = grids[i][np.abs(np.log10(grids[i] / first[i].ridge)) < 1.1]
        return solve(i, path, ridges, soft.__getitem__)

    return by_view.map(from_others, views, "Calibrating")


def _best_ridge(blocks: Sequence[Block], targets: np.ndarray, work: Work) -> int:
    """The place of the highest correlation, which ignores scale; of equals, the largest ridge."""
    means = targets.mean(axis=0)

    def sums(block: Block) -> np.ndarray:
        centred = targets[block[0]] - means
        return np.array(
            [
                np.r_[np.vdot(s, centred), np.vdot(s, s), s.sum(axis=0)]
                for s in block[1](slice(None))
            ]
        )

    totals = np.sum(work.map(sums, blocks), axis=0)
    squares = totals[:, 1] - (totals[:, 2:] ** 2).sum(axis=1) / len(targets)
    sizes = np.sqrt(np.maximum(squares, 0) * len(targets) * (means @ (1 - means)))
    correlations, best = totals[:, 0] / np.where(sizes > 0, sizes, np.inf), 0
    for place, correlation in enumerate(correlations):
        best = place if correlation > correlations[best] + 1e-6 else best
    return best
