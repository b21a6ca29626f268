"""A user's own model, in each of the three ways to write one, wherever a model is taken."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import StandardScaler

import xmodal as xm
from tests.samples import paired

CLEAN, ONE_HOT = paired(160)
NOISE = np.random.default_rng(0).standard_normal
VIEWS = xm.Views({name: CLEAN[name] + 2 * NOISE(CLEAN[name].shape) for name in CLEAN.names})
NAMES = np.array(["art", "biology", "music", "sport"])[ONE_HOT.argmax(axis=1)]
TRAIN, TEST = VIEWS[:110], VIEWS[110:]


def regress(X, targets, ridge):
    mean = X.mean(axis=0)
    gram = (X - mean).T @ (X - mean) + ridge * np.eye(X.shape[1])
    return mean, np.linalg.solve(gram, (X - mean).T @ targets)


class Subclass(xm.Model):
    """As the manual writes one."""

    def __init__(self, ridge=1.0, metric="cosine"):
        self.ridge = ridge
        self.metric = metric

    def _fit(self, views, labels):
        targets = labels.matrix().toarray()
        self.maps_ = [regress(view.load(), targets, self.ridge) for view in views]

    def _embed(self, rows, position):
        mean, weights = self.maps_[position]
        return (rows.load() - mean) @ weights


class Plain(BaseEstimator):
    """It knows nothing of xmodal but the contract, and insists on ordinary input."""

    def __init__(self, ridge=1.0, metric="cosine"):
        self.ridge = ridge
        self.metric = metric

    def fit(self, views, y=None):
        arrays = xm.Views(views).arrays
        assert all(type(array) is np.ndarray for array in (*arrays, y))
        targets = y[:, None] == np.unique(y)
        self.maps_ = [regress(array, targets, self.ridge) for array in arrays]
        return self

    def transform(self, X, view=None):
        if view is None:
            return [self.transform(array, i) for i, array in enumerate(xm.Views(X).arrays)]
        assert type(X) is np.ndarray
        mean, weights = self.maps_[view]
        return (X - mean) @ weights


class Overriding(Plain, xm.Model):
    """A subclass with a `fit` and a `transform` of its own."""


every_kind = pytest.mark.parametrize("kind", [Subclass, Plain, Overriding])
WRAPPERS = {
    "pipeline": lambda model: xm.ViewPipeline({"image": StandardScaler()}, model),
    "hubs": xm.HubCorrected,
    "codes": lambda model: xm.BinaryCodes(model, 32),
    "labelled codes": lambda model: xm.BinaryCodes(model, 32, gallery="labelled"),
    "semantic": xm.SemanticMatching,
    "nested": lambda model: xm.BinaryCodes(xm.HubCorrected(xm.ViewPipeline({}, model)), 32),
}


@every_kind
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_it_works_inside_each_wrapper(kind, wrapper):
    alone = xm.evaluate(kind().fit(TRAIN, NAMES[:110]), TEST, NAMES[110:], directions="cross")
    model = clone(WRAPPERS[wrapper](kind())).fit(TRAIN, NAMES[:110])
    assert model.score(TEST, NAMES[110:]) > alone.mean_map - 0.1 > 0.5
    assert model.transform(TEST["text"][:0], view="text").shape == (0, model.n_components_)


@every_kind
@pytest.mark.parametrize("wrapper", [xm.HubCorrected, xm.BinaryCodes])
def test_a_fitted_one_is_wrapped_as_it_is(kind, wrapper):
    inner = kind().fit(TRAIN, NAMES[:110])
    model = wrapper(inner, prefit=True).fit(TEST)
    assert type(model.model_) is kind
    assert_array_equal(model.model_.maps_[0][1], inner.maps_[0][1])
    with pytest.raises(ValueError, match="not fitted"):
        wrapper(kind(), prefit=True).fit(TEST)


def test_a_wrapper_gives_it_blocks_of_a_dask_array():
    model = xm.ViewPipeline({}, Plain()).fit(TRAIN, NAMES[:110])
    lazy = model.transform(da.from_array(TEST["image"], (7, -1)), view="image")
    assert_allclose(lazy.compute(), model.model_.transform(TEST["image"], 0))


@every_kind
def test_compare_tunes_it_and_shows_map_at_k(kind):
    comparison = xm.compare(
        {"mine": kind(ridge=1e9, metric="dot"), "CCA": xm.baselines.CCA()},
        TRAIN,
        NAMES[:110],
        test=TEST,
        test_labels=NAMES[110:],
        grids={"mine": {"ridge": [1.0]}, "CCA": {}},
        n_repeats=1,
        k=5,
    )
    mine = comparison["mine"]
    assert mine.error is None and mine.n_candidates == 2
    model = kind(ridge=1e9, metric="dot").set_params(**mine.params[0]).fit(TRAIN, NAMES[:110])
    report = xm.evaluate(model, TEST, NAMES[110:], directions="cross")
    expected = np.mean([direction.map_at_k(5) for direction in report.values()])
    assert mine.map_at_k == pytest.approx(expected) != mine.map
    assert "MAP@5" in str(comparison) and f"{expected:.4f}" in str(comparison)
    assert "map_at_k" in comparison.to_csv() and comparison.to_dict()["k"] == 5


def test_compare_turns_it_into_codes():
    comparison = xm.compare([Plain()], VIEWS, NAMES, n_bits=16, n_repeats=1)
    assert comparison["Plain, 16 bits"].map > 0.5


@pytest.mark.parametrize(
    ("model", "cause"),
    [(PCA(), "lacks metric"), (Plain, r"as in Plain\(\)"), (Plain(metric="l1"), "'l1'")],
)
def test_what_is_no_model_is_refused_with_the_cause(model, cause):
    with pytest.raises(ValueError, match=cause):
        xm.BinaryCodes(model).fit(TRAIN, NAMES[:110])
    with pytest.raises(TypeError, match=cause):
        xm.compare([model], VIEWS, NAMES)


def test_a_subclass_gets_checked_input():
    with pytest.raises(ValueError, match=r"'text' has NaN at row 0"):
        Subclass().fit({"image": TRAIN["image"], "text": TRAIN["text"] * np.nan}, NAMES[:110])
    with pytest.raises(NotImplementedError, match=r"must define _fit"):
        xm.Model().fit(TRAIN)


def test_a_frozen_transformer_is_not_fitted_again():
    pca = PCA(5).fit(TEST["image"])
    model = xm.ViewPipeline({"image": FrozenEstimator(pca)}, xm.MDLL()).fit(TRAIN, NAMES[:110])
    by_hand = xm.MDLL().fit([pca.transform(TRAIN["image"]), TRAIN["text"]], NAMES[:110])
    expected = by_hand.transform(pca.transform(TEST["image"]), view=0)
    assert_allclose(model.transform(sparse.csr_array(TEST["image"]), "image"), expected, atol=1e-9)
