"""Partial least squares, by deflating covariances instead of rows."""

from typing import Literal

import numpy as np

from xmodal._core.contract import Capabilities
from xmodal._core.params import check_choice
from xmodal._models.linear import LinearModel
from xmodal._solvers.linalg import RANK_TOLERANCE, Scaling, fix_signs, top_singular_triple
from xmodal._solvers.subspace import within_rank
from xmodal._solvers.summary import Summary


class PLS(LinearModel):
    """Partial least squares: directions of greatest covariance, found one at a time.

    Unsupervised, for two views. It follows Rosipal and Krämer (2006).

    Parameters
    ----------
    n_components : int, optional
        By default 32, or as many as the data allows.
    mode : {"canonical", "regression"}, default "canonical"
        "canonical" deflates each view by its own scores, and embeds as scikit-learn's
        ``PLSCanonical`` does. "regression" deflates both by the first view's scores. The first
        view is then projected on its weights, and the second is embedded by least squares on its
        loadings, as in Sharma and Jacobs' (2011) face matching.
    standardize, n_threads, verbose
        As in `CCA`.
    """

    capabilities = Capabilities(labels="ignored", missing_views=True, two_views=True)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        mode: Literal["canonical", "regression"] = "canonical",
        standardize: Scaling = "soft",
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.mode = mode
        self.standardize = standardize
        self.n_threads = n_threads
        self.verbose = verbose

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("mode", self.mode, ("canonical", "regression"))

    def _solve(self, summary: Summary) -> list[np.ndarray]:
        first, second = (_Residuals(*view.axes) for view in summary.views)
        cross = first.basis.T @ summary.cross[0, 1] @ second.basis
        floor = RANK_TOLERANCE * np.linalg.norm(cross)
        predicted = []
        for _ in range(within_rank(self.n_components or 32, summary)):
            if np.linalg.norm(cross) <= floor:
                break
            r, _, s = top_singular_triple(cross)
            loading, variance = first.remove(r)
            predicted.append(r @ cross / variance)
            cross -= np.outer(loading, r @ cross)
            if self.mode == "canonical":
                cross -= np.outer(cross @ s, second.remove(s)[0])
        if self.mode == "canonical" or not predicted:
            return fix_signs(first.rotations(), second.rotations())
        return fix_signs(first.basis @ first.weights, second.basis @ np.linalg.pinv(predicted))


class _Residuals:
    """One view, on its principal axes, less the scores that were taken from it."""

    def __init__(self, values: np.ndarray, basis: np.ndarray) -> None:
        self.values, self.basis = values, basis
        self.weights = self.loadings = np.zeros((len(values), 0))
        self.variances = np.zeros(0)

    def remove(self, weight: np.ndarray) -> tuple[np.ndarray, float]:
        """Regress out the score along `weight`; return its loading and its variance."""
        product = self.values * weight - self.loadings @ (self.variances * (weight @ self.loadings))
        variance = float(weight @ product)
        self.weights = np.column_stack([self.weights, weight])
        self.loadings = np.column_stack([self.loadings, product / variance])
        self.variances = np.append(self.variances, variance)
        return product / variance, variance

    def rotations(self) -> np.ndarray:
        """The directions that give the scores from rows that were not deflated."""
        return self.basis @ self.weights @ np.linalg.inv(self.loadings.T @ self.weights)
