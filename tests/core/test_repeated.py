import pickle

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.model_selection import GroupKFold, cross_val_score

import xmodal as xm
from xmodal._core import copies
from xmodal._core.copies import numbered, with_items
from xmodal._core.groups import distinct_pairs, item_groups, shuffled
from xmodal._core.labels import encode_labels
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL

RANDOM = np.random.default_rng(0)
PHOTOS = RANDOM.standard_normal((60, 8))
OWNER = RANDOM.permutation(np.repeat(np.arange(60), RANDOM.integers(1, 6, 60)))
CAPTIONS = PHOTOS[OWNER, :6] + RANDOM.standard_normal((len(OWNER), 6))


def same_groups(a, b):
    return np.array_equal(numbered(a), numbered(b))


def examined(*arrays):
    return with_items([Rows(array, "X") for array in arrays], SERIAL)


@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array, pd.DataFrame, da.from_array, "h5"])
def test_row_i_is_the_item_at_index_i(form, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        X = file.create_dataset("x", data=PHOTOS) if form == "h5" else form(PHOTOS)
        view = xm.Repeated(X, OWNER.tolist())
        assert view.shape == (len(OWNER), 8) and view.dtype == np.float64
        assert_array_equal(view, PHOTOS[OWNER])
        assert_array_equal(view[3], PHOTOS[OWNER[3]])
        for key in (slice(5, 40, 3), OWNER > 30, [9, 2, 2]):
            part = xm.Views(image=view, text=CAPTIONS)[key]["image"]
            assert isinstance(part, xm.Repeated) and part.data is view.data
            assert_array_equal(part, PHOTOS[OWNER[key]])


def test_a_repeated_view_can_be_repeated_and_pickled():
    index = np.arange(2 * len(OWNER)) // 2
    view = pickle.loads(pickle.dumps(xm.Repeated(xm.Repeated(PHOTOS, OWNER * 1.0), index)))
    assert view.data.shape == PHOTOS.shape
    assert_array_equal(view, PHOTOS[OWNER[index]])


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ([0, 1, 2, 7], r"index\[3\] is 7, which is out of range: X has 3 rows, numbered from 0\.$"),
        ([1, 2, 3], "subtract 1"),
        ([0, -1, 2], r"index\[1\] is -1, which is negative"),
        ([0, 1.5, 2], r"index\[1\] is 1.5, which is not a whole number"),
        ([0, np.nan], "nan, which is not a whole number"),
        ([0, np.inf], "inf, which is out of range"),
        ([True, False, True], "row numbers of X, not values of type bool"),
        (["a.jpg", "b.jpg"], "get_indexer"),
        ([[0, 1], [1, 2]], "one item number a row"),
        (np.ma.masked_equal([0, 1, 2], 1), "masked"),
    ],
)
def test_a_bad_index_is_named(index, message):
    with pytest.raises(ValueError, match=message):
        xm.Repeated(np.eye(3), index)


def test_items_in_no_row_are_counted():
    with pytest.warns(UserWarning, match=r"2 of the 5 items .* first is item 1"):
        xm.Repeated(np.eye(5), [0, 2, 2, 4])


def test_a_multiple_of_rows_points_to_repeated():
    with pytest.raises(ValueError, match=r"'image' goes with 5 rows .* np.arange\(60\) // 5"):
        xm.Views(image=np.ones((12, 8)), text=np.ones((60, 8)))


@pytest.mark.parametrize("image", [xm.Repeated(PHOTOS, OWNER), PHOTOS[OWNER]], ids=type)
def test_groups_serve_scikit_learns_splitters(image):
    views = xm.Views(text=CAPTIONS, image=image)
    assert same_groups(views.groups, OWNER)
    scores = cross_val_score(xm.baselines.CCA(), views, groups=views.groups, cv=GroupKFold(3))
    assert (scores > 0.15).all()


def test_items_of_two_repeated_views_are_chained():
    views = xm.Views([xm.Repeated(np.eye(3), [0, 0, 1, 2]), xm.Repeated(np.eye(3), [0, 1, 1, 2])])
    assert same_groups(views.groups, np.array([0, 0, 0, 1]))


