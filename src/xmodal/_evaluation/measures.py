"""Each metric as a measure: a function from a batch of rankings to a row of values per query.

A query with nothing relevant may get any value: `Ranking.measure` replaces it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import digamma

from xmodal._core.params import check_choice, check_int
from xmodal._evaluation.levels import Levels
from xmodal._evaluation.ties import Batch, Ties
from xmodal._kernels import ranks as kernels

Measure = Callable[[Batch], np.ndarray]

DIVISORS = ("retrieved", "min", "relevant")
GAINS = ("linear", "exponential")


def average_precision(n_items: int, k: int | None = None, divisor: str = "retrieved") -> Measure:
    """Average precision over the whole ranking, or the top k."""
    check_choice("divisor", divisor, DIVISORS)
    if k is None or check_int("k", k) >= n_items:
        return _average_precision
    return partial(_average_precision_at, k=int(k), divisor=divisor)


def precision(n_items: int, k: Any) -> Measure:
    """Precision at each cut-off."""
    cuts = _cuts(k, n_items)
    return partial(_precision, cuts=cuts, ranks=np.arange(cuts.max() + 1.0))


def precision_within(radius: int) -> Measure:
    """Precision among the codes that differ in at most `radius` bits, or 0 if there are none."""
    return partial(_precision_within, radius=check_int("radius", radius, 0))


def recall(n_items: int, k: Any) -> Measure:
    """Recall at each cut-off."""
    cuts = _cuts(k, n_items)
    return partial(_recall, cuts=cuts, ranks=np.arange(cuts.max() + 1.0))


def hit(n_items: int, k: Any) -> Measure:
    """At each cut-off, the chance that any relevant item is above it."""
    return partial(_hit, cuts=_cuts(k, n_items))


def ndcg(n_items: int, k: Any, gain: str = "linear") -> Measure:
    """NDCG at each cut-off."""
    check_choice("gain", gain, GAINS)
    cuts = _cuts(max(n_items, 1) if k is None else k, n_items)
    return partial(_ndcg, cuts=cuts, discounts=_Discounts(cuts.max()), gain=gain)


def precision_by_recall(n_points: int) -> Measure:
    """Precision at each of the `recall_levels`."""
    return partial(_precision_by_recall, n_points=check_int("n_points", n_points))


def recall_levels(n_points: int) -> np.ndarray:
    """Equal steps up to 1."""
    return np.arange(1, n_points + 1) / n_points


def first_rank(batch: Batch) -> np.ndarray:
    """The expected rank of the first relevant item, counting from 1."""
    before, tied, hits = batch.ties.counts[:, :, 0].T
    return before + (tied + hits + 1) / (hits + 1)


def chance(n_relevant: np.ndarray, n_items: int) -> np.ndarray:
    """The expected average precision of a random order."""
    harmonic = digamma(n_items + 1) + np.euler_gamma
    return (harmonic + (n_relevant - 1) / max(n_items - 1, 1) * (n_items - harmonic)) / n_items


def depth_of(measures: Sequence[Measure]) -> int | None:
    """The last rank that any of these looks at, or None if one needs the whole ranking."""
    options = [getattr(measure, "keywords", {}) for measure in measures]
    cuts: list[Any] = [one.get("cuts", one.get("k")) for one in options]
    return None if any(cut is None for cut in cuts) else int(max(map(np.max, cuts)))


def is_graded(measure: Measure) -> bool:
    """Whether it asks how many labels an item shares, not only whether it shares any."""
    return getattr(measure, "func", None) is _ndcg


@dataclass
class _Discounts:
    """NDCG's discounts. There may be one per item, so they are computed where they are used."""

    n_ranks: int

    @cached_property
    def sums(self) -> np.ndarray:
        return np.append(0, np.cumsum(1 / np.log2(np.arange(self.n_ranks) + 2)))


def _cuts(k: Any, n_items: int) -> np.ndarray:
    cuts = [min(check_int("k", cut), n_items) for cut in (k if np.ndim(k) == 1 else [k])]
    if not cuts:
        raise ValueError("k is an empty list: give at least one cut-off.")
    return np.array(cuts, np.int64)


def _sum_precisions(ties: Ties, k: int) -> np.ndarray:
    sums = np.empty((3, len(ties.counts)))
    kernels.sum_precisions(*ties, k, sums)
    return sums


def _precision_within(batch: Any, radius: int) -> np.ndarray:
    misses, hits = batch.counts[:, :, : radius + 1].sum(axis=2).T
    return hits / np.maximum(hits + misses, 1)


def _average_precision(batch: Batch | Levels) -> np.ndarray:
    if isinstance(batch, Levels):
        return batch.average_precision()
    return _sum_precisions(batch.ties, 1 << 62)[0] / np.maximum(batch.ties.n_relevant, 1)


def _average_precision_at(batch: Batch, k: int, divisor: str) -> np.ndarray:
    from xmodal._evaluation.cuts import finish_average

    out = np.empty(len(batch.queries))
    finish_average(*batch.ties, _sum_precisions(batch.ties, k), k, divisor == "retrieved", out)
    if divisor == "retrieved":
        return out
    return out / np.clip(batch.ties.n_relevant, 1, k if divisor == "min" else None)


def _precision(batch: Batch, cuts: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    return _weighed(batch.ties, cuts, ranks) / np.maximum(cuts, 1)


def _recall(batch: Batch, cuts: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    return _weighed(batch.ties, cuts, ranks) / np.maximum(batch.ties.n_relevant, 1)[:, None]


def _hit(batch: Batch, cuts: np.ndarray) -> np.ndarray:
    """One minus the chance that the first tie with a hit has only misses above the cut."""
    before, tied, hits = batch.ties.counts[:, :, :1].transpose(1, 0, 2).astype(np.int64)
    n_places = max(0, min(cuts.max(), tied.max() + 1))
    misses_left = np.maximum(tied - np.arange(n_places), 0)
    all_missed = np.ones((len(tied), n_places + 1))
    np.cumprod(misses_left / np.maximum(misses_left + hits, 1), axis=1, out=all_missed[:, 1:])
    return 1 - np.take_along_axis(all_missed, np.clip(cuts - before, 0, n_places), axis=1)


def _ndcg(batch: Batch, cuts: np.ndarray, discounts: "_Discounts", gain: str) -> np.ndarray:
    """The gain and its ideal are sums, over the grades, of those for yes-or-no relevance."""
    gained, ideal = np.zeros((2, len(batch.queries), len(cuts)))
    for grade in range(1, (batch.queries[:, 1] - batch.queries[:, 0]).max() + 1):
        ties = batch.sharing(grade) if grade > 1 else batch.ties
        if not ties.n_relevant.any():
            break
        if gain == "exponential":  # each grade counts twice as much as the last
            gained[ties.n_relevant > 0] /= 2
            ideal[ties.n_relevant > 0] /= 2
        gained += _weighed(ties, cuts, discounts.sums)
        ideal += discounts.sums[np.minimum(ties.n_relevant[:, None], cuts)]
    return gained / np.where(ideal > 0, ideal, 1)


def _precision_by_recall(batch: Batch, n_points: int) -> np.ndarray:
    from xmodal._evaluation.cuts import precision_at_recall

    out = np.zeros((len(batch.queries), n_points))
    precision_at_recall(*batch.ties, out)
    return out


def _weighed(ties: Ties, cuts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    from xmodal._evaluation.cuts import weigh_hits

    order = np.argsort(cuts)
    out = np.empty((len(ties.counts), len(cuts)))
    weigh_hits(*ties, cuts[order], weights, out)
    return out[:, np.argsort(order)]
