import numpy as np

def accumulate(
    points: np.ndarray, sums: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None: ...
