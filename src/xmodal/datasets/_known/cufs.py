"""CUFS: pairing photos with sketches by name, and the official split that the names give."""

import re
from pathlib import Path

import numpy as np

from xmodal.datasets._formats.arrays import Array

_NAME = re.compile(r"[fm]\d?-\d{3}-\d\d(-sz1)?", re.I)


def _plain_stem(file: Path) -> str:
    return re.sub(r"-sz1$", "", file.stem.lower())


def _cufs_stem(file: Path) -> str:
    """CUFS's training sketch F2-005-01-sz1 is of the photo f-005-01."""
    return re.sub(r"^([fm])2(?=-\d{3}-\d\d$)", r"\1", _plain_stem(file))


#: What a photo's name shares with its sketch's, from the strictest to the loosest.
PAIRING_KEYS = (_plain_stem, _cufs_stem)


def official_split(arrays: list[Array]) -> list[Array]:
    """The mask of the training pairs, whose sketches have a changed prefix, if this is CUFS."""
    sides = [list(map(Path, view.images)) for view in arrays if view.images is not None]
    if len(sides) != 2 or not all(_NAME.fullmatch(f.stem) for side in sides for f in side):
        return []
    renamed = np.array([_plain_stem(a) != _plain_stem(b) for a, b in zip(*sides, strict=False)])
    mask = Array("official", renamed, "CUFS's official split")
    return [mask] if len(arrays) == 3 and renamed.any() and not renamed.all() else []
