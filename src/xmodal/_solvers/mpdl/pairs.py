"""The training pairs, in partitions that are held in this process or by Dask's workers.

Work on them is a pure function that takes a partition's state first and a `Work` last. What it
reports is added up over the partitions with ``+``, and only that sum reaches the caller. States
are never changed in place, so Dask can rebuild those of a lost worker.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.blocks import Sums
from xmodal._core.copies import MAX_PARTNERS
from xmodal._core.groups import item_groups, shuffled
from xmodal._core.partitions import constant, local_rows, partitions, task, tree
from xmodal._core.rows import Matrix, Rows
from xmodal._core.threads import single_threaded_blas
from xmodal._core.work import SERIAL, Work
from xmodal._kernels import fista
from xmodal._solvers.mpdl.coordinates import Coordinates, WhitenedRows
from xmodal._solvers.mpdl.graph import Graph, turns
from xmodal._solvers.mpdl.settings import MPDLSettings

#: The most values of a view in any sample.
SAMPLE_VALUES = 1 << 24
#: The items in a partition. A row's neighbours are sought within its partition.
PARTITION_ITEMS = 100_000
#: For a worker to hold it, a partition of wide rows has at most so many values, or so many rows.
PARTITION_VALUES, WIDE_PARTITION_ROWS = 1 << 28, 20_000
#: Where the partitions are Dask's chunks, smaller chunks are joined.
MIN_PARTITION_ROWS = 5000


@dataclass(frozen=True)
class PartitionInput:
    """A partition's first state: the number of its first row, its views, groups and items."""

    offset: int
    views: list[Rows]
    groups: np.ndarray | None
    items: np.ndarray | None


@dataclass(frozen=True)
class Partition:
    """Some pairs, with all that is known of them. Codes are views × rows × atoms.

    Attributes
    ----------
    groups, sizes : arrays of shape (n,)
        Each pair's group, and that group's size over all the partitions (B in eq. 4).
    items : array of shape (n,) or None
        Rows with one number share an item, such as the captions of a photo.
    selected : uint8 array of shape (n,)
    trial : array or None
        The codes by which the pairs were last scored.
    scores, correlations : array or None
        Each pair's (e + γf) / g, and Z Dᵀ: kept from scoring for the code step that follows. To
        save memory, `correlations` is kept only where there is one partition.
    """

    offset: int
    features: list[WhitenedRows]
    groups: np.ndarray
    sizes: np.ndarray
    items: np.ndarray | None
    graph: Graph
    selected: np.ndarray
    codes: np.ndarray
    trial: np.ndarray | None = None
    scores: np.ndarray | None = None
    correlations: np.ndarray | None = None

    def __sizeof__(self) -> int:
        """By this Dask decides what to spill to disk, and what is too large to move."""
        arrays = [*vars(self).values(), *self.graph]
        held = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
        return held + sum(features.nbytes for features in self.features)

    def project(self, matrices: list[np.ndarray], work: Work) -> np.ndarray:
        """Z Mᵀ for each view, with M shaped like its dictionary."""
        out = fista.aligned(self.codes.shape, self.codes.dtype)
        for features, matrix, part in zip(self.features, matrices, out, strict=True):
            features.times(matrix.T, part, work)
        return out

    def squares(self) -> np.ndarray:
        """Each pair's squared length, over all the views."""
        return np.sum([features.squares for features in self.features], axis=0)


