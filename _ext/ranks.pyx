"""Where the relevant items stand in a ranking, found without sorting it.

`separate` parts each query's costs into relevant and other, and `place` counts the relevant costs
below each other cost. Those counts are all that any metric needs.

A query's `counts` have the rows BEFORE, TIED and HITS. Column g has the items with exactly g
relevant items ahead of them: the irrelevant ones that beat the next relevant one, those that tie
with it, and the relevant ones of that tie. So the next tie is at column g + HITS; those between
are lone hits.

Arrays of costs, and all scratch arrays, need `SPARE` values of room behind their last.
"""

from cython cimport floating
from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy, memset


cdef extern from "window.h" nogil:
    enum: WINDOW
    unsigned below_f(const float*, float)
    unsigned below_d(const double*, double)
    unsigned equal_f(const float*, float)
    unsigned equal_d(const double*, double)
    unsigned repeated_f(const float*)
    unsigned repeated_d(const double*)
    bint advance_f(const float*, const float*, uint32_t*)
    bint advance_d(const double*, const double*, uint32_t*)
    int32_t accumulate(const int32_t*, int32_t*, int32_t)
    int count_bits(unsigned)

cpdef enum:
    BEFORE, TIED, HITS
    SPARE = 16

cdef enum:
    ALL = 255  # the mask of a whole window
    WAYS = 32  # a range is found so many ways at once, for the compiler to vectorise it
    CROWD = 24  # relevant costs are sorted first if each shares its bin with more, on average
    RARE = 64  # ties are rare if fewer than one relevant cost in so many is repeated
    STRETCH = 64  # precisions are summed so many at a time where no hit ties with a miss
    HALF_STRETCH = 32
    CHUNK = 512  # costs are placed so many at a time, to leave the cache to the tables


cdef struct Bins:
    # Bin 0 is below all the relevant costs, and the top bin above them.
    double low
    float scale, top
    int32_t* starts


cdef inline unsigned below(const floating* window, floating value) noexcept nogil:
    if floating is float:
        return below_f(window, value)
    else:
        return below_d(window, value)


cdef inline unsigned equal(const floating* window, floating value) noexcept nogil:
    if floating is float:
        return equal_f(window, value)
    else:
        return equal_d(window, value)


cdef inline bint advance(
    const floating* edges, const floating* costs, uint32_t* slots
) noexcept nogil:
    if floating is float:
        return advance_f(edges, costs, slots)
    else:
        return advance_d(edges, costs, slots)


def separate(
    floating[:, ::1] costs,
    const int64_t[:, ::1] queries,
    const int64_t[::1] labels,
    int least,
    layout,
    int32_t[::1] shared,
    floating[:, :, ::1] sides,
    int64_t[:, ::1] sizes,
):
    """Copy row q of `costs` to ``sides[q, 1]`` (relevant) and ``sides[q, 0]``, with their `sizes`.

    A row of `queries` has where its `labels` start and stop, and a relevant column to leave out, or
    −1. Relevant items have at least `least` of the labels. `layout` is `Gallery.layout`, and
    `shared` is a zero for each of its runs, before and after.
    """
    cdef const uint32_t[::1] copied = layout[0], label_runs = layout[3]
    cdef const int64_t[::1] runs = layout[1], label_starts = layout[2]
    cdef Py_ssize_t n_items = costs.shape[1], n_copied = copied.shape[0], room = sides.shape[2]
    cdef Py_ssize_t q, i, j, r, start, stop, found, own, dropped, relevant
    cdef floating* row
    cdef floating* out
    with nogil:
        for q in range(costs.shape[0]):
            row = &costs[q, 0]
            for i in range(n_copied):
                row[n_items - n_copied + i] = row[copied[i]]
            for i in range(queries[q, 0], queries[q, 1]):
                for j in range(label_starts[labels[i]], label_starts[labels[i] + 1]):
                    shared[label_runs[j]] += 1
            found, own, dropped = 0, queries[q, 2], -1
            for r in range(shared.shape[0]):
                start, stop, relevant = runs[r], runs[r + 1], shared[r] >= least
                shared[r] = 0
                out = &sides[q, 0, 0] + start - found + (room + 2 * found - start) * relevant
                if (<size_t> (own - start) < <size_t> (stop - start)) & relevant:
                    dropped = found + own - start
                found += (stop - start) * relevant
                if stop - start <= WINDOW:
                    memcpy(out, row + start, WINDOW * sizeof(floating))
                else:
                    memcpy(out, row + start, (stop - start) * sizeof(floating))
            sizes[0, q] = n_items - found
            if dropped >= 0:
                found -= 1
                sides[q, 1, dropped] = sides[q, 1, found]
            sizes[1, q] = found


