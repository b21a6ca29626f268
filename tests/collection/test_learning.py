"""Learning, undoing it, and captions that look wrong."""

import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import xmodal as xm
from tests.collection.standin import StandIn, draw_many, foreign_features, unit
from xmodal._collection import models
from xmodal._collection.learning import run
from xmodal._core.work import SERIAL

pytestmark = pytest.mark.usefixtures("encoded")
IMAGE, TEXT, OWNER = foreign_features(200)
SPLIT = np.where(np.arange(200) % 4, "train", "Test")


def made(text=TEXT, path="c", **metadata):
    collection = xm.Collection(path, n_threads=1)
    captions = [f"caption {row}" for row in range(len(text))]
    collection.add_features(
        range(200), IMAGE, text, owner=OWNER, captions=captions, metadata=metadata or None
    )
    return collection


def mean_recall(scores, owner):
    """Of captions × photos scores."""
    own = scores[np.arange(len(owner)), owner]
    best = np.array([own[owner == photo].max() for photo in range(scores.shape[1])])
    ranks = (scores > own[:, None]).sum(axis=1), (scores > best).sum(axis=0)
    return np.mean([np.mean(rank < k) for rank in ranks for k in (1, 5, 10)])


def test_learning_encodes_only_short_queries_and_helps_with_new_photos(encoded):
    collection = xm.Collection("c", n_threads=1)
    collection.add("p", draw_many("p", 120))
    encoded.clear()
    report = collection.learn()
    assert max(len(text.split()) for text in encoded) == 2 and not any(".png" in t for t in encoded)
    assert (report.n_train, report.n_held_out) == (96, 24)
    assert report.kept and report.after > report.before + 0.2
    assert xm.Collection("c").learned.after == report.after
    collection.search("rot0")
    collection.add("more", new := draw_many("more", 20, seed=1))

    def found(**how):
        hits = {
            name: collection.search(texts[0], mode="visual", **how) for name, texts in new.items()
        }
        return sum(name in [hit.id for hit in hits[name]] for name in new)

    assert found() >= found(learned=False) + 5


def test_the_scores_are_those_of_the_test_split_which_is_never_learned_from():
    collection = made(split=SPLIT)
    report, held = collection.learn(), np.flatnonzero(SPLIT == "Test")
    assert (report.n_train, report.n_held_out, report.held_out) == (150, 50, "split=Test")
    collection.export("c.parquet")
    learned = np.stack(pq.read_table("c.parquet")["learned"].to_numpy())
    np.testing.assert_allclose(learned, collection.model.transform(IMAGE, view="image"), atol=1e-5)
    texts, owner = TEXT[np.isin(OWNER, held)], np.repeat(np.arange(50), 2)
    for expected, learn in ((report.before, False), (report.after, True)):
        scores = np.zeros((100, 200))
        for row, text in enumerate(texts):
            for hit in collection.search(text, k=50, where={"split": "Test"}, learned=learn):
                scores[row, int(hit.id)] = hit.score
        assert mean_recall(scores[:, held], owner) == pytest.approx(expected)

    spoiled = TEXT.copy()
    spoiled[np.isin(OWNER, held)] += 0.1
    (other := made(spoiled, "other", split=SPLIT)).learn()
    other.export("other.parquet")
    assert (np.stack(pq.read_table("other.parquet")["learned"].to_numpy()) == learned).all()


def test_where_and_test_choose_the_photos():
    collection = made(part=np.arange(200) % 4)
    report = collection.learn(xm.baselines.CCA(), where={"part": [0, 1]}, test={"part": 3})
    assert (report.n_train, report.n_held_out) == (100, 50)
    report = collection.learn(xm.baselines.CCA(), test={"part": 0})
    assert "fitted again" in str(report) and report.before == report.candidate and not report.kept
    with pytest.raises(ValueError, match="200 to learn from and 0 to hold out"):
        collection.learn(test={"part": 9})


