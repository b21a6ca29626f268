"""The named arrays that every format is read into, before any of them is given a meaning."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.memory import require_memory

#: What may name rows, from the surest: the source of ids=; a column or variable named as ids; any
#: other column of distinct text; an unnamed index, as pandas and R write; one that is not written.
NAMINGS = ("asked", "named", "text", "index", "implied")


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
        "view", "labels", "ids", "split", "owner" or "other", where the format leaves no doubt.
        "spare" is an "other" that a known data set offers only on request.
    aliases : list of str
        Other names by which the user may ask for it.
    title : str
        The name of its view, where other variables tell a better one than its own.
    cell : str or None
        The cell array that it is a member of.
    file : Path or None
    headings, images : list or None
        The headings of its columns; the image file of each row.
    keys : list of Variable
        The vectors that name its rows, the best first. Those of one table share the list.
    naming : str
        What sort of key it is: one of `NAMINGS`.
    runs : array or None
        For captions that were stored photo by photo, how many each has. `keys` name the photos.
    lists : callable or None
        Gives the list that each row holds, where rows were stored so.
    digits : bool
        Its strings would be whole numbers, but for their leading zeros.
    stored : object
        The same for all the links to one array.
    gaps : tuple of int
        The places of the empty rows that were skipped within its table.
    regrouped : bool
        Its table was stored in partitions, by the values of a column.
    line_by_line : bool
        It is a text file with one value a line.
    problem : str or None
        The error to raise if it is used.
    doubt : str or None
        The warning to give if it is used as a view, or if it is an id column with no use.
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
    file: Path | None = None
    headings: list[str] | None = None
    images: np.ndarray | None = None
    keys: list["Variable"] = field(default_factory=list, repr=False)
    naming: str = "named"
    runs: np.ndarray | None = None
    lists: Callable[[], list] | None = None
    digits: bool = False
    stored: Any = None
    gaps: tuple[int, ...] = ()
    regrouped: bool = False
    line_by_line: bool = False
    problem: str | None = None
    doubt: str | None = None
    sources: list["Variable"] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.origin = self.origin or self.name

    @property
    def heading(self) -> str:
        """Its name within its file, group or struct."""
        return self.name.rpartition("/")[2]

    @property
    def columns(self) -> list[str] | None:
        """Its headings, unless they only number the columns."""
        return None if all(map(str.isdecimal, self.headings or ())) else self.headings

    @property
    def ids(self) -> np.ndarray | None:
        """The ids that its table gives its rows."""
        return next((key.value for key in self.keys if key.naming not in ("text", "implied")), None)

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


@dataclass(frozen=True)
class Unreadable:
    """A value of a MATLAB file that only MATLAB can read. `what` completes "It is"."""

    what: str

    @classmethod
    def of_class(cls, name: str) -> "Unreadable":
        cures = {"string": "cellstr", "categorical": "cellstr", "table": "table2array"}
        cure = f"{cures[name]}(...)" if name in cures else "numbers, or cellstr for text"
        return cls(f"a MATLAB {name or 'object'}, which only MATLAB can read: save it as {cure}")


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
    apart : list of Variable
        The columns that are not in the frame: lists, structs and bytes.
    shared : dict
        The roles of columns, by position, that other tables of the folder repeat.
    levels : list of int
        The columns that were the index of a data frame.
    counter : range or None
        The unnamed index that a data frame had, if it only counted and so is no column.
    spelled : dict
        The text of those columns of whole numbers that have leading zeros.
    gaps : tuple of int
        The places of the empty rows that were skipped within it.
    regrouped : bool
        It was stored in partitions, by the values of a column.
    """

    frame: Any
    path: Path
    header: list[str] | None
    notes: list[str] = field(default_factory=list)
    doubtful: bool = False
    line_by_line: bool = False
    apart: list[Variable] = field(default_factory=list)
    shared: dict[int, str] = field(default_factory=dict)
    levels: list[int] = field(default_factory=list)
    counter: range | None = None
    spelled: dict[int, np.ndarray] = field(default_factory=dict)
    gaps: tuple[int, ...] = ()
    regrouped: bool = False


#: What a file holds.
Content = Table | list[Variable]


def visible(folder: Path) -> list[Path]:
    """What a folder holds, in order, without the leavings of operating systems and editors."""
    return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX", "~$")))


def plain(values: np.ndarray) -> np.ndarray:
    """Bytes as strings, and whole numbers as integers."""
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8")
    if values.ndim > 1:
        return values
    if values.dtype.kind == "f" and (np.abs(values) < np.float64(2**53)).all():
        return values.astype(np.int64) if (values % 1 == 0).all() else np.array(values)
    return np.array(values)


def lineage(variables: Iterable[Variable]) -> set[Variable]:
    """The variables and all that they were made from."""
    found = set(variables)
    return found.union(*(lineage(variable.sources) for variable in found))


def bare_name(path: Path) -> str:
    """A file's name without its suffix, or its two suffixes if it is compressed."""
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def warn(message: str) -> None:
    """Say what was read in a way that may not be meant."""
    warnings.warn(message, stacklevel=2)
