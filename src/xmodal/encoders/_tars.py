"""Tar files in the WebDataset layout, as img2dataset writes them.

Files that differ only in their suffix are one sample: KEY.jpg is the photo, KEY.txt its captions,
KEY.json its metadata and KEY.cls its class. The files may stand in any order.
"""

import json
import lzma
import posixpath
import tarfile
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from xmodal._captions.sources import is_box
from xmodal._captions.table import counted, several, storable
from xmodal._core.pictures import is_picture
from xmodal._tables.names import plain
from xmodal._tables.text import NAME_ENCODING, decoded
from xmodal.encoders._folder import LABELS
from xmodal.encoders._photos import DamagedInputError, Photos, digest_of, file_stamp

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
#: A larger file is no caption or metadata.
_MAX_TEXT_BYTES = 16 << 20
#: What tarfile and its decompressors raise for damaged bytes.
_DAMAGE = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError)


@dataclass(frozen=True)
class TarOptions:
    """`caption_fields` names the JSON fields that hold the captions, or is False for none."""

    caption_fields: list[str] | Literal[False] | None = None
    encoding: str | None = None
    allow_damaged: bool = False


@dataclass(slots=True)
class _Sample:
    """`picture` is the offset and size of the picture's bytes."""

    picture: tuple[int, int] | None = None
    text: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    suffixes: tuple[str, ...] = ()
    problem: str | None = None


