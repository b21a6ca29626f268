"""One pass over all the rankings of a gallery by a set of queries."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import sparse

from xmodal._core.labels import Labels, encode_labels, share_names
from xmodal._core.memory import require_memory
from xmodal._core.params import check_choice
from xmodal._core.rows import Rows
from xmodal._core.threads import resolve_threads, split
from xmodal._core.work import Work
from xmodal._retrieval.gallery import Gallery
from xmodal._retrieval.measures import Measure
from xmodal._retrieval.spaces import METRICS, check_gallery, check_width
from xmodal._retrieval.ties import Batch, Scratch

#: A thread multiplies at most this many queries, and this many bytes of costs, at a time.
BLOCK_QUERIES, BLOCK_BYTES = 1024, 96 << 20
#: Threads are held back so that their working memory stays within this.
TOTAL_BYTES = 448 << 20
#: The costs that are ranked together, few enough to stay in the processor's cache.
BATCH_VALUES = 1 << 17


@dataclass(frozen=True)
class Ranking:
    """Checked queries, gallery and labels. With `leave_out`, query i never meets item i."""

    queries: Rows
    gallery: Rows
    query_labels: Labels
    gallery_labels: Labels
    metric: str
    work: Work = field(default_factory=Work)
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
            return cls(queries, gallery, pairs := own_pairs(len(queries)), pairs, metric, work)
        return cls(
            queries, gallery, *read_labels(*labels, len(queries), len(gallery)), metric, work
        )

    @property
    def n_items(self) -> int:
        """The length of each ranking."""
        return len(self.gallery) - self.leave_out

    def measure(self, *measures: Measure) -> list[np.ndarray]:
        """Each query's number of relevant items, then its values of each measure: NaN if none."""
        if self.queries.distributed or self.gallery.distributed:
            from xmodal._retrieval.sharding import measure_shards

            return measure_shards(self, measures)
        gallery = Gallery([self.gallery], self.gallery_labels, self.metric, self.dtype)
        labels = self.query_labels
        return measure_rows(self.queries, labels, gallery, self.leave_out, measures, self.work)

    @property
    def dtype(self) -> np.dtype:
        """The precision of the scores."""
        return np.result_type(self.queries.dtype, self.gallery.dtype)


def own_pairs(n_rows: int) -> Labels:
    """A label of its own for each row."""
    rows = np.arange(n_rows + 1, dtype=np.int32)
    sets = sparse.csr_array((np.ones(n_rows, bool), rows[:-1], rows), shape=(n_rows, n_rows))
    return Labels(rows[:-1], sets, rows[:-1])


def read_labels(
    of_queries: Any,
    of_gallery: Any,
    n_queries: int,
    n_items: int,
    names: tuple[str, str] = ("query_labels", "gallery_labels"),
) -> tuple[Labels, Labels]:
    """Both sides' labels, over one vocabulary."""
    if of_queries is None or of_gallery is None:
        missing = names[of_queries is not None]
        raise ValueError(f"{missing} is missing: both the queries and the gallery need labels.")
    first = encode_labels(of_queries, n_queries, names[0])
    if of_gallery is of_queries:
        return first, encode_labels(first, n_items, names[1])
    first, second = share_names([first, encode_labels(of_gallery, n_items, names[1])])
    return first, second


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
    gallery: Gallery,
    leave_out: bool,
    measures: Sequence[Measure],
    work: Work,
) -> list[np.ndarray]:
    """`Ranking.measure` for local queries: all of them, or one partition."""
    data, n_items = gallery.read(queries), len(gallery.columns)
    # Unlabelled queries are skipped, but one query always runs, to give the results their shapes.
    order = np.flatnonzero(labels.index >= 0) if labels.index.max() >= 0 else np.array([0])
    starts, members = np.append(0, labels.sets.indptr), labels.sets.indices.astype(np.int64)
    row_bytes = n_items * gallery.dtype.itemsize
    size = min(len(order), BLOCK_QUERIES, max(BLOCK_BYTES // row_bytes, 1))
    batch_size = min(size, max(BATCH_VALUES // n_items, 1))
    need = size * row_bytes + n_items * (24 + 40 * batch_size)
    n_threads = min(resolve_threads(work.n_threads), max(TOTAL_BYTES // need, 2))
    require_memory(need, f"Ranking {n_items:,} items")
    mine = threading.local()

    def run(block: slice) -> tuple[np.ndarray, list[np.ndarray]]:
        rows = order[block]
        if not hasattr(mine, "scratch"):
            mine.scratch = Scratch(gallery, size, batch_size)
        costs = mine.scratch.costs[: len(rows)]
        gallery.score(data[rows], costs)
        own = gallery.columns[queries.offset + rows] if leave_out else np.full(len(rows), -1)
        sets, values = labels.index[rows], []
        facts = np.column_stack([starts[sets + 1], starts[sets + 2], own])
        for part in split(len(rows), batch_size):
            batch = Batch(costs[part], facts[part], members, gallery, mine.scratch)
            values.append([batch.ties.n_relevant, *(measure(batch) for measure in measures)])
        return rows, [np.concatenate(column) for column in zip(*values, strict=True)]

    results: list[np.ndarray] = []

    def keep(result: tuple[np.ndarray, list[np.ndarray]]) -> None:
        rows, columns = result
        if not results:
            results.extend(np.zeros((len(labels), *c.shape[1:]), c.dtype) for c in columns)
        for whole, column in zip(results, columns, strict=True):
            whole[rows] = column

    Work(n_threads, work.verbose).each(run, split(len(order), size), keep, "Ranking")
    for values in results[1:]:
        values[results[0] == 0] = np.nan
    return results
