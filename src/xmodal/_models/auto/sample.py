"""The rows on which the search runs, and their features under each map."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from xmodal._core.copies import first_rows
from xmodal._core.groups import item_groups
from xmodal._core.labels import Labels
from xmodal._core.rows import Matrix, Rows, dense
from xmodal._core.threads import split
from xmodal._core.work import SERIAL
from xmodal._models.auto.candidates import Features
from xmodal._models.auto.clock import Clock
from xmodal._solvers.linalg import RANK_TOLERANCE, principal_axes
from xmodal._solvers.scaling import Columns

#: The most rows, unless the views are so wide that they would hold more than MAX_VALUES.
MAX_ROWS, MAX_VALUES, MIN_ROWS = 3000, 12_000_000, 200
#: The features of all the views together, and of any one at least.
TOTAL_WIDTH, MIN_WIDTH = 1536, 128


def values_a_row(view: Rows, columns: Columns) -> float:
    """How many values a kernel reads in one row."""
    return columns.n_nonzero.sum() / columns.n_rows if columns.sparse else view.shape[1]


def landmarks_for(view: Rows, most: int) -> int:
    """A view of a few columns has no use for many landmarks."""
    return min(most, max(64 * view.shape[1], 256))


class Sample:
    """A seeded draw of the pairs (with labels, of the labelled ones), held in memory.

    Each group of rows that share an item gives one pair at most, so the pairs are independent.
    """

    def __init__(
        self,
        views: Sequence[Rows],
        columns: Sequence[Columns],
        labels: Labels | None,
        seed: int,
        clock: Clock,
    ) -> None:
        self.columns, self.seed, self.clock = columns, seed, clock
        self.random = np.random.default_rng(seed)
        widest = max(values_a_row(v, c) for v, c in zip(views, columns, strict=True))
        size = int(np.clip(MAX_VALUES / widest, MIN_ROWS, MAX_ROWS))
        pool = np.arange(len(views[0])) if labels is None else np.flatnonzero(labels.index >= 0)
        self.groups = item_groups(views, labels)
        if self.groups is not None:
            pool = self.random.permutation(pool)
            pool = pool[first_rows(self.groups[pool])]
        #: The independent pairs that there are to learn from.
        self.n_groups = len(views[0]) if self.groups is None else len(pool)
        rows = np.sort(self.random.choice(pool, min(size, len(pool)), replace=False))
        self.views = [
            Rows(_read(view, rows, stats.sparse), view.what)
            for view, stats in zip(views, columns, strict=True)
        ]
        self.labels = None if labels is None else labels[rows]
        self.width = max(TOTAL_WIDTH // len(views), MIN_WIDTH)
        #: Too little work for threads to pay.
        self.small = len(rows) * (len(rows) + widest) < 100_000
        self._mapped: dict[tuple[int, Features], np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.views[0])

    def scaled(self, position: int, features: Features) -> Matrix:
        """One view under a linear map, at its full width."""
        view = self.views[position]
        linear = features.build(1, self.seed, SERIAL)._fit(view, self.columns[position])
        return linear.transform(view)

    def mapped(self, position: int, features: Features) -> np.ndarray:
        """One view's features, or as many of their principal components as the search affords.

        A map sees neither labels nor pairing, so all the folds can share one.
        """
        key = (position, features)
        if key not in self._mapped:
            self.clock.check()
            compute = self._linear if features.kernel == "linear" else self._kernel
            self._mapped[key] = compute(position, features)
        return self._mapped[key]

    def _kernel(self, position: int, features: Features) -> np.ndarray:
        view = self.views[position]
        kernel_map = features.build(landmarks_for(view, self.width), self.seed, SERIAL)
        function = kernel_map._fit(view, self.columns[position])._mapping(view)
        parts = []
        for rows in split(len(view), 512):
            self.clock.check()
            parts.append(function(view[rows]))
        return np.vstack(parts)

    def _linear(self, position: int, features: Features) -> np.ndarray:
        rows = self.scaled(position, features)
        if rows.shape[1] <= min(len(self), 1.5 * self.width):
            return dense(rows)
        rows = rows.astype(np.float64)
        gram = dense(rows @ rows.T)
        if len(self) <= self.width:
            values, vectors = principal_axes(gram, RANK_TOLERANCE)
            return vectors * np.sqrt(values)
        self.clock.check()
        probes = gram @ np.random.default_rng(self.seed).standard_normal((len(self), self.width))
        probes = np.linalg.qr(probes)[0]
        self.clock.check()
        sketch = gram @ probes
        values, vectors = principal_axes(probes.T @ sketch, RANK_TOLERANCE)
        return sketch @ (vectors / np.sqrt(values))


def _read(view: Rows, rows: np.ndarray, as_sparse: bool) -> Matrix:
    """Stored as suits the values, so that the user's choice of storage changes nothing."""
    chosen = view.take(rows)
    return chosen.map(sparse.csr_array, sparse=True).load() if as_sparse else dense(chosen.load())
