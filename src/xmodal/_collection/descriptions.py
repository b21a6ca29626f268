"""Storing what sources supplied, for items and for the former items that may come back."""

import json
import os

from xmodal._collection.connection import Connection, decoded, key_of
from xmodal._collection.report import Added, Description
from xmodal._collection.sources import Supplied, merged
from xmodal._core.paths import Spellings


def all_supplied(db: Connection) -> dict[int, Supplied]:
    """By item number, for the items that have any source."""
    return {n: decoded(text) for n, text in db.execute("SELECT item, supplied FROM sources")}


def describe(db: Connection, number: int, supplied: Supplied) -> tuple[Description, Description]:
    """Give an item what its sources say. Returns its description before and after."""
    record, (captions, metadata) = db.record(number), merged(supplied)
    db.execute("REPLACE INTO sources VALUES (?, ?)", (number, json.dumps(supplied)))
    if captions != record.captions:
        keys = db.keys(number)[1:]
        db.set_captions(number, [(text, key_of("text", text.encode())) for text in captions])
        db.release(keys)
    if metadata != record.metadata:
        db.set_metadata(number, metadata)
    return (record.captions, record.metadata), (captions, metadata)


def retire(db: Connection, number: int, removed: bool) -> None:
    """Move an item to the table of former items.

    If its file went, all that was typed for it is kept for the day that it comes back. If a user
    `removed` it, only enough is kept to leave its file out.
    """
    supplied, verdicts = None, []
    if not removed:
        supplied = db.value("SELECT supplied FROM sources WHERE item = ?", number)
        query = "SELECT query, is_right FROM verdicts WHERE item = ? AND typeof(query) = 'text'"
        verdicts = db.execute(query, (number,)).fetchall()
    db.execute(
        "INSERT INTO former SELECT number, id, folder, stamp, key, ?, ?, ? FROM items "
        "WHERE number = ? AND folder IS NOT NULL",
        (removed, supplied or "{}", json.dumps(verdicts), number),
    )
    db.release(db.keys(number))
    db.delete(number)


def revive(db: Connection, former: int, number: int) -> Supplied:
    """Give a returned photo its verdicts back, and return what its sources had supplied."""
    query = "SELECT supplied, verdicts FROM former WHERE number = ?"
    supplied, verdicts = map(decoded, db.execute(query, (former,)).fetchone())
    rows = [(text, number, is_right) for text, is_right in verdicts]
    db.executemany("INSERT INTO verdicts (query, item, is_right) VALUES (?, ?, ?)", rows)
    db.execute("DELETE FROM former WHERE number = ?", (former,))
    return supplied


def erase(db: Connection, name: str) -> bool:
    """Delete what is kept of the former items with an id, and return whether there were any."""
    db.release(key for (key,) in db.execute("SELECT key FROM former WHERE id = ?", (name,)))
    query = "UPDATE former SET removed = 1, supplied = '{}', verdicts = '[]' WHERE id = ?"
    return bool(db.execute(query, (name,)).rowcount)


def all_former(db: Connection) -> dict[int, Supplied]:
    rows = db.execute("SELECT number, supplied FROM former WHERE NOT removed")
    return {number: decoded(text) for number, text in rows}


def forget(db: Connection, name: str, report: Added) -> None:
    """Remove what a source supplied from all items, including former ones."""
    items, former = all_supplied(db), all_former(db)
    known = {source for supplied in (items | former).values() for source in supplied}
    source = name if name in known else Spellings(known).of(os.path.realpath(name))
    if source not in known:
        listed = ", ".join(sorted(known)) or "none"
        raise ValueError(f"Nothing came from {name}. The sources are: {listed}.")
    for number, supplied in (items | former).items():
        if supplied.pop(source, None) is None:
            continue
        if number in former:
            set_former(db, number, supplied)
        elif differences := report.compare(*describe(db, number, supplied)):
            report.updated += 1
            report.tell(db.record(number).id, *differences)


def set_former(db: Connection, number: int, supplied: Supplied) -> None:
    db.execute("UPDATE former SET supplied = ? WHERE number = ?", (json.dumps(supplied), number))
