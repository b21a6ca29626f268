"""What changed in a folder of photos since it was last added."""

import hashlib
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from xmodal._collection.store import KEY_BYTES, Connection


class Known(NamedTuple):
    """A row of the table of items."""

    number: int
    id: str
    folder: str
    stamp: str
    key: bytes


@dataclass
class File:
    """A photo on disk, and the item that it is, if any."""

    id: str
    path: str
    #: The size and times, by which an untouched file is known without reading it.
    stamp: str
    key: bytes = b""
    item: Known | None = None

    def read_key(self) -> bytes:
        if not self.key:
            with open(self.path, "rb") as file:
                key = hashlib.file_digest(file, "sha256").digest()[:KEY_BYTES]
            if _stamp(self.path) != self.stamp:
                raise OSError("it changed while it was being added")
            self.key = key
        return self.key


@dataclass
class Changes:
    """Each file is in one of the first three lists, or is skipped for a reason."""

    untouched: list[File] = field(default_factory=list)
    #: The content of an item, under another name or with other times.
    moved: list[File] = field(default_factory=list)
    #: New files, and edited ones, which have an item.
    fresh: list[File] = field(default_factory=list)
    gone: list[Known] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)


def find_changes(db: Connection, folder: Path, names: list[str]) -> Changes:
    """Match files to items: by their stamp, then by content, and then by name."""
    rows = db.execute("SELECT number, id, folder, stamp, key FROM items ORDER BY number")
    loose = {row[1]: Known(*row) for row in rows}
    held = Counter(item.folder for item in loose.values())
    changes, unsure, root = Changes(), [], str(folder)
    sizes = {_size(item.stamp) for item in loose.values()}
    for name in names:
        try:
            file = _look_at(root, name)
            item = loose.get(name)
            if item and (item.folder, item.stamp) == (root, file.stamp):
                file.item, file.key = loose.pop(name), item.key
                changes.untouched.append(file)
                continue
            if _size(file.stamp) in sizes:  # or else it cannot be any item's content
                file.read_key()
            unsure.append(file)
        except (OSError, UnicodeError) as error:
            changes.skipped[name] = why_unread(error)
            loose.pop(name, None)

    _match_content(unsure, loose, root)
    changes.moved = [file for file in unsure if file.item]
    changes.fresh = [file for file in unsure if not file.item]
    _match_names(changes, loose, held, root)
    _refuse_clashes(unsure, loose, changes, root)
    return changes


def why_unread(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "its name is not valid Unicode"
    return getattr(error, "strerror", None) or str(error)


def _look_at(root: str, name: str) -> File:
    name.encode()
    return File(name, path := os.path.join(root, name), _stamp(path))


def _stamp(path: str) -> str:
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _size(stamp: str) -> str:
    return stamp.partition(" ")[0]


def _name_within(root: str, item: Known) -> str | None:
    """The name in this folder of an item that was added from a folder above or below it."""
    path, start = os.path.join(item.folder, item.id), os.path.join(root, "")
    if not path.replace(os.sep, "/").startswith(start.replace(os.sep, "/")):
        return None
    return path[len(start) :].replace(os.sep, "/")


def _match_content(files: list[File], loose: dict[str, Known], root: str) -> None:
    """Give files the items that have their content, and take those out of `loose`."""
    by_place = {_name_within(root, item): item for item in loose.values()}
    for file in files:
        for item in (by_place.get(file.id), loose.get(file.id)):
            if item and item.key == file.key and item.id in loose and not file.item:
                file.item = loose.pop(item.id)
    by_key = defaultdict(list)
    for item in loose.values():
        by_key[item.key].append(item)
    for file in (file for file in files if not file.item):
        # A photo that is still in another folder has been copied, not moved.
        free = [
            item
            for item in by_key.get(file.key, ())
            if _name_within(root, item) or not os.path.exists(os.path.join(item.folder, item.id))
        ]
        if free:  # of several equal photos, the one whose file name is the same
            item = max(free, key=lambda item: Path(item.id).name == Path(file.id).name)
            by_key[file.key].remove(item)
            file.item = loose.pop(item.id)


def _match_names(changes: Changes, loose: dict[str, Known], held: Counter[str], root: str) -> None:
    """The items left in this folder were edited if a file has their name, or else deleted."""
    # A folder is this one under a former name if most of its photos have turned up here.
    found = Counter(file.item.folder for file in changes.moved if file.item)
    same = {root} | {old for old in found if 2 * found[old] >= held[old] and not os.path.isdir(old)}
    here = {
        place: item
        for item in loose.values()
        if (place := item.id if item.folder in same else _name_within(root, item))
    }
    for file in changes.fresh:
        file.item = here.pop(file.id, None)
    changes.gone = [item for item in here.values() if item.folder in same]


def _refuse_clashes(
    files: list[File], loose: dict[str, Known], changes: Changes, root: str
) -> None:
    settled = {file.item for file in changes.fresh} | set(changes.gone)
    for file in files:
        if (other := loose.get(file.id)) and other not in settled:
            raise ValueError(
                f"{file.id} in {root} has the id of another photo, from {other.folder}. Nothing "
                "was changed. Add a folder that holds both, or remove that item first."
            )
