"""Columns of lists and Dask data frames as views, and indexes that are out of step."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import xmodal as xm
from xmodal._core.frames import from_columns, require_same_order

X = np.random.default_rng(0).standard_normal((12, 3)).astype(np.float32)
LISTS = pa.array(list(X))


def in_dask(frame):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(frame, npartitions=3, sort=False)


FORMS = {
    "pandas arrays": lambda: pd.Series(list(X)),
    "pandas lists": lambda: pd.DataFrame({"e": X.tolist()}),
    "pandas on arrow": lambda: pd.Series(LISTS, dtype=pd.ArrowDtype(LISTS.type)),
    "arrow": lambda: pa.concat_arrays([LISTS, LISTS])[12:],
    "arrow chunks": lambda: pa.table({"e": pa.chunked_array([LISTS[:5], LISTS[5:]])}),
    "arrow tensors": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(X),
    "polars lists": lambda: pl.Series(X.tolist()),
    "polars arrays": lambda: pl.DataFrame({"e": X}),
    "polars lazy": lambda: pl.LazyFrame({"e": X}),
    "dask numbers": lambda: in_dask(pd.DataFrame(X)),
    "dask lists": lambda: in_dask(pd.DataFrame({"e": list(X)}))["e"],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_column_of_lists_is_a_matrix(form):
    matrix = from_columns(FORMS[form](), "X")
    assert matrix.shape == X.shape and hasattr(matrix, "dask") == form.startswith("dask")
    assert_array_equal(np.asarray(matrix), X)


@pytest.mark.parametrize("column", [pd.Series, pa.array, pl.Series])
@pytest.mark.parametrize("odd, words", [(None, "no value"), ([1.0, 2.0], "2 values")])
def test_a_row_of_another_length_is_named(column, odd, words):
    with pytest.raises(ValueError, match=f"X has {words} in row 3"):
        from_columns(column([*X[:2].tolist(), odd, *X[3:].tolist()]), "X")


@pytest.mark.parametrize(
    "ours, theirs, refused",
    [
        ("abcd", "abdc", True),
        ("abcd", "bcde", True),
        ([0, 1, 2, 3], [2, 0, 3, 1], True),
        ([0, 1, 2, 3], [7, 0, 3, 9], False),
        ([0, 1, 0, 1], [0, 1, 2, 3], False),
        ([0, 1, 2, 3], "2031", True),
        ([5, 6, 7, 8], "5678", False),
        ("abcd", "wxyz", False),
        ("abcd", "abcd", False),
    ],
)
def test_indexes(ours, theirs, refused):
    frames = {"a": pd.DataFrame(X[:4], list(ours)), "b": pd.Series(X[:4, 0], list(theirs)), "c": X}
    if refused:
        with pytest.raises(ValueError, match="indexes of a and b"):
            require_same_order(frames)
    else:
        assert require_same_order(frames) is None


def test_labels_in_another_order_are_not_scored():
    views = xm.Views(a=pd.DataFrame(X), b=pd.DataFrame(X**3))
    model, labels = xm.baselines.CCA().fit(views), pd.Series(np.arange(12) % 3)
    with pytest.raises(ValueError, match="view 'a' and labels have"):
        xm.evaluate(model, views, labels[::-1])
    with pytest.raises(ValueError, match="view 'a' and gallery_labels have"):
        xm.evaluate(model, views, labels, gallery=views, gallery_labels=labels[::-1])
    with pytest.raises(ValueError, match="view 'a' and y have"):
        model.score(views, labels[::-1])
