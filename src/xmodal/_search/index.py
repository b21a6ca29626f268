"""Searching a gallery of embeddings."""

import threading
from typing import Any, Self

import numpy as np

from xmodal._core.memory import require_memory
from xmodal._core.params import check_choice, check_float, check_int
from xmodal._core.rows import Rows
from xmodal._core.threads import resolve_threads
from xmodal._core.work import Work
from xmodal._search import spaces, store
from xmodal._search.approximate import Lists
from xmodal._search.exact import Items, top_k
from xmodal._search.nearest import as_scores, cost_type
from xmodal._search.reranking import rerank

#: An approximate index is clustered again once it has grown by this factor.
REGROWTH = 4
TARGET_RECALL = 0.95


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
        Cluster the gallery into about √n lists, and search only those nearest to each query.
        `recall` measures how much that misses.
    target_recall : float
        The share of the exact top k that an approximate search aims to find, on average. Each query
        reads lists until it expects to have that. It may be changed later.
    n_probes : int, optional
        Read this many lists, whatever the recall. It may be changed later.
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

    _items: Items
    _lists: Lists | None

    def __init__(
        self,
        gallery: Any,
        metric: str = "cosine",
        ids: Any = None,
        *,
        approximate: bool = False,
        target_recall: float = TARGET_RECALL,
        n_probes: int | None = None,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        check_choice("approximate", approximate, (False, True))
        self.target_recall, self.n_probes = target_recall, n_probes
        self.n_threads, self.verbose = n_threads, verbose
        self._effort()
        self._fill(gallery, metric, ids)
        if approximate:
            self._lists = Lists.cluster(self._items, len(self), self._work)
        else:
            self._items = store.with_codes(self._items, self._work)

    def _fill(self, gallery: Any, metric: str, ids: Any) -> None:
        check_choice("metric", metric, spaces.METRICS)
        rows = Rows(gallery, "gallery")
        spaces.check_gallery(rows)
        self._width, self._lock = rows.shape[1], threading.Lock()
        self._ids = None if ids is None else store.read_ids(ids, len(rows))
        self._items = store.describe(store.read(rows, metric, rows.dtype), metric)
        self._lists = None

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
            if not lists:
                items = store.with_codes(items, self._work, self._items)
            elif len(items.rows) >= REGROWTH * lists.n_trained:
                lists = Lists.cluster(items, len(items.rows), self._work)
            self._ids, self._items, self._lists = all_ids, items, lists
        return self

    def search(
        self, queries: Any, k: int = 10, *, among: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The k best items for each query, best first. Ties keep the gallery's order.

        Parameters
        ----------
        queries : matrix of shape (n_queries, width)
            A 1-D array is one query.
        k : int
            If the gallery is smaller, all of it is returned.
        among : boolean array of shape (n_items,), optional
            Search only these items, and always exactly. If they are fewer than k, all are returned.

        Returns
        -------
        scores, ids : arrays of shape (n_queries, k)
            Scores are similarities for cosine and dot, and distances for euclidean and hamming.
        """
        costs, places = self._top_k(queries, k, self._lists is not None and among is None, among)
        return as_scores(costs, self.metric), places if self._ids is None else self._ids[places]

    def rerank(
        self,
        codes: Any,
        queries: Any,
        k: int = 10,
        *,
        n_candidates: int = 100,
        gallery: Any = None,
        metric: str = "dot",
    ) -> tuple[np.ndarray, np.ndarray]:
        """Search a Hamming index by codes, then score the best items again with real values.

        Parameters
        ----------
        codes : matrix of shape (n_queries, n_bits)
        queries : matrix
            The same queries as real values: `BinaryCodes.real_queries`, which meet the items' ±1
            codes, or with `gallery` their embeddings.
        k : int
        n_candidates : int
            The items that are scored again, if that is more than k.
        gallery : matrix, optional
            The items' embeddings, in the index's order. Only the candidates' rows are read, so it
            may stay on disk.
        metric : {"dot", "cosine", "euclidean"}
            That of the second scoring.

        Returns
        -------
        scores, ids : arrays of shape (n_queries, k)
            As from `search` with that metric.
        """
        if self.metric != "hamming":
            raise ValueError(
                f'rerank needs an index of codes, not one with metric="{self.metric}".'
            )
        check_choice("metric", metric, ("dot", "cosine", "euclidean"))
        count = max(check_int("k", k), check_int("n_candidates", n_candidates))
        _, places = self._top_k(codes, count, self._lists is not None)
        if gallery is None:
            bits = Rows(store.unpacked(self._items.rows.view(np.uint8), self._width), "gallery")
            gallery = bits.map(lambda block: 2 * block - 1)
        queries, gallery = Rows(queries, "queries"), Rows(gallery, "gallery")
        spaces.check_width(queries, gallery.shape[1])
        if (len(queries), len(gallery)) != (len(places), len(self)):
            raise ValueError(
                f"There are codes of {len(places):,} queries and {len(self):,} items, but real "
                f"values of {len(queries):,} and {len(gallery):,}."
            )
        costs, places = rerank(queries, gallery, places, k, metric, self._work)
        return as_scores(costs, metric), places if self._ids is None else self._ids[places]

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
            rows, lists = self._items.rows, self._caught_up()
            return {
                "metric": self.metric,
                "width": self._width,
                "gallery": rows.view(np.uint8) if self.metric == "hamming" else rows,
                "ids": self._ids,
                "n_clustered": lists.n_trained if lists else None,
                "lists": lists.numbers if lists else None,
                "target_recall": self.target_recall,
                "n_probes": self.n_probes,
                "n_threads": self.n_threads,
                "verbose": self.verbose,
            }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        """The index that `_state` describes, checked like any other input.

        Version 0.1 saved no lists and no target, so its approximate indexes are clustered here.
        """
        gallery, width = state["gallery"], check_int("width", state["width"])
        if state["metric"] == "hamming":
            gallery = store.unpacked(np.asarray(gallery), width)
        options = {name: state[name] for name in ("n_probes", "n_threads", "verbose")}
        options["target_recall"] = state.get("target_recall", TARGET_RECALL)
        if state["n_clustered"] is None:
            return cls(gallery, state["metric"], state["ids"], **options)
        index = cls.__new__(cls)
        vars(index).update(options)
        index._effort()
        index._fill(gallery, state["metric"], state["ids"])
        n_trained = min(check_int("n_clustered", state["n_clustered"]), len(index))
        if "lists" in state:
            numbers = store.read_list_numbers(state["lists"], len(index))
            index._lists = Lists(index._items, numbers, n_trained, index._work)
        else:
            index._lists = Lists.cluster(index._items, n_trained, index._work)
        return index

    @property
    def _work(self) -> Work:
        return Work(self.n_threads, self.verbose)

    def _effort(self) -> tuple[int | None, float]:
        """Check the settings that a user may change. Returns those of an approximate search."""
        resolve_threads(self.n_threads)
        n_probes = None if self.n_probes is None else check_int("n_probes", self.n_probes)
        return n_probes, check_float("target_recall", self.target_recall, positive=True, most=1)

    def _caught_up(self) -> Lists | None:
        """The lists, with what has been added filed. The caller holds the lock."""
        self._lists = self._lists and self._lists.caught_up(self._items, self._work)
        return self._lists

    def _top_k(
        self, queries: Any, k: int, approximate: bool, among: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, items, lists = Rows(queries, "queries"), self._items, None
        if approximate:
            with self._lock:
                items, lists = self._items, self._caught_up()
        among = None if among is None else store.read_mask(among, len(items.rows))
        k = min(check_int("k", k), len(items.rows) if among is None else int(among.sum()))
        spaces.check_width(rows, self._width)
        require_memory(len(rows) * k * 24, f"{k:,} results for {len(rows):,} queries")
        values = store.read(rows, self.metric, rows.dtype)
        dtype = cost_type(items, values)
        if lists:
            return lists.top_k(items, values, k, dtype, self._effort(), self._work)
        return top_k(items, values, k, dtype, self._work, among)
