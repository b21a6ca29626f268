"""Sparse, symmetric nearest-neighbour graphs with Gaussian weights."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from xmodal._core.threads import split
from xmodal._core.work import Work

#: The indptr, indices and weights of the views' graphs, stacked as the kernels take them.
Graph: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]


def no_graph(n_rows: int, dtype: Any) -> Graph:
    """Rows without edges."""
    return np.zeros(n_rows + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, dtype)


def stack(graphs: Sequence[Any], dtype: Any) -> Graph:
    """One sparse matrix of weights for each view, as a `Graph`."""
    whole = sparse.vstack(graphs, format="csr")
    return whole.indptr.astype(np.int64), whole.indices.astype(np.int32), whole.data.astype(dtype)


def neighbour_graph(points: np.ndarray, k: int, method: str, work: Work) -> Any:
    n = len(points)
    k = min(k, n - 1)
    if not k:
        return sparse.csr_array((n, n))
    half = np.einsum("ij,ij->i", points, points) / 2

    def find(rows):
        d = half - points[rows] @ points.T
        d[np.arange(len(d)), np.arange(rows.start, rows.stop)] = np.inf
        ids = np.argpartition(d, k - 1, axis=1)[:, :k]
        return ids, ((points[ids] - points[rows, None]) ** 2).sum(axis=2)

    ids, squares = map(np.concatenate, zip(*work.map(find, split(n, 256))))
    weights = np.exp(-squares / (squares.mean() or 1))
    graph = sparse.csr_array((weights.ravel(), ids.ravel(), np.arange(n + 1) * k), shape=(n, n))
    return graph.maximum(graph.T)
