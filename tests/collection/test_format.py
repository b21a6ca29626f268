"""Collections of every format keep opening, damage is named, and other files are refused."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import xmodal as xm
from tests.collection import write_format2
from tests.collection.write_format1 import FOLDER, draw_photos, observed
from xmodal._collection import connection, models, store

pytestmark = pytest.mark.usefixtures("encoded")


@pytest.mark.parametrize("name", ["photos", "own"])
def test_a_frozen_collection_opens_whole(name):
    expected = json.loads((FOLDER / "expected.json").read_text())[name]
    for state in expected["states"]:
        state["scores"] = pytest.approx(state["scores"], abs=1e-5)
        del state["suspects"]  # which are worked out, not stored
    assert len(expected["states"]) == 3
    assert observed(xm.Collection(shutil.copytree(FOLDER / name, "c"))) == expected


def test_a_frozen_collection_knows_its_photos_captions_and_training_set(encoded):
    collection = xm.Collection(shutil.copytree(FOLDER / "photos", "c"))
    os.mkdir("p")
    draw_photos("p")
    with pytest.warns(UserWarning, match="metadata.jsonl"):
        assert collection.add("p").unchanged == len(collection) == 64 and not encoded
    with collection._store.reading() as db:
        keys = {key for (key,) in db.execute("SELECT key FROM items")}
        assert len(keys & models.seen_by(db, models.latest(db))) == 51


@pytest.mark.parametrize(
    ("statement", "message"),
    [("user_version = 3", "format version 3.*Upgrade"), ("application_id = 7", "another program")],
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
    for log in Path("c").glob("*.sqlite-*"):
        log.unlink()
    with colours._store.reading():
        assert not list(Path("c").glob("*-wal")), "nothing is written beside it"
    assert colours.search("red")[0].id == "warm/red.png"
    with pytest.raises(PermissionError, match="read-only"):
        colours.add("photos")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_frozen_collection_of_format_2_opens_whole_and_remembers():
    expected = json.loads((write_format2.FOLDER / "expected.json").read_text("utf-8"))
    expected["learned"] = pytest.approx(expected["learned"], abs=1e-4)
    collection = xm.Collection(shutil.copytree(write_format2.FOLDER / "photos", "c"))
    assert write_format2.observed(collection) == expected
    os.mkdir("p")
    draw_photos("p")
    report = collection.add("p")
    assert (report.restored, report.left_out, report.added, report.updated) == (1, 1, 0, 0)
    assert collection["red/1.ppm"].captions[-1] == "Gift of Zoë Okafor"
    assert collection.verdicts("rot0") == {"red/1.ppm": True, "red/2.ppm": False}


def dump(folder):
    with closing(sqlite3.connect(Path(folder, store.FILE))) as db:
        return db.execute("PRAGMA user_version").fetchone(), list(db.iterdump())


def test_a_migration_that_is_cut_short_leaves_format_1_as_it_was(monkeypatch):
    before = dump(shutil.copytree(FOLDER / "photos", "c"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(connection.Connection, "_drop", lambda *_: 1 / 0)  # the last step
        xm.Collection("c")
    assert dump("c") == before and before[0] == (1,)
    assert xm.Collection("c").info().sources == {"format 1": 64}


def test_a_read_only_collection_of_format_1_opens_and_stays_as_it_is(monkeypatch):
    folder, access = shutil.copytree(FOLDER / "photos", Path("c").absolute()), os.access
    before = {file: file.read_bytes() for file in folder.iterdir()}
    monkeypatch.setattr(os, "access", lambda p, mode: Path(p) != folder and access(p, mode))
    collection = xm.Collection("c")
    expected = json.loads((FOLDER / "expected.json").read_text())["photos"]["items"]
    assert [[h.id, h.captions, h.metadata] for h in collection.search(where={})] == expected
    assert collection.search('"rot0 blau1"')[0].id == "red/2.ppm" and collection.info().n_items
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_file_that_filled_format_1_takes_its_captions_over_and_no_other_does():
    collection = xm.Collection(shutil.copytree(FOLDER / "photos", "c"))
    os.mkdir("p")
    draw_photos("p")
    Path("notes.csv").write_text("image,caption,seen\nred/0.ppm,a note,yes")
    collection.add("p", "notes.csv")
    assert collection["red/0.ppm"].captions == ["rot0 rot1", "猫 rot0 rot1", "a note"]
    table = Path("p/metadata.jsonl")
    table.write_bytes(table.read_bytes().replace(b'["rot0 rot1", ', b'["corrected", '))
    assert collection.add("p").updated == 1 and "format 1" not in collection.info().sources
    assert collection["red/0.ppm"].captions == ["corrected", "猫 rot0 rot1", "a note"]


def test_a_zeroed_block_is_named_or_changes_nothing():
    random, n_items = np.random.default_rng(0), 120
    image, text = random.normal(size=(2, n_items, 64))
    captions = [
        f"caption {row} " + " ".join(map(str, random.integers(0, 999, 9))) for row in range(120)
    ]
    metadata = {"note": [f"note {row:040}" for row in range(n_items)], "n": range(n_items)}
    xm.Collection("sound").add_features(
        range(n_items), image, text, captions=captions, metadata=metadata
    )

    def seen(collection):
        words = " ".join(map(str, range(0, 999, 40)))
        return [
            list(collection),
            collection.search(image=image[0], k=n_items),
            collection.search(where={"n": {">": 60}}, sort="-n"),
            collection.search(words, k=n_items, mode="keywords"),
            [collection.search(f"note {row:040}", k=1) for row in (3, 77)],
            [collection[row] for row in (0, 50, 119)],
        ]

    expected, data = seen(xm.Collection("sound")), Path("sound", store.FILE).read_bytes()
    outcomes = []
    for start in (at for at in range(0, len(data), 4096) if any(data[at : at + 4096])):
        os.mkdir(folder := str(start))
        Path(folder, store.FILE).write_bytes(data[:start] + bytes(4096) + data[start + 4096 :])
        named = []
        for read in (seen, xm.Collection.info):
            try:
                found = read(xm.Collection(folder))
                assert read is not seen or found == expected, start
            except ValueError as error:
                assert "is damaged" in str(error), start
                named.append(read)
        assert named != [seen], "info misses no damage that a search meets"
        outcomes.append(len(named))
        shutil.rmtree(folder)
    assert outcomes.count(2) > 20 and outcomes.count(1) > 5


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("vectors SET vector = zeroblob(length(vector))", "the vector of 'warm/red.png' has"),
        ("captions SET text = 'all rad' WHERE text = 'all red'", "record of 'warm/red.png' does"),
        ("items SET metadata = replace(metadata, 'warm', 'worm')", "record of 'warm/magenta.png'"),
    ],
)
def test_damage_that_sqlite_cannot_see_is_named(colours, damage, named):
    with closing(sqlite3.connect("c/collection.sqlite")) as db, db:
        only = " WHERE key IN (SELECT key FROM items WHERE id = 'warm/red.png')"
        db.execute(f"UPDATE {damage}" + only * damage.startswith("vectors"))
    with pytest.raises(ValueError, match=r"is damaged.*checksum"):
        colours.search("red")
    with pytest.raises(ValueError, match=named):
        colours.info()


READER = """
import os, sys
import xmodal as xm
collection = xm.Collection(sys.argv[1])
collection.search(where={})
if os.getuid() == 0:
    os.setuid(65534)
