/* What GCC, Clang and MSVC spell differently. */
#ifndef XMODAL_COMPILER_H
#define XMODAL_COMPILER_H
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#if defined(__GNUC__)
#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline))
#define UNROLLED _Pragma("GCC unroll 12")
#define LOWEST_BIT __builtin_ctz
#define PREFETCH(address) __builtin_prefetch(address)
#else
#include <intrin.h>
#define INLINE static __forceinline
#define APART static __declspec(noinline)
#define UNROLLED
INLINE int LOWEST_BIT(unsigned bits) {
    unsigned long at;
    _BitScanForward(&at, bits);
    return at;
}
#if defined(_M_X64)
#define PREFETCH(address) _mm_prefetch((const char *)(address), _MM_HINT_T0)
#else
#define PREFETCH(address) ((void)0)
#endif
#endif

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
