"""Approximate search: faiss's inverted lists name candidates, which are then scored exactly."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from xmodal._core.extras import import_extra
from xmodal._core.matrices import near_one, unit_rows
from xmodal._core.memory import require_memory
from xmodal._core.rows import block_rows
from xmodal._core.threads import split
from xmodal._core.work import SERIAL, Work
from xmodal._retrieval import spaces
from xmodal._retrieval.exact import Items, for_scoring, in_order, top_k

#: k-means sees this many rows for each list.
ROWS_A_LIST = 40
#: Queries in one task, and the candidates that are fetched beyond k, for faiss's coarser rounding.
BLOCK_QUERIES, SPARE = 64, 10


class Lists:
    """A gallery clustered into about √n lists. Its caller lets one thread in at a time.

    Rows are held as half floats. The clusters come from the first `n_trained` rows.
    """

    def __init__(self, items: Items, n_trained: int) -> None:
        self.faiss = faiss = import_extra("faiss", "faiss", "Approximate search")
        self.metric, self.n_trained = items.metric, n_trained
        self.n_lists = max(min(math.isqrt(n_trained), n_trained // ROWS_A_LIST), 1)
        count = min(n_trained, ROWS_A_LIST * self.n_lists)
        sample = items.rows[np.random.default_rng(0).choice(n_trained, count, replace=False)]
        self.centre = items.centre
        width = sample.shape[1]
        if self.metric == "hamming":
            self.index = faiss.index_binary_factory(64 * width, f"BIVF{self.n_lists}")
        else:
            self.exponent = near_one(sample - self.centre, None)
            kind = faiss.METRIC_L2 if self.metric == "euclidean" else faiss.METRIC_INNER_PRODUCT
            self.index = faiss.index_factory(width, f"IVF{self.n_lists},SQfp16", kind)
        self.index.cp.min_points_per_centroid = 1
        with self._one_thread():
            self.index.train(self._converted(sample))

    def catch_up(self, items: Items, work: Work) -> None:
        """File the rows that are not in a list yet."""
        rows = items.rows[self.index.ntotal :]
        require_memory(len(rows) * (self.index.code_size + 8), "The approximate index")
        add = import_extra("faiss.contrib.ivf_tools", "faiss", "Approximate search").add_preassigned

        def assign(block: slice) -> tuple[np.ndarray, np.ndarray]:
            with self._one_thread():
                converted = self._converted(rows[block])
                return converted, self.index.quantizer.search(converted, 1)[1].ravel()

        with self._one_thread():
            blocks = split(len(rows), block_rows(rows.shape[1]))
            work.each(assign, blocks, lambda result: add(self.index, *result), "Indexing")

    def top_k(
        self, items: Items, queries: np.ndarray, k: int, dtype: np.dtype, n_probes: int, work: Work
    ) -> tuple[np.ndarray, np.ndarray]:
        """`exact.top_k` among the `n_probes` lists nearest to each query."""
        from xmodal._retrieval.kernels.search import rescore

        self.index.nprobe = min(n_probes, self.n_lists)
        costs, places = np.empty((len(queries), k), dtype), np.empty((len(queries), k), np.int64)

        def run(block: slice) -> None:
            with self._one_thread():
                found, at = self.index.search(self._converted(queries[block]), k + SPARE)
            found = found.astype(dtype)
            if self.metric != "hamming":
                metric, exact = spaces.METRICS.index(self.metric), queries[block]
                rescore(metric, for_scoring(exact, self.metric), items.rows, at.clip(0), found)
            found[at < 0] = np.inf
            found, at = in_order(found, at, k)
            if (short := at[:, -1] < 0).any():  # their lists hold fewer than k items
                found[short], at[short] = top_k(items, queries[block][short], k, dtype, SERIAL)
            costs[block], places[block] = found, at

        work.map(run, split(len(queries), BLOCK_QUERIES), "Searching")
        return costs, places

    def _converted(self, rows: np.ndarray) -> np.ndarray:
        if self.metric == "hamming":
            return rows.view(np.uint8)
        if self.metric == "cosine":
            return unit_rows(rows).astype(np.float32)
        return np.ldexp(rows - self.centre, self.exponent).clip(-3e4, 3e4).astype(np.float32)

    @contextmanager
    def _one_thread(self) -> Iterator[Any]:
        """OpenMP's limit belongs to the calling thread. Its pool would hang after a fork."""
        before = self.faiss.omp_get_max_threads()
        self.faiss.omp_set_num_threads(1)
        try:
            yield
        finally:
            self.faiss.omp_set_num_threads(before)
