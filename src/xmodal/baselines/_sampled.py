"""What the rivals that need the rows themselves share: their coordinates, and a sample of pairs."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import check_random_state

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities
from xmodal._core.labels import Labels
from xmodal._core.params import check_choice, check_int
from xmodal._core.rows import Matrix, Rows
from xmodal._models.base import Model
from xmodal._solvers.linalg import Scaling, fix_signs, project
from xmodal._solvers.summary import summarize

#: The maximum number of principal components of a view that are used.
MAX_COORDINATES = 512


class SampledModel(Model):
    """A model of two views that is trained on their principal coordinates, for a sample of pairs.

    The coordinates have a mean variance of 1, so no parameter depends on the features' units. A
    subclass writes `_learn` and `_encode`.
    """

    _saved = "means_ weights_ n_components_"
    capabilities = Capabilities(labels="ignored", two_views=True)
    #: The ridge, in mean eigenvalues, with which the coordinates are whitened. None: they are not.
    _whitening: ClassVar[float | None] = None

    n_components_: int
    standardize: Scaling
    max_samples: int
    random_state: Any

    def _learn(self, views: list[np.ndarray], random: np.random.Generator) -> None:
        raise NotImplementedError

    def _encode(self, points: np.ndarray, position: int) -> np.ndarray:
        raise NotImplementedError

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("standardize", self.standardize, (True, False, "soft"))
        check_int("max_samples", self.max_samples, 2)

    def _fit(self, views: Sequence[Rows], labels: Labels | None) -> None:
        summary = summarize(views, None, self._work, cross=False, standardize=self.standardize)
        self.means_, self.weights_ = [view.mean for view in summary.views], []
        for view in summary.views:
            values, vectors = view.axes
            columns = vectors if self._whitening is None else view.whitener(self._whitening)
            columns = columns[:, :MAX_COORDINATES]
            variance = np.mean(values[:MAX_COORDINATES] * (columns**2).sum(axis=0))
            self.weights_ += fix_signs(view.lift(columns / np.sqrt(variance)))
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        chosen = np.sort(random.permutation(len(views[0]))[: self.max_samples])
        sample = [self._mapped(view.take(chosen), i, False) for i, view in enumerate(views)]
        self._learn([np.asarray(points, np.float64) for points in sample], random)

    def _embed(self, rows: Rows, position: int) -> Any:
        return self._mapped(rows, position, True)

    def _mapped(self, rows: Rows, position: int, encoded: bool) -> Any:
        mean, weights = self.means_[position], self.weights_[position]

        def convert(block: Matrix) -> np.ndarray:
            points = project(block, mean, weights).astype(np.float64, copy=False)
            return self._encode(points, position) if encoded else points

        width = self.n_components_ if encoded else weights.shape[1]
        return map_rows(convert, rows, width, self._work, "Embedding")
