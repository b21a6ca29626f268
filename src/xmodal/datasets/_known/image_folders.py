"""Folders of paired images, such as CUFS's photos and sketches, as grey pixels."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from xmodal._core.pictures import SUFFIXES
from xmodal._tables.names import part_named
from xmodal.datasets._formats.arrays import Array, listing, visible
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._formats.images import read_pixels
from xmodal.datasets._known.cufs import PAIRING_KEYS, official_split
from xmodal.datasets._names import split_name
from xmodal.datasets._request import ReadRequest

_SINGULAR = {"photos": "photo", "sketches": "sketch"}
Key = Callable[[Path], str]


def read_image_folders(contents: Contents, request: ReadRequest, notes: list[str]) -> bool:
    """Add an array for each subfolder of images, its rows paired with the others' by file name."""
    arrays = []
    for part, folders in _image_folders(contents.path, request).items():
        first = next(iter(folders.values()))
        for title, files in folders.items():
            name = files[0].parent.relative_to(contents.path).as_posix()
            files = _paired(first, files)
            paths = np.array([str(file.absolute()) for file in files])
            arrays.append(
                Array(
                    f"{part}/{_SINGULAR.get(title.lower(), title)}",
                    read_pixels(files),
                    f"{name}/",
                    images=paths,
                    also=(name, title),
                )
            )
        arrays.append(Array(f"{part}/id", np.array([f.stem for f in first]), "the file names"))
    if arrays:
        contents.files[""] = arrays + official_split(arrays)
        notes.append("images are paired by name and read as grey pixels, row by row")
    return bool(arrays)


def _image_folders(folder: Path, request: ReadRequest) -> dict[str, dict[str, list[Path]]]:
    """The files of each part's views, whose folders may stand above or below the parts'."""
    wanted = set(request.view_sources)
    subfolders = [path for path in visible(folder) if path.is_dir()]
    for outer in list(subfolders):
        inner = filter(Path.is_dir, visible(outer))
        subfolders += [path for path in inner if part_named(outer.name) or part_named(path.name)]
    by_part: dict[str, dict[str, list[Path]]] = defaultdict(dict)
    for path in subfolders:
        name = path.relative_to(folder).as_posix()
        stem, part = split_name(name)
        title = _SINGULAR.get(stem.lower(), stem)
        files = [file for file in visible(path) if file.suffix.lower() in SUFFIXES]
        names = {name, stem, title, f"{part or 'all'}/{title}"}
        if stem and files and (not wanted or names & wanted):
            by_part[part or "all"][stem] = files
    return by_part


def _paired(first: list[Path], files: list[Path]) -> list[Path]:
    """`files` in the order of their partners in `first`."""
    if files is first:
        return files
    for key in (*PAIRING_KEYS, _without_affixes([first, files])):
        ours, theirs = [key(file) for file in files], [key(file) for file in first]
        if sorted(ours) == sorted(set(theirs)) and len(files) == len(first):
            partners = dict(zip(ours, files, strict=True))
            return [partners[name] for name in theirs]
    counts = [Counter(map(PAIRING_KEYS[-1], side)) for side in (first, files)]
    odd = [f for f in first + files if any(count[PAIRING_KEYS[-1](f)] != 1 for count in counts)]
    names = listing((f"{file.parent.name}/{file.name}" for file in odd), 4)
    raise ValueError(f"These images do not have exactly one partner of the same name: {names}.")


def _without_affixes(sides: list[list[Path]]) -> Key:
    """A key without the words that all of a folder's names share, as in photo_01, 01_sketch."""
    words = {file: re.findall(r"[^\W\d_]+|\d+", file.stem.lower()) for s in sides for file in s}
    common = {
        side[0].parent: set.intersection(*({w for w in words[f] if w.isalpha()} for f in side))
        for side in sides
    }
    return lambda file: "-".join(word for word in words[file] if word not in common[file.parent])
