"""The separator, title and header of a table in a text file."""

import re
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from xmodal._tables.delimited import SEPARATORS
from xmodal._tables.text import suffix_of
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._formats.text import Dialect, cells_of, first_lines, headings
from xmodal.datasets._infer.names import DRESSED_NUMBER, column_role, holds_labels
from xmodal.datasets._request import Request

_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|nan)|true|false", re.I)
_CLASS_IDS = re.compile(r'[\s"]*(0|[1-9]\d{0,8})([\s,;|"]+(0|[1-9]\d{0,8}))*[\s,;"]*')


class Line(NamedTuple):
    number: int
    cells: list[str]
    n_separators: int


def infer_dialect(request: Request, file: str, path: Path, **given: Any) -> Dialect:
    """The fields that neither the layout nor `given` has are inferred."""
    given = request.layout.get("tables", {}).get(file, {}) | given
    sample = first_lines(path, request.encoding, given.get("header") or given.get("start", 1))
    is_labels = holds_labels(Path(file), request)
    if (separator := given.get("separator")) is None:
        is_lists, texts = is_labels and _lists_classes([*sample.values()]), [*sample.values()]
        separator = "" if is_lists else _separator(texts, suffix_of(path) in (".csv", ".tsv"))
    mark, header = separator.strip(" ") or "\0", given.get("header", 0)
    lines = [Line(n, cells_of(text, separator), text.count(mark)) for n, text in sample.items()]
    if not given.keys() & {"header", "start"}:
        titles, lines = lines[: (n_titles := _count_titles(lines))], lines[n_titles:]
        header = lines[0].number if _is_header(*(line.cells for line in lines)) else 0
        _refuse_units(titles, lines[0], lines[1:] if header else [], separator)
    body = [line for line in lines if line.number >= max(header + 1, given.get("start", 0))]
    if not body or header not in (0, *sample):
        raise ValueError("it has a header and no rows" if not body else f"line {header} is empty")
    names = headings(sample[header], [line.cells for line in body], separator) if header else []
    typed, decimal = _typed_columns(names, body, request, is_labels), _decimal_mark(separator, body)
    return Dialect(separator, decimal, header, body[0].number, typed)._replace(**given)


def with_header(contents: Contents, file: str, request: Request) -> Dialect | None:
    """The dialect in which the first row is a header, if only the other files can tell."""
    dialect, path = contents.dialects.get(file), contents.path / file
    is_open = path.is_file() and file not in request.layout.get("tables", ())
    if not (dialect and is_open) or dialect.header:
        return None
    lines = first_lines(path, request.encoding, dialect.start).values()
    if _is_header(*(cells_of(line, dialect.separator) for line in lines)) is not None:
        return None
    return infer_dialect(request, file, path, header=dialect.start, separator=dialect.separator)


def _lists_classes(lines: list[str]) -> bool:
    """A file of labels with a few class ids on each line, and not equally many, holds sets."""
    lines = lines[column_role(lines[0].strip(' ",;\t\n')) == "labels" :]
    rows = [re.findall(r"\d+", line) for line in lines]
    if not all(map(_CLASS_IDS.fullmatch, lines)) or len(set(map(len, rows))) < 2:
        return False
    are_ids = len({row[0] for row in rows}) == len(rows) > 8  # with or without a label after them
    return not are_ids and all(len(set(row)) == len(row) for row in rows)


def _refuse_units(titles: list[Line], header: Line, body: list[Line], separator: str) -> None:
    """A line of units stands between the header and the numbers, and may pass for either."""
    line = None
    if body and titles and len(above := titles[-1].cells) >= len(header.cells) > 1:
        more_roles = _count_roles(above) > _count_roles(header.cells)
        more_names = len(set(above)) == len(above) > len(set(header.cells))
        is_prose = separator == " " and 2 * sum(c[-1:].isdigit() for c in above) < len(above)
        line = header if (more_roles or more_names) and not is_prose else None
    if len(body) > 1 and not any(map(_is_number, body[0].cells)):
        below = zip(body[0].cells, body[1].cells, body[-1].cells, strict=False)
        n_units = sum(_is_word(cell) and all(map(_is_number, rest)) for cell, *rest in below)
        line = body[0] if n_units > 1 else line
    corners = [bool(row.cells and row.cells[0]) for row in (header, *body)]
    if len(body) > 1 and corners == [False, False] + [True] * (len(body) - 1):
        line = body[0]
    if line:
        raise ValueError(
            f"line {line.number} holds no numbers, like units or the second of two header rows: "
            'remove it, or give the lines "header" and "start" in a layout'
        )


