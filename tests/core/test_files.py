import errno
import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

from xmodal._core.files import atomic_write, read_archive, write_archive

posix = pytest.mark.skipif(os.name != "posix", reason="Windows has no modes and no FIFOs")


@pytest.fixture
def old(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


def test_values_keep_their_types(old):
    shared = np.asfortranarray(np.eye(3, 2, dtype=np.float32))
    plain = [None, True, 2**70, 0.1, -np.inf, "é", (1, [2]), {1: "a", "type": "array"}]
    scalars = [np.float32(0.1), np.float64("inf"), np.int8(3), np.True_]
    arrays = [np.array(["é", ""]), np.array([["a", 1]], object), np.zeros((0, 2), bool), shared]
    write_archive(old, "test", [plain, scalars, arrays, shared, sparse.csc_array(shared)])
    content = read_archive(old, "test")
    assert repr(content[:3]) == repr([plain, scalars, arrays])
    assert content[3].flags.f_contiguous
    assert content[4].format == "csc" and (content[4].toarray() == shared).all()


@pytest.mark.parametrize(("part", "value"), [("indices", 99), ("indices", -1), ("indptr", 9)])
def test_sparse_indices_out_of_range_are_refused(old, part, value):
    matrix = sparse.csr_array(np.eye(3))
    getattr(matrix, part)[1] = value
    write_archive(old, "test", matrix)
    with pytest.raises(ValueError, match="file cannot be read"):
        read_archive(old, "test")


def test_a_full_disk_leaves_the_old_file_and_nothing_else(old, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space") as caught:
        write_archive(old, "test", np.ones(9))
    assert caught.value.filename == str(old)
    assert list(old.parent.iterdir()) == [old] and old.read_bytes() == b"old"


def test_a_kill_leaves_the_old_file(old):
    script = (
        "import os, sys; from xmodal._core.files import atomic_write\n"
        "with atomic_write(sys.argv[1]) as file:\n"
        "    file.write(b'new'); file.flush(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, old]).returncode in (9, -9)
    assert old.read_bytes() == b"old"


def test_a_missing_folder_is_reported_under_the_name_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        write_archive(tmp_path / "absent" / "file", "test", 1)
    assert caught.value.filename == str(tmp_path / "absent" / "file")


@posix
def test_links_and_permissions_stay(old):
    old.chmod(0o640)
    link = old.with_name("link")
    link.symlink_to(old)
    with atomic_write(link, text=True) as file:
        file.write("é\n")
    assert link.is_symlink() and old.read_bytes() == "é\n".encode()
    assert old.stat().st_mode & 0o777 == 0o640


@posix
def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        with atomic_write(pipe) as file:
            file.write(b"new")
    assert received.result() == b"new" and pipe.is_fifo()


class Stream(io.RawIOBase):
    """A file that cannot seek, as a pipe or a socket."""

    def __init__(self, data=b""):
        self.held = io.BytesIO(data)
        self.write, self.readinto = self.held.write, self.held.readinto


def test_an_archive_goes_through_an_open_file(old):
    write_archive(old, "test", [np.arange(3)])
    write_archive(buffer := io.BytesIO(), "test", [np.arange(3)])
    assert buffer.getvalue() == old.read_bytes()
    with pytest.raises(ValueError, match=r"The file cannot be read .* seek\(0\)"):
        read_archive(buffer, "test")
    buffer.seek(0)
    write_archive(stream := Stream(), "test", [np.arange(3)])
    for file in (buffer, Stream(stream.held.getvalue())):
        assert read_archive(file, "test")[0].tolist() == [0, 1, 2]
        assert not file.closed


@pytest.mark.parametrize("file", [io.StringIO(), None, 3, b"PK"])
def test_only_paths_and_binary_files_hold_archives(file):
    for call in (lambda: write_archive(file, "test", 1), lambda: read_archive(file, "test")):
        with pytest.raises(TypeError, match="a path or a binary file"):
            call()
