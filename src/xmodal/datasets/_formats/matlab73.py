"""MATLAB 7.3 files: HDF5, with the axes of every array in reverse order."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.matrices import checked_sparse
from xmodal._core.on_disk import IN_MEMORY, OnDisk
from xmodal.datasets._formats.arrays import Unreadable
from xmodal.datasets._formats.hdf5 import Hdf5Array, open_hdf5, read_whole


def read_version73(path: Path) -> dict[str, Any]:
    with open_hdf5(path) as file:
        return _Reader(file, path).members(file)


class _Reader:
    def __init__(self, file: Any, path: Path) -> None:
        self.file, self.path = file, path
        self.seen: dict[Any, Any] = {}

    def members(self, group: Any) -> dict[str, Any]:
        return {name: self.value(group[name]) for name in group if not name.startswith("#")}

    def value(self, item: Any) -> Any:
        """Each object is read once, however many references lead to it, even from within it."""
        if item.id not in self.seen:
            self.seen[item.id] = None
            self.seen[item.id] = self._array(item) if hasattr(item, "dtype") else self._group(item)
        return self.seen[item.id]

    def _group(self, group: Any) -> Any:
        if "MATLAB_sparse" not in group.attrs:
            return self.members(group)
        starts = read_whole(group["jc"]).ravel().astype(np.int64)
        values, rows = (
            read_whole(group[name]).ravel() if name in group else np.zeros(0)
            for name in ("data", "ir")
        )
        if values.dtype.kind not in "biuf":
            return None
        shape = (int(group.attrs["MATLAB_sparse"]), len(starts) - 1)
        return checked_sparse(sparse.csc_array((values, rows.astype(np.int64), starts), shape))

    def _array(self, dataset: Any) -> Any:
        if dataset.attrs.get("MATLAB_empty"):
            return np.zeros((0, 0))
        if dataset.dtype == object:
            return [self.value(self.file[link]) for link in read_whole(dataset).ravel()]
        if "MATLAB_object_decode" in dataset.attrs:
            return Unreadable.of_class(
                np.asarray(dataset.attrs.get("MATLAB_class", ""), str).item()
            )
        if dataset.dtype.kind not in "biuf":
            return None
        if dataset.attrs.get("MATLAB_class") in (b"char", "char"):
            lines = np.atleast_2d(read_whole(dataset).T).astype("<u2")
            return np.array(
                [line.tobytes().decode("utf-16-le", "replace").rstrip(" \0") for line in lines]
            )
        if dataset.nbytes > IN_MEMORY:
            return OnDisk(Hdf5Array(dataset), str(self.path), turned=True)
        return np.asarray(dataset[()]).T
