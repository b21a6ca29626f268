"""Finding the separator, the title and the header of a table that is mostly numbers.

`known` tells the headings that the caller gives a meaning to, such as "id".
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import islice, pairwise
from typing import Any, NamedTuple

from xmodal._tables.delimited import SEPARATORS
from xmodal._tables.numeric import Dialect, cells_of

Known = Callable[[str], Any]
#: What a spreadsheet may make of a number: 1,234.5, 12 %, (3), $4, −5.
DRESSED_NUMBER = r"['(]?[-+−–]?[$€£]?\s*[-+]?[\d.,][\d.,'’\s\xa0\u202f]*([eE][-+]?\d+)?[-%)$€£ ]*"
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|nan)|true|false", re.I)


class Line(NamedTuple):
    number: int
    cells: list[str]
    n_separators: int


def sniff(sample: dict[int, str], known: Known, delimited: bool, given: Mapping) -> Dialect:
    """The dialect of some first lines, by their numbers. Fields that are `given` are kept.

    If `delimited`, as a .csv file is, blanks separate cells only where most are numbers.
    """
    if (separator := given.get("separator")) is None:
        separator = _separator(list(sample.values()), delimited, known)
    mark, header = separator.strip(" ") or "\0", given.get("header", 0)
    lines = [Line(n, cells_of(text, separator), text.count(mark)) for n, text in sample.items()]
    if not given.keys() & {"header", "start"}:
        titles, lines = lines[: (n_titles := _count_titles(lines, known))], lines[n_titles:]
        header = lines[0].number if is_header([line.cells for line in lines], known) else 0
        _refuse_units(titles, lines[0], lines[1:] if header else [], separator, known)
    body = [line for line in lines if line.number >= max(header + 1, given.get("start", 0))]
    if not body or header not in (0, *sample):
        raise ValueError("it has a header and no rows" if not body else f"line {header} is empty")
    found = Dialect(separator, _decimal_mark(separator, body), header, body[0].number, [])
    return found._replace(**given)


def _refuse_units(
    titles: list[Line], header: Line, body: list[Line], separator: str, known: Known
) -> None:
    """Refuse a line of units under the header, which could be taken for headings or for data."""
    line = None
    if body and titles and len(above := titles[-1].cells) >= len(header.cells) > 1:
        more_roles = _count_known(above, known) > _count_known(header.cells, known)
        more_names = len(set(above)) == len(above) > len(set(header.cells))
        is_prose = separator == " " and 2 * sum(c[-1:].isdigit() for c in above) < len(above)
        line = header if (more_roles or more_names) and not is_prose else None
    if body and _numbers_groups(header.cells, body[0].cells):
        line = body[0]
    corners = [bool(row.cells and row.cells[0]) for row in (header, *body)]
    if len(body) > 1 and corners == [False, False] + [True] * (len(body) - 1):
        line = body[0]
    if line:
        raise ValueError(
            f"line {line.number} seems to hold units, or the second of two header rows: "
            'remove it, or give the lines "header" and "start" in a layout'
        )


def _numbers_groups(names: list[str], below: list[str]) -> bool:
    """Whether a row numbers the columns under each heading: 0, 1, 0, 1 under img, img, txt, txt."""
    are_groups = 2 * len(set(names)) <= len(names) and all(map(_is_word, names))
    are_apart = len(set(zip(names, below, strict=False))) == len(names)
    return are_groups and are_apart and all(map(str.isdecimal, below))


def _count_known(cells: list[str], known: Known) -> int:
    return sum(bool(cell and known(cell)) for cell in cells)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _separator(lines: list[str], delimited: bool, known: Known) -> str:
    """The one that cuts the most lines into equally many cells. Blanks are the last resort."""
    for choices in ([s for s in SEPARATORS if any(s in line for line in lines)], [" "]):
        scores = {
            s: _count_even([cells_of(line, s) for line in lines], s, delimited, known)
            for s in choices
        }
        if any(scores.values()):
            return max(scores, key=scores.__getitem__)
    return ""


def _count_even(rows: list[list[str]], separator: str, delimited: bool, known: Known) -> int:
    """How many rows have the commonest width; 0 if they do not look like a table."""
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width == len(rows[-1])))
    numbers = max(sum(map(_is_number, row)) for row in rows[-3:])
    if separator == " ":
        plausible = numbers > (width / 2 if delimited else 0)
    else:
        headed = any(len(row) > 1 and all(map(known, row)) for row in rows[:5])
        plausible = bool(numbers) or len(widths) == 1 or headed
        if headed:
            width = max(width, 2)
    return widths[width] if plausible and width > 1 else 0


def _count_titles(lines: list[Line], known: Known) -> int:
    """How many lines of prose stand above the table."""
    width = Counter(len(line.cells) for line in reversed(lines)).most_common(1)[0][0]
    for count, (line, following) in enumerate(pairwise(lines)):
        cells = line.cells
        if cells and (not cells[0] or _is_number(cells[0])):
            return count
        if width == 1:
            below = following.cells[0] if following.cells else ""
            title = known(below) and not any(map(known, cells))
            title = title or (not _is_number(below) and all(map(_is_number, lines[-1].cells)))
        else:
            prose = 2 * sum(map(_is_number, cells)) <= len(cells)
            above_header = len(following.cells) == width and any(map(_is_number, lines[-1].cells))
            above_header &= not any(map(_is_number, following.cells))
            # A header is longer than the rows if their last cells are empty.
            fits = len(cells) in (width - 1, width, max(width, following.n_separators + 1))
            title = len(cells) <= 1 or (prose and (not fits or above_header))
        if not title:
            return count
    return len(lines) - 1


def is_header(lines: list[list[str]], known: Known) -> bool | None:
    """Whether the first row names the columns; None if only other files can tell."""
    first, *rows = lines
    numbers = list(filter(_is_number, first))
    if not rows or (len(rows[-1]) == len(first) + 1 and not numbers):
        return not numbers and (len(first) > 1 or bool(rows))
    below = [[row[i] for row in rows if i < len(row)] for i in range(len(first))]
    n_named = sum(islice(filter(None, map(_names_numbers, first, below)), len(numbers) + 1))
    roles = (
        len(c) > 1 and known(c) and c not in column for c, column in zip(first, below, strict=True)
    )
    if n_named > len(numbers) or any(roles):
        return True
    if not numbers:
        return None if first[0] not in below[0] else False
    return _numbers_columns(first, rows, below[0], n_named > 0)


def _numbers_columns(
    first: list[str], rows: list, index: list[str], has_names: bool
) -> bool | None:
    numbers = list(filter(_is_number, first))
    # An empty corner above an index, and distinct whole numbers beside it.
    is_corner = not first[0] and all(index) and len(set(first)) == len(first)
    if is_corner and all(map(str.isdecimal, numbers)):
        return True
    run, second = _even_run(numbers), list(filter(_is_number, rows[0]))
    is_apart = has_names or not all(map(str.isdecimal, second))
    fewest = 4 if _value(numbers[0]) else 2 if is_apart else 3
    return (run >= fewest and _even_run(second) < max(fewest, 3)) or (None if run else False)


def _even_run(numbers: list[str]) -> int:
    """How far a row steps up evenly, as column numbers and wavelengths do; 0 unless to its end.

    pandas starts again from 0 for each frame that it has joined.
    """
    steps = [round(b - a, 9) if b else None for a, b in pairwise(map(_value, numbers))]
    is_even = len(set(steps) - {None}) <= 1 and all(step is None or step > 0 for step in steps)
    return [*steps, None].index(None) + 1 if is_even else 0


def _names_numbers(cell: str, column: list[str]) -> bool:
    return _is_word(cell) and 2 * sum(map(_is_number, column)) > len(column)


def _is_word(cell: str) -> bool:
    return bool(cell) and not _is_number(cell) and not re.fullmatch(DRESSED_NUMBER, cell)


def _value(number: str) -> float:
    return float({"true": "1", "false": "0"}.get(number.lower(), number.replace(",", ".")))


def _decimal_mark(separator: str, body: list[Line]) -> str:
    """A comma, if some number has one that cannot mark thousands."""
    cells = (cell for line in body for cell in line.cells if "," in cell and _is_number(cell))
    certain = any(not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in cells)
    return "," if certain and separator != "," else "."
