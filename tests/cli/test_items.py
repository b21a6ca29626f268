"""The commands on photos with several captions each."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xmodal as xm
from tests.reference.retrieval import caption_protocol
from tests.samples import captioned


@pytest.fixture
def scene(xmodal):
    """Writes captions.npz and its model. Returns the test photos' names, embeddings and links."""
    photos, captions, owner = captioned()
    names, part = np.array([f"p{i}.jpg" for i in range(40)]), np.repeat(["train", "test"], [28, 12])
    np.savez("captions.npz", image=photos, text=captions, owner=owner, name=names, part=part)
    xmodal("fit captions.npz --model cca -o model")
    model, rows = xm.load("model"), owner >= 28
    embedded = model.transform(photos[28:], view="image"), model.transform(captions[rows], view=1)
    return names[28:], *embedded, owner[rows] - 28


def test_evaluate_prints_a_papers_table(xmodal, scene):
    pytest.importorskip("matplotlib")
    mean_recall = np.mean([recalls for recalls, _ in caption_protocol(*scene[1:])])
    result = xmodal("evaluate model captions.npz --report page.html")
    assert f"mR {100 * mean_recall:.1f}" in result.stdout and "R@10" in result.stdout
    assert f"12 image and {len(scene[3])} text items (test)" in result.stderr
    assert f"{100 * mean_recall:.1f}%" in Path("page.html").read_text("utf-8")
    assert xmodal.json("evaluate model captions.npz")["mean_recall"] == pytest.approx(mean_recall)
    compared = xmodal.json("compare captions.npz -m cca --repeats 1 --candidates 1")
    assert compared["models"][0]["mean_recall"] == pytest.approx(mean_recall)


def test_embed_writes_each_photo_once(xmodal, scene):
    xmodal("embed model captions.npz --view image -o photos.csv")
    table = pd.read_csv("photos.csv", index_col="id")
    assert table.index.tolist() == scene[0].tolist()
    assert table.to_numpy() == pytest.approx(scene[1])


def test_search_has_each_photo_once_and_marks_a_querys_own(xmodal, scene):
    names, _, _, owner = scene
    queries = xmodal.json("search model captions.npz --from text -k 99")["queries"]
    assert [query["id"] for query in queries] == names[owner].tolist()
    for query in queries:
        assert sorted(hit["id"] for hit in query["results"]) == names.tolist()
        assert [hit["id"] for hit in query["results"] if hit["relevant"]] == [query["id"]]
    queries = xmodal.json("search model captions.npz --from image -k 99")["queries"]
    found = [sum(hit["relevant"] for hit in query["results"]) for query in queries]
    assert found == np.bincount(owner).tolist()
    header = xmodal("search model captions.npz --query p30.jpg").stdout.splitlines()[1]
    assert header.split() == ["rank", "id", "score", "relevant"]


def test_audit_says_which_caption_is_wrong(xmodal):
    photos, captions, owner = captioned(noise=0.1)
    wrong = np.flatnonzero(owner == np.bincount(owner).argmax())[2]
    captions[wrong] *= -1
    np.savez("captions.npz", image=photos, text=captions, owner=owner, name=np.arange(40) + 100)
    xmodal("fit captions.npz --model cca -o model")
    for model in ("model", ""):
        pairs = xmodal.json(f"audit {model} captions.npz")["pairs"]
        assert len(pairs) == len(owner)
        assert [pairs[0][key] for key in ("row", "id", "place")] == [wrong, owner[wrong] + 100, 2]


def test_copies_count_once_with_or_without_an_owner(xmodal):
    photos, captions, owner = captioned()
    np.savez("flat.npz", image=photos[owner], text=captions, which=owner)
    xmodal("fit flat.npz --views image,text --model cca -o model")
    for option in ("", "--owner which"):
        scores = xmodal.json(f"evaluate model flat.npz --part all {option}")
        assert scores["directions"][1]["n_gallery"] == 40
