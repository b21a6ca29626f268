import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import xmodal as xm
from bench.data import generated_features, random_labels
from xmodal._core.labels import encode_labels
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL
from xmodal._solvers.mdll import landmarks
from xmodal._solvers.mdll.common_space import Side
from xmodal._solvers.summary import summarize

LABELS = random_labels(7000, 14)
VIEWS = generated_features(LABELS, 20, 300)


@pytest.fixture(autouse=True)
def small_ranks(monkeypatch):
    for name, value in {"FEW_SETS": 100, "LEAST_RANK": 8, "BLOCK_SETS": 200}.items():
        monkeypatch.setattr(landmarks, name, value)


@pytest.fixture(scope="module")
def summary():
    rows = [Rows(view, "X") for view in VIEWS.arrays]
    return summarize(rows, encode_labels(LABELS), SERIAL, cross=False)


def problem(summary, spread, dtype=np.float64):
    """The sides, some points, and the plain statement of their core."""
    sides = [Side.of(view, 1.0, dtype) for view in summary.views]
    points = summary.sets @ np.random.default_rng(0).normal(0, spread, (14, 6))
    left, right = (side.sums.toarray() @ side.axes for side in sides)
    return sides, points, left.T @ np.expm1(-cdist(points, points, "sqeuclidean")) @ right


def relative_error(core, expected):
    return np.linalg.norm(core - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spread", [0.1, 0.3])
def test_the_measured_error_is_near_the_true_one(summary, spread, dtype):
    sides, points, expected = problem(summary, spread, dtype)
    errors = []
    for core, error in landmarks.Landmarks(sides, summary.sets, SERIAL).cores(
        points, [20, 50, 120]
    ):
        assert 0.5 < error / relative_error(core, expected) < 2
        errors.append(error)
    assert errors[2] < errors[0] / 5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("spread", "weighting", "exact"),
    [(1e-4, 0.5, False), (0.05, 0.5, False), (0.05, 0, True), (1, 0.5, True), (30, 0.5, True)],
)
def test_auto_is_within_the_tolerance_or_exact(summary, spread, weighting, exact, dtype):
    sides, points, expected = problem(summary, spread, dtype)
    cores = landmarks.Cores(
        sides, summary.sets, "auto", 15 if weighting == 0 else 4, weighting, SERIAL
    )
    error = relative_error(cores.at(points) * summary.count**2, expected)
    assert (cores.error is None) == exact
    assert error < (1e-5 if exact else 2 * landmarks.TOLERANCE)


def test_a_rare_label_gets_an_early_landmark():
    sets = sparse.csr_array(np.c_[np.ones(500, bool), np.arange(500) == 7])
    counts = np.where(np.arange(500) == 7, 1, 1000)
    order = landmarks._landmark_order(sets, counts, np.random.default_rng(0))
    assert 7 in order[:6] and sorted(order) == list(range(500))


@pytest.mark.parametrize("form", [sparse.csr_array, lambda tags: tags.toarray() + 1])
def test_the_default_model_is_near_the_exact_one_on_any_threads(form):
    views = [VIEWS["image"], form(VIEWS["text"])]
    one, three = (xm.MDLL(8, sigma=40, n_threads=n).fit(views, LABELS) for n in (1, 3))
    exact = xm.MDLL(8, sigma=40, n_landmarks=None).fit(views, LABELS)
    assert exact.similarity_error_ is None and 0 < one.similarity_error_ <= landmarks.TOLERANCE
    assert_array_equal(one.weights_[1], three.weights_[1])
    found, expected = (np.inner(*m.transform([v[:200] for v in views])) for m in (one, exact))
    assert_allclose(found, expected, atol=0.01 * expected.max())
