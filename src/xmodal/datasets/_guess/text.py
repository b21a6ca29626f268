"""The separator, title and header of a table in a text file."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

from xmodal._core.memory import require_memory
from xmodal.datasets._formats.text import WHITESPACE, Line, cells_of, first_lines, read_body
from xmodal.datasets._formats.variables import Table, reading
from xmodal.datasets._guess.columns import DRESSED_NUMBER, column_role

#: What each cell takes at the peak of reading.
_CELL_BYTES = 26
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|nan)|true|false", re.I)
_ONE_COLUMN = "\x1f"


def read_text(path: Path, *, has_header: bool = False) -> Table:
    """Read a table. `has_header` settles a first row that could be either names or values."""
    with reading(path, "a table of UTF-8 text"):
        sample = first_lines(path)
        separator, lines = _split(sample, path.suffix.lower() in (".csv", ".tsv"))
        density = sum(len(line.cells) for line in lines) / sum(len(line) for _, line in sample)
        size = _CELL_BYTES * density * path.stat().st_size
        require_memory(size, "It", "Convert it to .npy, which stays on disk")
        n_titles = _count_titles(lines)
        first, *rest = lines[n_titles:]
        rows = [line.cells for line in rest]
        verdict = has_header or _is_header(first.cells, rows)
        names, body = (_headings(first.cells, rows), rest) if verdict else ([], [first, *rest])
        decimal = _decimal_mark(separator, body)
        frame = read_body(path, separator, decimal, names, _id_columns(names, body), body)
    notes = [f"{path.name}: line {line.number} is a title" for line in lines[:n_titles]]
    if names and all(map(_is_number, names)):
        notes.append(f"{path.name}: line {first.number} is a header of column numbers")
    header = [names[i] for i in frame] if names else None
    return Table(frame, path, header, notes, verdict is None, frame.shape[1] == 1)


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
    """Ids keep their leading zeros. A column with repeats may count a word such as "key"."""
    ids = [i for i, name in enumerate(names) if name and column_role(name) == "ids"]
    return [i for i in ids if len({tuple(line.cells[i : i + 1]) for line in body}) == len(body)]


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _split(sample: list[tuple[int, str]], delimited: bool) -> tuple[str, list[Line]]:
    """The separator that cuts the most lines into equally many cells, and those cells."""
    best, best_score = _ONE_COLUMN, 0
    for separator in ("\t", ";", ",", "|", WHITESPACE):
        if separator != WHITESPACE and not any(separator in line for _, line in sample):
            continue
        rows = [cells_of(line, separator) for _, line in sample]
        widths = Counter(map(len, rows))
        width = max(widths, key=lambda width: (widths[width], width == len(rows[-1])))
        numbers = max(sum(map(_is_number, row)) for row in rows[-3:])
        if separator == WHITESPACE:
            plausible = best == _ONE_COLUMN and numbers > (width / 2 if delimited else 0)
        else:
            headed = any(len(row) > 1 and all(map(column_role, row)) for row in rows[:5])
            plausible = bool(numbers) or len(widths) == 1 or headed
            if headed:
                width = max(width, 2)
        if plausible and width > 1 and widths[width] > best_score:
            best, best_score = separator, widths[width]
    return best, [Line(number, cells_of(line, best), line.count(best)) for number, line in sample]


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
    n_named = sum(map(_names_numbers, first, below))
    if any(map(_names_a_role, first, below)) or n_named > len(numbers) or _is_scale(first, below):
        return True
    if not numbers:
        return None if first[0] not in below[0] else False
    runs = _runs(numbers)
    if not runs or _value(numbers[0]) not in (0, 1) or min(runs[:-1], default=2) < 2:
        return False
    return n_named > 0 or not first[0] or _counts_columns(numbers, runs, rows)


def _names_a_role(cell: str, column: list[str]) -> bool:
    return len(cell) > 1 and bool(column_role(cell)) and cell not in column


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
