"""Files for other platforms to open: python -m tests.storage.exchange FOLDER

Writes every kind of model, index and collection, from generated data, into FOLDER/PLATFORM, and
beside each what it gives here. test_exchange.py opens those of all the platforms in a folder.
"""

import json
import shutil
import sys
import sysconfig
import warnings
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import xmodal as xm
from tests.collection.standin import StandIn, foreign_features
from tests.collection.write_format1 import draw_photos
from tests.storage import zoo

#: Enough items, and wide enough, for the int8 filter.
N_ITEMS, WIDTH = 4200, 64
INDEXES = {
    "exact": {"metric": "euclidean"},
    "approximate": {"metric": "cosine", "approximate": True},
    "binary": {"metric": "hamming"},
    "binary-approximate": {"metric": "hamming", "approximate": True, "n_probes": 8},
}


def rows(n_rows, metric):
    """Sums of whole numbers, which are the same on every platform."""
    centres = np.random.default_rng(0).integers(-40, 40, (50, WIDTH))
    noise = np.random.default_rng(n_rows).integers(-20, 20, (n_rows, WIDTH))
    values = np.float32(centres[np.arange(n_rows) % 50] + noise + 0.5)
    return np.sign(values) if metric == "hamming" else values


def write_model(case, path):
    xm.save(zoo.fitted(case), path)


def read_model(path):
    return [array.tolist() for array in zoo.outputs(xm.load(path), zoo.VIEWS[:8])]


def write_index(options, path):
    """A folder that has had items added, removed and updated, and the same index as one file."""
    ids, new = np.array([f"é{i}" for i in range(N_ITEMS + 30)]), rows(40, options["metric"])
    gallery = rows(N_ITEMS, options["metric"])
    index = xm.Index(gallery, ids=ids[:N_ITEMS], path=path / "folder", **options)
    index.add(new[:30], ids[N_ITEMS:]).remove(ids[::100]).update(new[30:], ids[1:11])
    xm.save(index, path / "file.xmodal")


def read_index(path):
    results = []
    for index in (xm.Index.open(path / "folder", verify=True), xm.load(path / "file.xmodal")):
        queries = rows(9, index.metric)
        results += index.search(queries, 5)
        index.add(queries[:2], ["a", "b"]).remove(results[-1][3, :1])
        results += index.search(queries, 5)
    return [array.tolist() for array in results]


def write_photos(path):
    (photos := path / "fotós").mkdir(parents=True)
    draw_photos(photos)
    (collection := xm.Collection(path / "collection", StandIn())).add(photos)
    assert collection.learn(xm.baselines.CCA(6)).kept
    collection.judge("rot0", right=["red/1.ppm"], wrong=["red/2.ppm"])
    collection.remove("red/0.ppm")


def read_photos(path):
    """The photos are no longer where the collection saw them, and it must know them again."""
    collection = xm.Collection(path / "collection", StandIn())
    results = {
        "items": [[hit.id, hit.captions, hit.metadata] for hit in collection.search(where={})],
        "text": ranked(collection.search("rot0 blau1", k=5, where={"odd": 1})),
        "image": ranked(collection.search(image=path / "fotós" / "blue" / "3.ppm", k=1)),
        "keywords": sorted(hit.id for hit in collection.search('"猫 rot0"', mode="keywords")),
        "verdicts": collection.verdicts("rot0"),
        "names": [hit.path.name for hit in collection.search(where={})],
    }
    report = asdict(collection.add(path / "fotós"))
    counts = {name: report[name] for name in ("added", "updated", "unchanged")}
    return results | counts | {"found": collection["blue/3.ppm"].path.is_relative_to(path)}


def write_features(path):
    image, text, owner = foreign_features(64, 6)
    collection = xm.Collection(path)
    collection.add_features(range(64), image, text, owner=owner, metadata={"n": np.arange(64)})
    assert collection.learn(xm.baselines.CCA(6)).kept


def read_features(path):
    return ranked(xm.Collection(path).search(np.arange(6.0), k=5, where={"n": {">=": 20}}))


def ranked(hits):
    return [[hit.id, hit.score] for hit in hits]


#: For each file or folder, how it is written, and how its results are read.
KINDS = {
    **{f"{case}.xmodal": (partial(write_model, case), read_model) for case in zoo.CASES},
    **{f"index-{name}": (partial(write_index, INDEXES[name]), read_index) for name in INDEXES},
    "collection-photos": (write_photos, read_photos),
    "collection-features": (write_features, read_features),
}


def results(path):
    """What a file or folder gives, as JSON would hold it. Reading changes only a copy."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        copy = Path(scratch, path.name).resolve()
        (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return json.loads(json.dumps(KINDS[path.name][1](copy)))


def write(path):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        KINDS[path.name][0](path)
    path.with_name(f"{path.name}.json").write_text(json.dumps(results(path)))


if __name__ == "__main__":
    folder = Path(sys.argv[1], sysconfig.get_platform())
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for kind in KINDS:
        write(folder / kind)
