/* The inner loops of fista.pyx. They are C for the sake of vector types. Cython's fused types
   choose between the float and the double version of each. */
#include "tile.h"

/* One row's step. Its smooth gradient is 2 (product − target + Σ w (point − neighbour)), over its
   links: the graph's edges and the other views of its pair. `total` is Σ w. */
#define DEFINE_ROW(real) \
    typedef struct { \
        const real *point, *product, *target, **neighbours, *weights; \
        real *code, *following; \
        ptrdiff_t n_links; \
        real total, curvature, penalty, momentum; \
    } row_##real; \
    typedef real real##_single \
        __attribute__((vector_size(sizeof(real)), aligned(sizeof(real)), may_alias));

/* Eq. 10 for `count` vectors of a row, from the value `at`. Adds to the three sums of `step`. */
#define DEFINE_SHRINK(real, vector) \
    INLINE void shrink_##vector(const row_##real *row, ptrdiff_t at, int count, vector sums[3]) \
    { \
        const vector *point = (const vector *)(row->point + at); \
        const vector *product = (const vector *)(row->product + at); \
        const vector *target = (const vector *)(row->target + at); \
        vector *code = (vector *)(row->code + at), *following = (vector *)(row->following + at); \
        real size = 1 / row->curvature, threshold = row->penalty * size; \
        real total = row->total, momentum = row->momentum, curvature = row->curvature; \
        vector slope[8], moved = {0}, uphill = {0}, length = {0}; \
        UNROLLED for (int v = 0; v < count; v++) \
            slope[v] = product[v] - target[v] + total * point[v]; \
        for (ptrdiff_t e = 0; e < row->n_links; e++) { \
            const vector *neighbour = (const vector *)(row->neighbours[e] + at); \
            UNROLLED for (int v = 0; v < count; v++) slope[v] -= row->weights[e] * neighbour[v]; \
        } \
        UNROLLED for (int v = 0; v < count; v++) { \
            typedef __typeof__(moved > 0) bits; \
            vector own = point[v], value = own - size * slope[v]; \
            bits sign = (bits)value & (bits) - (vector){0}; \
            vector excess = (vector)((bits)value ^ sign) - threshold; \
            value = (vector)(((bits)excess | sign) & (excess > 0)); \
            vector step = own - value, change = value - code[v]; \
            moved += step * step; \
            uphill += step * change; \
            length += value * value; \
            following[v] = value + momentum * change; \
            code[v] = value; \
        } \
        sums[0] += curvature * moved; \
        sums[1] += curvature * uphill; \
        sums[2] += curvature * length; \
    }

/* `shrink_REAL` takes the step for a row of n values. `lanes` holds three vectors of sums.
   `products_REAL` writes TILE_ROWS rows @ a matrix in `panels`, with rows `stride` apart. */
#define DEFINE_STEP(real) \
    DEFINE_ROW(real) \
    DEFINE_SHRINK(real, real##_vector) \
    DEFINE_SHRINK(real, real##_single) \
    INLINE void shrink_##real(const row_##real *row, ptrdiff_t n, real *lanes) \
    { \
        const ptrdiff_t width = VECTOR_BYTES / sizeof(real); \
        real##_vector *sums = (real##_vector *)lanes; \
        ptrdiff_t at = 0; \
        for (; at + 8 * width <= n; at += 8 * width) shrink_##real##_vector(row, at, 8, sums); \
        for (; at + 4 * width <= n; at += 4 * width) shrink_##real##_vector(row, at, 4, sums); \
        for (; at + width <= n; at += width) shrink_##real##_vector(row, at, 1, sums); \
        if (at == n) return; \
        real##_single rest[3] = {{0}, {0}, {0}}; \
        for (; at < n; at++) shrink_##real##_single(row, at, 1, rest); \
        for (int i = 0; i < 3; i++) lanes[i * width] += rest[i][0]; \
    } \
    APART void products_##real( \
        const real **rows, const real *panels, ptrdiff_t n, real *out, ptrdiff_t stride) \
    { \
        for (ptrdiff_t at = 0; at < n; at += 2 * VECTOR_BYTES / sizeof(real)) { \
            real##_vector tile[TILE_ROWS][2]; \
            multiply_##real(rows, panels + at * n, n, tile); \
            UNROLLED for (int r = 0; r < TILE_ROWS; r++) { \
                real##_vector *place = (real##_vector *)(out + r * stride + at); \
                place[0] = tile[r][0]; \
                place[1] = tile[r][1]; \
            } \
        } \
    }

DEFINE_STEP(float)
DEFINE_STEP(double)
