"""A user's own features in, and vectors out to Parquet."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xmodal._collection import models
from xmodal._collection.connection import Caption, Connection, key_of
from xmodal._collection.gallery import StoredRows
from xmodal._collection.values import plain_record, valid_text
from xmodal._core.extras import import_extra
from xmodal._core.files import PathLike, atomic_write
from xmodal._core.rows import BLOCK_ROWS, Rows, dense
from xmodal._core.threads import split
from xmodal._core.work import Work


def put_features(
    db: Connection, ids: list[str], image: Any, text: Any, owner: Any, metadata: Any, captions: Any
) -> list[bytes]:
    """Add or replace items, all or none. Returns the keys of their vectors."""
    views = {"image": Rows(image, "image")} | ({} if text is None else {"text": Rows(text, "text")})
    if len(set(ids)) != len(ids) or len(ids) != len(views["image"]):
        raise ValueError(
            f"The {len(views['image']):,} rows of image need one id each, all different, but there "
            f"are {len(ids):,} ids, {len(set(ids)):,} of them different."
        )
    records = _records(metadata, len(ids))
    n_texts = 0 if text is None else len(views["text"])
    owners = [] if text is None else _owners(owner, n_texts, len(ids))
    captions = [None] * n_texts if captions is None else [valid_text(str(c)) for c in captions]
    if len(captions) != n_texts:
        raise ValueError(f"There are {len(captions):,} captions for {n_texts:,} rows of text.")
    with db.change():
        keys = {name: _put_rows(db, name, rows) for name, rows in views.items()}
        owned: list[list[Caption]] = [[] for _ in ids]
        for row, caption, key in zip(owners, captions, keys.get("text", ()), strict=True):
            owned[row].append((caption, key))
        for name, key, record, its in zip(ids, keys["image"], records, owned, strict=True):
            if number := db.value("SELECT number FROM items WHERE id = ?", name):
                db.release(db.keys(number))
                record = db.record(number).metadata | record
                db.update(number, key=key)
            else:
                number = db.insert(name, key, None, None)
            if text is not None:
                db.set_captions(number, its)
            if record:
                db.set_metadata(number, plain_record(record))
    return keys["image"]


def _records(metadata: Any, n_items: int) -> list[dict[str, Any]]:
    """One dict an item, with None for missing values, from a data frame, columns or dicts."""
    if metadata is None:
        return [{}] * n_items
    import pandas as pd

    if isinstance(metadata, list) and all(isinstance(each, Mapping) for each in metadata):
        records = metadata
    else:
        records = pd.DataFrame(metadata, dtype=object).to_dict("records")
    if len(records) != n_items:
        raise ValueError(f"metadata has {len(records):,} rows, for {n_items:,} items.")
    return [
        {str(name): None if pd.isna(value) is True else value for name, value in record.items()}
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
    if not len(numbers := db.numbers("SELECT number AS n FROM items")):
        raise ValueError("The collection is empty: there is nothing to export.")
    spaces = {"vector": StoredRows(db, numbers, None)}
    about = {"encoder": db.setting("encoder")}
    if models.in_use(db) is not None:
        spaces["learned"] = StoredRows(db, numbers, space := models.space(db, work))
        about["learned_metric"] = space.metric
    text, texts = pa.string(), pa.list_(pa.string())
    fields = {"id": text, "folder": text, "captions": texts, "metadata": text}
    fields |= {name: pa.list_(pa.float32(), rows.shape[1]) for name, rows in spaces.items()}
    schema = pa.schema(fields, {"xmodal": json.dumps(about)})
    with atomic_write(path) as file, parquet.ParquetWriter(file, schema) as writer:
        for block in split(len(numbers), BLOCK_ROWS):
            records = map(db.record, numbers[block].tolist())
            ids, folders, _, values, captions = zip(*records, strict=True)
            metadata = list(map(json.dumps, values))
            vectors = [
                pa.FixedSizeListArray.from_arrays(space[block].ravel(), space.shape[1])
                for space in spaces.values()
            ]
            writer.write_table(
                pa.table([ids, folders, captions, metadata, *vectors], schema=schema)
            )
