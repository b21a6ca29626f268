"""Scores where an item stands in several rows."""

import json

import numpy as np
import pytest

import xmodal as xm
from tests.reference import retrieval as reference
from tests.samples import captioned
from xmodal import metrics


def untrained(views):
    return xm.ViewPipeline({}, "passthrough").fit(views)


@pytest.fixture(scope="module")
def scene():
    photos, captions, owner = captioned(widths=(8, 8))
    views = xm.Views(image=xm.Repeated(photos, owner), text=captions)
    return untrained(views), views, photos, captions, owner


def assert_follows_protocol(report, photos, captions, owner):
    expected = reference.caption_protocol(photos, captions, owner)
    for pair, (recalls, rank) in zip([("image", "text"), ("text", "image")], expected, strict=True):
        assert report[pair].pair_recall() == pytest.approx(recalls, abs=1e-12)
        assert report[pair].median_rank() == rank
    assert report.mean_recall == pytest.approx(np.mean([r for r, _ in expected]), abs=1e-12)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("given", [("image", "text"), ("text", "image")])
def test_the_protocol_of_coco(scene, labelled, given):
    model, views, photos, captions, owner = scene
    views, labels = {name: views[name] for name in given}, owner % 3 if labelled else None
    report = xm.evaluate(model, views, labels)
    assert_follows_protocol(report, photos, captions, owner)
    assert (report[0, 1].n_queries, report[0, 1].n_gallery) == (40, len(owner))
    assert (report[1, 0].n_queries, report[1, 0].n_gallery) == (len(owner), 40)
    sides = (np.arange(40) % 3, labels) if labelled else (np.arange(40), owner)
    assert report[0, 1].map == metrics.mean_average_precision(photos, captions, *sides)
    assert model.score(views, labels) == pytest.approx(report.mean_map, abs=1e-12)

    text, plain = str(report), json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert f"mR {100 * report.mean_recall:.1f}" in text
    assert f" {100 * report[1, 0].pair_recall(5):.1f} " in text.splitlines()[3]
    assert plain["mean_recall"] == report.mean_recall
    assert plain["directions"][0]["pair_recall"]["5"] == report[0, 1].pair_recall(5)


def test_the_protocol_on_flickr8k(data_folder):
    with np.load(data_folder / "flickr8k/dino-minilm.npz") as file:
        photos, captions = file["image"].astype(float), file["text"].astype(float)
        owner, part = file["owner"], file["part"]
    views = xm.Views(image=xm.Repeated(photos, owner), text=captions)
    model = xm.baselines.CCA(64, ridge=0.3).fit(views[part[owner] == "dev"])
    # Copies of a caption tie, and the plain statement keeps one order of them.
    rows = np.flatnonzero(part[owner] == "test")
    rows = rows[np.unique(captions[rows], axis=0, return_index=True)[1]]
    used, owner = np.unique(owner[rows], return_inverse=True)
    embedded = model.transform(photos[used], view=0), model.transform(captions[rows], view=1)
    assert len(used) == 1000 and len(rows) > 4900
    assert_follows_protocol(xm.evaluate(model, views[rows]), *embedded, owner)


def test_a_perfect_model_scores_one(scene):
    _, _, photos, _, owner = scene
    views = xm.Views(image=xm.Repeated(photos, owner), text=photos[owner])
    report = xm.evaluate(untrained(views), views)
    assert report.mean_recall == report.mean_map == report[0, 1].median_rank() == 1


def test_a_subset_has_only_its_own_photos(scene):
    model, views, photos, captions, owner = scene
    rows = owner >= 15
    assert_follows_protocol(
        xm.evaluate(model, views[rows]), photos[15:], captions[rows], owner[rows] - 15
    )


def test_both_views_repeat():
    random = np.random.default_rng(0)
    photos, captions = random.standard_normal((12, 3)), random.standard_normal((15, 3))
    a, b = random.permutation(np.arange(60) % 12), random.permutation(np.arange(60) % 15)
    views = xm.Views(image=xm.Repeated(photos, a), text=xm.Repeated(captions, b))
    report, linked = xm.evaluate(untrained(views), views), np.zeros((12, 15), bool)
    linked[a, b] = True
    table = reference.costs(photos, captions, "cosine")
    for result, cost, own in ((report[0, 1], table, linked), (report[1, 0], table.T, linked.T)):
        hits = np.take_along_axis(own, cost.argsort(axis=1), axis=1)
        assert result.pair_recall(2) == pytest.approx(hits[:, :2].any(axis=1).mean())
        expected = [reference.average_precision(row) for row in hits]
        assert result.average_precision == pytest.approx(expected)


