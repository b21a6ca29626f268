"""Inferring a text table's dialect, helped by its file name and headings."""

import re
from pathlib import Path
from typing import Any

from xmodal._tables.numeric import Dialect, cells_of, first_lines, headings
from xmodal._tables.sniffing import is_header, sniff
from xmodal._tables.text import suffix_of
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._names import column_role, holds_labels
from xmodal.datasets._request import ReadRequest

_CLASS_IDS = re.compile(r'[\s"]*(0|[1-9]\d{0,8})([\s,;|"]+(0|[1-9]\d{0,8}))*[\s,;"]*')


def infer_dialect(request: ReadRequest, file: str, path: Path, **given: Any) -> Dialect:
    """The fields that neither the layout nor `given` has are inferred."""
    given = request.layout.get("tables", {}).get(file, {}) | given
    sample = first_lines(path, request.encoding, given.get("header") or given.get("start", 1))
    if (is_labels := holds_labels(Path(file), request)) and _lists_classes([*sample.values()]):
        given = {"separator": ""} | given
    found = sniff(sample, column_role, suffix_of(path) in (".csv", ".tsv"), given)
    rows = [cells_of(line, found.separator) for n, line in sample.items() if n >= found.start]
    names = headings(sample[found.header], rows, found.separator) if found.header else []
    return found._replace(**{"as_typed": _typed_columns(names, rows, request, is_labels)} | given)


def with_header(contents: Contents, file: str, request: ReadRequest) -> Dialect | None:
    """The dialect in which the first row is a header, if only the other files can tell."""
    dialect, path = contents.dialects.get(file), contents.path / file
    is_open = path.is_file() and file not in request.layout.get("tables", ())
    if not (dialect and is_open) or dialect.header:
        return None
    lines = first_lines(path, request.encoding, dialect.start).values()
    if is_header([cells_of(line, dialect.separator) for line in lines], column_role) is not None:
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


def _typed_columns(names: list[str], rows: list, request: ReadRequest, labels: bool) -> list[int]:
    """The columns that may be classes or ids, where 01 is not 1 and 1.10 is not 1.1."""
    asked = {atom.rpartition("/")[2] for atom in request.atoms("labels", "ids", "owner")}
    named = {i for i, name in enumerate(names) if name in asked or (name and column_role(name))}
    for i in (0, (width := len(names or rows[0])) - 1):
        cells = [row[i] for row in rows if 0 <= i < len(row)]
        is_padded = any(re.match(r"0\d", cell) for cell in cells) or (labels and width <= 2)
        named |= {i} if is_padded and all(cell.isdecimal() or not cell for cell in cells) else set()
    truths = {i for i, cell in enumerate(rows[0]) if cell.lower() in ("true", "false")}
    return [i + 1 for i in sorted(named - truths)]
