"""Running pure functions on the partitions of the rows, here or under the user's Dask scheduler.

A function takes a partition's state first and a `Work` last. What it reports is added up over
the partitions with ``+``, and only that sum reaches the caller. States are never changed in
place, so Dask can rebuild those of a lost worker.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xmodal._core.rows import Rows
from xmodal._core.threads import single_threaded_blas
from xmodal._core.work import SERIAL, Work


@dataclass(frozen=True)
class Source:
    """A partition's first state: the number of its first row, its views and any given groups."""

    offset: int
    views: list[Rows]
    groups: np.ndarray | None

    def own(self, rows: np.ndarray) -> np.ndarray:
        """Where those of the increasing row numbers that fall in this partition are in it."""
        first, last = np.searchsorted(rows, [self.offset, self.offset + len(self.views[0])])
        return rows[first:last] - self.offset


class Runner:
    """All the rows as one partition, in this process."""

    n_partitions = 1

    def __init__(self, views: Sequence[Rows], groups: np.ndarray | None, work: Work) -> None:
        self.state: Any = Source(0, list(views), groups)
        self.work = work

    def step(self, function: Callable[..., tuple[Any, Any]], *args: Any) -> Any:
        """Replace each state by the first result of `function`, and add up the second."""
        self.state, report = function(self.state, *args, self.work)
        return report

    def ask(
        self, function: Callable[..., Any], *args: Any, then: Callable[..., Any] | None = None
    ) -> Any:
        """Add up `function` over the states. ``then(sum, work)`` runs where the rows are."""
        total = function(self.state, *args, self.work)
        return then(total, self.work) if then else total


class DaskRunner(Runner):
    """One state for each partition of Dask arrays, kept on the workers."""

    def __init__(self, views: Sequence[Rows], groups: np.ndarray | None) -> None:
        from dask import delayed

        from xmodal._core.cluster import constant, partitions

        self.outcomes = [
            delayed(_source)(rows.start, local, None if groups is None else constant(groups[rows]))
            for rows, local in partitions(views)
        ]
        self.n_partitions = len(self.outcomes)

    def step(self, function: Callable[..., tuple[Any, Any]], *args: Any) -> Any:
        from dask import persist

        from xmodal._core.cluster import tree

        self.outcomes = list(persist(*self._tasks(function, args)))
        return tree([outcome[1] for outcome in self.outcomes]).compute()

    def ask(
        self, function: Callable[..., Any], *args: Any, then: Callable[..., Any] | None = None
    ) -> Any:
        from dask import delayed

        from xmodal._core.cluster import constant, tree

        total = tree(self._tasks(function, args))
        return (delayed(_call)([total], constant(_Call(then, ()))) if then else total).compute()

    def _tasks(self, function: Callable[..., Any], args: tuple) -> list[Any]:
        from dask import delayed

        from xmodal._core.cluster import constant

        call = constant(_Call(function, args))
        return [delayed(_call)(outcome, call) for outcome in self.outcomes]


def make_runner(views: Sequence[Rows], groups: np.ndarray | None, work: Work) -> Runner:
    """The runner that suits where the views are."""
    if any(view.distributed for view in views):
        return DaskRunner(views, groups)
    return Runner(views, groups, work)


class _Call:
    """A function and its arguments, in a form that Dask does not take for a task."""

    def __init__(self, function: Callable[..., Any], args: tuple) -> None:
        self.function, self.args = function, args


def _source(offset: int, views: list[Rows], groups: np.ndarray | None) -> tuple[Source, None]:
    return Source(offset, views, groups), None


def _call(outcome: Sequence[Any], call: _Call) -> Any:
    with single_threaded_blas():
        return call.function(outcome[0], *call.args, SERIAL)
