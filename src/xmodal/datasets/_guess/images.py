"""Folders of paired images, such as CUFS's photos and sketches, as grey pixels."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from xmodal._core.pictures import SUFFIXES
from xmodal.datasets._formats.images import read_pixels
from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Variable, listing, visible
from xmodal.datasets._guess.names import part_named, split_name

_SINGULAR = {"photos": "photo", "sketches": "sketch"}
Key = Callable[[Path], str]


def read_image_folders(
    folder: Path, request: Request, keys: Sequence[Key], notes: list[str]
) -> list[Variable]:
    """A variable for each subfolder of images, its rows paired with the others' by file name."""
    variables = []
    for part, folders in _image_folders(folder, request).items():
        first = next(iter(folders.values()))
        ids = Variable(f"{part}/id", np.array([f.stem for f in first]), "the file names", "ids")
        ids.keys = [ids]
        for name, files in folders.items():
            files, stem = _paired(first, files, keys), split_name(name)[0]
            title = f"{part}/{_SINGULAR.get(stem.lower(), stem)}"
            view = Variable(title, read_pixels(files), f"{name}/", "view", [name, stem])
            view.keys = ids.keys
            view.images = np.array([str(file.absolute()) for file in files])
            variables.append(view)
        variables.append(ids)
        notes.append("images are paired by name and read as grey pixels, row by row")
    return variables


def _image_folders(folder: Path, request: Request) -> dict[str, dict[str, list[Path]]]:
    """The files of each part's folders, which may stand above or below the views'."""
    subfolders = [path for path in visible(folder) if path.is_dir()]
    for outer in list(subfolders):
        inner = filter(Path.is_dir, visible(outer))
        subfolders += [path for path in inner if part_named(outer.name) or part_named(path.name)]
    by_part: dict[str, dict[str, list[Path]]] = defaultdict(dict)
    for path in subfolders:
        name = path.relative_to(folder).as_posix()
        stem, part = split_name(name)
        asked = {name, stem, _SINGULAR.get(stem.lower())} & set(request.atoms("views"))
        files = [file for file in visible(path) if file.suffix.lower() in SUFFIXES]
        if stem and files and (asked or not request.views):
            by_part[part or "all"][name] = files
    return by_part


def _paired(first: list[Path], files: list[Path], keys: Sequence[Key]) -> list[Path]:
    """`files` in the order of their partners in `first`."""
    if files is first:
        return files
    for key in (*keys, _without_affixes([first, files])):
        ours, theirs = [key(file) for file in files], [key(file) for file in first]
        if sorted(ours) == sorted(set(theirs)) and len(files) == len(first):
            partners = dict(zip(ours, files, strict=True))
            return [partners[name] for name in theirs]
    counts = [Counter(map(keys[-1], side)) for side in (first, files)]
    odd = [f for f in first + files if any(count[keys[-1](f)] != 1 for count in counts)]
    names = listing((f"{file.parent.name}/{file.name}" for file in odd), 4)
    raise ValueError(f"These images do not have exactly one partner of the same name: {names}.")


def _without_affixes(sides: list[list[Path]]) -> Key:
    """The key that drops the words which all of a folder's names have: photo_01 and 01_sketch."""
    words = {file: re.findall(r"[^\W\d_]+|\d+", file.stem.lower()) for s in sides for file in s}
    common = {
        side[0].parent: set.intersection(*({w for w in words[f] if w.isalpha()} for f in side))
        for side in sides
    }
    return lambda file: "-".join(word for word in words[file] if word not in common[file.parent])
