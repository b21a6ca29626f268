"""The items' metadata in memory, column by column, for filters and sorting."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from xmodal._collection.values import HUGE, READINGS, as_texts, comparable, iso_date, read_all_ways

#: The column that every photo below the top of its folder has, unless metadata takes the name.
FOLDER = "folder"


@dataclass(frozen=True)
class Column:
    """A summary of a column of metadata."""

    #: "number" or "date" if at least half of its distinct values are such, and otherwise "text".
    type: str
    n_items: int
    n_values: int
    #: The commonest values, with the number of items that have each.
    values: dict[str, int]
    #: The range of a column of numbers, or of dates as YYYY-MM-DD.
    low: float | str | None
    high: float | str | None


class Reading(NamedTuple):
    """How a column is parsed, and each distinct value as a number, or NaN if it is not one."""

    name: str | None
    numbers: np.ndarray
    #: A value that another reading fits as well, with a different result.
    ambiguous: str | None = None

    @property
    def type(self) -> str:
        return READINGS[self.name] if self.name else "text"


class Cells:
    """One column. Cell i says that the item at `places[i]` has the distinct value `codes[i]`."""

    def __init__(self) -> None:
        self.places, self.codes = np.zeros(0, np.intp), np.zeros(0, np.intp)
        #: The code of each comparable text, and each code's first spelling.
        self.code_of: dict[str, int] = {}
        self.spellings: list[str] = []
        self._read = np.zeros((0, len(READINGS)))
        self._summaries: dict[int, Column] = {}

    def replace(self, values: dict[int, Any]) -> None:
        """Give some places these values, in place of those that they had."""
        new = [(place, text) for place, value in values.items() for text in as_texts(value)]
        codes = {text: self._code(text) for text in dict.fromkeys(text for _, text in new)}
        distinct = dict.fromkeys((place, codes[text]) for place, text in new)
        cells = np.array(list(distinct), np.intp).reshape(-1, 2)
        old = np.flatnonzero(np.isin(self.places, list(values)))
        self.places = np.append(np.delete(self.places, old), cells[:, 0])
        self.codes = np.append(np.delete(self.codes, old), cells[:, 1])
        self._summaries.clear()
        for cached in ("counts", "reading"):
            vars(self).pop(cached, None)

    def _code(self, text: str) -> int:
        code = self.code_of.setdefault(comparable(text), len(self.spellings))
        if code == len(self.spellings):
            self.spellings.append(text.strip())
        return code

    @cached_property
    def counts(self) -> np.ndarray:
        """For each distinct value, the number of items that have it now."""
        return np.bincount(self.codes, minlength=len(self.spellings))

    @cached_property
    def reading(self) -> Reading:
        """The reading that fits most values. One such as 25/12/2020 settles the whole column."""
        if new := self.spellings[len(self._read) :]:
            self._read = np.vstack([self._read, [read_all_ways(comparable(t)) for t in new]])
        used = self.counts > 0
        fits = [np.count_nonzero(used & ~np.isnan(way)) for way in self._read.T]
        best = int(np.argmax(fits))
        if 2 * fits[best] < max(int(used.sum()), 1):
            return Reading(None, np.full(len(used), np.nan))
        numbers, ambiguous = self._read[:, best].copy(), None
        if best % 2 == 0 and fits[best + 1] == fits[best]:
            differing = np.flatnonzero(used & (np.abs(numbers - self._read[:, best + 1]) > 0))
            # 1.234 alone is a fraction, as in every programming language.
            texts = (self.spellings[code] for code in differing)
            ambiguous = next((text for text in texts if best or "," in text), None)
        return Reading(list(READINGS)[best], numbers, ambiguous)

    def ordered(self, name: str) -> Reading:
        """The reading for ranges and sorting. An ambiguous one is refused."""
        if example := (reading := self.reading).ambiguous:
            cause, cure = {
                "number": ("thousands or a fraction", "numbers as 1234 or 1.234"),
                "date": ("day first or month first", "dates as YYYY-MM-DD"),
            }[reading.type]
            raise ValueError(
                f"The column {name!r} cannot be put in order: {example} may be {cause}, and no "
                f"other value tells. Write its {cure}."
            )
        return reading

    def ranks(self, name: str) -> np.ndarray:
        """For each distinct value, a number to sort by. In text, 2 comes before 10."""
        if (reading := self.ordered(name)).name:
            return reading.numbers

        def natural(code: int) -> list[Any]:
            parts: list[Any] = re.split(r"([0-9]{1,50})", comparable(self.spellings[code]))
            parts[1::2] = map(int, parts[1::2])
            return parts

        return np.argsort(sorted(range(len(self.spellings)), key=natural)).astype(float)

    def summary(self, most: int) -> Column:
        if most not in self._summaries:
            counts, reading = self.counts, self.reading
            kind = "text" if reading.ambiguous else reading.type
            ends: list[Any] = [None, None]
            numbers = reading.numbers[(counts > 0) & (np.abs(reading.numbers) < HUGE)]
            if kind != "text" and len(numbers):
                ends = [float(numbers.min()), float(numbers.max())]
                ends = [iso_date(end) if kind == "date" else _whole(end) for end in ends]
            n_values = int(np.count_nonzero(counts))
            commonest = np.argsort(-counts, kind="stable")[: min(most, n_values)]
            values = {self.spellings[code]: int(counts[code]) for code in commonest}
            n_items = int(np.count_nonzero(np.bincount(self.places)))
            self._summaries[most] = Column(kind, n_items, n_values, values, *ends)
        return self._summaries[most]


def _whole(number: float) -> float:
    return int(number) if number.is_integer() else number


class Columns:
    """All the columns. Changes are applied lazily, so a filter pays only for those it uses."""

    def __init__(self) -> None:
        self._cells: dict[str, Cells] = {}
        #: By column, the new values of the places that have changed.
        self._waiting: dict[str, dict[int, Any]] = {}

    def change(self, place: int, name: str, metadata: dict[str, Any]) -> None:
        """Set the values of the item at a place. A deleted item has none."""
        if "/" in name:
            metadata = {FOLDER: list(accumulate(name.split("/")[:-1], "{}/{}".format))} | metadata
        for column in self._waiting.keys() - metadata.keys():
            if column in self._cells or place in self._waiting[column]:
                self._waiting[column][place] = []
        for column, value in metadata.items():
            self._waiting.setdefault(column, {})[place] = value

    def names(self) -> list[str]:
        return [name for name in self._waiting if self.get(name)]

    def summaries(self, most: int) -> dict[str, Column]:
        return {name: self._cells[name].summary(most) for name in self.names()}

    def get(self, name: str) -> Cells | None:
        """A column, if any item has it."""
        if waiting := self._waiting.get(name):
            self._cells.setdefault(name, Cells()).replace(waiting)
            waiting.clear()
        cells = self._cells.get(name)
        return cells if cells and len(cells.places) else None
