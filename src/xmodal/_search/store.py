"""The rows of an index, which grow without disturbing a search that is under way."""

from dataclasses import replace
from numbers import Integral
from pathlib import PurePath
from typing import Any

import numpy as np

from xmodal._core.matrices import near_one, squared_lengths
from xmodal._core.memory import require_memory
from xmodal._core.rows import Lazy, Rows, block_rows
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._search import sifting, spaces
from xmodal._search.exact import Items

#: The longest row whose products are safe, by the bytes in a float.
LONGEST = {4: 1e17, 8: 1e140}


def read(rows: Rows, metric: str, dtype: np.dtype) -> np.ndarray:
    """A checked copy of the rows, packed for Hamming distance."""
    if metric == "hamming":
        return spaces.pack_bits(rows)
    return spaces.read_rows([rows], dtype, copies=1)


def read_ids(ids: Any, n_rows: int, like: np.ndarray | None = None) -> np.ndarray:
    """A copy of the ids, as whole numbers or strings: the same kind as `like`."""
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "iuU":
        values = np.array(ids, ndmin=1)
    else:
        values = np.array(ids, dtype=object, ndmin=1)
        if all(isinstance(value, str | PurePath) for value in values.flat):
            values = values.astype(str)
        elif all(isinstance(value, Integral) for value in values.flat):
            values = np.array(values.tolist())
    if values.shape != (n_rows,):
        raise ValueError(f"ids has shape {values.shape}, but {n_rows} rows need one id each.")
    if values.dtype.kind not in "iuU":
        raise ValueError("ids must be all whole numbers or all strings.")
    if like is None or not n_rows:
        return values
    if (like.dtype.kind == "U") != (values.dtype.kind == "U"):
        raise ValueError("The new ids must be of the same kind as the old: numbers or strings.")
    if np.result_type(like, values).kind != "f":  # as NumPy joins signed with unsigned 64 bits
        return values
    if (values.astype(like.dtype) != values).any():
        raise ValueError(f"The index's ids are {like.dtype}, which cannot hold the new ones.")
    return values.astype(like.dtype)


