"""Zarr arrays and groups, of format 2 or 3, whose numeric arrays stay on disk."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._core.extras import import_extra
from xmodal._core.memory import require_memory
from xmodal._core.on_disk import OnDisk
from xmodal._core.reading import reading
from xmodal.datasets._formats.arrays import READ_AS_IT_IS, Array, visible

_METADATA = ("zarr.json", ".zarray", ".zgroup")
#: Groups nested deeper than this are not searched.
_DEPTH = 6
#: How many values show what the stored chunks are like; and the least chance that is plausible.
_SAMPLE, _CHANCE = 1 << 20, 0.05


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / name).is_file() for name in _METADATA)


def read_zarr(path: Path, complete: bool) -> list[Array]:
    zarr = import_extra("zarr", "files", "Reading Zarr")
    found = []
    with reading(path, "Zarr"):
        for folder in _arrays(path, _DEPTH):
            if (folder / "zarr.json").is_file() and zarr.__version__.startswith("2."):
                raise ValueError(
                    f"it has format 3, which needs zarr 3 or later, not {zarr.__version__}"
                )
            array = zarr.open_array(str(folder.resolve()), mode="r")
            name = "/".join(folder.relative_to(path).parts)
            value = _value(array, folder)
            problem = _lost_chunks(array, value, folder) if complete and value is not None else None
            found.append(Array(name, value, problem=problem))
    return found


def _value(array: Any, folder: Path) -> Any:
    if not array.shape or array.dtype.names:
        return None
    if array.dtype.kind in "biuf":
        return OnDisk(array, str(folder))
    values = OnDisk(array, str(folder))[:] if array.dtype.kind == "S" else array[:].tolist()
    return values if array.dtype.kind == "S" else np.array(values, dtype=str)


def _lost_chunks(array: Any, value: Any, folder: Path) -> str | None:
    """Zarr may leave out a chunk that holds only the fill value, so a lost one looks the same."""
    sides = getattr(array, "shards", None) or array.chunks
    grid = -(-np.array(array.shape) // sides)
    require_memory(np.prod(grid, dtype=float), "Its list of chunks")
    stored = np.zeros(grid, bool)
    for file in filter(Path.is_file, folder.rglob("*")):
        if re.fullmatch(r"(c[./])?\d+([./]\d+)*", key := file.relative_to(folder).as_posix()):
            with suppress(IndexError):  # a chunk left over from a larger array
                stored[tuple(map(int, re.findall(r"\d+", key)))] = True
    if stored.all() or (stored.any() and _may_be_fill(value, stored, sides, array.fill_value)):
        return None
    return (
        f"{folder} lacks {(~stored).sum():,} of its {stored.size:,} chunks, and the others do not "
        f"suggest that they held only {array.fill_value}. {READ_AS_IT_IS}"
    )


def _may_be_fill(value: Any, stored: np.ndarray, sides: tuple[int, ...], fill: Any) -> bool:
    """Whether the missing chunks could hold only the fill value, judging by the others."""
    bands = stored.reshape(len(stored), -1).any(axis=1)
    rows = np.flatnonzero(np.repeat(bands, sides[0])[: len(value)])
    sample = value[rows[: max(_SAMPLE // prod(value.shape[1:]), 1)]]
    share = np.mean((sample == fill) | (sample != sample))
    largest = np.minimum(sides, value.shape - np.argwhere(~stored) * sides).prod(axis=1).max()
    if share**largest * stored.size > _CHANCE or (
        bands.all() and share > 0.5 + (~stored).mean() / 2
    ):
        return True
    if prod(value.shape[1:]) > 1:
        return False
    values = np.ravel(value[:])
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    runs, is_fill = np.diff(starts, append=len(values)), values[starts] == fill
    if len(np.unique(values)) < len(runs) or not is_fill.any() or is_fill[1:-1].any():
        return False
    return len(runs) == 2 or runs[is_fill].max() <= 4 * runs[~is_fill].max(initial=0)


def _arrays(folder: Path, depth: int) -> Iterator[Path]:
    """The arrays' folders. Pickle codecs are refused here, before Zarr can run them."""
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
