"""Files that are written whole or not at all, and archives of arrays that are safe to open."""

import io
import json
import math
import os
import secrets
import shutil
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, TypeAlias

import numpy as np

from xmodal import __version__
from xmodal._core.manifest import Codec
from xmodal._core.memory import require_memory
from xmodal._core.paths import patiently

PathLike: TypeAlias = str | os.PathLike[str]
#: A path, or a binary file that its owner opened and will close.
PathOrFile: TypeAlias = PathLike | IO[bytes]

#: The format version of models. Another kind of archive counts its own versions.
FORMAT_VERSION = 1
MANIFEST = "manifest.json"
#: Archives are written uncompressed. One that was zipped again may unpack to this many times its
#: size, plus `SLACK` bytes.
MAX_EXPANSION = 20
SLACK = 4 << 20
#: The memory that one byte of JSON can take once parsed.
JSON_WEIGHT = 30

#: What zipfile, json and NumPy raise for bytes that make no sense.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


@cache
def _version_of(package: str) -> str:
    from importlib import metadata  # which is slow to import, and only writing needs

    return metadata.version(package)


@contextmanager
def atomic_write(path: PathLike, *, text: bool = False) -> Iterator[IO[Any]]:
    """An open file that takes the place of `path` only once the block has ended without error.

    Text is UTF-8, with line ends left as written. A device or a pipe is written directly.
    """
    mode, options = ("t", {"encoding": "utf-8", "newline": ""}) if text else ("b", {})
    opener: Any = partial(open, **options)
    if os.path.exists(path) and not os.path.isfile(path):
        with opener(path, "w" + mode) as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.part")
    try:
        with opener(draft, "x" + mode) as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(draft, target)
    except OSError as error:
        if error.errno and error.filename in (None, draft, str(draft)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        if draft.exists():
            with suppress(OSError):  # which would hide the cause
                draft.chmod(stat.S_IWRITE)  # Windows deletes no read-only file
            patiently(draft.unlink)


def _replace(draft: Path, target: Path) -> None:
    try:
        patiently(partial(os.replace, draft, target))
    except PermissionError as error:
        cause = "It cannot be replaced: it is protected, or a program has it open"
        raise PermissionError(error.errno, cause) from error


def write_archive(
    path: PathOrFile,
    kind: str,
    content: Any,
    codec: type[Codec] = Codec,
    version: int = FORMAT_VERSION,
) -> None:
    """Write a ZIP file of a JSON manifest and one .npy file an array. A path is written atomically.

    `content` is made of arrays, sparse matrices, numbers, strings, None, lists, tuples and dicts.
    `kind` says what it is, as in "checkpoint", and `version` is that kind's format.
    """
    arrays: dict[str, np.ndarray] = {}

    def keep(array: np.ndarray) -> str:
        name = f"arrays/{len(arrays)}.npy"
        arrays[name] = array
        return name

    manifest = {
        "format": f"xmodal {kind}",
        "format_version": version,
        "written_by": f"xmodal {__version__}",
        "libraries": {name: _version_of(name) for name in ("numpy", "scipy", "scikit-learn")},
        "content": codec(keep).encode(content, kind),
    }
    with _opened(path, atomic_write) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))
        for name, array in arrays.items():
            # A slice keeps the order of its axes, so that BLAS later sums in the same order.
            packed = array if array.flags.forc else array.copy(order="K")
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, packed, (1, 0), allow_pickle=False)


