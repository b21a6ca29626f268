"""The folder of an index on disk.

Each array is a file of raw values that is only ever appended to. The manifest, an archive, holds
the index's state, with each file's name, shape and checksum. A write appends or makes files, syncs
them, and then replaces the manifest, so that the index is always in its old or its new state.
What lies beyond the manifest's shapes, or is not named in it, is left over and may go.
"""

import io
import math
import mmap
import os
import re
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xmodal._core.files import PathLike, read_archive, write_archive
from xmodal._core.paths import patiently

Restored = TypeVar("Restored")

#: An index in shards has format 2. Any other keeps format 1, which earlier releases read.
FORMAT_VERSION, UNSHARDED_VERSION = 2, 1
KIND, MANIFEST, LOCK = "index folder", "index.manifest", "index.lock"
#: By default, opening checks the smallest files' checksums, up to so many bytes in all.
VERIFIED_BYTES = 256 << 20
#: The bytes that are read at once for a checksum.
_CHUNK = 4 << 20
_ARRAY = re.compile(r"[0-9a-f]{16}\.array")
_DRAFT = re.compile(rf"\.{re.escape(MANIFEST)}\.[0-9a-f]+\.part")


class ArrayEntry(NamedTuple):
    """What the manifest says of a file."""

    file: str
    dtype: str
    shape: tuple[int, ...]
    crc32: int

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class _Mapping(mmap.mmap):
    """The memory behind an array of a folder."""

    entry: ArrayEntry


