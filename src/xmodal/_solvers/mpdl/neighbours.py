"""Each row's nearest other rows: their numbers and squared distances, the nearest first."""

import math

import numpy as np

from xmodal._core.rows import block_rows
from xmodal._core.threads import split
from xmodal._core.work import SERIAL, Work
from xmodal._kernels import neighbours
from xmodal._search.ivf.kmeans import k_means

#: The rows in a block of the exact search.
SEARCH_ROWS = 10 * neighbours.BLOCK_UNIT
#: The approximate search has a cluster for so many rows, and places it with so many of them.
CLUSTER_ROWS, SAMPLED_ROWS = 500, 100
#: A cluster that is this many times too large, as one of equal rows may be, is searched in parts.
MOST_GROWTH = 8


def nearest_rows(points: np.ndarray, k: int, work: Work) -> tuple[np.ndarray, np.ndarray]:
    """Exact. Every two blocks are compared once, and threads never share a block."""
    points = np.ascontiguousarray(points)
    search, n = neighbours.Search(points, k), len(points)
    blocks = [slice(start, min(start + SEARCH_ROWS, n)) for start in range(0, n, SEARCH_ROWS)]
    for total in range(len(blocks)):
        both = [(i, j) for i in range(len(blocks)) if i <= (j := (total - i) % len(blocks))]
        work.map(lambda pair: search.compare(points, blocks[pair[0]], blocks[pair[1]]), both)
    if search.ids.max() == n:  # a row was near to nothing
        raise ValueError("The distances between a view's rows overflow: rescale it.")
    return search.ids, search.squares


def nearest_in_clusters(points: np.ndarray, k: int, work: Work) -> tuple[np.ndarray, np.ndarray]:
    """Approximate. Each row joins its two nearest k-means clusters, and each is searched exactly.

    Where a row meets fewer than k others, the rest are infinitely far.
    """
    n = len(points)
    size = max(CLUSTER_ROWS, 10 * k, math.isqrt(n))
    if n < 3 * size:
        return nearest_rows(points, k, work)
    clusters = _two_clusters(points, size, work).ravel()
    ids, squares = np.zeros((2 * n, k), np.int32), np.full((2 * n, k), np.inf)

    def search(places: np.ndarray) -> None:
        if count := min(k, len(places) - 1):
            found, squares[places, :count] = nearest_rows(points[places // 2], count, SERIAL)
            ids[places, :count] = places[found] // 2

    members = np.split(np.argsort(clusters, kind="stable"), np.cumsum(np.bincount(clusters)))
    work.map(search, [m[part] for m in members for part in split(len(m), 2 * MOST_GROWTH * size)])
    return _merged(ids.reshape(n, -1), squares.reshape(n, -1), k)


def _two_clusters(points: np.ndarray, size: int, work: Work) -> np.ndarray:
    unit = max(points.max(), -points.min()) or 1
    sample = (points[:: size // SAMPLED_ROWS] / unit).astype(np.float32)
    centres = k_means(sample, len(points) // size, work).centres
    halves = np.einsum("ij,ij->i", centres, centres) / 2

    def nearest(rows: slice) -> np.ndarray:
        distances = halves - (points[rows] / unit).astype(np.float32) @ centres.T
        first = distances.argmin(axis=1)
        distances[np.arange(len(first)), first] = np.inf
        second = distances.argmin(axis=1)
        return np.column_stack([first, np.where(second == first, len(centres), second)])

    return np.vstack(work.map(nearest, split(len(points), block_rows(len(centres)))))


def _merged(ids: np.ndarray, squares: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k nearest of each row's candidates. One that was found twice counts once."""
    each = np.arange(len(ids))[:, None]
    order = np.lexsort((squares, ids))
    ids, squares = ids[each, order], squares[each, order]
    squares[:, 1:][ids[:, 1:] == ids[:, :-1]] = np.inf
    order = np.argsort(squares, kind="stable")[:, :k]
    return ids[each, order], squares[each, order]
