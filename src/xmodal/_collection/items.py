"""An item as users see it, and its id."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xmodal._collection.store import Connection


@dataclass(frozen=True)
class Hit:
    """An item. `score` is None outside a search, and `path` for a user's own features."""

    id: str
    score: float | None
    metadata: dict[str, Any]
    captions: list[str]
    path: Path | None


def as_id(name: Any) -> str:
    return name.as_posix() if isinstance(name, Path) else str(name)


def as_ids(ids: Any) -> list[str]:
    return [as_id(name) for name in ([ids] if isinstance(ids, str | Path | int) else ids)]


def number_of(db: Connection, name: str) -> int:
    if not (number := db.value("SELECT number FROM items WHERE id = ?", name)):
        raise ValueError(f"No item has the id {name!r}. An id is a photo's path within its folder.")
    return int(number)


def read_hit(db: Connection, number: int, score: float | None) -> Hit:
    query = "SELECT id, folder, metadata FROM items WHERE number = ?"
    name, folder, metadata = db.execute(query, (number,)).fetchone()
    captions = [text for text, _ in db.captions(number) if text is not None]
    return Hit(name, score, json.loads(metadata), captions, Path(folder, name) if folder else None)
