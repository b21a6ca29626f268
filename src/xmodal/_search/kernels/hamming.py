"""Hamming distances between packed codes: the nearest items, and the items at each distance.

For many queries the gallery is transposed, a group at a time, so that one vector holds one
bit of every item. Adding such vectors digit by digit counts for the whole group at once, with
nothing but and, or and xor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy import int64, uint64

from xmodal._search.kernels.jit import intrinsic, kernel, popcount

Array = np.ndarray

#: A group has 64 items in each of this many words, which make one vector: a plane.
LANES = 4
#: The planes added in one step, and the binary digits of the sums, which limit the code's length.
STEP, DIGITS = 8, 12
MAX_SLICED_WORDS = (1 << DIGITS) // 128 - 1
#: A result is one number, with the item's place in this many low bits and its distance above them.
PLACE_BITS = 40
#: The queries that `tally` takes together, so that one count need not wait for the last.
ABREAST = 4


def _add_step(builder: Any, digits: list[Any], planes: list[Any]) -> list[Any]:
    """The digits of a sum, once a power of two of planes has been added: a carry-save adder."""
    result = []
    for digit in digits:
        carries = []
        for a, b in zip(planes[::2], planes[1::2], strict=False):
            either = builder.xor(a, b)
            carries.append(builder.or_(builder.and_(a, b), builder.and_(either, digit)))
            digit = builder.xor(either, digit)
        if len(planes) == 1:
            carries, digit = [builder.and_(digit, planes[0])], builder.xor(digit, planes[0])
        result.append(digit)
        planes = carries
    return result


@intrinsic
def _reaching(_: Any, planes: Any, start: Any, chosen: Any, least: Any, out: Any) -> Any:
    """Mark the items for which a number plus twice the bits in the `chosen` planes is >= `least`.

    The number's digits are the planes from `start` on. Returns whether any item is marked.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole, half = ir.IntType(64), ir.IntType(32)
        vector = ir.VectorType(half, 2 * LANES)
        source, rows, target = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2, 4)
        )
        first = builder.bitcast(source.data, vector.as_pointer())

        def plane(row: Any) -> Any:
            return builder.load(builder.gep(first, [row]), align=1)

        number = [plane(builder.add(args[1], whole(i))) for i in range(DIGITS)]
        held = [cgutils.alloca_once_value(builder, digit) for digit in number[1:]]
        with cgutils.for_range_slice(builder, whole(0), rows.nitems, whole(STEP)) as (at, _):
            places = (builder.gep(rows.data, [builder.add(at, whole(i))]) for i in range(STEP))
            more = [plane(builder.zext(builder.load(place), whole)) for place in places]
            sums = _add_step(builder, [builder.load(slot) for slot in held], more)
            for digit, slot in zip(sums, held, strict=True):
                builder.store(digit, slot)
        bound = builder.insert_element(vector(None), builder.trunc(args[3], half), half(0))
        bound, marks = builder.shuffle_vector(bound, bound, vector(None)), vector(-1)
        for i, digit in enumerate([number[0], *map(builder.load, held)]):
            free = builder.not_(builder.ashr(builder.shl(bound, vector(31 - i)), vector(31)))
            either = builder.and_(free, builder.or_(marks, digit))
            marks = builder.or_(builder.and_(marks, digit), either)
        builder.store(marks, builder.bitcast(target.data, vector.as_pointer()), align=1)
        return cgutils.is_true(builder, builder.bitcast(marks, ir.IntType(64 * LANES)))

    return types.boolean(planes, types.int64, chosen, types.int64, out), generate


@kernel(inner=True)
def _transpose(gallery: Array, first: int, planes: Array) -> None:
    """Plane b gets bit b of each item of a group. The last 64 get the item's number of zeros."""
    n_words = gallery.shape[1]
    for j in range(min(64 * LANES, len(gallery) - first)):
        at, zeros = uint64((j & 63) * LANES + (j >> 6)), uint64(0)
        for w in range(n_words):
            word = gallery[uint64(first + j), w]
            planes[at + uint64(64 * LANES * w)] = word
            zeros += popcount(~word)
        planes[at + uint64(64 * LANES * n_words)] = zeros
    shift, low = 32, uint64(0xFFFFFFFF)
    while shift:  # transposes each 64 × 64 bits, by swapping ever smaller squares
        for base in range(0, len(planes), 2 * shift * LANES):
            for i in range(shift * LANES):
                a, b = uint64(base + i), uint64(base + i + shift * LANES)
                swap = ((planes[a] >> uint64(shift)) ^ planes[b]) & low
                planes[a], planes[b] = planes[a] ^ (swap << uint64(shift)), planes[b] ^ swap
        shift >>= 1
        low ^= low << uint64(shift)


