import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from xmodal._core.labels import concatenate, encode_labels, share_names

MATRIX = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 0, 1]])
label_sets = st.lists(st.sets(st.sampled_from("abcdef")), min_size=1, max_size=30)


def as_sets(labels):
    return [set(labels.names[row]) for row in labels.matrix().toarray()]


@pytest.mark.parametrize(
    "y",
    [
        MATRIX,
        MATRIX.tolist(),
        MATRIX.astype(bool),
        MATRIX * 2.0 - 1,
        np.matrix(MATRIX),
        sparse.coo_matrix(MATRIX),
        [{0, 2}, set(), {1}, frozenset({2, 0})],
        [["a", "c"], [], ["b"], ["c", "a", "a"]],
        pd.Series([{"a", "c"}, None, "b", {"a", "c"}]),
        pd.DataFrame(MATRIX[:, [2, 0, 1]], columns=["c", "a", "b"]),
    ],
)
def test_forms_of_several_labels(y):
    labels = encode_labels(y, 4)
    assert_array_equal(labels.matrix().toarray(), MATRIX)
    assert sorted(labels.counts) == [1, 2]


@pytest.mark.parametrize(
    "y",
    [
        [10, 2, 10],
        [[1.0], [0.0], [1.0]],
        [True, False, True],
        [["y", "y"], ["x", "x"], ["y", "y"]],
        np.array([b"y", b"x", b"y"]),
        pd.Series(["y", "x", "y"], dtype="category"),
        pd.DataFrame({"class": ["y", "x", "y"]}),
    ],
)
def test_forms_of_one_label_are_sorted(y):
    assert_array_equal(encode_labels(y).matrix().toarray(), [[0, 1], [1, 0], [0, 1]])


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        ([1.0, np.nan, 2.0], "NaN"),
        (pd.Series(["a", np.nan, "b"]), "NaN"),
        ([0.5, 1, 2], "0.5"),
        ([1, "a", 2], "mixes numbers and strings"),
        ([[1, 2], [0, 3], [1, 3]], "matrix that holds 2"),
        ([[1, 0], [-1, 1], [0, 1]], "mixes −1 and 0"),
        (["a", "", "b"], "empty name"),
        ([[1, 0, 0], [0, 1], [0, 0, 1]], "differ in length"),
        (np.eye(2, 3), "transposed"),
        (np.zeros((3, 2, 2)), "shape"),
    ],
)
def test_doubtful_labels_are_refused(y, cause):
    with pytest.raises(ValueError, match=cause):
        encode_labels(y, 3)


@given(label_sets, label_sets)
def test_parts_share_one_vocabulary(first, second):
    parts = [encode_labels(first), encode_labels(second)]
    assert [as_sets(part) for part in share_names(parts)] == [first, second]
    joined = concatenate(parts)
    assert as_sets(joined) == first + second
    assert joined.sets.shape[0] == len({frozenset(s) for s in first + second if s})
    assert as_sets(joined[len(first) :]) == second


def test_ids_meet_matrix_columns_only_where_that_is_certain():
    matrix = encode_labels(np.eye(3))
    assert as_sets(share_names([matrix, encode_labels([1, 3])])[1]) == [{0}, {2}]
    assert as_sets(share_names([matrix, encode_labels([0, 2])])[1]) == [{0}, {2}]
    for other in ([1, 2], ["a", "b"]):
        with pytest.raises(ValueError, match="not clear which column"):
            share_names([matrix, encode_labels(other)])
    with pytest.raises(ValueError, match="different numbers of columns"):
        share_names([matrix, encode_labels(np.eye(4))])


@pytest.mark.parametrize("dtype", [None, "category", "Int64", "string"])
def test_the_advice_for_a_column_with_blanks_works(dtype):
    y = pd.Series([3, None, 4, 3]).astype(dtype or float)
    with pytest.raises(ValueError, match=r"y\.to_numpy\(object, na_value=None\)"):
        encode_labels(y)
    assert encode_labels(y.to_numpy(object, na_value=None)).matrix().sum(axis=1).tolist() == [
        1,
        0,
        1,
        1,
    ]
