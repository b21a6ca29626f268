/* What an x86-64 processor can run. __builtin_cpu_supports would need a library that Microsoft's
   linker is not given. */
#ifndef XMODAL_X86_H
#define XMODAL_X86_H
#include <stdint.h>

typedef struct {
    uint32_t a, b, c, d;
} Cpuid;

static inline Cpuid cpuid_leaf(uint32_t leaf) {
    Cpuid r;
    __asm__ volatile("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(0));
    return r;
}

static inline int has_bits(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

/* A bit for each kind of register that the operating system saves. It needs OSXSAVE. */
static inline uint32_t saved_registers(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static inline int has_avx2(void) {
    const uint32_t fma = 1u << 12, osxsave = 1u << 27, avx = 1u << 28, f16c = 1u << 29;
    const uint32_t avx2 = 1u << 5, xmm_and_ymm = 0x06;
    return cpuid_leaf(0).a >= 7 && has_bits(cpuid_leaf(1).c, fma | osxsave | avx | f16c) &&
           has_bits(cpuid_leaf(7).b, avx2) && has_bits(saved_registers(), xmm_and_ymm);
}

static inline int has_avx512(void) {
    const uint32_t f = 1u << 16, dq = 1u << 17, bw = 1u << 30, vl = 1u << 31;
    const uint32_t masks_and_zmm = 0xE0;
    return has_avx2() && has_bits(cpuid_leaf(7).b, f | dq | bw | vl) &&
           has_bits(saved_registers(), masks_and_zmm);
}

/* Asked only once: in a virtual machine, cpuid takes many microseconds. */
static inline int has_vnni(void) {
    static int answer = -1;
    if (answer < 0) answer = has_avx512() && has_bits(cpuid_leaf(7).c, 1u << 11);
    return answer;
}
#endif
