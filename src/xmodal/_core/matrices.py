"""Small operations on the rows of a dense or sparse matrix."""

from typing import Any

import numpy as np
from scipy import sparse


def checked_sparse(matrix: Any) -> Any:
    """A sparse matrix from a file. SciPy's compiled loops trust its indices, so check them all."""
    if hasattr(matrix, "indptr"):
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("the index pointers of a sparse matrix decrease")
        matrix.check_format(full_check=True)
    return matrix


def near_one(values: np.ndarray, axis: int | None = 1) -> np.ndarray:
    """The power of two that brings each row's largest magnitude near 1, as its exponent.

    Scaling by it is exact, and keeps products clear of overflow and underflow.
    """
    largest = np.maximum(values.max(axis, keepdims=True), -values.min(axis, keepdims=True))
    return -np.frexp(largest)[1]


def squared_lengths(block: Any, dtype: Any = None) -> np.ndarray:
    """‖x‖² for each row, summed in `dtype` or else in the block's own."""
    if sparse.issparse(block):
        return block.multiply(block).sum(axis=1, dtype=dtype)
    return np.einsum("ij,ij->i", block, block, dtype=dtype)


def unit_rows(block: Any) -> Any:
    """A float64 copy of an array or CSR array, with rows of length 1. A zero row stays zero."""
    safe = sparse.issparse(block) or block.itemsize == 4
    block = block.astype(np.float64) if safe else np.ldexp(block, near_one(block))
    lengths = np.sqrt(squared_lengths(block))
    lengths[lengths == 0] = 1
    if sparse.issparse(block):
        block.data /= np.repeat(lengths, np.diff(block.indptr))
    else:
        block /= lengths[:, None]
    return block
