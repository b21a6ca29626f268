"""The Gaussian label-similarity matrix times a matrix, one tile at a time."""

import numpy as np

from cython cimport floating

from blas cimport gemm
from exponential cimport expm1

cdef enum:
    TILE_COLUMNS = 512


cdef void exponentiate(
    floating* row, floating norm, const floating* norms, Py_ssize_t n
) noexcept nogil:
    """Turn a row of 2 a·b into expm1(−‖a − b‖²)."""
    cdef Py_ssize_t j
    for j in range(n):
        row[j] = expm1(row[j] - norm - norms[j])


def accumulate(
    const floating[:, ::1] points,
    const floating[:, ::1] sums,
    Py_ssize_t start,
    Py_ssize_t stop,
    floating[:, ::1] out,
):
    """Add to out[i − start], for start ≤ i < stop, the sum over j of k(i, j) sums[j].

    k(i, j) = exp(−‖points[i] − points[j]‖²) − 1. The 1 is taken off so that a nearly constant
    similarity keeps its precision; it has no effect on sums that add to zero.
    """
    cdef Py_ssize_t n = points.shape[0], rows = stop - start, first = 0, i, j
    cdef int depth = points.shape[1], width = sums.shape[1], columns
    if rows == 0 or width == 0:
        return
    dtype = np.float32 if floating is float else np.float64
    cdef floating[:, ::1] tile = np.empty((rows, TILE_COLUMNS), dtype)
    cdef floating[::1] norms = np.einsum("ij,ij->i", points, points)
    cdef floating one = 1, two = 2, zero = 0
    with nogil:
        while first < n:
            columns = min(<Py_ssize_t> TILE_COLUMNS, n - first)
            gemm(
                False, True, rows, columns, depth,
                two, &points[start, 0], depth, &points[first, 0], depth,
                zero, &tile[0, 0], TILE_COLUMNS,
            )
            for i in range(rows):
                exponentiate(&tile[i, 0], norms[start + i], &norms[first], columns)
                j = start + i - first
                if 0 <= j < columns:
                    tile[i, j] = 0
            gemm(
                False, False, rows, width, columns,
                one, &tile[0, 0], TILE_COLUMNS, &sums[first, 0], width,
                one, &out[0, 0], width,
            )
            first += columns


def fill(const floating[:, ::1] a, const floating[:, ::1] b, floating[:, ::1] out):
    """Set out[i, j] to exp(−‖a[i] − b[j]‖²) − 1."""
    cdef int rows = a.shape[0], columns = b.shape[0], depth = a.shape[1], i
    if rows == 0 or columns == 0:
        return
    cdef floating[::1] a_norms = np.einsum("ij,ij->i", a, a), b_norms = np.einsum("ij,ij->i", b, b)
    cdef floating two = 2, zero = 0
    with nogil:
        gemm(
            False, True, rows, columns, depth,
            two, &a[0, 0], depth, &b[0, 0], depth,
            zero, &out[0, 0], columns,
        )
        for i in range(rows):
            exponentiate(&out[i, 0], a_norms[i], &b_norms[0], columns)
