"""Searching stored rows: through inverted lists of product codes, or by scoring them one by one.

`pq_scan.h` has the layout and the scan, `rescoring.h` the exact scores, and `ivf_search.h` the
search. Queries come as float64, and for Hamming distance as 0 and 1.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.stdlib cimport free, malloc

import numpy as np


cdef extern from "ivf_search.h" nogil:
    enum: BLOCK, TERM_BYTES, CODEWORDS, LINE, RUN, ROWS_AHEAD

    ctypedef struct Terms:
        float centroid, along, base, step, margin, noise, slack

    ctypedef struct Candidate:
        float estimate, bound
        const uint32_t* row

    ctypedef struct Stored:
        int metric, value_bytes
        Py_ssize_t width, n_rows, row_bytes
        const uint8_t* rows
        const int32_t* positions

    ctypedef struct Hit:
        double cost

    ctypedef struct Best:
        Stored stored
        const uint8_t* among
        int single
        Py_ssize_t k
        Hit* heap
        double* query
        uint8_t* bits
        float* floats
        float* widened

    ctypedef struct Segment:
        const uint8_t* blocks
        const uint32_t* rows
        const int64_t* starts
        const float* moments

    ctypedef struct Model:
        Py_ssize_t padded, n_dims, n_lists, n_bytes, n_segments
        int64_t n_filed
        const double* origin
        const double* direction
        double unit, dropped_residual, dropped_error
        const int16_t* projection
        const int8_t* centroids
        const float* list_terms
        const float* weights
        const float* codebooks
        const int32_t* subspaces
        const Segment* segments

    ctypedef struct Search:
        const Model* model
        Best best
        float list_z, item_z
        int64_t n_nearest, n_scanned, n_scored
        double offset, factor
        Py_ssize_t capacity
        double* rest
        int16_t* rounded
        float* projected
        float* entries
        uint8_t* tables
        float* centroid
        float* spread
        float* priority
        int32_t* chosen
        int32_t* order
        Candidate* candidates

    Py_ssize_t scan_blocks(
        const uint8_t*, Py_ssize_t, const uint32_t*, const uint8_t*, Py_ssize_t, const uint8_t*,
        const Terms*, float, Candidate*,
    )
    void int8_products(const int8_t*, Py_ssize_t, Py_ssize_t, const int16_t*, float*)
    void int16_products(const int16_t*, Py_ssize_t, Py_ssize_t, const int16_t*, float*)
    void widen(const uint16_t*, Py_ssize_t, float*)
    void begin(Best*, const double*)
    void prefetch_row(const Best*, int64_t)
    void offer(Best*, int64_t)
    void offer_span(Best*, int64_t, int64_t)
    void finish(Best*, double*, int64_t*)
    bint prepare(Search*)
    Terms terms_of(const Search*, uint32_t, float)
    void search_lists(Search*)


def widen_rows(const uint16_t[:, ::1] halves, float[:, ::1] out):
    """Finite float16 rows, viewed as uint16, into float32. NumPy's cast is several times slower."""
    if halves.shape[0]:
        with nogil:
            widen(&halves[0, 0], halves.shape[0] * halves.shape[1], &out[0, 0])


def scan(const uint8_t[:, ::1] blocks, const uint8_t[:, :, ::1] tables, terms, float limit):
    """The scan alone: (place, estimate, bound) of each item whose bound reaches the limit."""
    cdef const uint32_t[::1] places = np.arange(BLOCK * blocks.shape[0], dtype=np.uint32)
    cdef uint8_t[::1] memory = np.empty(places.shape[0] * sizeof(Candidate), np.uint8)
    cdef Candidate* out = <Candidate*> &memory[0]
    cdef Terms given = terms
    cdef Py_ssize_t i, count = scan_blocks(
        &blocks[0, 0], blocks.shape[0], &places[0], &blocks[0, 0], tables.shape[1],
        &tables[0, 0, 0], &given, limit, out,
    )
    return [(out[i].row[0], out[i].estimate, out[i].bound) for i in range(count)]


def products(rows, const int16_t[::1] vector):
    """The product alone of a matrix of int8 or int16 with a vector."""
    cdef const uint8_t[:, ::1] raw = rows.view(np.uint8)
    cdef float[::1] out = np.empty(raw.shape[0], np.float32)
    if rows.dtype == np.int8:
        int8_products(<int8_t*> &raw[0, 0], raw.shape[0], vector.shape[0], &vector[0], &out[0])
    else:
        int16_products(<int16_t*> &raw[0, 0], raw.shape[0], vector.shape[0], &vector[0], &out[0])
    return out.base


