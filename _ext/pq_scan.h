/* Scanning 4-bit product codes with look-up tables that fit a vector register ("fast scan").
 *
 * A block holds BLOCK items. Its first n_bytes rows have one byte of each item's code, and so two
 * subspaces. A line of words follows, with each item's scale (the upper half, as bfloat16) and
 * stretch (the lower half), and then a line of float biases. A place with no item has a NaN bias.
 * A bias's lowest byte is also the item's error: four bits of exponent and four of fraction.
 *
 * `tables` has 16 bytes for the low half of each byte of the code, and then for each high half.
 * n_bytes is a multiple of 8. The four entries for the bytes j and j + 4 of such a group are added
 * in 8 bits, so their sum must be at most 255.
 */
#include "compiler.h"
#include "neon.h"

#define BLOCK 16
#define TERM_BYTES 8
/* How many blocks ahead a scan asks for memory. */
#define AHEAD 2
/* And how many bytes ahead a matrix product does. */
#define PRODUCTS_AHEAD 4096
/* The bits of the float 2^-8, which an error of 0 stands for. */
#define LEAST_ERROR 0x3B800000

/* For one query and one inverted list, an item's
 *
 *     estimate = centroid × (1 + stretch) + along × bias + scale × (base + step × sum of entries),
 *     bound    = estimate + scale × (error × margin + noise) + slack.
 */
typedef struct {
    float centroid, along, base, step, margin, noise, slack;
} Terms;

typedef struct {
    float estimate, bound;
    const uint32_t *row;
} Candidate;

#if defined(__AVX2__)

#if defined(__AVX512BW__)
#define V(name) _mm512_##name
#define BITS(name) _mm512_##name##_si512
#define HALVES_ADDED(v) _mm256_add_epi16(_mm512_castsi512_si256(v), _mm512_extracti64x4_epi64(v, 1))
typedef __m512i Bytes;
#else
#define V(name) _mm256_##name
#define BITS(name) _mm256_##name##_si256
#define HALVES_ADDED(v) (v)
typedef __m256i Bytes;
#endif

INLINE Bytes looked_up(const uint8_t *codes, const uint8_t *low, const uint8_t *high) {
    const Bytes both = BITS(loadu)((const Bytes *)codes), nibble = V(set1_epi8)(15);
    return V(add_epi8)(
        V(shuffle_epi8)(BITS(loadu)((const Bytes *)low), BITS(and)(both, nibble)),
        V(shuffle_epi8)(BITS(loadu)((const Bytes *)high), BITS(and)(V(srli_epi16)(both, 4), nibble))
    );
}

INLINE __m128i lanes_added(Bytes sums) {
    const __m256i two = HALVES_ADDED(sums);
    return _mm_add_epi16(_mm256_castsi256_si128(two), _mm256_extracti128_si256(two, 1));
}

/* Returns a bit for each item whose bound reaches the limit, and writes at least those items'
 * estimates and bounds. The block `later` is fetched meanwhile. */
