"""Ridge regression for many ridges at once, with leave-one-out scores in closed form."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from xmodal._core.rows import Rows, block_rows
from xmodal._core.threads import split
from xmodal._solvers.linalg import project
from xmodal._solvers.summary import Summary, ViewSummary

#: The ridges tried, falling, in units of the view's total variance over the number of rows.
RIDGES = 10 ** np.arange(3, -4.1, -0.5)
#: The maximum number of rows that are left out together.
MAX_GROUP = 256


@dataclass(frozen=True)
class RidgePath:
    """Ridge regressions for any ridge, from one decomposition.

    Attributes
    ----------
    variances : array of shape (rank,)
        Of the features along their principal axes.
    covariances : array of shape (rank, n_targets)
        Between those coordinates and the targets.
    means : array of shape (n_targets,)
    count : int
        The number of training rows.
    """

    variances: np.ndarray
    covariances: np.ndarray
    means: np.ndarray
    count: int

    def weights(self, ridge: float) -> np.ndarray:
        """The weights that predict the centred targets from the coordinates."""
        return self.covariances / (self.variances + ridge)[:, None]

    def left_out(
        self,
        coordinates: np.ndarray,
        targets: np.ndarray,
        ridges: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> Iterator[np.ndarray]:
        """For each ridge, the score that each of these training rows gets from a fit without it.

        The score leaves out that fit's mean target, which would give the row's own target away.
        With `groups`, the fit is without any row of its group.
        """
        if groups is not None:
            yield from self._groups_left_out(coordinates, targets, ridges, groups)
            return
        n, centred = self.count, targets - self.means
        inflated = centred * (n / (n - 1))
        leverages = (coordinates**2 @ (1 / (self.variances[:, None] + ridges)) + 1) / n
        for ridge, leverage in zip(ridges, leverages.T, strict=True):
            scores = coordinates @ self.weights(ridge)
            scores -= centred
            scores /= np.maximum(1 - leverage, 1e-9)[:, None]
            scores += inflated
            yield scores

    def _groups_left_out(
        self, coordinates: np.ndarray, targets: np.ndarray, ridges: np.ndarray, groups: np.ndarray
    ) -> Iterator[np.ndarray]:
        """A group's errors are (I − H)⁻¹ times those of the whole fit, H being its leverages."""
        n, centred, batches = self.count, targets - self.means, _equal_sizes(groups)
        for ridge in ridges:
            scores = coordinates @ self.weights(ridge) - centred
            roots = (n * (self.variances + ridge)) ** -0.5
            for rows in batches:
                points, size = coordinates[rows] * roots, rows.shape[1]
                rest = (1 + 1e-9) * np.eye(size) - 1 / n - points @ points.transpose(0, 2, 1)
                shift = centred[rows].sum(axis=1, keepdims=True) / max(n - size, 1)
                scores[rows] = np.linalg.solve(rest, scores[rows]) + shift
            yield scores + centred


def _equal_sizes(groups: np.ndarray) -> list[np.ndarray]:
    """The groups' rows, as batches of groups × rows. A very large group is taken in parts."""
    order = np.argsort(groups, kind="stable")
    places = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    starts = np.flatnonzero(places % MAX_GROUP == 0)
    sizes = np.diff(starts, append=len(groups))
    batches = []
    for size in np.unique(sizes):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        batches += [rows[part] for part in split(len(rows), MAX_GROUP * 2 // size)]
    return batches


def correlation(scores: np.ndarray, targets: np.ndarray) -> float:
    """How well scores follow targets. It ignores their scale, as the calibration sets that."""
    scores, targets = scores - scores.mean(axis=0), targets - targets.mean(axis=0)
    size = np.linalg.norm(scores) * np.linalg.norm(targets)
    return float(np.vdot(scores, targets) / size) if size else 0.0


def best_on_path(path: Iterable[np.ndarray], targets: np.ndarray) -> tuple[int, float, np.ndarray]:
    """The position, correlation and scores of the best of falling ridges; of equals, the first."""
    best = (0, -np.inf, targets)
    for position, scores in enumerate(path):
        found = correlation(scores, targets)
        if found > best[1] + 1e-6:
            best = (position, found, scores)
    return best


def label_path(view: ViewSummary, summary: Summary) -> RidgePath:
    """The regressions from one view onto the 0/1 labels."""
    variances, axes = view.axes
    covariances = (view.sums.combined(summary.sets) @ axes).T / summary.count
    shares = summary.sets.T @ summary.counts / summary.count
    return RidgePath(variances, covariances, shares, summary.count)


def principal_coordinates(view: ViewSummary, rows: Rows, chosen: np.ndarray) -> np.ndarray:
    """Some rows, by increasing number, along the principal axes of their view."""
    axes = view.axes[1]
    out = np.empty((len(chosen), axes.shape[1]))
    size = block_rows(axes.shape[1] if rows.sparse else rows.shape[1])
    # A wide view's weights on all the axes would be as large as a dense copy of it.
    for columns in split(axes.shape[1], block_rows(rows.shape[1]) * (1 if rows.sparse else 4)):
        weights = view.lift(axes[:, columns])
        for part in split(len(chosen), size):
            block = rows[chosen[part]].astype(np.float64, copy=False)
            out[part, columns] = project(block, view.mean, weights)
    return out
