"""Reducing a view whose items repeat over several rows to its distinct items and their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from xmodal._core.labels import Labels, encode_labels
from xmodal._core.partial import Partial
from xmodal._core.repeated import IndirectView
from xmodal._core.rows import Rows
from xmodal._core.text import label_lists


def declared_index(view: Any) -> np.ndarray | None:
    """Each row's item, if the view says that items repeat."""
    return Rows(view, "A view").index if isinstance(view, IndirectView | Rows) else None


def present_rows(view: Any) -> np.ndarray | None:
    """The rows that exist, if the view says that some do not."""
    return Rows(view, "A view").present if isinstance(view, IndirectView | Rows) else None


def item_numbers(view: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each item's first row, and each row's item, or −1. Items are in the order of their index."""
    index, present = declared_index(view), present_rows(view)
    rows = np.arange(view.shape[0]) if present is None else np.flatnonzero(present)
    first = places = np.arange(len(rows))
    if index is not None:
        _, first, places = np.unique(index[rows], return_index=True, return_inverse=True)
    numbers = np.full(view.shape[0], -1)
    numbers[rows] = places
    return rows[first], numbers


def places_in_item(views: Sequence[Any]) -> np.ndarray | None:
    """Each row's position among its item's rows, from 0, in the first view that repeats."""
    for view in views:
        if declared_index(view) is not None:
            numbers = item_numbers(view)[1]
            order, places = np.argsort(numbers, kind="stable"), np.empty_like(numbers)
            places[order] = np.arange(len(order)) - np.searchsorted(numbers[order], numbers[order])
            return places
    return None


def item_labels(view: Any, labels: Labels) -> Labels:
    """From the labels of rows to those of items. An item has the labels of all its rows."""
    if declared_index(view) is None and present_rows(view) is None:
        return labels
    first, numbers = item_numbers(view)
    rows = np.flatnonzero(numbers >= 0)
    if np.array_equal(labels.index[first][numbers[rows]], labels.index[rows]):
        return replace(labels, index=labels.index[first])
    shape = len(first), len(numbers)
    members = sparse.csr_array((np.ones(len(rows), bool), (numbers[rows], rows)), shape)
    sets = sparse.csr_array(members @ labels.matrix()).sorted_indices()
    labelled = np.diff(sets.indptr) > 0
    index = np.where(labelled, np.cumsum(labelled) - 1, -1).astype(np.int32)
    return replace(labels, sets=sets[np.flatnonzero(labelled)], index=index)


@dataclass(frozen=True)
class ItemListing:
    """The items of one view, each once, with their labels, ids and images for display.

    `numbers` has the item of each row of the view, or −1 where the view is missing.
    """

    features: Any
    labels: list[list[str]] | None
    ids: Any
    images: Any
    numbers: np.ndarray

    @classmethod
    def of(
        cls,
        view: Any,
        labels: Any = None,
        names: Mapping[Any, str] | None = None,
        ids: Any = None,
        images: Any = None,
    ) -> Self:
        """From per-row values. If an item's rows differ in id, the index replaces the ids."""
        first, numbers = item_numbers(view)
        if labels is not None:
            labels = item_labels(view, encode_labels(labels, len(numbers), "labels"))
        index, rows = declared_index(view), np.flatnonzero(numbers >= 0)
        if index is not None or len(rows) < len(numbers):
            index = np.arange(len(numbers)) if index is None else index
            ids = index if ids is None else np.asarray(ids)
            ids = (ids if np.array_equal(ids[first][numbers[rows]], ids[rows]) else index)[first]
            view, images = view[first], None if images is None else [images[row] for row in first]
            view = view.data if isinstance(view, Partial) else view
        return cls(view, label_lists(labels, names), ids, images, numbers)

    def __len__(self) -> int:
        return int(self.features.shape[0])

    def paired(self, item: int, other: "ItemListing") -> np.ndarray:
        """The items of the `other` view that are paired with this item."""
        rows, sorted_numbers = self._by_item
        start, stop = np.searchsorted(sorted_numbers, [item, item + 1])
        found = other.numbers[rows[start:stop]]
        return found[found >= 0]

    @cached_property
    def _by_item(self) -> tuple[np.ndarray, np.ndarray]:
        rows = np.argsort(self.numbers)
        return rows, self.numbers[rows]
