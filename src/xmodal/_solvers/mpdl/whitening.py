"""The whitened coordinates Z in which a view's dictionary is learned: the paper's X.

Products with them need no whitened copy of the view.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.matrices import unit_rows
from xmodal._core.rows import Matrix, Rows, block_rows, dense
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._solvers.block_reader import SPARSE_DENSITY
from xmodal._solvers.linalg import as_factors, project
from xmodal._solvers.summary import Summary, ViewSummary, summarize_with_rows

#: The regression encoder's ridge as a share of the whitening ridge, and without whitening in mean
#: eigenvalues.
ENCODER_RIDGE = 0.5
#: Neighbours and groups are found in this many leading coordinates, unless all are held.
N_LEADING = 64
#: The coordinates of a whole view are held if they have at most this many values.
HELD_VALUES = 1 << 22
BLOCK_ROWS = 1024


@dataclass(frozen=True)
class WhitenedSpace:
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


def held_width(n_rows: int, width: int, n_atoms: int) -> int:
    """How many of a view's coordinates are kept in memory: all, if they are few."""
    small = width <= max(N_LEADING, 2 * n_atoms) or n_rows * width <= HELD_VALUES
    return width if small else N_LEADING


def add_up(function: Callable[[slice], Any], blocks: list[slice], work: Work) -> np.ndarray:
    """The sum of a function of blocks, in float64 and in their order."""
    total: Any = np.float64(0)

    def add(term: Any) -> None:
        nonlocal total
        total += np.asarray(term)

    work.each(function, blocks, add)
    return total


def among(selected: np.ndarray, rows: slice) -> slice | np.ndarray:
    """Those of some rows that are selected."""
    return rows if selected[rows].all() else rows.start + np.flatnonzero(selected[rows])


class WhitenedRows:
    """The n × r matrix Z of a partition's coordinates.

    Where Z is not held, products with it go through the raw rows. Then memory doesn't grow with
    the width of the view, and sparse rows stay cheap.

    Attributes
    ----------
    leading : array
        The columns of Z that are held.
    squares : array of shape (n,)
        The squared lengths of Z's rows.
    """

    def __init__(
        self, view: Rows, space: WhitenedSpace, n_held: int, dtype: Any, work: Work
    ) -> None:
        self.view, self.held = view, n_held == len(space.gains)
        # Sparse rows cannot be centred before they are multiplied, so they need the digits.
        exact = np.float64 if view.sparse and self.held else view.dtype
        self.space = replace(space, weights=np.ascontiguousarray(as_factors(space.weights, exact)))
        self.leading = np.empty((len(view), n_held), dtype)
        self.factors, self.squares = np.empty((len(view), 1), dtype), np.empty(len(view))
        width = len(space.gains) if view.sparse else view.shape[1]
        self.blocks = split(len(view), min(BLOCK_ROWS, block_rows(width)))
        # Sparse rows yield terms as large as the view is wide, so they are taken in long blocks.
        self.spans = split(len(view), 4 * BLOCK_ROWS) if view.sparse else self.blocks
        self.shift = np.zeros_like(space.mean) if view.sparse else space.mean.astype(view.dtype)

        def read(rows: slice) -> None:
            coordinates, self.factors[rows] = self.space.whiten(view[rows])
            self.squares[rows] = np.einsum("ij,ij->i", coordinates, coordinates)
            self.leading[rows] = coordinates[:, :n_held]

        work.map(read, self.blocks, "Whitening")

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """The rows of Z at increasing row numbers."""
        if self.held or not len(rows):
            return self.leading[rows].reshape(len(rows), len(self.space.gains))
        return self.space.whiten(self.view[rows])[0]

    def times(self, matrix: np.ndarray, out: np.ndarray, work: Work) -> None:
        """Write Z @ matrix to `out`."""
        if self.held:
            matrix = matrix.astype(out.dtype)
            work.map(lambda rows: np.matmul(self.leading[rows], matrix, out[rows]), self.blocks)
            return
        mean, weights = self.space.mean, self.space.weights @ matrix.astype(self.view.dtype)

        def multiply(rows: slice) -> None:
            np.multiply(project(self.view[rows], mean, weights), self.factors[rows], out[rows])

        work.map(multiply, self.spans)

    def against(self, left: np.ndarray, selected: np.ndarray, work: Work) -> np.ndarray:
        """leftᵀ V Z in float64."""

        def held(rows: slice) -> np.ndarray:
            chosen = among(selected, rows)
            return left[chosen].T @ self.leading[chosen]

        def product(rows: slice) -> np.ndarray:
            chosen = among(selected, rows)
            block = self._shifted(rows, selected)
            scaled = (left[chosen] * self.factors[chosen]).astype(block.dtype, copy=False)
            return np.vstack([block.T @ scaled, scaled.sum(axis=0)])

        if self.held:
            return add_up(held, self.blocks, work)
        total = add_up(product, self.spans, work)
        return (
            total[:-1] - np.outer(self.space.mean - self.shift, total[-1])
        ).T @ self.space.weights

    def scatter(self, selected: np.ndarray, work: Work) -> np.ndarray:
        """Zᵀ V Z in float64. Where it is less work, the raw rows' product is whitened instead."""
        weights = self.space.weights
        if self.held or len(weights) > 2 * weights.shape[1]:

            def whitened(rows: slice) -> np.ndarray:
                coordinates = self[rows.start + np.flatnonzero(selected[rows])]
                return coordinates.T @ coordinates

            return add_up(whitened, self.blocks, work)

        def raw(rows: slice) -> np.ndarray:
            block, factors = self._shifted(rows, selected), self.factors[among(selected, rows)]
            if sparse.issparse(block):
                block = sparse.csr_array(block.multiply(factors.astype(np.float64)))
                if block.nnz > SPARSE_DENSITY * block.shape[0] * block.shape[1]:
                    block = block.toarray()
            else:
                block = block * factors
            return np.vstack([dense(block.T @ block), factors.T @ block])

        total, gap = add_up(raw, self.spans, work), self.space.mean - self.shift
        squares = np.square(self.factors[selected > 0], dtype=np.float64).sum()
        side = np.outer(total[-1] - squares / 2 * gap, gap)
        return weights.T @ (total[:-1] - side - side.T) @ weights

    def _shifted(self, rows: slice, selected: np.ndarray) -> Matrix:
        block = self.view[rows]
        block = block if selected[rows].all() else block[selected[rows] > 0]
        return block if sparse.issparse(block) else block - self.shift
