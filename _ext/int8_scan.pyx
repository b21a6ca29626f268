"""Ruling gallery items out by their rows in int8, with a bound on what rounding loses.

A row is split into its length `along` one direction, kept as a float, and the rest. That is
rotated, so that no column stands out, and the result x is rounded to x̂ = scale × whole numbers.
For the x of a query q and of an item g, and any ρ,

    |q·g − q̂·ĝ| ≤ ‖q‖ ‖g − ĝ‖ + ‖q − q̂‖ ‖ĝ‖ ≤ √(‖q‖² + ‖q − q̂‖²/ρ²) √(‖g − ĝ‖² + ρ²‖ĝ‖²).

The two roots are the query's and the item's `slack`. The second step loses next to nothing when ρ
is near the codes' relative error. `int8_scan.h` has the layout and the inner loops.
"""

from cython cimport floating
from libc.math cimport fabsf, sqrt
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

import numpy as np


cdef extern from "int8_scan.h" nogil:
    enum: PANEL, LINE, STREAMS, SCALE_AND_SLACK, ALONG, OFFSET, N_TERMS, VECTORISED
    const bint has_dot_product

    ctypedef struct RoundedQuery:
        const int8_t* codes
        const int16_t* undo
        int32_t undo_all
        float scale, slack, along

    ctypedef struct ScanState:
        Py_ssize_t steps, chunk, count
        const uint8_t* panels
        const uint16_t* allowed
        const RoundedQuery* rounded
        const float* limits
        uint32_t* pairs
        float* bounds

    float from_bfloat16(uint32_t)
    void scan_panel(ScanState*, Py_ssize_t, unsigned, const uint32_t*, Py_ssize_t)
    void scan_streams(ScanState*, Py_ssize_t, Py_ssize_t, const uint32_t*)

cdef enum:
    COSINE, DOT, EUCLIDEAN  # positions in `contract.METRICS`
    LONGEST_CHUNK = 17  # lines; longer chunks are faster, but leave the codes less range
    LONGEST_STREAM = 32  # panels
    WAYS = 16  # sums are split so many ways, for the compiler to vectorise them

# The codes that share a 16-bit lane are at most this long, so by Cauchy–Schwarz their product
# fits: 181² < 2¹⁵.
cdef double LANE_LENGTH = 181
cdef double RHO = 0.011
# No scale or slack is smaller, so that their products never underflow.
cdef double FLOOR = 1e-18
# Room for all float32 roundings of a bound and of a cost, relative to the sizes of their terms.
cdef double ROUNDING = 2.0 ** -19
# Room for the float32 roundings of a rest and its squared lengths, relative to its slack.
cdef double SAFETY = 1 + 2.0 ** -9

#: The items in a panel.
PANEL_ITEMS = PANEL
#: Whether this build multiplies bytes with vector instructions.
IS_VECTORISED = bool(VECTORISED)
#: Whether it uses Arm's dot-product instructions on this processor.
USES_DOT_PRODUCT = has_dot_product


