"""Zarr arrays and groups, of format 2 or 3, whose numeric arrays stay on disk."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._core.extras import import_extra
from xmodal.datasets._formats.on_disk import OnDisk
from xmodal.datasets._formats.variables import Variable, reading

_METADATA = ("zarr.json", ".zarray", ".zgroup")
#: Groups nested deeper than this are not searched.
_DEPTH = 6


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / name).is_file() for name in _METADATA)


def read_zarr(path: Path) -> list[Variable]:
    zarr = import_extra("zarr", "files", "Reading Zarr")
    variables = []
    with reading(path, "Zarr"):
        for folder in _arrays(path, _DEPTH):
            array = zarr.open_array(str(folder.resolve()), mode="r")
            value: Any = OnDisk(array, str(folder)) if array.shape else None
            if value is not None and array.dtype.kind not in "biuf":
                value = np.array(value[:].tolist(), dtype=str)
            variables.append(Variable("/".join(folder.relative_to(path).parts), value))
    return variables


def _arrays(folder: Path, depth: int) -> Iterator[Path]:
    """The folders of the arrays. Their codecs are looked at before Zarr is given the chance."""
    is_array = (folder / ".zarray").is_file()
    for file in (folder / name for name in _METADATA):
        if file.is_file():
            metadata = json.loads(file.read_bytes())
            metadata.pop("attributes", None)
            is_array |= metadata.get("node_type") == "array"
            if is_array and "pickle" in json.dumps(metadata).lower():
                raise ValueError(f"{folder.name} holds pickles, which are never loaded")
    if is_array:
        yield folder
    elif depth:
        for child in sorted(filter(is_zarr, folder.iterdir())):
            yield from _arrays(child, depth - 1)
