"""Which instruction sets the CPU and the operating system support."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #include "x86.h"
    #define HAS_AVX2 has_avx2()
    #define HAS_AVX512 has_avx512()
    #else
    #define HAS_AVX2 0
    #define HAS_AVX512 0
    #endif
    #if defined(__aarch64__)
    #define HAS_NEON 1
    #else
    #define HAS_NEON 0
    #endif
    """
    const bint HAS_AVX2
    const bint HAS_AVX512
    const bint HAS_NEON


def instruction_sets():
    """The names of the kernel variants that can run here, narrowest first."""
    supported = {"portable": True, "avx2": HAS_AVX2, "avx512": HAS_AVX512, "neon": HAS_NEON}
    return [name for name in supported if supported[name]]
