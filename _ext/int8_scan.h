/* Products of one panel of int8 gallery rows with a few queries, and the test of their bounds.
 *
 * A panel holds PANEL items as lines of 64 bytes, four bytes an item. Its first `steps` lines have
 * four columns each, as code + 128. Three lines of terms follow.
 *
 * x86 multiplies bytes into 16-bit lanes, two to an item. Widening every product would halve the
 * speed, so a lane sums a whole chunk of lines first. Those sums wrap, which is harmless as long as
 * the true total fits, and `int8_scan.pyx` scales the codes so that it does. With VNNI, one instruction
 * multiplies and widens. Arm is alike, with and without its dot-product instructions.
 */
#include "compiler.h"
#include "neon.h"

#define PANEL 16
#define ALL 0xFFFFu
#define STREAMS 6

/* The lines of terms: a scale and a slack as the upper halves of two floats, then two floats. */
enum { SCALE_AND_SLACK, ALONG, OFFSET, N_TERMS };

typedef struct {
    const int8_t *codes;
    /* What undoes the 128: for the two lanes of each chunk, and in all. */
    const int16_t *undo;
    int32_t undo_all;
    float scale, slack, along;
} RoundedQuery;

typedef struct {
    ptrdiff_t steps, chunk;
    const uint8_t *panels;
    /* A bit for each item, or NULL. */
    const uint16_t *allowed;
    const RoundedQuery *rounded;
    const float *limits;
    /* The survivors: (query, item), (lower bound, estimate), and their number. */
    uint32_t *pairs;
    float *bounds;
    ptrdiff_t count;
} ScanState;

INLINE void keep(
    ScanState *state, uint32_t query, ptrdiff_t at, unsigned items, const float *lowers,
    const float *estimates
) {
    if (state->allowed) items &= state->allowed[at];
    for (; items; items &= items - 1) {
        ptrdiff_t j = LOWEST_BIT(items), to = 2 * state->count++;
        state->pairs[to] = query, state->pairs[to + 1] = (uint32_t)(PANEL * at + j);
        state->bounds[to] = lowers[j], state->bounds[to + 1] = estimates[j];
    }
}

/* Both functions keep the pairs whose lower bound is below the query's limit.
 *
 * scan_panel:   n queries, and the `wanted` items of the panel `at`.
 * scan_streams: one query, and STREAMS × gap panels. One query is bound by memory, which on x86
 *               delivers nearly half as much again when it is read in several places at once.
 */

#if defined(__AVX2__)
#define VECTORISED 1

#if defined(__AVX512BW__)
#define WIDE 16
#define V(name) _mm512_##name
#define BITS(name) _mm512_##name##_si512
#define AS_FLOATS _mm512_castsi512_ps
#define AS_INTS _mm512_castps_si512
#define BELOW(a, b) _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ)
typedef __m512i Ints;
typedef __m512 Floats;
#else
#define WIDE 8
#define V(name) _mm256_##name
#define BITS(name) _mm256_##name##_si256
#define AS_FLOATS _mm256_castsi256_ps
#define AS_INTS _mm256_castps_si256
#define BELOW(a, b) _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LT_OQ))
typedef __m256i Ints;
typedef __m256 Floats;
#endif

/* The registers in a line, and the queries whose sums then fill twelve. */
#define PARTS (PANEL / WIDE)
#define GROUP (12 / PARTS)

INLINE Ints add_products(Ints sums, Ints items, Ints query) {
#if WIDE == 8 || defined(__AVX512F__)
    /* Given intrinsics, GCC reorders them until it runs out of registers, and copies each sum. */
    Ints products;
    __asm__("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
            : "+v"(sums), "=&v"(products) : "v"(items), "v"(query));
    return sums;
#else
    return V(add_epi16)(sums, V(maddubs_epi16)(items, query));
#endif
}

#if WIDE == 16
#ifndef HAS_VNNI
#define HAS_VNNI has_vnni()
#endif
INLINE Ints add_widened(Ints sums, Ints items, Ints query) {
#if defined(__AVX512F__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(items), "v"(query));
    return sums;
#else /* emulated */
    return _mm512_dpbusd_epi32(sums, items, query);
#endif
}
#else
#define HAS_VNNI 0
#define add_widened(sums, items, query) (sums)
#endif

INLINE Ints line_part(const uint8_t *panel, ptrdiff_t line, int part) {
    return BITS(loadu)((const Ints *)(panel + LINE * line) + part);
}

INLINE Ints repeated(const void *four_bytes) {
    float word;  /* as a float, this is a load and nothing else */
    memcpy(&word, four_bytes, 4);
    return AS_INTS(V(set1_ps)(word));
}

