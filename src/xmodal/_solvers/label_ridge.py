"""How much ridge a view needs, judged by how well it predicts labels or other targets."""

import numpy as np

from xmodal._solvers.summary import Summary, ViewSummary

_LOG_RIDGES = np.linspace(-4, 5, 55)


def label_ridge(view: ViewSummary, summary: Summary) -> float:
    """`cross_validated_ridge` for predicting the labels."""
    n = summary.count
    shares = summary.sets.T @ summary.counts / n
    return cross_validated_ridge(view, summary.sets.T @ view.sums / n, shares @ (1 - shares), n)


def cross_validated_ridge(
    view: ViewSummary, covariances: np.ndarray, total_variance: float, n: int
) -> float:
    """The ridge, in mean eigenvalues, with the least generalised cross-validation error.

    The targets are given by their covariances with the view, one row each, and their variance.
    """
    values, vectors = view.axes
    explained = ((covariances @ vectors) ** 2).sum(axis=0) / values
    unexplained = max(total_variance - explained.sum(), 0)

    ridges = 10.0**_LOG_RIDGES * view.mean_eigenvalue
    fitted = values / (values + ridges[:, None])
    # A truncated view's directions were picked with the targets in sight, so the others count
    # as degrees of freedom too. They are taken to share the remaining variance equally.
    n_others = max(min(view.n_varying, n - 1) - len(values), 1)
    other = max(view.total_variance - values.sum(), 0) / n_others
    freedom = 1 - (1 + fitted.sum(axis=1) + n_others * other / (other + ridges)) / n
    # The estimate is 0 / 0 for a fit that nearly interpolates, so such ridges are passed over.
    usable = freedom >= min(0.05, freedom[-3])
    errors = (unexplained + (1 - fitted[usable]) ** 2 @ explained) / freedom[usable] ** 2
    logs, best = _LOG_RIDGES[usable], int(np.argmin(errors))
    step = 0.0
    if 0 < best < len(errors) - 1:  # a parabola's vertex, so that rounding can't make it jump
        before, at, after = errors[best - 1 : best + 2]
        step = (before - after) / (2 * (before - 2 * at + after))
    return float(10.0 ** (logs[best] + step * (logs[1] - logs[0])))
