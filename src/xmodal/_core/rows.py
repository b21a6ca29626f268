"""One feature matrix, wherever it is stored, read as checked blocks of floats."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from scipy import sparse

from xmodal._core import partitions
from xmodal._core.frames import from_columns
from xmodal._core.memory import held_bytes, require_memory
from xmodal._core.partial import Partial
from xmodal._core.repeated import Repeated, require_known_shape
from xmodal._core.tensors import from_tensor
from xmodal._core.threads import split

#: A finite float32 or float64 matrix: a C-ordered array or canonical CSR. Never write to one: it
#: may be the user's own memory.
Matrix: TypeAlias = Any

BLOCK_ROWS = 4096
BLOCK_VALUES = 1 << 22


def block_rows(width: int) -> int:
    """How many rows make a block, when the work holds `width` values for each."""
    return max(1, min(BLOCK_ROWS, BLOCK_VALUES // max(width, 1)))


def dense(block: Matrix) -> np.ndarray:
    """The block as an array."""
    return block.toarray() if sparse.issparse(block) else block


@dataclass(frozen=True, eq=False)
class Lazy:
    """A matrix whose rows are made as they are read. `_meta` is an empty block, as in Dask."""

    read: Callable[[Any], Matrix]
    shape: tuple[int, int]
    _meta: Matrix

    @property
    def dtype(self) -> np.dtype:
        return self._meta.dtype

    def __getitem__(self, rows: slice | np.ndarray) -> Matrix:
        return self.read(rows)


@dataclass(frozen=True, eq=False)
class _Gaps:
    """Which rows of a view exist."""

    present: np.ndarray

    @cached_property
    def places(self) -> np.ndarray:
        """Each row's number among those that exist: eight bytes per row, so made only on demand."""
        return self.present.cumsum() - 1


