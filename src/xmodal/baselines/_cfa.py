"""Cross-modal factor analysis."""

import numpy as np

from xmodal._core.contract import Capabilities
from xmodal._models.linear import LinearModel
from xmodal._solvers.linalg import Scaling
from xmodal._solvers.subspace import coupled_directions
from xmodal._solvers.summary import Summary


class CFA(LinearModel):
    """Cross-modal factor analysis, after Li et al. (2003); also called PLS-SVD.

    Unsupervised, for two views. The projections are the leading singular vectors of the views'
    cross-covariance, so each is orthonormal. Features are fully standardised by default, which
    gives the published figures.

    Parameters
    ----------
    n_components : int, optional
        By default 32, or as many as the data allows.
    standardize : bool or "soft", default True
        Give every feature unit variance. "soft" holds back those of low variance, like rare tags.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default, only for long work on a terminal.

    Attributes
    ----------
    covariances_ : array of shape (n_components,)
        Between the two views' components.
    """

    _saved = "covariances_"
    capabilities = Capabilities(labels="ignored", missing_views=True, two_views=True)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        standardize: Scaling = True,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.standardize = standardize
        self.n_threads = n_threads
        self.verbose = verbose

    def _solve(self, summary: Summary) -> list[np.ndarray]:
        bases = [view.axes[1] for view in summary.views]
        directions, self.covariances_ = coupled_directions(
            summary.cross, bases, self.n_components or 32
        )
        return directions
