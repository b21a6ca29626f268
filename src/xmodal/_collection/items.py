"""An item as users see it, and its id."""

import unicodedata
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

from xmodal._collection.connection import Connection, Record
from xmodal._collection.values import valid_text
from xmodal._core.paths import folded


@dataclass(frozen=True)
class Hit:
    """An item of a collection, as a search returns it.

    Attributes
    ----------
    id : str
        The photo's path within its folder.
    score : float or None
        How well the picture fits the query: a cosine, or a learned model's score. None if pictures
        were not compared.
    metadata : dict
        The item's value in each column.
    captions : list of str
        Its captions, in order.
    path : Path or None
        Its file. None in a collection of your own features.
    matched : dict
        The text of each field in which the query's words were found: "caption", "file name" or a
        column. It is empty for an item that was found by its picture alone.
    """

    id: str
    score: float | None
    metadata: dict[str, Any]
    captions: list[str]
    path: Path | None
    matched: dict[str, str] = field(default_factory=dict)


def as_id(name: Any) -> str:
    return valid_text(name.as_posix() if isinstance(name, Path) else str(name))


def as_ids(ids: Any) -> list[str]:
    return [as_id(name) for name in ([ids] if isinstance(ids, str | Path | Integral) else ids)]


def find_number(db: Connection, name: str) -> int | None:
    """The item with this id.

    Accents may be typed composed, though macOS lists them decomposed. A photo's id may be typed
    with the backslashes of Windows.
    """
    for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        if number := db.value("SELECT number FROM items WHERE id = ?", spelling):
            return int(number)
    if "\\" in name and (number := find_number(db, name.replace("\\", "/"))):
        return db.value("SELECT number FROM items WHERE number = ? AND folder IS NOT NULL", number)
    return None


def number_of(db: Connection, name: str) -> int:
    if not (number := find_number(db, name)):
        # A subfolder or the extension may have been left off, or a folder put before it.
        typed = "/" + folded(name).replace("\\", "/")
        spellings = ((each, f"/{folded(each)}") for each in db.ids())
        alike = (each for each, own in spellings if f"{typed}." in f"{own}." or typed.endswith(own))
        meant = next(alike, None)
        hint = f" Did you mean {meant!r}?" if meant else ""
        raise ValueError(
            f"No item has the id {name!r}. An id is a photo's path within its folder.{hint}"
        )
    return number


def read_hit(db: Connection, number: int, score: float | None) -> Hit:
    return as_hit(db.record(number), score, {})


def as_hit(record: Record, score: float | None, matched: dict[str, str]) -> Hit:
    path = Path(record.folder, record.id) if record.folder else None
    return Hit(record.id, score, record.metadata, record.captions, path, matched)
