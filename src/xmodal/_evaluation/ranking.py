"""One pass over all the rankings of a gallery by a set of queries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from xmodal._core.contract import METRICS
from xmodal._core.labels import Labels, encode_labels, require_rows, share_names
from xmodal._core.memory import require_memory
from xmodal._core.params import check_choice
from xmodal._core.partitioned_labels import PartitionedLabels
from xmodal._core.partitions import constant, partitions, task
from xmodal._core.rows import Rows
from xmodal._core.threads import single_threaded_blas, split
from xmodal._core.work import SERIAL, Work
from xmodal._evaluation.distinct import item_labels, item_numbers
from xmodal._evaluation.gallery import TILE_QUERIES, RankedGallery, label_spans
from xmodal._evaluation.levels import CodedGallery
from xmodal._evaluation.measures import Measure
from xmodal._evaluation.sharded import ShardedGallery, needs_shards
from xmodal._evaluation.ties import Batch, Scratch, join
from xmodal._kernels import ranks
from xmodal._search.spaces import check_gallery, check_width

#: The costs of a block of queries, which all threads share, take at most this many bytes.
BLOCK_BYTES = 224 << 20
#: The number of costs in one thread's task, and in one batch, which fits the processor's cache.
TASK_VALUES, BATCH_VALUES = 1 << 21, 1 << 18
BATCH_QUERIES = 64


@dataclass(frozen=True)
class Ranking:
    """Checked queries, gallery and labels. With `leave_out`, query i's ranking omits item i."""

    queries: Rows
    gallery: Rows
    query_labels: Labels
    gallery_labels: Labels
    metric: str
    work: Work
    leave_out: bool = False

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, METRICS)
        check_gallery(self.gallery)
        check_width(self.queries, self.gallery.shape[1])
        if not len(self.queries):
            raise ValueError(f"{self.queries.what} is empty: there are no queries to score.")

    @classmethod
    def of(
        cls,
        queries: Any,
        gallery: Any,
        labels: tuple[Any, Any] | None,
        metric: str,
        work: Work,
    ) -> Self:
        """From a user's arguments. Without labels, item i is the only match of query i."""
        queries, gallery = Rows(queries, "queries"), Rows(gallery, "gallery")
        check_gallery(gallery)
        if labels is None or (labels[0] is None and labels[1] is None):
            if len(queries) != len(gallery):
                raise ValueError(
                    "Without labels, row i of the gallery must be the match of query i, but there "
                    f"are {len(queries)} queries and {len(gallery)} gallery rows."
                )
            return cls.by_item(queries, gallery, None, metric, work)
        sides = read_labels(*labels, len(queries), len(gallery), work)
        return cls.by_item(queries, gallery, sides, metric, work)

    @classmethod
    def by_item(
        cls,
        queries: Rows,
        gallery: Rows,
        labels: tuple[Labels, Labels] | None,
        metric: str,
        work: Work,
        leave_out: bool = False,
    ) -> Self:
        """Count each repeated item once. Without labels, only an item's pairs are relevant."""
        if labels is None:
            labels = pair_labels(queries, gallery)
        else:
            plain = gallery.distributed and gallery.index is None and gallery.present is None
            known = labels[1] if plain else item_labels(gallery, labels[1].local())
            labels = item_labels(queries, labels[0]), known
        asked, searched = (side.stored.distinct()[0] for side in (queries, gallery))
        return cls(asked, searched, *labels, metric, work, leave_out)

    @property
    def n_items(self) -> int:
        """The length of each ranking."""
        return len(self.gallery) - self.leave_out

    def measure(self, *measures: Measure) -> list[np.ndarray]:
        """Each query's number of relevant items, then its values of each measure: NaN if none."""
        labels, known, work = self.query_labels, self.gallery_labels, self.work
        if not (self.queries.distributed or self.gallery.distributed):
            gallery = _prepared([self.gallery], known.local(), self.metric, self.dtype)
            return measure_rows(self.queries, labels, gallery, self.leave_out, measures, work)
        if not needs_shards(self.gallery):
            return self._measure_on_workers(measures)
        with ShardedGallery.held(self.gallery, known, self.metric, self.dtype, work) as shards:
            return shards.measure(self.queries, labels, self.leave_out, measures, work)

    def _measure_on_workers(self, measures: Sequence[Measure]) -> list[np.ndarray]:
        """A worker prepares a small gallery, and each partition of the queries ranks it."""
        parts = [local for _, (local,) in partitions([self.gallery], 2 * TILE_QUERIES)]
        known = constant(self.gallery_labels.local())
        gallery = task(_prepared, parts, known, self.metric, self.dtype)
        rest = gallery, self.leave_out, constant(measures), constant(SERIAL)
        tasks = [
            task(measure_rows, local, constant(self.query_labels[rows]), *rest)
            for rows, (local,) in partitions([self.queries], 2 * TILE_QUERIES)
        ]
        return join(self.work.compute(task(list, tasks), "Ranking"))

    @property
    def dtype(self) -> np.dtype:
        """The precision of the scores."""
        return np.result_type(self.queries.dtype, self.gallery.dtype)


def _prepared(parts: Sequence[Rows], labels: Labels, metric: str, dtype: np.dtype) -> Any:
    coded = metric == "hamming"
    return CodedGallery(parts, labels) if coded else RankedGallery(parts, labels, metric, dtype)