cdef inline void find_bins(
    const floating* costs, Py_ssize_t size, Bins bins, uint32_t* out
) noexcept nogil:
    cdef Py_ssize_t i
    cdef float at
    for i in range(size):
        at = <float> (costs[i] - <floating> bins.low) * bins.scale + <float> 1
        at = at if at > 0 else <float> 0
        out[i] = <int32_t> (at if at < bins.top else bins.top)


cdef inline void find_range(const floating* costs, Py_ssize_t size, floating* ends) noexcept nogil:
    cdef floating[WAYS] lows, highs
    cdef Py_ssize_t i, j
    ends[0] = ends[1] = costs[0]
    for j in range(WAYS):
        lows[j] = highs[j] = costs[0]
    for i in range(size // WAYS):
        for j in range(WAYS):
            lows[j] = min(costs[i * WAYS + j], lows[j])
            highs[j] = max(costs[i * WAYS + j], highs[j])
    for j in range(WAYS if size >= WAYS else 0):
        ends[0], ends[1] = min(lows[j], ends[0]), max(highs[j], ends[1])
    for i in range(size - size % WAYS, size):
        ends[0], ends[1] = min(costs[i], ends[0]), max(costs[i], ends[1])


cdef inline void sort_bin(floating* edges, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, to
    cdef floating cost
    for i in range(1, size):
        cost, to = edges[i], i
        while to and edges[to - 1] > cost:
            edges[to] = edges[to - 1]
            to -= 1
        edges[to] = cost


cdef bint deal(
    const floating* costs, Py_ssize_t size, bint ordered, Bins bins, floating* edges,
    uint32_t* own, uint32_t* slots,
) noexcept nogil:
    """Copy the costs to `edges`, bin by bin, and sort the bins that fill a window.

    Returns False, having done nothing of use, if they are too crowded and not `ordered`.
    """
    cdef int32_t* starts = bins.starts
    cdef int32_t total = 0
    cdef int64_t crowding = 0
    cdef uint32_t most
    cdef Py_ssize_t i, j, group, whole = size - size % WINDOW
    memset(starts, 0, (size + 4) * sizeof(int32_t))
    find_bins(costs, size, bins, own)
    for group from 0 <= group < whole by WINDOW:  # one place on, so running sums give the starts
        number(own + group, WINDOW, starts + 1, slots + group)
    number(own + whole, size - whole, starts + 1, slots + whole)
    for i in range(size):
        crowding += slots[i]
    if 2 * crowding > CROWD * size and not ordered:
        return False
    for i from 0 <= i < size + 4 by WINDOW:
        total = accumulate(starts + i, starts + i, total)
    for group from 0 <= group < whole by WINDOW:
        scatter(costs + group, own + group, slots + group, starts, WINDOW, edges)
    scatter(costs + whole, own + whole, slots + whole, starts, size - whole, edges)
    for i in range(SPARE):
        edges[size + i] = NAN  # neither below nor equal to anything
    for group from 0 <= group < size by 4 * WINDOW:
        most = 0
        for i in range(group, min(group + 4 * WINDOW, size)):
            most |= slots[i] + 1
        for i in range(group, min(group + 4 * WINDOW, size) if most >= WINDOW else 0):
            if slots[i] == WINDOW - 1:
                sort_bin(edges + starts[own[i]], starts[own[i] + 1] - starts[own[i]])
    return True


cdef inline void number(
    const uint32_t* own, Py_ssize_t size, int32_t* held, uint32_t* slots
) noexcept nogil:
    """Give each of a few costs the next slot of its bin."""
    cdef size_t[WINDOW] at
    cdef int32_t slot
    cdef Py_ssize_t j
    for j in range(size):
        at[j] = own[j]
    for j in range(size):
        slot = held[at[j]]
        held[at[j]], slots[j] = slot + 1, slot


cdef inline void scatter(
    const floating* costs, const uint32_t* own, const uint32_t* slots, const int32_t* starts,
    Py_ssize_t size, floating* edges,
) noexcept nogil:
    cdef size_t[WINDOW] to
    cdef floating[WINDOW] values
    cdef Py_ssize_t j
    for j in range(size):
        to[j], values[j] = starts[own[j]] + slots[j], costs[j]
    for j in range(size):
        edges[to[j]] = values[j]


cdef inline uint32_t look_up(
    floating cost, const int32_t* start, const floating* edges, Py_ssize_t if_tied
) noexcept nogil:
    """The number of edges below a cost in the bin at `start`, plus `if_tied` if one equals it."""
    cdef Py_ssize_t at = start[0], span = start[1] - at, half
    if below(edges + at, cost) == ALL:
        while span >= WINDOW:
            half = span >> 1
            at += half * (edges[at + half] < cost)
            span -= half
    return at + count_bits(below(edges + at, cost)) + if_tied * (equal(edges + at, cost) != 0)


cdef void tally(
    const floating* costs, Py_ssize_t size, Py_ssize_t if_tied, bint hasty, Bins bins,
    const floating* edges, int32_t* counts,
) noexcept nogil:
    """Count each cost at its `look_up`.

    A `hasty` pass takes a group without a branch, and again if it met a tie or a full bin. Finding
    an address and storing to it are separate loops, which is faster.
    """
    cdef uint32_t[CHUNK] own, slots
    cdef volatile uint32_t* one_by_one = slots  # GCC would gather into vectors, at half the speed
    cdef Py_ssize_t n, whole, group, i, j
    while size > 0:
        n = min(size, CHUNK)
        whole = n - n % WINDOW if hasty else 0
        find_bins(costs, n, bins, own)
        for group from 0 <= group < whole by WINDOW:
            for j in range(WINDOW):
                one_by_one[group + j] = bins.starts[own[group + j]]
        for group from 0 <= group < whole by WINDOW:
            if not advance(edges, costs + group, slots + group):
                for i in range(group, group + WINDOW):
                    slots[i] = look_up(costs[i], bins.starts + own[i], edges, if_tied)
        for i in range(whole, n):
            slots[i] = look_up(costs[i], bins.starts + own[i], edges, if_tied)
        for group from 0 <= group < whole by WINDOW:
            for j in range(WINDOW):
                counts[slots[group + j]] += 1
        for i in range(whole, n):
            counts[slots[i]] += 1
        costs, size = costs + n, size - n


cdef Py_ssize_t find_repeats(const floating* edges, Py_ssize_t size, floating* out) noexcept nogil:
    """Copy out each edge that occurs again further on."""
    cdef Py_ssize_t i, count = 0
    cdef unsigned bits
    for i from 0 <= i < size by WINDOW:
        if floating is float:
            bits = repeated_f(edges + i)
        else:
            bits = repeated_d(edges + i)
        while bits:
            out[count] = edges[i + count_bits(~bits & (bits - 1))]
            count, bits = count + 1, bits & (bits - 1)
    return count


def place(
    floating[:, :, ::1] sides,
    const int64_t[:, ::1] sizes,
    Py_ssize_t first,
    bint ordered,
    floating[::1] edges,
    int32_t[:, ::1] room,
    int32_t[:, :, ::1] counts,
):
    """Fill each query's `counts`, from `first` on. Return the first that was not done.

    The relevant costs are dealt into equal bins of their range, about one to a bin. A window from
    the start of its bin then places nearly every cost. The few fuller bins are sorted and bisected.
    If there are many, work stops at that query unless the relevant costs are `ordered` already.
    `edges` and the three rows of `room` are scratch.
    """
    cdef Py_ssize_t q = first, i, n_edges, n_others, n_repeats, width = counts.shape[2]
    cdef int32_t ahead, level
    cdef int32_t* out
    cdef floating* near
    cdef floating* others
    cdef floating[2] ends
    cdef bint hasty
    cdef Bins bins
    bins.starts = &room[0, 0]
    with nogil:
        while q < sides.shape[0]:
            others, near, out = &sides[q, 0, 0], &sides[q, 1, 0], &counts[q, 0, 0]
            n_others, n_edges = sizes[0, q], sizes[1, q]
            for i in range(n_edges + 1):
                out[BEFORE * width + i] = out[TIED * width + i] = 0
                out[HITS * width + i] = 1
            find_range(near, n_edges, ends)
            if n_edges and ends[0] == ends[1]:  # as for an item's own pair: nothing to look up
                ahead = level = 0
                for i in range(n_others):
                    ahead += others[i] < ends[0]
                    level += others[i] == ends[0]
                out[BEFORE * width], out[TIED * width], out[HITS * width] = ahead, level, n_edges
            elif n_edges:
                bins.low, bins.top = ends[0], n_edges + 2
                bins.scale = <float> (n_edges / (ends[1] - ends[0] + 1e-25))
                if not deal(
                    near, n_edges, ordered, bins, &edges[0],
                    <uint32_t*> &room[1, 0], <uint32_t*> &room[2, 0],
                ):
                    break
                # A tie has one hit, and another for each relevant cost that is repeated.
                n_repeats = find_repeats(&edges[0], n_edges, near)
                hasty = n_repeats * RARE < n_edges
                tally(others, n_others, TIED * width, hasty, bins, &edges[0], out)
                tally(near, n_repeats, HITS * width, False, bins, &edges[0], out)
            q += 1
    return q


cdef inline double sum_stretch(const int32_t* ahead, int32_t found, int32_t rank) noexcept nogil:
    """Σ (found + 1 + i) / (rank + 1 + i + ahead[i]), with one division for two terms."""
    cdef double[HALF_STRETCH] terms
    cdef double hit, near, far
    cdef int32_t i
    for i in range(HALF_STRETCH):
        hit = found + 1 + i
        near = rank + 1 + i + ahead[i]
        far = rank + 1 + <int32_t> HALF_STRETCH + i + ahead[<Py_ssize_t> i + HALF_STRETCH]
        terms[i] = (hit * far + (hit + <double> HALF_STRETCH) * near) / (near * far)
    for i in range(8):
        terms[i] = (terms[i] + terms[i + 8]) + (terms[i + 16] + terms[i + 24])
    for i in range(2):
        terms[i] = (terms[i] + terms[i + 2]) + (terms[i + 4] + terms[i + 6])
    return terms[0] + terms[1]


cdef inline double sum_tie(int32_t size, int32_t hits, double found, double rank) noexcept nogil:
    """A place is a hit with the chance hits / size, and then each earlier one with `earlier`."""
    cdef double earlier = (hits - 1.0) / (size - 1), total = 0
    cdef double[4] sums = [0, 0, 0, 0]
    cdef int32_t i, j, whole = size - size % 4
    for i in range(0, whole, 4):
        for j in range(4):
            sums[j] += (found + 1 + earlier * (i + j)) / (rank + 1 + (i + j))
    for i in range(whole, size):
        total += (found + 1 + earlier * i) / (rank + 1 + i)
    return (total + (sums[0] + sums[1]) + (sums[2] + sums[3])) * hits / size


def sum_precisions(
    const int32_t[:, :, ::1] counts, const int64_t[::1] n_relevant, int64_t k, double[:, ::1] out
):
    """The expected sum of the precisions at the relevant items, over the ties within the top k.

    A column of `out` gets that sum, the items before the next tie, and the relevant among them.
    """
    cdef int32_t[STRETCH] ahead
    cdef int32_t tied, misses, hits, size
    cdef int64_t rank, found, careful
    cdef Py_ssize_t q, i
    cdef double total
    with nogil:
        for q in range(counts.shape[0]):
            total, rank, found, careful = 0, 0, 0, 0
            while found < n_relevant[q]:
                if careful <= found <= n_relevant[q] - STRETCH:
                    careful, tied, misses = found + STRETCH, 0, 0
                    for i in range(STRETCH):
                        tied |= counts[q, <Py_ssize_t> TIED, found + i]
                    for i from 0 <= i < STRETCH by WINDOW:
                        misses = accumulate(&counts[q, 0, found + i], ahead + i, misses)
                    if not tied and rank + misses + STRETCH <= k:
                        total += sum_stretch(ahead, found, rank)
                        rank, found = rank + misses + STRETCH, found + STRETCH
                        continue
                rank += counts[q, <Py_ssize_t> BEFORE, found]
                hits = counts[q, <Py_ssize_t> HITS, found]
                size = counts[q, <Py_ssize_t> TIED, found] + hits
                if rank + size > k:
                    break
                if size == 1:
                    total += (found + 1.0) / (rank + 1)
                else:
                    total += sum_tie(size, hits, found, rank)
                rank, found = rank + size, found + hits
            out[0, q], out[1, q], out[2, q] = total, rank, found
