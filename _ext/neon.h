/* What the kernels for 64-bit Arm share. NEON is defined in the build that uses them. */
#ifndef XMODAL_NEON_H
#define XMODAL_NEON_H
#include "compiler.h"

#if defined(XMODAL_NEON) && defined(__aarch64__)
#define NEON 1
#include <arm_neon.h>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

/* Whether the processor has the dot-product instructions. Asked once, as the module loads. */
static int has_dot_product;

__attribute__((constructor)) static void detect_dot_product(void) {
#if defined(__APPLE__)
    size_t size = sizeof has_dot_product;
    sysctlbyname("hw.optional.arm.FEAT_DotProd", &has_dot_product, &size, NULL, 0);
#elif defined(__linux__)
    has_dot_product = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
}

#if defined(__ARM_FEATURE_DOTPROD)
#define ALLOW_DOT_PRODUCT ""
#else
#define ALLOW_DOT_PRODUCT ".arch armv8.4-a+crc\n\t" /* Clang 14 ignores it with no extension */
#endif

/* Add four products of bytes to each sum. The intrinsic would need a compiler flag, with which the
 * rest of the module might not run on processors that lack the instruction. */
INLINE int32x4_t add_dot_products(int32x4_t sums, int8x16_t a, int8x16_t b) {
    __asm__(ALLOW_DOT_PRODUCT "sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}

/* Each byte, less 128. */
INLINE int8x16_t less_128(uint8x16_t bytes) {
    return vreinterpretq_s8_u8(veorq_u8(bytes, vdupq_n_u8(128)));
}

/* A line's words, four at a time. Each of its halves may be a bfloat16. */
INLINE uint32x4_t four_words(const uint8_t *line, int part) {
    return vreinterpretq_u32_u8(vld1q_u8(line + 16 * part));
}
INLINE float32x4_t upper_halves(uint32x4_t words) {
    return vreinterpretq_f32_u32(vandq_u32(words, vdupq_n_u32(0xFFFF0000u)));
}
INLINE float32x4_t lower_halves(uint32x4_t words) {
    return vreinterpretq_f32_u32(vshlq_n_u32(words, 16));
}

/* The results of eight comparisons, in one register. */
INLINE uint16x8_t joined(uint32x4_t first, uint32x4_t second) {
    return vuzp1q_u16(vreinterpretq_u16_u32(first), vreinterpretq_u16_u32(second));
}

/* A bit for each of sixteen comparisons. */
INLINE unsigned sixteen_bits(const uint32x4_t *truths) {
    const uint16x8_t places = {1, 2, 4, 8, 16, 32, 64, 128};
    const uint16x8_t low = vandq_u16(joined(truths[0], truths[1]), places);
    const uint16x8_t high = vandq_u16(joined(truths[2], truths[3]), places);
    return vaddvq_u16(vsliq_n_u16(low, high, 8));
}

#else
#define has_dot_product 0
#endif
#endif
