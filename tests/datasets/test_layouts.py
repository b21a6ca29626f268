"""Giving variables their roles, by name, by shape and by argument."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.datasets.miniatures import (
    CLASSES,
    IMAGE,
    MULTI,
    ONE_HOT,
    TEST,
    TEXT,
    TRAIN,
    assert_part,
    refusal,
    split_variables,
)
from xmodal.datasets import load

ROWS = np.arange(20)


@pytest.mark.parametrize(
    "pattern, train, test",
    [
        ("{s}_{p}", "train", "test"),
        ("{p}_{s}", "tr", "query"),
        ("{s}{p}", "tr", "te"),
        ("{p}{s}", "train", "test"),
    ],
)
def test_spellings_of_parts(save, pattern, train, test):
    arrays = {
        pattern.format(s=stem, p=part): values[rows]
        for stem, values in (("I", IMAGE), ("T", TEXT), ("L", CLASSES))
        for part, rows in ((train, TRAIN), (test, TEST))
    }
    assert_part(load(save(**arrays)).test, TEST)


def test_what_would_give_the_answers_away_is_no_view(save):
    data = load(save(a=IMAGE, b=TEXT, labels=CLASSES, S=ONE_HOT @ ONE_HOT.T, C=ONE_HOT))
    assert_part(data.train)
    assert "ignored: S (20 × 20), C (20 × 3)" in str(data)
    assert "could be labels" in refusal(save(a=IMAGE, b=TEXT, C=ONE_HOT))


def test_several_labels_must_agree(save):
    assert_part(load(save(a=IMAGE, b=TEXT, gnd=CLASSES, labels=ONE_HOT)).train)
    path = save(a=IMAGE, b=TEXT, gnd=CLASSES, labels=MULTI)
    assert "gnd (20), labels (20 × 3)" in refusal(path)
    assert_part(load(path, labels="labels").train, labels=MULTI)
    assert_part(load(path, labels=False).train, labels=None)


def test_a_list_of_classes_is_not_the_labels(save):
    data = load(save(a=IMAGE[:, :3], b=TEXT[:, :3], y=CLASSES - 1, classes=["p", "q", "r"]))
    assert len(data.train) == 20
    assert data.label_names == {0: "p", 1: "q", 2: "r"}


@pytest.mark.parametrize(
    "arrays, words",
    [
        ({"a": IMAGE, "b": TEXT[1:]}, "a (20 × 5), b (19 × 7)"),
        ({"a": IMAGE, "b": IMAGE[1:]}, "different numbers of rows"),
        ({"a": IMAGE[:, :3], "b": IMAGE[1:, :3], "L": ONE_HOT}, "do not fit"),
        ({"a": IMAGE, "b": TEXT, "L": CLASSES[1:]}, "L (19)"),
        ({"I_tr": IMAGE, "I_te": IMAGE[:4], "T_tr": TEXT}, "T_tr (20 × 7) has no test part"),
        ({"I_tr": IMAGE, "I_te": IMAGE[:4, 1:], "T_tr": TEXT, "T_te": TEXT[:4]}, "do not fit"),
        ({"a": IMAGE, "b": TEXT, "L": IMAGE[:, 0]}, "not a class id"),
        ({"I": IMAGE * 1j, "T": TEXT}, "real numbers"),
        ({"note": ["a", "b"]}, "No features"),
        ({"a": IMAGE, "b": TEXT, "split": ROWS % 2}, "does not say which rows"),
        ({"a": IMAGE, "b": TEXT, "train_idx": ROWS[:9], "test_idx": ROWS[8:]}, "both"),
        ({"a": IMAGE, "b": TEXT, "train_idx": ROWS[2:9], "test_idx": ROWS[9:]}, "from 0 or from 1"),
    ],
)
def test_refusals(save, arrays, words):
    assert words in refusal(save(**arrays))


def test_explicit_sources(save):
    path = save(
        p=IMAGE[TRAIN],
        q=IMAGE[TEST],
        r=TEXT[TRAIN].T,
        s=TEXT[TEST].T,
        u=CLASSES[TRAIN],
        v=CLASSES[TEST],
    )
    data = load(path, views={"image": "p,q", "text": ("r.T", "s.T")}, labels="u,v")
    assert data.test.views.names == ("image", "text")
    assert_part(data.test, TEST)
    assert "There is p (14 × 5), q" in refusal(path, views=["p", "nothing"])
    path = save(a=IMAGE[:, :2], b=IMAGE[:, 2:], c=TEXT)
    assert_part(load(path, views=["a+b", "c"]).train, labels=None)


def test_labels_follow_the_parts_that_are_named(save):
    path = save(**split_variables(I=IMAGE, T=TEXT, L=CLASSES))
    assert_part(load(path, views=["I_te,I_tr", "T_te,T_tr"]).train, TEST)
    data = load(path, views=["I_te", "T_te"])
    assert_part(data.train, TEST)
    assert data.test is None


def test_test_set_without_labels(save):
    data = load(save(**split_variables(I=IMAGE, T=TEXT), L_tr=CLASSES[TRAIN]))
    assert_part(data.train, TRAIN)
    assert_part(data.test, TEST, None)


@pytest.mark.parametrize(
    "markers",
    [
        {"is_train": ROWS < 14},
        {"test_mask": (ROWS >= 14).astype(int)},
        {"split": np.where(ROWS < 14, "Train", "test")},
        {"train_idx": ROWS[TRAIN], "test_idx": ROWS[TEST]},
        {"trainInd": ROWS[TRAIN] + 1.0, "testInd": ROWS[TEST] + 1.0},
    ],
)
def test_markers_of_the_split(save, markers):
    path = save(a=IMAGE, b=TEXT, L=CLASSES, **markers)
    assert_part(load(path).train, TRAIN)
    assert_part(load(path, split="official").test, TEST)
    assert_part(load(path, split=False).train)


def test_splits_by_argument(save):
    path = save(a=IMAGE, b=TEXT, L=CLASSES, flag=ROWS < 14)
    assert load(path).test is None
    assert "no official split" in refusal(path, split="official")
    assert "no training" in refusal(path, split=20)
    for split in ("flag", ROWS < 14):
        assert_part(load(path, split=split).test, TEST)


def test_random_split(save):
    path = save(**split_variables(I=IMAGE, T=TEXT, L=CLASSES, id=ROWS))
    data = load(path, split=0.25, random_state=1)
    assert len(data.test) == 5
    assert sorted([*data.train.ids, *data.test.ids]) == list(ROWS)
    assert_part(data.test, data.test.ids)
    assert_array_equal(load(path, split=5, random_state=1).test.ids, data.test.ids)
    assert list(load(path, split=5, random_state=2).test.ids) != list(data.test.ids)


def test_top_labels(save):
    labels = np.array([ROWS < 5, ROWS == 19, ROWS % 2 == 0]).T
    data = load(save(a=IMAGE, b=TEXT, L=labels, label_names=["p", "q", "r"]), top_labels=2)
    assert_part(data.train, labels[:, 0] | labels[:, 2], labels[:, [0, 2]])
    assert data.label_names == {0: "p", 1: "r"}
    path = save(a=IMAGE, b=TEXT, L=CLASSES)
    assert_part(load(path, top_labels=2).train, CLASSES < 3)
    assert "there are 3 labels" in refusal(path, top_labels=4)


@pytest.mark.parametrize(
    "arguments",
    [
        {"views": []},
        {"views": [1]},
        {"labels": True},
        {"split": 1.5},
        {"split": 0},
        {"top_labels": 0},
    ],
)
def test_bad_arguments(save, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        load(save(a=IMAGE, b=TEXT), **arguments)


@pytest.mark.parametrize(
    "name, who",
    [
        ("NUS-WIDE", "Singapore"),
        ("voc2007", "Grauman"),
        ("cufs", "Hong Kong"),
        ("wiki", "Rasiwasia"),
    ],
)
def test_missing_data_set_says_where_to_get_it(tmp_path, name, who):
    assert who in refusal(tmp_path / name)
    (tmp_path / name).mkdir()
    assert who in refusal(tmp_path / name)
