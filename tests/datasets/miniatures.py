"""Small generated data, and writers for the layouts that no library writes."""

from itertools import count

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.io import savemat

from xmodal.datasets import load

_NUMBERS = count()
_random = np.random.default_rng(0)
IMAGE = _random.standard_normal((20, 5)).round(4)
TEXT = (_random.random((20, 7)) < 0.4).astype(float)
CLASSES = np.arange(20) % 3 + 1
ONE_HOT = np.eye(3, dtype=np.uint8)[CLASSES - 1]
MULTI = ONE_HOT | (_random.random((20, 3)) < 0.3)
TRAIN, TEST, ALL = slice(0, 14), slice(14, 20), slice(None)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def assert_part(part, rows=ALL, labels=CLASSES):
    """The part holds these rows of IMAGE and TEXT, and of the labels."""
    for found, expected in zip(part.views.arrays, (IMAGE, TEXT), strict=True):
        assert found.shape == expected[rows].shape
        assert_allclose(dense(found), expected[rows], rtol=1e-14)
    if labels is None:
        assert part.labels is None
    else:
        assert_array_equal(part.labels, labels[rows])


def refusal(path, **arguments):
    """The error message, which must be one line that names the path."""
    with pytest.raises((ValueError, OSError)) as caught:
        load(path, **arguments)
    message = str(caught.value)
    assert "\n" not in message and str(path) in message
    return message


def split_variables(**stems):
    return {
        f"{stem}_{suffix}": values[rows]
        for stem, values in stems.items()
        for suffix, rows in (("tr", TRAIN), ("te", TEST))
    }


def write_clip_retrieval(folder, image, text, metadata, n_shards):
    for name in ("img_emb", "text_emb", "metadata", "stats"):
        (folder / name).mkdir(parents=True)
    for number, rows in enumerate(np.array_split(np.arange(len(image)), n_shards)):
        np.save(folder / f"img_emb/img_emb_{number}", image[rows])
        np.save(folder / f"text_emb/text_emb_{number}", text[rows])
        piece = metadata.iloc[rows].reset_index(drop=True)
        piece.to_parquet(folder / f"metadata/metadata_{number}.parquet")
        (folder / f"stats/{number}.json").write_text("{}")
    return folder


def save_matlab(path, variables, version):
    """Lists become cell arrays, dicts structs, and tuples of dicts struct arrays."""
    if version == "7.3":
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, value in variables.items():
                _write_73(file, name, value)
        with open(path, "r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    else:
        values = {name: _for_scipy(value) for name, value in variables.items()}
        savemat(path, values, do_compression=version == "7", oned_as="column")
    return path


def _for_scipy(value):
    if isinstance(value, dict):
        return {name: _for_scipy(member) for name, member in value.items()}
    if not isinstance(value, list | tuple):
        return value
    is_cell = isinstance(value, list)
    array = np.empty((1, len(value)), object if is_cell else [(f, object) for f in value[0]])
    for place, member in enumerate(value):
        array[0, place] = _for_scipy(member) if is_cell else tuple(member.values())
    return array


def _write_73(group, name, value):
    def links(parent, name, members):
        store = group.file.require_group("#refs#")
        written = [_write_73(store, str(next(_NUMBERS)), member).ref for member in members]
        return parent.create_dataset(name, data=np.array(written, h5py.ref_dtype)[:, None])

    if isinstance(value, list):
        item, kind = links(group, name, value), "cell"
    elif isinstance(value, dict):
        item, kind = group.create_group(name), "struct"
        for field, member in value.items():
            _write_73(item, field, member)
    elif isinstance(value, tuple):
        item, kind = group.create_group(name), "struct"
        for field in value[0]:
            links(item, field, [member[field] for member in value])
    elif isinstance(value, str):
        codes = np.frombuffer(value.encode("utf-16-le"), np.uint16)
        item, kind = group.create_dataset(name, data=codes[:, None]), "char"
    elif sparse.issparse(value):
        item, kind, value = group.create_group(name), "double", sparse.csc_array(value)
        item.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
        item["data"], item["ir"] = value.data, value.indices.astype(np.uint64)
        item["jc"] = value.indptr.astype(np.uint64)
    elif np.size(value) == 0:
        item, kind = group.create_dataset(name, data=np.zeros(2, np.uint64)), "double"
        item.attrs["MATLAB_empty"] = np.uint8(1)
    else:
        value = np.asarray(value)
        item, kind = group.create_dataset(name, data=np.atleast_2d(value.T)), "double"
    item.attrs["MATLAB_class"] = np.bytes_(kind)
    return item
