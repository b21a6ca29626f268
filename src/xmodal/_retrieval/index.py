"""Searching a gallery of embeddings."""

import math
import threading
from typing import Any, Self

import numpy as np

from xmodal._core.matrices import squared_lengths
from xmodal._core.memory import require_memory
from xmodal._core.params import check_choice, check_int
from xmodal._core.rows import Rows
from xmodal._core.threads import resolve_threads
from xmodal._core.work import Work
from xmodal._retrieval import spaces, store
from xmodal._retrieval.approximate import Lists
from xmodal._retrieval.exact import Items, top_k

#: An approximate index is clustered again once it has grown by this factor.
REGROWTH = 4


class Index:
    """A gallery of embeddings, searched for the items nearest to each query.

    Search is exact unless `approximate` is set. Several threads may search and add at once.

    Parameters
    ----------
    gallery : matrix of shape (n_items, width)
        It is copied.
    metric : {"cosine", "dot", "euclidean", "hamming"}
        Use the model's `metric`. A zero vector has cosine 0. Hamming codes are ±1 (or 0 and 1),
        and are packed into bits.
    ids : array of shape (n_items,), optional
        Whole numbers or strings, which `search` returns in place of row numbers.
    approximate : bool
        Cluster the gallery into about √n lists with faiss, and search only the nearest lists.
        `recall` says how much that misses.
    n_probes : int, optional
        How many lists an approximate search reads: by default twice the root of their number.
        It may be changed later.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default only long work does, on a terminal.

    Examples
    --------
    >>> import xmodal as xm
    >>> index = xm.Index([[0, 0], [3, 4]], metric="euclidean", ids=["near", "far"])
    >>> index.search([0, 0], k=2)
    (array([[0., 5.]]), array([['near', 'far']], dtype='<U4'))
    """

    def __init__(
        self,
        gallery: Any,
        metric: str = "cosine",
        ids: Any = None,
        *,
        approximate: bool = False,
        n_probes: int | None = None,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        check_choice("metric", metric, spaces.METRICS)
        check_choice("approximate", approximate, (False, True))
        resolve_threads(n_threads)
        if n_probes is not None:
            check_int("n_probes", n_probes)
        self.n_probes, self.n_threads, self.verbose = n_probes, n_threads, verbose
        rows = Rows(gallery, "gallery")
        spaces.check_gallery(rows)
        self._width, self._lock = rows.shape[1], threading.Lock()
        self._ids = None if ids is None else store.read_ids(ids, len(rows))
        self._items = store.describe(store.read(rows, metric, rows.dtype), metric)
        self._lists = self._clustered(self._items, len(rows)) if approximate else None

    @property
    def metric(self) -> str:
        """How embeddings are compared."""
        return self._items.metric

    @property
    def ids(self) -> np.ndarray:
        """A copy of the items' ids, or their row numbers, in the gallery's order."""
        return np.arange(len(self)) if self._ids is None else self._ids.copy()

    def __len__(self) -> int:
        return len(self._items.rows)

    def __repr__(self) -> str:
        kind = ", approximate=True" if self._lists else ""
        return f"Index({len(self):,} × {self._width}, metric={self.metric!r}{kind})"

    def add(self, gallery: Any, ids: Any = None) -> Self:
        """Put more rows at the end of the gallery. They need `ids` if the index has them."""
        rows = Rows(gallery, "The addition")
        spaces.check_width(rows, self._width)
        if (ids is None) != (self._ids is None):
            need = "has ids, so new rows need them" if ids is None else "was made without ids"
            raise ValueError(f"This index {need}.")
        ids = None if ids is None else store.read_ids(ids, len(rows), self._ids)
        if not len(rows):
            return self
        values = store.read(rows, self.metric, np.result_type(rows.dtype, self._items.scales))
        with self._lock:
            items, lists = store.extended(self._items, values), self._lists
            all_ids = None if self._ids is None else store.append(self._ids, ids)
            if lists and len(items.rows) >= REGROWTH * lists.n_trained:
                lists = self._clustered(items, len(items.rows))
            self._ids, self._items, self._lists = all_ids, items, lists
        return self

    def search(self, queries: Any, k: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """The k best items for each query, best first. Ties keep the gallery's order.

        Parameters
        ----------
        queries : matrix of shape (n_queries, width)
            A 1-D array is one query.
        k : int
            If the gallery is smaller, all of it is returned.

        Returns
        -------
        scores, ids : arrays of shape (n_queries, k)
            Scores are similarities for cosine and dot, and distances for euclidean and hamming.
        """
        costs, places = self._top_k(queries, k, self._lists is not None)
        scores = 0 - costs if self.metric in ("cosine", "dot") else costs
        if self.metric == "hamming":
            scores = scores.astype(np.int32)
        return scores, places if self._ids is None else self._ids[places]

    def recall(self, queries: Any, k: int = 10) -> float:
        """The share of `search`'s results that are as good as the exact k best.

        It runs an exact search, so give a sample of typical queries. An exact index scores 1.
        """
        exact, _ = self._top_k(queries, k, False)
        if not len(exact):
            raise ValueError("Recall needs at least one query.")
        found, _ = self._top_k(queries, k, self._lists is not None)
        return float(np.mean(found <= exact[:, -1:]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._from_state, (self._state(),)

    def _state(self) -> dict[str, Any]:
        """All that `_from_state` needs, as arrays and plain values. Codes stay packed."""
        with self._lock:
            rows = self._items.rows
            return {
                "metric": self.metric,
                "width": self._width,
                "gallery": rows.view(np.uint8) if self.metric == "hamming" else rows,
                "ids": self._ids,
                "n_clustered": self._lists.n_trained if self._lists else None,
                "n_probes": self.n_probes,
                "n_threads": self.n_threads,
                "verbose": self.verbose,
            }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        """The index that `_state` describes, checked like any other input."""
        gallery, width = state["gallery"], check_int("width", state["width"])
        if state["metric"] == "hamming":
            gallery = store.unpacked(np.asarray(gallery), width)
        options = {name: state[name] for name in ("n_probes", "n_threads", "verbose")}
        index = cls(gallery, state["metric"], state["ids"], **options)
        if (n_trained := state["n_clustered"]) is not None:
            n_trained = min(check_int("n_clustered", n_trained), len(index))
            index._lists = index._clustered(index._items, n_trained)
        return index

    def _clustered(self, items: Items, n_trained: int) -> Lists:
        lists = Lists(items, n_trained)
        lists.catch_up(items, Work(self.n_threads, self.verbose))
        return lists

    def _top_k(self, queries: Any, k: int, approximate: bool) -> tuple[np.ndarray, np.ndarray]:
        rows, items = Rows(queries, "queries"), self._items
        k = min(check_int("k", k), len(items.rows))
        spaces.check_width(rows, self._width)
        require_memory(len(rows) * k * 24, f"{k:,} results for {len(rows):,} queries")
        values, dtype = store.read(rows, self.metric, rows.dtype), items.scales.dtype
        if self.metric != "hamming":
            if self.metric != "cosine":
                store.check_lengths(squared_lengths(values, np.float64), dtype, "queries")
            dtype = np.result_type(dtype, rows.dtype)
        work = Work(self.n_threads, self.verbose)
        if not approximate:
            return top_k(items, values, k, dtype, work)
        with self._lock:
            assert self._lists is not None
            n_probes = 2 * math.isqrt(self._lists.n_lists)
            if self.n_probes is not None:
                n_probes = check_int("n_probes", self.n_probes)
            self._lists.catch_up(self._items, work)
            return self._lists.top_k(self._items, values, k, dtype, n_probes, work)
