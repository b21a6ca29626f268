"""MPDL on items that stand in several rows."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import xmodal as xm
from bench.data import real_split
from tests.models.test_mpdl import related
from tests.models.test_mpdl_scale import SHORT, in_round, interrupt
from tests.reference import mpdl as reference
from tests.samples import paired
from xmodal._core.work import SERIAL
from xmodal._solvers.mpdl import fit
from xmodal._solvers.mpdl.graph import neighbour_graph

RANDOM = np.random.default_rng(0)
PHOTOS, TEXT = paired(80, (60, 50), noise=4)[0].arrays
OWNER = RANDOM.permutation(np.repeat(np.arange(80), RANDOM.integers(1, 8, 80)))
CAPTIONS = TEXT[OWNER] + 0.1 * RANDOM.standard_normal((len(OWNER), 50))


def test_copies_of_pairs_are_selected_with_their_originals():
    order, model = OWNER[np.sort(np.unique(OWNER, True)[1])], xm.MPDL(4, keep=0.6)
    once = model.fit([PHOTOS[order], TEXT[order]], pace_groups=order % 3)
    expected, history = once.selected_[order.argsort()][OWNER], once.history_
    again = model.fit([PHOTOS[OWNER], TEXT[OWNER]], pace_groups=OWNER % 3)
    assert_array_equal(again.selected_, expected)
    assert again.history_[-1] == pytest.approx(history[-1])


def test_captions_of_a_training_photo_are_not_taken_for_held_out_pairs():
    once = xm.MPDL(4, standardize=True, max_iter=1).fit([PHOTOS, TEXT])
    for photos in (xm.Repeated(PHOTOS, OWNER), PHOTOS[OWNER]):
        model = xm.MPDL(4, standardize=True, max_iter=1).fit([photos, CAPTIONS])
        assert min(model.ridges_) > min(once.ridges_) / 4 > 0.05


def test_neighbours_belong_to_as_many_other_items():
    graph = neighbour_graph(CAPTIONS, 3, "exact", SERIAL, OWNER).toarray()
    assert not graph[OWNER[:, None] == OWNER].any()
    assert min(len(set(OWNER[row > 0])) for row in graph) >= 3
    copies = neighbour_graph(np.tile(PHOTOS, (3, 1)), 4, "exact", SERIAL, np.arange(240) % 80)
    expected = np.kron(np.eye(3), reference.gaussian_graph(PHOTOS, 4).toarray())
    assert_allclose(copies.toarray(), expected, atol=1e-10)


def test_each_partition_knows_its_items(monkeypatch):
    monkeypatch.setattr("xmodal._solvers.mpdl.pairs.PARTITION_ITEMS", 20)
    seen = []
    monkeypatch.setattr(
        fit, "neighbour_graph", lambda *a: seen.append(a[-1]) or neighbour_graph(*a)
    )
    views = [xm.Repeated(da.from_array(PHOTOS, (30, -1)), OWNER), da.from_array(CAPTIONS, (99, -1))]
    spread = xm.MPDL(**SHORT).fit(views)
    assert sum(map(len, seen)) == 2 * len(OWNER) and len(seen) > 2
    local = xm.MPDL(**SHORT).fit([xm.Repeated(PHOTOS, OWNER), CAPTIONS])
    assert_allclose(spread.transform([PHOTOS, TEXT]), local.transform([PHOTOS, TEXT]), atol=1e-8)
    assert_allclose(local.agreement(views).compute(), local.agreement([PHOTOS[OWNER], CAPTIONS]))


def test_a_wrong_caption_is_left_out_and_its_photo_stays():
    photos, text = related(200).arrays
    owner, random = np.repeat(np.arange(200), 4), np.random.default_rng(0)
    wrong = random.random(800) < 0.3
    shown = np.where(wrong, (owner + random.integers(1, 200, 800)) % 200, owner)
    views = [xm.Repeated(photos, owner), text[shown] + 0.5 * random.normal(size=(800, 16))]
    model = xm.MPDL(10, pace="agreement", keep="auto").fit(views)
    assert model.selected_.mean() == pytest.approx(1 - wrong.mean(), abs=0.06)
    assert wrong[model.selected_].mean() < 0.08 and len(set(owner[model.selected_])) > 190
    assert roc_auc_score(wrong, -model.agreement(views)) > 0.98


def test_a_checkpoint_knows_the_items(monkeypatch, tmp_path):
    views = [xm.Repeated(PHOTOS, OWNER), CAPTIONS]
    expected = xm.MPDL(**SHORT).fit(views).history_
    in_round(monkeypatch, 3, interrupt)
    model = xm.MPDL(**SHORT, checkpoint=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        model.fit(views)
    with pytest.raises(ValueError, match="other data"):
        model.fit([PHOTOS[OWNER], xm.Repeated(CAPTIONS, np.arange(len(OWNER)))])
    assert model.fit(views).history_ == expected


def test_nuswide_with_each_row_five_times_and_with_five_noisy_captions(data_folder):
    train, _, test, labels = real_split("nuswide-851, dino + minilm")
    rows = np.repeat(np.arange(len(train)), 5)
    once = xm.MPDL().fit(train).score(test, labels)
    assert xm.MPDL().fit(train[rows]).score(test, labels) == pytest.approx(once, abs=0.01)
    image, text = train[rows].arrays
    text = text + 0.5 * text.std() * np.random.default_rng(0).standard_normal(text.shape, "f")
    one, five = (xm.MPDL().fit([image[::n], text[::n]]).score(test, labels) for n in (5, 1))
    assert five > one - 0.005
