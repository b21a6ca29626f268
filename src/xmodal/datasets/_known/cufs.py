"""CUFS's photos and sketches: how their names pair, and the split that they tell."""

import re
from pathlib import Path

import numpy as np

from xmodal.datasets._formats.variables import Variable


def _plain_stem(file: Path) -> str:
    return re.sub(r"-sz1$", "", file.stem.lower())


def _cufs_stem(file: Path) -> str:
    """CUFS's training sketch F2-005-01-sz1 is of the photo f-005-01."""
    return re.sub(r"^([fm])2-", r"\1-", _plain_stem(file))


#: What a photo's name shares with its sketch's, from the strictest to the loosest.
PAIRING_KEYS = (_plain_stem, _cufs_stem)


def official_split(variables: list[Variable]) -> list[Variable]:
    """The mask of the training pairs, whose sketches have a changed prefix."""
    if len(variables) != 3:
        return []
    pairs = zip(*(np.asarray(view.images) for view in variables[:2]), strict=True)
    renamed = np.array([_plain_stem(Path(a)) != _plain_stem(Path(b)) for a, b in pairs])
    mask = Variable("official", renamed, "CUFS's official split", "other")
    return [mask] if renamed.any() and not renamed.all() else []