@pytest.mark.parametrize("words", [("training", "testing"), ("Train", "TEST")])
def test_the_test_split_is_learned_from_only_if_it_is_named(words):
    split = np.where(np.arange(200) % 4, *words)
    collection = made(split=split, half=np.arange(200) // 100, odd=np.arange(200) % 2)
    for arguments, sizes in [
        ({}, (150, 50)),
        ({"where": {"half": 0}}, (75, 25)),
        ({"where": {"split": words[0]}}, (150, 50)),
        ({"test": {"odd": 1}}, (50, 100)),
        ({"where": {"split": list(words)}}, (160, 40)),
    ]:
        report = collection.learn(xm.baselines.CCA(), **arguments)
        assert (report.n_train, report.n_held_out) == sizes
        collection.undo()


def test_photos_that_the_model_in_use_never_saw_are_held_out():
    collection = made(half=np.arange(200) % 2)
    assert collection.learn(xm.baselines.CCA(2), where={"half": 0}).n_train == 80
    with collection._store.reading() as db:
        seen = models.seen_by(db, 1)
    report = collection.learn(xm.baselines.CCA())
    with collection._store.reading() as db:
        assert report.n_held_out == 40 and seen < models.seen_by(db, 2)


def test_learning_starts_from_the_encoders_space_however_wrong_the_captions():
    captions, collection = draw_many("p", 40), xm.Collection("c")
    collection.add("p", captions)
    with collection._store.reading() as db:
        for model, expected in ((None, xm.Adapter), (xm.Contrastive(), xm.Contrastive)):
            (method,) = run._methods(run.Arguments(model, *[None] * 4), db.shared_space(), SERIAL)
            assert type(method) is expected and getattr(method, "init", "identity") == "identity"
    assert collection.learn().method == "kernel ridge regression"


def test_a_model_that_is_no_better_is_dropped_and_better_ones_can_be_undone():
    collection, reader = made(), xm.Collection("c")
    states = [reader.search(TEXT[0])]
    for n_components in (2, 20):
        report = collection.learn(xm.baselines.CCA(n_components))
        states.append(reader.search(TEXT[0]))
        assert report.kept and states[-1] != states[-2]
    for n_components in (20, 3):
        worse = collection.learn(xm.baselines.CCA(n_components))
        assert not worse.kept and worse.candidate <= worse.before == worse.after == report.after
    assert reader.search(TEXT[0]) == states.pop()
    while states:
        collection.undo()
        assert reader.search(TEXT[0]) == states.pop()
    with pytest.raises(ValueError, match="nothing to undo"):
        collection.undo()


def test_useless_captions_never_replace_the_untrained_space():
    lucky = 0
    for seed in range(6):
        collection = made(np.random.default_rng(seed).permutation(IMAGE[OWNER]), f"c{seed}")
        report = collection.learn(xm.baselines.CCA())
        lucky += report.candidate > report.before
        assert not report.kept and collection.model is None
    assert lucky


def test_a_photo_beside_words_is_compared_without_the_hub_correction():
    (collection := made()).learn(xm.Contrastive(hubs=1.0, max_iter=0))
    photos = collection.model.transform(IMAGE, view="image")
    hits = collection.search([(TEXT[0], 1e-9)], IMAGE[5], k=200)
    expected = (photos[:, :-2] @ photos[5, :-2])[[int(hit.id) for hit in hits]]
    np.testing.assert_allclose([hit.score for hit in hits], expected, atol=1e-4)


def test_photos_alone_are_compared_as_before():
    collection = made()
    before = collection.search(item=0)
    assert collection.learn(xm.baselines.CCA(4)).kept and collection.search(item=0) == before


def test_a_reader_makes_the_embeddings_that_a_killed_writer_did_not(monkeypatch):
    (whole := made(path="whole")).learn(xm.baselines.CCA())
    monkeypatch.setattr(models, "keep_embeddings", lambda *_: None)
    (killed := made()).learn(xm.baselines.CCA())
    assert [hit.id for hit in killed.search(TEXT[0])] == [hit.id for hit in whole.search(TEXT[0])]


def test_wrong_captions_are_listed():
    wrong, text = np.arange(0, 400, 20), TEXT.copy()
    text[wrong] = TEXT[np.roll(wrong, 1)]
    suspects = made(text).learn().suspects
    rows = [int(suspect.caption.split()[1]) for suspect in suspects]
    assert len(set(rows) & set(wrong)) >= 13 and len(set(rows) - set(wrong)) <= 1
    assert [suspect.id for suspect in suspects] == [str(OWNER[row]) for row in rows]
    assert suspects[0].beaten_by > suspects[-1].beaten_by


def test_separate_encoders_work_once_they_have_learned():
    collection = xm.Collection("c", StandIn("eyes", "ears"), n_threads=1)
    collection.add("p", captions := draw_many("p", 80))
    assert collection.search(image="p/0-000.png")[0].id == "0-000.png"
    with pytest.raises(ValueError, match="run learn"):
        collection.search("rot0", mode="visual")
    report = collection.learn()
    to_photos = np.mean([1 / 16, 5 / 16, 10 / 16])
    assert report.before == pytest.approx(to_photos, abs=0.03) and report.kept
    assert "0-000.png" in [hit.id for hit in xm.Collection("c").search(captions["0-000.png"][0])]


def test_captions_that_an_interrupted_run_did_not_encode_stop_learning(monkeypatch):
    (collection := xm.Collection("c")).add("p", draw_many("p", 20))
    monkeypatch.setattr(StandIn, "encode_texts", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        collection.add("more", draw_many("more", 3, seed=1))
    with pytest.raises(ValueError, match="cut short, and 6 captions are not encoded"):
        collection.learn()


def test_too_few_captions(colours):
    with pytest.raises(ValueError, match="at least 10 photos with captions"):
        colours.learn()


def test_export(colours):
    colours.export("c.parquet")
    rows = {row["id"]: row for row in pq.read_table("c.parquet").to_pylist()}
    assert list(rows) == list(colours)
    red = rows["warm/red.png"]
    np.testing.assert_allclose(red.pop("vector"), unit(np.tile([255, 0, 0], 4) - 127.3), atol=1e-6)
    assert red == {
        "id": "warm/red.png",
        "folder": str(Path("photos").resolve()),
        "captions": ["all red"],
        "metadata": '{"tone": "warm", "year": "2020"}',
    }
    with pytest.raises(ValueError, match="own file"):
        colours.export("c/collection.sqlite")
