"""Preparing a gallery so that one matrix multiply gives the cost of every item for a query."""

from collections.abc import Sequence
from copy import copy
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from xmodal._core.labels import Labels
from xmodal._core.matrices import near_one, squared_lengths, unit_rows
from xmodal._core.rows import Rows, block_rows, dense
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._kernels import scores
from xmodal._search import spaces

#: The most queries, and the most gallery rows, in one matrix multiply.
TILE_QUERIES, TILE_ITEMS = 2048, 2048


class CostColumns(NamedTuple):
    """How the columns of a cost matrix map to duplicates, runs and labels."""

    #: For each duplicate, the column that it copies.
    copied: np.ndarray
    #: Where each run starts, and the last one ends.
    runs: np.ndarray
    #: The runs that have each label, as compressed sparse rows.
    label_starts: np.ndarray
    label_runs: np.ndarray


class Scale(NamedTuple):
    """Gallery-wide statistics that costs depend on. ``a + b`` combines those of two parts."""

    #: For cosine: all the values are whole numbers.
    whole: bool
    #: For other metrics: the largest magnitude, and for euclidean the centre of each part.
    largest: float = 0.0
    centres: tuple[np.ndarray, ...] = ()

    @classmethod
    def of(cls, rows: np.ndarray, metric: str) -> "Scale":
        if metric == "cosine":
            blocks = split(len(rows), block_rows(rows.shape[1]))
            return cls(all(_is_whole(rows[block]) for block in blocks))
        centres = (spaces.centre_of(rows).copy(),) if metric == "euclidean" else ()
        return cls(False, float(max(rows.max(), -rows.min())), centres)

    def __add__(self, other: Any) -> "Scale":
        largest = max(self.largest, other.largest)
        return Scale(self.whole and other.whole, largest, self.centres + other.centres)

    def normalized(self, rows: np.ndarray, metric: str) -> np.ndarray:
        """Change the rows in place, so that rows which always get the same score become equal."""
        if metric == "cosine":
            for block in split(len(rows), block_rows(rows.shape[1])):
                rows[block] = (_lowest_terms if self.whole else unit_rows)(rows[block])
        rows += 0.0  # −0 becomes 0
        return rows


class ScoredRows:
    """Normalized rows, rescaled in place so that a matrix multiply gives their costs."""

    def __init__(self, rows: np.ndarray, metric: str, scale: Scale) -> None:
        self.rows, self.metric, self.dtype = rows, metric, rows.dtype
        self.squares: np.ndarray | None = None
        if scale.whole:
            self.squares = np.maximum(squared_lengths(rows, np.float64), 1).astype(rows.dtype)
        if metric != "cosine":
            self.exponent = -np.frexp(scale.largest)[1]
            np.ldexp(rows, self.exponent, out=rows)
        if metric == "euclidean":
            self.centre = np.ldexp(
                spaces.centre_of(np.array(scale.centres, rows.dtype)), self.exponent
            )
            rows -= self.centre
            halves = (squared_lengths(rows, np.float64) / -2).astype(rows.dtype)
            self.rows = np.column_stack([rows, halves])

    def take(self, numbers: np.ndarray) -> "ScoredRows":
        """Some of the rows, with the same costs."""
        some = copy(self)
        some.rows = self.rows[numbers]
        some.squares = None if self.squares is None else self.squares[numbers]
        return some

    def score(self, queries: np.ndarray, out: np.ndarray, work: Work) -> None:
        """Fill the first columns of a zeroed `out` with costs that order `rows` by the metric."""
        probes = self._probes(queries)

        def fill(tile: tuple[slice, slice]) -> None:
            rows, columns = tile
            scores.add_products(probes[rows], self.rows[columns], out[rows], columns.start)
            if self.squares is not None:
                costs = out[tile]
                # Whole-number rows, such as tags, have many equal cosines. Rounding them to unit
                # length would break those ties, so the signed square of the cosine is used.
                for few in split(len(costs), 16):
                    costs[few] *= np.abs(costs[few])
                    costs[few] /= self.squares[columns]

        tiles = product(split(len(probes), TILE_QUERIES), split(len(self.rows), TILE_ITEMS))
        work.map(fill, tiles)

    def _probes(self, queries: np.ndarray) -> np.ndarray:
        queries = dense(queries).astype(self.dtype, copy=False)
        if self.metric == "euclidean":
            with np.errstate(over="ignore"):
                queries = np.nan_to_num(np.ldexp(queries, self.exponent)) - self.centre
            queries = np.column_stack([queries, np.ones(len(queries), self.dtype)])
        return -np.ldexp(queries, near_one(queries), order="C")


