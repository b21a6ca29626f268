"""Collections of format 1 keep opening, and other files are refused."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import xmodal as xm
from tests.collection.write_format1 import FOLDER, draw_photos, observed

pytestmark = pytest.mark.usefixtures("encoded")


@pytest.mark.parametrize("name", ["photos", "own"])
def test_a_frozen_collection_opens_whole(name):
    expected = json.loads((FOLDER / "expected.json").read_text())[name]
    for state in expected["states"]:
        state["scores"] = pytest.approx(state["scores"], abs=1e-5)
    assert len(expected["states"]) == 3
    assert observed(xm.Collection(shutil.copytree(FOLDER / name, "c"))) == expected


def test_a_frozen_collection_knows_its_photos_captions_and_training_set(encoded):
    collection = xm.Collection(shutil.copytree(FOLDER / "photos", "c"))
    os.mkdir("p")
    draw_photos("p")
    with pytest.warns(UserWarning, match="metadata.jsonl"):
        assert collection.add("p").unchanged == len(collection) == 64 and not encoded
    with pytest.warns(UserWarning, match=r"learned from \d+ of the held-out"):
        collection.learn(xm.baselines.CCA(), test={"odd": 1})


@pytest.mark.parametrize(
    ("statement", "message"),
    [("user_version = 2", "format version 2.*Upgrade"), ("application_id = 7", "another program")],
)
def test_other_databases_are_refused(colours, statement, message):
    with closing(sqlite3.connect("c/collection.sqlite")) as db:
        db.execute(f"PRAGMA {statement}")
    for call in (lambda: xm.Collection("c"), lambda: colours.add("photos")):
        with pytest.raises(ValueError, match=message):
            call()


def test_damaged_files_and_wrong_paths_are_named(colours):
    file = Path("c/collection.sqlite")
    for data in (file.read_bytes()[:40_000], b"not a database" * 100):
        file.write_bytes(data)
        with pytest.raises(ValueError, match=r"collection\.sqlite is damaged"):
            xm.Collection("c").search("red")
    with pytest.raises(ValueError, match="is a file"):
        xm.Collection("captions.csv")
    with pytest.raises(FileNotFoundError, match="no collection in"):
        xm.Collection("typo").search("red")
    assert not Path("typo").exists()


def test_a_collection_that_was_killed_as_it_was_made_is_empty(colours):
    Path("c/collection.sqlite").write_bytes(b"")
    assert len(xm.Collection("c")) == 0 and colours.search("red") == []
    assert colours.add("photos").added == len(colours.search("red")) == 8


def test_a_collection_on_a_read_only_disk_is_searched(colours, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    with colours._store.reading():
        assert not list(Path("c").glob("*-wal")), "nothing is written beside it"
    assert colours.search("red")[0].id == "warm/red.png"
    with pytest.raises(PermissionError, match="read-only"):
        colours.add("photos")
