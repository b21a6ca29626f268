"""A gallery's rows as points, and their clusters by k-means."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from xmodal._core.blocks import Sums
from xmodal._core.matrices import squared_lengths
from xmodal._core.rows import block_rows
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._search import spaces
from xmodal._search.exact import Items

#: k-means sees this many rows for each cluster, for so many rounds.
ROWS_A_CLUSTER, ROUNDS = 40, 8


def as_vectors(rows: np.ndarray, metric: str) -> np.ndarray:
    """Packed codes as 0 and 1, whose squared distances are Hamming's. Other rows stay."""
    return np.unpackbits(rows.view(np.uint8), axis=1) if metric == "hamming" else rows


@dataclass(frozen=True)
class Points:
    """The rows in float32: at length 1 for cosine, from their `origin`, and in `unit`s."""

    items: Items
    origin: np.ndarray
    unit: float

    @classmethod
    def of(cls, items: Items, n_rows: int) -> Self:
        """Placed by the first rows, so that neither an offset nor a scale costs precision."""
        sample = cls(items, np.zeros(1), 1.0)._vectors(
            slice(0, n_rows, -(-n_rows // spaces.CENTRE_ROWS))
        )
        origin = spaces.centre_of(sample)
        return cls(items, origin, max(float(np.abs(sample - origin).max()) or 1.0, 1e-30))

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        points = self._vectors(rows) - self.origin
        with np.errstate(over="ignore"):
            points /= self.unit
        return points.clip(-1e12, 1e12, out=points).astype(np.float32, copy=False)

    def _vectors(self, rows: slice | np.ndarray) -> np.ndarray:
        vectors = as_vectors(self.items.rows[rows], self.items.metric)
        if self.items.metric == "cosine":
            return vectors * -self.items.scales[rows, None]
        return vectors.astype(self.items.scales.dtype, copy=False)

    def nearest(self, rows: np.ndarray, means: np.ndarray, work: Work) -> np.ndarray:
        """The number of the nearest mean, for each of some rows."""
        halves = squared_lengths(means) / 2

        def assign(block: slice) -> np.ndarray:
            products = self[rows[block]] @ means.T
            products -= halves
            return products.argmax(axis=1).astype(np.uint32)

        blocks = split(len(rows), block_rows(4 * max(means.shape)))
        return np.concatenate([np.zeros(0, np.uint32), *work.map(assign, blocks, "Clustering")])

    def summarise(
        self, rows: np.ndarray, numbers: np.ndarray, work: Work
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's mean, and its rows' mean squared distance from it. None may be empty."""
        sizes = np.bincount(numbers)

        def add_up(block: slice) -> Sums:
            points, owners = self[rows[block]], numbers[block]
            shape, columns = (len(sizes), len(owners)), np.arange(len(owners) + 1)
            members = sparse.csc_array((np.ones(len(owners), np.float32), owners, columns), shape)
            return Sums([members @ points, members @ squared_lengths(points)])

        total = Sums([np.zeros((len(sizes), len(self.origin))), np.zeros(len(sizes))])

        def add(part: Sums) -> None:
            total[:] = total + part

        work.each(add_up, split(len(rows), block_rows(len(self.origin))), add)
        means = total[0] / sizes[:, None]
        return means.astype(np.float32), (total[1] / sizes - squared_lengths(means)).clip(0)

    def k_means(self, n_rows: int, work: Work) -> np.ndarray:
        """About √n means for the first n rows."""
        count = max(min(math.isqrt(n_rows), n_rows // ROWS_A_CLUSTER), 1)
        sample = np.random.default_rng(0).choice(n_rows, min(n_rows, ROWS_A_CLUSTER * count), False)
        means, sample = self[sample[:count]], np.sort(sample)
        for _ in range(ROUNDS):
            means, _ = self.summarise(sample, renumbered(self.nearest(sample, means, work)), work)
        return means


def renumbered(numbers: np.ndarray) -> np.ndarray:
    """Cluster numbers without the gaps that empty clusters leave."""
    return (np.cumsum(np.bincount(numbers) > 0) - 1).astype(np.uint32)[numbers]
