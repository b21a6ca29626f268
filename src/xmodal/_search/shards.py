"""An index in shards, which Dask's workers build and search.

Each shard has its own lists and calibration, so it reaches the target recall whatever the order of
the rows. Only new shards are written by workers. Files that exist are appended to by the process
that holds the folder's lock, which a worker that was cut off and has come back cannot disturb.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from xmodal._core.contract import METRICS
from xmodal._core.memory import require_memory
from xmodal._core.params import check_choice, check_int
from xmodal._core.partitions import constant, task
from xmodal._core.rows import Rows
from xmodal._core.threads import split
from xmodal._core.work import SERIAL, Work, computed
from xmodal._search import inputs, shard, state, workers
from xmodal._search.changes import changed
from xmodal._search.contents import IndexContents, refuse_absent, refuse_ambiguous
from xmodal._search.folder import Folder
from xmodal._search.shard import Shard
from xmodal._search.snapshot import Found, Snapshot, Target
from xmodal._search.storage import MEMORY, appended, widened

#: Partitions are joined until a shard's rows have so many bytes. One task holds them all.
SHARD_BYTES = 384 << 20
#: A smaller gallery still gets so many shards, each with at least so many rows if approximate.
FEWEST_SHARDS, FEWEST_ROWS = 8, 100_000
#: An addition of up to so many bytes is not worth shards of its own.
SMALL_ADDITION = 16 << 20
#: One round of a search sends at most so many values of queries, and gets back so many results.
ROUND_VALUES, ROUND_RESULTS = 1 << 20, 1 << 22


@dataclass(frozen=True, eq=False)
class Shards:
    """The counterpart of a `Snapshot`. It holds nothing for each item, and never changes."""

    folder: Folder
    #: With no items: the metric, the width, the types of rows and ids, and the next number.
    template: IndexContents
    #: The typical queries of an approximate index, maybe none.
    sample: np.ndarray | None
    #: In the gallery's order. None is empty.
    parts: tuple[Shard, ...] = ()
    #: The shards as a cluster holds them, by its client's id.
    _held: dict[str, Sequence[Any]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, folder: Folder, snapshot: Snapshot) -> Self:
        """An index on disk, as the first shard of a larger one."""
        old = snapshot.contents
        template = IndexContents.empty(old.metric, old.width, old.rows, old.ids)
        sample = np.array(snapshot.lists.sample) if snapshot.lists else None
        empty = cls(folder, replace(template, n_added=old.n_added), sample)
        return empty._with([Shard.of(folder, snapshot)])

    @classmethod
    def restored(cls, folder: Folder, saved: state.State) -> Self:
        """The reverse of `saved`. Each shard is checked in full when it is opened."""
        template = IndexContents(**saved["template"])
        check_choice("metric", template.metric, METRICS)
        check_int("n_added", template.n_added)
        for one in saved["shards"]:
            if (one["contents"]["metric"], one["contents"]["width"]) != (
                template.metric,
                template.width,
            ):
                raise ValueError("its shards differ in metric or width.")
        parts = tuple(Shard(folder, one) for one in saved["shards"])
        return cls(folder, template, saved["sample"], parts)

    def saved(self) -> state.State:
        """What the manifest holds."""
        shards = [part.saved for part in self.parts]
        return {"template": state.fields_of(self.template), "sample": self.sample, "shards": shards}

    @property
    def n_items(self) -> int:
        return sum(part.n_items for part in self.parts)

    @property
    def approximate(self) -> bool:
        return self.sample is not None

    def ids(self) -> np.ndarray:
        """Those of all the items, in the gallery's order."""
        return np.concatenate([self.template.keys, *(part.opened().ids() for part in self.parts)])

    def rows_at(self, positions: np.ndarray) -> np.ndarray:
        """The stored rows at some increasing positions."""
        found = [self.template.rows]
        for part, span in zip(self.parts, self._spans(), strict=True):
            if len(some := positions[(span.start <= positions) & (positions < span.stop)]):
                found.append(part.opened().rows_at(some - span.start))
        return np.concatenate(found)

    def search(
        self, queries: np.ndarray, k: int, dtype: np.dtype, target: Target, among: Any, work: Work
    ) -> Found:
        """`Snapshot.search`: the best of each shard's best. `among` may be a Dask array."""
        if not (self.parts and len(queries)):
            depth = min(k, self.n_items if among is None else int(among.sum()))
            types = dtype, self.template.keys.dtype, np.dtype(np.int64)
            return Found(*(np.empty((len(queries), depth), one) for one in types))
        masks = None if among is None else [*map(_packed, workers.cut(among, self._spans()))]
        n_results = sum(min(k, part.n_items) for part in self.parts)
        require_memory(64 * n_results, f"Merging {k:,} results from each shard")
        size = max(min(ROUND_VALUES // queries.shape[1], ROUND_RESULTS // n_results), 1)
        rounds, quiet, merged = split(len(queries), size), Work(work.n_threads, False), []
        with work.bar("Searching", len(rounds)) as step:
            for block in rounds:
                found = self._each(Shard.search, masks, (queries[block], k, dtype, target), quiet)
                merged.append(self._merged(found, k))
                step()
        return Found.joined(merged)

    def added(self, rows: Rows, ids: Any, work: Work) -> Self:
        """With more items at the end. `ids` may be a Dask array if the rows are one."""
        if workers.on_workers(rows):
            parts = [*self.parts, *self._built_on_workers(rows, ids, work)]
        elif self.parts and self.parts[-1].n_items < self._shard_rows(rows):
            last = self.parts[-1].opened()
            numbered = replace(last.contents, n_added=self.template.n_added)
            contents = numbered.added(rows, ids, self.folder)
            parts = [*self.parts[:-1], self._changed(last, contents, work)]
        else:
            new = shard.build(self.folder, self.template, self.sample, [rows], ids, work)
            parts = [*self.parts, new]
        return self._with(parts, len(rows))

    def removed(self, ids: np.ndarray, work: Work) -> Self:
        """Without any item that has one of these ids."""
        parts = list(self.parts)
        for at, held in enumerate(self._holders(ids, work)):
            if len(held):
                old = parts[at].opened()
                parts[at] = self._changed(old, old.contents.removed(held, self.folder), work)
        return self._with(parts)

    def updated(self, rows: Rows, ids: np.ndarray, work: Work) -> Self:
        """With new rows for some items."""
        parts, holders = list(self.parts), self._holders(ids, work)
        refuse_ambiguous(ids, np.concatenate(holders))
        for at, held in enumerate(holders):
            if len(mine := np.flatnonzero(np.isin(ids, held))):
                old = parts[at].opened()
                contents = old.contents.updated(rows.take(mine), ids[mine], self.folder)
                parts[at] = self._changed(old, contents, work)
        return self._with(parts)

    def gathered(self, work: Work) -> Snapshot:
        """The same items as one index in memory."""
        rows, numbers, ids = self.template.rows, self.template.numbers, self.template.ids
        size = 2 * self.n_items * (rows.shape[1] * rows.itemsize + 8)
        advice = "To share the index, pass its path to Index.open."
        require_memory(size, f"A copy of an index of {self.n_items:,} items", advice)
        for part in self.parts:
            more = part.opened().contents.compacted(MEMORY)
            rows, numbers = appended(rows, more.rows), appended(numbers, more.numbers)
            ids = None if ids is None else appended(ids, more.keys)
        contents = replace(self.template, rows=rows, numbers=numbers, ids=ids)
        if self.sample is None or not self.parts:
            return Snapshot(contents)
        return Snapshot.built(contents, self.sample, MEMORY, work)

    def _spans(self) -> list[slice]:
        """Each shard's positions."""
        ends = np.cumsum([0, *(part.n_items for part in self.parts)]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    def _each(
        self, method: Callable[..., Any], own: list[Any] | None, shared: tuple[Any, ...], work: Work
    ) -> list[Any]:
        """``method(shard, its own value, *shared, work)`` for each, on any active cluster."""
        own = own or [None] * len(self.parts)
        if not (client := workers.current_client()):
            pairs = zip(self.parts, own, strict=True)
            rest = *shared, work if len(self.parts) == 1 else SERIAL
            return work.map(lambda pair: method(pair[0], computed(pair[1]), *rest), pairs)
        held = self._held.get(client.id)
        if held is None or any(future.cancelled() for future in held):  # as after a restart
            # A task goes to the worker that holds its shard, where that is open and in the cache.
            held = self._held[client.id] = client.compute([task(_same, p) for p in self.parts])
        common = constant(shared)
        calls = [task(_call, method, *pair, common) for pair in zip(held, own, strict=True)]
        try:
            results: list[Any] = work.compute(task(list, calls))
        except FileNotFoundError as error:
            if self.folder.owns(error.filename) and Path(error.filename).exists():
                raise workers.unshared(self.folder.path, "A Dask worker") from error
            raise
        return results

    def _merged(self, found: Sequence[Found], k: int) -> Found:
        """A stable sort keeps ties in the gallery's order."""
        costs = np.hstack([one.costs for one in found])
        ids = np.hstack([one.ids for one in found], dtype=self.template.keys.dtype)
        starts = (span.start for span in self._spans())
        positions = np.hstack([one.positions + at for one, at in zip(found, starts, strict=True)])
        best = np.argsort(costs, axis=1, kind="stable")[:, :k]
        return Found(*(np.take_along_axis(values, best, 1) for values in (costs, ids, positions)))

    def _holders(self, ids: np.ndarray, work: Work) -> list[np.ndarray]:
        """For each shard, its items' ids that are among these. An id that none has is refused."""
        held = self._each(Shard.holding, None, (ids,), work)
        refuse_absent(ids, np.concatenate([self.template.keys, *held]))
        return held

    def _changed(self, old: Snapshot, contents: IndexContents, work: Work) -> Shard:
        return Shard.of(self.folder, changed(old, contents, self.folder, work))

    def _with(self, parts: Sequence[Shard], n_added: int = 0) -> Self:
        """With these shards, and types that hold the rows and ids of them all."""
        rows, ids = self.template.rows, self.template.ids
        for part in parts:
            rows = widened(rows, part.stored_type("rows"), MEMORY)
            if part.saved["contents"]["ids"] is not None:
                ids = inputs.joint_ids(ids, part.stored_type("ids"))
        template = replace(
            self.template, rows=rows, ids=ids, n_added=self.template.n_added + n_added
        )
        return replace(self, template=template, parts=tuple(p for p in parts if p.n_items))

    def _shard_rows(self, rows: Rows) -> int:
        return max(SHARD_BYTES // (rows.shape[1] * rows.dtype.itemsize), 1)

    def _built_on_workers(self, rows: Rows, ids: Any, work: Work) -> list[Shard]:
        share = max(len(rows) // FEWEST_SHARDS, FEWEST_ROWS if self.approximate else 1)
        n_shards = max(len(rows) // share, -(-len(rows) // self._shard_rows(rows)))
        groups: dict[int, list[tuple[slice, Any]]] = {}
        for span, block in workers.blocks_of(rows):
            groups.setdefault(span.start * n_shards // len(rows), []).append((span, block))
        spans = [slice(group[0][0].start, group[-1][0].stop) for group in groups.values()]
        own_ids = [None] * len(spans) if ids is None else workers.cut(ids, spans)
        marker = self.folder.new_marker()
        workers.require_shared(marker)
        shared = constant((marker, self.template, self.sample, rows.what))
        builds = [
            task(shard.build_on_worker, shared, span.start, [block for _, block in group], some)
            for span, group, some in zip(spans, groups.values(), own_ids, strict=True)
        ]
        parts: list[Shard] = work.compute(task(list, builds), "Building shards")
        return parts


def _packed(mask: Any) -> Any:
    return np.packbits(mask) if isinstance(mask, np.ndarray) else task(np.packbits, mask)


def _same(part: Shard) -> Shard:
    return part


def _call(method: Callable[..., Any], part: Shard, own: Any, shared: tuple[Any, ...]) -> Any:
    return method(part, own, *shared, SERIAL)