class RankedGallery(ScoredRows):
    """A gallery's distinct rows, in an order that depends only on their values and labels.

    A matrix multiply's rounding errors depend on a row's position. Scoring each distinct row once,
    in a fixed order, makes duplicates tie and keeps costs the same if the gallery is shuffled. Each
    item has a column of costs: first the distinct `rows`, then their duplicates, both grouped into
    runs of one label set.

    Attributes
    ----------
    columns : array
        Each item's column.
    layout : CostColumns
    dtype : dtype
        Of the costs.
    """

    def __init__(self, parts: Sequence[Rows], labels: Labels, metric: str, dtype: np.dtype) -> None:
        rows = spaces.read_rows(parts, dtype, copies=2)
        scale = Scale.of(rows, metric)
        rows = self._arrange(scale.normalized(rows, metric), labels)
        # The centre of the arranged rows does not depend on the gallery's order.
        super().__init__(rows, metric, Scale.of(rows, metric) if metric == "euclidean" else scale)

    def _arrange(self, rows: np.ndarray, labels: Labels) -> np.ndarray:
        keys = rows.view(np.dtype((np.void, rows.shape[1] * rows.itemsize))).ravel()
        by_value = np.lexsort((labels.index, keys))
        repeat = np.zeros(len(rows), bool)
        for block in split(len(rows) - 1, block_rows(rows.shape[1])):
            run = rows[by_value[block.start : block.stop + 1]]
            repeat[1:][block] = (run[1:] == run[:-1]).all(axis=1)
        originals = by_value[~repeat][np.cumsum(~repeat) - 1]
        by_set = np.lexsort((labels.index[by_value], repeat))
        order, n_distinct = by_value[by_set], len(rows) - np.count_nonzero(repeat)
        self.columns = np.empty(len(rows), np.int64)
        self.columns[order] = np.arange(len(rows))
        copied = self.columns[originals[by_set[n_distinct:]]].astype(np.uint32)
        sets = labels.index[order]
        runs = np.flatnonzero(np.diff(sets, prepend=-2, append=-2)).astype(np.int64)
        self.layout = CostColumns(copied, runs, *_by_label(labels, sets[runs[:-1]]))
        return rows[order[:n_distinct]]


def label_spans(labels: Labels, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each set starts and stops in ``labels.sets.indices``. Set −1 is empty."""
    starts = np.append(0, labels.sets.indptr)
    return starts[sets + 1], starts[sets + 2]


def _by_label(labels: Labels, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``labels.sets[sets].tocsc()`` as two arrays. SciPy's checks would dominate small problems."""
    starts, stops = label_spans(labels, sets)
    owners = np.repeat(np.arange(len(sets), dtype=np.uint32), stops - starts)
    shifts = stops - np.cumsum(stops - starts)
    members = labels.sets.indices[np.arange(len(owners)) + shifts[owners]]
    ends = np.cumsum(np.bincount(members, minlength=len(labels.names)))
    return np.append(0, ends), owners[np.argsort(members, kind="stable")]


def _is_whole(rows: np.ndarray) -> bool:
    return bool((rows == np.rint(rows)).all() and np.abs(rows).max() < 1 << 24)


def _lowest_terms(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.gcd.reduce(rows.astype(np.int32), axis=1, keepdims=True), 1)
