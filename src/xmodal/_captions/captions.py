"""Captions and metadata, joined to photos by name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from xmodal._captions.layouts import CaptionTable, plain, read_table, read_text
from xmodal._captions.matching import match_names
from xmodal._core.files import PathLike
from xmodal._core.pictures import is_picture, list_pictures

_IMAGE = (
    *("image", "filename", "imagename", "imagefile", "imagepath", "filepath", "file", "path"),
    *("photo", "picture", "img", "imageid", "photoid", "id", "name"),
)
_CAPTION = (
    *("caption", "captions", "text", "comment", "description", "sentence", "sentences"),
    *("alttext", "tags", "keywords"),
)
_SPLIT = ("split", "part", "set", "subset")
#: Columns that describe a photo, and are never taken for its caption unasked.
_NOT_CAPTIONS = ("label", "labels", "class", "category", *_SPLIT)
#: Hugging Face's image folders keep one of these beside the photos.
_METADATA_FILES = ("metadata.csv", "metadata.jsonl")


@dataclass
class Captions:
    """What `read_captions` found. A photo's split, if it has one, is its metadata "split"."""

    texts: dict[str, list[str]] = field(default_factory=dict)
    metadata: dict[str, dict[str, Any]] = field(default_factory=dict)
    absent: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass
class _Entry:
    """A row of any layout."""

    name: str
    captions: list[Any]
    metadata: dict[str, Any] = field(default_factory=dict)


def read_captions(
    source: PathLike | Mapping[str, Any] | None,
    folder: PathLike,
    *,
    image_column: str | None = None,
    caption_column: str | Sequence[str] | Literal[False] | None = None,
    encoding: str | None = None,
    splits: Mapping[str, PathLike] | None = None,
    _photos: Sequence[str] | None = None,
) -> Captions:
    """Read the captions or tags of a folder's photos, and pair them by file name.

    Parameters
    ----------
    source : path, dict or None
        A table, JSON or text file; a folder with x.txt for each x.jpg; or a dict from file name to
        one caption or several. None looks among the photos for metadata.csv, metadata.jsonl or
        such .txt files.
    folder : path
        The photos.
    image_column, caption_column : str, optional
        Where the names and captions are, if the headings don't tell. `caption_column` may be a
        list, or False for a table of metadata alone.
    encoding : str, optional
        The files' text encoding, if not UTF-8.
    splits : dict, optional
        From a part, such as "train", to a file that lists its photos, one a line.

    Returns
    -------
    Captions
        `texts` and `metadata` go from a photo's path within the folder to its captions and its
        other columns. `absent` has the captions of names that are no photo's, and `notes` says what
        was left out.
    """
    folder, result = Path(folder), Captions()
    photos = list_pictures(folder) if _photos is None else _photos
    reader = _Reader(image_column, caption_column, encoding, result.notes)
    if isinstance(source, Mapping):
        entries = [_Entry(os.fspath(name), _several(value)) for name, value in source.items()]
    elif source is None or Path(source).is_dir():
        entries = reader.folder(Path(source or folder), photos)
    else:
        entries = reader.file(Path(source))
        _prefer_neighbours(entries, Path(source), folder, photos)
        splits = splits or _flickr8k_lists(Path(source))
    matched = match_names((entry.name for entry in entries), photos, folder, result.notes)
    if source is not None and photos and not matched:
        what = "The dict" if isinstance(source, Mapping) else source
        found = f"names {entries[0].name!r}" if entries else "has no captions"
        raise ValueError(
            f"No caption belongs to a photo. {what} {found}; {folder} has {photos[0]!r}."
        )
    _join(entries, matched, result)
    for part, file in (splits or {}).items():
        _assign(part, Path(file), encoding, photos, folder, result)
    if result.texts and (bare := [photo for photo in photos if photo not in result.texts]):
        result.notes.append(f"Photos with no caption: {counted(bare)}.")
    return result


def counted(names: Iterable[str], most: int = 3) -> str:
    """How many there are, and the first few."""
    names = list(names)
    return f"{len(names):,} ({', '.join(names[:most])}{', …' * (len(names) > most)})"


