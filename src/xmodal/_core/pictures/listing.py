"""The pictures in and below a folder."""

import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import accumulate
from pathlib import Path

from xmodal._core.paths import folded

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".pgm", ".ppm", ".avif", ".heic", ".heif", ".hif"),
)
_RAW = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".iiq", ".nef", ".nrw", ".orf", ".pef"),
    *(".raf", ".rw2", ".rwl", ".sr2", ".srw", ".x3f"),
)
#: Pictures that are counted but not decoded, and what they are called.
UNSUPPORTED = dict.fromkeys(_RAW, "camera raw") | {
    ".jxl": "JPEG XL",
    ".psd": "Photoshop",
    ".exr": "OpenEXR",
}
#: Folders in which systems keep thumbnails, snapshots or deleted files.
_SYSTEM_FOLDERS = frozenset(
    (
        *("__macosx", "$recycle.bin", "recycler", "system volume information", "lost+found"),
        *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "~snapshot"),
    )
)


@dataclass
class Listing:
    """What a folder holds. Names are paths within it, with forward slashes."""

    pictures: list[str] = field(default_factory=list)
    #: The reason for each subfolder that could not be read.
    unreadable: dict[str, str] = field(default_factory=dict)
    #: The reason for each picture in a format that is not decoded.
    unsupported: dict[str, str] = field(default_factory=dict)


def scan_folder(folder: str | os.PathLike[str], exclude: Sequence[str] = ()) -> Listing:
    """List a folder and its subfolders, without hidden, excluded and systems' own files.

    Links to folders are followed last, so a folder that has several names is listed once, under
    its real one. A link to a folder above this one is not followed.
    """
    listing, top = Listing(), Path(os.path.realpath(folder))
    visited = set(top.parents)
    waiting = deque([(Path(folder), "")])
    while waiting:
        place, prefix = waiting.popleft()
        if (real := Path(os.path.realpath(place))) in visited:
            continue
        visited.add(real)
        try:
            with os.scandir(place) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            if not prefix:
                raise
            listing.unreadable[prefix.rstrip("/")] = error.strerror or str(error)
            continue
        for entry in entries:
            name = prefix + entry.name
            if entry.name.startswith(".") or excluded(name, exclude):
                continue
            if (kind := _kind(entry)) == "file":
                _add_file(listing, name)
            elif kind == "folder" and entry.name.casefold() not in _SYSTEM_FOLDERS:
                # A junction on Windows is a link too, but not to `is_symlink`.
                is_link = Path(os.path.realpath(entry)) != real / entry.name
                queue = waiting.append if is_link else waiting.appendleft
                queue((Path(entry), f"{name}/"))
    listing.pictures.sort()
    return listing


def list_pictures(folder: str | os.PathLike[str]) -> list[str]:
    """The pictures of `scan_folder`, for callers that must not miss an unreadable subfolder."""
    listing = scan_folder(folder)
    for name, reason in listing.unreadable.items():
        raise OSError(f"The folder {Path(folder, name)} cannot be read: {reason}.")
    return listing.pictures


def is_picture(name: str) -> bool:
    """Whether a file's name ends as a picture's does."""
    return name.lower().endswith(SUFFIXES)


def plain_pattern(typed: str) -> str:
    """What all spellings of one pattern share."""
    return folded(typed).replace("\\", "/").removeprefix("./").rstrip("/")


def excluded(name: str, patterns: Sequence[str]) -> bool:
    """Whether a glob pattern fits this path, a folder above it, or one name in it, in any case."""
    if not patterns:
        return False
    parts = folded(name).split("/")
    candidates = {*parts, *accumulate(parts, "{}/{}".format)}
    for pattern in map(plain_pattern, patterns):
        if pattern in candidates or any(fnmatchcase(each, pattern) for each in candidates):
            return True
    return False


def _kind(entry: os.DirEntry[str]) -> str:
    """A link that leads nowhere counts as a file, so that reading it reports the cause."""
    try:
        if entry.is_dir():
            return "folder"
        return "file" if entry.is_file() or not os.path.exists(entry) else "device"
    except OSError:
        return "file"


def _add_file(listing: Listing, name: str) -> None:
    if is_picture(name):
        listing.pictures.append(name)
    elif kind := UNSUPPORTED.get(os.path.splitext(name)[1].lower()):
        listing.unsupported[name] = f"{kind} files are not read; export them as JPEG"
