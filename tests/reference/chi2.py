"""The χ² distance, as defined."""

import numpy as np


def chi2_distances(X, Y):
    gaps, sums = X[:, None] - Y, X[:, None] + Y
    return np.divide(gaps**2, sums, out=np.zeros_like(sums), where=sums > 0).sum(axis=2)
