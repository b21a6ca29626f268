"""The rules of Windows and macOS, imposed where the system itself is more lenient."""

import errno
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.cli.conftest import pairs, xmodal  # noqa: F401
from tests.collection.conftest import colours, encoded  # noqa: F401
from xmodal._core import paths


def is_held(path, folder=None):
    """Whether a file is read-only, or open in this process. A map keeps its file open."""
    with suppress(FileNotFoundError):
        status = os.stat(path, dir_fd=folder)
        if stat.S_ISDIR(status.st_mode):
            return any(map(is_held, Path(path).iterdir()))
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), status):
                    return True
        return not status.st_mode & stat.S_IWRITE
    return False


@pytest.fixture
def windows(monkeypatch):
    """A file that is held can be neither deleted, renamed, replaced nor shortened."""

    def guard(name, n_paths):
        act = getattr(os, name)

        def guarded(*arguments, **options):
            if any(is_held(path, options.get("dir_fd")) for path in arguments[:n_paths]):
                raise PermissionError(errno.EACCES, "Access is denied", os.fspath(arguments[0]))
            return act(*arguments, **options)

        monkeypatch.setattr(os, name, guarded)

    monkeypatch.setattr(paths, "WINDOWS", True)
    monkeypatch.setattr(paths, "PATIENCE", 0.1)
    if sys.platform != "win32":
        for name, n_paths in {
            "unlink": 1,
            "remove": 1,
            "truncate": 1,
            "rename": 2,
            "replace": 2,
        }.items():
            guard(name, n_paths)


@pytest.fixture
def respell(monkeypatch):
    """Lets a file be reached in another case, which resolving keeps, as it does on macOS."""
    listdir = os.listdir

    def without_links(folder):
        return [name for name in listdir(folder) if not Path(folder, name).is_symlink()]

    def respell(name, other):
        if not os.path.exists(other):
            os.symlink(Path(name).name, other)
            monkeypatch.setattr(os.path, "realpath", lambda path, **_: os.path.abspath(path))
            monkeypatch.setattr(os, "listdir", without_links)

    return respell
