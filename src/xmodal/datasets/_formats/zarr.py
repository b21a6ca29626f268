"""Zarr arrays and groups, of format 2 or 3, whose numeric arrays stay on disk."""

import json
import os
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._core.extras import import_extra
from xmodal.datasets._formats.on_disk import OnDisk
from xmodal.datasets._formats.variables import Variable, reading, visible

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
            if (folder / "zarr.json").is_file() and zarr.__version__.startswith("2."):
                raise ValueError(
                    f"it has format 3, which needs zarr 3 or later, not {zarr.__version__}"
                )
            array = zarr.open_array(str(folder.resolve()), mode="r")
            name = "/".join(folder.relative_to(path).parts)
            variables.append(Variable(name, _value(array, folder), doubt=_gaps(array, folder)))
    return variables


def _value(array: Any, folder: Path) -> Any:
    if not array.shape or array.dtype.names:
        return None
    if array.dtype.kind in "biuf":
        return OnDisk(array, str(folder))
    values = OnDisk(array, str(folder))[:] if array.dtype.kind == "S" else array[:].tolist()
    return values if array.dtype.kind == "S" else np.array(values, dtype=str)


def _gaps(array: Any, folder: Path) -> str | None:
    """Zarr may leave out a chunk that holds only the fill value, so a lost one looks the same."""
    sides = zip(array.shape, getattr(array, "shards", None) or array.chunks, strict=True)
    expected = prod(-(-length // chunk) for length, chunk in sides)
    found = sum(name[0] in "c0123456789" for _, _, names in os.walk(folder) for name in names)
    if len(array.shape) < 2 or found >= expected:
        return None
    return (
        f"{folder} lacks {expected - found:,} of its {expected:,} chunks, which read as "
        f"{array.fill_value}. That is right only if they held nothing else."
    )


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
        for child in filter(Path.is_dir, visible(folder)):
            yield from _arrays(child, depth - 1)