def unpacked(packed: np.ndarray, width: int) -> Lazy:
    """Saved Hamming codes, as a matrix of bits that `Rows` reads block by block."""
    if packed.dtype != np.uint8 or packed.shape[1:] != (-(-width // 64) * 8,):
        raise ValueError(f"An array of shape {packed.shape} is not codes of {width} bits.")
    return Lazy(lambda at: np.unpackbits(packed[at], 1, width), (len(packed), width), packed[:0])


def read_mask(among: Any, n_items: int) -> np.ndarray:
    """A copy of a choice of items."""
    mask = np.array(among)
    if mask.dtype != bool or mask.shape != (n_items,):
        raise ValueError(
            f"among must be True or False for each of the {n_items:,} items, not {mask.dtype} of "
            f"shape {mask.shape}. To choose by id, pass np.isin(index.ids, chosen)."
        )
    return mask


def read_list_numbers(numbers: Any, n_items: int) -> np.ndarray:
    """The saved `Lists.numbers`, checked."""
    numbers = np.asarray(numbers)
    shaped = numbers.dtype == np.uint32 and numbers.ndim == 1 and 0 < len(numbers) <= n_items
    if not shaped or numbers.max() >= n_items:
        raise ValueError(f"The lists of the index do not fit its {n_items:,} items.")
    return numbers


def describe(rows: np.ndarray, metric: str, centre: np.ndarray | None = None) -> Items:
    """`Items`, without codes, of rows such as `read` gives. The rows are not changed."""
    n_rows, width = rows.shape
    if metric == "hamming":
        ones = np.ones(n_rows, np.float32)
        return Items(metric, rows, ones, 0 * ones, np.zeros(0), (0.0, 0.0))
    if centre is None:
        centre = spaces.centre_of(rows) if metric == "euclidean" else np.zeros(width)
    centre = centre.astype(np.float64)
    squares = squared_lengths(rows, np.float64)
    if metric == "cosine":  # which scaling by a power of two leaves alone
        longest = LONGEST[rows.itemsize]
        extreme = np.flatnonzero((squares > longest**2) | (squares < longest**-2))
        if rows[extreme].any():
            rows = rows.copy()
            rows[extreme] = np.ldexp(rows[extreme], near_one(rows[extreme]))
            squares[extreme] = squared_lengths(rows[extreme], np.float64)
    check_lengths(squares, rows.dtype, "the gallery")
    scales, halves = np.full(n_rows, -1.0), np.zeros(n_rows)
    if metric == "cosine":
        scales /= np.sqrt(np.where(squares > 0, squares, 1))
    if metric == "euclidean":
        for block in split(n_rows, block_rows(width)):
            halves[block] = squared_lengths(rows[block] - centre, np.float64) / 2
    reach = float(np.sqrt(squares.max())), float(np.sqrt(2 * halves.max()))
    return Items(metric, rows, scales.astype(rows.dtype), halves.astype(rows.dtype), centre, reach)


def extended(items: Items, rows: np.ndarray) -> Items:
    """The items and then more rows. `items` stays as it is."""
    new = describe(rows, items.metric, items.centre)
    if rows.dtype != items.rows.dtype:
        return describe(np.concatenate([items.rows, rows]), items.metric, items.centre)
    return Items(
        items.metric,
        append(items.rows, new.rows),
        append(items.scales, new.scales),
        append(items.offsets, new.offsets),
        items.centre,
        (max(items.reach[0], new.reach[0]), max(items.reach[1], new.reach[1])),
    )


def with_codes(items: Items, work: Work, before: Items | None = None) -> Items:
    """The items with 8-bit codes, where those pay. `before` had the first of their rows."""
    if not sifting.pays(items.rows) or not (codes := blank_codes(items, before)):
        return items
    codes.write(items.rows, len(before.rows) if before and before.codes else 0, work)
    return replace(items, codes=codes)


def blank_codes(items: Items, before: Items | None = None) -> sifting.Codes | None:
    """Codes yet to be written, but for those that `before` has. None if the rows can have none."""
    reach = {"cosine": 1.0, "dot": items.reach[0], "euclidean": items.reach[1]}.get(items.metric)
    if reach is None or not sifting.SHORTEST <= reach <= sifting.LONGEST:
        return None
    if items.rows.shape[1] > sifting.WIDEST:
        return None
    if before and before.codes:
        more = sifting.blank_panels(items.rows, len(before.codes.panels))
        return replace(before.codes, panels=append(before.codes.panels, more), reach=reach)
    direction = sifting.main_direction(items.rows, items.metric, items.centre)
    return sifting.Codes(
        items.metric, items.centre, direction, sifting.blank_panels(items.rows), reach
    )


def check_lengths(squares: np.ndarray, dtype: np.dtype, what: str) -> None:
    """Refuse rows, by their squared lengths, whose scores `dtype` might not hold."""
    if len(bad := np.flatnonzero(squares > LONGEST[dtype.itemsize] ** 2)):
        raise ValueError(
            f"Row {bad[0]} of {what} is longer than {LONGEST[dtype.itemsize]:g}, "
            f"so its scores would overflow {dtype}. Rescale the embeddings."
        )


def append(array: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Both arrays' rows. The result has room behind it, which the next call fills in place."""
    end, dtype = len(array) + len(more), np.result_type(array, more)
    room = array.base
    if not (isinstance(room, _Room) and room.dtype == dtype and len(room) >= end):
        shape = (end + len(array) // 2, *array.shape[1:])
        require_memory(np.prod(shape, dtype=float) * dtype.itemsize, f"An index of {end:,} items")
        room = _Room(shape, dtype)
        room[: len(array)] = array
    room[len(array) : end] = more
    return np.ndarray((end, *array.shape[1:]), dtype, room)


class _Room(np.ndarray):
    """Memory that only `append` has allocated, and so may write to."""
