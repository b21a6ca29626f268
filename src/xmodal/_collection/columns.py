"""The items' metadata in memory, column by column, for filters and sorting."""

import re
from collections.abc import Iterable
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
    """How a column is read, and its distinct values as numbers: NaN for those that are none."""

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
        self.places, self.codes = np.zeros(0, np.int32), np.zeros(0, np.int32)
        #: The code of each comparable text, and each code's first spelling.
        self.code_of: dict[str, int] = {}
        self.spellings: list[str] = []
        self._read = np.zeros((0, len(READINGS)))
        self._summaries: dict[int, Column] = {}

    def replace(self, changed: np.ndarray, places: list[int], texts: list[str]) -> None:
        """Drop the cells of the places that `changed` marks, and add these."""
        codes = {text: self._code(text) for text in dict.fromkeys(texts)}
        cells = np.array([places, [codes[text] for text in texts]], np.int32)
        if len(set(places)) < len(places):  # a list may hold a value twice
            cells = np.unique(cells, axis=1)
        stay = ~changed[self.places]
        self.places = np.concatenate([self.places[stay], cells[0]])
        self.codes = np.concatenate([self.codes[stay], cells[1]])
        self._summaries.clear()
        for cached in ("counts", "reading"):
            vars(self).pop(cached, None)

    def _code(self, text: str) -> int:
        if (code := self.code_of.setdefault(comparable(text), len(self.spellings))) == len(
            self.spellings
        ):
            self.spellings.append(text.strip())
        return code

    @cached_property
    def counts(self) -> np.ndarray:
        """For each distinct value, the items that have it now."""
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
        """The reading, for ranges and sorting, which must not guess."""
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


def replace_cells(
    columns: dict[str, Cells], changed: np.ndarray, rows: Iterable[tuple[int, str, dict[str, Any]]]
) -> None:
    """Bring columns up to date with the place, id and metadata of the items that have changed."""
    new: dict[str, tuple[list[int], list[str]]] = {name: ([], []) for name in columns}
    for place, name, metadata in rows:
        if "/" in name:
            metadata = {FOLDER: list(accumulate(name.split("/")[:-1], "{}/{}".format))} | metadata
        for column, value in metadata.items():
            places, texts = new.setdefault(column, ([], []))
            for text in as_texts(value):
                places.append(place)
                texts.append(text)
    for column, (places, texts) in new.items():
        (cells := columns.setdefault(column, Cells())).replace(changed, places, texts)
        if not len(cells.places):
            del columns[column]