class Folder:
    """A `Storage` whose arrays are mapped files. They are written only within `writing`."""

    def __init__(self, path: PathLike) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"path must name a folder, not be a {type(path).__name__}.")
        self.path = Path(path).absolute()

    def keep(self, array: np.ndarray) -> np.ndarray:
        return array if _entry_of(array) else self.extend(array, [], 0)

    def extend(self, array: np.ndarray, blocks: Iterable[np.ndarray], count: int) -> np.ndarray:
        shape = (len(array) + count, *array.shape[1:])
        if not math.prod(shape):  # which cannot be mapped
            return array
        if entry := _entry_of(array):
            mode = "r+b"
        else:
            mode, entry = "xb", ArrayEntry(_new_name(), array.dtype.str, (0,), 0)
        with open(self.path / entry.file, mode) as file:
            file.seek(entry.size)
            crc = _write(file, [] if entry.size else [array], entry.crc32)
            crc = _write(file, blocks, crc)
            file.flush()
            os.fsync(file.fileno())
        return self._mapped(entry._replace(shape=shape, crc32=crc))

    @contextmanager
    def creating(self) -> Iterator[None]:
        """`writing` a new index, in a folder that holds nothing but what a killed build left."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._check_unused()
        with self.writing():
            self._check_unused()
            self._tidy()
            yield
        _sync_folder(self.path.parent)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wait for other writers. Afterwards, whatever was not committed is deleted."""
        from filelock import FileLock  # which is slow to import, and searching never needs

        if not self.path.is_dir():
            raise FileNotFoundError(f"The index's folder {self.path} is gone.")
        with FileLock(self.path / LOCK):
            try:
                yield
            except OSError as error:
                if error.errno and error.filename is None:
                    raise OSError(error.errno, error.strerror, str(self.path)) from error
                raise
            finally:
                with suppress(OSError, ValueError):  # the next write tidies too
                    self._tidy()

    def new_marker(self) -> Path:
        """An empty file that lasts until the end of this `writing`."""
        (path := self.path / _new_name()).touch()
        return path

    def commit(self, state: dict[str, Any], version: int) -> str:
        """Make this the folder's state. Returns a stamp, by which `read` tells it from others."""
        stamp, files = secrets.token_hex(8), list[tuple[Any, ...]]()

        def named(value: Any) -> Any:
            if isinstance(value, ArrayEntry):
                files.append(tuple(value))
                return {"file": len(files) - 1}
            return value

        content = {"stamp": stamp, "state": _mapped_over(described(state), named), "files": files}
        _sync_folder(self.path)
        write_archive(self.path / MANIFEST, KIND, content, version=version)
        _sync_folder(self.path)
        return stamp

    def stamp(self) -> str:
        """The stamp of the last commit."""
        return self._manifest()[0]

    def read(
        self, restore: Callable[[dict[str, Any]], Restored], verify: bool | None
    ) -> tuple[str, Restored]:
        """The stamp and the state of the last commit, also while another process writes.

        In the state that `restore` is given, an `ArrayEntry` stands for each file.
        """
        while True:
            stamp, state, entries = self._manifest()
            try:
                self._verify(entries, {None: VERIFIED_BYTES, True: math.inf, False: 0}[verify])
                return stamp, restore(_mapped_over(state, lambda value: value, entries))
            except (FileNotFoundError, LookupError, TypeError, ValueError) as error:
                if self.stamp() == stamp:  # or else a writer has replaced the files meanwhile
                    raise self.damage(error) from error

    def opened(self, state: dict[str, Any], small: int = 0) -> dict[str, Any]:
        """A state with an array for each `ArrayEntry`. Files of up to `small` bytes are read."""

        def array(value: Any) -> Any:
            return self._mapped(value, small) if isinstance(value, ArrayEntry) else value

        result: dict[str, Any] = _mapped_over(state, array)
        return result

    def verify(self, state: dict[str, Any]) -> None:
        """Refuse a state whose files do not all have their checksums."""
        values: list[Any] = []
        _mapped_over(described(state), values.append)
        try:
            self._verify([value for value in values if isinstance(value, ArrayEntry)], math.inf)
        except (FileNotFoundError, ValueError) as error:
            raise self.damage(error) from error

    def owns(self, filename: Any) -> bool:
        """Whether a file that an error names is one of this folder's."""
        return isinstance(filename, str) and Path(filename).parent == self.path

    def damage(self, error: Exception) -> ValueError:
        """The error for a folder whose files gave this one."""
        cause = str(error)
        if isinstance(error, FileNotFoundError):
            cause = f"its file {Path(error.filename).name} is missing."
        elif type(error) is not ValueError:
            cause = f"its parts do not fit together ({type(error).__name__}: {error})."
        return ValueError(
            f"The index in {self.path} is damaged: {cause} Restore a copy, or build it again."
        )

    def _manifest(self) -> tuple[str, dict[str, Any], list[ArrayEntry]]:
        try:
            file = io.BytesIO(patiently((self.path / MANIFEST).read_bytes))
        except (FileNotFoundError, NotADirectoryError):
            raise self._no_manifest() from None
        file.name = str(self.path / MANIFEST)
        parts: tuple[str, dict[str, Any], list[ArrayEntry]]
        parts = read_archive(file, KIND, finish=_manifest_parts, version=FORMAT_VERSION)
        return parts

    def _no_manifest(self) -> Exception:
        if not self.path.exists():
            return FileNotFoundError(f"There is no folder {self.path}.")
        if not self.path.is_dir():
            return ValueError(
                f"{self.path} is a file. One that xmodal.save wrote needs xmodal.load."
            )
        if any(_ARRAY.fullmatch(name) for name in os.listdir(self.path)):
            return ValueError(
                f"The index in {self.path} has no {MANIFEST}: it is still being built, its build "
                "was interrupted, or it is damaged. Building it again there replaces it."
            )
        return FileNotFoundError(f"{self.path} holds no index: it has no {MANIFEST}.")

    def _check_unused(self) -> None:
        names = set(os.listdir(self.path)) - {LOCK}
        if MANIFEST in names:
            raise FileExistsError(
                f"{self.path} holds an index already. Open it with Index.open, or delete it first."
            )
        if others := [n for n in names if not (_ARRAY.fullmatch(n) or n.startswith("."))]:
            raise FileExistsError(
                f"{self.path} holds other files, such as {min(others)}. An index needs a folder of "
                "its own."
            )

    def _mapped(self, entry: ArrayEntry, small: int = 0) -> np.ndarray:
        with patiently(lambda: open(self.path / entry.file, "rb")) as file:
            _check_size(entry, os.fstat(file.fileno()).st_size)
            if entry.size <= small:
                file.readinto(mapping := _Mapping(-1, entry.size))
            else:
                mapping = _Mapping(file.fileno(), entry.size, access=mmap.ACCESS_READ)
        mapping.entry = entry
        return np.ndarray(entry.shape, entry.dtype, mapping)

    def _verify(self, entries: list[ArrayEntry], budget: float) -> None:
        """The sizes of all, and the checksums of the smallest, up to so many bytes."""
        for entry in sorted(entries, key=lambda entry: entry.size):
            _check_size(entry, (self.path / entry.file).stat().st_size)
            if (budget := budget - entry.size) < 0:
                continue
            crc, values = 0, self._mapped(entry).reshape(-1).view(np.uint8)
            for at in range(0, len(values), _CHUNK):
                crc = zlib.crc32(values[at : at + _CHUNK].data, crc)
            if crc != entry.crc32:
                raise ValueError(
                    f"its file {entry.file} does not have the bytes that were written."
                )

    def _tidy(self) -> None:
        """Windows neither deletes nor shortens a mapped file. It then stays for a later write."""
        entries = self._manifest()[2] if (self.path / MANIFEST).exists() else []
        sizes = {entry.file: entry.size for entry in entries}
        for path in self.path.iterdir():
            with suppress(OSError):
                if path.name in sizes:
                    if path.stat().st_size > sizes[path.name]:
                        os.truncate(path, sizes[path.name])
                elif _ARRAY.fullmatch(path.name) or _DRAFT.fullmatch(path.name):
                    path.unlink()