def test_a_fit_does_not_chain_everything_into_one_group():
    n = np.arange(120)
    views = examined(xm.Repeated(PHOTOS, n // 2), xm.Repeated(CAPTIONS[:61], (n + 1) // 2))
    assert same_groups(item_groups(views), n // 2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, np.float32, da.from_array])
@pytest.mark.parametrize("stock", [0, 1, [0, 1, 0, 0, 0, 0]], ids=["empty", "stock", "one tag"])
def test_equal_captions_do_not_join_their_photos(stock, form):
    captions = CAPTIONS.copy()
    captions[::4] = stock
    assert same_groups(xm.Views([form(captions), form(PHOTOS[OWNER])]).groups, OWNER)
    photos = np.random.default_rng(1).standard_normal((len(OWNER), 8))
    assert_array_equal(xm.Views([form(captions), form(photos)]).groups, np.arange(len(OWNER)))


def test_shared_captions_do_not_chain_photos():
    captions = CAPTIONS[np.arange(300) % 111]
    captions[::10] = CAPTIONS[120:150]
    owner = np.arange(300) // 5
    assert same_groups(xm.Views([captions, PHOTOS[owner]]).groups, owner)


def test_a_photo_that_is_declared_twice_is_one_item():
    views = xm.Views([xm.Repeated(np.vstack([PHOTOS] * 2), np.arange(120)), CAPTIONS[:120]])
    assert same_groups(views.groups, np.arange(120) % 60)


def test_values_that_differ_in_one_bit_or_in_place_are_not_copies():
    rows = np.tile(np.arange(1.0, 7), (13, 1))
    rows[np.arange(6), np.arange(6)] *= -1
    rows[6 + np.arange(6), np.arange(6)] = np.nextafter(np.arange(1.0, 7), 9)
    rows = np.vstack([rows, rows[-1, ::-1]])
    for form in (np.asarray, sparse.csr_array):
        assert len(set(copies.fingerprints(Rows(form(rows), "X"), SERIAL))) == 14


@pytest.mark.parametrize("index", [np.arange(4000) // 2, np.arange(4000) % 2000], ids=["aa", "ab"])
def test_a_probe_finds_the_copies_in_a_large_view(index, monkeypatch):
    monkeypatch.setattr(copies, "PROBE_ROWS", 400)
    X = np.random.default_rng(0).standard_normal((4000, 5))
    assert len(distinct_pairs(examined(X[index], -X[index]))) == 2000
    assert distinct_pairs(examined(X, -X)) is None


def test_copies_with_other_labels_or_none_are_kept():
    views = examined(*[PHOTOS[[0, 0, 0, 0, 0, 1]]] * 2)
    assert distinct_pairs(views, encode_labels([1, 1, 2, None, None, 1])).tolist() == [
        0,
        2,
        3,
        4,
        5,
    ]


def test_a_view_that_only_describes_the_classes_makes_no_items():
    classes = np.arange(60) % 10
    views = examined(PHOTOS, CAPTIONS[classes])
    assert item_groups(views, encode_labels(classes)) is None
    assert same_groups(item_groups(views, encode_labels(classes % 2)), classes)


def test_shuffled_rows_keep_their_groups_together():
    order = shuffled(np.arange(len(OWNER)), OWNER, np.random.default_rng(0))
    assert sorted(order) == list(range(len(OWNER)))
    assert np.count_nonzero(np.diff(OWNER[order])) == OWNER.max()


def test_rows_that_differ_only_in_signs_have_fingerprints_of_their_own():
    """With 32 useful bits, about ten pairs of these rows would share one."""
    rows = np.where(np.random.default_rng(0).random((300_000, 64), "f") < 0.5, 1, -1).astype("f")
    keys = copies.fingerprints(Rows(rows, "X"), SERIAL)
    assert len(np.unique(keys)) == len(rows)
    compressed = Rows(sparse.csr_array(rows[:9]), "X")
    assert copies.fingerprints(compressed, SERIAL).tolist() == keys[:9].tolist()
