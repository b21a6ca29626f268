"""Distances from blocks of rows to a fixed set of landmarks, dense or sparse."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from xmodal._core.matrices import squared_lengths
from xmodal._core.rows import Matrix, block_rows, dense
from xmodal._core.threads import split
from xmodal._kernels import chi2

#: As in ``_ext/chi2.pyx``: the landmarks in a panel, and the largest value.
PANEL = 64
LARGEST = 1e9

Distances = Callable[[Matrix], np.ndarray]


def squared_euclidean(landmarks: Matrix) -> Distances:
    """The function from a block, of the landmarks' float type, to its ‖x − y‖²."""
    if sparse.issparse(landmarks):
        lengths, columns = squared_lengths(landmarks), sparse.csr_array(landmarks.T)

        def to_sparse(block: Matrix) -> np.ndarray:
            block = sparse.csr_array(block)
            return _add_margins(-2 * dense(block @ columns), squared_lengths(block), lengths)

        return to_sparse

    # Centring keeps the digits in which the rows differ.
    centre = landmarks.mean(axis=0)
    centred = landmarks - centre
    lengths, columns = squared_lengths(centred), -2 * centred.T

    def to_dense(block: np.ndarray) -> np.ndarray:
        block = block - centre
        return _add_margins(block @ columns, squared_lengths(block), lengths)

    return partial(_densely, to_dense)


def chi_squared(landmarks: Matrix) -> Distances:
    """The function from a non-negative block, of the landmarks' float type, to its χ² distances."""
    count, width = landmarks.shape
    if sparse.issparse(landmarks):
        totals, by_column = landmarks.sum(axis=1), _parts(sparse.csc_array(landmarks))

        def to_sparse(block: Matrix) -> np.ndarray:
            block = sparse.csr_array(block)
            out = np.zeros((block.shape[0], count), block.dtype)
            chi2.subtract_overlaps(*_parts(block), *by_column, out)
            return _add_margins(out, block.sum(axis=1), totals)

        return to_sparse

    unit = float(landmarks.mean(dtype=np.float64)) or 1.0
    padded = np.pad(landmarks / unit, ((0, -count % PANEL), (0, 0)))
    panels = np.ascontiguousarray(padded.reshape(-1, PANEL, width).transpose(0, 2, 1))

    def to_dense(block: np.ndarray) -> np.ndarray:
        out = np.empty((block.shape[0], len(padded)), block.dtype)
        chi2.dense(np.minimum(block / unit, LARGEST, order="C"), panels, out)
        return out[:, :count] * unit

    return partial(_densely, to_dense)


def _densely(function: Distances, block: Matrix) -> np.ndarray:
    """Apply a function of arrays, making only a few rows of a sparse block dense at a time."""
    if not sparse.issparse(block):
        return function(block)
    parts = split(block.shape[0], block_rows(block.shape[1]))
    return np.vstack([function(block[rows].toarray()) for rows in parts])


def _add_margins(out: np.ndarray, by_row: np.ndarray, by_column: np.ndarray) -> np.ndarray:
    out += by_row[:, None]
    out += by_column
    return np.maximum(out, 0, out=out)


def _parts(matrix: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    data = np.ascontiguousarray(matrix.data)
    return data, matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
