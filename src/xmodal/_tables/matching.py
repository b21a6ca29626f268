"""Matching two columns of names, in which one item may be spelled in several ways."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from xmodal._tables.names import clean_name

_EXTRAS = re.compile(r"^0+(?=\d)|(\.(0+|jpe?g|png|bmp|gif|tiff?|webp|txt))?(#\d+)?$", re.I)


def _without_extras(name: str) -> str:
    """Normalise names, so that 007, 7, 7.0, 007.JPG and 007.jpg#2 are one item."""
    return _EXTRAS.sub("", clean_name(name).casefold())


def without_folders(name: str) -> str:
    """Also drop folders, so that images/7.jpg and texts/7.txt are one item."""
    return _without_extras(clean_name(name).rpartition("/")[2])


def numbered(a: np.ndarray, b: np.ndarray, spell: Callable | None = None) -> list[np.ndarray]:
    """Both lists of names as numbers, which are equal where the names are spelled alike."""
    if a.dtype.kind != b.dtype.kind or a.dtype == object:
        a, b = (np.array(list(map(str, names.tolist())), object) for names in (a, b))
    codes, names = pd.factorize(np.concatenate([a, b]), use_na_sentinel=False)
    if spell:
        codes = pd.factorize(np.array([spell(str(name)) for name in names], object))[0][codes]
    return np.split(codes, [len(a)])


def best_numbered(a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
    """As `numbered`, with the strictest normalisation that finds the most of `b` in `a`.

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


def first_rows(values: np.ndarray) -> np.ndarray:
    """For each row, the first that has its value. A missing value equals no other."""
    codes, names = pd.factorize(values)
    first = np.empty(len(names) + 1, np.intp)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return np.where(codes < 0, np.arange(len(codes)), first[codes])


def n_shared(codes: list[np.ndarray]) -> int:
    """How many names two `numbered` lists have in common."""
    return len(np.intersect1d(codes[0], codes[1]))