def skip_notes(skipped: Mapping[str, str]) -> list[str]:
    """From each unread file's reason to a sentence for each reason, naming the first files."""
    by_reason = defaultdict(list)
    for name, reason in skipped.items():
        by_reason[reason].append(name)
    return [f"Skipped {counted(names, 10)}: {reason}." for reason, names in by_reason.items()]


@dataclass
class _Reader:
    image_column: str | None
    caption_column: Any
    encoding: str | None
    notes: list[str]

    def folder(self, place: Path, photos: Sequence[str]) -> list[_Entry]:
        """The metadata files in the photos' folders, or else each photo's own text file."""
        parents = {parent for name in {os.path.dirname(p) for p in photos} for parent in _up(name)}
        tables = [parent / name for parent in sorted(parents) for name in _METADATA_FILES]
        entries = []
        for table in (table for table in tables if (place / table).is_file()):
            self.notes.append(f"Captions were read from {place / table}.")
            for entry in self.file(place / table, required=False):
                entry.name = str(table.parent / entry.name)
                entries.append(entry)
        if entries:
            return entries
        for photo in photos:
            for file in (f"{place}/{os.path.splitext(photo)[0]}.txt", f"{place}/{photo}.txt"):
                if os.path.isfile(file):
                    lines = read_text(Path(file), self.encoding).split("\n")
                    entries.append(_Entry(photo, [line for line in lines if line.strip()] or [""]))
        if entries:
            self.notes.append(f"Captions were read from {len(entries):,} .txt files in {place}.")
        return entries

    def file(self, path: Path, required: bool = True) -> list[_Entry]:
        asked = [self.image_column, *_several(self.caption_column)]
        headings = {*_IMAGE, *_CAPTION, *(plain(name) for name in asked if name)}
        table = read_table(path, self.encoding, headings)
        self.notes += table.notes
        image = self._image(table, path)
        captions = self._captions(table, path, image, required)
        others = {name: name for name in table.columns if name not in (image, *captions)}
        if split := _split_column(table, others):
            others[split] = "split"
        return [
            _Entry(
                "" if row.get(image) is None else str(row[image]),
                [caption for name in captions for caption in _several(row.get(name))],
                {key: row[name] for name, key in others.items() if row.get(name) not in (None, "")},
            )
            for row in table.rows
        ]

    def _image(self, table: CaptionTable, path: Path) -> str:
        if self.image_column is not None:
            return _named(self.image_column, table, path)
        if table.fixed:
            return "image"
        files = [
            name
            for name in table.columns
            if any(is_picture(str(row.get(name))) for row in table.rows[:100])
        ]
        known = [name for name in files or table.columns if plain(name) in _IMAGE]
        if len(choices := known or files) != 1:
            raise _unclear(path, "the photos' names", "image_column", choices, table)
        return choices[0]

    def _captions(self, table: CaptionTable, path: Path, image: str, required: bool) -> list[str]:
        if self.caption_column is False:
            return []
        if self.caption_column is not None:
            return [_named(name, table, path) for name in _several(self.caption_column)]
        others = [name for name in table.columns if name != image]
        kinds = defaultdict(list)  # caption_1, caption_2 and so on are one kind
        for name in others:
            if (kind := plain(name).rstrip("0123456789")) in _CAPTION:
                kinds[kind].append(name)
        if "caption" in kinds or len(kinds) == 1:
            return kinds.get("caption") or next(iter(kinds.values()))
        if not kinds and (not required or all(plain(name) in _NOT_CAPTIONS for name in others)):
            self.notes.append(f"{path.name} has no captions; caption_column= names their column.")
            return []
        choices = [name for names in kinds.values() for name in names]
        raise _unclear(path, "the captions", "caption_column", choices, table)


def _prefer_neighbours(
    entries: list[_Entry], path: Path, folder: Path, photos: Sequence[str]
) -> None:
    """A file in a subfolder of the photos speaks first of those beside it."""
    place, top = path.parent.resolve(), folder.resolve()
    if top in place.parents:
        prefix, there = place.relative_to(top).as_posix(), set(photos)
        for entry in entries:
            if (name := f"{prefix}/{entry.name}") in there:
                entry.name = name


