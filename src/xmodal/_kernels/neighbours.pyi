import numpy as np

BLOCK_UNIT: int

class Search:
    ids: np.ndarray
    squares: np.ndarray
    def __init__(self, points: np.ndarray, k: int) -> None: ...
    def compare(self, points: np.ndarray, earlier: slice, later: slice) -> None: ...
