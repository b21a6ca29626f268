"""One shard of a gallery too large for one worker, and the costs and counts that it computes.

A hash of a row's values picks its shard. Equal rows therefore go to the same shard and are scored
once, so they tie whatever the rounding errors of a matrix multiply.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from xmodal._core.copies import fingerprints
from xmodal._core.labels import Labels, encode_labels
from xmodal._core.matrices import unit_rows
from xmodal._core.rows import Rows, dense
from xmodal._core.threads import single_threaded_blas, split
from xmodal._core.work import SERIAL
from xmodal._evaluation.gallery import Scale, ScoredRows
from xmodal._kernels import ranks

#: The costs that a task computes at once take at most this many bytes.
BLOCK_BYTES = 64 << 20
#: The queries whose relevant items are scored in one matrix multiply.
BATCH_QUERIES = 64


class Asked(NamedTuple):
    """The queries that one round sends to every shard."""

    rows: np.ndarray
    #: queries × labels, in CSR.
    labels: Any
    #: For each query, the gallery row to leave out of its ranking, or −1.
    left_out: np.ndarray
    #: An item's grade is the number of labels that it shares with the query, capped at this.
    top_grade: int


class Piece(NamedTuple):
    """The items that one partition of the gallery sends to one shard."""

    #: Each distinct row once.
    rows: np.ndarray
    #: Each item's place in `rows`, its number in the gallery, and its labels in CSR.
    places: np.ndarray
    numbers: np.ndarray
    labels: Any


class Hits(NamedTuple):
    """Relevant items, sorted by query. `items` are positions within their shards."""

    queries: np.ndarray
    items: np.ndarray
    grades: np.ndarray
    costs: np.ndarray


class Costs(NamedTuple):
    """A shard's costs for some queries, ordered by query and then by grade."""

    values: np.ndarray
    #: queries × grades: the items that are in `values`, and all the items.
    sizes: np.ndarray
    totals: np.ndarray


def label_matrix(labels: Labels) -> Any:
    """`Labels.matrix` without names. Two spare columns stop it being read as class ids."""
    sets = labels.sets
    parts = sets.data, sets.indices, np.append(0, sets.indptr)
    return sparse.csr_array(parts, (sets.shape[0] + 1, sets.shape[1] + 2))[labels.index + 1]


def deal(part: Rows, labels: Labels, metric: str, dtype: np.dtype, n_shards: int) -> list[Any]:
    """A `Piece` for each shard, and last the `Scale` of these rows."""
    values, matrix = dense(part.load()).astype(dtype, copy=False), label_matrix(labels)

    def comparable(block: np.ndarray) -> np.ndarray:
        return (unit_rows(block).astype(block.dtype) if metric == "cosine" else block) + 0.0

    keys = fingerprints(Rows(values, part.what).map(comparable), SERIAL)
    homes = (keys * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) * np.uint64(n_shards)
    homes >>= np.uint64(32)
    order = np.argsort(homes, kind="stable")
    pieces: list[Any] = []
    for items in np.split(order, homes[order].searchsorted(np.arange(1, n_shards))):
        first, places = _distinct(values[items], keys[items])
        pieces.append(Piece(values[items[first]], places, part.offset + items, matrix[items]))
    return [*pieces, Scale.of(values, metric)]


