"""What changed in a folder of photos since it was last added."""

import hashlib
import os
import posixpath
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xmodal._collection.connection import KEY_BYTES, Connection
from xmodal._core.paths import path_in, stamp_of
from xmodal._core.pictures import excluded


class Known(NamedTuple):
    """A row of the table of items, or of former items."""

    number: int
    id: str
    folder: str
    stamp: str
    key: bytes


@dataclass
class File:
    """A photo on disk, and the item that it is or once was, if any."""

    id: str
    path: str
    #: The size and times, by which an untouched file is known without reading it.
    stamp: str
    key: bytes = b""
    item: Known | None = None
    former: Known | None = None

    def read_key(self) -> bytes:
        if not self.key:
            key = content_key(self.path)
            # Not the last of the times, which changes as a photo is fetched from a cloud drive.
            if stamp_of(self.path).split()[:2] != self.stamp.split()[:2]:
                raise OSError("it changed while it was being added")
            self.key = key
        return self.key


@dataclass
class Changes:
    """Each file is in one of the first four lists, or is skipped for a reason."""

    untouched: list[File] = field(default_factory=list)
    #: Files that have an item's content, but another name or other times.
    moved: list[File] = field(default_factory=list)
    #: Files to add: new ones, edited ones (which have an item) and returned ones (a former item).
    fresh: list[File] = field(default_factory=list)
    #: The files of items that a user removed.
    unwanted: list[File] = field(default_factory=list)
    #: Items whose file was deleted or is excluded, and those whose whole subfolder is missing.
    gone: list[Known] = field(default_factory=list)
    missing: list[Known] = field(default_factory=list)
    #: Removed items whose file was deleted too, so that their name is free for another photo.
    vacated: list[Known] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)


Pool = dict[int, Known]


def find_changes(
    db: Connection, root: str, names: Sequence[str], patterns: Sequence[str], prune: bool
) -> Changes:
    """Match files to items: by their stamp, then by content, and then by name."""
    items, removed = _pool(db, "items"), _pool(db, "former WHERE removed")
    departed = _pool(db, "former WHERE NOT removed")
    held, changes = Counter(item.folder for item in items.values()), Changes()
    sizes = {size_of(item.stamp) for pool in (items, removed, departed) for item in pool.values()}
    unsure = _match_stamps(root, names, items, removed, sizes, changes)
    _match_contents(unsure, items, departed, removed, root, changes)
    same = _names_of_folder(root, changes.moved, held)
    left, left_removed = _by_name(items, root, same), _by_name(removed, root, same)
    for file in (file for file in unsure if not (file.item or file.former)):
        file.item = left.pop(file.id, None)  # it was edited
        file.former = None if file.item else left_removed.pop(file.id, None)
        (changes.unwanted if file.former else changes.fresh).append(file)
    changes.fresh.sort(key=lambda file: file.id)

    filled = _filled_folders(names)
    for item in (item for item in left.values() if item.folder in same):
        certain = prune or posixpath.dirname(item.id) in filled or excluded(item.id, patterns)
        (changes.gone if certain else changes.missing).append(item)
    changes.vacated = [i for name, i in left_removed.items() if posixpath.dirname(name) in filled]
    _refuse_clashes(changes, items, root)
    return changes


def content_key(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:KEY_BYTES]


def size_of(stamp: str) -> str:
    return stamp.partition(" ")[0]


