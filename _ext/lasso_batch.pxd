# LANES lasso problems of m atoms each, with unit-diagonal Gram matrices of their own.
#
# Coordinate descent guesses the signs, and Newton steps solve exactly for those signs. Every
# decision is made lane by lane, so a problem's path does not depend on its neighbours.

from cython cimport floating
from libc.math cimport copysign, copysignf, fabs, fabsf, sqrt, sqrtf

from lanes cimport LANES, residuals, subtract_multiple

cdef extern from *:
    """
    /* Loops to this bound are vectorised; loops to a constant are unrolled first, and are not. */
    static volatile Py_ssize_t n_lanes = 16;
    """
    Py_ssize_t n_lanes  # equal to LANES

cdef enum:
    SWEEPS = 4
    NEWTON_STEPS = 2

# The vectors of a batch, in the order in which they are stored. PULL is c − G s, and SLOPE is PULL
# less the signed penalty. The m rows of GRAM and the m + 1 of the Cholesky factor come last.
cdef enum:
    CORRELATION, PENALTY, CODE, PULL, SLOPE, INVERSE, NEWTON
    STEP, PULL_AFTER, OTHER_STEP, OTHER_PULL_AFTER, GRAM


cdef inline Py_ssize_t batch_stride(Py_ssize_t m) noexcept nogil:
    """The distance between vectors: odd, so that they don't compete for the same cache sets."""
    return (m | 1) * LANES


cdef inline Py_ssize_t batch_size(Py_ssize_t m) noexcept nogil:
    return (GRAM + 2 * m + 1) * batch_stride(m)


cdef inline floating magnitude(floating x) noexcept nogil:
    if floating is float:
        return fabsf(x)
    else:
        return fabs(x)


cdef inline floating with_sign(floating x, floating sign) noexcept nogil:
    if floating is float:
        return copysignf(x, sign)
    else:
        return copysign(x, sign)


cdef inline floating root(floating x) noexcept nogil:
    if floating is float:
        return sqrtf(x)
    else:
        return sqrt(x)


cdef inline floating epsilon(floating _) noexcept nogil:
    if floating is float:
        return 1.1920929e-07
    else:
        return 2.220446049250313e-16


cdef inline void fill(floating* out, floating value) noexcept nogil:
    cdef Py_ssize_t l
    for l in range(LANES):
        out[l] = value


cdef inline void descend(floating* batch, Py_ssize_t m) noexcept nogil:
    """Cyclic coordinate descent."""
    cdef Py_ssize_t stride = batch_stride(m), n = n_lanes, j, l
    cdef floating* code = batch + CODE * stride
    cdef floating* pull = batch + PULL * stride
    cdef floating* penalty = batch + PENALTY * stride
    cdef floating[LANES] step
    cdef floating z, limit
    for _ in range(SWEEPS):
        for j in range(m):
            for l in range(n):
                z, limit = code[j * LANES + l] + pull[j * LANES + l], penalty[j * LANES + l]
                z -= min(max(z, -limit), limit)
                step[l] = z - code[j * LANES + l]
                code[j * LANES + l] = z
            subtract_multiple(pull, batch + (GRAM + j) * stride, m, step)


cdef inline void newton_direction(
    floating* batch, Py_ssize_t m, const floating* ridge
) noexcept nogil:
    """NEWTON = (G + ridge)⁻¹ SLOPE on the non-zero atoms, by Cholesky.

    The ridge is the size of rounding error. Where the atoms are dependent it leaves the direction
    finite but far along the null space, so that the step ends by dropping one of them.
    """
    cdef Py_ssize_t stride = batch_stride(m), n = n_lanes, j, l
    cdef floating* code = batch + CODE * stride
    cdef floating* inverse = batch + INVERSE * stride
    cdef floating* factor = batch + (GRAM + m) * stride
    cdef floating* forward = factor + m * stride
    cdef floating* newton = batch + NEWTON * stride
    cdef floating* gram
    cdef floating* row
    cdef floating[LANES] ones, pivot, slope, scale
    cdef floating zero = 0, one = 1, value
    fill(ones, one)
    for j in range(m):
        gram, row = batch + (GRAM + j) * stride + j * LANES, factor + j * stride
        residuals(gram, row, 0, 1, row, j, ones, pivot, 0)
        residuals(batch + SLOPE * stride + j * LANES, forward, 0, 1, row, j, ones, slope, 0)
        for l in range(n):
            value = one / root(max(pivot[l] + ridge[l], ridge[l]))
            value = value if code[j * LANES + l] != zero else zero
            scale[l] = value
            slope[l] *= value
        for l in range(LANES):
            inverse[j * LANES + l] = scale[l]
        for l in range(LANES):
            forward[j * LANES + l] = slope[l]
        residuals(
            gram + LANES, row + stride, stride, m - j - 1, row, j, scale,
            row + stride + j * LANES, stride,
        )
    for j in range(m - 1, -1, -1):
        for l in range(n):
            newton[j * LANES + l] = forward[j * LANES + l] * inverse[j * LANES + l]
        subtract_multiple(forward, factor + j * stride, j, newton + j * LANES)


