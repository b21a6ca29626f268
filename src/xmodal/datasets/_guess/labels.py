"""Labels as files spell them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xmodal._core.labels import encode_labels
from xmodal.datasets._formats.variables import Variable, plain, warn

#: How R, spreadsheets, databases and pandas write a missing value.
_MISSING = {"NA", "N/A", "#N/A", "NULL", "NaN", "nan", "<NA>"}
_LIST = re.compile(r"\[.*\]|\{.*\}|\(.*\)|set\(\)", re.DOTALL)
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|(-?\d+)(?:\.0*)?(?=[\s,]|$)|([^\s,][^,]*)""")


def read_labels(values: np.ndarray, origin: str, parts: Sequence[Variable]) -> np.ndarray:
    """Class ids or names, a 0/1 matrix, or an array of sets.

    The labels of all the `parts` decide together whether they are numbers, names or sets.
    """
    together: set[str] = set().union(*(_texts(part.value) for part in parts))
    if digits := any(part.digits for part in parts):
        numbers = (np.unique(part.array()) for part in parts if part.numeric)
        together |= {f"{number:.0f}" for found in numbers for number in found[found == found]}
    values = _of_one_kind(_with_gaps(values), together, digits)
    if values.dtype.kind == "U" and values.ndim == 1:
        names, index = np.unique(values, return_inverse=True)
        values = np.array([unicodedata.normalize("NFC", name) for name in names])[index]
    if values.ndim == 1 and (cells := _texts(values)):
        if doubtful := sorted(cells & _MISSING):
            warn(
                f"{origin} holds {doubtful[0]!r}, which is read as a class. If it marks a missing "
                "label, leave those cells empty instead."
            )
        listed = all(map(_LIST.fullmatch, cells))
        values = (
            _from_lists(values, cells) if listed else _as_sets(values, cells | together, origin)
        )
    _warn_of_near_twins(encode_labels(values, None, origin).names, origin)
    if values.ndim == 2:
        return np.ascontiguousarray(values == 1).view(np.uint8)
    return values.astype(np.int64) if values.dtype.kind in "biu" else values


def listed_labels(variable: Variable) -> Variable:
    """A variable that holds a list in each row, as labels."""
    if variable.lists is None:
        return variable
    values = variable.value
    if (
        variable.numeric
        and not variable.problem
        and (variable.is_vector or np.abs(values).max(initial=0) <= 1)
    ):
        return variable
    values = from_rows([[x for x in row or () if x is not None] for row in variable.lists()])
    return replace(variable, value=values, problem=None, lists=None, sources=[variable])


def _with_gaps(values: np.ndarray) -> np.ndarray:
    """NaN and the empty string are how arrays say that a row has no label."""
    if values.ndim != 1 or values.dtype.kind not in "fU":
        return values
    gaps = np.isnan(values) if values.dtype.kind == "f" else values == ""
    if not gaps.any():
        return values
    filled = np.full(len(values), None)
    filled[~gaps] = plain(values[~gaps])
    return filled


def _of_one_kind(values: np.ndarray, texts: set[str], digits: bool) -> np.ndarray:
    """01 and 02 are numbers, unless 1 is a class too. If some part has names, all have."""
    if values.ndim != 1 or not texts:
        return values
    as_numbers = digits and all(map(str.isdecimal, texts))
    as_numbers = as_numbers and len(set(map(int, texts))) == len(texts)
    kind, other = (int, str) if as_numbers else (str, int)
    if not isinstance(
        next((cell for cell in values if cell is not None), None), other | np.integer
    ):
        return values
    cells = [None if cell is None else kind(cell) for cell in values.tolist()]
    return np.array(cells, object if None in cells else None)


def _texts(values: Any) -> set[str]:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "UO":
        return set()
    return {cell for cell in values.ravel().tolist() if isinstance(cell, str) and cell}


def _warn_of_near_twins(names: np.ndarray, origin: str) -> None:
    """Names such as "sky", "Sky" and "sky." are different classes, which is seldom meant."""
    seen: dict[str, str] = {}
    for name in names.tolist() if names.dtype.kind == "U" else ():
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if seen.setdefault(plain, name) != name:
            warn(
                f"{origin} holds both {seen[plain]!r} and {name!r}, which are read as two classes."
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
        warn(
            f"{origin} holds {phrases[0]!r}, which is read as one class. If each word is a label, "
            "put semicolons between them."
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
    widths = {len(row) for row in rows}
    if any(len(set(row)) < len(row) for row in rows):  # no set; so an empty list is a gap
        widths.discard(0)
    if is_binary and len(widths) == 1 and (width := widths.pop()) > 1:
        absent = min(min(row, default=0) for row in rows)
        return np.array([row or [min(absent, 0)] * width for row in rows])
    return np.array([set(row) for row in rows])