@kernel(inner=True)
def _distance(queries: Array, q: int, gallery: Array, j: int) -> int64:
    total = popcount(queries[uint64(q), 0] ^ gallery[uint64(j), 0])
    for w in range(1, gallery.shape[1]):
        total += popcount(queries[uint64(q), uint64(w)] ^ gallery[uint64(j), uint64(w)])
    return int64(total)


@kernel(inner=True)
def _push(heaps: Array, q: int, key: int) -> None:
    """Replace the top of a heap, which is its worst result."""
    at, child, k = 0, 1, heaps.shape[1]
    while child < k:
        if child + 1 < k:
            child += heaps[q, child + 1] > heaps[q, child]
        if heaps[q, child] <= key:
            break
        heaps[q, at], at, child = heaps[q, child], child, 2 * child + 1
    heaps[q, at] = key


@kernel()
def scan(queries: Array, gallery: Array, heaps: Array) -> None:
    """Keep each query's nearest items in its heap, looking at them one by one."""
    for q in range(len(queries)):
        limit = heaps[q, 0] >> PLACE_BITS
        for j in range(len(gallery)):
            distance = _distance(queries, q, gallery, j)
            if distance < limit:
                _push(heaps, q, distance << PLACE_BITS | j)
                limit = heaps[q, 0] >> PLACE_BITS


@kernel()
def scan_planes(
    queries: Array, ones: Array, sizes: Array, gallery: Array, room: Array, heaps: Array
) -> None:
    """As `scan`, a group at a time.

    A row of `ones` lists a query's `sizes` bits that are set, and then a plane that is all zeros.
    The distance is the query's ones plus the item's, less twice those that they share.
    """
    n_bits, planes, marks = 64 * gallery.shape[1], room[LANES:], room[:LANES]
    for first in range(0, len(gallery), 64 * LANES):
        _transpose(gallery, first, planes)
        for q in range(len(queries)):
            least = sizes[q] + n_bits + 1 - (heaps[q, 0] >> PLACE_BITS)
            if not _reaching(planes, n_bits, ones[q, : sizes[q]], least, marks):
                continue
            for lane in range(LANES):
                left = marks[lane]
                while left:
                    j = first + 64 * lane + int64(popcount(~left & (left - uint64(1))))
                    left &= left - uint64(1)
                    if j >= len(gallery):
                        break
                    key = _distance(queries, q, gallery, j) << PLACE_BITS | j
                    if key < heaps[q, 0]:
                        _push(heaps, q, key)


@kernel()
def count_shared(spans: Array, labels: Array, by_label: tuple[Array, Array], shared: Array) -> None:
    """Count in `shared` the labels that each query, with these `spans`, shares with each set."""
    starts, sets = by_label
    for q in range(len(spans)):
        for i in range(spans[q, 0], spans[q, 1]):
            for j in range(starts[labels[i]], starts[labels[i] + 1]):
                shared[q, uint64(sets[uint64(j)])] += 1


@kernel(inner=True)
def _later_distances(
    queries: Array, q: int, words: Array, first: int, count: int, out: Array
) -> None:
    for i in range(ABREAST):
        for j in range(count):
            out[i, j] = 0
        for w in range(1, len(words)):
            word = queries[q + i, w]
            for j in range(count):
                out[i, j] += popcount(word ^ words[w, uint64(first + j)])


@kernel()
def tally(
    queries: Array, words: Array, runs: Array, relevant: Array, later: Array, out: Array
) -> None:
    """Add to ``out[q, r, d]`` the items at distance d, r saying whether they are relevant.

    The columns of `words` are the items, in `runs` of one relevance. The queries come in fours.
    `later` is room for their distances, after the first word, to a stretch of the gallery.
    """
    n_items, size = words.shape[1], later.shape[1]
    for q in range(0, len(queries), ABREAST):
        run, own = 0, (queries[q, 0], queries[q + 1, 0], queries[q + 2, 0], queries[q + 3, 0])
        for first in range(0, n_items, size):
            count, stretch = min(size, n_items - first), words[0, first:]
            if len(words) > 1:
                _later_distances(queries, q, words, first, count, later)
            at = 0
            while at < count:
                a, b = out[q, relevant[q, run]], out[q + 1, relevant[q + 1, run]]
                c, d = out[q + 2, relevant[q + 2, run]], out[q + 3, relevant[q + 3, run]]
                stop = min(runs[run + 1] - first, count)
                for j in range(uint64(at), uint64(stop)):
                    word, long = stretch[j], len(words) > 1
                    a[popcount(own[0] ^ word) + (later[0, j] if long else uint64(0))] += 1
                    b[popcount(own[1] ^ word) + (later[1, j] if long else uint64(0))] += 1
                    c[popcount(own[2] ^ word) + (later[2, j] if long else uint64(0))] += 1
                    d[popcount(own[3] ^ word) + (later[3, j] if long else uint64(0))] += 1
                at, run = stop, run + (runs[run + 1] - first == stop)
