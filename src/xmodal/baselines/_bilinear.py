"""The bilinear model of style and content."""

import numpy as np
from scipy.linalg import eigh

from xmodal._core.params import check_float
from xmodal._models.linear import LinearModel
from xmodal._solvers.linalg import RANK_TOLERANCE, Scaling, fix_signs
from xmodal._solvers.ridges import between
from xmodal._solvers.subspace import within_rank
from xmodal._solvers.summary import Summary


class Bilinear(LinearModel):
    """The bilinear model, after Tenenbaum and Freeman (2000): one content, in several styles.

    Unsupervised, for two or more views. As in retrieval papers, the projections are the leading
    eigenvectors of the joined views' covariance, split by view. Rows are projected on them, which
    retrieved better than fitting by least squares.

    Parameters
    ----------
    n_components : int, optional
        By default 32, or as many as the data allows.
    coupling : float, default 10
        Multiplies the covariances between views. 1 gives the principal components of the joined
        views, and large values approach `CFA`.
    standardize, n_threads, verbose
        As in `CCA`.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        coupling: float = 10.0,
        standardize: Scaling = "soft",
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.coupling = coupling
        self.standardize = standardize
        self.n_threads = n_threads
        self.verbose = verbose

    def _check_params(self) -> None:
        super()._check_params()
        check_float("coupling", self.coupling, positive=True)

    def _solve(self, summary: Summary) -> list[np.ndarray]:
        views = range(len(summary.views))
        joint = np.block(
            [
                [between(summary, i, j) * (1 if i == j else self.coupling) for j in views]
                for i in views
            ]
        )
        count = within_rank(self.n_components or 32, summary)
        values, vectors = eigh(joint, subset_by_index=[len(joint) - count, len(joint) - 1])
        vectors = vectors[:, values > RANK_TOLERANCE**2 * values[-1]][:, ::-1]
        ends = np.cumsum([len(view.covariance) for view in summary.views])
        return fix_signs(*np.split(vectors, ends[:-1]))
