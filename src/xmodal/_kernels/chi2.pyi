import numpy as np

def dense(rows: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None: ...
def subtract_overlaps(
    values: np.ndarray,
    columns: np.ndarray,
    row_starts: np.ndarray,
    landmark_values: np.ndarray,
    landmarks: np.ndarray,
    column_starts: np.ndarray,
    out: np.ndarray,
) -> None: ...
