"""Each point's exact k nearest others. One product serves both points of a pair.

A rough product, with room for its rounding error, rules most pairs out. The rest are measured
in float64, and ties go to the earlier point. So the order of the comparisons changes nothing.
"""

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t

cdef extern from "neighbours.h" nogil:
    enum: TILE_ROWS, PANEL_COLUMNS, STEPS
    int near_pairs(
        const float*, const float*, Py_ssize_t, const float*, const float*, const float*,
        const float*, int*,
    )
    double square_float(const float*, const float*, Py_ssize_t)
    double square_double(const double*, const double*, Py_ssize_t)

#: Blocks of points start at multiples of this: a whole number of tiles in every build.
BLOCK_UNIT = 96


cdef class Search:
    """The k nearest found so far for each of n points, where k < n.

    Attributes
    ----------
    ids, squares : arrays of shape (n, k)
        The neighbours and their squared distances, nearest first.
    """

    cdef readonly object ids, squares
    cdef int32_t[:, ::1] _ids
    cdef double[:, ::1] _squares
    # The points as neighbours.h stores them, padded to whole tiles.
    cdef const float[:, ::1] rows
    cdef const float[:, :, ::1] panels
    # For those: a little under half the squared length, and over half the k-th squared distance.
    cdef const float[::1] halves
    cdef float[::1] limits
    cdef double unit

    def __init__(self, points, Py_ssize_t k):
        n, depth = points.shape
        self._ids = self.ids = np.full((n, k), n, np.int32)
        self._squares = self.squares = np.full((n, k), np.inf)
        longest = np.einsum("ij,ij->i", points, points, dtype=np.float64).max() or 1.0
        self.unit = (0.5 + 1e-6) / longest
        rows = np.zeros(((n // BLOCK_UNIT + 1) * BLOCK_UNIT, depth + depth % 2), np.float32)
        np.divide(points, np.sqrt(longest), out=rows[:n, :depth])
        room = (2 * depth + 16) * np.finfo(np.float32).eps
        squares = np.einsum("ij,ij->i", rows, rows)
        halves = squares * np.float32((1 - room) / 2) - np.float32(1e-30)
        if STEPS:
            # Rounding moves a point by `error` at most, and a product by that times both lengths.
            error = np.float32(np.sqrt(depth) / (2 * STEPS))
            halves -= error * (np.sqrt(squares) + error)
            rows = np.rint(rows * STEPS).astype(np.int16).view(np.float32)
        halves[n:] = np.nan  # which is near to nothing
        self.rows, self.halves, self.limits = rows, halves, np.full(len(rows), np.inf, np.float32)
        self.panels = rows.reshape(-1, PANEL_COLUMNS, rows.shape[1]).transpose(0, 2, 1).copy()

    cdef inline void offer(self, Py_ssize_t point, int32_t other, double square) noexcept nogil:
        cdef Py_ssize_t k = self._ids.shape[1], at = k
        cdef int32_t* ids = &self._ids[point, 0]
        cdef double* squares = &self._squares[point, 0]
        while at and square <= squares[at - 1]:
            if square == squares[at - 1] and other > ids[at - 1]:
                break
            if at < k:
                ids[at], squares[at] = ids[at - 1], squares[at - 1]
            at -= 1
        if at < k:
            ids[at], squares[at] = other, square
            self.limits[point] = <float> (self.unit * squares[k - 1])

    def compare(self, const floating[:, ::1] points, slice earlier, slice later):
        """Compare the points of two blocks, or those of one block with each other.

        `points` is as it was at the start. Threads may work at once on different blocks.
        """
        cdef Py_ssize_t first = earlier.start, last = earlier.stop
        cdef Py_ssize_t column = later.start, end = later.stop
        cdef Py_ssize_t depth = points.shape[1], row, a, b
        cdef int[TILE_ROWS * PANEL_COLUMNS] pairs
        cdef int p, count
        cdef double square
        with nogil:
            while column < end:
                row = first
                while row < min(last, column + PANEL_COLUMNS):
                    count = near_pairs(
                        &self.rows[row, 0], &self.panels[column // PANEL_COLUMNS, 0, 0],
                        self.rows.shape[1], &self.halves[row], &self.limits[row],
                        &self.halves[column], &self.limits[column], pairs,
                    )
                    for p in range(count):
                        a, b = row + pairs[p] // PANEL_COLUMNS, column + pairs[p] % PANEL_COLUMNS
                        if a < b:
                            if floating is float:
                                square = square_float(&points[a, 0], &points[b, 0], depth)
                            else:
                                square = square_double(&points[a, 0], &points[b, 0], depth)
                            self.offer(a, b, square)
                            self.offer(b, a, square)
                    row += TILE_ROWS
                column += PANEL_COLUMNS
