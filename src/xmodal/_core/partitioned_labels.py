"""Labels that stay in the partitions of a Dask array."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xmodal._core.labels import Labels, concatenate, encode_labels, require_rows
from xmodal._core.partitions import compress, constant, each_block, row_blocks, task, tree
from xmodal._core.work import SERIAL, Work


def lazy_labels(y: Any, n_rows: int, work: Work = SERIAL) -> Labels:
    """As `encode_labels`, but the labels of a Dask array or series stay on the workers."""
    if hasattr(y, "to_dask_array") and y.ndim == 1:
        y = (y if isinstance(y.dtype, np.dtype) else y.astype(object)).to_dask_array(lengths=True)
    if isinstance(y, PartitionedLabels):
        require_rows((len(y),), n_rows, "y")
        return y
    if not hasattr(y, "dask") or not hasattr(y, "chunks") or y.ndim not in (1, 2):
        return encode_labels(y, n_rows)
    if np.isnan(y.shape).any():
        y = y.copy().compute_chunk_sizes()
    require_rows(y.shape, n_rows, "y")
    return PartitionedLabels(y, work)


class PartitionedLabels(Labels):
    """Labels of which this process holds only the distinct sets and their counts.

    A pass over the partitions encodes each one's labels on its worker. Reading `index` brings four
    bytes a row to this process, so a fit that needs only sums never reads it.
    """

    def __new__(cls, *args: Any, **fields: Any) -> Any:
        """`dataclasses.replace` passes every field, `index` too, so its result is local."""
        return Labels(**fields) if "index" in fields else super().__new__(cls)

    def __init__(self, array: Any, work: Work, vocabulary: Labels | None = None) -> None:
        known = constant(vocabulary)
        terms = [task(_Tally.of, block, known) for block in row_blocks(array)]
        tally = work.compute(tree(terms), "Reading labels")
        sets = tally.sets
        vars(self).update(names=sets.names, sets=sets.sets, positional=sets.positional)
        self._array, self._work = array, work
        self._counts, self._vocabulary = tally.counts, sets[:0]

    def __len__(self) -> int:
        return int(self._array.shape[0])

    def __repr__(self) -> str:
        return f"PartitionedLabels({len(self):,} rows, {len(self._counts):,} sets)"

    def __getitem__(self, rows: slice | np.ndarray) -> Labels:
        return self.local()[rows]

    @cached_property
    def index(self) -> np.ndarray:
        return concatenate(each_block(_encoded, self._array, constant(self._vocabulary))).index

    @property
    def counts(self) -> np.ndarray:
        return self._counts.copy()

    @cached_property
    def labelled(self) -> np.ndarray:
        if self._counts.sum() == len(self):
            return np.broadcast_to(True, len(self))
        return np.concatenate(each_block(_labelled, self._array))

    def where(self, kept: np.ndarray) -> Labels:
        return PartitionedLabels(compress(self._array, kept), self._work, self._vocabulary)

    def local(self) -> Labels:
        return Labels(self.names, self.sets, self.index, self.positional)

    def partitions(self, bounds: Sequence[slice]) -> list[Any]:
        vocabulary = constant(self._vocabulary)
        return [task(_encoded, block, vocabulary) for block in row_blocks(self._array, bounds)]


@dataclass(frozen=True)
class _Tally:
    """Distinct label sets, as labels of one row each, and their counts. Tallies add."""

    sets: Labels
    counts: np.ndarray

    @classmethod
    def of(cls, block: Any, vocabulary: Labels | None) -> "_Tally":
        labels = _encoded(block, vocabulary)
        return cls(_each_set(labels), labels.counts)

    def __add__(self, other: "_Tally") -> "_Tally":
        both = concatenate([self.sets, other.sets])
        counts = np.zeros(both.sets.shape[0], np.int64)
        np.add.at(counts, both.index, np.concatenate([self.counts, other.counts]))
        return _Tally(_each_set(both), counts)


def _each_set(labels: Labels) -> Labels:
    return replace(labels, index=np.arange(labels.sets.shape[0], dtype=np.int32))


def _encoded(block: Any, vocabulary: Labels | None) -> Labels:
    """One partition's labels, with the names of all the partitions if those are known."""
    labels = encode_labels(block)
    return labels if vocabulary is None else concatenate([labels, vocabulary])


def _labelled(block: Any) -> np.ndarray:
    return encode_labels(block).labelled
