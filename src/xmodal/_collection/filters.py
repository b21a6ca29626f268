"""Choosing and sorting items by their metadata."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from xmodal._collection.columns import FOLDER, Cells, Columns, Reading
from xmodal._collection.connection import Connection
from xmodal._collection.gallery import Gallery
from xmodal._collection.values import HUGE, as_texts, comparable, read_number, read_period
from xmodal._core.work import SERIAL
from xmodal._tables.names import clean_name

Where = Mapping[str, Any]

OPERATORS = ("=", "!=", "<", "<=", ">", ">=")
#: Longer numbers, such as ids, are not exact as floats. They are equal only if spelled alike.
_EXACT_BELOW = 2.0**53


def read_where(filters: Iterable[str]) -> dict[str, Any]:
    """Filters as people type them, such as label=harbor or year>=2020, as a dict for `where`."""
    where: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for each in filters:
        found = re.fullmatch(r"(.*?)(==|!=|<=|>=|=>|=<|<>|[=<>])(.*)", each, re.DOTALL)
        if not (found and found[1].strip()) or found[2] in ("=>", "=<", "<>"):
            raise ValueError(
                f"A filter is COLUMN=VALUE, as in label=harbor, or uses one of !=, <, <=, > and "
                f">=, as in year>=2020. {each!r} is neither."
            )
        where[found[1].strip()][found[2].replace("==", "=")].append(found[3].strip())
    return {name: its["="] if list(its) == ["="] else dict(its) for name, its in where.items()}


def matching(db: Connection, gallery: Gallery, where: Where | None) -> np.ndarray:
    """For each place in the gallery, whether its item meets every condition."""
    if not isinstance(where, Mapping | None):
        raise TypeError(f"A filter is a dict from column to value, not {where!r:.60}.")
    matches = gallery.present.copy()
    for name, condition in (where or {}).items():
        cells = _named(gallery.columns(db), name)
        tests = condition if isinstance(condition, Mapping) else {"=": condition}
        if not tests or any(operator not in OPERATORS for operator in tests):
            raise ValueError(
                f"The filter on {name!r} is {condition!r:.60}, but its keys must be among "
                f'{", ".join(OPERATORS)}, as in {{{name!r}: {{">=": 2020, "<": 2024}}}}.'
            )
        bounds = {operator: tests[operator] for operator in OPERATORS[2:] if operator in tests}
        if bounds:
            matches &= _having(cells, _within(cells, name, bounds), len(matches))
        if "=" in tests:
            matches &= _having(cells, _equal(cells, name, tests["="]), len(matches))
        if "!=" in tests:
            matches &= ~_having(cells, _equal(cells, name, tests["!="]), len(matches))
    return matches


def sorted_places(db: Connection, gallery: Gallery, places: np.ndarray, sort: str) -> np.ndarray:
    """Places by a column, or by "-column" from high to low. Items with no value come last."""
    if not isinstance(sort, str):
        raise TypeError(f'sort is a column, as in "year" or "-year", not {sort!r:.60}.')
    columns = gallery.columns(db)
    descending = sort.startswith("-") and not columns.get(sort)
    cells = _named(columns, name := sort[descending:])
    keys = np.full(len(gallery.present), np.nan)
    np.fmin.at(keys, cells.places, cells.ranks(name)[cells.codes] * (-1 if descending else 1))
    return places[np.argsort(keys[places], kind="stable")]


def passing(db: Connection, where: Where | None) -> np.ndarray:
    """The numbers of the items that pass a filter."""
    gallery = Gallery(db, SERIAL)
    return gallery.numbers[matching(db, gallery, where)]


def column_values(db: Connection, name: str, required: bool = True) -> dict[int, list[str]]:
    """By item number, the values of a column as text. Equal values have one spelling."""
    gallery, values = Gallery(db, SERIAL), defaultdict(list)
    if not (required or _find(gallery.columns(db), name)):
        return {}
    cells = _named(gallery.columns(db), name)
    numbers = gallery.numbers[cells.places]
    for number, code in zip(numbers.tolist(), cells.codes.tolist(), strict=True):
        values[number].append(cells.spellings[code])
    return dict(values)


def _find(columns: Columns, name: str) -> Cells | None:
    if cells := columns.get(name):
        return cells
    alike = (each for each in columns.names() if comparable(each) == comparable(str(name)))
    return next(map(columns.get, alike), None)


def _named(columns: Columns, name: str) -> Cells:
    if (cells := _find(columns, name)) is None:
        names = ", ".join(columns.names())
        known = f"The columns are {names}." if names else "There are none."
        raise ValueError(f"No item has a column {name!r}. {known}")
    return cells


def _having(cells: Cells, values: np.ndarray, n_places: int) -> np.ndarray:
    """Turn a mask over the distinct values into a mask over the gallery's places."""
    marks = np.zeros(n_places, bool)
    marks[cells.places.compress(values.take(cells.codes))] = True
    return marks


def _equal(cells: Cells, name: str, given: Any) -> np.ndarray:
    """The distinct values that equal any that is given. A date matches all within its period."""
    marks = np.zeros(len(cells.spellings), bool)
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    for value in given if several else [given]:
        for text in map(comparable, as_texts(value)):
            if text not in cells.code_of and comparable(str(name)) == FOLDER:
                text = clean_name(text)  # as a shell completes it, on any system
            code = cells.code_of.get(text)
            if spelled := code is not None and cells.counts[code] > 0:
                marks[code] = True
            if not (period := _period(cells.reading, text)):
                continue
            # The catalogue numbers 1987.1 and 1987.10 differ, so text that is found is final.
            by_value = isinstance(value, Real) or cells.reading.type == "date"
            if not spelled or (by_value and not cells.reading.ambiguous):
                numbers = cells.ordered(name).numbers
                if not _EXACT_BELOW <= abs(period[0]) < HUGE:
                    marks |= (numbers >= period[0]) & (numbers < period[1])
    return marks


def _within(cells: Cells, name: str, bounds: Mapping[str, Any]) -> np.ndarray:
    """The distinct values that are within all bounds."""
    if (reading := cells.ordered(name)).type == "text":
        raise ValueError(
            f"A range needs numbers or dates, but most of the column {name!r} is text, such as "
            f"{cells.spellings[cells.codes[0]]!r:.60}."
        )
    low, high = -math.inf, math.inf
    for operator, given in bounds.items():
        for text in as_texts(given) or [""]:
            if not (period := _period(reading, comparable(text))):
                form = "a number" if reading.type == "number" else "2020, 2020-05 or 2020-05-31"
                raise ValueError(
                    f"The column {name!r} has {reading.type}s, so its bound is {form}, "
                    f"not {text!r:.60}."
                )
            bound = period[operator in (">", "<=")]
            low, high = (max(low, bound), high) if ">" in operator else (low, min(high, bound))
    return (reading.numbers >= low) & (reading.numbers < high)


def _period(reading: Reading, text: str) -> tuple[float, float] | None:
    """The half-open interval of numbers that count as equal to a filter's value."""
    if reading.type == "date":
        return read_period(text, reading.name == "day first")
    if reading.type == "text":
        return None
    number = read_number(text, "," in text and reading.name == "decimal comma")
    return None if math.isnan(number) else (number, math.nextafter(number, math.inf))
