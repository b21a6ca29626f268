"""The sum of the rows of each label set: sparse for a sparse view, and centred only when used."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from xmodal._core.rows import Matrix, dense
from xmodal._kernels import sparse_product

#: Sums with a larger share of non-zeros are held dense.
MAX_DENSITY = 0.25


@dataclass(frozen=True)
class SetSums:
    """S, of shape (G, n_features): for each label set, the sum of its centred rows.

    Attributes
    ----------
    values : array or CSR array of shape (G, n_features)
        The sums of ``row − origin``.
    counts : array of shape (G,)
        The rows with each set.
    origin : array of shape (n_features,)
        A rough mean. For sparse rows it is mostly zero, which keeps the values sparse.
    """

    values: Matrix
    counts: np.ndarray
    origin: np.ndarray

    @classmethod
    def merged(
        cls, parts: Sequence["SetSums"], places: Sequence[np.ndarray], counts: np.ndarray
    ) -> "SetSums":
        """The sums of all the parts' rows. `places` has the new number of each part's sets."""
        origin = max(parts, key=lambda part: part.counts.sum()).origin
        dtype = np.result_type(np.float32, *(part.values.dtype for part in parts))
        total = RunningSums(len(counts), len(origin), dtype)
        for part, sets in zip(parts, places, strict=True):
            total.add(membership(sets, len(counts)), part.values)
            if (gap := part.origin - origin).any():
                sizes = sparse.csr_array((part.counts, sets, [0, len(sets)]), (1, len(counts)))
                total.add(sizes, sparse.csr_array(gap[None]) if part.sparse else gap[None])
        return cls(total.result(), counts, origin)

    @property
    def sparse(self) -> bool:
        return bool(sparse.issparse(self.values))

    @cached_property
    def offset(self) -> np.ndarray:
        """The mean row less the origin."""
        values = _as_type(self.values, np.float64) if self.sparse else self.values
        return values.sum(axis=0, dtype=np.float64) / max(self.counts.sum(), 1)

    def __getitem__(self, sets: slice | np.ndarray) -> "SetSums":
        return replace(self, values=self.values[sets], counts=self.counts[sets])

    def __neg__(self) -> "SetSums":
        return replace(self, values=-self.values, counts=-self.counts)

    def astype(self, dtype: DTypeLike) -> "SetSums":
        return replace(self, values=_as_type(self.values, dtype))

    def scaled(self, scales: np.ndarray) -> "SetSums":
        """The sums, in float64, of rows whose columns were multiplied by `scales`."""
        values = self.values @ sparse.diags_array(scales) if self.sparse else self.values * scales
        return replace(self, values=values, origin=self.origin * scales)

    def toarray(self, sets: slice | np.ndarray = slice(None)) -> np.ndarray:
        """S, or some of its rows."""
        centred = np.outer(self.counts[sets], -self.offset)
        centred += dense(self.values[sets])
        return centred

    def times(self, matrix: np.ndarray) -> np.ndarray:
        """S @ matrix."""
        product = self.values @ matrix
        product -= np.outer(self.counts, self.offset @ matrix)
        return product

    def combined(self, weights: Matrix, sets: slice = slice(None)) -> np.ndarray:
        """weightsᵀ S[sets], in the float type of the values."""
        values = self.values[sets]
        if self.sparse:
            product = np.zeros((values.shape[1], weights.shape[1]), values.dtype)
            add_product(product, values, weights)
        else:
            product = values.T @ weights
        sizes = self.counts[sets].astype(product.dtype) @ weights
        product -= np.outer(self.offset.astype(product.dtype), sizes)
        return product.T

    def state(self) -> dict[str, Any]:
        """Plain values that can be saved, without the counts."""
        return {"values": self.values, "origin": self.origin}


class RunningSums:
    """A sum of products ``memberᵀ rows``, which is sparse until the terms could fill it."""

    def __init__(self, n_sets: int, width: int, dtype: DTypeLike = np.float64) -> None:
        self.shape, self.dtype = (n_sets, width), dtype
        self.total: np.ndarray | None = None
        self.terms: list[tuple[Matrix, Matrix]] = []
        self.room = MAX_DENSITY * n_sets * width

    def add(self, member: Matrix, rows: Matrix) -> None:
        """`member` is a CSR array with the weight of each of the rows in each set."""
        self.terms.append((member, rows))
        if self.total is None and sparse.issparse(rows):
            self.room -= np.diff(member.indptr).astype(np.int64) @ (np.diff(rows.indptr) + 1)
            if self.room > 0:
                return
        if self.total is None:
            self.total = np.zeros(self.shape, self.dtype)
        for term in self.terms:
            add_product(self.total, *term)
        self.terms = []

    def result(self) -> Matrix:
        if not self.terms:
            return np.zeros(self.shape, self.dtype) if self.total is None else self.total
        members, rows = (sparse.vstack(each, "csr") for each in zip(*self.terms, strict=True))
        return _as_type(members.T.tocsr() @ rows, self.dtype)


def membership(sets: np.ndarray, n_sets: int, weights: np.ndarray | None = None) -> Matrix:
    """The CSR array with one entry in each row, 1 or its weight, in the column of its set."""
    weights = np.ones(len(sets)) if weights is None else weights
    parts = weights, sets.astype(np.int32), np.arange(len(sets) + 1, dtype=np.int32)
    return sparse.csr_array(parts, (len(sets), n_sets))


def add_product(total: np.ndarray, a: Matrix, b: Matrix) -> None:
    """``total += a.T @ b`` for a sparse `a`, with no temporary product."""
    assert a.shape[0] == b.shape[0] and total.shape == (a.shape[1], b.shape[1])
    if sparse.issparse(b):
        sparse_product.add_sparse(total, *_csr_arrays(a), *_csr_arrays(b))
    else:
        floats = np.result_type(b.dtype, np.float32)
        sparse_product.add_dense(total, *_csr_arrays(a), np.ascontiguousarray(b, floats))


def _as_type(matrix: Matrix, dtype: DTypeLike) -> Matrix:
    """SciPy's own `astype` would sort the entries, in place."""
    if not sparse.issparse(matrix):
        return matrix.astype(dtype, copy=False)
    matrix = matrix.tocsr()
    parts = matrix.data.astype(dtype, copy=False), matrix.indices, matrix.indptr
    return sparse.csr_array(parts, matrix.shape)


def _csr_arrays(matrix: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    matrix = matrix.tocsr()
    return (
        np.ascontiguousarray(matrix.indptr, np.int64),
        np.ascontiguousarray(matrix.indices, np.int64),
        np.ascontiguousarray(matrix.data, np.float64),
    )
