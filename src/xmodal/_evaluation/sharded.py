"""Exact rankings of a gallery in shards, on Dask. A shard stays on its worker throughout.

Queries go to the shards in rounds. Each shard returns as little as an exact result allows:

- For Hamming codes, the number of items at each distance. These add up.
- For a query with few relevant items, such as its pairs, first the costs of those items. Then each
  shard counts its irrelevant items that rank above each of them, and the counts add up.
- For measures of the top k, each shard's best k costs, and those that tie with them.
- Otherwise every cost: a whole ranking depends on how all the shards' costs interleave. One task
  merges them for each query.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from xmodal._core.labels import Labels
from xmodal._core.memory import require_memory
from xmodal._core.partitioned_labels import PartitionedLabels
from xmodal._core.partitions import constant, partitions, task, tree
from xmodal._core.rows import Rows, dense
from xmodal._core.threads import resolve_threads, split
from xmodal._core.work import Work
from xmodal._evaluation import merging
from xmodal._evaluation.gallery import label_spans
from xmodal._evaluation.levels import CodedGallery, batch_size
from xmodal._evaluation.measures import Measure, depth_of, is_graded
from xmodal._evaluation.shard import Asked, GalleryShard, deal, label_matrix
from xmodal._evaluation.ties import join
from xmodal._search import spaces, workers

#: The most bytes and rows of a shard. A gallery within both needs no sharding.
SHARD_BYTES, SHARD_ROWS = 128 << 20, 1 << 20
#: Each of the cluster's threads gets a shard, up to this limit, as n shards take n² tasks to fill.
MOST_FOR_THREADS = 128
#: A query has few relevant items if at most this many items have its labels, summed over labels.
FEW_RELEVANT = 1024
#: The most queries in a round, and roughly the most bytes that a shard returns for it.
ROUND_QUERIES, ROUND_BYTES = 4096, 32 << 20
#: Roughly the most bytes that a merging task receives, unless a single query needs more.
MERGE_BYTES = 256 << 20


def needs_shards(gallery: Rows) -> bool:
    """Whether the gallery is more than one task should hold."""
    return workers.n_bytes(gallery) > SHARD_BYTES or len(gallery) > SHARD_ROWS


@dataclass(frozen=True)
class ShardedGallery:
    """The shards as persisted Dask values."""

    shards: Sequence[Any]
    metric: str
    dtype: np.dtype
    n_items: int
    #: The number of items that have each label.
    label_counts: np.ndarray

    @classmethod
    @contextmanager
    def held(
        cls, gallery: Rows, labels: Labels, metric: str, dtype: np.dtype, work: Work
    ) -> Iterator["ShardedGallery"]:
        """Prepare the shards, in one pass over the rows. Afterwards the workers drop them."""
        import dask

        size, client = workers.n_bytes(gallery), workers.current_client()
        if client is None:
            advice = "On a dask.distributed cluster the workers share it, and can spill to disk."
            share = 32 if metric == "hamming" else 1
            require_memory(size // share, f"Holding {len(gallery):,} embeddings", advice)
        n_threads = sum(client.nthreads().values()) if client else resolve_threads(None)
        needed = max(-(-size // SHARD_BYTES), -(-len(gallery) // SHARD_ROWS))
        count = max(needed, min(n_threads, MOST_FOR_THREADS))
        n_rows = -(-len(gallery) // count)
        bounds, local = zip(*partitions([gallery], n_rows, least=n_rows // 2 + 1), strict=True)
        parts = zip(local, _label_parts(labels, bounds), strict=True)
        if metric == "hamming":
            shards = [task(_coded_shard, rows, known) for (rows,), known in parts]
        else:
            dealt = [task(deal, rows, known, metric, dtype, count) for (rows,), known in parts]
            scale = task(reduce, add, [one[count] for one in dealt])
            shards = [
                task(GalleryShard, [one[at] for one in dealt], scale, metric) for at in range(count)
            ]
        shards = list(dask.persist(*shards))
        try:
            work.compute(task(len, [task(id, shard) for shard in shards]), "Sharding the gallery")
            yield cls(shards, metric, dtype, len(gallery), labels.counts @ labels.sets)
        finally:
            if client:  # Dask's graphs refer to them until the garbage collector runs
                client.cancel(shards)

    def measure(
        self,
        queries: Rows,
        labels: Labels,
        leave_out: bool,
        measures: Sequence[Measure],
        work: Work,
    ) -> list[np.ndarray]:
        """As `ranking.measure_rows`."""
        most_labels = np.diff(labels.sets.indptr).max(initial=1)
        top_grade = int(most_labels) if any(map(is_graded, measures)) else 1
        depth, matrix = depth_of(measures), label_matrix(labels)
        most_relevant = np.append(labels.sets @ self.label_counts, 0)[labels.index]
        spans = np.column_stack(label_spans(labels, labels.index)).astype(np.int64)
        plan = [
            (span, rows, self._rounds(most_relevant[span], top_grade, depth, queries.shape[1]))
            for span, rows in _runs_of(queries)
        ]
        results: list[np.ndarray] = []
        with work.bar("Ranking", sum(len(rounds) for *_, rounds in plan)) as step:
            for span, rows, rounds in plan:
                values = self._read(rows if isinstance(rows, Rows) else work.compute(rows))
                for some in rounds:
                    at = span.start + some
                    left_out = at if leave_out else np.full(len(at), -1)
                    asked = Asked(values[some], matrix[at], left_out, top_grade)
                    graph = self._graph(asked, spans[at], most_relevant[at].max(), depth, measures)
                    _fill(results, at, work.compute(graph), len(queries))
                    step()
        for column in results[1:]:
            column[results[0] == 0] = np.nan
        return results

    def _read(self, queries: Rows) -> np.ndarray:
        return spaces.pack_bits(queries) if self.metric == "hamming" else dense(queries.load())

    def _rounds(
        self, most_relevant: np.ndarray, top_grade: int, depth: int | None, width: int
    ) -> list[np.ndarray]:
        """The queries of each round. They all have few relevant items, or all have many."""
        few, shard_rows = most_relevant <= FEW_RELEVANT, -(-self.n_items // len(self.shards))
        if self.metric == "hamming":
            kinds = [(np.ones(len(few), bool), 16 * (width + 1) * top_grade)]
        else:
            counting = 12 * (most_relevant[few].max(initial=0) + 1) * top_grade
            sending = self.dtype.itemsize * min(depth or shard_rows, shard_rows)
            kinds = [(few, 8 * counting), (~few, sending)]
        rounds = []
        for chosen, n_bytes in kinds:
            numbers = np.flatnonzero(chosen)
            size = min(ROUND_BYTES // max(int(n_bytes), 64 * width) + 1, ROUND_QUERIES)
            rounds += [numbers[some] for some in split(len(numbers), size)]
        return rounds

    def _graph(
        self,
        asked: Asked,
        spans: np.ndarray,
        most_relevant: int,
        depth: int | None,
        measures: Sequence[Measure],
    ) -> Any:
        """The delayed results of one round."""
        shards, shared, measuring = self.shards, constant(asked), constant(measures)
        if self.metric == "hamming":
            counts = tree([task(_levels, shard, shared) for shard in shards])
            return task(merging.from_levels, counts, self.n_items, spans, measuring)
        if most_relevant <= FEW_RELEVANT:
            own = [task(GalleryShard.hits, shard, shared) for shard in shards]
            every = task(merging.all_hits, own)
            terms = [
                task(GalleryShard.counts, shard, shared, hits, every, int(most_relevant))
                for shard, hits in zip(shards, own, strict=True)
            ]
            return task(merging.from_counts, tree(terms), every, len(shards), spans, measuring)
        n_costs = min(self.n_items, (depth or self.n_items) * len(shards))
        share = -(-len(spans) // min(len(shards), 8))
        groups = split(len(spans), min(MERGE_BYTES // (n_costs * self.dtype.itemsize) or 1, share))
        costs = [task(GalleryShard.costs, shard, shared, depth, groups) for shard in shards]
        merged = [
            task(merging.from_costs, [one[at] for one in costs], spans[group], measuring)
            for at, group in enumerate(groups)
        ]
        return task(join, merged)


def _runs_of(queries: Rows) -> list[tuple[slice, Any]]:
    """The queries that this process holds at a time: their numbers, and delayed or local rows."""
    if queries.distributed:
        return [(span, rows) for span, (rows,) in partitions([queries], least=ROUND_QUERIES)]
    return [(slice(0, len(queries)), queries)]


def _label_parts(labels: Labels, bounds: Sequence[slice]) -> list[Any]:
    """The labels of each partition. Names are dropped: pair labels have one per gallery row."""
    kept = labels if isinstance(labels, PartitionedLabels) else replace(labels, names=np.zeros(0))
    return kept.partitions(bounds)


def _fill(results: list[np.ndarray], at: np.ndarray, found: list[np.ndarray], size: int) -> None:
    if not results:
        results += [np.zeros((size, *values.shape[1:]), values.dtype) for values in found]
    for column, values in zip(results, found, strict=True):
        column[at] = values


def _coded_shard(rows: Rows, labels: Labels) -> tuple[CodedGallery, int]:
    return CodedGallery([rows], labels), rows.offset


def _levels(shard: tuple[CodedGallery, int], asked: Asked) -> np.ndarray:
    """A shard's counts at each Hamming distance, for each grade."""
    gallery, first = shard
    ends, members = asked.labels.indptr.astype(np.int64), asked.labels.indices.astype(np.int64)
    spans, own = np.column_stack([ends[:-1], ends[1:]]), asked.left_out - first
    counts = []
    for rows in split(len(spans), batch_size(len(gallery.rows))):
        count = gallery.counter(asked.rows[rows], spans[rows], members, own[rows])
        counts.append([count(least) for least in range(1, asked.top_grade + 1)])
    return np.concatenate(counts, axis=1)
