"""Small pieces of linear algebra that several solvers share."""

from typing import Literal

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from xmodal._core.rows import Matrix

Scaling = bool | Literal["soft"]

#: Singular values below this share of the largest are noise. Rows that sum to 1, once rounded to
#: float32, leave a null direction near 1e-8, which a test at machine precision would miss.
RANK_TOLERANCE = 1e-6
#: Below this variance a column counts as constant, since its squares may underflow in float64.
LEAST_VARIANCE = 1e-280
#: Weights above this, which very small features get, are applied in float64.
MAX_FLOAT32_WEIGHT = 1e37


def column_scales(mean: np.ndarray, variances: np.ndarray, *, standardize: Scaling) -> np.ndarray:
    """What to multiply each centred column by; 0 if it is constant.

    True gives every column variance 1, and False leaves them. "soft" gives a column of variance v
    the variance v / (v + mean v), but at least 0.1: rare tags are not blown up to the size of
    common ones, and a column in small units still counts.
    """
    varies = variances > np.maximum((1e-13 * mean) ** 2, LEAST_VARIANCE)
    scales = varies.astype(np.float64)
    if standardize and varies.any():
        v = variances[varies]
        target = np.maximum(v / (v + v.mean()), 0.1) if standardize == "soft" else 1
        scales[varies] = np.sqrt(target / v)
    return scales


def principal_axes(
    gram: np.ndarray, tolerance: float = RANK_TOLERANCE**2
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues above `tolerance` times the largest, descending, and their column vectors."""
    values, vectors = np.linalg.eigh(gram)
    kept = np.flatnonzero(values > tolerance * values.max(initial=0))[::-1]
    return values[kept], vectors[:, kept]


def fix_signs(first: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    """Flip components in all views so that each one's largest weight in the first is positive."""
    largest = first[np.abs(first).argmax(axis=0), np.arange(first.shape[1])]
    return [weights * np.where(largest < 0, -1.0, 1.0) for weights in (first, *others)]


def procrustes(cross: np.ndarray) -> np.ndarray:
    """The R with orthonormal rows that brings A R nearest to B, given AᵀB.

    If B is narrower than A, it is taken to have columns of zeros at its end.
    """
    cross = np.pad(cross, ((0, 0), (0, max(len(cross) - cross.shape[1], 0))))
    left, _, right = np.linalg.svd(cross, full_matrices=False)
    return left @ right


def as_factors(weights: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Weights in the float type of the rows that they will multiply, unless they overflow it."""
    if dtype == np.float32 and np.abs(weights).max(initial=0) > MAX_FLOAT32_WEIGHT:
        return weights
    return weights.astype(dtype, copy=False)


def project(block: Matrix, mean: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``(block − mean) @ weights``, without making a sparse block dense or losing digits."""
    if sparse.issparse(block):
        scores = block @ weights
        scores -= mean @ weights
        return scores
    factors = as_factors(weights, block.dtype)
    rounded = mean.astype(block.dtype)
    scores = ((block - rounded) @ factors).astype(block.dtype, copy=False)
    if block.dtype != mean.dtype:
        scores -= ((mean - rounded) @ weights).astype(block.dtype)
    return scores


def top_singular_triple(matrix: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """The first left singular vector, value and right vector of a non-zero matrix."""
    size = len(matrix)
    if min(matrix.shape) <= 48:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        return left[:, 0], values[0], right[0]
    start = np.random.default_rng(0).standard_normal(size)
    # ARPACK's stopping rule is relative only for eigenvalues that are not tiny.
    unit = matrix / np.linalg.norm(matrix)
    square = LinearOperator((size, size), lambda x: unit @ (x @ unit), dtype=np.float64)
    a = eigsh(square, k=1, v0=start, ncv=12, tol=1e-13)[1][:, 0]
    b = a @ matrix
    value = float(np.linalg.norm(b))
    return a, value, b / value


def singular_pairs(matrix: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The singular values, and the left and right singular vectors as columns.

    They come from the smaller Gram matrix: LAPACK's SVD is slower, and can fail at a very low rank.
    """
    if len(matrix) > matrix.shape[1]:
        values, vectors = singular_pairs(matrix.T)
        return values, vectors[::-1]
    squares, left = principal_axes(matrix @ matrix.T)
    return np.sqrt(squares), [left, matrix.T @ left / np.sqrt(squares)]


def label_vectors(sets: Matrix, *, unit: bool) -> Matrix:
    """Sparse rows of labels as floats: 0/1, or scaled to `unit` length."""
    sizes = np.maximum(sets.sum(axis=1), 1) if unit else np.ones(sets.shape[0])
    return sparse.diags_array(sizes**-0.5) @ sets
