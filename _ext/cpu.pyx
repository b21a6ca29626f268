"""Which instruction sets the CPU and the operating system support."""

cdef extern from *:
    """
    #if defined(_M_X64)
    #include <windows.h>
    /* PF_AVX2_INSTRUCTIONS_AVAILABLE and PF_AVX512F_INSTRUCTIONS_AVAILABLE */
    #define HAS_AVX2 IsProcessorFeaturePresent(40)
    #define HAS_AVX512 IsProcessorFeaturePresent(41)
    #elif defined(__x86_64__)
    #define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #define HAS_AVX512 (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") \
        && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
    #else
    #define HAS_AVX2 0
    #define HAS_AVX512 0
    #endif
    """
    const bint HAS_AVX2
    const bint HAS_AVX512


def instruction_sets():
    """The names of the kernel variants that can run here, narrowest first."""
    supported = {"portable": True, "avx2": HAS_AVX2, "avx512": HAS_AVX512}
    return [name for name in supported if supported[name]]
