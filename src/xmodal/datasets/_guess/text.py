"""The separator, title and header of a table in a text file."""

import re
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from xmodal._core.memory import require_memory
from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.text import (
    WHITESPACE,
    Dialect,
    Line,
    cells_of,
    first_lines,
    opened,
    read_body,
    text_size,
)
from xmodal.datasets._formats.variables import Content, Variable, reading
from xmodal.datasets._guess.column_roles import column_role, holds_labels
from xmodal.datasets._guess.sheet import DRESSED_NUMBER

#: What each cell takes at the peak of reading.
_CELL_BYTES = 26
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|nan)|true|false", re.I)
_CLASS_IDS = re.compile(r'[\s"]*(0|[1-9]\d{0,8})([\s,;|"]+(0|[1-9]\d{0,8}))*[\s,;"]*')
_COUNT = re.compile(r"(-?\d+([.,]0*)?|\d\.\d+e\+\d+)?")
_ONE_COLUMN = "\x1f"


def read_text(path: Path, request: Request, *, has_header: bool = False) -> Content:
    """Read a table. `has_header` settles a first row that could be either names or values."""
    with reading(path, "a table of text"):
        sample = first_lines(path, request.encoding)
        if holds_labels(path, request) and (sets := _class_lists(path, request.encoding, sample)):
            return sets
        separator, lines = _split(
            sample, bool({".csv", ".tsv"} & set(map(str.lower, path.suffixes[-2:])))
        )
        density = sum(len(line.cells) for line in lines) / sum(len(line) for _, line in sample)
        size = _CELL_BYTES * density * text_size(path)
        require_memory(size, "It", "Convert it to .npy, which stays on disk")
        n_titles = _count_titles(lines)
        first, *rest = lines[n_titles:]
        rows = [line.cells for line in rest]
        verdict = has_header or _is_header(first.cells, rows)
        names, body = (_headings(first.cells, rows), rest) if verdict else ([], [first, *rest])
        _refuse_units(lines[:n_titles], first, body if verdict else [], separator)
        ids = _id_columns(names, body)
        watched = [i for i in _class_columns(path, request, names, body) if i not in ids]
        decimal = _decimal_mark(separator, body)
        table = read_body(
            path, Dialect(request.encoding, separator, decimal, names, ids, watched), body
        )
    table.notes = [f"{path.name}: line {line.number} is a title" for line in lines[:n_titles]]
    if names and all(map(_is_number, names)):
        table.notes.append(f"{path.name}: line {first.number} is a header of column numbers")
    if table.gaps:
        table.notes.append(
            f"{path.name}: rows with no value in them are skipped ({len(table.gaps):,})"
        )
    table.doubtful = verdict is None
    return table


def _class_lists(path: Path, encoding: str | None, sample: list[tuple[int, str]]) -> list[Variable]:
    """A file of labels with a few class ids on each line, and not equally many, holds sets."""
    top = sample[0][0] if column_role(sample[0][1].strip(' ",;\t\n')) == "labels" else 0
    if not all(_CLASS_IDS.fullmatch(line) for number, line in sample if number > top):
        return []
    if re.search(r"[01]\D+[01]\D+[01]", sample[-1][1]) and not re.search("[2-9]", sample[-1][1]):
        return []  # indicators
    require_memory(100 * text_size(path), "It")
    with opened(path, encoding) as file:
        lines = [
            line.lstrip("\ufeff") for line in islice(file, top, None) if line.strip(' \t\n,;"')
        ]
    distinct = {line: re.findall(r"\d+", line) for line in set(lines)}
    if len(set(map(len, distinct.values()))) < 2 or not all(map(_CLASS_IDS.fullmatch, distinct)):
        return []
    if len({row[0] for row in distinct.values()}) == len(lines) > 8:
        return []  # ids, with or without a label after them
    if any(len(set(row)) < len(row) for row in distinct.values()):
        return []
    sets = np.array([set(map(int, distinct[line])) for line in lines])
    return [Variable("", sets, path.name, line_by_line=True)]


