"""From the names in a caption file to the photos that they mean."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path


def match_names(
    typed: Iterable[str], photos: Sequence[str], folder: Path, notes: list[str]
) -> dict[str, str]:
    """The photo of each name that has one. Position never counts.

    A name is the path within the folder. Failing that, it is the end of the path of one photo that
    is not named so, in any case and with or without its suffix.
    """
    exact, there = {_clean(photo): photo for photo in photos}, set(photos)
    clean = {name: _clean(name) for name in typed}
    found = {name: name if name in there else exact.get(path) for name, path in clean.items()}
    matched = {name: photo for name, photo in found.items() if photo is not None}
    rest = {name: path.casefold().lstrip("/") for name, path in clean.items() if not found[name]}
    if rest:
        taken = set(matched.values())
        matched |= _by_ending(rest, [photo for photo in photos if photo not in taken], folder)
    if not matched and rest:
        # The file was written elsewhere, with a folder of its own before every name.
        shared = posixpath.commonpath([posixpath.dirname(path) for path in rest.values()])
        within = {name: path[len(shared) + 1 :] for name, path in rest.items()}
        matched = _by_ending(within, photos, folder) if shared else {}
        notes += [f"The captions' folder {shared} was taken to be {folder}."] if matched else []
    return matched


def _clean(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name.strip()).replace("\\", "/"))


def _by_ending(paths: dict[str, str], photos: Sequence[str], folder: Path) -> dict[str, str]:
    depths = {path.count("/") + 1 for path in paths.values()}
    root = os.path.abspath(folder)
    endings: dict[str, dict[str, None]] = defaultdict(dict)
    for photo in photos:
        parts = _clean(f"{root}/{photo}").casefold().lstrip("/").split("/")
        for ending in ("/".join(parts[-depth:]) for depth in depths):
            endings[ending][photo] = endings[posixpath.splitext(ending)[0]][photo] = None
    matched = {}
    for name, path in paths.items():
        match list(endings.get(path, ())):
            case [photo]:
                matched[name] = photo
            case [first, second, *_]:
                raise ValueError(
                    f"The captions name {name!r}, which may be {first} or {second}. Give each "
                    f"photo's whole path within {folder}."
                )
    return matched
