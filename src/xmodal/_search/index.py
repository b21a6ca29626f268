"""Searching a gallery of embeddings."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from xmodal._core.contract import METRICS
from xmodal._core.files import PathLike
from xmodal._core.memory import require_memory
from xmodal._core.params import check_choice, check_float, check_int
from xmodal._core.rows import Lazy, Rows
from xmodal._core.work import Work, computed
from xmodal._search import inputs, spaces, state, workers
from xmodal._search.changes import changed
from xmodal._search.contents import NO_ROWS, IndexContents
from xmodal._search.folder import FORMAT_VERSION, UNSHARDED_VERSION, Folder
from xmodal._search.nearest import as_scores
from xmodal._search.reranking import rerank
from xmodal._search.shards import SMALL_ADDITION, Shards
from xmodal._search.snapshot import Found, Snapshot, Target
from xmodal._search.storage import MEMORY, Storage

TARGET_RECALL = 0.95
_USE_PATH = "With path=, the workers build the index in a folder that they share."

Result = TypeVar("Result")


class Index:
    """A gallery of embeddings, searched for the items nearest to each query.

    Search is exact unless `approximate` is set or `queries` are given. Several threads may search
    and change an index at once.

    Parameters
    ----------
    gallery : matrix of shape (n_items, width)
        It is copied. Of a Dask array with `path`, the workers write shards to the folder, which
        they must all see; they search them too, whenever a ``dask.distributed`` client is active.
        Without `path`, a Dask array is brought to this process, or refused if it does not fit.
    metric : {"cosine", "dot", "euclidean", "hamming"}
        Use the model's `metric`. A zero vector has cosine 0. Hamming codes are ±1 (or 0 and 1),
        and are packed into bits.
    ids : array of shape (n_items,), optional
        Whole numbers or strings, which `search` returns in place of row numbers. They may be a Dask
        array. They need not be distinct: an id that is given twice names two items.
    approximate : bool, optional
        Cluster the items into inverted lists (IVF), and scan only those that may hold a query's
        best. Scores stay exact, but items may be missed: `recall` measures how many. By default,
        True if there are `queries`. Without them the index has longer codes and reads more.
    queries : matrix of shape (n_queries, width), optional
        Typical queries, such as the embeddings of a thousand captions. The approximate index is
        built and calibrated for them, which makes it faster for queries from another view. Up to
        2,048 are stored with the index.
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

    Notes
    -----
    A query's results depend neither on the other queries nor on `n_threads`, and duplicate rows get
    identical scores. Scores are float32, unless the gallery or the queries are float64. For dot and
    euclidean, a row longer than 1e17 (or 1e140 in float64) is refused.

    An exact index in memory holds a dense copy of the gallery, and up to 30% more for its int8
    filter. float16 rows stay float16.

    With fewer than 128 `queries`, an approximate index is also calibrated on stand-ins, so most
    queries get a recall well above the target. Where inverted lists would save nothing, as for
    one-hot rows, the search is exact.

    On disk, `target_recall` and `n_probes` are stored with each write. `save` and pickle copy the
    whole index, and the copy loads into memory. To share a folder between processes, pass its path.

    Examples
    --------
    >>> import xmodal as xm
    >>> index = xm.Index([[0, 0], [3, 4]], metric="euclidean", ids=["near", "far"])
    >>> index.search([0, 0], k=2)
    (array([[0., 5.]]), array([['near', 'far']], dtype='<U4'))
    """

    _snapshot: Snapshot | Shards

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
        rows = workers.pulled(rows, _USE_PATH) if path is None else rows
        ids = _new_ids(ids, rows, None)
        approximate = queries is not None if approximate is None else approximate
        no_rows = inputs.no_rows(rows, metric, keep_half=approximate or path is not None)
        known = ids if isinstance(ids, np.ndarray) else None  # or else the workers find their type
        empty = IndexContents.empty(metric, rows.shape[1], no_rows, known)
        sample = empty.read(NO_ROWS)
        if queries is not None:
            sample = inputs.read_sample(queries, metric, empty.width, no_rows.dtype)

        def build(storage: Storage) -> Snapshot | Shards:
            if isinstance(storage, Folder) and workers.on_workers(rows):
                return Shards(storage, empty, sample if approximate else None).added(
                    rows, ids, work
                )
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
        other processes write meanwhile. An index in shards moves on to the folder's present state
        if they have replaced a shard that it has yet to open. Searching needs no permission to
        write, and no cluster.

        Parameters
        ----------
        path : str or path
        verify : bool, optional
            Whether to check the checksums of all the files, or of none. By default the smallest
            files are checked, up to 256 MB in all. Their sizes are always checked.
        n_threads, verbose
            As for a new index.

        Raises
        ------
        ValueError
            If the index is damaged, or has a newer format.
        """
        check_choice("verify", verify, (None, False, True))
        index, folder = cls.__new__(cls), Folder(path)

        def restore(saved: state.State) -> Snapshot | Shards:
            index._set_up(folder, saved["target_recall"], saved["n_probes"])
            return _restored(folder, saved)

        index._stamp, index._snapshot = folder.read(restore, verify)
        index.n_threads, index.verbose = n_threads, verbose
        return index

    @property
    def metric(self) -> str:
        """How embeddings are compared."""
        return self._snapshot.template.metric

    @property
    def ids(self) -> np.ndarray:
        """A copy of the items' ids, in the gallery's order.

        Without `ids`, an item's id is the row number that it was added with. The number of a
        removed item is never used again.
        """
        return self._reading(lambda snapshot: snapshot.ids())

    def __len__(self) -> int:
        return self._snapshot.n_items

    def __repr__(self) -> str:
        width, kind = self._snapshot.template.width, ""
        if self._snapshot.approximate:
            kind += ", approximate=True"
        if self._folder:
            kind += f", path={str(self._folder.path)!r}"
        return f"Index({len(self):,} × {width}, metric={self.metric!r}{kind})"

    def add(self, gallery: Any, ids: Any = None) -> Self:
        """Put more rows at the end of the gallery. They need `ids` if the index has them."""
        rows = Rows(gallery, "The addition")
        if self._folder is None or workers.n_bytes(rows) <= SMALL_ADDITION:
            rows = workers.pulled(rows, _USE_PATH)

        def add(old: Snapshot | Shards, storage: Storage) -> Snapshot | Shards:
            spaces.check_width(rows, old.template.width)
            if (ids is None) != (old.template.ids is None):
                need = "has ids, so new rows need them" if ids is None else "was made without ids"
                raise ValueError(f"This index {need}.")
            new_ids = _new_ids(ids, rows, old.template.ids)
            if not len(rows):
                return old
            if self._folder and isinstance(old, Snapshot) and workers.on_workers(rows):
                old = Shards.of(self._folder, old)
            if isinstance(old, Shards):
                return old.added(rows, new_ids, self._work)
            return changed(old, old.contents.added(rows, new_ids, storage), storage, self._work)

        return self._change(add)

    def remove(self, ids: Any) -> Self:
        """Take out every item that has one of these ids. The others keep theirs.

        An id that no item has is a ValueError, and then nothing is removed.
        """

        def remove(old: Snapshot | Shards, storage: Storage) -> Snapshot | Shards:
            if not len(wanted := inputs.read_ids(ids, None, old.template.keys)):
                return old
            if isinstance(old, Shards):
                return old.removed(wanted, self._work)
            return changed(old, old.contents.removed(wanted, storage), storage, self._work)

        return self._change(remove)

    def update(self, gallery: Any, ids: Any) -> Self:
        """Give the items with these ids new rows. They keep their places in the gallery.

        An id that no item has, or that several have, is a ValueError, and then nothing is changed.
        """
        rows = workers.pulled(Rows(gallery, "The update"), "Update fewer items at a time.")

        def update(old: Snapshot | Shards, storage: Storage) -> Snapshot | Shards:
            spaces.check_width(rows, old.template.width)
            if not len(wanted := inputs.read_ids(ids, len(rows), old.template.keys)):
                return old
            if isinstance(old, Shards):
                return old.updated(rows, wanted, self._work)
            return changed(old, old.contents.updated(rows, wanted, storage), storage, self._work)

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
            all are returned. An approximate index reaches its recall among these items.

        Returns
        -------
        scores, ids : arrays of shape (n_queries, k)
            Scores are similarities for cosine and dot, and distances for euclidean and hamming.
        """
        search = partial(self._search, queries=queries, k=k, target=self._target(), among=among)
        found = self._reading(search, may_move_on=among is None)
        return as_scores(found.costs, self.metric), found.ids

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
            The queries' binary codes.
        queries : matrix
            The same queries as real values: `BinaryCodes.real_queries`, which meet the items' ±1
            codes, or with `gallery` their embeddings.
        k : int
            The number of results for each query.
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

        def search(snapshot: Snapshot | Shards) -> tuple[np.ndarray, np.ndarray]:
            _, ids, places = self._search(snapshot, codes, count, self._target())
            asked = Rows(queries, "queries")
            items = Rows(_signs(snapshot) if gallery is None else gallery, "gallery")
            spaces.check_width(asked, items.shape[1])
            if (len(asked), len(items)) != (len(places), snapshot.n_items):
                raise ValueError(
                    f"There are codes of {len(places):,} queries and {snapshot.n_items:,} items, "
                    f"but real values of {len(asked):,} and {len(items):,}."
                )
            costs, best = rerank(asked, items, places, k, metric, self._work)
            distinct, first = np.unique(places, return_index=True)
            return as_scores(costs, metric), ids.ravel()[first[distinct.searchsorted(best)]]

        return self._reading(search, may_move_on=gallery is None)

    def recall(self, queries: Any, k: int = 10) -> float:
        """The share of `search`'s results that are as good as the exact k best.

        It runs an exact search, so give a sample of typical queries. An exact index scores 1.
        """

        def measure(snapshot: Snapshot | Shards) -> float:
            exact = self._search(snapshot, queries, k, None).costs
            if not exact.size:
                raise ValueError("Recall needs at least one query and one item.")
            found = self._search(snapshot, queries, k, self._target()).costs
            return float(np.mean(found <= exact[:, -1:]))

        return self._reading(measure)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._from_state, (self._state(),)

    def _state(self) -> state.State:
        """All that `_from_state` needs, as arrays and plain values."""
        names = "target_recall", "n_probes", "n_threads", "verbose"
        return state.of_file(self._reading(self._in_one_piece)) | {
            name: getattr(self, name) for name in names
        }

    def _in_one_piece(self, snapshot: Snapshot | Shards) -> Snapshot:
        return snapshot.gathered(self._work) if isinstance(snapshot, Shards) else snapshot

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

    def _change(self, change: Callable[[Snapshot | Shards, Storage], Snapshot | Shards]) -> Self:
        """Make a change whole or not at all. On disk it follows those of other processes."""
        with self._lock:
            if (folder := self._folder) is None:
                self._snapshot = change(self._snapshot, MEMORY)
                return self
            with folder.writing():
                self._catch_up(folder)
                self._commit(folder, change(self._snapshot, folder))
        return self

    def _catch_up(self, folder: Folder) -> None:
        if folder.stamp() != self._stamp:
            stamp, self._snapshot = folder.read(partial(_restored, folder), verify=False)
            self._stamp = stamp

    def _commit(self, folder: Folder, snapshot: Snapshot | Shards) -> None:
        recall, n_probes = self._target()
        settings = {"target_recall": recall, "n_probes": n_probes}
        if isinstance(snapshot, Shards):
            stamp = folder.commit(snapshot.saved() | settings, FORMAT_VERSION)
        else:
            stamp = folder.commit(state.of_folder(snapshot) | settings, UNSHARDED_VERSION)
        self._snapshot = snapshot
        self._stamp = stamp

    def _reading(
        self, read: Callable[[Snapshot | Shards], Result], *, may_move_on: bool = True
    ) -> Result:
        """Shards are opened when they are needed, by which time a writer may have replaced one."""
        while True:
            snapshot = self._snapshot
            try:
                return read(snapshot)
            except FileNotFoundError as error:
                if not (isinstance(snapshot, Shards) and snapshot.folder.owns(error.filename)):
                    raise
                with self._lock:
                    self._catch_up(snapshot.folder)
                if self._snapshot is snapshot:
                    raise snapshot.folder.damage(error) from error
                if not may_move_on:
                    raise ValueError(
                        "The index was changed meanwhile, so values given for its items may be "
                        "out of step with them. Make those again, from its present ids."
                    ) from error

    def _search(
        self, snapshot: Snapshot | Shards, queries: Any, k: int, target: Target, among: Any = None
    ) -> Found:
        template, k = snapshot.template, check_int("k", k)
        among = None if among is None else inputs.read_mask(among, snapshot.n_items)

        def require_room(n_queries: int) -> None:
            depth = min(k, snapshot.n_items if among is None else int(among.sum()))
            require_memory(n_queries * depth * 24, f"{depth:,} results for {n_queries:,} queries")

        def search(some: Any) -> Found:
            values, dtype = inputs.read_queries(
                some, template.metric, template.width, template.rows.dtype
            )
            if len(values) > 1:
                require_room(len(values))
            return snapshot.search(values, k, dtype, target, among, self._work)

        if not (hasattr(queries, "dask") and len(rows := Rows(queries, "queries"))):
            return search(queries)
        require_room(len(rows))
        blocks = workers.blocks_of(rows)
        return Found.joined([search(Rows(computed(b), rows.what, at.start)) for at, b in blocks])


def _restored(folder: Folder, saved: state.State) -> Snapshot | Shards:
    if "shards" in saved:
        return Shards.restored(folder, saved)
    return state.from_folder(folder.opened(saved))


def _new_ids(ids: Any, rows: Rows, like: np.ndarray | None) -> Any:
    read = inputs.lazy_ids if workers.on_workers(rows) else inputs.read_ids
    return None if ids is None else read(ids, len(rows), like)


def _signs(snapshot: Snapshot | Shards) -> Lazy:
    """The items' Hamming codes as ±1, in the gallery's order."""
    width = snapshot.template.width

    def read(positions: np.ndarray) -> np.ndarray:
        return 2.0 * np.unpackbits(snapshot.rows_at(positions).view(np.uint8), 1, width) - 1

    return Lazy(read, (snapshot.n_items, width), np.zeros((0, width)))