def why_unread(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "its name is not valid Unicode"
    return getattr(error, "strerror", None) or str(error)


def _pool(db: Connection, table: str) -> Pool:
    rows = db.execute(f"SELECT number, id, folder, stamp, key FROM {table} ORDER BY number")
    return {row[0]: Known(*row) for row in rows}


def _filled_folders(names: Iterable[str]) -> set[str]:
    """The subfolders that have a photo in or below them, and the top."""
    filled = {""}
    for folder in map(posixpath.dirname, names):
        while folder not in filled:
            filled.add(folder)
            folder = posixpath.dirname(folder)
    return filled


def _names_of_folder(root: str, moved: list[File], held: Counter[str]) -> set[str]:
    """This folder's names. An old folder counts as one if most of its photos are now here."""
    found = Counter(file.item.folder for file in moved if file.item)
    return {root} | {old for old in found if 2 * found[old] >= held[old] and not os.path.isdir(old)}


def _name_within(root: str, item: Known) -> str | None:
    """The name in this folder of an item that was added from it, or from above or below it."""
    path, start = path_in(item.folder, item.id), os.path.join(root, "")
    if not path.replace(os.sep, "/").startswith(start.replace(os.sep, "/")):
        return None
    return path[len(start) :].replace(os.sep, "/")


def _by_name(pool: Pool, root: str, same: set[str]) -> dict[str, Known]:
    """The pool's items by their name in this folder. A vacated item's stamp is only a size."""
    named = ((i.id if i.folder in same else _name_within(root, i), i) for i in pool.values())
    return {name: item for name, item in named if name and item.stamp != size_of(item.stamp)}


def _match_stamps(
    root: str, names: Sequence[str], items: Pool, removed: Pool, sizes: set[str], changes: Changes
) -> list[File]:
    """Match the files that are unchanged, skip the unreadable ones, and return the rest."""
    by_id, unwanted = {item.id: item for item in items.values()}, _by_name(removed, root, {root})
    unsure = []
    for name in names:
        item, former = by_id.get(name), unwanted.get(name)
        try:
            name.encode()
            file = File(name, path := path_in(root, name), stamp_of(path))
            if item and (item.folder, item.stamp) == (root, file.stamp):
                file.item, file.key = items.pop(item.number), item.key
                changes.untouched.append(file)
            elif former and former.stamp == file.stamp:
                file.former, file.key = removed.pop(former.number), former.key
                changes.unwanted.append(file)
            else:
                if former or size_of(file.stamp) in sizes:  # or else it is no item's content
                    file.read_key()
                unsure.append(file)
        except (OSError, UnicodeError) as error:
            changes.skipped[name] = why_unread(error)
            for pool, known in ((items, item), (removed, former)):
                pool.pop(known.number if known else 0, None)
    return unsure


def _match_contents(
    files: list[File], items: Pool, departed: Pool, removed: Pool, root: str, changes: Changes
) -> None:
    """Match files by content: to current items first, and to those that a user removed last."""
    for file, item in _pair_by_content(files, items, root, copies=False):
        file.item = item
        changes.moved.append(file)
    for pool, found in ((departed, changes.fresh), (removed, changes.unwanted)):
        free = [file for file in files if not (file.item or file.former)]
        for file, item in _pair_by_content(free, pool, root, copies=pool is departed):
            file.former = item
            found.append(file)


def _pair_by_content(
    files: list[File], pool: Pool, root: str, copies: bool
) -> list[tuple[File, Known]]:
    """Pair files with the members of a pool that have their content, and take those out of it.

    Of several equal photos, the one with the most similar name is preferred. Unless `copies` is
    set, a photo that is still in another folder has been copied, not moved.
    """

    def has_left(item: Known) -> bool:
        inside = copies or _name_within(root, item)
        return bool(inside) or not os.path.exists(path_in(item.folder, item.id))

    rounds: list[tuple[Callable[[Known], str | None], Callable[[str], str]]] = [
        (lambda item: _name_within(root, item), str),
        (lambda item: item.id, str),
        (lambda item: posixpath.basename(item.id) if has_left(item) else None, posixpath.basename),
        (lambda item: "" if has_left(item) else None, lambda _: ""),
    ]
    pairs, keys = [], {file.key for file in files}
    for name_of_item, name_of_file in rounds:
        waiting: dict[tuple[bytes, str | None], deque[Known]] = defaultdict(deque)
        unmatched = []
        for item in (item for item in pool.values() if item.key in keys):
            waiting[item.key, name_of_item(item)].append(item)
        for file in files:
            if equal := waiting.get((file.key, name_of_file(file.id))):
                pairs.append((file, pool.pop(equal.popleft().number)))
            else:
                unmatched.append(file)
        files = unmatched
    return pairs


def _refuse_clashes(changes: Changes, items: Pool, root: str) -> None:
    settled = {file.item for file in changes.fresh} | set(changes.gone)
    others = {item.id: item for item in items.values() if item not in settled}
    for file in changes.moved + changes.fresh:
        if other := others.get(file.id):
            raise ValueError(
                f"{file.id} in {root} has the id of another photo, from {other.folder}. Nothing "
                "was changed. Add a folder that holds both, or remove that item first."
            )
