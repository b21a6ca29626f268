# Exponentials without branches or calls, so that loops over them vectorise.

from cython cimport floating
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy


cdef inline floating exp(floating x) noexcept nogil:
    """exp(x) for x ≤ 80. Below −80 it is exp(−80), which is never a subnormal number."""
    cdef floating scale, lowest = -80.0
    cdef floating rest = _split(x if x > lowest else lowest, &scale)
    return scale * rest + scale


cdef inline floating expm1(floating x) noexcept nogil:
    """exp(x) − 1 for x ≤ 0."""
    cdef floating scale, rest, zero = 0.0, one = 1.0
    cdef floating lowest = -20.0 if floating is float else -40.0
    x = x if x > lowest else lowest
    rest = _split(x if x < zero else zero, &scale)
    return scale * rest + (scale - one)


cdef inline floating _split(floating x, floating* scale) noexcept nogil:
    """With x = k ln 2 + r, set `scale` to 2ᵏ and return exp(r) − 1."""
    if floating is float:
        return _split_float(x, scale)
    else:
        return _split_double(x, scale)


cdef inline double _split_double(double x, double* scale) noexcept nogil:
    cdef double shifted, k, r, p
    cdef int64_t bits
    # Adding 1.5 × 2⁵² leaves k = round(x / ln 2) in the low bits.
    shifted = x * 1.4426950408889634 + 6755399441055744.0
    k = shifted - 6755399441055744.0
    r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    p = 1.0 / 479001600.0 + r * (1.0 / 6227020800.0)
    p = 1.0 / 362880.0 + r * (1.0 / 3628800.0 + r * (1.0 / 39916800.0 + r * p))
    p = 1.0 / 720.0 + r * (1.0 / 5040.0 + r * (1.0 / 40320.0 + r * p))
    p = 0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * p)))
    memcpy(&bits, &shifted, 8)
    bits = ((bits + 1023) & 2047) << 52
    memcpy(scale, &bits, 8)
    return r + r * r * p


cdef inline float _split_float(float x, float* scale) noexcept nogil:
    cdef float shifted, k, r, p, rounder = 12582912.0
    cdef int32_t bits
    shifted = x * <float> 1.4426950408889634 + rounder
    k = shifted - rounder
    r = (x - k * <float> 0.693359375) + k * <float> 2.12194440e-4
    p = <float> (1.0 / 120.0) + r * (<float> (1.0 / 720.0) + r * <float> (1.0 / 5040.0))
    p = <float> 0.5 + r * (<float> (1.0 / 6.0) + r * (<float> (1.0 / 24.0) + r * p))
    memcpy(&bits, &shifted, 4)
    bits = ((bits + 127) & 255) << 23
    memcpy(scale, &bits, 4)
    return r + r * r * p