def _refuse_units(titles: list[Line], header: Line, body: list[Line], separator: str) -> None:
    """A line of units stands between the header and the numbers, and may pass for either."""
    line = None
    if body and titles and len(above := titles[-1].cells) >= len(header.cells) > 1:
        more_roles = _count_roles(above) > _count_roles(header.cells)
        more_names = len(set(above)) == len(above) > len(set(header.cells))
        is_prose = separator == WHITESPACE and 2 * sum(c[-1:].isdigit() for c in above) < len(above)
        line = header if (more_roles or more_names) and not is_prose else None
    if len(body) > 1 and not any(map(_is_number, body[0].cells)):
        below = zip(body[0].cells, body[1].cells, body[-1].cells, strict=False)
        n_units = sum(_is_word(cell) and all(map(_is_number, rest)) for cell, *rest in below)
        line = body[0] if n_units > 1 else line
    if line:
        raise ValueError(
            f"line {line.number} holds no numbers, like units or a second header: remove it"
        )


def _count_roles(cells: list[str]) -> int:
    return sum(bool(cell and column_role(cell)) for cell in cells)


def _class_columns(path: Path, request: Request, names: list[str], body: list[Line]) -> list[int]:
    """The columns of whole numbers that may be classes or ids, where 01 is not 1."""
    width, asked = (
        len(names or body[0].cells),
        {a.rpartition("/")[2] for a in request.atoms("labels")},
    )
    named = {i for i, name in enumerate(names) if name in asked or (name and column_role(name))}
    if holds_labels(path, request) and width <= 2:
        named.add(width - 1)
    cells = {
        i: [line.cells[i] for line in body if i < len(line.cells)] for i in named | {0, width - 1}
    }
    padded = {i for i in cells if any(re.match(r"0\d", cell) for cell in cells[i])}
    return sorted(i for i in named | padded if all(c.isdecimal() or not c for c in cells[i]))


def _headings(names: list[str], rows: list[list[str]]) -> list[str]:
    if not rows:
        raise ValueError("it has a header and no rows")
    if names[:1] == [""] and len(rows) > 1 and not rows[0][0] and all(r[0] for r in rows[1:]):
        raise ValueError("it seems to have two header rows: join them into one")
    if names and all(len(row) == len(names) + 1 for row in rows):
        return ["", *names]  # R and pandas may leave the row names without a heading
    whole = all(_is_number(name) and _value(name).is_integer() for name in names)
    return [f"{_value(name):.0f}" for name in names] if whole else names


def _id_columns(names: list[str], body: list[Line]) -> list[int]:
    """Those that stay text, where 1.10 is not 1.1. With repeats, "key" may count a word."""
    ids = [i for i, name in enumerate(names) if name and column_role(name) == "ids"]

    def is_text(i: int) -> bool:
        cells = {"".join(line.cells[i : i + 1]) for line in body}
        is_sure = names[i].lower().endswith("id") and not all(map(_COUNT.fullmatch, cells))
        return is_sure or len(cells) == len(body)

    return list(filter(is_text, ids))


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _split(sample: list[tuple[int, str]], delimited: bool) -> tuple[str, list[Line]]:
    """The separator that cuts the most lines into equally many cells, and those cells."""
    best, best_score, best_rows = _ONE_COLUMN, 0, None
    for separator in ("\t", ";", ",", "|", WHITESPACE):
        is_there = separator == WHITESPACE or any(separator in line for _, line in sample)
        if not is_there or (separator == WHITESPACE and best != _ONE_COLUMN):
            continue
        rows = [cells_of(line, separator) for _, line in sample]
        if (score := _count_even(rows, separator, delimited)) > best_score:
            best, best_score, best_rows = separator, score, rows
    cut = zip(sample, best_rows or [cells_of(line, best) for _, line in sample], strict=True)
    return best, [Line(number, cells, line.count(best)) for (number, line), cells in cut]


def _count_even(rows: list[list[str]], separator: str, delimited: bool) -> int:
    """How many rows have the commonest width; 0 if they do not look like a table."""
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width == len(rows[-1])))
    numbers = max(sum(map(_is_number, row)) for row in rows[-3:])
    if separator == WHITESPACE:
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


