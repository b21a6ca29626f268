"""total += aᵀ b for a sparse a, in place. Shapes and indices are trusted."""

from cython cimport floating
from libc.stdint cimport int64_t

ctypedef fused total_t:
    float
    double


def add_dense(
    total_t[:, ::1] total,
    const int64_t[::1] starts,
    const int64_t[::1] columns,
    const double[::1] values,
    const floating[:, ::1] b,
):
    """`starts`, `columns` and `values` are a's CSR arrays."""
    cdef Py_ssize_t width = b.shape[1], row, entry, j
    cdef total_t weight
    cdef total_t* target
    cdef const floating* source
    if width == 0:
        return
    with nogil:
        for row in range(b.shape[0]):
            source = &b[row, 0]
            for entry in range(starts[row], starts[row + 1]):
                weight, target = <total_t> values[entry], &total[columns[entry], 0]
                for j in range(width):
                    target[j] += weight * <total_t> source[j]


def add_sparse(
    total_t[:, ::1] total,
    const int64_t[::1] starts,
    const int64_t[::1] columns,
    const double[::1] values,
    const int64_t[::1] b_starts,
    const int64_t[::1] b_columns,
    const double[::1] b_values,
):
    """As `add_dense`, where b is given by its CSR arrays too."""
    cdef Py_ssize_t row, entry, j
    cdef double weight
    cdef total_t* target
    with nogil:
        for row in range(starts.shape[0] - 1):
            for entry in range(starts[row], starts[row + 1]):
                weight, target = values[entry], &total[columns[entry], 0]
                for j in range(b_starts[row], b_starts[row + 1]):
                    target[b_columns[j]] += <total_t> (weight * b_values[j])
