import numpy as np

def forward(
    features: np.ndarray,
    rows: np.ndarray,
    hidden: np.ndarray,
    weights: np.ndarray,
    dropout: tuple[float, float],
    key: int,
    activations: np.ndarray,
    embeddings: np.ndarray,
    inverse_lengths: np.ndarray,
) -> None: ...
def exponentials(
    a: np.ndarray,
    b: np.ndarray,
    temperature: float,
    targets: np.ndarray,
    out: np.ndarray,
    row_sums: np.ndarray,
    column_sums: np.ndarray,
) -> float: ...
def score_gradient(
    values: np.ndarray, row_factors: np.ndarray, column_factors: np.ndarray, targets: np.ndarray
) -> None: ...
def backward(
    embeddings: np.ndarray,
    inverse_lengths: np.ndarray,
    activations: np.ndarray,
    weights: np.ndarray,
    scale: float,
    dropout: float,
    gradient: np.ndarray,
    hidden_gradient: np.ndarray,
) -> None: ...
def update(
    activations: np.ndarray,
    gradient: np.ndarray,
    state: np.ndarray,
    start: int,
    stop: int,
    rate: float,
    averaging: float,
    step: int,
    scratch: np.ndarray,
) -> None: ...
def soft_maxima(
    queries: np.ndarray, bank: np.ndarray, temperature: float, tile: np.ndarray, out: np.ndarray
) -> None: ...
