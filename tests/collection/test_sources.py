"""Nothing that was typed is lost, or given to another photo, or kept after it was removed."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import xmodal as xm
from tests.collection.standin import StandIn, draw
from xmodal._collection import changes

pytestmark = [pytest.mark.usefixtures("encoded"), pytest.mark.filterwarnings("ignore::UserWarning")]

RED = "warm/red.png"
RED_SAID = ["all red"], {"tone": "warm", "year": "2020"}


def said(collection, name):
    return collection[name].captions, collection[name].metadata


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def verdicts(collection):
    with closing(sqlite3.connect(collection.path / "collection.sqlite")) as db:
        return db.execute("SELECT query, id FROM verdicts JOIN items ON item = number").fetchall()


def judge_red(collection):
    with collection._store.writing() as db:
        db.execute("INSERT INTO verdicts SELECT 'rose', number, 1 FROM items WHERE id = ?", (RED,))


@pytest.mark.parametrize("how", ["gone", "empty", "unreadable"])
def test_a_missing_subfolder_is_kept_and_reported_until_it_is_pruned(colours, how, monkeypatch):
    if how == "unreadable":
        scan = os.scandir
        monkeypatch.setattr(os, "scandir", lambda p: scan(p if Path(p).name != "warm" else "none"))
    else:
        os.rename("photos/warm", "away")
        os.makedirs("photos/warm" if how == "empty" else "photos", exist_ok=True)
    draw("photos/new.png", "orange")
    with pytest.warns(UserWarning, match=r"1 \(warm\)\. Their 3 items were kept"):
        report = colours.add("photos", "captions.csv")
    assert (report.added, report.removed, len(report.missing)) == (1, 0, 3)
    assert said(colours, RED) == RED_SAID and colours.search("red")[0].id == RED
    assert colours.add("photos", prune=True).removed == 3 and RED not in colours


def test_the_text_files_of_a_missing_subfolder_are_not_taken_to_be_deleted():
    for name, colour in (("a", "red"), ("nas/b", "blue")):
        draw(f"p/{name}.png", colour)
        Path(f"p/{name}.txt").write_text(f"all {colour}")
    (collection := xm.Collection("c")).add("p")
    shutil.rmtree("p/nas")
    os.remove("p/a.txt")
    assert collection.add("p").details == {"a.png": ["caption removed: all red"]}
    assert collection["nas/b.png"].captions == ["all blue"]


@pytest.mark.parametrize("order", [("photos", "more"), ("more", "photos")])
def test_a_photo_that_moves_between_folders_keeps_all_that_was_typed(colours, encoded, order):
    draw("more/a.png", "orange")
    colours.add("more")
    judge_red(colours)
    os.rename(f"photos/{RED}", "more/b.png")
    encoded.clear()
    for folder in 2 * order:
        colours.add(folder, "captions.csv" if folder == "photos" else None)
    assert said(colours, "b.png") == RED_SAID and RED not in colours
    assert verdicts(colours) == [("rose", "b.png")] and set(encoded) <= {"all red"}
    edit("captions.csv", f"{RED},all red,warm,2020\n", "")
    colours.add("photos", "captions.csv")
    assert said(colours, "b.png") == ([], {})


def test_a_row_follows_its_renamed_photo_and_never_goes_to_a_namesake():
    draw("p/IMG_1.png", "red")
    draw("p/2020/IMG_1.png", "blue")
    draw("p/other.png", "lime")
    Path("t.csv").write_text("image,caption\nIMG_1.png,first\nother.png,second")
    (collection := xm.Collection("c")).add("p", "t.csv")
    collection.add("p", {"2020/IMG_1.png": "own"})
    os.remove("p/IMG_1.png")
    os.rename("p/other.png", "p/renamed.png")
    for text in ("second", "second, corrected"):
        edit("t.csv", "second", f'"{text}"' if "," in text else text)
        assert "IMG_1.png" in " ".join(collection.add("p", "t.csv").notes)
        assert [collection[name].captions for name in collection] == [["own"], [text]]


def test_what_a_source_takes_back_goes_and_is_reported(colours):
    edit("captions.csv", "all red,warm", ",")
    edit("captions.csv", "cold/blue.png,all blue,cold,2020\n", "")
    report = colours.add("photos", "captions.csv")
    assert said(colours, RED) == ([], {"year": "2020"})
    assert said(colours, "cold/blue.png") == ([], {})
    assert (report.updated, report.unchanged) == (2, 6)
    assert (report.captions_removed, report.values_removed) == (2, 3)
    assert report.details[RED] == ["caption removed: all red", "tone removed: warm"]
    assert not colours.search('"all red"', mode="keywords")
    colours.add("photos", {RED: "mine", "cold/lime.png": "mine too"})
    colours.add("photos", {"cold/lime.png": []})
    assert colours["cold/lime.png"].captions == ["all lime"] and colours[RED].captions == ["mine"]


def test_sources_are_merged_and_the_last_one_read_settles_a_column(colours):
    Path("more.csv").write_text(f"image,public,year\n{RED},yes,1999")
    report = colours.add("photos", "more.csv", caption_column=False)
    assert report.details == {RED: ["year changed from 2020 to 1999", "public set: yes"]}
    Path("photos/warm/red.txt").write_text("a note")
    colours.add("photos")
    metadata = {"tone": "warm", "year": "1999", "public": "yes"}
    assert said(colours, RED) == (["all red", "a note"], metadata)
    colours.add("photos", "captions.csv")
    assert said(colours, RED) == (["all red", "a note"], metadata | {"year": "2020"})
    assert colours.forget("captions.csv").updated == 8
    assert said(colours, RED) == (["a note"], {"public": "yes", "year": "1999"})


def test_a_renamed_caption_file_is_the_same_source_but_another_one_is_not(colours):
    os.rename("captions.csv", "second draft.csv")
    edit("second draft.csv", "all red", "crimson")
    assert colours.add("photos", "second draft.csv").updated == 1
    assert colours[RED].captions == ["crimson"] and len(colours.info().sources) == 1
    os.remove("second draft.csv")
    Path("titles.csv").write_text(f"image,caption\n{RED},Study no. 1")
    colours.add("photos", "titles.csv")
    assert colours[RED].captions == ["crimson", "Study no. 1"]


@pytest.mark.parametrize("file", ["metadata.csv", "a.txt"])
@pytest.mark.parametrize("moved", [True, False])
def test_captions_among_the_photos_stay_one_source_from_another_folder(file, moved):
    draw("p/in/a.png", "red")
    draw("p/in/b.png", "blue")
    table = "file_name,caption\nb.png,blue\na.png,"
    Path("p/in", file).write_text(table * (file != "a.txt") + "old")
    (collection := xm.Collection("c")).add("p/in")
    edit(f"p/in/{file}", "old", "new")
    if moved:
        os.rename("p", "q")
    collection.add("q" if moved else "p")
    assert collection["in/a.png"].captions == ["new"]


def test_removals_and_exclusions_are_remembered_until_they_are_taken_back(colours):
    colours.remove([RED, "warm/yellow.png", "warm/magenta.png"])
    assert colours.add("photos", exclude="b*.png").removed == 2
    os.rename("photos/warm/yellow.png", "photos/moved.png")
    draw(f"photos/{RED}", "darkred")
    os.remove("photos/warm/magenta.png")
    for _ in range(2):
        report = xm.Collection("c").add("photos", "captions.csv")
        assert (report.added, report.left_out, len(colours)) == (0, 2, 3)
    draw("photos/warm/magenta.png", "purple")  # another photo, under a name that became free
    assert colours.add("photos").added == 1
    report = colours.add("photos", include=["b*.png", "moved.png"])
    assert (report.added, report.restored, report.left_out) == (1, 2, 1)
    assert colours["cold/blue.png"].captions == ["all blue"]


def test_a_path_as_a_shell_completes_it_is_excluded(colours):
    assert (
        colours.add("photos", exclude=["photos/warm/", Path("photos/cold/b*").absolute()]).removed
        == 5
    )
    assert colours.info().excluded == ["warm", "cold/b*"]


def test_removing_a_deleted_photo_erases_what_was_kept_of_it(colours):
    os.remove(f"photos/{RED}")
    colours.add("photos")
    assert colours.info().n_former == 1
    colours.remove(RED)
    with closing(sqlite3.connect("c/collection.sqlite")) as db:
        assert "all red" not in str(db.execute("SELECT * FROM former").fetchall())


def test_the_date_of_a_photo_is_stored_but_its_place_only_if_asked():
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2019:07:04 18:30:00"
    exif.get_ifd(0x8825).update({1: "N", 2: (48.0, 30.0, 0.0), 3: "W", 4: (2.0, 15.0, 0.0)})
    draw("p/plain.png", "blue")
    Image.new("RGB", (8, 8), "red").save("p/a.jpg", exif=exif)
    (collection := xm.Collection("c")).add("p")
    date = {"taken": "2019-07-04 18:30:00"}
    assert [hit.metadata for hit in collection.search(where={"taken": "2019-07"})] == [date]
    assert b"48.5" not in Path("c/collection.sqlite").read_bytes()
    for location in (True, None):
        collection.add("p", location=location)
        assert collection["a.jpg"].metadata == date | {"latitude": 48.5, "longitude": -2.25}
    draw("other/b.png", "lime")
    collection.add("other", location=False)
    assert collection["a.jpg"].metadata == date


def test_renaming_many_equal_photos_takes_linear_work(monkeypatch):
    draw("p/0.png", "red")
    for row in range(1, 200):
        shutil.copy("p/0.png", f"p/{row}.png")
    (collection := xm.Collection("c")).add("p", {f"{row}.png": f"no. {row}" for row in range(200)})
    os.renames("p", "q/in")
    calls, name_within = [], changes._name_within
    monkeypatch.setattr(changes, "_name_within", lambda *a: calls.append(1) or name_within(*a))
    assert collection.add("q").renamed == 200 and len(calls) < 10 * 200
    assert all(collection[f"in/{row}.png"].captions == [f"no. {row}"] for row in range(200))


class Reversed:
    """A user's own encoder, with nothing but the four members."""

    name, shared_space = "reversed", True

    def __init__(self, fails_after=None):
        self.left = fails_after

    def encode_images(self, paths):
        return [[*row[::-1], 0] for row in StandIn().encode_images(paths)]

    def encode_texts(self, texts):
        if self.left == 0:
            raise KeyboardInterrupt
        return [[*row[::-1], 0] for row in StandIn().encode_texts(texts)]


