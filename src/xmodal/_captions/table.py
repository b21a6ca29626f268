"""The table that every caption file is read into, with a row for each photo or caption."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

Row = dict[str, Any]


@dataclass
class CaptionTable:
    """A table. `fixed` is True if the format defines its columns "image" and "caption"."""

    columns: list[str]
    rows: list[Row]
    fixed: bool = False
    notes: list[str] = field(default_factory=list)


def storable(value: Any) -> Any:
    """A value that JSON and UTF-8 can hold. NaN and binary data become None, which is missing."""
    match value:
        case str() if value.isascii():
            return value
        case str():  # an emoji that was cut in half leaves a lone surrogate
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case float() if math.isinf(value):
            return "Infinity" if value > 0 else "-Infinity"
        case float() if math.isnan(value):
            return None
        case None | int() | float():
            return value
        case Decimal():
            return storable(float(value))
        case datetime() if value.time() == time() and value.tzinfo is None:
            return value.date().isoformat()
        case date() | time():
            return value.isoformat()
        case list() | tuple():
            return [storable(each) for each in value]
        case dict():
            return {storable(str(key)): storable(each) for key, each in value.items()}
    return None if isinstance(value, bytes) else str(value)


def as_typed(value: Any) -> str:
    """A cell as a text file would have it: the number 7.0 is "7"."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def counted(names: Iterable[str], most: int = 3) -> str:
    """How many there are, and the first few."""
    names = list(names)
    return f"{len(names):,} ({', '.join(names[:most])}{', …' * (len(names) > most)})"
