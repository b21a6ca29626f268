"""From the paths given to `xmodal encode` to the input of each shard."""

import glob
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from xmodal._captions.captions import Captions
from xmodal._captions.table import counted
from xmodal._core.pictures import is_picture
from xmodal.encoders._folder import columns_of
from xmodal.encoders._photos import Photos, digest_of, file_stamp
from xmodal.encoders._tars import SUFFIXES, TarInput, TarOptions

_PART_IN_NAME = re.compile(r"(?<![a-z])(train|test|val|valid|validation|dev)(?![a-z])")


@dataclass(frozen=True)
class FolderInput:
    """Some of a folder's photos."""

    folder: Path
    names: list[str]
    captions: list[list[str]]
    columns: dict[str, np.ndarray]

    @property
    def name(self) -> str:
        return self.names[0]

    def stamp(self, thorough: bool = True) -> str:
        files = [file_stamp(self.folder / name, thorough) for name in self.names]
        columns = {name: values.tolist() for name, values in self.columns.items()}
        return digest_of(self.names, self.captions, columns, files)

    def opened(self) -> AbstractContextManager[Photos]:
        paths = [self.folder / name for name in self.names]
        return nullcontext(Photos(self.names, self.captions, self.columns, paths.__getitem__))


def folder_inputs(
    folder: Path, names: list[str], captions: Captions, size: int
) -> list[FolderInput]:
    """Runs of about `size` photos.

    A photo's name decides whether a run ends with it, so a new photo leaves the other runs alone.
    """
    columns = columns_of([captions.metadata.get(name, {}) for name in names])
    inputs, start = [], 0
    for stop, name in enumerate(names, 1):
        if int(digest_of(name), 16) % size == 0 or stop in (start + 4 * size, len(names)):
            texts = [captions.texts.get(photo, []) for photo in names[start:stop]]
            own = {key: values[start:stop] for key, values in columns.items()}
            inputs.append(FolderInput(folder.absolute(), names[start:stop], texts, own))
            start = stop
    return inputs


def expanded(typed: Sequence[str]) -> list[Path]:
    """Each path, or what its pattern matches if the shell has not expanded it."""
    paths: list[Path] = []
    for path in typed:
        if not (found := [path] if os.path.exists(path) else glob.glob(path, recursive=True)):
            raise FileNotFoundError(f"{path} does not exist.")
        paths += map(Path, found)
    return paths


def tar_inputs(paths: list[Path], options: TarOptions) -> list[TarInput]:
    """The tar files that the paths are or hold, in order. None for one folder with photos in it."""
    if len(paths) == 1 and paths[0].is_dir():
        tars, n_photos = [], 0
        for file in _files_in(paths[0]):
            tars += [file] * _is_tar(file)
            n_photos += is_picture(file)
        if tars and n_photos:
            warnings.warn(
                f"{paths[0]} has photos, so its tar files are not read: {counted(tars)}. To read "
                f"those instead, give '{Path(tars[0]).with_name('*.tar*')}'.",
                stacklevel=2,
            )
        if n_photos or not tars:
            return []
    else:
        tars = _named_tars(paths)
    # Links are not resolved: in the Hugging Face cache, they lead to files named by their hash.
    root = os.path.commonpath([os.path.abspath(p if p.is_dir() else p.parent) for p in paths])
    files: dict[str, Path] = {}
    for path in map(Path, dict.fromkeys(map(os.path.abspath, tars))):
        name = re.sub(r"(?i)\.(tar(\.\w+)?|tgz)$", "", path.relative_to(root).as_posix())
        if name in files:
            raise ValueError(f"{files[name]} and {path.name} have one name. Give only one.")
        files[name] = path
    parts = {name: ["", *_PART_IN_NAME.findall(name.lower())][-1] for name in files}
    if not all(parts.values()):  # train.tar beside bus.tar is no split
        parts = dict.fromkeys(files, "")
    names = sorted(files, key=_in_number_order)
    return [TarInput(name, files[name], parts[name], options) for name in names]


def _named_tars(paths: list[Path]) -> list[str]:
    tars: list[str] = []
    for path in paths:
        found = list(filter(_is_tar, _files_in(path) if path.is_dir() else [str(path)]))
        # A pattern such as data/* also matches the files that img2dataset puts beside its tars.
        is_beside = len(paths) > 1 and path.name.endswith((".parquet", "_stats.json"))
        if not (found or is_beside):
            what = "holds no tar files" if path.is_dir() else "is not a tar file"
            raise ValueError(f"{path} {what}. Give one folder of photos, or tar files.")
        tars += found
    if not tars:
        raise ValueError(f"{paths[0]} is not a tar file. Give one folder of photos, or tar files.")
    return tars


def _files_in(folder: Path) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        if Path(error.filename).name != "lost+found":
            raise OSError(f"The folder {error.filename} cannot be read: {error.strerror}.")

    for place, subfolders, files in os.walk(folder, onerror=refuse):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        yield from (os.path.join(place, name) for name in files if not name.startswith("."))


def _is_tar(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _in_number_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name), name
