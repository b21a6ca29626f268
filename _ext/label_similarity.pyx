"""The Gaussian label-similarity matrix times a matrix, one tile at a time."""

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from blas cimport gemm

cdef enum:
    TILE_COLUMNS = 512


cdef inline double expm1_double(double x) noexcept nogil:
    """exp(x) − 1 for x ≤ 0, without branches or calls, so that loops over it vectorise."""
    cdef double shifted, k, r, p, scale
    cdef int64_t bits
    x = x if x > -40.0 else -40.0
    x = x if x < 0.0 else 0.0
    # Adding 1.5 × 2⁵² leaves k = round(x / ln 2) in the low bits; then x = k ln 2 + r.
    shifted = x * 1.4426950408889634 + 6755399441055744.0
    k = shifted - 6755399441055744.0
    r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    p = 1.0 / 479001600.0 + r * (1.0 / 6227020800.0)
    p = 1.0 / 362880.0 + r * (1.0 / 3628800.0 + r * (1.0 / 39916800.0 + r * p))
    p = 1.0 / 720.0 + r * (1.0 / 5040.0 + r * (1.0 / 40320.0 + r * p))
    p = 0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * p)))
    memcpy(&bits, &shifted, 8)
    bits = ((bits + 1023) & 2047) << 52
    memcpy(&scale, &bits, 8)
    return scale * (r + r * r * p) + (scale - 1.0)


cdef inline float expm1_float(float x) noexcept nogil:
    """`expm1_double` in single precision."""
    cdef float shifted, k, r, p, scale
    cdef float lowest = -20.0, zero = 0.0, one = 1.0, rounder = 12582912.0
    cdef int32_t bits
    x = x if x > lowest else lowest
    x = x if x < zero else zero
    shifted = x * <float> 1.4426950408889634 + rounder
    k = shifted - rounder
    r = (x - k * <float> 0.693359375) + k * <float> 2.12194440e-4
    p = <float> (1.0 / 120.0) + r * (<float> (1.0 / 720.0) + r * <float> (1.0 / 5040.0))
    p = <float> 0.5 + r * (<float> (1.0 / 6.0) + r * (<float> (1.0 / 24.0) + r * p))
    memcpy(&bits, &shifted, 4)
    bits = ((bits + 127) & 255) << 23
    memcpy(&scale, &bits, 4)
    return scale * (r + r * r * p) + (scale - one)


cdef void exponentiate(
    floating* row, floating norm, const floating* norms, Py_ssize_t n
) noexcept nogil:
    """Turn a row of 2 a·b into expm1(−‖a − b‖²)."""
    cdef Py_ssize_t j
    for j in range(n):
        if floating is float:
            row[j] = expm1_float(row[j] - norm - norms[j])
        else:
            row[j] = expm1_double(row[j] - norm - norms[j])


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
