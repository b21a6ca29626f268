"""Labels that stay on Dask are the labels that one process reads."""

from dataclasses import replace

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from xmodal._core.labels import encode_labels
from xmodal._core.partitioned_labels import PartitionedLabels, lazy_labels

N = 60
RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.random((N, 5)) < 0.25
LATE_NAME = np.array(["dog", "cat", None] * 19 + ["ant"] * 3, object)
NONE_AT_FIRST = np.array([None] * 30 + [{1, 2}, {2}, {7}] * 10, object)
FORMS = {
    "ids": np.arange(N) // 7,
    "a column": (np.arange(N) // 7)[:, None],
    "matrix": MATRIX,
    "signs": np.where(MATRIX, 1, -1),
    "sparse": sparse.csr_array(MATRIX),
    "a name in the last partition": LATE_NAME,
    "a partition with no label": NONE_AT_FIRST,
}


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_same(found, expected):
    assert found.names.tolist() == expected.names.tolist()
    assert found.positional == expected.positional
    assert found.counts.tolist() == expected.counts.tolist()
    assert found.labelled.tolist() == expected.labelled.tolist()
    assert found.matrix().toarray().tolist() == expected.matrix().toarray().tolist()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_whole_in_part_and_by_partition(form):
    y, expected = FORMS[form], encode_labels(FORMS[form])
    labels = lazy_labels(da.from_array(y, (11, 2)[: y.ndim], asarray=False), N)
    assert isinstance(labels, PartitionedLabels)

    kept, bounds = np.arange(N) % 3 > 0, [slice(0, 25), slice(25, 26), slice(26, N)]
    kept[11:22] = False
    assert labels.n_labelled(kept) == np.count_nonzero((expected.index >= 0) & kept)
    assert_same(labels.where(kept), expected[kept])
    for part, rows in zip(dask.compute(*labels.partitions(bounds)), bounds, strict=True):
        assert_same(part, expected[rows])
    assert "index" not in vars(labels)
    assert_same(labels, expected)
    assert_same(replace(labels, index=labels.index[::-1]), expected[::-1])


def test_data_frames_and_unknown_lengths():
    frame = pd.DataFrame(MATRIX, columns=list("edcba"))
    assert_same(lazy_labels(dd.from_pandas(frame, 4), N), encode_labels(frame))
    names = pd.Series(["dog", "cat", "ant"] * 20)
    assert_same(lazy_labels(dd.from_pandas(names, 4), N), encode_labels(names))
    ids = da.arange(2 * N, chunks=17)
    assert_same(lazy_labels(ids[ids % 2 == 0], N), encode_labels(np.arange(0, 2 * N, 2)))


def test_the_wrong_number_of_rows_is_refused():
    with pytest.raises(ValueError, match=r"y has 5 rows.*transposed"):
        lazy_labels(da.from_array(MATRIX.T), N)
