"""Paired tests of the difference in MAP between two models."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr


def resampled_test(differences: np.ndarray, test_to_train: float) -> float:
    """The two-sided p of Nadeau and Bengio's corrected t-test, from one difference per split.

    Random splits of one data set overlap. A plain t-test takes them as independent, and would find
    any difference significant, given enough of them.
    """
    n = len(differences)
    variance = differences.var(ddof=1) * (1 / n + test_to_train)
    return _two_sided(differences.mean(), variance, n - 1)


def query_test(by_query: np.ndarray, by_seed: np.ndarray) -> float:
    """The two-sided p of a t-test on one split, counting the variance of both queries and seeds.

    Each argument holds the differences averaged over the other. The degrees of freedom are
    Satterthwaite's. Queries with nothing relevant are NaN.
    """
    by_query = by_query[~np.isnan(by_query)]
    if len(by_query) < 2:
        return 1.0
    sources = [values for values in (by_query, by_seed) if len(values) > 1]
    sizes = np.array([len(values) for values in sources])
    variances = np.array([values.var(ddof=1) for values in sources]) / sizes
    total = variances.sum()
    freedom = 1 / ((variances / total) ** 2 / (sizes - 1)).sum() if total else 1
    return _two_sided(by_query.mean(), total, freedom)


def holm(p_values: Sequence[float]) -> np.ndarray:
    """The p-values, raised so that they hold for the family of tests as a whole."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def _two_sided(mean: float, variance: float, freedom: float) -> float:
    if abs(mean) < 1e-12:
        return 1.0
    return float(2 * stdtr(freedom, -abs(mean) / np.sqrt(variance))) if variance else 0.0
