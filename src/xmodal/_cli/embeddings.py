"""Computing and writing the embeddings of `xmodal embed`, in this process or on workers."""

import mmap
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from operator import call
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib.format import write_array_header_1_0

from xmodal._core.extras import import_extra
from xmodal._core.files import atomic_write
from xmodal._core.partitions import constant, row_blocks, task
from xmodal._core.paths import patiently
from xmodal._core.rows import Rows
from xmodal._core.text import write_csv
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal.datasets._distributed import as_dask, partition_rows

#: A batch has at most this many rows and, if dense, this many values.
BATCH_ROWS, BATCH_VALUES = 1 << 14, 1 << 22
#: For one file, the workers' embeddings come to this process in rounds of about this many bytes.
ROUND_BYTES = 256 << 20


@dataclass(frozen=True)
class Embedder:
    """A model's view. With `packed`, binary codes become bytes."""

    model: Any
    position: int
    packed: bool

    def batches(self, rows: Rows, labels: Any, span: slice) -> Iterator[np.ndarray]:
        size = BATCH_ROWS if rows.sparse else min(BATCH_ROWS, max(1, BATCH_VALUES // rows.shape[1]))
        for batch in split(span.stop - span.start, size):
            batch = slice(span.start + batch.start, span.start + batch.stop)
            known = {} if labels is None else {"labels": labels[batch]}
            embedded = self.model.transform(rows[batch], view=self.position, **known)
            yield np.packbits(embedded > 0, axis=1) if self.packed else embedded
            _release(rows.data)


def _release(array: Any) -> None:
    """Pages read through a memory map count as the process's memory until they are given back."""
    while (array := getattr(array, "base", None)) is not None:
        if isinstance(array, mmap.mmap) and hasattr(array, "madvise"):
            array.madvise(mmap.MADV_DONTNEED)


class Embeddings:
    """The embeddings of some rows, which are computed as they are written.

    `labels` are given only to code the rows from. If `distributed`, Dask's workers read the rows.
    """

    def __init__(
        self, embedder: Embedder, rows: Rows, ids: Any, labels: Any, work: Work, distributed: bool
    ) -> None:
        self.embedder, self.rows, self.ids, self.labels = embedder, rows, ids, labels
        self.work, self.distributed = work, distributed
        first = next(embedder.batches(rows, labels, slice(0, 1)))
        self.shape, self.dtype = (len(rows), first.shape[1]), first.dtype
        self.size = partition_rows(rows.data, first)
        starts = range(0, len(rows), self.size)
        self.spans = [slice(start, min(start + self.size, len(rows))) for start in starts]

    def to_npy(self, path: Path) -> None:
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": self.shape}
        with atomic_write(path) as file:
            write_array_header_1_0(file, header)
            for batch in self._in_order():
                file.write(batch.tobytes())

    def to_csv(self, path: Path) -> None:
        names: Iterable[Any] = range(len(self.rows))
        if self.ids is not None:
            names = chain.from_iterable(self.ids[span].tolist() for span in self.spans)
        with atomic_write(path, text=True) as file:
            _write_table(file, iter(names), self._in_order(), self.shape[1])

    def to_zarr(self, folder: Path) -> None:
        """Each chunk lies within one partition, so no two workers write to one file."""
        zarr = import_extra("zarr", "files", "Writing Zarr")
        chunks = min(self.size, BATCH_ROWS, self.shape[0]), self.shape[1]
        options = {"shape": self.shape, "chunks": chunks, "dtype": self.dtype}
        zarr.open_array(str(folder), mode="w-", **options)
        self._write_partitions(_ZarrWriter(folder), with_ids=False)

    def to_shards(self, folder: Path, view: str) -> None:
        name = view if view.isascii() and view.isalpha() and view != "ids" else "embeddings"
        writer = _ShardWriter(folder, name, self.size, len(self.spans))
        self._write_partitions(writer, with_ids=self.ids is not None)

    def _in_order(self) -> Iterator[np.ndarray]:
        with self.work.bar("Embedding partitions", len(self.spans)) as step:
            if not self.distributed:
                for span in self.spans:
                    yield from self.embedder.batches(self.rows, self.labels, span)
                    step()
                return
            tasks = self._tasks()
            count = max(1, ROUND_BYTES // (self.size * self.shape[1] * self.dtype.itemsize))
            for start in range(0, len(tasks), count):
                for embedded in self.work.compute(task(list, tasks[start : start + count])):
                    yield embedded
                    step()

    def _write_partitions(self, write: Callable[..., None], with_ids: bool) -> None:
        if not self.distributed:
            with self.work.bar("Embedding partitions", len(self.spans)) as step:
                for span in self.spans:
                    embedded = np.concatenate(
                        [*self.embedder.batches(self.rows, self.labels, span)]
                    )
                    write(span.start, embedded, self.ids[span] if with_ids else None)
                    step()
            return
        ids = as_dask(self.ids, self.size).to_delayed() if with_ids else [None] * len(self.spans)
        shared, parts = constant(write), zip(self.spans, self._tasks(), ids, strict=True)
        tasks = [task(call, shared, span.start, *part) for span, *part in parts]
        self.work.compute(task(list, tasks), "Embedding")

    def _tasks(self) -> list[Any]:
        shared, labels = constant(self.embedder), self.labels
        blocks = row_blocks(as_dask(self.rows.data, self.size))
        known = [None if labels is None else constant(labels[span]) for span in self.spans]
        return [
            task(_embed, shared, block, own, self.rows.what, span.start)
            for block, own, span in zip(blocks, known, self.spans, strict=True)
        ]


def _embed(embedder: Embedder, block: Any, labels: Any, what: str, start: int) -> np.ndarray:
    rows = Rows(block, what, start)
    return np.concatenate([*embedder.batches(rows, labels, slice(0, len(rows)))])


def _write_table(
    file: IO[str], ids: Iterator[Any], batches: Iterable[np.ndarray], width: int
) -> None:
    write_csv(file, [["id", *(f"c{column}" for column in range(width))]])
    for batch in batches:
        write_csv(file, ([next(ids), *row] for row in batch))


@dataclass(frozen=True)
class _ZarrWriter:
    folder: Path

    def __call__(self, start: int, embedded: np.ndarray, ids: None) -> None:
        zarr = import_extra("zarr", "files", "Writing Zarr")
        zarr.open_array(str(self.folder), mode="r+")[start : start + len(embedded)] = embedded


@dataclass(frozen=True)
class _ShardWriter:
    """Names such as image-00007-of-00042.npy let `datasets.load` notice a missing shard."""

    folder: Path
    name: str
    size: int
    count: int

    def __call__(self, start: int, embedded: np.ndarray, ids: Any) -> None:
        arrays = {self.name: embedded}
        if ids is not None:
            arrays["ids"] = ids.astype(str) if ids.dtype == object else ids
        for name, array in arrays.items():
            path = self.folder / f"{name}-{start // self.size:05}-of-{self.count:05}.npy"
            with atomic_write(path) as file:
                np.save(file, array, allow_pickle=False)


@contextmanager
def draft_folder(output: Path) -> Iterator[Path]:
    """A new folder that gets the output's name only once the block has ended without error."""
    output = output.resolve()
    draft = output.with_name(f"{output.name}.partial")
    try:
        draft.mkdir()
    except FileExistsError:
        raise ValueError(
            f"{draft} is being written, or is left from a run that was killed. If so, delete it."
        ) from None
    try:
        yield draft
        if output.exists():
            output.rmdir()
        patiently(lambda: draft.rename(output))
    finally:
        shutil.rmtree(draft, ignore_errors=True)
