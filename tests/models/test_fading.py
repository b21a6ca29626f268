"""What is learned fades with distance: strangers neither gain nor suffer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

import xmodal as xm
from tests.collection import world
from xmodal._core.rows import Rows
from xmodal._models.adapter import _banks
from xmodal._solvers import kernel_ridge
from xmodal._solvers.fading import Fade, directions


def vectors(subjects):
    names = world.names(subjects)
    photos = np.array([world.photo_vector(name) for name in names])
    texts = np.array([world.text_vector(world.caption(name)) for name in names])
    return directions(photos), directions(texts), [world.subject_of(name) for name in names]


PHOTOS, TEXTS, SUBJECTS = vectors(world.AERIAL)
STRANGERS, _, _ = vectors(world.STREET)
STRANGE_TEXTS = directions(np.array([world.text_vector(f"{word} {word}") for word in world.STREET]))
TRAIN, TEST = np.arange(len(PHOTOS)) % 5 > 0, np.arange(len(PHOTOS)) % 5 == 0


def scores(model, texts, photos):
    return model.transform(texts, view=1) @ model.transform(photos, view=0).T


@pytest.mark.parametrize(
    "model", [xm.Contrastive(hubs=0.7, max_iter=2), xm.Adapter(), xm.Adapter(xm.MDLL())], ids=repr
)
def test_strangers_keep_their_cosine_while_familiar_items_gain(model):
    model.fit([PHOTOS[TRAIN], TEXTS[TRAIN]], np.array(SUBJECTS)[TRAIN])
    share = 1 - getattr(model, "blend_", 0)
    for texts, photos in ((TEXTS, STRANGERS), (STRANGE_TEXTS, PHOTOS)):
        assert_allclose(scores(model, texts, photos), share * texts @ photos.T, atol=1e-5)
    test, labels = [PHOTOS[TEST], TEXTS[TEST]], np.array(SUBJECTS)[TEST]
    untrained = xm.metrics.mean_average_precision(test[1], test[0], labels, labels)
    assert model.score(test, labels) > untrained + 0.1


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_stranger_gains_nothing_from_the_hub_correction(metric):
    class Plain(xm.Model):
        def _fit(self, views, labels):
            self.metric = metric

        def _embed(self, rows, position):
            return rows.load()

    model = xm.HubCorrected(Plain().fit([PHOTOS, TEXTS]), prefit=True)
    model.fit([PHOTOS[TRAIN], TEXTS[TRAIN]])

    def bonus(photos):
        column = model.transform(photos, view=0)[:, -2]
        return column if metric == "cosine" else 1 - (column / model._hubs_["length"]) ** 2

    strangers = directions(STRANGERS - TEXTS.mean(axis=0))  # which no training text is near
    assert bonus(strangers).max() < 1e-6 and bonus(PHOTOS[TEST]).max() > 0.005
    del model._hubs_["limits"]  # as release 0.2 stored it
    assert bonus(strangers).min() > 0.05


def test_the_regression_is_that_of_scikit_learn_on_each_side():
    random = np.random.default_rng(0)
    items, texts = (Fade.fit(random.normal(size=(n, 6)), np.arange(n), 0.5) for n in (30, 12))
    links = (random.random((12, 30)) < 0.2) | np.eye(12, 30, dtype=bool)
    table = sparse.csr_array(links.astype(int))
    expansions, left_out = kernel_ridge.fit_kernel_ridge(items, texts, table, 12, 0)
    counts, (x, q) = links.sum(axis=1), directions(random.normal(size=(8, 6))).reshape(2, 4, 6)
    targets = (links.T - links.mean(axis=1)) * counts**-kernel_ridge.RARITY
    gammas = (
        kernel_ridge.ITEM_SHARPNESS / items.typical,
        kernel_ridge.TEXT_SHARPNESS / texts.typical,
    )
    by_item = KernelRidge(kernel_ridge.ITEM_RIDGE, kernel="rbf", gamma=gammas[0] / 2)
    by_text = KernelRidge(kernel_ridge.TEXT_RIDGE, kernel="precomputed")
    by_text.fit(
        rbf_kernel(texts.bank, gamma=gammas[1] / 2),
        by_item.fit(items.bank, targets).predict(x).T,
        sample_weight=counts,
    )
    found = expansions[1](texts.cosines(q)) @ expansions[0](items.cosines(x)).T
    assert_allclose(found, by_text.predict(rbf_kernel(q, texts.bank, gammas[1] / 2)), atol=1e-4)
    without_first = by_item.fit(items.bank[1:], targets[1:]).predict(items.bank[:1])
    assert_allclose(left_out[:1], without_first, atol=1e-4)


def test_items_with_no_query_are_told_apart_but_make_no_stranger_familiar():
    described = np.isin(SUBJECTS, world.AERIAL[::2]) & TRAIN
    others = np.vstack([PHOTOS[np.isin(SUBJECTS, world.AERIAL[1::2]) & TRAIN], STRANGERS])
    present = np.arange(described.sum() + len(others)) < described.sum()
    views = [np.vstack([PHOTOS[described], others]), xm.Partial(TEXTS[described], present)]
    model = xm.Adapter().fit(views)
    assert described.sum() < len(model._adaptation_["fades"][0]["bank"]) <= len(present) - 96
    assert_allclose(scores(model, TEXTS, STRANGERS), TEXTS @ STRANGERS.T, atol=1e-5)


def test_a_small_bank_keeps_the_items_of_rare_tags():
    tags = np.r_[np.zeros(196, int), 1, 1, 2, 2]
    photos = np.arange(200.0)[:, None] * [1, 1]
    views = [Rows(photos, "photos"), Rows(xm.Repeated(np.eye(3), tags), "tags")]
    (items, texts), links = _banks(views, 9, np.random.default_rng(0))
    assert len(items) == 9 and {196, 197, 198, 199} <= set(items[:, 0])
    for text, row in zip(texts, links.toarray(), strict=True):
        assert (row == (tags[items[:, 0].astype(int)] == text.argmax())).all()


def test_a_tuned_adapter_is_one_that_was_fitted_so():
    views = [PHOTOS[TRAIN], TEXTS[TRAIN]]
    first, expected = xm.Adapter().fit(views), xm.Adapter(strength=3.0, reach=0.2).fit(views)
    before = first.transform(TEXTS, view=1)
    assert_allclose(
        first.tuned(3.0, 0.2).transform(TEXTS, view=1), expected.transform(TEXTS, view=1)
    )
    assert (first.transform(TEXTS, view=1) == before).all()
    with pytest.raises(ValueError, match="two views in one space"):
        first.fit([PHOTOS, TEXTS[:, 1:]])
