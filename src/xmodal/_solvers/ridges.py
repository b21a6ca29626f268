"""Ridges, given or chosen from the statistics, and the parameters that take one value per view."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from xmodal._core.params import check_float
from xmodal._solvers.label_ridge import cross_validated_ridge, label_ridge
from xmodal._solvers.summary import Summary

#: "auto", one number for all the views, or one for each.
Penalty: TypeAlias = Literal["auto"] | float | Sequence[float]


def check_each(name: str, value: Any, check: Callable[[str, Any], Any]) -> None:
    """Check one value, or each of a list."""
    for item in value if np.ndim(value) == 1 else [value]:
        check(name, item)


def check_penalty(name: str, value: Any, *, positive: bool = False) -> None:
    """Check a `Penalty`."""
    if not isinstance(value, str):
        check_each(name, value, lambda name, item: check_float(name, item, positive=positive))
    elif value != "auto":
        raise ValueError(f"{name} must be 'auto', a number or one number a view, not {value!r}.")


def for_each_view(name: str, value: Any, summary: Summary) -> np.ndarray:
    """One value per view, from a single value or a list."""
    n_views = len(summary.views)
    if np.ndim(value) and len(value) != n_views:
        raise ValueError(f"{name} has {len(value)} values, but there are {n_views} views.")
    return np.full(n_views, value)


def pair_ridges(ridge: Penalty, summary: Summary) -> np.ndarray:
    """Each view's ridge; for "auto", the one with which it best predicts the other views."""
    if not isinstance(ridge, str):
        return for_each_view("ridge", ridge, summary)
    ridges = []
    for i, view in enumerate(summary.views):
        others = [j for j in range(len(summary.views)) if j != i]
        targets = [between(summary, j, i) / summary.views[j].total_variance ** 0.5 for j in others]
        within = _targets_within(summary, others, i)
        ridges.append(
            cross_validated_ridge(view, np.vstack(targets), len(others), summary.count, within)
        )
    return np.array(ridges)


def _targets_within(summary: Summary, others: list[int], i: int) -> tuple[np.ndarray | None, float]:
    """Within groups: the other views' covariances with view i, and their variance."""
    if not summary.views[i].repeats:
        return None, 0.0
    covariances, variance = [], 0.0
    for j in others:
        view = summary.views[j]
        part = summary.within.get((min(i, j), max(i, j)))
        part = np.zeros_like(between(summary, j, i)) if part is None else part if j < i else part.T
        covariances.append(part / view.total_variance**0.5)
        variance += 0 if view.within is None else np.trace(view.within) / np.trace(view.covariance)
    return np.vstack(covariances), variance


def label_ridges(ridge: Penalty, summary: Summary) -> np.ndarray:
    """Each view's ridge; for "auto", the one with which it best predicts the labels."""
    if not isinstance(ridge, str):
        return for_each_view("ridge", ridge, summary)
    return np.array([label_ridge(view, summary) for view in summary.views])


def between(summary: Summary, i: int, j: int) -> np.ndarray:
    """The covariance of views i and j, in either order or the same."""
    if i == j:
        return summary.views[i].covariance
    return summary.cross[i, j] if i < j else summary.cross[j, i].T
