"""From a block of costs to the ranks of the relevant items."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xmodal._evaluation.gallery import RankedGallery
from xmodal._kernels import ranks


class Ties(NamedTuple):
    """Some queries' rankings, as described in ``_ext/ranks.pyx``."""

    counts: np.ndarray
    n_relevant: np.ndarray


class Scratch:
    """One thread's working memory, for batches of at most `n_queries`."""

    def __init__(self, gallery: RankedGallery, n_queries: int) -> None:
        room = len(gallery.columns) + ranks.SPARE
        self.layout = tuple(gallery.layout)
        self.sides = np.empty((n_queries, 2, room), gallery.dtype)
        self.shared = np.zeros(len(gallery.layout.runs) - 1, np.int32)
        self.placing = np.empty(room, gallery.dtype), np.empty((3, room), np.int32)


@dataclass
class Batch:
    """The costs of a few queries, which is what a measure is given.

    `queries` and `labels` are as for `ranks.separate`.
    """

    costs: np.ndarray
    queries: np.ndarray
    labels: np.ndarray
    scratch: Scratch

    def __post_init__(self) -> None:
        #: The ranks of the items that share a label with the query.
        self.ties = self.sharing(1)

    def sharing(self, least: int) -> Ties:
        """The ranks of the items that share at least `least` labels with the query."""
        scratch, layout, n_queries = self.scratch, self.scratch.layout, len(self.costs)
        sides, sizes = scratch.sides[:n_queries], np.empty((2, n_queries), np.int64)
        ranks.separate(
            self.costs, self.queries, self.labels, least, layout, scratch.shared, sides, sizes
        )
        width = max(sizes[1].tolist())
        counts = np.empty((n_queries, 3, width + 1), np.int32)
        done = ranks.place(sides, sizes, 0, False, *scratch.placing, counts)
        if done < n_queries:
            for near, size in zip(sides[done:, 1], sizes[1, done:].tolist(), strict=True):
                near[:size].sort()
            ranks.place(sides, sizes, done, True, *scratch.placing, counts)
        return Ties(counts, sizes[1])


def join(parts: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Concatenate the results of consecutive batches into one array for each measure."""
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
