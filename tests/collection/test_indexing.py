"""Adding a folder, and adding it again."""

import csv
import os
import shutil
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

import xmodal as xm
from tests.collection.standin import StandIn, draw, draw_many, pixels
from tests.systems import needs_links
from xmodal._collection import store


def contents(collection):
    """Everything that a user can see, with each vector as its scores for a fixed query."""
    hits = collection.search(image=np.arange(12.0), k=1000)
    return list(collection), [(h.id, h.score, h.captions, h.metadata, h.path) for h in hits]


def n_vectors(collection):
    with store.Store(collection.path).reading() as db:
        return db.value("SELECT count(*) FROM vectors")


def test_junk_is_passed_over_and_a_broken_file_is_named(encoded):
    draw("p/red.jpg", "red")
    draw("p/blue.JPG", "blue")
    for name, data in {"b.jpg": b"", "._red.jpg": b"\0\5\26\7", "Thumbs.db": b"x"}.items():
        Path("p", name).write_bytes(data)
    collection = xm.Collection("c")
    with pytest.warns(UserWarning, match=r"Skipped 1 \(b.jpg\): it is empty"):
        report = collection.add("p")
    assert list(collection) == ["blue.JPG", "red.jpg"] and list(report.skipped) == ["b.jpg"]
    for name in collection:
        assert collection.search(image=f"p/{name}")[0].id == name
    encoded.clear()
    with pytest.warns(UserWarning, match="b.jpg"):
        collection.add("p")
    assert not encoded


