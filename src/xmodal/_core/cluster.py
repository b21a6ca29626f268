"""Running the block functions on the partitions of Dask arrays, under the user's scheduler."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any

import dask
import dask.array as da
import numpy as np

from xmodal._core.blocks import map_rows
from xmodal._core.labels import Labels, concatenate, encode_labels
from xmodal._core.rows import Rows
from xmodal._core.threads import single_threaded_blas
from xmodal._core.work import SERIAL

#: How many partial sums one task of a tree adds.
FAN_IN = 4


def constant(value: Any) -> Any:
    """A value as one node of the graph, which Dask does not look into."""
    return dask.delayed(value, traverse=False)


def partitions(views: Sequence[Rows]) -> list[tuple[slice, list[Any]]]:
    """Each non-empty partition's rows, and a delayed local `Rows` for each view.

    The first Dask view decides where partitions end.
    """
    chunks = next(view.data.chunks[0] for view in views if view.distributed)
    chunks = tuple(size for size in chunks if size)
    bounds = [slice(a, b) for a, b in pairwise(np.cumsum((0, *chunks)).tolist())]
    columns = []
    for view in views:
        if view.distributed:
            blocks = view.data.rechunk((chunks, -1)).to_delayed().ravel()
        else:
            blocks = [constant(view.data[rows]) for rows in bounds]
        columns.append(
            [
                dask.delayed(Rows)(block, view.what, rows.start)
                for block, rows in zip(blocks, bounds, strict=True)
            ]
        )
    return [(rows, list(local)) for rows, *local in zip(bounds, *columns, strict=True)]


def tree(terms: Sequence[Any]) -> Any:
    """The delayed sum of delayed terms, in an order that doesn't depend on the workers."""
    while len(terms) > 1:
        groups = [terms[i : i + FAN_IN] for i in range(0, len(terms), FAN_IN)]
        terms = [dask.delayed(reduce)(add, list(group)) for group in groups]
    return terms[0]


def tree_sum(function: Callable[..., Any], views: Sequence[Rows], labels: Labels | None) -> Any:
    """The sum of ``function(views, labels, work)`` over the partitions."""
    shared = constant(function)
    terms = [
        dask.delayed(_call)(shared, local, None if labels is None else constant(labels[rows]))
        for rows, local in partitions(views)
    ]
    return tree(terms).compute()


def map_partitions(function: Callable[..., np.ndarray], view: Rows, width: int) -> Any:
    """`map_rows` on each partition, as a lazy array."""
    shared = constant(function)
    parts = [
        da.from_delayed(
            dask.delayed(_map)(shared, local, width), (rows.stop - rows.start, width), view.dtype
        )
        for rows, (local,) in partitions([view])
    ]
    return da.concatenate(parts)


def gather_labels(y: Any, what: str) -> Labels:
    """Encode each partition where it is. Only its sets and four bytes a row come back."""
    blocks = y.rechunk({1: -1} if y.ndim == 2 else {}).to_delayed().ravel()
    return concatenate(dask.compute(*(dask.delayed(encode_labels)(b, None, what) for b in blocks)))


def _call(function: Callable[..., Any], views: Sequence[Rows], labels: Labels | None) -> Any:
    with single_threaded_blas():
        return function(views, labels, SERIAL)


def _map(function: Callable[..., np.ndarray], rows: Rows, width: int) -> np.ndarray:
    return map_rows(function, rows, width, SERIAL)
