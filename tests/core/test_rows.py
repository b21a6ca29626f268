import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from xmodal._core.memory import require_memory
from xmodal._core.rows import Rows, dense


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


@pytest.fixture(params=["array", "sparse", "hdf5", "dask", "sparse dask"])
def stored(request, tmp_path):
    X = np.random.default_rng(0).standard_normal((50, 4)).astype(np.float32)
    chunked = da.from_array(X, ((10, 0, 25, 15), 3))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = X
        forms = {
            "array": X,
            "sparse": sparse.coo_array(X),
            "hdf5": file["x"],
            "dask": chunked,
            "sparse dask": chunked.map_blocks(sparse.coo_matrix),
        }
        yield X, Rows(forms[request.param], "X")


@pytest.mark.parametrize(
    "numbers", [[], [7], [0, 9, 10, 49], np.repeat(np.arange(50), 3), np.arange(120) * 37 % 50]
)
def test_take_and_map_are_lazy_and_agree_with_numpy(stored, numbers):
    X, rows = stored
    numbers, calls = np.array(numbers, int), []
    taken = rows.take(numbers)
    assert (taken.sparse, taken.distributed) == (rows.sparse, rows.distributed)
    assert np.array_equal(dense(taken.load()), X[numbers])
    if len(numbers):
        mapped = taken.map(lambda block: calls.append(1) or 2.0 * dense(block)[:, :3], 3)
        assert not calls and mapped.shape == (len(numbers), 3) and mapped.dtype == np.float32
        assert np.array_equal(mapped[np.arange(0, len(numbers), 2)], 2 * X[numbers[::2], :3])
        assert np.array_equal(mapped.take(np.array([0, 0])).load(), 2 * X[numbers[[0, 0]], :3])


def test_a_map_may_keep_rows_sparse(stored):
    X, rows = stored
    mapped = rows.map(lambda block: sparse.csr_array(-block), sparse=True)
    assert mapped.sparse and np.array_equal(mapped[5:40].toarray(), -X[5:40])


def test_a_bad_value_is_located_in_the_matrix_that_rows_were_taken_from():
    X = np.ones((50, 4))
    X[37, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 37, column 2"):
        Rows(X, "X").take(np.array([40, 37])).map(np.negative).load()
