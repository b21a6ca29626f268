"""Tables in text files, read by pandas once their separator and header are known."""

import codecs
import csv
import gzip
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from xmodal.datasets._formats.variables import Table, warn

WHITESPACE = r"\s+"
#: How many lines decide the layout of a table: the fewest, if those have so many characters.
_FEWEST_LINES, _MOST_LINES, _LONG_SAMPLE = 12, 50, 50_000
#: So many columns in so few bytes are parsed whole: pandas would take a few rows at a time.
_WIDE, _SMALL = 4096, 64 << 20
_NAME_ENCODING = "Give its encoding, as in encoding='cp1252' or encoding='utf-16'"


class Line(NamedTuple):
    number: int
    cells: list[str]
    n_separators: int


@dataclass
class Dialect:
    """How a table is written.

    Attributes
    ----------
    names : list of str
        The headings, if there are any.
    ids : list of int
        The columns that stay text.
    watched : list of int
        Columns of whole numbers in which leading zeros may matter.
    """

    encoding: str | None
    separator: str
    decimal: str
    names: list[str]
    ids: list[int]
    watched: list[int]


def _open(path: Path, encoding: str | None, errors: str = "strict") -> IO[str]:
    is_utf8 = codecs.lookup(encoding or "utf-8").name == "utf-8"
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig" if is_utf8 else encoding, errors=errors)


