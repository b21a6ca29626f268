"""A view in the coordinates in which its dictionary is learned, without a copy of the view."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.rows import Matrix, Rows, block_rows
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._solvers.linalg import project
from xmodal._solvers.summary import ViewSummary

#: Neighbours and groups are found in this many leading coordinates, unless all are held.
N_LEADING = 64
#: The coordinates of a whole view are held if they have at most this many values.
HELD_VALUES = 1 << 22
BLOCK_ROWS = 1024


def unit_rows(block: Any) -> Matrix:
    """Rows scaled to length 1. Those of zeros, and those that are not finite, stay as they are."""
    block = Rows(block, "").data.astype(Rows(block, "").dtype)
    if sparse.issparse(block):
        lengths = np.sqrt(np.ravel(block.astype(np.float64).power(2).sum(axis=1)))
    else:
        lengths = np.sqrt(np.einsum("ij,ij->i", block, block, dtype=np.float64))
    lengths = np.where(np.isfinite(lengths) & (lengths > 0), lengths, 1).astype(block.dtype)
    if sparse.issparse(block):
        block.data /= np.repeat(lengths, np.diff(block.indptr))
    else:
        block /= lengths[:, None]
    return block


class _UnitRows:
    """A dense matrix whose rows are scaled as they are read."""

    def __init__(self, view: Rows) -> None:
        self.view, self.shape, self.dtype = view, view.shape, view.dtype

    def __getitem__(self, rows: slice | np.ndarray) -> Matrix:
        return unit_rows(self.view[rows])


def normalized(view: Rows) -> Rows:
    """The view with rows of length 1."""
    if view.distributed:
        meta = view.data._meta.astype(view.dtype)
        return Rows(view.data.rechunk({1: -1}).map_blocks(unit_rows, meta=meta), view.what)
    return Rows(unit_rows(view.load()) if view.sparse else _UnitRows(view), view.what)


@dataclass(frozen=True)
class Space:
    """A row x has the coordinates (x − mean) @ weights, then scaled to `length` unless that is 0.

    The coordinates lie along the principal axes, the widest first. `gains` is what whitening
    multiplied each by, and `penalty` the ridge in these coordinates.
    """

    mean: np.ndarray
    weights: np.ndarray
    gains: np.ndarray
    penalty: np.ndarray
    length: float

    @classmethod
    def of(cls, view: ViewSummary, ridge: float | None) -> "Space":
        """The view whitened with a ridge, given in mean eigenvalues; with None, only rotated."""
        values, vectors = view.axes
        unit = view.total_variance / len(values)
        if ridge is None:
            gains, length, ridge = np.ones(len(values)), 0.0, 1.0
        else:
            gains = np.sqrt((1 + ridge * unit / values[0]) / (values + ridge * unit))
            length = float(np.sqrt(values @ gains**2))
        return cls(view.mean, view.lift(vectors * gains), gains, ridge * unit * gains**2, length)

    def factors(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What brings each row of coordinates to `length`, and its squared length after that."""
        squares = np.einsum("ij,ij->i", coordinates, coordinates).astype(np.float64)
        if not self.length:
            return np.ones(len(squares)), squares
        # A row at the mean has no direction; its rounding error must not become one.
        factors = self.length / np.maximum(np.sqrt(squares), 1e-3 * self.length)
        return factors, squares * factors**2


class Features:
    """The n × r matrix Z of a partition's coordinates.

    Few coordinates are held. Many are never stored: products with Z go through the raw rows, so
    that memory doesn't grow with the width of the view and sparse rows stay cheap.

    Attributes
    ----------
    leading : array
        Z if it is held, and otherwise its first columns.
    squares : array of shape (n,)
        The squared lengths of Z's rows.
    """

    def __init__(self, view: Rows, space: Space, held: bool, dtype: Any, work: Work) -> None:
        self.view, self.mean, self.held = view, space.mean, held
        self.width = space.weights.shape[1]
        self.row_values = self.width if view.sparse else view.shape[1]
        self.weights = np.ascontiguousarray(space.weights, view.dtype)
        self.leading = np.empty((len(view), self.width if held else N_LEADING), dtype)
        self.factors, self.squares = np.empty((len(view), 1), dtype), np.empty(len(view))
        # A block of a sparse view yields terms as large as the view is wide, so it is made long.
        size = max(BLOCK_ROWS, min(view.shape[1], 1 << 14))
        size = size if view.sparse or held else min(BLOCK_ROWS, block_rows(view.shape[1]))
        self.blocks = split(len(view), size)

        def read(rows: slice) -> None:
            coordinates = project(view[rows], self.mean, self.weights)
            self.factors[rows, 0], self.squares[rows] = space.factors(coordinates)
            self.leading[rows] = coordinates[:, : self.leading.shape[1]] * self.factors[rows]

        size = min(BLOCK_ROWS, block_rows(self.row_values))
        work.map(read, split(len(view), size), "Whitening")

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if self.held or not len(self.leading[rows]):
            return self.leading[rows].reshape(-1, self.width)
        coordinates = project(self.view[rows], self.mean, self.weights)
        return coordinates.astype(self.leading.dtype, copy=False) * self.factors[rows]

    def times(self, matrix: np.ndarray, out: np.ndarray, work: Work) -> None:
        """Write Z @ matrix to `out`."""
        if self.held:
            matrix = matrix.astype(out.dtype)
            work.map(lambda rows: np.matmul(self.leading[rows], matrix, out[rows]), self.blocks)
            return
        weights = self.weights @ matrix.astype(self.weights.dtype)

        def multiply(rows: slice) -> None:
            np.multiply(project(self.view[rows], self.mean, weights), self.factors[rows], out[rows])

        work.map(multiply, self.blocks)

    def against(self, left: Callable[[slice], np.ndarray], work: Work) -> np.ndarray:
        """Aᵀ Z in float64, where ``left(rows)`` gives the rows of A."""
        rounded = self.mean.astype(self.view.dtype)

        def product(rows: slice) -> np.ndarray:
            if self.held:
                return left(rows).T @ self.leading[rows]
            block = self.view[rows]
            scaled = (left(rows) * self.factors[rows]).astype(block.dtype, copy=False)
            sums = scaled.sum(axis=0, dtype=np.float64)
            if sparse.issparse(block):
                return (block.T @ scaled).T - np.outer(sums, self.mean)
            return scaled.T @ (block - rounded) - np.outer(sums, self.mean - rounded)

        total = add_up(product, self.blocks, work)
        return total if self.held else total @ self.weights


def is_held(n_rows: int, width: int, n_atoms: int) -> bool:
    """Whether a view of so many rows and coordinates is small enough to hold."""
    return width <= max(N_LEADING, 2 * n_atoms) or n_rows * width <= HELD_VALUES


def add_up(function: Callable[[slice], Any], blocks: list[slice], work: Work) -> np.ndarray:
    """The sum of a function of blocks, in float64 and in their order."""
    total: Any = np.float64(0)

    def add(term: Any) -> None:
        nonlocal total
        total += np.asarray(term)

    work.each(function, blocks, add)
    return total
