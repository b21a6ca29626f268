"""Single passes over dense rows: fingerprints, distances from a centre, and compression."""

from cython cimport floating
from libc.stdint cimport int32_t, uint32_t, uint64_t

cdef enum:
    #: Running sums that are kept side by side, so that the loop vectorises.
    LANES = 32


def fingerprints(
    const floating[:, ::1] rows, const uint64_t[::1] keys, Py_ssize_t least, uint64_t[::1] out
):
    """Set out[i] to twice the sum of the row's 32-bit words times their `keys`, modulo 2⁶⁴.

    Each word's high bits are first folded into its low ones: a sign alone would otherwise change
    only the upper half of the sum. Add 1 if at least `least` of the row's values are not zero.
    """
    cdef Py_ssize_t width = rows.shape[1], n_words = keys.shape[0], i, j, count
    cdef const uint32_t* words
    cdef uint32_t word
    cdef uint64_t total
    with nogil:
        for i in range(rows.shape[0]):
            words, total, count = <const uint32_t*> &rows[i, 0], 0, 0
            for j in range(n_words):
                word = words[j] ^ (words[j] >> 16)
                word ^= word >> 12
                total += word * keys[j]
            for j in range(width):
                count += rows[i, j] != 0
            out[i] = 2 * total + (count >= least)


def squares(
    const floating[:, ::1] rows,
    const floating[::1] centre,
    const floating[::1] spread,
    double[::1] out,
):
    """Set out[i] to the sum over j of ((rows[i, j] − centre[j]) / spread[j])²."""
    cdef Py_ssize_t width = rows.shape[1], whole = width // LANES, i, j, part, first
    cdef floating totals[LANES]
    cdef floating gap
    with nogil:
        for i in range(rows.shape[0]):
            for j in range(LANES):
                totals[j] = 0
            for part in range(whole):
                first = part * LANES
                for j in range(LANES):
                    gap = (rows[i, first + j] - centre[first + j]) / spread[first + j]
                    totals[j] += gap * gap
            first = whole * LANES
            for j in range(width - first):
                gap = (rows[i, first + j] - centre[first + j]) / spread[first + j]
                totals[j] += gap * gap
            out[i] = 0
            for j in range(LANES):
                out[i] += totals[j]


def compress(
    const floating[:, ::1] rows, int32_t[::1] starts, int32_t[::1] columns, double[::1] values
):
    """Write the rows' CSR arrays. Return the number of entries, or −1 if `values` is too short."""
    cdef Py_ssize_t width = rows.shape[1], size = 0, i, j, first, stop
    cdef int count
    starts[0] = 0
    with nogil:
        for i in range(rows.shape[0]):
            first = 0
            while first < width:
                stop, count = min(first + LANES, width), 0
                if stop - first == LANES:  # a loop of fixed length is a few vector instructions
                    for j in range(LANES):
                        count += rows[i, first + j] != 0
                    if count == 0:
                        first = stop
                        continue
                for j in range(first, stop):
                    if rows[i, j] != 0:
                        if size == values.shape[0]:
                            with gil:
                                return -1
                        columns[size], values[size] = j, rows[i, j]
                        size += 1
                first = stop
            starts[i + 1] = size
    return size
