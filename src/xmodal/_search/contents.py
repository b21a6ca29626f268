"""The items of an index at one moment.

Rows are only ever appended. Removing an item marks its row as dead; updating one does too, and
appends a row that takes the item's place. So three numbers must be told apart:

- a *row* is a place in the storage;
- a *number* counts the items in the order of adding, and is the id of an item that has none;
- a *position* is a place in the gallery: the living items, in the order of their numbers.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from xmodal._core.contract import METRICS
from xmodal._core.rows import Rows, block_rows
from xmodal._core.threads import split
from xmodal._kernels import ivf as kernels
from xmodal._search import inputs
from xmodal._search.storage import Storage, appended, widened

#: Rows are numbered in 32 bits.
MOST_ROWS = (1 << 31) - 1
NO_ROWS = np.zeros(0, np.int64)
#: Numbers and ids are read in blocks of this many.
ID_BLOCK = 1 << 18


@dataclass(frozen=True, eq=False)
class IndexContents:
    """An index's items. It is immutable: a change gives a new one, in the given storage."""

    metric: str
    width: int
    #: float16, float32 or float64; for Hamming distance, bits in uint64.
    rows: np.ndarray
    #: The item number of each row.
    numbers: np.ndarray
    ids: np.ndarray | None
    #: The number of the next item.
    n_added: int
    dead: np.ndarray
    #: The rows that updates appended, and which so stand out of order.
    moved: np.ndarray

    @classmethod
    def empty(cls, metric: str, width: int, rows: np.ndarray, ids: np.ndarray | None) -> Self:
        """Contents with no items, for rows and ids of the same types as these."""
        no_ids = None if ids is None else np.empty(0, ids.dtype)
        no_rows = np.empty((0, rows.shape[1]), rows.dtype)
        return cls(metric, width, no_rows, NO_ROWS, no_ids, 0, NO_ROWS, NO_ROWS)

    def __len__(self) -> int:
        return len(self.rows) - len(self.dead)

    @property
    def keys(self) -> np.ndarray:
        """What each row is known by."""
        return self.numbers if self.ids is None else self.ids

    @cached_property
    def order(self) -> np.ndarray | None:
        """The row at each position, or None if rows are positions."""
        if not (len(self.dead) or len(self.moved)):
            return None
        in_order = np.ones(len(self.rows), bool)
        in_order[self.dead] = False
        moved = self.moved[in_order[self.moved]]
        in_order[moved] = False
        order = np.arange(len(self.rows), dtype=np.int32)[in_order]
        if not len(moved):
            return order
        moved = moved[np.argsort(self.numbers[moved])]
        return np.insert(order, np.searchsorted(self.numbers[in_order], self.numbers[moved]), moved)

    @cached_property
    def positions(self) -> np.ndarray | None:
        """The position of each row, and −1 for a dead one. None if rows are positions."""
        if self.order is None:
            return None
        positions = np.full(len(self.rows), -1, np.int32)
        positions[self.order] = np.arange(len(self.order), dtype=np.int32)
        return positions

    def rows_at(self, positions: np.ndarray) -> np.ndarray:
        """The rows of the items at some positions."""
        return positions if self.order is None else self.order[positions].astype(np.int64)

    def positions_of(self, rows: np.ndarray) -> np.ndarray:
        """The positions of the items in some rows."""
        return rows if self.positions is None else self.positions[rows].astype(np.int64)

    def is_wider_than(self, before: "IndexContents") -> bool:
        """Whether a change has copied the rows or the ids into another type."""
        return (self.rows.dtype, self.keys.dtype) != (before.rows.dtype, before.keys.dtype)

    def read(self, rows: slice | np.ndarray) -> np.ndarray:
        """Some rows, with float16 as float32. Never write to them."""
        values = self.rows[rows]
        if values.dtype != np.float16:
            return values
        singles = np.empty(values.shape, np.float32)
        kernels.widen_rows(values.view(np.uint16), singles)
        return singles

    def new_searcher(self) -> "kernels.Searcher":
        """The compiled search of these rows."""
        metric, raw = METRICS.index(self.metric), self.rows.view(np.uint8)
        return kernels.Searcher(metric, self.width, raw, self.rows.itemsize, self.positions)

    def rows_with(self, ids: np.ndarray) -> np.ndarray:
        """The living rows that have these ids, in no order."""
        wanted, found = np.unique(ids), [NO_ROWS]
        for block in split(len(self.rows), ID_BLOCK):
            keys = self.keys[block]
            equal = wanted[np.searchsorted(wanted[:-1], keys)] == keys
            found.append(block.start + np.flatnonzero(equal))
        rows = np.concatenate(found)
        return rows[~np.isin(rows, self.dead)]

    def find(self, ids: np.ndarray) -> np.ndarray:
        """`rows_with`, but an id that no item has is refused."""
        rows = self.rows_with(ids)
        refuse_absent(ids, self.keys[rows])
        return rows

    def added(self, gallery: Rows, ids: np.ndarray | None, storage: Storage) -> Self:
        """New contents, with more items at the end."""
        first, blocks = self.n_added, split(len(gallery), ID_BLOCK)
        numbers = (np.arange(first + block.start, first + block.stop) for block in blocks)
        more = self._with_rows(gallery, numbers, ids, storage)
        return replace(more, n_added=first + len(gallery))

    def removed(self, ids: np.ndarray, storage: Storage) -> Self:
        """New contents, without the items that have these ids."""
        return replace(self, dead=appended(self.dead, self.find(ids), storage))

    def updated(self, gallery: Rows, ids: np.ndarray, storage: Storage) -> Self:
        """New contents, with new rows for some items."""
        old = self.find(ids)
        keys = self.keys[old]
        refuse_ambiguous(ids, keys)
        by_key = np.argsort(keys)
        old = old[by_key[np.searchsorted(keys[by_key], ids)]]
        same_ids = None if self.ids is None else self.ids[old]
        more = self._with_rows(gallery, iter([self.numbers[old]]), same_ids, storage)
        moved = appended(self.moved, np.arange(len(self.rows), len(more.rows)), storage)
        return replace(more, dead=appended(self.dead, old, storage), moved=moved)

    def compacted(self, storage: Storage) -> Self:
        """The same items, in new arrays whose rows are positions."""
        if (order := self.order) is None:
            return self

        def gathered(array: np.ndarray) -> np.ndarray:
            parts = split(len(order), block_rows(self.width))
            none = np.empty((0, *array.shape[1:]), array.dtype)
            return storage.extend(none, (array[order[part]] for part in parts), len(order))

        ids = None if self.ids is None else gathered(self.ids)
        rows, numbers = gathered(self.rows), gathered(self.numbers)
        return replace(self, rows=rows, numbers=numbers, ids=ids, dead=NO_ROWS, moved=NO_ROWS)

    def _with_rows(
        self, gallery: Rows, numbers: Iterator[np.ndarray], ids: np.ndarray | None, storage: Storage
    ) -> Self:
        if len(self.rows) + len(gallery) > MOST_ROWS:
            raise ValueError(f"An index holds at most {MOST_ROWS:,} rows.")
        rows = widened(self.rows, self._type_for(gallery), storage)
        blocks = inputs.stored_blocks(gallery, self.metric, rows.dtype)
        return replace(
            self,
            rows=storage.extend(rows, blocks, len(gallery)),
            numbers=storage.extend(self.numbers, numbers, len(gallery)),
            ids=None if self.ids is None or ids is None else appended(self.ids, ids, storage),
        )

    def _type_for(self, gallery: Rows) -> np.dtype:
        """A type that holds the new rows exactly. float16 is kept if their values fit it."""
        given = inputs.no_rows(gallery, self.metric, keep_half=True).dtype
        if self.rows.dtype != np.float16 or given == np.float16:
            return given
        with np.errstate(over="ignore"):
            blocks = inputs.stored_blocks(gallery, self.metric, given)
            exact = all((block.astype(np.float16) == block).all() for block in blocks)
        return self.rows.dtype if exact else given


def refuse_absent(ids: np.ndarray, found: np.ndarray) -> None:
    """Refuse ids that are not among those of the items that were found for them."""
    if len(absent := ids[~np.isin(ids, found)]):
        more = f", nor {len(absent) - 1:,} more of those given" * (len(absent) > 1)
        raise ValueError(f"No item has the id {absent[0].item()!r}{more}. Nothing was changed.")


def refuse_ambiguous(ids: np.ndarray, found: np.ndarray) -> None:
    """Refuse an update unless its ids and the items that were found for them go one to one."""
    for names, cause in ((ids, "is given twice"), (found, "names several items")):
        distinct, counts = np.unique(names, return_counts=True)
        if counts.max() > 1:
            raise ValueError(
                f"The id {distinct[counts.argmax()].item()!r} {cause}, so it is unclear which "
                "row goes with which item. Nothing was changed."
            )
