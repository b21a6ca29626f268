"""An empty pipeline changes nothing, whatever is inside it or around it."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.decomposition import PCA

import xmodal as xm
from tests.samples import paired
from xmodal._core.contract import capabilities_of
from xmodal._models.agreement import agreement

VIEWS, LABELS = paired(140, multilabel=True)
TRAIN, TEST = VIEWS[:100], VIEWS[100:]
KNOWN = {"gallery": TRAIN, "gallery_labels": LABELS[:100]}
MODELS = {
    "labelled codes": xm.BinaryCodes(xm.SemanticMatching(), 16, gallery="labelled"),
    "hubs": xm.HubCorrected(xm.baselines.CCA()),
    "Contrastive": xm.Contrastive(hubs=0.5, max_iter=1),
    "MPDL": xm.MPDL(4, random_state=0, max_iter=2),
    "SemanticMatching": xm.SemanticMatching(),
    "MDLL": xm.MDLL(),
}


def both(model):
    return [clone(m).fit(TRAIN, LABELS[:100]) for m in (model, xm.ViewPipeline({}, model))]


@pytest.mark.parametrize("name", MODELS)
def test_around_a_model(name):
    model, piped = both(MODELS[name])
    assert replace(capabilities_of(model), missing_views=True) == capabilities_of(piped)
    assert piped.metric == model.metric
    reports = [xm.evaluate(each, TEST, LABELS[100:], **KNOWN) for each in (model, piped)]
    assert reports[0].to_dict() == reports[1].to_dict()
    assert_array_equal(agreement(piped, TEST), agreement(model, TEST))
    for method in ("predict_proba", "packed", "real_queries"):
        assert hasattr(piped, method) == hasattr(model, method)
        if hasattr(model, method):
            assert_array_equal(*(getattr(m, method)(TEST["text"], "text") for m in (model, piped)))


@pytest.mark.parametrize("gallery", ["features", "labelled"])
def test_inside_binary_codes(gallery):
    codes = [
        xm.BinaryCodes(inner, 16, gallery=gallery).fit(TRAIN, LABELS[:100]).transform(TEST)
        for inner in (xm.SemanticMatching(), xm.ViewPipeline({}, xm.SemanticMatching()))
    ]
    assert_array_equal(*codes)


def test_hubs_are_not_corrected_twice():
    with pytest.raises(ValueError, match="corrected its hubs already"):
        xm.HubCorrected(xm.ViewPipeline({}, MODELS["Contrastive"])).fit(TRAIN)


def test_labels_reach_the_codes_of_all_the_views():
    model, piped = both(MODELS["labelled codes"])
    coded = piped.transform(TRAIN, labels=LABELS[:100])
    assert_array_equal(coded, model.transform(TRAIN, labels=LABELS[:100]))
    assert not np.array_equal(coded, piped.transform(TRAIN))
    with pytest.raises(ValueError, match="takes labels"):
        both(xm.MDLL())[1].transform(TRAIN, labels=LABELS[:100])


@pytest.mark.parametrize(
    "wrapper",
    [
        xm.ViewPipeline({"image": xm.KernelMap(random_state=0), "text": PCA(5)}, xm.MDLL()),
        xm.ViewPipeline({"text": xm.KernelMap(random_state=0)}, xm.baselines.CCA()),
        xm.BinaryCodes(xm.MDLL(), 32),
        MODELS["labelled codes"],
        MODELS["hubs"],
        MODELS["Contrastive"],
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_view_that_some_items_lack(wrapper):
    present = np.arange(100) % 4 > 0
    views = xm.Views(image=TRAIN["image"], text=xm.Partial(TRAIN["text"][present], present))
    model = clone(wrapper).fit(views, LABELS[:100])
    whole = clone(wrapper).fit(TRAIN, LABELS[:100])
    assert model.n_incomplete_ == 25
    assert model.score(TEST, LABELS[100:]) > whole.score(TEST, LABELS[100:]) - 0.05
    texts = model.transform(views)[1]
    assert_array_equal(texts.present, present)
    assert_array_equal(texts.data, model.transform(TRAIN["text"][present], "text"))
    if hasattr(model, "selected_"):
        assert model.selected_[present].any() and not model.selected_[~present].any()
