"""Checks of single parameters, with messages that name them."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def check_int(name: str, value: Any, least: int = 1) -> int:
    """A whole number, `least` or more."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return int(value)


def check_float(name: str, value: Any, *, positive: bool = False, most: float = math.inf) -> float:
    """A finite number from zero (excluded if `positive`) to `most`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and 0 <= number <= most) or (positive and number == 0):
        low = "above 0" if positive else "at least 0"
        high = f" and at most {most:g}" if math.isfinite(most) else ""
        raise ValueError(f"{name} must be a finite number, {low}{high}, not {value!r}.")
    return number


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """One of a few values."""
    if getattr(value, "ndim", 0) or not any(value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")
