import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xmodal as xm
from tests.samples import paired

X = np.arange(24.0).reshape(6, 4)


@pytest.mark.parametrize(
    "rows", [slice(1, 4), [4, 0, 4], np.array([-1, 2]), X[:, 0] > 5, ([3, 1], ...), []]
)
def test_rows_are_taken_from_every_kind_of_view(rows, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = X
        frame = pd.DataFrame(X, index=range(6, 0, -1))
        views = xm.Views(a=X, b=sparse.coo_matrix(X), c=frame, d=X.tolist(), e=file["x"])[rows]
    assert views.names == ("a", "b", "c", "d", "e")
    for array in views.arrays:
        assert_array_equal(array.toarray() if sparse.issparse(array) else array, X[rows])


def test_a_name_gives_the_view_itself():
    views = xm.Views(image=X, text=X[:, :2])
    assert views["image"] is X and views.shape == (6, 2) and "text" in views
    with pytest.raises(KeyError, match="image"):
        views["sound"]


@pytest.mark.parametrize("key", [0, np.int64(1), (0, ...)])
def test_a_bare_integer_is_ambiguous(key):
    with pytest.raises(TypeError, match="ambiguous"):
        xm.Views([X, X])[key]


@pytest.mark.parametrize(
    ("views", "cause"),
    [
        (X, "one matrix a view"),
        ([X, X[:, 0]], "must be 2-D"),
        ([X, [[1], [1, 2]]], "differ in length"),
        ({}, "No views"),
        ({0: X}, "must be strings"),
    ],
)
def test_what_is_not_views_is_refused(views, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        xm.Views(views)


def test_scikit_learn_splits_by_row():
    views, labels = paired(30)
    sets = [set(np.flatnonzero(row)) for row in labels]
    train, test, train_sets, _ = train_test_split(views, sets, test_size=10, random_state=0)
    assert (len(train), len(test), len(train_sets)) == (20, 10, 20)
    assert cross_val_score(xm.MDLL(), views, sets, cv=2).min() > 0.5
    search = GridSearchCV(xm.MDLL(), {"sigma": [1, 3]}, cv=2, n_jobs=2, error_score="raise")
    assert search.fit(views, labels).best_score_ > 0.5


def test_data_frames_in_different_orders_are_refused():
    views, labels = paired(30)
    with pytest.raises(ValueError, match="same items in different rows"):
        xm.MDLL().fit([pd.DataFrame(views["image"]), pd.DataFrame(views["text"])[::-1]], labels)


def test_a_report_takes_the_names_that_the_model_lacks():
    views, labels = paired(30)
    report = xm.evaluate(xm.MDLL().fit(views.arrays, labels), views, labels)
    assert report["image", "text"].map == report[0, 1].map


def test_a_scikit_learn_pipeline_is_pointed_to_view_pipeline():
    with pytest.raises(ValueError, match="ViewPipeline"):
        make_pipeline(StandardScaler(), xm.MDLL()).fit(*paired())
