import numpy as np

BEFORE: int
TIED: int
HITS: int
SPARE: int

def separate(
    costs: np.ndarray,
    queries: np.ndarray,
    labels: np.ndarray,
    least: int,
    layout: tuple[np.ndarray, ...],
    shared: np.ndarray,
    sides: np.ndarray,
    sizes: np.ndarray,
) -> None: ...
def place(
    sides: np.ndarray,
    sizes: np.ndarray,
    first: int,
    ordered: bool,
    edges: np.ndarray,
    room: np.ndarray,
    counts: np.ndarray,
) -> int: ...
def sum_precisions(counts: np.ndarray, n_relevant: np.ndarray, k: int, out: np.ndarray) -> None: ...
