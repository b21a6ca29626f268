"""One file has many names, and a stored name may come from another platform."""

import errno
import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import xmodal as xm
from tests.collection.standin import StandIn, draw
from tests.systems import WINE
from xmodal._collection import store
from xmodal._core import paths

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RED = "warm/red.png"


def edit(path, old, new):
    Path(path).write_bytes(Path(path).read_bytes().replace(old, new))


def use_everything(folder):
    draw(folder / "fotós" / "day" / "猫 1.png", "red")
    xm.Collection(folder / "c", StandIn()).add(folder / "fotós")
    (hit,) = xm.Collection(folder / "c", StandIn()).search("red")
    assert hit.id == "day/猫 1.png" and hit.path.is_file()
    assert not xm.Collection(folder / "c", StandIn()).info().missing
    xm.Index(np.eye(3), path=folder / "index").remove(0)
    xm.save(xm.Index.open(folder / "index"), folder / "index.xmodal")
    assert xm.load(folder / "index.xmodal").ids.tolist() == [1, 2]


def test_an_odd_name(tmp_path):
    use_everything(tmp_path / "Zoë 猫 100%41 #1 & [a]")


@pytest.mark.skipif(WINE, reason="Wine cannot resolve a path of more than 260 characters")
def test_a_long_path(tmp_path):
    use_everything(tmp_path.joinpath(*["long" * 20] * 3))


def test_the_other_form_of_an_absolute_path(tmp_path):
    """On Windows this has the form of a network share, and lifts the limit on a path's length."""
    use_everything(Path(("\\\\?\\" if sys.platform == "win32" else "/") + str(tmp_path)))


def test_a_folder_in_another_case_is_the_same_folder(colours, encoded, respell):
    respell("photos", "Photos")
    os.remove("photos/cold/blue.png")
    draw(f"photos/{RED}", "orange")
    report = colours.add("Photos", exclude="Photos/cold/lime.png")
    assert (report.removed, report.changed, report.unchanged, len(encoded)) == (2, 1, 5, 1)
    assert list(colours.info().folders) == [str(Path("photos").resolve())]


def test_a_folder_that_was_renamed_to_another_case_is_too(colours, respell):
    os.rename("photos", "Photos")
    respell("Photos", "photos")
    draw(f"photos/{RED}", "orange")
    assert colours.add("Photos").changed == 1 and len(colours) == 8


def test_a_subfolder_typed_in_another_case_is_stored_as_its_folder_lists_it(encoded, respell):
    draw("photos/Trip/a.png", "red")
    respell("photos/Trip", "photos/trip")
    (collection := xm.Collection("c")).add("photos/trip")
    assert collection["a.png"].path.parent.name == "Trip"


def test_a_caption_file_in_another_case_is_the_same_source(colours, respell):
    respell("captions.csv", "Captions.CSV")
    edit("captions.csv", b"all red", b"scarlet")
    colours.add("photos", "Captions.CSV")
    assert colours[RED].captions == ["scarlet"]
    colours.forget("Captions.CSV")
    assert colours[RED].captions == []


