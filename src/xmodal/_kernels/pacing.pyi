import numpy as np

def losses(
    codes: np.ndarray,
    correlations: np.ndarray,
    grams: np.ndarray,
    squares: np.ndarray,
    gamma: float,
    start: int,
    stop: int,
    out: np.ndarray,
) -> None: ...
def agreements(codes: np.ndarray, start: int, stop: int, out: np.ndarray) -> None: ...
def admit(
    scores: np.ndarray,
    mu: float,
    trial: np.ndarray,
    codes: np.ndarray,
    selected: np.ndarray,
    start: int,
    stop: int,
) -> None: ...
