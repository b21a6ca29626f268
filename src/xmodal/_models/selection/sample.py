"""The rows on which candidates are cross-validated, and their features under each map."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from xmodal._core.rows import Matrix, Rows, dense
from xmodal._core.work import SERIAL
from xmodal._models.selection.candidates import Features
from xmodal._models.selection.contest import Clock
from xmodal._models.selection.training import TrainingSet, landmarks_for, values_a_row
from xmodal._solvers.linalg import RANK_TOLERANCE

#: The most rows, unless the views are so wide that they would hold more than MAX_VALUES.
MAX_ROWS, MAX_VALUES, MIN_ROWS = 3000, 12_000_000, 200
#: The features of all the views together, and of any one at least.
TOTAL_WIDTH, MIN_WIDTH = 1536, 128
#: A time limit under this many seconds asks for a quick fit.
SHORT_LIMIT = 10


class Sample:
    """One row of each of some groups, in memory. Labelled ones get half the room at least.

    Attributes
    ----------
    rows : array of int
        Their numbers in the training set.
    width : int
        The maximum number of landmarks that a map has here.
    step : function
        Moves the progress bar.
    """

    def __init__(self, data: TrainingSet, clock: Clock, step: Callable[[], object]) -> None:
        self.data, self.clock, self.step = data, clock, step
        widest = max(values_a_row(v, c) for v, c in zip(data.views, data.columns, strict=True))
        size = int(np.clip(MAX_VALUES / widest, MIN_ROWS, MAX_ROWS))
        unlabelled = data.unlabelled[: size if data.partly_labelled or data.labels is None else 0]
        labelled = data.labelled[: max(size // 2, size - len(unlabelled))]
        self.rows = np.sort(np.r_[labelled, unlabelled][:size])
        self.views = [
            _in_memory(view.take(self.rows), columns.sparse)
            for view, columns in zip(data.views, data.columns, strict=True)
        ]
        self.labels = None if data.labels is None else data.labels[self.rows]
        self.width = max(TOTAL_WIDTH // len(self.views), MIN_WIDTH)
        too_small_for_threads = len(self) * (len(self) + widest) < 100_000
        self.work = SERIAL if too_small_for_threads else data.work
        self._mapped: dict[tuple[int, Features], Rows] = {}

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def hurried(self) -> bool:
        """Whether a short limit has run out, so that the whole fit should stay quick."""
        return self.clock.ran_out and self.clock.limit < SHORT_LIMIT

    def mapped(self, position: int, features: Features) -> Rows:
        """One view's features or, if they are many, their leading principal components.

        A map sees neither labels nor pairing, so all the folds can share one.
        """
        if (key := (position, features)) not in self._mapped:
            view = self.views[position]
            step = features.build(landmarks_for(view, self.width), self.data.seed, SERIAL)
            rows = step.fit(view.stored).transform(view.stored)
            if rows.shape[1] > min(rows.shape[0], 1.5 * self.width):
                rows = _principal_components(rows, self.width, self.data.seed)
            self._mapped[key] = Rows(dense(rows), view.what).as_screened().among(view.present)
        return self._mapped[key]


def _principal_components(rows: Matrix, count: int, seed: int) -> np.ndarray:
    rows = rows.astype(np.float64)
    vectors, values, _ = randomized_svd(dense(rows @ rows.T), count, n_iter=0, random_state=seed)
    kept = values >= RANK_TOLERANCE * values[0]
    return vectors[:, kept] * np.sqrt(values[kept])


def _in_memory(view: Rows, as_sparse: bool) -> Rows:
    """The rows, dense or sparse as suits their values, however the user stored them."""
    stored = view.stored
    block = stored.map(sparse.csr_array, sparse=True).load() if as_sparse else dense(stored.load())
    return Rows(block, view.what).as_screened().among(view.present)
