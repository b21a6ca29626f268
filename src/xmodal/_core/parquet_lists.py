"""A Parquet column of lists of numbers, as a matrix that is decoded as its rows are read."""

from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from xmodal._core.frames import arrow_matrix, list_lengths, plain_arrow
from xmodal._core.on_disk import OnDisk

#: The values in a batch, and the bytes of the batches that are kept for the next reads.
_BATCH_VALUES, _KEPT_BYTES = 1 << 19, 64 << 20


class RowGroup(NamedTuple):
    path: Path
    number: int
    n_rows: int
    #: By column. A null or empty list counts as one.
    n_values: dict[str, int]


def _batches(group: RowGroup, name: str, size: int) -> Iterator[Any]:
    """A row group may be larger than memory, so it is streamed."""
    from pyarrow.parquet import ParquetFile

    with ParquetFile(group.path, buffer_size=1 << 20, pre_buffer=False) as file:
        for batch in file.iter_batches(size, [group.number], [name], use_threads=False):
            yield plain_arrow(batch.column(0))


def on_disk(groups: list[RowGroup], name: str) -> tuple[OnDisk, np.ndarray | None] | None:
    """The column's matrix, and the runs if each row has a list of unequally many vectors.

    None if it is no matrix of numbers, as with sets of classes, or a row that is null.
    """
    import pyarrow.compute as pc

    inner, shape = next(_batches(groups[0], name, 1)), []
    while hasattr(inner.type, "value_field") and len(inner):
        shape.append(int(list_lengths(inner)[0]))
        inner = plain_arrow(pc.list_flatten(inner))
    if not len(inner) or (dtype := inner.to_numpy().dtype).kind not in "biuf":
        return None
    size, runs = max(_BATCH_VALUES // prod(shape), 1), None
    if len(shape) == 2:
        runs = np.concatenate([list_lengths(b) for g in groups for b in _batches(g, name, size)])
        runs, shape = (None, shape) if (runs == runs[0]).all() else (runs, shape[1:])
    stored = ListColumn(groups, name, size, tuple(shape), dtype, runs)
    n_empty = 0 if runs is None else np.count_nonzero(runs == 0)
    if sum(group.n_values[name] for group in groups) != prod(stored.shape) + n_empty:
        return None
    return OnDisk(stored, str(groups[0].path)), runs


class ListColumn:
    """Gives slices of rows. Reading on from the last slice is cheap, and threads may share it."""

    def __init__(
        self,
        groups: list[RowGroup],
        name: str,
        size: int,
        row_shape: tuple[int, ...],
        dtype: np.dtype,
        runs: np.ndarray | None,
    ) -> None:
        self.name, self.size, self.dtype, self.has_runs = name, size, dtype, runs is not None
        #: The row group of each batch, and its first row there.
        self.places = [(group, row) for group in groups for row in range(0, group.n_rows, size)]
        starts = accumulate((min(size, g.n_rows - row) for g, row in self.places), initial=0)
        self.starts = [*starts] if runs is None else np.r_[0, runs.cumsum()][[*starts]].tolist()
        self.shape, self.chunks = (self.starts[-1], *row_shape), (size, *row_shape)
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock, self._next = Lock(), -1
        self._kept: dict[int, np.ndarray] = {}
        self._stream: Iterator[Any] = iter(())

    def __getitem__(self, rows: Any) -> np.ndarray:
        if not isinstance(rows, slice):
            return OnDisk(self, self.name)[:][rows]
        numbers = range(bisect(self.starts, rows.start) - 1, bisect(self.starts, rows.stop - 1))
        with self._lock:
            batches = [(self._batch(number), self.starts[number]) for number in numbers]
        return np.concatenate([b[max(rows.start - at, 0) : rows.stop - at] for b, at in batches])

    def _batch(self, number: int) -> np.ndarray:
        group, row = self.places[number]
        first = number - row // self.size
        if number not in self._kept and not first < self._next <= number:
            self._stream, self._next = _batches(group, self.name, self.size), first
        while number not in self._kept:
            # Should the read fail, the next one starts afresh.
            at, self._next = self._next, -1
            batch = self._matrix(next(self._stream), at)
            self._kept[at], self._next = batch, at + 1
            while len(self._kept) > 1 + _KEPT_BYTES // (self.dtype.itemsize * _BATCH_VALUES):
                del self._kept[next(iter(self._kept))]
        return self._kept[number]

    def _matrix(self, column: Any, number: int) -> np.ndarray:
        import pyarrow.compute as pc

        start, stop = self.starts[number : number + 2]
        column = pc.list_flatten(column) if self.has_runs else column
        matrix = arrow_matrix(column, f"column {self.name}", start)
        if not np.can_cast(matrix.dtype, self.dtype) or len(matrix) != stop - start:
            raise ValueError(f"column {self.name} changes, or has a null, after row {start:,}")
        return matrix.astype(self.dtype, copy=False).reshape(stop - start, *self.shape[1:])
