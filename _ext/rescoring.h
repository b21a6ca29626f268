/* Exact scores of stored rows, in float64, and a heap of the best. */
#include <math.h>

#include "compiler.h"
#include "neon.h"

/* Positions in `contract.METRICS`. */
enum { COSINE, DOT, EUCLIDEAN, HAMMING };
/* Sums are split so many ways, for the compiler to vectorise them. */
#define WAYS 16

typedef struct {
    int metric, value_bytes;
    ptrdiff_t width, n_rows, row_bytes;
    const uint8_t *rows;
    /* Each row's position in the gallery, or -1 if it was removed. NULL if that is its number. */
    const int32_t *positions;
} Stored;

typedef struct {
    double cost;
    int64_t position, row;
} Hit;

/* One query's k best so far: a heap with the worst on top, and of equals the latest. */
typedef struct {
    Stored stored;
    /* For each position, whether it may be found. NULL for all. */
    const uint8_t *among;
    /* Costs are rounded to float32. */
    int single;
    ptrdiff_t k;
    Hit *heap;
    /* The query and its squared length; the same as bits and as floats; and room for one row. */
    double *query, square;
    uint8_t *bits;
    float *floats, *widened;
} Best;

#if defined(NEON)
INLINE float32x4_t four_widened(const uint16_t *halves) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(halves)));
}
#endif

/* Finite float16 values as floats. */
INLINE void widen(const uint16_t *halves, ptrdiff_t n, float *out) {
    ptrdiff_t i = 0;
#if defined(__AVX2__)
    for (; i + 8 <= n; i += 8)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(halves + i))));
#elif defined(NEON)
    for (; i + 8 <= n; i += 8) {
        vst1q_f32(out + i, four_widened(halves + i));
        vst1q_f32(out + i + 4, four_widened(halves + i + 4));
    }
#endif
    for (; i < n; i++) {
        /* A subnormal gets the leading 1 of the least normal number, which is then subtracted. */
        const uint32_t size = halves[i] & 0x7FFFu, subnormal = size < 0x400u;
        uint32_t bits = (size << 13) + ((112 + subnormal) << 23);
        float value;
        memcpy(&value, &bits, 4);
        value -= subnormal ? 6.103515625e-05f : 0.0f;
        out[i] = halves[i] >> 15 ? -value : value;
    }
}

INLINE double added_up(const double *sums) {
    double four[4];
    for (int j = 0; j < 4; j++) four[j] = (sums[j] + sums[j + 4]) + (sums[j + 8] + sums[j + 12]);
    return (four[0] + four[2]) + (four[1] + four[3]);
}

/* Σ term(query[i], row[i]) for a row of floats or doubles. */
#define DEFINE_SUM(name, type, term)                                                  \
    APART double name(const double *query, const type *row, ptrdiff_t width) {        \
        double sums[WAYS] = {0}, rest = 0;                                            \
        ptrdiff_t i = 0;                                                              \
        for (; i + WAYS <= width; i += WAYS) {                                        \
            for (int j = 0; j < WAYS; j++) sums[j] += term(query[i + j], row[i + j]); \
        }                                                                             \
        for (; i < width; i++) rest += term(query[i], row[i]);                        \
        return added_up(sums) + rest;                                                 \
    }
#define PRODUCT(q, x) ((q) * (x))
#define SQUARE(q, x) ((double)(x) * (x))
#define SQUARED_GAP(q, x) (((q) - (x)) * ((q) - (x)))
DEFINE_SUM(product_32, float, PRODUCT)
DEFINE_SUM(product_64, double, PRODUCT)
DEFINE_SUM(square_32, float, SQUARE)
DEFINE_SUM(square_64, double, SQUARE)
DEFINE_SUM(squared_gap_32, float, SQUARED_GAP)
DEFINE_SUM(squared_gap_64, double, SQUARED_GAP)

INLINE double differing_bits(const uint8_t *a, const uint8_t *b, ptrdiff_t n_bytes) {
    uint64_t count = 0;
    for (ptrdiff_t at = 0; at < n_bytes; at += 8) {
        uint64_t x, y;
        memcpy(&x, a + at, 8), memcpy(&y, b + at, 8);
        x ^= y;
        x -= x >> 1 & 0x5555555555555555u;
        x = (x & 0x3333333333333333u) + (x >> 2 & 0x3333333333333333u);
        count += ((x + (x >> 4)) & 0x0F0F0F0F0F0F0F0Fu) * 0x0101010101010101u >> 56;
    }
    return (double)count;
}

