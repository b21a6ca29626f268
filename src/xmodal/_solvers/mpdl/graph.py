"""Sparse, symmetric nearest-neighbour graphs with Gaussian weights."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from xmodal._core.copies import MAX_PARTNERS
from xmodal._core.work import Work
from xmodal._search.index import Index
from xmodal._solvers.mpdl.neighbours import nearest_in_clusters, nearest_rows

#: The indptr, indices and weights of the views' graphs, stacked as the kernels take them.
Graph: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]

#: Up to this many items an exact search for neighbours is a small part of a fit.
EXACT_ROWS = 20_000
#: The inverted lists that an approximate search for items reads.
N_PROBES = 4


def no_graph(n_rows: int, dtype: Any) -> Graph:
    """Rows without edges."""
    return np.zeros(n_rows + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, dtype)


def stack(graphs: Sequence[Any], dtype: Any) -> Graph:
    """One sparse matrix of weights for each view, as a `Graph`."""
    whole = sparse.vstack(graphs, format="csr")
    return whole.indptr.astype(np.int64), whole.indices.astype(np.int32), whole.data.astype(dtype)


def turns(items: np.ndarray) -> np.ndarray:
    """For each row, the number of earlier rows of its item."""
    order = np.argsort(items, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(items)) - np.searchsorted(items[order], items[order])
    return counts


def neighbour_graph(
    points: np.ndarray, k: int, method: str, work: Work, items: np.ndarray | None = None
) -> Any:
    """The weights exp(−d² / mean d²) between rows of which one is among the other's k nearest.

    With `items`, a row's neighbours belong to k other items.
    """
    n = len(points)
    if items is None or n > MAX_PARTNERS * len(np.unique(items)):  # those would be classes
        items = np.arange(n)
    _, items, sizes = np.unique(items, return_inverse=True, return_counts=True)
    k = min(k, len(sizes) - 1)
    if not k:
        return sparse.csr_array((n, n))
    approximate = method == "approximate" or (method == "auto" and len(sizes) > EXACT_ROWS)
    if len(sizes) < n:
        ids, squares = _nearest_items(points, items, k, approximate, work)
    else:
        ids, squares = (nearest_in_clusters if approximate else nearest_rows)(points, k, work)
    weights = np.exp(-squares / (squares[squares < np.inf].mean() or 1))
    graph = sparse.csr_array((weights.ravel(), ids.ravel(), np.arange(n + 1) * k), shape=(n, n))
    graph.sort_indices()
    return graph.maximum(graph.T)


def _nearest_items(
    points: np.ndarray, items: np.ndarray, k: int, approximate: bool, work: Work
) -> tuple[np.ndarray, np.ndarray]:
    """As `nearest_rows`. The rows take turns, each searched against one row of every item."""
    n, sizes = len(points), np.bincount(items)
    n_turns = -(-n // len(sizes))
    order, turn_of = np.argsort(items, kind="stable"), turns(items) % n_turns
    ids, squares = np.empty((n, k), np.intp), np.empty((n, k))
    for turn in range(n_turns):
        rows = np.flatnonzero(turn_of == turn)
        gallery = order[np.cumsum(sizes) - sizes + turn % sizes]
        index = Index(
            points[gallery], "euclidean", approximate=approximate, n_probes=N_PROBES, **vars(work)
        )
        distances, found = index.search(points[rows], k + 1)
        # Among its duplicates a row may not have found its item; then the last is dropped instead.
        other = found != items[rows, None]
        other[other.all(axis=1), -1] = False
        ids[rows] = gallery[found[other]].reshape(-1, k)
        squares[rows] = distances[other].astype(np.float64).reshape(-1, k) ** 2
    return ids, squares
