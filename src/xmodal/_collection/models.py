"""The learned models of a collection, of which the latest is in use, and its embeddings."""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from xmodal._collection.store import KEY_BYTES, Connection
from xmodal._core.contract import capabilities_of
from xmodal._core.rows import BLOCK_ROWS
from xmodal._core.threads import split
from xmodal._core.work import Work


def latest(db: Connection) -> int | None:
    """The number of the model in use, if any."""
    return db.value("SELECT max(number) FROM models")


def in_use(db: Connection) -> int | None:
    """The number of the model that search uses, if any."""
    return latest(db)


@dataclass(frozen=True)
class Space:
    """Where words meet photos: the encoder's own space, or a learned model's.

    `number` is None if photos keep the encoder's vectors, and otherwise that of the model.
    """

    number: int | None = None
    model: Any = None
    shared: bool = True

    @property
    def metric(self) -> str:
        return str(self.model.metric) if self.model else "cosine"

    def embed(self, vectors: np.ndarray, view: str) -> np.ndarray:
        """Rows to index, for the view "image", or to query with, for "text"."""
        if view == "text" and not (self.model or self.shared):
            raise ValueError(
                "Texts and photos have no shared space in this collection until it has learned "
                "one: run learn, and search with the learned model."
            )
        return embed(self.model, vectors, view)

    def example(self, vectors: np.ndarray) -> np.ndarray:
        """Photos as terms of a query. The hub correction is only for scores across the views."""
        rows = self.embed(vectors, "image")
        if n_hubs := capabilities_of(self.model).hub_columns:
            rows[:, -n_hubs:] = 0
        return rows


def space(db: Connection, work: Work, learned: bool = True) -> Space:
    """The space of the model in use, or else the encoder's."""
    if not learned or (number := in_use(db)) is None:
        return Space(shared=db.shared_space())
    return Space(number, read_model(db, number, work))


def read_model(db: Connection, number: int, work: Work) -> Any:
    from xmodal._storage import load

    with TemporaryDirectory() as folder:
        path = Path(folder, "model")
        path.write_bytes(db.value("SELECT archive FROM models WHERE number = ?", number))
        return load(path).set_params(n_threads=work.n_threads, verbose=False)


def seen_by(db: Connection, number: int | None) -> set[bytes]:
    """The keys of the photos that a model learned from."""
    keys = db.value("SELECT seen FROM models WHERE number = ?", number) or b""
    return {keys[start : start + KEY_BYTES] for start in range(0, len(keys), KEY_BYTES)}


def push(db: Connection, model: Any, seen: list[bytes], report: dict[str, Any]) -> None:
    from xmodal._storage import save

    with TemporaryDirectory() as folder:
        save(model, path := Path(folder, "model"))
        row = json.dumps(report), b"".join(seen), path.read_bytes()
    with db.change():
        db.execute("INSERT INTO models (report, seen, archive) VALUES (?, ?, ?)", row)
        db.execute("DELETE FROM embeddings")


def pop(db: Connection) -> None:
    with db.change():
        db.execute("DELETE FROM models WHERE number = ?", (latest(db),))
        db.execute("DELETE FROM embeddings")


def embed(model: Any, vectors: np.ndarray, view: str) -> np.ndarray:
    """Vectors in the model's space. With no model they stay as they are."""
    if model is None:
        return vectors
    return np.asarray(model.transform(vectors, view=view), np.float32)


def keep_embeddings(db: Connection, work: Work) -> None:
    """Store the photos' embeddings under the model in use, so that readers need not make them."""
    if (number := latest(db)) is None:
        return
    query = "SELECT DISTINCT key FROM items WHERE key NOT IN (SELECT key FROM embeddings)"
    if not (keys := [key for (key,) in db.execute(query)]):
        return
    model, blocks = read_model(db, number, work), split(len(keys), BLOCK_ROWS)
    with work.bar("Embedding", len(blocks)) as step:
        for block in blocks:
            rows = embed(model, db.vectors(keys[block]), "image")
            with db.change():
                db.put_vectors(keys[block], rows, "embeddings")
            step()
