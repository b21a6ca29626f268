"""From a block of costs to the places of the relevant items."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xmodal._retrieval.gallery import Gallery


class Ties(NamedTuple):
    """Some queries' rankings, as described in `kernels.ranks`."""

    counts: np.ndarray
    n_relevant: np.ndarray


class Scratch:
    """One thread's working memory, for `block` queries at a time that are ranked by `batch`."""

    def __init__(self, gallery: Gallery, block: int, batch: int) -> None:
        from xmodal._retrieval.kernels.jit import WINDOW

        n_items = len(gallery.columns)
        room = n_items + WINDOW
        self.costs = np.empty(block * n_items + WINDOW, gallery.dtype)[:-WINDOW].reshape(block, -1)
        self.sides = np.empty((batch, 2, room), gallery.dtype)
        self.shared = np.zeros(len(gallery.layout.runs) - 1, np.int32)
        numbers = np.empty((5, room), np.uint32)
        self.placing = np.empty(room, gallery.dtype), numbers[:2], *numbers[2:]


@dataclass
class Batch:
    """The costs of a few queries, which is what a measure is given.

    `queries` and `labels` are as for `kernels.ranks.separate`.
    """

    costs: np.ndarray
    queries: np.ndarray
    labels: np.ndarray
    gallery: Gallery
    scratch: Scratch

    def __post_init__(self) -> None:
        #: The places of the items that share a label with the query.
        self.ties = self.sharing(1)

    def sharing(self, least: int) -> Ties:
        """The places of the items that share at least so many labels with the query."""
        from xmodal._retrieval.kernels.ranks import place, separate

        scratch, layout, n_queries = self.scratch, tuple(self.gallery.layout), len(self.costs)
        sides, sizes = scratch.sides[:n_queries], np.empty((2, n_queries), np.int64)
        separate(self.costs, self.queries, self.labels, least, layout, scratch.shared, sides, sizes)
        width = max(sizes[1].tolist())
        counts = np.zeros((n_queries, 3, width + 1), np.int32)
        done = place(sides, sizes, 0, False, scratch.placing, counts)
        if done < n_queries:
            for near, size in zip(sides[done:, 1], sizes[1, done:].tolist(), strict=True):
                near[:size].sort()
            place(sides, sizes, done, True, scratch.placing, counts)
        return Ties(counts, sizes[1])
