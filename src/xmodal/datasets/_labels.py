"""Parsing labels from the forms in which files store them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xmodal._core.labels import encode_labels
from xmodal._core.on_disk import OnDisk, take_rows
from xmodal.datasets._formats.arrays import Array, plain
from xmodal.datasets._formats.large import factorized

LIST = re.compile(r"\[.*\]|\{.*\}|\(.*\)|set\(\)", re.DOTALL)
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|(-?\d+)(?:\.0*)?(?=[\s,]|$)|([^\s,][^,]*)""")


def read_labels(parts: Sequence[Array], text: Mapping[str, Any]) -> list[np.ndarray]:
    """Class ids or names, a 0/1 matrix, or an array of sets: of one kind for all the parts.

    `text` is a layout's "label_text".
    """
    distinct = list(map(_distinct, parts))
    found = zip(_read([array for array, _ in distinct], text), distinct, strict=True)
    return [values if rows is None else values[rows] for values, (_, rows) in found]


def _distinct(array: Array) -> tuple[Array, np.ndarray | None]:
    """A vector of classes with each one once, and every row's place in that."""
    is_plain = array.is_vector and array.lists is None and array.spelled is None
    if not is_plain or array.values.dtype.kind not in "iuU":
        return array, None
    codes, values = factorized(array.values)
    return replace(array, value=values), codes


def _read(parts: Sequence[Array], text: Mapping[str, Any]) -> list[np.ndarray]:
    found = [_cells(part, text.get("missing", ())) for part in parts]
    typed = [v if p.spelled is None else p.spelled for p, v in zip(parts, found, strict=True)]
    if any(part.spelled is not None for part in parts):  # 01 is 1, unless 1 is a class too
        cells = {str(cell) for values in typed for cell in set(values.tolist()) - {None}}
        is_merged = all(map(str.isdecimal, cells)) and len(set(map(int, cells))) < len(cells)
        found = typed if is_merged else found
    if any(map(texts_in, found)):  # then the numbers of other parts are text too
        rows: Any = [[None if c is None else str(c) for c in values.tolist()] for values in found]
        meanings = _meanings(set().union(*rows) - {None}, text.get("separators", ""))
        found = [_from_text(part, meanings) for part in rows]
    return [_checked(values, part.origin) for part, values in zip(parts, found, strict=True)]


def _checked(values: np.ndarray, origin: str) -> np.ndarray:
    encode_labels(values, None, origin)
    if values.ndim == 2:
        return np.ascontiguousarray(values == 1).view(np.uint8)
    return values.astype(np.int64) if values.dtype.kind in "biu" else values


def label_values(array: Array) -> np.ndarray:
    """The label values. Rows stored as lists become sets, unless they are classes or 0/1."""
    is_matrix = array.numeric and not array.problem
    is_plain = is_matrix and (array.is_vector or np.abs(array.values).max(initial=0) <= 1)
    if array.lists is None or is_plain:
        return array.values
    return _from_rows([[x for x in row or () if x is not None] for row in array.lists()])


def _cells(array: Array, missing: Sequence[str]) -> np.ndarray:
    """The label values, with None where the file has NaN or an empty string."""
    values = label_values(array)
    if values.ndim != 1 or values.dtype.kind not in "fUO":
        return values
    gaps = values != values if values.dtype.kind == "f" else np.isin(values, ["", *missing])
    if not gaps.any():
        return values
    filled = np.full(len(values), None)
    filled[~gaps] = plain(values[~gaps])
    return filled


def texts_in(values: np.ndarray) -> set[str]:
    if values.dtype.kind not in "UO" or values.ndim != 1:
        return set()
    cells = (factorized(values)[1] if values.dtype.kind == "U" else values).tolist()
    return {cell for cell in cells if isinstance(cell, str) and cell}


def _meanings(cells: set[str], separators: str) -> dict[str, Any]:
    """Parse each distinct cell as one class, or as a list or set of labels."""
    names = {cell: unicodedata.normalize("NFC", cell) for cell in cells}
    if all(map(LIST.fullmatch, cells)):
        return {cell: _items(name) for cell, name in names.items()}
    marks = f"[{re.escape(separators)}]" if separators else "(?!)"
    sets = {cell: {p.strip() for p in re.split(marks, name)} - {""} for cell, name in names.items()}
    are_ids = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", p) for p in set().union(*sets.values()))
    kind = int if are_ids else str
    return {cell: set(map(kind, sets[cell])) if separators else kind(names[cell]) for cell in cells}


def _from_text(cells: list[Any], meanings: dict[str, Any]) -> np.ndarray:
    like = next(iter(meanings.values()))
    if isinstance(like, list):
        return _from_rows([meanings.get(cell, []) for cell in cells])
    if isinstance(like, set):
        return np.array([set(meanings.get(cell, ())) for cell in cells])
    return np.array(list(map(meanings.get, cells)), object if None in cells else None)


def _items(cell: str) -> list[str | int]:
    """A cell such as "['sky', 'water']" or "[0 1 1]", as pandas writes lists, sets and arrays."""
    inner = re.sub(r"np\.\w+\((.*?)\)", r"\1", "" if cell == "set()" else cell[1:-1])
    return [int(n) if n else a or b or bare.strip() for a, b, n, bare in _ITEM.findall(inner)]


def _from_rows(rows: list[list[Any]]) -> np.ndarray:
    """A list for each item, as a matrix if they are its indicators, and otherwise as sets."""
    is_binary = {item for row in rows for item in row} <= {-1, 0, 1}
    widths = {len(row) for row in rows}
    if any(
        len(set(row)) < len(row) for row in rows
    ):  # a row repeats a value, so rows are indicators and [] is a gap
        widths.discard(0)
    if is_binary and len(widths) == 1 and (width := widths.pop()) > 1:
        absent = min(min(row, default=0) for row in rows)
        return np.array([row or [min(absent, 0)] * width for row in rows])
    return np.array([set(row) for row in rows])


def labels_at(labels: Any, rows: np.ndarray) -> Any:
    """The labels of some rows. Row −1 has none."""
    if rows.min(initial=0) >= 0:
        return take_rows(labels, rows)
    if isinstance(labels, OnDisk | np.memmap):
        labels = _checked(np.asarray(labels), "The labels")
    if labels.ndim == 2:
        return np.vstack([labels, np.zeros_like(labels[:1])])[rows]
    none: Any = set() if isinstance(labels[0], set) else None
    return np.append(labels.astype(object), np.array([none]))[rows]
