"""Captions and metadata, joined to photos by name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from xmodal._captions.columns import CaptionColumns
from xmodal._captions.matching import PhotoNames
from xmodal._captions.sources import CaptionSource, SourceReader, one_split
from xmodal._captions.table import counted
from xmodal._core.files import PathLike
from xmodal._core.pictures import list_pictures


@dataclass
class Captions:
    """What `read_captions` found. A photo's split, if it has one, is its metadata "split"."""

    texts: dict[str, list[str]] = field(default_factory=dict)
    metadata: dict[str, dict[str, Any]] = field(default_factory=dict)
    absent: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: The captions and metadata again, listed by the file that they came from.
    sources: list[CaptionSource] = field(default_factory=list, repr=False)


def read_captions(
    source: PathLike | Mapping[str, Any] | None,
    folder: PathLike,
    *,
    image_column: str | None = None,
    caption_column: str | Sequence[str] | Literal[False] | None = None,
    encoding: str | None = None,
    splits: Mapping[str, PathLike] | None = None,
    _photos: Sequence[str] | None = None,
    _gone: Iterable[str] | None = None,
) -> Captions:
    """Read the captions or tags of a folder's photos, and pair them by file name.

    Parameters
    ----------
    source : path, dict or None
        A table (text, .xlsx or Parquet), JSON or text file; a folder with x.txt for each x.jpg; or
        a dict from file name to one caption or several. None looks among the photos for
        metadata.csv, metadata.jsonl, metadata.parquet or such .txt files.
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
    # A collection passes `_gone`, the photos that it has seen in this folder before.
    listed = list_pictures(folder) if _photos is None else _photos
    photos, result = PhotoNames(Path(folder), listed, _gone or ()), Captions()
    columns = CaptionColumns(image_column, caption_column)
    reader = SourceReader(photos, columns, encoding, result.notes)
    if isinstance(source, Mapping):
        result.sources = [reader.mapping(source)]
    elif source is None or Path(source).is_dir():
        result.sources = reader.folder(Path(source or folder))
    else:
        result.sources = [reader.table(Path(source))]
        splits = splits or _flickr8k_lists(Path(source))
    if source is not None and listed:
        _require_a_match(source, result.sources, photos, may_be_emptied=_gone is not None)
    result.sources += [reader.split_list(part, Path(file)) for part, file in (splits or {}).items()]
    for each in result.sources:
        _merge(each, photos, result)
    if result.absent:
        result.notes.append(_absent_note(result.absent))
    bare = [photo for photo in listed if photo not in result.texts]
    if result.texts and bare and _gone is None:
        result.notes.append(f"Photos with no caption: {counted(bare)}.")
    return result


def skip_notes(skipped: Mapping[str, str]) -> list[str]:
    """One sentence for each reason for skipping files, which names the first few of them."""
    by_reason = defaultdict(list)
    for name, reason in skipped.items():
        by_reason[reason].append(name)
    return [f"Skipped {counted(names, 10)}: {reason}." for reason, names in by_reason.items()]


def _require_a_match(
    given: PathLike | Mapping[str, Any],
    sources: list[CaptionSource],
    photos: PhotoNames,
    *,
    may_be_emptied: bool,
) -> None:
    """Refuse captions that match no photo. With `may_be_emptied`, a table may have no rows."""
    if any(source.texts for source in sources):
        return
    first = next((name for source in sources for name in source.absent), None)
    if first is None and may_be_emptied and (isinstance(given, Mapping) or Path(given).is_file()):
        return
    what = "The dict" if isinstance(given, Mapping) else given
    found = "has no captions" if first is None else f"names {first!r}"
    raise ValueError(
        f"No caption belongs to a photo. {what} {found}; "
        f"{photos.folder} has {next(iter(photos.present))!r}."
    )


def _absent_note(absent: Mapping[str, list[str]]) -> str:
    total, names = sum(map(len, absent.values())), counted(name or "no name" for name in absent)
    captions = f"{total:,} caption{'s' * (total != 1)}"
    return f"Photos that are named but not there: {names}, with {captions}."


def _merge(source: CaptionSource, photos: PhotoNames, result: Captions) -> None:
    for name, texts in source.absent.items():
        result.absent.setdefault(name, []).extend(texts)
    for photo, texts in source.texts.items():
        if texts:
            found = result.absent if photo in photos.gone else result.texts
            found.setdefault(photo, []).extend(texts)
    for photo, values in source.metadata.items():
        if photo in photos.present:
            merged = result.metadata.setdefault(photo, {})
            if "split" in merged and "split" in values:
                one_split(photo, [merged["split"], values["split"]], source)
            merged |= values


def _flickr8k_lists(path: Path) -> dict[str, Path]:
    parts = ("train", "dev", "test") if re.match(r"Flickr8k\..*token\.txt", path.name) else ()
    lists = {part: path.with_name(f"Flickr_8k.{part}Images.txt") for part in parts}
    return {part: file for part, file in lists.items() if file.is_file()}
