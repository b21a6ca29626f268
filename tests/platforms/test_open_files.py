"""Windows lets nobody delete or replace a file that is open or mapped."""

import gc
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

import xmodal as xm
from tests.samples import paired
from tests.systems import WINE
from xmodal._core import paths
from xmodal._core.files import read_archive, write_archive

pytestmark = pytest.mark.usefixtures("windows")
ROWS = np.random.default_rng(0).normal(size=(400, 8)).astype(np.float32)


@pytest.fixture(autouse=True)
def no_collector(tmp_path, monkeypatch):
    """A file must be closed at once, and not when garbage happens to be collected."""
    monkeypatch.chdir(tmp_path)
    gc.disable()
    yield
    gc.enable()


def test_a_write_waits_for_a_reader_to_close_the_file(monkeypatch):
    write_archive("file", "test", "old")
    with open("file", "rb") as reader:
        monkeypatch.setattr(paths.time, "sleep", lambda _: reader.close())
        write_archive("file", "test", "new")
        assert reader.closed
    assert read_archive("file", "test") == "new"


@pytest.mark.parametrize("cause", ["open", "read-only"])
def test_a_file_that_cannot_be_replaced_is_named_and_kept(cause):
    if cause == "read-only" and WINE:
        pytest.skip("Wine lets root replace a read-only file")
    write_archive("file", "test", "old")
    with open("file", "rb") as reader, pytest.raises(PermissionError, match="has it open: 'file'"):
        if cause == "read-only":
            reader.close()
            os.chmod("file", stat.S_IREAD)
        write_archive("file", "test", "new")
    assert os.listdir() == ["file"] and read_archive("file", "test") == "old"


def test_an_output_that_a_program_holds_is_refused_before_the_work(xmodal, pairs, monkeypatch):
    def as_with_excel(path, mode="r", *arguments, real=Path.open, **options):
        if path.name == "model.xmodal" and mode != "rb":
            raise PermissionError(13, "Permission denied", str(path))
        return real(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", as_with_excel)
    monkeypatch.setattr(xm.MDLL, "fit", None)
    assert "a program has it open" in xmodal.error("fit pairs.npz --model mdll -o model.xmodal")


def test_a_loaded_index_is_saved_over_its_own_file():
    xm.save(xm.Index(ROWS[:300]), "file")
    xm.save(index := xm.load("file").add(ROWS[300:]), "file")
    assert len(xm.load("file")) == len(index) == 400


@pytest.mark.parametrize("approximate", [False, True])
def test_an_index_folder_changes_under_a_reader_and_is_freed_with_its_last_user(approximate):
    def size():
        return sum(file.stat().st_size for file in Path("index").iterdir())

    writer = xm.Index(ROWS, approximate=approximate, path="index")
    reader, whole = xm.Index.open("index"), size()
    before = reader.search(ROWS[:3], 2)
    writer.remove(np.arange(350)).add(ROWS[:2])
    assert xm.Index.open("index", verify=True).search(ROWS[:2], 1)[1].tolist() == [[400], [401]]
    np.testing.assert_array_equal(reader.search(ROWS[:3], 2), before)
    del reader
    writer.remove(400)
    assert size() < 0.8 * whole
    del writer
    shutil.rmtree("index")


def test_checkpoints_are_replaced_and_deleted(monkeypatch):
    monkeypatch.setattr("xmodal._solvers.mpdl.checkpoint.WORK_RATIO", -1)
    xm.MPDL(4, max_iter=3, checkpoint="rounds").fit(paired()[0])
    assert os.listdir("rounds") == []


def test_a_collection_holds_no_file_between_calls(colours):
    colours.search("red")
    colours.duplicates()
    colours.remove("warm/red.png")
    for _ in range(2):
        colours.export("items.parquet")
    os.rename("photos", "moved")
    os.rename("c", "elsewhere")
    assert len(xm.Collection("elsewhere")) == 7


def test_embeddings_replace_earlier_ones_and_their_input_is_let_go(xmodal, pairs):
    np.save("image.npy", pairs["image"])
    for _ in range(2):
        xmodal("embed model.xmodal image.npy -o out.npy")
    os.remove("image.npy")
    assert len(np.load("out.npy")) == 120
