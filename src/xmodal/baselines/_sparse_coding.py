"""What the dictionary baselines share: their features, their joint start and their encoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities
from xmodal._core.labels import Labels
from xmodal._core.memory import require_memory
from xmodal._core.params import check_float, check_int
from xmodal._core.rows import Matrix, Rows, block_rows
from xmodal._core.threads import split
from xmodal._models.base import Model
from xmodal._models.linear import warn_fewer_components
from xmodal._solvers.dictionary_learning import learn_dictionary
from xmodal._solvers.lasso import Lasso
from xmodal._solvers.linalg import Scaling, project
from xmodal._solvers.ridges import Penalty, check_penalty, pair_ridges
from xmodal._solvers.summary import Summary, summarize

#: The maximum number of atoms that are chosen by default.
N_ATOMS = 32


class DictionaryModel(Model):
    """A model that embeds a row by its sparse code against its own view's dictionary.

    Rows are centred, whitened with a ridge and scaled to length 1, so no parameter depends on
    the scale of the features. A subclass may write `_couple`, to go on from the joint dictionary.
    """

    _saved = "means_ weights_ n_components_ dictionaries_ maps_"
    capabilities = Capabilities(labels="ignored")

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 0.02,
        l2: float = 3.0,
        ridge: Penalty | None = "auto",
        standardize: Scaling = "soft",
        max_iter: int = 30,
        tol: float = 1e-3,
        max_samples: int | None = 50_000,
        random_state: int | None = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.l2 = l2
        self.ridge = ridge
        self.standardize = standardize
        self.max_iter = max_iter
        self.tol = tol
        self.max_samples = max_samples
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def _check_params(self) -> None:
        super()._check_params()
        check_float("alpha", self.alpha, positive=True)
        check_float("l2", self.l2)
        check_float("tol", self.tol)
        check_int("max_iter", self.max_iter)
        if self.max_samples is not None:
            check_int("max_samples", self.max_samples, 2)
        if self.random_state is not None:
            check_int("random_state", self.random_state, 0)
        if self.ridge is not None:
            check_penalty("ridge", self.ridge)

    def _fit(self, views: Sequence[Rows], labels: Labels | None) -> None:
        cross = isinstance(self.ridge, str)
        summary = summarize(views, None, self._work, cross=cross, standardize=self.standardize)
        self.means_ = [view.mean for view in summary.views]
        self.weights_ = self._whiten(summary)
        ranks = [weights.shape[1] for weights in self.weights_]
        random = np.random.default_rng(self.random_state)
        points = self._sample(views, random)
        self.n_components_ = min(self.n_components or min(N_ATOMS, *ranks), len(points) - 1)
        warn_fewer_components(self.n_components, self.n_components_)

        # With this weight the objective is the mean of the views' own objectives.
        weight = len(views) ** -0.5
        atoms, codes = learn_dictionary(
            weight * points,
            self.n_components_,
            self.alpha,
            self._work,
            random,
            max_iter=self.max_iter,
            tol=self.tol,
        )
        if not codes.any():
            raise ValueError(f"alpha={self.alpha} makes every code zero: lower it.")
        ends = np.cumsum(ranks)[:-1]
        self.dictionaries_ = [part / weight for part in np.split(atoms, ends, axis=1)]
        self.maps_ = self._couple(np.split(points, ends, axis=1), codes)

    def _couple(self, views: list[np.ndarray], codes: np.ndarray) -> list[np.ndarray]:
        """Refine `dictionaries_`, and return each view's map from codes to the shared space."""
        return [np.eye(self.n_components_) for _ in views]

    def _embed(self, rows: Rows, position: int) -> Any:
        atoms, to_shared = self.dictionaries_[position], self.maps_[position]
        problem = Lasso(atoms @ atoms.T + self.l2 * np.eye(len(atoms)), self.alpha, np.dtype(float))
        mean, weights = self.means_[position], self.weights_[position]

        def embed(block: Matrix) -> np.ndarray:
            return problem.solve(_directions(block, mean, weights) @ atoms.T)[0] @ to_shared

        return map_rows(embed, rows, len(atoms), self._work, "Embedding")

    def _whiten(self, summary: Summary) -> list[np.ndarray]:
        """Weights that give the training rows a mean squared length of 1."""
        ridges = None if self.ridge is None else pair_ridges(self.ridge, summary)
        weights = []
        for i, view in enumerate(summary.views):
            values, vectors = view.axes
            columns = vectors if ridges is None else view.whitener(ridges[i])
            weights.append(view.lift(columns / np.sqrt(values @ (columns**2).sum(axis=0))))
        return weights

    def _sample(self, views: Sequence[Rows], random: np.random.Generator) -> np.ndarray:
        """The views side by side, whitened, for at most `max_samples` pairs."""
        n_rows = len(views[0])
        size = min(n_rows, self.max_samples or n_rows)
        width = sum(weights.shape[1] for weights in self.weights_)
        require_memory(
            16 * size * (width + 3 * (self.n_components or N_ATOMS)),
            f"Learning dictionaries from {size:,} pairs",
            "Lower max_samples.",
        )
        chosen = np.sort(random.choice(n_rows, size, replace=False))
        points = np.empty((size, width))

        def read(part: slice) -> None:
            parts = zip(views, self.means_, self.weights_, strict=True)
            points[part] = np.hstack([_directions(v[chosen[part]], m, w) for v, m, w in parts])

        widest = max(width, *(view.shape[1] for view in views if not view.sparse), 1)
        self._work.map(read, split(size, block_rows(widest)))
        return points


def _directions(block: Matrix, mean: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Whitened rows of length 1. A row at the mean stays near 0: its rounding is no direction."""
    points = project(block, mean, weights).astype(np.float64, copy=False)
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-3)
