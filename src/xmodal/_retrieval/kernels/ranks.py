"""Where the relevant items stand in a ranking, found without sorting the others.

`separate` parts each query's costs into relevant and other. The caller sorts the relevant ones,
and `place` counts the others that fall before or level with each. That is all any metric needs.
"""

import numpy as np
from numpy import int32, uint64

from xmodal._retrieval.kernels.jit import WINDOW, count_below, kernel

Array = np.ndarray

#: The rows of a query's `counts`, which has a column for each distinct cost of a relevant item: the
#: irrelevant items since the last such cost, the irrelevant items at it, and the relevant ones.
BEFORE, TIED, HITS = 0, 1, 2


@kernel
def separate(
    costs: Array,
    query_sets: Array,
    own_items: Array,
    least: int,
    set_labels: tuple[Array, Array],
    label_sets: tuple[Array, Array],
    items: Array,
    memory: tuple[Array, Array, Array],
    near: Array,
    far: Array,
    sizes: Array,
) -> int:
    """Copy each row of `costs` into `near` (relevant) and `far`, and return the most in `near`.

    An item is relevant if it shares at least `least` labels with the query, whose `own_items` entry
    is left out. `items` has each gallery item's label set, and its column of `costs`. `sizes` gets
    the number of near and of far items. Rows of `near` are padded with infinity.

    `memory` keeps the columns of both kinds for the last label set, so queries should be sorted by
    set. `set_labels` (the queries') and `label_sets` (the gallery's) are compressed sparse rows.
    """
    listed, lists, shared = memory
    n_items, width = items.shape[1], 0
    for q in range(len(costs)):
        if listed[0] != query_sets[q] or listed[1] != least:
            for i in range(len(shared)):
                shared[i] = 0
            for i in range(set_labels[0][query_sets[q]], set_labels[0][query_sets[q] + 1]):
                label = set_labels[1][i]
                for j in range(label_sets[0][label], label_sets[0][label + 1]):
                    shared[label_sets[1][uint64(j)]] += 1
            found = 0
            for i in range(n_items):
                lists[0, uint64(found)] = lists[1, uint64(i - found)] = items[1, i]
                found += shared[items[0, i]] >= least
            listed[0], listed[1], listed[2] = query_sets[q], least, found
        found = listed[2]
        sizes[1, q] = n_items - found
        for i in range(found):
            near[q, i] = costs[q, lists[0, i]]
        for i in range(n_items - found if found else 0):
            far[q, i] = costs[q, lists[1, i]]
        if own_items[q] >= 0:
            for i in range(found):
                if lists[0, i] == items[1, own_items[q]]:
                    found -= 1
                    near[q, i] = near[q, found]
                    break
        sizes[0, q] = found
        width = found if found > width else width
    for q in range(len(costs)):
        for i in range(sizes[0, q], width):
            near[q, uint64(i)] = np.inf
    return width


@kernel
def place(near: Array, far: Array, sizes: Array, table: Array, bins: Array, counts: Array) -> None:
    """Fill `counts`, which starts as zeros, from the sorted `near` costs and the `far` ones.

    The range of the near costs is cut into equal bins, and `table` says where each bin starts among
    them. One vector comparison from there places nearly every far cost; bisection does the rest.
    `near` loses its repeats, and needs `WINDOW` spare columns.
    """
    for q in range(len(near)):
        if sizes[0, q] == 0:
            continue
        edges, others, tally = near[q], far[q], counts[q]
        last = uint64(0)
        low = high = edges[0]
        for i in range(sizes[0, q]):
            last += uint64(edges[i] != high)
            high = edges[last] = edges[i]
            tally[HITS, last] += 1
        n_edges = int32(last) + 1
        for i in range(WINDOW + 1):
            edges[n_edges + i] = np.inf

        # Bin 0 is below the first edge, and the top bin above the last.
        top = np.float32(n_edges + 2)
        scale = np.float32(n_edges / (high - low + 1e-30))
        for row, values, count in ((0, edges, n_edges), (1, others, sizes[1, q])):
            for i in range(count):
                at = np.float32(values[i] - low) * scale + np.float32(1)
                at = at if at > np.float32(0) else np.float32(0)
                bins[row, i] = int32(at if at < top else top)
        for i in range(n_edges + 4):
            table[i] = 0
        for i in range(n_edges):
            table[bins[0, i] + uint64(1)] = i + 1
        start = table[0]
        for i in range(n_edges + 4):
            start = table[i] = table[i] if table[i] > start else start

        for i in range(sizes[1, q]):
            cost, first = others[i], uint64(table[bins[1, i]])
            below = count_below(edges, first, cost)
            if below == WINDOW:
                span = table[bins[1, i] + uint64(1)] - first
                while span > WINDOW:
                    half = span >> uint64(1)
                    first += half * uint64(edges[first + half] < cost)
                    span -= half
                below = count_below(edges, first, cost)
            first += below
            tally[uint64(edges[first] == cost), first] += 1


@kernel(reorder_sums=True)
def sum_precisions(counts: Array, n_relevant: Array, k: int, out: Array) -> None:
    """The expected sum of the precisions at the relevant items, over the ties within the top k.

    A row of `out` gets that sum, the items and the relevant items in those ties, and then the size
    and the relevant items of the next tie.
    """
    for q in range(len(counts)):
        total, rank, found, group = 0.0, 0, 0, uint64(0)
        while found < n_relevant[q]:
            rank += counts[q, BEFORE, group]
            hits = counts[q, HITS, group]
            size = counts[q, TIED, group] + hits
            if rank + size > k:
                out[q, 3], out[q, 4] = size, hits
                break
            if size == 1:
                total += (found + 1) / (rank + 1)
            else:
                # A place is a hit with chance hits / size; each earlier one then with this chance.
                earlier, part = (hits - 1) / (size - 1), 0.0
                for i in range(size):
                    part += (found + 1 + earlier * int32(i)) / (rank + 1.0 + int32(i))
                total += part * hits / size
            rank += size
            found += hits
            group += uint64(1)
        out[q, 0], out[q, 1], out[q, 2] = total, rank, found
