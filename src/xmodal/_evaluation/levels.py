"""Rankings by Hamming distance, described fully by the number of items at each distance."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from xmodal._core.labels import Labels
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._evaluation.gallery import label_spans
from xmodal._evaluation.ties import Ties, join
from xmodal._search import spaces

#: The items whose distances are held at once, and a batch's limits on queries and items × queries.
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

    def __sizeof__(self) -> int:
        """Dask uses this size to decide where a task runs, and what to spill to disk."""
        return self.rows.nbytes + self.words.nbytes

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
        own = queries.offset + np.arange(len(codes)) if leave_out else np.full(len(codes), -1)
        harmonic, size = harmonic_numbers(len(self.rows)), batch_size(len(self.rows))

        def rank(rows: slice) -> list[np.ndarray]:
            count = self.counter(codes[rows], spans[rows], members, own[rows])
            batch = Levels(count, spans[rows], harmonic)
            return [batch.counts[:, 1].sum(axis=1), *(measure(batch) for measure in measures)]

        batches = [slice(start, start + size) for start in range(0, len(codes), size)]
        results = join(work.map(rank, batches, "Ranking"))
        for values in results[1:]:
            values[results[0] == 0] = np.nan
        return results

    def counter(
        self, codes: np.ndarray, spans: np.ndarray, labels: np.ndarray, left_out: np.ndarray
    ) -> Callable[[int], np.ndarray]:
        """A function that gives these queries' `Levels.counts`, for a minimum of shared labels.

        `left_out` has a gallery row for each query to skip. One out of range skips nothing.
        """
        from xmodal._search.kernels.hamming import ABREAST, count_shared, tally

        n_queries = len(codes)
        leaving = np.flatnonzero((left_out >= 0) & (left_out < len(self.rows)))
        distances = np.bitwise_count(self.rows[left_out[leaving]] ^ codes[leaving]).sum(axis=1)
        codes = codes[np.arange(n_queries + -n_queries % ABREAST) % n_queries]
        shared = np.zeros((len(codes), len(self.runs) - 1), np.int32)
        count_shared(spans, labels, self.by_label, shared)

        def count(least: int) -> np.ndarray:
            counts = np.zeros((len(codes), 2, self.n_bits + 1), np.int64)
            relevant, room = (shared >= least).view(np.uint8), np.empty((ABREAST, STRETCH), "u8")
            tally(codes, self.words, self.runs, relevant, room, counts)
            related = (
                np.diff(spans[leaving])[:, 0] >= least
            )  # a query's own item has all its labels
            counts[leaving, related.astype(int), distances] -= 1
            return counts[:n_queries]

        return count


def batch_size(n_items: int) -> int:
    """The number of queries that are ranked together."""
    return min(BATCH_QUERIES, 4 * (BATCH_VALUES // n_items // 4 + 1))


def harmonic_numbers(n_items: int) -> np.ndarray:
    """The harmonic numbers: entry r is 1 + 1/2 + … + 1/r, for r from 0 to `n_items`."""
    return np.append(0, np.cumsum(1 / np.arange(1, n_items + 1)))


class Levels:
    """The Hamming rankings of a few queries. Measures accept it in place of a `Batch`.

    Attributes
    ----------
    counts : array of shape (n_queries, 2, n_bits + 1)
        The irrelevant and the relevant items at each distance.
    """

    def __init__(
        self, count: Callable[[int], np.ndarray], spans: np.ndarray, harmonic: np.ndarray
    ) -> None:
        self._counts, self.queries, self.harmonic = count, spans, harmonic
        self.counts = count(1)

    def average_precision(self) -> np.ndarray:
        """Each query's AP, averaged over the orders of tied items in closed form."""
        hits, tied = self.counts[:, 1], self.counts.sum(axis=1)
        ends, harmonic = tied.cumsum(axis=1), self.harmonic
        earlier = (hits - 1) / np.maximum(tied - 1, 1)
        mean = (harmonic[ends] - harmonic[ends - tied]) / np.maximum(tied, 1)
        rest = hits.cumsum(axis=1) - hits + 1 - earlier * (ends - tied + 1)
        return (hits * (earlier + rest * mean)).sum(axis=1) / np.maximum(hits.sum(axis=1), 1)

    @cached_property
    def ties(self) -> Ties:
        """The ranks of the items that share a label with the query."""
        return _as_ties(self.counts)

    def sharing(self, least: int) -> Ties:
        """The ranks of the items that share at least `least` labels with the query."""
        return _as_ties(self._counts(least))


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
