"""Aligning a part's sources: which row of each source belongs to each row of the part."""

from typing import Any

import numpy as np

from xmodal._tables.matching import first_rows
from xmodal.datasets._formats.arrays import Array, listing
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._keys import matched_rows, named_rows, numbered_rows
from xmodal.datasets._layout import Entry, PartLayout


class Alignment:
    """Sources have a row for each item, or for each pair where an item has several.

    Within each of these two levels, the sources with no `match` give the order.

    Attributes
    ----------
    lengths : dict
        The rows of each level, as those sources have them.
    added : dict
        The ids of the items or pairs that only a matched view has, which follow the others.
    taken : dict
        For each level, its row in each row of the part, or −1. Empty if there is one level.
    """

    def __init__(self, contents: Contents, layout: PartLayout, notes: list[str]) -> None:
        self.contents, self.notes = contents, notes
        entries = [e for role, e in layout.entries() if role != "split" or not e.is_list]
        levels = dict.fromkeys(["item", *(entry.per for entry in entries)])
        self.lengths = {
            level: self._length([e for e in entries if e.per == level]) for level in levels
        }
        self.added: dict[str, list[Any]] = {"item": [], "pair": []}
        self._orders: dict[Any, np.ndarray] = {}
        for entry in (e for e in entries if e.match and e.match not in self._orders):
            self._orders[entry.match] = self._matched(entry, adds=entry in layout.views.values())
        self.taken: dict[str, np.ndarray] = {}
        stack = next((entry for entry in layout.views.values() if entry.stacked), None)
        if stack or layout.owner or "pair" in levels:
            self._link(self._stack_index(stack) if stack else self._owner_index(layout.owner))

    def array(self, entry: Entry) -> Array:
        """A source, in which an n × k × d stack has become nk rows with their runs."""
        array = self.contents.array(entry.source)
        array = array.unstacked() if entry.stacked else array
        if entry.stacked != (array.runs is not None):
            raise ValueError(f'{array} must be "stacked" if, and only if, each row has several.')
        return array

    def _length(self, entries: list[Entry]) -> int:
        sizes = {}
        for entry in entries:
            array = self.array(entry)
            n_rows = array.n_named
            if entry.match and (own := self.contents.ids(entry.match[0])).size != n_rows:
                raise ValueError(f"{own} is not one id for each row of {array}.")
            lead = self.contents.ids(entry.match[1]) if entry.match else array
            sizes[str(lead)] = lead.n_named
        if len(set(sizes.values())) != 1:
            raise ValueError(f"{listing(sizes)} do not fit together: they need equally many rows.")
        return sizes.popitem()[1]

    def _ids(self, source: Any, level: str) -> Array:
        """The ids of a level, those that were added included."""
        ids = self.contents.ids(source)
        if ids.size != self.lengths.get(level):
            raise ValueError(f"{ids} is not one id for each {level}.")
        added = self.added[level]
        return Array("", np.array([*ids.names, *added]), ids.origin, ids.file) if added else ids

    def _matched(self, entry: Entry, adds: bool) -> np.ndarray:
        assert entry.match is not None
        ours, theirs = self.contents.ids(entry.match[0]), self._ids(entry.match[1], entry.per)
        order = matched_rows(ours, theirs, self.contents.partial)
        others = _unused(ours.size, order)
        how = "paired by name" if (order == np.arange(len(order))).all() else "reordered to match"
        self.notes.append(f"{ours.file or ours.origin} is {how}: {ours.origin}, {theirs.origin}")
        if len(others) and not adds:
            self.notes.append(f"left out: {len(others):,} rows of {ours.origin}, of no item")
            return order
        self.added[entry.per] += ours.names[others].tolist()
        return np.append(order, others)

    def _in_level(self, entry: Entry) -> np.ndarray:
        """The source's row for each of its level's."""
        n_rows = self.lengths[entry.per]
        order = self._orders.get(entry.match, np.arange(n_rows))
        lacking = n_rows + len(self.added[entry.per]) - len(order)
        return np.pad(order, (0, lacking), constant_values=-1) if lacking else order

    def _stack_index(self, entry: Entry) -> np.ndarray:
        order, runs = self._in_level(entry), np.asarray(self.array(entry).runs)
        index = np.repeat(np.argsort(order)[np.count_nonzero(order < 0) :], runs)
        if self.lengths.setdefault("pair", len(index)) != len(index):
            raise ValueError(f"{self.array(entry)} does not fit the sources with a row a pair.")
        self.notes.append(f"owner of each row of {self.array(entry).origin}: the first axis")
        return index

    def _owner_index(self, owner: Any) -> np.ndarray:
        n_items, n_pairs = self.lengths["item"], self.lengths.get("pair", 0)
        if not isinstance(owner, Entry):
            if owner is None or not n_pairs or n_pairs % n_items:
                raise ValueError(
                    f"{n_pairs:,} pairs do not fit {n_items:,} items without an owner."
                )
            self.notes.append("owner of each pair: by position, one item's rows after another's")
            return np.arange(n_pairs) // (n_pairs // n_items)
        vector, partial = self.contents.ids(owner.source), self.contents.partial
        if owner.ids:
            index = named_rows(vector, self._ids(owner.ids, "item"), partial)
            unknown = vector.names[index < 0]
            first, numbers = np.unique(first_rows(unknown), return_inverse=True)
            index[index < 0] = n_items + len(self.added["item"]) + numbers
            self.added["item"] += unknown[first].tolist()
        else:
            index = numbered_rows(vector, owner.counts_from or 0, n_items, partial)
        return _through(index, self._in_level(owner))

    def _link(self, index: np.ndarray) -> None:
        n_items = self.lengths["item"] + len(self.added["item"])
        lone = _unused(n_items, index)
        if len(lone) and not self.contents.partial:
            self.notes.append(
                f"left out: {len(lone):,} of the {n_items:,} items, which have no pair"
            )
            lone = lone[:0]
        pairs = np.pad(np.arange(len(index)), (0, len(lone)), constant_values=-1)
        self.taken = {"item": np.append(index, lone), "pair": pairs}

    def is_in_step(self, entry: Entry) -> bool:
        """Whether the part has just the source's rows in their order, so `rows` is not needed."""
        if self.taken or self.added[entry.per]:
            return False
        order = self._orders.get(entry.match)
        return order is None or np.array_equal(order, np.arange(self.array(entry).n_named))

    def rows(self, entry: Entry) -> np.ndarray:
        """The source's row for each of the part's, or −1."""
        if entry.stacked:
            return self.taken["pair"]
        order = self._in_level(entry)
        return _through(order, self.taken[entry.per]) if self.taken else order

    def listed(self, entry: Entry) -> np.ndarray:
        """The mask of the part's rows that a list of ids or of row numbers refers to."""
        vector, n_rows = self.contents.ids(entry.source), self.lengths.get(entry.per, 0)
        if entry.ids is None:
            chosen = numbered_rows(vector, entry.counts_from or 0, n_rows)
        else:
            ids = self._ids(entry.ids, entry.per)
            first = first_rows(ids.names)
            distinct = Array("", ids.names[np.unique(first)], ids.origin)
            places = named_rows(vector, distinct, self.contents.partial)
            chosen = np.flatnonzero(np.isin(first, np.unique(first)[places[places >= 0]]))
        return np.isin(self.level_rows(entry.per), chosen)

    def level_rows(self, level: str) -> np.ndarray:
        return self.taken.get(level, np.arange(self.lengths[level] + len(self.added[level])))


def _unused(n_rows: int, rows: np.ndarray) -> np.ndarray:
    """The rows that are not among `rows`, in which −1 stands for none."""
    is_unused = np.ones(n_rows + 1, bool)
    is_unused[rows] = False
    return np.flatnonzero(is_unused[:-1])


def _through(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.append(values, -1)[rows]
