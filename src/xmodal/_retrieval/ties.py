"""From a block of costs to the places of the relevant items."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xmodal._core.labels import Labels
from xmodal._retrieval.gallery import Gallery


class Ties(NamedTuple):
    """Some queries' rankings, as described in `kernels.ranks`."""

    counts: np.ndarray
    n_relevant: np.ndarray


class Relevance:
    """The labels of queries and gallery, in the form that `kernels.ranks.separate` reads."""

    def __init__(self, query_labels: Labels, gallery_labels: Labels, gallery: Gallery) -> None:
        by_set, by_label = query_labels.sets, gallery_labels.sets.tocsc()
        # On both sides, set 0 stands for no label.
        starts = np.append(0, by_set.indptr).astype(np.int64)
        self.set_labels = starts, by_set.indices.astype(np.int64)
        self.set_sizes = np.diff(starts)
        self.label_sets = by_label.indptr.astype(np.int64), by_label.indices.astype(np.uint32) + 1
        self.n_sets = by_label.shape[0] + 1
        sets = gallery_labels.index[gallery.order] + 1
        self.items = np.array([sets, gallery.columns], np.uint32)
        self.places = np.empty(len(sets), np.int64)
        self.places[gallery.order] = np.arange(len(sets))


class Scratch:
    """One thread's working memory."""

    def __init__(self, gallery: Gallery, relevance: Relevance, block: int, batch: int) -> None:
        from xmodal._retrieval.kernels.jit import WINDOW

        room = len(gallery.order) + WINDOW + 1
        self.costs = np.empty((block, len(gallery.rows)), gallery.dtype)
        self.near = np.empty((batch, room), gallery.dtype)
        self.far = np.empty((batch, room), gallery.dtype)
        self.listed = np.full(3, -1, np.int64)
        self.lists = np.empty((2, room), np.uint32)
        self.shared = np.empty(relevance.n_sets, np.int32)
        self.table = np.empty(room, np.uint32)
        self.bins = np.empty((2, room), np.uint32)


@dataclass
class Batch:
    """The costs of a few queries, which is what a measure is given."""

    costs: np.ndarray
    sets: np.ndarray
    own_items: np.ndarray
    relevance: Relevance
    scratch: Scratch

    @cached_property
    def ties(self) -> Ties:
        """The places of the items that share a label with the query."""
        return self.sharing(1)

    def sharing(self, least: int) -> Ties:
        """The places of the items that share at least so many labels with the query."""
        from xmodal._retrieval.kernels.ranks import place, separate

        labels, scratch, n_queries = self.relevance, self.scratch, len(self.costs)
        near, sizes = scratch.near[:n_queries], np.empty((2, n_queries), np.int64)
        width = separate(
            self.costs,
            self.sets,
            self.own_items,
            least,
            labels.set_labels,
            labels.label_sets,
            labels.items,
            (scratch.listed, scratch.lists, scratch.shared),
            near,
            scratch.far,
            sizes,
        )
        near[:, :width].sort(axis=1)
        counts = np.zeros((n_queries, 3, width + 1), np.int32)
        place(near, scratch.far, sizes, scratch.table, scratch.bins, counts)
        return Ties(counts, sizes[0])