cdef inline void* take(size_t* free_from, size_t n_bytes) noexcept nogil:
    """The next piece of working memory, which starts a cache line."""
    cdef size_t start = (free_from[0] + LINE - 1) // LINE * LINE
    free_from[0] = start + n_bytes
    return <void*> start


cdef size_t lay_out(Search* s, size_t at) noexcept nogil:
    """Point the working arrays at memory from an address on. Returns where they end."""
    cdef const Model* m = s.model
    cdef Py_ssize_t width = s.best.stored.width, n_lists = m.n_lists * m.n_segments
    s.best.heap = <Hit*> take(&at, s.best.k * sizeof(Hit))
    s.best.query = <double*> take(&at, 8 * width)
    s.best.bits = <uint8_t*> take(&at, s.best.stored.row_bytes)
    s.best.floats = <float*> take(&at, 4 * width)
    s.best.widened = <float*> take(&at, 4 * width)
    s.rest = <double*> take(&at, 8 * m.padded)
    s.rounded = <int16_t*> take(&at, 2 * max(m.padded, m.n_dims))
    s.projected = <float*> take(&at, 4 * m.n_dims)
    s.entries = <float*> take(&at, 4 * 2 * m.n_bytes * (CODEWORDS + 1))
    s.tables = <uint8_t*> take(&at, 2 * m.n_bytes * CODEWORDS)
    s.centroid = <float*> take(&at, 4 * m.n_lists)
    s.spread = <float*> take(&at, 4 * n_lists)
    s.priority = <float*> take(&at, 4 * n_lists)
    s.chosen = <int32_t*> take(&at, 4 * n_lists + 4)
    s.order = <int32_t*> take(&at, 4 * n_lists)
    s.capacity = 4 * BLOCK * RUN + 8 * s.best.k
    s.candidates = <Candidate*> take(&at, s.capacity * sizeof(Candidate))
    return at


