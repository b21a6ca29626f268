"""From ids and row numbers to the rows that they mean."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd

from xmodal.datasets._formats.arrays import Array

_EXTRAS = re.compile(r"^0+(?=\d)|(\.(0+|jpe?g|png|bmp|gif|tiff?|webp|txt))?(#\d+)?$", re.I)
PARTIAL = "Pass partial=True if items may be missing from one side."


def _without_extras(name: str) -> str:
    """007, 7, 7.0, 007.JPG and 007.jpg#2 are one item."""
    return _EXTRAS.sub("", unicodedata.normalize("NFC", name).casefold())


def without_folders(name: str) -> str:
    """So are images/7.jpg and texts/7.txt."""
    return _without_extras(re.split(r"[/\\]", name)[-1])


def numbered(a: np.ndarray, b: np.ndarray, spell: Callable | None = None) -> list[np.ndarray]:
    """Both lists of names as numbers, which are equal where the names are spelled alike."""
    if a.dtype.kind != b.dtype.kind or a.dtype == object:
        a, b = (np.array(list(map(str, names.tolist())), object) for names in (a, b))
    codes, names = pd.factorize(np.concatenate([a, b]), use_na_sentinel=False)
    if spell:
        codes = pd.factorize(np.array([spell(str(name)) for name in names], object))[0][codes]
    return np.split(codes, [len(a)])


def best_numbered(a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
    """The same, in the strictest spelling under which the most names of `b` are in `a`.

    Names that `a` itself tells apart, such as train/1.jpg and test/1.jpg, stay apart.
    """
    best = numbered(a, b)
    for spell in (_without_extras, without_folders):
        if (found := np.isin(best[1], best[0])).all():
            break
        codes = numbered(a, b, spell)
        # Where some names agree as they are, a looser spelling must explain all the others.
        needed = len(b) if found.any() else 1
        if np.isin(codes[1], codes[0]).sum() >= needed and len(set(codes[0])) == len(set(best[0])):
            best = codes
    return best


def places_of(codes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    places = np.full(len(codes) + len(wanted), -1)
    places[codes] = np.arange(len(codes))
    return places[wanted]


def look_up(names: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each wanted name among distinct names, or −1."""
    return places_of(*best_numbered(names, wanted))


def matched_rows(ours: Array, theirs: Array, partial: bool = False) -> np.ndarray:
    """Our row for each of theirs. Unless `partial`, the two must name the same items."""
    a, b = ours.names, theirs.names
    if a.dtype.kind == b.dtype.kind and np.array_equal(a, b):
        return np.arange(len(a))
    codes, wanted = max(best_numbered(a, b), best_numbered(b, a)[::-1], key=_n_shared)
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


def _n_shared(codes: list[np.ndarray]) -> int:
    return len(np.intersect1d(*codes))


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


def first_rows(values: np.ndarray) -> np.ndarray:
    """For each row, the first that has its value. A missing value equals no other."""
    codes, names = pd.factorize(values)
    first = np.empty(len(names) + 1, np.intp)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return np.where(codes < 0, np.arange(len(codes)), first[codes])
