"""The hub correction: what it does to scores between views, and what it must not do within one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.preprocessing import normalize

import xmodal as xm
from tests.reference.contrastive import soft_maxima
from tests.samples import paired

VIEWS, LABELS = paired(700, (30, 24), 8, noise=2.0)
TRAIN, TEST = VIEWS[:500], VIEWS[500:]
MODELS = {
    "cosine": xm.baselines.CCA(),
    "dot": xm.SemanticMatching(),
    "euclidean": xm.baselines.Eigentransform(distance="euclidean"),
}
every_metric = pytest.mark.parametrize("metric", MODELS)


def scores(a, b, metric):
    if metric == "euclidean":
        return -cdist(a, b, "sqeuclidean") / 2
    return normalize(a) @ normalize(b).T if metric == "cosine" else a @ b.T


@every_metric
def test_scores_lose_each_items_soft_maximum_over_the_other_view(metric):
    model = xm.HubCorrected(MODELS[metric], 0.6).fit(TRAIN, LABELS[:500])
    plain, banks = model.model_.transform(TEST), model.model_.transform(TRAIN)
    temperature = model._hubs_["temperature"] * model._hubs_["length"] ** 2
    image, text = (soft_maxima(scores(plain[i], banks[1 - i], metric), temperature) for i in (0, 1))
    expected = scores(*plain, metric) - 0.6 * (image[:, None] + text)
    gap = scores(*model.transform(TEST), model.metric) - expected
    assert np.mean(np.abs(gap - np.median(gap)) < 1e-3 * expected.std()) > 0.6
    model._hubs_["limits"] = None  # so that the most unusual items gain too
    gap = scores(*model.transform(TEST), model.metric) - expected
    assert gap.std() < 1e-4 * expected.std() < 0.01 * text.std()


@every_metric
def test_search_within_a_view_is_as_it_was(metric):
    model = xm.HubCorrected(MODELS[metric], 1.0).fit(TRAIN, LABELS[:500])
    before, after = (xm.evaluate(each, TEST, LABELS[500:]) for each in (model.model_, model))
    assert after["text", "text"].map == pytest.approx(before["text", "text"].map, abs=0.003)
    found = [
        xm.Index(images := each.transform(TEST["image"], view=0), each.metric).search(images, 10)[1]
        for each in (model.model_, model)
    ]
    assert np.mean([np.isin(a, b) for a, b in zip(*found, strict=True)]) > 0.95


def test_hubs_no_longer_crowd_out_the_pairs():
    random = np.random.default_rng(0)
    things, shared = random.standard_normal((900, 32)), random.standard_normal(32)
    views = xm.Views(
        [
            things + 0.7 * random.standard_normal((900, 32)) + 2 * random.random((900, 1)) * shared
            for _ in range(2)
        ]
    )
    plain = xm.ViewPipeline({}, "passthrough").fit(views[:600])
    model = xm.HubCorrected(plain, prefit=True).fit(views[:600])
    assert model.score(views[600:]) > plain.score(views[600:]) + 0.08


def test_the_bank_is_bounded_and_counts_an_item_once():
    owner = np.arange(500) // 10
    views = xm.Views(image=xm.Repeated(TRAIN["image"][:50], owner), text=TRAIN["text"])
    model = xm.HubCorrected(xm.baselines.CCA(), bank_size=64).fit(views)
    assert [len(bank) for bank in model._hubs_["banks"]] == [50, 64]


def test_a_fitted_model_is_used_as_it_is_also_by_a_clone():
    fitted = xm.MDLL().fit(TRAIN, LABELS[:500])
    model = clone(xm.HubCorrected(fitted, prefit=True))
    model.fit({"text": TEST["text"], "image": TEST["image"]})
    assert_array_equal(model.model_.weights_[0], fitted.weights_[0])
    assert_allclose(model.transform(TEST)[1][:, :-2], normalize(fitted.transform(TEST)[1]))
    with pytest.raises(ValueError, match="not fitted"):
        xm.HubCorrected(xm.MDLL(), prefit=True).fit(TRAIN)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (xm.HubCorrected("MDLL"), "must be a model"),
        (xm.HubCorrected(xm.baselines.CVH()), "Binary codes"),
        (xm.HubCorrected(xm.baselines.CCA(), -1), "strength"),
        (xm.HubCorrected(xm.HubCorrected(xm.baselines.CCA())), "already"),
    ],
)
def test_what_cannot_be_corrected_is_refused(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(TRAIN)
