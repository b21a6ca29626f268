"""Covariances over all pairs of rows, each pair weighted by the similarity of its labels."""

import numpy as np

from xmodal._core.memory import require_memory
from xmodal._core.work import Work
from xmodal._solvers.label_similarity import similarity_product
from xmodal._solvers.linalg import label_vectors
from xmodal._solvers.summary import Summary

#: Balancing stops when every row's total similarity is this close to 1.
BALANCE_TOLERANCE = 1e-3


class Affinity:
    """The n × n matrix F, with Fᵢⱼ = uᵢ uⱼ exp(−‖yᵢ − yⱼ‖² / σ), which is never formed.

    If `balance` is set, u makes every row of F sum to 1. Otherwise u is one constant, which makes
    the rows sum to 1 on average.

    Attributes
    ----------
    factors, degrees : arrays of shape (G,)
        u, and the row sums of F, for each label set.
    """

    def __init__(
        self, summary: Summary, sigma: float, work: Work, *, unit: bool, balance: bool
    ) -> None:
        n_sets, n_labels = summary.sets.shape
        require_memory(24 * n_sets * n_labels, f"Comparing {n_sets:,} sets of {n_labels:,} labels")
        self.summary, self.work = summary, work
        self.points = label_vectors(summary.sets, unit=unit).toarray() / np.sqrt(sigma)
        self.factors = np.ones(n_sets)
        while True:
            weights = self.factors * summary.counts
            degrees = self.factors * self._times(weights[:, None])[:, 0]
            mean = degrees @ summary.counts / summary.count
            self.factors, self.degrees = self.factors / np.sqrt(mean), degrees / mean
            if not balance or np.abs(self.degrees - 1).max() < BALANCE_TOLERANCE:
                break
            # Sinkhorn's step. As F is positive definite, this power cuts the error to a third.
            self.factors /= self.degrees ** (2 / 3)

    def covariance(self, i: int, j: int) -> np.ndarray:
        """XᵢᵀFXⱼ / n."""
        left, right = (self.summary.views[k].sums.toarray() for k in (i, j))
        if left.shape[1] < right.shape[1]:
            return self.covariance(j, i).T
        factors = self.factors[:, None]
        return (factors * left).T @ self._times(factors * right) / self.summary.count

    def _times(self, columns: np.ndarray) -> np.ndarray:
        return similarity_product(self.points, columns, self.work) + columns.sum(axis=0)
