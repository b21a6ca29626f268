"""A user's own features in, and vectors out to Parquet."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xmodal._collection import models
from xmodal._collection.gallery import Stored
from xmodal._collection.store import Connection, key_of
from xmodal._core.extras import import_extra
from xmodal._core.files import PathLike, atomic_write
from xmodal._core.rows import BLOCK_ROWS, Rows, dense
from xmodal._core.threads import split
from xmodal._core.work import Work


def put_features(
    db: Connection, ids: list[str], image: Any, text: Any, owner: Any, metadata: Any, captions: Any
) -> None:
    """Add or replace items, all or none."""
    views = {"image": Rows(image, "image")} | ({} if text is None else {"text": Rows(text, "text")})
    if len(set(ids)) != len(ids) or len(ids) != len(views["image"]):
        raise ValueError(
            f"The {len(views['image']):,} rows of image need one id each, all different, but there "
            f"are {len(ids):,} ids, {len(set(ids)):,} of them different."
        )
    records = _records(metadata, len(ids))
    n_texts = 0 if text is None else len(views["text"])
    owners = [] if text is None else _owners(owner, n_texts, len(ids))
    captions = [None] * n_texts if captions is None else [str(caption) for caption in captions]
    if len(captions) != n_texts:
        raise ValueError(f"There are {len(captions):,} captions for {n_texts:,} rows of text.")
    with db.change():
        keys = {name: _put_rows(db, name, rows) for name, rows in views.items()}
        owned: list[list[tuple[str | None, bytes]]] = [[] for _ in ids]
        for row, caption, key in zip(owners, captions, keys.get("text", ()), strict=True):
            owned[row].append((caption, key))
        edition = db.setting("edition")
        for name, key, record, its in zip(ids, keys["image"], records, owned, strict=True):
            if number := db.value("SELECT number FROM items WHERE id = ?", name):
                db.execute("UPDATE items SET key = ? WHERE number = ?", (key, number))
                db.edited()
            else:
                number = db.execute(
                    "INSERT INTO items (id, key) VALUES (?, ?)", (name, key)
                ).lastrowid
            if its:
                db.set_captions(number, its)
            if record:
                db.set_metadata(number, record)
        if db.setting("edition") != edition:
            db.drop_unused_vectors()


def _records(metadata: Any, n_items: int) -> list[Mapping[str, Any]]:
    """One dict an item, without missing values, from a data frame, columns or dicts."""
    if metadata is None:
        return [{}] * n_items
    import pandas as pd

    records = pd.DataFrame(metadata, dtype=object).rename(columns=str).to_dict("records")
    if len(records) != n_items:
        raise ValueError(f"metadata has {len(records):,} rows, for {n_items:,} items.")
    return [
        {
            name: value.tolist() if isinstance(value, np.generic | np.ndarray) else value
            for name, value in record.items()
            if pd.isna(value) is not True
        }
        for record in records
    ]


def _owners(owner: Any, n_texts: int, n_items: int) -> Sequence[int]:
    if owner is None and n_texts == n_items:
        return range(n_items)
    rows = np.asarray(owner)
    if (
        rows.shape != (n_texts,)
        or rows.dtype.kind not in "iu"
        or not np.isin(rows, range(n_items)).all()
    ):
        raise ValueError(
            f"owner must give, for each of the {n_texts:,} rows of text, the number of its row "
            f"of image, from 0 to {n_items - 1:,}."
        )
    return rows.tolist()


def _put_rows(db: Connection, view: str, rows: Rows) -> list[bytes]:
    if (width := db.setting(f"{view}_width") or rows.shape[1]) != rows.shape[1]:
        raise ValueError(f"{view} has {rows.shape[1]} columns, but the collection's has {width}.")
    db.set(f"{view}_width", width)
    keys: list[bytes] = []
    for block in rows.blocks():
        with np.errstate(over="ignore"):
            values = dense(rows[block]).astype("<f4")
        if not np.isfinite(values).all():
            raise ValueError(f"{view} has values too large for float32, in which they are kept.")
        keys += [key_of(view, row.tobytes()) for row in values]
        db.put_vectors(keys[block], values)
    return keys


def export(db: Connection, path: PathLike, work: Work) -> None:
    """One row an item, written block by block."""
    pa = import_extra("pyarrow", "files", "Writing Parquet")
    parquet = import_extra("pyarrow.parquet", "files", "Writing Parquet")
    numbers = np.array([n for (n,) in db.execute("SELECT number FROM items ORDER BY number")])
    if not len(numbers):
        raise ValueError("The collection is empty: there is nothing to export.")
    spaces = {"vector": Stored(db, numbers, None)}
    about = {"encoder": db.setting("encoder")}
    if (number := models.latest(db)) is not None:
        spaces["learned"] = Stored(db, numbers, model := models.read_model(db, number, work))
        about["learned_metric"] = model.metric
    text, texts = pa.string(), pa.list_(pa.string())
    fields = {"id": text, "folder": text, "captions": texts, "metadata": text}
    fields |= {name: pa.list_(pa.float32(), rows.shape[1]) for name, rows in spaces.items()}
    schema = pa.schema(fields, {"xmodal": json.dumps(about)})
    items = db.execute("SELECT number, id, folder, metadata FROM items ORDER BY number")
    with atomic_write(path) as file, parquet.ParquetWriter(file, schema) as writer:
        for block in split(len(numbers), BLOCK_ROWS):
            rows, ids, folders, metadata = zip(*items.fetchmany(len(numbers[block])), strict=True)
            captions = [[text for text, _ in db.captions(row) if text] for row in rows]
            vectors = [
                pa.FixedSizeListArray.from_arrays(space[block].ravel(), space.shape[1])
                for space in spaces.values()
            ]
            writer.write_table(
                pa.table([ids, folders, captions, metadata, *vectors], schema=schema)
            )
