"""Scores where some items lack a view."""

import numpy as np
import pytest

import xmodal as xm
from xmodal import metrics
from xmodal._evaluation.distinct import ItemListing

_random = np.random.default_rng(0)
LABELS = np.arange(60) % 4
IMAGE = _random.standard_normal((60, 6)) + np.eye(6)[LABELS]
TEXT = IMAGE[:, :5] + _random.standard_normal((60, 5))
HAS_IMAGE, HAS_TEXT = np.arange(60) >= 10, np.arange(60) % 3 > 0


@pytest.fixture(scope="module")
def model():
    return xm.baselines.CCA(n_components=3).fit([IMAGE, TEXT])


def gapped(image=None):
    image = IMAGE[HAS_IMAGE] if image is None else image
    return [xm.Partial(image, HAS_IMAGE), xm.Partial(TEXT[HAS_TEXT], HAS_TEXT)]


def test_with_labels_each_view_is_scored_on_the_items_that_have_it(model):
    image, text = model.transform([IMAGE, TEXT])
    sides = image[HAS_IMAGE], text[HAS_TEXT], LABELS[HAS_IMAGE], LABELS[HAS_TEXT]
    expected = metrics.mean_average_precision(*sides, metric=model.metric)
    assert xm.evaluate(model, gapped(), LABELS)[0, 1].map == pytest.approx(expected)


@pytest.mark.parametrize("items", [np.arange(60), np.arange(60) // 2])
def test_without_labels_a_query_with_no_pair_is_left_out(model, items):
    photos, index = np.unique(items[HAS_IMAGE], return_inverse=True)
    image, text = model.transform(IMAGE[photos], view=0), model.transform(TEXT[HAS_TEXT], view=1)
    sides = text, image, np.where(HAS_IMAGE, items, 99)[HAS_TEXT], photos
    result = xm.evaluate(model, gapped(xm.Repeated(IMAGE[photos], index)))[1, 0]
    assert (result.n_gallery, result.n_skipped) == (len(photos), 6)
    assert result.pair_recall(5) == pytest.approx(
        metrics.hit_rate(*sides, metric=model.metric, k=5)
    )
    assert result.median_rank() >= 1


def test_a_listing_has_the_items_that_exist():
    image, text = (ItemListing.of(view, LABELS, ids=np.arange(60) + 100) for view in gapped())
    assert text.ids[:3].tolist() == [101, 102, 104] and text.features.shape == (40, 5)
    assert (text.paired(0, image).tolist(), text.paired(39, image).tolist()) == ([], [49])
