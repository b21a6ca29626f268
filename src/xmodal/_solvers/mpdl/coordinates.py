"""Products with a view's whitened coordinates Z, which need no whitened copy of the view."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.rows import Matrix, Rows, block_rows, dense
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._solvers.block_reader import SPARSE_DENSITY
from xmodal._solvers.linalg import as_factors
from xmodal._solvers.mpdl.whitening import WhitenedSpace

#: Neighbours and groups are found in this many leading coordinates, unless all are held.
N_LEADING = 64
#: The coordinates of a whole view are held if they have at most this many values.
HELD_VALUES = 1 << 22
BLOCK_ROWS = 1024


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

    if len(blocks) == 1:  # the pool's set-up would take as long as a small step
        add(function(blocks[0]))
    else:
        work.each(function, blocks, add)
    return total


def among(selected: np.ndarray, rows: slice) -> slice | np.ndarray:
    """Those of some rows that are selected."""
    return rows if selected[rows].all() else rows.start + np.flatnonzero(selected[rows])


class Coordinates:
    """How a view's rows become Z. All the partitions share one.

    Before it is scaled to its length, a row x has the coordinates (x − shift) @ weights − centre.

    Attributes
    ----------
    n_held : int
        The leading coordinates that are computed at the start. If `held`, that is all of them.
    shift : array or None
        The mean, rounded to the rows' type. None for sparse rows, and for those near zero.
    gap : array
        The rest of the mean. `centre` is gap @ weights.
    raw_scatter : bool
        ZᵀZ is less work if the raw rows' product is whitened than if each row is.
    """

    def __init__(self, view: Rows, space: WhitenedSpace, n_atoms: int) -> None:
        self.space, self.width = space, len(space.gains)
        self.n_held = held_width(len(view), self.width, n_atoms)
        self.held = self.n_held == self.width
        # Sparse rows cannot be centred before they are multiplied, so they need the digits.
        exact = np.float64 if view.sparse and self.held else view.dtype
        self.weights = np.ascontiguousarray(as_factors(space.weights, exact))
        self.shift = None if view.sparse or space.near_zero else space.mean.astype(view.dtype)
        self.gap = space.mean if self.shift is None else space.mean - self.shift
        self.centre = (self.gap @ self.weights).astype(self.weights.dtype)
        self.raw_scatter = not self.held and len(self.weights) <= 2 * self.width

    def shifted(self, block: Matrix) -> Matrix:
        """Some rows, less `shift`."""
        return block if self.shift is None else block - self.shift

    def unscaled(self, block: Matrix) -> np.ndarray:
        """The coordinates of some rows, before they are scaled to their length."""
        coordinates = self.shifted(block) @ self.weights
        coordinates -= self.centre
        return coordinates

    def whitened_scatter(self, total: np.ndarray) -> np.ndarray:
        """ZᵀVZ, from the sum of `WhitenedRows.scatter` over the partitions."""
        return self.weights.T @ total @ self.weights if self.raw_scatter else total


class WhitenedRows:
    """The n × r matrix Z of a partition's coordinates.

    Where Z is not held, products with it go through the raw rows. Then memory doesn't grow with
    the width of the view, and sparse rows stay cheap.

    Attributes
    ----------
    leading : array
        The columns of Z that are held.
    factors : array of shape (n, 1)
        What scales each row to its length.
    squares : array of shape (n,)
        The squared lengths of Z's rows.
    """

    def __init__(self, view: Rows, coordinates: Coordinates, dtype: Any, work: Work) -> None:
        self.coordinates, self.held = coordinates, coordinates.held
        self.view: Any = None if self.held else view
        self.leading = np.empty((len(view), coordinates.n_held), dtype)
        self.factors, self.squares = np.empty((len(view), 1), dtype), np.empty(len(view))
        width = coordinates.width if view.sparse else view.shape[1]
        self.blocks = split(len(view), min(BLOCK_ROWS, block_rows(width)))
        # Sparse rows yield terms as large as the view is wide, so they are taken in long blocks.
        self.spans = split(len(view), 4 * BLOCK_ROWS) if view.sparse else self.blocks

        def read(rows: slice) -> int:
            block = view[rows]
            unscaled = coordinates.unscaled(block)
            squares = np.einsum("ij,ij->i", unscaled, unscaled)
            self.factors[rows] = factors = coordinates.space.factors(squares)
            self.squares[rows] = squares * factors[:, 0] ** 2
            self.leading[rows] = unscaled[:, : coordinates.n_held] * factors
            return block.data.nbytes + block.indices.nbytes if view.sparse else block.nbytes

        raw_bytes = sum(work.map(read, self.blocks))
        self._other_bytes = self.factors.nbytes + self.squares.nbytes + raw_bytes * (not self.held)

    @property
    def nbytes(self) -> int:
        """The memory that these rows keep in use."""
        return self.leading.nbytes + self._other_bytes

    def trimmed(self) -> "WhitenedRows":
        """The same rows, without the columns that only the groups and the graph need."""
        rows = copy(self)
        rows.leading = self.leading if self.held else self.leading[:, :0].copy()
        return rows

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """The rows of Z at increasing row numbers."""
        if self.held or not len(rows):
            return self.leading[rows].reshape(len(rows), self.coordinates.width)
        return self.coordinates.unscaled(self.view[rows]) * self.factors[rows]

    def times(self, matrix: np.ndarray, out: np.ndarray, work: Work) -> None:
        """Write Z @ matrix to `out`."""
        if self.held:
            matrix = matrix.astype(out.dtype)
            work.map(lambda rows: np.matmul(self.leading[rows], matrix, out[rows]), self.blocks)
            return
        coordinates, matrix = self.coordinates, matrix.astype(self.view.dtype)
        weights, centre = coordinates.weights @ matrix, coordinates.centre @ matrix

        def multiply(rows: slice) -> None:
            products = coordinates.shifted(self.view[rows]) @ weights
            products -= centre
            np.multiply(products, self.factors[rows], out[rows])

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
        total, weights = add_up(product, self.spans, work), self.coordinates.weights
        centred = total[:-1] - np.outer(self.coordinates.gap, total[-1])
        return (centred.T.astype(weights.dtype) @ weights).astype(np.float64)

    def scatter(self, selected: np.ndarray, work: Work) -> np.ndarray:
        """This partition's term of ZᵀVZ in float64, for `Coordinates.whitened_scatter`."""

        def whitened(rows: slice) -> np.ndarray:
            coordinates = self[rows.start + np.flatnonzero(selected[rows])]
            return coordinates.T @ coordinates

        def raw(rows: slice) -> np.ndarray:
            block, factors = self._shifted(rows, selected), self.factors[among(selected, rows)]
            if sparse.issparse(block):
                block = sparse.csr_array(block.multiply(factors.astype(np.float64)))
                if block.nnz > SPARSE_DENSITY * block.shape[0] * block.shape[1]:
                    block = block.toarray()
            else:
                block = block * factors
            return np.vstack([dense(block.T @ block), factors.T @ block])

        if not self.coordinates.raw_scatter:
            return add_up(whitened, self.blocks, work)
        total, gap = add_up(raw, self.spans, work), self.coordinates.gap
        squares = np.square(self.factors[selected > 0], dtype=np.float64).sum()
        side = np.outer(total[-1] - squares / 2 * gap, gap)
        return total[:-1] - side - side.T

    def _shifted(self, rows: slice, selected: np.ndarray) -> Matrix:
        block = self.view[rows]
        return self.coordinates.shifted(
            block if selected[rows].all() else block[selected[rows] > 0]
        )
