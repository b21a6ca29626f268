"""The training pairs, in partitions: one in this process, or many under a Dask scheduler.

Work on them is a pure function that takes a partition's state first and a `Work` last. What it
reports is added up over the partitions with ``+``, and only that sum reaches the caller. States
are never changed in place, so Dask can rebuild those of a lost worker.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.blocks import Sums
from xmodal._core.groups import item_groups, shuffled
from xmodal._core.partitions import constant, partitions, task, tree
from xmodal._core.rows import Matrix, Rows
from xmodal._core.threads import single_threaded_blas
from xmodal._core.work import SERIAL, Work
from xmodal._solvers.mpdl.graph import Graph, turns
from xmodal._solvers.mpdl.settings import MPDLSettings
from xmodal._solvers.mpdl.whitening import WhitenedRows

#: The most values of a view in any sample.
SAMPLE_VALUES = 1 << 24
#: Smaller Dask chunks are joined, because a row's neighbours are sought within its partition.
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
        Each pair's (e + γf) / g, and Z Dᵀ: kept from scoring for the code step that follows.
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
        """Dask moves a task to its input, not the input to the task, if the input is large."""
        return 3 * self.codes.nbytes + sum(f.leading.nbytes for f in self.features)

    def project(self, matrices: list[np.ndarray], work: Work) -> np.ndarray:
        """Z Mᵀ for each view, with M shaped like its dictionary."""
        out = np.empty_like(self.codes)
        for features, matrix, part in zip(self.features, matrices, out, strict=True):
            features.times(matrix.T, part, work)
        return out

    def squares(self) -> np.ndarray:
        """Each pair's squared length, over all the views."""
        return np.sum([features.squares for features in self.features], axis=0)


class TrainingPairs:
    """The partitions of some views, and the settings of the fit that runs on them."""

    def __init__(
        self, views: Sequence[Rows], groups: np.ndarray | None, settings: MPDLSettings, work: Work
    ) -> None:
        self.views, self.groups, self.settings, self.work = views, groups, settings, work
        self.n_rows, self.distributed = len(views[0]), any(view.distributed for view in views)
        self.items = item_groups(views) if settings.version > 1 else None
        #: Each partition's state. With Dask it is delayed.
        self.states: list[Any] = [PartitionInput(0, list(views), groups, self.items)]
        if self.distributed:
            marks = (groups, self.items)
            least = MIN_PARTITION_ROWS if settings.version > 2 else 1
            self.states = [
                task(
                    PartitionInput,
                    rows.start,
                    own,
                    *(m if m is None else constant(m[rows]) for m in marks),
                )
                for rows, own in partitions(views, least=least)
            ]

    def step(self, function: Callable[..., tuple[Any, Any]], *args: Any) -> Any:
        """Replace each state by the first result of `function`, and add up the second."""
        if not self.distributed:
            self.states[0], report = function(self.states[0], *args, self.work)
            return report
        from dask import persist

        outcomes = persist(*_tasks(function, args, self.states))
        self.states = [outcome[0] for outcome in outcomes]
        return tree([outcome[1] for outcome in outcomes]).compute()

    def ask(self, function: Callable[..., Any], *args: Any, then: Any = None) -> Any:
        """Add up `function` over the states. ``then(sum, work)`` runs where the rows are."""
        if not self.distributed:
            total = function(self.states[0], *args, self.work)
            return then(total, self.work) if then else total
        total = tree(_tasks(function, args, self.states))
        return (_tasks(then, (), [total])[0] if then else total).compute()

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


def _tasks(function: Callable[..., Any], args: tuple, states: list[Any]) -> list[Any]:
    call = constant(partial(_call, function, args))
    return [task(operator.call, call, state) for state in states]


def _call(function: Callable[..., Any], args: tuple, state: Any) -> Any:
    with single_threaded_blas():
        return function(state, *args, SERIAL)


def _take(source: PartitionInput, rows: np.ndarray, work: Work) -> Sums:
    """For each view, a list of this partition's part of the rows with these increasing numbers."""
    size = len(source.views[0])
    own = rows[(rows >= source.offset) & (rows < source.offset + size)] - source.offset
    key = slice(None) if len(own) == size else own
    parts: list[Any] = [[view[key]] if len(own) else [] for view in source.views]
    return Sums(parts)


def _join(parts: list[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)
