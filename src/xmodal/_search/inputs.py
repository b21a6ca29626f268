"""What a user hands to an index, checked: rows, ids and filters."""

from collections.abc import Iterator
from numbers import Integral
from pathlib import PurePath
from typing import Any

import numpy as np

from xmodal._core.rows import Lazy, Rows, dense
from xmodal._core.work import computed
from xmodal._search import spaces
from xmodal._search.nearest import cost_type
from xmodal._search.prepared import LONGEST, in_range

#: The maximum number of sample queries that an index keeps.
MOST_SAMPLE = 2048
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)
#: The exponent of a float16, which is all ones in infinity and NaN.
_EXPONENT = 0x7C00


def no_rows(rows: Rows, metric: str, keep_half: bool) -> np.ndarray:
    """An empty array of the type and width in which these rows are stored."""
    if metric == "hamming":
        return np.empty((0, -(-rows.shape[1] // 64)), np.uint64)
    given = (rows._origin[0] if rows._origin else rows).data.dtype  # `Rows` reads it as float32
    half = keep_half and given.kind == "f" and given.itemsize == 2
    return np.empty((0, rows.shape[1]), np.float16 if half else rows.dtype)


def stored_blocks(rows: Rows, metric: str, dtype: np.dtype) -> Iterator[np.ndarray]:
    """The rows as an index stores them, block by block."""
    if metric == "hamming":
        yield from spaces.packed_blocks(rows)
        return
    halves = dtype == np.float16 and isinstance(rows.data, np.ndarray) and rows.data.dtype == dtype
    for block, values in _read_blocks(rows, halves):
        if dtype != np.float16:
            values, _ = in_range(
                values.astype(dtype, copy=False), metric, rows.offset + block.start
            )
        yield values.astype(dtype, copy=False)


def _read_blocks(rows: Rows, halves: bool) -> Iterator[tuple[slice, np.ndarray]]:
    """Finite `halves` skip NumPy's slow casts. Reading any others through `Rows` refuses them."""
    for block in rows.blocks():
        if halves and (rows.data[block].view(np.uint16) & _EXPONENT).max() < _EXPONENT:
            yield block, rows.data[block]
        else:
            yield block, dense(rows[block])


def read_queries(
    queries: Any, metric: str, width: int, stored: np.dtype
) -> tuple[np.ndarray, np.dtype]:
    """Checked queries for rows of a width and type, packed for Hamming; and the type of costs."""
    if metric != "hamming" and _is_one_plain_query(queries, width):
        return queries.reshape(1, width), np.promote_types(stored, queries.dtype)
    rows = Rows(queries, "queries")
    spaces.check_width(rows, width)
    if metric == "hamming":
        values = spaces.pack_bits(rows)
    else:
        values = spaces.read_rows([rows], rows.dtype, copies=1)
    return values, cost_type(metric, stored, values)


def _is_one_plain_query(query: Any, width: int) -> bool:
    """Whether it would pass all the checks, which take a third as long as an approximate search."""
    if type(query) is not np.ndarray or query.shape not in ((width,), (1, width)):
        return False
    if query.dtype not in _FLOATS or not query.flags.c_contiguous:
        return False
    return float(np.vdot(query, query)) < LONGEST[4] ** 2 / 2


def read_sample(queries: Any, metric: str, width: int, stored: np.dtype) -> np.ndarray:
    """A sample of distinct queries, in random order. The other queries are not read.

    Copies would stand on both sides when some are held out, and so flatter the calibration.
    """
    rows = Rows(queries, "queries")
    spaces.check_width(rows, width)
    if not len(rows):
        raise ValueError("queries is empty. Give typical queries, or leave it out.")
    random = np.random.default_rng(0)
    if len(rows) > 2 * MOST_SAMPLE:
        rows = rows.take(np.sort(random.choice(len(rows), 2 * MOST_SAMPLE, replace=False)))
    values, _ = read_queries(rows, metric, width, stored)
    if metric in ("cosine", "dot"):  # where a zero query ties all items, and so shows nothing
        values = values[values.any(axis=1)]
    keys = values.view(np.dtype((np.void, values.shape[1] * values.itemsize))).ravel()
    distinct = np.sort(np.unique(keys, return_index=True)[1])
    return values[random.permutation(distinct)[:MOST_SAMPLE]]


def read_ids(ids: Any, n_rows: int | None, like: np.ndarray | None = None) -> np.ndarray:
    """A copy of so many ids (or any number), as whole numbers or strings of the kind of `like`."""
    ids = np.asarray(computed(ids)) if hasattr(ids, "dask") else ids
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "iuU":
        values = np.array(ids, ndmin=1)
    else:
        unordered = n_rows is None and isinstance(ids, set | frozenset)
        values = np.array(list(ids) if unordered else ids, dtype=object, ndmin=1)
        if all(isinstance(value, str | PurePath) for value in values.flat):
            values = values.astype(str)
        elif all(_is_whole(value) for value in values.flat):
            values = np.array(values.tolist())
    if n_rows is not None and values.shape != (n_rows,):
        raise ValueError(f"ids has shape {values.shape}, but {n_rows} rows need one id each.")
    if values.dtype.kind not in "iuU":
        raise ValueError("ids must be all whole numbers or all strings.")
    if like is None or not values.size:
        return values.ravel()
    if (like.dtype.kind == "U") != (values.dtype.kind == "U"):
        kind = "strings" if like.dtype.kind == "U" else "whole numbers"
        raise ValueError(f"The ids must be of the same kind as those of the index: {kind}.")
    if np.result_type(like, values).kind != "f":  # as NumPy joins signed with unsigned 64 bits
        return values.ravel()
    if (values.astype(like.dtype) != values).any():
        raise ValueError(f"The index's ids are {like.dtype}, which cannot hold the new ones.")
    return values.astype(like.dtype).ravel()


def lazy_ids(ids: Any, n_rows: int, like: np.ndarray | None) -> Any:
    """`read_ids`, but a Dask array or column stays where it is, for the workers to read."""
    if not hasattr(ids, "dask"):
        return read_ids(ids, n_rows, like)
    ids = ids.to_dask_array(lengths=True) if hasattr(ids, "to_dask_array") else ids
    if ids.shape != (n_rows,):
        raise ValueError(f"ids has shape {ids.shape}, but {n_rows} rows need one id each.")
    return ids


def joint_ids(like: np.ndarray | None, dtype: np.dtype) -> np.ndarray:
    """No ids, of a type that holds those of `like` and those of a shard."""
    if like is None:
        return np.empty(0, dtype)
    joint = np.result_type(like, dtype)
    if (like.dtype.kind == "U") != (dtype.kind == "U") or joint.kind == "f":
        raise ValueError("ids must be all whole numbers of one type, or all strings.")
    return np.empty(0, joint)


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def read_mask(among: Any, n_items: int) -> Any:
    """A copy of a choice of items. A Dask array stays one."""
    mask = among if hasattr(among, "dask") and hasattr(among, "chunks") else np.array(among)
    if mask.dtype != bool or mask.shape != (n_items,):
        raise ValueError(
            f"among must be True or False for each of the {n_items:,} items, not {mask.dtype} of "
            f"shape {mask.shape}. To choose by id, pass np.isin(index.ids, chosen)."
        )
    return mask


def unpacked(packed: np.ndarray, width: int) -> Lazy:
    """Packed Hamming codes, as a matrix of bits that `Rows` reads block by block."""
    if packed.dtype != np.uint8 or packed.shape[1:] != (-(-width // 64) * 8,):
        raise ValueError(f"An array of shape {packed.shape} is not codes of {width} bits.")
    return Lazy(lambda at: np.unpackbits(packed[at], 1, width), (len(packed), width), packed[:0])
