import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import xmodal as xm
from xmodal._core.partial import Partial
from xmodal._core.rows import Rows, dense

WHOLE = np.arange(24.0).reshape(8, 3)
PRESENT = np.array([0, 1, 1, 0, 0, 1, 1, 1], bool)


@pytest.fixture(params=["array", "sparse", "frame", "repeated", "hdf5", "dask"])
def partial(request, tmp_path):
    X = WHOLE[PRESENT]
    with h5py.File(tmp_path / "x.h5", "w") as file:
        forms = {
            "array": lambda: X,
            "sparse": lambda: sparse.coo_array(X),
            "frame": lambda: pd.DataFrame(X),
            "repeated": lambda: xm.Repeated(X[::-1], np.arange(5)[::-1]),
            "hdf5": lambda: file.create_dataset("x", data=X),
            "dask": lambda: da.from_array(X, (2, 3)),
        }
        yield Partial(forms[request.param](), PRESENT)


@pytest.mark.parametrize("rows", [[6, 0, 1, 6], [3, 4], [1, 2, 5], [7, 3, 2]])
def test_rows_that_are_taken_keep_their_values_and_their_gaps(partial, rows):
    rows = np.array(rows)
    by_views = Rows(xm.Views(a=WHOLE, b=partial)[rows]["b"], "b")
    for taken in (by_views, Rows(partial, "b").take(rows)):
        assert_array_equal(taken.mask, PRESENT[rows])
        assert_array_equal(dense(taken.stored[:]), WHOLE[rows[PRESENT[rows]]])


def test_a_function_of_the_rows_sees_only_those_that_exist(partial):
    rows = Rows(partial, "b")
    for made in (rows.map(lambda x: 2 * dense(x)), rows.by_item(lambda x: 2 * np.asarray(x))):
        assert_array_equal(made.present, PRESENT)
        assert_array_equal(made.stored[:], 2 * WHOLE[PRESENT])


def test_a_missing_row_is_never_read_as_a_value(partial):
    assert_array_equal(dense(Rows(partial, "b")[5:]), WHOLE[5:])
    with pytest.raises(ValueError, match="missing for item 3"):
        Rows(partial, "b")[1:]
    with pytest.raises(ValueError, match="not one array"):
        np.asarray(partial)


def test_partial_and_repeated_views_nest():
    owner = [0, 1, 1, 2, 3, 3, 4, 5, 6, 7]
    rows = Rows(xm.Repeated(Partial(WHOLE[PRESENT], PRESENT), owner), "b")
    assert_array_equal(rows.mask, PRESENT[owner])
    assert_array_equal(rows.stored.distinct()[0][:], WHOLE[PRESENT])
    outer = np.r_[False, np.ones(8, bool)]
    assert_array_equal(Partial(Partial(WHOLE[PRESENT], PRESENT), outer).present[1:], PRESENT)


@pytest.mark.parametrize(
    ("X", "present", "message"),
    [
        (WHOLE, PRESENT, r"X\[present\]"),
        (WHOLE[:4], PRESENT, "4 rows, but present is True for 5"),
        (WHOLE[:2], [1, 5], "True or False"),
        (WHOLE[:1], [True, None], "True or False"),
        (WHOLE[0], [True], "2-D"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(X, present, message):
    with pytest.raises(ValueError, match=message):
        Partial(X, present)
