"""The tables of a collection, as the steps that lead from an empty file to the newest format.

items
    `stamp` is the file's size and its times of modification and change. `metadata` is JSON. `crc`
    is a CRC-32 of the item and its captions.
captions
    An item's captions, in order. Here and in `items`, `key` names a row of `vectors`.
sources
    JSON: what each source said about an item, and under which name. The item's captions and
    metadata are merged from it.
former
    Items that went, with their sources and verdicts. `removed` says that a user removed one. Their
    vectors are kept until a run with `prune`.
vectors
    Little-endian float32, under 16 bytes of the SHA-256 of the file, text or row of features.
embeddings, next_vectors
    In the same form: photos under the model in use, which are made again when missing; and the
    vectors of a change of encoder that is under way.
keywords, vocabulary
    The FTS5 index of each item's tokens, and its list of tokens.
changes
    Each item's latest change, by which readers catch up.
models
    `report` is JSON, `seen` has the keys of the training photos, and `archive` is a saved model.
verdicts, phrases
    Users' verdicts; and a cache of the vectors of short texts, for learning.
settings
    JSON by name: `encoder` and `shared_space`, or `image_width` and `text_width`; `exclude`;
    `location`; `next_encoder`; and `edition`, which changes when readers must read all again.
"""

import json
import zlib

from xmodal._collection.connection import Connection, decoded
from xmodal._collection.sources import FORMAT_1, Supply
from xmodal._collection.values import plain_record

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"xmod")

_FORMAT_1 = f"""
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE items (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, folder TEXT, stamp TEXT,
    key BLOB NOT NULL, metadata TEXT NOT NULL DEFAULT '{{}}'
);
CREATE TABLE captions (
    item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, position INTEGER NOT NULL,
    text TEXT, key BLOB NOT NULL, PRIMARY KEY (item, position)
) WITHOUT ROWID;
CREATE TABLE vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE embeddings (key BLOB PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE models (
    number INTEGER PRIMARY KEY AUTOINCREMENT, report TEXT NOT NULL, seen BLOB NOT NULL,
    archive BLOB NOT NULL
);
PRAGMA application_id = {APPLICATION_ID}
"""

_FORMAT_2 = """
ALTER TABLE items ADD COLUMN crc INTEGER;
ALTER TABLE vectors ADD COLUMN crc INTEGER;
ALTER TABLE embeddings ADD COLUMN crc INTEGER;
UPDATE vectors SET crc = crc32(vector);
UPDATE embeddings SET crc = crc32(vector);
CREATE INDEX items_by_key ON items (key);
CREATE INDEX captions_by_key ON captions (key);
CREATE TABLE sources (
    item INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE, supplied TEXT NOT NULL
);
CREATE TABLE former (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, folder TEXT NOT NULL, stamp TEXT NOT NULL,
    key BLOB NOT NULL, removed INTEGER NOT NULL, supplied TEXT NOT NULL, verdicts TEXT NOT NULL
);
CREATE INDEX former_by_key ON former (key);
CREATE TABLE changes (turn INTEGER PRIMARY KEY AUTOINCREMENT, item INTEGER NOT NULL UNIQUE);
CREATE VIRTUAL TABLE keywords USING fts5 (text, tokenize = ascii);
CREATE VIRTUAL TABLE vocabulary USING fts5vocab (keywords, row);
CREATE TABLE verdicts (
    query NOT NULL, item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE,
    is_right INTEGER NOT NULL, PRIMARY KEY (query, item)
) WITHOUT ROWID;
CREATE INDEX verdicts_by_item ON verdicts (item);
CREATE TABLE phrases (text TEXT PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE next_vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL, crc INTEGER)
"""


def migrate(db: Connection, version: int) -> None:
    """Bring an empty file (version 0) or an older format up to date, in one transaction."""
    db.create_function("crc32", 1, zlib.crc32, deterministic=True)
    with db.change():
        for script in (_FORMAT_1, _FORMAT_2)[version:]:
            for statement in script.split(";"):
                db.execute(statement)
        _adopt_items(db)
        db.new_edition()
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _adopt_items(db: Connection) -> None:
    """Format 1 did not record where captions and metadata came from, so it is their source."""
    rows = db.execute("SELECT number, id, folder, metadata FROM items ORDER BY number")
    for number, name, folder, stored in rows.fetchall():
        db.set_metadata(number, metadata := plain_record(decoded(stored)))
        captions = [text for text, _ in db.captions(number) if text is not None]
        if folder is not None and (captions or metadata):
            supply = Supply(folder=folder, name=name, captions=captions, metadata=metadata, turn=0)
            db.execute(
                "INSERT INTO sources VALUES (?, ?)", (number, json.dumps({FORMAT_1: supply}))
            )
