# Linear algebra on LANES small problems at once, one in each lane of the vector registers.
#
# Entry i of lane l's vector is at [i * LANES + l], and entry (i, j) of its matrix at
# [i * stride + j * LANES + l]. Lanes never mix, and padding with zeros changes no sum.

from cython cimport floating

cdef extern from *:
    """
    /* One register of values. Left to itself, GCC keeps the sums below in memory. */
    #if defined(__AVX512F__)
    #define PACK_BYTES 64
    #elif defined(__AVX2__)
    #define PACK_BYTES 32
    #else
    #define PACK_BYTES 16
    #endif
    #define PACK __attribute__((vector_size(PACK_BYTES), aligned(4), may_alias))
    typedef float float_pack PACK;
    typedef double double_pack PACK;
    """
    ctypedef float float_pack
    ctypedef double double_pack

ctypedef fused pack:
    float_pack
    double_pack

cdef enum:
    LANES = 16


cdef inline void residuals(
    const floating* target, const floating* matrix, Py_ssize_t stride, Py_ssize_t count,
    const floating* x, Py_ssize_t depth, const floating* scale,
    floating* out, Py_ssize_t out_stride,
) noexcept nogil:
    """out[i] = (target[i] − matrix[i, :depth] · x) × scale, for i < count."""
    cdef Py_ssize_t width
    if floating is float:
        width = sizeof(float_pack) // sizeof(float)
        _residuals[float_pack](
            LANES // width, <float_pack*> target, <float_pack*> matrix, stride // width, count,
            <float_pack*> x, depth, <float_pack*> scale, <float_pack*> out, out_stride // width,
        )
    else:
        width = sizeof(double_pack) // sizeof(double)
        _residuals[double_pack](
            LANES // width, <double_pack*> target, <double_pack*> matrix, stride // width, count,
            <double_pack*> x, depth, <double_pack*> scale, <double_pack*> out, out_stride // width,
        )


cdef inline void subtract_multiple(
    floating* out, const floating* x, Py_ssize_t count, const floating* factor
) noexcept nogil:
    """out[i] −= x[i] × factor, for i < count."""
    if floating is float:
        _subtract_multiple[float_pack](
            LANES * sizeof(float) // sizeof(float_pack),
            <float_pack*> out, <float_pack*> x, count, <float_pack*> factor,
        )
    else:
        _subtract_multiple[double_pack](
            LANES * sizeof(double) // sizeof(double_pack),
            <double_pack*> out, <double_pack*> x, count, <double_pack*> factor,
        )


cdef inline void _residuals(
    Py_ssize_t packs, pack* target, pack* matrix, Py_ssize_t stride, Py_ssize_t count,
    pack* x, Py_ssize_t depth, pack* scale, pack* out, Py_ssize_t out_stride,
) noexcept nogil:
    # Two rows at a time share the loads of x. An odd last row is done twice.
    cdef pack[LANES] upper, lower
    cdef Py_ssize_t pair, i, j, k, p
    for pair in range((count + 1) >> 1):
        i = 2 * pair
        j = min(i + 1, count - 1)
        for p in range(packs):
            upper[p] = target[i * packs + p]
            lower[p] = target[j * packs + p]
        for k in range(depth):
            for p in range(packs):
                upper[p] -= matrix[i * stride + k * packs + p] * x[k * packs + p]
                lower[p] -= matrix[j * stride + k * packs + p] * x[k * packs + p]
        for p in range(packs):
            out[i * out_stride + p] = upper[p] * scale[p]
            out[j * out_stride + p] = lower[p] * scale[p]


cdef inline void _subtract_multiple(
    Py_ssize_t packs, pack* out, pack* x, Py_ssize_t count, pack* factor
) noexcept nogil:
    cdef pack[LANES] held
    cdef Py_ssize_t i, p
    for p in range(packs):
        held[p] = factor[p]
    for i in range(count):
        for p in range(packs):
            out[i * packs + p] -= x[i * packs + p] * held[p]
