"""Block coordinate descent on the atoms of a dictionary."""

import numpy as np

from cython cimport floating
from libc.math cimport sqrt

from blas cimport gemm

cdef enum:
    # Atoms whose gradients come from one matrix product.
    PANEL = 16
    # Partial sums, so that a dot product vectorises without reordering by the compiler.
    STRIDE = 16


cdef double dot(const floating* a, const floating* b, Py_ssize_t n) noexcept nogil:
    cdef double[STRIDE] sums
    cdef double total = 0
    cdef Py_ssize_t i, j
    for j in range(STRIDE):
        sums[j] = 0
    for i in range(n // STRIDE):
        for j in range(STRIDE):
            sums[j] += <double> a[i * STRIDE + j] * b[i * STRIDE + j]
    for j in range(n - n % STRIDE, n):
        total += <double> a[j] * b[j]
    for j in range(STRIDE):
        total += sums[j]
    return total


cdef double move_atom(floating* atom, floating* pull, floating usage, Py_ssize_t n) noexcept nogil:
    """Move the atom to its best place in the unit ball, and leave the step taken in `pull`.

    Returns usage × ‖step‖², a lower bound on the fall of the objective.
    """
    cdef Py_ssize_t j
    cdef floating scale, moved
    for j in range(n):
        pull[j] += usage * atom[j]
    scale = <floating> (1 / max(<double> usage, sqrt(dot(pull, pull, n))))
    for j in range(n):
        moved = pull[j] * scale
        pull[j] = moved - atom[j]
        atom[j] = moved
    return usage * dot(pull, pull, n)


def sweep(
    floating[:, ::1] dictionary,
    const floating[:, ::1] code_gram,
    const floating[:, ::1] code_data,
):
    """Minimise tr(Dᵀ code_gram D) − 2 tr(Dᵀ code_data) over each atom in turn, under ‖d‖ ≤ 1.

    An atom with zero on the diagonal of `code_gram` stays. Returns a lower bound on the fall of
    the objective.
    """
    cdef int n_atoms = dictionary.shape[0], width = dictionary.shape[1], first = 0, count, i, k
    cdef floating[:, ::1] panel = np.empty((PANEL, width), np.asarray(code_gram).dtype)
    cdef floating one = 1, minus_one = -1
    cdef double fall = 0
    with nogil:
        while first < n_atoms:
            count = min(<int> PANEL, n_atoms - first)
            panel[:count] = code_data[first : first + count]
            gemm(
                False, False, count, width, n_atoms,
                minus_one, &code_gram[first, 0], n_atoms, &dictionary[0, 0], width,
                one, &panel[0, 0], width,
            )
            for i in range(count):
                k = first + i
                if code_gram[k, k] > 0:
                    subtract_steps(&panel[i, 0], &panel[0, 0], &code_gram[k, first], i, width)
                    fall += move_atom(&dictionary[k, 0], &panel[i, 0], code_gram[k, k], width)
                else:
                    panel[i] = 0
            first += count
    return fall


cdef void subtract_steps(
    floating* pull, const floating* steps, const floating* weights, int count, Py_ssize_t n
) noexcept nogil:
    """Account for the atoms of this panel that have moved since its product was taken."""
    cdef Py_ssize_t i, j
    cdef floating weight
    for i in range(count):
        weight = weights[i]
        for j in range(n):
            pull[j] -= weight * steps[i * n + j]