/* Slot i of n is query i and the one panel or, if `spread`, the one query and panel i × gap. */
#define QUERY(i) queries[spread ? 0 : (i)]
#define SHIFT(i) (spread ? (i) * gap : 0)

INLINE void scan_slots(
    const int n, const int spread, const int vnni, ptrdiff_t gap, ScanState *state, ptrdiff_t at,
    unsigned wanted, const uint32_t *queries
) {
    const ptrdiff_t steps = state->steps, size = LINE * (steps + N_TERMS);
    const uint8_t *panel = state->panels + size * at;
    volatile Ints totals[GROUP][PARTS]; /* in memory, to leave the registers to the sums */
    const int8_t *codes[GROUP];
    UNROLLED for (int i = 0; i < n; i++) {
        codes[i] = state->rounded[QUERY(i)].codes;
        UNROLLED for (int p = 0; p < PARTS; p++) totals[i][p] = BITS(setzero)();
    }
    for (ptrdiff_t step = 0, chunk = 0; step < steps; chunk++) {
        ptrdiff_t stop = !vnni && step + state->chunk < steps ? step + state->chunk : steps;
        Ints sums[GROUP][PARTS];
        UNROLLED for (int i = 0; i < n; i++) {
            const RoundedQuery *one = state->rounded + QUERY(i);
            Ints undo = vnni ? V(set1_epi32)(one->undo_all) : repeated(one->undo + 2 * chunk);
            UNROLLED for (int p = 0; p < PARTS; p++) sums[i][p] = undo;
        }
        do {
            UNROLLED for (int i = 0; i < n; i++) {
                Ints query = repeated(codes[i] + 4 * step);
                UNROLLED for (int p = 0; p < PARTS; p++) {
                    Ints items = line_part(panel + size * SHIFT(i), step, p);
                    sums[i][p] = vnni ? add_widened(sums[i][p], items, query)
                                      : add_products(sums[i][p], items, query);
                }
            }
        } while (++step < stop);
        UNROLLED for (int i = 0; i < n; i++) {
            UNROLLED for (int p = 0; p < PARTS; p++) {
                Ints wide = vnni ? sums[i][p] : V(madd_epi16)(sums[i][p], V(set1_epi16)(1));
                totals[i][p] = V(add_epi32)(totals[i][p], wide);
            }
        }
    }

    float lowers[GROUP][PANEL], estimates[GROUP][PANEL];
    unsigned hopeful[GROUP], any = 0;
    UNROLLED for (int i = 0; i < n; i++) {
        const RoundedQuery *one = state->rounded + QUERY(i);
        const uint8_t *terms = panel + size * SHIFT(i) + LINE * steps;
        hopeful[i] = 0;
        UNROLLED for (int p = 0; p < PARTS; p++) {
            Ints both = line_part(terms, SCALE_AND_SLACK, p);
            Floats scale = AS_FLOATS(BITS(and)(both, V(set1_epi32)(-65536)));
            Floats slack = AS_FLOATS(V(slli_epi32)(both, 16));
            Floats along = AS_FLOATS(line_part(terms, ALONG, p));
            Floats estimate = AS_FLOATS(line_part(terms, OFFSET, p));
            Floats product = V(mul_ps)(V(cvtepi32_ps)(totals[i][p]), scale);
            estimate = V(fnmadd_ps)(along, V(set1_ps)(one->along), estimate);
            estimate = V(fnmadd_ps)(product, V(set1_ps)(one->scale), estimate);
            Floats lower = V(fnmadd_ps)(slack, V(set1_ps)(one->slack), estimate);
            unsigned below = BELOW(lower, V(set1_ps)(state->limits[QUERY(i)]));
            if (!below) continue;
            V(storeu_ps)(lowers[i] + WIDE * p, lower);
            V(storeu_ps)(estimates[i] + WIDE * p, estimate);
            hopeful[i] |= below << WIDE * p, any = 1;
        }
    }
    for (int i = 0; any && i < n; i++)
        keep(state, QUERY(i), at + SHIFT(i), hopeful[i] & wanted, lowers[i], estimates[i]);
}