def own_pairs(n_rows: int) -> Labels:
    """A label of its own for each row."""
    rows = np.arange(n_rows + 1, dtype=np.int32)
    sets = sparse.csr_array((np.ones(n_rows, bool), rows[:-1], rows), shape=(n_rows, n_rows))
    return Labels(rows[:-1], sets, rows[:-1])


def pair_labels(queries: Rows, gallery: Rows) -> tuple[Labels, Labels]:
    """Labels that two views' items share if, and only if, some row pairs them."""
    first, numbers = item_numbers(gallery)
    own = own_pairs(len(first))
    return item_labels(queries, replace(own, index=numbers.astype(np.int32))), own


def read_labels(
    of_queries: Any,
    of_gallery: Any,
    n_queries: int,
    n_items: int,
    work: Work,
    names: tuple[str, str] = ("query_labels", "gallery_labels"),
) -> tuple[Labels, Labels]:
    """Both sides' labels, over one vocabulary. Gallery labels in Dask stay on the workers."""
    if of_queries is None or of_gallery is None:
        missing = names[of_queries is not None]
        raise ValueError(f"{missing} is missing: both the queries and the gallery need labels.")
    first = encode_labels(of_queries, n_queries, names[0])
    if of_gallery is of_queries:
        return first, encode_labels(first, n_items, names[1])
    if _can_stay(of_gallery, first):
        require_rows(of_gallery.shape, n_items, names[1])
        kept = PartitionedLabels(of_gallery, work, first[:0])
        vocabulary = Labels(kept.names, kept.sets, first.index[:0], kept.positional)
        return share_names([first, vocabulary])[0], kept
    first, second = share_names([first, encode_labels(of_gallery, n_items, names[1])])
    return first, second


def _can_stay(labels: Any, of_queries: Labels) -> bool:
    """Whether these are Dask labels that can stay on the workers.

    Both sides need the same form: matching class ids to a matrix's columns takes all the ids.
    """
    if not (hasattr(labels, "dask") and hasattr(labels, "chunks")) or np.isnan(labels.shape).any():
        return False
    return labels.ndim in (1, 2) and of_queries.positional == (labels.shape[1:] > (1,))


def mean_of(values: np.ndarray) -> Any:
    """The mean over the queries that have a relevant item."""
    scored = values[~np.isnan(values.reshape(len(values), -1)[:, 0])]
    if not len(scored):
        raise ValueError(
            "No query shares a label with any gallery item, so there is nothing to score. "
            "Check that both sides name their labels in the same way."
        )
    return scored.mean(axis=0)


def mean_at(values: np.ndarray, k: Any) -> Any:
    """`mean_of` values at cut-offs: a float for one k, and an array for a list of them."""
    return mean_of(values) if np.ndim(k) else float(mean_of(values)[0])


def measure_rows(
    queries: Rows,
    labels: Labels,
    gallery: RankedGallery | CodedGallery,
    leave_out: bool,
    measures: Sequence[Measure],
    work: Work,
) -> list[np.ndarray]:
    """`Ranking.measure` for local queries: all of them, or one partition."""
    if isinstance(gallery, CodedGallery):
        return gallery.measure(queries, labels, leave_out, measures, work)
    data, n_items = queries.load(), len(gallery.columns)
    # Unlabelled queries are skipped, but one query always runs, to give the results their shapes.
    order = np.flatnonzero(labels.index >= 0) if labels.index.max() >= 0 else np.array([0])
    members = labels.sets.indices.astype(np.int64)
    own = gallery.columns[queries.offset + order] if leave_out else np.full(len(order), -1)
    facts = np.column_stack([*label_spans(labels, labels.index[order]), own])

    row_bytes = n_items * gallery.dtype.itemsize
    size = max(TILE_QUERIES, 8 * TASK_VALUES // n_items)
    size = min(size, BLOCK_BYTES // row_bytes + 1, len(order))
    batch_size = min(size, BATCH_VALUES // n_items + 1, BATCH_QUERIES)
    require_memory(size * row_bytes + 64 * n_items, f"Ranking {n_items:,} items")
    costs = np.zeros(size * n_items + ranks.SPARE, gallery.dtype)[: size * n_items].reshape(
        size, n_items
    )
    spare: list[Scratch] = []

    def rank(task: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
        try:
            scratch = spare.pop()
        except IndexError:
            scratch = Scratch(gallery, batch_size)
        values = []
        for rows in split(len(task[0]), batch_size):
            batch = Batch(task[0][rows], task[1][rows], members, scratch)
            values.append([batch.ties.n_relevant, *(measure(batch) for measure in measures)])
            batch.costs.view(np.uint8).fill(0)  # for the next block, while they are in the cache
        spare.append(scratch)
        return join(values)

    blocks, done = split(len(order), size), []
    title = "Ranking" if len(blocks) > 1 else None
    with single_threaded_blas(), work.bar(title, len(blocks)) as step:
        for block in blocks:
            gallery.score(data[order[block]], costs[: block.stop - block.start], work)
            tasks = split(block.stop - block.start, TASK_VALUES // n_items + 1)
            done += work.map(rank, [(costs[rows], facts[block][rows]) for rows in tasks])
            step()
    results = []
    for values in join(done):
        results.append(np.zeros((len(labels), *values.shape[1:]), values.dtype))
        results[-1][order] = values
    for values in results[1:]:
        values[results[0] == 0] = np.nan
    return results