def test_an_own_encoder_may_read_files_that_pillow_cannot():
    os.mkdir("p")
    Path("p/scan.tif").write_text("3")
    (encoder := Reversed()).encode_images = lambda paths: [[int(p.read_text())] for p in paths]
    assert xm.Collection("c", encoder).add("p").added == 1


def test_a_change_of_encoder_keeps_what_was_typed_and_can_be_resumed(colours, encoded):
    judge_red(colours)
    reader, before = xm.Collection("c"), [said(colours, name) for name in colours]
    scores = [hit.score for hit in reader.search(item=RED)]
    with pytest.raises(KeyboardInterrupt):
        colours.reencode(Reversed(fails_after=0))
    assert colours.search("blue", mode="visual")[0].id == "cold/blue.png"
    report = colours.reencode(Reversed())
    assert (report.photos_encoded, report.captions_encoded) == (0, 8)
    assert colours.search("blue", mode="visual")[0].id == "cold/blue.png"
    assert [said(colours, name) for name in colours] == before and verdicts(colours)
    assert [hit.score for hit in reader.search(item=RED)] == pytest.approx(scores)
    assert len(reader.search(image=np.ones(13))) == 8
    with pytest.raises(ValueError, match="made by reversed"):
        xm.Collection("c", StandIn())


def test_a_change_of_encoder_is_refused_while_a_photo_is_out_of_reach(colours, encoded):
    os.remove(f"photos/{RED}")
    draw("photos/cold/blue.png", "navy")
    with pytest.raises(ValueError, match=r"gone or changed: 2 \(cold/blue.png, warm/red.png\)"):
        colours.reencode(Reversed())
    assert not encoded and colours.info().encoder == "stand-in@1"


def test_an_encoder_that_changes_its_width_is_refused(colours):
    draw("photos/new.png", "orange")
    (wider := Reversed()).name = "stand-in@1"
    with pytest.raises(ValueError, match=r"13 values, but the collection's have 12"):
        xm.Collection("c", wider).add("photos")
    assert len(colours) == 8