def _up(name: str) -> list[PurePosixPath]:
    return [PurePosixPath(name), *PurePosixPath(name).parents]


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _named(column: str, table: CaptionTable, path: Path) -> str:
    if column not in table.columns:
        raise ValueError(f"{path} has no column {column!r}, only {counted(table.columns, 12)}.")
    return column


def _unclear(
    path: Path, what: str, argument: str, choices: list[str], table: CaptionTable
) -> ValueError:
    among = " or ".join(map(repr, (choices or table.columns)[:12]))
    none = ", or caption_column=False if there are none" * (argument == "caption_column")
    return ValueError(
        f"Cannot tell which column of {path} has {what}: {among}. Name it with {argument}={none}."
    )


def _split_column(table: CaptionTable, others: Iterable[str]) -> str | None:
    """The column named split, or one of a like name that holds "train"."""
    named = [name for kind in _SPLIT for name in others if plain(name) == kind]
    for name in named:
        if plain(name) == "split" or any(plain(str(r.get(name))) == "train" for r in table.rows):
            return name
    return None


def _join(entries: list[_Entry], matched: dict[str, str], result: Captions) -> None:
    empty = []
    varying: dict[str, str] = {}
    for entry in entries:
        if wrong := [c for c in entry.captions if not isinstance(c, str | None)]:
            raise ValueError(f"A caption of {entry.name} is {wrong[0]!r:.40}, which is not text.")
        texts = [caption.strip() for caption in entry.captions if caption and caption.strip()]
        if (photo := matched.get(entry.name)) is None:
            result.absent.setdefault(entry.name, []).extend(texts)
            continue
        empty += [photo] * (len(entry.captions) - len(texts))
        if texts:
            result.texts.setdefault(photo, []).extend(texts)
        for key, value in entry.metadata.items():
            if (first := result.metadata.setdefault(photo, {}).setdefault(key, value)) != value:
                if key == "split":
                    raise ValueError(f"{photo} is in two splits, {first!r} and {value!r}.")
                varying.setdefault(key, photo)
    _leave_out(varying, empty, result)


def _leave_out(varying: dict[str, str], empty: list[str], result: Captions) -> None:
    """Drop the columns that vary within a photo, and note all that was not taken."""
    for key, photo in varying.items():
        result.notes.append(f"The column {key!r} was left out: it varies within a photo ({photo}).")
        for metadata in result.metadata.values():
            metadata.pop(key, None)
    result.metadata = {photo: values for photo, values in result.metadata.items() if values}
    if empty:
        result.notes.append(f"Empty captions, skipped: {counted(empty)}.")
    if result.absent:
        total = sum(map(len, result.absent.values()))
        names = counted(name or "no name" for name in result.absent)
        result.notes.append(
            f"Photos that are named but not there: {names}, with {total:,} "
            f"caption{'s' * (total != 1)}."
        )


def _flickr8k_lists(path: Path) -> dict[str, Path]:
    parts = ("train", "dev", "test") if re.match(r"Flickr8k\..*token\.txt", path.name) else ()
    lists = {part: path.with_name(f"Flickr_8k.{part}Images.txt") for part in parts}
    return {part: file for part, file in lists.items() if file.is_file()}


def _assign(
    part: str,
    file: Path,
    encoding: str | None,
    photos: Sequence[str],
    folder: Path,
    result: Captions,
) -> None:
    listed = [line.strip() for line in read_text(file, encoding).split("\n") if line.strip()]
    matched = match_names(listed, photos, folder, result.notes)
    for photo in matched.values():
        if (first := result.metadata.setdefault(photo, {}).setdefault("split", part)) != part:
            raise ValueError(f"{photo} is in two splits, {first!r} and {part!r} ({file}).")
    result.notes.append(
        f"{file.name} puts {len(matched):,} of its {len(listed):,} photos in {part}."
    )
