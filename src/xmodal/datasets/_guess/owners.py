"""The photo of each caption, from a vector of ids or of row numbers."""

import numpy as np
import pandas as pd

from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Variable, warn
from xmodal.datasets._guess.names import role_of
from xmodal.datasets._guess.pairing import look_up, values_of

#: Each caption's photo, and the ids that told it.
Found = tuple[np.ndarray, list[Variable]] | None


def by_name(vector: Variable, keys: list[Variable], photos: Variable, request: Request) -> Found:
    """The values as the photos' ids."""
    values, misses = values_of(vector), []
    starts = (
        possible_starts(values, photos.shape[0]) if _holds_rows(vector) and not request.ids else []
    )
    for key in keys:
        places = look_up(values_of(key), values) if key.numeric or not starts else None
        if places is None and not starts:
            _refuse_repeated(vector, key)
        elif places is not None and (places < 0).any():
            misses.append((key, places))
        elif places is not None:
            if starts and not any(np.array_equal(places, values - start) for start in starts):
                raise ValueError(
                    f"{vector} could hold row numbers of {photos.origin}, or the ids in "
                    f"{key.origin}. Pass owner='{vector.name}@{starts[0]}' or ids={key.name!r}."
                )
            return places, [key]
    for key, places in () if _holds_rows(vector) else misses:
        _refuse_unknown(vector, key, places)
    return None


def by_number(vector: Variable, photos: Variable, is_firm: bool) -> Found:
    """The values as row numbers; or, if they are ids that the photos lack, as runs in order."""
    values, n_photos = values_of(vector), photos.shape[0]
    starts, runs = possible_starts(values, n_photos), np.cumsum(np.r_[0, values[1:] != values[:-1]])
    is_whole = len(pd.unique(values)) == n_photos
    holds_rows = _holds_rows(vector)
    if is_whole and runs[-1] + 1 == n_photos and not (starts or holds_rows):
        return runs, []
    if not vector.numeric and is_firm:
        raise ValueError(f"{vector} names items, but {photos} has no ids to match: give it some.")
    if not (is_firm or holds_rows or (starts and is_whole)):
        return None
    if len(starts) == 2:
        doubt = f"{vector} holds neither 0 nor {n_photos:,}, so it may count from 0 or from 1."
        advice = f"Pass owner='{vector.name}@0' or owner='{vector.name}@1'."
        if not vector.file or vector.file.suffix.lower() not in (".npz", ".npy"):
            raise ValueError(f"{doubt} {advice}")
        warn(f"{doubt} It is taken to count from 0, as NumPy does. {advice}")
    return row_numbers(vector, photos, starts[0] if starts else 0), []


def row_numbers(vector: Variable, photos: Variable, start: int) -> np.ndarray:
    values, last = values_of(vector), photos.shape[0] - 1 + start
    if not vector.numeric:
        raise ValueError(f"{vector} does not hold row numbers.")
    for wrong, cause in (
        (values != np.round(values), "not a whole number"),
        (values < 0, "negative"),
        ((values < start) | (values > last), f"out of range: {photos} has rows {start} to {last}"),
    ):
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(
                f"Row {row + 1:,} of {vector.origin} is {values[row]}, which is {cause}."
            )
    return values.astype(np.intp) - start


def possible_starts(values: np.ndarray, n_photos: int) -> list[int]:
    """From what the values may count, if they are row numbers."""
    if values.dtype.kind not in "iu":
        return []
    return [start for start in (0, 1) if start <= values.min() and values.max() < n_photos + start]


def _holds_rows(vector: Variable) -> bool:
    """Whether numbers are named as row numbers."""
    return vector.numeric and role_of(vector.name) in ("owner", "rows")


def _refuse_unknown(vector: Variable, key: Variable, places: np.ndarray) -> None:
    """Numbers that match no name at all may still be row numbers."""
    are_names = (places >= 0).any() or key.numeric or not vector.numeric
    if are_names and key.naming not in ("index", "text"):
        row = int(places.argmin())
        name = str(values_of(vector)[row])
        raise ValueError(
            f"Row {row + 1:,} of {vector.origin} holds {name!r}, which is not in {key.origin}."
        )


def _refuse_repeated(vector: Variable, key: Variable) -> None:
    """Ids that the captions refer to must each name one photo."""
    names = pd.Index(values_of(key))
    twice = names[names.duplicated()]
    is_few = 0 < 2 * len(twice) < len(names) < vector.size
    if is_few and pd.Index(values_of(vector)).isin(names).all():
        raise ValueError(
            f"{vector.origin} refers to {key.origin}, which holds {str(twice[0])!r} twice."
        )
