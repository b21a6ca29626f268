"""Sparse, symmetric nearest-neighbour graphs with Gaussian weights."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from xmodal._core.work import Work
from xmodal._retrieval.index import Index
from xmodal._solvers.mpdl.settings import EXACT_ROWS

#: The indptr, indices and weights of the views' graphs, stacked as the kernels take them.
Graph: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]

#: The lists of rows that an approximate search reads.
N_PROBES = 4


def no_graph(n_rows: int, dtype: Any) -> Graph:
    """Rows without edges."""
    return np.zeros(n_rows + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, dtype)


def stack(graphs: Sequence[Any], dtype: Any) -> Graph:
    """One sparse matrix of weights for each view, as a `Graph`."""
    whole = sparse.vstack(graphs, format="csr")
    return whole.indptr.astype(np.int64), whole.indices.astype(np.int32), whole.data.astype(dtype)


def neighbour_graph(points: np.ndarray, k: int, method: str, work: Work) -> Any:
    """The weights exp(−d² / mean d²) between rows of which one is among the other's k nearest."""
    n = len(points)
    k = min(k, n - 1)
    if not k:
        return sparse.csr_array((n, n))
    index = Index(
        points,
        "euclidean",
        approximate=method == "approximate" or (method == "auto" and n > EXACT_ROWS),
        n_probes=N_PROBES,
        n_threads=work.n_threads,
        verbose=work.verbose,
    )
    distances, ids = index.search(points, k + 1)
    # Among its duplicates a row may not have found itself; then the last one is dropped instead.
    other = ids != np.arange(n)[:, None]
    other[other.all(axis=1), -1] = False
    squares = distances[other].astype(np.float64) ** 2
    weights = np.exp(-squares / (squares.mean() or 1))
    graph = sparse.csr_array((weights, ids[other], np.arange(n + 1) * k), shape=(n, n))
    graph.sort_indices()
    return graph.maximum(graph.T)
