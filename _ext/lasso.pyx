"""Many lasso problems that share one Gram matrix, by working sets solved side by side.

A round checks each row's optimality conditions over all the atoms, and gives each row that fails
a small working set: the atoms it uses and those it most wants. Rows with sets of similar size are
then solved together, one in each vector lane (``lasso_batch.pxd``).
"""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from lanes cimport LANES
from lasso_batch cimport (
    CODE, CORRELATION, GRAM, PENALTY,
    batch_size, batch_stride, epsilon, fill, magnitude, solve_batch, with_sign,
)

cdef enum:
    # A round adds at most this many atoms, or half as many as are in use if that is more.
    GROWTH = 16

# Atoms within this share of the penalty of entering join the set too, which saves rounds.
cdef double NEAR = 0.05

cdef struct Row:
    # What the row was multiplied by, and the rounding error of its gradient in those units.
    double shrink, noise
    # The atoms in the working set, and how many the next round may add.
    int size, room
    # The rounds that added atoms, and the passes since the last that only dropped some.
    int rounds, repairs
    # A row that is still dropping atoms adds none, so every round ends at an exact minimiser
    # for some signs, and no signs recur.
    bint dropping, solved


cdef inline floating largest(const floating* values, Py_ssize_t n) noexcept nogil:
    """The largest magnitude. Bits are compared as integers, which vectorises; NaN is largest."""
    cdef int32_t short_bits, short_top = 0
    cdef int64_t long_bits, long_top = 0
    cdef floating top
    cdef Py_ssize_t k
    if floating is float:
        for k in range(n):
            memcpy(&short_bits, values + k, 4)
            short_top = max(short_top, short_bits & 0x7FFFFFFF)
        memcpy(&top, &short_top, 4)
    else:
        for k in range(n):
            memcpy(&long_bits, values + k, 8)
            long_top = max(long_top, long_bits & 0x7FFFFFFFFFFFFFFFLL)
        memcpy(&top, &long_top, 8)
    return top


cdef void find_pull(
    const floating* gram, Py_ssize_t n_atoms, const floating* correlation, const floating* code,
    const int* support, Py_ssize_t size, floating* pull,
) noexcept nogil:
    """pull = c − s G, reading only the rows of G in the support, four at a time."""
    cdef const floating* rows[4]
    cdef floating[4] weights
    cdef Py_ssize_t first = 0, j, k
    memcpy(pull, correlation, n_atoms * sizeof(floating))
    while first < size:
        for j in range(4):
            k = support[min(first + j, size - 1)]
            rows[j], weights[j] = gram + k * n_atoms, code[k] if first + j < size else 0
        for k in range(n_atoms):
            pull[k] = (
                pull[k] - weights[0] * rows[0][k] - weights[1] * rows[1][k]
                - weights[2] * rows[2][k] - weights[3] * rows[3][k]
            )
        first += 4


cdef inline int count_above(const floating* values, Py_ssize_t n, floating bar) noexcept nogil:
    cdef int count = 0
    cdef Py_ssize_t k
    for k in range(n):
        count += values[k] > bar
    return count


cdef int add_atoms(
    const floating* excess, Py_ssize_t n_atoms, floating low, floating high, int room, int* out
) noexcept nogil:
    """List the atoms of largest excess above `low`: at most `room`, found by bisection."""
    cdef int count = count_above(excess, n_atoms, low), size = 0, above_high = 0
    cdef floating middle
    cdef Py_ssize_t k
    if count > room:
        for _ in range(60):
            middle = (low + high) / 2
            count = count_above(excess, n_atoms, middle)
            if count > room:
                low = middle
            else:
                high, above_high = middle, count
                if 4 * count >= 3 * room:
                    break
        low = high if above_high else low
    for k in range(n_atoms):
        out[size] = k
        size += excess[k] > low
    return min(size, room)


