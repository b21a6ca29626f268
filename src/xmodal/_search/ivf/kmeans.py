"""k-means, with a second level of clusters through which many centres are searched."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from xmodal._core.matrices import squared_lengths
from xmodal._core.threads import split
from xmodal._core.work import Work

ROUNDS = 6
#: More centres than this are grouped, and a point meets only those of its nearest groups.
MOST_UNGROUPED, NEAREST_GROUPS = 1000, 5
#: The points that are assigned together, and the products that are held at once.
BLOCK_POINTS, BLOCK_PRODUCTS = 16_384, 1 << 18


@dataclass(frozen=True, eq=False)
class Centres:
    """Group g has the `centres` from ``starts[g]`` to ``starts[g + 1]``, around ``groups[g]``."""

    centres: np.ndarray
    groups: np.ndarray
    starts: np.ndarray

    @classmethod
    def grouped(cls, centres: np.ndarray, work: Work) -> Self:
        """These centres, reordered into groups."""
        if len(centres) <= MOST_UNGROUPED:
            return cls(centres, centres[:1], np.array([0, len(centres)]))
        count = min(math.isqrt(NEAREST_GROUPS * len(centres)), MOST_UNGROUPED)
        spread_out = centres[np.random.default_rng(0).permutation(len(centres))]
        owners = renumbered(k_means(spread_out, count, work).nearest(centres))
        starts = np.append(0, np.cumsum(np.bincount(owners)))
        return cls(centres[np.argsort(owners, kind="stable")], _means(centres, owners), starts)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The number of the nearest centre, or with groups of a near one, for each point."""
        if len(self.groups) <= NEAREST_GROUPS:
            return _nearest(points, self.centres)[0]
        closeness, every = _closeness(points, self.groups), np.arange(len(points))
        near = np.empty((len(points), NEAREST_GROUPS), np.uint16)
        for column in near.T:
            column[:] = closeness.argmax(axis=1)
            closeness[every, column] = -np.inf
        visits = np.argsort(near.ravel(), kind="stable")
        ends = np.cumsum(np.bincount(near.ravel(), minlength=len(self.groups)))
        numbers, best = np.empty(near.size, np.int64), np.empty(near.size, np.float32)
        for group, some in enumerate(np.split(visits, ends[:-1])):
            first, stop = self.starts[group : group + 2]
            found, best[some] = _nearest(points[some // NEAREST_GROUPS], self.centres[first:stop])
            numbers[some] = first + found
        return numbers.reshape(near.shape)[every, best.reshape(near.shape).argmax(axis=1)]

    def assign(self, points: np.ndarray, work: Work) -> np.ndarray:
        """`nearest`, for any number of points."""
        blocks = split(len(points), BLOCK_POINTS)
        return np.concatenate(work.map(lambda block: self.nearest(points[block]), blocks))


def k_means(points: np.ndarray, count: int, work: Work, title: str | None = None) -> Centres:
    """At most `count` centres, starting from points at even steps. Empty clusters are dropped."""
    centres = Centres.grouped(points[np.arange(count) * len(points) // count], work)
    with work.bar(title, ROUNDS) as step:
        for _ in range(ROUNDS):
            owners = renumbered(centres.assign(points, work))
            centres = Centres.grouped(_means(points, owners), work)
            step()
    return centres


def sums_by(points: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """The sum of each cluster's points."""
    members = np.ones(len(owners), points.dtype), owners, np.arange(len(owners) + 1)
    return sparse.csc_array(members, (count, len(owners))) @ points


def renumbered(owners: np.ndarray) -> np.ndarray:
    """Cluster numbers without the gaps that empty clusters leave."""
    return (np.cumsum(np.bincount(owners) > 0) - 1)[owners]


def _means(points: np.ndarray, owners: np.ndarray) -> np.ndarray:
    sizes = np.bincount(owners).astype(np.float32)
    return sums_by(points, owners, len(sizes)) / sizes[:, None]


def _closeness(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Minus half the squared distances, up to a constant for each point."""
    products = points @ centres.T
    products -= squared_lengths(centres) / 2
    return products


def _nearest(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    numbers, best = np.empty(len(points), np.int64), np.empty(len(points), np.float32)
    for block in split(len(points), max(BLOCK_PRODUCTS // len(centres), 256)):
        closeness = _closeness(points[block], centres)
        numbers[block] = closeness.argmax(axis=1)
        best[block] = closeness[np.arange(len(closeness)), numbers[block]]
    return numbers, best
