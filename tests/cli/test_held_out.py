"""Scores are of rows that the model has not seen; and options for layouts, gaps and updates."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xmodal as xm
from tests.datasets.miniatures import write_clip_retrieval
from tests.samples import paired


@pytest.mark.parametrize("n_rows", [200, 2000])
def test_training_rows_are_scored_only_on_request(xmodal, n_rows):
    image, text = np.random.default_rng(0).standard_normal((2, n_rows + 100, 6))
    np.savez("noise.npz", image=image[100:], text=text[100:])
    np.savez("copy.npz", image=image[:99:-1].astype("f"), text=text[:99:-1].astype("f"))
    np.savez("new.npz", image=image[:100], text=text[:100])
    xmodal("fit noise.npz -m cca -o m")
    for data in ("noise.npz", "copy.npz", "noise.npz --split 0.5", "noise.npz --split 2"):
        assert "train" in xmodal.error(f"evaluate m {data}")
    assert xmodal.json("evaluate m noise.npz --part train")["part"] == "all"
    assert xmodal.json("evaluate m noise.npz --split 0.5 --allow-leak")["part"] == "test"
    assert xmodal.json("evaluate m new.npz")["directions"][0]["n_queries"] == 100


def test_a_model_that_does_not_know_its_rows(xmodal):
    views, _ = paired()
    xm.save(xm.baselines.CCA().fit(views), "m")
    for name in ("some.npz", "test.npz"):
        np.savez(name, image=views["image"], text=views["text"])
    assert "--part all" in xmodal.error("evaluate m some.npz")
    assert xmodal.json("evaluate m some.npz --part all") == xmodal.json("evaluate m test.npz")


def test_equally_wide_views_under_other_names(xmodal):
    views, _ = paired(widths=(6, 6))
    np.savez("train.npz", image=views["image"][:90], text=views["text"][:90])
    np.savez("test.npz", captions=views["text"][90:], photos=views["image"][90:])
    xmodal("fit train.npz -m cca -o m")
    assert "--views image=SOURCE --views text=SOURCE" in xmodal.error("evaluate m test.npz")
    found = xmodal.json("evaluate m test.npz --views image=photos --views text=captions")
    assert found["mean_map"] == pytest.approx(xm.load("m").score(views[90:]))


def test_a_layout_is_printed_edited_and_remembered(xmodal, pairs):
    layout = json.loads(xmodal("layout pairs.npz").stdout)
    del layout["parts"]["all"]["labels"]
    Path("layout.json").write_text(json.dumps(layout))
    xmodal("fit pairs.npz --layout layout.json -m cca -o m")
    Path("layout.json").unlink()
    assert xmodal.json("evaluate m pairs.npz")["relevance"] == "pairs"


def test_items_that_lack_a_view(xmodal):
    views, labels = paired()
    arrays = {"image": views["image"], "image_ids": np.arange(120), "labels": labels}
    np.savez("a.npz", **arrays, text=views["text"][:80], text_ids=np.arange(80))
    assert "Pass --partial if" in xmodal.error("fit a.npz -m mdll -o m")
    assert "with a view missing" in xmodal("fit a.npz --partial --split 30 -m mdll -o m").stdout
    n_texts = xm.datasets.load("a.npz", partial=True, split=30).test.views["text"].present.sum()
    found = xmodal.json("evaluate m a.npz --report page.html")["directions"][0]
    assert (found["n_queries"], found["n_gallery"]) == (30, n_texts)
    assert xmodal.json("embed m a.npz --view text -o t.csv")["shape"][0] == n_texts


def test_an_update_keeps_the_space(xmodal):
    views, _ = paired(400)
    for name, rows in (("old", slice(300)), ("new", slice(None))):
        np.savez(name, image=views["image"][rows], text=views["text"][rows])
    xmodal("fit old.npz -m cca -p n_components=3 -o old")
    assert "Updated CCA on 400" in xmodal("fit new.npz --update old -o new").stdout
    old, new = (xm.load(name).transform(views["text"], view="text") for name in ("old", "new"))
    assert 0.95 < np.corrcoef(old.ravel(), new.ravel())[0, 1] < 1
    assert "--update keeps" in xmodal.error("fit new.npz --update old -m mdll -o new")


def test_shards_give_the_figures_of_one_file(xmodal):
    views, _ = paired(widths=(6, 6))
    image, text, parts = *views.arrays, np.where(np.arange(120) < 90, "train", "test")
    np.savez("a.npz", image=image, text=text, split=parts)
    write_clip_retrieval(Path("shards"), image, text, pd.DataFrame({"split": parts}), 5)
    scores = []
    for data in ("a.npz", "shards"):
        xmodal(f"fit {data} -m cca -o m")
        scores.append(xmodal.json(f"evaluate m {data}")["mean_map"])
    assert scores[0] == pytest.approx(scores[1])
    xmodal("embed m shards/text_emb -o t.npy")
    assert np.allclose(np.load("t.npy"), xm.load("m").transform(text, view="text_emb"))


def test_new_captions_of_photos_that_a_plain_array_repeated(xmodal):
    image, text = np.random.default_rng(0).standard_normal((2, 200, 6))
    np.savez("train.npz", image=image[np.arange(150) // 3], text=text[:150])
    np.savez("test.npz", image=image[:50], text=text[150:])
    xmodal("fit train.npz -m cca -o m")
    assert "show an item of one" in xmodal.error("evaluate m test.npz")
