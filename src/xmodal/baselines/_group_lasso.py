"""Regression on the labels under a group penalty, by iteratively reweighted least squares."""

from typing import Any

import numpy as np

from xmodal._solvers.ridges import Penalty, for_each_view, label_ridges
from xmodal._solvers.summary import Summary, ViewSummary

#: A group's norm is smoothed by this share of the largest that the start has.
SMOOTHING = 1e-6


class GroupLasso:
    """One view's weights W, under the penalty alpha × the sum over groups of ‖W[group]‖.

    W starts as a ridge regression. Without an `alpha`, it is the one at which this penalty and
    that ridge pull equally hard on the start.
    """

    def __init__(
        self, view: ViewSummary, target: np.ndarray, ridge: float, alpha: float | None, size: int
    ) -> None:
        self.covariance, self.target = view.covariance, target
        self.groups = np.arange(len(target)) // size
        whitener = view.whitener(ridge)
        self.weights = whitener @ (whitener.T @ target)
        squares = self._squares()
        if not squares.any():
            raise ValueError("A view has nothing in common with the labels: nothing to learn.")
        self.floor = SMOOTHING**2 * squares.max()
        self.alpha = alpha or ridge * view.mean_eigenvalue * squares.sum() / np.sqrt(squares).sum()

    def step(self, target: np.ndarray, extra: np.ndarray | float = 0) -> None:
        """Lower tr(Wᵀ (covariance + extra) W) / 2 − tr(Wᵀ target) plus the penalty."""
        system = self.covariance + extra
        pulls = self.alpha / np.sqrt(self._squares() + self.floor)
        system[np.diag_indices_from(system)] += pulls[self.groups]
        self.weights = np.linalg.solve(system, target)

    def _squares(self) -> np.ndarray:
        return np.bincount(self.groups, (self.weights**2).sum(axis=1))


def start_regressions(
    summary: Summary, labels: Any, alpha: Penalty, group_size: Any = 1
) -> list[GroupLasso]:
    """Each view's regression on the centred `labels`, which have one row per label set."""
    settings = zip(
        summary.views,
        [view.sums.combined(labels).T / summary.count for view in summary.views],
        label_ridges("auto", summary),
        for_each_view("alpha", None if isinstance(alpha, str) else alpha, summary),
        for_each_view("group_size", group_size, summary),
        strict=True,
    )
    return [GroupLasso(*setting) for setting in settings]