def panel_bytes(Py_ssize_t width):
    """The size of a panel of rows that are so wide."""
    return ((width + 3) // 4 + N_TERMS) * LINE


cdef struct Coded:
    uint32_t scale
    double along
    double square, rest, error, rounded  # the squared lengths of the row, x, x − x̂ and x̂


cdef inline floating dot(const floating* a, const floating* b, Py_ssize_t size) noexcept nogil:
    cdef floating[WAYS] sums
    cdef Py_ssize_t i, j
    for j in range(WAYS):
        sums[j] = 0
    for i in range(size // WAYS):
        for j in range(WAYS):
            sums[j] += a[i * WAYS + j] * b[i * WAYS + j]
    for j in range(4):
        sums[j] = (sums[j] + sums[j + 4]) + (sums[j + 8] + sums[j + 12])
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline void mix(const float* x, float* out, Py_ssize_t half) noexcept nogil:
    """A stage of the Hadamard transform, for any even size: a rotation, times √2."""
    cdef Py_ssize_t i
    for i in range(half):
        out[2 * i], out[2 * i + 1] = x[i] + x[half + i], x[i] - x[half + i]


cdef inline uint32_t bfloat16_above(double value) noexcept nogil:
    """The upper 16 bits of a float that has no others, and is above `value` and FLOOR."""
    cdef float single = <float> (max(value, FLOOR) * (1 + ROUNDING))
    cdef uint32_t bits
    memcpy(&bits, &single, 4)
    return (bits >> 16) + 1


cdef class Rounder:
    """One thread's means to code rows: at length 1 for cosine, and else from the `centre`.

    `direction` has length 1 or 0.
    """

    cdef int metric
    cdef Py_ssize_t width, steps, chunk, size
    cdef const double[::1] centre
    cdef double[::1] row, direction
    cdef float[::1] x, other, signs
    cdef int8_t[::1] codes

    def __init__(self, int metric, const double[::1] centre, const double[::1] direction):
        self.metric, self.centre, self.width = metric, centre, centre.shape[0]
        self.steps = (self.width + 3) // 4
        cdef Py_ssize_t n_chunks = (self.steps + LONGEST_CHUNK - 1) // LONGEST_CHUNK
        self.chunk = (self.steps + n_chunks - 1) // n_chunks
        self.size = (self.width + WAYS - 1) // WAYS * WAYS
        self.row, self.direction = np.zeros((2, self.size))
        self.x, self.other, self.signs = np.zeros((3, self.size), np.float32)
        self.codes = np.zeros(self.size, np.int8)
        cdef Py_ssize_t i
        for i in range(self.width):
            self.direction[i] = direction[i]
            # Scrambled signs keep smooth rows from gathering in a few columns. ¼ undoes four √2.
            self.signs[i] = 0.25 if <uint32_t> (i * i * 2654435761U) >> 31 else -0.25

    cdef double least_scale(self, const float* x, bint query) noexcept nogil:
        """The scale at which no code, lane or (of a query) pair of neighbours overflows.

        Neighbours' products are added with saturation: 255 × (127 + 1 for rounding) < 2¹⁵.
        """
        cdef float[4] sums
        cdef float[WAYS] tops
        cdef float lane = 0, top = 0
        cdef Py_ssize_t start = 0, i, j
        while start < self.steps:
            for j in range(4):
                sums[j] = 0
            for i in range(start, min(start + self.chunk, self.steps)):
                for j in range(4):
                    sums[j] += x[4 * i + j] * x[4 * i + j]
            lane = max(lane, sums[0] + sums[1], sums[2] + sums[3])
            start += self.chunk
        for j in range(WAYS):
            tops[j] = 0
        for i in range(self.size // WAYS):
            for j in range(WAYS):
                tops[j] = max(fabsf(x[i * WAYS + j]), tops[j])
        for j in range(WAYS):
            top = max(tops[j], top)
        for i in range(2 * self.steps if query else 0):
            top = max(top, fabsf(x[2 * i]) + fabsf(x[2 * i + 1]))
        return max(top / 127.0, sqrt(lane) / (LANE_LENGTH - sqrt(2 * self.chunk) / 2))

    cdef Coded code(self, bint query) noexcept nogil:
        """Turn the centred `row` into `codes`. Its rest is worked on in units of its length."""
        cdef const double* row = &self.row[0]
        cdef const double* direction = &self.direction[0]
        cdef const float* signs = &self.signs[0]
        cdef float* x = &self.x[0]
        cdef float* other = &self.other[0]
        cdef int8_t* codes = &self.codes[0]
        cdef Py_ssize_t i, size = self.size
        cdef double square = dot(row, row, size), along = dot(row, direction, size)
        cdef bint normal = self.metric == COSINE and square > 0
        cdef double unit = 1 if normal else max(sqrt(square), FLOOR)
        cdef double factor = 1 / (sqrt(square) if normal else unit)
        cdef Coded out
        out.square, out.along = 1 if normal else square, along * factor * unit
        for i in range(size):
            x[i] = <float> ((row[i] - along * direction[i]) * factor) * signs[i]
        for i in range(2):
            mix(x, other, 2 * self.steps)
            mix(other, x, 2 * self.steps)
        out.rest = dot(x, x, size) * unit * unit if query else 0
        out.scale = bfloat16_above(self.least_scale(x, query) * unit)
        cdef float inverse = <float> (unit / from_bfloat16(out.scale))
        cdef float scale = <float> (from_bfloat16(out.scale) / unit)
        cdef int whole
        for i in range(size):
            whole = <int> (x[i] * inverse + <float> 128.5) - 128
            other[i] = whole * scale
            x[i] -= other[i]
            codes[i] = <int8_t> whole
        out.error = dot(x, x, size) * unit * unit
        out.rounded = dot(other, other, size) * unit * unit
        return out

    def encode(self, const floating[:, ::1] rows, uint8_t[:, ::1] panels, Py_ssize_t first):
        """Write the rows into `panels`, as the items from `first` on. Others' bytes stay."""
        cdef Py_ssize_t r, i, steps = self.steps
        cdef double* centred = &self.row[0]
        cdef const double* centre = &self.centre[0]
        cdef const int8_t* codes = &self.codes[0]
        cdef const floating* row
        cdef uint8_t* out
        cdef uint32_t word
        cdef float value
        cdef Coded coded
        with nogil:
            for r in range(rows.shape[0]):
                row = &rows[r, 0]
                for i in range(self.width):
                    centred[i] = row[i] - centre[i]
                coded = self.code(False)
                out = &panels[(first + r) // PANEL, (first + r) % PANEL * 4]
                for i in range(steps):
                    memcpy(&word, codes + 4 * i, 4)
                    word ^= 0x80808080U
                    memcpy(out + LINE * i, &word, 4)
                word = coded.scale << 16
                word |= bfloat16_above(sqrt(coded.error + RHO * RHO * coded.rounded) * SAFETY)
                memcpy(out + LINE * (steps + SCALE_AND_SLACK), &word, 4)
                value = <float> coded.along
                memcpy(out + LINE * (steps + ALONG), &value, 4)
                value = <float> (coded.square / 2 * (1 - ROUNDING) * (self.metric == EUCLIDEAN))
                memcpy(out + LINE * (steps + OFFSET), &value, 4)


cdef class Scan:
    """Some queries' scan of `panels`, whose longest row has the length `reach`.

    A pair survives if its lower bound is below the query's entry in `limits`, which the caller may
    lower between runs. A bound exceeds the cost (for Euclidean distance, half its square) by less
    than the query's entry in `margins`. Survivors are written to `pairs` as (query, item), and to
    `bounds` as (lower bound, estimate). `allowed` has a bit for each item, or is None.
    """

    cdef ScanState state
    cdef Py_ssize_t room
    cdef const uint32_t[::1] numbers
    cdef object held
    cdef readonly object margins
    #: The length of the longest query, from the centre.
    cdef readonly double longest

    def __init__(
        self,
        Rounder rounder,
        const uint8_t[:, ::1] panels,
        double reach,
        const uint16_t[::1] allowed,
        const double[:, ::1] queries,
        const float[::1] limits,
        uint32_t[:, ::1] pairs,
        float[:, ::1] bounds,
    ):
        cdef Py_ssize_t n = queries.shape[0], steps = rounder.steps, chunk = rounder.chunk, q, i
        cdef int8_t[:, ::1] codes = np.empty((n, 4 * steps), np.int8)
        cdef int16_t[:, ::1] undo = np.zeros((n, 2 * ((steps + chunk - 1) // chunk)), np.int16)
        cdef uint8_t[::1] memory = np.empty(n * sizeof(RoundedQuery), np.uint8)
        self.margins = np.empty(n)
        cdef double[::1] margins = self.margins
        cdef RoundedQuery* rounded = <RoundedQuery*> &memory[0]
        cdef Coded coded
        cdef int excess
        with nogil:
            for q in range(n):
                for i in range(rounder.width):
                    rounder.row[i] = queries[q, i] - rounder.centre[i]
                coded = rounder.code(True)
                memcpy(&codes[q, 0], &rounder.codes[0], 4 * steps)
                rounded[q].undo_all = 0
                for i in range(2 * steps):
                    excess = 128 * (codes[q, 2 * i] + codes[q, 2 * i + 1])
                    undo[q, i // (2 * chunk) * 2 + i % 2] -= excess
                    rounded[q].undo_all -= excess
                rounded[q].codes, rounded[q].undo = &codes[q, 0], &undo[q, 0]
                rounded[q].scale, rounded[q].along = from_bfloat16(coded.scale), <float> coded.along
                rounded[q].slack = <float> (
                    sqrt(coded.rest + coded.error / (RHO * RHO)) * SAFETY + FLOOR
                )
                if rounder.metric == EUCLIDEAN:  # the items' share of the rounding is in their terms
                    margins[q] = -coded.square / 2 * (1 - ROUNDING)
                else:
                    margins[q] = ROUNDING * sqrt(coded.square) * reach
                margins[q] += FLOOR * FLOOR * (1 + sqrt(coded.square) + reach)
                self.longest = max(self.longest, sqrt(coded.square))
        self.numbers = np.arange(n, dtype=np.uint32)
        self.held = panels, allowed, codes, undo, memory, limits, pairs, bounds
        self.room, self.state.panels = pairs.shape[0], &panels[0, 0]
        if allowed is not None:
            self.state.allowed = &allowed[0]
        self.state.steps, self.state.chunk = steps, chunk
        self.state.rounded, self.state.limits = rounded, &limits[0]
        self.state.pairs, self.state.bounds = &pairs[0, 0], &bounds[0, 0]

    def run(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t count, Py_ssize_t enough):
        """Add survivors to the first `count`, until there are `enough` or there is no more room.

        All the queries meet the items from `start` to `stop`. Returns the first item that they
        have not met, and the new count.
        """
        cdef Py_ssize_t end, at, gap, spare, n = self.numbers.shape[0]
        cdef const uint32_t* numbers = &self.numbers[0]
        cdef unsigned wanted
        self.state.count = count
        with nogil:
            while start < stop:
                at, spare = start // PANEL, self.room - self.state.count
                if self.state.count >= enough or n * PANEL > spare:
                    break
                gap = min(min(stop - start, spare) // (STREAMS * PANEL), LONGEST_STREAM)
                if n == 1 and gap and start % PANEL == 0:
                    scan_streams(&self.state, at, gap, numbers)
                    start += STREAMS * PANEL * gap
                    continue
                end = min(stop, (at + 1) * PANEL)
                wanted = (1 << (end - at * PANEL)) - (1 << (start - at * PANEL))
                if self.state.allowed == NULL or self.state.allowed[at]:
                    scan_panel(&self.state, at, wanted, numbers, n)
                start = end
        return start, self.state.count