def described(state: dict[str, Any]) -> dict[str, Any]:
    """A state with an `ArrayEntry` for each array that is a file: the reverse of `opened`."""

    def entry(value: Any) -> Any:
        return (isinstance(value, np.ndarray) and _entry_of(value)) or value

    result: dict[str, Any] = _mapped_over(state, entry)
    return result


def _new_name() -> str:
    return f"{secrets.token_hex(8)}.array"


def _check_size(entry: ArrayEntry, size: int) -> None:
    if size < entry.size:
        raise ValueError(f"its file {entry.file} has {size:,} of {entry.size:,} bytes.")


def _entry_of(array: np.ndarray) -> ArrayEntry | None:
    """The manifest's entry for an array that is a whole file."""
    whole = isinstance(array.base, _Mapping) and array.base.entry.shape == array.shape
    return array.base.entry if whole else None  # type: ignore[union-attr]


def _write(file: Any, blocks: Iterable[np.ndarray], crc: int) -> int:
    for block in blocks:
        values = np.ascontiguousarray(block).reshape(-1).view(np.uint8).data
        file.write(values)
        crc = zlib.crc32(values, crc)
    return crc


def _mapped_over(
    state: Any, function: Callable[[Any], Any], entries: list[ArrayEntry] | None = None
) -> Any:
    """A state with each value passed through a function, and references to `entries` followed."""
    if isinstance(state, list):
        return [_mapped_over(value, function, entries) for value in state]
    if not isinstance(state, dict):
        return function(state)
    if entries is not None and set(state) == {"file"}:
        return entries[state["file"]]
    return {name: _mapped_over(value, function, entries) for name, value in state.items()}


def _manifest_parts(content: dict[str, Any]) -> tuple[str, dict[str, Any], list[ArrayEntry]]:
    entries = [ArrayEntry(*fields) for fields in content["files"]]
    for entry in entries:
        numeric = np.dtype(entry.dtype).kind in "iufU" and min(entry.shape) > 0
        if not (numeric and _ARRAY.fullmatch(entry.file)):
            raise ValueError(f"it names {entry.file!r}, which is no array of an index.")
    return content["stamp"], content["state"], entries


def _sync_folder(path: Path) -> None:
    """Make new names in it durable. Windows, and some network file systems, offer no way to."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
