"""From a file's bytes to its text."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from xmodal._core.memory import require_memory

COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
NAME_ENCODING = "Give its encoding, as in encoding='cp1252' or encoding='utf-16'"
#: The memory that one character can take once it is parsed into cells.
_WEIGHT = 12
_BLOCK = 1 << 24


def suffix_of(path: Path) -> str:
    """The suffix that tells a file's format, in lower case: ".csv" for a.CSV.gz."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def bare_name(path: Path) -> str:
    """A file's name without its suffix, or its two suffixes if it is compressed."""
    return Path(path.stem).stem if path.suffix.lower() in COMPRESSED else path.stem


def check_encoding(encoding: Any) -> str | None:
    try:
        "".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, UnicodeError):
        raise ValueError(
            f"encoding must be a text encoding, such as 'cp1252' or 'utf-16', not {encoding!r}."
        ) from None
    return encoding


def _codec(encoding: str | None) -> str:
    name = codecs.lookup(check_encoding(encoding) or "utf-8").name
    return "utf-8-sig" if name == "utf-8" else name


def decoded(data: bytes, encoding: str | None) -> str | None:
    """What `read_text` gives for a file of these bytes, or None if they are not such text."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), _codec(encoding)).read()
    except UnicodeError:
        return None
    return None if "\0" in text else text.removeprefix("\ufeff")


def _open(path: Path, encoding: str | None, errors: str = "strict") -> IO[str]:
    opener = COMPRESSED.get(path.suffix.lower(), open)
    return opener(path, "rt", encoding=_codec(encoding), errors=errors)


@contextmanager
def opened(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """A text file, decompressed, in which every line ends with a newline alone."""
    try:
        with _open(path, encoding) as file:
            yield file
    except UnicodeError as error:
        number = 1
        with suppress(UnicodeError), _open(path, encoding, "replace") as file:
            number = next((n for n, line in enumerate(file, 1) if "\ufffd" in line), 1)
        raise ValueError(
            f"{path}, line {number:,} is not {encoding or 'UTF-8'}. {NAME_ENCODING}."
        ) from error
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if getattr(error, "errno", None):  # the system's error, and no decompressor's
            raise
        raise ValueError(f"{path} cannot be decompressed: {error}.") from error


def read_text(path: Path, encoding: str | None) -> str:
    """A file's whole text. It is refused as soon as it proves too large to be parsed."""
    blocks: list[str] = []
    with opened(path, encoding) as file:
        while block := file.read(_BLOCK):
            require_memory(_WEIGHT * (len(blocks) * _BLOCK + len(block)), f"Reading {path}")
            blocks.append(block)
    text = "".join(blocks)
    if "\0" in text:
        raise ValueError(f"{path} is not {encoding or 'UTF-8'} text. {NAME_ENCODING}.")
    return text.removeprefix("\ufeff")
