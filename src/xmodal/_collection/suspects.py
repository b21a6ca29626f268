"""The captions that look wrong."""

import warnings
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from xmodal._collection import models
from xmodal._collection.connection import Connection
from xmodal._collection.learned import Suspect
from xmodal._collection.models import VIEWS, Space
from xmodal._core.repeated import Repeated
from xmodal._core.work import Work
from xmodal._models.adapter import Adapter
from xmodal._validation.thresholds import MIN_GROUPS, N_FOLDS
from xmodal._validation.wrong_pairs import N_RIVALS, are_wrong, beaten_by

#: The captions that are read at a time.
BLOCK = 2048
#: The maximum number of photos, and of captions, on which each judging model is trained.
N_LEARNED = 2000
#: From this many photos on, half of them are enough to learn from.
FEW_PHOTOS = 400

#: The keys of a photo and of one of its captions.
Pair: TypeAlias = tuple[bytes, bytes]
Embed: TypeAlias = Callable[[np.ndarray, str], np.ndarray]


def find_suspects(db: Connection, work: Work) -> list[Suspect]:
    """The captions that are more likely wrong than true, worst first.

    The encoder alone doubts true captions whose words it does not know, and the `Adapter` in use
    remembers the wrong ones. So each part of the photos is judged by one fitted on the others.
    """
    captions = db.execute(
        "SELECT id, text, items.key, captions.key FROM items JOIN captions ON item = number "
        "WHERE captions.key IN (SELECT key FROM vectors) ORDER BY number, position"
    ).fetchall()
    if not captions:
        return []
    space, pairs = models.space(db, work), [caption[2:] for caption in captions]
    photos = sorted({photo for photo, _ in pairs})
    rivals = photos[:N_RIVALS]
    if len(photos) >= 2 * MIN_GROUPS and db.shared_space() and (space.adapts or not space.number):
        beaten, n_folds = np.empty(len(pairs)), N_FOLDS if len(photos) < FEW_PHOTOS else 2
        for judged in (set(photos[fold::n_folds]) for fold in range(n_folds)):
            rows = [row for row, (photo, _) in enumerate(pairs) if photo in judged]
            others = [photo for photo in photos if photo not in judged][:N_LEARNED]
            embed = _fitted(db, pairs, set(others), work).comparable
            beaten[rows] = _beaten(db, [pairs[row] for row in rows], rivals, embed, work)
    else:

        def without_hubs(vectors: np.ndarray, view: str) -> np.ndarray:
            return space.looks(space.comparable(vectors, view))

        beaten = _beaten(db, pairs, rivals, without_hubs, work)
    found = [
        Suspect(captions[row][0], captions[row][1], float(beaten[row]))
        for row in np.flatnonzero(are_wrong(beaten, len(rivals)))
    ]
    return sorted(found, key=lambda suspect: (-suspect.beaten_by, suspect.id))


def _fitted(db: Connection, pairs: Sequence[Pair], photos: set[bytes], work: Work) -> Space:
    sides = zip(*(pair for pair in pairs if pair[0] in photos), strict=True)
    views = {name: Repeated(*_read(db, keys)) for name, keys in zip(VIEWS, sides, strict=True)}
    model = Adapter(strength=2.0, bank_size=N_LEARNED, n_threads=work.n_threads, verbose=False)
    with warnings.catch_warnings(action="ignore"):  # of rows in a part, which no user could find
        return Space.of(model.fit(views))


def _beaten(
    db: Connection, pairs: Sequence[Pair], rival_keys: Sequence[bytes], embed: Embed, work: Work
) -> np.ndarray:
    """For each pair, the share of the rival photos that fit its caption better."""

    def embedded(keys: Sequence[bytes], view: str) -> np.ndarray:
        vectors, rows = _read(db, keys)
        return embed(vectors, view)[rows]

    rivals, starts, shares = embedded(rival_keys, "image"), range(0, len(pairs), BLOCK), []
    with work.bar("Checking captions", len(starts)) as step:
        for start in starts:
            photos, texts = zip(*pairs[start : start + BLOCK], strict=True)
            shares.append(beaten_by(embedded(texts, "text"), embedded(photos, "image"), rivals))
            step()
    return np.concatenate(shares)


def _read(db: Connection, keys: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct vector once, and each key's row."""
    row_of = {key: row for row, key in enumerate(dict.fromkeys(keys))}
    return db.vectors(row_of), np.array([row_of[key] for key in keys])