class GalleryShard:
    """A shard whose items are grouped by label set, so that relevant ones are quickly found."""

    def __init__(self, pieces: Sequence[Piece], scale: Scale, metric: str) -> None:
        labels = encode_labels(sparse.vstack([piece.labels for piece in pieces], "csr"))
        rows = scale.normalized(np.concatenate([piece.rows for piece in pieces]), metric)
        first, places = _distinct(rows, fingerprints(Rows(rows, "The gallery"), SERIAL))
        starts = np.cumsum([0, *(len(piece.rows) for piece in pieces[:-1])])
        places = places[np.concatenate([p.places + n for p, n in zip(pieces, starts, strict=True)])]
        order = np.lexsort((places, labels.index))
        by_item = np.unique(places[order], True)[1].argsort()  # so costs are read nearly in order
        self.scored = ScoredRows(rows[first[by_item]], metric, scale)
        #: Each item's row in `scored`, and its number in the gallery.
        self.columns = by_item.argsort()[places[order]]
        self.numbers = np.concatenate([piece.numbers for piece in pieces])[order]
        #: Where each run starts, and the last one ends. The first is of the items with no label.
        self.runs = np.append(0, np.bincount(labels.index + 1, minlength=1).cumsum())
        self.by_label = sparse.csr_array(labels.sets.T, dtype=np.int32)

    def __sizeof__(self) -> int:
        """Dask uses this size to decide where a task runs, and what to spill to disk."""
        return self.scored.rows.nbytes + self.columns.nbytes + self.numbers.nbytes

    def costs(self, asked: Asked, depth: int | None, groups: Sequence[slice]) -> list[Costs]:
        """For each group of the queries: all costs, or those that may be among the `depth` best."""
        run_sizes, grades = np.diff(self.runs), range(asked.top_grade + 1)
        values, totals = [], np.zeros((len(asked.rows), len(grades)), np.int64)
        for query, (costs, own) in enumerate(zip(self._rows(asked), self._own(asked), strict=True)):
            shared = np.minimum((asked.labels[[query]] @ self.by_label).toarray(), grades[-1])
            graded = np.append(0, shared).astype(np.int16).repeat(run_sizes)
            costs = costs.take(self.columns)
            if own >= 0:
                graded[own], costs[own] = -1, np.inf
            totals[query] = [np.count_nonzero(graded == grade) for grade in grades]
            if depth is not None and depth < len(costs):
                near = costs <= np.partition(costs, depth)[depth]
                costs, graded = costs[near], graded[near]
            values.append([costs[graded == grade] for grade in grades])
        sizes = np.array([[len(some) for some in one] for one in values])
        joined = (np.concatenate([v for one in values[group] for v in one]) for group in groups)
        return [Costs(v, sizes[at], totals[at]) for v, at in zip(joined, groups, strict=True)]

    def hits(self, asked: Asked) -> Hits:
        """The relevant items and their costs, for queries that have few."""
        shared = (asked.labels @ self.by_label).tocoo()
        starts, stops = self.runs[shared.col + 1], self.runs[shared.col + 2]
        sizes = stops - starts
        items = np.arange(sizes.sum()) + (stops - sizes.cumsum()).repeat(sizes)
        queries, grades = shared.row.repeat(sizes), shared.data.repeat(sizes)
        kept = self.numbers[items] != asked.left_out[queries]
        queries, items, grades = queries[kept], items[kept], grades[kept]
        costs, present = np.empty(len(items), self.scored.dtype), np.unique(queries)
        for some in (present[batch] for batch in split(len(present), BATCH_QUERIES)):
            span = slice(*queries.searchsorted([some[0], some[-1] + 1]))
            columns, at = np.unique(self.columns[items[span]], return_inverse=True)
            block = _scores(self.scored.take(columns), asked.rows[some])
            costs[span] = block[some.searchsorted(queries[span]), at]
        return Hits(queries, items, grades, costs)

    def counts(self, asked: Asked, own: Hits, every: Hits, width: int) -> np.ndarray:
        """For each grade, the `counts` of `ranks.place` for this shard's other items.

        `own` has this shard's hits. `every` has those of all shards, sorted by query and then cost.
        """
        n_items, n_queries, dtype = len(self.columns), len(asked.rows), self.scored.dtype
        counts = np.zeros((asked.top_grade, n_queries, 3, width + 1), np.int32)
        counts[:, :, ranks.HITS] = 1
        sides = np.empty((1, 2, max(n_items, width) + ranks.SPARE), dtype)
        scratch = np.empty(width + ranks.SPARE, dtype), np.empty((3, width + ranks.SPARE), np.int32)
        mine, theirs = (
            hits.queries.searchsorted(np.arange(n_queries + 1)) for hits in (own, every)
        )
        for q, (costs, out) in enumerate(zip(self._rows(asked), self._own(asked), strict=True)):
            here, anywhere = slice(*mine[q : q + 2]), slice(*theirs[q : q + 2])
            items = own.items[here]
            costs[self.columns[items]] = own.costs[here]  # so their duplicates tie exactly
            for least in range(1, asked.top_grade + 1):
                edges = every.costs[anywhere][every.grades[anywhere] >= least]
                others = costs.take(self.columns, out=sides[0, 0, :n_items], mode="clip")
                others[items[own.grades[here] >= least]] = np.inf  # last, where nothing counts
                if out >= 0:
                    others[out] = np.inf
                sides[0, 1, : len(edges)] = edges
                sizes = np.array([[n_items], [len(edges)]], np.int64)
                ranks.place(sides, sizes, 0, True, *scratch, counts[least - 1, q : q + 1])
        return counts

    def _rows(self, asked: Asked) -> Iterator[np.ndarray]:
        """Each query's costs of the distinct rows."""
        size = BLOCK_BYTES // max(len(self.scored.rows) * self.scored.dtype.itemsize, 1) + 1
        for start in range(0, len(asked.rows), size):
            yield from _scores(self.scored, asked.rows[start : start + size])

    def _own(self, asked: Asked) -> np.ndarray:
        """For each query, the item here that it leaves out, or −1."""
        own = np.full(len(asked.rows), -1)
        if asked.left_out[0] >= 0:
            items = np.flatnonzero(np.isin(self.numbers, asked.left_out))
            own[asked.left_out.searchsorted(self.numbers[items])] = items
        return own


def _distinct(rows: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One of each distinct row, and each row's place among those. Equal rows have equal keys."""
    _, first, places = np.unique(keys, True, True)
    later = np.flatnonzero(first[places] != np.arange(len(rows)))
    if (rows[later] != rows[first[places[later]]]).any():  # a hash collision: sort the rows
        whole_rows = rows.view(np.dtype((np.void, rows.shape[1] * rows.itemsize))).ravel()
        _, first, places = np.unique(whole_rows, True, True)
    return first, places


def _scores(scored: ScoredRows, queries: np.ndarray) -> np.ndarray:
    costs = np.zeros((len(queries), len(scored.rows)), scored.dtype)
    with single_threaded_blas():
        scored.score(queries, costs, SERIAL)
    return costs
