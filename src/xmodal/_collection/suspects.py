"""The captions that look wrong."""

from collections.abc import Callable, Sequence

import numpy as np

from xmodal._collection import models
from xmodal._collection.connection import Connection
from xmodal._collection.learned import Suspect
from xmodal._core.work import Work
from xmodal._validation.wrong_pairs import N_RIVALS, are_wrong, beaten_by

#: The captions that are read at a time.
BLOCK = 2048
#: The encoder does not know the captions' words if the usual one is beaten by this share.
UNKNOWN_WORDS = 0.15


def find_suspects(db: Connection, work: Work) -> list[Suspect]:
    """The captions that are more likely wrong than true, worst first."""
    captions = db.execute(
        "SELECT id, text, items.key, captions.key FROM items JOIN captions ON item = number "
        "WHERE captions.key IN (SELECT key FROM vectors) ORDER BY number, position"
    ).fetchall()
    if not captions:
        return []
    space, pairs = models.space(db, work), [caption[2:] for caption in captions]
    # An Adapter remembers its captions a little, wrong ones too, so the encoder is the better
    # judge, unless it does not know their words. A hub correction is left out too.
    beaten, n_rivals = _beaten(db, pairs, lambda *a: space.looks(space.comparable(*a)), work)
    if space.adapts and np.median(beaten) > UNKNOWN_WORDS:
        beaten, n_rivals = _beaten(db, pairs, space.comparable, work)
    found = [
        Suspect(captions[row][0], captions[row][1], float(beaten[row]))
        for row in np.flatnonzero(are_wrong(beaten, n_rivals))
    ]
    return sorted(found, key=lambda suspect: (-suspect.beaten_by, suspect.id))


def _beaten(
    db: Connection,
    pairs: list[tuple[bytes, bytes]],
    embed: Callable[[np.ndarray, str], np.ndarray],
    work: Work,
) -> tuple[np.ndarray, int]:
    """For the keys of each photo and caption, the share of rivals that fit better; and how many."""

    def embedded(keys: Sequence[bytes], view: str) -> np.ndarray:
        distinct = {key: row for row, key in enumerate(dict.fromkeys(keys))}
        return embed(db.vectors(distinct), view)[[distinct[key] for key in keys]]

    rivals = embedded(sorted({photo for photo, _ in pairs})[:N_RIVALS], "image")
    starts, shares = range(0, len(pairs), BLOCK), []
    with work.bar("Checking captions", len(starts)) as step:
        for start in starts:
            photos, texts = zip(*pairs[start : start + BLOCK], strict=True)
            shares.append(beaten_by(embedded(texts, "text"), embedded(photos, "image"), rivals))
            step()
    return np.concatenate(shares), len(rivals)