#define SUM(name) (stored->value_bytes == 8                                \
    ? name##_64(best->query, (const double *)values, stored->width)        \
    : name##_32(best->query, (const float *)values, stored->width))

/* A distance, or a similarity negated: as `_cost` in kernels/search.py. */
static double cost_of(const Best *best, int64_t row) {
    const Stored *stored = &best->stored;
    const uint8_t *values = stored->rows + row * stored->row_bytes;
    if (stored->metric == HAMMING) return differing_bits(best->bits, values, stored->row_bytes);
    if (stored->metric == COSINE && best->square == 0) return 0;
    if (stored->value_bytes == 2) {
        widen((const uint16_t *)values, stored->width, best->widened);
        values = (const uint8_t *)best->widened;
    }
    if (stored->metric == EUCLIDEAN) return sqrt(SUM(squared_gap));
    const double total = SUM(product);
    if (stored->metric == DOT || total == 0) return -total;
    const double cosine = sqrt(total * total / (SUM(square) * best->square));
    return total > 0 ? -(cosine < 1 ? cosine : 1) : (cosine < 1 ? cosine : 1);
}

/* In float32: Σ query × row, or with `gap` Σ (query - row)²; and Σ row². */
#if defined(__AVX2__)
INLINE float lanes_total(const __m256 *sums) {
    const __m256 all = _mm256_add_ps(_mm256_add_ps(sums[0], sums[1]), _mm256_add_ps(sums[2], sums[3]));
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps(all, 1));
    four = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(four, _mm_movehdup_ps(four)));
}
#elif defined(NEON)
INLINE float lanes_total(const float32x4_t *sums) {
    return vaddvq_f32(vaddq_f32(vaddq_f32(sums[0], sums[1]), vaddq_f32(sums[2], sums[3])));
}
#endif

INLINE void rough_sums(const int half, const int gap, const Best *best, const void *row, float *out) {
    const ptrdiff_t width = best->stored.width;
    const float *query = best->floats, *floats = (const float *)row;
    float total = 0, square = 0;
    ptrdiff_t i = 0;
#if defined(__AVX2__)
    __m256 totals[4], squares[4];
    UNROLLED for (int j = 0; j < 4; j++) totals[j] = squares[j] = _mm256_setzero_ps();
    for (; i + 32 <= width; i += 32) {
        UNROLLED for (int j = 0; j < 4; j++) {
            const __m256 q = _mm256_loadu_ps(query + i + 8 * j), x = half
                ? _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)((const uint16_t *)row + i) + j))
                : _mm256_loadu_ps(floats + i + 8 * j);
            const __m256 apart = _mm256_sub_ps(q, x);
            totals[j] = _mm256_fmadd_ps(gap ? apart : q, gap ? apart : x, totals[j]);
            squares[j] = _mm256_fmadd_ps(x, x, squares[j]);
        }
    }
    total = lanes_total(totals), square = lanes_total(squares);
#elif defined(NEON)
    float32x4_t totals[4], squares[4];
    UNROLLED for (int j = 0; j < 4; j++) totals[j] = squares[j] = vdupq_n_f32(0);
    for (; i + 16 <= width; i += 16) {
        UNROLLED for (int j = 0; j < 4; j++) {
            const float32x4_t q = vld1q_f32(query + i + 4 * j), x = half
                ? four_widened((const uint16_t *)row + i + 4 * j)
                : vld1q_f32(floats + i + 4 * j);
            const float32x4_t apart = vsubq_f32(q, x);
            totals[j] = vfmaq_f32(totals[j], gap ? apart : q, gap ? apart : x);
            squares[j] = vfmaq_f32(squares[j], x, x);
        }
    }
    total = lanes_total(totals), square = lanes_total(squares);
#endif
    if (half) {
        widen((const uint16_t *)row + i, width - i, best->widened + i);
        floats = best->widened;
    }
#pragma omp simd reduction(+ : total, square)
    for (ptrdiff_t j = i; j < width; j++) {
        total += gap ? (query[j] - floats[j]) * (query[j] - floats[j]) : query[j] * floats[j];
        square += floats[j] * floats[j];
    }
    out[0] = total, out[1] = square;
}

/* Whether float32 sums, with their worst rounding error, show that a row is not among the best.
 * Lengths that are neither tiny nor huge keep them from underflow and overflow. */
