"""An index on disk: what it keeps, and what it survives."""

import errno
import os
import pickle
import re
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import xmodal as xm
from tests.search.test_index import assert_same, rows
from tests.search.write_folder1 import CASES, FOLDER
from xmodal._core.files import read_archive, write_archive
from xmodal._search import folder
from xmodal._search.ivf import inverted_file

QUERIES = rows(5, width=10)


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copytree(FOLDER / "approximate", tmp_path / "index"))


def files(path):
    return sorted(path.glob("*.array"), key=lambda file: file.stat().st_size)


def seen(index):
    return index.ids.tolist(), [part.tolist() for part in index.search(QUERIES)]


@pytest.mark.parametrize("name", [*CASES, "approximate.xmodal"])
def test_format_1_gives_its_old_results_and_takes_changes(name, tmp_path):
    if name in CASES:
        index = xm.Index.open(shutil.copytree(FOLDER / name, tmp_path / name), verify=True)
    else:
        index = xm.load(FOLDER / name)
    old = np.load((FOLDER / name).with_suffix(".npz"))
    assert_same(index.search(old["queries"], 5), (old["scores"], old["found"]))
    np.testing.assert_array_equal(index.ids, old["ids"])
    index.target_recall, index.n_probes = 1, None
    exact = xm.Index(old["gallery"], index.metric, old["ids"])
    for one in (index, exact):
        one.update(old["gallery"][:200], old["ids"][300:500]).remove(old["ids"][:5])
    assert_same(index.search(old["gallery"][::40]), exact.search(old["gallery"][::40]))
    index.target_recall = 0.9
    assert index.recall(old["queries"]) > 0.85


@pytest.mark.parametrize("approximate", [False, True])
def test_it_opens_as_it_was_built_and_as_it_would_be_in_memory(approximate, tmp_path):
    gallery, options = rows(900, width=10), {"approximate": approximate, "target_recall": 0.7}
    built = xm.Index(gallery, "dot", path=str(tmp_path / "a" / "b"), **options)
    opened = xm.Index.open(tmp_path / "a" / "b")
    assert opened.target_recall == 0.7 and "path=" in repr(opened)
    assert seen(opened) == seen(built) == seen(xm.Index(gallery, "dot", **options))
    xm.save(opened, tmp_path / "file")
    for copy in (pickle.loads(pickle.dumps(opened)), xm.load(tmp_path / "file")):
        assert seen(copy) == seen(built)
        copy.remove(0)
    assert len(xm.Index.open(tmp_path / "a" / "b")) == 900


def test_any_view_is_a_gallery(tmp_path):
    h5py = pytest.importorskip("h5py")
    gallery = rows(300, width=10).astype(np.float16)
    np.save(tmp_path / "rows.npy", gallery)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        halves = [np.load(tmp_path / "rows.npy", "r"), np.asfortranarray(gallery)]
        halves += [file.create_dataset("x", data=gallery)]
        halves += [gallery.astype(">f2"), xm.Repeated(gallery[::-1], np.arange(300)[::-1])]
        for number, view in enumerate([*halves, sparse.csr_array(gallery.astype("f4"))]):
            index = xm.Index(view, path=tmp_path / str(number))
            assert seen(index) == seen(xm.Index(gallery))
            value_bytes = files(tmp_path / str(number))[-1].stat().st_size / gallery.size
            assert value_bytes == (2 if number < len(halves) else 4)


def test_float16_gives_way_only_to_values_that_it_cannot_hold(tmp_path):
    index = xm.Index(np.float16([[1] * 9] * 50), "dot", path=tmp_path).add([[0.5] * 9])
    assert files(tmp_path)[-1].stat().st_size == 51 * 9 * 2
    index.add(np.float32([[1e5 + 0.5] + [0] * 8]))
    assert xm.Index.open(tmp_path).search(np.eye(9, dtype="f4")[0], 1) == (1e5 + 0.5, 51)
    assert len(files(tmp_path)) == 2 or os.name == "nt"
    with pytest.raises(ValueError, match="infinity at row 1, column 0"):
        xm.Index(np.float16([[1], [np.inf]]), path=tmp_path / "other")


