"""The whitened coordinates Z in which a view's dictionary is learned: the paper's X."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xmodal._core.matrices import unit_rows
from xmodal._core.rows import Matrix, Rows
from xmodal._core.work import Work
from xmodal._solvers.linalg import project
from xmodal._solvers.summary import Summary, ViewSummary, summarize_with_rows

#: The regression encoder's ridge as a share of the whitening ridge, and without whitening in mean
#: eigenvalues.
ENCODER_RIDGE = 0.5
#: Features are near zero if no mean is further from it than this many standard deviations.
NEAR_ZERO = 2


@dataclass(frozen=True)
class WhitenedSpace:
    """A row x has the coordinates (x − mean) @ weights, then scaled to `length` unless that is 0.

    The coordinates lie along the principal axes, the widest first. `gains` is what whitening
    multiplied each by, and `penalty` is the regression encoder's ridge on each. If the features
    are `near_zero`, a product loses no digits when the mean is taken off after it.
    """

    mean: np.ndarray
    weights: np.ndarray
    gains: np.ndarray
    penalty: np.ndarray
    length: float
    near_zero: bool

    @classmethod
    def of(cls, view: ViewSummary, ridge: float | None, *, reduced: bool) -> "WhitenedSpace":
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
            return cls(np.zeros(len(vectors)), vectors * gains, gains, penalty, length, True)
        near_zero = bool((np.abs(view.mean) <= NEAR_ZERO * np.sqrt(view.variances)).all())
        return cls(view.mean, view.lift(vectors * gains), gains, penalty, length, near_zero)

    def factors(self, squares: np.ndarray) -> np.ndarray:
        """The column of factors that gives `length` to rows of these squared lengths."""
        if not self.length:
            return np.ones((len(squares), 1), squares.dtype)
        # A row at the mean has no direction, and its rounding error must not become one.
        return self.length / np.maximum(np.sqrt(squares), 0.01 * self.length)[:, None]

    def whiten(self, block: Matrix) -> np.ndarray:
        """The coordinates of some rows."""
        coordinates = project(block, self.mean, self.weights)
        coordinates *= self.factors(np.einsum("ij,ij->i", coordinates, coordinates))
        return coordinates


def whiten(
    views: Sequence[Rows], standardize: bool, ridges: list, work: Work, *, cross: bool
) -> tuple[Summary, list[Rows], list[WhitenedSpace]]:
    """The views' summary, the rows to train on, and their spaces.

    A wide view of few rows is replaced by its coordinates in their span, since weights for so
    many coordinates would be as large as a dense copy of it.
    """
    summary, rows = summarize_with_rows(views, None, work, cross=cross, standardize=standardize)

    def space(i: int) -> WhitenedSpace:
        return WhitenedSpace.of(summary.views[i], ridges[i], reduced=rows[i] is not views[i])

    return summary, rows, work.map(space, range(len(views)))


def normalize(block: Matrix) -> Matrix:
    """Rows of length 1, in the block's float type."""
    return unit_rows(block).astype(block.dtype, copy=False)
