"""Passes over rows, written once for memory, disk and Dask."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from xmodal._core.labels import Labels
from xmodal._core.memory import require_memory
from xmodal._core.partitions import tree_sum
from xmodal._core.rows import Matrix, Rows, block_rows
from xmodal._core.threads import split
from xmodal._core.work import Work

Total = TypeVar("Total")


def map_rows(
    function: Callable[[Matrix], np.ndarray],
    rows: Rows,
    width: int,
    work: Work,
    title: str | None = None,
    *,
    size: int | None = None,
) -> Any:
    """Apply a function that turns each row into `width` values, block by block.

    The result has the rows' float type. It is a lazy Dask array if the rows are one. Slow
    functions give a smaller `size` of block, for the threads to share the work evenly.
    """
    if rows.distributed:
        return rows.map(function, width).data
    require_memory(
        len(rows) * width * rows.dtype.itemsize,
        f"A result of {len(rows):,} × {width:,} values",
        "Pass the rows in batches, or as a Dask array.",
    )
    if rows.index is not None:
        items, index = rows.distinct()
        return map_rows(function, items, width, work, title, size=size)[index]
    out = np.empty((len(rows), width), rows.dtype)

    def fill(block: slice) -> None:
        out[block] = function(rows[block])

    fitting = block_rows(width if rows.sparse else max(width, rows.shape[1]))
    work.map(fill, split(len(rows), min(fitting, size or fitting)), title)
    return out


def reduce_partitions(
    function: Callable[[Sequence[Rows], Labels | None, Work], Total],
    views: Sequence[Rows],
    labels: Labels | None,
    work: Work,
    title: str = "Reading rows",
) -> Total:
    """``function(views, labels, work)``; for Dask arrays, its sum over the partitions."""
    if any(view.distributed for view in views):
        return tree_sum(function, views, labels, work, title)
    return function(views, labels, work)


class Sums(list[np.ndarray]):
    """Arrays that add element by element."""

    def __add__(self, other: Any) -> Any:
        return Sums(a + b for a, b in zip(self, other, strict=True))


def sum_blocks(
    function: Callable[[list[Matrix], Labels | None], Sequence[Any]],
    views: Sequence[Rows],
    labels: Labels | None,
    work: Work,
    *,
    size: int,
    title: str | None = None,
) -> list[np.ndarray]:
    """Add up, in float64, the arrays that ``function(blocks, their labels)`` returns.

    Blocks have at most `size` rows. On Dask `function` is pickled, so it must not refer to rows.
    """

    def partition(views: Sequence[Rows], labels: Labels | None, work: Work) -> Sums:
        total = Sums()

        def one(rows: slice) -> Sequence[Any]:
            return function([v[rows] for v in views], None if labels is None else labels[rows])

        def add(terms: Sequence[Any]) -> None:
            if not total:
                total.extend(np.zeros(np.shape(term)) for term in terms)
            for running, term in zip(total, terms, strict=True):
                running += term

        work.each(one, split(len(views[0]), size), add, title)
        return total

    return reduce_partitions(partition, views, labels, work, title or "Reading rows")
