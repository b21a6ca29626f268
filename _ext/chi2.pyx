"""χ² distances, the sum over k of (x[k] − y[k])² / (x[k] + y[k]), from rows to landmarks."""

from cython cimport floating
from libc.stdint cimport int64_t

cdef enum:
    #: Landmarks are stored side by side in panels of this many, which fill the vector registers.
    PANEL = 64


def dense(const floating[:, ::1] rows, const floating[:, :, ::1] panels, floating[:, ::1] out):
    """Set out[i, PANEL p + j] to the distance between rows[i] and panels[p, :, j].

    Values lie between 0 and 1e9, and the landmarks' mean is near 1: two terms then share one
    division, the slowest step, without overflow or underflow.
    """
    cdef Py_ssize_t n = rows.shape[0], depth = rows.shape[1], p, i, j, k
    cdef floating total[PANEL]
    cdef floating tiny = 1e-15, a, b, da, db, sa, sb
    cdef const floating* y
    with nogil:
        for p in range(panels.shape[0]):
            for i in range(n):
                for j in range(PANEL):
                    total[j] = 0
                for k in range(depth // 2):
                    a, b = rows[i, 2 * k] + tiny, rows[i, 2 * k + 1] + tiny
                    y = &panels[p, 2 * k, 0]
                    for j in range(PANEL):
                        da, sa = a - y[j], a + y[j]
                        db, sb = b - y[PANEL + j], b + y[PANEL + j]
                        total[j] += (da * da * sb + db * db * sa) / (sa * sb)
                if depth % 2:
                    a, y = rows[i, depth - 1] + tiny, &panels[p, depth - 1, 0]
                    for j in range(PANEL):
                        total[j] += (a - y[j]) * (a - y[j]) / (a + y[j])
                for j in range(PANEL):
                    out[i, PANEL * p + j] = total[j]


def subtract_overlaps(
    const floating[::1] values,
    const int64_t[::1] columns,
    const int64_t[::1] row_starts,
    const floating[::1] landmark_values,
    const int64_t[::1] landmarks,
    const int64_t[::1] column_starts,
    floating[:, ::1] out,
):
    """Take 4 x[k] y[k] / (x[k] + y[k]) off out[i, j] wherever row i and landmark j both store k.

    That turns Σx + Σy into the distance. The rows are CSR, and the landmarks CSC with no zeros.
    """
    cdef Py_ssize_t i, a, b
    cdef floating x, y, four = 4
    with nogil:
        for i in range(out.shape[0]):
            for a in range(row_starts[i], row_starts[i + 1]):
                x = values[a]
                for b in range(column_starts[columns[a]], column_starts[columns[a] + 1]):
                    y = landmark_values[b]
                    out[i, landmarks[b]] -= four * x * y / (x + y)
