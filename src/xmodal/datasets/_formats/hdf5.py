"""HDF5 files, whose numeric arrays stay on disk."""

import io
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from math import prod
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._core.extras import import_extra
from xmodal._core.memory import require_memory
from xmodal._core.on_disk import OnDisk
from xmodal._core.reading import reading
from xmodal.datasets._formats.arrays import READ_AS_IT_IS, Array

#: The seconds allowed for starting Python, and again for each million strings.
_PATIENCE = 30.0
#: Links can make a small file hold endless names.
_MOST_NAMES = 200_000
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
        self.shape, self.dtype, self.chunks = dataset.shape, dataset.dtype, dataset.chunks

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with open_hdf5(self.path) as file:
            dataset = file[self.name]
            if (dataset.shape, dataset.dtype) != (self.shape, self.dtype):
                raise ValueError(f"{self.name} has changed since it was loaded")
            yield dataset


def read_whole(dataset: Any) -> Any:
    """The values of a data set, whose declared size may be far above the file's."""
    require_memory(prod(dataset.shape) * max(dataset.dtype.itemsize, 8), dataset.name)
    return dataset[()]


def read_hdf5(path: Path, complete: bool) -> list[Array]:
    with reading(path, "HDF5"), open_hdf5(path) as file:
        if any("pandas_type" in item.attrs for item in file.values() if item is not None):
            raise ValueError("it is a pandas store, which may hold pickles. Save it as Parquet")
        found = list(islice(_members(file, "", (file.id,), False), _MOST_NAMES + 1))
        if len(found) > _MOST_NAMES:
            raise ValueError(f"it has more than {_MOST_NAMES:,} members")
    # An array is first known by its own name, then by those of its links.
    arrays = [array for _, array in sorted(found, key=itemgetter(0)) if array]
    return [
        replace(a, problem=None) if not complete and READ_AS_IT_IS in str(a.problem) else a
        for a in arrays
    ]


def _members(group: Any, prefix: str, above: tuple, linked: bool) -> Iterator[tuple[bool, Any]]:
    """Every name below a group, and whether a link leads to it. `visititems` passes over links."""
    import h5py

    for key in sorted(group, key=os.fsencode):
        name, link = prefix + os.fsdecode(key), group.get(key, getlink=True)
        is_link = linked or not isinstance(link, h5py.HardLink)
        item = group.get(key) if is_link else group[key]
        if item is None:
            target = ":".join(
                getattr(link, part) for part in ("filename", "path") if hasattr(link, part)
            )
            problem = f"{name} is a link to {target}, which is missing."
            yield True, Array(name, None, problem=problem)
        elif isinstance(item, h5py.Dataset):
            yield is_link, _array(name, item)
        elif isinstance(item, h5py.Group) and item.id not in above:
            yield is_link, None
            yield from _members(item, f"{name}/", (*above, item.id), is_link)


def _array(name: str, dataset: Any) -> Array:
    import h5py

    path, problem = Path(dataset.file.filename), None
    value = _value(dataset, path)
    is_allocated = dataset.id.get_space_status() == h5py.h5d.SPACE_STATUS_ALLOCATED
    if dataset.dtype.names:
        problem = f"{name} is a table of records: save each field as a data set."
    elif not dataset.shape or not dataset.size:
        pass
    elif value is None:
        problem = f"{name} holds neither real numbers in equal rows nor strings."
    elif dataset.is_virtual:
        problem = _missing_source(name, dataset, path)
    elif not is_allocated and _is_unfinished(dataset):
        problem = f"Parts of {name} in {path} were never written. {READ_AS_IT_IS}"
    stored = path.resolve(), h5py.h5g.get_objinfo(dataset.id).objno
    return Array(name, value, problem=problem, stored=stored)


def _is_unfinished(dataset: Any) -> bool:
    if not dataset.chunks:
        return not dataset.external
    sides = zip(dataset.shape, dataset.chunks, strict=True)
    return bool(dataset.id.get_num_chunks() < prod(-(-length // chunk) for length, chunk in sides))


def _missing_source(name: str, dataset: Any, path: Path) -> str | None:
    """Check a virtual data set's sources, since HDF5 silently fills in missing ones."""
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(path.parent))
    folders = [*filter(None, prefixes.split(os.pathsep)), str(path.parent), "."]
    for file, member in sorted({(s.file_name, s.dset_name) for s in dataset.virtual_sources()}):
        places = [Path(folder, end) for end in (file, Path(file).name) for folder in folders]
        found = path if file == "." else next(filter(Path.is_file, places), None)
        if "%b" in file + member:  # a pattern, with as many files as there are
            continue
        if found:
            with open_hdf5(found) as source:
                if source.get(member) is not None:
                    continue
        return f"{name} is a virtual data set, and its source {file}:{member} is missing."
    return None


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