cdef inline void try_step(
    floating* batch, Py_ssize_t m, const floating* length, const floating* ridge, int where,
    floating* gain,
) noexcept nogil:
    """Find how much the objective falls `length` along NEWTON, with atoms stopping at zero.

    The step is left in the vector `where`, and the PULL after it in the next.
    """
    cdef Py_ssize_t stride = batch_stride(m), n = n_lanes, j, l, at
    cdef floating* code = batch + CODE * stride
    cdef floating* pull = batch + PULL * stride
    cdef floating* slope = batch + SLOPE * stride
    cdef floating* newton = batch + NEWTON * stride
    cdef floating* step = batch + where * stride
    cdef floating* after = step + stride
    cdef floating[LANES] ones, total
    cdef floating zero = 0, one = 1, nearly = one - 4 * epsilon(one), move, old, curve
    cdef bint stops
    for j in range(m):
        for l in range(n):
            move, old = length[l] * newton[j * LANES + l], code[j * LANES + l]
            stops = -move * with_sign(one, old) >= nearly * magnitude(old)
            step[j * LANES + l] = -old if stops else move
    fill(ones, one)
    fill(total, zero)
    residuals(pull, batch + GRAM * stride, stride, m, step, m, ones, after, LANES)
    for j in range(m):
        for l in range(n):
            at = j * LANES + l
            curve = (pull[at] - after[at]) + ridge[l] * step[at]
            total[l] += step[at] * (slope[at] + slope[at] - curve)
    for l in range(LANES):
        gain[l] = total[l]


cdef inline bint newton_step(
    floating* batch, Py_ssize_t m, const floating* ridge, floating* going
) noexcept nogil:
    """Move the lanes that are `going` towards the minimiser for their signs.

    A lane that gets there stops going. One that meets a change of sign drops either that atom or
    all that would change sign, whichever gains more. Returns whether any lane is still going.
    """
    cdef Py_ssize_t stride = batch_stride(m), n = n_lanes, j, l, at
    cdef floating* code = batch + CODE * stride
    cdef floating* pull = batch + PULL * stride
    cdef floating* slope = batch + SLOPE * stride
    cdef floating* penalty = batch + PENALTY * stride
    cdef floating* newton = batch + NEWTON * stride
    cdef floating[LANES] ones, reach, gain, other_gain
    cdef floating zero = 0, one = 1, ratio
    cdef bint crossed = False, any_going = False
    cdef int where
    for at in range(m * LANES):
        slope[at] = pull[at] - with_sign(penalty[at], code[at])
    newton_direction(batch, m, ridge)
    fill(ones, one)
    fill(reach, one)
    for j in range(m):
        for l in range(n):
            ratio = -code[j * LANES + l] / newton[j * LANES + l]
            reach[l] = ratio if (ratio > zero) & (ratio < reach[l]) else reach[l]
    try_step(batch, m, ones, ridge, STEP, gain)
    for l in range(LANES):
        crossed |= going[l] != 0 and reach[l] < 1
    fill(other_gain, zero)
    if crossed:
        try_step(batch, m, reach, ridge, OTHER_STEP, other_gain)
    for l in range(LANES):
        if going[l] != 0 and (gain[l] > 0 or reach[l] < 1):
            where = STEP if gain[l] > max(other_gain[l], zero) or reach[l] == 1 else OTHER_STEP
            for j in range(m):
                at = j * LANES + l
                code[at] += batch[where * stride + at]
                pull[at] = batch[(where + 1) * stride + at]
            going[l] = reach[l] < 1
            any_going |= reach[l] < 1
        else:
            going[l] = 0
    return any_going


cdef inline void solve_batch(
    floating* batch, Py_ssize_t m, const floating* ridge, floating* going
) noexcept nogil:
    """Lower each lane's objective. `going` ends non-zero where atoms are still being dropped."""
    cdef Py_ssize_t stride = batch_stride(m)
    cdef floating[LANES] ones
    cdef floating one = 1
    fill(ones, one)
    fill(going, one)
    residuals(
        batch + CORRELATION * stride, batch + GRAM * stride, stride, m, batch + CODE * stride, m,
        ones, batch + PULL * stride, LANES,
    )
    descend(batch, m)
    for _ in range(NEWTON_STEPS):
        if not newton_step(batch, m, ridge, going):
            break