def _count_roles(cells: list[str]) -> int:
    return sum(bool(cell and column_role(cell)) for cell in cells)


def _typed_columns(names: list[str], body: list[Line], request: Request, labels: bool) -> list[int]:
    """The columns that may be classes or ids, where 01 is not 1 and 1.10 is not 1.1."""
    asked = {atom.rpartition("/")[2] for atom in request.atoms("labels", "ids", "owner")}
    named = {i for i, name in enumerate(names) if name in asked or (name and column_role(name))}
    for i in (0, (width := len(names or body[0].cells)) - 1):
        cells = [line.cells[i] for line in body if 0 <= i < len(line.cells)]
        is_padded = any(re.match(r"0\d", cell) for cell in cells) or (labels and width <= 2)
        named |= {i} if is_padded and all(cell.isdecimal() or not cell for cell in cells) else set()
    truths = {i for i, cell in enumerate(body[0].cells) if cell.lower() in ("true", "false")}
    return [i + 1 for i in sorted(named - truths)]


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _separator(lines: list[str], delimited: bool) -> str:
    """The one that cuts the most lines into equally many cells. Blanks are the last resort."""
    for choices in ([s for s in SEPARATORS if any(s in line for line in lines)], [" "]):
        scores = {
            s: _count_even([cells_of(line, s) for line in lines], s, delimited) for s in choices
        }
        if any(scores.values()):
            return max(scores, key=scores.__getitem__)
    return ""


def _count_even(rows: list[list[str]], separator: str, delimited: bool) -> int:
    """How many rows have the commonest width; 0 if they do not look like a table."""
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width == len(rows[-1])))
    numbers = max(sum(map(_is_number, row)) for row in rows[-3:])
    if separator == " ":
        plausible = numbers > (width / 2 if delimited else 0)
    else:
        headed = any(len(row) > 1 and all(map(column_role, row)) for row in rows[:5])
        plausible = bool(numbers) or len(widths) == 1 or headed
        if headed:
            width = max(width, 2)
    return widths[width] if plausible and width > 1 else 0


def _count_titles(lines: list[Line]) -> int:
    """How many lines of prose stand above the table."""
    width = Counter(len(line.cells) for line in reversed(lines)).most_common(1)[0][0]
    for count, (line, following) in enumerate(pairwise(lines)):
        cells = line.cells
        if cells and (not cells[0] or _is_number(cells[0])):
            return count
        if width == 1:
            below = following.cells[0] if following.cells else ""
            title = column_role(below) and not any(map(column_role, cells))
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


def _is_header(first: list[str], *rows: list[str]) -> bool | None:
    """Whether the first row names the columns; None if only the other files can tell."""
    numbers = list(filter(_is_number, first))
    if not rows or (len(rows[-1]) == len(first) + 1 and not numbers):
        return not numbers and (len(first) > 1 or bool(rows))
    below = [[row[i] for row in rows if i < len(row)] for i in range(len(first))]
    n_named = sum(islice(filter(None, map(_names_numbers, first, below)), len(numbers) + 1))
    if n_named > len(numbers) or any(map(_names_a_role, first, below)):
        return True
    if not numbers:
        return None if first[0] not in below[0] else False
    # An empty corner above an index, and distinct whole numbers beside it.
    is_corner = not first[0] and all(below[0]) and len(set(first)) == len(first)
    if is_corner and all(map(str.isdecimal, numbers)):
        return True
    run, second = _even_run(numbers), list(filter(_is_number, rows[0]))
    is_apart = n_named or not all(map(str.isdecimal, second))
    fewest = 4 if _value(numbers[0]) else 2 if is_apart else 3
    return (run >= fewest and _even_run(second) < max(fewest, 3)) or (None if run else False)


def _even_run(numbers: list[str]) -> int:
    """How far a row steps up evenly, as column numbers and wavelengths do; 0 unless to its end.

    pandas starts again from 0 for each frame that it has joined.
    """
    steps = [round(b - a, 9) if b else None for a, b in pairwise(map(_value, numbers))]
    is_even = len(set(steps) - {None}) <= 1 and all(step is None or step > 0 for step in steps)
    return [*steps, None].index(None) + 1 if is_even else 0


def _names_a_role(cell: str, column: list[str]) -> bool:
    return len(cell) > 1 and bool(column_role(cell)) and cell not in column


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
