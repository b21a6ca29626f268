import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

from tests.reference.chi2 import chi2_distances
from xmodal import _kernels
from xmodal._solvers import distances

FORMS = [np.asarray, sparse.csr_array]


def counts(n_rows, width, seed=0):
    return np.random.default_rng(seed).poisson(0.7, (n_rows, width)).astype(float)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("stored", FORMS)
def test_every_build_gives_the_defined_chi2(variant, dtype, stored, monkeypatch):
    monkeypatch.setattr(distances, "chi2", _kernels.load(variant, "chi2"))
    X, Y = counts(9, 13), counts(70, 13, seed=1)
    X[0] = Y[1] = 0
    for given_as in FORMS:
        found = distances.chi_squared(stored(Y.astype(dtype)))(given_as(X.astype(dtype)))
        assert found.dtype == dtype
        assert_allclose(found, chi2_distances(X, Y), atol=200 * np.finfo(dtype).eps)


@given(st.integers(1, 130), st.integers(1, 9), st.integers(-15, 15))
def test_chi2_at_any_shape_and_scale(n_landmarks, width, exponent):
    X, Y, scale = counts(3, width), counts(n_landmarks, width, seed=1), 10.0**exponent
    Y[0, 0] = 1
    found = distances.chi_squared(np.float32(Y * scale))(np.float32(X * scale))
    assert_allclose(found / scale, chi2_distances(X, Y), rtol=1e-5, atol=1e-6)


def test_a_row_far_larger_than_the_landmarks_is_far_from_them_all():
    found = distances.chi_squared(np.float32(counts(5, 4)))(np.full((1, 4), 1e30, np.float32))
    assert np.isfinite(found).all() and found.min() > 1e8


@pytest.mark.parametrize("stored", FORMS)
@pytest.mark.parametrize("given_as", FORMS)
def test_euclidean_distances_match_scipy(stored, given_as):
    X, Y = counts(9, 13), counts(20, 13, seed=1)
    found = distances.squared_euclidean(stored(Y))(given_as(X))
    assert_allclose(found, cdist(X, Y, "sqeuclidean"), atol=1e-12)


def test_float32_far_from_zero_keeps_its_differences():
    X = np.float32(1e4 + 1e-2 * counts(20, 8))
    assert_allclose(distances.squared_euclidean(X)(X), cdist(X, X, "sqeuclidean"), atol=1e-8)
