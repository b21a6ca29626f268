"""An open collection, with the statements that several jobs share."""

import builtins
import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from xmodal._collection.words import indexed_text

#: Keys are this many bytes of a SHA-256 digest.
KEY_BYTES = 16
#: The tables that refer to vectors.
_USERS = ("items", "captions", "(SELECT key FROM former WHERE NOT removed)")

#: Tables and indexes whose rows have no checksum, each with a column that is never NULL.
_UNCHECKED = {
    "keywords_data": "block",
    "keywords_idx": "segid",
    "keywords_docsize": "sz",
    "keywords_config": "k",
    "items INDEXED BY sqlite_autoindex_items_1": "id",
    "models": "report",
    "verdicts": "query",
}

#: A caption's text, if it is known, and the key of its vector.
Caption = tuple[str | None, bytes]


class DamageError(sqlite3.DatabaseError):
    """Damage that SQLite itself does not notice. `Store` adds the file's name."""


class Record(NamedTuple):
    """What is stored about an item."""

    id: str
    folder: str | None
    key: bytes
    metadata: dict[str, Any]
    captions: list[str]


def key_of(kind: str, content: bytes) -> bytes:
    """The name under which the vector of a text, or a row of features, is kept."""
    return sha256(kind.encode() + b"\0" + content).digest()[:KEY_BYTES]


def matrix(blobs: Sequence[bytes]) -> np.ndarray:
    """Stored vectors, one a row."""
    return np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), -1)


def verified(blob: Any, crc: Any) -> bytes:
    """Return a stored vector, after checking it against its checksum."""
    if not isinstance(blob, bytes) or zlib.crc32(blob) != crc:
        raise DamageError("a vector is missing, or does not match its checksum")
    return blob


def decoded(text: Any) -> Any:
    """Parse JSON that was read from the file."""
    try:
        return json.loads(text)
    except (TypeError, ValueError) as error:
        raise DamageError("a record is not valid JSON") from error


