"""Measures of the top k, averaged exactly over all the orders of tied items.

These kernels read the `counts` of `ranks.place`. Plain MAP in one process needs none of them, so
it does not wait for them to compile.
"""

import numpy as np

from xmodal._kernels import ranks
from xmodal._search.kernels.jit import kernel

Array = np.ndarray
BEFORE, TIED, HITS = int(ranks.BEFORE), int(ranks.TIED), int(ranks.HITS)

#: Distributions are summed outwards from the mean, until terms have fallen to this share.
NEGLIGIBLE = 1e-18


@kernel()
def weigh_hits(counts: Array, n_relevant: Array, cuts: Array, weights: Array, out: Array) -> None:
    """The expected weight of the relevant items above each of the increasing `cuts`.

    ``weights[r]`` is the total weight of the first r ranks.
    """
    for q in range(len(counts)):
        total, rank, found = 0.0, 0, 0
        for c in range(len(cuts)):
            part = 0.0
            while found < n_relevant[q]:
                start, hits = rank + counts[q, BEFORE, found], counts[q, HITS, found]
                size = counts[q, TIED, found] + hits
                if start + size > cuts[c]:
                    if start < cuts[c]:
                        part = (weights[cuts[c]] - weights[start]) * hits / size
                    break
                rank = start + size
                total += (weights[rank] - weights[start]) * hits / size
                found += hits
            out[q, c] = total + part


@kernel()
def finish_average(
    counts: Array, n_relevant: Array, sums: Array, k: int, by_hits: bool, out: Array
) -> None:
    """Add the tie that crosses rank k to the results of `ranks.sum_precisions`.

    With `by_hits` the sum is divided by the hits in the top k, whose number is hypergeometric.
    """
    for q in range(len(counts)):
        total, rank, found = sums[0, q], sums[1, q], int(sums[2, q])
        hits, inside = float(counts[q, HITS, found]), k - rank
        size = hits + counts[q, TIED, found]
        if found == n_relevant[q] or inside <= 0:
            out[q] = total / found if by_hits and found > 0 else total
            continue
        first = later = 0.0
        for i in range(int(inside)):
            first += (found + 1) / (rank + 1 + i) / inside
            if i:
                later += i / (rank + 1 + i) / (inside * (inside - 1))
        mean = mass = 0.0
        middle = inside * hits // size
        for step in range(-1, 2, 2):
            x, chance = middle, 1.0
            while chance > NEGLIGIBLE:
                value = total + x * first + x * (x - 1) * later
                weight = chance / 2 if x == middle else chance  # both loops count the middle
                mean += weight * (value / (found + x) if by_hits and found + x > 0 else value)
                mass += weight
                y = x if step == 1 else x - 1
                up, down = (hits - y) * (inside - y), (y + 1) * (size - hits - inside + y + 1)
                chance *= up / down if step == 1 else down / up
                x += step
        out[q] = mean / mass


@kernel()
def precision_at_recall(counts: Array, n_relevant: Array, out: Array) -> None:
    """The expected precision at the rank where recall first reaches 1/n, … 1, for n columns."""
    n_levels = out.shape[1]
    for q in range(len(counts)):
        rank = found = 0
        for level in range(n_levels if n_relevant[q] else 0):
            wanted = ((level + 1) * n_relevant[q] + n_levels - 1) // n_levels
            while found + counts[q, HITS, found] < wanted:
                rank += counts[q, BEFORE, found] + counts[q, TIED, found] + counts[q, HITS, found]
                found += counts[q, HITS, found]
            # The tie's irrelevant items that precede its j-th hit are negative hypergeometric.
            misses, hits, j = counts[q, TIED, found], counts[q, HITS, found], wanted - found
            best, middle = rank + counts[q, BEFORE, found] + j, misses * j // (hits + 1)
            mean = mass = 0.0
            for step in range(-1, 2, 2):
                x, chance = middle, 1.0
                while chance > NEGLIGIBLE:
                    weight = chance / 2 if x == middle else chance
                    mean += weight * wanted / (best + x)
                    mass += weight
                    if x == (misses if step == 1 else 0):
                        break
                    y = float(x if step == 1 else x - 1)
                    ratio = (y + j) * (misses - y) / ((y + 1) * (misses - y + hits - j))
                    chance *= ratio if step == 1 else 1 / ratio
                    x += step
            out[q, level] = mean / mass


@kernel()
def place_sorted(misses: Array, hits: Array, counts: Array) -> None:
    """One query's `counts`, from the sorted costs of its irrelevant and its relevant items."""
    at = found = 0
    while found < len(hits):
        cost, start, end = hits[found], at, found + 1
        while at < len(misses) and misses[at] < cost:
            at += 1
        counts[BEFORE, found], start = at - start, at
        while at < len(misses) and misses[at] == cost:
            at += 1
        while end < len(hits) and hits[end] == cost:
            end += 1
        counts[TIED, found], counts[HITS, found] = at - start, end - found
        found = end
    counts[BEFORE, found] = len(misses) - at
