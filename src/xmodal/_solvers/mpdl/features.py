"""Products with a view's whitened rows, without a whitened copy of the view."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.rows import Rows, block_rows
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._solvers.linalg import project
from xmodal._solvers.mpdl.space import Space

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

    work.each(function, blocks, add)
    return total


class Features:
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

    def __init__(self, view: Rows, space: Space, n_held: int, dtype: Any, work: Work) -> None:
        self.view, self.held = view, n_held == len(space.gains)
        # Sparse rows cannot be centred before they are multiplied, so they need the digits.
        exact = np.float64 if view.sparse and self.held else view.dtype
        self.space = replace(space, weights=np.ascontiguousarray(space.weights, exact))
        self.leading = np.empty((len(view), n_held), dtype)
        self.factors, self.squares = np.empty((len(view), 1), dtype), np.empty(len(view))
        width = len(space.gains) if view.sparse else view.shape[1]
        self.blocks = split(len(view), min(BLOCK_ROWS, block_rows(width)))
        # Sparse rows yield terms as large as the view is wide, so they are taken in long blocks.
        self.spans = split(len(view), 4 * BLOCK_ROWS) if view.sparse else self.blocks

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

    def against(self, left: Callable[[slice], np.ndarray], work: Work) -> np.ndarray:
        """Aᵀ Z in float64, where ``left(rows)`` gives the rows of A."""
        if self.held:
            return add_up(lambda rows: left(rows).T @ self.leading[rows], self.blocks, work)
        mean = self.space.mean
        shift = np.zeros_like(mean) if self.view.sparse else mean.astype(self.view.dtype)

        def product(rows: slice) -> np.ndarray:
            block = self.view[rows]
            scaled = (left(rows) * self.factors[rows]).astype(block.dtype, copy=False)
            terms = (block if sparse.issparse(block) else block - shift).T @ scaled
            return np.vstack([terms, scaled.sum(axis=0)])

        total = add_up(product, self.spans, work)
        return (total[:-1] - np.outer(mean - shift, total[-1])).T @ self.space.weights

    def scatter(self, selected: np.ndarray, work: Work) -> np.ndarray:
        """Zᵀ Z over the selected rows, in float64."""

        def product(rows: slice) -> np.ndarray:
            coordinates = self[rows.start + np.flatnonzero(selected[rows])]
            return coordinates.T @ coordinates

        return add_up(product, self.blocks, work)