INLINE unsigned scan_block(
    const uint8_t *block, const uint8_t *later, ptrdiff_t n_bytes, const uint8_t *tables,
    const Terms *terms, float limit, float *estimates, float *bounds
) {
    const ptrdiff_t size = BLOCK * n_bytes;
    const uint8_t *high = tables + size;
    /* A 16-bit lane has two items. `mixed` sums the even one plus 256 times the odd one. */
    Bytes mixed = BITS(setzero)(), odd = mixed;
    for (ptrdiff_t group = 0; group < size; group += 2 * LINE) {
        PREFETCH(later + group);
        PREFETCH(later + group + LINE);
        UNROLLED for (int part = 0; part < LINE; part += (int)sizeof(Bytes)) {
            const ptrdiff_t a = group + part, b = a + LINE;
            const Bytes four = V(add_epi8)(
                looked_up(block + a, tables + a, high + a),
                looked_up(block + b, tables + b, high + b)
            );
            mixed = V(add_epi16)(mixed, four);
            odd = V(add_epi16)(odd, V(srli_epi16)(four, 8));
        }
    }
    PREFETCH(later + size);
    PREFETCH(later + size + LINE);
    const __m128i odds = lanes_added(odd);
    const __m128i evens = _mm_sub_epi16(lanes_added(mixed), _mm_slli_epi16(odds, 8));
    const __m256 centroid = _mm256_set1_ps(terms->centroid);
    unsigned hopeful = 0;
    UNROLLED for (int half = 0; half < 2; half++) {
        const __m128i eight =
            half ? _mm_unpackhi_epi16(evens, odds) : _mm_unpacklo_epi16(evens, odds);
        const __m256 sums = _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(eight));
        const __m256i words = _mm256_loadu_si256((const __m256i *)(block + size) + half);
        const __m256 scale = _mm256_castsi256_ps(_mm256_and_si256(words, _mm256_set1_epi32(-65536)));
        const __m256 stretch = _mm256_castsi256_ps(_mm256_slli_epi32(words, 16));
        const __m256 bias = _mm256_loadu_ps((const float *)(block + size + LINE) + 8 * half);
        const __m256 product =
            _mm256_fmadd_ps(sums, _mm256_set1_ps(terms->step), _mm256_set1_ps(terms->base));
        __m256 estimate = _mm256_fmadd_ps(stretch, centroid, centroid);
        estimate = _mm256_fmadd_ps(bias, _mm256_set1_ps(terms->along), estimate);
        estimate = _mm256_fmadd_ps(scale, product, estimate);
        const __m256i byte = _mm256_slli_epi32(_mm256_castps_si256(bias), 24);
        const __m256 error = _mm256_castsi256_ps(
            _mm256_add_epi32(_mm256_srli_epi32(byte, 5), _mm256_set1_epi32(LEAST_ERROR))
        );
        const __m256 doubt =
            _mm256_fmadd_ps(error, _mm256_set1_ps(terms->margin), _mm256_set1_ps(terms->noise));
        const __m256 bound =
            _mm256_add_ps(estimate, _mm256_fmadd_ps(scale, doubt, _mm256_set1_ps(terms->slack)));
        const __m256 reaching = _mm256_cmp_ps(bound, _mm256_set1_ps(limit), _CMP_GE_OQ);
        hopeful |= (unsigned)_mm256_movemask_ps(reaching) << 8 * half;
        _mm256_storeu_ps(estimates + 8 * half, estimate);
        _mm256_storeu_ps(bounds + 8 * half, bound);
    }
    return hopeful;
}

/* The products of four rows with a vector. `wide` rows are int16, and others int8. */
INLINE void four_products(
    const int wide, const void *rows, ptrdiff_t width, const int16_t *vector, float *out
) {
    __m256i sums[4];
    UNROLLED for (int r = 0; r < 4; r++) sums[r] = _mm256_setzero_si256();
    for (ptrdiff_t i = 0; i < width; i += 16) {
        const char *later = (const char *)rows + PRODUCTS_AHEAD + (wide ? 8 : 4) * i;
        PREFETCH(later);
        if (wide) PREFETCH(later + LINE);
        const __m256i part = _mm256_loadu_si256((const __m256i *)(vector + i));
        UNROLLED for (int r = 0; r < 4; r++) {
            const ptrdiff_t at = r * width + i;
            const __m256i row = wide
                ? _mm256_loadu_si256((const __m256i *)((const int16_t *)rows + at))
                : _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)((const int8_t *)rows + at)));
            sums[r] = _mm256_add_epi32(sums[r], _mm256_madd_epi16(row, part));
        }
    }
    const __m256i all = _mm256_hadd_epi32(
        _mm256_hadd_epi32(sums[0], sums[1]), _mm256_hadd_epi32(sums[2], sums[3])
    );
    const __m128i totals =
        _mm_add_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
    _mm_storeu_ps(out, _mm_cvtepi32_ps(totals));
}

#elif defined(NEON)

INLINE uint8x16_t looked_up(const uint8_t *codes, const uint8_t *low, const uint8_t *high) {
    const uint8x16_t both = vld1q_u8(codes);
    return vaddq_u8(
        vqtbl1q_u8(vld1q_u8(low), vandq_u8(both, vdupq_n_u8(15))),
        vqtbl1q_u8(vld1q_u8(high), vshrq_n_u8(both, 4))
    );
}

