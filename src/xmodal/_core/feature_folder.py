"""The folder of features that `xmodal encode` writes and `datasets.load` reads.

features.json names the encoder and lists the shards in order. Its list is null until all of them
are written. In shards/, each has up to three files, named by a digest of its input:

- DIGEST.image.npy has a row for each photo, and DIGEST.text.npy a row for each caption.
- DIGEST.items.npz has each photo's "name", and its "part" and "label" if the input gave them.
  "owner" has the row of each caption's photo within the shard.
"""

import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from xmodal._core.files import atomic_write
from xmodal._core.reading import reading

MANIFEST, SHARDS = "features.json", "shards"
FORMAT, FORMAT_VERSION = "xmodal features", 1


@dataclass(frozen=True)
class Shard:
    """A shard that has been written whole.

    Attributes
    ----------
    input : str
        Its tar file, or the first of its photos in a folder.
    stamp, digest : str
        Digests of its input's sizes and times, which are quick to check, and of its content.
    n_captioned, n_skipped, n_cut : int
        The photos that have a caption, the pictures left out, and the captions that were too long.
    widths : dict
        The features of "image" and of "text", if it has any, and the characters of "name".
    parts : list of str
        The distinct values of "part", with "" for photos that have none.
    """

    input: str
    stamp: str
    digest: str
    n_photos: int
    n_captions: int
    n_captioned: int
    n_skipped: int
    n_cut: int
    widths: dict[str, int]
    parts: list[str]
    has_labels: bool

    def __post_init__(self) -> None:
        if not re.fullmatch("[0-9a-f]+", self.digest):
            raise ValueError(f"{self.digest!r} is not a digest")

    def files(self, folder: Path) -> list[Path]:
        kinds = ["image", "items"] * bool(self.n_photos) + ["text"] * bool(self.n_captions)
        return [shard_file(folder, self.digest, kind) for kind in kinds]

    def n_rows(self, kind: str) -> int:
        return self.n_captions if kind == "text" else self.n_photos

    def lost_file(self, folder: Path) -> Path | None:
        """One of its files that is missing, or too short for its float32 rows."""
        for file in self.files(folder):
            kind = file.name.split(".")[1]
            n_bytes = 4 * self.n_rows(kind) * self.widths.get(kind, 0)
            if not file.is_file() or file.stat().st_size <= n_bytes:
                return file
        return None


def shard_file(folder: Path, digest: str, kind: str) -> Path:
    return folder / SHARDS / f"{digest}.{kind}.{'npz' if kind == 'items' else 'npy'}"


@dataclass(frozen=True)
class Manifest:
    """The encoder's identity, its precision and kind of device, and the shards once all exist."""

    encoder: dict[str, dict[str, str]]
    settings: dict[str, str]
    shards: list[Shard] | None = None

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None if `xmodal encode` did not write this folder."""
        if not ((path := folder / MANIFEST).is_file() and (folder / SHARDS).is_dir()):
            return None
        with reading(path, "a list of shards"):
            fields = json.loads(path.read_bytes())
            if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
                return None
            if (version := fields.pop("format_version")) > FORMAT_VERSION:
                raise ValueError(f"it has the newer format version {version}. Upgrade xmodal")
            manifest = cls(**fields)
            listed = fields["shards"]
            return replace(manifest, shards=listed and [Shard(**shard) for shard in listed])

    def write(self, folder: Path) -> None:
        header = {"format": FORMAT, "format_version": FORMAT_VERSION}
        write_json(folder / MANIFEST, header | asdict(self))


def write_json(path: Path, content: Any) -> None:
    with atomic_write(path, text=True) as file:
        json.dump(content, file, indent=1)
