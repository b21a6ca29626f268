"""Metadata is kept as it was typed. This reads it as text, as numbers and as dates."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any

import numpy as np

#: The ways to read a column, in order of preference, each with the type that it gives.
READINGS = {
    "decimal point": "number",
    "decimal comma": "number",
    "day first": "date",
    "month first": "date",
}

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, month in enumerate(_MONTHS.split(), 1)
    for spelling in (month, month[:3], month[:4])
}
_TIME = r"(?:[t, ]+(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? ?([ap]m)? ?(?:z|utc|[+-]\d\d:?\d*)?)?"
_YEAR_FIRST = re.compile(rf"([12]\d\d\d)(?:[-/:](\d\d?)(?:[-/:](\d\d?){_TIME})?)?")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2([12]\d\d\d){_TIME}")
_NAMED_MONTH = re.compile(
    rf"(?:(\d\d?)(?:st|nd|rd|th|\.)?[- ])?([a-z]{{3,9}})\.?[- ]"
    rf"(?:(\d\d?)(?:st|nd|rd|th)?,? )?([12]\d\d\d){_TIME}"
)
_NUMBER = (
    r"[-+]?(?:(?:[1-9]\d?\d?(?:[{group} ']\d\d\d)+|\d+)(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?"
)
_POINT = re.compile(_NUMBER.format(group=",", point=r"\."))
_COMMA = re.compile(_NUMBER.format(group=".", point=","))
_SIGNS = str.maketrans("\N{MINUS SIGN}", "-", "$€£¥%")
#: Infinity is read as a number beyond all others, which ranges can still end above.
HUGE = 1e308
_INFINITIES = {"inf": HUGE, "infinity": HUGE, "-inf": -HUGE, "-infinity": -HUGE}


def valid_text(text: str) -> str:
    """Text that can be stored: half of a surrogate pair becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def plain_record(record: Mapping[Any, Any]) -> dict[str, Any]:
    """Metadata that strict JSON can hold, without its missing values."""
    values = {valid_text(str(name)): _plain(value) for name, value in record.items()}
    return {name: value for name, value in values.items() if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.astype(str).tolist() if value.dtype.kind == "M" else value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    if isinstance(value, bool | int | float | None):
        return value
    if isinstance(value, Mapping):
        return plain_record(value)
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(each) for each in value]
    return valid_text(str(value))


def as_texts(value: Any) -> list[str]:
    """A value, or each of several, as text. Missing and blank values are left out."""
    if isinstance(value, str):
        return [value] if value.strip() else []
    if isinstance(value, (int, np.bool_)):
        return [str(value).lower()]
    if isinstance(value, Mapping):
        return as_texts(value.values())
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return [text for each in value for text in as_texts(each)]
    if isinstance(value, float | np.floating) and value.is_integer():
        return [str(int(value))]
    return [] if value is None else [value.isoformat() if isinstance(value, date) else str(value)]


def comparable(text: str) -> str:
    """What two spellings of one value share: Pikachu and pikachu, or 2020 and 2020.0."""
    text = unicodedata.normalize("NFC", text.strip().casefold())
    if text.endswith("0") and (whole := re.fullmatch(r"(-?\d+)\.0+", text)):
        return whole[1]
    return text


def read_all_ways(text: str) -> tuple[float, ...]:
    """The value of comparable text under each of the `READINGS`, or NaN. A date is its start."""
    if not re.search(r"\d|^-?inf", text):
        return (math.nan,) * len(READINGS)
    if text.isascii() and text.isdigit() and len(text) <= 15 and len(text) != 4:  # no year
        return float(text), float(text), math.nan, math.nan
    periods = (read_period(text, day_first) for day_first in (True, False))
    starts = (period[0] if period else math.nan for period in periods)
    return read_number(text, False), read_number(text, True), *starts


def read_number(text: str, comma: bool) -> float:
    """A number with a decimal point or comma, perhaps in groups or with a currency; or NaN."""
    text = unicodedata.normalize("NFKC", text).translate(_SIGNS).strip()
    if negative := re.fullmatch(r"\((.*)\)|(.*)-", text):  # as accountants write it
        text = f"-{negative[1] or negative[2]}"
    if not (_COMMA if comma else _POINT).fullmatch(text):
        return _INFINITIES.get(text, math.nan)
    number = float(re.sub("[. ']" if comma else "[, ']", "", text).replace(",", "."))
    return number if math.isfinite(number) else math.nan


def read_period(text: str, day_first: bool) -> tuple[float, float] | None:
    """The start of a year, month, day or moment, and a bound on its end, as YYYYMMDDhhmmss.

    A time is taken as it is written, whatever its time zone.
    """
    text = unicodedata.normalize("NFKC", text)
    if found := _YEAR_FIRST.fullmatch(text):
        year, month, day, *time = found.groups()
    elif found := _YEAR_LAST.fullmatch(text):
        day, separator, month, year, *time = found.groups()
        if not day_first and separator != ".":
            day, month = month, day
    elif (found := _NAMED_MONTH.fullmatch(text)) and found[2] in _MONTH_NUMBERS:
        before, name, after, year, *time = found.groups()
        day, month = before or after, str(_MONTH_NUMBERS[name])
    else:
        return None
    *clock, half = time
    parts: list[Any] = [int(part) for part in (year, month, day, *clock) if part is not None]
    if half:
        parts[3] = parts[3] % 12 + 12 * (half == "pm")
    try:
        start = datetime(*parts, *[1, 1][len(parts) - 1 :])
    except ValueError:
        return None
    return _packed(start.timetuple()[:6]), _packed(parts) + 100 ** (6 - len(parts))


def _packed(parts: Iterable[int]) -> float:
    return float(sum(part * 100 ** (5 - place) for place, part in enumerate(parts)))


def iso_date(start: float) -> str:
    """The day of a period's start."""
    digits = str(int(start))
    return f"{digits[:4]}-{digits[4:6]}-{digits[6:8]}"
