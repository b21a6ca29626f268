"""Linear models give the in-memory result from disk, in batches and on a cluster."""

import os
import pickle
import subprocess
import sys
import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

import xmodal as xm
from tests.models.test_contract import scores
from tests.samples import paired
from xmodal._solvers import wide

VIEWS, LABELS = paired(600, (14, 9), 5, multilabel=True)
LABELS[::25] = 0
STREAMING = [xm.MDLL(), xm.MDLL.as_published(n_components=4, max_iter=3)] + [
    getattr(xm.baselines, name)()
    for name in ("CCA", "PLS", "CFA", "Bilinear", "MLCCA", "LCFS", "LGCFL", "CVH", "Eigentransform")
]
BATCHED = [model for model in STREAMING if hasattr(model, "partial_fit")]


def each(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: type(model).__name__)


def assert_same(model, other, views=VIEWS):
    assert_allclose(other.transform(views), model.transform(views), atol=1e-6)


def chunked(views, rows=150):
    return {name: da.from_array(views[name], (rows, 5)) for name in views.names}


@each(STREAMING)
@pytest.mark.parametrize("kind", ["npy", "hdf5", "zarr"])
def test_fit_and_transform_from_disk(model, kind, tmp_path):
    with h5py.File(tmp_path / "views.h5", "w") as file:
        stored = {}
        for name in VIEWS.names:
            np.save(tmp_path / f"{name}.npy", VIEWS[name])
            file[name] = VIEWS[name]
            stored[name] = {
                "npy": lambda n: np.load(tmp_path / f"{n}.npy", mmap_mode="r"),
                "hdf5": file.get,
                "zarr": lambda n: zarr.array(VIEWS[n], chunks=(100, 5), store=str(tmp_path / n)),
            }[kind](name)
        embedded = clone(model).fit(stored, LABELS).transform(stored)
    assert_allclose(embedded, clone(model).fit(VIEWS, LABELS).transform(VIEWS), atol=1e-9)


@each(BATCHED)
def test_batches_may_bring_new_labels(model, tmp_path):
    order = np.lexsort(LABELS.T)  # the first batch has no labels, and the second only one set
    sets = [{f"label {j}" for j in np.flatnonzero(row)} for row in LABELS]
    batched = clone(model)
    for rows in np.split(order, [10, 30, 31, 200]):
        batched.partial_fit(VIEWS[rows], [sets[i] for i in rows])
        xm.save(batched, tmp_path / "model.xmodal")
        batched = xm.load(tmp_path / "model.xmodal")
    assert_same(clone(model).fit(VIEWS, sets), batched)


def test_a_model_can_be_used_between_batches():
    model = xm.MDLL().partial_fit(VIEWS[:300], LABELS[:300])
    assert_same(xm.MDLL().fit(VIEWS[:300], LABELS[:300]), pickle.loads(pickle.dumps(model)))
    assert model.n_unlabelled_ == 12
    with pytest.raises(ValueError, match="different numbers of columns"):
        model.partial_fit(VIEWS[300:], LABELS[300:, :4])
    whole = xm.MDLL().fit(VIEWS, LABELS)
    model.partial_fit(VIEWS[300:], LABELS[300:])
    assert_allclose(scores(model, VIEWS), scores(whole, VIEWS), atol=1e-6)
    assert model.n_unlabelled_ == 24


def test_partial_fit_does_not_silently_drop_an_earlier_fit():
    with pytest.raises(ValueError, match="every batch"):
        xm.MDLL().fit(VIEWS, LABELS).partial_fit(VIEWS, LABELS)


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA caps allocations on Linux only")
def test_a_fit_under_a_memory_cap_far_below_the_data(tmp_path):
    program = """
import resource, numpy as np, psutil, xmodal as xm
from tests.samples import paired

views, labels = paired(5000, (100, 100))
expected = xm.MDLL(ridge=1, n_threads=1).fit(views, labels).transform(views)

class Repeated:
    shape, dtype = (600_000, 100), np.dtype(float)
    def __init__(self, array): self.array = array
    def __getitem__(self, rows): return self.array[np.arange(*rows.indices(600_000)) % 5000]

y = np.tile(labels.argmax(axis=1), 120)
cap = psutil.Process().memory_info().data + 100_000_000
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
model = xm.MDLL(ridge=1, n_threads=1).fit([Repeated(a) for a in views.arrays], y)
np.testing.assert_allclose(model.transform(views), expected, atol=1e-6)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@each(STREAMING)
def test_a_cluster_gives_the_local_result(model, cluster):
    local = clone(model).fit(VIEWS, LABELS)
    remote = clone(model).fit(chunked(VIEWS), da.from_array(LABELS, (110, 2)))
    assert_same(local, remote)
    embedded = remote.transform(chunked(VIEWS)["text"], view="text")
    assert isinstance(embedded, da.Array)
    assert_allclose(embedded.compute(), local.transform(VIEWS)[1], atol=1e-6)


def test_sparse_wide_and_unevenly_chunked_views_on_a_cluster(cluster, monkeypatch):
    monkeypatch.setattr(wide, "MAX_FEATURES", 10)
    monkeypatch.setattr(wide, "MAX_ROWS", 10)
    image = da.from_array(VIEWS["image"], ((100, 0, 500), 14))
    text = da.from_array(VIEWS["text"], (70, 9)).map_blocks(sparse.csr_matrix)
    local = xm.MDLL().fit(VIEWS, LABELS)
    assert_same(local, xm.MDLL().fit([image, text], LABELS))
    assert_same(local, xm.MDLL().fit([VIEWS["image"], text], LABELS))


def test_a_bad_value_on_a_cluster_is_located(cluster):
    text = VIEWS["text"].copy()
    text[431, 7] = np.nan
    with pytest.raises(ValueError, match="row 431, column 7"):
        xm.MDLL().fit(chunked(xm.Views(image=VIEWS["image"], text=text)), LABELS)


def test_rows_never_gather_on_the_client(cluster):
    image = da.random.default_rng(0).standard_normal((200_000, 100), chunks=(50_000, 100))
    classes = (image[:, 0] > 0).astype(np.int8)
    xm.MDLL().fit(chunked(VIEWS), LABELS)  # imports
    tracemalloc.start()
    model = xm.MDLL().fit([image, image[:, :50] * 2], classes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.blocks[0].nbytes / 4
    assert np.abs(model.weights_[0]).argmax() == 0


def test_a_worker_killed_in_mid_fit_changes_nothing(cluster, tmp_path):
    def die_once(block, block_id):
        if block_id[0] == 5 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), 9)
        return block

    text = da.from_array(VIEWS["text"], (50, 9))
    views = [VIEWS["image"], text.map_blocks(die_once, meta=np.zeros((0, 0)))]
    survivor = xm.MDLL().fit(views, LABELS)
    assert (tmp_path / "killed").exists()
    undisturbed = xm.MDLL().fit([VIEWS["image"], text], LABELS)
    assert np.array_equal(survivor.weights_[1], undisturbed.weights_[1])
