"""The unsupervised linear rivals, against other libraries and plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cross_decomposition
from sklearn.decomposition import PCA

import xmodal as xm
from tests.reference import rivals
from tests.reference.rivals import assert_same_up_to_sign, standardized
from tests.samples import paired
from xmodal.baselines import CCA, CFA, CVH, PLS, Bilinear, Eigentransform

VIEWS, LABELS = paired()
X, Z = map(standardized, VIEWS.arrays)


def test_plain_cca_is_scikit_learns():
    model = CCA(4, ridge=0, weighting=0).fit(VIEWS)
    theirs = cross_decomposition.CCA(4, tol=1e-20, max_iter=10**5).fit_transform(X, Z)
    assert_same_up_to_sign(model.transform(VIEWS), [standardized(e) for e in theirs], 1e-6)
    assert_allclose(model.correlations_, np.mean(np.prod(model.transform(VIEWS), axis=0), axis=0))


@pytest.mark.parametrize("widths", [(12, 9), (12, 9, 7)])
def test_cca_is_cca_zoos(widths):
    from cca_zoo.linear import MCCA

    arrays = [standardized(array) for array in paired(widths=widths)[0].arrays]
    ours = CCA(3, ridge=0, weighting=0).fit_transform(arrays)
    theirs = MCCA(3).fit(arrays).transform(arrays)
    assert_same_up_to_sign(
        *([e / np.std(side, axis=(0, 1)) for e in side] for side in (ours, theirs))
    )


def test_ridge_and_weighting():
    model = CCA(5, ridge=0.3, weighting=2, standardize=True).fit(VIEWS)
    n = len(X)
    (A, B), rho = rivals.generalized_cca([X.T @ X / n, Z.T @ Z / n], X.T @ Z / n, 0.3, 5)
    assert_allclose(model.correlations_, rho)
    assert_same_up_to_sign(model.transform(VIEWS), [X @ A * rho**2, Z @ B * rho**2])


def test_three_views_that_are_one_correlate_fully():
    random = np.random.default_rng(0)
    views = [X[:, :3] @ random.standard_normal((3, width)) for width in (3, 4, 5)]
    model = CCA(ridge=0).fit(views)
    assert_allclose(model.correlations_, [1, 1, 1])
    assert_allclose(*model.transform(views)[1:], atol=1e-8)


def test_the_automatic_ridge_grows_with_the_noise_and_finds_more_pairs():
    clean, noisy = (paired(400, (60, 50), noise=noise)[0] for noise in (0.1, 3))
    model = CCA().fit(noisy[:100])
    assert (model.ridges_ > 10 * CCA().fit(clean[:100]).ridges_).all()
    assert model.score(noisy[100:]) > 1.5 * CCA(ridge=0).fit(noisy[:100]).score(noisy[100:])


def test_cfa_is_pls_svd():
    theirs = cross_decomposition.PLSSVD(5, scale=False).fit_transform(X, Z)
    assert_same_up_to_sign(CFA(5).fit_transform(VIEWS), theirs)


def test_canonical_pls_is_scikit_learns():
    theirs = cross_decomposition.PLSCanonical(6, scale=False, algorithm="svd").fit_transform(X, Z)
    assert_same_up_to_sign(PLS(6, standardize=True).fit_transform(VIEWS), theirs)


def test_regression_pls_has_scikit_learns_weights_and_loadings():
    pls = cross_decomposition.PLSRegression(5, scale=False, tol=1e-22, max_iter=10**5).fit(X, Z)
    theirs = [X @ pls.x_weights_, np.linalg.lstsq(pls.y_loadings_, Z.T)[0].T]
    ours = PLS(5, mode="regression", standardize=True).fit_transform(VIEWS)
    assert_same_up_to_sign(ours, theirs, 1e-6)


def test_bilinear_lies_between_pca_of_the_joined_views_and_cfa():
    axes = PCA(4).fit(np.hstack([X, Z])).components_.T
    loose, tight = (
        Bilinear(4, coupling=coupling, standardize=True).fit_transform(VIEWS)
        for coupling in (1, 1e9)
    )
    assert_same_up_to_sign(loose, [X @ axes[:12], Z @ axes[12:]])
    assert_same_up_to_sign(np.sqrt(2) * np.array(tight), CFA(4).fit_transform(VIEWS), 1e-6)


@pytest.mark.parametrize("widths", [(12, 9), (1500, 1200)])
def test_eigentransform_mixes_the_training_rows(widths):
    views = paired(60, widths)[0]
    model = Eigentransform(7, distance="euclidean", standardize=False).fit(views[:40])
    theirs = rivals.eigentransform(*views[:40].arrays, *views[40:].arrays, 7)
    assert_same_up_to_sign(model.transform(views[40:]), theirs)
    assert model.metric == "euclidean"


def test_cvh_is_the_sign_of_cca_and_ignores_labels():
    codes = CVH(5).fit_transform(VIEWS, LABELS)
    assert_array_equal(codes, np.sign(CCA(5).fit_transform(VIEWS)))


@pytest.mark.parametrize("model", [CCA(), CFA(), PLS(), PLS(mode="regression"), CVH()], ids=repr)
def test_uncorrelated_views_are_refused(model):
    with pytest.raises(ValueError, match="nothing in common"):
        model.fit([[[1], [1], [-1], [-1]], [[1], [-1], [1], [-1]]])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (CCA(ridge=-1), "ridge must be"),
        (CCA(ridge="best"), "ridge must be 'auto'"),
        (CCA(ridge=[1, None]), "ridge must be"),
        (CCA(ridge=[1, 1, 1]), "3 values, but there are 2 views"),
        (CCA(weighting=np.nan), "weighting must be"),
        (PLS(mode="svd"), "mode must be one of"),
        (Bilinear(coupling=0), "coupling must be"),
        (Eigentransform(distance="l1"), "distance must be one of"),
        (CVH(sigma=1), "needs labels"),
    ],
    ids=repr,
)
def test_bad_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(VIEWS)


@pytest.mark.parametrize(
    ("model", "figures"),
    [(CCA(9, ridge=0, weighting=0), (0.242, 0.197)), (CFA(9), (0.246, 0.195))],
    ids=["CCA", "CFA"],
)
def test_published_wikipedia_figures(data_folder, model, figures):
    data = xm.datasets.load(data_folder / "wikipedia")
    report = xm.evaluate(model.fit(data.train.views), data.test.views, data.test.labels)
    assert_allclose([report[0, 1].map, report[1, 0].map], figures, atol=0.001)
