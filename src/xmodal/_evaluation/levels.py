"""Whole rankings by Hamming distance, which are only the number of items at each distance."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from xmodal._core.labels import Labels
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._evaluation.gallery import label_spans
from xmodal._evaluation.ties import Ties
from xmodal._search import spaces

#: The items whose distances are held at once, and the most queries and items × queries in a batch.
STRETCH, BATCH_QUERIES, BATCH_VALUES = 512, 256, 1 << 23


class CodedGallery:
    """A gallery of codes, packed and in runs of one label set. Rows with no label come first."""

    def __init__(self, parts: Sequence[Rows], labels: Labels) -> None:
        self.n_bits, n_sets = parts[0].shape[1], labels.sets.shape[0]
        self.rows = np.concatenate([spaces.pack_bits(part) for part in parts])
        runs = (labels.index + 1).astype(np.min_scalar_type(n_sets))
        self.words = np.ascontiguousarray(self.rows[np.argsort(runs, kind="stable")].T)
        self.runs = np.append(0, np.cumsum(np.bincount(runs, minlength=n_sets + 1)))
        by_label = labels.sets.tocsc()
        self.by_label = by_label.indptr.astype(np.int64), by_label.indices.astype(np.int64) + 1
        self.harmonic = np.append(0, np.cumsum(1 / np.arange(1, len(runs) + 1)))

    def measure(
        self,
        queries: Rows,
        labels: Labels,
        leave_out: bool,
        measures: Sequence[Callable[..., np.ndarray]],
        work: Work,
    ) -> list[np.ndarray]:
        """As `ranking.measure_rows`."""
        codes, members = spaces.pack_bits(queries), labels.sets.indices.astype(np.int64)
        spans = np.column_stack(label_spans(labels, labels.index)).astype(np.int64)

        def rank(rows: slice) -> list[np.ndarray]:
            own = self.rows[queries.offset :][rows] if leave_out else None
            batch = Levels(self, codes[rows], spans[rows], members, own)
            return [batch.counts[:, 1].sum(axis=1), *(measure(batch) for measure in measures)]

        size = min(BATCH_QUERIES, 4 * (BATCH_VALUES // len(self.rows) // 4 + 1))
        batches = [slice(start, start + size) for start in range(0, len(codes), size)]
        parts = work.map(rank, batches, "Ranking")
        results = [np.concatenate(column) for column in zip(*parts, strict=True)]
        for values in results[1:]:
            values[results[0] == 0] = np.nan
        return results


class Levels:
    """The rankings of a few queries. A measure may use it as it uses a `Batch`.

    Attributes
    ----------
    counts : array of shape (n_queries, 2, n_bits + 1)
        The irrelevant and the relevant items at each distance.
    """

    def __init__(
        self,
        gallery: CodedGallery,
        codes: np.ndarray,
        spans: np.ndarray,
        labels: np.ndarray,
        left_out: np.ndarray | None,
    ) -> None:
        from xmodal._search.kernels.hamming import ABREAST, count_shared

        self.gallery, self.queries = gallery, spans
        self.left_out = None if left_out is None else left_out[: len(codes)] ^ codes
        self.codes = codes[np.arange(len(codes) + -len(codes) % ABREAST) % len(codes)]
        self.shared = np.zeros((len(self.codes), len(gallery.runs) - 1), np.int32)
        count_shared(spans, labels, gallery.by_label, self.shared)
        self.counts = self._counts(1)

    def average_precision(self) -> np.ndarray:
        """Its mean over the orders of tied items, in closed form."""
        hits, tied = self.counts[:, 1], self.counts.sum(axis=1)
        ends, harmonic = tied.cumsum(axis=1), self.gallery.harmonic
        earlier = (hits - 1) / np.maximum(tied - 1, 1)
        mean = (harmonic[ends] - harmonic[ends - tied]) / np.maximum(tied, 1)
        rest = hits.cumsum(axis=1) - hits + 1 - earlier * (ends - tied + 1)
        return (hits * (earlier + rest * mean)).sum(axis=1) / np.maximum(hits.sum(axis=1), 1)

    @cached_property
    def ties(self) -> Ties:
        """The places of the items that share a label with the query."""
        return _as_ties(self.counts)

    def sharing(self, least: int) -> Ties:
        """The places of the items that share at least so many labels with the query."""
        return _as_ties(self._counts(least))

    def _counts(self, least: int) -> np.ndarray:
        from xmodal._search.kernels.hamming import ABREAST, tally

        gallery, n_queries = self.gallery, len(self.queries)
        counts = np.zeros((len(self.codes), 2, gallery.n_bits + 1), np.int64)
        relevant, room = (self.shared >= least).view(np.uint8), np.empty((ABREAST, STRETCH), "u8")
        tally(self.codes, gallery.words, gallery.runs, relevant, room, counts)
        if self.left_out is not None:  # a query's own item has all its labels
            related = (np.diff(self.queries)[:, 0] >= least).astype(int)
            counts[np.arange(n_queries), related, np.bitwise_count(self.left_out).sum(axis=1)] -= 1
        return counts[:n_queries]


def _as_ties(counts: np.ndarray) -> Ties:
    misses, hits = counts[:, 0], counts[:, 1]
    n_relevant, found = hits.sum(axis=1), hits.cumsum(axis=1) - hits
    table = np.zeros((len(counts), 3, n_relevant.max() + 1), np.int32)
    table[:, 2] = 1
    queries, levels = np.nonzero(hits == 0)
    np.add.at(table[:, 0], (queries, found[queries, levels]), misses[queries, levels])
    at = queries, _ = np.nonzero(hits)
    table[queries, 1, found[at]], table[queries, 2, found[at]] = misses[at], hits[at]
    return Ties(table, n_relevant)
