"""How a piece of work is run: on how many threads, and whether its progress is shown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from xmodal._core import cluster
from xmodal._core.progress import progress
from xmodal._core.threads import Item, Result, imap


@dataclass(frozen=True)
class Work:
    """The `n_threads` and `verbose` of a call, as handed down to solvers."""

    n_threads: int | None = None
    verbose: bool | None = None

    @contextmanager
    def bar(self, title: str | None, total: int | None) -> Iterator[Callable[[], Any]]:
        """Show progress, and give the function that counts a step. With no title, show nothing.

        A loop that may stop early has no `total`, as the time left would be misleading.
        """
        with progress(title, total, self.verbose) as shown:
            yield shown.step

    def compute(self, lazy: Any, title: str | None = None) -> Any:
        """Compute a Dask array or delayed value, with progress and the workers' warnings."""
        with progress(title and f"{title} (tasks)", None, self.verbose) as shown:
            return cluster.compute(lazy, shown)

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


def computed(value: Any) -> Any:
    """A value, computed if it is Dask's. Dask's own wait sees Ctrl-C 10 s late on Windows."""
    return SERIAL.compute(value) if hasattr(value, "dask") else value