INLINE unsigned scan_block(
    const uint8_t *block, const uint8_t *later, ptrdiff_t n_bytes, const uint8_t *tables,
    const Terms *terms, float limit, float *estimates, float *bounds
) {
    const uint8_t *end = block + BLOCK * n_bytes, *high = tables + BLOCK * n_bytes;
    uint16x8_t halves[2] = {vdupq_n_u16(0), vdupq_n_u16(0)};
    for (; block < end; block += 2 * LINE, later += 2 * LINE, tables += 2 * LINE, high += 2 * LINE) {
        PREFETCH(later);
        PREFETCH(later + LINE);
        UNROLLED for (int a = 0; a < LINE; a += BLOCK) {
            const int b = a + LINE;
            const uint8x16_t four = vaddq_u8(
                looked_up(block + a, tables + a, high + a),
                looked_up(block + b, tables + b, high + b)
            );
            halves[0] = vaddw_u8(halves[0], vget_low_u8(four));
            halves[1] = vaddw_high_u8(halves[1], four);
        }
    }
    PREFETCH(later);
    PREFETCH(later + LINE);
    const float32x4_t centroid = vdupq_n_f32(terms->centroid);
    uint32x4_t reaching[4];
    UNROLLED for (int part = 0; part < 4; part++) {
        const uint16x8_t eight = halves[part / 2];
        const float32x4_t sums =
            vcvtq_f32_u32(part % 2 ? vmovl_high_u16(eight) : vmovl_u16(vget_low_u16(eight)));
        const uint32x4_t words = four_words(end, part), bias = four_words(end + LINE, part);
        const float32x4_t scale = upper_halves(words);
        const float32x4_t product = vfmaq_n_f32(vdupq_n_f32(terms->base), sums, terms->step);
        float32x4_t estimate = vfmaq_f32(centroid, lower_halves(words), centroid);
        estimate = vfmaq_n_f32(estimate, vreinterpretq_f32_u32(bias), terms->along);
        estimate = vfmaq_f32(estimate, scale, product);
        const float32x4_t error =
            vreinterpretq_f32_u32(vsraq_n_u32(vdupq_n_u32(LEAST_ERROR), vshlq_n_u32(bias, 24), 5));
        const float32x4_t doubt = vfmaq_n_f32(vdupq_n_f32(terms->noise), error, terms->margin);
        const float32x4_t bound =
            vaddq_f32(estimate, vfmaq_f32(vdupq_n_f32(terms->slack), scale, doubt));
        reaching[part] = vcgeq_f32(bound, vdupq_n_f32(limit));
        vst1q_f32(estimates + 4 * part, estimate);
        vst1q_f32(bounds + 4 * part, bound);
    }
    return sixteen_bits(reaching);
}

INLINE void store_totals(const int32x4_t *sums, float *out) {
    const int32x4_t totals = vpaddq_s32(vpaddq_s32(sums[0], sums[1]), vpaddq_s32(sums[2], sums[3]));
    vst1q_f32(out, vcvtq_f32_s32(totals));
}

INLINE void four_products(
    const int wide, const void *rows, ptrdiff_t width, const int16_t *vector, float *out
) {
    int32x4_t low[4], high[4];
    UNROLLED for (int r = 0; r < 4; r++) low[r] = high[r] = vdupq_n_s32(0);
    for (ptrdiff_t i = 0; i < width; i += 8) {
        const int16x8_t part = vld1q_s16(vector + i);
        UNROLLED for (int r = 0; r < 4; r++) {
            const ptrdiff_t at = r * width + i;
            const int16x8_t row = wide ? vld1q_s16((const int16_t *)rows + at)
                                       : vmovl_s8(vld1_s8((const int8_t *)rows + at));
            low[r] = vmlal_s16(low[r], vget_low_s16(row), vget_low_s16(part));
            high[r] = vmlal_high_s16(high[r], row, part);
        }
    }
    UNROLLED for (int r = 0; r < 4; r++) low[r] = vaddq_s32(low[r], high[r]);
    store_totals(low, out);
}

/* Dot products take signed bytes. An int16 is 256 × its upper byte + (its lower byte − 128) + 128. */
APART void int8_dot_products(
    const int8_t *rows, ptrdiff_t n_rows, ptrdiff_t width, const int16_t *vector, float *out
) {
    for (ptrdiff_t first = 0; first < n_rows; first += 4, rows += 4 * width) {
        int32x4_t uppers[4], lowers[4], ones[4];
        UNROLLED for (int r = 0; r < 4; r++) uppers[r] = lowers[r] = ones[r] = vdupq_n_s32(0);
        for (ptrdiff_t i = 0; i < width; i += 16) {
            const uint8x16x2_t bytes = vld2q_u8((const uint8_t *)(vector + i));
            UNROLLED for (int r = 0; r < 4; r++) {
                const int8x16_t row = vld1q_s8(rows + r * width + i);
                uppers[r] = add_dot_products(uppers[r], row, vreinterpretq_s8_u8(bytes.val[1]));
                lowers[r] = add_dot_products(lowers[r], row, less_128(bytes.val[0]));
                ones[r] = add_dot_products(ones[r], row, vdupq_n_s8(1));
            }
        }
        UNROLLED for (int r = 0; r < 4; r++)
            lowers[r] = vmlaq_n_s32(vmlaq_n_s32(lowers[r], uppers[r], 256), ones[r], 128);
        store_totals(lowers, out + first);
    }
}