cdef class Searcher:
    """Searches of rows that do not change, from any number of threads.

    `rows` are viewed as bytes, of which a value has `value_bytes`. `positions` has each row's
    position in the gallery or −1, and is None if rows are positions.

    A search fills `costs` and `found`, both queries × k, with the best first. `among` has a byte
    for each position, or is None. With `single`, costs are rounded to float32.
    """

    cdef Stored stored
    cdef Model model
    cdef list held

    def __init__(
        self,
        int metric,
        Py_ssize_t width,
        const uint8_t[:, ::1] rows,
        int value_bytes,
        const int32_t[::1] positions,
    ):
        self.held = [rows, positions]
        self.stored.metric, self.stored.width, self.stored.value_bytes = metric, width, value_bytes
        self.stored.n_rows, self.stored.row_bytes = rows.shape[0], rows.shape[1]
        self.stored.rows = &rows[0, 0]
        if positions is not None:
            self.stored.positions = &positions[0]

    def use_lists(self, space, quantizer, segments):
        """Search through an `ivf.Space`, an `ivf.Quantizer` and `ivf.Segment`s that fit together."""
        cdef const double[::1] origin = space.origin, direction = space.direction
        cdef const int16_t[:, ::1] projection = quantizer.projection
        cdef const int8_t[:, ::1] centroids = quantizer.centroids
        cdef const float[:, ::1] list_terms = quantizer.list_terms, weights = quantizer.weights
        cdef const float[:, :, ::1] codebooks = quantizer.codebooks
        cdef const int32_t[:, ::1] subspaces = quantizer.subspaces
        cdef uint8_t[::1] memory = np.empty(len(segments) * sizeof(Segment), np.uint8)
        cdef Segment* table = <Segment*> &memory[0]
        cdef const uint8_t[:, ::1] blocks
        cdef const uint32_t[::1] rows
        cdef const int64_t[::1] starts
        cdef const float[:, ::1] moments
        cdef Model* m = &self.model
        cdef Py_ssize_t i
        self.held += [space, quantizer, segments, memory]
        for i, segment in enumerate(segments):
            blocks, rows = segment.blocks, segment.rows
            starts, moments = segment.starts, segment.moments
            table[i].blocks, table[i].rows = &blocks[0, 0], &rows[0]
            table[i].starts, table[i].moments = &starts[0], &moments[0, 0]
            m.n_filed = segment.stop
        m.segments, m.n_segments = table, len(segments)
        m.n_dims, m.padded = projection.shape[0], projection.shape[1]
        m.n_lists, m.n_bytes = centroids.shape[0], codebooks.shape[0] // 2
        m.origin, m.direction, m.unit = &origin[0], &direction[0], space.unit
        m.dropped_residual, m.dropped_error = quantizer.dropped_residual, quantizer.dropped_error
        m.projection, m.centroids = &projection[0, 0], &centroids[0, 0]
        m.list_terms, m.weights = &list_terms[0, 0], &weights[0, 0]
        m.codebooks, m.subspaces = &codebooks[0, 0, 0], &subspaces[0, 0]

    cdef void* start(self, Search* s, bint single, Py_ssize_t k) except NULL:
        """Set up one thread's search. Returns its working memory, for the caller to free."""
        s.model, s.best.stored = &self.model, self.stored
        s.best.among, s.best.single, s.best.k = NULL, single, k
        cdef void* memory = malloc(lay_out(s, 0) + LINE)
        if memory == NULL:
            raise MemoryError()
        lay_out(s, <size_t> memory)
        return memory

    def score(
        self,
        const double[:, ::1] queries,
        const int64_t[::1] rows,
        bint single,
        double[:, ::1] costs,
        int64_t[:, ::1] found,
    ):
        """An exact search of some rows that were not removed, or with None of all such rows."""
        cdef Search s
        cdef Py_ssize_t q, i, count = -1 if rows is None else rows.shape[0]
        cdef void* memory = self.start(&s, single, costs.shape[1])
        with nogil:
            for q in range(queries.shape[0]):
                begin(&s.best, &queries[q, 0])
                if count < 0:
                    offer_span(&s.best, 0, self.stored.n_rows)
                for i in range(count):
                    prefetch_row(&s.best, rows[min(i + ROWS_AHEAD, count - 1)])
                    offer(&s.best, rows[i])
                finish(&s.best, &costs[q, 0], &found[q, 0])
        free(memory)

    def search(
        self,
        const double[:, ::1] queries,
        const uint8_t[::1] among,
        bint single,
        float list_z,
        float item_z,
        int64_t n_nearest,
        double[:, ::1] costs,
        int64_t[:, ::1] found,
    ):
        """An approximate search, among k items or more.

        Returns how many codes it scanned, and how many rows it scored.
        """
        cdef Search s
        cdef Py_ssize_t q
        cdef int64_t n_scanned = 0, n_scored = 0
        cdef bint lacking = False
        cdef void* memory = self.start(&s, single, costs.shape[1])
        if among is not None:
            s.best.among = &among[0]
        s.list_z, s.item_z, s.n_nearest = list_z, item_z, n_nearest
        with nogil:
            for q in range(queries.shape[0]):
                begin(&s.best, &queries[q, 0])
                search_lists(&s)
                finish(&s.best, &costs[q, 0], &found[q, 0])
                n_scanned += s.n_scanned
                n_scored += s.n_scored
                lacking |= found[q, s.best.k - 1] < 0
        free(memory)
        if lacking:
            raise ValueError("The index is damaged: some of its items are in none of its lists.")
        return n_scanned, n_scored

    def predict(
        self, const double[:, ::1] queries, const int64_t[:, ::1] lists, const int64_t[:, ::1] slots
    ):
        """What a search expects of some items for each query, as 4 × queries × items.

        An item is given by its list, numbered through all segments, and its slot in that segment.
        The four are the mean and standard deviation of the list's scores, and the item's estimate
        and standard error. Scores are similarities, or minus half a squared distance. They are NaN
        for a list of −1, and for a query that reads no lists.
        """
        result = np.full((4, lists.shape[0], lists.shape[1]), np.nan)
        cdef double[:, :, ::1] out = result
        cdef Search s
        cdef Py_ssize_t q, i, j, block, size = BLOCK * (self.model.n_bytes + TERM_BYTES)
        cdef const Segment* segment
        cdef const Candidate* one
        cdef Terms terms
        cdef void* memory = self.start(&s, False, 1)
        with nogil:
            for q in range(queries.shape[0]):
                begin(&s.best, &queries[q, 0])
                for i in range(lists.shape[1] if prepare(&s) else 0):
                    if lists[q, i] < 0:
                        continue
                    out[0, q, i] = s.offset + s.factor * s.priority[lists[q, i]]
                    out[1, q, i] = s.factor * s.spread[lists[q, i]]
                    segment = &self.model.segments[lists[q, i] // self.model.n_lists]
                    terms, block = terms_of(&s, <uint32_t> lists[q, i], 1), slots[q, i] // BLOCK
                    for j in range(scan_blocks(
                        segment.blocks + size * block, 1, segment.rows + BLOCK * block,
                        segment.blocks, self.model.n_bytes, s.tables, &terms, -INFINITY,
                        s.candidates,
                    )):
                        one = &s.candidates[j]
                        if one.row == segment.rows + slots[q, i]:
                            out[2, q, i] = s.offset + s.factor * one.estimate
                            out[3, q, i] = s.factor * (one.bound - one.estimate)
        free(memory)
        return result
