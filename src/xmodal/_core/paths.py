"""Questions about files to which Linux, macOS and Windows give different answers."""

import errno
import os
import secrets
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

WINDOWS = sys.platform == "win32"
#: The seconds for which Windows may deny a file, and those between two tries.
PATIENCE, PAUSE = 2.0, 0.02


def patiently(action: Callable[[], Result]) -> Result:
    """Windows denies a file for the moment in which a reader or a virus scanner has it open."""
    for _ in range(round(PATIENCE / PAUSE) if WINDOWS else 0):
        with suppress(PermissionError):
            return action()
        time.sleep(PAUSE)
    return action()


def may_write_in(folder: Path) -> bool:
    """Whether files may be made there. On Windows, os.access says so of every folder."""
    if not os.access(folder, os.W_OK):
        return False
    try:
        (trial := folder / f".{secrets.token_hex(6)}.part").touch(exist_ok=False)
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS)
    with suppress(OSError):
        patiently(trial.unlink)
    return True


def stamp_of(path: str | os.PathLike[str]) -> str:
    """A file's size and times, which change when it does, even if the edit restores its date."""
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns} {_change_time(path, status)}"


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _kernel32 = ctypes.WinDLL("kernel32")
    _kernel32.CreateFileW.restype = wintypes.HANDLE

    def _change_time(path: str | os.PathLike[str], status: os.stat_result) -> int:
        """st_ctime is the time of creation here. This is 0 where the disk keeps no other."""
        read_attributes, share_all, open_existing, basic_info = 0x80, 7, 3, 0
        opened = _kernel32.CreateFileW(
            os.fspath(path), read_attributes, share_all, None, open_existing, 0, None
        )
        # FILE_BASIC_INFO: created, read, written, changed, and the attributes.
        handle, info = wintypes.HANDLE(opened), (ctypes.c_int64 * 5)()
        _kernel32.GetFileInformationByHandleEx(handle, basic_info, info, ctypes.sizeof(info))
        _kernel32.CloseHandle(handle)
        return info[3]

else:

    def _change_time(path: str | os.PathLike[str], status: os.stat_result) -> int:
        return status.st_ctime_ns


def path_in(folder: str, name: str) -> str:
    """The path of a name with forward slashes, which the long form of a Windows path refuses."""
    return os.path.join(folder, *name.split("/"))


def folded(name: str) -> str:
    """A name as it is compared by a disk that ignores case and the composition of accents."""
    return unicodedata.normalize("NFC", name).casefold()


def is_same(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    """Whether two paths lead to one file or folder that exists."""
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False


def as_listed(path: Path) -> Path:
    """A resolved path with each name as its folder lists it. macOS leaves them as typed."""
    listed = Path(path.anchor)
    for name in path.parts[1:]:
        with suppress(OSError):
            if name not in (names := os.listdir(listed)):
                alike = (other for other in names if folded(other) == folded(name))
                name = next((n for n in alike if is_same(listed / n, listed / name)), name)
        listed /= name
    return listed


class Spellings:
    """Known paths. On a disk that ignores case, they give each file one spelling."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._known: dict[str, set[Path]] = {}
        for path in (path for path in map(Path, paths) if path.is_absolute()):
            for start in (path, *path.parents):
                self._known.setdefault(folded(str(start)), set()).add(start)

    def of(self, path: str) -> str:
        """The path, with as much of its start as possible spelled as it is known."""
        for start in (whole := Path(path), *whole.parents):
            alike = sorted(self._known.get(folded(str(start)), ()), key=str)
            if str(start) in map(str, alike):
                break
            for known in (known for known in alike if is_same(known, start)):
                return str(known.joinpath(*whole.parts[len(start.parts) :]))
        return path
