"""Canonical correlation analysis."""

import numpy as np

from xmodal._core.params import check_float
from xmodal._models.linear import LinearModel
from xmodal._solvers.linalg import Scaling
from xmodal._solvers.ridges import Penalty, check_penalty, pair_ridges
from xmodal._solvers.subspace import canonical_directions
from xmodal._solvers.summary import Summary


class CCA(LinearModel):
    """Canonical correlation analysis (Hotelling, 1936): the directions that correlate most.

    Unsupervised, for two or more views. With more than two it maximises the sum of the
    correlations, under one constraint on the sum of the variances.
    ``CCA(ridge=0, weighting=0)`` is the textbook method.

    Parameters
    ----------
    n_components : int, optional
        By default 64, or as many as the data allows.
    ridge : "auto", float or one float per view, default "auto"
        Added to a view's covariance, as a multiple of its mean eigenvalue. "auto" takes the ridge
        with which the view best predicts the others, by generalised cross-validation.
    weighting : float, default 1.5
        Each component is multiplied by its correlation to this power, so that weak ones count
        for little.
    standardize : bool or "soft", default "soft"
        Give every feature unit variance. "soft" holds back those of low variance, like rare tags.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default, only for long work on a terminal.

    Attributes
    ----------
    correlations_ : array of shape (n_components,)
        The canonical correlations, which a ridge lowers.
    ridges_ : array of shape (n_views,)
        The ridge that was used for each view.

    Examples
    --------
    >>> import numpy as np, xmodal as xm
    >>> X = np.random.default_rng(0).standard_normal((50, 4))
    >>> xm.baselines.CCA(ridge=0).fit([X, X[:, :2]]).correlations_.round(6)
    array([1., 1.])
    """

    _saved = "ridges_ correlations_"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        ridge: Penalty = "auto",
        weighting: float = 1.5,
        standardize: Scaling = "soft",
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.ridge = ridge
        self.weighting = weighting
        self.standardize = standardize
        self.n_threads = n_threads
        self.verbose = verbose

    def _check_params(self) -> None:
        super()._check_params()
        check_penalty("ridge", self.ridge)
        check_float("weighting", self.weighting)

    def _solve(self, summary: Summary) -> list[np.ndarray]:
        self.ridges_ = pair_ridges(self.ridge, summary)
        directions, self.correlations_ = canonical_directions(
            summary, self.ridges_, self.n_components or 64
        )
        return [columns * self.correlations_**self.weighting for columns in directions]