cdef bint plan(
    const floating[:, ::1] gram, const floating* penalties, const floating* correlation,
    const floating* code, floating tol, floating least_penalty, int* atoms, Row* row,
    floating* excess,
) noexcept nogil:
    """Check a row's optimality conditions. If they fail, choose its next working set."""
    cdef Py_ssize_t n_atoms = gram.shape[0], j, k
    cdef int size = 0
    cdef floating shrink = row.shrink, mass = 1, worst = 0, near
    for j in range(row.size):
        k = atoms[size] = atoms[j]
        size += code[k] != 0
    find_pull(&gram[0, 0], n_atoms, correlation, code, atoms, size, excess)
    for j in range(size):
        k = atoms[j]
        mass += magnitude(code[k])
        worst = max(worst, magnitude(excess[k] - with_sign(shrink * penalties[k], code[k])))
    for k in range(n_atoms):
        excess[k] = magnitude(excess[k]) - shrink * penalties[k]
    for j in range(size):
        excess[atoms[j]] = -2
    row.noise = 2 * epsilon(mass) * mass
    tol = max(tol, <floating> (2 * row.noise))
    if worst <= tol and count_above(excess, n_atoms, tol) == 0 and isfinite(mass):
        row.solved = True
        return False
    if row.dropping and size < row.size:
        row.repairs += 1
    else:
        # Where atoms are nearly dependent, adding many means dropping them again one by one.
        if row.repairs > 1:
            row.room = max(row.room // 2, 2)
        elif not row.repairs:
            row.room = min(2 * row.room, max(<int> GROWTH, size // 2))
        row.rounds += 1
        row.repairs = 0
        near = min(NEAR * shrink * least_penalty, 1.0)
        size += add_atoms(excess, n_atoms, -near, mass, row.room, atoms + size)
    row.size = size
    return True


cdef void advance(
    const floating[:, ::1] gram, const floating* penalties, floating[:, ::1] correlations,
    floating[:, ::1] codes, int[:, ::1] atoms, Row* rows, const int* chosen, Py_ssize_t n_chosen,
    floating* batch, int* places,
) noexcept nogil:
    """Gather up to LANES rows' working sets into a batch, solve it, and scatter the codes.

    The last row has the largest set. Others are padded with an atom too dear to use.
    """
    cdef Py_ssize_t m = rows[chosen[n_chosen - 1]].size, stride = batch_stride(m), i, j, l, at
    cdef floating[LANES] ridge, going
    cdef const floating* sources[LANES]
    cdef floating* out
    cdef floating dear = 1e20, shrink
    cdef int atom
    fill(ridge, dear)
    for at in range(m * LANES):
        places[at] = 0
        batch[CORRELATION * stride + at] = batch[CODE * stride + at] = 0
        batch[PENALTY * stride + at] = dear
    for l in range(n_chosen):
        i = chosen[l]
        ridge[l], shrink = (4 + rows[i].size // 2) * epsilon(dear), rows[i].shrink
        for j in range(rows[i].size):
            atom, at = atoms[i, j], j * LANES + l
            places[at] = atom
            batch[CORRELATION * stride + at] = correlations[i, atom]
            batch[PENALTY * stride + at] = min(penalties[atom] * shrink, dear)
            batch[CODE * stride + at] = codes[i, atom]
    for i in range(m):
        out = batch + (GRAM + i) * stride
        for l in range(LANES):
            sources[l] = &gram[places[i * LANES + l], 0]
        for j in range(i + 1):
            for l in range(LANES):
                out[j * LANES + l] = sources[l][places[j * LANES + l]]
        for j in range(i):
            memcpy(batch + (GRAM + j) * stride + i * LANES, out + j * LANES, sizeof(ridge))
    solve_batch(batch, m, ridge, going)
    for l in range(n_chosen):
        i = chosen[l]
        rows[i].dropping = going[l] != 0
        for j in range(rows[i].size):
            codes[i, atoms[i, j]] = batch[CODE * stride + j * LANES + l]


cdef void prepare(
    const floating* penalties, Py_ssize_t n_atoms, floating* correlation, floating* code,
    int* atoms, Row* row,
) noexcept nogil:
    """Scale a row so that its largest correlation is 1, and list the atoms of its start."""
    cdef floating top = largest(correlation, n_atoms), shrink
    cdef int wanted = 0, size = 0
    cdef Py_ssize_t k
    memset(row, 0, sizeof(Row))
    row.room = GROWTH
    for k in range(n_atoms):
        wanted += magnitude(correlation[k]) > penalties[k]
    if not wanted or not isfinite(top):
        memset(code, 0, n_atoms * sizeof(floating))
        memset(correlation, 0, n_atoms * sizeof(floating))
        row.shrink = isfinite(top) != 0  # 0 marks an overflow
        return
    shrink = 1 / max(<double> top, 1e-37 if floating is float else 1e-307)
    row.shrink = shrink
    for k in range(n_atoms):
        correlation[k] *= shrink
    if largest(code, n_atoms) != 0:
        for k in range(n_atoms):
            code[k] *= shrink
        for k in range(n_atoms):
            atoms[size] = k
            size += code[k] != 0
        row.size = size


cdef void sort_by_size(
    const Row* rows, const int* active, Py_ssize_t n, int[::1] starts, int* out
) noexcept nogil:
    cdef Py_ssize_t i
    starts[:] = 0
    for i in range(n):
        starts[rows[active[i]].size + 1] += 1
    for i in range(1, starts.shape[0]):
        starts[i] += starts[i - 1]
    for i in range(n):
        out[starts[rows[active[i]].size]] = active[i]
        starts[rows[active[i]].size] += 1


def solve(
    const floating[:, ::1] gram,
    const floating[::1] penalties,
    floating[:, ::1] correlations,
    floating[:, ::1] codes,
    double tol,
    int max_rounds,
    reserve,
):
    """Row by row, move `codes` to the minimiser of s G sᵀ / 2 − s·c + Σ penalties[k] |s[k]|.

    G has a unit diagonal. A row is solved once no optimality condition is off by more than `tol`
    times its largest correlation, or than rounding explains. `correlations` is overwritten.
    ``reserve(n_bytes)`` is called before the workspace grows, and may raise.

    Returns, for each row, the size of that rounding as a share of the largest correlation
    (infinite if the row is not solved), and the largest correlation.
    """
    cdef Py_ssize_t n_rows = codes.shape[0], n_atoms = codes.shape[1], n_active = n_rows
    cdef Py_ssize_t i, k, at, count, room = -1
    dtype = np.float32 if floating is float else np.float64
    cdef char[::1] row_bytes = np.empty((n_rows + 1) * sizeof(Row), np.byte)
    cdef Row* rows = <Row*> &row_bytes[0]
    cdef int[:, ::1] atoms = np.empty((n_rows, n_atoms + 1), np.intc)
    cdef int[::1] order = np.arange(n_rows, dtype=np.intc), active = np.empty(n_rows, np.intc)
    cdef int[::1] starts = np.empty(n_atoms + 2, np.intc)
    cdef int[::1] places = np.empty((n_atoms + 1) * LANES, np.intc)
    cdef double[::1] errors = np.empty(n_rows), scales = np.empty(n_rows)
    cdef floating[::1] excess = np.empty(n_atoms, dtype), space
    cdef floating least_penalty = np.min(penalties), scale
    cdef floating* batch = NULL
    with nogil:
        for i in range(n_rows):
            prepare(
                &penalties[0], n_atoms, &correlations[i, 0], &codes[i, 0], &atoms[i, 0], rows + i
            )
        while True:
            count = 0
            for at in range(n_active):
                i = active[count] = order[at]
                count += plan(
                    gram, &penalties[0], &correlations[i, 0], &codes[i, 0], <floating> tol,
                    least_penalty, &atoms[i, 0], rows + i, &excess[0],
                ) and rows[i].rounds <= max_rounds
            n_active = count
            if not n_active:
                break
            sort_by_size(rows, &active[0], n_active, starts, &order[0])
            if rows[order[n_active - 1]].size > room:
                room = min(n_atoms, rows[order[n_active - 1]].size + 64)
                with gil:
                    space = None
                    reserve(batch_size(room) * sizeof(floating))
                    space = np.empty(batch_size(room) + LANES, dtype)
                batch = <floating*> ((<size_t> &space[0] + 63) & ~(<size_t> 63))
            for at in range((n_active + LANES - 1) // LANES):
                advance(
                    gram, &penalties[0], correlations, codes, atoms, rows, &order[at * LANES],
                    min(<Py_ssize_t> LANES, n_active - at * LANES), batch, &places[0],
                )
        for i in range(n_rows):
            scales[i] = scale = 1 / rows[i].shrink if rows[i].shrink else 0
            errors[i] = rows[i].noise if rows[i].solved and scale else INFINITY
            for k in range(n_atoms):
                codes[i, k] *= scale
    return np.asarray(errors), np.asarray(scales)
