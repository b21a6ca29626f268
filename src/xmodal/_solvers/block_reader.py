"""A view's blocks, in the form that is quickest to multiply without losing precision."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from xmodal._core.labels import Labels
from xmodal._core.matrices import near_one
from xmodal._core.rows import Matrix, Rows, block_rows, dense
from xmodal._kernels import row_scan
from xmodal._solvers.set_sums import membership

#: Below this share of non-zeros, sparse products beat BLAS, however the rows are stored.
SPARSE_DENSITY = 0.03
#: A float32 column whose sum of squares is outside this range is rescaled before any product.
SAFE_SQUARES = (1e-24, 1e30)
#: A block of this size is still in the cache when it is read again.
CACHED_BYTES = 1 << 23

#: A function applied to each block of a view before it is summed, and the width of its result.
Projection = tuple[Callable[[Matrix], np.ndarray], int]


class Block(NamedTuple):
    """Some labelled pairs. ``member.T @ points[i]`` has view i's sum for each label set.

    Without groups the points are the rows. With them, see `ViewReader.read_groups`.
    """

    points: Sequence[Matrix]
    deviations: Sequence[Matrix]
    member: Matrix


class PairReader:
    """Gives blocks of all the views. If there are `groups`, the rows of each are together."""

    def __init__(
        self,
        views: Sequence[Rows],
        projections: Sequence[Projection | None],
        labels: Labels | None,
        groups: np.ndarray | None,
    ) -> None:
        self.views = [ViewReader(v, p, labels) for v, p in zip(views, projections, strict=True)]
        self.sets = np.zeros(len(views[0]), np.int8) if labels is None else labels.index
        self.n_sets = 1 if labels is None else labels.sets.shape[0]
        self.follows = np.zeros(len(self.sets), bool)
        if groups is not None:
            self.follows[1:] = (np.diff(groups) == 0) & (self.sets[1:] >= 0)
        self.repeats = int(self.follows.sum())
        self.alike = [
            not self.repeats
            or (v.index is not None and not np.diff(v.index)[self.follows[1:]].any())
            for v in views
        ]

    def vary(self, i: int, j: int) -> bool:
        """Both views vary within groups."""
        return not (self.alike[i] or self.alike[j])

    def read(self, rows: slice) -> Block:
        kept = self.sets[rows] >= 0
        index = self.sets[rows][kept]
        roots = np.ones(len(index))
        if self.repeats and len(index):
            # A group that two blocks share counts as one in each, which changes no product.
            firsts = np.union1d(0, np.flatnonzero(~self.follows[rows][kept]))
            sizes = np.diff(firsts, append=len(index))
            index, roots = index[firsts], np.sqrt(sizes)
            views = zip(self.views, self.alike, strict=True)
            points, deviations = zip(
                *(v.read_groups(rows, kept, sizes, a) for v, a in views), strict=True
            )
        else:
            points, deviations = tuple(view.read(rows, kept) for view in self.views), ()
        return Block(points, deviations, membership(index, self.n_sets, roots))


class ViewReader:
    """Gives a view's labelled rows, block by block.

    Dense blocks have a rough mean taken off, so that float32 keeps the digits that vary. Sparse
    ones are multiplied in float64, and shifted only in the columns that have no zeros.
    """

    def __init__(self, view: Rows, projection: Projection | None, labels: Labels | None) -> None:
        self.view = view
        self.project = projection[0] if projection else None
        self.width = projection[1] if projection else view.shape[1]
        self.held = self.width if view.sparse else view.shape[1]
        first = 0 if labels is None or not len(view) else int(np.argmax(labels.index >= 0))
        rows = slice(first, first + min(256, block_rows(self.held)))
        sample = dense(self._block(rows))
        if labels is not None:
            sample = sample[labels.index[rows] >= 0]
        self.sparse = np.count_nonzero(sample) <= SPARSE_DENSITY * sample.size
        self.dtype = np.dtype(np.float64) if self.sparse else sample.dtype
        self.shift = np.zeros(self.width, self.dtype)
        if len(sample):
            shifted = sample.all(axis=0) if self.sparse else slice(None)
            self.shift[shifted] = sample[:, shifted].mean(axis=0, dtype=np.float64)

    @property
    def block_rows(self) -> int:
        """Few enough rows to stay in the cache, but enough to outweigh adding their product."""
        fitting = block_rows(self.held // 2)
        if self.view.sparse:
            return fitting
        cached = CACHED_BYTES // (self.held * self.view.dtype.itemsize)
        return min(fitting, max(cached, 256 if self.sparse else 4 * self.width))

    def read(self, rows: slice | np.ndarray, kept: np.ndarray) -> Matrix:
        block = self._block(rows)
        compressed = _compressed(block) if self.sparse else None
        if compressed is None:
            if kept.all() or block.dtype != self.dtype:
                return dense(block if kept.all() else block[kept]) - self.shift
            own = dense(block[kept])
            return np.subtract(own, self.shift, out=own)
        if self.shift.any():
            ones = sparse.csr_array(np.ones((len(kept), 1)))
            compressed = compressed - ones @ sparse.csr_array(self.shift[None])
        return compressed if kept.all() else compressed[kept]

    def read_groups(
        self, rows: slice, kept: np.ndarray, sizes: np.ndarray, alike: bool
    ) -> tuple[Matrix, Matrix | None]:
        """For runs of `sizes` kept rows: each mean × √size, and the deviations from the means.

        The products of the two add up to those of the rows. If the rows of each run are `alike`,
        only one is read, and there are no deviations.
        """
        ends, dtype = np.append(0, np.cumsum(sizes)), self.dtype
        if alike:
            firsts = rows.start + np.flatnonzero(kept)[ends[:-1]]
            means, deviations = self.read(firsts, np.ones(len(firsts), bool)), None
        else:
            block, owners = self.read(rows, kept), np.repeat(np.arange(len(sizes)), sizes)
            shares = (1 / sizes).astype(dtype)[owners], np.arange(len(owners)), ends
            means = sparse.csr_array(shares, shape=(len(sizes), len(owners))) @ block
            several = sizes[owners] > 1
            deviations = (block if several.all() else block[several]) - means[owners[several]]
        return sparse.diags_array(np.sqrt(sizes).astype(dtype)) @ means, deviations

    def _block(self, rows: slice | np.ndarray) -> Matrix:
        block = self.view[rows]
        return self.project(block) if self.project else block


class Factor(NamedTuple):
    """A block as `values` × `units`, so that products of the values neither underflow nor overflow.

    The units are a power of two for each column, which changes no digit. None stands for all ones.
    """

    values: Matrix
    units: np.ndarray | None = None

    @classmethod
    def of(cls, block: Matrix) -> "Factor":
        """Rescale, in place, a block that a reader gave."""
        if block.dtype != np.float32 or not block.shape[0]:
            return cls(block)
        squares = np.einsum("ij,ij->j", block, block)
        unsafe = np.flatnonzero((squares < SAFE_SQUARES[0]) | (squares > SAFE_SQUARES[1]))
        if not block[:, unsafe].any():
            return cls(block)
        exponents = near_one(block[:, unsafe], axis=0)[0]
        block[:, unsafe] = np.ldexp(block[:, unsafe], exponents)
        units = np.ones(block.shape[1])
        units[unsafe] = np.ldexp(1.0, -exponents)
        return cls(block, units)

    def times(self, other: "Factor") -> Matrix:
        """``selfᵀ other``, in the units of the data."""
        product = other.in_units(self.values.T @ other.values)
        return product if self.units is None else product * self.units[:, None]

    def in_units(self, combined: Matrix) -> Matrix:
        """Sums of the rows of `values`, in the units of the data."""
        return combined if self.units is None else combined * self.units


def _compressed(block: Matrix) -> Matrix | None:
    """The block as float64 CSR, unless it is much denser than the view's first rows were."""
    most = 3 * SPARSE_DENSITY * block.shape[0] * block.shape[1]
    if sparse.issparse(block):
        return block.astype(np.float64, copy=False) if block.nnz <= most else None
    starts, columns = np.empty(len(block) + 1, np.int32), np.empty(int(most), np.int32)
    values = np.empty(len(columns))
    size = row_scan.compress(np.ascontiguousarray(block), starts, columns, values)
    if size < 0:
        return None
    return sparse.csr_array((values[:size].copy(), columns[:size].copy(), starts), block.shape)
