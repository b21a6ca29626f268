import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics.pairwise import chi2_kernel, rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize, scale

import xmodal as xm
from xmodal._core.rows import dense
from xmodal._solvers.scaling import SCALINGS

RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.poisson(2.0, (90, 11)).astype(float)
TAGS = RANDOM.poisson(0.05, (90, 80)).astype(float)
ORACLES = {
    "chi2": chi2_kernel,
    "hellinger": lambda X, gamma: rbf_kernel(np.sqrt(X), gamma=gamma),
    "rbf": rbf_kernel,
}


@pytest.mark.parametrize("kernel", ORACLES)
@pytest.mark.parametrize("X", [COUNTS, TAGS], ids=["counts", "tags"])
def test_with_every_row_a_landmark_the_kernel_is_exact(kernel, X):
    kernel_map = xm.KernelMap(kernel, gamma=1.5)
    features = kernel_map.fit_transform(X)
    exact = ORACLES[kernel](X, gamma=kernel_map.gamma_)
    assert_allclose(features @ features.T, exact, atol=1e-8)
    assert np.median(exact[exact < 1 - 1e-9]) == pytest.approx(np.exp(-1.5))


def test_more_landmarks_approximate_better():
    errors = []
    for count in (1, 20, 60):
        kernel_map = xm.KernelMap(n_components=count).fit(COUNTS)
        features = kernel_map.transform(COUNTS)
        assert features.shape == (90, count) == (90, len(kernel_map.get_feature_names_out()))
        errors.append(np.abs(features @ features.T - chi2_kernel(COUNTS, gamma=kernel_map.gamma_)))
    assert errors[0].mean() > 2 * errors[1].mean() > 4 * errors[2].mean()


@pytest.mark.parametrize("kernel", ORACLES)
@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_units_and_float32_change_nothing(kernel, factor):
    found = xm.KernelMap(kernel, 30).fit_transform(np.float32(COUNTS * factor))
    assert found.dtype == np.float32
    assert_allclose(found, xm.KernelMap(kernel, 30).fit_transform(COUNTS), atol=1e-4)


@pytest.mark.parametrize("kernel", [*ORACLES, "linear"])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_storage_and_batching_change_nothing(kernel, scaling):
    for X in (COUNTS, TAGS):
        expected = xm.KernelMap(kernel, 30, scaling=scaling).fit_transform(X)
        kernel_map = xm.KernelMap(kernel, 30, scaling=scaling).fit(sparse.csc_matrix(X))
        assert_allclose(dense(kernel_map.transform(sparse.coo_array(X))), expected, atol=1e-9)
        assert_allclose(kernel_map.transform(X[5]), expected[[5]], atol=1e-9)


def test_scalings_match_scikit_learn():
    def scaled(X, scaling):
        return xm.KernelMap("linear", scaling=scaling).fit_transform(X)

    centred = COUNTS - COUNTS.mean(axis=0)
    assert_allclose(scaled(COUNTS, "standard"), scale(COUNTS), atol=1e-12)
    assert_allclose(scaled(COUNTS, "unit"), normalize(centred), atol=1e-12)
    rows = scaled(COUNTS, "pearson")
    assert_allclose(rows @ rows.T, np.corrcoef(centred), atol=1e-12)
    tags = scaled(sparse.csr_array(TAGS), "tfidf")
    assert_allclose(tags.toarray(), TfidfTransformer().fit_transform(np.sqrt(TAGS)).toarray())


def test_auto_takes_chi2_only_for_what_could_be_histograms():
    kernels = [xm.KernelMap().fit(X).kernel_ for X in (COUNTS, COUNTS - 1, COUNTS + 1e4)]
    assert kernels == ["chi2", "rbf", "rbf"]
    kernel_map, signed = xm.KernelMap().fit(COUNTS), COUNTS - 1
    assert_array_equal(kernel_map.transform(signed), kernel_map.transform(signed.clip(0)))


def test_threads_change_nothing_and_seeds_do():
    X = np.tile(COUNTS, (100, 1))
    one, two = (xm.KernelMap(n_components=8, n_threads=n).fit_transform(X) for n in (1, 2))
    assert_array_equal(one, two)
    assert not np.allclose(one, xm.KernelMap(n_components=8, random_state=1).fit_transform(X))


def test_a_constant_view_gives_finite_features():
    assert np.isfinite(xm.KernelMap().fit(np.zeros((5, 3))).transform(np.eye(3))).all()


def test_it_serves_a_scikit_learn_pipeline():
    X = np.random.default_rng(0).standard_normal((400, 2))
    y = X[:, 0] * X[:, 1] > 0
    model = make_pipeline(xm.KernelMap(n_components=40), RidgeClassifier()).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.9


@pytest.mark.parametrize("kernel", ["chi2", "hellinger"])
def test_negative_values_are_refused_and_the_fit_is_kept(kernel):
    kernel_map = xm.KernelMap(kernel)
    before = kernel_map.fit_transform(COUNTS)
    for call in (kernel_map.fit, kernel_map.transform):
        with pytest.raises(ValueError, match="Negative values"):
            call(COUNTS - 1)
    assert_array_equal(kernel_map.transform(COUNTS), before)


@pytest.mark.parametrize(
    "params", [{"kernel": "poly"}, {"gamma": 0}, {"n_components": 0.5}, {"scaling": "l2"}], ids=str
)
def test_a_bad_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        xm.KernelMap(**params).fit(COUNTS)


def test_bad_input_is_explained():
    with pytest.raises(NotFittedError):
        xm.KernelMap().transform(COUNTS)
    holed = COUNTS.copy()
    holed[80, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 80, column 3"):
        xm.KernelMap(n_components=2).fit(holed)
    with pytest.raises(ValueError, match="no rows"):
        xm.KernelMap().fit(COUNTS[:0])
    with pytest.raises(MemoryError, match="landmarks"):
        xm.KernelMap(n_components=10**6).fit(np.arange(10.0**6)[:, None])
    frame = pd.DataFrame(COUNTS).add_prefix("word")
    kernel_map = xm.KernelMap().fit(frame)
    with pytest.raises(ValueError, match=r"90 features.*expecting 11"):
        kernel_map.transform(COUNTS.T)
    with pytest.raises(ValueError, match="same order"):
        kernel_map.transform(frame.iloc[:, ::-1])
