"""What a collection holds, and whether its file is sound."""

import json
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from xmodal._collection import descriptions, models
from xmodal._collection.columns import Column
from xmodal._collection.connection import Connection, DamageError, verified
from xmodal._collection.sources import merged
from xmodal._core.paths import path_in
from xmodal._core.work import Work
from xmodal.encoders._identity import described

#: At most so many faults of one kind are named.
MOST_FAULTS = 10


@dataclass
class Info:
    """What `Collection.info` found."""

    n_items: int
    n_captioned: int
    n_captions: int
    n_verdicts: int
    #: The encoder's name and revision. None for a user's own features.
    encoder: str | None
    learned: bool
    #: The number of items from each folder, and of those that each source describes.
    folders: dict[str, int]
    sources: dict[str, int]
    columns: dict[str, Column]
    #: The patterns and the ids that indexing leaves out.
    excluded: list[str]
    removed: list[str]
    #: The photos that have gone, whose captions are kept in case they come back.
    n_former: int
    #: The items whose file is not there now.
    missing: list[str]
    #: The captions that have no vector yet, because indexing was cut short.
    n_waiting: int


def summarise(db: Connection, columns: dict[str, Column]) -> Info:
    identity = db.setting("encoder")
    files = db.execute("SELECT folder, id FROM items WHERE folder IS NOT NULL").fetchall()
    sources = Counter(
        source
        for supplied in descriptions.all_supplied(db).values()
        for source, supply in supplied.items()
        if supply["captions"] or supply["metadata"]
    )
    return Info(
        n_items=db.value("SELECT count(*) FROM items"),
        n_captioned=db.value("SELECT count(DISTINCT item) FROM captions"),
        n_captions=db.value("SELECT count(*) FROM captions"),
        n_verdicts=db.value("SELECT count(*) FROM verdicts"),
        encoder=identity and described(identity),
        learned=models.in_use(db) is not None,
        folders=dict(Counter(folder for folder, _ in files)),
        sources=dict(sources),
        columns=columns,
        excluded=db.setting("exclude") or [],
        removed=[name for (name,) in db.execute("SELECT id FROM former WHERE removed ORDER BY id")],
        n_former=db.value("SELECT count(*) FROM former WHERE NOT removed"),
        missing=[name for folder, name in files if not os.path.exists(path_in(folder, name))],
        n_waiting=db.value(
            "SELECT count(*) FROM captions WHERE key NOT IN (SELECT key FROM vectors)"
        ),
    )


def check(db: Connection, work: Work) -> None:
    """Read the whole file, and raise `DamageError` with the faults that it has."""
    parts: dict[str, Callable[[Connection, Work], Iterator[str]]] = {
        "pages": _page_faults,
        "items": _item_faults,
        "vectors": _vector_faults,
        "keywords": _keyword_faults,
        "models": _model_faults,
    }
    faults = []
    for part, find in parts.items():
        try:
            faults += [fault for fault, _ in zip(find(db, work), range(MOST_FAULTS), strict=False)]
        except sqlite3.DatabaseError as error:
            faults.append(f"its {part} cannot be read ({error!s:.100})")
    if faults:
        raise DamageError("; ".join(faults))


def _page_faults(db: Connection, work: Work) -> Iterator[str]:
    if (fault := db.value("PRAGMA integrity_check(1)")) != "ok":
        yield f"SQLite reports: {fault.splitlines()[-1]}"
    db.check_rows()
    for (name,) in db.execute("SELECT name FROM settings").fetchall():
        db.setting(name)


def _item_faults(db: Connection, work: Work) -> Iterator[str]:
    supplied = descriptions.all_supplied(db)
    for number in db.numbers("SELECT number AS n FROM items").tolist():
        try:
            record = db.record(number)
        except DamageError as error:
            yield str(error)
            continue
        if record.folder and merged(supplied.get(number, {})) != (record.captions, record.metadata):
            yield f"the sources of {record.id!r} do not match its record"
        stored = db.value("SELECT text FROM keywords WHERE rowid = ?", number)
        if not stored or "\0" in stored:
            yield f"the keywords of {record.id!r} are lost"
    if db.value("SELECT 1 FROM former WHERE NOT (json_valid(supplied) AND json_valid(verdicts))"):
        yield "the captions of a former item are lost"


def _vector_faults(db: Connection, work: Work) -> Iterator[str]:
    for (name,) in db.execute("SELECT id FROM items WHERE key NOT IN (SELECT key FROM vectors)"):
        yield f"the vector of {name!r} is missing"
    for table in ("vectors", "embeddings"):
        for key, blob, crc in db.execute(f"SELECT key, vector, crc FROM {table}"):
            try:
                verified(blob, crc)
            except DamageError:
                name = db.value("SELECT id FROM items WHERE key = ?", key)
                yield f"the vector of {repr(name) if name else 'a caption'} has changed"


def _keyword_faults(db: Connection, work: Work) -> Iterator[str]:
    """FTS5's own check needs the right to write. This compares the counts of tokens instead."""
    rows = db.execute("SELECT text FROM keywords")
    expected = sum(len((text or "").split()) for (text,) in rows)
    if (db.value("SELECT sum(cnt) FROM vocabulary") or 0) != expected:
        yield "its keyword index is incomplete"


def _model_faults(db: Connection, work: Work) -> Iterator[str]:
    for number, report in db.execute("SELECT number, report FROM models").fetchall():
        try:
            json.loads(report)
            models.read_model(db, number, work)
        except (DamageError, TypeError, ValueError):
            yield f"the learned model {number} cannot be read"
