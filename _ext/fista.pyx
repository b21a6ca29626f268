"""One FISTA iteration on the codes of all the views (eqs. 9 to 11 of the MPDL paper).

Codes are views × rows × atoms. The neighbour graphs are one CSR matrix of weights, with the rows
of the first view followed by those of the next.
"""

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memchr, memcpy, memset

from blas cimport gemm

cdef extern from "shrink.h" nogil:
    void shrink_float(
        const float*, const float*, const float*, const float*, float*, float*, double*,
        Py_ssize_t, float, float, float, float,
    )
    void shrink_double(
        const double*, const double*, const double*, const double*, double*, double*, double*,
        Py_ssize_t, double, double, double, double,
    )

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define prefetch(address) __builtin_prefetch(address)
    #else
    #define prefetch(address) ((void) 0)
    #endif
    """
    void prefetch(const void* address) noexcept nogil

cdef enum:
    TILE_ROWS = 256
    CACHE_LINE = 64
    # How many edges ahead a neighbour's code is asked for.
    LOOK_AHEAD = 12


cdef inline floating add_laplacian(
    floating* out, const floating* own, const floating* codes, Py_ssize_t n_atoms,
    const int32_t* neighbours, const floating* weights, Py_ssize_t count, Py_ssize_t left,
    floating factor,
) noexcept nogil:
    """out += factor Σ w (own − neighbour's code), over `count` of the `left` edges that remain.

    Returns Σ w.
    """
    cdef Py_ssize_t e, k, line = CACHE_LINE // sizeof(floating)
    cdef floating degree = 0, w0, w1, w2, w3
    cdef const floating *a
    cdef const floating *b
    cdef const floating *c
    cdef const floating *d
    for e in range(LOOK_AHEAD, min(count + LOOK_AHEAD, left)):
        a = codes + neighbours[e] * n_atoms
        for k in range((n_atoms + line - 1) // line):
            prefetch(a + k * line)
    for e in range(0, count - 3, 4):
        w0, w1, w2, w3 = weights[e], weights[e + 1], weights[e + 2], weights[e + 3]
        a, b = codes + neighbours[e] * n_atoms, codes + neighbours[e + 1] * n_atoms
        c, d = codes + neighbours[e + 2] * n_atoms, codes + neighbours[e + 3] * n_atoms
        degree += (w0 + w1) + (w2 + w3)
        for k in range(n_atoms):
            out[k] -= factor * ((w0 * a[k] + w1 * b[k]) + (w2 * c[k] + w3 * d[k]))
    for e in range(count - count % 4, count):
        w0, a = factor * weights[e], codes + neighbours[e] * n_atoms
        degree += weights[e]
        for k in range(n_atoms):
            out[k] -= w0 * a[k]
    w0 = factor * degree
    for k in range(n_atoms):
        out[k] += w0 * own[k]
    return degree


cdef inline void gram_products(
    const floating* point, const floating* gram, const uint8_t* selected, Py_ssize_t rows,
    Py_ssize_t n, floating* packed, floating* out,
) noexcept nogil:
    """The selected rows of point @ gram, one after another."""
    cdef Py_ssize_t r, count = 0
    cdef floating one = 1, zero = 0
    if memchr(selected, 0, rows):
        for r in range(rows):
            if selected[r]:
                memcpy(packed + count * n, point + r * n, n * sizeof(floating))
                count += 1
        point, rows = packed, count
    gemm(False, False, rows, n, n, one, point, n, gram, n, zero, out, n)


def step(
    const floating[:, :, ::1] point,
    floating[:, :, ::1] codes,
    floating[:, :, ::1] following,
    const floating[:, :, ::1] correlations,
    const floating[:, :, ::1] grams,
    const floating[::1] curvatures,
    const uint8_t[::1] selected,
    tuple graph,
    tuple penalties,
    floating momentum,
    Py_ssize_t start,
    Py_ssize_t stop,
):
    """Take a proximal gradient step from `point`, for the rows from `start` to `stop`.

    With `penalties` = (α, β, γ), v = `selected` and `graph` = (indptr, indices, weights), the
    objective is the sum over the views i of

        Σₙ vₙ (sₙ Gᵢ sₙᵀ − 2 sₙ·correlationsₙ) + α‖Sᵢ‖₁ + β tr(Sᵢᵀ Lᵢ Sᵢ)

    plus γ Σₙ vₙ ‖sₙⁱ − sₙʲ‖² for each two views. A row's step is 1 / 2c, where
    c = v curvatures[i] + 2β degree; `curvatures[i]` must reach ‖Gᵢ‖ + γ × views.

    The result replaces `codes`, and result + momentum (result − codes) goes to `following`.
    Returns Σ c‖point − result‖², Σ c (point − result)·(result − codes) and Σ c‖result‖².
    """
    cdef const int64_t[::1] indptr = graph[0]
    cdef const int32_t[::1] indices = graph[1]
    cdef const floating[::1] weights = graph[2]
    cdef floating penalty = penalties[0] / 2, beta = penalties[1], gamma = penalties[2]
    cdef Py_ssize_t n_views = point.shape[0], n_rows = point.shape[1], n = point.shape[2]
    cdef Py_ssize_t first = start, rows, i, j, k, row, edge, count, end
    cdef floating two = 2, least = 1e-12, curvature
    cdef floating* slope
    cdef floating* product
    cdef const floating* own
    cdef const floating* target
    cdef const floating* other
    dtype = np.float32 if floating is float else np.float64
    cdef floating[:, :, ::1] tiles = np.empty((2, TILE_ROWS, n), dtype)
    # The slope of a row that is not selected, and its target of zeros.
    cdef floating[:, ::1] spare = np.zeros((2, n), dtype)
    cdef double[3] totals = [0, 0, 0]
    if floating is float:
        shrink = shrink_float
    else:
        shrink = shrink_double
    with nogil:
        while first < stop:
            rows = min(<Py_ssize_t> TILE_ROWS, stop - first)
            for i in range(n_views):
                end, product = indptr[(i + 1) * n_rows], &tiles[0, 0, 0]
                gram_products(
                    &point[i, first, 0], &grams[i, 0, 0], &selected[first], rows, n,
                    &tiles[1, 0, 0], product,
                )
                for row in range(first, first + rows):
                    own = other = &point[i, row, 0]
                    if selected[row]:
                        slope, curvature, target = product, curvatures[i], &correlations[i, row, 0]
                        product += n
                        # The coupling with the last of the other views is left to `shrink`.
                        for j in range(n_views):
                            if j != i:
                                for k in range(n if other != own else 0):
                                    slope[k] += gamma * (own[k] - other[k])
                                other = &point[j, row, 0]
                    else:
                        slope, curvature, target = &spare[0, 0], 0, &spare[1, 0]
                        memset(slope, 0, n * sizeof(floating))
                    edge = indptr[i * n_rows + row]
                    count = indptr[i * n_rows + row + 1] - edge
                    if count:
                        curvature += two * beta * add_laplacian(
                            slope, own, &point[i, 0, 0], n,
                            &indices[edge], &weights[edge], count, end - edge, beta,
                        )
                    shrink(
                        slope, target, other, own, &codes[i, row, 0], &following[i, row, 0],
                        totals, n, gamma, max(curvature, least), penalty, momentum,
                    )
            first += rows
    return totals[0], totals[1], totals[2]


def penalty_terms(
    const floating[:, :, ::1] codes,
    const uint8_t[::1] selected,
    tuple graph,
    Py_ssize_t start,
    Py_ssize_t stop,
):
    """What some rows add to Σ‖Sᵢ‖₁, to Σ tr(Sᵢᵀ Lᵢ Sᵢ) and to Σ v‖sⁱ − sʲ‖²."""
    cdef const int64_t[::1] indptr = graph[0]
    cdef const int32_t[::1] indices = graph[1]
    cdef const floating[::1] weights = graph[2]
    cdef Py_ssize_t n_views = codes.shape[0], n_rows = codes.shape[1], n = codes.shape[2]
    cdef Py_ssize_t i, j, k, row, edge, count
    cdef floating one = 1
    cdef const floating* own
    cdef const floating* other
    cdef floating[::1] slope = np.empty(n, np.float32 if floating is float else np.float64)
    lanes = np.zeros((3, n))
    cdef double[:, ::1] sums = lanes
    with nogil:
        for i in range(n_views):
            for row in range(start, stop):
                own = &codes[i, row, 0]
                edge = indptr[i * n_rows + row]
                count = indptr[i * n_rows + row + 1] - edge
                for k in range(n):
                    sums[0, k] += own[k] if own[k] > 0 else -own[k]
                    slope[k] = 0
                if count:
                    add_laplacian(
                        &slope[0], own, &codes[i, 0, 0], n, &indices[edge], &weights[edge],
                        count, indptr[(i + 1) * n_rows] - edge, one,
                    )
                    for k in range(n):
                        sums[1, k] += own[k] * slope[k]
                for j in range(i if selected[row] else 0):
                    other = &codes[j, row, 0]
                    for k in range(n):
                        sums[2, k] += (own[k] - other[k]) * (own[k] - other[k])
    return lanes.sum(axis=1)
