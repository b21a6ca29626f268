"""Choosing a row's bits, one at a time. These are Numba kernels, so import them on first use."""

import numpy as np
from numpy import uint64

from xmodal._search.kernels.jit import kernel

Array = np.ndarray

#: A flip must gain more than rounding could.
LEAST_GAIN = 1e-9


@kernel("contract")
def anneal(gram: Array, fields: Array, softness: Array, codes: Array) -> None:
    """For each row h of `fields`, a ±1 row b of `codes` (zeros at first) with low b G b − 2 b h.

    Each sweep sets the bits in turn, within [−1, 1]. A `softness` of 1 makes that the best real
    value, and 0 the best sign. `fields` is overwritten.
    """
    for r in range(len(codes)):
        for soft in softness:
            for i in range(len(gram)):
                pull, limit = fields[r, i] + gram[i, i] * codes[r, i], soft * gram[i, i]
                value = 1.0 if pull >= limit else -1.0 if pull <= -limit else pull / limit
                change, codes[r, i] = value - codes[r, i], value
                if change:
                    for j in range(len(gram)):
                        fields[r, j] -= change * gram[i, j]


@kernel(inner=True)
def _expected_ap(
    distances: Array, cases: Array, chances: Array, gallery: tuple[Array, ...], room: Array
) -> float:
    """The mean over `cases` of the AP, itself a mean over the orders of tied items."""
    counts, starts, relevant, harmonic = gallery
    tied, nearer, hits = room[0], room[1], room[2]
    low, high = len(tied), 0
    for g in range(len(counts)):
        tied[uint64(distances[g])] += counts[g]
        low, high = min(low, distances[g]), max(high, distances[g])
    total = 0
    for d in range(low, high + 1):
        nearer[d], total = total, total + tied[d]
    expected = 0.0
    for c in range(len(cases)):
        first, last = high, low
        for i in range(starts[cases[c]], starts[cases[c] + 1]):
            r = uint64(relevant[uint64(i)])
            hits[uint64(distances[r])] += counts[r]
            first, last = min(first, distances[r]), max(last, distances[r])
        found, precisions = 0, 0.0
        for d in range(first, last + 1):
            if hits[d]:
                earlier = (hits[d] - 1) / max(tied[d] - 1, 1)
                mean = (harmonic[nearer[d] + tied[d]] - harmonic[nearer[d]]) / tied[d]
                precisions += hits[d] * (earlier + (found + 1 - earlier * (nearer[d] + 1)) * mean)
                found, hits[d] = found + hits[d], 0
        expected += chances[c] * precisions / max(found, 1)
    for d in range(low, high + 1):
        tied[d] = 0
    return expected


@kernel()
def flip_bits(
    codes: Array,
    cases: Array,
    chances: Array,
    words: Array,
    gallery: tuple[Array, ...],
    distances: Array,
    room: Array,
) -> None:
    """Flip the best bit of each ±1 row of `codes`, until its expected AP stops rising.

    The gallery is groups of items, with a column of `words` each. `gallery` has their counts, the
    groups that are relevant in each case, as compressed rows, and the harmonic numbers. A query is
    one of its `cases`, with these `chances`. `distances` has two rows for the groups, and `room`
    three of zeros for the distances.
    """
    now, trial = distances[0], distances[1]
    for q in range(len(codes)):
        for g in range(len(now)):
            now[g] = 0
            for i in range(len(words)):
                now[g] += codes[q, i] != words[i, g]
        best = _expected_ap(now, cases[q], chances[q], gallery, room)
        while True:
            choice = -1
            for i in range(len(words)):
                for g in range(len(now)):
                    trial[g] = now[g] + codes[q, i] * words[i, g]
                value = _expected_ap(trial, cases[q], chances[q], gallery, room)
                if value > best + LEAST_GAIN:
                    best, choice = value, i
            if choice < 0:
                break
            for g in range(len(now)):
                now[g] += codes[q, choice] * words[choice, g]
            codes[q, choice] = -codes[q, choice]