/* One query in streams `gap` apart, and then n queries. A caller wants only one of the two. */
INLINE void scan_any(
    const int vnni, ptrdiff_t gap, ScanState *state, ptrdiff_t at, unsigned wanted,
    const uint32_t *queries, ptrdiff_t n
) {
    for (ptrdiff_t i = 0; i < gap; i++)
        scan_slots(STREAMS, 1, vnni, gap, state, at + i, ALL, queries);
    for (; n >= GROUP; n -= GROUP, queries += GROUP)
        scan_slots(GROUP, 0, vnni, 0, state, at, wanted, queries);
    for (; n >= 3; n -= 3, queries += 3) scan_slots(3, 0, vnni, 0, state, at, wanted, queries);
    for (; n >= 1; n -= 1, queries += 1) scan_slots(1, 0, vnni, 0, state, at, wanted, queries);
}

APART void scan_with_vnni(
    ptrdiff_t gap, ScanState *state, ptrdiff_t at, unsigned wanted, const uint32_t *queries, ptrdiff_t n
) {
    scan_any(1, gap, state, at, wanted, queries, n);
}

APART void scan_panel(
    ScanState *state, ptrdiff_t at, unsigned wanted, const uint32_t *queries, ptrdiff_t n
) {
    if (HAS_VNNI) scan_with_vnni(0, state, at, wanted, queries, n);
    else scan_any(0, 0, state, at, wanted, queries, n);
}

APART void scan_streams(ScanState *state, ptrdiff_t at, ptrdiff_t gap, const uint32_t *query) {
    if (HAS_VNNI) scan_with_vnni(gap, state, at, ALL, query, 0);
    else scan_any(0, gap, state, at, ALL, query, 0);
}

#elif defined(NEON)
#define VECTORISED 1

/* The registers in a line, and the queries whose sums then fill sixteen, with dot products. */
#define PARTS 4
#define GROUP 4

INLINE int8x16_t line_part(const uint8_t *panel, ptrdiff_t line, int part) {
    return less_128(vld1q_u8(panel + LINE * line + 16 * part));
}

INLINE int8x16_t repeated(const int8_t *four_bytes) {
    int32_t word;
    memcpy(&word, four_bytes, 4);
    return vreinterpretq_s8_s32(vdupq_n_s32(word));
}

/* Without dot products, a 16-bit lane sums one of an item's four columns through a chunk. */
INLINE void add_chunk(
    const int n, const uint8_t *panel, const int8_t *const *codes, ptrdiff_t step, ptrdiff_t stop,
    int32x4_t totals[][PARTS]
) {
    int16x8_t low[GROUP / 2][PARTS], high[GROUP / 2][PARTS];
    UNROLLED for (int i = 0; i < n; i++) {
        UNROLLED for (int p = 0; p < PARTS; p++) low[i][p] = high[i][p] = vdupq_n_s16(0);
    }
    do {
        UNROLLED for (int i = 0; i < n; i++) {
            const int8x16_t query = repeated(codes[i] + 4 * step);
            UNROLLED for (int p = 0; p < PARTS; p++) {
                const int8x16_t items = line_part(panel, step, p);
                low[i][p] = vmlal_s8(low[i][p], vget_low_s8(items), vget_low_s8(query));
                high[i][p] = vmlal_high_s8(high[i][p], items, query);
            }
        }
    } while (++step < stop);
    UNROLLED for (int i = 0; i < n; i++) {
        UNROLLED for (int p = 0; p < PARTS; p++)
            totals[i][p] = vpadalq_s16(totals[i][p], vpaddq_s16(low[i][p], high[i][p]));
    }
}

INLINE void test_bounds(
    ScanState *state, ptrdiff_t at, unsigned wanted, uint32_t query, const int32x4_t *totals
) {
    const uint8_t *terms = state->panels + LINE * ((state->steps + N_TERMS) * at + state->steps);
    const RoundedQuery *one = state->rounded + query;
    float lowers[PANEL], estimates[PANEL];
    uint32x4_t below[PARTS];
    UNROLLED for (int p = 0; p < PARTS; p++) {
        const uint32x4_t both = four_words(terms + LINE * SCALE_AND_SLACK, p);
        const float32x4_t along = vreinterpretq_f32_u32(four_words(terms + LINE * ALONG, p));
        const float32x4_t product = vmulq_f32(vcvtq_f32_s32(totals[p]), upper_halves(both));
        float32x4_t estimate = vreinterpretq_f32_u32(four_words(terms + LINE * OFFSET, p));
        estimate = vfmsq_n_f32(estimate, along, one->along);
        estimate = vfmsq_n_f32(estimate, product, one->scale);
        const float32x4_t lower = vfmsq_n_f32(estimate, lower_halves(both), one->slack);
        below[p] = vcltq_f32(lower, vdupq_n_f32(state->limits[query]));
        vst1q_f32(lowers + 4 * p, lower);
        vst1q_f32(estimates + 4 * p, estimate);
    }
    const unsigned hopeful = sixteen_bits(below) & wanted;
    if (hopeful) keep(state, query, at, hopeful, lowers, estimates);
}

