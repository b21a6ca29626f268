"""Delimited text, such as CSV, in which cells may be quoted."""

import csv
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

#: Where two fit equally well, the earlier is the likelier: commas also stand in numbers and prose.
SEPARATORS = ("\t", ";", ",", "|")
Swallows = Callable[[Sequence[str], str, int], bool]


class TextRecord(NamedTuple):
    """A row of cells, and the line or row of the file on which it starts, counting from 1."""

    line: int
    cells: list[Any]


def separator_of(line: str) -> str:
    """The commonest separator outside quotes in a line, which should be the header."""
    return max(SEPARATORS, key=re.sub(r'"[^"]*"', "", line).count)


def cells_of(line: str, separator: str) -> list[str]:
    """The cells of one line, without blanks around them or empty ones at the end."""
    if '"' in line:
        try:
            cells = next(csv.reader([line.rstrip()], delimiter=separator, skipinitialspace=True))
        except csv.Error:  # one very long cell: this is not the line's separator
            cells = [line]
    else:
        cells = line.split(None if separator == " " else separator)
    cells = list(map(str.strip, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def records(
    path: Path,
    lines: Sequence[str],
    separator: str,
    first: int = 0,
    *,
    quoted: bool | None = None,
    swallows: Swallows | None = None,
) -> list[TextRecord]:
    """The rows of `lines` from the one at `first`, as typed. They may differ in length.

    Text separated by tabs or bars is often written with no quoting at all. So unless `quoted` says
    which it is, such text is read with its quotes as plain characters if they are unbalanced.
    `swallows` stands in for `swallows_rows`, where the caller knows better what starts a row.
    """
    if quoted is not False:
        try:
            return _quoted_records(path, lines, separator, first, swallows or swallows_rows)
        except ValueError:
            if quoted or separator in ",;":
                raise
    numbered = enumerate(lines[first:], first + 1)
    return [TextRecord(number, line.split(separator)) for number, line in numbered if line]


def _quoted_records(
    path: Path, lines: Sequence[str], separator: str, first: int, swallows: Swallows
) -> list[TextRecord]:
    text = (line.rstrip(" ") + "\n" for line in lines[first:])
    reader = csv.reader(text, delimiter=separator, strict=True, skipinitialspace=separator != "|")
    found, start = [], first
    try:
        for cells in reader:
            stop = first + reader.line_num
            if stop > start + 1 and swallows(lines[start:stop], separator, len(cells)):
                raise csv.Error("a quote opens a cell that takes in the next rows")
            if cells:
                found.append(TextRecord(start + 1, cells))
            start = stop
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {start + 1}: {error}. A cell that starts with a quote must end with "
            "one, and have those inside it doubled."
        ) from None
    return found


def swallows_rows(lines: Sequence[str], separator: str, width: int) -> bool:
    """Whether the lines of one quoted record are rows of their own, joined by a stray quote.

    Each then has a full row of cells. Prose has commas too, so between those the lines must also
    start alike: with as many words, and the same suffix or else both with a digit.
    """
    rows = [line.split(separator) for line in lines if line.strip()]
    if width < 2 or any(len(row) < width for row in rows):
        return False
    return separator not in ",;" or len({_shape(row[0]) for row in rows}) == 1


def _shape(cell: str) -> tuple[int, bool, bool]:
    cell = cell.strip(' "')
    has_suffix = PurePosixPath(cell).suffix[1:].isalpha()
    return len(cell.split()), has_suffix, not has_suffix and any(map(str.isdigit, cell))
