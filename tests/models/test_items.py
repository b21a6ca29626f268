"""Every model learns from items, however their rows are laid out."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import StandardScaler

import xmodal as xm
from tests.models.test_contract import MODELS, assert_ranks_alike, new, scores
from tests.samples import paired

ALL, LABELS = paired(400, (40, 30), noise=4)
TRAIN, TEST = ALL[:60], ALL[60:]
PHOTOS, TEXT = TRAIN.arrays
RANDOM = np.random.default_rng(0)
OWNER = np.repeat(np.arange(60), RANDOM.integers(2, 7, 60))
CAPTIONS = TEXT[OWNER] + 0.5 * RANDOM.standard_normal((len(OWNER), 30))

every_model = pytest.mark.parametrize("name", MODELS)


@every_model
def test_copies_of_whole_pairs_change_nothing(name):
    once = new(name).fit(TRAIN, LABELS[:60])
    again = new(name).fit(TRAIN[OWNER], LABELS[OWNER])
    assert np.corrcoef(scores(once, TEST).ravel(), scores(again, TEST).ravel())[0, 1] > 0.999


@every_model
def test_several_captions_are_no_worse_than_one_declared_or_not(name):
    once = new(name).fit(TRAIN, LABELS[:60]).score(TEST, LABELS[60:])
    view = xm.Repeated(PHOTOS, OWNER)
    declared = new(name).fit({"image": view, "text": CAPTIONS}, LABELS[OWNER])
    plain = new(name).fit({"image": PHOTOS[OWNER], "text": CAPTIONS}, LABELS[OWNER])
    assert declared.score(TEST, LABELS[60:]) > once - 0.04
    assert_ranks_alike(declared, TEST, plain, TEST)
    embedded = declared.transform(view, view="image")
    assert_allclose(embedded, declared.transform(PHOTOS, view="image")[OWNER], atol=1e-6)


@pytest.mark.parametrize("model", [xm.baselines.CCA(), xm.MDLL(), xm.SemanticMatching()], ids=str)
def test_rows_in_any_order_and_on_dask_give_one_model(model):
    order = RANDOM.permutation(len(OWNER))
    expected = scores(model.fit([xm.Repeated(PHOTOS, OWNER), CAPTIONS], LABELS[OWNER]), TEST)
    for form in (np.asarray, lambda X: da.from_array(X, (25, 20))):
        for image in (xm.Repeated(form(PHOTOS), OWNER[order]), form(PHOTOS[OWNER[order]])):
            model.fit([image, form(CAPTIONS[order])], LABELS[OWNER[order]])
            assert_allclose(scores(model, TEST), expected, atol=1e-4)


def test_batches_of_whole_items_give_the_model_of_one_fit(tmp_path):
    views, model = xm.Views([xm.Repeated(PHOTOS, OWNER), CAPTIONS]), xm.baselines.CCA()
    for batch in (OWNER < 25, OWNER >= 25):
        xm.save(model.partial_fit(views[batch]), tmp_path / "model.xmodal")
        model = xm.load(tmp_path / "model.xmodal")
    assert_allclose(model.ridges_, xm.baselines.CCA().fit(views).ridges_)


def test_transformers_see_each_item_once():
    pipeline = xm.ViewPipeline({0: StandardScaler(), 1: xm.KernelMap()}, xm.baselines.CCA())
    pipeline.fit([PHOTOS[OWNER], TEXT[OWNER]])
    assert pipeline.transformers_["view0"].n_samples_seen_ == 60
    for kernel_map in (pipeline.transformers_["view1"], xm.KernelMap().fit(TEXT[OWNER])):
        assert OWNER[kernel_map.landmark_indices_].tolist() == list(range(60))


def test_a_wide_view_of_few_items_is_solved_exactly(monkeypatch):
    monkeypatch.setattr("xmodal._solvers.wide.MAX_ROWS", 100)
    monkeypatch.setattr("xmodal._solvers.wide.MAX_FEATURES", 35)
    monkeypatch.setattr("xmodal._solvers.wide.N_SINGULAR", 3)
    monkeypatch.setattr("xmodal._solvers.wide.N_GUIDES", 1)
    views = [xm.Repeated(PHOTOS, OWNER), CAPTIONS]
    wide = scores(xm.baselines.CCA(ridge=1).fit(views), TEST)
    monkeypatch.undo()
    assert_allclose(wide, scores(xm.baselines.CCA(ridge=1).fit(views), TEST), atol=1e-6)
