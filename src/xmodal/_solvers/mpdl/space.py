"""The whitened coordinates in which each view's dictionary is learned."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xmodal._core.rows import Matrix, Rows
from xmodal._core.work import Work
from xmodal._solvers.linalg import project
from xmodal._solvers.summary import Summary, ViewSummary, summarize_with_rows

#: The regression encoder's ridge as a share of the whitening ridge, and without whitening in mean
#: eigenvalues.
ENCODER_RIDGE = 0.5


@dataclass(frozen=True)
class Space:
    """A row x has the coordinates (x − mean) @ weights, then scaled to `length` unless that is 0.

    The coordinates lie along the principal axes, the widest first. `gains` is what whitening
    multiplied each by, and `penalty` is the regression encoder's ridge on each.
    """

    mean: np.ndarray
    weights: np.ndarray
    gains: np.ndarray
    penalty: np.ndarray
    length: float

    @classmethod
    def of(cls, view: ViewSummary, ridge: float | None, *, reduced: bool) -> "Space":
        """The view whitened so that its widest axis has variance 1; with no ridge, only rotated.

        A `reduced` view's rows are already in the summary's coordinates.
        """
        values, vectors = view.axes
        added = view.mean_eigenvalue * (1.0 if ridge is None else ridge)
        gains, length = np.ones(len(values)), 0.0
        if ridge is not None:
            gains = np.sqrt((1 + added / values[0]) / (values + added))
            length = float(np.sqrt(values @ gains**2))
        penalty = ENCODER_RIDGE * added * gains**2 + 1e-9 * values[0] * gains[0] ** 2
        if reduced:
            return cls(np.zeros(len(vectors)), vectors * gains, gains, penalty, length)
        return cls(view.mean, view.lift(vectors * gains), gains, penalty, length)

    def whiten(self, block: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates of some rows, and the column of factors that gave them their length."""
        coordinates = project(block, self.mean, self.weights)
        factors = np.ones((len(coordinates), 1), coordinates.dtype)
        if self.length:
            lengths = np.sqrt(np.einsum("ij,ij->i", coordinates, coordinates))
            # A row at the mean has no direction, and its rounding error must not become one.
            factors[:, 0] = self.length / np.maximum(lengths, 0.01 * self.length)
            coordinates *= factors
        return coordinates, factors


def whiten(
    views: Sequence[Rows], standardize: bool, ridges: list, work: Work, *, cross: bool
) -> tuple[Summary, list[Rows], list[Space]]:
    """The views' summary, the rows to train on, and their spaces.

    A wide view of few rows is replaced by its coordinates in their span, since weights for so
    many coordinates would be as large as a dense copy of it.
    """
    summary, rows = summarize_with_rows(views, None, work, cross=cross, standardize=standardize)

    def space(i: int) -> Space:
        return Space.of(summary.views[i], ridges[i], reduced=rows[i] is not views[i])

    return summary, rows, work.map(space, range(len(views)))
