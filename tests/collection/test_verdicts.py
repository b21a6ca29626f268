"""Verdicts on results, and suggestions for a photo."""

import os
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import xmodal as xm
from tests.collection import world
from tests.collection.standin import draw, draw_many
from tests.collection.world import AERIAL, aerial, mean_precision, subject_of
from xmodal._collection import suggestions
from xmodal._collection.learning import checks

pytestmark = pytest.mark.usefixtures("encoded")


def found(collection, query, **how):
    return [hit.id for hit in collection.search(query, k=len(collection), **how)]


def judge_the_best(collection, subject, k=6):
    best = found(collection, subject, mode="visual")[:k]
    right = [name for name in best if subject_of(name) == subject]
    collection.judge(subject, right, wrong := [name for name in best if name not in right])
    return right, wrong


def test_verdicts_improve_the_other_results_of_their_query_at_once():
    collection, judged = aerial(lambda name: False), set()
    other = found(collection, "plane white")
    for subject in AERIAL:
        right, wrong = judge_the_best(collection, subject)
        judged.update(right, wrong)
        order = found(collection, subject.upper() + " ", mode="visual")
        assert set(order[: len(right)]) == set(right)
        assert set(order[len(order) - len(wrong) :]) == set(wrong)
    after, before = (
        mean_precision(collection, AERIAL, among=lambda name: name not in judged, learned=learned)
        for learned in (True, False)
    )
    assert after > before + 0.1
    assert found(collection, "plane white") == other


def test_verdicts_are_replaced_withdrawn_and_kept_with_a_moved_photo(colours):
    colours.judge("Red", right="cold/blue.png", wrong=["warm/red.png", "cold/lime.png"])
    colours.judge(" red", right=["warm/red.png"], forget=["cold/lime.png"])
    Path("photos/cold/blue.png").rename("photos/cold/navy.png")
    colours.add("photos")
    assert xm.Collection("c").verdicts("RED") == {"cold/navy.png": True, "warm/red.png": True}
    assert colours.verdicts("blue") == {}
    assert "cold/navy.png" in found(colours, {"red": 1, "lime": -0.5})[:2]
    assert "cold/navy.png" not in found(colours, "red", learned=False)[:2]


def test_a_bad_verdict_stores_nothing(colours):
    for arguments, message in [
        (("red", ["warm/red.png"], ["typo.png"]), "No item has the id 'typo.png'"),
        (("red", ["warm/red"]), "Did you mean 'warm/red.png'"),
        (("red", ["red.png"]), "Did you mean 'warm/red.png'"),
        (("red", ["ed.png"]), r"within its folder\.$"),
        (("red", ["warm/red.png"], ["warm/red.png"]), "two different verdicts"),
        ((" ", ["warm/red.png"]), "empty"),
        ((["red", "blue"], ["warm/red.png"]), "on one query"),
        ((np.ones(12), ["warm/red.png"]), "on a query's words"),
    ]:
        with pytest.raises(ValueError, match=message):
            colours.judge(*arguments)
    assert colours.verdicts("red") == {}


def test_own_features_are_judged_by_vector():
    (own := xm.Collection("own")).add_features(range(4), np.eye(4))
    own.judge([1, 0.5, 0, 0], right=[3], wrong=[0])
    assert found(own, np.array([1, 0.5, 0, 0])) == ["3", "1", "2", "0"]
    for query, message in (("words", "are vectors"), ([1, 2], "4 finite numbers")):
        with pytest.raises(ValueError, match=message):
            own.judge(query, right=[1])


@pytest.mark.parametrize("agrees", [True, False])
def test_verdicts_are_the_users_own_test(agrees):
    collection = aerial()
    for subject, rival in pairwise(AERIAL[:4]):
        sides = [world.names([name])[:8] for name in (subject, rival)]
        collection.judge(subject, *sides[:: 1 if agrees else -1])
    report = collection.learn()
    check = report.checks[-1]
    assert (check.name, check.n) == (checks.VERDICTS, 48)
    assert check.outcome == ("better" if agrees else "worse") and report.kept == agrees


def test_captions_and_tags_are_suggested_for_an_item_or_a_picture(colours, encoded):
    assert [each.text for each in colours.suggest("cold/blue.png", k=1)] == ["all blue"]
    draw("new.png", (250, 240, 10))
    for photo in ("new.png", Path("new.png"), Path("new.png").read_bytes()):
        best = colours.suggest(photo, k=20)
        assert best[0].text == "all yellow" and len(best) == 8 and best[0].score > best[1].score
    encoded.clear()
    for _ in range(2):
        assert {each.text for each in colours.suggest("warm/red.png", "tone")} == {"warm", "cold"}
    assert sorted(encoded) == ["cold", "warm"]
    colours.remove(["warm/red.png", "warm/yellow.png", "warm/magenta.png"])
    assert [each.text for each in colours.suggest("new.png", "tone")] == ["cold"]
    for arguments, message in [
        (["typo.png"], "No item has the id"),
        (["new.png", "colour"], "No item has a column"),
        ([np.ones(3)], "has 3 values"),
    ]:
        with pytest.raises(ValueError, match=message):
            colours.suggest(*arguments)


def test_tags_are_suggested_with_no_writing(colours, encoded, monkeypatch):
    for collection in (colours, colours, xm.Collection("c")):
        collection.suggest("warm/red.png", "tone", save=False)
    assert sorted(encoded) == ["cold", "cold", "warm", "warm"]
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert len(colours.suggest("warm/red.png", "tone")) == 2


def test_suggestions_gain_from_learning_and_survive_the_shortlist(monkeypatch):
    collection, new = aerial(), [f"{subject}-{n}.png" for subject in AERIAL for n in (90, 91, 92)]

    def n_right():
        best = [collection.suggest(world.photo_vector(name))[0].text for name in new]
        return sum(text.endswith(subject_of(name)) for text, name in zip(best, new, strict=True))

    before = n_right()
    collection.learn()
    monkeypatch.setattr(suggestions, "SHORTLIST", 15)
    assert n_right() >= before + 5


def test_the_commands(xmodal):
    captions = draw_many("p", 150)
    rows = [f"{name},{texts[0]},{texts[0].split()[0]}" for name, texts in captions.items()]
    Path("t.csv").write_text("\n".join(["image,caption,corner", *rows]))
    xmodal("index p --captions t.csv -o c")
    assert "no verdicts" in xmodal("judge c red things").stdout
    said = xmodal.json("judge c red things --right 0-001.png --wrong 0-002.png --wrong 0-003.png")
    assert said == {"right": ["0-001.png"], "wrong": ["0-002.png", "0-003.png"]}
    assert "0-003" not in xmodal("judge c 'red things' --forget 0-003.png").stdout
    assert xmodal.json("find c red things")["hits"][0]["id"] == "0-001.png"

    report = xmodal.json("learn c --labels corner --model mdll --threads 1")
    assert (report["method"], report["labels"], report["kept"]) == ("MDLL", "corner", True)
    assert report["checks"][-1]["name"] == checks.VERDICTS
    best = xmodal.json("suggest c 0-005.png --column corner -k 2")["suggestions"]
    assert [each["text"] for each in best] == [
        each.text for each in xm.Collection("c").suggest("0-005.png", "corner", 2)
    ]
    assert len(xmodal("suggest c p/0-005.png").stdout.splitlines()) == 2 + 5
    assert "no learned model" in xmodal("learn c --undo").stdout
