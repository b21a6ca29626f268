"""The input of one shard of features, whether it comes from a folder or from a tar file."""

import hashlib
import json
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from xmodal._core.paths import stamp_of


class DamagedInputError(ValueError):
    """An input that cannot be read whole. The others can still be encoded."""


@dataclass(frozen=True)
class Photos:
    """Some photos, with a row each in `names`, `captions` and each of `columns`.

    `picture` gives a row's file or bytes, and `skipped` says why other photos were left out.
    """

    names: list[str]
    captions: list[list[str]]
    columns: dict[str, np.ndarray]
    picture: Callable[[int], Path | bytes]
    skipped: dict[str, str] = field(default_factory=dict)

    def digest(self) -> str:
        """Of all that decides their features, the pictures' bytes included."""
        pictures = [_picture_digest(self.picture(row)) for row in range(len(self.names))]
        columns = {name: values.tolist() for name, values in self.columns.items()}
        return digest_of(self.names, self.captions, columns, pictures, self.skipped)


class Input(Protocol):
    """What becomes one shard. It is small, so that it can be sent to a worker."""

    @property
    def name(self) -> str: ...

    def stamp(self, thorough: bool = True) -> str:
        """A digest that is quick to take, and changes whenever the photos may have."""

    def opened(self) -> AbstractContextManager[Photos]: ...


def digest_of(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def file_stamp(path: Path, thorough: bool) -> list[str]:
    """Its size and date. `thorough` adds the change time, which fetching a cloud file moves."""
    if not path.exists() and path.is_symlink():
        return ["a dead link"]
    return stamp_of(path).split()[: 3 if thorough else 2]


def _picture_digest(picture: Path | bytes) -> str | None:
    """A file that cannot be opened is skipped later. One that is not there at all is an error."""
    if isinstance(picture, bytes):
        return hashlib.sha256(picture).hexdigest()
    picture.lstat()
    with suppress(OSError), picture.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None
