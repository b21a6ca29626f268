import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import xmodal as xm
from tests.samples import paired

VIEWS, LABELS = paired(noise=2)


@pytest.mark.parametrize("key", ["text", 1])
def test_it_equals_its_steps_run_by_hand(key):
    step, model = xm.KernelMap(n_components=20), xm.SemanticMatching()
    pipeline = xm.ViewPipeline({key: step, "image": PCA(5)}, model).fit(VIEWS, LABELS)
    assert not hasattr(step, "gamma_") and not hasattr(model, "weights_")
    features = [PCA(5).fit_transform(VIEWS["image"]), step.fit_transform(VIEWS["text"])]
    expected = model.fit_transform(features, LABELS)
    assert_allclose(pipeline.transform(VIEWS), expected, atol=1e-6)
    assert pipeline.metric == "dot"
    assert pipeline.transform(VIEWS["image"][:0], view=0).shape == (0, 4)
    assert pipeline.transform(np.float32(VIEWS["image"]), view=0).dtype == np.float32


@pytest.mark.parametrize(("key", "prefix"), [("image", "image"), (0, "0"), (0, "view0")])
def test_grid_search_reaches_every_step(key, prefix):
    pipeline = xm.ViewPipeline({key: xm.KernelMap()}, xm.MDLL())
    grid = {f"{prefix}__gamma": [300, 0.5], "model__sigma": [7]}
    best = GridSearchCV(pipeline, grid, cv=2).fit(VIEWS, LABELS).best_estimator_
    assert best.transformers_["image"].gamma == clone(best).get_params()[f"{key}__gamma"] == 0.5
    assert best.model_.sigma == 7
    assert pipeline.transformers[key].gamma == xm.KernelMap().gamma


def test_a_step_can_be_replaced_without_changing_the_callers_dict():
    steps = {"image": None, "text": PCA()}
    pipeline = xm.ViewPipeline(steps, xm.MDLL())
    pipeline.set_params(image__gamma=3, image=xm.KernelMap(), text="passthrough")
    fitted = pipeline.fit(VIEWS, LABELS).transformers_
    assert list(fitted) == ["image"] and fitted["image"].gamma == 3 and steps["image"] is None
    with pytest.raises(ValueError, match="imgae"):
        pipeline.set_params(imgae__gamma=1)


def test_steps_get_the_labels_and_cannot_change_the_input():
    before = VIEWS["text"].copy()
    steps = {"image": SelectKBest(k=3), "text": StandardScaler(copy=False)}
    pipeline = xm.ViewPipeline(steps, xm.MDLL()).fit(VIEWS, LABELS.argmax(axis=1))
    pipeline.transform(VIEWS)
    assert pipeline.model_.n_features_ == (3, 9)
    assert_array_equal(VIEWS["text"], before)


def test_a_supervised_models_transformers_ignore_unlabelled_rows():
    steps = {"image": xm.KernelMap(n_components=20, scaling="standard"), "text": SelectKBest(k=4)}
    pipeline, y = xm.ViewPipeline(steps, xm.MDLL(pair_weight=0)), LABELS.argmax(axis=1).tolist()
    expected = pipeline.fit(VIEWS[20:], y[20:]).transform(VIEWS)
    found = pipeline.fit(VIEWS, [None] * 20 + y[20:]).transform(VIEWS)
    assert_allclose(found, expected, atol=1e-7)
    assert pipeline.n_unlabelled_ == 20
    # A model that learns from unlabelled pairs still gives SelectKBest only labelled ones.
    using = xm.ViewPipeline(steps, xm.MDLL()).fit(VIEWS, [None] * 20 + y[20:])
    assert_allclose(*(each.transformers_["text"].scores_ for each in (using, pipeline)))


def test_fit_parameters_reach_the_model():
    pipeline = xm.ViewPipeline({}, xm.MPDL(3))
    with pytest.raises(ValueError, match="pace_groups"):
        pipeline.fit(VIEWS, pace_groups=[0, 1])


def test_without_a_model_the_features_are_the_embeddings():
    pipeline = xm.ViewPipeline({"image": PCA(9)}, "passthrough").fit(VIEWS)
    assert_array_equal(pipeline.transform(VIEWS["text"], view=1), VIEWS["text"])
    with pytest.raises(ValueError, match="one width"):
        xm.ViewPipeline({}, "passthrough").fit(VIEWS)


@pytest.mark.parametrize("model", [xm.baselines.CCA(4), xm.SemanticMatching()], ids=str)
def test_large_features_are_never_held(model, monkeypatch):
    monkeypatch.setattr("xmodal._solvers.label_regression.CALIBRATION_ROWS", 500)
    views, labels = paired(60_000)
    step = xm.KernelMap(n_components=64)
    pipeline = xm.ViewPipeline({0: step}, model.set_params(n_threads=1))
    expected = pipeline.fit_transform(views, labels)[0]
    monkeypatch.setattr("xmodal._models.kernel_map.HELD_BYTES", 0)
    tracemalloc.start()
    found = pipeline.fit(views, labels).transform(views["image"], view=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * 60_000 * 64 * 8
    assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("transformers", "model", "message"),
    [
        ({"sound": PCA()}, xm.MDLL(), "no view 'sound'"),
        ({"image": PCA(), 0: PCA()}, xm.MDLL(), "one view twice"),
        ({"model": PCA()}, xm.MDLL(), "by its position"),
        ({"image": PCA}, xm.MDLL(), "not a transformer"),
        ([PCA(), PCA()], xm.MDLL(), "must be a dict"),
        ({}, PCA(), "model must be"),
    ],
)
def test_a_bad_pipeline_is_explained(transformers, model, message):
    with pytest.raises(ValueError, match=message):
        xm.ViewPipeline(transformers, model).fit(VIEWS, LABELS)
