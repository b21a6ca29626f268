import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from xmodal._solvers.posteriors import Calibration, probabilities
from xmodal._solvers.ridge_path import RidgePath


@pytest.mark.parametrize("width", [4, 40])
def test_left_out_scores_are_those_of_refitting_without_the_row(width):
    random = np.random.default_rng(0)
    X, Y, n = random.standard_normal((25, width)), random.random((25, 3)), 25
    left, values, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    coordinates = left * values
    path = RidgePath(values**2 / n, coordinates.T @ Y / n, Y.mean(axis=0), n)
    ridges = np.array([3.0, 0.01])
    for ridge, scores in zip(ridges, path.left_out(coordinates, Y, ridges), strict=True):
        for row in (0, 7):
            rest = np.arange(n) != row
            expected = Ridge(n * ridge).fit(X[rest], Y[rest]).predict(X[[row]])[0]
            assert_allclose(scores[row], expected - Y[rest].mean(axis=0), atol=1e-9)


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("most_mixed", [256, 2])
def test_calibration_recovers_the_true_posteriors(multilabel, most_mixed, monkeypatch):
    monkeypatch.setattr("xmodal._solvers.posteriors.MAX_MIXED_LABELS", most_mixed)
    random = np.random.default_rng(0)
    scores = 0.01 * random.standard_normal((5000, 4))
    truth = probabilities(scores * [150, 200, 200, 250] + [0, -1, -2, 1], multilabel=multilabel)
    targets = 1.0 * (random.binomial(1, truth) if multilabel else random.multinomial(1, truth))
    matrix, intercepts = Calibration(targets, targets.mean(axis=0), multilabel).fit(scores)
    found = probabilities(scores @ matrix + intercepts, multilabel=multilabel)
    assert np.abs(found - truth).mean() < 0.012
