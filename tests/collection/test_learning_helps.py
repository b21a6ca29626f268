"""Learning helps the queries that people type, and harms no others."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xmodal as xm
from tests.collection import world
from tests.collection.world import AERIAL, STREET, aerial, mean_precision, subject_of
from xmodal._collection import models, phrases
from xmodal._collection.learning import checks, run
from xmodal._core.work import SERIAL

pytestmark = pytest.mark.usefixtures("encoded")


def gain(collection, subjects, suffix="", **how):
    scores = [mean_precision(collection, subjects, suffix, learned=b, **how) for b in (True, False)]
    return scores[0] - scores[1]


def is_even(name):
    return int(name[:-4].split("-")[1]) % 2 == 0


def outcomes(report):
    return {check.name: check.outcome for check in report.checks}


def test_short_queries_and_synonyms_gain_on_photos_with_no_caption():
    collection = aerial(is_even)
    collection.encoder.log.clear()
    report = collection.learn()
    assert report.kept and outcomes(report)[checks.SHORT] == "better"
    assert {checks.CAPTIONS, checks.NEW_SUBJECTS, checks.NEW_WORDS} <= set(outcomes(report))
    assert all(check.name in str(report) for check in report.checks)
    assert "plane" in collection.encoder.log
    assert all(isinstance(text, str) and len(text.split()) < 3 for text in collection.encoder.log)
    for suffix in ("", "like"):
        assert gain(collection, AERIAL, suffix, among=lambda name: not is_even(name)) > 0.1
    assert str(xm.Collection("c").learned) == str(report)

    collection.encoder.log.clear()
    assert not collection.learn().kept and not collection.encoder.log


def test_subjects_with_no_caption_and_photos_added_later_do_not_suffer():
    collection = aerial(lambda name: subject_of(name) in AERIAL[::2])
    assert collection.learn().kept
    world.write_photos("street", STREET)
    collection.add("street")
    assert gain(collection, AERIAL[::2]) > 0.1
    for subjects in (AERIAL[1::2], STREET):
        assert gain(collection, subjects) > -0.02


def test_a_model_that_harms_other_subjects_is_dropped_though_captions_gain(monkeypatch):
    monkeypatch.setattr(run, "_methods", lambda *_: [xm.baselines.CCA(9)])
    report = (collection := aerial()).learn()
    assert report.candidate > report.before and outcomes(report)[checks.CAPTIONS] == "better"
    assert not report.kept and collection.model is None and "is worse on" in str(report)
    assert outcomes(report)[checks.NEW_SUBJECTS] == "worse"


def test_photos_with_no_caption_stay_in_the_gallery():
    alone = aerial(path="alone")
    mixed = aerial(path="mixed")
    world.write_photos("more", ["plane"])
    for path in Path("more").iterdir():
        path.rename(path.with_name(path.name.replace("-", "-10")))
        path = path.with_name(path.name.replace("-", "-10"))
        path.write_bytes(path.read_bytes() + b"other")
    mixed.add("more")
    first, second = (each.learn().checks[0] for each in (alone, mixed))
    assert first.n == second.n and second.before < first.before


def test_the_checks_search_as_a_user_does():
    (collection := aerial()).learn()
    names = list(collection)
    with collection._store.writing() as db:
        models.amend(db, 1, {"feedback": 0.35})
        space = models.space(db, SERIAL)
    photos = np.array([world.photo_vector(name) for name in names], np.float32)
    gallery = collection.model.transform(photos, view="image")
    text = world.text_vector("planelike")[None].astype(np.float32)
    expected = dict(zip(names, gallery @ checks.searched(space, text, gallery)[0], strict=True))
    plain = gallery @ collection.model.transform(text, view="text")[0]
    hits = collection.search("planelike", k=50, mode="visual")
    np.testing.assert_allclose([h.score for h in hits], [expected[h.id] for h in hits], atol=1e-4)
    assert hits[0].score > plain.max() + 0.01


def test_a_search_with_the_default_model_needs_numpy_alone():
    (collection := xm.Collection("own")).add_features(
        names := world.names(AERIAL),
        np.array([world.photo_vector(name) for name in names]),
        metadata={"kind": list(map(subject_of, names))},
    )
    with collection._store.writing() as db:
        photos = np.array([world.photo_vector(name) for name in names])
        model = xm.Adapter().fit(xm.Views(image=photos, text=photos + 0.1))
        models.push(db, model, [], {"checks": [], "kept": True, "method": models.KERNEL_RIDGE})
        models.keep_embeddings(db, SERIAL)
    code = (
        "import sys, numpy as np, xmodal as xm; from xmodal._collection import models\n"
        "with xm.Collection('own')._store.reading() as db:\n"
        "    print(models.space(db, None).embed(np.ones((1, 96)), 'text').shape[1])\n"
        "assert not {'sklearn', 'scipy'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout.strip() == str(model.transform(photos, view=0).shape[1]), done.stderr
    assert not done.returncode, done.stderr


@pytest.mark.parametrize("model", [None, xm.MDLL(), xm.baselines.LCFS()])
def test_classes_are_learned_with_no_captions(model):
    collection = aerial(lambda name: False, kind=lambda name: subject_of(name) * is_even(name))
    report = collection.learn(model, labels="kind")
    assert report.kept and (report.measure, report.labels) == ("MAP", "kind")
    assert model is None or type(collection.model.model_) is type(model)
    assert gain(collection, AERIAL, among=lambda name: not is_even(name)) > 0.1
    assert collection.suggest("river-1.png", "kind")[0].text == "river"


@pytest.mark.filterwarnings("error")
def test_the_photos_of_a_small_class_are_not_taken_for_one_item():
    def kind(name):
        return subject_of(name) * (int(name[:-4].split("-")[1]) < 8)

    collection = aerial(lambda name: False, kind=kind)
    assert collection.learn(xm.SemanticMatching(), labels="kind").kept
    assert gain(collection, AERIAL, among=lambda name: not kind(name)) > 0.1


def test_validation_chooses_the_method(monkeypatch):
    collection = aerial(lambda name: False, kind=subject_of)
    methods = [xm.Adapter(m) for m in (xm.baselines.CCA(1), xm.MDLL(), xm.baselines.PLS(1))]
    monkeypatch.setattr(run, "_methods", lambda *_: methods)
    assert collection.learn(labels="kind").method == "MDLL"


def test_own_features_learn_from_labels():
    names, own = world.names(AERIAL), xm.Collection("own", n_threads=1)
    photos = np.array([world.photo_vector(name) for name in names])
    texts = np.array([world.text_vector(world.caption(name)) for name in names])
    own.add_features(names, photos, texts, metadata={"kind": list(map(subject_of, names))})
    assert own.learn(labels="kind").kept
    assert own.suggest(world.photo_vector("golf-99.png"), "kind", k=1)[0].text == "golf"


@pytest.mark.parametrize(
    ("cells", "separator", "first"),
    [
        (["Red car"] * 6 + ["blue car"] * 6, None, ["Red car"]),
        (["Red car"] * 6 + ["blue car"] * 6, " ", ["Red", "car"]),
        (["sea; Sun ;", "sun;sky"] * 6, None, ["sea", "Sun"]),
        (["Paris, France", "Rome, Italy"] * 6, "", ["Paris, France"]),
        (["['big sky', \"dog's\"]", "['sun']"] * 6, None, ["big sky", "dog's"]),
        ([f"w{a} x{b}" for a in range(4) for b in range(3)], None, ["w0", "x0"]),
        ([["big sky", "sun"], ["sea"]] * 6, None, ["big sky", "sun"]),
    ],
)
def test_tags_are_read_as_people_write_them(cells, separator, first):
    (own := xm.Collection("own")).add_features(range(12), np.eye(12), metadata={"t": cells})
    with own._store.reading() as db:
        assert sorted(phrases.read_tags(db, "t", separator)[1]) == sorted(first)


def test_tags_that_were_stored_as_captions_are_still_labels():
    world.write_photos("p", AERIAL)
    rows = [f"{name},{world.caption(name)[2:].replace(' ', ';')}" for name in world.names(AERIAL)]
    Path("tags.csv").write_text("\n".join(["image,tags", *rows]))
    (collection := xm.Collection("c", world.World(), n_threads=1)).add("p", "tags.csv")
    report = collection.learn(xm.Adapter(), labels="tags")
    assert report.kept and report.measure == "MAP" and "has 16 labels" in report.notes[0]
    assert collection.suggest("farm-0.png", "tags")[0].text == "farm"


def test_phrases_stop_at_punctuation_and_stop_words():
    found = phrases.phrases_of("Two “red boats”, docked in हिन्दी 2020.", frozenset({"in", "two"}))
    assert found == {"red", "boats", "red boats", "docked", "हिन्दी"}


class Own(xm.Model):
    pass


def test_what_cannot_be_learned_is_named():
    collection = aerial(kind=subject_of, same=lambda _: "x", number=lambda name: name)
    for arguments, message in [
        ({"labels": "nothing"}, "No item has a column 'nothing'"),
        ({"labels": "same"}, "only one value"),
        ({"labels": "number"}, "no value that two photos share"),
        ({"labels": ["kind"]}, "name of one column"),
        ({"separator": ";"}, "none was named"),
        ({"model": "kind"}, "labels='kind'"),
        ({"model": xm.MDLL()}, "MDLL needs labels"),
        ({"model": Own()}, "cannot store a Own"),
        ({"model": xm.BinaryCodes(xm.baselines.CCA())}, "Binary codes"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            collection.learn(**arguments)


@pytest.mark.parametrize("harmful", [True, False])
def test_a_model_of_release_0_2_is_used_only_once_it_passes(harmful):
    collection, names = aerial(), world.names(AERIAL)[::2]
    photos = np.array([world.photo_vector(name) for name in names])
    texts = np.array([world.text_vector(world.caption(name)) for name in names])
    model = (xm.baselines.CCA() if harmful else xm.Adapter()).fit({"image": photos, "text": texts})
    old = dict.fromkeys(("before", "after", "candidate", "untrained"), 0.5)
    old |= {"kept": True, "n_train": 120, "n_held_out": 30, "held_out": "chosen at random"}
    untrained = collection.search("plane", mode="visual")
    with collection._store.writing() as db:
        keys = dict(db.execute("SELECT id, key FROM items"))
        models.push(db, model, [keys[name] for name in names], old)
    assert type(collection.model) is type(model) and collection.learned is None
    assert collection.search("plane", mode="visual") == untrained

    report = collection.learn()
    assert ("is not used" if harmful else "passed") in report.notes[0]
    if report.kept:
        collection.undo()
    assert (collection.search("plane", mode="visual") == untrained) == harmful
    assert (collection.learned is None) == harmful
