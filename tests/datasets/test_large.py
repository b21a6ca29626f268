"""What lets a command read very many rows: little memory for each, and graphs without the data."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from xmodal._cli import data
from xmodal._core import on_disk
from xmodal._core.on_disk import OnDisk, take_rows
from xmodal.datasets._distributed import as_dask
from xmodal.datasets._formats import arrays, contents, large


@pytest.mark.parametrize("rows", [None, np.arange(3, 5000, 2), np.array([4000, 7, 7, 2])])
@pytest.mark.parametrize("order", "CF")
def test_a_graph_holds_the_place_of_a_memory_map_and_not_its_values(tmp_path, rows, order):
    values = np.random.default_rng(0).random((5003, 12))
    np.save(tmp_path / "x.npy", np.asarray(values, order=order))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")[3:, 1:]
    stored = mapped if rows is None else take_rows(OnDisk(mapped, "x"), rows)
    sent = pickle.dumps(as_dask(stored, 1024))
    assert len(sent) < 4000
    expected = values[3:, 1:][slice(None) if rows is None else rows]
    assert_array_equal(pickle.loads(sent).compute(scheduler="sync"), expected)


def test_sparse_rows_stay_sparse():
    matrix = sparse.random_array((50, 7), density=0.2, format="csr", random_state=0)
    assert (as_dask(matrix, 16).compute(scheduler="sync") != matrix).nnz == 0


@pytest.mark.parametrize("kind", [int, str, object])
def test_values_are_numbered_and_compared_in_blocks(kind, monkeypatch):
    monkeypatch.setattr(large, "_BLOCK", 7)
    values = np.random.default_rng(0).integers(20, size=100).astype(kind)
    for found, expected in zip(large.factorized(values), pd.factorize(values), strict=True):
        assert_array_equal(found, expected)
    distinct = pd.unique(values)
    assert not arrays.may_repeat(distinct) and arrays.may_repeat(np.append(distinct, distinct[0]))


def test_a_layout_spares_reading_the_metadata_beside_the_views(tmp_path, monkeypatch):
    for name in "img_emb", "text_emb", "metadata":
        (tmp_path / name).mkdir()
    for name in "img_emb", "text_emb":
        np.save(tmp_path / name / f"{name}_0.npy", np.eye(3))
    pd.DataFrame({"key": ["a", "b", "c"]}).to_parquet(tmp_path / "metadata/metadata_0.parquet")
    monkeypatch.setattr(contents, "read_parquet", lambda *_: pytest.fail("It was read"))
    layout = {"parts": {"all": {"views": {"image": "img_emb", "text": "text_emb"}}}}
    assert len(data.load(tmp_path, {"layout": layout}).train) == 3


@pytest.mark.parametrize(("options", "most"), [({}, 1), ({"split": "1000"}, 16)])
def test_a_command_holds_few_bytes_for_each_row(tmp_path, monkeypatch, options, most):
    monkeypatch.setattr(on_disk, "IN_MEMORY", 1 << 16)
    n_rows = 2_000_000
    for name, width in ("image", 3), ("text", 2), ("labels", 30):
        np.lib.format.open_memmap(tmp_path / f"{name}.npy", "w+", np.uint8, (n_rows, width))
    tracemalloc.start()
    try:
        train = data.load(tmp_path, options, lazy=True).train
        assert tracemalloc.get_traced_memory()[1] < most * n_rows
    finally:
        tracemalloc.stop()
    assert train.labels.shape == (n_rows - int(options.get("split", 0)), 30)
