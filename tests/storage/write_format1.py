"""Adds to format1/ a saved file, and its expected output, for each case that has none.

    python -m tests.storage.write_format1

The files that are there stand for users' files, so they are never written again.
"""

from pathlib import Path

import numpy as np

import xmodal as xm
from tests.storage.zoo import CASES, LABELS, VIEWS, fitted, outputs

FOLDER = Path(__file__).parent / "format1"
EXPECTED = FOLDER / "expected.npz"
N_ROWS = 5


def main():
    FOLDER.mkdir(exist_ok=True)
    arrays = {"image": VIEWS["image"], "text": VIEWS["text"], "labels": LABELS}
    if EXPECTED.exists():
        with np.load(EXPECTED) as earlier:
            arrays = dict(earlier)
    views = xm.Views(image=arrays["image"], text=arrays["text"])[:N_ROWS]
    for case in CASES:
        if not (path := FOLDER / f"{case}.xmodal").exists():
            xm.save(fitted(case), path)
            arrays |= {f"{case}/{i}": a for i, a in enumerate(outputs(fitted(case), views))}
    np.savez_compressed(EXPECTED, **arrays)


if __name__ == "__main__":
    main()
