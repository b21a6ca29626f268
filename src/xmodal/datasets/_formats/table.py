"""A table, and the arrays that its columns make."""

import re
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import pandas as pd

from xmodal.datasets._formats.arrays import Array, plain


@dataclass(frozen=True, eq=False)
class Table:
    """A text or Parquet table.

    Attributes
    ----------
    header : list of str or None
    apart : list of Array
        The columns that are not in the frame: lists, structs and bytes.
    levels : list of int
        The columns that were the index of a data frame.
    counter : range or None
        The unnamed index that a data frame had, if it only counted and so is no column.
    spelled : dict
        The text of those columns of numbers that were not typed as plain integers.
    gaps : tuple of int
        The places of the empty rows that were skipped within it.
    regrouped : bool
        It was stored in partitions, by the values of a column.
    file, pieces
        As in `Array`.
    """

    frame: pd.DataFrame
    header: list[str] | None
    apart: list[Array] = field(default_factory=list)
    levels: list[int] = field(default_factory=list)
    counter: range | None = None
    spelled: dict[int, np.ndarray] = field(default_factory=dict)
    gaps: tuple[int, ...] = ()
    regrouped: bool = False
    file: str = ""
    pieces: tuple[tuple[int, int], ...] = ()

    @cached_property
    def names(self) -> list[str]:
        return self.header or [str(number) for number in range(1, self.frame.shape[1] + 1)]

    @cached_property
    def text(self) -> set[int]:
        """The columns that are not numbers."""
        return {i for i, dtype in enumerate(self.frame.dtypes) if dtype.kind not in "biuf"}

    @cached_property
    def addresses(self) -> list[str]:
        """What a layout calls each column: its heading if that tells it apart, or as in "#3"."""
        uses = Counter(self.names)
        return [
            name if uses[name] == 1 and re.fullmatch(r"[^#:/][^:/]*", name) else f"#{i + 1}"
            for i, name in enumerate(self.names)
        ]

    def select(self, pattern: str) -> list[int]:
        """The columns of a name, an inclusive range or a pattern."""
        places = {f"#{i + 1}": i for i in range(len(self.names))}
        places |= {name: i for i, name in reversed([*enumerate(self.names)])}
        first, _, last = pattern.partition(":")
        if pattern in places:
            return [places[pattern]]
        if first in places and last in places:
            return list(range(places[first], places[last] + 1))
        if not set("*?[") & set(pattern):
            return []
        return [i for i, name in enumerate(self.names) if fnmatchcase(name, pattern)]

    def ranges(self, columns: list[int]) -> list[str]:
        """Names and ranges for some columns, which `select` would turn back into them."""
        runs = np.split(columns, np.flatnonzero(np.diff(columns) != 1) + 1)
        return [":".join(self.addresses[i] for i in sorted({run[0], run[-1]})) for run in runs]

    def array(self, columns: list[int]) -> Array:
        """One column as a vector, or several as a matrix."""
        i, names = columns[0], [self.names[i] for i in columns]
        problem = self.problem(columns) if len(columns) > 1 else None
        if len(columns) == 1:
            column = self.frame.iloc[:, i]
            value = column if i in self.text else plain(column.to_numpy())
            is_last = 0 < i == len(self.names) - 1 and names[0].isdecimal()
            where = (
                "the last column" if is_last else f"column {names[0]}" if names[0] else "the index"
            )
        else:
            where = f"columns {names[0]} to {names[-1]}"
            value = np.broadcast_to(0.0, (len(self.frame), len(columns)))
            if not problem:
                block = self.frame.iloc[:, columns]
                value = np.ascontiguousarray(block.to_numpy(np.result_type(*set(block.dtypes))))
        return Array(
            names[0],
            value,
            f"{where} of {self.file}"
            if len(columns) < len(self.names) + len(self.apart)
            else self.file,
            self.file,
            names if self.header else None,
            problem=problem,
            spelled=self.spelled.get(i) if len(columns) == 1 else None,
            pieces=self.pieces,
        )

    def problem(self, columns: list[int], gaps: bool = False) -> str | None:
        """Describe the first cell that is not a number. With `gaps`, empty cells are allowed."""
        block = self.frame.iloc[:, columns]
        bad = block.isna().to_numpy().copy()
        floats = [place for place, dtype in enumerate(block.dtypes) if dtype.kind == "f"]
        bad[:, floats] |= np.isinf(block.iloc[:, floats].to_numpy(float))
        for place, i in enumerate(columns):
            if i in self.text:
                failed = pd.to_numeric(block.iloc[:, place], errors="coerce").isna().to_numpy()
                bad[:, place] = failed if failed.any() else True
        if gaps:
            bad &= block.notna().to_numpy()
        if not bad.any():
            return None
        row, place = divmod(int(bad.argmax()), len(columns))
        cell = block.iloc[row, place]
        found = "no value" if pd.isna(cell) else f"{str(cell)[:40]!r}, not a plain number,"
        name = repr(self.names[columns[place]]) if self.header else columns[place] + 1
        advice = " Use a decimal point, and no mark between thousands." * ("," in str(cell))
        return f"{self.file} has {found} in data row {row + 1}, column {name}.{advice}"


#: What a file holds.
Content = Table | list[Array]
