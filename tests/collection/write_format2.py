"""Wrote format2/, which is never written again: python -m tests.collection.write_format2"""

import json
import os
import sqlite3
import warnings
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import xmodal as xm
from tests.collection.standin import StandIn
from tests.collection.write_format1 import draw_photos

FOLDER = Path(__file__).parent / "format2"
QUERIES = ("zoe okafor", "1987.10", "3.ppm", '"猫 rot0"')


def observed(collection):
    """All that a collection holds, as its methods show it."""
    info = asdict(collection.info())
    facts = ("n_verdicts", "encoder", "learned", "sources", "excluded", "removed", "n_former")
    return {
        "items": [[h.id, h.captions, h.metadata] for h in collection.search(where={})],
        "info": {name: info[name] for name in facts},
        "keywords": [
            sorted(hit.id for hit in collection.search(query, k=1 + 6 * many, mode="keywords"))
            for query, many in zip(QUERIES, (0, 0, 1, 1), strict=True)
        ],
        "nearest": collection.search(image=np.arange(12.0) - 6.2)[0].id,
        "verdicts": collection.verdicts("rot0"),
        "learned": collection.model.transform(np.ones((1, 12)), view="text")[0, -12:].tolist(),
    }


def main():
    warnings.simplefilter("ignore")
    (target := FOLDER / "photos").mkdir(parents=True)
    with TemporaryDirectory() as scratch:
        os.mkdir(photos := Path(scratch, "photos").resolve())
        draw_photos(photos)
        (collection := xm.Collection(Path(scratch, "c"), StandIn())).add(photos, exclude="white")
        collection.add(photos, dict.fromkeys(["red/1.ppm", "lime/5.ppm"], "Gift of Zoë Okafor"))
        (table := photos.parent / "numbers.csv").write_text("image,n\nblue/0.ppm,1987.10")
        collection.add(photos, table, caption_column=False)
        assert collection.learn().kept
        collection.judge("rot0", right=["red/1.ppm"], wrong=["red/2.ppm"])
        collection.remove("red/0.ppm")
        os.remove(photos / "red/1.ppm")
        collection.add(photos)
        with closing(sqlite3.connect(collection.path / "collection.sqlite")) as db:
            paths = {"items": ["folder"], "sources": ["supplied"], "former": ["folder", "supplied"]}
            for name, column in ((each, its) for each in paths for its in paths[each]):
                statement = f"UPDATE {name} SET {column} = replace({column}, ?, '/archive')"
                db.execute(statement, (str(photos.parent),))
            db.commit()
            db.execute("VACUUM INTO ?", (str(target / "collection.sqlite"),))
        with closing(sqlite3.connect(target / "collection.sqlite")) as db:
            db.execute("PRAGMA journal_mode = WAL")
        copy = Path(scratch, "copy")
        copy.mkdir()
        (copy / "collection.sqlite").write_bytes((target / "collection.sqlite").read_bytes())
        expected = json.dumps(observed(xm.Collection(copy, StandIn())), ensure_ascii=False)
    (FOLDER / "expected.json").write_text(expected + "\n", "utf-8")


if __name__ == "__main__":
    main()
