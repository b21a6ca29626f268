"""Keeping the time limit."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from xmodal._core.work import Work


class OutOfTime(Exception):
    """The search has reached its deadline."""


class Clock:
    """A deadline that the search checks between its steps, each a fraction of a second."""

    def __init__(self, limit: float | None) -> None:
        self.start = monotonic()
        self.deadline = self.start + (math.inf if limit is None else limit)
        #: Some work was left undone for lack of time.
        self.ran_out = False
        #: The seconds for which the clock was stopped.
        self.stood = 0.0

    @property
    def elapsed(self) -> float:
        """Seconds since the start."""
        return monotonic() - self.start - self.stood

    def check(self, ahead: float = 0.0) -> None:
        """Raise OutOfTime at the deadline, or so many seconds `ahead` of it."""
        if monotonic() + ahead >= self.deadline + self.stood:
            self.ran_out = True
            raise OutOfTime

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Work that does not count as search."""
        start = monotonic()
        try:
            yield
        finally:
            self.stood += monotonic() - start

    @contextmanager
    def share(self, share: float) -> Iterator[None]:
        """Run a stage until it ends or has used this share of the time that is left."""
        deadline, now = self.deadline, monotonic() - self.stood
        self.deadline = now + share * (deadline - now)
        try:
            with suppress(OutOfTime):
                yield
        finally:
            self.deadline = deadline


@dataclass(frozen=True)
class TimedWork(Work):
    """Work that looks at the clock before each of its items."""

    clock: Clock = field(kw_only=True)

    def each(
        self,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        consume: Callable[[Any], Any],
        title: str | None = None,
    ) -> None:
        def in_time(item: Any) -> Any:
            self.clock.check()
            return function(item)

        super().each(in_time, items, consume, title)
