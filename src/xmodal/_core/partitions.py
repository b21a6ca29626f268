"""Work on the partitions of Dask arrays, under the user's scheduler. Views are `Rows`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add, methodcaller
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.memory import held_bytes
from xmodal._core.threads import single_threaded_blas
from xmodal._core.work import SERIAL, Work

#: How many partial sums one task of a tree adds.
FAN_IN = 4


def task(function: Callable[..., Any], *args: Any) -> Any:
    """A call as a node of the graph."""
    from dask import delayed

    return delayed(function)(*args)


def constant(value: Any) -> Any:
    """A value as one node of the graph, which Dask does not look into."""
    from dask import delayed

    return delayed(value, traverse=False)


def partitions(
    views: Sequence[Any], size: int | None = None, *, least: int = 1
) -> list[tuple[slice, list[Any]]]:
    """Each non-empty partition's rows, and a delayed local `Rows` for each view.

    The first Dask view decides where partitions end. Without one, they have `size` rows. Chunks
    are joined until they have the `least` rows.
    """
    chunks = next((view.data.chunks[0] for view in views if view.distributed), None)
    ends = np.cumsum(chunks) if chunks else [*range(0, len(views[0]), size or 1), len(views[0])]
    cuts, n_rows = [0], len(views[0])
    for end in map(int, ends):
        if end - cuts[-1] >= least and n_rows - end >= least:
            cuts.append(end)
    bounds = [slice(a, b) for a, b in pairwise([*cuts, n_rows]) if b > a]
    return list(zip(bounds, local_rows(views, bounds), strict=True))


def local_rows(views: Sequence[Any], bounds: Sequence[slice]) -> list[list[Any]]:
    """For each of these consecutive slices, a delayed local `Rows` for each view."""
    columns = []
    for view in views:
        if view.distributed:
            blocks = row_blocks(view.data, bounds)
        else:
            blocks = [constant(view.data[rows]) for rows in bounds]
        parts = zip(blocks, bounds, strict=True)
        columns.append([task(type(view), block, view.what, rows.start) for block, rows in parts])
    return [list(local) for local in zip(*columns, strict=True)]


def row_blocks(array: Any, bounds: Sequence[slice] | None = None) -> list[Any]:
    """Delayed blocks of whole rows: those within `bounds`, or by default the array's own."""
    sizes = array.chunks[0] if bounds is None else tuple(b.stop - b.start for b in bounds)
    return list(array.rechunk((sizes, *[-1] * (array.ndim - 1))).to_delayed().ravel())


def tree(terms: Sequence[Any]) -> Any:
    """The delayed sum of delayed terms, in an order that doesn't depend on the workers."""
    while len(terms) > 1:
        terms = [task(reduce, add, terms[i : i + FAN_IN]) for i in range(0, len(terms), FAN_IN)]
    return terms[0]


def tree_sum(
    function: Callable[..., Any], views: Sequence[Any], labels: Any, work: Work, title: str
) -> Any:
    """The sum of ``function(views, labels, work)`` over the partitions."""
    shared = constant(function)
    bounds, parts = zip(*partitions(views), strict=True)
    known = [None] * len(parts) if labels is None else labels.partitions(bounds)
    terms = [task(_call, shared, *pair) for pair in zip(parts, known, strict=True)]
    return work.compute(tree(terms), title).value


def map_partitions(function: Callable[..., Any], view: Any, meta: Any) -> Any:
    """`Rows.map` on each partition, as a lazy array of blocks like `meta`."""
    shared = constant(methodcaller("map", function, meta.shape[1], sparse.issparse(meta)))
    parts = partitions([view])
    return _joined([(task(_map, *local, shared), r.stop - r.start) for r, local in parts], meta)


def take(array: Any, numbers: np.ndarray) -> Any:
    """Some rows, as a lazy array. If their numbers never fall, they stay in their partitions."""
    blocks, starts = row_blocks(array), np.cumsum((0, *array.chunks[0]))
    homes, size = np.searchsorted(starts, numbers, "right") - 1, max(*array.chunks[0], 1)
    cuts = np.arange(size, len(numbers), size)
    if (np.diff(numbers) >= 0).all():
        cuts = np.flatnonzero((np.arange(len(homes)) - homes.searchsorted(homes)) % size == 0)[1:]
    parts = []
    for chosen, home in zip(np.split(numbers, cuts), np.split(homes, cuts), strict=True):
        used = np.unique(home) if len(home) else [0]
        pieces = [task(_pick, blocks[i], chosen[home == i] - starts[i]) for i in used]
        parts.append((task(_stack, pieces, home.argsort(kind="stable").argsort()), len(chosen)))
    return _joined(parts, array._meta, array.shape[1])


def compress(array: Any, kept: np.ndarray) -> Any:
    """The rows where `kept` is True, as a lazy array. The graph holds at most a bit a row."""
    import dask.array as da

    ends, parts = np.cumsum((0, *array.chunks[0])), []
    for block, (start, stop) in zip(row_blocks(array), pairwise(ends), strict=True):
        if count := np.count_nonzero(kept[start:stop]):
            if count < stop - start:
                block = task(_compress, block, np.packbits(kept[start:stop]))
            parts.append(da.from_delayed(block, (count, *array.shape[1:]), meta=array._meta))
    return da.concatenate(parts) if parts else array[:0]


def fetch(array: Any, numbers: np.ndarray) -> Any:
    """Some rows, brought to this process."""
    return SERIAL.compute(task(_stack, row_blocks(take(array, numbers)), slice(None)))


def each_block(function: Callable[..., Any], array: Any, *args: Any) -> list[Any]:
    """``function(block, *args)`` for each block of whole rows. Only the results come back."""
    return SERIAL.compute(task(list, [task(function, block, *args) for block in row_blocks(array)]))


def _joined(parts: Sequence[tuple[Any, int]], meta: Any, width: int | None = None) -> Any:
    import dask.array as da

    width = width or meta.shape[1]
    return da.concatenate([da.from_delayed(part, (n, width), meta=meta) for part, n in parts])


def _pick(block: Any, rows: np.ndarray) -> Any:
    return (block.tocsr() if sparse.issparse(block) else block)[rows]


def _compress(block: Any, bits: np.ndarray) -> Any:
    return _pick(block, np.flatnonzero(np.unpackbits(bits)))


def _stack(pieces: list[Any], order: Any) -> Any:
    return (sparse.vstack(pieces, "csr") if sparse.issparse(pieces[0]) else np.vstack(pieces))[
        order
    ]


@dataclass(frozen=True)
class _Term:
    """A partial sum that tells Dask its size, so that Dask adds it where it is, or spills it."""

    value: Any

    def __add__(self, other: "_Term") -> "_Term":
        return _Term(self.value + other.value)

    def __sizeof__(self) -> int:
        return held_bytes(self.value)


def _call(function: Callable[..., Any], views: Sequence[Any], labels: Any) -> _Term:
    with single_threaded_blas():
        return _Term(function(views, labels, SERIAL))


def _map(rows: Any, call: Callable[[Any], Any]) -> Any:
    with single_threaded_blas():
        return call(rows).data[:]
