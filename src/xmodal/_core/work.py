"""How a piece of work is run: on how many threads, and with or without a progress bar."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from xmodal._core.threads import Item, Result, imap

#: By default a bar appears, on a terminal only, once the work has lasted this many seconds.
BAR_DELAY = 2.0


class _Bar(tqdm):
    monitor_interval = 0  # no background thread


@dataclass(frozen=True)
class Work:
    """The `n_threads` and `verbose` of a call, as handed down to solvers."""

    n_threads: int | None = None
    verbose: bool | None = None

    @contextmanager
    def bar(self, title: str | None, total: int | None) -> Iterator[Callable[[], Any]]:
        """A progress bar on stderr, as the function that moves it a step. No title, no bar."""
        if title is None or (self.verbose is not None and not self.verbose):
            yield lambda: None
            return
        with _Bar(
            desc=title,
            total=total,
            leave=False,
            disable=False if self.verbose else None,
            delay=0 if self.verbose else BAR_DELAY,
        ) as bar:
            yield bar.update

    def each(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        consume: Callable[[Result], Any],
        title: str | None = None,
    ) -> None:
        """Run `function` on the threads, and `consume` on its results here, in order."""
        results: Any = imap(function, items, self.n_threads)
        with closing(results), self.bar(title, len(items)) as step:
            for result in results:
                consume(result)
                step()

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], title: str | None = None
    ) -> list[Result]:
        """``[function(item) for item in items]``, on the threads."""
        results: list[Result] = []
        self.each(function, list(items), results.append, title)
        return results


#: For work that is itself one block of a threaded loop, or one task of a cluster.
SERIAL = Work(n_threads=1, verbose=False)
