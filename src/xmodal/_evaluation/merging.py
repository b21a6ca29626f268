"""Merging the counts or costs that a gallery's shards return into each query's measures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from xmodal._core.memory import require_memory
from xmodal._core.threads import split
from xmodal._evaluation.levels import Levels, batch_size, harmonic_numbers
from xmodal._evaluation.measures import Measure
from xmodal._evaluation.shard import Costs, Hits
from xmodal._evaluation.ties import Ties, join
from xmodal._kernels import ranks

#: `ranks.sum_precisions` reads this many columns ahead, even in a truncated ranking.
LOOK_AHEAD = 64


@dataclass
class _Merged:
    """Rankings merged from all the shards. Measures accept it in place of a `Batch`."""

    queries: np.ndarray
    sharing: Callable[[int], Ties]

    @cached_property
    def ties(self) -> Ties:
        return self.sharing(1)


def all_hits(parts: Sequence[Hits]) -> Hits:
    """The hits of all the shards, sorted by query and then by cost."""
    hits = Hits(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.lexsort((hits.costs, hits.queries))
    return Hits(*(values[order] for values in hits))


def from_counts(
    counts: np.ndarray, hits: Hits, n_shards: int, spans: np.ndarray, measures: Sequence[Measure]
) -> list[np.ndarray]:
    """Measures from the sum of the shards' `counts`. Every shard counted all the hits."""
    counts = counts.copy()
    counts[:, :, ranks.HITS] //= n_shards

    def sharing(least: int) -> Ties:
        n_relevant = np.bincount(hits.queries[hits.grades >= least], minlength=len(spans))
        return Ties(counts[least - 1], n_relevant)

    return _measured(_Merged(spans, sharing), measures)


def from_costs(
    parts: Sequence[Costs], spans: np.ndarray, measures: Sequence[Measure]
) -> list[np.ndarray]:
    """Measures from each shard's `costs`, one query at a time."""
    sizes = np.array([part.sizes for part in parts])
    totals = np.sum([part.totals for part in parts], axis=0)
    longest = int(sizes.sum(axis=(0, 2)).max())
    require_memory((parts[0].values.itemsize + 12) * longest, f"Ranking {longest:,} items")
    stops = sizes.reshape(len(parts), -1).cumsum(axis=1).reshape(sizes.shape)

    def sharing(query: int, least: int) -> Ties:
        ends = stops[:, query]
        cuts = zip(
            parts, ends[:, 0] - sizes[:, query, 0], ends[:, least - 1], ends[:, -1], strict=True
        )
        sides = zip(*((p.values[a:b], p.values[b:c]) for p, a, b, c in cuts), strict=True)
        misses, hits = map(np.concatenate, sides)
        return _placed(misses, hits, totals[query, least:].sum())

    batches = (_Merged(spans[q : q + 1], partial(sharing, q)) for q in range(len(spans)))
    return join([_measured(batch, measures) for batch in batches])


def from_levels(
    counts: np.ndarray, n_items: int, spans: np.ndarray, measures: Sequence[Measure]
) -> list[np.ndarray]:
    """Measures from the sum of the shards' counts at each Hamming distance, for each grade."""
    harmonic, done = harmonic_numbers(n_items), []
    for rows in split(len(spans), batch_size(n_items)):
        levels: Any = Levels(partial(_grade, counts[:, rows]), spans[rows], harmonic)
        done.append([levels.counts[:, 1].sum(axis=1), *(measure(levels) for measure in measures)])
    return join(done)


def _grade(counts: np.ndarray, least: int) -> np.ndarray:
    return counts[least - 1]


def _placed(misses: np.ndarray, hits: np.ndarray, n_relevant: int) -> Ties:
    """Sorting first is faster than `ranks.place` where its tables would not fit the cache."""
    from xmodal._evaluation.cuts import place_sorted

    misses.sort()
    hits.sort()
    counts = np.zeros((1, 3, len(hits) + 1 + LOOK_AHEAD), np.int32)
    counts[0, ranks.HITS] = 1
    place_sorted(misses, hits, counts[0])
    return Ties(counts, np.array([n_relevant], np.int64))


def _measured(batch: Any, measures: Sequence[Measure]) -> list[np.ndarray]:
    return [batch.ties.n_relevant, *(measure(batch) for measure in measures)]
