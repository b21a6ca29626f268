/* The kernels are GNU C, for GCC and Clang. On Windows that is clang-cl, which has the same
   extensions but does not define __GNUC__. There a `long` has 32 bits. */
#ifndef XMODAL_COMPILER_H
#define XMODAL_COMPILER_H
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX2__)
#include <immintrin.h>

#include "x86.h"
#endif

#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline))
/* Given a count, Clang unrolls a loop before inlining shows its length, and keeps sums in memory. */
#if defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 12")
#endif
#define LOWEST_BIT __builtin_ctz
#define PREFETCH(address) __builtin_prefetch(address)

/* The bytes in a cache line. */
#define LINE 64

/* A bfloat16 is the upper half of a float. */
INLINE float from_bfloat16(uint32_t half) {
    float value;
    half <<= 16;
    memcpy(&value, &half, 4);
    return value;
}
#endif
