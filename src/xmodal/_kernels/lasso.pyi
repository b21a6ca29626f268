import numpy as np

def descend(
    gram: np.ndarray, pull: np.ndarray, codes: np.ndarray, threshold: float, tol: float
) -> None: ...