@contextmanager
def opened(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """A text file. If its bytes are not in the encoding, the error says on which line."""
    try:
        with _open(path, encoding) as file:
            yield file
    except UnicodeError as error:
        number = 1
        with suppress(UnicodeError), _open(path, encoding, "replace") as file:
            number = next((n for n, line in enumerate(file, 1) if "\ufffd" in line), 1)
        raise ValueError(
            f"line {number:,} is not {encoding or 'UTF-8'}. {_NAME_ENCODING}"
        ) from error


def text_size(path: Path) -> int:
    """The bytes of the text; for gzip, as its last four bytes declare."""
    size = path.stat().st_size
    if path.suffix.lower() != ".gz":
        return size
    with path.open("rb") as file:
        file.seek(max(size - 4, 0))
        return max(size, int.from_bytes(file.read(), "little"))


def first_lines(path: Path, encoding: str | None) -> list[tuple[int, str]]:
    """The first lines that are not blank, and their numbers."""
    with opened(path, encoding) as file:
        lines = enumerate((line.lstrip("\ufeff") for line in file), 1)
        filled = ((n, line) for n, line in lines if line.strip(' \t\n,;"'))
        sample = list(islice(filled, _FEWEST_LINES))
        if sum(len(line) for _, line in sample) < _LONG_SAMPLE:
            sample += islice(filled, _MOST_LINES - _FEWEST_LINES)
    if not sample:
        raise ValueError("it is empty")
    if number := next((n for n, line in sample if "\0" in line), 0):
        raise ValueError(f"line {number} holds bytes that are not text. {_NAME_ENCODING}")
    return sample


def cells_of(line: str, separator: str) -> list[str]:
    line = line.removeprefix("# ").rstrip()
    if separator == WHITESPACE:
        line, separator = line.replace("\t", " ").strip(), " "
    if '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(separator if separator != " " else None)
    cells = list(map(str.strip, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_body(path: Path, dialect: Dialect, body: list[Line]) -> Table:
    """The table whose first rows are `body`."""
    names = dialect.names
    width = len(names) or Counter(len(line.cells) for line in body).most_common(1)[0][0]
    # Spare columns take trailing separators, which pandas would otherwise turn into an index.
    spare = max(body[0].n_separators + 1, len(body[0].cells), width) + 1
    parse = partial(_parse, path, dialect, body[0].number, spare)
    frame = parse(dict.fromkeys(dialect.ids + dialect.watched, str))
    spelled: dict[int, np.ndarray] = {}
    _settle_mixed(frame, parse)
    for i in dialect.watched:
        frame[i], padded = _numbers(frame[i], dialect.decimal)
        spelled |= {} if padded is None else {i: padded}
    frame = frame.copy()  # joins the columns into blocks, on which the rest is many times faster
    filled = frame.notna().to_numpy()
    rows = filled.any(axis=1)
    if (long := filled[rows, width:].any(axis=1)).any():
        raise ValueError(f"data row {long.argmax() + 1} has more than the {width} values expected")
    used = np.flatnonzero(
        filled[:, :width].any(axis=0) | np.array(names or [""], object).astype(bool)
    )
    first, last = (used[0], used[-1] + 1) if len(used) else (0, 1)
    frame = frame.iloc[:, first:last]
    frame = frame if rows.all() else frame[rows].reset_index(drop=True)
    table = Table(frame, path, names[first:last] or None, line_by_line=frame.shape[1] == 1)
    table.spelled = {i - first: values[rows] for i, values in spelled.items()}
    table.gaps = tuple(np.flatnonzero(~np.trim_zeros(rows, "b")).tolist())
    _doubt_quotes(table, dialect.separator)
    return table


def _parse(
    path: Path, dialect: Dialect, start: int, n_columns: int, dtype: Any, **more: Any
) -> Any:
    with opened(path, dialect.encoding) as file:
        for _ in range(start - 1):
            file.readline()
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                file,
                sep=dialect.separator,
                names=range(n_columns),
                dtype=dtype or None,
                decimal=dialect.decimal,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                low_memory=n_columns < _WIDE or text_size(path) > _SMALL,
                **more,
            )


def _settle_mixed(frame: pd.DataFrame, parse: Callable[..., Any]) -> None:
    """pandas types each chunk of a file apart, so one column may hold 1, 1.0 and "1"."""
    objects = np.flatnonzero(frame.dtypes.to_numpy() == np.dtype(object)).tolist()
    kinds = {i: pd.api.types.infer_dtype(frame[i]) for i in objects}
    for i in (i for i in objects if kinds[i] == "boolean"):  # True and False, with gaps
        frame[i] = frame[i].astype(float)
    if mixed := [i for i in objects if kinds[i].startswith("mixed")]:
        frame[mixed] = parse(dict.fromkeys(mixed, str))[mixed]


def _numbers(column: pd.Series, decimal: str) -> tuple[Any, np.ndarray | None]:
    """A column of text as numbers if it is that, and its text if leading zeros are then lost."""
    codes, cells = pd.factorize(column)
    cells = pd.Series(cells, dtype=str).str.strip()
    try:
        numbers = pd.to_numeric(cells.str.replace(decimal, ".")).to_numpy()
    except ValueError:
        return column, None
    if numbers.dtype.kind not in "iuf" or np.isnan(numbers).any():
        return column, None
    numbers = (np.append(numbers, np.nan) if (codes < 0).any() else numbers)[codes]
    is_padded = cells.str.match(r"0\d").any() and cells.str.isdecimal().all()
    return numbers, np.append(cells.to_numpy(object), np.array([None]))[
        codes
    ] if is_padded else None


def _doubt_quotes(table: Table, separator: str) -> None:
    """A quotation mark that opens a cell by accident takes in the lines up to the next one."""
    frame, n_marks = table.frame, table.frame.shape[1] - 1
    for i in (i for i, dtype in enumerate(frame.dtypes) if dtype.kind == "O"):
        cells = frame.iloc[:, i].dropna().astype(str)
        for row, cell in cells[cells.str.contains("\n", regex=False)].items():
            if (
                len(re.findall(re.escape(separator) if len(separator) == 1 else separator, cell))
                >= n_marks
            ):
                warn(
                    f"A quoted cell in data row {row + 1:,} of {table.path} runs over several "
                    "lines, which look like rows. If they are, remove the quotation mark."
                )
                return
