"""Rescaling a view's columns and rows before a kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.blocks import sum_blocks
from xmodal._core.labels import Labels
from xmodal._core.matrices import squared_lengths
from xmodal._core.rows import Matrix, Rows, block_rows, dense
from xmodal._core.work import Work
from xmodal._solvers.linalg import as_factors, column_scales

SCALINGS = (None, "standard", "soft", "unit", "pearson", "tfidf")
#: Below this share of non-zeros a view counts as sparse, however it is stored.
SPARSE_DENSITY = 0.1


@dataclass(frozen=True)
class ColumnStatistics:
    """The statistics of each column of a view."""

    n_rows: int
    mean: np.ndarray
    variances: np.ndarray
    n_nonzero: np.ndarray
    signed: bool

    @classmethod
    def of(cls, rows: Rows, work: Work, labels: Labels | None = None) -> "ColumnStatistics":
        """Read, and so check, every row. With `labels`, only the labelled ones count.

        An item counts once, however many rows it stands in.
        """
        if rows.present is not None:
            return cls.of(rows.stored, work, None if labels is None else labels[rows.present])
        if rows.index is not None:
            if labels is not None:
                rows = rows.take(np.flatnonzero(labels.index >= 0))
            return cls.of(rows.distinct()[0], work)
        n, width = len(rows) if labels is None else int(labels.counts.sum()), rows.shape[1]
        start = 0 if labels is None else int(np.argmax(labels.index >= 0))
        # Differences from the first row keep the digits that vary.
        origin = dense(rows[start : start + 1])[0].astype(np.float64)

        def terms(blocks: list[Matrix], labels: Labels | None) -> list[Any]:
            block = blocks[0] if labels is None else blocks[0][labels.index >= 0]
            if not sparse.issparse(block):
                gaps = block - origin
                squares = np.einsum("ij,ij->j", gaps, gaps)
                return [gaps.sum(axis=0), squares, (block != 0).sum(axis=0), (block < 0).any()]
            gaps = block.data - origin[block.indices]
            stored, first, second, nonzero = (
                np.bincount(block.indices, weights, width)
                for weights in (None, gaps, gaps**2, block.data != 0)
            )
            absent, lowest = block.shape[0] - stored, block.data.min(initial=0)
            return [first - absent * origin, second + absent * origin**2, nonzero, lowest < 0]

        size = 32768 if rows.sparse else block_rows(4 * width)
        first, second, nonzero, signed = sum_blocks(terms, [rows], labels, work, size=size)
        if not np.isfinite(second).all():
            raise ValueError(f"{rows.what} has values whose squares overflow: rescale it.")
        variances = np.maximum(second / n - (first / n) ** 2, 0)
        return cls(n, origin + first / n, variances, nonzero, bool(signed))

    @property
    def sparse(self) -> bool:
        """Whether most values are zero."""
        return bool(self.n_nonzero.mean() < SPARSE_DENSITY * self.n_rows)

    @property
    def counts(self) -> bool:
        """Whether the rows could be histograms: they are not negative, and have no large offset."""
        return not self.signed and bool(self.mean @ self.mean < 100 * self.variances.sum())

    def scales(self, scaling: str | None) -> np.ndarray | None:
        """What each column is multiplied by."""
        if scaling == "tfidf":
            return 1 + np.log((1 + self.n_rows) / (1 + self.n_nonzero))
        if scaling in ("standard", "soft"):
            how: Any = scaling == "standard" or "soft"
            return column_scales(self.mean, self.variances, standardize=how)
        return None


def rescale(
    block: Matrix, scaling: str | None, centre: np.ndarray | None, scales: np.ndarray | None
) -> Matrix:
    """A block after one of the `SCALINGS`, in its own float type. Only centring makes it dense."""
    dtype = block.dtype
    if scaling == "tfidf":
        block = signed_root(block)
    if centre is not None:
        block = (dense(block) - centre).astype(dtype, copy=False)
        if scaling == "pearson":
            block -= block.mean(axis=1, keepdims=True)
    if scales is not None:
        block = _times(block, as_factors(scales, dtype)).astype(dtype, copy=False)
    return damp_lengths(block) if scaling in ("unit", "pearson", "tfidf") else block


def signed_root(block: Matrix) -> Matrix:
    """The square root of each value's size, with its sign."""
    if sparse.issparse(block):
        return sparse.csr_array((signed_root(block.data), block.indices, block.indptr), block.shape)
    return np.copysign(np.sqrt(np.abs(block)), block)


def damp_lengths(block: Matrix, power: float = 1.0) -> Matrix:
    """Rows divided by their length to a power, in their own float type. A zero row stays zero."""
    lengths = squared_lengths(block) ** (power / 2)
    return _times(block, np.reciprocal(np.where(lengths > 0, lengths, np.inf))[:, None])


def _times(block: Matrix, factors: np.ndarray) -> Matrix:
    return sparse.csr_array(block.multiply(factors)) if sparse.issparse(block) else block * factors
