"""How far a search must look for a recall, measured on queries whose exact results are known.

A true result is found if its list is scanned and it is then scored. Each happens if the k-th best
score is less than a threshold of standard deviations above what was expected: of the list, and of
the item. So quantiles of those gaps over the true results give thresholds for each share of misses.

A search does better than that: one that has missed a result has a lower k-th score, and looks
further. So the queries are then searched with a few of those thresholds, and the misses counted.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
from scipy.special import ndtri

from xmodal._core.matrices import squared_lengths
from xmodal._core.work import Work
from xmodal._kernels import ivf as kernels
from xmodal._search import flat
from xmodal._search.contents import IndexContents
from xmodal._search.ivf.segment import BLOCK, Segment
from xmodal._search.ivf.space import as_vectors

#: Thresholds are measured for these k and these shares of misses, and interpolated between them.
DEPTHS = (1, 10, 30, 100)
MISSES = np.geomspace(1e-5, 0.9, 41)
#: The most queries × results that measure one k.
MOST_RESULTS = 15_000
#: The share of the misses that is left to the choice of lists. Scoring more items is cheaper.
LIST_SHARE = 0.85
#: The misses are held this many standard errors below their target.
CAUTION = 1.5
#: The shares of misses whose thresholds are tried, until that has scanned the gallery so many
#: times. Scoring an item counts as scanning 50.
TRIALS, MOST_SCANS = (0.9, 0.62, 0.4, 0.25, 0.15, 0.08, 0.04, 0.015), 1000
#: With fewer held-out queries than this, so many of each kind stand in for them.
FEWEST_QUERIES, STAND_INS = 64, 200
#: The stand-ins that are unlike the items lie so many times as far from the centre.
FAR = 3
#: For a query along minor axes: how much the lists' gaps differ, and by how many standard errors
#: its best items' estimates fall short.
GAP_SPREAD, SHORTFALL = 0.25, 0.8
#: Allowing for such queries gives all others a high recall, so it is done only where one is asked.
FEW_MISSES = 0.14
#: Thresholds that have this share of the gallery scored are slower than an exact search. They
#: become endless, and rule nothing out.
MOST_SCORED, ENDLESS = 1 / 8, 1e15


@dataclass(frozen=True, eq=False)
class RecallCalibration:
    """`table` is (lists, items) × `DEPTHS` × `MISSES`, measured when there were `n_rows`."""

    n_rows: int
    table: np.ndarray
    _known: dict[tuple[int, float], tuple[float, float]] = field(default_factory=dict, init=False)

    @classmethod
    def measured(
        cls,
        contents: IndexContents,
        segments: Sequence[Segment],
        searcher: "kernels.Searcher",
        held_out: np.ndarray,
        work: Work,
    ) -> Self:
        """Thresholds that serve the held-out queries and, if those are few, the stand-ins too."""
        groups = [(held_out, np.full(len(held_out), -1))] if len(held_out) else []
        if len(held_out) < FEWEST_QUERIES:
            groups += _stand_ins(contents)
        queries, own = (np.concatenate(parts) for parts in zip(*groups, strict=True))
        scores, rows = _true_results(contents, queries, own, work)
        values = flat.for_searcher(contents, queries)
        expected = searcher.predict(values, *_locate(segments, rows))
        table = np.zeros((2, len(DEPTHS), len(MISSES)))
        ends = np.cumsum([len(some) for some, _ in groups])
        for group in np.split(np.arange(len(queries)), ends[:-1]):
            for at, k in enumerate(DEPTHS):
                some = group[: MOST_RESULTS // k]
                cut = scores[some, :k][:, -1:]
                with np.errstate(all="ignore"):  # NaN is for an item that is always scored
                    gaps = (cut - expected[::2, some, :k]) / expected[1::2, some, :k]
                gaps = np.nan_to_num(gaps, nan=0).clip(0, ENDLESS)
                shares = LIST_SHARE * MISSES, (1 - LIST_SHARE) * MISSES
                quantiles = np.array([*map(_quantiles, gaps, shares)])
                trial = _Trial(searcher, contents, values[some], own[some], cut, gaps.shape[2])
                table[:, at] = np.maximum(table[:, at], trial.corrected(quantiles))
        if len(held_out) < FEWEST_QUERIES and contents.metric != "hamming":
            table = np.maximum(table, _for_minor_axes(len(contents)))
        few = values[:: -(-len(values) // 12)].copy()
        _give_up_where_slow(table, searcher, few, len(contents))
        return cls(len(contents.rows), table.clip(0, ENDLESS))

    def thresholds(self, k: int, recall: float) -> tuple[float, float]:
        """The thresholds for lists and for items. A k beyond `DEPTHS` needs no higher ones."""
        if (key := (min(k, DEPTHS[-1]), recall)) not in self._known:
            by_depth = _at_misses(self.table, max(1 - recall, MISSES[0]))
            steps = np.arange(len(DEPTHS))
            step, part = divmod(float(np.interp(math.log(k), np.log(DEPTHS), steps)), 1)
            # Between two depths a straight line gives too little, so it leans to the smaller k.
            lists, items = (float(np.interp(step + part**2, steps, z)) for z in by_depth)
            self._known[key] = lists, items
        return self._known[key]


@dataclass(frozen=True)
class _Trial:
    """Queries whose k-th best scores are known to be `cut`, if each leaves out its `own` row."""

    searcher: "kernels.Searcher"
    contents: IndexContents
    queries: np.ndarray
    own: np.ndarray
    cut: np.ndarray
    k: int

    def corrected(self, quantiles: np.ndarray) -> np.ndarray:
        """Thresholds for each of `MISSES`, from those that the gaps suggest."""
        tried, measured, effort = [], [], 0
        for miss in TRIALS:
            misses, (n_scanned, n_scored) = self._misses(*_at_misses(quantiles, miss))
            # One more miss is supposed, so that none in a few queries does not pass for certainty.
            error = math.sqrt(misses.var() / len(misses) + 1 / (len(misses) ** 2 * self.k))
            tried.append(miss)
            measured.append(misses.mean() + CAUTION * error)
            effort += n_scanned + 50 * n_scored
            if effort > MOST_SCANS * len(self.contents) or not misses.any():
                break
        # Well beyond the last trial, the gaps are taken at their word.
        last = min(measured[-1], tried[-1]) / 10
        rising = np.maximum.accumulate([last * 1e-6, last, *measured[::-1]])
        tried = [last * 1e-6, last, *tried[::-1]]
        enough = np.exp(np.interp(np.log(MISSES), np.log(rising), np.log(tried)))
        return _at_misses(quantiles, enough)

    def _misses(self, list_z: float, item_z: float) -> tuple[np.ndarray, tuple[int, int]]:
        """Each query's share of misses, and what the search took."""
        shape = len(self.queries), min(self.k + (self.own[0] >= 0), len(self.contents))
        costs, rows = np.empty(shape), np.empty(shape, np.int64)
        effort = self.searcher.search(self.queries, None, False, list_z, item_z, 0, costs, rows)
        good = _as_scores(costs, self.contents.metric) >= self.cut - 1e-12 * np.abs(self.cut)
        found = np.count_nonzero(good & (rows != self.own[:, None]), axis=1)
        return 1 - np.minimum(found / self.k, 1), effort


