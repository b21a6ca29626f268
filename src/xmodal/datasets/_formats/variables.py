"""The named arrays that every format is read into, before any of them is given a meaning."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.memory import require_memory


@dataclass(eq=False)
class Variable:
    """One array of a file.

    Attributes
    ----------
    name : str
        With "/" between the levels of folders, groups and structs.
    value : array, sparse matrix, OnDisk or None
        None for what cannot be data, such as a function handle.
    origin : str
        Where it came from, as told to the user.
    role : str or None
        "view", "labels", "ids" or "other", where the format leaves no doubt.
    aliases : list of str
        Other names by which the user may ask for it.
    title : str
        The name of its view, where other variables tell a better one than its own.
    cell : str or None
        The cell array that it is a member of.
    columns, ids, images : array or None
        The names of its columns; the ids of its rows; the image file of each row.
    fresh_index : bool
        Its ids are an unnamed column that just counts the rows, as pandas and R write by default.
    line_by_line : bool
        It is a text file with one value a line.
    problem : str or None
        The error to raise if it is used.
    sources : list of Variable
        Those that it was made from, by joining or transposing.
    """

    name: str
    value: Any
    origin: str = ""
    role: str | None = None
    aliases: list[str] = field(default_factory=list)
    title: str = ""
    cell: str | None = None
    columns: list[str] | None = None
    ids: np.ndarray | None = None
    images: np.ndarray | None = None
    fresh_index: bool = False
    line_by_line: bool = False
    problem: str | None = None
    sources: list["Variable"] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.origin = self.origin or self.name

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.value is None else tuple(self.value.shape)

    @property
    def size(self) -> int:
        return 0 if self.value is None else prod(self.shape)

    @property
    def numeric(self) -> bool:
        return self.value is not None and self.value.dtype.kind in "biuf"

    @property
    def is_vector(self) -> bool:
        return self.size > 0 and self.size == max(self.shape, default=0)

    def array(self) -> np.ndarray:
        """The values in memory; a row or a column as a 1-D array."""
        if self.problem:
            raise ValueError(self.problem)
        if self.value is None:
            raise ValueError(f"{self.origin} holds neither numbers nor strings.")
        values = in_memory(self.value, self.origin)
        return values.ravel() if self.is_vector else values

    def __str__(self) -> str:
        return f"{self.origin} ({shape_text(self.shape)})" if self.shape else self.origin


def shape_text(shape: tuple[int, ...]) -> str:
    return " × ".join(f"{length:,}" for length in shape)


def listing(items: Any, most: int = 12) -> str:
    """Some items, between commas."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return (", ".join(texts[:most]) or "nothing") + more


def in_memory(value: Any, what: str) -> np.ndarray:
    """Any matrix as a NumPy array, if there is room for it."""
    if not isinstance(value, np.ndarray):
        require_memory(prod(value.shape) * value.dtype.itemsize, f"{what}, read whole,")
    return value.toarray() if sparse.issparse(value) else np.asarray(value)


@contextmanager
def reading(file: object, kind: str) -> Iterator[None]:
    """Report whatever another library raises on a damaged file as one line that names the file."""
    try:
        yield
    except (ModuleNotFoundError, PermissionError, FileNotFoundError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        raise ValueError(f"{file} cannot be read as {kind}: {cause}.") from error


@dataclass(eq=False)
class Table:
    """A text or Parquet table.

    Attributes
    ----------
    frame : DataFrame
    header : list of str or None
    doubtful : bool
        The first row was read as values, but may be a header.
    line_by_line : bool
        It is text with one value a line.
    lists : dict
        The columns that hold a list in each row.
    shared : dict
        The roles of columns, by position, that other tables of the folder repeat.
    """

    frame: Any
    path: Path
    header: list[str] | None
    notes: list[str] = field(default_factory=list)
    doubtful: bool = False
    line_by_line: bool = False
    lists: dict[str, np.ndarray] = field(default_factory=dict)
    shared: dict[int, str] = field(default_factory=dict)


#: What a file holds.
Content = Table | list[Variable]


def visible(folder: Path) -> list[Path]:
    """What a folder holds, in order, without the leavings of operating systems and editors."""
    return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX", "~$")))
