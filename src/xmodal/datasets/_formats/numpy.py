"""NumPy's .npy and .npz files, SciPy's sparse .npz, and safetensors."""

import zipfile
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse

from xmodal._core.extras import import_extra
from xmodal._core.matrices import checked_sparse
from xmodal._core.memory import require_memory
from xmodal._core.on_disk import OnDisk
from xmodal._core.reading import reading
from xmodal._core.tensors import from_tensor
from xmodal.datasets._formats.arrays import Array


def read_npy(path: Path) -> list[Array]:
    with reading(path, "a NumPy array"):
        with path.open("rb") as file:
            _check_header(file, path.stat().st_size, "it")
        value = np.load(path, mmap_mode="r", allow_pickle=False)
    return [Array("", value)]


@dataclass(frozen=True)
class InFile:
    """An array whose file is open only while some rows are in use, so memory is given back."""

    path: Path
    tensor: str | None
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        if self.tensor is None:
            whole = np.load(self.path, mmap_mode="r", allow_pickle=False)
            return self._checked(whole, whole.shape)[key]
        with _open_tensors(self.path) as file:
            tensor = file.get_slice(self.tensor)
            return np.asarray(self._checked(tensor, tensor.get_shape())[key], self.dtype)

    def _checked(self, array: Any, shape: Any) -> Any:
        if tuple(shape) != self.shape:
            raise ValueError(f"{self.path.name} has changed since it was loaded")
        return array


def read_npy_piece(path: Path) -> list[Array]:
    """One of perhaps thousands of pieces, too many to keep open."""
    value = read_npy(path)[0].value
    if value.ndim < 2 or value.dtype.kind not in "biuf":
        return [Array("", np.array(value))]
    return [Array("", OnDisk(InFile(path.resolve(), None, value.shape, value.dtype), str(path)))]


def _open_tensors(path: Path) -> Any:
    import_extra("ml_dtypes", "files", "Reading safetensors")  # which gives NumPy bfloat16
    return import_extra("safetensors", "files", "Reading safetensors").safe_open(path, "numpy")


def read_safetensors(path: Path) -> list[Array]:
    arrays = []
    with reading(path, "safetensors"), _open_tensors(path) as file:
        for name in file.keys():  # noqa: SIM118
            shape, value = tuple(file.get_slice(name).get_shape()), None
            if shape and all(shape):
                dtype = from_tensor(file.get_slice(name)[:1]).dtype
                value = OnDisk(InFile(path.resolve(), name, shape, dtype), str(path))
            arrays.append(Array(name, value))
    return arrays


def read_npz(path: Path) -> list[Array]:
    with reading(path, "a NumPy archive"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        require_memory(sum(member.file_size for member in members), "It")
        arrays = {}
        for member in members:
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                _check_header(file, member.file_size, name)
                file.seek(0)
                arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
                if file.read(1):  # the checksum is compared only at the end
                    raise ValueError(f"{name} is longer than its header says")
        if {"format", "shape", "data"} <= arrays.keys():
            return [Array("", checked_sparse(sparse.load_npz(path)))]
        others = [name for name in archive.namelist() if not name.endswith((".npy", "/"))]
    return [Array(name, arrays.get(name)) for name in [*arrays, *others]]


def _check_header(file: IO[bytes], n_bytes: int, name: str) -> None:
    old = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    if dtype.hasobject:
        raise ValueError(
            f"{name} holds pickled Python objects, which are never loaded because they can run "
            "code. Save plain arrays of numbers or strings"
        )
    if prod(shape) * max(dtype.itemsize, 1) > n_bytes:
        raise ValueError(f"{name} declares the shape {shape}, more than the file holds")
