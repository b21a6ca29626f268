"""Reading one source of captions: a table, text files, a split's list or a dict."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from xmodal._captions.columns import CaptionColumns, CaptionEntry
from xmodal._captions.layouts import Landmarks, read_table
from xmodal._captions.matching import PhotoNames
from xmodal._captions.table import counted, several, storable
from xmodal._tables.names import clean_name, part_named
from xmodal._tables.text import read_text

#: Hugging Face's image folders keep one of these beside the photos.
_METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_NUMERAL = re.compile(r"[-+]?\d*\.?\d+(?:e[-+]?\d+)?", re.IGNORECASE)


@dataclass
class CaptionSource:
    """The captions and metadata of one source. `texts` has a key for each photo in it."""

    #: The same in every run: a file's real path, a folder's with "/*.txt", or "dict".
    name: str
    #: True if the source is complete, so that a row which it no longer has was deleted.
    whole: bool = True
    texts: dict[str, list[str]] = field(default_factory=dict)
    metadata: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: The captions of names that are no photo's.
    absent: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class SourceReader:
    """Reads sources for one folder's photos, and keeps notes of all that it leaves out."""

    photos: PhotoNames
    columns: CaptionColumns
    encoding: str | None
    notes: list[str]

    def mapping(self, captions: Mapping[Any, Any]) -> CaptionSource:
        entries = [
            CaptionEntry(_name(name), [_text(caption) for caption in several(value)])
            for name, value in captions.items()
        ]
        matched = self.photos.match((entry.name for entry in entries), self.notes)
        return self._joined(CaptionSource("dict", whole=False), entries, matched)

    def table(self, path: Path, subfolder: str | None = None) -> CaptionSource:
        """Read a table. `subfolder` is where it was found, if the user did not name it."""
        landmarks = Landmarks(self.columns.headings(), self.photos.names_one)
        table = read_table(path, self.encoding, landmarks)
        entries = self.columns.entries(table, path, required=subfolder is None)
        self.notes += table.notes
        matched = self._match([entry.name for entry in entries], path, subfolder)
        return self._joined(CaptionSource(str(path.resolve())), entries, matched)

    def folder(self, place: Path) -> list[CaptionSource]:
        """The metadata files in the photos' folders, or else each photo's own text file."""
        folders = {os.path.dirname(photo) for photo in self.photos.known}
        above = {str(up) for name in folders for up in PurePosixPath(name, "photo").parents}
        sources = []
        for subfolder in sorted(above):
            for path in (place / subfolder / name for name in _METADATA_FILES):
                if os.path.isfile(path):
                    self.notes.append(f"Captions were read from {path}.")
                    sources.append(self.table(path, subfolder))
        return sources or [self._text_files(place)]

    def split_list(self, part: str, path: Path) -> CaptionSource:
        lines = read_text(path, self.encoding).split("\n")
        listed = [line.strip() for line in lines if line.strip()]
        photos = self._match(listed, path, None).values()
        n_present = len({photo for photo in photos if photo in self.photos.present})
        self.notes.append(
            f"{path.name} puts {n_present:,} of its {len(listed):,} photos in {part}."
        )
        return CaptionSource(
            str(path.resolve()),
            texts={photo: [] for photo in photos},
            metadata={photo: {"split": part} for photo in photos},
        )

    def _text_files(self, place: Path) -> CaptionSource:
        entries, boxes = [], []
        for photo in self.photos.known:
            for name in (f"{os.path.splitext(photo)[0]}.txt", f"{photo}.txt"):
                if os.path.isfile(file := os.path.join(place, name)):
                    lines = read_text(Path(file), self.encoding).split("\n")
                    lines = [line for line in lines if line.strip()]
                    if lines and all(map(is_box, lines)):
                        boxes.append(name)
                    else:
                        entries.append(CaptionEntry(photo, lines or [""]))
        if entries:
            self.notes.append(f"Captions were read from {len(entries):,} .txt files in {place}.")
        if boxes:
            self.notes.append(f"Text files of boxes' coordinates, left out: {counted(boxes)}.")
        source = CaptionSource(os.path.join(place.resolve(), "*.txt"))
        return self._joined(source, entries, {entry.name: entry.name for entry in entries})

    def _match(self, names: list[str], path: Path, subfolder: str | None) -> dict[str, str]:
        """Match names to photos. A file in a subfolder refers first to the photos there."""
        found, place, top = subfolder, path.parent.resolve(), self.photos.folder.resolve()
        if subfolder is None:
            subfolder = place.relative_to(top).as_posix() if top in place.parents else "."
        if subfolder == ".":
            return self.photos.match(names, self.notes)
        beside = self.photos.within(subfolder)
        matched = beside.match(names, self.notes)
        if not (matched or found or (beside.known and path.name in _METADATA_FILES)):
            return self.photos.match(names, self.notes)
        matched = {name: f"{subfolder}/{photo}" for name, photo in matched.items()}
        for name in names:
            if "/" in clean_name(name):
                photo = self.photos.exactly(f"{subfolder}/{name}") or self.photos.exactly(name)
                matched |= {name: photo} if photo else {}
        return matched

    def _joined(
        self, source: CaptionSource, entries: list[CaptionEntry], matched: dict[str, str]
    ) -> CaptionSource:
        empty: list[str] = []
        columns: dict[str, dict[str, list[Any]]] = defaultdict(dict)
        for entry in entries:
            if wrong := [each for each in entry.captions if not isinstance(each, str | None)]:
                raise ValueError(
                    f"A caption of {entry.name} is {wrong[0]!r:.40}, which is not text."
                )
            texts = [caption.strip() for caption in entry.captions if caption and caption.strip()]
            if (photo := matched.get(entry.name)) is None:
                source.absent.setdefault(entry.name, []).extend(texts)
                continue
            source.texts.setdefault(photo, []).extend(texts)
            empty += [photo] * (len(entry.captions) - len(texts))
            for column, value in entry.metadata.items():
                columns[column].setdefault(photo, []).append(value)
        for column, values in columns.items():
            self._add_column(source, column, values)
        if empty:
            self.notes.append(f"Empty captions, skipped: {counted(empty)}.")
        return source

    def _add_column(self, source: CaptionSource, column: str, rows: dict[str, list[Any]]) -> None:
        """Store a column as metadata, unless its value varies within half of the photos."""
        if column == "split":
            rows = {photo: [one_split(photo, each, source)] for photo, each in rows.items()}
        values = {photo: _distinct(each) for photo, each in rows.items()}
        varying = [photo for photo, each in values.items() if len(each) > 1]
        if 2 * len(varying) >= len(values) and any(source.texts.values()):
            self.notes.append(
                f"The column {column!r} was left out: it varies within a photo ({varying[0]})."
            )
            return
        for photo, each in values.items():
            source.metadata.setdefault(photo, {})[column] = each if len(each) > 1 else each[0]


def one_split(photo: str, words: list[Any], source: CaptionSource) -> Any:
    """A photo's part of the split. It is an error if its rows name different parts."""
    parts = {part_named(str(word)) or str(word): word for word in words}
    if len(parts) > 1:
        first, second, *_ = parts.values()
        raise ValueError(f"{photo} is in two splits, {first!r} and {second!r} ({source.name}).")
    return words[0]


def _distinct(values: list[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values()) if values[1:] else values


def _name(key: Any) -> str:
    return os.fspath(key) if isinstance(key, os.PathLike) else str(key)


def _text(caption: Any) -> Any:
    """Clean text and NaN. Other values are left alone, and are refused later."""
    return storable(caption) if isinstance(caption, str | float) else caption


def is_box(line: str) -> bool:
    """Whether a line is a bounding box, as YOLO, KITTI and DOTA write them."""
    words = line.replace(",", " ").split()
    n_numbers = sum(bool(_NUMERAL.fullmatch(word)) for word in words)
    return len(words) >= 5 and n_numbers >= len(words) - 1
