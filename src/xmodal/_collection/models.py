"""The stored models of a collection, the space of the one in use, and its embeddings.

A search passes through here, so scikit-learn is imported only for a model that needs it.
"""

import io
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from xmodal._collection.connection import KEY_BYTES, Connection, DamageError, decoded
from xmodal._core.contract import Estimator, capabilities_of
from xmodal._core.work import Work
from xmodal._solvers.adaptation import Adaptation
from xmodal._solvers.fading import directions

VIEWS = ("image", "text")
#: The method whose fitted arrays are all that a search needs.
KERNEL_RIDGE = "kernel ridge regression"
#: The photos that are embedded at a time, and the models that stay in memory.
BLOCK, N_CACHED = 1024, 4

_cached: dict[tuple[str, int, str], "Space"] = {}


@dataclass(frozen=True)
class Space:
    """The space in which words and photos are compared: the encoder's, or a learned model's.

    Attributes
    ----------
    number : int or None
        That of the stored model. None if photos keep the encoder's vectors.
    transform : callable or None
        The model, as a function of rows and of their view's position.
    shared : bool
        Texts and photos can be compared with no model.
    n_visual : int or None
        The number of leading columns that are used to compare photos with photos.
    adapts : bool
        The model is an `Adapter`, so those columns are the encoder's own vector.
    feedback : float
        The weight of pseudo-relevance feedback.
    """

    number: int | None = None
    transform: Callable[[np.ndarray, int], Any] | None = None
    metric: str = "cosine"
    shared: bool = True
    n_visual: int | None = None
    adapts: bool = False
    feedback: float = 0.0

    @classmethod
    def of(cls, model: Estimator, feedback: float = 0.0) -> Self:
        """The space of a fitted model."""
        from xmodal._models.adapter import Adapter

        space = cls(None, model.transform, model.metric, feedback=feedback)
        if isinstance(model, Adapter):
            return replace(space, n_visual=model.n_features_[0], adapts=True)
        return replace(space, n_visual=-capabilities_of(model).hub_columns or None)

    def embed(self, vectors: np.ndarray, view: str) -> np.ndarray:
        """Rows to index, for the view "image", or to query with, for "text"."""
        if self.transform is not None:
            return np.asarray(self.transform(vectors, VIEWS.index(view)), np.float32)
        if view == "text" and not self.shared:
            raise ValueError(
                "Texts and photos have no shared space in this collection until it has learned "
                "one: run learn, and search with the learned model."
            )
        return vectors

    def comparable(self, vectors: np.ndarray, view: str) -> np.ndarray:
        """As `embed`, but in a form whose dot products are the scores."""
        return self.scaled(self.embed(vectors, view))

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        """Embeddings in a form whose dot products are the scores."""
        return directions(rows) if self.metric == "cosine" else rows

    def example(self, vectors: np.ndarray) -> np.ndarray:
        """Photos as terms of a query."""
        return self.looks(self.embed(vectors, "image"))

    def looks(self, rows: np.ndarray) -> np.ndarray:
        """Embeddings with 0 in the columns that only serve scores between words and photos."""
        kept = np.zeros_like(rows)
        kept[..., : self.n_visual] = rows[..., : self.n_visual]
        return kept


def latest(db: Connection) -> int | None:
    """The number of the last model that was stored, if any."""
    return db.value("SELECT max(number) FROM models")


def record_of(db: Connection, number: int) -> dict[str, Any]:
    """The stored report of a model, with the settings by which it is served."""
    return dict(decoded(db.value("SELECT report FROM models WHERE number = ?", number)))


def in_use(db: Connection) -> int | None:
    """The number of the model that search uses, if any: the latest, if it has passed the checks.

    Release 0.2 stored models with no checks. Such a model is used only where words could not find
    photos without it, so that it can make nothing worse.
    """
    if (number := latest(db)) is None:
        return None
    if "checks" in (record := record_of(db, number)):
        return number if record["kept"] else None
    if db.setting("image_width") and db.shared_space():  # own features, perhaps only of one width
        n_photos = record["n_held_out"]
        chance = float(np.mean(np.minimum(np.array([1, 5, 10]) / n_photos, 1)))
        doubt = 2 * (chance * (1 - chance) / n_photos) ** 0.5
        return number if record["untrained"] <= chance + doubt else None
    return None if db.shared_space() else number


