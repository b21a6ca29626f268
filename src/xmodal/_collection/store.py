"""The SQLite file of a collection. docs/collections.md describes the format."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from xmodal import __version__

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"xmod")
FILE, LOCK = "collection.sqlite", "writer.lock"
#: The seconds that a writer waits for another, and anyone for SQLite's own brief locks.
WRITER_PATIENCE, PATIENCE = 2.0, 60.0
#: Keys are this many bytes of a SHA-256 digest.
KEY_BYTES = 16

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS items (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, folder TEXT, stamp TEXT,
    key BLOB NOT NULL, metadata TEXT NOT NULL DEFAULT '{{}}'
);
CREATE TABLE IF NOT EXISTS captions (
    item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, position INTEGER NOT NULL,
    text TEXT, key BLOB NOT NULL, PRIMARY KEY (item, position)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS models (
    number INTEGER PRIMARY KEY AUTOINCREMENT, report TEXT NOT NULL, seen BLOB NOT NULL,
    archive BLOB NOT NULL
);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def key_of(kind: str, content: bytes) -> bytes:
    """The name under which the vector of a text, or a row of features, is kept."""
    return sha256(kind.encode() + b"\0" + content).digest()[:KEY_BYTES]


def matrix(blobs: Sequence[bytes]) -> np.ndarray:
    """Stored vectors, one a row."""
    return np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), -1)


class Connection(sqlite3.Connection):
    """An open collection, with the statements that several jobs share."""

    def value(self, query: str, *arguments: Any) -> Any:
        """The first value of the first row, or None."""
        row = self.execute(query, arguments).fetchone()
        return row[0] if row else None

    def setting(self, name: str) -> Any:
        return json.loads(self.value("SELECT value FROM settings WHERE name = ?", name) or "null")

    def set(self, name: str, value: Any) -> None:
        self.execute("REPLACE INTO settings VALUES (?, ?)", (name, json.dumps(value)))

    @contextmanager
    def change(self) -> Iterator[None]:
        """One transaction: all of it is saved, or none."""
        with self:
            self.execute("BEGIN IMMEDIATE")
            yield

    def edited(self) -> None:
        """Tell the readers that hold items in memory to read them again, not just the new ones."""
        self.set("edition", os.urandom(8).hex())

    def shared_space(self) -> bool:
        """Whether texts and photos can be compared untrained. Own features can, at one width."""
        if self.setting("encoder"):
            return bool(self.setting("shared_space"))
        return self.setting("text_width") in (None, self.setting("image_width"))

    def has_vector(self, key: bytes) -> bool:
        return bool(self.value("SELECT 1 FROM vectors WHERE key = ?", key))

    def put_vectors(self, keys: Iterable[bytes], rows: np.ndarray, table: str = "vectors") -> None:
        blobs = (row.tobytes() for row in rows.astype("<f4", copy=False))
        self.executemany(f"REPLACE INTO {table} VALUES (?, ?)", zip(keys, blobs, strict=True))

    def vectors(self, keys: Iterable[bytes]) -> np.ndarray:
        return matrix([self.value("SELECT vector FROM vectors WHERE key = ?", k) for k in keys])

    def captions(self, number: int) -> list[tuple[str | None, bytes]]:
        query = "SELECT text, key FROM captions WHERE item = ? ORDER BY position"
        return self.execute(query, (number,)).fetchall()

    def set_captions(self, number: int, captions: list[tuple[str | None, bytes]]) -> None:
        if captions != self.captions(number):
            self.execute("DELETE FROM captions WHERE item = ?", (number,))
            rows = [(number, position, *caption) for position, caption in enumerate(captions)]
            self.executemany("INSERT INTO captions VALUES (?, ?, ?, ?)", rows)

    def set_metadata(self, number: int, metadata: Mapping[str, Any]) -> bool:
        """Whether that changed it."""
        query = "UPDATE items SET metadata = :new WHERE number = :number AND metadata != :new"
        new = json.dumps(metadata, default=str)
        return bool(self.execute(query, {"new": new, "number": number}).rowcount)

    def delete(self, numbers: Sequence[int]) -> None:
        self.executemany("DELETE FROM items WHERE number = ?", [(number,) for number in numbers])
        if numbers:
            self.edited()

    def drop_unused_vectors(self) -> None:
        used = "SELECT key FROM items UNION ALL SELECT key FROM captions"
        for table in ("vectors", "embeddings"):
            self.execute(f"DELETE FROM {table} WHERE key NOT IN ({used})")


class Store:
    """The folder of a collection. Each job opens its own connection, so threads share nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.file = self.path / FILE
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{path} is a file, but a collection is a folder.")

    def exists(self) -> bool:
        return self.file.is_file()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """The collection as it is at one moment, whatever a writer does meanwhile."""
        # SQLite keeps a log beside the file even to read it, unless told that nothing can change.
        frozen = not os.access(self.path, os.W_OK) and not Path(f"{self.file}-wal").exists()
        with self._connected("immutable=1" if frozen else "mode=rw") as db:
            db.execute("BEGIN")
            if self._is_blank(db):
                db.execute("ROLLBACK")
                with closing(sqlite3.connect(":memory:", factory=Connection)) as empty:
                    empty.executescript(_SCHEMA)
                    yield empty
            else:
                yield db

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """The collection, made if need be, with other writers kept out until the block ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path, os.W_OK):
            raise PermissionError(f"Cannot change {self.path}: it is read-only.")
        # The lock of an empty database works on every system, and ends with its process.
        with closing(sqlite3.connect(self.path / LOCK, timeout=WRITER_PATIENCE)) as lock:
            try:
                lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                raise OSError(
                    f"Something else is writing to {self.path}. Try again when it has finished."
                ) from error
            with self._connected("mode=rwc") as db:
                if self._is_blank(db):
                    db.execute("PRAGMA page_size = 16384")
                    db.execute("PRAGMA journal_mode = WAL")
                    db.executescript(_SCHEMA)
                    db.edited()
                db.execute("PRAGMA foreign_keys = ON")
                yield db

    @contextmanager
    def _connected(self, mode: str) -> Iterator[Connection]:
        there = self.exists() or mode == "mode=rwc"
        address = f"{self.file.as_uri()}?{mode}" if there else ":memory:"
        try:
            with closing(
                sqlite3.connect(
                    address, timeout=PATIENCE, isolation_level=None, factory=Connection, uri=True
                )
            ) as db:
                yield db
        except sqlite3.OperationalError as error:
            raise OSError(f"Cannot use {self.file}: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise ValueError(f"{self.file} is damaged, or is no collection: {error}.") from error

    def _is_blank(self, db: Connection) -> bool:
        """Whether nothing was ever written. Anything but a collection that we read is refused."""
        if not db.value("SELECT count(*) FROM sqlite_master"):
            return True
        if db.value("PRAGMA application_id") != APPLICATION_ID:
            raise ValueError(f"{self.file} is another program's database, not a collection.")
        if (version := db.value("PRAGMA user_version")) > FORMAT_VERSION:
            raise ValueError(
                f"{self.path} has format version {version}, newer than the version "
                f"{FORMAT_VERSION} that xmodal {__version__} reads. Upgrade xmodal."
            )
        return False
