"""How hard each pair is, and which pairs a threshold admits (eqs. 13 and 14 of the MPDL paper).

Codes are views × rows × atoms. Each function works on the rows from `start` to `stop`.
"""

import numpy as np

from cython cimport floating
from libc.math cimport sqrt
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from blas cimport gemm

cdef enum:
    TILE_ROWS = 64
    LANES = 8


cdef inline double dot(const floating* a, const floating* b, Py_ssize_t n) noexcept nogil:
    """Summed in lanes, since the compiler may not reorder one running sum."""
    cdef floating[LANES] lanes
    cdef Py_ssize_t k, lane
    cdef floating total = 0
    for lane in range(LANES):
        lanes[lane] = 0
    for k in range(n // LANES):
        for lane in range(LANES):
            lanes[lane] += a[k * LANES + lane] * b[k * LANES + lane]
    for k in range(n - n % LANES, n):
        total += a[k] * b[k]
    for lane in range(LANES // 2):
        total += lanes[lane] + lanes[lane + LANES // 2]
    return total


def losses(
    const floating[:, :, ::1] codes,
    const floating[:, :, ::1] correlations,
    const floating[:, :, ::1] grams,
    const double[::1] squares,
    floating gamma,
    Py_ssize_t start,
    Py_ssize_t stop,
    double[::1] out,
):
    """out = Σᵢ ‖xⁱ − sⁱDᵢ‖² + γ Σᵢ<ⱼ ‖sⁱ − sʲ‖², without forming a residual.

    `correlations` holds xⁱDᵢᵀ, `grams` DᵢDᵢᵀ and `squares` Σᵢ ‖xⁱ‖².
    """
    cdef Py_ssize_t n_views = codes.shape[0], n = codes.shape[2], first = start, rows, i, j, r, k
    cdef floating one = 1, two = 2, zero = 0
    cdef const floating* own
    cdef const floating* other
    dtype = np.float32 if floating is float else np.float64
    cdef floating[:, ::1] buffer = np.empty((TILE_ROWS, n), dtype)
    cdef floating* tile = &buffer[0, 0]
    with nogil:
        while first < stop:
            rows = min(<Py_ssize_t> TILE_ROWS, stop - first)
            for r in range(rows):
                out[first + r] = squares[first + r]
            for i in range(n_views):
                own, other = &codes[i, first, 0], &correlations[i, first, 0]
                gemm(False, False, rows, n, n, one, own, n, &grams[i, 0, 0], n, zero, tile, n)
                for k in range(rows * n):
                    tile[k] -= two * other[k]
                # The coupling is Σᵢ sⁱ·Σⱼ (sⁱ − sʲ).
                for j in range(n_views):
                    if j != i:
                        other = &codes[j, first, 0]
                        for k in range(rows * n):
                            tile[k] += gamma * (own[k] - other[k])
                for r in range(rows):
                    out[first + r] += dot(own + r * n, <const floating*> tile + r * n, n)
            first += rows


def agreements(const floating[:, :, ::1] codes, Py_ssize_t start, Py_ssize_t stop, double[::1] out):
    """out = the mean cosine between the codes of each two views. A zero code has cosine 0."""
    cdef Py_ssize_t n_views = codes.shape[0], n = codes.shape[2], row, i, j
    cdef double total, lengths
    cdef const floating* own
    cdef const floating* other
    with nogil:
        for row in range(start, stop):
            total = 0
            for j in range(n_views):
                for i in range(j):
                    own, other = &codes[i, row, 0], &codes[j, row, 0]
                    lengths = sqrt(dot(own, own, n) * dot(other, other, n))
                    if lengths > 0:
                        total += max(min(dot(own, other, n) / lengths, 1.0), -1.0)
            out[row] = total / (n_views * (n_views - 1) // 2)


def admit(
    const double[::1] scores,
    double mu,
    const floating[:, :, ::1] trial,
    floating[:, :, ::1] codes,
    uint8_t[::1] selected,
    Py_ssize_t start,
    Py_ssize_t stop,
):
    """Select the pairs that score below μ. Those that were not selected take their trial codes."""
    cdef Py_ssize_t row, i
    cdef bint easy
    with nogil:
        for row in range(start, stop):
            easy = scores[row] < mu
            if easy and not selected[row]:
                for i in range(codes.shape[0]):
                    memcpy(&codes[i, row, 0], &trial[i, row, 0], codes.shape[2] * sizeof(floating))
            selected[row] = easy
