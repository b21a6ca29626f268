"""Reading a caption file as a table, with or without a header."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from xmodal._captions.json_layouts import from_objects
from xmodal._captions.matching import NUMBERING
from xmodal._captions.table import CaptionTable, as_typed, storable
from xmodal._core.pictures import SUFFIXES, is_picture
from xmodal._tables import typed
from xmodal._tables.delimited import (
    SEPARATORS,
    TextRecord,
    cells_of,
    records,
    separator_of,
    swallows_rows,
)
from xmodal._tables.names import plain
from xmodal._tables.text import read_text, suffix_of

#: A header may stand below this many lines of titles.
_TITLE_LINES = 20
_SUFFIX = "(?:" + "|".join(map(re.escape, SUFFIXES)) + ")"
#: Matches a picture's name, Flickr8k's "#0", a separator, and then the caption or tags.
_NAMED = re.compile(
    rf'\s*"?([^\t"]+?{_SUFFIX})({NUMBERING})?"?(?: *([,\t;|])|:? |$)(.*)', re.IGNORECASE
)
_NUMBERED = re.compile(rf"([^\t,;|]+?){NUMBERING}[\t ](.*)")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_OTHER_SPREADSHEETS = (".xls", ".ods", ".numbers")


@dataclass
class Landmarks:
    """The known headings and the photos' names, which tell a header from a row of data."""

    headings: set[str]
    names_photo: Callable[[str], bool]

    def n_headings(self, cells: Sequence[str]) -> int:
        words = [plain(cell) for cell in cells if plain(cell)]
        known = [word for word in words if {word, word.rstrip("0123456789")} & self.headings]
        return len(known) if len(words) > 1 else 0

    def is_row(self, cells: Sequence[str]) -> bool:
        if any(is_picture(cell) for cell in cells) or _split_named(cells[0]):
            return True
        return plain(cells[0]) not in self.headings and self.names_photo(cells[0])

    def swallows(self, lines: Sequence[str], separator: str, width: int) -> bool:
        """Whether a stray quote has pulled other photos' rows into this quoted record."""
        first, *later = ([cell.strip('" ') for cell in line.split(separator)] for line in lines)
        if any(
            self.names_photo(name) and is_picture(name) == is_picture(own) and self.is_row([own])
            for cells in later
            if len(cells) >= max(width, 2)
            for own, name in zip(first, cells, strict=False)
        ):
            return True
        return swallows_rows(lines, separator, width) and all(
            is_picture(cells[0]) or _is_id(cells[0]) for cells in later if any(cells)
        )

    def header(self, rows: Sequence[Sequence[str]]) -> int | None:
        """Which of a file's first rows is its header, if any is."""
        first = next((n for n, cells in enumerate(rows) if self.is_row(cells)), len(rows))
        known = [self.n_headings(cells) for cells in rows[:first]]
        above_first_row = first - 1 if first < len(rows) else 0
        best = known.index(max(known)) if any(known) else above_first_row
        if best < 0 or len(rows[best]) < 2:
            return None
        # The row of a photo that is not there, such as "ROCO_17", may have a caption like "photo".
        start = rows[best][0]
        is_heading = known[best] > 1 or plain(start) in self.headings or not _is_id(start)
        return best if is_heading else None


def _is_id(cell: str) -> bool:
    return " " not in cell and any(map(str.isdigit, cell))


def read_table(path: Path, encoding: str | None, landmarks: Landmarks) -> CaptionTable:
    suffix = suffix_of(path)
    if suffix in _OTHER_SPREADSHEETS:
        raise ValueError(f"{suffix} files are not read. Save {path} as .xlsx or CSV.")
    if suffix in typed.SPREADSHEET:
        return _from_sheet(path, landmarks)
    if suffix in typed.PARQUET:
        return from_objects(path, typed.parquet_rows(path))
    if suffix in typed.JSON_LINES:
        return from_objects(path, typed.json_lines(path, encoding))
    if suffix == ".json":
        return from_objects(path, _json_or_lines(path, encoding))
    return _from_text(path, read_text(path, encoding).split("\n"), landmarks)


