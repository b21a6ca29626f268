"""Tables in text files and spreadsheets, read by pandas in a dialect that is given."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from xmodal._core.memory import require_memory
from xmodal._tables import delimited
from xmodal._tables.text import NAME_ENCODING, opened, suffix_of
from xmodal._tables.typed import SPREADSHEET, sheet_records

#: The number of lines sampled to find a table's form. The fewest suffice if they are this long.
_FEWEST_LINES, _MOST_LINES, _LONG_SAMPLE = 12, 50, 50_000
#: A small file with this many columns is parsed at once, as pandas would use tiny chunks.
_WIDE, _SMALL = 4096, 64 << 20
#: The bytes that each cell takes at the peak of reading.
_CELL_BYTES = 26
_NO_SEPARATOR = "\x1f"


class Dialect(NamedTuple):
    """How a table is written. Lines and columns count from 1.

    Attributes
    ----------
    separator : str
        " " for any run of blanks, and "" for one cell a line.
    header, start : int
        The line of the headings, or 0; and the line of the first row.
    as_typed : list of int
        The columns that may hold ids or classes, in which 007 is not 7.
    """

    separator: str
    decimal: str
    header: int
    start: int
    as_typed: list[int]


@contextmanager
def _text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    if suffix_of(path) in SPREADSHEET:
        rows = {record.line: record.cells for record in sheet_records(path)}
        writer = csv.writer(sheet := io.StringIO(), delimiter="\t", lineterminator="\n")
        writer.writerows(rows.get(line, []) for line in range(1, max(rows, default=0) + 1))
        yield io.StringIO(sheet.getvalue())
    else:
        with opened(path, encoding) as file:
            yield file


def first_lines(path: Path, encoding: str | None, start: int = 1) -> dict[int, str]:
    """The first lines that are not blank, by their numbers."""
    with _text(path, encoding) as file:
        lines = enumerate((line.lstrip("\ufeff") for line in file), 1)
        filled = ((n, line) for n, line in lines if n >= start and line.strip(' \t\n,;"'))
        sample = dict(islice(filled, _FEWEST_LINES))
        if sum(map(len, sample.values())) < _LONG_SAMPLE:
            sample |= islice(filled, _MOST_LINES - _FEWEST_LINES)
    if not sample:
        raise ValueError("it is empty" if start == 1 else "it has no rows")
    if number := next((n for n, line in sample.items() if "\0" in line), 0):
        raise ValueError(f"line {number} holds bytes that are not text. {NAME_ENCODING}")
    return sample


def cells_of(line: str, separator: str) -> list[str]:
    """A line's cells, without the comment sign that NumPy writes before a header."""
    line = line.removeprefix("# ")
    line = line.replace("\t", " ").strip() if separator == " " else line
    return delimited.cells_of(line, separator or _NO_SEPARATOR)


def headings(line: str, rows: list[list[str]], separator: str) -> list[str]:
    """R and pandas may leave the row names without a heading, and NumPy writes 1 as 1.0e+00."""
    names = cells_of(line, separator)
    if all(re.fullmatch(r"\d+\.0*|\d\.\d+e\+\d+", name) for name in names):
        names = [f"{float(name):.10g}" for name in names]
    return ["", *names] if names and all(len(row) == len(names) + 1 for row in rows) else names


def _size(path: Path) -> int:
    """The bytes of the text; for gzip, as its last four bytes declare."""
    size = path.stat().st_size
    if path.suffix.lower() != ".gz":
        return size
    with path.open("rb") as file:
        file.seek(max(size - 4, 0))
        return max(size, int.from_bytes(file.read(), "little"))


