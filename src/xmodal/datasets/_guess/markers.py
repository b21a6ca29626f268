"""The rows of each part, from the words, masks or lists with which a file marks them."""

import numpy as np

from xmodal.datasets._formats.variables import Variable, listing, warn
from xmodal.datasets._guess.names import PARTS, part_named, role_of
from xmodal.datasets._guess.pairing import look_up

_KEYS = (*PARTS, "validation")


def marks_photos(markers: dict[str, Variable], n_photos: int, n_rows: int) -> bool:
    """Whether the markers are of the photos, and not of their captions."""
    vectors = [marker.value for marker in markers.values()]
    if all(len(values) == n_photos for values in vectors):
        return True
    return all(v.dtype.kind in "iu" and len(v) < n_rows and v.max() <= n_photos for v in vectors)


def rows_by_id(markers: dict[str, Variable], ids: np.ndarray | None) -> dict | None:
    """The rows of each part, if the markers are lists of ids."""
    are_ids = all(not m.numeric or role_of(m.name) == "ids" for m in markers.values())
    if (
        ids is None
        or "all" in markers
        or not are_ids
        or any(len(m.shape) != 1 for m in markers.values())
    ):
        return None
    rows = {}
    for key, marker in markers.items():
        if (places := look_up(marker.value, ids)) is None:
            raise ValueError(f"{marker} lists some ids twice.")
        if len(unknown := np.setdiff1d(np.arange(marker.size), places)):
            raise ValueError(
                f"{marker} holds {str(marker.value[unknown[0]])!r}, which is no row's id."
            )
        rows[key] = np.flatnonzero(places >= 0)
    return _checked(_with_rest(rows, len(ids)), listing(markers.values()))


def _with_rest(rows: dict[str, np.ndarray], n_rows: int) -> dict[str, np.ndarray]:
    if len(rows) > 1:
        return rows
    rest = np.setdiff1d(np.arange(n_rows), next(iter(rows.values())))
    return rows | {"train" if "test" in rows else "test": rest}


def marked_rows(markers: dict[str, Variable], n_rows: int, trusted: bool) -> dict[str, np.ndarray]:
    """The row numbers of each part, from words, masks or lists of rows."""
    what = listing(markers.values())
    vectors = {key: variable.value for key, variable in markers.items()}
    if any(values.ndim != 1 for values in vectors.values()):
        raise ValueError(f"The split {what} must be a vector.")
    whole = vectors.get("all")
    if whole is not None and whole.dtype.kind in "UO" and len(whole) == n_rows:
        return _by_words(whole, what)
    if whole is not None and not trusted:
        advice = "Name it with split= if 1 marks them, or pass split=False."
        raise ValueError(f"{what} does not say which rows are for training. {advice}")
    return _by_numbers(vectors if whole is None else {"train": whole}, n_rows, what)


def _by_words(values: np.ndarray, what: str) -> dict[str, np.ndarray]:
    words, index = np.unique([str(word or "") for word in values.tolist()], return_inverse=True)
    if words.tolist() == [""]:
        raise ValueError(f"{what} is empty. Pass split=False.")
    if words[0] == "":
        warn(
            f"{what} is empty in {np.count_nonzero(index == 0):,} of its rows, which are left out."
        )
    if unknown := [word for word in words.tolist() if word and not part_named(word)]:
        raise ValueError(f"{what} holds {unknown[0]!r}, where train or test is expected.")
    named = np.array([part_named(word) for word in words])[index]
    rows = {key: np.flatnonzero(named == key) for key in _KEYS if key in named}
    return rows or {"all": np.flatnonzero(words[index] != "")}


def _by_numbers(vectors: dict[str, np.ndarray], n_rows: int, what: str) -> dict[str, np.ndarray]:
    if all(len(v) == n_rows and np.isin(v, (0, 1)).all() for v in vectors.values()):
        rows = {key: np.flatnonzero(values) for key, values in vectors.items()}
    else:
        rows = _row_numbers(vectors, n_rows, what)
    return _checked(_with_rest(rows, n_rows), what)


def _checked(rows: dict[str, np.ndarray], what: str) -> dict[str, np.ndarray]:
    rows = {key: rows[key] for key in _KEYS if key in rows and len(rows[key])}
    if len(rows) < 2:
        raise ValueError(f"{what} leaves no training or no test rows. Pass split=False.")
    if len(np.intersect1d(rows.get("train", []), rows.get("test", []))):
        raise ValueError(f"{what} puts some rows in both the training and the test set.")
    return rows


def _row_numbers(vectors: dict[str, np.ndarray], n_rows: int, what: str) -> dict[str, np.ndarray]:
    starts = []
    if all(v.dtype.kind in "iu" and len(np.unique(v)) == len(v) > 0 for v in vectors.values()):
        numbers = np.concatenate(list(vectors.values()))
        starts = [s for s in (0, 1) if s <= numbers.min() and numbers.max() < n_rows + s]
    if len(starts) != 1:
        raise ValueError(
            f"{what} is neither a mask of the {n_rows:,} rows nor row numbers that clearly count "
            "from 0 or from 1. Give a mask as split=, or pass split=False."
        )
    return {key: values.astype(np.intp) - starts[0] for key, values in vectors.items()}