def _json_or_lines(path: Path, encoding: str | None) -> object:
    """pandas, Spark and Hugging Face's datasets write JSON Lines under the suffix .json."""
    try:
        return typed.read_json(path, encoding)
    except ValueError:
        with suppress(ValueError):
            return typed.json_lines(path, encoding)
        raise


def _from_sheet(path: Path, landmarks: Landmarks) -> CaptionTable:
    rows = [
        TextRecord(line, [as_typed(storable(cell)).strip() for cell in cells])
        for line, cells in typed.sheet_records(path)
    ]
    if not (rows := [row for row in rows if any(row.cells)]):
        raise ValueError(f"The first sheet of {path} is empty.")
    filled = [[cell for cell in row.cells if cell] for row in rows]
    if (header := landmarks.header(filled[:_TITLE_LINES])) is not None:
        return _under_header(path, rows[header:], titled=header > 0)
    if (width := max(map(len, filled))) > 2:
        raise _no_header(path, width)
    pairs = [{"image": cells[0], "caption": "".join(cells[1:])} for cells in filled]
    return CaptionTable(["image", "caption"], pairs, fixed=True)


def _from_text(path: Path, lines: list[str], landmarks: Landmarks) -> CaptionTable:
    filled = [number for number, line in enumerate(lines) if line.strip(' \t,;|"')]
    if not filled:
        raise ValueError(f"{path} is empty.")
    top = [lines[number] for number in filled[:_TITLE_LINES]]
    header = landmarks.header([_top_cells(line) for line in top])
    if header is None:
        return _from_lines(path, lines, filled, landmarks)
    separator = separator_of(top[header])
    rows = records(path, lines, separator, filled[header], swallows=landmarks.swallows)
    names = cells_of(top[header], separator)
    # Unquoted separators belong to a caption that is the only other column, or the last one before
    # the blank headings that a spreadsheet added for the overflow.
    has_blanks = len(rows[0].cells) > len(names)
    if len(names) == 2 or (has_blanks and plain(names[-1]) in landmarks.headings):
        for line, cells in rows:
            _rejoin(cells, len(names) - 1, lines[line - 1], separator)
    return _under_header(path, rows, titled=header > 0)


def _rejoin(cells: list[str], last: int, line: str, separator: str) -> None:
    """Join the extra cells into the last column, if a row has more cells than the header."""
    overflows = "".join(cells[last + 1 :]).strip()
    if overflows and "\n" not in "".join(cells) and separator not in "".join(cells[:last]):
        cells[last:] = [line.split(separator, last)[last].rstrip(f"{separator} ")]


def _top_cells(line: str) -> list[str]:
    """The cells that are not empty. A tab is never part of a caption, as a comma may be."""
    separator = "\t" if "\t" in line.strip() else separator_of(line)
    return [cell for cell in cells_of(line, separator) if cell] or [line]


def _under_header(path: Path, rows: list[TextRecord], *, titled: bool) -> CaptionTable:
    names = [name.strip() for name in rows[0].cells]
    while not names[-1]:
        names.pop()
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"{path} has two columns named {twice[0]!r}.")
    table = CaptionTable([name for name in names if name], [])
    for line, written in rows[1:]:
        cells = [cell.strip() for cell in written]
        if any(cells[len(names) :]):
            raise ValueError(
                f"{path}, line {line}, has {len(cells)} cells under {len(names)} headings. Give "
                "each column a heading, and put a cell that holds the separator in double quotes."
            )
        if any(cells) and cells[: len(names)] != names:  # joined files repeat their header
            table.rows.append(dict(zip(names, cells, strict=False)))
    if titled:
        table.notes.append(
            f"The lines of {path.name} above line {rows[0].line} were taken as titles."
        )
    if any(row.get("") for row in table.rows):
        table.notes.append(f"A column of {path.name} has no heading, and was left out.")
    return table


