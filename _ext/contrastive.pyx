"""A step of contrastive training, in pieces that threads share, and the soft maximum of hubs.

A row of activations is (x, 1, h): the scaled features, a constant, and the hidden units
h = relu((x, 1) U). Its embedding is (x, 1, h) W, scaled to length 1.
"""

from cython cimport floating
from libc.math cimport log, sqrt, sqrtf
from libc.stdint cimport uint32_t

from blas cimport gemm
from exponential cimport exp

cdef enum:
    # Sums run in this many lanes: the compiler may not reorder one running sum into vectors.
    LANES = 32


cdef inline floating dot(const floating* a, const floating* b, Py_ssize_t n) noexcept nogil:
    """Σ a[j] b[j], or Σ a[j] if b is NULL."""
    cdef floating[LANES] lanes
    cdef floating total = 0
    cdef Py_ssize_t block, lane, j
    for lane in range(LANES):
        lanes[lane] = 0
    for block in range(n // LANES):
        for lane in range(LANES):
            j = block * LANES + lane
            lanes[lane] += a[j] * b[j] if b != NULL else a[j]
    for j in range(n - n % LANES, n):
        total += a[j] * b[j] if b != NULL else a[j]
    for lane in range(LANES // 4):
        total += (lanes[lane] + lanes[lane + 8]) + (lanes[lane + 16] + lanes[lane + 24])
    return total


cdef inline floating largest(const floating* a, Py_ssize_t n) noexcept nogil:
    cdef floating[LANES] lanes
    cdef floating most = a[0]
    cdef Py_ssize_t block, lane, j
    for lane in range(LANES):
        lanes[lane] = most
    for block in range(n // LANES):
        for lane in range(LANES):
            j = block * LANES + lane
            lanes[lane] = a[j] if a[j] > lanes[lane] else lanes[lane]
    for j in range(n - n % LANES, n):
        most = a[j] if a[j] > most else most
    for lane in range(LANES):
        most = lanes[lane] if lanes[lane] > most else most
    return most


cdef inline void drop(floating* values, uint32_t n, double share, uint32_t key) noexcept nogil:
    """Zero a share of the values and scale up the rest. Value j's fate is a hash of key + j."""
    cdef floating gain = 1 / (1 - share), zero = 0
    cdef uint32_t j, bits, least = <uint32_t> (share * 4294967296.0)
    if share == 0:
        return
    for j in range(n):
        bits = (key + j) * 0x9E3779B1U
        bits = (bits ^ (bits >> 15)) * 0x85EBCA6BU
        bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U
        values[j] = values[j] * gain if bits >= least else zero


def forward(
    const floating[:, ::1] features,
    const Py_ssize_t[::1] rows,
    const floating[:, ::1] hidden,
    const floating[:, ::1] weights,
    (double, double) dropout,
    uint32_t key,
    floating[:, ::1] activations,
    floating[:, ::1] embeddings,
    floating[::1] inverse_lengths,
):
    """Embed features[rows], with a share of the features and of the hidden units dropped."""
    cdef int n = rows.shape[0], d = features.shape[1], units = hidden.shape[1]
    cdef int width = weights.shape[0], k = weights.shape[1]
    cdef floating one = 1, zero = 0, scale
    cdef floating* out
    cdef const floating* source
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(n):
            out, source = &activations[i, 0], &features[rows[i], 0]
            for j in range(d):
                out[j] = source[j]
            drop(out, d, dropout[0], key + i * width)
            out[d] = 1
        if units:
            gemm(
                False, False, n, units, d + 1, one, &activations[0, 0], width,
                &hidden[0, 0], units, zero, &activations[0, d + 1], width,
            )
            for i in range(n):
                out = &activations[i, d + 1]
                for j in range(units):
                    out[j] = out[j] if out[j] > zero else zero
                drop(out, units, dropout[1], key + i * width + d + 1)
        gemm(
            False, False, n, k, width, one, &activations[0, 0], width,
            &weights[0, 0], k, zero, &embeddings[0, 0], k,
        )
        for i in range(n):
            out = &embeddings[i, 0]
            scale = dot(out, out, k)
            scale = 1 / sqrt(scale) if scale > 1e-20 else 0
            inverse_lengths[i] = scale
            for j in range(k):
                out[j] *= scale


def exponentials(
    const floating[:, ::1] a,
    const floating[:, ::1] b,
    double temperature,
    const floating[:, ::1] targets,
    floating[:, ::1] out,
    floating[::1] row_sums,
    floating[::1] column_sums,
):
    """out = exp(s) for s = a bᵀ / temperature, with its sums. Returns Σ targets × s.

    Rows have length at most 1, so s is bounded and needs no shift.
    """
    cdef int n = a.shape[0], m = b.shape[0], k = a.shape[1]
    cdef floating sharpness = 1 / temperature, zero = 0
    cdef floating* row
    cdef floating* sums = &column_sums[0]
    cdef double matched = 0
    cdef Py_ssize_t i, j
    with nogil:
        gemm(False, True, n, m, k, sharpness, &a[0, 0], k, &b[0, 0], k, zero, &out[0, 0], m)
        for j in range(m):
            sums[j] = 0
        for i in range(n):
            row = &out[i, 0]
            matched += dot(row, &targets[i, 0], m)
            for j in range(m):
                row[j] = exp(row[j])
                sums[j] += row[j]
            row_sums[i] = dot(row, <floating*> NULL, m)
    return matched


def score_gradient(
    floating[:, ::1] values,
    const floating[::1] row_factors,
    const floating[::1] column_factors,
    const floating[:, ::1] targets,
):
    """values[i, j] = values[i, j] × (row_factors[i] + column_factors[j]) − 2 targets[i, j].

    With each factor a sum of the targets over that of the exponentials, this is the gradient in s
    of the cross-entropies along rows and columns. What is too small to matter becomes zero.
    """
    cdef Py_ssize_t m = values.shape[1], i, j
    cdef floating* row
    cdef const floating* target
    cdef const floating* columns = &column_factors[0]
    cdef floating factor, chance, two = 2, zero = 0, least = 1e-20
    with nogil:
        for i in range(values.shape[0]):
            row, target, factor = &values[i, 0], &targets[i, 0], row_factors[i]
            for j in range(m):
                chance = row[j] * (factor + columns[j])
                row[j] = (chance if chance > least else zero) - two * target[j]


def backward(
    const floating[:, ::1] embeddings,
    const floating[::1] inverse_lengths,
    const floating[:, ::1] activations,
    const floating[:, ::1] weights,
    double scale,
    double dropout,
    floating[:, ::1] gradient,
    floating[:, ::1] hidden_gradient,
):
    """Carry `scale` × the gradient in the unit embeddings back to the outputs of both layers."""
    cdef int n = embeddings.shape[0], k = embeddings.shape[1], units = hidden_gradient.shape[1]
    cdef Py_ssize_t first = weights.shape[0] - units, i, j
    cdef floating along, factor, gain = 1 / (1 - dropout), zero = 0
    cdef floating* out
    cdef const floating* source
    with nogil:
        for i in range(n):
            out, source = &gradient[i, 0], &embeddings[i, 0]
            along, factor = dot(out, source, k), scale * inverse_lengths[i]
            for j in range(k):
                out[j] = (out[j] - along * source[j]) * factor
        if units:
            gemm(
                False, True, n, units, k, gain, &gradient[0, 0], k,
                &weights[first, 0], k, zero, &hidden_gradient[0, 0], units,
            )
            for i in range(n):
                out, source = &hidden_gradient[i, 0], &activations[i, first]
                for j in range(units):
                    out[j] = out[j] if source[j] > zero else zero


def update(
    const floating[:, ::1] activations,
    const floating[:, ::1] gradient,
    floating[:, :, ::1] state,
    Py_ssize_t start,
    Py_ssize_t stop,
    double rate,
    double averaging,
    int step,
    floating[:, ::1] scratch,
):
    """Adam's step, counted from 1, on the rows start to stop of a layer's weights.

    `state` holds the weights, their two moments, and their running average, which moves by
    `averaging` of the way to the new weights. `gradient` is in the layer's outputs.
    """
    cdef int k = gradient.shape[1]
    cdef floating one = 1, zero = 0, g, root, tiny = 1e-8, share = averaging
    cdef floating fast = 0.1, slow = 0.01
    cdef floating size = rate * sqrt(1 - 0.99 ** step) / (1 - 0.9 ** step)
    cdef floating* weights = &state[0, start, 0]
    cdef floating* first = &state[1, start, 0]
    cdef floating* second = &state[2, start, 0]
    cdef floating* average = &state[3, start, 0]
    cdef floating* slopes = &scratch[0, 0]
    cdef Py_ssize_t j
    with nogil:
        gemm(
            True, False, stop - start, k, gradient.shape[0], one, &activations[0, start],
            activations.shape[1], &gradient[0, 0], k, zero, slopes, k,
        )
        for j in range((stop - start) * k):
            g = slopes[j]
            first[j] += fast * (g - first[j])
            second[j] += slow * (g * g - second[j])
            root = sqrtf(second[j]) if floating is float else sqrt(second[j])
            slopes[j] = size * first[j] / (root + tiny)
        for j in range((stop - start) * k):
            weights[j] -= slopes[j]
            average[j] += share * (weights[j] - average[j])


def soft_maxima(
    const floating[:, ::1] queries,
    const floating[:, ::1] bank,
    double temperature,
    floating[:, ::1] tile,
    double[::1] out,
):
    """out[i] = t log mean over j of exp(queries[i] · bank[j] / t), one tile of the bank at a time."""
    cdef int n = queries.shape[0], k = queries.shape[1], stride = tile.shape[1], m
    cdef floating sharpness = 1 / temperature, zero = 0, top
    cdef floating* row
    cdef double part, low, high
    cdef Py_ssize_t first = 0, i, j
    with nogil:
        while first < bank.shape[0]:
            m = min(<Py_ssize_t> stride, bank.shape[0] - first)
            gemm(
                False, True, n, m, k, sharpness, &queries[0, 0], k, &bank[first, 0], k,
                zero, &tile[0, 0], stride,
            )
            for i in range(n):
                row = &tile[i, 0]
                top = largest(row, m)
                for j in range(m):
                    row[j] = exp(row[j] - top)
                part = top + log(dot(row, <floating*> NULL, m))
                if first:
                    low, high = min(part, out[i]), max(part, out[i])
                    part = high + log(1 + exp(low - high))
                out[i] = part
            first += m
        for i in range(n):
            out[i] = temperature * (out[i] - log(bank.shape[0]))
