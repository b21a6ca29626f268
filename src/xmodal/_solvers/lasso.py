"""Many lasso problems that share one Gram matrix."""

import numpy as np

from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._kernels import lasso as kernel


def solve_lasso(
    gram: np.ndarray,
    correlations: np.ndarray,
    alpha: float,
    work: Work,
    *,
    start: np.ndarray | None = None,
    tol: float = 1e-4,
) -> np.ndarray:
    """Row by row, the minimiser of s G sᵀ − 2 s·c + alpha ‖s‖₁."""
    dtype = correlations.dtype
    gram = np.ascontiguousarray(gram, dtype)
    codes = np.zeros(correlations.shape, dtype) if start is None else start.astype(dtype, "C")

    def solve(rows: slice) -> None:
        kernel.descend(gram, correlations[rows] - codes[rows] @ gram, codes[rows], alpha / 2, tol)

    work.map(solve, split(len(codes), 1024))
    return codes
