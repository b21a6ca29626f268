"""Wrote format1/, which is never written again: python -m tests.collection.write_format1"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import xmodal as xm
from tests.collection.standin import COLOURS, FOREIGN, StandIn, draw, foreign_features
from xmodal._collection import models

FOLDER = Path(__file__).parent / "format1"


def draw_photos(folder):
    """Files that have the same bytes wherever they are drawn. Writes their captions beside them."""
    with Path(folder, "metadata.jsonl").open("w") as file:
        for a, b in np.ndindex(8, 8):
            draw(Path(folder, name := f"{COLOURS[a]}/{b}.ppm"), COLOURS[a], COLOURS[b], side=2)
            texts = [f"{FOREIGN[a]}0 {FOREIGN[b]}1", f"猫 {FOREIGN[a]}0 {FOREIGN[b]}1"]
            print(json.dumps({"file_name": name, "caption": texts, "odd": b % 2}), file=file)


def observed(collection):
    """All that a collection holds, as its methods show it. This undoes its models."""
    items = [
        [hit.id, hit.captions, hit.metadata] for hit in map(collection.__getitem__, collection)
    ]
    query, states = "rot0 blau1" if collection.encoder else np.arange(6.0), []
    while True:
        with collection._store.writing() as db:
            if number := models.latest(db):  # search uses a model only once it has passed
                models.amend(db, number, {"checks": []})
        hits = collection.search(query, k=5, where={"odd": 1})
        learned = collection.learned
        states.append(
            {
                "ids": [hit.id for hit in hits],
                "scores": [hit.score for hit in hits],
                "report": learned and dict(list(vars(learned).items())[:9]),
            }
        )
        if not learned:
            return {"items": items, "states": states}
        collection.undo()


def main():
    FOLDER.mkdir()
    expected = {}
    with TemporaryDirectory() as scratch:
        draw_photos(scratch)
        (photos := xm.Collection(Path(scratch, "photos"), StandIn())).add(scratch)
        image, text, owner = foreign_features(64, 6)
        own = xm.Collection(Path(scratch, "own"))
        own.add_features(range(64), image, text, owner=owner, metadata={"odd": np.arange(64) % 2})
        for collection in (photos, own):
            assert all(collection.learn(xm.baselines.CCA(n)).kept for n in (2, 6))
            (target := FOLDER / collection.path.name).mkdir()
            with closing(sqlite3.connect(collection.path / "collection.sqlite")) as db:
                db.executescript("UPDATE items SET folder = '/photos' WHERE folder IS NOT NULL")
                db.execute("VACUUM INTO ?", (str(target / "collection.sqlite"),))
            with closing(sqlite3.connect(target / "collection.sqlite")) as db:
                db.execute("PRAGMA journal_mode = WAL")
            expected[target.name] = observed(collection)
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
