"""Pairs as links between items, so that a photo with five captions is read and counted once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xmodal._core.groups import item_groups
from xmodal._core.labels import Labels
from xmodal._core.rows import Rows


@dataclass(frozen=True)
class Pairs:
    """Some rows of the views. Nothing is read until it is asked for.

    Attributes
    ----------
    views, items, groups, labels
        Of all the rows: each one's item in each view, and the group of rows that share items.
    rows : array of int
        The numbers of these rows.
    """

    views: Sequence[Rows]
    items: Sequence[np.ndarray]
    groups: np.ndarray
    labels: Labels | None
    rows: np.ndarray

    @classmethod
    def of(cls, views: Sequence[Rows], labels: Labels | None) -> Self:
        """All the rows."""
        rows = np.arange(len(views[0]))
        found = [item_groups(views, labels), *(view.index for view in views)]
        groups, *items = (rows if numbers is None else numbers for numbers in found)
        return cls(views, items, groups, labels, rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice | np.ndarray) -> Self:
        return replace(self, rows=self.rows[chosen])

    def paired(self) -> list[Rows]:
        """Each view, with one row per pair."""
        whole = len(self) == len(self.groups)
        return [view if whole else view.take(self.rows) for view in self.views]

    def distinct(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """A row's number for each item of one view, and each pair's place among those items."""
        items = self.items[position][self.rows]
        _, first, places = np.unique(items, return_index=True, return_inverse=True)
        return self.rows[first], places

    def group_order(self, random: np.random.Generator) -> np.ndarray:
        """Each pair's group, with the groups numbered from 0 in a random order."""
        found, places = np.unique(self.groups[self.rows], return_inverse=True)
        return random.permutation(len(found))[places]

    def bank(self, size: int, random: np.random.Generator) -> tuple[list[Rows], list[np.ndarray]]:
        """At most `size` items of each view, in random order, and their groups.

        Every group gives one item before any gives a second, for the bank to vary the most.
        """
        banks, groups = [], []
        for position, view in enumerate(self.views):
            rows = self.distinct(position)[0]
            rows = random.permutation(rows[view.mask[rows]])
            by_group = np.argsort(self.groups[rows], kind="stable")
            ordered = self.groups[rows][by_group]
            turn = np.empty(len(rows), np.intp)
            turn[by_group] = np.arange(len(rows)) - np.searchsorted(ordered, ordered)
            rows = rows[np.argsort(turn, kind="stable")[:size]]
            banks.append(view.take(rows).with_index(None))
            groups.append(self.groups[rows])
        return banks, groups
