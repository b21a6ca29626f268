"""Rows in memory, with what an exact search of them needs."""

from dataclasses import dataclass, replace

import numpy as np

from xmodal._core.matrices import near_one, squared_lengths
from xmodal._core.rows import block_rows
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._search import int8_filter, spaces
from xmodal._search.int8_filter import Int8Rows
from xmodal._search.storage import appended

#: The longest row whose products are safe, by the bytes in a stored value.
LONGEST = {2: 1e17, 4: 1e17, 8: 1e140}


@dataclass(frozen=True)
class PreparedRows:
    """Gallery rows as they were given (packed, for Hamming), and what searching them needs.

    ``(query @ rows.T) * scales + offsets`` ranks them, for a query made by `exact._for_products`.
    """

    metric: str
    rows: np.ndarray
    scales: np.ndarray
    offsets: np.ndarray
    centre: np.ndarray
    #: The greatest length of a row, and its greatest distance from the centre.
    reach: tuple[float, float]
    int8: Int8Rows | None = None


def in_range(rows: np.ndarray, metric: str, first: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose scores cannot overflow, and their squared lengths. The array is not changed.

    For cosine, extreme rows are scaled by a power of two. Otherwise long ones are refused, by
    their number from `first`.
    """
    squares = squared_lengths(rows, np.float64)
    if metric == "cosine":
        longest = LONGEST[rows.itemsize]
        extreme = np.flatnonzero((squares > longest**2) | (squares < longest**-2))
        if rows[extreme].any():
            rows = rows.copy()
            rows[extreme] = np.ldexp(rows[extreme], near_one(rows[extreme]))
            squares[extreme] = squared_lengths(rows[extreme], np.float64)
    check_lengths(squares, rows.dtype, "the gallery", first)
    return rows, squares


def check_lengths(squares: np.ndarray, dtype: np.dtype, what: str, first: int = 0) -> None:
    """Refuse rows, by their squared lengths, whose scores `dtype` might not hold."""
    if len(bad := np.flatnonzero(squares > LONGEST[dtype.itemsize] ** 2)):
        raise ValueError(
            f"Row {first + bad[0]} of {what} is longer than {LONGEST[dtype.itemsize]:g}, so its "
            f"scores would overflow {np.result_type(dtype, np.float32)}. Rescale the embeddings."
        )


def describe(rows: np.ndarray, metric: str, centre: np.ndarray | None = None) -> PreparedRows:
    """Finite float32 or float64 rows, or packed bits, prepared without the int8 filter."""
    n_rows, width = rows.shape
    if metric == "hamming":
        none = np.zeros(0)
        return PreparedRows(metric, rows, none, none, none, (0.0, 0.0))
    if centre is None:
        centre = spaces.centre_of(rows) if metric == "euclidean" else np.zeros(width)
    centre = centre.astype(np.float64)
    rows, squares = in_range(rows, metric)
    scales, halves = np.full(n_rows, -1.0), np.zeros(n_rows)
    if metric == "cosine":
        scales /= np.sqrt(np.where(squares > 0, squares, 1))
    if metric == "euclidean":
        for block in split(n_rows, block_rows(width)):
            halves[block] = squared_lengths(rows[block] - centre, np.float64) / 2
    reach = float(np.sqrt(squares.max())), float(np.sqrt(2 * halves.max()))
    terms = scales.astype(rows.dtype), halves.astype(rows.dtype)
    return PreparedRows(metric, rows, *terms, centre, reach)


def extended(before: PreparedRows, rows: np.ndarray, work: Work) -> PreparedRows:
    """Rows that begin with those `before`, at the cost of the new ones. `before` stays usable."""
    if len(rows) == len(before.rows):
        return before
    if rows.dtype != before.rows.dtype:
        return with_int8(describe(rows, before.metric, before.centre), work)
    new = describe(rows[len(before.rows) :], before.metric, before.centre)
    prepared = PreparedRows(
        before.metric,
        rows,
        appended(before.scales, new.scales),
        appended(before.offsets, new.offsets),
        before.centre,
        (max(before.reach[0], new.reach[0]), max(before.reach[1], new.reach[1])),
    )
    return with_int8(prepared, work, before)


def with_int8(
    prepared: PreparedRows, work: Work, before: PreparedRows | None = None
) -> PreparedRows:
    """The rows with the int8 filter, where that pays. `before` had the first of them."""
    metric, rows, centre = prepared.metric, prepared.rows, prepared.centre
    if metric == "hamming" or not int8_filter.pays(rows) or rows.shape[1] > int8_filter.WIDEST:
        return prepared
    reach = {"cosine": 1.0, "dot": prepared.reach[0], "euclidean": prepared.reach[1]}[metric]
    if not int8_filter.SHORTEST <= reach <= int8_filter.LONGEST:
        return prepared
    if before and before.int8:
        more = int8_filter.blank_panels(rows, len(before.int8.panels))
        int8 = replace(before.int8, panels=appended(before.int8.panels, more), reach=reach)
        int8.write(rows, len(before.rows), work)
    else:
        direction = int8_filter.main_direction(rows, metric, centre)
        int8 = Int8Rows(metric, centre, direction, int8_filter.blank_panels(rows), reach)
        int8.write(rows, 0, work)
    return replace(prepared, int8=int8)