def _for_minor_axes(n_items: int) -> np.ndarray:
    """A table for unknown queries, which may use just the axes that lists and codes neglect.

    Every list then has about the gap of the k-th best of n normal scores, give or take a little,
    and the estimates of the best items are too low.
    """
    gaps = -ndtri((np.array(DEPTHS) / n_items).clip(max=0.5))
    lists = gaps[:, None] - GAP_SPREAD * ndtri(MISSES)
    items = np.broadcast_to(SHORTFALL - ndtri(MISSES / 3), lists.shape)
    return np.array([lists, items]) * (MISSES < FEW_MISSES)


def _give_up_where_slow(
    table: np.ndarray, searcher: "kernels.Searcher", queries: np.ndarray, n_items: int
) -> None:
    """Make thresholds endless from where they have these queries score too many items."""
    for at, k in enumerate(DEPTHS):
        costs = np.empty((len(queries), min(k, n_items)))
        rows = np.empty(costs.shape, np.int64)
        for step in np.flatnonzero(MISSES > 1e-3)[::-3]:
            list_z, item_z = table[:, at, step]
            _, n_scored = searcher.search(queries, None, False, list_z, item_z, 0, costs, rows)
            if n_scored > MOST_SCORED * n_items * len(queries):
                table[:, at, : step + 1] = ENDLESS
                break


