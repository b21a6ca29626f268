"""Tables in text files, read by pandas once their separator and header are known."""

import csv
import warnings
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

WHITESPACE = r"\s+"
#: How many lines decide the layout of a table: the fewest, if those have so many characters.
_FEWEST_LINES, _MOST_LINES, _LONG_SAMPLE = 12, 50, 50_000


class Line(NamedTuple):
    number: int
    cells: list[str]
    n_separators: int


def first_lines(path: Path) -> list[tuple[int, str]]:
    """The first lines that are not blank, and their numbers."""
    with path.open(encoding="utf-8-sig") as file:
        filled = ((n, line) for n, line in enumerate(file, 1) if line.strip(' \t\n,;"'))
        sample = list(islice(filled, _FEWEST_LINES))
        if sum(len(line) for _, line in sample) < _LONG_SAMPLE:
            sample += islice(filled, _MOST_LINES - _FEWEST_LINES)
    if not sample or any("\0" in line for _, line in sample):
        raise ValueError("it holds bytes that are not text" if sample else "it is empty")
    return sample


def cells_of(line: str, separator: str) -> list[str]:
    line = line.removeprefix("# ").rstrip()
    if separator == WHITESPACE:
        line, separator = line.replace("\t", " ").strip(), " "
    if '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(separator if separator != " " else None)
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_body(
    path: Path, separator: str, decimal: str, names: list[str], ids: list[int], body: list[Line]
) -> pd.DataFrame:
    width = len(names) or Counter(len(line.cells) for line in body).most_common(1)[0][0]
    with path.open(encoding="utf-8-sig") as file:
        for _ in range(body[0].number - 1):
            file.readline()
        start = file.tell()
        # Spare columns take trailing separators, which pandas would otherwise turn into an index.
        spare = max(file.readline().count(separator) + 1, len(body[0].cells), width) + 1
        file.seek(start)
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                file,
                sep=separator,
                names=range(spare),
                dtype=dict.fromkeys(ids, str),
                decimal=decimal,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
            ).copy()  # joins the columns into blocks, on which the rest is many times faster
    filled = frame.notna().to_numpy()
    rows = filled.any(axis=1)
    if (long := filled[rows, width:].any(axis=1)).any():
        raise ValueError(f"data row {long.argmax() + 1} has more than the {width} values expected")
    used = [i for i in range(width) if filled[:, i].any() or (names and names[i])] or [0]
    return frame.loc[rows, used[0] : used[-1]].reset_index(drop=True)
