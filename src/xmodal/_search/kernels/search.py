"""The k best items of each query, kept in a heap while tiles of the gallery go by."""

import numpy as np
from numpy import float64, uint64

from xmodal._search.kernels.jit import STRIDE, kernel, mask_below, popcount
from xmodal._search.kernels.sums import inner_products, squared_distance

Array = np.ndarray

#: Positions in `xmodal._core.contract.METRICS`.
COSINE, DOT, EUCLIDEAN = range(3)


@kernel("reassoc", "nsz", "contract")
def multiply(queries: Array, gallery: Array, out: Array) -> None:
    """``queries @ gallery.T`` for a few queries, which is a matter of reading the gallery fast.

    Reading from four places at once keeps more of it on its way from memory than BLAS does.
    """
    step, last = (len(gallery) + 3) // 4, len(gallery) - 1
    for a in range(step):
        b, c, d = min(a + step, last), min(a + 2 * step, last), min(a + 3 * step, last)
        for q in range(len(queries)):
            first = second = third = fourth = out.dtype.type(0)
            for i in range(gallery.shape[1]):
                first += queries[q, i] * gallery[a, i]
                second += queries[q, i] * gallery[b, i]
                third += queries[q, i] * gallery[c, i]
                fourth += queries[q, i] * gallery[d, i]
            out[q, a], out[q, b], out[q, c], out[q, d] = first, second, third, fourth


@kernel(inner=True)
def _cost(metric: int, queries: Array, q: int, gallery: Array, j: int) -> float:
    """A cost in float64, by the same sums wherever the two rows are. Cosine queries come scaled."""
    if metric == EUCLIDEAN:
        return np.sqrt(squared_distance(queries, q, gallery, j)[0])
    total, square, own = inner_products(queries, q, gallery, j)
    if metric == DOT or total == 0:
        return -total
    # For whole numbers, equal cosines give equal quotients.
    cosine = np.sqrt(total * total / (square * own))
    cosine = cosine if cosine < 1 else 1.0
    return -cosine if total > 0 else cosine


@kernel(inner=True)
def _as_estimate(metric: int, cost: float) -> float:
    return 0.5 * cost * cost if metric == EUCLIDEAN else float64(cost)


@kernel(inner=True)
def offer(costs: Array, places: Array, q: int, place: int) -> bool:
    """Let the cost in the spare column of heap q replace the worst, if it ranks before that.

    A row of `costs` and `places` is a heap with the worst on top, and of equals the latest. The
    spare column rounds a new cost.
    """
    k = costs.shape[1] - 1
    cost = costs[q, k]
    if not (cost < costs[q, 0] or (cost == costs[q, 0] and place < places[q, 0])):
        return False
    at, child = 0, 1
    while child < k:
        if child + 1 < k:
            left, right = costs[q, child], costs[q, child + 1]
            later = places[q, child + 1] > places[q, child]
            child += (right > left) | ((right == left) & later)
        if costs[q, child] < cost or (costs[q, child] == cost and places[q, child] < place):
            break
        costs[q, at], places[q, at] = costs[q, child], places[q, child]
        at, child = child, 2 * child + 1
    costs[q, at], places[q, at] = cost, place
    return True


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
    squares), and exceeds them by at most its `margins`. Only the items that may then beat the
    heap's worst are scored exactly, so results don't depend on how BLAS rounds.
    """
    k, n_items = costs.shape[1] - 1, products.shape[1]
    scales, offsets = terms
    for q in range(len(products)):
        row, limit = (
            products[q],
            products.dtype.type(_as_estimate(metric, costs[q, 0]) + margins[q]),
        )
        for start in range(0, n_items, STRIDE):
            if start + STRIDE <= n_items:
                hopeful = mask_below(row, scales, offsets, start, limit)
            else:
                hopeful = (1 << (n_items - start)) - 1
            while hopeful:
                j = start + popcount(~hopeful & (hopeful - 1))
                hopeful &= hopeful - 1
                if not row[j] * scales[j] + offsets[j] < limit:
                    continue
                costs[q, k] = _cost(metric, queries, q, gallery, j)
                if offer(costs, places, q, first + j):
                    limit = products.dtype.type(_as_estimate(metric, costs[q, 0]) + margins[q])


@kernel()
def score_survivors(
    metric: int,
    survivors: tuple[Array, Array],
    start: int,
    stop: int,
    everything: bool,
    margins: Array,
    limits: Array,
    queries: Array,
    gallery: Array,
    costs: Array,
    places: Array,
) -> tuple[int, int]:
    """Score, drop or keep the `survivors` of an `int8_scan.Scan` from `start` to `stop`.

    Those whose estimate beats the query's limit go to the heaps, which lowers the `limits`. Those
    whose bound alone does are kept, unless `everything` is to be scored: most will not beat the
    final limit.

    Returns where the kept ones end, and how many were scored in vain.
    """
    pairs, bounds = survivors
    k, end, in_vain = costs.shape[1] - 1, uint64(start), 0
    for i in range(uint64(start), uint64(stop)):
        q, item, lower, estimate = pairs[i, 0], pairs[i, 1], bounds[i, 0], bounds[i, 1]
        if (lower if everything else estimate) < limits[q]:
            place = np.int64(item)
            costs[q, k] = _cost(metric, queries, np.int64(q), gallery, place)
            in_vain += not offer(costs, places, np.int64(q), place)
            limits[q] = _as_estimate(metric, costs[q, 0]) + margins[q]
        else:
            pairs[end, 0], pairs[end, 1], bounds[end, 0], bounds[end, 1] = q, item, lower, estimate
            end += uint64(lower < limits[q])
    return int(end), in_vain


@kernel()
def rescore(metric: int, queries: Array, gallery: Array, places: Array, out: Array) -> None:
    """The costs that `select` would give the rows of the gallery at `places`."""
    for q in range(len(places)):
        for i in range(places.shape[1]):
            out[q, i] = _cost(metric, queries, q, gallery, places[q, i])
