"""NumPy, HDF5 and Zarr files."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import xmodal as xm
from tests.datasets.miniatures import CLASSES, IMAGE, TEST, TEXT, TRAIN, assert_part, refusal
from xmodal._core import on_disk
from xmodal.datasets import load
from xmodal.datasets._formats import hdf5
from xmodal.datasets._load import read_matrix, require_pairs


def save_hdf5(folder, **arrays):
    with h5py.File(folder / "data.h5", "w") as file:
        file.update(arrays)
    return folder / "data.h5"


def save_zarr(folder, **arrays):
    zarr.save_group(str(folder / "data.zarr"), **arrays)
    return folder / "data.zarr"


def save_npy(folder, **arrays):
    for name, array in arrays.items():
        (folder / name).parent.mkdir(exist_ok=True)
        np.save(folder / f"{name}.npy", array)
    return folder


@pytest.fixture(params=[save_hdf5, save_zarr, save_npy])
def save(request, tmp_path):
    return lambda **arrays: request.param(tmp_path, **arrays)


def is_on_disk(view):
    return isinstance(view, np.memmap) or not isinstance(view, np.ndarray)


def test_groups_or_subfolders_are_parts(save):
    arrays = {
        f"{part}/{name}": values[rows]
        for part, rows in (("train", TRAIN), ("test", TEST))
        for name, values in (("image", IMAGE), ("text", TEXT), ("labels", CLASSES))
    }
    data = load(save(**arrays))
    assert all(map(is_on_disk, data.train.views.arrays))
    assert_part(data.train, TRAIN)
    assert_part(data.test, TEST)


def test_split_rows_stay_on_disk_and_are_streamed(save, monkeypatch):
    monkeypatch.setattr(on_disk, "IN_MEMORY", 0)
    monkeypatch.setattr(on_disk, "block_rows", lambda width: 3)
    mask = np.arange(20) % 4 > 0
    train = load(save(image=IMAGE, text=TEXT.T, labels=CLASSES, is_train=mask)).train
    assert all(map(is_on_disk, train.views.arrays))
    assert_part(pickle.loads(pickle.dumps(train)), mask)
    for key in (3, -1, [7, 2, 2, -3], [], slice(9, 1, -2), (slice(2, 5), 1), ..., mask[:15]):
        assert_array_equal(train.views["text"][key], TEXT[mask][key])
    found, expected = (
        xm.MDLL(n_components=2, n_threads=1).fit(views, train.labels).transform(IMAGE, view=0)
        for views in (train.views, [IMAGE[mask], TEXT[mask]])
    )
    assert_allclose(found, expected, atol=1e-9)


def test_strings_in_hdf5(tmp_path):
    ids = [f"é{row}" for row in range(20)]
    labels = np.array([b"a", b"b", b"c"])[CLASSES - 1]
    train = load(save_hdf5(tmp_path, image=IMAGE, text=TEXT, ids=ids, labels=labels)).train
    assert train.ids.tolist() == ids
    assert_part(train, labels=labels.astype(str))


def test_damaged_strings_in_hdf5_do_not_hang(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "_PATIENCE", 1)
    path = save_hdf5(tmp_path, image=IMAGE, text=TEXT, ids=["a"] * 20)
    content = bytearray(path.read_bytes())
    heap = content.index(b"GCOL") + 16
    content[heap : heap + 16] = bytes(16)  # free space of no length
    path.write_bytes(content)
    assert "damaged" in refusal(path)


def test_sparse_npz_in_a_folder(tmp_path):
    sparse.save_npz(tmp_path / "text.npz", sparse.coo_array(TEXT))
    train = load(save_npy(tmp_path, image=IMAGE, y=CLASSES)).train
    assert train.views["text"].format == "csr"
    assert_part(train)


def test_one_matrix(tmp_path):
    save_npy(tmp_path, matrix=IMAGE, query=IMAGE[0])
    matrix, ids, _ = read_matrix(tmp_path / "matrix.npy")
    assert is_on_disk(matrix) and ids is None
    assert_array_equal(read_matrix(tmp_path / "query.npy")[0], IMAGE[:1])
    path = save_hdf5(tmp_path, image=IMAGE, text=TEXT, ids=np.arange(20) + 7)
    matrix, ids, _ = read_matrix(path, "text")
    assert is_on_disk(matrix) and ids[0] == 7
    assert_array_equal(matrix[:], TEXT)
    with pytest.raises(ValueError, match=r"image .*text"):
        read_matrix(path)
    with pytest.raises(ValueError, match="two views are needed"):
        require_pairs(load(tmp_path / "matrix.npy"))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["a.pkl", "b.npy", "b.npz", "b.mat", "c.npy", "d.npz", "e.zarr"])
def test_pickles_are_refused(tmp_path, name):
    path, trap = tmp_path / name, Trap(tmp_path / "ran")
    if name[0] in "ab":
        path.write_bytes(pickle.dumps(trap))
    elif name == "e.zarr":
        path.mkdir()
        metadata = {"zarr_format": 2, "shape": [1, 2], "chunks": [1, 2], "dtype": "<f8"}
        metadata |= {"compressor": {"id": "pickle"}, "filters": None, "order": "C", "fill_value": 0}
        (path / ".zarray").write_text(json.dumps(metadata))
        (path / "0.0").write_bytes(pickle.dumps(trap))
    else:
        (np.save if name == "c.npy" else np.savez)(path, np.array([trap]))
    message = refusal(path)
    assert name[0] == "b" or "never loaded" in message
    assert not trap.path.exists()


def test_header_that_declares_a_huge_array(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(header, fields)
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("image.npy", header.getvalue())
    for name in ("a.npy", "a.npz"):
        assert "more than the file holds" in refusal(tmp_path / name)


def test_sparse_indices_out_of_range(tmp_path):
    arrays = {"data": [1.0], "indices": [10**6], "indptr": [0, 1, 1], "shape": [2, 2]}
    np.savez(tmp_path / "a.npz", format="csr", **arrays)
    assert "indices" in refusal(tmp_path / "a.npz")


def test_a_damaged_file_of_a_folder_matters_only_if_it_is_needed(tmp_path):
    save_npy(tmp_path, image=IMAGE, text=TEXT)
    (tmp_path / "sound.npy").write_bytes(b"oops")
    assert "sound.npy cannot be read" in refusal(tmp_path)
    assert_part(load(tmp_path, views=["image.npy", "text"]).train, labels=None)
    (tmp_path / "labels.npy").write_bytes(b"oops")
    assert "labels.npy cannot be read" in refusal(tmp_path, views=["image", "text"])
