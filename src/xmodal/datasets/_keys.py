"""Turning ids and row numbers into row indexes."""

import numpy as np
import pandas as pd

from xmodal._tables.matching import best_numbered, look_up, n_shared, places_of
from xmodal.datasets._formats.arrays import Array

PARTIAL = "Pass partial=True if items may be missing from one side."


def matched_rows(ours: Array, theirs: Array, partial: bool = False) -> np.ndarray:
    """For each id of `theirs`, its row in `ours`. Unless `partial`, both need the same ids."""
    a, b = ours.names, theirs.names
    if a.dtype.kind == b.dtype.kind and np.array_equal(a, b):
        return np.arange(len(a))
    codes, wanted = max(best_numbered(a, b), best_numbered(b, a)[::-1], key=n_shared)
    if np.array_equal(codes, wanted):
        return np.arange(len(a))
    order = places_of(codes, wanted)
    odd = [*b[order < 0][:1], *a[~np.isin(codes, wanted)][:1]]
    if odd and not partial:
        cause = f"{str(odd[0])!r} is in only one. {PARTIAL}"
    elif not (ours.is_distinct and theirs.is_distinct):
        cause = "some are repeated."
    else:
        return order
    advice = " Pass ids=False if their rows are in step." * (ours.file == theirs.file)
    raise ValueError(f"The ids in {ours.origin} and {theirs.origin} differ: {cause}{advice}")


def named_rows(vector: Array, ids: Array, partial: bool) -> np.ndarray:
    """The row of `ids` that each value names. With `partial`, it is −1 if there is none."""
    if not ids.is_distinct:
        twice = ids.names[pd.Index(ids.names).duplicated()][0]
        raise ValueError(
            f"{vector.origin} refers to {ids.origin}, which holds {str(twice)!r} twice."
        )
    places = look_up(ids.names, vector.names)
    if not partial and places.min() < 0:
        row = int(places.argmin())
        raise ValueError(
            f"Row {row + 1:,} of {vector.origin} holds {str(vector.names[row])!r}, which is not "
            f"in {ids.origin}. {PARTIAL}"
        )
    return places


def numbered_rows(vector: Array, start: int, n_rows: int, partial: bool = False) -> np.ndarray:
    """Row numbers that count from `start`. With `partial`, −1 stands for a negative one or NaN."""
    if not vector.numeric:
        raise ValueError(f"{vector} does not hold row numbers.")
    values, last = vector.values, n_rows - 1 + start
    is_gap = ~(values >= 0) & partial
    for wrong, cause in (
        (values != np.round(values), "not a whole number"),
        (values < 0, "negative"),
        ((values < start) | (values > last), f"out of range: the rows are {start} to {last:,}"),
    ):
        if (wrong := wrong & ~is_gap).any():
            row = int(wrong.argmax())
            raise ValueError(
                f"Row {row + 1:,} of {vector.origin} is {values[row]}, which is {cause}."
            )
    return np.where(is_gap, start - 1, values).astype(np.intp) - start
