"""HDF5 files, whose numeric arrays stay on disk."""

import io
import os
import subprocess
import sys
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._core.extras import import_extra
from xmodal._core.memory import require_memory
from xmodal.datasets._formats.on_disk import OnDisk
from xmodal.datasets._formats.variables import Variable, reading

#: The seconds allowed for starting Python, and again for each million strings.
_PATIENCE = 30.0
_READ_STRINGS = """
import io, sys, h5py, numpy
out = io.BytesIO()
numpy.save(out, h5py.File(sys.argv[1], "r", locking=False)[sys.argv[2]][()].astype(bytes))
sys.stdout.buffer.write(out.getvalue())
"""


def open_hdf5(path: Path | str) -> Any:
    return import_extra("h5py", "files", "Reading HDF5 and MATLAB 7.3 files").File(path, "r")


class Hdf5Array:
    """An HDF5 data set known by its place, so that it can be sent to another process.

    The file is open only during a read, which also makes a fork safe.
    """

    def __init__(self, dataset: Any) -> None:
        self.path, self.name = str(Path(dataset.file.filename).resolve()), dataset.name
        self.shape, self.dtype = dataset.shape, dataset.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        with open_hdf5(self.path) as file:
            dataset = file[self.name]
            if (dataset.shape, dataset.dtype) != (self.shape, self.dtype):
                raise ValueError(f"{self.name} has changed since it was loaded")
            return dataset[key]


def read_whole(dataset: Any) -> Any:
    """The values of a data set, whose declared size may be far above the file's."""
    require_memory(prod(dataset.shape) * max(dataset.dtype.itemsize, 8), dataset.name)
    return dataset[()]


def read_hdf5(path: Path) -> list[Variable]:
    variables = []

    def visit(name: str, item: Any) -> None:
        if hasattr(item, "dtype"):
            variables.append(Variable(os.fsdecode(name), _value(item, path)))

    with reading(path, "HDF5"), open_hdf5(path) as file:
        file.visititems(visit)
        if any("pandas_type" in item.attrs for item in file.values() if item is not None):
            raise ValueError("it is a pandas store, which may hold pickles. Save it as Parquet")
    return variables


def _value(dataset: Any, path: Path) -> Any:
    import h5py

    if not dataset.shape:
        return None
    if dataset.dtype.kind in "biuf":
        return OnDisk(Hdf5Array(dataset), str(path))
    if not h5py.check_string_dtype(dataset.dtype):
        return None
    strings = read_whole(dataset) if dataset.dtype.kind == "S" else _read_apart(dataset, path)
    return np.char.decode(strings, "utf-8")


def _read_apart(dataset: Any, path: Path) -> np.ndarray:
    """Strings of varying length, read by another process: on damaged ones HDF5 loops for ever."""
    require_memory(64 * dataset.size, dataset.name)
    command = [sys.executable, "-P", "-c", _READ_STRINGS, str(path.resolve()), dataset.name]
    try:
        seconds = _PATIENCE * (1 + dataset.size / 1e6)
        done = subprocess.run(command, capture_output=True, timeout=seconds, check=True)
    except subprocess.SubprocessError as error:
        raise ValueError(f"the strings of {dataset.name} are damaged") from error
    return np.load(io.BytesIO(done.stdout), allow_pickle=False)
