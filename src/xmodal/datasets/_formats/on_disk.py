"""Matrices that stay in their files, however they are turned and whichever rows are kept."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.memory import require_memory
from xmodal._core.rows import block_rows
from xmodal.datasets._formats.variables import reading

#: Rows picked from a memory map, and MATLAB 7.3 variables, are copied if they take fewer bytes.
IN_MEMORY = 64 << 20


@dataclass(frozen=True, eq=False)
class OnDisk:
    """An HDF5, Zarr or memory-mapped array that is read when it is indexed.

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
        if isinstance(key, slice):
            rows = np.arange(*key.indices(len(self)))
        else:
            rows = self._row_numbers(np.asarray(key))
        if np.ndim(rows) == 0:
            return self[[key]][(0, *columns)]
        return self._read(rows if self.rows is None else self.rows[rows])[(slice(None), *columns)]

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
        while start < len(rows):
            stop = int(np.searchsorted(rows, rows[start] + block_rows(width)))
            span = slice(int(rows[start]), int(rows[stop - 1]) + 1)
            with reading(self.file, "an array"):
                block = self.stored[..., span].T if self.turned else self.stored[span]
            places = rows[start:stop] - span.start
            if not np.array_equal(places, np.arange(len(block))):
                block = block[places]
            out[order[start:stop]] = block.reshape(stop - start, *out.shape[1:])
            start = stop
        return out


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


def take_rows(value: Any, rows: np.ndarray) -> Any:
    """Some rows. Those of a large file stay on disk."""
    if isinstance(value, OnDisk):
        return replace(value, rows=rows if value.rows is None else value.rows[rows])
    if isinstance(value, np.memmap) and value.nbytes > IN_MEMORY:
        return OnDisk(value, str(value.filename), rows=rows)
    return value[rows]


def join(values: list[Any], axis: int) -> Any:
    """Matrices below (axis 0) or beside (axis 1) one another, sparse if any is."""
    if len(values) == 1:
        return values[0]
    dense = [value for value in values if not sparse.issparse(value)]
    size = sum(prod(value.shape) * value.dtype.itemsize for value in dense)
    require_memory(2 * size, "Joining the matrices")
    if len(dense) == len(values):
        return np.concatenate([np.asarray(value) for value in values], axis)
    blocks = [sparse.csr_array(v if sparse.issparse(v) else np.asarray(v)) for v in values]
    return (sparse.hstack if axis else sparse.vstack)(blocks, format="csr")