INLINE void scan_group(
    const int n, const int dot, ScanState *state, ptrdiff_t at, unsigned wanted,
    const uint32_t *queries
) {
    const ptrdiff_t steps = state->steps, chunk = state->chunk;
    const uint8_t *panel = state->panels + LINE * (steps + N_TERMS) * at;
    const int8_t *codes[GROUP];
    int32x4_t totals[GROUP][PARTS];
    UNROLLED for (int i = 0; i < n; i++) {
        codes[i] = state->rounded[queries[i]].codes;
        UNROLLED for (int p = 0; p < PARTS; p++) totals[i][p] = vdupq_n_s32(0);
    }
    for (ptrdiff_t step = 0; !dot && step < steps; step += chunk)
        add_chunk(n, panel, codes, step, step + chunk < steps ? step + chunk : steps, totals);
    for (ptrdiff_t step = 0; dot && step < steps; step++) {
        UNROLLED for (int i = 0; i < n; i++) {
            const int8x16_t query = repeated(codes[i] + 4 * step);
            UNROLLED for (int p = 0; p < PARTS; p++)
                totals[i][p] = add_dot_products(totals[i][p], line_part(panel, step, p), query);
        }
    }
    UNROLLED for (int i = 0; i < n; i++) test_bounds(state, at, wanted, queries[i], totals[i]);
}

INLINE void scan_groups(
    const int dot, ScanState *state, ptrdiff_t at, unsigned wanted, const uint32_t *queries,
    ptrdiff_t n
) {
    const int group = dot ? GROUP : GROUP / 2;
    for (; n >= group; n -= group, queries += group)
        scan_group(group, dot, state, at, wanted, queries);
    for (; n >= 1; n -= 1, queries += 1) scan_group(1, dot, state, at, wanted, queries);
}

APART void scan_with_dot_products(
    ScanState *state, ptrdiff_t at, unsigned wanted, const uint32_t *queries, ptrdiff_t n
) {
    scan_groups(1, state, at, wanted, queries, n);
}

APART void scan_panel(
    ScanState *state, ptrdiff_t at, unsigned wanted, const uint32_t *queries, ptrdiff_t n
) {
    if (has_dot_product) scan_with_dot_products(state, at, wanted, queries, n);
    else scan_groups(0, state, at, wanted, queries, n);
}

#else
#define VECTORISED 0

static void scan_panel(
    ScanState *state, ptrdiff_t at, unsigned wanted, const uint32_t *queries, ptrdiff_t n
) {
    const uint8_t *panel = state->panels + LINE * (state->steps + N_TERMS) * at;
    uint32_t both[PANEL];
    float along[PANEL], offset[PANEL], lowers[PANEL], estimates[PANEL];
    memcpy(both, panel + LINE * (state->steps + SCALE_AND_SLACK), LINE);
    memcpy(along, panel + LINE * (state->steps + ALONG), LINE);
    memcpy(offset, panel + LINE * (state->steps + OFFSET), LINE);
    for (ptrdiff_t i = 0; i < n; i++) {
        const RoundedQuery *one = state->rounded + queries[i];
        int32_t sums[LINE] = {0};
        unsigned hopeful = 0;
        for (ptrdiff_t step = 0; step < state->steps; step++) {
            int8_t query[LINE];
            for (int j = 0; j < PANEL; j++) memcpy(query + 4 * j, one->codes + 4 * step, 4);
            for (int b = 0; b < LINE; b++)
                sums[b] += (int16_t)((panel[LINE * step + b] - 128) * query[b]);
        }
        for (int j = 0; j < PANEL; j++) {
            int32_t total = sums[4 * j] + sums[4 * j + 1] + sums[4 * j + 2] + sums[4 * j + 3];
            float product = total * from_bfloat16(both[j] >> 16);
            estimates[j] = offset[j] - along[j] * one->along - product * one->scale;
            lowers[j] = estimates[j] - from_bfloat16(both[j]) * one->slack;
            hopeful |= (unsigned)(lowers[j] < state->limits[queries[i]]) << j;
        }
        keep(state, queries[i], at, hopeful & wanted, lowers, estimates);
    }
}
#endif

#if !defined(__AVX2__)
static void scan_streams(ScanState *state, ptrdiff_t at, ptrdiff_t gap, const uint32_t *query) {
    for (ptrdiff_t i = 0; i < STREAMS * gap; i++) scan_panel(state, at + i, ALL, query, 1);
}
#endif