static int is_ruled_out(const Best *best, int64_t row) {
    const Stored *stored = &best->stored;
    const void *values = stored->rows + row * stored->row_bytes;
    const int half = stored->value_bytes == 2, gap = stored->metric == EUCLIDEAN;
    float sums[2];
    if (stored->value_bytes == 8 || !(best->square > 1e-20 && best->square < 1e30)) return 0;
    if (half && gap) rough_sums(1, 1, best, values, sums);
    else if (half) rough_sums(1, 0, best, values, sums);
    else if (gap) rough_sums(0, 1, best, values, sums);
    else rough_sums(0, 0, best, values, sums);
    if (!(sums[1] > 1e-20f && sums[1] < 1e30f)) return 0;
    const double error = 1.2e-7 * (double)(stored->width + 8), worst = best->heap->cost;
    if (gap) return sqrt(sums[0]) * (1 - error) - 1.2e-7 * sqrt(best->square) > worst;
    const double lengths = sqrt(sums[1] * best->square);
    return -sums[0] - 2 * error * lengths > worst * (stored->metric == COSINE ? lengths : 1);
}

INLINE int ranks_before(const Hit *a, const Hit *b) {
    return a->cost < b->cost || (a->cost == b->cost && a->position < b->position);
}

static void replace_worst(Hit *heap, ptrdiff_t size, Hit hit) {
    ptrdiff_t at = 0;
    for (ptrdiff_t child = 1; child < size; at = child, child = 2 * child + 1) {
        child += child + 1 < size && ranks_before(heap + child, heap + child + 1);
        if (ranks_before(heap + child, &hit)) break;
        heap[at] = heap[child];
    }
    heap[at] = hit;
}

INLINE int64_t position_of(const Best *best, int64_t row) {
    return best->stored.positions ? best->stored.positions[row] : row;
}

/* Row numbers come from files, so they are not trusted to be in range. */
INLINE int is_allowed(const Best *best, int64_t row) {
    if (row < 0 || row >= best->stored.n_rows) return 0;
    const int64_t position = position_of(best, row);
    return position >= 0 && (!best->among || best->among[position]);
}

INLINE void prefetch_row(const Best *best, int64_t row) {
    const ptrdiff_t size = best->stored.row_bytes;
    const uint8_t *values = best->stored.rows + row * size;
    for (ptrdiff_t at = 0; at < size && at < 32 * LINE; at += LINE) PREFETCH(values + at);
    PREFETCH(values + size - 1);
}

/* Score an allowed row, and keep it if it is among the best. */
static void offer(Best *best, int64_t row) {
    if (is_ruled_out(best, row)) return;
    const double cost = cost_of(best, row);
    const Hit hit = {best->single ? (float)cost : cost, position_of(best, row), row};
    if (ranks_before(&hit, best->heap)) replace_worst(best->heap, best->k, hit);
}

/* Empty the heap. For cosine the query is scaled by a power of two, to keep its squares in range. */
static void begin(Best *best, const double *query) {
    const Stored *stored = &best->stored;
    const Hit none = {INFINITY, INT64_MAX, -1};
    for (ptrdiff_t i = 0; i < best->k; i++) best->heap[i] = none;
    memcpy(best->query, query, stored->width * sizeof(double));
    best->square = square_64(query, query, stored->width);
    if (stored->metric == COSINE && !(best->square > 1e-6 && best->square < 1e6)) {
        double largest = 0;
        int exponent;
        for (ptrdiff_t i = 0; i < stored->width; i++) largest = fmax(largest, fabs(query[i]));
        frexp(largest, &exponent);
        for (ptrdiff_t i = 0; i < stored->width; i++) best->query[i] = ldexp(query[i], -exponent);
        best->square = square_64(query, best->query, stored->width);
    }
    for (ptrdiff_t i = 0; i < stored->width; i++) best->floats[i] = (float)best->query[i];
    if (stored->metric == HAMMING) {
        memset(best->bits, 0, stored->row_bytes);
        for (ptrdiff_t i = 0; i < stored->width; i++)
            best->bits[i / 8] |= (uint8_t)((query[i] != 0) << (7 - i % 8));
    }
}

/* Write out the heap, best first. A place that stayed empty has the row -1. */
static void finish(Best *best, double *costs, int64_t *rows) {
    for (ptrdiff_t last = best->k - 1; last >= 0; last--) {
        costs[last] = best->heap->cost, rows[last] = best->heap->row;
        replace_worst(best->heap, last, best->heap[last]);
    }
}

static void offer_span(Best *best, int64_t start, int64_t stop) {
    for (int64_t row = start; row < stop; row++) {
        if (is_allowed(best, row)) offer(best, row);
    }
}
