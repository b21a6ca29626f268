"""`update` fits again, and vectors that were stored before it stay valid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import xmodal as xm
from tests.samples import paired
from xmodal.baselines import CCA, PLS

CLEAN, LABELS = paired(700, (24, 20), 6)
NOISE = np.random.default_rng(0).standard_normal
VIEWS = xm.Views({name: CLEAN[name] + 2 * NOISE(CLEAN[name].shape) for name in CLEAN.names})
OLD, ALL, TEST = slice(300), slice(500), slice(500, None)
MODELS = {
    "CCA": CCA(),
    "PLS": PLS(8),
    "MDLL": xm.MDLL(),
    "Contrastive": xm.Contrastive(max_iter=3),
    "SemanticMatching": xm.SemanticMatching(),
    "pipeline": xm.ViewPipeline({0: xm.KernelMap(n_components=64, random_state=0)}, CCA(8)),
    "hubs": xm.HubCorrected(CCA(8)),
}


def search(queries, gallery, metric):
    return xm.metrics.mean_average_precision(
        queries, gallery, LABELS[TEST], LABELS[TEST], metric=metric
    )


@pytest.mark.parametrize("name", MODELS)
def test_new_queries_search_old_vectors_and_a_mixed_gallery(name):
    model = clone(MODELS[name]).fit(VIEWS[OLD], LABELS[OLD])
    old_images, old_texts = model.transform(VIEWS[TEST])
    params = repr(model)
    assert model.update(VIEWS[ALL], LABELS[ALL]) is model and repr(model) == params
    images, texts = model.transform(VIEWS[TEST])
    assert images.shape == old_images.shape and not np.allclose(images, old_images)
    mixed = np.where(np.arange(len(images))[:, None] % 2, images, old_images)
    for gallery in (old_images, mixed):
        before = search(old_texts, old_images, model.metric)
        assert search(texts, gallery, model.metric) > before - 0.02


@pytest.mark.parametrize("name", ["PLS", "hubs"])
def test_it_ranks_as_a_new_fit_does_however_often_it_is_called(name):
    model = clone(MODELS[name]).fit(VIEWS[OLD]).update(VIEWS[:400]).update(VIEWS[ALL])
    fresh = clone(MODELS[name]).fit(VIEWS[ALL])
    scores = [a @ b.T for a, b in (each.transform(VIEWS[TEST]) for each in (model, fresh))]
    assert_allclose(*(each / each.std() for each in scores), atol=1e-6)


def test_a_later_fit_starts_afresh():
    model = clone(MODELS["hubs"]).fit(VIEWS[OLD]).update(VIEWS[ALL]).fit(VIEWS[OLD])
    expected = clone(model).fit(VIEWS[OLD]).transform(VIEWS[TEST])
    assert_array_equal(model.transform(VIEWS[TEST]), expected)


def test_features_of_another_encoder_are_refused_and_nothing_changes():
    model = CCA(6).fit(VIEWS[OLD])
    before = model.transform(VIEWS[TEST])
    other = [np.random.default_rng(1).permutation(VIEWS["image"], axis=1), VIEWS["text"]]
    with pytest.raises(ValueError, match="must be embedded again"):
        model.update(other)
    assert_array_equal(model.transform(VIEWS[TEST]), before)


def test_a_space_that_lost_what_the_old_one_held_is_refused():
    # The old pairs agree in their first columns, and the new ones still more in their last.
    image = np.random.default_rng(0).standard_normal((500, 8))
    old, new = (image + NOISE((500, 8)) * np.repeat(noise, 4) for noise in ([0.3, 9], [0.3, 0.2]))
    model = CCA(4).fit([image, old])
    with pytest.raises(ValueError, match=r"lower MAP.*must be embedded again"):
        model.update([image, new])


def test_binary_codes_and_unfitted_models_are_refused():
    with pytest.raises(ValueError, match="must be embedded again"):
        xm.BinaryCodes(CCA(), 8).fit(VIEWS[OLD]).update(VIEWS[ALL])
    with pytest.raises(ValueError, match="not fitted"):
        CCA().update(VIEWS[ALL])
