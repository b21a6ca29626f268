"""Labels as files spell them."""

import re
import unicodedata
import warnings
from collections import Counter

import numpy as np

from xmodal._core.labels import encode_labels

#: How R, spreadsheets, databases and pandas write a missing value.
_MISSING = {"NA", "N/A", "#N/A", "NULL", "NaN", "nan", "<NA>"}
_LIST = re.compile(r"\[.*\]|\{.*\}|\(.*\)|set\(\)", re.DOTALL)
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|(-?\d+)(?:\.0*)?(?=[\s,]|$)|([^\s,][^,]*)""")


def read_labels(values: np.ndarray, n_rows: int | None, origin: str) -> np.ndarray:
    """Class ids or names, a 0/1 matrix, or an array of sets."""
    if values.dtype.kind == "U" and values.ndim == 1:
        names, index = np.unique(values, return_inverse=True)
        values = np.array([unicodedata.normalize("NFC", name) for name in names])[index]
    if values.ndim == 1 and values.dtype.kind in "UO":
        cells = {cell for cell in values.tolist() if isinstance(cell, str)}
        if doubtful := sorted(cells & _MISSING):
            warnings.warn(
                f"{origin} holds {doubtful[0]!r}, which is read as a class. If it marks a missing "
                "label, leave those cells empty instead.",
                stacklevel=2,
            )
        listed = cells and all(map(_LIST.fullmatch, cells))
        values = _from_lists(values, cells) if listed else _as_sets(values, cells)
    _warn_of_near_twins(encode_labels(values, n_rows, origin).names, origin)
    if values.ndim == 2:
        return np.ascontiguousarray(values == 1).view(np.uint8)
    return values.astype(np.int64) if values.dtype.kind in "biu" else values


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


def _as_sets(values: np.ndarray, cells: set[str]) -> np.ndarray:
    """Cells such as "sky;water" as sets, where their pieces recur in other cells."""
    pieces = {cell: {p.strip() for p in re.split("[;|,]", cell)} - {""} for cell in cells}
    uses = Counter(piece for found in pieces.values() for piece in found)
    if not any(len(found) > 1 and uses[piece] > 1 for found in pieces.values() for piece in found):
        return values
    # In names such as "tench, fish" most pieces belong to one name, and none stands alone.
    if not cells & uses.keys() and 2 * sum(count == 1 for count in uses.values()) > len(uses):
        return values
    return np.array([set(pieces.get(cell, ())) for cell in values.tolist()])


def _from_lists(values: np.ndarray, cells: set[str]) -> np.ndarray:
    """Cells such as "['sky', 'water']" or "[0 1 1]", as pandas writes lists, sets and arrays."""

    def items(cell: str) -> list[str | int]:
        inner = re.sub(r"np\.\w+\((.*?)\)", r"\1", "" if cell == "set()" else cell[1:-1])
        found = _ITEM.findall(inner)
        return [int(number) if number else a or b or bare.strip() for a, b, number, bare in found]

    lists = {cell: items(cell) for cell in cells}
    rows = [lists.get(cell, []) for cell in values.tolist()]
    is_binary = {item for row in lists.values() for item in row} <= {-1, 0, 1}
    if is_binary and len({len(row) for row in rows}) == 1 and len(rows[0]) > 1:
        return np.array(rows)
    return np.array([set(row) for row in rows])
