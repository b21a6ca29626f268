"""Which of a table's columns hold the photos' names, the captions and the split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from xmodal._captions.table import CaptionTable, as_typed, counted, several
from xmodal._core.pictures import is_picture
from xmodal._tables.names import SPLIT_HEADINGS, part_named, plain

_IMAGE = (
    *("image", "filename", "imagename", "imagefile", "imagepath", "filepath", "file", "path"),
    *("photo", "picture", "img", "imageid", "photoid", "id", "name"),
)
_CAPTION = (
    *("caption", "captions", "text", "comment", "description", "sentence", "sentences"),
    *("alttext", "tags", "keywords"),
)
#: Each is taken for the caption only if there is no other. Radiology tables have a report.
_RADIOLOGY, _TITLE = "report", "title"
#: Columns that describe a photo, and are never taken for its caption unasked.
_NOT_CAPTIONS = ("label", "labels", "class", "category", *SPLIT_HEADINGS)


@dataclass
class CaptionEntry:
    """One row of a caption file: a photo's name, its captions and its other columns."""

    name: str
    captions: list[Any]
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class CaptionColumns:
    """The columns that the user named. The others are known by their headings."""

    image: str | None
    caption: str | Sequence[str] | Literal[False] | None

    def headings(self) -> set[str]:
        asked = [self.image, *several(self.caption)]
        return {*_IMAGE, *_CAPTION, _RADIOLOGY, *(plain(name) for name in asked if name)}

    def entries(self, table: CaptionTable, path: Path, *, required: bool) -> list[CaptionEntry]:
        """The table's rows. `required` is True if the user named the table as the captions."""
        image = self._image(table, path)
        captions = self._captions(table, path, image, required)
        others = {name: name for name in table.columns if name not in (image, *captions)}
        if self.caption is None:  # a title that serves as the caption can still be filtered by
            others |= {name: name for name in captions if plain(name) == _TITLE}
        if split := _split_column(table, others):
            others[split] = "split"
        return [
            CaptionEntry(
                name,
                [caption for column in captions for caption in several(row.get(column))],
                {key: row[old] for old, key in others.items() if row.get(old) not in (None, "")},
            )
            for row in table.rows
            for name in _names(row.get(image))
        ]

    def _image(self, table: CaptionTable, path: Path) -> str:
        if self.image is not None:
            return _named(self.image, table, path)
        if table.fixed:
            return "image"
        files = [
            column
            for column in table.columns
            if any(is_picture(name) for row in table.rows[:100] for name in _names(row.get(column)))
        ]
        known = [name for name in files if plain(name) in _IMAGE]
        known = known or [name for name in files if plain(name) not in _CAPTION]
        choices = known or [name for name in table.columns if plain(name) in _IMAGE] or files
        if len(choices) != 1:
            raise _unclear(path, "the photos' names", "image_column", choices, table)
        return choices[0]

    def _captions(self, table: CaptionTable, path: Path, image: str, required: bool) -> list[str]:
        if self.caption is False:
            return []
        if self.caption is not None:
            return [_named(name, table, path) for name in several(self.caption)]
        others = [name for name in table.columns if name != image]
        kinds = _by_kind(others, _CAPTION) or _by_kind(others, [_RADIOLOGY])
        kinds = kinds or _by_kind(others, [_TITLE])
        if "caption" in kinds or len(kinds) == 1:
            return kinds.get("caption") or next(iter(kinds.values()))
        if not kinds and (not required or all(plain(name) in _NOT_CAPTIONS for name in others)):
            table.notes.append(f"{path.name} has no captions; caption_column= names their column.")
            return []
        choices = [name for names in kinds.values() for name in names]
        raise _unclear(path, "the captions", "caption_column", choices, table)


def _by_kind(columns: list[str], wanted: Sequence[str]) -> dict[str, list[str]]:
    """Group the wanted columns by heading, so that caption_1 and caption_2 go together."""
    kinds = defaultdict(list)
    for name in columns:
        if (kind := plain(name).rstrip("0123456789")) in wanted:
            kinds[kind].append(name)
    return kinds


def _names(cell: Any) -> list[str]:
    """The photo names in a cell. Hugging Face's Parquet stores a path beside the bytes."""
    names = [each.get("path") if isinstance(each, dict) else each for each in several(cell)]
    return [as_typed(name) for name in names] or [""]


def _named(column: str, table: CaptionTable, path: Path) -> str:
    """The column of this heading, or else the one that differs only in case and spacing."""
    if column in table.columns:
        return column
    if len(alike := [name for name in table.columns if plain(name) == plain(column)]) != 1:
        raise ValueError(f"{path} has no column {column!r}, only {counted(table.columns, 12)}.")
    return alike[0]


def _unclear(
    path: Path, what: str, argument: str, choices: list[str], table: CaptionTable
) -> ValueError:
    among = " or ".join(map(repr, (choices or table.columns)[:12]))
    none = ", or caption_column=False if there are none" * (argument == "caption_column")
    return ValueError(
        f"Cannot tell which column of {path} has {what}: {among}. Name it with {argument}={none}."
    )


def _split_column(table: CaptionTable, others: Iterable[str]) -> str | None:
    """The column named "split", or else one such as "subset" that holds the word "train"."""
    named = [name for kind in SPLIT_HEADINGS for name in others if plain(name) == kind]
    for name in named:
        values = {str(row.get(name)) for row in table.rows}
        if plain(name) == "split" or any(part_named(value) == "train" for value in values):
            return name
    return None