class Rows:
    """An array, sparse matrix, data frame, memory map, HDF5, Zarr or Dask array, or indirect view.

    The shape and type are checked at once. Values are checked as they are read, so that data on
    disk is read only once. `take` and `map` read nothing, and leave the rows where they are.
    Passes over all the rows are in `xmodal._core.blocks`.

    Parameters
    ----------
    data : matrix-like
        A 1-D array is one row.
    what : str
        The subject of error messages, such as "View 'image'".
    offset : int
        The number of the first row, where this is a part of a larger matrix.

    Attributes
    ----------
    index : array or None
        Each row's item, if items may stand in several rows.
    present : array of bool or None
        The rows that exist, if some do not. Reading another is an error: read `stored` instead.
    screened : bool
        Outliers have been looked for.
    resident, scattered : bool
        The values are in memory; they are not, and reading in order jumps about their file.
    """

    index: np.ndarray | None = None
    present: np.ndarray | None = None
    scattered = screened = False
    _stored: "Rows"
    #: The rows that these were taken from, and their numbers there.
    _origin: tuple["Rows", np.ndarray] | None = None

    def __init__(self, data: Any, what: str, offset: int = 0) -> None:
        data = from_columns(data, what)
        self.columns: list[str] | None = None
        if isinstance(data, Repeated):
            data = Rows(data.data, what).repeat(data.index)
        if isinstance(data, Partial):
            data = Rows(data.data, what).among(data.present)
        if isinstance(data, Rows):
            vars(self).update(vars(data), what=what, offset=offset)
            return
        if hasattr(data, "columns"):
            if all(isinstance(column, str) for column in data.columns):
                self.columns = list(data.columns)
            data = _frame_values(data, what)
        self.data: Any = _numeric_matrix(data, what)
        self.what = what
        self.offset = offset
        self.shape: tuple[int, int] = (int(self.data.shape[0]), int(self.data.shape[1]))
        single = self.data.dtype.kind == "f" and self.data.dtype.itemsize <= 4
        self.dtype: np.dtype = np.dtype(np.float32 if single else np.float64)
        self.distributed = hasattr(self.data, "dask")
        self.sparse = sparse.issparse(getattr(self.data, "_meta", self.data))
        self.resident = isinstance(self.data, np.ndarray) or sparse.issparse(self.data)

    def __len__(self) -> int:
        return self.shape[0]

    def __sizeof__(self) -> int:
        """Dask runs a task where its largest input is, and goes by this size."""
        return held_bytes(self.data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(dense(self.load()), dtype, copy=copy)

    def __getitem__(self, rows: slice | np.ndarray) -> Matrix:
        """The rows of a slice, or at increasing row numbers."""
        if self.present is not None:
            return self.data[rows]
        whole = isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1)
        if self.distributed:
            block = partitions.fetch(self.data, _as_numbers(rows, len(self)))
        elif not (self.resident or isinstance(self.data, Lazy)) and _close_together(rows):
            block = self.data[int(rows[0]) : int(rows[-1]) + 1][rows - rows[0]]
        else:
            block = self.data if whole and sparse.issparse(self.data) else self.data[rows]
        if sparse.issparse(block):
            block = sparse.csr_array(block, dtype=self.dtype)
            if not block.has_canonical_format:
                block = block.copy()
                block.sum_duplicates()
            values = block.data
        else:
            values = block = np.ascontiguousarray(block, dtype=self.dtype)
        with np.errstate(all="ignore"):
            # Unlike `@` between two vectors, `dot` lets other threads run.
            suspect = not np.isfinite(np.dot(values.ravel(), values.ravel()))
        if suspect:
            self._refuse_non_finite(block, rows)
        return block

    def take(self, numbers: np.ndarray) -> "Rows":
        """The rows at these numbers, in any order."""
        if self.present is not None:
            present = self.present[numbers]
            return self.stored.take(self.present.cumsum()[numbers[present]] - 1).among(present)
        source, at = (
            (self._origin[0], self._origin[1][numbers]) if self._origin else (self, numbers)
        )
        if self.distributed:
            taken = Rows(partitions.take(source.data, at), self.what)
        else:
            read, shape = partial(source._taken, at), (len(at), self.shape[1])
            taken = Rows(Lazy(read, shape, self._empty(self.sparse)), self.what)
        taken.columns, taken.resident, taken._origin = self.columns, self.resident, (source, at)
        taken.scattered = source.scattered or not (self.resident or (np.diff(at) >= 0).all())
        taken.index = None if self.index is None else self.index[numbers]
        taken.screened = self.screened
        return taken

    def where(self, kept: np.ndarray) -> "Rows":
        """The rows where `kept` is True. On Dask this needs no number for each row."""
        if kept.all():
            return self
        if self.present is not None:
            return self.stored.where(kept[self.present]).among(self.present[kept])
        if not self.distributed:
            return self.take(np.flatnonzero(kept))
        rows = Rows(partitions.compress(self.data, kept), self.what)
        rows.columns, rows.screened = self.columns, self.screened
        return rows.with_index(None if self.index is None else self.index[kept])

    @property
    def mask(self) -> np.ndarray:
        """True for each row that exists. It is read-only, and takes no memory if all do."""
        return np.broadcast_to(True if self.present is None else self.present, len(self))

    @property
    def stored(self) -> "Rows":
        """The rows that exist: the reverse of `among`."""
        if self.present is None:
            return self
        rows = self._stored.with_index(None if self.index is None else self.index[self.present])
        rows.what, rows.screened = self.what, self.screened
        return rows

    def among(self, present: np.ndarray | None) -> "Rows":
        """A view with a row for each entry of `present`: one of these where it is True."""
        if present is None or present.all():
            return self
        if self.present is not None:
            present = present.copy()
            present[np.flatnonzero(present)] = self.present
        rows, stored = copy(self), self.stored
        rows.present, rows._stored, rows._origin = present, stored, None
        rows.shape = (len(present), self.shape[1])
        read = partial(stored._among, _Gaps(present))
        rows.data = Lazy(read, rows.shape, self._empty(self.sparse))
        if stored.index is not None:  # each missing row is an item of its own
            rows.index = stored.index.max(initial=0) + (~present).cumsum()
            rows.index[present] = stored.index
        return rows

    def as_screened(self) -> "Rows":
        """The same rows, in which no outlier will be looked for."""
        rows = copy(self)
        rows.screened = True
        return rows

    def in_one_partition(self) -> "Rows":
        """The same few rows, which on Dask one worker then holds together."""
        return Rows(self.data.rechunk(-1), self.what) if self.distributed else self

    def repeat(self, index: np.ndarray | None) -> "Rows":
        """A view in which these rows are the items: the reverse of `distinct`."""
        return self if index is None else self.take(index).with_index(index)

    def with_index(self, index: np.ndarray | None) -> "Rows":
        """The same rows, of which those with one number are known to be equal."""
        rows = copy(self)
        rows.index = index
        return rows

    def distinct(self) -> tuple["Rows", np.ndarray | None]:
        """Each item once, and each row's number among them. For plain rows: themselves, None."""
        if self.index is None:
            return self, None
        _, first, index = np.unique(self.index, return_index=True, return_inverse=True)
        return self.take(first).with_index(None), index

    def by_item(self, function: Callable[["Rows"], Any]) -> "Rows":
        """The matrix that `function` makes of the distinct rows, repeated as these are."""
        items, index = self.stored.distinct()
        made = Rows(function(items), self.what)
        made.screened = self.screened
        return made.repeat(index).among(self.present)

    def map(
        self, function: Callable[[Matrix], Matrix], width: int | None = None, sparse: bool = False
    ) -> "Rows":
        """The rows that `function` makes of each block: as many, in this float type.

        They are `width` wide (by default, as these are), and dense unless `sparse`.
        """
        width = self.shape[1] if width is None else width
        meta = self._empty(sparse, width)
        if self.present is not None:
            return self.stored.map(function, width, sparse).among(self.present)
        if self.distributed:
            data = partitions.map_partitions(function, self, meta)
            mapped = Rows(data, self.what).with_index(self.index)
        elif self.index is not None:
            return self.by_item(lambda items: items.map(function, width, sparse))
        else:
            read = partial(self._mapped, function, meta)
            mapped = Rows(Lazy(read, (len(self), width), meta), self.what)
            mapped.resident, mapped.scattered = self.resident, self.scattered
        mapped.screened = self.screened
        return mapped

    def held(self) -> "Rows":
        """These rows read into memory once, to be read often. Dask arrays stay on the cluster."""
        return self if self.distributed else self.by_item(Rows.load)

    def blocks(self, width: int | None = None) -> list[slice]:
        """Blocks of rows, for work that holds `width` values a row (by default, the row)."""
        return split(len(self), block_rows(self.shape[1] if width is None else width))

    def load(self) -> Matrix:
        """The whole matrix. It is copied only if its type, order or storage requires that."""
        data = self.data
        ready = isinstance(data, np.ndarray) and data.dtype == self.dtype
        if not self.sparse and not (ready and data.flags.c_contiguous):
            size = self.shape[0] * self.shape[1] * self.dtype.itemsize
            require_memory(size, f"{self.what}, read whole,")
        return self[:]

    def _empty(self, compressed: bool, width: int | None = None) -> Matrix:
        empty = np.zeros((0, width or self.shape[1]), self.dtype)
        return sparse.csr_array(empty) if compressed else empty

    def _taken(self, numbers: np.ndarray, rows: slice | np.ndarray) -> Matrix:
        # HDF5 reads only increasing, distinct rows.
        distinct, places = np.unique(chosen := numbers[rows], return_inverse=True)
        block = self[_as_slice(distinct)]
        return block if np.array_equal(distinct, chosen) else block[places]

    def _among(self, gaps: _Gaps, rows: slice | np.ndarray) -> Matrix:
        present = gaps.present
        if not present[rows].all():
            row = np.arange(len(present))[rows][present[rows].argmin()]
            raise ValueError(
                f"{self.what} is missing for item {row}, but every row is needed here. "
                "Pass the rows that exist, which a Partial has in .data."
            )
        return self[_as_slice(gaps.places[rows])]

    def _mapped(self, function: Callable, meta: Matrix, rows: slice | np.ndarray) -> Matrix:
        numbers = _as_numbers(rows, len(self))
        width = max(meta.shape[1] * (not sparse.issparse(meta)), self.shape[1] * (not self.sparse))
        parts = split(len(numbers), block_rows(width))
        if sparse.issparse(meta):
            blocks = [function(self[_as_slice(numbers[part])]) for part in parts]
            return sparse.vstack([meta, *blocks], "csr", self.dtype)
        out = np.empty((len(numbers), meta.shape[1]), self.dtype)
        for part in parts:
            out[part] = function(self[_as_slice(numbers[part])])
        return out

    def _refuse_non_finite(self, block: Matrix, rows: slice | np.ndarray) -> None:
        values = block.data if sparse.issparse(block) else block.ravel()
        place = int(np.argmin(np.isfinite(values)))
        if np.isfinite(values[place]):
            return
        if sparse.issparse(block):
            row = int(np.searchsorted(block.indptr, place, "right")) - 1
            column = block.indices[place]
        else:
            row, column = divmod(place, block.shape[1])
        row = (range(len(self))[rows] if isinstance(rows, slice) else rows)[row]
        name = f" ({self.columns[column]!r})" if self.columns else ""
        raise ValueError(
            f"{self.what} has {'NaN' if np.isnan(values[place]) else 'infinity'} at row "
            f"{self.offset + row}, column {column}{name}, counting from 0. "
            "Fill in the value or drop the row."
        )


