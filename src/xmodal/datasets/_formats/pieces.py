"""Numbered files (shards), such as img_emb_0.npy and img_emb_1.npy, that are read as one."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xmodal._core.on_disk import join
from xmodal._tables.text import bare_name
from xmodal.datasets._formats.arrays import READ_AS_IT_IS, Array, visible
from xmodal.datasets._formats.table import Content, Table

#: The names that Hugging Face, Spark and Dask, Arrow, and other jobs give to pieces.
_SURE = (
    r"(?P<stem>.+?)[-_](?P<n>\d+)[-_]of[-_](?P<of>\d+)(-[0-9a-f]+)?",
    r"(?P<stem>part)[-.](?P<n>\d+)([-.].*)?",
    r"(?P<stem>)[0-9a-f]{32}-(?P<n>\d+)",
    r"(?P<stem>)(?P<n>\d+)(_\d+)?",
    r"(?P<stem>(.*[-_.])?(part|shard|chunk|batch))[-_.]?(?P<n>\d+)",
)
_LIKELY = r"(?!(x|view|modality)[-_. ]?\d)(?P<stem>.*?\D)([-_.]|(?=0\d))(?P<n>\d+)"
#: Table formats whose log says which of their files hold the table.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class Piece(NamedTuple):
    """One numbered file. `whole` names the joined file. `sure` if it cannot be a view instead."""

    path: Path
    whole: str
    number: int
    total: int | None
    sure: bool


def piece_of(path: Path) -> Piece | None:
    name = bare_name(path)
    for pattern in (*_SURE, _LIKELY):
        if found := re.fullmatch(pattern, name, re.I):
            whole = (found["stem"].rstrip("-_.") or "part") + path.name[len(name) :]
            count = found.groupdict().get("of")
            is_sure = pattern != _LIKELY or re.match(r"0\d\d", found["n"])
            return Piece(path, whole, int(found["n"]), int(count) if count else None, bool(is_sure))
    return None


def pieces(path: Path) -> list[Piece]:
    """The pieces, in order, of a folder that holds nothing else, or of a joined file's name."""
    found: list[Any] = []
    with suppress(PermissionError, FileNotFoundError):
        if path.is_dir():
            found = _pieces_in(path)
        elif path.parent.is_dir() and not path.exists():
            beside = filter(None, map(piece_of, visible(path.parent)))
            found = [piece for piece in beside if piece.whole == path.name]
    if None in found or len({piece.whole for piece in found}) > 1:
        return []
    return sorted(found, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), p.path.as_posix()))


def _pieces_in(folder: Path) -> list[Piece | None]:
    found: list[Piece | None] = []
    for path in visible(folder):
        if path.name.startswith("_") or path.suffix in (".md", ".json", ".log"):
            continue
        is_partition = "=" in path.name and path.is_dir()
        found += _pieces_in(path) if is_partition else [piece_of(path) if path.is_file() else None]
        if found[-1:] == [None] or (is_partition and None in found):
            return [None]
    return found


def refuse_logged(folder: Path) -> None:
    for pattern, kind in _LOGS.items():
        if any(folder.glob(pattern)):
            raise ValueError(
                f"{folder} is a {kind} table, which keeps the files of its older versions too. "
                f"Read it with a library for {kind}, and write the rows as Parquet."
            )


def require_all(found: list[Piece]) -> None:
    """Refuse a gap in the numbers. Within partitions by a column, numbers are skipped as a rule.

    clip-retrieval, Dask and Spark count from 0. Other jobs may count from 1.
    """
    first, numbers = found[0], sorted({piece.number for piece in found})
    if "=" in first.path.parent.name:
        return
    start = (
        0 if re.match(r"(img|text)_emb_|part\.|part-0000", first.path.name) else min(numbers[0], 1)
    )
    lost = [a + 1 for a, b in pairwise([start - 1, *numbers]) if b > a + 1]
    if first.total and {len(found)} != {piece.total for piece in found}:
        fault = f"{len(found)} of its {first.total} pieces are there"
    elif lost:
        fault = f"piece {lost[0]} is missing"
    elif len(numbers) < len(found) and not re.search(r"[0-9a-f]{8}|^\d+_\d", first.path.name):
        fault = "two of its pieces have one number"
    else:
        return
    raise ValueError(
        f"{first.path.with_name(first.whole)} is in pieces, and {fault}. {READ_AS_IT_IS}"
    )


def joined(found: list[Piece], contents: list[Any]) -> Content:
    """Concatenate the rows of the pieces."""
    odd = [p for p, c in zip(found, contents, strict=True) if form(c) != form(contents[0])]
    if odd:
        names = f"{found[0].path.name} and {odd[0].path.name}"
        raise ValueError(f"The pieces {names} have different columns or arrays.")
    numbers = [piece.number for piece in found]
    if isinstance(contents[0], Table):
        return _joined_tables(contents, numbers)
    named = [{array.name: array for array in content} for content in contents]
    return [_joined_arrays([arrays[name] for arrays in named], numbers) for name in named[0]]


def form(content: Content) -> Any:
    if isinstance(content, Table):
        return content.names, form(content.apart)
    return {array.name: array.shape[1:] for array in content}


def _joined_arrays(arrays: list[Array], numbers: list[int]) -> Array:
    if odd := [array for array in arrays if array.problem or not array.shape]:
        return odd[0]
    lengths = tuple(zip(numbers, (array.shape[0] for array in arrays), strict=True))
    return replace(arrays[0], value=join([array.value for array in arrays], 0), pieces=lengths)


def _joined_tables(tables: list[Table], numbers: list[int]) -> Table:
    frame = pd.concat([table.frame for table in tables], ignore_index=True)
    spelled = {
        i: np.concatenate([t.spelled.get(i, t.frame.iloc[:, i].to_numpy(object)) for t in tables])
        for i in set().union(*(table.spelled for table in tables))
    }
    lengths = tuple(zip(numbers, (len(table.frame) for table in tables), strict=True))
    return replace(tables[0], frame=frame, spelled=spelled, pieces=lengths)
