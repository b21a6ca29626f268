"""The stored captions, or the tags, that fit a photo."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xmodal._collection.connection import Connection
from xmodal._collection.gallery import read_rows
from xmodal._collection.models import Space

#: The captions that are read at a time, and the most that an `Adapter` then scores.
BLOCK, SHORTLIST = 4096, 1024
#: The photos on which a text's usual score is measured.
N_USUAL = 256


class Suggestion(NamedTuple):
    """A caption or a tag. Its score is how much better it fits this photo than the usual one."""

    text: str
    score: float


def stored_captions(
    db: Connection, space: Space, photo: np.ndarray, k: int
) -> tuple[list[str], np.ndarray]:
    """The distinct captions that may fit a photo, and their vectors."""
    rows = db.execute(
        "SELECT text, min(key) FROM captions WHERE text IS NOT NULL "
        "AND key IN (SELECT key FROM vectors) GROUP BY text"
    ).fetchall()
    if len(rows) > (count := max(SHORTLIST, k)):
        # An adapted space starts with the encoder's own, which is quicker and good enough here.
        quick = Space() if space.adapts else space
        query = quick.comparable(photo[None], "image")[0] - _usual_photo(db, quick)
        keys = [key for _, key in rows]
        scores = [
            quick.comparable(db.vectors(keys[start : start + BLOCK]), "text") @ query
            for start in range(0, len(keys), BLOCK)
        ]
        rows = [rows[row] for row in np.argsort(-np.concatenate(scores), kind="stable")[:count]]
    vectors = db.vectors(key for _, key in rows) if rows else np.empty((0, 0), np.float32)
    return [text for text, _ in rows], vectors


def best_texts(
    db: Connection,
    space: Space,
    photo: np.ndarray,
    texts: Sequence[str],
    vectors: np.ndarray,
    k: int,
) -> list[Suggestion]:
    """The best texts. Some score high for every photo, so each one's mean score is subtracted."""
    if not texts:
        return []
    query = space.comparable(photo[None], "image")[0] - _usual_photo(db, space)
    scores = space.comparable(vectors, "text") @ query
    best = np.argsort(-scores, kind="stable")[:k].tolist()
    return [Suggestion(texts[row], float(scores[row])) for row in best]


def _usual_photo(db: Connection, space: Space) -> np.ndarray:
    """The mean embedding of a sample. Keys are digests, so the first ones are as good as random."""
    numbers = db.numbers("SELECT number AS n FROM items ORDER BY key LIMIT ?", N_USUAL)
    return space.scaled(read_rows(db, numbers, space)).mean(axis=0)
