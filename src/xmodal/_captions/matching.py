"""Matching the names in a caption file to photos. The order of the rows is never used."""

import os
import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from xmodal._captions.table import counted
from xmodal._tables.names import clean_name

#: A caption's number after its photo's name, as in a.jpg#0 and a.jpg#enc#0.
NUMBERING = r"(?:#[A-Za-z]+)?#\d+"
_NUMBERED_FILE = re.compile(rf"(\.\w+){NUMBERING}$")
#: A stem that is a number, or ends in a long padded one, as COCO_val2014_000000000007 does.
#: IMG_0007 is neither: a table's id 7 may well be its row.
_NUMBER = re.compile(r"(\d+)|.*\D(0\d{7,})")

_Spellings = dict[str, list[str]]


class PhotoNames:
    """Looks up a folder's photos by any name that a caption file may give them.

    `gone` are photos that the folder once had. They keep their names, so that their captions do
    not pass to a namesake.
    """

    def __init__(self, folder: Path, photos: Sequence[str], gone: Iterable[str] = ()) -> None:
        self.folder, self.present = folder, dict.fromkeys(photos)
        self.gone = dict.fromkeys(name for name in gone if name not in self.present)
        self.known = self.gone | self.present

    def within(self, subfolder: str) -> "PhotoNames":
        start = f"{subfolder}/"
        # In sorted order, "0" comes right after "/".
        first, stop = (bisect_left(self._sorted, subfolder + end) for end in "/0")
        inside = [name.removeprefix(start) for name in self._sorted[first:stop]]
        present = [name for name in inside if start + name in self.present]
        return PhotoNames(self.folder / subfolder, present, gone=inside)

    def names_one(self, name: str) -> bool:
        """Whether a name may be a photo's."""
        if name in self.known:
            return True
        keys = _text_key(path := self._inner(name)), _number_key(path)
        return any(key in self._whole or key in self._endings for key in keys)

    def exactly(self, name: str) -> str | None:
        return name if name in self.known else self._clean.get(clean_name(name))

    def match(self, typed: Iterable[str], notes: list[str]) -> dict[str, str]:
        """The photo of each name that has one.

        A name is a path within the folder, in any case and with or without its suffix. Names
        reach into subfolders only in a file that writes most of its names so, and no subfolder.
        """
        names = dict.fromkeys(typed)
        matched = {name: photo for name in names if (photo := self.exactly(name))}
        if not (rest := {name: self._inner(name) for name in names if name not in matched}):
            return matched
        matched |= self._chosen(self._candidates(rest, self._whole, matched))
        rest = {name: path for name, path in rest.items() if name not in matched}
        relative = {name: path for name, path in rest.items() if path == _folded(name)}
        below = self._candidates(relative, self._endings, matched)
        if len(below) > len(matched) and not any("/" in photo for photo in matched.values()):
            return matched | self._chosen(below)
        if below:
            notes.append(
                "Names that only a photo in another folder has were not taken to mean it: "
                f"{counted(f'{name} and {photos[0]}' for name, photos in below.items())}. "
                f"If they do, write each photo's whole path within {self.folder}."
            )
        if matched or not relative:
            return matched
        return self._written_elsewhere(relative, notes)

    def _written_elsewhere(self, paths: dict[str, str], notes: list[str]) -> dict[str, str]:
        """Match names that all start with a folder which does not exist here."""
        shared = posixpath.commonpath([posixpath.dirname(path) for path in paths.values()])
        top = shared.partition("/")[0]
        if not shared or any(_folded(photo).startswith(f"{top}/") for photo in self.known):
            return {}
        inner = {name: path[len(shared) + 1 :] for name, path in paths.items()}
        if found := self.match(inner.values(), notes):
            notes.append(f"The captions' folder {shared} was taken to be {self.folder}.")
        return {name: found[path] for name, path in inner.items() if path in found}

    def _candidates(
        self, paths: dict[str, str], spellings: _Spellings, matched: dict[str, str]
    ) -> dict[str, list[str]]:
        """The photos that each name could mean, leaving out those that another name fits better."""
        found: dict[str, list[str]] = {}
        taken = set(matched.values())
        for key_of in _text_key, _number_key:
            for name, path in paths.items():
                photos = [photo for photo in spellings.get(key_of(path), ()) if photo not in taken]
                if photos:
                    found.setdefault(name, photos)
            taken.update(photo for photos in found.values() for photo in photos)
        return found

    def _chosen(self, candidates: dict[str, list[str]]) -> dict[str, str]:
        matched = {}
        for name, photos in candidates.items():
            present = [photo for photo in photos if photo in self.present]
            if len(present) > 1:
                raise ValueError(
                    f"The captions name {name!r}, which may be {present[0]} or {present[1]}. Give "
                    f"each photo's whole path within {self.folder}."
                )
            matched[name] = (present or photos)[0]
        return matched

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self.known)

    @cached_property
    def _clean(self) -> dict[str, str]:
        return {clean_name(photo): photo for photo in self.known}

    def _inner(self, name: str) -> str:
        """A name in lower case, with any leading part of this folder's own path removed."""
        path = _folded(name)
        if "/" in path and path not in self._whole:
            return next((path[len(top) :] for top in self._tops if path.startswith(top)), path)
        return path

    @cached_property
    def _tops(self) -> list[str]:
        above = _folded(os.path.abspath(self.folder)).split("/")
        return ["/".join([*above[start:], ""]) for start in range(len(above))]

    @cached_property
    def _whole(self) -> _Spellings:
        """Each photo's path within this folder."""
        spellings = defaultdict(list)
        for photo in self.known:
            for spelling in _spellings(_folded(photo)):
                spellings[spelling].append(photo)
        return dict(spellings)

    @cached_property
    def _endings(self) -> _Spellings:
        """Each photo's path, starting from each of the folders in it."""
        spellings = defaultdict(list)
        for photo in self.known:
            path = _folded(photo)
            while path := path.partition("/")[2]:
                for spelling in _spellings(path):
                    spellings[spelling].append(photo)
        return dict(spellings)


def _folded(name: str) -> str:
    return clean_name(name).casefold().lstrip("/")


def _spellings(path: str) -> Iterator[str]:
    yield path
    yield (stem := posixpath.splitext(path)[0])
    if number := _NUMBER.fullmatch(stem):
        yield _number_key(number[1] or number[2])


def _text_key(path: str) -> str:
    return _NUMBERED_FILE.sub(r"\1", path)


def _number_key(path: str) -> str:
    """One key for all spellings of a number, such as 7 and 007. No path can equal it."""
    return "\0" + (path.lstrip("0") if path.isdecimal() else "none")
