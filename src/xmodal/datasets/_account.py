"""The notes that say which role each array was given, and which arrays were ignored."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from xmodal.datasets._formats.arrays import Array, listing, visible
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._formats.pieces import pieces
from xmodal.datasets._formats.table import Table
from xmodal.datasets._layout import Entry, Layout, PartLayout

_MOST_LISTED = 200


def account(contents: Contents, layout: Layout) -> list[str]:
    """A line for each role, for what was ignored, and for skipped lines of tables."""
    parts = list(map(PartLayout.of, layout["parts"].values()))
    entries = [found for part in parts for found in part.entries()]
    if named := layout.get("label_names"):
        entries.append(("label names", Entry.of(named["source"])))
    roles: dict[str, list[Array]] = defaultdict(list)
    for role, entry in entries:
        is_matrix = role.startswith(("view", "labels"))
        roles[role].append((contents.array if is_matrix else contents.ids)(entry.source))
    lines = [f"{role}: {listing(arrays)}" for role, arrays in roles.items()]
    names = [name for _, entry in entries for source in entry.sources() for name in source]
    unread = _unread(contents) if contents.is_folder else []
    for title, found in (("ignored", _ignored(contents, names)), ("not read", unread)):
        lines += [f"{title}: {listing(found, _MOST_LISTED)}"] if found else []
    for file, dialect in contents.dialects.items():
        if (top := dialect.header or dialect.start) > 1:
            lines.append(f"{file}: the lines above line {top} are skipped")
        if gaps := getattr(contents.files.get(file), "gaps", ()):
            lines.append(f"{file}: rows with no value in them are skipped ({len(gaps):,})")
    return lines + ["rows are paired by position"] * any(map(_goes_by_position, parts))


def _goes_by_position(part: PartLayout) -> bool:
    rows = [entry for entry in (*part.views.values(), part.labels) if entry and not entry.match]
    return len(rows) > len({entry.per for entry in rows})


def _ignored(contents: Contents, names: list[str]) -> list[Array | str]:
    places = list(map(contents.place, names))
    arrays = {place.array for place in places}
    found: list[Array | str] = []
    for file, content in contents.files.items():
        if isinstance(content, Table):
            used = {i for place in places if place.file == file for i in place.columns}
            rest = [i for i in range(len(content.names)) if i not in used]
            few = [content.array([i]) for i in rest] if len(rest) <= 12 else None
            found += [f"columns {listing(content.ranges(rest))} of {file}"] if few is None else few
            content = content.apart
        found += [array for array in content if array not in arrays]
    return found


def _unread(contents: Contents) -> list[str]:
    """The files and subfolders that were passed over, beside others that were read."""
    root = contents.path.absolute()
    read = {root / file for file in contents.files if file}
    read |= {piece.path for path in read for piece in pieces(path) if not path.is_dir()}
    given: Any = contents.files.get("", [])
    read |= {Path(file) for array in given if array.origin.endswith("/") for file in array.images}
    opened = {above for path in read for above in path.parents if above.is_relative_to(root)}
    left = {path for folder in opened for path in visible(folder)} - read - opened
    return sorted(path.relative_to(root).as_posix() for path in left)
