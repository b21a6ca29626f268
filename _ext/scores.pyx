"""A tile of a score matrix that is too large for the cache."""

from cython cimport floating

from blas cimport gemm


def add_products(
    const floating[:, ::1] queries, const floating[:, ::1] items, floating[:, ::1] out, int first
):
    """Add queries[i] · items[j] to out[i, first + j].

    NumPy can only overwrite, for which BLAS first makes a pass of its own to clear the tile.
    """
    cdef int width = queries.shape[1]
    with nogil:
        gemm(
            False, True, queries.shape[0], items.shape[0], width,
            <floating> 1, &queries[0, 0], width, &items[0, 0], width,
            <floating> 1, &out[0, first], out.shape[1],
        )
