"""Multi-label canonical correlation analysis."""

from dataclasses import replace

import numpy as np

from xmodal._core.blocks import sum_blocks
from xmodal._core.contract import Capabilities
from xmodal._core.labels import Labels
from xmodal._core.params import check_choice, check_float
from xmodal._core.rows import Matrix, Rows, block_rows
from xmodal._core.work import Work
from xmodal._solvers.linalg import Scaling, project
from xmodal._solvers.ridges import Penalty, check_penalty, label_ridges
from xmodal._solvers.subspace import canonical_directions
from xmodal._solvers.summary import Summary, ViewSummary
from xmodal.baselines._affinity import Affinity
from xmodal.baselines._supervised import SummaryWithRows, SupervisedLinearModel


class MLCCA(SupervisedLinearModel):
    """Multi-label CCA, after Ranjan et al. (2015).

    Supervised, for two views. It is CCA over every pairing of a row of one view with a row of the
    other, weighted by exp(−‖yᵢ − yⱼ‖² / sigma) of their labels. The sum is exact, and is
    taken over the distinct label sets.

    Parameters
    ----------
    n_components : int, optional
        By default 64, or as many as the data allows.
    sigma : float, default 8
        The width of the label similarity.
    ridge : "auto", float or one float per view, default "auto"
        As in `CCA`; "auto" takes the ridge with which the view best predicts the labels.
    weighting : float, default 0.5
        Each component is multiplied by its correlation, over the largest, to this power.
    balance : bool, default True
        Scale the weights so that every row has the same total. False is the authors' weighting.
        It reads the rows twice, and so has no `partial_fit`.
    unit_labels : bool, default True
        Scale each item's labels to unit length, so that items with many don't dominate.
    standardize, n_threads, verbose
        As in `CCA`.

    Attributes
    ----------
    correlations_ : array of shape (n_components,)
        The correlation of each component.
    ridges_ : array of shape (2,)
        The ridge that was used for each view.
    """

    _saved = "ridges_ correlations_"
    capabilities = Capabilities(labels="required", missing_views=True, two_views=True)
    _needs_cross = False

    def __init__(
        self,
        n_components: int | None = None,
        *,
        sigma: float = 8.0,
        ridge: Penalty = "auto",
        weighting: float = 0.5,
        balance: bool = True,
        unit_labels: bool = True,
        standardize: Scaling = "soft",
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.sigma = sigma
        self.ridge = ridge
        self.weighting = weighting
        self.balance = balance
        self.unit_labels = unit_labels
        self.standardize = standardize
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def _rereading_setting(self) -> str | None:
        return None if self.balance else "balance=False"

    def _check_params(self) -> None:
        super()._check_params()
        check_float("sigma", self.sigma, positive=True)
        check_penalty("ridge", self.ridge)
        check_float("weighting", self.weighting)
        check_choice("balance", self.balance, (True, False))

    def _solve(self, summary: Summary) -> list[np.ndarray]:
        self.ridges_ = label_ridges(self.ridge, summary)
        affinity = Affinity(
            summary, self.sigma, self._work, unit=self.unit_labels, balance=self.balance
        )
        summary = replace(summary, cross={(0, 1): affinity.covariance(0, 1)})
        if not self.balance:
            assert isinstance(summary, SummaryWithRows) and summary.labels is not None
            shares = np.append(affinity.degrees / summary.count, 0)[summary.labels.index]
            summary.views = [
                _reweighted(view, rows, shares, self._work)
                for view, rows in zip(summary.views, summary.rows, strict=True)
            ]
        directions, self.correlations_ = canonical_directions(
            summary, self.ridges_, self.n_components or 64
        )
        weights = (self.correlations_ / self.correlations_.max(initial=0)) ** self.weighting
        return [columns * weights for columns in directions]


def _reweighted(view: ViewSummary, rows: Rows, shares: np.ndarray, work: Work) -> ViewSummary:
    """The view with the second moments in which each row has its given share."""
    mean, weights = view.mean, view.lift(np.eye(len(view.covariance)))

    def terms(blocks: list[Matrix], _: Labels | None) -> list[np.ndarray]:
        scaled = project(blocks[0].astype(np.float64), mean, weights) * np.sqrt(blocks[1])
        return [scaled.T @ scaled]

    size = block_rows(weights.shape[1] if rows.sparse else rows.shape[1])
    read = [rows, Rows(shares[:, None], "The rows' shares")]
    (covariance,) = sum_blocks(terms, read, None, work, size=size, title="Weighting rows")
    return replace(view, covariance=covariance)
