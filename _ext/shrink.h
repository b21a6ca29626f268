/* The step of eq. 10 for one code, in one pass. It is C for the sake of `restrict` and of sums that
   may be taken in vector lanes, neither of which Cython can say. */

#define DEFINE_SHRINK(real) \
    static inline void shrink_##real( \
        const real *__restrict slope, const real *__restrict target, \
        const real *__restrict other, const real *__restrict point, real *__restrict code, \
        real *__restrict following, double *sums, Py_ssize_t n, real gamma, real curvature, \
        real penalty, real momentum) \
    { \
        real size = 1 / curvature, high = penalty * size, low = -high; \
        real moved = 0, uphill = 0, length = 0; \
        _Pragma("omp simd reduction(+:moved, uphill, length)") \
        for (Py_ssize_t k = 0; k < n; k++) { \
            real own = point[k]; \
            real value = own - size * (slope[k] - target[k] + gamma * (own - other[k])); \
            real clipped = value < high ? value : high; \
            value -= clipped > low ? clipped : low; \
            moved += (own - value) * (own - value); \
            uphill += (own - value) * (value - code[k]); \
            length += value * value; \
            following[k] = value + momentum * (value - code[k]); \
            code[k] = value; \
        } \
        sums[0] += curvature * moved; \
        sums[1] += curvature * uphill; \
        sums[2] += curvature * length; \
    }

DEFINE_SHRINK(float)
DEFINE_SHRINK(double)
