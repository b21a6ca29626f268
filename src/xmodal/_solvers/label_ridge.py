"""How much ridge a view needs, judged by how well it predicts labels or other targets."""

import numpy as np

from xmodal._solvers.summary import Summary, ViewSummary

_LOG_RIDGES = np.linspace(-4, 5, 55)


def label_ridge(view: ViewSummary, summary: Summary) -> float:
    """`cross_validated_ridge` for predicting the labels."""
    n = summary.count
    shares = summary.sets.T @ summary.counts / n
    covariances = view.sums.combined(summary.sets) / n
    return cross_validated_ridge(view, covariances, shares @ (1 - shares), n)


def cross_validated_ridge(
    view: ViewSummary,
    covariances: np.ndarray,
    total_variance: float,
    n: int,
    within: tuple[np.ndarray | None, float] = (None, 0.0),
) -> float:
    """The ridge, in mean eigenvalues, with the least generalised cross-validation error.

    The targets are given by their covariances with the view, one row each, and their variance.
    `within` has the parts of those two that lie within groups. Groups are left out whole, so the
    errors between them and within them are each inflated by their own degrees of freedom.
    """
    values, vectors = view.axes
    turned = covariances @ vectors
    explained = (turned**2).sum(axis=0) / values
    unexplained = max(total_variance - explained.sum(), 0)

    ridges = 10.0**_LOG_RIDGES * view.mean_eigenvalue
    fitted = values / (values + ridges[:, None])
    # A truncated view's directions were picked with the targets in sight, so the others count
    # as degrees of freedom too. They are taken to share the remaining variance equally.
    n_groups = n - view.repeats
    rank = min(view.n_varying, (n_groups if view.within is None else n) - 1)
    n_others = max(rank - len(values), 1)
    other = max(view.total_variance - values.sum(), 0) / n_others
    spent = fitted.sum(axis=1) + n_others * other / (other + ridges)
    errors = unexplained + (1 - fitted) ** 2 @ explained
    inner, inner_share = _within_groups(view, turned, 1 / (values + ridges[:, None]), *within)
    inner = np.clip(inner, 0, errors)
    inner_freedom = 1 - spent * inner_share / max(view.repeats, 1)
    freedom = 1 - (1 + spent * (1 - inner_share)) / n_groups
    # The estimate is 0 / 0 for a fit that nearly interpolates, so such ridges are skipped.
    least = np.minimum(freedom, inner_freedom)
    usable = least >= min(0.05, least[-3])
    errors = (errors - inner)[usable] / freedom[usable] ** 2
    errors += inner[usable] / inner_freedom[usable] ** 2
    logs, best = _LOG_RIDGES[usable], int(np.argmin(errors))
    step = 0.0
    if 0 < best < len(errors) - 1:  # a parabola's vertex, so that rounding can't make it jump
        before, at, after = errors[best - 1 : best + 2]
        step = (before - after) / (2 * (before - 2 * at + after))
    return float(10.0 ** (logs[best] + step * (logs[1] - logs[0])))


def _within_groups(
    view: ViewSummary,
    turned: np.ndarray,
    inverses: np.ndarray,
    covariances: np.ndarray | None,
    variance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """For each ridge: the squared error within groups, and their share of the freedom spent."""
    errors, shares = np.full(len(inverses), variance), np.zeros(len(inverses))
    if view.within is None:
        return errors, shares
    values, vectors = view.axes
    spread = vectors.T @ view.within @ vectors
    errors += np.einsum("ij,ij->i", inverses @ (turned.T @ turned * spread), inverses)
    if covariances is not None:
        errors -= 2 * inverses @ (turned * (covariances @ vectors)).sum(axis=0)
    return errors, inverses @ np.minimum(np.diag(spread), values) / (inverses @ values)