def test_an_item_has_the_labels_of_all_its_rows(scene):
    model, views, photos, captions, owner = scene
    labels = [set() if photo < 3 else {row % 7} for row, photo in enumerate(owner)]
    joined = [set().union(*(labels[row] for row in np.flatnonzero(owner == i))) for i in range(40)]
    report = xm.evaluate(model, views, labels)
    assert report[0, 1].n_skipped == 3
    assert report[1, 0].map == metrics.mean_average_precision(captions, photos, labels, joined)
    assert report[0, 1].hit_rate(3) == metrics.hit_rate(photos, captions, joined, labels, k=3)
    alone = xm.evaluate(model, xm.Views(image=photos, text=photos), joined)[0, 0]
    assert (report[0, 0].n_gallery, report[0, 0].map) == (39, pytest.approx(alone.map))


def test_a_separate_gallery_has_each_item_once(scene):
    model, views, photos, captions, owner = scene
    asked, labels = owner < 10, owner % 3
    report = xm.evaluate(
        model, views[asked], labels[asked], gallery=views[~asked], gallery_labels=labels[~asked]
    )
    sides = labels[asked], np.arange(10, 40) % 3
    assert report[1, 0].map == metrics.mean_average_precision(captions[asked], photos[10:], *sides)
    assert (report[0, 0].n_queries, report[0, 0].n_gallery) == (10, 30)
    assert np.isnan(report.mean_recall) and "mean_recall" not in report.to_dict(details=True)


def test_the_metrics_take_repeated_embeddings(scene):
    _, views, photos, captions, owner = scene
    (recalls, rank), (back, _) = reference.caption_protocol(photos, captions, owner)
    assert metrics.pair_recall(views["image"], captions) == pytest.approx(recalls)
    assert metrics.pair_recall(captions, views["image"]) == pytest.approx(back)
    assert metrics.median_rank(views["image"], captions) == rank
    assert metrics.hit_rate(photos, captions, np.arange(40), owner, k=5) == recalls[1]


@pytest.mark.parametrize("seed", range(4))
def test_hit_rate_is_the_expectation_over_the_orders_of_ties(seed):
    random = np.random.default_rng(seed)
    queries, gallery = random.integers(2, size=(6, 2)), random.integers(2, size=(7, 2))
    asked, held = random.integers(2, size=6), np.array([0, 0, 0, 1, 1, 2, 2])
    table, cuts = reference.costs(queries, gallery, "dot"), [4, 1, 2, 3, 7, 50]
    expected = [
        np.mean(reference.expected(lambda hits, k=k: hits[:k].any(), table, asked[:, None] == held))
        for k in cuts
    ]
    found = metrics.hit_rate(queries, gallery, asked, held, metric="dot", k=cuts)
    assert found == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("in_dask", [False, True])
def test_copies_in_a_plain_view_are_one_item(scene, in_dask):
    model, views, photos, captions, owner = scene
    store = pytest.importorskip("dask.array").from_array if in_dask else np.asarray
    plain = xm.Views(image=store(photos[owner]), text=store(captions))
    for labels in (None, owner % 3):
        found, expected = (xm.evaluate(model, v, labels) for v in (plain, views))
        assert found[1, 0].n_gallery == len(photos)
        assert found.mean_recall == pytest.approx(expected.mean_recall)
        assert found.mean_map == pytest.approx(expected.mean_map)
    assert model.score(plain) == pytest.approx(model.score(views))


def test_equal_rows_that_are_no_items(scene):
    model, _, photos, captions, owner = scene
    untagged = np.where(np.arange(len(owner))[:, None] % 2, captions, 0)
    assert xm.evaluate(model, [captions, untagged])[0, 1].n_gallery == len(owner)
    few_twice = np.r_[:40, :8]
    views = [photos[few_twice], captions[:48]]
    assert xm.evaluate(model, views, few_twice % 3)[1, 0].n_gallery == 48


def test_dask_arrays(scene):
    da = pytest.importorskip("dask.array")
    model, _, photos, captions, owner = scene
    image, text = xm.Repeated(da.from_array(photos, 15), owner), da.from_array(captions, 50)
    assert_follows_protocol(xm.evaluate(model, [image, text]), photos, captions, owner)