print(os.access(sys.argv[1], os.W_OK), flush=True)
for _ in sys.stdin:
    with collection._store.reading() as db:
        print(len(db.ids()), flush=True)
        input()
        print(len([db.record(number) for (number,) in db.execute("SELECT number FROM items")]))
    print(len(collection.search(where={})), flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs two accounts; Wine has one")
def test_a_reader_that_may_not_write_reads_correctly_while_the_owner_writes():
    def write(n_items):
        permit(0o755)
        owner.add_features(range(n_items), np.random.default_rng(n_items).random((n_items, 200)))
        permit(0o555)

    def permit(mode):
        for path in (owner.path.parent, owner.path, *owner.path.iterdir()):
            path.chmod(mode)

    def ask():
        print(file=reader.stdin, flush=True)
        return int(reader.stdout.readline())

    with tempfile.TemporaryDirectory() as folder:  # other accounts cannot enter pytest's own
        (owner := xm.Collection(Path(folder, "c"))).add_features([0], np.ones((1, 200)))
        write(100)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", READER, owner.path], **pipes) as reader:
            assert reader.stdout.readline() == "False\n"
            for before, after in ((100, 300), (300, 500)):
                assert ask() == before
                write(after)
                assert (ask(), int(reader.stdout.readline())) == (before, after)


def test_a_full_disk_and_a_lock_that_cannot_be_made_are_named(colours, monkeypatch):
    opened = store.Store._open

    def limited(self, mode):
        (db := opened(self, mode)).execute("PRAGMA max_page_count = 1")  # no page more than now
        return db

    monkeypatch.setattr(store.Store, "_open", limited)
    with pytest.raises(OSError, match="the disk is full"):
        colours.add("photos", {"warm/red.png": "long " * 50_000})
    assert colours["warm/red.png"].captions == ["all red"]
    os.remove("c/writer.lock")
    os.mkdir("c/writer.lock")
    with pytest.raises(OSError, match="unable to open"):
        colours.remove("warm/red.png")