class TrainingPairs:
    """The partitions of some views, and the settings of the fit that runs on them.

    Attributes
    ----------
    states : list
        Each partition's state. With Dask, an entry is the delayed result of one task: the states
        of the partitions in one chunk, and their last report.
    coordinates : list
        How each view is whitened, once that is known.
    """

    def __init__(
        self, views: Sequence[Rows], groups: np.ndarray | None, settings: MPDLSettings, work: Work
    ) -> None:
        self.views, self.groups, self.settings, self.work = views, groups, settings, work
        self.n_rows, self.distributed = len(views[0]), any(view.distributed for view in views)
        self.items = item_groups(views) if settings.version > 1 else None
        self.coordinates: list[Coordinates] = []
        cuts = self._cuts()
        self.n_partitions = len(cuts) - 1
        self.states: list[Any] = (
            self._spread(cuts) if self.distributed else _divide(views, groups, self.items, cuts)[0]
        )

    def _cuts(self) -> np.ndarray:
        """The first row of each partition, and then the number of rows.

        By default they follow from the number of rows alone, so that the model does not depend on
        how the rows are stored. The last partition takes the remainder.
        """
        starts = [0]
        if self.settings.neighbors == "auto" and self.settings.version > 3:
            n_items = self.n_rows if self.items is None else int(self.items.max()) + 1
            rows_an_item = -(-self.n_rows // n_items)
            size = PARTITION_ITEMS * (rows_an_item if rows_an_item <= MAX_PARTNERS else 1)
            width = sum(1 if view.sparse else view.shape[1] for view in self.views)
            size = min(size, max(PARTITION_VALUES // width, WIDE_PARTITION_ROWS))
            starts += range(size, self.n_rows - size // 2, size)
        elif self.distributed:
            least = MIN_PARTITION_ROWS if self.settings.version > 2 else 1
            starts = [rows.start for rows, _ in partitions(self.views, least=least)]
        return np.array([*starts, self.n_rows])

    def _spread(self, cuts: np.ndarray) -> list[Any]:
        """A task takes the partitions that lie mostly in one chunk, so that few rows move."""
        chunks = next(view.data.chunks[0] for view in self.views if view.distributed)
        homes = np.searchsorted(np.cumsum(chunks), (cuts[:-1] + cuts[1:]) // 2, "right")
        firsts = [*np.unique(homes, return_index=True)[1], len(homes)]
        shares = [cuts[first : last + 1] for first, last in pairwise(firsts)]
        bounds = [slice(int(own[0]), int(own[-1])) for own in shares]
        marks = (self.groups, self.items)
        return [
            task(_divide, views, *(m if m is None else constant(m[rows]) for m in marks), own)
            for views, rows, own in zip(local_rows(self.views, bounds), bounds, shares, strict=True)
        ]

    def step(
        self, function: Callable[..., tuple[Any, Any]], *args: Any, title: str | None = None
    ) -> Any:
        """Replace each state by the first result of `function`, and add up the second."""
        if not self.distributed:
            return _step(function, args, self.states, self.work, title)
        from dask import persist

        self.states = list(persist(*self._tasks(function, args)))
        return self.work.compute(tree([outcome[1] for outcome in self.states]), title)

    def ask(self, function: Callable[..., Any], *args: Any, then: Any = None) -> Any:
        """Add up `function` over the states. ``then(sum, work)`` runs where the rows are."""
        if not self.distributed:
            total = _step(_asking, (function, *args), list(self.states), self.work)
            return then(total, self.work) if then else total
        total = tree([outcome[1] for outcome in self._tasks(_asking, (function, *args))])
        return self.work.compute(task(_finish, constant(then), total) if then else total)

    def _tasks(self, function: Callable[..., Any], args: tuple) -> list[Any]:
        call = constant(partial(_step_on_worker, function, args))
        return [task(operator.call, call, outcome) for outcome in self.states]

    def sample(self, most: int) -> np.ndarray:
        """The increasing numbers of some rows, the same wherever the rows are stored.

        No item has a second row in it until every item has one.
        """
        widest = max(1 if view.sparse else view.shape[1] for view in self.views)
        size = min(self.n_rows, most, max(SAMPLE_VALUES // widest, 256))
        random = np.random.default_rng(0)
        if self.items is None:
            return np.sort(random.choice(self.n_rows, size, replace=False))
        order = shuffled(random.permutation(self.n_rows), self.items, random)
        return np.sort(order[np.argsort(turns(self.items[order]), kind="stable")[:size]])

    def on_rows(self, rows: np.ndarray, function: Callable[..., Any], *args: Any) -> Any:
        """``function(blocks, *args, work)`` on a `sample`, run where the rows are."""
        return self.ask(_take, rows, then=lambda s, work: function([*map(_join, s)], *args, work))


def _divide(
    views: Sequence[Rows], groups: np.ndarray | None, items: np.ndarray | None, cuts: np.ndarray
) -> tuple[list[PartitionInput], None]:
    """The first states of the partitions of some rows, which start at ``cuts[0]``."""
    states = []
    for start, stop in pairwise(cuts - cuts[0]):
        own = [view if len(cuts) == 2 else view.take(np.arange(start, stop)) for view in views]
        marks = [m if m is None else m[start:stop] for m in (groups, items)]
        states.append(PartitionInput(int(cuts[0] + start), own, *marks))
    return states, None


def _step(
    function: Callable[..., Any], args: tuple, states: list, work: Work, title: str | None = None
) -> Any:
    """Replace the entries of `states` one by one, which frees the old ones, and add the reports."""
    total = None
    with work.bar(title, len(states)) as advance:
        for place in range(len(states)):
            states[place], report = function(states[place], *args, work)
            total = total + report if place else report
            advance()
    return total


def _step_on_worker(function: Callable[..., Any], args: tuple, before: tuple) -> tuple[list, Any]:
    states = list(before[0])
    with single_threaded_blas():
        return states, _step(function, args, states, SERIAL)


def _asking(state: Any, function: Callable[..., Any], *args: Any) -> tuple[None, Any]:
    """A step that leaves no state, for a function that only reports."""
    return None, function(state, *args)


def _finish(function: Callable[..., Any], total: Any) -> Any:
    with single_threaded_blas():
        return function(total, SERIAL)


def own_rows(rows: np.ndarray, offset: int, size: int) -> np.ndarray:
    """Those of some increasing row numbers that lie in a partition, as numbers within it."""
    return rows[slice(*np.searchsorted(rows, (offset, offset + size)))] - offset


def _take(source: PartitionInput, rows: np.ndarray, work: Work) -> Sums:
    """For each view, a list of this partition's part of the rows with these increasing numbers."""
    size = len(source.views[0])
    own = own_rows(rows, source.offset, size)
    key = slice(None) if len(own) == size else own
    parts: list[Any] = [[view[key]] if len(own) else [] for view in source.views]
    return Sums(parts)


def _join(parts: list[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)
