import numpy as np

def add_dense(
    total: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray, b: np.ndarray
) -> None: ...
def add_sparse(
    total: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    b_starts: np.ndarray,
    b_columns: np.ndarray,
    b_values: np.ndarray,
) -> None: ...