#else

INLINE unsigned scan_block(
    const uint8_t *block, const uint8_t *later, ptrdiff_t n_bytes, const uint8_t *tables,
    const Terms *terms, float limit, float *estimates, float *bounds
) {
    const ptrdiff_t size = BLOCK * n_bytes;
    uint32_t sums[BLOCK], words[BLOCK], errors[BLOCK];
    float biases[BLOCK];
    unsigned hopeful = 0;
    for (ptrdiff_t at = 0; at < size + 2 * LINE; at += LINE) PREFETCH(later + at);
    for (int first = 0; first < BLOCK; first += 4) {
        uint32_t four[4] = {0, 0, 0, 0};
        for (ptrdiff_t at = 0; at < size; at += BLOCK) {
            UNROLLED for (int j = 0; j < 4; j++) {
                const uint8_t both = block[at + first + j];
                four[j] += tables[at + (both & 15)] + tables[size + at + (both >> 4)];
            }
        }
        memcpy(sums + first, four, sizeof four);
    }
    memcpy(words, block + size, LINE);
    memcpy(biases, block + size + LINE, LINE);
    memcpy(errors, biases, LINE);
    for (int j = 0; j < BLOCK; j++) {
        const float scale = from_bfloat16(words[j] >> 16);
        estimates[j] = terms->centroid + terms->centroid * from_bfloat16(words[j])
            + terms->along * biases[j] + scale * (terms->base + terms->step * (float)sums[j]);
        const float error = from_bfloat16((LEAST_ERROR >> 16) + ((errors[j] & 255) << 3));
        bounds[j] = estimates[j] + (scale * (error * terms->margin + terms->noise) + terms->slack);
        hopeful |= (unsigned)(bounds[j] >= limit) << j;
    }
    return hopeful;
}

INLINE void four_products(
    const int wide, const void *rows, ptrdiff_t width, const int16_t *vector, float *out
) {
    for (int r = 0; r < 4; r++) {
        uint32_t sum = 0;
        for (ptrdiff_t i = 0, at = r * width; i < width; i++, at++) {
            const int16_t value = wide ? ((const int16_t *)rows)[at] : ((const int8_t *)rows)[at];
            sum += (uint32_t)(value * vector[i]);
        }
        out[r] = (float)(int32_t)sum;
    }
}
#endif

/* Append the items of some blocks whose bounds reach the limit, and return their number. `rows`
 * has the blocks' row numbers. The scan is expected to go on at `next`. */
APART ptrdiff_t scan_blocks(
    const uint8_t *blocks, ptrdiff_t n_blocks, const uint32_t *rows, const uint8_t *next,
    ptrdiff_t n_bytes, const uint8_t *tables, const Terms *given, float limit, Candidate *out
) {
    const ptrdiff_t size = BLOCK * (n_bytes + TERM_BYTES);
    const Terms terms = *given;
    float estimates[BLOCK], bounds[BLOCK];
    ptrdiff_t count = 0;
    for (ptrdiff_t b = 0; b < n_blocks; b++) {
        const ptrdiff_t beyond = b + AHEAD - n_blocks;
        const uint8_t *later = beyond < 0 ? blocks + size * (b + AHEAD) : next + size * beyond;
        unsigned hopeful =
            scan_block(blocks + size * b, later, n_bytes, tables, &terms, limit, estimates, bounds);
        for (; hopeful; hopeful &= hopeful - 1, count++) {
            const int j = LOWEST_BIT(hopeful);
            out[count].estimate = estimates[j], out[count].bound = bounds[j];
            out[count].row = rows + BLOCK * b + j;
            PREFETCH(out[count].row);
        }
    }
    return count;
}

/* A matrix times a vector. The rows are a multiple of 4, and the width one of 16. The products
 * must fit 32 bits. */
APART void int16_products(
    const int16_t *rows, ptrdiff_t n_rows, ptrdiff_t width, const int16_t *vector, float *out
) {
    for (ptrdiff_t r = 0; r < n_rows; r += 4)
        four_products(1, rows + r * width, width, vector, out + r);
}

APART void int8_products(
    const int8_t *rows, ptrdiff_t n_rows, ptrdiff_t width, const int16_t *vector, float *out
) {
#if defined(NEON)
    if (has_dot_product) {
        int8_dot_products(rows, n_rows, width, vector, out);
        return;
    }
#endif
    for (ptrdiff_t r = 0; r < n_rows; r += 4)
        four_products(0, rows + r * width, width, vector, out + r);
}
