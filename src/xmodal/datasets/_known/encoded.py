"""The folder of shards that `xmodal encode` writes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._core.feature_folder import Manifest, Shard, shard_file
from xmodal._core.on_disk import OnDisk, Stacked, take_rows
from xmodal._core.reading import reading
from xmodal.datasets._formats.arrays import Array
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._formats.numpy import InFile
from xmodal.datasets._infer.label_text import infer_label_text
from xmodal.datasets._request import ReadRequest


def read_encoded(
    contents: Contents, request: ReadRequest, notes: list[str]
) -> dict[str, Any] | None:
    if (shards := _shards(folder := contents.path)) is None:
        return None
    n_photos, n_captions, n_captioned = (
        sum(getattr(shard, name) for shard in shards)
        for name in ("n_photos", "n_captions", "n_captioned")
    )
    arrays = _photo_arrays(folder, shards)
    part: dict[str, Any] = {"views": {"image": "image"}}
    if n_captions:
        if n_captions > n_captioned or (request.partial and n_captioned < n_photos):
            arrays.append(Array("owner", _owners(folder, shards), "owner"))
            part["views"]["text"] = {"source": "text", "per": "pair"}
            part["owner"] = {"source": "owner", "counts_from": 0}
        else:
            part["views"]["text"] = "text"
            if n_captioned < n_photos:
                rows = _owners(folder, shards)
                arrays = [replace(array, value=take_rows(array.value, rows)) for array in arrays]
                lone = f"{n_photos - n_captioned:,} of the {n_photos:,} items"
                notes.append(f"left out: {lone}, which have no pair")
        arrays.append(Array("text", _matrix(folder, shards, "text"), "text"))
    if request.atoms():  # inference knows by this name that owners count from 0
        arrays.append(Array("encoder", np.array(""), "encoder"))
    contents.files, contents.dialects = {"": arrays}, {}

    named = {array.name: array for array in arrays}
    layout: dict[str, Any] = {"parts": {"all": part}}
    if request.ids is not False:
        part["ids"] = "name"
    if "part" in named:
        part["split"] = {"all": "part"}
    if "label" in named and request.labels is not False:
        part["labels"] = "label"
        if "label_text" not in request.layout and (text := infer_label_text([named["label"]])):
            layout["label_text"] = text
    return layout


def encoded_matrix(folder: Path, view: str | None) -> tuple[OnDisk, OnDisk | None] | None:
    """All the rows of one view, and the photos' names. None if this is no such folder."""
    if (shards := _shards(folder)) is None:
        return None
    views = ["image", "text"] if any(shard.n_captions for shard in shards) else ["image"]
    if view not in views and (view or len(views) > 1):
        raise ValueError(f"Name the variable to read, among {', '.join(views)}.")
    names = None if view == "text" else _names(folder, shards)
    return _matrix(folder, shards, view or "image"), names


def _shards(folder: Path) -> list[Shard] | None:
    """Those that have photos."""
    if (manifest := Manifest.read(folder)) is None:
        return None
    advice = "Run the same 'xmodal encode' again: it keeps what is done."
    if not manifest.shards:
        raise ValueError(f"The encoding of {folder} is not finished. {advice}")
    for file in filter(None, (shard.lost_file(folder) for shard in manifest.shards)):
        raise ValueError(f"{file} is missing or truncated. {advice}")
    return [shard for shard in manifest.shards if shard.n_photos]


def _photo_arrays(folder: Path, shards: list[Shard]) -> list[Array]:
    """The arrays with a row for each photo. Photos that are all in one part have no split."""
    arrays = [
        Array("image", _matrix(folder, shards, "image"), "image"),
        Array("name", _names(folder, shards), "name"),
    ]
    wanted = {
        "part": len({part for shard in shards for part in shard.parts}) > 1,
        "label": any(shard.has_labels for shard in shards),
    }
    for name in (name for name in wanted if wanted[name]):
        values = np.concatenate([_items(folder, shard, name) for shard in shards])
        arrays.append(Array(name, values, name))
    return arrays


def _matrix(folder: Path, shards: list[Shard], kind: str) -> OnDisk:
    root, dtype = folder.resolve(), np.dtype("<f4")
    pieces = [
        InFile(shard_file(root, s.digest, kind), None, (s.n_rows(kind), s.widths[kind]), dtype)
        for s in shards
        if s.n_rows(kind)
    ]
    return OnDisk(Stacked(pieces), str(folder))


def _names(folder: Path, shards: list[Shard]) -> OnDisk:
    root = folder.resolve()
    return OnDisk(Stacked([_Names(root, shard) for shard in shards]), str(folder))


@dataclass(frozen=True)
class _Names:
    """A shard's names, which are read when they are indexed."""

    folder: Path
    shard: Shard

    @property
    def shape(self) -> tuple[int]:
        return (self.shard.n_photos,)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"U{self.shard.widths['name']}")

    def __getitem__(self, rows: slice) -> np.ndarray:
        return _items(self.folder, self.shard, "name")[rows]


def _owners(folder: Path, shards: list[Shard]) -> np.ndarray:
    starts = np.cumsum([0, *(shard.n_photos for shard in shards)], dtype=np.int64)
    pairs = zip(shards, starts, strict=False)
    return np.concatenate([_items(folder, shard, "owner") + start for shard, start in pairs])


def _items(folder: Path, shard: Shard, name: str) -> np.ndarray:
    """One of a shard's arrays. A shard that has no parts or labels has "" for each photo."""
    path = shard_file(folder, shard.digest, "items")
    with reading(path, "a NumPy archive"), np.load(path, allow_pickle=False) as items:
        return items[name] if name in items else np.full(shard.n_photos, "")