def test_building_and_opening_hold_only_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(inverted_file, "SEGMENT_BYTES", 200_000)
    gallery = np.tile(rows(1000, width=10), (30, 1)) + rows(30_000, width=10) / 4
    built = xm.Index(gallery, approximate=True, path=tmp_path)
    assert len(built._snapshot.lists.segments) > 2 and built.recall(gallery[::300] + 0.1) > 0.93
    peaks = []
    for _ in range(3):  # the threads of other tests' idle cluster are traced too
        tracemalloc.start()
        xm.Index.open(tmp_path, verify=True).search(QUERIES)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert min(peaks) < gallery.nbytes / 3


CHANGES = {
    "add": lambda index: index.add(rows(3, width=10).astype(np.float16)),
    "add a segment, in float32": lambda index: index.add(rows(150, width=10)),
    "update": lambda index: index.update(QUERIES.astype(np.float16), [1, 2, 3, 4, 5]),
    "remove, and build again": lambda index: index.remove(index.ids[:1200]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_write_that_stops_anywhere_leaves_the_old_or_the_new_state(
    change, path, tmp_path, monkeypatch
):
    """A copy of the folder, made between two steps, is what a kill there would leave."""
    index, copies, sync = xm.Index.open(path), [], os.fsync
    old = seen(index)

    def copy_and_sync(descriptor):
        copies.append(shutil.copytree(path, tmp_path / str(len(copies)), ignore=no_lock))
        sync(descriptor)

    with monkeypatch.context() as patch:
        no_lock = shutil.ignore_patterns(folder.LOCK)
        patch.setattr(os, "fsync", copy_and_sync)
        new = seen(CHANGES[change](index))
    states = [seen(xm.Index.open(copy, verify=True)) for copy in copies]
    assert new != old == states[0] and all(state in (old, new) for state in states)
    again = copies[states.count(old) - 1]
    assert seen(CHANGES[change](xm.Index.open(again))) == new
    if os.name == "posix":
        assert states[-1] == new
        assert [f.stat().st_size for f in files(again)] == [f.stat().st_size for f in files(path)]
        assert not [*again.glob("*.part")]


@pytest.mark.parametrize("failing", range(4))
def test_a_full_disk_changes_nothing_and_is_named(path, monkeypatch, failing):
    index, calls, sync = xm.Index.open(path), [], os.fsync
    old, sizes = seen(index), [file.stat().st_size for file in files(path)]

    def fail(descriptor):
        if len(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        calls.append(sync(descriptor))

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*index"):
        patch.setattr(os, "fsync", fail)
        CHANGES["update"](index)
    assert seen(index) == seen(xm.Index.open(path, verify=True)) == old
    assert [file.stat().st_size for file in files(path)] == sizes or os.name == "nt"
    assert seen(CHANGES["update"](index)) == seen(xm.Index.open(path, verify=True)) != old


WRITER = """
import sys, numpy as np, xmodal as xm
index = xm.Index.open(sys.argv[1])
while True:
    number = index.ids[-1] + 1
    index.add(np.full((2, 3), number))
    index.remove(index.ids[:2])
    print(flush=True)
"""


def test_readers_work_beside_a_writer_and_after_it_is_killed(tmp_path):
    first = xm.Index(np.arange(8)[:, None] // 2 * np.full(3, 2), "dot", path=tmp_path)

    def check(index):
        scores, ids = index.search([1, 0, 0], 20)
        assert len(index) in (8, 10) and (scores == ids // 2 * 2).all()

    with subprocess.Popen(
        [sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE
    ) as writer:
        try:
            assert writer.stdout.readline()
            while (index := xm.Index.open(tmp_path)).ids[-1] < 60 and writer.poll() is None:
                check(index)
            assert writer.poll() is None
        finally:
            writer.kill()
    check(xm.Index.open(tmp_path, verify=True))
    assert first.search([1, 0, 0], 20)[1].tolist() == [[6, 7, 4, 5, 2, 3, 0, 1]]
    assert first.add([[0, 0, 0]]).ids[-1] > 60


def test_a_reader_tries_again_if_a_writer_replaces_its_files(path, monkeypatch):
    writer, mapped = xm.Index.open(path), folder.Folder._mapped

    def write_first(self, entry):
        monkeypatch.undo()
        CHANGES["remove, and build again"](writer)
        return mapped(self, entry)

    monkeypatch.setattr(folder.Folder, "_mapped", write_first)
    assert seen(xm.Index.open(path)) == seen(writer) or os.name == "nt"


def test_writers_take_turns_and_lose_nothing(tmp_path):
    xm.Index([[0.0]], "dot", ids=[0], path=tmp_path)

    def write(first):
        index = xm.Index.open(tmp_path)
        for number in range(first, 13, 3):
            index.add([[number]], [number])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, (1, 2, 3)))
    scores, ids = xm.Index.open(tmp_path).search([1], 20)
    assert scores.tolist() == ids.tolist() == [list(range(12, -1, -1))]


def test_files_that_cannot_be_deleted_while_mapped_go_later(path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, "The file is being used by another process")

    index, before = xm.Index.open(path), set(files(path))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse)
        patch.setattr(os, "truncate", refuse)
        CHANGES["remove, and build again"](index)
    assert before < set(files(path)) and seen(xm.Index.open(path)) == seen(index)
    CHANGES["add"](index)
    assert len(before & set(files(path))) <= 1  # the sample


def test_opening_and_searching_write_nothing(path):
    before = {file.name: file.stat().st_mtime_ns for file in (path, *path.iterdir())}
    seen(xm.Index.open(path))
    assert before == {file.name: file.stat().st_mtime_ns for file in (path, *path.iterdir())}


def test_damage_to_any_file_is_named(path):
    for file in [*files(path), path / folder.MANIFEST]:
        whole = file.read_bytes()
        flipped = bytearray(whole)
        flipped[len(whole) // 3] ^= 1
        for content in (whole[:-1], b"", flipped, None):
            file.unlink() if content is None else file.write_bytes(content)
            with pytest.raises(ValueError, match=re.escape(file.name)):
                xm.Index.open(path)
        file.write_bytes(whole)


def test_damage_to_a_large_file_is_found_on_request_and_never_copied(path, monkeypatch):
    monkeypatch.setattr(folder, "VERIFIED_BYTES", 10_000)
    with open(files(path)[-1], "r+b") as file:
        file.write(bytes(100))
    index = xm.Index.open(path)
    changes = [CHANGES["remove, and build again"], CHANGES["add a segment, in float32"]]
    for action in [lambda _: xm.Index.open(path, verify=True), *changes]:
        with pytest.raises(ValueError, match=r"is damaged: its file .* not have the bytes"):
            action(index)


def test_unchecked_damage_does_not_crash_a_search(path):
    random = np.random.default_rng(0)
    for file in files(path):
        whole = file.read_bytes()
        for content in (random.bytes(len(whole)), b"\xff" * len(whole), bytes(len(whole))):
            file.write_bytes(content)
            try:
                xm.Index.open(path, verify=False).search(QUERIES)
            except ValueError as error:
                assert "damaged" in str(error)
        file.write_bytes(whole)


def test_a_newer_format_and_a_foreign_file_are_refused(path):
    content = read_archive(path / folder.MANIFEST, folder.KIND)
    write_archive(path / folder.MANIFEST, folder.KIND, content, version=3)
    with pytest.raises(ValueError, match=r"format version 3.* Upgrade"):
        xm.Index.open(path)
    content["files"][0] = ("../secret", *content["files"][0][1:])
    write_archive(path / folder.MANIFEST, folder.KIND, content)
    with pytest.raises(ValueError, match="no array of an index"):
        xm.Index.open(path)


def test_a_folder_in_use_is_never_overwritten(path, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="holds an index already"):
        xm.Index(QUERIES, path=path)
    with pytest.raises(FileExistsError, match="holds other files"):
        xm.Index(QUERIES, path=tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["index", "notes.txt"]
    with pytest.raises(IsADirectoryError, match=r"Index\.open"):
        xm.load(path)
    for wrong, message in [("none", "no folder"), ("", "no index"), ("notes.txt", "xmodal.load")]:
        with pytest.raises((FileNotFoundError, ValueError), match=message):
            xm.Index.open(tmp_path / wrong)


def test_a_build_that_failed_or_was_killed_can_be_repeated(path):
    (path / folder.MANIFEST).unlink()
    with pytest.raises(ValueError, match="build was interrupted"):
        xm.Index.open(path)
    with pytest.raises(ValueError, match="NaN"):
        xm.Index([[1.0], [np.nan]], path=path)
    assert not files(path)
    assert len(xm.Index(QUERIES, path=path)) == len(xm.Index.open(path)) == 5
