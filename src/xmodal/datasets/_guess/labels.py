"""Labels as files spell them."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from xmodal._core.labels import encode_labels

#: How R, spreadsheets, databases and pandas write a missing value.
_MISSING = {"NA", "N/A", "#N/A", "NULL", "NaN", "nan", "<NA>"}
_LIST = re.compile(r"\[.*\]|\{.*\}|\(.*\)|set\(\)", re.DOTALL)
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|(-?\d+)(?:\.0*)?(?=[\s,]|$)|([^\s,][^,]*)""")


def read_labels(
    values: np.ndarray, n_rows: int | None, origin: str, parts: Iterable[Any] = ()
) -> np.ndarray:
    """Class ids or names, a 0/1 matrix, or an array of sets.

    The labels of all the `parts` decide together whether text is names or sets.
    """
    if values.dtype.kind == "U" and values.ndim == 1:
        names, index = np.unique(values, return_inverse=True)
        values = np.array([unicodedata.normalize("NFC", name) for name in names])[index]
    if values.ndim == 1 and values.dtype.kind in "UO":
        cells = _texts(values)
        if doubtful := sorted(cells & _MISSING):
            warnings.warn(
                f"{origin} holds {doubtful[0]!r}, which is read as a class. If it marks a missing "
                "label, leave those cells empty instead.",
                stacklevel=2,
            )
        listed = cells and all(map(_LIST.fullmatch, cells))
        together = cells.union(*map(_texts, parts))
        values = _from_lists(values, cells) if listed else _as_sets(values, together, origin)
    _warn_of_near_twins(encode_labels(values, n_rows, origin).names, origin)
    if values.ndim == 2:
        return np.ascontiguousarray(values == 1).view(np.uint8)
    return values.astype(np.int64) if values.dtype.kind in "biu" else values


def _texts(values: Any) -> set[str]:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "UO":
        return set()
    return {cell for cell in values.ravel().tolist() if isinstance(cell, str)}


def _warn_of_near_twins(names: np.ndarray, origin: str) -> None:
    """Names such as "sky", "Sky" and "sky." are different classes, which is seldom meant."""
    seen: dict[str, str] = {}
    for name in names.tolist() if names.dtype.kind == "U" else ():
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if seen.setdefault(plain, name) != name:
            warnings.warn(
                f"{origin} holds both {seen[plain]!r} and {name!r}, which are read as two classes.",
                stacklevel=2,
            )
            return


def _as_sets(values: np.ndarray, cells: set[str], origin: str) -> np.ndarray:
    """Cells such as "sky;water" or "sky water" as sets, unless they look like names of classes."""
    if not (pieces := _between_marks(cells) or _between_spaces(cells, origin)):
        return values
    are_ids = all(re.fullmatch(r"0|[1-9][0-9]{0,17}", p) for p in set().union(*pieces.values()))
    kind = int if are_ids else str
    return np.array([set(map(kind, pieces.get(cell, ()))) for cell in values.tolist()])


def _between_marks(cells: set[str]) -> dict[str, set[str]] | None:
    """The pieces of each cell, if some recur in other cells."""
    pieces = {cell: {p.strip() for p in re.split("[;|,]", cell)} - {""} for cell in cells}
    uses = Counter(piece for found in pieces.values() for piece in found)
    if not any(len(found) > 1 and uses[piece] > 1 for found in pieces.values() for piece in found):
        return None
    # In names such as "tench, fish" most pieces belong to one name, and none stands alone.
    if not cells & uses.keys() and 2 * sum(count == 1 for count in uses.values()) > len(uses):
        return None
    return pieces


def _between_spaces(cells: set[str], origin: str) -> dict[str, set[str]] | None:
    """The words of each cell, if they are class ids or mostly fill a cell on their own too."""
    words = {cell: set(cell.split()) for cell in cells}
    phrases = sorted(cell for cell in cells if len(words[cell]) > 1)
    if not phrases:
        return None
    used = [word for phrase in phrases for word in words[phrase]]
    mostly_alone = 4 * sum(word in cells for word in used) > 3 * len(used)
    if all(map(str.isdecimal, used)) or (mostly_alone and len(phrases) > 2):
        return words
    if mostly_alone or sum(map(len, words.values())) >= 2 * len(set().union(*words.values())):
        warnings.warn(
            f"{origin} holds {phrases[0]!r}, which is read as one class. If each word is a label, "
            "put semicolons between them.",
            stacklevel=2,
        )
    return None


def _from_lists(values: np.ndarray, cells: set[str]) -> np.ndarray:
    """Cells such as "['sky', 'water']" or "[0 1 1]", as pandas writes lists, sets and arrays."""

    def items(cell: str) -> list[str | int]:
        inner = re.sub(r"np\.\w+\((.*?)\)", r"\1", "" if cell == "set()" else cell[1:-1])
        found = _ITEM.findall(inner)
        return [int(number) if number else a or b or bare.strip() for a, b, number, bare in found]

    lists = {cell: items(cell) for cell in cells}
    return from_rows([lists.get(cell, []) for cell in values.tolist()])


def from_rows(rows: list[list[Any]]) -> np.ndarray:
    """A list for each item, as a matrix if they are its indicators, and otherwise as sets."""
    is_binary = {item for row in rows for item in row} <= {-1, 0, 1}
    if is_binary and len({len(row) for row in rows}) == 1 and len(rows[0]) > 1:
        return np.array(rows)
    return np.array([set(row) for row in rows])
