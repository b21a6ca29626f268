import numpy as np

PANEL_ITEMS: int
IS_VECTORISED: bool
USES_DOT_PRODUCT: bool

def panel_bytes(width: int) -> int: ...

class Rounder:
    def __init__(self, metric: int, centre: np.ndarray, direction: np.ndarray) -> None: ...
    def encode(self, rows: np.ndarray, panels: np.ndarray, first: int) -> None: ...

class Scan:
    margins: np.ndarray
    longest: float
    def __init__(
        self,
        rounder: Rounder,
        panels: np.ndarray,
        reach: float,
        allowed: np.ndarray | None,
        queries: np.ndarray,
        limits: np.ndarray,
        pairs: np.ndarray,
        bounds: np.ndarray,
    ) -> None: ...
    def run(self, start: int, stop: int, count: int, enough: int) -> tuple[int, int]: ...
