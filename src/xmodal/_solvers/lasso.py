"""Many lasso problems that share one Gram matrix."""

from functools import cached_property

import numpy as np

from xmodal._core.memory import require_memory
from xmodal._core.rows import Matrix
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._kernels import lasso as kernel

#: Rounds after which a row is given up. Ordinary rows take two to ten.
MAX_ROUNDS = {np.dtype(np.float32): 60, np.dtype(np.float64): 1000}


def tile_rows(n_atoms: int) -> int:
    """Rows solved together: enough to fill the vector lanes evenly, few enough for the cache."""
    return max(32, min(1024, (1 << 17) // n_atoms))


class Lasso:
    """The problem s G sᵀ − 2 s·c + alpha ‖s‖₁, made ready for any number of rows c.

    The kernel sees atoms of unit length, each with a penalty of its own. An atom that is zero, or
    parallel to a longer or an earlier one, is never needed and is left out.
    """

    def __init__(self, gram: np.ndarray, alpha: float | np.ndarray, dtype: np.dtype) -> None:
        lengths = np.sqrt(gram.diagonal(), dtype=np.float64)
        largest = float(np.finfo(dtype).max)
        inverse = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 1 / largest)
        cosines = gram * inverse * inverse[:, None]
        with np.errstate(over="ignore"):
            penalties = np.minimum(alpha / 2 * inverse, largest)
        first, second = np.nonzero(np.triu(np.abs(cosines) > 1 - 1e-15, 1))
        inverse[np.where(penalties[second] < penalties[first], first, second)] = 0
        unused = inverse == 0
        cosines[unused] = cosines[:, unused] = lengths[unused] = 0
        np.fill_diagonal(cosines, 1)
        penalties[unused] = largest
        self.dtype = np.dtype(dtype)
        self.cosines, self.penalties, self.lengths, self.inverse = (
            np.ascontiguousarray(a, dtype) for a in (cosines, penalties, lengths, inverse)
        )

    def solve(
        self,
        correlations: np.ndarray,
        start: np.ndarray | None = None,
        tol: float = 0.0,
        max_rounds: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The codes of a block of rows, and which of them are in doubt.

        A row is in doubt if it ran out of rounds, or if rounding is too coarse to show the penalty.
        """
        scaled = np.multiply(correlations, self.inverse, dtype=self.dtype, order="C")
        codes = np.zeros_like(scaled)
        if start is not None:
            np.multiply(start, self.lengths, out=codes)
        rounds = max_rounds or MAX_ROUNDS[self.dtype]
        errors, scales = np.empty((2, len(codes)))
        for rows in split(len(codes), tile_rows(len(self.cosines))):
            errors[rows], scales[rows] = kernel.solve(
                self.cosines, self.penalties, scaled[rows], codes[rows], tol, rounds, _reserve
            )
        codes *= self.inverse
        with np.errstate(invalid="ignore"):
            certain = (errors < 1e-9) | (errors * scales < 1e-3 * self.penalties.min())
        return codes, ~certain


def solve_lasso(
    gram: np.ndarray,
    correlations: np.ndarray,
    alpha: float,
    work: Work,
    *,
    start: np.ndarray | None = None,
    tol: float = 1e-4,
    max_rounds: int | None = None,
) -> np.ndarray:
    """Row by row, the minimiser of s G sᵀ − 2 s·c + alpha ‖s‖₁, in the type of `correlations`.

    `gram` is D Dᵀ and `correlations` is X Dᵀ. A row is done once no optimality condition is off by
    more than `tol` times its largest correlation, or after `max_rounds` working sets. Either way
    it is no worse than its `start`.
    """
    problem = Lasso(gram, alpha, correlations.dtype)
    codes = np.empty(correlations.shape, correlations.dtype)

    def solve(rows: slice) -> None:
        first = None if start is None else start[rows]
        codes[rows] = problem.solve(correlations[rows], first, tol, max_rounds)[0]

    work.map(solve, split(len(codes), tile_rows(len(gram))))
    return codes


class SparseCoder:
    """Exact lasso codes of blocks of rows against one dictionary, whatever its scale.

    A float32 row whose code is in doubt is solved again in float64.
    """

    def __init__(self, dictionary: np.ndarray, alpha: float, dtype: np.dtype) -> None:
        peaks = np.abs(dictionary).max(axis=1).astype(np.float64)
        peaks[peaks == 0] = 1
        self.peaks, self.alpha = peaks, alpha
        #: Features × atoms, each with a largest entry of 1, so that no product overflows.
        self.columns = np.divide(dictionary.T, peaks, order="C")
        self.dtype = np.dtype(dtype)
        if alpha == 0:
            self.weights = self._least_squares().astype(dtype, order="C")
        else:
            self.gram = self.columns.T @ self.columns
            self.weights, self.problem = self.columns.astype(dtype), self._problem(self.dtype)

    def __call__(self, block: Matrix) -> tuple[np.ndarray, int]:
        """The codes, and the number of rows for which they may not be the minimiser."""
        with np.errstate(over="ignore", invalid="ignore"):
            products = block @ self.weights
        if self.alpha == 0:
            return products, 0
        codes, doubtful = self.problem.solve(products)
        np.divide(codes, self.peaks, out=products)
        if self.dtype == np.float32 and (again := np.flatnonzero(doubtful)).size:
            start = np.nan_to_num(codes[again], posinf=0, neginf=0)
            codes, doubtful = self._double.solve(block[again] @ self.columns, start)
            products[again] = codes / self.peaks
        return products, int(doubtful.sum())

    def _problem(self, dtype: np.dtype) -> Lasso:
        with np.errstate(over="ignore"):
            return Lasso(self.gram, np.minimum(self.alpha / self.peaks, 1e308), dtype)

    @cached_property
    def _double(self) -> Lasso:
        return self._problem(np.dtype(np.float64))

    def _least_squares(self) -> np.ndarray:
        """The map to the shortest minimiser. The rank does not depend on the atoms' lengths."""
        left, values, right = np.linalg.svd(self.columns, full_matrices=False)
        kept = values > values[0] * (1e-6 if self.dtype == np.float32 else 1e-13)
        weights = left[:, kept] / values[kept] @ right[kept] / self.peaks
        if kept.sum() < self.columns.any(axis=0).sum():
            span = np.linalg.qr(right[kept].T * self.peaks[:, None])[0]
            weights = weights @ span @ span.T
        return weights * self.columns.any(axis=0)


def _reserve(n_bytes: int) -> None:
    require_memory(n_bytes, "Finding codes with this many non-zeros", "Raise alpha.")
