/* The inner loop of neighbours.pyx. */
#include "tile.h"

#define PANEL_COLUMNS (2 * VECTOR_BYTES / 4)

/* Find the pairs of a tile that may be near enough for one of their two points. That is so if
   row · column − both `halves` + the larger of the two `limits` is not negative. Writes each pair
   as row × PANEL_COLUMNS + column, and returns how many there are. */
INLINE int near_pairs(
    const float *first_row, const float *panel, ptrdiff_t depth, const float *row_halves,
    const float *row_limits, const float *column_halves, const float *column_limits, int *pairs)
{
    const float *rows[TILE_ROWS];
    float_vector tile[TILE_ROWS][2];
    UNROLLED for (int r = 0; r < TILE_ROWS; r++) rows[r] = first_row + r * depth;
    multiply_float(rows, panel, depth, tile);

    /* A lane has a bit for each of the tile's vectors. */
    int32_t near __attribute__((vector_size(VECTOR_BYTES))) = {0};
    UNROLLED for (int v = 0; v < 2; v++) {
        float_vector halves = ((const float_vector *)column_halves)[v];
        float_vector limits = ((const float_vector *)column_limits)[v];
        UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
            float_vector half_square = halves + row_halves[r] - tile[r][v];
            near |= ((half_square <= limits) | (half_square <= row_limits[r])) & (1 << (2 * r + v));
        }
    }
    int any = 0, count = 0;
    for (int lane = 0; lane < PANEL_COLUMNS / 2; lane++) any |= near[lane];
    if (!any) return 0;
    unsigned lanes = 0;
    for (int lane = 0; lane < PANEL_COLUMNS / 2; lane++) lanes |= (near[lane] != 0) << lane;
    for (; lanes; lanes &= lanes - 1) {
        int lane = LOWEST_BIT(lanes);
        for (unsigned bits = near[lane]; bits; bits &= bits - 1)
            pairs[count++] = LOWEST_BIT(bits) * (PANEL_COLUMNS / 2) + lane;
    }
    return count;
}

/* ‖a − b‖², in float64. */
#define DEFINE_SQUARE(real) \
    INLINE double square_##real(const real *a, const real *b, ptrdiff_t n) \
    { \
        double total = 0; \
        _Pragma("omp simd reduction(+:total)") \
        for (ptrdiff_t k = 0; k < n; k++) total += ((double)a[k] - b[k]) * ((double)a[k] - b[k]); \
        return total; \
    }

DEFINE_SQUARE(float)
DEFINE_SQUARE(double)
