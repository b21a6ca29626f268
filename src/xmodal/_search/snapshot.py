"""An index at one moment: its contents, and what searches them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from xmodal._core.work import Work
from xmodal._kernels import ivf as kernels
from xmodal._search import flat
from xmodal._search.contents import IndexContents
from xmodal._search.ivf import inverted_file
from xmodal._search.ivf.inverted_file import InvertedFile
from xmodal._search.prepared import PreparedRows, describe, extended, with_int8
from xmodal._search.storage import MEMORY, Storage

#: An index is built again once this share of its rows is dead.
MOST_DEAD = 1 / 3
#: A filter that passes up to this many items, or this share, is searched exactly: that is quicker.
FEW_ALLOWED, FEW_ALLOWED_SHARE = 1000, 1 / 64

#: A recall and `n_probes`, or None for an exact search.
Target = tuple[float, int | None] | None


class Found(NamedTuple):
    """Each query's results, best first."""

    costs: np.ndarray
    ids: np.ndarray
    positions: np.ndarray

    @staticmethod
    def joined(parts: Sequence["Found"]) -> "Found":
        """Those of consecutive queries."""
        return Found(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class Snapshot:
    """An index's state. It is immutable, so a search needs no lock.

    An approximate index has `lists`, and an exact one in memory has `prepared` rows.
    """

    contents: IndexContents
    lists: InvertedFile | None = None
    prepared: PreparedRows | None = None

    @classmethod
    def built(
        cls, contents: IndexContents, sample: np.ndarray | None, storage: Storage, work: Work
    ) -> Self:
        """Index contents with no dead rows. A sample, even an empty one, makes it approximate."""
        if sample is not None:
            return cls(contents, InvertedFile.built(contents, sample, storage, work))
        if storage is not MEMORY or not len(contents):
            return cls(contents)
        return cls(contents, None, with_int8(describe(contents.rows, contents.metric), work))

    @property
    def template(self) -> IndexContents:
        """What has the metric, the width, and the types of rows and ids."""
        return self.contents

    @property
    def n_items(self) -> int:
        return len(self.contents)

    @property
    def approximate(self) -> bool:
        return self.lists is not None

    def ids(self) -> np.ndarray:
        """A copy of the items' ids, in the gallery's order."""
        contents = self.contents
        return contents.keys.copy() if contents.order is None else contents.keys[contents.order]

    def rows_at(self, positions: np.ndarray) -> np.ndarray:
        """The stored rows at some positions."""
        return self.contents.rows[self.contents.rows_at(positions)]

    def needs_rebuilding(self, contents: IndexContents) -> bool:
        """Whether changed contents are better served by a new index. An empty one stays."""
        if not len(contents):
            return False
        if not len(self.contents) or len(contents.dead) > MOST_DEAD * len(contents.rows):
            return True
        if self.prepared and contents.metric == "hamming":  # a mask would copy them for each search
            return len(contents.dead) > 0
        return self.lists is not None and not self.lists.suits(contents)

    def rebuilt(self, contents: IndexContents, storage: Storage, work: Work) -> Self:
        """A new index of the same kind."""
        sample = self.lists.sample if self.lists else None
        return self.built(contents.compacted(storage), sample, storage, work)

    def caught_up(self, contents: IndexContents, storage: Storage, work: Work) -> Self:
        """This index, for contents whose rows begin with its own."""
        lists = self.lists and self.lists.caught_up(contents, storage, work)
        return type(self)(
            contents, lists, self.prepared and extended(self.prepared, contents.rows, work)
        )

    @cached_property
    def searcher(self) -> "kernels.Searcher":
        """The compiled search of the lists."""
        assert self.lists is not None
        return self.lists.new_searcher(self.contents)

    def search(
        self,
        queries: np.ndarray,
        k: int,
        dtype: np.dtype,
        target: Target,
        among: np.ndarray | None,
        work: Work,
    ) -> Found:
        """Up to k results for each query."""
        mask = None if among is None else np.asarray(among)
        costs, rows = self.top_k(queries, k, dtype, target, mask, work)
        return Found(costs, self.contents.keys[rows], self.contents.positions_of(rows))

    def top_k(
        self,
        queries: np.ndarray,
        k: int,
        dtype: np.dtype,
        target: Target,
        among: np.ndarray | None,
        work: Work,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The costs and rows of the same."""
        contents = self.contents
        n_allowed = n_items = len(contents)
        if among is not None:
            n_allowed = int(np.count_nonzero(among))
            if n_allowed <= max(FEW_ALLOWED, FEW_ALLOWED_SHARE * n_items):
                target = None
        k = min(k, n_allowed)
        if not (k and len(queries)):
            return np.empty((len(queries), k), dtype), np.empty((len(queries), k), np.int64)
        effort = self.lists and target and self.lists.effort(n_items, k, *target)
        if not effort or 2 * k > n_allowed:
            return flat.top_k(contents, self.prepared, queries, k, dtype, work, among)
        values, single = flat.for_searcher(contents, queries), dtype.itemsize == 4
        costs, rows = inverted_file.top_k(
            self.searcher, n_items, values, k, single, effort, among, work
        )
        return flat.from_searcher(contents, queries, costs, rows, dtype)
