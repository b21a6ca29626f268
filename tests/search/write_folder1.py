"""Wrote the index folders in `folder1`, from generated data. They are never to be written again.

A new format gets a new script and a new folder.
"""

from pathlib import Path

import numpy as np

import xmodal as xm

FOLDER = Path(__file__).with_name("folder1")
CASES = {
    "approximate": {"metric": "cosine", "target_recall": 0.8},
    "exact": {"metric": "euclidean"},
    "hamming": {"metric": "hamming", "approximate": True, "n_probes": 2},
}


def write(name, options):
    """An index with two segments, rows in no list, and removed and updated items."""
    random, coded = np.random.default_rng(0), name == "hamming"
    values = random.standard_normal((1400, 10)).astype(np.float16)
    queries = (random.standard_normal((150, 10)) * np.linspace(0.2, 2, 10) + 1).astype(np.float32)
    if coded:
        values, queries = np.sign(values), np.sign(queries)
    ids = np.array([f"é{number}" for number in range(1400)]) if name == "exact" else None
    if name == "approximate":
        options = options | {"queries": queries[20:]}
    parts = [
        (values[at], None if ids is None else ids[at])
        for at in np.split(np.arange(1390), [1250, 1380])
    ]
    index = xm.Index(parts[0][0], ids=parts[0][1], path=FOLDER / name, **options)
    index.add(*parts[1]).add(*parts[2]).remove(index.ids[::50])
    index.update(values[1390:], index.ids[100:110])
    (FOLDER / name / "index.lock").unlink(missing_ok=True)
    if name == "approximate":
        xm.save(index, FOLDER / "approximate.xmodal")
    values[np.flatnonzero(np.arange(1390) % 50)[100:110]] = values[1390:]
    gallery = values[:1390][np.arange(1390) % 50 > 0]
    scores, found = index.search(queries[:20], 5)
    expected = {"gallery": gallery, "ids": index.ids, "queries": queries[:20]}
    np.savez_compressed(FOLDER / f"{name}.npz", scores=scores, found=found, **expected)


if __name__ == "__main__":
    FOLDER.mkdir()
    for case in CASES.items():
        write(*case)