def _at_misses(thresholds: np.ndarray, misses: float | np.ndarray) -> np.ndarray:
    """Thresholds whose last axis is that of `MISSES`, at other shares of misses."""
    return np.apply_along_axis(partial(np.interp, np.log(misses), np.log(MISSES)), -1, thresholds)


def _stand_ins(contents: IndexContents) -> list[tuple[np.ndarray, np.ndarray]]:
    """Queries like the items, and queries unlike them; each with the row that it must not find."""
    random, metric = np.random.default_rng(0), contents.metric
    count = min(STAND_INS, len(contents))
    rows = contents.rows_at(np.sort(random.choice(len(contents), count, replace=False)))
    items = contents.read(rows)
    if metric == "hamming":
        bits = np.zeros((count, 64 * items.shape[1]), bool)
        bits[:, : contents.width] = random.random((count, contents.width)) < 0.5
        far = np.packbits(bits, axis=1).view(np.uint64)
    else:
        vectors = as_vectors(items, metric, contents.width).astype(np.float64)
        centre = vectors.mean(axis=0)
        radii = np.sqrt(squared_lengths(vectors - centre) / contents.width)
        far = radii[:, None] * random.standard_normal(items.shape) * FAR
        far = (far + centre * (metric == "euclidean")).astype(items.dtype)
    return [(items, rows), (far, np.full(count, -1))]


def _true_results(
    contents: IndexContents, queries: np.ndarray, own: np.ndarray, work: Work
) -> tuple[np.ndarray, np.ndarray]:
    """The best scores, as the kernel has them, and their rows, without each query's `own` row."""
    depth = min(DEPTHS[-1] + 1, len(contents))
    costs, rows = flat.top_k(contents, None, queries, depth, np.dtype(np.float64), work)
    others = np.argsort(rows == own[:, None], axis=1, kind="stable")[:, : max(depth - 1, 1)]
    costs, rows = np.take_along_axis(costs, others, 1), np.take_along_axis(rows, others, 1)
    return _as_scores(costs, contents.metric), rows


def _as_scores(costs: np.ndarray, metric: str) -> np.ndarray:
    """A similarity, or minus half a squared distance."""
    return -(costs**2) / 2 if metric == "euclidean" else -costs / (1 + (metric == "hamming"))


def _locate(segments: Sequence[Segment], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's list, numbered through all segments, and its slot. −1 for a row in no list."""
    wanted, where = np.unique(rows, return_inverse=True)
    lists, slots = np.full((2, len(wanted)), -1)
    for number, segment in enumerate(segments):
        chosen = np.zeros(segment.stop + 1, bool)
        chosen[wanted[wanted < segment.stop]] = True
        found = np.flatnonzero(chosen[np.minimum(segment.rows, segment.stop)])
        at = np.searchsorted(wanted, segment.rows[found])
        first = number * (len(segment.starts) - 1)
        lists[at] = first + np.searchsorted(segment.starts, found // BLOCK, "right") - 1
        slots[at] = found
    return lists[where].reshape(rows.shape), slots[where].reshape(rows.shape)


def _quantiles(gaps: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """For each share of misses, a threshold that no more of the gaps (queries × results) exceed.

    Few queries show little of the tail, so only half that share may. Beyond what the gaps can
    show, their tail is taken to be exponential.
    """
    falling = np.sort(gaps.ravel())[::-1]
    ranks = gaps.size * misses / 2
    tail = falling[: max(gaps.size // 20, 2)]
    beyond = (tail.mean() - tail[-1]) * np.log(1 / ranks).clip(0)
    return np.interp(ranks, np.arange(1, gaps.size + 1), falling) + beyond
