"""NumPy's .npy and .npz files, and SciPy's sparse .npz."""

import zipfile
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from scipy import sparse

from xmodal._core.matrices import checked_sparse
from xmodal._core.memory import require_memory
from xmodal.datasets._formats.variables import Variable, reading


def read_npy(path: Path) -> list[Variable]:
    with reading(path, "a NumPy array"):
        with path.open("rb") as file:
            _check_header(file, path.stat().st_size, "it")
        value = np.load(path, mmap_mode="r", allow_pickle=False)
    return [Variable("", value)]


def read_npz(path: Path) -> list[Variable]:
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
            return [Variable("", checked_sparse(sparse.load_npz(path)))]
        others = [name for name in archive.namelist() if not name.endswith((".npy", "/"))]
    return [Variable(name, arrays.get(name)) for name in [*arrays, *others]]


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
