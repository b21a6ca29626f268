from collections.abc import Callable

import numpy as np

def solve(
    gram: np.ndarray,
    penalties: np.ndarray,
    correlations: np.ndarray,
    codes: np.ndarray,
    tol: float,
    max_rounds: int,
    reserve: Callable[[int], None],
) -> tuple[np.ndarray, np.ndarray]: ...
