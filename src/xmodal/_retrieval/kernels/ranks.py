"""Where the relevant items stand in a ranking, found without sorting it.

`separate` parts each query's costs into relevant and other, and `place` counts the relevant costs
below each other cost. Those counts are all that any metric needs.
"""

import numpy as np
from numpy import float32, int32, uint32, uint64

from xmodal._retrieval.kernels import WINDOW
from xmodal._retrieval.kernels.jit import (
    accumulate_window,
    compare_window,
    copy_window,
    kernel,
    mask_repeated,
    popcount,
)

Array = np.ndarray

#: The rows of a query's `counts`. Column g has the items with exactly g relevant items ahead of
#: them: the irrelevant ones that beat the next relevant one, those that tie with it, and the
#: relevant ones of that tie. So the next tie is at column g + HITS; those between are lone hits.
BEFORE, TIED, HITS = 0, 1, 2
#: Relevant costs must be sorted first if each shares its bin with more than this, on average.
CROWD = 24
#: The masks of a whole window, and of its last value.
ALL, LAST = (1 << WINDOW) - 1, 1 << (WINDOW - 1)
#: Ties are rare if fewer than one relevant cost in so many is repeated.
RARE = 64
#: Precisions are summed so many at a time where no hit ties with a miss.
STRETCH = 8 * WINDOW


@kernel()
def separate(
    costs: Array,
    queries: Array,
    labels: Array,
    least: int,
    layout: tuple[Array, Array, Array, Array],
    shared: Array,
    sides: Array,
    sizes: Array,
) -> None:
    """Copy row q of `costs` to ``sides[q, 1]`` (relevant) and ``sides[q, 0]``, with their `sizes`.

    A row of `queries` has where its `labels` start and stop, and a relevant column to leave out, or
    −1. Relevant items have at least `least` of the labels. `layout` is `Gallery.layout`, and
    `shared` is a zero for each of its runs, before and after.
    """
    copied, runs, label_starts, label_runs = layout
    n_items, room = costs.shape[1], sides.shape[2]
    for q in range(len(costs)):
        for i in range(len(copied)):
            costs[q, uint64(n_items - len(copied) + i)] = costs[q, copied[i]]
        for i in range(queries[q, 0], queries[q, 1]):
            for j in range(label_starts[labels[i]], label_starts[labels[i] + 1]):
                shared[label_runs[uint64(j)]] += 1
        found, own, dropped = 0, queries[q, 2], -1
        for r in range(len(shared)):
            start, stop, relevant = runs[r], runs[r + 1], shared[r] >= least
            shared[r] = 0
            at = start - found + (room + 2 * found - start) * relevant
            if (uint64(own - start) < uint64(stop - start)) & relevant:
                dropped = found + own - start
            found += (stop - start) * relevant
            while start < stop:
                copy_window(costs, q * n_items + start, sides, 2 * q * room + at)
                start, at = start + WINDOW, at + WINDOW
        sizes[0, q] = n_items - found
        if dropped >= 0:
            found -= 1
            sides[q, 1, dropped] = sides[q, 1, found]
        sizes[1, q] = found


@kernel(inner=True)
def _bin(excess: float, scale: float, top: float) -> int32:
    """Bin 0 is below all the relevant costs, and the top bin above them."""
    at = float32(excess) * scale + float32(1)
    at = at if at > float32(0) else float32(0)
    return int32(at if at < top else top)


@kernel(inner=True)
def _range(costs: Array, size: int) -> tuple[float, float]:
    low = high = costs[0]
    for group in range(0, size, WINDOW):
        if compare_window(costs, group, low)[0] or compare_window(costs, group, high)[0] != ALL:
            for i in range(group, min(group + WINDOW, size)):
                cost = costs[uint64(i)]
                low, high = cost if cost < low else low, cost if cost > high else high
    return low, high


@kernel(inner=True)
def _deal(costs: Array, bins: Array, size: int, ordered: bool, table: tuple[Array, ...]) -> bool:
    """Copy the costs to `edges`, bin by bin, and sort the bins that fill a window.

    Returns False, having done nothing of use, if they are too crowded and not `ordered`.
    """
    edges, starts, slots, full = table
    for i in range(size + 4):
        starts[i] = 0
    crowding = n_full = 0
    for i in range(size):  # counted one place on, so that running sums give the starts
        slots[i] = held = starts[bins[i] + uint64(1)]
        starts[bins[i] + uint64(1)] = held + 1
        crowding += held
        if held == WINDOW - 1:
            full[n_full] = bins[i]
            n_full += 1
    if 2 * crowding > CROWD * size and not ordered:
        return False
    total = uint32(0)
    for i in range(0, size + 4, WINDOW):
        total = accumulate_window(starts, i, starts, i, total)
    for i in range(size):
        slots[i] += starts[bins[i]]
    for i in range(size):
        edges[slots[i]] = costs[i]
    for i in range(2 * WINDOW):
        edges[uint64(size + i)] = np.nan  # neither below nor equal to anything
    for i in range(n_full):
        bottom = np.int64(starts[full[i]])
        for j in range(bottom, np.int64(starts[full[i] + uint64(1)])):
            cost, to = edges[uint64(j)], j
            while to > bottom and edges[uint64(to - 1)] > cost:
                edges[uint64(to)], to = edges[uint64(to - 1)], to - 1
            edges[uint64(to)] = cost
    return True


