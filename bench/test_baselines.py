"""The papers' rivals against other libraries' versions, on generated features of VOC's size."""

import pytest
from sklearn.cross_decomposition import PLSCanonical
from threadpoolctl import threadpool_limits

import xmodal as xm
from bench.data import generated_features, random_labels


@pytest.fixture(scope="module")
def views(small):
    n_rows, widths = (300, (40, 30)) if small else (5011, (512, 399))
    image, text = generated_features(random_labels(n_rows, 20), *widths).arrays
    return [image.astype(float), text.toarray().astype(float)]


@pytest.mark.parametrize("who", ["xmodal", "cca-zoo"])
def test_cca(race, views, who):
    if who == "xmodal":
        model = xm.baselines.CCA(20, ridge=0, weighting=0, n_threads=1)
    else:
        model = pytest.importorskip("cca_zoo.linear").CCA(20)
    with threadpool_limits(1):
        race("CCA, 5,011 × (512 + 399), 20 components", who, lambda: model.fit(views))


@pytest.mark.parametrize("who", ["xmodal", "scikit-learn"])
def test_pls(race, views, who):
    def fit():
        if who == "xmodal":
            return xm.baselines.PLS(20, standardize=True, n_threads=1).fit(views)
        return PLSCanonical(20, algorithm="svd").fit(*views)

    with threadpool_limits(1):
        race("Canonical PLS, 5,011 × (512 + 399), 20 components", who, fit)
