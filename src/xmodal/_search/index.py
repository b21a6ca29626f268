"""Searching a gallery of embeddings."""

import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from xmodal._core.contract import METRICS
from xmodal._core.files import PathLike
from xmodal._core.memory import require_memory
from xmodal._core.params import check_choice, check_float, check_int
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._search import inputs, spaces, state
from xmodal._search.contents import NO_ROWS, IndexContents
from xmodal._search.folder import Folder
from xmodal._search.nearest import as_scores
from xmodal._search.reranking import rerank
from xmodal._search.snapshot import Snapshot
from xmodal._search.storage import MEMORY, Storage

TARGET_RECALL = 0.95


class Index:
    """A gallery of embeddings, searched for the items nearest to each query.

    Search is exact unless `approximate` is set or `queries` are given. Several threads may search
    and change an index at once.

    Parameters
    ----------
    gallery : matrix of shape (n_items, width)
        It is copied.
    metric : {"cosine", "dot", "euclidean", "hamming"}
        Use the model's `metric`. A zero vector has cosine 0. Hamming codes are ±1 (or 0 and 1),
        and are packed into bits.
    ids : array of shape (n_items,), optional
        Whole numbers or strings, which `search` returns in place of row numbers.
    approximate : bool, optional
        File the items in inverted lists, and scan only those that may hold a query's best. Scores
        stay exact, but items may be missed: `recall` measures how many. By default, True if there
        are `queries`.
    queries : matrix of shape (n_queries, width), optional
        Typical queries, such as the embeddings of a thousand captions. The approximate index is
        built and calibrated for them, which makes it faster for queries from another view.
    path : str or path, optional
        A new or empty folder in which to keep the index, which may then be larger than memory.
        Every change is written at once. `Index.open` opens it again.
    target_recall : float
        The share of the exact top k that an approximate search aims to find, on average. With 1 it
        is exact. It may be changed later.
    n_probes : int, optional
        Scan about `n_probes` × √n of the n items, whatever the recall. It may be changed later.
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
        approximate: bool | None = None,
        queries: Any = None,
        path: PathLike | None = None,
        target_recall: float = TARGET_RECALL,
        n_probes: int | None = None,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        check_choice("approximate", approximate, (None, False, True))
        check_choice("metric", metric, METRICS)
        self._set_up(None if path is None else Folder(path), target_recall, n_probes)
        self.n_threads, self.verbose = n_threads, verbose
        rows, work = Rows(gallery, "gallery"), self._work
        spaces.check_gallery(rows)
        ids = None if ids is None else inputs.read_ids(ids, len(rows))
        approximate = queries is not None if approximate is None else approximate
        no_rows = inputs.no_rows(rows, metric, keep_half=approximate or path is not None)
        empty = IndexContents.empty(metric, rows.shape[1], no_rows, ids)
        sample = empty.read(NO_ROWS)
        if queries is not None:
            sample = inputs.read_sample(queries, metric, empty.width, no_rows.dtype)

        def build(storage: Storage) -> Snapshot:
            contents = empty.added(rows, ids, storage)
            kept = storage.keep(sample) if approximate else None
            return Snapshot.built(contents, kept, storage, work)

        if self._folder is None:
            self._snapshot = build(MEMORY)
        else:
            with self._folder.creating():
                self._commit(self._folder, build(self._folder))

    def _set_up(self, folder: Folder | None, target_recall: float, n_probes: int | None) -> None:
        self._folder, self._stamp, self._lock = folder, "", threading.Lock()
        self.target_recall, self.n_probes = target_recall, n_probes
        self._target()

    @classmethod
    def open(
        cls,
        path: PathLike,
        *,
        verify: bool | None = None,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> Self:
        """The index that was built with this `path`. Its files are mapped, not read.

        It shows the folder as it was when it was opened, or after its own last change, whatever
        other processes write meanwhile. Searching needs no permission to write.

        Parameters
        ----------
        path : str or path
        verify : bool, optional
            Whether to hold all the files against their checksums, or none. By default the smallest
            are, up to 256 MB in all. Their sizes are always checked.
        n_threads, verbose
            As for a new index.

        Raises
        ------
        ValueError
            If the index is damaged, or has a newer format.
        """
        check_choice("verify", verify, (None, False, True))
        index, folder = cls.__new__(cls), Folder(path)

        def restore(saved: state.State) -> Snapshot:
            index._set_up(folder, saved["target_recall"], saved["n_probes"])
            return state.from_folder(saved)

        index._stamp, index._snapshot = folder.read(restore, verify)
        index.n_threads, index.verbose = n_threads, verbose
        return index

    @property
    def metric(self) -> str:
        """How embeddings are compared."""
        return self._snapshot.contents.metric

    @property
    def ids(self) -> np.ndarray:
        """A copy of the items' ids, in the gallery's order.

        Without `ids`, an item's id is the row number that it was added with.
        """
        contents = self._snapshot.contents
        return contents.keys.copy() if contents.order is None else contents.keys[contents.order]

    def __len__(self) -> int:
        return len(self._snapshot.contents)

    def __repr__(self) -> str:
        width, kind = self._snapshot.contents.width, ""
        if self._snapshot.lists:
            kind += ", approximate=True"
        if self._folder:
            kind += f", path={str(self._folder.path)!r}"
        return f"Index({len(self):,} × {width}, metric={self.metric!r}{kind})"

    def add(self, gallery: Any, ids: Any = None) -> Self:
        """Put more rows at the end of the gallery. They need `ids` if the index has them."""
        rows = Rows(gallery, "The addition")

        def add(contents: IndexContents, storage: Storage) -> IndexContents:
            spaces.check_width(rows, contents.width)
            if (ids is None) != (contents.ids is None):
                need = "has ids, so new rows need them" if ids is None else "was made without ids"
                raise ValueError(f"This index {need}.")
            new_ids = None if ids is None else inputs.read_ids(ids, len(rows), contents.ids)
            return contents.added(rows, new_ids, storage) if len(rows) else contents

        return self._change(add)

    def remove(self, ids: Any) -> Self:
        """Take out every item that has one of these ids. The others keep theirs.

        An id that no item has is a ValueError, and then nothing is removed.
        """

        def remove(contents: IndexContents, storage: Storage) -> IndexContents:
            wanted = inputs.read_ids(ids, None, contents.keys)
            return contents.removed(wanted, storage) if len(wanted) else contents

        return self._change(remove)

    def update(self, gallery: Any, ids: Any) -> Self:
        """Give the items with these ids new rows. They keep their places in the gallery.

        An id that no item has, or that several have, is a ValueError, and then nothing is changed.
        """
        rows = Rows(gallery, "The update")

        def update(contents: IndexContents, storage: Storage) -> IndexContents:
            spaces.check_width(rows, contents.width)
            wanted = inputs.read_ids(ids, len(rows), contents.keys)
            return contents.updated(rows, wanted, storage) if len(rows) else contents

        return self._change(update)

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
            Search only these items: one value for each entry of `ids`. If they are fewer than k,
            all are returned.

        Returns
        -------
        scores, ids : arrays of shape (n_queries, k)
            Scores are similarities for cosine and dot, and distances for euclidean and hamming.
        """
        snapshot = self._snapshot
        costs, rows = self._top_k(snapshot, queries, k, self._target(), among)
        return as_scores(costs, snapshot.contents.metric), snapshot.contents.keys[rows]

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
        snapshot = self._snapshot
        contents = snapshot.contents
        places = contents.positions_of(self._top_k(snapshot, codes, count, self._target())[1])
        if gallery is None:
            bits = Rows(inputs.unpacked(contents.rows.view(np.uint8), contents.width), "gallery")
            bits = bits if contents.order is None else bits.take(contents.order)
            gallery = bits.map(lambda block: 2 * block - 1)
        queries, gallery = Rows(queries, "queries"), Rows(gallery, "gallery")
        spaces.check_width(queries, gallery.shape[1])
        if (len(queries), len(gallery)) != (len(places), len(contents)):
            raise ValueError(
                f"There are codes of {len(places):,} queries and {len(contents):,} items, but real "
                f"values of {len(queries):,} and {len(gallery):,}."
            )
        costs, places = rerank(queries, gallery, places, k, metric, self._work)
        return as_scores(costs, metric), contents.keys[contents.rows_at(places)]

    def recall(self, queries: Any, k: int = 10) -> float:
        """The share of `search`'s results that are as good as the exact k best.

        It runs an exact search, so give a sample of typical queries. An exact index scores 1.
        """
        snapshot = self._snapshot
        exact, _ = self._top_k(snapshot, queries, k, None)
        if not exact.size:
            raise ValueError("Recall needs at least one query and one item.")
        found, _ = self._top_k(snapshot, queries, k, self._target())
        return float(np.mean(found <= exact[:, -1:]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._from_state, (self._state(),)

    def _state(self) -> state.State:
        """All that `_from_state` needs, as arrays and plain values."""
        names = "target_recall", "n_probes", "n_threads", "verbose"
        return state.of_file(self._snapshot) | {name: getattr(self, name) for name in names}

    @classmethod
    def _from_state(cls, saved: state.State) -> Self:
        """The index that `_state` describes, in memory. Version 0.1 saved no target."""
        index = cls.__new__(cls)
        index._set_up(None, saved.get("target_recall", TARGET_RECALL), saved["n_probes"])
        index.n_threads, index.verbose = saved["n_threads"], saved["verbose"]
        index._snapshot = state.from_file(saved, index._work)
        return index

    @property
    def _work(self) -> Work:
        n_threads = None if self.n_threads is None else check_int("n_threads", self.n_threads)
        return Work(n_threads, self.verbose)

    def _target(self) -> tuple[float, int | None]:
        """The settings of an approximate search, which a user may have changed, checked."""
        n_probes = None if self.n_probes is None else check_int("n_probes", self.n_probes)
        return check_float("target_recall", self.target_recall, positive=True, most=1), n_probes

    def _change(self, change: Callable[[IndexContents, Storage], IndexContents]) -> Self:
        """Make a change whole or not at all. On disk it follows those of other processes."""
        with self._lock:
            if (folder := self._folder) is None:
                self._snapshot = self._changed(change, MEMORY)
                return self
            with folder.writing():
                if folder.stamp() != self._stamp:
                    stamp, self._snapshot = folder.read(state.from_folder, verify=False)
                    self._stamp = stamp
                self._commit(folder, self._changed(change, folder))
        return self

    def _changed(
        self, change: Callable[[IndexContents, Storage], IndexContents], storage: Storage
    ) -> Snapshot:
        snapshot = self._snapshot
        contents = change(snapshot.contents, storage)
        rebuilding = snapshot.needs_rebuilding(contents)
        if self._folder and (rebuilding or contents.is_wider_than(snapshot.contents)):
            self._folder.verify()  # copies of damaged files would get sound checksums
        if rebuilding:
            return snapshot.rebuilt(contents, storage, self._work)
        return snapshot.caught_up(contents, storage, self._work)

    def _commit(self, folder: Folder, snapshot: Snapshot) -> None:
        recall, n_probes = self._target()
        settings = {"target_recall": recall, "n_probes": n_probes}
        stamp = folder.commit(state.of_folder(snapshot) | settings)
        self._snapshot = snapshot
        self._stamp = stamp

    def _top_k(
        self,
        snapshot: Snapshot,
        queries: Any,
        k: int,
        target: tuple[float, int | None] | None,
        among: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        contents, k = snapshot.contents, check_int("k", k)
        values, dtype = inputs.read_queries(
            queries, contents.metric, contents.width, contents.rows.dtype
        )
        among = None if among is None else inputs.read_mask(among, len(contents))
        if len(values) > 1:
            depth = min(k, len(contents) if among is None else int(np.count_nonzero(among)))
            require_memory(
                len(values) * depth * 24, f"{depth:,} results for {len(values):,} queries"
            )
        return snapshot.top_k(values, k, dtype, target, among, self._work)