class Connection(sqlite3.Connection):
    """Code that changes an item must call `touch`, which updates its checksum and keywords."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._touched: dict[int, None] = {}
        self._released: builtins.set[bytes] = set()

    def value(self, query: str, *arguments: Any) -> Any:
        """The first value of the first row, or None."""
        row = self.execute(query, arguments).fetchone()
        return row[0] if row else None

    def numbers(self, query: str, *arguments: Any) -> np.ndarray:
        """The sorted item numbers of a query's column `n`, with no Python object for each."""
        text = self.value(f"SELECT group_concat(n) FROM ({query})", *arguments)
        try:
            return np.sort(np.fromstring(text or "", np.int64, sep=","))
        except ValueError as error:
            raise DamageError("an item has no number") from error

    def setting(self, name: str) -> Any:
        settings = dict(self.execute("SELECT name, value FROM settings"))
        if None in settings:
            raise DamageError("a setting is lost")
        return decoded(settings.get(name, "null"))

    def check_rows(self) -> None:
        """Look for rows that were overwritten with zeros, where no checksum would show it.

        SQLite reads such a row as all NULL, and a search of its table silently finds less.
        """
        for table, column in _UNCHECKED.items():
            if self.value(f"SELECT 1 FROM {table} WHERE typeof({column}) = 'null'"):
                raise DamageError(f"a row of the table {table.split()[0]} is lost")

    def set(self, name: str, value: Any) -> None:
        self.execute("REPLACE INTO settings VALUES (?, ?)", (name, json.dumps(value)))

    @contextmanager
    def change(self) -> Iterator[None]:
        """One transaction: all of it is saved, or none."""
        with self:
            self.execute("BEGIN IMMEDIATE")
            self._touched, self._released = {}, set()
            yield
            for number in self._touched:
                self._derive(number)
            self._drop(self._released, _USERS)

    def touch(self, number: int) -> None:
        """Note that this transaction added, edited or deleted an item."""
        self._touched[number] = None

    def new_edition(self) -> None:
        """Tell the readers that hold items in memory to read all of them again."""
        self.set("edition", os.urandom(8).hex())

    def shared_space(self) -> bool:
        """Whether texts and photos compare untrained. A user's features do if equally wide."""
        if self.setting("encoder"):
            return bool(self.setting("shared_space"))
        return self.setting("text_width") in (None, self.setting("image_width"))

    def has_vector(self, key: bytes) -> bool:
        return bool(self.value("SELECT 1 FROM vectors WHERE key = ?", key))

    def put_vectors(self, keys: Iterable[bytes], rows: np.ndarray, table: str = "vectors") -> None:
        blobs = (row.tobytes() for row in rows.astype("<f4", copy=False))
        self.executemany(
            f"REPLACE INTO {table} VALUES (?, ?, ?)",
            ((key, blob, zlib.crc32(blob)) for key, blob in zip(keys, blobs, strict=True)),
        )

    def vectors(self, keys: Iterable[bytes]) -> np.ndarray:
        query = "SELECT vector, crc FROM vectors WHERE key = ?"
        rows = (self.execute(query, (key,)).fetchone() or (None, None) for key in keys)
        return matrix([verified(*row) for row in rows])

    def release(self, keys: Iterable[bytes]) -> None:
        """Delete these vectors as the transaction ends, unless something still refers to them."""
        self._released.update(keys)

    def drop_former_vectors(self) -> None:
        """Former items keep their vectors only to save encoding them again."""
        self._drop([key for (key,) in self.execute("SELECT key FROM former")], _USERS[:-1])

    def _drop(self, keys: Iterable[bytes], users: Sequence[str]) -> None:
        unused = " AND ".join(f"NOT EXISTS (SELECT 1 FROM {u} WHERE key = :key)" for u in users)
        rows = [{"key": key} for key in keys]
        for table in ("vectors", "embeddings") if rows else ():
            self.executemany(f"DELETE FROM {table} WHERE key = :key AND {unused}", rows)

    def ids(self) -> list[str]:
        names = [name for (name,) in self.execute("SELECT id FROM items ORDER BY number")]
        if not all(isinstance(name, str) for name in names):
            raise DamageError("an item has no id")
        return names

    def captions(self, number: int) -> list[Caption]:
        query = "SELECT text, key FROM captions WHERE item = ? ORDER BY position"
        return self.execute(query, (number,)).fetchall()

    def keys(self, number: int) -> list[bytes]:
        """The keys of an item's vector and of its captions'."""
        own = self.value("SELECT key FROM items WHERE number = ?", number)
        return [own, *(key for _, key in self.captions(number))]

    def insert(self, name: str, key: bytes, folder: str | None, stamp: str | None) -> int:
        query = "INSERT INTO items (id, key, folder, stamp) VALUES (?, ?, ?, ?)"
        number = self.execute(query, (name, key, folder, stamp)).lastrowid
        assert number is not None
        self.touch(number)
        return number

    def update(self, number: int, **columns: Any) -> None:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        query = f"UPDATE items SET {assignments} WHERE number = ?"
        self.execute(query, (*columns.values(), number))
        if columns.keys() - {"stamp", "folder"}:
            self.touch(number)

    def set_captions(self, number: int, captions: list[Caption]) -> None:
        self.execute("DELETE FROM captions WHERE item = ?", (number,))
        rows = [(number, position, *caption) for position, caption in enumerate(captions)]
        self.executemany("INSERT INTO captions VALUES (?, ?, ?, ?)", rows)
        self.touch(number)

    def set_metadata(self, number: int, metadata: Mapping[str, Any]) -> None:
        self.update(number, metadata=json.dumps(metadata, allow_nan=False))

    def delete(self, number: int) -> None:
        self.execute("DELETE FROM items WHERE number = ?", (number,))
        self.touch(number)

    def record(self, number: int) -> Record:
        """An item, checked against its checksum unless this transaction has changed it."""
        if (found := self._read(number)) is None:
            raise DamageError("an item's record is missing")
        record, crc, stored_crc = found
        if crc != stored_crc and not (self.in_transaction and number in self._touched):
            raise DamageError(f"the record of {record.id!r:.80} does not match its checksum")
        return record

    def _read(self, number: int) -> tuple[Record, int, int] | None:
        query = "SELECT id, folder, key, metadata, crc FROM items WHERE number = ?"
        if not (row := self.execute(query, (number,)).fetchone()):
            return None
        name, folder, key, metadata, stored_crc = row
        values, captions = decoded(metadata), self.captions(number)
        try:
            texts = [text for text, _ in captions if text is not None]
            content = "\0".join([name, metadata, *texts]).encode()
            crc = zlib.crc32(b"".join([content, key, *(each for _, each in captions)]))
        except TypeError as error:
            raise DamageError("an item's record is incomplete") from error
        return Record(name, folder, key, values, texts), crc, stored_crc

    def _derive(self, number: int) -> None:
        """Bring an item's checksum and keywords up to date, and tell readers about it."""
        self.execute("REPLACE INTO changes (item) VALUES (?)", (number,))
        self.execute("DELETE FROM keywords WHERE rowid = ?", (number,))
        if found := self._read(number):
            record, crc, _ = found
            self.execute("UPDATE items SET crc = ? WHERE number = ?", (crc, number))
            text = indexed_text(record.id, record.captions, record.metadata)
            self.execute("INSERT INTO keywords (rowid, text) VALUES (?, ?)", (number, text))