def _is_header(first: list[str], rows: list[list[str]]) -> bool | None:
    """Whether the first row names the columns; None if only the other files can tell."""
    numbers = list(filter(_is_number, first))
    if not rows or (len(rows[-1]) == len(first) + 1 and not numbers):
        return not numbers and (len(first) > 1 or bool(rows))
    below = [[row[i] for row in rows if i < len(row)] for i in range(len(first))]
    n_named = sum(islice(filter(None, map(_names_numbers, first, below)), len(numbers) + 1))
    if n_named > len(numbers) or any(map(_names_a_role, first, below)) or _is_scale(first, below):
        return True
    if not numbers:
        return None if first[0] not in below[0] else False
    if _names_items(first, below):
        return True
    runs = _runs(numbers)
    if not runs or _value(numbers[0]) not in (0, 1) or min(runs[:-1], default=2) < 2:
        return False
    return n_named > 0 or not first[0] or _counts_columns(numbers, runs, rows)


def _names_a_role(cell: str, column: list[str]) -> bool:
    return len(cell) > 1 and bool(column_role(cell)) and cell not in column


def _names_items(first: list[str], below: list[list[str]]) -> bool:
    """An empty corner above named rows, and distinct whole numbers beside it."""
    is_corner = len(first) > 2 and not first[0] and all(map(_is_word, below[0]))
    return is_corner and all(map(str.isdecimal, first[1:])) and len(set(first)) == len(first)


def _names_numbers(cell: str, column: list[str]) -> bool:
    return _is_word(cell) and 2 * sum(map(_is_number, column)) > len(column)


def _counts_columns(numbers: list[str], runs: list[int], rows: list[list[str]]) -> bool | None:
    """pandas heads unnamed columns 0, 1, 2, and starts again for each joined frame."""
    plain = numbers[0] == "0" and all(map(str.isdecimal, numbers))
    values = {_value(cell) for row in rows for cell in row if _is_number(cell)}
    counts_on = len(_runs([cell for cell in rows[0] if _is_number(cell)])) == 1
    if runs[0] < (2 if plain else 8 if len(runs) == 1 else 3) or counts_on:
        return None
    # Could a row of such values have come out so by chance?
    fractions = sum(not value.is_integer() for value in values)
    by_chance = values <= {0, 1} or len(values) ** min(len(numbers), 20) < 10_000
    return 2 * fractions > len(values) or not by_chance or (False if runs[0] < 3 else None)


def _is_scale(first: list[str], below: list[list[str]]) -> bool:
    """Whether the row steps evenly, as wavelengths or years do, through values not seen below."""
    if len(first) < 4 or not all(map(_is_number, first)):
        return False

    def steps(cells: list[str]) -> set[float]:
        return {round(b - a, 9) for a, b in pairwise(map(_value, filter(_is_number, cells)))}

    unseen = not any(cell in column for cell, column in zip(first, below, strict=True))
    even = len(steps(first)) == 1 and min(steps(first)) > 0
    return even and unseen and len(steps([column[0] for column in below if column])) > 1


def _is_word(cell: str) -> bool:
    return bool(cell) and not _is_number(cell) and not re.fullmatch(DRESSED_NUMBER, cell)


def _value(number: str) -> float:
    return float({"true": "1", "false": "0"}.get(number.lower(), number.replace(",", ".")))


def _runs(numbers: list[str]) -> list[int]:
    """The lengths of the runs that count up by one, if each but the first starts at 0."""
    runs = [1]
    for before, value in pairwise(map(_value, numbers)):
        if value == before + 1:
            runs[-1] += 1
        elif value == 0:
            runs.append(1)
        else:
            return []
    return runs


def _decimal_mark(separator: str, body: list[Line]) -> str:
    """A comma, if some number has one that cannot mark thousands."""
    cells = (cell for line in body for cell in line.cells if "," in cell and _is_number(cell))
    certain = any(not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in cells)
    return "," if certain and separator != "," else "."
