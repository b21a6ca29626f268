import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from xmodal._core.memory import require_memory
from xmodal._core.rows import Rows


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array, np.ma.masked_invalid])
def test_a_bad_value_is_located_in_the_whole_matrix(form):
    X = np.ones((50, 4))
    X[37, 2] = np.nan
    rows = Rows(form(X), "X", offset=100)
    assert rows[:30].shape == (30, 4)
    for key in (slice(30, 40), np.array([3, 37])):
        with pytest.raises(ValueError, match="NaN at row 137, column 2"):
            rows[key]


def test_large_finite_values_are_not_taken_for_infinity():
    assert Rows(np.full((2, 2), 3e38, np.float32), "X").load().max() == np.float32(3e38)


def test_duplicate_entries_are_summed_on_a_copy():
    X = sparse.csr_array(([1.0, 2.0], [1, 1], [0, 2]), shape=(1, 3))
    assert Rows(X, "X").load().data.tolist() == [3] and X.nnz == 2


def test_data_frames():
    frame = pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [True, False]})
    with pytest.raises(ValueError, match=r"row 1, column 0 \('a'\)"):
        Rows(frame, "X").load()
    with pytest.raises(ValueError, match="not numeric: 'id'"):
        Rows(frame.assign(id=["7", "8"]), "X")
    assert Rows(pd.DataFrame(np.eye(3)).astype(pd.SparseDtype(float, 0)), "X").sparse


@pytest.mark.parametrize("X", [[["a"]], np.ones((2, 2), complex), np.ones((2, 0)), None])
def test_what_is_not_a_matrix_of_numbers_is_refused(X):
    with pytest.raises(ValueError, match=r"^X "):
        Rows(X, "X")


def test_a_request_that_cannot_fit_is_refused_with_its_size():
    require_memory(1e6, "This")
    with pytest.raises(MemoryError, match=r"X, read whole, needs 8,000,000\.00 GB"):
        Rows(np.broadcast_to(1.0, (10**12, 1000)), "X").load()