def read_frame(path: Path, encoding: str | None, dialect: Dialect) -> dict[str, Any]:
    """The "frame" and its "header", with what the frame leaves out.

    That is the text of numbers which were "spelled" otherwise than as plain integers, by column,
    and the "gaps", where empty rows were skipped.
    """
    body = list(first_lines(path, encoding, dialect.start).values())
    rows, names = [cells_of(line, dialect.separator) for line in body], []
    if dialect.header:
        line = next(iter(first_lines(path, encoding, dialect.header).values()))
        names = headings(line, rows, dialect.separator)
    size = _CELL_BYTES * _size(path) * sum(map(len, rows)) / sum(map(len, body))
    require_memory(size, "It", "Convert it to .npy, which stays on disk")
    width = len(names) or Counter(map(len, rows)).most_common(1)[0][0]
    # Spare columns take trailing separators, which pandas would otherwise turn into an index.
    marks = body[0].count(dialect.separator.strip(" ") or _NO_SEPARATOR)
    parse = partial(_parse, path, encoding, dialect, max(marks + 1, len(rows[0]), width) + 1)
    as_typed = [number - 1 for number in dialect.as_typed if 0 < number <= width]
    frame, spelled = _typed_whole(parse, as_typed), {}
    for i in as_typed:
        frame[i], spelled[i] = _numbers(frame[i], dialect.decimal)
    frame = frame.copy()  # joins the columns into blocks, on which the rest is many times faster
    filled = frame.notna().to_numpy()
    kept = filled.any(axis=1)
    if (long := filled[kept, width:].any(axis=1)).any():
        raise ValueError(f"data row {long.argmax() + 1} has more than the {width} values expected")
    _refuse_stray_quotes(frame, dialect.separator)
    is_used = filled[:, :width].any(axis=0) | np.array(names or [""], object).astype(bool)
    first, last = is_used.argmax(), width - is_used[::-1].argmax()
    frame = frame.iloc[:, first:last]
    return {
        "frame": frame if kept.all() else frame[kept].reset_index(drop=True),
        "header": names[first:last] or None,
        "spelled": {i - first: text[kept] for i, text in spelled.items() if text is not None},
        "gaps": tuple(np.flatnonzero(~np.trim_zeros(kept, "b")).tolist()),
    }


def _parse(
    path: Path, encoding: str | None, dialect: Dialect, n_columns: int, text: list[int]
) -> pd.DataFrame:
    with _text(path, encoding) as file:
        for _ in range(dialect.start - 1):
            file.readline()
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                file,
                sep={" ": r"\s+", "": _NO_SEPARATOR}.get(dialect.separator, dialect.separator),
                names=range(n_columns),
                dtype=dict.fromkeys(text, str) or None,
                decimal=dialect.decimal,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                low_memory=n_columns < _WIDE or _size(path) > _SMALL,
            )


def _typed_whole(parse: Callable[[list[int]], pd.DataFrame], text: list[int]) -> pd.DataFrame:
    """pandas types each chunk of a file apart, so one column may hold 1, 1.0 and "1"."""
    frame = parse(text)
    objects = np.flatnonzero(frame.dtypes.to_numpy() == np.dtype(object)).tolist()
    kinds = {i: pd.api.types.infer_dtype(frame[i]) for i in objects}
    for i in (i for i in objects if kinds[i] == "boolean"):  # True and False, with gaps
        frame[i] = frame[i].astype(float)
    if mixed := [i for i in objects if kinds[i].startswith("mixed")]:
        frame[mixed] = parse(mixed)[mixed]
    return frame


def _numbers(column: pd.Series, decimal: str) -> tuple[Any, np.ndarray | None]:
    """A column of text as numbers if it is that, and its text unless they are plain integers."""
    codes, cells = pd.factorize(column)
    cells = pd.Series(cells, dtype=str).str.strip()
    numbers = pd.to_numeric(cells.str.replace(decimal, "."), errors="coerce").to_numpy()
    if numbers.dtype.kind not in "iuf" or np.isnan(numbers).any():
        return column, None
    numbers = (np.append(numbers, np.nan) if (codes < 0).any() else numbers)[codes]
    if cells.str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.0)?").all():
        return numbers, None
    return numbers, np.append(cells.to_numpy(object), np.array([None]))[codes]


def _refuse_stray_quotes(frame: pd.DataFrame, separator: str) -> None:
    """A quotation mark that opens a cell by accident takes in the lines up to the next one."""
    width = int(frame.notna().any().sum())
    for i in (i for i, dtype in enumerate(frame.dtypes) if dtype.kind == "O"):
        cells = frame.iloc[:, i].dropna().astype(str)
        for row, cell in cells[cells.str.contains("\n", regex=False)].items():
            text = separator.join(map(str, frame.loc[row].dropna()))
            if not separator or delimited.swallows_rows(text.split("\n"), separator, width):
                raise ValueError(
                    f"a quoted cell in data row {row + 1:,}, {cell[:20]!r}, runs over several "
                    "lines that are rows of their own: remove the quotation mark"
                )
