"""A gallery made ready for scoring whole rankings."""

from collections.abc import Sequence

import numpy as np

from xmodal._core.rows import Rows, block_rows, dense
from xmodal._core.threads import split
from xmodal._retrieval import spaces


class Gallery:
    """The distinct rows of a gallery, in an order that depends only on their values.

    A matrix multiply rounds a row by where it stands. This way duplicates always tie, and shuffling
    the gallery changes no cost.

    Attributes
    ----------
    rows : array
    order : array
        The items, sorted by the row that stands for them.
    columns : array
        That row's number, for each item of `order`.
    dtype : dtype
        Of the costs.
    """

    def __init__(self, parts: Sequence[Rows], metric: str, dtype: np.dtype) -> None:
        self.metric, self.dtype = metric, dtype
        self.squares: np.ndarray | None = None
        if metric == "hamming":
            self.dtype = np.dtype(np.float32)
            rows = np.concatenate([spaces.pack_bits(part) for part in parts])
            self.rows = self._distinct(rows)
            return
        rows = spaces.read_rows(parts, dtype, copies=2)
        blocks = split(len(rows), block_rows(rows.shape[1]))
        whole = metric == "cosine" and all(_is_whole(rows[block]) for block in blocks)
        if metric == "cosine":
            for block in blocks:
                rows[block] = (_lowest_terms if whole else spaces.unit_rows)(rows[block])
        rows += 0.0  # −0 becomes 0
        self.rows = rows = self._distinct(rows)
        if whole:
            self.squares = np.maximum(spaces.squared_lengths(rows), 1).astype(dtype)
        if metric == "euclidean":
            self.centre = spaces.centre_of(rows)
            rows -= self.centre
        if metric != "cosine":
            self.exponent = spaces.near_one(rows, None)
            np.ldexp(rows, self.exponent, out=rows)
        if metric == "euclidean":
            halves = (spaces.squared_lengths(rows) / -2).astype(dtype)
            self.rows = np.column_stack([rows, halves])

    def read(self, queries: Rows) -> np.ndarray:
        """Checked queries, to be indexed by rows and given to `score`."""
        return spaces.pack_bits(queries) if self.metric == "hamming" else queries.load()

    def score(self, queries: np.ndarray, out: np.ndarray) -> None:
        """Write to `out` costs that order `rows` as the metric does, lowest first."""
        if self.metric == "hamming":
            spaces.hamming_distances(queries, self.rows, out)
            return
        queries = dense(queries).astype(self.dtype, copy=False)
        if self.metric == "euclidean":
            queries = np.ldexp(queries - self.centre, self.exponent)
            queries = np.column_stack([queries, np.ones(len(queries), self.dtype)])
        np.matmul(-np.ldexp(queries, spaces.near_one(queries)), self.rows.T, out=out)
        if self.squares is not None:
            # Tags and binary codes have many equal cosines, which unit rows would round apart.
            for rows in split(len(out), max(1, (1 << 16) // len(self.rows))):
                out[rows] *= np.abs(out[rows])
                out[rows] /= self.squares

    def _distinct(self, rows: np.ndarray) -> np.ndarray:
        keys = rows.view(np.dtype((np.void, rows.shape[1] * rows.itemsize))).ravel()
        self.order = np.argsort(keys)
        new = np.ones(len(rows), bool)
        for block in split(len(rows) - 1, block_rows(rows.shape[1])):
            run = rows[self.order[block.start : block.stop + 1]]
            new[1:][block] = (run[1:] != run[:-1]).any(axis=1)
        self.columns = np.cumsum(new) - 1
        return rows[self.order[new]]


def _is_whole(rows: np.ndarray) -> bool:
    return bool((rows == np.rint(rows)).all() and np.abs(rows).max() < 1 << 24)


def _lowest_terms(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.gcd.reduce(rows.astype(np.int32), axis=1, keepdims=True), 1)
