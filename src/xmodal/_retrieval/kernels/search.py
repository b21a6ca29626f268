"""The k best items of each query, kept in a heap while tiles of the gallery go by."""

import numpy as np
from numpy import float64, uint64

from xmodal._retrieval.kernels.jit import kernel, popcount

Array = np.ndarray

#: Positions in `spaces.METRICS`.
COSINE, DOT, EUCLIDEAN, HAMMING = range(4)
#: How many estimates are tested at once.
STRIDE = 128


@kernel()
def hamming(queries: Array, words: Array, out: Array) -> None:
    """Add to `out` the bits that differ between rows of `queries` and columns of `words`."""
    for q in range(len(queries)):
        for w in range(len(words)):
            word = queries[q, w]
            for j in range(words.shape[1]):
                out[q, j] += np.int32(popcount(word ^ words[w, j]))


@kernel("reassoc", "nsz")
def _cost(metric: int, queries: Array, q: int, gallery: Array, j: int) -> float:
    """A cost in float64, by the same sums wherever the two rows are. Cosine queries come scaled."""
    total = square = own = 0.0
    if metric == EUCLIDEAN:
        for i in range(gallery.shape[1]):
            total += (queries[q, i] - gallery[j, i]) * (queries[q, i] - gallery[j, i])
        return np.sqrt(total)
    for i in range(gallery.shape[1]):
        value = float64(gallery[j, i])
        total += queries[q, i] * value
        square += value * value
        own += queries[q, i] * queries[q, i]
    if metric == DOT or total == 0:
        return -total
    # For whole numbers, equal cosines give equal quotients.
    cosine = np.sqrt(total * total / (square * own))
    cosine = cosine if cosine < 1 else 1.0
    return -cosine if total > 0 else cosine


@kernel()
def select(
    metric: int,
    products: Array,
    terms: tuple[Array, Array],
    margins: Array,
    queries: Array,
    gallery: Array,
    first: int,
    costs: Array,
    places: Array,
) -> None:
    """Push a tile of the gallery, whose rows are numbered from `first`, into each query's heap.

    ``products * terms[0] + terms[1]`` estimates a query's costs (for Euclidean distance, half their
    squares) plus ``margins[q, 0]``, within ``margins[q, 1]``. Only the items that may then beat the
    heap's worst are scored exactly, so results don't depend on how BLAS rounds.

    A row of `costs` and `places` is a heap with the worst on top, and of equals the latest. It has
    one spare column, for rounding to its type.
    """
    k, n_items = costs.shape[1] - 1, products.shape[1]
    scales, offsets = terms
    for q in range(len(products)):
        limit, stale = scales[0], True
        for start in range(0, n_items, STRIDE):
            stop = start + STRIDE if start + STRIDE < n_items else n_items
            if not stale:
                hopeful = False
                for i in range(stop - start):
                    j = uint64(start + i)
                    hopeful |= products[q, j] * scales[j] + offsets[j] < limit
                if not hopeful:
                    continue
            for j in range(start, stop):
                if stale:
                    worst = float64(costs[q, 0])
                    worst = worst * worst / 2 if metric == EUCLIDEAN else worst
                    limit, stale = products.dtype.type(worst + margins[q, 0] + margins[q, 1]), False
                if not products[q, j] * scales[j] + offsets[j] < limit:
                    continue
                exact = metric == HAMMING
                costs[q, k] = products[q, j] if exact else _cost(metric, queries, q, gallery, j)
                cost = costs[q, k]
                if not cost < costs[q, 0]:
                    continue
                at, child = 0, 1
                while child < k:
                    if child + 1 < k:
                        left, right = costs[q, child], costs[q, child + 1]
                        later = places[q, child + 1] > places[q, child]
                        child += (right > left) | ((right == left) & later)
                    if costs[q, child] <= cost:
                        break
                    costs[q, at], places[q, at] = costs[q, child], places[q, child]
                    at, child = child, 2 * child + 1
                costs[q, at], places[q, at] = cost, first + j
                stale = True


@kernel()
def rescore(metric: int, queries: Array, gallery: Array, places: Array, out: Array) -> None:
    """The costs that `select` would give the rows of the gallery at `places`."""
    for q in range(len(places)):
        for i in range(places.shape[1]):
            out[q, i] = _cost(metric, queries, q, gallery, places[q, i])
