from collections.abc import Sequence

import numpy as np

def widen_rows(halves: np.ndarray, out: np.ndarray) -> None: ...
def scan(
    blocks: np.ndarray, tables: np.ndarray, terms: dict[str, float], limit: float
) -> list[tuple[int, float, float]]: ...
def products(rows: np.ndarray, vector: np.ndarray) -> np.ndarray: ...

class Searcher:
    def __init__(
        self,
        metric: int,
        width: int,
        rows: np.ndarray,
        value_bytes: int,
        positions: np.ndarray | None,
    ) -> None: ...
    def use_lists(self, space: object, quantizer: object, segments: Sequence[object]) -> None: ...
    def score(
        self,
        queries: np.ndarray,
        rows: np.ndarray | None,
        single: bool,
        costs: np.ndarray,
        found: np.ndarray,
    ) -> None: ...
    def search(
        self,
        queries: np.ndarray,
        among: np.ndarray | None,
        single: bool,
        list_z: float,
        item_z: float,
        n_nearest: int,
        costs: np.ndarray,
        found: np.ndarray,
    ) -> tuple[int, int]: ...
    def predict(self, queries: np.ndarray, lists: np.ndarray, slots: np.ndarray) -> np.ndarray: ...
