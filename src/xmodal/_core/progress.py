"""Progress of long work: a bar on a terminal, and plain lines through `logging` elsewhere."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from tqdm import tqdm

logger = logging.getLogger("xmodal")

#: Unless `verbose` is True, a bar appears once the work has lasted this many seconds.
BAR_DELAY = 2.0
#: The seconds between lines: a tenth of the time so far, within these limits.
MIN_INTERVAL, MAX_INTERVAL = 10.0, 60.0

#: The work that is being logged now. Only the outermost announces its start and end.
_running: set["_Lines"] = set()


class Progress:
    """Counts the steps of some work. This base class shows nothing."""

    def step(self) -> None:
        """Count one more step."""

    def reach(self, done: int, total: int) -> None:
        """Set the count, for work whose steps are counted elsewhere."""

    def is_due(self) -> bool:
        """Whether a new count would be shown now, and so is worth taking."""
        return False


@contextmanager
def progress(title: str | None, total: int | None, verbose: bool | None) -> Iterator[Progress]:
    """Show the progress of the block: always if `verbose`, and by default if it lasts long."""
    if title is None or (verbose is not None and not verbose):
        yield Progress()
    elif sys.stderr is not None and sys.stderr.isatty():
        with _Bar(desc=title, total=total, leave=False, delay=0 if verbose else BAR_DELAY) as bar:
            yield bar
    else:
        lines = _Lines(title, total, bool(verbose))
        if verbose and not _running:
            lines.write()
        _running.add(lines)
        try:
            yield lines
        finally:
            _running.discard(lines)
        if lines.shown:
            lines.write(finished=True)


class _Bar(tqdm, Progress):
    monitor_interval = 0  # no background thread
    reached = 0.0

    def step(self) -> None:
        self.update()

    def reach(self, done: int, total: int) -> None:
        self.total, self.miniters, self.reached = total, 0, self.format_dict["elapsed"]
        self.update(done - self.n)

    def is_due(self) -> bool:
        elapsed = self.format_dict["elapsed"]
        return bool(elapsed - self.reached >= min(elapsed / 10, MIN_INTERVAL))


class _Lines(Progress):
    def __init__(self, title: str, total: int | None, verbose: bool) -> None:
        self.title, self.total, self.verbose = title, total, verbose
        self.done, self.shown = 0, False
        self.start = monotonic()
        self.due = self.start + MIN_INTERVAL

    def step(self) -> None:
        self.done += 1
        if self.is_due():
            self.write()

    def reach(self, done: int, total: int) -> None:
        self.done, self.total = done, total
        if self.is_due():
            self.write()

    def is_due(self) -> bool:
        return monotonic() >= self.due

    def write(self, finished: bool = False) -> None:
        now = monotonic()
        elapsed = now - self.start
        self.shown, self.due = True, now + min(max(elapsed / 10, MIN_INTERVAL), MAX_INTERVAL)
        line = f"{self.title}: {self._state(elapsed, finished)}"
        if logger.isEnabledFor(logging.INFO) and logger.hasHandlers():
            logger.info(line)
        elif self.verbose and sys.stderr is not None:  # asked for, but logging would drop it
            print(line, file=sys.stderr, flush=True)

    def _state(self, elapsed: float, finished: bool) -> str:
        time = tqdm.format_interval(elapsed)
        if finished:
            return f"finished in {time}"
        if not self.done and elapsed < MIN_INTERVAL:
            return "started"
        if not self.total:
            return f"{self.done:,} done in {time}"
        state = f"{self.done:,} of {self.total:,} ({100 * self.done // self.total}%) in {time}"
        if not 0 < self.done < self.total:
            return state
        return f"{state}, about {tqdm.format_interval(elapsed * (self.total / self.done - 1))} left"