@kernel(inner=True)
def _look_up(
    costs: Array, bins: Array, size: int, if_tied: int, hasty: bool, table: tuple[Array, ...]
) -> None:
    """Set `slots` to the number of edges below each cost, plus `if_tied` where one equals it.

    A `hasty` pass takes a group without a branch, and again if it met a tie or a full bin.
    """
    edges, starts, slots, _ = table
    for group in range(0, size, WINDOW):
        if hasty and group + WINDOW <= size:
            any_below = any_equal = 0
            for j in range(WINDOW):
                i = uint64(group + j)
                start = np.int64(starts[bins[i]])
                below, equal = compare_window(edges, start, costs[i])
                slots[i] = start + popcount(below)
                any_below, any_equal = any_below | below, any_equal | equal
            if not any_equal and any_below < LAST:
                continue
        for j in range(group, min(group + WINDOW, size)):
            i = uint64(j)
            start = np.int64(starts[bins[i]])
            below, equal = compare_window(edges, start, costs[i])
            if below == ALL:
                span = starts[bins[i] + uint64(1)] - start
                while span >= WINDOW:
                    half = span >> 1
                    start += half * (edges[uint64(start + half)] < costs[i])
                    span -= half
                below, equal = compare_window(edges, start, costs[i])
            slots[i] = start + popcount(below) + if_tied * (equal != 0)


@kernel()
def place(
    sides: Array,
    sizes: Array,
    first: int,
    ordered: bool,
    bins: Array,
    table: tuple[Array, ...],
    counts: Array,
) -> int:
    """Fill each query's flattened `counts`, from `first` on. Return the first that was not done.

    The relevant costs are dealt into equal bins of their range, about one to a bin. A window from
    the start of its bin then places nearly every cost. The few fuller bins are sorted and bisected.
    If there are many, work stops at that query unless the relevant costs are `ordered` already.

    Finding an address and storing to it are separate loops, which runs three times as fast.
    """
    edges, _, slots, _ = table
    width = counts.shape[1] // 3
    for q in range(first, len(sides)):
        n_edges = sizes[1, q]
        for i in range(n_edges + 1):
            counts[q, i] = counts[q, uint64(width + i)] = 0
            counts[q, uint64(2 * width + i)] = 1
        if n_edges == 0:
            continue
        low, high = _range(sides[q, 1], n_edges)
        if low == high:  # as for an item's own pair: one tie, and nothing to look up
            ahead = level = 0
            for i in range(sizes[0, q]):
                ahead += sides[q, 0, i] < low
                level += sides[q, 0, i] == low
            counts[q, 0], counts[q, width], counts[q, 2 * width] = ahead, level, n_edges
            continue
        top, scale = float32(n_edges + 2), float32(n_edges / (high - low + 1e-25))
        for side in range(len(sizes)):
            for i in range(sizes[side, q]):
                bins[side, i] = _bin(sides[q, side, i] - low, scale, top)
        if not _deal(sides[q, 1], bins[1], n_edges, ordered, table):
            return q

        # A tie has one hit, and another for each relevant cost that is repeated further on.
        n_repeats = 0
        for i in range(0, n_edges, WINDOW):
            repeated = mask_repeated(edges, i)
            while repeated:
                cost = edges[uint64(i + popcount(~repeated & (repeated - 1)))]
                sides[q, 1, uint64(n_repeats)] = cost
                bins[1, uint64(n_repeats)] = _bin(cost - low, scale, top)
                n_repeats, repeated = n_repeats + 1, repeated & (repeated - 1)

        for side in range(len(sizes)):
            n_costs, hasty = n_repeats if side else sizes[0, q], n_repeats * RARE < n_edges
            _look_up(sides[q, side], bins[side], n_costs, (side + 1) * width, hasty, table)
            for i in range(n_costs):
                counts[q, slots[i]] += 1
    return len(sides)


@kernel("reassoc", "nsz")
def sum_precisions(counts: Array, n_relevant: Array, k: int, ahead: Array, out: Array) -> None:
    """The expected sum of the precisions at the relevant items, over the ties within the top k.

    A row of `out` gets that sum, the items before the next tie, and the relevant ones among them.
    `ahead` is room for STRETCH counts.
    """
    width = counts.shape[2]
    for q in range(len(counts)):
        total, rank, found, careful = 0.0, 0, 0, 0
        while found < n_relevant[q]:
            if careful <= found <= n_relevant[q] - STRETCH:
                careful, tied, misses = found + STRETCH, int32(0), int32(0)
                for i in range(len(ahead)):
                    tied = int32(tied | counts[q, TIED, uint64(found + i)])
                for i in range(0, STRETCH, WINDOW):
                    misses = accumulate_window(counts, 3 * q * width + found + i, ahead, i, misses)
                if not tied and rank + misses + STRETCH <= k:
                    for i in range(len(ahead)):
                        total += int32(found + 1 + i) / int32(rank + 1 + i + ahead[i])
                    rank, found = rank + int(misses) + STRETCH, found + STRETCH
                    continue
            rank += counts[q, BEFORE, uint64(found)]
            hits = counts[q, HITS, uint64(found)]
            size = counts[q, TIED, uint64(found)] + hits
            if rank + size > k:
                break
            if size == 1:
                rank, found = rank + 1, found + 1
                total += found / rank
                continue
            # A place is a hit with chance hits / size; each earlier one then with this chance.
            earlier, part = (hits - 1) / (size - 1), 0.0
            for i in range(size):
                part += (found + 1 + earlier * int32(i)) / (rank + 1.0 + int32(i))
            total += part * hits / size
            rank, found = rank + size, found + hits
        out[0, q], out[1, q], out[2, q] = total, rank, found