@dataclass(frozen=True)
class TarInput:
    """One tar file. Its photos are called NAME/KEY, since other tars may use the same keys.

    `part` is the part of the split for photos whose JSON gives none.
    """

    name: str
    path: Path
    part: str
    options: TarOptions

    def stamp(self, thorough: bool = True) -> str:
        file = file_stamp(self.path, thorough)
        return digest_of(file, self.part, self.options.caption_fields, self.options.encoding)

    @contextmanager
    def opened(self) -> Iterator[Photos]:
        """Read all but the pictures, whose bytes are read when they are asked for."""
        samples: dict[str, _Sample] = {}
        with ExitStack() as stack:
            file = stack.enter_context(self.path.open("rb"))
            try:
                options: Any = {"tarinfo": _StrictHeader, "ignore_zeros": True, "encoding": "utf-8"}
                archive: Any = stack.enter_context(tarfile.open(fileobj=file, **options))
                while member := archive.next():
                    archive.members.clear()  # or tarfile would keep every header
                    self._add(samples, member, archive.fileobj)
            except _DAMAGE as error:
                if getattr(error, "errno", None):  # the system's error, and not the file's
                    raise
                n_read = sum(sample.picture is not None for sample in samples.values())
                self._damaged(f"it is truncated or damaged after {n_read:,} pictures")
            else:
                self._compare_with_stats(samples)

            def picture(offset: int, size: int) -> bytes:
                archive.fileobj.seek(offset)
                return bytes(archive.fileobj.read(size))

            yield self._photos(samples, picture)

    def _add(self, samples: dict[str, _Sample], member: tarfile.TarInfo, file: Any) -> None:
        name = posixpath.normpath(member.name).lstrip("/")
        key, suffix = posixpath.splitext(name)
        suffix = "picture" if is_picture(name) else suffix.lower()
        is_hidden = any(step.startswith((".", "__MACOSX")) for step in name.split("/"))
        if is_hidden or member.isdir() or suffix not in ("picture", ".txt", ".json", ".cls"):
            return
        if suffix != "picture" and is_picture(key):  # as in KEY.jpg.txt
            key = posixpath.splitext(key)[0]
        sample = samples.setdefault(key, _Sample())
        if suffix in sample.suffixes:
            sample.problem = "its key stands for several samples in one tar"
        elif not member.isreg() or member.issparse():
            sample.problem = "it is stored as a link or a special file"
        elif suffix == "picture":
            file.seek(member.offset_data + max(member.size - 1, 0))
            if member.size and not file.read(1):
                raise EOFError
            sample.picture = member.offset_data, member.size
        else:
            data = file.read(min(member.size, _MAX_TEXT_BYTES))
            if len(data) < min(member.size, _MAX_TEXT_BYTES):
                raise EOFError
            self._add_text(sample, name, suffix, data)
        sample.suffixes += (suffix,)

    def _add_text(self, sample: _Sample, name: str, suffix: str, data: bytes) -> None:
        if len(data) == _MAX_TEXT_BYTES:
            return self._damaged(f"{name} is too large for a caption or metadata")
        if (text := decoded(data, None if suffix == ".json" else self.options.encoding)) is None:
            encoding = "UTF-8" if suffix == ".json" else self.options.encoding or "UTF-8"
            advice = f". {NAME_ENCODING}" * (suffix != ".json")
            return self._damaged(f"{name} is not {encoding}{advice}")
        if suffix == ".txt":
            sample.text = text
        elif suffix == ".cls":
            sample.fields.setdefault("label", text.strip())
        else:
            try:
                fields = json.loads(text)
            except (ValueError, RecursionError):
                return self._damaged(f"{name} is not JSON")
            wanted = {"split", *LABELS, *self._caption_fields()}
            for key, value in fields.items() if isinstance(fields, dict) else ():
                if plain(key) in wanted:
                    sample.fields[plain(key)] = storable(value)

    def _damaged(self, cause: str) -> None:
        if not self.options.allow_damaged:
            raise DamagedInputError(f"{self.path} cannot be read whole: {cause}.")
        warnings.warn(f"Only a part of {self.path} is used: {cause}.", stacklevel=2)

    def _compare_with_stats(self, samples: dict[str, _Sample]) -> None:
        """img2dataset counts each tar's photos in a file beside it."""
        stats = self.path.with_name(f"{posixpath.basename(self.name)}_stats.json")
        n_found = sum("picture" in sample.suffixes for sample in samples.values())
        n_written = 0
        with suppress(OSError, ValueError, LookupError, TypeError):
            n_written = int(json.loads(stats.read_bytes())["successes"])
        if n_found < n_written:
            message = f"{self.path} has {n_found:,} photos, but {stats.name} counts {n_written:,}."
            warnings.warn(message, stacklevel=2)

    def _caption_fields(self) -> list[str]:
        asked = self.options.caption_fields
        return ["caption", "captions"] if asked is None else list(map(plain, asked or ()))

    def _captions(self, sample: _Sample) -> list[str]:
        """Each line of the text file is a caption, unless the JSON tells them apart itself."""
        values = [sample.fields.get(name) for name in self._caption_fields()]
        texts = [text for value in values for text in several(value) if isinstance(text, str)]
        if self.options.caption_fields is None and sample.text and sample.text.strip():
            # img2dataset copies its JSON's caption, line breaks and all. It prints a list of them.
            is_copy = sample.text.split() == " ".join(texts).split()
            if not (is_copy or sample.text in map(str, filter(None, values))):
                texts = [line for line in sample.text.split("\n") if line.strip()]
                texts = [] if all(map(is_box, texts)) else texts
        return [text.strip() for text in texts if text.strip()]

    def _require_caption_fields(self, samples: list[_Sample]) -> None:
        for name in self.options.caption_fields or ():
            if samples and not any(plain(name) in sample.fields for sample in samples):
                raise ValueError(f"No JSON file in {self.path} has the field {name!r}.")

    def _photos(self, samples: dict[str, _Sample], picture: Any) -> Photos:
        skipped = {f"{self.name}/{key}": s.problem for key, s in samples.items() if s.problem}
        if lone := [key for key, s in samples.items() if s.text and not (s.picture or s.problem)]:
            warnings.warn(f"Captions with no photo in {self.path}: {counted(lone)}.", stacklevel=2)
        # In the order of the file, as a compressed one is slow to go back in.
        kept = sorted((s.picture, k, s) for k, s in samples.items() if s.picture and not s.problem)
        self._require_caption_fields([sample for _, _, sample in kept])
        columns = {
            "part": [_first(sample.fields, "split") or self.part for _, _, sample in kept],
            "label": [_first(sample.fields, *LABELS) for _, _, sample in kept],
        }
        return Photos(
            [f"{self.name}/{key}" for _, key, _ in kept],
            [self._captions(sample) for _, _, sample in kept],
            {name: np.array(values) for name, values in columns.items() if any(values)},
            lambda row: picture(*kept[row][0]),
            skipped,
        )


def _first(fields: dict[str, Any], *names: str) -> str:
    return next((str(fields[name]) for name in names if fields.get(name) is not None), "")


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the end. A whole tar ends in zeros."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # a block of zeros
                archive.end_of_zeros = archive.offset + tarfile.BLOCKSIZE
                raise
            is_end = type(error).__name__ in ("EmptyHeaderError", "TruncatedHeaderError")
            if is_end and getattr(archive, "end_of_zeros", None) == archive.offset:
                raise
            raise tarfile.ReadError(str(error)) from error
