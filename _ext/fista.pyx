"""One FISTA iteration on the codes of all the views (eqs. 9 to 11 of the MPDL paper).

Codes are views × rows × atoms. The neighbour graphs are one CSR matrix of weights, with the rows
of the first view followed by those of the next.
"""

import math

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t, int64_t, intptr_t, uint8_t

cdef extern from "fista.h" nogil:
    enum: LINE, TILE_ROWS, VECTOR_BYTES
    void PREFETCH(const void* address)
    ctypedef struct row_float:
        const float* point
        const float* product
        const float* target
        const float** neighbours
        const float* weights
        float* code
        float* following
        Py_ssize_t n_links
        float total, curvature, penalty, momentum
    ctypedef struct row_double:
        const double* point
        const double* product
        const double* target
        const double** neighbours
        const double* weights
        double* code
        double* following
        Py_ssize_t n_links
        double total, curvature, penalty, momentum
    void shrink_float(const row_float*, Py_ssize_t, float*)
    void shrink_double(const row_double*, Py_ssize_t, double*)
    void products_float(const float**, const float*, Py_ssize_t, float*, Py_ssize_t)
    void products_double(const double**, const double*, Py_ssize_t, double*, Py_ssize_t)

cdef enum:
    # The rows whose sums are taken in the codes' own type, before they are added in float64.
    SUMMED_ROWS = 64
    # How many edges ahead a neighbour's code is asked for.
    LOOK_AHEAD = 16


