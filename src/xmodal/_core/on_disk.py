"""Matrices that stay in their files, even when they are transposed or some rows are picked."""

from bisect import bisect
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.memory import require_memory
from xmodal._core.partial import Partial
from xmodal._core.reading import reading
from xmodal._core.repeated import Repeated
from xmodal._core.rows import block_rows

#: Rows picked from a memory map, and MATLAB 7.3 variables, are copied if they take fewer bytes.
IN_MEMORY = 64 << 20
#: Reading this many unwanted values takes as long as starting another read.
_SKIPPED = 1 << 14


@dataclass(frozen=True, eq=False)
class OnDisk:
    """An array in a file that is read when it is indexed.

    Attributes
    ----------
    stored : array-like
    file : str
        For error messages.
    turned : bool
        The order of the axes is reversed.
    flat : bool
        All axes but the first are joined.
    rows : array or None
        The rows that are kept.
    """

    stored: Any
    file: str
    turned: bool = False
    flat: bool = False
    rows: np.ndarray | None = None

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.stored.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        first, *rest = self.stored.shape[:: -1 if self.turned else 1]
        first = first if self.rows is None else len(self.rows)
        return (first, prod(rest)) if self.flat else (first, *rest)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} in {self.file}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        key, *columns = key if isinstance(key, tuple) and key else (key,)
        if key is Ellipsis or (isinstance(key, tuple) and not key):
            return self[:][(..., *columns)]
        if isinstance(key, slice) and self._is_as_stored(span := range(len(self))[key]):
            with reading(self.file, "an array"):
                block = self.stored[span.start : span.stop].reshape(len(span), *self.shape[1:])
            return block[(slice(None), *columns)]
        if isinstance(key, slice):
            rows = np.arange(*key.indices(len(self)))
        else:
            rows = self._row_numbers(np.asarray(key))
        if np.ndim(rows) == 0:
            return self[[key]][(0, *columns)]
        return self._read(rows if self.rows is None else self.rows[rows])[(slice(None), *columns)]

    def _is_as_stored(self, span: range) -> bool:
        """Whether one read gives a block of rows, with no copy."""
        is_direct = self.rows is None and not (self.turned or hasattr(self.stored, "opened"))
        is_block = 0 < len(span) * prod(self.shape[1:]) * self.dtype.itemsize <= IN_MEMORY
        return is_direct and is_block and span.step == 1

    def _row_numbers(self, key: np.ndarray) -> np.ndarray:
        if key.dtype.kind in "iu" and (not key.size or 0 <= key.min() <= key.max() < len(self)):
            return key
        return np.arange(len(self))[key if key.size else []]

    def _read(self, rows: np.ndarray) -> np.ndarray:
        """Read in slices, as HDF5 takes lists of rows slowly and only in increasing order."""
        width = prod(self.shape[1:])
        require_memory(len(rows) * width * self.dtype.itemsize, f"Reading {self.file}")
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        order = np.argsort(rows, kind="stable")
        rows, start = rows[order], 0
        ends = np.append(np.flatnonzero(np.diff(rows) > self._reach(width)) + 1, len(rows))
        opened: Any = getattr(self.stored, "opened", partial(nullcontext, self.stored))
        with reading(self.file, "an array"), opened() as stored:
            while start < len(rows):
                stop = int(np.searchsorted(rows, rows[start] + block_rows(width)))
                stop = min(stop, int(ends[np.searchsorted(ends, start, "right")]))
                span = slice(int(rows[start]), int(rows[stop - 1]) + 1)
                block = stored[..., span].T if self.turned else stored[span]
                places = rows[start:stop] - span.start
                if not np.array_equal(places, np.arange(len(block))):
                    block = block[places]
                out[order[start:stop]] = block.reshape(stop - start, *out.shape[1:])
                start = stop
        return out

    def _reach(self, width: int) -> int:
        """The longest step between two rows that costs less than a read of its own."""
        if chunks := getattr(self.stored, "chunks", None):
            return max(chunks[-1 if self.turned else 0], _SKIPPED // max(width, 1))
        return block_rows(width) if self.turned else max(1, _SKIPPED // max(width, 1))


def turn(value: Any) -> Any:
    """The array with its axes in reverse order."""
    return replace(value, turned=not value.turned) if isinstance(value, OnDisk) else value.T


def as_matrix(value: Any) -> Any:
    """One row an item: images are flattened, and sparse matrices become CSR."""
    if sparse.issparse(value):
        require_memory(8 * value.shape[0], f"A sparse matrix of {value.shape[0]:,} rows")
        return sparse.csr_array(value)
    if isinstance(value, OnDisk):
        return replace(value, flat=True)
    if isinstance(value, np.memmap) and value.ndim > 2 and not value.flags.c_contiguous:
        return OnDisk(value, str(value.filename), flat=True)
    return value.reshape(len(value), prod(value.shape[1:]))


@dataclass(frozen=True, eq=False)
class Unstacked:
    """An n × k × d array on disk as nk × d, for slices of rows."""

    stack: Any

    @property
    def dtype(self) -> np.dtype:
        return self.stack.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return prod(self.stack.shape[:2]), self.stack.shape[2]

    @property
    def chunks(self) -> tuple[int, int]:
        return block_rows(self.shape[1]), self.shape[1]

    def __getitem__(self, rows: slice) -> np.ndarray:
        k = self.stack.shape[1]
        block = self.stack[rows.start // k : -(-rows.stop // k)].reshape(-1, self.shape[1])
        return block[rows.start % k :][: rows.stop - rows.start]


@dataclass(frozen=True, eq=False)
class Stacked:
    """Arrays on disk, one below another, for slices of rows or, when turned, of the last axis."""

    arrays: list[Any]

    @cached_property
    def dtype(self) -> np.dtype:
        return np.result_type(*{array.dtype for array in self.arrays})

    @cached_property
    def starts(self) -> list[int]:
        return list(accumulate((array.shape[0] for array in self.arrays), initial=0))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.starts[-1], *self.arrays[0].shape[1:]

    def __getitem__(self, rows: Any) -> np.ndarray:
        if not isinstance(rows, slice):
            return np.concatenate([array[rows] for array in self.arrays])
        numbers = range(bisect(self.starts, rows.start) - 1, bisect(self.starts, rows.stop - 1))
        blocks = [
            self.arrays[i][max(rows.start - self.starts[i], 0) : rows.stop - self.starts[i]]
            for i in numbers
        ]
        return np.asarray(blocks[0] if len(blocks) == 1 else np.concatenate(blocks), self.dtype)


def unstack(value: Any) -> Any:
    """An n × k × d array as nk rows."""
    if isinstance(value, OnDisk):
        return OnDisk(Unstacked(value), value.file)
    if isinstance(value, np.memmap) and not value.flags.c_contiguous:
        return OnDisk(Unstacked(value), str(value.filename))
    return value.reshape(-1, value.shape[2])


def repeat_rows(value: Any, index: np.ndarray) -> Any:
    """The rows at an index, each held once. Those that it leaves out are dropped."""
    used = np.zeros(value.shape[0], bool)
    used[index] = True
    if not used.all():
        value, index = take_rows(value, np.flatnonzero(used)), (used.cumsum() - 1)[index]
    return Repeated(value, index)


def take_rows(value: Any, rows: np.ndarray) -> Any:
    """Some rows. Those of a large file stay on disk."""
    if isinstance(value, Partial):
        present = value.present[rows]
        stored = take_rows(value.data, value.present.cumsum()[rows][present] - 1)
        return stored if present.all() else Partial(stored, present)
    if isinstance(value, Repeated):
        return repeat_rows(value.data, value.index[rows])
    if isinstance(value, OnDisk):
        return replace(value, rows=rows if value.rows is None else value.rows[rows])
    if isinstance(value, np.memmap) and value.nbytes > IN_MEMORY:
        return OnDisk(value, str(value.filename), rows=rows)
    return value[rows]


def join(values: list[Any], axis: int) -> Any:
    """Matrices below (axis 0) or beside (axis 1) one another, sparse if any is.

    Those on disk stay there, if they go below one another.
    """
    if len(values) == 1:
        return values[0]
    if any(isinstance(value, Partial | Repeated) for value in values):
        return _join_indirect(values)
    if axis == 0 and all(isinstance(value, OnDisk | np.memmap) for value in values):
        return OnDisk(Stacked(values), str(getattr(values[0], "file", None) or values[0].filename))
    dense = [value for value in values if not sparse.issparse(value)]
    size = sum(prod(value.shape) * value.dtype.itemsize for value in dense)
    require_memory(2 * size, "Joining the matrices")
    if len(dense) == len(values):
        return np.concatenate([np.asarray(value) for value in values], axis)
    blocks = [sparse.csr_array(v if sparse.issparse(v) else np.asarray(v)) for v in values]
    return (sparse.hstack if axis else sparse.vstack)(blocks, format="csr")


def _join_indirect(values: list[Any]) -> Any:
    if any(isinstance(value, Partial) for value in values):
        whole = [v if isinstance(v, Partial) else Partial(v, np.ones(v.shape[0])) for v in values]
        return Partial(join([v.data for v in whole], 0), np.concatenate([v.present for v in whole]))
    views = [v if isinstance(v, Repeated) else Repeated(v, range(v.shape[0])) for v in values]
    starts = accumulate((view.data.shape[0] for view in views), initial=0)
    index = np.concatenate([view.index + at for view, at in zip(views, starts, strict=False)])
    return Repeated(join([view.data for view in views], 0), index)
