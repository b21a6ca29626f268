"""Product quantisation with 16 codewords a subspace: finding the nearest, and filing the codes."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy

import numpy as np


cdef extern from *:
    """
    /* Items are coded so many at a time, one in each vector lane. */
    enum { LANES = 16, SUB_WIDTH = 4, CODEWORDS = 16 };

    /* The nearest codeword to each lane's point, whose values are in the rows `dims` of `points`. */
    static void nearest_codewords(
        const float *points, const int32_t *dims, const float *book, const float *halves,
        int32_t *out
    ) {
        float a[LANES], b[LANES], c[LANES], d[LANES], least[LANES];
        int32_t nearest[LANES];
        for (int j = 0; j < LANES; j++) {
            a[j] = points[dims[0] * LANES + j], b[j] = points[dims[1] * LANES + j];
            c[j] = points[dims[2] * LANES + j], d[j] = points[dims[3] * LANES + j];
            least[j] = 3e38f, nearest[j] = 0;
        }
        for (int w = 0; w < CODEWORDS; w++) {
            const float half = halves[w], p = book[w], q = book[16 + w];
            const float r = book[32 + w], s = book[48 + w];
    #pragma omp simd
            for (int j = 0; j < LANES; j++) {
                const float cost = half - a[j] * p - b[j] * q - c[j] * r - d[j] * s;
                /* Two different tests: GCC turns one into a branch, which NEON cannot mask. */
                const float before = least[j];
                const int32_t chosen = nearest[j];
                nearest[j] = cost < before ? w : chosen;
                least[j] = before < cost ? before : cost;
            }
        }
        memcpy(out, nearest, sizeof nearest);
    }
    """
    enum: LANES, SUB_WIDTH, CODEWORDS
    void nearest_codewords(const float*, const int32_t*, const float*, const float*, int32_t*) nogil


def quantize(
    const float[:, ::1] points, const int32_t[:, ::1] subspaces, const float[:, :, ::1] codebooks
):
    """Each point's nearest codeword in each subspace, and the point that those make together.

    A subspace has 4 columns of `points`, and its codebook is 4 × 16. A subspace of fewer columns
    has codewords of 0 for the others. Columns that no subspace has come back as 0.
    """
    cdef Py_ssize_t n = points.shape[0], width = points.shape[1], n_subs = subspaces.shape[0]
    codes, rebuilt = np.empty((n, n_subs), np.uint8), np.zeros((n, width), np.float32)
    cdef uint8_t[:, ::1] code = codes
    cdef float[:, ::1] out = rebuilt, transposed = np.zeros((width, LANES), np.float32)
    cdef const float[:, ::1] halves = np.square(codebooks).sum(axis=1) / np.float32(2)
    cdef int32_t[LANES] nearest
    cdef Py_ssize_t group, first, count, sub, i, j
    with nogil:
        for group in range((n + LANES - 1) // LANES):
            first = group * LANES
            count = min(<Py_ssize_t> LANES, n - first)
            for j in range(count):
                for i in range(width):
                    transposed[i, j] = points[first + j, i]
            for sub in range(n_subs):
                nearest_codewords(
                    &transposed[0, 0], &subspaces[sub, 0], &codebooks[sub, 0, 0], &halves[sub, 0],
                    nearest,
                )
                for j in range(count):
                    code[first + j, sub] = <uint8_t> nearest[j]
                    for i in range(SUB_WIDTH):
                        out[first + j, subspaces[sub, i]] += codebooks[sub, i, nearest[j]]
    return codes, rebuilt


def file_items(const uint8_t[:, ::1] items, const int64_t[::1] slots, uint8_t[:, ::1] blocks):
    """Write items into their slots of the blocks that `pq_scan.h` describes.

    An item's bytes are its code, its word of scale and stretch, and its bias.
    """
    cdef Py_ssize_t n_bytes = items.shape[1] - 8, i, j, lane
    cdef uint8_t* block
    with nogil:
        for i in range(items.shape[0]):
            block, lane = &blocks[slots[i] // LANES, 0], slots[i] % LANES
            for j in range(n_bytes):
                block[LANES * j + lane] = items[i, j]
            memcpy(block + LANES * n_bytes + 4 * lane, &items[i, n_bytes], 4)
            memcpy(block + LANES * (n_bytes + 4) + 4 * lane, &items[i, n_bytes + 4], 4)