def _from_lines(
    path: Path, lines: list[str], filled: list[int], landmarks: Landmarks
) -> CaptionTable:
    """No header: each line is a picture's name, and then its caption or tags."""
    separator = _separator_after_names([lines[number] for number in filled], landmarks)
    long = _long_captions(path, lines, separator, landmarks)
    table = CaptionTable(["image", "caption"], [], fixed=True)
    nameless, widths, resume = [], set(), 0
    found: _Line | None
    for number in filled:
        if number < resume:
            continue
        if cells := long.get(number):
            found, resume = (cells[0], cells[1], 1), number + cells[1].count("\n") + 1
        elif not (found := _split_line(lines[number], separator)):
            nameless.append(number + 1)
            continue
        table.rows.append({"image": found[0], "caption": found[1]})
        widths.add(found[2])
    if not table.rows:
        raise ValueError(
            f"No caption belongs to a photo. {path} has no header, and no line that is a photo's "
            f"name and then its caption. It starts with {lines[filled[0]]!r:.60}."
        )
    if len(table.rows) > 2 and len(widths) == 1 and (width := widths.pop()) > 1:
        raise _no_header(path, width + 1)
    if nameless:
        table.notes.append(
            f"Lines of {path.name} that name no picture were left out: {len(nameless):,}, "
            f"the first being line {nameless[0]}."
        )
    return table


def _separator_after_names(lines: list[str], landmarks: Landmarks) -> str | None:
    """The separator that follows the first name of a known photo."""
    for line in lines:
        for separator in (*SEPARATORS, " "):
            name, found, _ = line.strip(" ").partition(separator)
            if found and landmarks.names_photo(name.strip('" ')):
                return separator
    return None


def _long_captions(
    path: Path, lines: list[str], separator: str | None, landmarks: Landmarks
) -> dict[int, list[str]]:
    """Find quoted captions that span several lines, keyed by the line where each starts."""
    if separator in SEPARATORS:
        with suppress(ValueError):  # then no quoted caption spans several lines
            rows = records(path, lines, separator, quoted=True, swallows=landmarks.swallows)
            return {line - 1: cells for line, cells in rows if len(cells) == 2 and "\n" in cells[1]}
    return {}


#: A line's name, its caption, and how many cells the caption would be if they were columns.
_Line = tuple[str, str, int]


def _split_line(line: str, separator: str | None) -> _Line | None:
    name, found, rest = line.strip(" ").partition(separator or "\n")
    # A caption may mention a file, as in "17,scan of 12.jpg, retouched".
    named = _split_named(line)
    if named and not (found and separator != " " and len(name) < len(named[0])):
        return named
    if found and separator:
        return name.strip('" '), *_caption(rest, separator)
    return None


def _split_named(line: str) -> _Line | None:
    """Split a line whose name ends in a picture's suffix or in a caption's number."""
    if found := _NAMED.match(line):
        name, numbering, separator, rest = found.groups()
        if numbering and separator in ("\t", None) and not line.startswith('"'):
            return name, rest, 1  # in Flickr8k's file, a quote mark is part of the text
        return name, *_caption(rest, separator or " ")
    if found := _NUMBERED.match(line):
        return found[1], found[2], 1
    return None


def _caption(rest: str, separator: str) -> tuple[str, int]:
    if separator == " ":
        return rest.replace("\t", " "), 1
    if _QUOTED.fullmatch(quoted := rest.strip().rstrip(separator)):
        return quoted[1:-1].replace('""', '"'), 1
    return rest.replace("\t", " "), len(cells_of(rest, separator))


def _no_header(path: Path, width: int) -> ValueError:
    return ValueError(
        f"{path} has {width} columns and no header. Add a first line that names them, "
        "such as image,caption,label."
    )
