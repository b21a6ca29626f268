"""Learning coupled feature spaces."""

import numpy as np

from xmodal._core.params import check_float, check_int
from xmodal._solvers.linalg import Scaling, label_vectors
from xmodal._solvers.ridges import Penalty, between, check_penalty
from xmodal._solvers.summary import Summary
from xmodal.baselines._group_lasso import start_regressions
from xmodal.baselines._supervised import SupervisedLinearModel

#: Added to the squared singular values in the trace norm, in the units of the labels.
EPSILON = 1e-4


class LCFS(SupervisedLinearModel):
    """Learning coupled feature spaces, after Wang et al. (2013).

    Supervised, for two or more views. Each view X is regressed on the centred labels Y, and an
    item is embedded as its predictions, one per label. With M the views' predictions side by side,
    the weights U lower::

        Σ_views (‖XU − Y‖² / 2n + alpha Σ_features ‖U[feature]‖) + beta ‖M / √n‖_trace

    Parameters
    ----------
    alpha : "auto", float or one float per view, default "auto"
        The penalty that selects features or, of a view with over 5,000, its reduced coordinates.
        "auto" matches the ridge that generalised cross-validation prefers.
    beta : float, default 0.03
        Couples the views, by making their predictions low in rank.
    max_iter : int, default 5
        Rounds of reweighting, from a ridge regression. The authors also stop after five.
    unit_labels, standardize, n_threads, verbose
        As in `MLCCA`.

    Attributes
    ----------
    alphas_ : array of shape (n_views,)
        The penalty that was used for each view.
    """

    _saved = "alphas_"
    _selects_features = _predicts_labels = True

    def __init__(
        self,
        *,
        alpha: Penalty = "auto",
        beta: float = 0.03,
        max_iter: int = 5,
        unit_labels: bool = True,
        standardize: Scaling = "soft",
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.alpha = alpha
        self.beta = beta
        self.max_iter = max_iter
        self.unit_labels = unit_labels
        self.standardize = standardize
        self.n_threads = n_threads
        self.verbose = verbose

    def _check_params(self) -> None:
        super()._check_params()
        check_penalty("alpha", self.alpha, positive=True)
        check_float("beta", self.beta)
        check_int("max_iter", self.max_iter)

    def _solve(self, summary: Summary) -> list[np.ndarray]:
        labels = label_vectors(summary.sets, unit=self.unit_labels)
        views = start_regressions(summary, labels, self.alpha)
        with self._work.bar("LCFS", self.max_iter) as advance:
            for _ in range(self.max_iter):
                terms = _trace_terms(summary, [view.weights for view in views])
                for view, term in zip(views, terms, strict=True):
                    view.step(view.target, self.beta * term)
                advance()
        self.alphas_ = np.array([view.alpha for view in views])
        return [view.weights for view in views]


def _trace_terms(summary: Summary, weights: list[np.ndarray]) -> list[np.ndarray]:
    """XᵀTX / n for each view, with T = (MMᵀ / n + εI)^(−1/2), from the covariances alone."""
    with_predictions = [
        np.hstack([between(summary, i, j) @ columns for j, columns in enumerate(weights)])
        for i in range(len(weights))
    ]
    gram = np.vstack([w.T @ product for w, product in zip(weights, with_predictions, strict=True)])
    squares, axes = np.linalg.eigh(gram)
    roots, least = np.sqrt(np.maximum(squares, 0) + EPSILON), np.sqrt(EPSILON)
    # (1 / least − 1 / roots) / squares, in a form that holds where squares are zero.
    axes = axes / np.sqrt(least * roots * (least + roots))
    return [
        view.covariance / least - (part := product @ axes) @ part.T
        for view, product in zip(summary.views, with_predictions, strict=True)
    ]
