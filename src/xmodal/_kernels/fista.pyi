import numpy as np

def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray: ...
def in_panels(matrices: np.ndarray) -> np.ndarray: ...
def step(
    point: np.ndarray,
    codes: np.ndarray,
    following: np.ndarray,
    correlations: np.ndarray,
    grams: np.ndarray,
    curvatures: np.ndarray,
    selected: np.ndarray,
    graph: tuple[np.ndarray, np.ndarray, np.ndarray],
    penalties: tuple[float, float, float],
    momentum: float,
    start: int,
    stop: int,
) -> tuple[float, float, float]: ...
def penalty_terms(
    codes: np.ndarray,
    selected: np.ndarray,
    graph: tuple[np.ndarray, np.ndarray, np.ndarray],
    start: int,
    stop: int,
) -> np.ndarray: ...
