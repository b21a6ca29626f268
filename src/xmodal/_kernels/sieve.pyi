import numpy as np

PANEL_ITEMS: int
IS_VECTORISED: bool

def panel_bytes(width: int) -> int: ...

class Coder:
    def __init__(self, metric: int, centre: np.ndarray, direction: np.ndarray) -> None: ...
    def encode(self, rows: np.ndarray, panels: np.ndarray, first: int) -> None: ...

class Sieve:
    margins: np.ndarray
    longest: float
    def __init__(
        self,
        coder: Coder,
        panels: np.ndarray,
        reach: float,
        allowed: np.ndarray | None,
        queries: np.ndarray,
        limits: np.ndarray,
        pairs: np.ndarray,
        bounds: np.ndarray,
    ) -> None: ...
    def run(
        self, visits: np.ndarray, queries: np.ndarray, visit: int, count: int, enough: int
    ) -> tuple[int, int]: ...
