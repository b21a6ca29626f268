"""One FISTA iteration on the codes of all the views (eqs. 9 to 11 of the MPDL paper).

Codes are views × rows × atoms. The neighbour graphs are one CSR matrix of weights, with the rows
of the first view followed by those of the next.
"""

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint8_t

from blas cimport gemm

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


cdef inline void shrink(
    floating* slope, const floating* point, floating* code, floating* following, floating* sums,
    Py_ssize_t n, floating curvature, floating penalty, floating momentum,
) noexcept nogil:
    """Step down the slope, soft-threshold and extrapolate. `sums` has a lane for each atom."""
    cdef Py_ssize_t k
    cdef floating size = (<floating> 1) / curvature
    cdef floating high = penalty * size, low = -high, value, clipped
    for k in range(n):
        value = point[k] - size * slope[k]
        clipped = value if value < high else high
        clipped = clipped if clipped > low else low
        slope[k] = value - clipped
    for k in range(n):
        value = point[k] - slope[k]
        sums[k] += curvature * value * value
        sums[n + k] += curvature * value * (slope[k] - code[k])
    for k in range(n):
        value = slope[k]
        sums[2 * n + k] += curvature * value * value
        following[k] = value + momentum * (value - code[k])
        code[k] = value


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
    cdef Py_ssize_t first = start, rows, i, j, r, k, row, edge, count, end
    cdef floating one = 1, zero = 0, two = 2, least = 1e-12, curvature
    cdef floating* slope
    cdef const floating* own
    cdef const floating* other
    dtype = np.float32 if floating is float else np.float64
    cdef floating[:, ::1] tile = np.empty((TILE_ROWS, n), dtype)
    cdef floating[:, ::1] sums = np.zeros((3, n), dtype)
    cdef double[3] totals = [0, 0, 0]
    with nogil:
        while first < stop:
            rows = min(<Py_ssize_t> TILE_ROWS, stop - first)
            for i in range(n_views):
                end = indptr[(i + 1) * n_rows]
                gemm(
                    False, False, rows, n, n, one, &point[i, first, 0], n, &grams[i, 0, 0], n,
                    zero, &tile[0, 0], n,
                )
                for r in range(rows):
                    row = first + r
                    slope, own = &tile[r, 0], &point[i, row, 0]
                    if selected[row]:
                        curvature, other = curvatures[i], &correlations[i, row, 0]
                        for k in range(n):
                            slope[k] -= other[k]
                        for j in range(n_views):
                            if j != i:
                                other = &point[j, row, 0]
                                for k in range(n):
                                    slope[k] += gamma * (own[k] - other[k])
                    else:
                        curvature = 0
                        for k in range(n):
                            slope[k] = 0
                    edge = indptr[i * n_rows + row]
                    count = indptr[i * n_rows + row + 1] - edge
                    if count:
                        curvature += two * beta * add_laplacian(
                            slope, own, &point[i, 0, 0], n,
                            &indices[edge], &weights[edge], count, end - edge, beta,
                        )
                    shrink(
                        slope, own, &codes[i, row, 0], &following[i, row, 0], &sums[0, 0],
                        n, max(curvature, least), penalty, momentum,
                    )
            first += rows
        for j in range(3):
            for k in range(n):
                totals[j] += sums[j, k]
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
