"""The filters that are worth offering, and what is chosen in them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from xmodal._collection import Column

#: A column with more values gets a box to type in, which offers this many of the commonest.
MAX_CHOICES = 300
#: Further columns still filter through an address, or a click on a value in a record.
MAX_CONTROLS = 20
#: Values that are longer than this on average are prose, which the search box finds.
_MAX_LETTERS = 60
#: A column with this few values gets a menu, even if most of them occur once.
_FEW = 12
_OPERATOR = re.compile(r"[<>!=]?=|[<>]")


@dataclass
class Control:
    """A "menu", a "box" to type a value in, or a "range"."""

    kind: str
    name: str
    column: Column
    #: The values that the address gives it, by operator.
    chosen: dict[str, str] = field(default_factory=dict)

    @property
    def choices(self) -> list[tuple[str, int]]:
        return sorted(self.column.values.items(), key=lambda item: _natural(item[0]))


def controls_for(
    columns: Mapping[str, Column], size: int, filters: Sequence[str]
) -> tuple[list[Control], list[str]]:
    """The controls, filled in from `filters`, and the filters that none of them shows."""
    controls = [
        Control(kind, name, column)
        for name, column in columns.items()
        if can_filter(name) and (kind := _kind(column, size))
    ][:MAX_CONTROLS]
    by_name, others = {control.name: control for control in controls}, []
    for each in filters:
        name, operator, value = _parts(each)
        control = by_name.get(name)
        if control and operator not in control.chosen and _shows(control, operator, value):
            control.chosen[operator] = value
        else:
            others.append(each)
    return controls, others


def chips(filters: Sequence[str]) -> dict[str, list[str]]:
    """A label for each filter in force. A column's alternatives share one."""
    grouped = defaultdict(list)
    for each in filters:
        grouped[_parts(each)[:2]].append(each)
    labels = {}
    for (name, operator), group in grouped.items():
        values = ", ".join(_parts(each)[2] for each in group[:3])
        rest = f" and {len(group) - 3:,} more" if len(group) > 3 else ""
        sign = {"=": ":", "!=": " ≠", ">=": " ≥", "<=": " ≤"}.get(operator, f" {operator}")
        labels[f"{name}{sign} {values}{rest}"] = group
    return labels


def can_filter(name: str) -> bool:
    """Whether a typed filter can name this column."""
    return not re.search(r"[<>=]|!$", name)


def bound(value: Any) -> str:
    """A column's least or greatest value, as one would type it."""
    return value[:10] if isinstance(value, str) else f"{value:.15g}"


def _kind(column: Column, size: int) -> str | None:
    if column.type != "text":
        return "range" if column.low != column.high else None
    if column.n_values == 1 and column.n_items == size:
        return None  # a filter on it would leave out nothing
    counts = list(column.values.values())
    if not counts or sum(map(len, column.values)) > _MAX_LETTERS * len(counts):
        return None
    n_uses = sum(counts) + column.n_values - len(counts)
    if n_uses < 2 * column.n_values and not (column.n_values <= _FEW and column.n_values < size):
        return None  # names and numbers of single items
    return "menu" if column.n_values <= MAX_CHOICES else "box"


def _shows(control: Control, operator: str, value: str) -> bool:
    if control.kind == "range":
        return operator in (">=", "<=")
    return operator == "=" and (control.kind == "box" or value in control.column.values)


def _parts(typed: str) -> tuple[str, str, str]:
    if not (found := _OPERATOR.search(typed)):
        return typed, "", ""
    return typed[: found.start()].strip(), found[0].replace("==", "="), typed[found.end() :].strip()


def _natural(text: str) -> list[tuple[int, str]]:
    """A key that puts "box 9" before "Box 10"."""
    pieces = re.split(r"(\d+)", text.casefold())
    return [(len(piece) if piece.isdecimal() else 0, piece) for piece in pieces]