def test_folders_that_differ_in_case_stay_apart_on_a_disk_that_tells_them_apart(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(paths, "is_same", lambda one, other: False)
    typed = str(tmp_path / "Photos" / "a")
    assert paths.Spellings([str(tmp_path / "photos")]).of(typed) == typed


def test_an_input_in_another_case_is_not_overwritten(xmodal, pairs, respell):
    os.mkdir("data")
    np.save("data/image.npy", pairs["image"])
    respell("data", "Data")
    assert "overwrite the input" in xmodal.error("embed model.xmodal data -o Data/image.npy")
    assert "two outputs" in xmodal.error("compare pairs.npz --csv out --latex Out")


def test_a_collection_is_not_exported_over_itself_in_another_case(colours):
    with pytest.raises(ValueError, match="collection's own file"):
        colours.export("c/Collection.SQLite")


@pytest.mark.parametrize("home", ["Q:\\Users\\Zoë\\", "\\\\?\\Q:\\", "/Users/nobody at all/"])
@pytest.mark.parametrize("source", ["captions.csv", "photos"])
def test_a_collection_from_another_platform_follows_its_photos_and_captions(encoded, home, source):
    for colour in ("red", "lime", "blue"):
        draw(f"photos/warm/{colour}.png", colour)
        Path(f"photos/warm/{colour}.txt").write_text(f"all {colour}")
    rows = [f"warm/{colour}.png,all {colour}" for colour in ("red", "lime", "blue")]
    Path("captions.csv").write_text("\n".join(["image,caption", *rows]))
    (collection := xm.Collection("c")).add("photos", source)

    def abroad(path):
        inside = Path(path).is_relative_to(Path.cwd().resolve())
        return (
            home + home[-1].join(Path(path).relative_to(Path.cwd().resolve()).parts)
            if inside
            else path
        )

    with closing(sqlite3.connect(f"c/{store.FILE}")) as db, db:
        db.execute("UPDATE items SET folder = ?", (home + "photos",))
        for item, text in db.execute("SELECT item, supplied FROM sources").fetchall():
            supplied = {
                abroad(name): each | {"folder": abroad(each["folder"])}
                for name, each in json.loads(text).items()
            }
            db.execute(
                "UPDATE sources SET supplied = ? WHERE item = ?", (json.dumps(supplied), item)
            )
    assert list(collection.info().sources) == [abroad(name) for name in collection.info().sources]
    for file in ("captions.csv", "photos/warm/red.txt"):
        edit(file, b"all red", b"scarlet")
    os.chdir("photos")
    report = collection.add(".", Path("..", source))
    assert (report.updated, report.unchanged, report.photos_encoded) == (1, 2, 0)
    assert collection[RED].captions == ["scarlet"] and collection[RED].path.is_file()
    assert len(collection.info().sources) == 1


def test_rows_that_give_a_photos_old_whole_path_keep_their_captions(colours):
    edit("captions.csv", RED.encode(), os.fsencode(Path("photos", RED).resolve()))
    colours.add("photos", "captions.csv")
    os.rename("photos", "moved")
    for _ in range(2):
        colours.add("moved", "captions.csv")
        assert (colours[RED].captions, colours[RED].metadata["tone"]) == (["all red"], "warm")
    edit("captions.csv", b"red.png", b"rose.png")
    colours.add("moved", "captions.csv")
    assert colours[RED].captions == []


@pytest.mark.parametrize("typed", ["warm\\Late", "warm/late/", ".\\warm\\late\\"])
def test_a_subfolder_may_be_typed_as_any_shell_completes_it(colours, typed):
    draw("photos/warm/late/a.png", "orange")
    colours.add("photos", exclude=typed)
    assert colours.add("photos", include="warm/late").added == 1
    assert colours.count({"folder": typed}) == 1


@pytest.mark.parametrize("typed", ["WARM/Red.png", "photos\\warm\\red.png", "red"])
def test_a_near_id_is_suggested(colours, typed):
    with pytest.raises(ValueError, match=f"Did you mean '{RED}'"):
        colours.search(item=typed)


def test_a_photo_is_found_by_backslashes_and_other_ids_are_not(colours):
    assert colours["warm\\red.png"].id == RED
    (own := xm.Collection("own")).add_features(["a/b"], np.ones((1, 2)))
    assert "a\\b" not in own


def test_a_folder_that_access_lists_protect_is_known_to_be_read_only(colours, xmodal, monkeypatch):
    def denied(path, *_, **__):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    for log in Path("c").glob("*.sqlite-*"):
        log.unlink()
    monkeypatch.setattr(Path, "touch", denied)
    assert colours.search("red")[0].id == RED and not list(Path("c").glob("*-wal"))
    with pytest.raises(PermissionError, match="read-only"):
        colours.add("photos")
    assert "read-only" in xmodal.error("export c -o items.parquet")


def test_a_photo_that_a_cloud_drive_fetches_is_not_taken_for_an_edited_one(encoded, monkeypatch):
    draw("p/a.png", "red")
    times = iter(range(1000))
    monkeypatch.setattr(paths, "_change_time", lambda *_: next(times))
    assert xm.Collection("c").add("p").added == 1


def test_views_come_in_one_order_on_every_platform(tmp_path):
    for name in ("a", "B"):
        np.save(tmp_path / f"{name}.npy", np.random.default_rng(0).random((20, 3)))
    assert list(xm.datasets.load(tmp_path).train.views.names) == ["B", "a"]


def test_what_explorer_leaves_in_a_folder_of_shards_is_passed_over(tmp_path):
    for view in ("image", "text"):
        (tmp_path / view).mkdir()
        (tmp_path / view / "desktop.ini").write_text("[.ShellClassInfo]")
        for number in range(2):
            np.save(tmp_path / view / f"part-{number}.npy", np.random.default_rng(0).random((9, 3)))
    assert xm.datasets.load(tmp_path).train.views["text"].shape == (18, 3)
