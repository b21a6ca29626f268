"""One shard of an index: a run of its items, which is a whole index in files of the same folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

import numpy as np

from xmodal._core.rows import Rows
from xmodal._core.threads import single_threaded_blas
from xmodal._core.work import SERIAL, Work
from xmodal._search import inputs, state, workers
from xmodal._search.contents import IndexContents
from xmodal._search.folder import Folder, described
from xmodal._search.snapshot import Found, Snapshot, Target

#: A mapped file holds a descriptor, of which a process has few. So it keeps this many shards open,
#: opens any others for each use, and reads files of up to so many bytes into memory.
MOST_OPEN, SMALL_FILE = 48, 1 << 20
_open: "WeakSet[Shard]" = WeakSet()


class Shard:
    """It never changes. It names its files and is pickled as their names, so it travels cheaply."""

    def __init__(self, folder: Folder, saved: state.State) -> None:
        self.folder, self.saved = folder, saved
        rows, dead = saved["contents"]["rows"], saved["contents"]["dead"]
        self.n_items: int = rows.shape[0] - dead.shape[0]
        self._kept: Snapshot | None = None

    @classmethod
    def of(cls, folder: Folder, snapshot: Snapshot) -> Self:
        """For a snapshot whose arrays are in the folder."""
        return cls(folder, described(state.of_folder(snapshot)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder, self.saved)

    def stored_type(self, name: str) -> np.dtype:
        """That of its "rows" or "ids"."""
        return np.dtype(self.saved["contents"][name].dtype)

    def opened(self) -> Snapshot:
        """Its files, mapped for as long as the result lives."""
        try:
            return self._kept or state.from_folder(self.folder.opened(self.saved, SMALL_FILE))
        except (LookupError, TypeError, ValueError) as error:
            raise self.folder.damage(error) from error

    def search(
        self,
        among: np.ndarray | None,
        queries: np.ndarray,
        k: int,
        dtype: np.dtype,
        target: Target,
        work: Work,
    ) -> Found:
        """`Snapshot.search`, with the mask packed into bits. It stays open for the next one."""
        snapshot = self.opened()
        if len(_open) < MOST_OPEN:
            self._kept = snapshot
            _open.add(self)
        mask = None if among is None else np.unpackbits(among, count=self.n_items).view(bool)
        with single_threaded_blas():
            return snapshot.search(queries, k, dtype, target, mask, work)

    def holding(self, _: None, ids: np.ndarray, work: Work) -> np.ndarray:
        """Those of these ids that its items have, once for each item."""
        contents = self.opened().contents
        return contents.keys[contents.rows_with(ids)]


def build(
    folder: Folder,
    template: IndexContents,
    sample: np.ndarray | None,
    parts: Sequence[Rows],
    ids: Any,
    work: Work,
) -> Shard:
    """A shard whose items are numbered from the template's `n_added`.

    All its files are new, with random names, and count only once a manifest names them. So an
    attempt that is killed, or is one of two, leaves nothing but files that will be tidied away.
    """
    count, start = sum(map(len, parts)), 0
    ids = None if ids is None else inputs.read_ids(ids, count, template.ids)
    contents = template
    if ids is not None and template.ids is None:
        contents = replace(template, ids=np.empty(0, ids.dtype))
    for rows in parts:
        some = None if ids is None else ids[start : start + len(rows)]
        contents, start = contents.added(rows, some, folder), start + len(rows)
    kept = None if sample is None else folder.keep(np.array(sample))
    return Shard.of(folder, Snapshot.built(contents, kept, folder, work))


def build_on_worker(
    shared: tuple[Path, IndexContents, np.ndarray | None, str],
    first_row: int,
    blocks: Sequence[Any],
    ids: Any,
) -> Shard:
    """`build`, from consecutive blocks of a Dask array."""
    marker, template, sample, what = shared
    workers.look_for(marker)
    starts = np.cumsum([first_row, *(block.shape[0] for block in blocks[:-1])]).tolist()
    parts = [Rows(block, what, start) for block, start in zip(blocks, starts, strict=True)]
    template = replace(template, n_added=template.n_added + first_row)
    return build(Folder(marker.parent), template, sample, parts, ids, SERIAL)