def space(db: Connection, work: Work, learned: bool = True) -> Space:
    """The space of the model in use, or else the encoder's."""
    if not learned or (number := in_use(db)) is None:
        return Space(shared=db.shared_space())
    record, file = record_of(db, number), db.execute("PRAGMA database_list").fetchone()[2]
    if (found := _cached.get(key := (file, number, json.dumps(record)))) is None:
        if record.get("method") == KERNEL_RIDGE:
            found = _space_of_arrays(_archive(db, number))
        else:
            found = Space.of(read_model(db, number, work))
        _cached[key] = found = replace(found, number=number, feedback=record.get("feedback", 0.0))
        for old in list(_cached)[:-N_CACHED]:
            _cached.pop(old, None)
    return found


def _archive(db: Connection, number: int) -> io.BytesIO:
    return io.BytesIO(db.value("SELECT archive FROM models WHERE number = ?", number))


def _space_of_arrays(archive: io.BytesIO) -> Space:
    """The space of a saved `Adapter` that holds no other model, read by NumPy alone."""
    try:
        members = np.load(archive)

        def resolved(node: dict[str, Any]) -> Any:
            return members[node["file"]] if node.get("type") == "array" else node

        model = json.loads(members["manifest.json"], object_hook=resolved)["content"]["model"]
        adaptation = Adaptation.from_state(model["state"]["_adaptation_"])
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise DamageError(f"its learned model cannot be read ({error})") from error
    transform = partial(_adapted, adaptation)
    return Space(None, transform, "dot", n_visual=adaptation.n_features, adapts=True)


def _adapted(adaptation: Adaptation, vectors: np.ndarray, position: int) -> np.ndarray:
    if vectors.shape[1] != adaptation.n_features:
        raise ValueError(
            f"The {VIEWS[position]} vector has {vectors.shape[1]} values, but photos have "
            f"{adaptation.n_features}."
        )
    return adaptation.embed(vectors.astype(np.float32, copy=False), position)


def read_model(db: Connection, number: int, work: Work) -> Estimator:
    from xmodal._models.settings import set_throughout
    from xmodal._storage import load

    try:
        model: Estimator = load(_archive(db, number))
    except ValueError as error:
        raise DamageError(f"its learned model cannot be read ({error})") from error
    return set_throughout(model, n_threads=work.n_threads, verbose=False)


def seen_by(db: Connection, number: int | None) -> set[bytes]:
    """The keys of the photos that a model learned from."""
    keys = db.value("SELECT seen FROM models WHERE number = ?", number) or b""
    return {keys[start : start + KEY_BYTES] for start in range(0, len(keys), KEY_BYTES)}


def push(db: Connection, model: Estimator, seen: Iterable[bytes], record: dict[str, Any]) -> None:
    """Store a model, which search then uses."""
    from xmodal._storage import save

    save(model, archive := io.BytesIO())
    # A collection may be made anew in the same place, and must not be served from the cache.
    record = record | {"token": os.urandom(8).hex()}
    row = json.dumps(record), b"".join(seen), archive.getbuffer()
    with db.change():
        db.execute("INSERT INTO models (report, seen, archive) VALUES (?, ?, ?)", row)
        db.execute("DELETE FROM embeddings")


def amend(db: Connection, number: int, changes: dict[str, Any]) -> None:
    """Add to the stored report of a model."""
    record = json.dumps(record_of(db, number) | changes)
    with db.change():
        db.execute("UPDATE models SET report = ? WHERE number = ?", (record, number))


def pop(db: Connection) -> None:
    with db.change():
        db.execute("DELETE FROM models WHERE number = ?", (latest(db),))
        db.execute("DELETE FROM embeddings")


def keep_embeddings(db: Connection, work: Work, keys: Iterable[bytes] | None = None) -> None:
    """Store photos' embeddings under the model in use, so that readers need not make them.

    Only the photos with these `keys` are looked at, if any are given.
    """
    if in_use(db) is None:
        return
    if keys is None:
        query = "SELECT DISTINCT key FROM items WHERE key NOT IN (SELECT key FROM embeddings)"
        missing = [key for (key,) in db.execute(query)]
    else:
        query = "SELECT 1 FROM embeddings WHERE key = ?"
        missing = [key for key in dict.fromkeys(keys) if not db.value(query, key)]
    if not missing:
        return
    learned, starts = space(db, work), range(0, len(missing), BLOCK)
    with work.bar("Embedding", len(starts)) as step:
        for block in (missing[start : start + BLOCK] for start in starts):
            rows = learned.embed(db.vectors(block), "image")
            with db.change():
                db.put_vectors(block, rows, "embeddings")
            step()