def _as_numbers(rows: slice | np.ndarray, n_rows: int) -> np.ndarray:
    return np.arange(*rows.indices(n_rows)) if isinstance(rows, slice) else rows


def _as_slice(numbers: np.ndarray) -> slice | np.ndarray:
    """Increasing row numbers, as a slice if they have no gap."""
    first, last = (int(numbers[0]), int(numbers[-1])) if len(numbers) else (0, -1)
    return slice(first, last + 1) if last - first + 1 == len(numbers) else numbers


def _close_together(rows: slice | np.ndarray) -> TypeGuard[np.ndarray]:
    """A file gives these rows sooner with all those between them than one by one."""
    return isinstance(rows, np.ndarray) and len(rows) > 0 and rows[-1] - rows[0] < 4 * len(rows)


def _frame_values(frame: Any, what: str) -> Any:
    if not hasattr(frame, "iloc"):
        return np.asarray(frame)
    for column, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(f"{what} has a column that is not numeric: {column!r} ({dtype}).")
    if hasattr(frame, "sparse") and all(dtype.fill_value == 0 for dtype in frame.dtypes):
        return frame.sparse.to_coo()
    if all(isinstance(dtype, np.dtype) for dtype in frame.dtypes):
        return frame.to_numpy()
    return frame.to_numpy(dtype=np.float64, na_value=np.nan)


def _numeric_matrix(data: Any, what: str) -> Any:
    data = from_tensor(data)
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
    stored = isinstance(getattr(data, "dtype", None), np.dtype) and len(data.shape) == 2
    if not sparse.issparse(data) and (not stored or isinstance(data, np.matrix)):
        try:
            data = np.asarray(data)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{what} is not one matrix of numbers: {error}") from error
    if isinstance(data, np.ndarray) and data.dtype == object:
        try:
            data = data.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{what} is not one matrix of numbers: {error}") from error
    if data.dtype.kind not in "biuf":
        raise ValueError(f"{what} must hold real numbers, not {data.dtype}.")
    require_known_shape(data, what)
    if len(data.shape) == 1:
        data = data.reshape(1, -1)
    if len(data.shape) != 2 or data.shape[1] == 0:
        raise ValueError(f"{what} has shape {data.shape}, but must be samples × features.")
    return data.tocsr() if sparse.issparse(data) else data
