"""Which lists of an approximate index each query reads, round by round.

``rounds[q, l]`` is the round in which query q reads list l, from 1, or 0 if it has not chosen it.
"""

import numpy as np
from numpy import uint64

from xmodal._search.kernels.jit import kernel, popcount
from xmodal._search.kernels.search import offer

Array = np.ndarray

#: A round adds between these multiples of the lists that the query has read.
LEAST_GROWTH, MOST_GROWTH = 0.125, 2


@kernel()
def plan_visits(rounds: Array, now: int, starts: Array, visits: Array, members: Array) -> int:
    """Write a round's `visits` and their queries, for `sieve.Sieve.run`. Returns how many."""
    count = end = 0
    for at in range(rounds.shape[1]):
        start = end
        for q in range(len(rounds)):
            members[end] = q
            end += rounds[q, at] == now
        visits[count, 0], visits[count, 1] = starts[at], starts[at + 1]
        visits[count, 2], visits[count, 3] = start, end
        count += end > start
    return count


@kernel(inner=True)
def _fit_rate(depths: Array, rounds: Array, starts: Array, found: int) -> float:
    """The rate at which the lists that were read, and have a depth, would yield `found` items.

    The logarithm of their yield is convex in it, so Newton's method closes in from zero.
    """
    rate = 0.0
    for _ in range(8):
        total = slope = 0.0
        for at in range(len(depths)):
            if rounds[at] and depths[at] > 0:
                expected = (starts[at + 1] - starts[at]) / 2 * np.exp(-rate * depths[at])
                total, slope = total + expected, slope + expected * depths[at]
        if not total > 1.02 * found:
            break
        rate += np.log(total / found) * total / slope
    return rate


@kernel("reassoc", "nsz", inner=True)
def _cut(depths: Array, yields: Array, misses: float, least: float, most: float) -> float:
    """The depth up to which lists must be read, for the others to yield at most `misses`."""
    low, high = 0.0, 0.0
    for depth in depths:
        low, high = min(low, depth), max(high, depth if depth < np.inf else 0.0)
    for _ in range(24):
        middle, count, missed = (low + high) / 2, 0.0, 0.0
        for at in range(len(depths)):
            count += 1.0 if depths[at] <= middle else 0.0
            missed += 0.0 if depths[at] <= middle else yields[at]
        if count >= most or (count >= least and missed <= misses):
            high = middle
        else:
            low = middle
    return high


@kernel(inner=True)
def _expect(depths: Array, read: Array, starts: Array, rate: float, yields: Array) -> float:
    """Fill in and sum what the unread lists should yield. Those read go infinitely deep."""
    missed = 0.0
    for at in range(len(depths)):
        power = rate * max(depths[at], 0.0)
        yields[at] = 0.0
        if read[at]:
            depths[at] = np.inf
        elif power < 30:
            yields[at] = (starts[at + 1] - starts[at]) / 2 * np.exp(-power)
            missed += yields[at]
    return missed


@kernel()
def widen(
    table: Array,
    worst: Array,
    places: Array,
    lists: tuple[Array, Array, Array, Array],
    misses: float,
    now: int,
    rounds: Array,
    room: Array,
) -> None:
    """Choose more lists for each query that would miss more than the share `misses` of its top k.

    A list's gap is how far its mean cost, ``table + excess``, lies above the query's `worst`, in
    units of its spread. Each of its items is taken to beat the worst with the chance
    exp(−rate × depth)/2, where depth = gap^1.25: a tail between the normal and the exponential.
    The rate is the query's own, fitted to what the lists read so far have yielded. So no sample of
    queries is needed, and those from another view are served as well as the gallery's own.
    """
    numbers, starts, excess, spreads = lists
    k, n_lists, depths, yields = places.shape[1] - 1, table.shape[1], room[0], room[1]
    for q in range(len(table)):
        read = latest = 0
        for at in range(n_lists):
            read, latest = read + (rounds[q, at] > 0), latest + (rounds[q, at] == now)
        full = places[q, 0] < len(numbers)
        if not latest or (full and misses == np.inf):
            continue
        for at in range(n_lists):
            gap = (table[q, at] + excess[at] - worst[q]) / spreads[at] if full else table[q, at]
            depths[at] = gap * np.sqrt(np.sqrt(abs(gap)))
        found = 1  # one more than were seen, so that finding none does not end the search
        for i in range(k if full else 0):
            found += depths[numbers[places[q, i]]] > 0
        rate = _fit_rate(depths, rounds[q], starts, found) if full else 0.0
        missed = _expect(depths, rounds[q], starts, rate, yields)
        if full and missed <= misses * k and misses > 0:
            continue
        least = LEAST_GROWTH * read + 1 if full and misses > 0 else MOST_GROWTH * read
        cut = _cut(depths, yields, misses * k, least, MOST_GROWTH * read)
        for at in range(n_lists):
            if not rounds[q, at] and not depths[at] > cut:
                rounds[q, at] = now + 1


@kernel()
def scan_packed(
    visits: Array,
    members: Array,
    queries: Array,
    packed: Array,
    order: Array,
    costs: Array,
    places: Array,
) -> None:
    """Offer the heaps the Hamming distances of a round's visits. Item i is the row ``order[i]``."""
    for v in range(len(visits)):
        for q in members[visits[v, 2] : visits[v, 3]]:
            for i in range(uint64(visits[v, 0]), uint64(visits[v, 1])):
                distance = uint64(0)
                for w in range(packed.shape[1]):
                    distance += popcount(queries[q, w] ^ packed[i, w])
                if np.int64(distance) <= costs[q, 0]:
                    costs[q, -1] = distance
                    offer(costs, places, np.int64(q), np.int64(order[i]))
