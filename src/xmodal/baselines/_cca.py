"""Canonical correlation analysis."""

from collections.abc import Sequence

import numpy as np

from xmodal._core.params import check_float
from xmodal._models.linear import LinearModel
from xmodal._solvers.summary import Summary
from xmodal.baselines._subspace import coupled_directions


class CCA(LinearModel):
    """Canonical correlation analysis with a ridge, for two or more views."""

    def __init__(
        self,
        n_components: int | None = None,
        *,
        ridge: float | Sequence[float] = 1.0,
        weighting: float = 1.0,
        standardize: bool = True,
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
        check_float("weighting", self.weighting)

    def _solve(self, summary: Summary) -> list[np.ndarray]:
        ridges = np.broadcast_to(self.ridge, len(summary.views))
        bases = [view.whitener(ridge) for view, ridge in zip(summary.views, ridges, strict=True)]
        directions, self.correlations_ = coupled_directions(summary.cross, bases, self.n_components)
        return [columns * self.correlations_**self.weighting for columns in directions]
