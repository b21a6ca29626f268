"""A layout that is saved, edited or written by hand."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.datasets.miniatures import CLASSES, IMAGE, TEST, TEXT, assert_part, refusal
from xmodal.datasets import Layout, load

ROWS = np.arange(20)


def test_it_is_saved_edited_and_given_back(save, tmp_path):
    path = save(a=IMAGE, b=TEXT.T, c=-IMAGE, kind=CLASSES, is_train=ROWS < 14)
    load(path, labels="kind").layout.save(file := tmp_path / "layout.json")
    layout = json.loads(file.read_text())
    part = {"views": {"a": "a", "b": "b.T", "c": "c"}, "labels": "kind"}
    assert layout == {"parts": {"all": part | {"split": {"train": "is_train"}}}}
    del layout["parts"]["all"]["views"]["c"]
    file.write_text(json.dumps(layout))
    for given in (file, str(file), layout, json.dumps(layout)):
        assert_part(load(path, layout=given).test, TEST)
    assert len(load(path, layout=file, split=3).test) == 3


def test_files_that_no_rule_explains(tmp_path):
    """Units under the header, captions in rounds that count from 1, and labels in another order."""
    photos = (
        pd.DataFrame(IMAGE, columns=list("vwxyz")).assign(n=ROWS + 50).to_csv(None, index=False)
    )
    header, *rows = photos.splitlines()
    (tmp_path / "p.txt").write_text("\n".join([header, "m,m,m,m,m,-", *rows]))
    np.savez(tmp_path / "q", u=np.r_[TEXT, -TEXT], v=np.r_[ROWS, ROWS] + 1)
    np.savez(tmp_path / "r", s=CLASSES[::-1], t=ROWS[::-1] + 50)
    assert "line 2" in refusal(tmp_path)
    part = {
        "views": {"image": "p.txt/v:z", "text": {"source": "q.npz/u", "per": "pair"}},
        "labels": {"source": "r.npz/s", "match": ["r.npz/t", "p.txt/n"]},
        "owner": {"source": "q.npz/v", "counts_from": 1},
    }
    layout = {"parts": {"all": part}, "tables": {"p.txt": {"header": 1, "start": 3}}}
    train = load(tmp_path, layout=layout).train
    assert_array_equal(train.views["image"], np.r_[IMAGE, IMAGE])
    assert_array_equal(train.views["text"], np.r_[TEXT, -TEXT])
    assert_array_equal(train.labels, np.r_[CLASSES, CLASSES])


@pytest.mark.parametrize(
    "part, words",
    [
        ({"views": {"x": "a", "y": "nothing"}}, "'nothing', which is not there"),
        ({"views": {"x": "a", "y": "short"}}, "do not fit"),
        ({"views": {"x": "a", "y": {"source": "short", "per": "pair"}}}, "without an owner"),
        ({"views": {"x": "a", "y": {"source": "a", "stacked": True}}}, "stacked"),
        ({"views": {"x": "a"}, "labels": {"source": "id", "match": ["id", "a"]}}, "no vector"),
        ({"views": {"x": "a"}, "split": {"all": "id"}}, "neither a mask"),
        ({}, "views or labels"),
    ],
)
def test_one_that_does_not_fit_the_files(save, part, words):
    assert words in refusal(save(a=IMAGE, short=TEXT[:7], id=ROWS), layout={"parts": {"all": part}})


@pytest.mark.parametrize(
    "layout, words",
    [
        ({"part": {}}, "has 'part', but takes only parts"),
        ({"parts": {"all": {"views": ["a"]}}}, r"layout.parts.all.views must be an object"),
        ({"parts": {"all": {"ids": {"source": "a", "per": "row"}}}}, '"item" or "pair"'),
        ({"parts": {"all": {"ids": {"source": "a", "match": ["b"]}}}}, "a list of two"),
        ({"parts": {"all": {"ids": {"per": "pair"}}}}, "needs a source"),
        ('{"partial": tru}', "not JSON"),
    ],
)
def test_a_mistake_in_its_form(layout, words):
    with pytest.raises(ValueError, match=words):
        Layout(layout)


def test_it_takes_the_place_of_the_arguments(save):
    path = save(a=IMAGE, b=TEXT)
    with pytest.raises(ValueError, match="change them there"):
        load(path, layout=load(path).layout, views=["b", "a"])
