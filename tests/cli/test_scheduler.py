"""fit, embed and evaluate with --scheduler, and embed's outputs for large data."""

import os
import socket
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import xmodal as xm
from tests.samples import captioned, paired
from xmodal._cli import embeddings, fit, scheduler
from xmodal._core import on_disk
from xmodal.datasets import _distributed

N_ROWS = 1000


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    """Small files then behave as large ones do."""
    monkeypatch.setattr(_distributed, "PARTITION_ROWS", 512)
    monkeypatch.setattr(embeddings, "ROUND_BYTES", 30_000)
    monkeypatch.setattr(on_disk, "IN_MEMORY", 0)


@pytest.fixture
def there(_local_cluster):
    """The option for two worker processes, whose current folder is not the test's."""
    return f"--scheduler {_local_cluster.scheduler_address}"


def write(kind):
    views, labels = paired(N_ROWS, multilabel=True)
    arrays = {"image": views["image"], "text": views["text"], "labels": labels.astype(np.uint8)}
    if kind == "h5":
        with h5py.File("data.h5", "w") as file:
            file.update(arrays)
    elif kind == "zarr":
        for name, array in arrays.items():
            zarr.save_array("data.zarr", array, path=name)
    else:
        Path(f"data.{kind}").mkdir()
        for number, rows in enumerate(np.split(np.arange(N_ROWS), [150, 700])):
            if kind == "parquet":
                columns = {name: list(array[rows]) for name, array in arrays.items()}
                pd.DataFrame(columns).to_parquet(f"data.parquet/part-{number}.parquet")
            for name in arrays if kind == "shards" else ():
                np.save(f"data.shards/{name}_{number:03}.npy", arrays[name][rows])
    return f"data.{kind}"


@pytest.mark.parametrize("kind", ["shards", "parquet", "h5", "zarr"])
def test_workers_read_the_files_and_results_equal_the_local_ones(xmodal, there, kind, monkeypatch):
    data = write(kind)
    xmodal(f"fit {data} -m mdll --split 100 -o local")
    scoring = f"{data} --cross-only {'--gallery train' * (kind == 'shards')}"
    expected = xmodal.json(f"evaluate local {scoring}")["mean_map"]
    xmodal(f"embed local {data} --view text --part train -o local.npy")

    read, original = [], on_disk.OnDisk.__getitem__

    def counting(array, key):
        read.append(len(rows := original(array, key)) * (array.flat and array.shape[1] == 9))
        return rows

    monkeypatch.setattr(on_disk.OnDisk, "__getitem__", counting)
    monkeypatch.setattr(fit.source, "_SAMPLE", 64)
    xmodal(f"fit {data} -m mdll --split 100 -o remote {there}")
    found = xmodal.json(f"evaluate remote {scoring} {there}")["mean_map"]
    xmodal(f"embed remote {data} --view text --part train -o out.zarr {there}")
    assert 0 < sum(read) < N_ROWS / 2
    assert found == pytest.approx(expected, abs=1e-6)
    assert_allclose(zarr.open_array("out.zarr")[:], np.load("local.npy"), atol=1e-8)


def test_captions_in_memory_and_every_kind_of_output(xmodal, there):
    photos, captions, owner = captioned(700)
    ids = np.array([f"{n}.jpg" for n in range(700)])
    np.savez("data.npz", image=photos, text=captions, owner=owner, name=ids)
    xmodal("fit data.npz -m cca --split 50 -o local")
    xmodal(f"fit data.npz -m cca --split 50 -o remote {there}")
    expected = xmodal.json("evaluate local data.npz")["mean_map"]
    assert xmodal.json(f"evaluate remote data.npz {there}")["mean_map"] == pytest.approx(expected)
    assert "too high" in xmodal.error(f"evaluate remote data.npz --seed 1 {there}")

    command = "embed local data.npz --view image --split none"
    expected = xm.load("local").transform(photos, view="image")
    for name, option in ("here", ""), ("there", there):
        for suffix in "", ".zarr", ".npy", ".csv":
            xmodal(f"{command} -o {name}{suffix} {option}")
        table, shards = pd.read_csv(f"{name}.csv", index_col=0), xm.datasets.load(name).train
        arrays = (
            table,
            shards.views["image"],
            zarr.open_array(f"{name}.zarr"),
            np.load(f"{name}.npy"),
        )
        for array in arrays:
            assert_allclose(array[:], expected, atol=1e-12)
        assert_array_equal(table.index, ids), assert_array_equal(shards.ids, ids)
    assert "exists" in xmodal.error(f"{command} -o here")
    for file in Path("here").glob("*-00001-of-00002.npy"):
        file.unlink()
    with pytest.raises(ValueError, match="1 of its 2 pieces"):
        xm.datasets.load("here")


def test_a_bad_row_is_named_and_leaves_no_output(xmodal, pairs, there):
    rows = np.tile(pairs["image"], (10, 1))
    rows[1100, 3] = np.nan
    np.save("long.npy", rows)
    before = os.listdir()
    assert "row 1100, column 3" in xmodal.error(f"embed model.xmodal long.npy -o out {there}")
    assert os.listdir() == before


def test_workers_with_other_files_or_another_version(xmodal, pairs, there, monkeypatch):
    """The workers stand for other machines, which lack the test's folder."""
    command = f"embed model.xmodal pairs.npz --view image -o out {there}"
    with Client(there.split()[1], set_as_default=False) as client:
        for owner, name, stand_in, message in (
            ("os", "access", lambda *_: False, f"cannot see {Path('pairs.npz').absolute()}"),
            ("os.path", "getsize", lambda _: 1, "sees another file at"),
            ("pathlib.Path", "touch", lambda _: None, "has another folder of that name"),
            ("xmodal", "__version__", "0.1", f"has xmodal 0.1. Install xmodal {xm.__version__}"),
        ):

            def patch(owner=owner, name=name, stand_in=stand_in):
                from unittest import mock

                mock.patch(f"{owner}.{name}", stand_in).start()

            client.run(patch)
            try:
                assert message in xmodal.error(command)
            finally:
                client.run(lambda: sys.modules["unittest.mock"].patch.stopall())
    assert not [*Path().glob("out*")]


def test_no_cluster_is_a_quick_error(xmodal, pairs, _local_cluster, monkeypatch):
    command = "fit pairs.npz -o m --scheduler"
    worker = next(iter(_local_cluster.scheduler.workers))
    assert "it is a worker" in xmodal.error(f"{command} {worker}")
    monkeypatch.setattr(scheduler, "PATIENCE", 0.3)
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        for port in closed.getsockname()[1], silent.getsockname()[1]:
            assert "No Dask scheduler answers" in xmodal.error(f"{command} tcp://127.0.0.1:{port}")
    assert "is empty" in xmodal.error(f"{command} ''")
    local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=0, processes=False, **local) as empty:
        monkeypatch.setattr(scheduler, "PATIENCE", 2)
        assert "has no workers" in xmodal.error(f"{command} {empty.scheduler_address}")
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "[dask] extra" in xmodal.error(f"{command} {empty.scheduler_address}")
