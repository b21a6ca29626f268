import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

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
    save_matlab,
    split_variables,
)
from xmodal.datasets import load
from xmodal.datasets._formats import matlab73


@pytest.fixture(params=["6", "7", "7.3"])
def save(request, tmp_path):
    return lambda name="data.mat", **variables: save_matlab(
        tmp_path / name, variables, request.param
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_train_and_test_variables(save, form):
    data = load(save(**split_variables(T=form(TEXT), I=IMAGE, L=CLASSES), stray=np.arange(14)))
    assert data.train.views.names == ("image", "text")
    assert sparse.issparse(data.train.views["text"]) == (form is sparse.csr_array)
    assert_part(data.train, TRAIN)
    assert_part(data.test, TEST)
    assert data.gallery is None
    assert "view image: I_tr (14 × 5), I_te (6 × 5)" in str(data)
    assert "ignored: stray" in str(data)


@pytest.mark.parametrize("turn", [lambda x: x, np.transpose])
@pytest.mark.parametrize("labels", [CLASSES, MULTI])
def test_cell_array_of_views(save, turn, labels):
    data = load(save(X=[turn(IMAGE), sparse.csr_array(turn(TEXT))], Y=turn(labels)))
    assert_part(data.train, labels=labels)
    assert data.test is None
    assert ("transposed" in str(data)) == (turn is np.transpose)


def test_names_of_views_and_classes(save):
    path = save(
        X=[IMAGE, TEXT, IMAGE[:, :2]],
        gt=CLASSES,
        view_meaning=["gist", "tags", "hue"],
        class_meaning=["é", "bb", "c"],
    )
    assert load(path).train.views.names == ("gist", "tags", "hue")
    assert load(path).label_names == {1: "é", 2: "bb", 3: "c"}
    for views in (["gist", "tags"], ["X{1}", "X{2}"], ["X1", "X2"]):
        assert_part(load(path, views=views).train)


def test_cells_for_train_and_test_and_repeated_labels(save):
    data = load(
        save(
            X_train=[IMAGE[TRAIN], TEXT[TRAIN]],
            X_test=[IMAGE[TEST], TEXT[TEST]],
            truelabel_train=[CLASSES[TRAIN]] * 2,
            truelabel_test=[CLASSES[TEST]] * 2,
        )
    )
    assert_part(data.train, TRAIN)
    assert_part(data.test, TEST)


@pytest.mark.parametrize(
    "cells, labels",
    [
        ([np.array([1.0, 4]), np.array([2.0]), np.zeros((0, 0))], [{1, 4}, {2}, set()]),
        ([["sky", "sea"], "sky", []], [{"sky", "sea"}, {"sky"}, set()]),
        ([np.array(row) for row in ([1.0, 0], [1.0, 1], [0.0, 1])], [[1, 0], [1, 1], [0, 1]]),
    ],
)
def test_a_cell_of_labels_for_each_item(save, cells, labels):
    path = save(I=np.tile(IMAGE, (3, 1)), T=np.tile(TEXT, (3, 1)), labels=cells * 20)
    assert load(path).train.labels.tolist() == labels * 20


def test_structs(save):
    parts = {
        name: {"image": IMAGE[rows], "text": TEXT[rows], "label": CLASSES[rows]}
        for name, rows in (("train", TRAIN), ("test", TEST))
    }
    assert_part(load(save(data=parts)).test, TEST)


def test_database_and_queries(save):
    variables = {"XDatabase": IMAGE[TRAIN], "YDatabase": TEXT[TRAIN], "databaseL": MULTI[TRAIN]}
    variables |= {"XTest": IMAGE[TEST], "YTest": TEXT[TEST], "testL": MULTI[TEST]}
    data = load(save(**variables))
    assert data.train.views.names == ("image", "text")
    assert data.gallery is data.train
    assert_part(data.train, TRAIN, MULTI)
    assert_part(data.test, TEST, MULTI)

    path = save(**variables, XTrain=IMAGE[:9], YTrain=TEXT[:9], trainL=MULTI[:9])
    assert_part(load(path).train, slice(9), MULTI)
    assert_part(load(path, views=["image", "text"]).gallery, TRAIN, MULTI)
    assert_part(load(path, split=False).train, labels=MULTI)


@pytest.mark.parametrize("image", ["IAll", "XAll"])
def test_one_variable_a_file(save, tmp_path, image):
    for name, value in {image: IMAGE, "YAll": TEXT, "LAll": MULTI}.items():
        save(f"set-{name.lower()}.mat", **{name: value})
    data = load(tmp_path)
    assert data.train.views.names == ("image", "text")
    assert_part(data.train, labels=MULTI)


@pytest.mark.parametrize("y", [TEXT, ONE_HOT])
def test_y_that_could_be_either(save, y):
    path = save(X=IMAGE, YAll=y)
    message = refusal(path)
    assert "X (20 × 5)" in message and "YAll" in message and "labels=" in message
    assert_array_equal(load(path, labels="YAll").train.labels, y)
    assert_array_equal(load(path, views=["X", "YAll"]).train.views.arrays[1], y)


def test_large_73_variables_stay_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(matlab73, "IN_MEMORY", 0)
    images = IMAGE.reshape(20, 5, 1)
    data = load(save_matlab(tmp_path / "a.mat", {"I": images, "T": TEXT.T, "L": CLASSES}, "7.3"))
    assert not any(isinstance(view, np.ndarray) for view in data.train.views.arrays)
    assert_part(data.train)


def test_truncated_files(save):
    path = save(I=IMAGE, T=TEXT)
    whole = path.read_bytes()
    for length in (0, 100, 200, len(whole) - 9):
        path.write_bytes(whole[:length])
        assert "cannot be read" in refusal(path)


@pytest.mark.parametrize(
    "value, offset, number",
    [
        (IMAGE, 48, 0x7FFF),  # the type of the values
        ([IMAGE, TEXT], 32, 2**31 - 1),  # the length of a cell array
        (sparse.csc_array(np.eye(2)), 56, 2**30),  # a row of a sparse matrix
        (sparse.csc_array(np.eye(2)), 76, 2**30),  # the start of its second column
    ],
)
@pytest.mark.parametrize("compressed", [False, True])
def test_damage_that_scipy_would_trust(tmp_path, value, offset, number, compressed):
    path = save_matlab(tmp_path / "a.mat", {"X": value}, "6")
    header, body = path.read_bytes()[:128], bytearray(path.read_bytes()[128:])
    struct.pack_into("=I", body, offset, number)
    if compressed:
        body = struct.pack("=II", 15, len(zlib.compress(body))) + zlib.compress(body)
    path.write_bytes(header + body)
    assert "damaged" in refusal(path)
