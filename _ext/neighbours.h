/* The inner loop of neighbours.pyx. */
#include "tile.h"

#define PANEL_COLUMNS (2 * VECTOR_BYTES / 4)

/* Points have length 1 at most. AVX2 multiplies 16-bit integers twice as fast as floats, so there
   a value is a whole number of 1 / STEPS, and each float's four bytes hold two of them. */
#if VECTOR_BYTES == 32
#define STEPS 16384
typedef int32_t sums_vector __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
typedef int32_t two_values __attribute__((may_alias));

INLINE void multiply_points(
    const float *const *rows, const float *panel, ptrdiff_t depth, float_vector tile[TILE_ROWS][2])
{
    const sums_vector *columns = (const sums_vector *)panel;
    sums_vector sums[TILE_ROWS][2];
    UNROLLED for (int r = 0; r < TILE_ROWS; r++) sums[r][0] = sums[r][1] = (sums_vector){0};
    for (ptrdiff_t k = 0; k < depth; k++)
        UNROLLED for (int r = 0; r < TILE_ROWS; r++)
            UNROLLED for (int v = 0; v < 2; v++) {
                __m256i both = _mm256_set1_epi32(((const two_values *)rows[r])[k]);
                __m256i terms = _mm256_madd_epi16(both, (__m256i)columns[2 * k + v]);
                /* Left to itself, GCC copies the sums between registers. */
                __asm__("vpaddd %1, %0, %0" : "+x"(sums[r][v]) : "x"(terms));
            }
    UNROLLED for (int r = 0; r < TILE_ROWS; r++)
        UNROLLED for (int v = 0; v < 2; v++)
            tile[r][v] = __builtin_convertvector(sums[r][v], float_vector) * (1.f / STEPS / STEPS);
}
#else
#define STEPS 0
#define multiply_points multiply_float
#endif

/* Find the pairs of a tile that may be near enough for one of their two points: those where both
   `halves` less row · column is within one of the two `limits`. Writes each pair as
   row × PANEL_COLUMNS + column, and returns how many there are. */
INLINE int near_pairs(
    const float *first_row, const float *panel, ptrdiff_t depth, const float *row_halves,
    const float *row_limits, const float *column_halves, const float *column_limits, int *pairs)
{
    const float *rows[TILE_ROWS];
    float_vector tile[TILE_ROWS][2];
    UNROLLED for (int r = 0; r < TILE_ROWS; r++) rows[r] = first_row + r * depth;
    multiply_points(rows, panel, depth, tile);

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