def test_a_huge_png_and_a_heic_file_are_skipped_with_reasons(encoded):
    import struct
    import zlib

    draw("p/a.png", "red")
    data = bytearray(Path("p/a.png").read_bytes())
    data[16:24] = struct.pack(">II", 20_000, 20_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("p/huge.png").write_bytes(data)
    Path("p/phone.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(100))
    with pytest.warns(UserWarning, match="Skipped 1"):
        report = xm.Collection("c").add("p")
    assert report.added == 1 and len(report.skipped) == 2
    assert "limit" in report.skipped["huge.png"] and "pillow-heif" in report.skipped["phone.heic"]


@needs_links
def test_a_dead_link_is_skipped(encoded):
    draw("p/a.png", "red")
    Path("p/link.jpg").symlink_to("nowhere")
    with pytest.warns(UserWarning, match="Skipped 1"):
        assert list(xm.Collection("c").add("p").skipped) == ["link.jpg"]


@pytest.mark.parametrize(("named", "used"), [(None, "chosen@1"), (StandIn("other"), "other@1")])
def test_the_encoder_of_a_first_run_that_stored_nothing_is_remembered(
    encoded, xmodal, monkeypatch, named, used
):
    draw("p/a.png", "red")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StandIn, "encode_images", Mock(side_effect=KeyboardInterrupt))
        xm.Collection("c", StandIn("chosen")).add("p")
    assert "Encoder: none yet." in xmodal("info c").stdout
    xm.Collection("c", named).add("p")
    assert xm.Collection("c").info().encoder == used


def test_a_second_run_encodes_nothing(colours, encoded):
    before = contents(colours)
    os.utime("photos/warm/red.png", (1, 1))
    for captions in ("captions.csv", None):
        report = xm.Collection("c").add("photos", captions)
        assert (report.unchanged, report.renamed, report.photos_encoded) == (8, 0, 0)
    assert not encoded and contents(colours) == before


def test_equal_captions_and_copied_photos_are_encoded_once(colours, encoded):
    shutil.copy("photos/warm/red.png", "photos/copy.png")
    colours.add("photos", {"copy.png": ["all red", "new"], "cold/blue.png": "new"})
    assert encoded == ["new"] and len(colours) == 9
    assert colours["cold/blue.png"].captions == ["all blue", "new"]
    assert colours["cold/lime.png"].captions == ["all lime"]


def test_a_renamed_subfolder_keeps_its_captions(colours, encoded):
    assert colours.search("red", where={"folder": "warm"})
    encoded.clear()
    os.rename("photos/warm", "photos/hot")
    assert colours.add("photos").renamed == 3 and not encoded
    hit = colours.search("red", where={"folder": "hot"})[0]
    assert (hit.id, hit.captions, hit.metadata["tone"]) == ("hot/red.png", ["all red"], "warm")
    assert len(colours) == 8 and "warm/red.png" not in colours


@pytest.mark.parametrize("folder", ["photos", "moved"])
def test_one_deleted_and_one_edited(colours, encoded, folder):
    colours.search("red")
    os.rename("photos", folder)
    os.remove(f"{folder}/cold/blue.png")
    draw(f"{folder}/warm/red.png", (0, 10, 250))
    encoded.clear()
    report = colours.add(folder)
    assert (report.removed, report.changed, report.added, report.unchanged) == (1, 1, 0, 6)
    assert encoded == [str(Path(folder, "warm/red.png").resolve())]
    hit = colours.search("blue")[0]
    assert (hit.id, hit.captions) == ("warm/red.png", ["all red"]) and hit.path.exists()
    assert n_vectors(colours) == 15  # the deleted photo's is kept, in case it only moved
    colours.add(folder, prune=True)
    assert n_vectors(colours) == 2 * len(colours) == 14


def test_an_edit_that_keeps_the_size_and_the_date_is_seen(encoded):
    draw("p/a.bmp", "red")
    (collection := xm.Collection("c")).add("p")
    status = os.stat("p/a.bmp")
    time.sleep(0.05)  # the clock of a file system ticks slowly
    draw("p/a.bmp", "blue")
    os.utime("p/a.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert collection.add("p").changed == 1


def test_captions_follow_photos_that_swap_names_or_replace_another(colours, encoded):
    os.chdir("photos/cold")
    for old, new in [("blue", "x"), ("lime", "blue"), ("x", "lime"), ("black", "white")]:
        os.replace(f"{old}.png", f"{new}.png")
    report = colours.add("..")
    assert (report.renamed, report.removed) == (3, 1) and not encoded
    said = [colours[f"cold/{name}.png"].captions[0] for name in ("blue", "lime", "white")]
    assert said == ["all lime", "all blue", "all black"]


def test_a_missing_empty_or_unreadable_folder_deletes_nothing(colours):
    before = contents(colours)
    os.rename("photos", "unmounted")
    with pytest.raises(FileNotFoundError):
        colours.add("photos")
    os.mkdir("photos")
    with pytest.raises(ValueError, match="no photos"):
        colours.add("photos")
    Path("photos/b.jpg").touch()
    with pytest.raises(ValueError, match=r"No photo .* can be read"):
        colours.add("photos")
    assert contents(colours) == before


def test_a_photo_that_becomes_unreadable_keeps_its_item(colours):
    before = contents(colours)
    Path("photos/warm/red.png").write_bytes(b"half")
    with pytest.warns(UserWarning, match="red.png"):
        colours.add("photos")
    assert contents(colours) == before


def test_another_folder_adds_to_the_first_even_if_that_is_unmounted(colours):
    draw("more/a.png", "orange")
    shutil.copy("photos/warm/red.png", "more/b.png")
    os.rename("photos", "unmounted")
    assert colours.add("more").removed == 0
    os.rename("unmounted", "photos")
    colours.add("photos", "captions.csv")
    colours.add("more")
    assert len(colours) == 10 and all(colours[name].path.exists() for name in colours)


def test_two_photos_with_one_id_are_refused_and_their_parent_folder_works(colours, encoded):
    draw("more/warm/red.png", "orange")
    before = contents(colours)
    with pytest.raises(ValueError, match=r"warm/red\.png in .*more has the id of another photo"):
        colours.add("more")
    assert contents(colours) == before
    report = colours.add(".")
    assert (report.renamed, report.photos_encoded, len(colours)) == (8, 1, 9)
    assert colours["photos/warm/red.png"].captions == ["all red"]


@pytest.mark.parametrize(
    ("other", "named"), [({"name": "rival"}, "rival@1"), ({"revision": "2"}, "stand-in@2")]
)
def test_another_encoder_is_refused(colours, other, named):
    before = Path("c", store.FILE).read_bytes()
    with pytest.raises(ValueError, match=f"stand-in@1.*{named}"):
        xm.Collection("c", StandIn(**other))
    assert Path("c", store.FILE).read_bytes() == before


def test_an_encoder_is_refused_that_was_named_before_another_wrote(encoded):
    draw("p/a.png", "red")
    late = xm.Collection("c", StandIn("rival"))
    xm.Collection("c").add("p")
    for call in (lambda: late.add("p"), lambda: late.search("red")):
        with pytest.raises(ValueError, match=r"stand-in.*rival"):
            call()


def test_captions_are_kept_as_typed_and_never_shift(encoded):
    said = {"a.png": 'one, "two"', "c.png": "猫 и <b>x</b>", "d.png": "=1+1", "e.png": "up\ndown"}
    for name, colour in zip("abcde", ("red", "lime", "blue", "black", "white"), strict=True):
        draw(f"p/{name}.png", colour)
    with open("captions.csv", "w", encoding="utf-8", newline="") as file:
        rows = [("image", "caption"), ("gone.png", "no photo"), ("b.png", ""), *said.items()]
        csv.writer(file).writerows(rows)
    collection = xm.Collection("c")
    with pytest.warns(UserWarning) as warned:
        report = collection.add("p", "captions.csv")
    assert [str(each.message) for each in warned] == report.notes
    assert all(word in " ".join(report.notes).lower() for word in ("gone.png", "b.png", "empty"))
    assert {name: collection[name].captions for name in said} == {n: [said[n]] for n in said}
    hit = collection.search("lime")[0]
    assert (hit.id, hit.captions) == ("b.png", [])


def test_faults_in_the_captions_are_told_before_the_long_wait(encoded):
    draw("p/a.png", "red")
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="gone"):
        xm.Collection("c").add("p", {"a.png": "red", "gone.png": "blue"})
    assert not encoded


def test_a_stored_vector_is_of_the_picture_as_shown(encoded):
    draw("upright.png", "red", "blue", "white", "black")
    upright, exif = Image.open("upright.png"), Image.Exif()
    exif[0x0112] = 6
    os.mkdir("p")
    upright.rotate(90).save("p/turned.jpg", exif=exif, quality=95)
    upright.convert("CMYK").save("p/cmyk.jpg", quality=95)
    upright.save("p/moving.gif", save_all=True, append_images=[upright.rotate(180)])
    clear = upright.convert("RGBA")
    clear.paste((0, 255, 0, 0), (0, 16, 16, 32))
    clear.save("p/clear.png")
    (collection := xm.Collection("c")).add("p")
    assert [hit.score > 0.995 for hit in collection.search(image=pixels(upright))] == [True] * 4


KILLED = """
import os, sys
import xmodal as xm
from tests.collection.standin import StandIn
from xmodal._collection.store import Connection

put, calls = Connection.put_vectors, []
def dying(self, *arguments):
    put(self, *arguments)
    calls.append(1)
    if len(calls) == 53:  # inside the fourth batch's transaction
        os.kill(os.getpid(), 9)
Connection.put_vectors = dying
xm.Collection(sys.argv[1], StandIn()).add(sys.argv[2], sys.argv[3])
"""


def test_a_kill_loses_one_batch_and_the_next_run_ends_as_a_clean_one(encoded, tmp_path):
    def write(captions):
        with open("captions.csv", "w", newline="") as file:
            rows = [(name, texts[0]) for name, texts in captions.items()]
            csv.writer(file).writerows([("image", "caption"), *rows])

    write(first := draw_many("p", 10))
    for name in ("killed", "clean"):
        xm.Collection(name).add("p", "captions.csv")
    write(first | draw_many("p", 100, seed=1))
    paths = [tmp_path / name for name in ("killed", "p", "captions.csv")]
    run = subprocess.run([sys.executable, "-c", KILLED, *paths], cwd=Path(__file__).parents[2])
    killed = xm.Collection("killed")
    assert run.returncode and len(killed) == 10 + 3 * 16
    assert all(killed.search(image=f"p/{name}")[0].id == name for name in first)
    assert killed.add("p", "captions.csv").photos_encoded == 100 - 3 * 16
    (clean := xm.Collection("clean")).add("p", "captions.csv")
    assert contents(killed) == contents(clean) and n_vectors(killed) == n_vectors(clean) == 220


def test_readers_work_and_writers_wait_while_a_writer_is_inside_a_batch(colours, monkeypatch):
    draw_many("photos", 40)
    monkeypatch.setattr(store, "WRITER_PATIENCE", 0.01)
    put, seen = store.Connection.put_vectors, []

    def read():
        seen.append(len(colours.search("red", k=100, where={"folder": "warm"})))
        seen.append(len(colours.search("red", k=100)))
        try:
            xm.Collection("c").remove(["warm/red.png"])
        except OSError as error:
            seen.append("is writing" in str(error))

    def slow(db, *arguments):
        put(db, *arguments)
        if db.value("SELECT count(*) FROM items") in (12, 28):
            (thread := threading.Thread(target=read)).start()
            thread.join()

    monkeypatch.setattr(store.Connection, "put_vectors", slow)
    colours.add("photos")
    assert seen == [3, 8, True, 3, 24, True] and len(colours.search("red", k=100)) == 48


def test_remove(colours):
    colours.search("red")
    with pytest.raises(ValueError, match="No item has the id 'nope'"):
        colours.remove(["warm/red.png", "nope"])
    assert len(colours) == 8
    colours.remove("warm/red.png")
    assert "warm/red.png" not in [hit.id for hit in colours.search("red")]
    assert n_vectors(colours) == 14 and Path("photos/warm/red.png").exists()
    colours.remove(colours)
    assert colours.search("red") == []
