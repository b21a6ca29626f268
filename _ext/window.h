/* Comparing WINDOW consecutive values with one value, or with others, without a branch. */
#include <stdint.h>

#define WINDOW 8

/* Move each of WINDOW `slots` past the edges, in the window there, that are below its cost. Returns
 * 0, with the slots spoilt, if a cost equals such an edge or has the whole window below it. */
#define ADVANCE(type, suffix)                                                                     \
    static inline int advance_##suffix(const type *edges, const type *costs, uint32_t *slots) {   \
        unsigned unsure = 0;                                                                      \
        for (int j = 0; j < WINDOW; j++) {                                                        \
            unsigned below = below_##suffix(edges + slots[j], costs[j]);                          \
            unsure |= equal_##suffix(edges + slots[j], costs[j]) | below >> (WINDOW - 1);         \
            slots[j] += count_bits(below);                                                        \
        }                                                                                         \
        return !unsure;                                                                           \
    }

#if defined(__AVX2__)
#include <immintrin.h>

#define FLOATS(a, b, test) _mm256_movemask_ps(_mm256_cmp_ps(_mm256_loadu_ps(a), b, test))
#define HALF(a, b, test) _mm256_movemask_pd(_mm256_cmp_pd(_mm256_loadu_pd(a), b, test))

/* A bit for each value of the window that is below `value`, or equal to it. */
static inline unsigned below_f(const float *window, float value) {
    return FLOATS(window, _mm256_set1_ps(value), _CMP_LT_OQ);
}
static inline unsigned equal_f(const float *window, float value) {
    return FLOATS(window, _mm256_set1_ps(value), _CMP_EQ_OQ);
}
static inline unsigned below_d(const double *window, double value) {
    __m256d copies = _mm256_set1_pd(value);
    return HALF(window, copies, _CMP_LT_OQ) | HALF(window + 4, copies, _CMP_LT_OQ) << 4;
}
static inline unsigned equal_d(const double *window, double value) {
    __m256d copies = _mm256_set1_pd(value);
    return HALF(window, copies, _CMP_EQ_OQ) | HALF(window + 4, copies, _CMP_EQ_OQ) << 4;
}

/* A bit for each value of the window that occurs again among the WINDOW after it. */
static inline unsigned repeated_f(const float *window) {
    __m256 own = _mm256_loadu_ps(window), found = _mm256_setzero_ps();
    for (int i = 1; i <= WINDOW; i++)
        found = _mm256_or_ps(found, _mm256_cmp_ps(own, _mm256_loadu_ps(window + i), _CMP_EQ_OQ));
    return _mm256_movemask_ps(found);
}
static inline unsigned repeated_d(const double *window) {
    unsigned bits = 0;
    for (int i = 1; i <= WINDOW; i++)
        for (int at = 0; at < WINDOW; at += 4)
            bits |= HALF(window + at, _mm256_loadu_pd(window + at + i), _CMP_EQ_OQ) << at;
    return bits;
}

/* Write `total` plus the running sums of a window of counts, and return the last. */
static inline int32_t accumulate(const int32_t *counts, int32_t *out, int32_t total) {
    __m256i sums = _mm256_loadu_si256((const __m256i *)counts);
    sums = _mm256_add_epi32(sums, _mm256_slli_si256(sums, 4));
    sums = _mm256_add_epi32(sums, _mm256_slli_si256(sums, 8));
    __m256i halves = _mm256_shuffle_epi32(sums, 0xFF);
    sums = _mm256_add_epi32(sums, _mm256_permute2x128_si256(halves, halves, 0x08));
    _mm256_storeu_si256((__m256i *)out, _mm256_add_epi32(sums, _mm256_set1_epi32(total)));
    return total + _mm256_extract_epi32(sums, 7);
}

#define count_bits _mm_popcnt_u32

ADVANCE(double, d)

/* The same, with the eight masks packed and counted together. */
static inline int advance_f(const float *edges, const float *costs, uint32_t *slots) {
    __m256 equal = _mm256_setzero_ps();
    __m256i pairs[WINDOW / 2];
    for (int j = 0; j < WINDOW; j += 2) {
        __m256i below[2];
        for (int i = 0; i < 2; i++) {
            __m256 window = _mm256_loadu_ps(edges + slots[j + i]);
            __m256 cost = _mm256_set1_ps(costs[j + i]);
            below[i] = _mm256_castps_si256(_mm256_cmp_ps(window, cost, _CMP_LT_OQ));
            equal = _mm256_or_ps(equal, _mm256_cmp_ps(window, cost, _CMP_EQ_OQ));
        }
        pairs[j / 2] = _mm256_packs_epi32(below[0], below[1]);
    }
    /* Each half of these has four bytes of −1 or 0 for each of four costs. */
    __m256i first = _mm256_packs_epi16(pairs[0], pairs[1]);
    __m256i second = _mm256_packs_epi16(pairs[2], pairs[3]);
    __m256i bytes = _mm256_add_epi8(
        _mm256_permute2x128_si256(first, second, 0x21), _mm256_blend_epi32(first, second, 0xF0)
    );
    __m256i words = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
    __m256i counts = _mm256_madd_epi16(words, _mm256_set1_epi16(-1));
    __m256i *out = (__m256i *)slots;
    _mm256_storeu_si256(out, _mm256_add_epi32(_mm256_loadu_si256(out), counts));
    __m256i full = _mm256_cmpeq_epi32(counts, _mm256_set1_epi32(WINDOW));
    return !_mm256_movemask_ps(_mm256_or_ps(equal, _mm256_castsi256_ps(full)));
}

#else

#define WINDOW_TESTS(type, suffix)                                               \
    static inline unsigned below_##suffix(const type *window, type value) {      \
        unsigned bits = 0;                                                       \
        for (int j = 0; j < WINDOW; j++) bits |= -(window[j] < value) & BIT[j];  \
        return bits;                                                             \
    }                                                                            \
    static inline unsigned equal_##suffix(const type *window, type value) {      \
        unsigned bits = 0;                                                       \
        for (int j = 0; j < WINDOW; j++) bits |= -(window[j] == value) & BIT[j]; \
        return bits;                                                             \
    }                                                                            \
    static inline unsigned repeated_##suffix(const type *window) {               \
        unsigned bits = 0;                                                       \
        for (int j = 0; j < WINDOW; j++)                                         \
            bits |= (equal_##suffix(window + j + 1, window[j]) != 0) << j;       \
        return bits;                                                             \
    }

static const unsigned BIT[WINDOW] = {1, 2, 4, 8, 16, 32, 64, 128};
WINDOW_TESTS(float, f)
WINDOW_TESTS(double, d)

static inline int32_t accumulate(const int32_t *counts, int32_t *out, int32_t total) {
    for (int j = 0; j < WINDOW; j++) out[j] = total += counts[j];
    return total;
}

static inline int count_bits(unsigned byte) {
    const uint64_t of_nibbles = 0x4332322132212110u;
    return (int)((of_nibbles >> 4 * (byte & 15) & 15) + (of_nibbles >> 4 * (byte >> 4) & 15));
}

ADVANCE(float, f)
ADVANCE(double, d)
#endif