def aligned(shape, dtype):
    """An empty array that starts at a cache line, so that fewer rows straddle one."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + LINE, np.uint8)
    cdef uint8_t[::1] view = memory
    start = -<intptr_t> &view[0] & (LINE - 1)
    return memory[start : start + size].view(dtype).reshape(shape)


def in_panels(matrices):
    """A stack of matrices as `step` reads them: matrices × panels × rows × a panel's columns."""
    count, depth, width = matrices.shape
    columns = 2 * VECTOR_BYTES // matrices.itemsize
    padded = np.zeros((count, depth, -(-width // columns) * columns), matrices.dtype)
    padded[:, :, :width] = matrices
    panels = aligned((count, padded.shape[2] // columns, depth, columns), matrices.dtype)
    panels[:] = padded.reshape(count, depth, -1, columns).transpose(0, 2, 1, 3)
    return panels


cdef inline void prefetch_row(const floating* row, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t at = 0, line = LINE // sizeof(floating)
    while at < n:
        PREFETCH(row + at)
        at += line


cdef inline void next_products(
    const floating* point, const uint8_t* selected, Py_ssize_t n_rows, Py_ssize_t n,
    const floating* panels, floating* out, Py_ssize_t stride,
) noexcept nogil:
    """point @ panels for the first TILE_ROWS rows that are selected. The very first one is."""
    cdef const floating* rows[TILE_ROWS]
    cdef Py_ssize_t r, row = 0
    for r in range(TILE_ROWS):
        while row < n_rows and not selected[row]:
            row += 1
        rows[r] = point + row * n if row < n_rows else point
        row += 1
    if floating is float:
        products_float(rows, panels, n, out, stride)
    else:
        products_double(rows, panels, n, out, stride)


def step(
    const floating[:, :, ::1] point,
    floating[:, :, ::1] codes,
    floating[:, :, ::1] following,
    const floating[:, :, ::1] correlations,
    const floating[:, :, :, ::1] grams,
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
    c = v curvatures[i] + 2β degree; `curvatures[i]` must reach ‖Gᵢ‖ + γ × views. `grams`
    holds the Gᵢ as `in_panels` gives them.

    The result replaces `codes`, and result + momentum (result − codes) goes to `following`.
    Returns Σ c‖point − result‖², Σ c (point − result)·(result − codes) and Σ c‖result‖².
    """
    cdef const int64_t[::1] indptr = graph[0]
    cdef const int32_t[::1] indices = graph[1]
    cdef const floating[::1] weights = graph[2]
    cdef floating beta = penalties[1], gamma = penalties[2], least = 1e-12, degree
    cdef Py_ssize_t n_views = point.shape[0], n_rows = point.shape[1], n = point.shape[2]
    cdef Py_ssize_t stride = grams.shape[1] * grams.shape[3], width = grams.shape[3] // 2
    cdef Py_ssize_t i, j, k, at, edge, last, count, used, most = 0
    for i in range(n_views):
        for at in range(i * n_rows + start, i * n_rows + stop):
            most = max(most, indptr[at + 1] - indptr[at])
    dtype = np.float32 if floating is float else np.float64
    # After the products comes a row of zeros: the product and target of a row that is not selected.
    cdef floating[:, ::1] products = aligned((TILE_ROWS + 1, stride), dtype)
    cdef floating[:, ::1] lanes = np.zeros((3, width), dtype)
    cdef floating[::1] link_weights = np.empty(most + n_views, dtype)
    cdef intptr_t[::1] addresses = np.empty(most + n_views, np.intp)
    cdef const floating** neighbours = <const floating**> &addresses[0]
    cdef double[3] totals = [0, 0, 0]
    cdef row_float row_of_floats
    cdef row_double row_of_doubles
    if floating is float:
        row, shrink = &row_of_floats, shrink_float
    else:
        row, shrink = &row_of_doubles, shrink_double
    products[TILE_ROWS] = 0
    row.neighbours, row.weights = neighbours, &link_weights[0]
    row.penalty, row.momentum = penalties[0] / 2, momentum
    with nogil:
        for i in range(n_views):
            used, last = TILE_ROWS, indptr[i * n_rows + stop]
            for at in range(start, stop):
                count, degree = 0, 0
                for edge in range(indptr[i * n_rows + at], indptr[i * n_rows + at + 1]):
                    if edge + LOOK_AHEAD < last:
                        prefetch_row(&point[i, indices[edge + LOOK_AHEAD], 0], n)
                    neighbours[count] = &point[i, indices[edge], 0]
                    link_weights[count] = beta * weights[edge]
                    degree += link_weights[count]
                    count += 1
                row.total, row.curvature = degree, degree + degree
                row.product = row.target = &products[TILE_ROWS, 0]
                if selected[at]:
                    if used == TILE_ROWS:
                        next_products(
                            &point[i, at, 0], &selected[at], stop - at, n, &grams[i, 0, 0, 0],
                            &products[0, 0], stride,
                        )
                        used = 0
                    row.product, row.target = &products[used, 0], &correlations[i, at, 0]
                    row.curvature += curvatures[i]
                    used += 1
                    for j in range(n_views):
                        if j != i:
                            neighbours[count], link_weights[count] = &point[j, at, 0], gamma
                            row.total += gamma
                            count += 1
                row.point, row.code = &point[i, at, 0], &codes[i, at, 0]
                row.following, row.n_links = &following[i, at, 0], count
                row.curvature = max(row.curvature, least)
                shrink(row, n, &lanes[0, 0])
                if at % SUMMED_ROWS == 0 or at == stop - 1:
                    for j in range(3):
                        for k in range(width):
                            totals[j] += lanes[j, k]
                            lanes[j, k] = 0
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
    cdef Py_ssize_t i, j, k, row, edge, last
    cdef floating weight
    cdef const floating* own
    cdef const floating* other
    cdef floating[::1] rough = np.empty(n, np.float32 if floating is float else np.float64)
    lanes = np.zeros((3, n))
    cdef double[:, ::1] sums = lanes
    with nogil:
        for i in range(n_views):
            last = indptr[i * n_rows + stop]
            for row in range(start, stop):
                own = &codes[i, row, 0]
                for k in range(n):
                    sums[0, k] += own[k] if own[k] > 0 else -own[k]
                    rough[k] = 0
                for edge in range(indptr[i * n_rows + row], indptr[i * n_rows + row + 1]):
                    if edge + LOOK_AHEAD < last and indices[edge + LOOK_AHEAD] < row:
                        prefetch_row(&codes[i, indices[edge + LOOK_AHEAD], 0], n)
                    if indices[edge] < row:  # the graph is symmetric, and an edge counts once
                        other, weight = &codes[i, indices[edge], 0], weights[edge]
                        for k in range(n):
                            rough[k] += weight * (own[k] - other[k]) * (own[k] - other[k])
                for k in range(n):
                    sums[1, k] += rough[k]
                for j in range(i if selected[row] else 0):
                    other = &codes[j, row, 0]
                    for k in range(n):
                        sums[2, k] += (own[k] - other[k]) * (own[k] - other[k])
    return lanes.sum(axis=1)
