"""A fit on Dask keeps the rows, their labels and their keys on the workers."""

import sys
import tracemalloc
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest

import xmodal as xm
from tests.samples import paired
from xmodal._core import copies
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL
from xmodal.baselines import CCA

N_ROWS, N_PARTITIONS = 1_000_000, 4


def generated(n_rows, dirt=None):
    random, size = da.random.default_rng(0), n_rows // N_PARTITIONS
    labels = random.random((n_rows, 3), chunks=(size, -1)) < 0.4  # a fifth of the rows have none
    views = [random.random((n_rows, 3), chunks=(size, -1)) + labels for _ in range(2)]
    if dirt == "a wild row":
        views[0][n_rows - 5], labels[n_rows - 5] = np.array([1e9, 2e9, 3e9]), True
    if dirt == "a few copies":
        views[1][1:9] = views[1][0]
    return views, labels


def peak_of_fit(model, views, labels):
    tracemalloc.start()
    try:
        model.fit(views, labels)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:.*far beyond")
@pytest.mark.parametrize(
    ("model", "dirt", "bytes_a_row"),
    [(xm.MDLL(), None, 0.8), (xm.MDLL(), "a wild row", 9), (CCA(), "a few copies", 0.8)],
)
def test_the_client_holds_no_number_for_each_row(cluster, monkeypatch, model, dirt, bytes_a_row):
    monkeypatch.setattr(copies, "SAMPLED_ROWS", 2000)
    few = peak_of_fit(model, *generated(N_ROWS // 20, dirt))
    assert peak_of_fit(model, *generated(N_ROWS, dirt)) - few < bytes_a_row * N_ROWS
    assert model.n_incomplete_ == (dirt == "a wild row")


def _five_captions(photos, texts):
    return photos[np.arange(len(photos)) % (len(photos) // 5)], texts


def _copied_pairs(photos, texts):
    photos[-200:], texts[-200:] = photos[:200], texts[:200]
    return photos, texts


def _one_placeholder(photos, texts):
    photos[::20], texts[::20] = photos[0], texts[0]
    return photos, texts


def _few_copies(photos, texts):
    texts[:12] = texts[0]
    return photos, texts


@pytest.mark.parametrize("spoil", [_five_captions, _copied_pairs, _one_placeholder, _few_copies])
def test_a_sample_of_keys_decides_on_copies_as_all_the_keys_do(spoil, monkeypatch):
    monkeypatch.setattr(copies, "SAMPLED_ROWS", 1000)
    monkeypatch.setattr(copies, "PROBE_ROWS", 500)
    views = spoil(*np.random.default_rng(0).random((2, 5000, 4)))
    views[1][1:4] = views[1][0]  # the first rows give cause to look further
    expected = copies.with_items([Rows(view, "") for view in views], SERIAL)
    with dask.config.set(scheduler="synchronous"):
        found = copies.with_items([Rows(da.from_array(v, (700, -1)), "") for v in views], SERIAL)
    assert (expected[0].index is None) == (spoil is _few_copies)
    for one, other in zip(found, expected, strict=True):
        assert np.array_equal(one.index, other.index)


def test_dask_is_told_the_size_of_a_partition():
    """Otherwise it would send the features to their labels."""
    assert 80_000 <= sys.getsizeof(Rows(np.ones((1000, 10)), "")) < 81_000


@pytest.mark.parametrize("features_on_dask", [False, True])
def test_dask_labels_that_are_few_or_beside_a_missing_view(features_on_dask):
    views, matrix = paired(300, (6, 5))
    labels = np.where(np.arange(300) % 10 == 0, matrix.argmax(axis=1), None)
    present = np.arange(300) % 4 > 0

    def weights(features, y):
        image, text = views.arrays
        given = [features(image), xm.Partial(features(text[present]), present)]
        return np.vstack(xm.MDLL().fit(given, y).weights_)

    lazy = partial(da.from_array, chunks=70)
    with dask.config.set(scheduler="synchronous"):
        found = weights(lazy if features_on_dask else np.asarray, lazy(labels))
    assert found == pytest.approx(weights(np.asarray, labels), abs=1e-6)
