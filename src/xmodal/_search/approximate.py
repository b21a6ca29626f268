"""Approximate search: an exact search of the lists of rows that lie nearest to each query."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from xmodal._core.matrices import near_one, squared_lengths, unit_rows
from xmodal._core.rows import block_rows
from xmodal._core.threads import resolve_threads, single_threaded_blas, split
from xmodal._core.work import Work
from xmodal._search import exact, store
from xmodal._search.clusters import Points, as_vectors, renumbered
from xmodal._search.exact import Items
from xmodal._search.sifting import Sifting

#: Added rows are searched exactly, until they are more than so many and this share of the rest.
LOOSE_ROWS, LOOSE_SHARE = 256, 1 / 128
#: The most queries in a task, and the fewest that are worth a thread.
MOST_QUERIES, FEWEST_QUERIES = 1024, 8
#: The lists that a query reads before it estimates what it misses.
FIRST_LISTS = 6
#: Each metric's cost as a negative product (dot), or as half a squared distance between `Points`.
TABLE_COSTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cosine": lambda cost: 1 + cost,
    "dot": lambda cost: cost,
    "euclidean": lambda cost: cost**2 / 2,
    "hamming": lambda cost: cost / 2,
}


class Lists:
    """A gallery's first rows, filed in about √n lists. It never changes.

    Attributes
    ----------
    numbers : array
        The list of each row that is filed. All else follows from these and the rows.
    n_trained : int
        The size of the gallery when it was clustered.
    """

    def __init__(self, items: Items, numbers: np.ndarray, n_trained: int, work: Work) -> None:
        self.numbers, self.n_trained = renumbered(numbers), n_trained
        points = Points.of(items, n_trained)
        self.origin, self.unit = points.origin.astype(np.float64), points.unit
        self.means, squares = points.summarise(np.arange(len(numbers)), self.numbers, work)
        self.halves = squared_lengths(self.means, np.float64) / 2
        sizes = np.bincount(self.numbers)
        self.starts = np.append(0, np.cumsum(sizes))
        #: The mean of ‖row − mean‖²/2 in each list, which a row's Euclidean cost has on top.
        self.excess = squares / 2 * (items.metric != "dot")
        # A list's radius says only so much of its spread towards one query: hence the fourth root.
        spreads = ((sizes * squares + squares.mean()) / (sizes + 1)) ** 0.25
        self.spreads = (spreads / (spreads.max() or 1)).clip(1e-9)
        self.order = np.argsort(self.numbers, kind="stable").astype(np.uint32)
        self.packed = items.rows[self.order] if items.metric == "hamming" else None
        self.codes = store.blank_codes(replace(items, rows=items.rows[: len(numbers)]))
        if self.codes:
            self.codes = replace(self.codes, order=self.order)
            self.codes.write(items.rows, 0, work)

    @classmethod
    def cluster(cls, items: Items, n_trained: int, work: Work) -> Self:
        """All the rows, in clusters that come from the first `n_trained`."""
        points = Points.of(items, n_trained)
        numbers = points.nearest(np.arange(len(items.rows)), points.k_means(n_trained, work), work)
        return cls(items, numbers, n_trained, work)

    def caught_up(self, items: Items, work: Work) -> Self:
        """These lists or, if many rows were added since, new ones with those filed too."""
        loose = range(len(self.numbers), len(items.rows))
        if len(loose) <= max(LOOSE_ROWS, LOOSE_SHARE * len(self.numbers)):
            return self
        more = Points(items, self.origin, self.unit).nearest(np.array(loose), self.means, work)
        return type(self)(items, np.append(self.numbers, more), self.n_trained, work)

    def top_k(
        self,
        items: Items,
        queries: np.ndarray,
        k: int,
        dtype: np.dtype,
        effort: tuple[int | None, float],
        work: Work,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`exact.top_k` among so many lists or, if None, among enough for a recall."""
        if self.codes is None and self.packed is None:  # rows too long or short for codes
            return exact.top_k(items, queries, k, dtype, work)
        costs, places = np.empty((len(queries), k), dtype), np.empty((len(queries), k), np.int64)
        loose = slice(len(self.numbers), len(items.rows))

        def run(block: slice) -> None:
            heaps = exact.empty_heaps(
                np.full(block.stop - block.start, np.inf, dtype), k, loose.stop
            )
            read = self._read(items, queries[block], heaps, *effort)
            rest = loose if read else slice(0, loose.stop)
            costs[block], places[block] = exact.search_span(items, rest, queries[block], *heaps)

        share = max(-(-len(queries) // resolve_threads(work.n_threads)), FEWEST_QUERIES)
        blocks = split(len(queries), min(share, MOST_QUERIES, block_rows(max(k, len(self.means)))))
        if len(blocks) == 1 and not work.verbose:
            run(blocks[0])
        else:
            work.map(run, blocks, "Searching")
        if (blank := _ties_all(queries, items.metric)).any():
            costs[blank], places[blank] = 0, np.arange(k)
        return costs, places

    def _read(
        self,
        items: Items,
        queries: np.ndarray,
        heaps: tuple[np.ndarray, np.ndarray],
        n_probes: int | None,
        recall: float,
    ) -> bool:
        """Fill the heaps from the lists, in rounds. Returns False if the queries are too long."""
        from xmodal._search.kernels.probing import plan_visits, scan_packed, widen

        if self.codes:
            scored = exact.for_scoring(queries, items.metric)
            sifting = Sifting(self.codes, items.rows, scored, *heaps)
            if not sifting.usable:
                return False
        gaps, scales, shifts = self._costs_of_means(queries, items.metric)
        first = min(n_probes or FIRST_LISTS, len(self.means))
        rounds = np.zeros(gaps.shape, np.uint8)  # in which each list is read
        np.put_along_axis(rounds, np.argpartition(gaps, first - 1)[:, :first], 1, axis=1)
        rounds[_ties_all(queries, items.metric)] = 0
        # The estimate is least sure of the last few misses, so a high recall gets more room.
        misses = (1 - recall) * min(1, 20 * (1 - recall)) ** 0.5 if n_probes is None else np.inf
        lists = self.numbers, self.starts, self.excess, self.spreads
        visits, room = np.empty((len(self.means), 4), np.int64), np.empty((2, len(self.means)))
        members, now = np.empty(rounds.size, np.uint32), 1
        while count := plan_visits(rounds, now, self.starts, visits, members):
            if self.codes:
                sifting.read(visits[:count], members)
            else:
                scan_packed(visits[:count], members, queries, self.packed, self.order, *heaps)
            worst = TABLE_COSTS[items.metric](heaps[0][:, 0].astype(np.float64))
            widen(gaps, worst * scales - shifts, heaps[1], lists, misses, now, rounds, room)
            now += 1
        return True

    def _costs_of_means(self, queries: np.ndarray, metric: str) -> tuple[np.ndarray, float, Any]:
        """A table of queries × lists, in which a table cost is ``cost × scales − shifts``."""
        probes = unit_rows(queries) if metric == "cosine" else as_vectors(queries, metric) * 1.0
        distance = metric != "dot"
        probes = (probes - self.origin) / self.unit if distance else probes.astype(np.float64)
        powers = near_one(probes)
        near = np.ldexp(probes, powers).astype(np.float32)
        if len(near) == 1:
            products = np.einsum("ij,kj->ik", near, self.means)
        else:
            with single_threaded_blas():
                products = near @ self.means.T
        table = products * np.ldexp(-1.0, -powers)
        if distance:
            return table + self.halves, self.unit**-2, squared_lengths(probes) / 2
        return table, 1 / self.unit, (probes * self.origin).sum(axis=1) / -self.unit


def _ties_all(queries: np.ndarray, metric: str) -> Any:
    """The zero queries of a product. No list is nearer to them than another, so they read none."""
    return ~queries.any(axis=1) & (metric in ("cosine", "dot"))