def read_archive(
    path: PathOrFile,
    kind: str,
    codec: type[Codec] = Codec,
    finish: Callable[[Any], Any] = lambda content: content,
    version: int = FORMAT_VERSION,
) -> Any:
    """The content of a file from `write_archive`, passed through `finish`.

    Any other file, one newer than `version`, and content on which `finish` fails, is a ValueError
    that names the file. An open file is read from where it stands to its end.
    """
    if isinstance(path, str | os.PathLike) and os.path.isdir(path):
        raise IsADirectoryError(
            f"{os.fspath(path)} is a folder, not an xmodal {kind} file. If it holds an index, open "
            "it with xmodal.Index.open."
        )
    with _opened(path, lambda name: open(name, "rb")) as file:
        name = str(getattr(file, "name", "The file"))
        try:
            with _open_zip(file, name) as archive:
                content = _read_manifest(archive, name, kind, version)["content"]
                unread = set(archive.namelist())
                return finish(codec(partial(_read_array, archive, unread)).decode(content))
        except _DAMAGE as error:
            reason = str(error)
            if type(error) is not ValueError:
                reason = f"it is damaged ({type(error).__name__}: {error})."
            raise ValueError(
                f"{name} cannot be read as an xmodal {kind}: {reason[:400]}"
            ) from error


def _opened(
    path: PathOrFile, opener: Callable[[PathLike], AbstractContextManager[IO[bytes]]]
) -> AbstractContextManager[IO[bytes]]:
    if isinstance(path, str | os.PathLike):
        return opener(path)
    if isinstance(path, io.TextIOBase) or not (hasattr(path, "read") or hasattr(path, "write")):
        raise TypeError(
            f'Give a path or a binary file (mode "rb" or "wb"), not a {type(path).__name__}.'
        )
    return nullcontext(path)


def _open_zip(file: IO[bytes], name: str) -> zipfile.ZipFile:
    if not file.seekable():  # a ZIP file's table of contents is at its end
        file = io.BytesIO(file.read())
    position, start = file.tell(), file.read(2)
    if not start and position:
        raise ValueError("it stands at its end. Rewind it with seek(0).")
    if start.startswith(b"\x80"):
        raise ValueError("it looks like a pickle, which can run code and is never opened.")
    if start != b"PK":
        raise ValueError("it is another kind of file." if start else "it is empty.")
    if not zipfile.is_zipfile(file):
        raise ValueError("it is truncated or damaged.")
    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError("it is compressed by a method other than deflate.")
    declared, size = sum(member.file_size for member in members), file.seek(0, os.SEEK_END)
    if declared > MAX_EXPANSION * size + SLACK:
        raise ValueError(f"it declares {declared:,} bytes, too large for a file of {size:,}.")
    require_memory(declared, f"Reading {name}")
    return archive


def _read_manifest(archive: zipfile.ZipFile, name: str, kind: str, newest: int) -> dict[str, Any]:
    if MANIFEST not in archive.namelist():
        raise ValueError(f"it has no {MANIFEST}.")
    size = archive.getinfo(MANIFEST).file_size
    require_memory(JSON_WEIGHT * size, f"The manifest of {name}")
    with archive.open(MANIFEST) as member:
        manifest = json.loads(member.read(size))
    if manifest["format"] != f"xmodal {kind}":
        raise ValueError(f"its format is {manifest['format']!r}.")
    version = manifest["format_version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"{version!r} is not a format version.")
    if version > newest:
        raise ValueError(
            f"it has format version {version}, newer than the version {newest} that "
            f"xmodal {__version__} reads. Upgrade xmodal."
        )
    return dict(manifest)


def _read_array(archive: zipfile.ZipFile, unread: set[str], name: str) -> np.ndarray:
    """Each member is read once at most, so a small manifest cannot multiply a large array."""
    if name not in unread:
        raise ValueError(f"{name} is missing, or is used twice.")
    unread.remove(name)
    with archive.open(name) as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError(f"{name} is not in version 1.0 of the .npy format.")
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.kind not in Codec.KINDS or not dtype.itemsize:
            raise ValueError(f"{name} holds {dtype} values, not numbers or text.")
        declared = math.prod(shape) * dtype.itemsize
        present = archive.getinfo(name).file_size - member.tell()
        if declared != present:
            raise ValueError(
                f"{name} declares an array of shape {shape} and size {declared:,} bytes, "
                f"but holds {present:,}."
            )
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)
