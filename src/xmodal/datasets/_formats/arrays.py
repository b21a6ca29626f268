"""The named arrays that every format is read into, before they are given a role."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from xmodal._core.memory import require_memory
from xmodal._core.on_disk import turn, unstack

READ_AS_IT_IS = """Pass layout='{"incomplete": true}' to read what is there."""
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_BLOCK = 1 << 16
#: Strings that would take more bytes than this at the width of the longest stay objects.
_WIDE_STRINGS = 64 << 20


@dataclass(frozen=True, eq=False)
class Array:
    """One array of a file, or some columns of a table.

    Attributes
    ----------
    name : str
        Within its file, with "/" between groups and structs. "" for a file that is one array.
    value : array, sparse matrix, OnDisk, Series of text, or None
        None for what cannot be data, such as a function handle.
    origin, file : str
        Where it came from, as told to the user; and its file, as a layout names it.
    headings, images : sequence or None
        The headings of its columns; the image file of each row.
    problem : str or None
        The error to raise if it is used.
    absent : array or None
        The rows that hold no value, where that is its only problem.
    runs : array or None
        For rows that were stored in a list for each item, how many each has.
    lists : callable or None
        Gives the list that each row holds, where rows were stored so.
    spelled : array or None
        Its numbers as they were typed, where that differs, as in 007.
    stored : object
        The same for all the links to one array.
    pieces : tuple of (int, int)
        The number and the length of each piece, if its file is in numbered pieces.
    also : tuple of str
        The other names that a public data set has for it.
    """

    name: str
    value: Any
    origin: str = ""
    file: str = ""
    headings: list[str] | None = None
    images: np.ndarray | None = None
    problem: str | None = None
    absent: np.ndarray | None = None
    runs: np.ndarray | None = None
    lists: Callable[[], list] | None = None
    spelled: np.ndarray | None = None
    stored: Any = None
    pieces: tuple[tuple[int, int], ...] = ()
    also: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str] | None:
        """Its headings, unless they only number the columns."""
        return None if all(map(str.isdecimal, self.headings or ())) else self.headings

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

    @cached_property
    def n_named(self) -> int:
        """The number of items, which is how many ids the array needs."""
        if self.runs is not None or (self.value is None and self.lists):
            return len(self.runs if self.runs is not None else self.lists())  # type: ignore[misc]
        return self.shape[0] if self.shape else 0

    @cached_property
    def values(self) -> np.ndarray:
        """In memory: a row or a column as a vector, bytes as strings, whole numbers as integers."""
        if self.problem or self.value is None:
            raise ValueError(self.problem or f"{self.origin} holds neither numbers nor strings.")
        if isinstance(self.value, pd.Series):
            return _cells(self.value)
        if not isinstance(self.value, np.ndarray):
            require_memory(self.size * self.value.dtype.itemsize, f"{self.origin}, read whole,")
        values = self.value.toarray() if sparse.issparse(self.value) else np.asarray(self.value)
        return plain(values.ravel() if self.is_vector else values)

    @cached_property
    def names(self) -> np.ndarray:
        """The values as ids, spelled as in the file, so that 1.10 differs from 1.1."""
        return self.values if self.spelled is None else _cells(pd.Series(self.spelled))

    @cached_property
    def is_distinct(self) -> bool:
        """Millions of strings are told apart by their hashes, which take little memory."""
        if not isinstance(self.value, pd.Series):
            is_plain = self.names.ndim == 1 and self.names.dtype.kind in "iuU"
            return (is_plain and not may_repeat(self.names)) or bool(pd.Index(self.names).is_unique)
        hashes = [pd.util.hash_array(block, categorize=False) for block in _blocks(self.value)]
        return bool(np.diff(np.sort(np.concatenate([np.zeros(0, np.uint64), *hashes]))).all())

    def unstacked(self) -> Self:
        """An n × k × d stack as nk rows, with their runs. Any other array is left as it is."""
        if self.runs is not None or len(self.shape) != 3:
            return self
        return replace(self, value=unstack(self.value), runs=np.full(*self.shape[:2]))

    def transposed(self) -> Self:
        origin = f"{self.origin} transposed"
        return replace(self, value=turn(self.value), origin=origin, headings=None)

    def require_numbers(self) -> None:
        if self.problem or not (self.numeric and self.size and self.shape):
            raise ValueError(self.problem or f"{self} is not a matrix of real numbers.")

    def __str__(self) -> str:
        shape = " × ".join(f"{length:,}" for length in self.shape)
        return f"{self.origin} ({shape})" if shape else self.origin


def _blocks(column: pd.Series) -> Iterator[np.ndarray]:
    """Text without blanks around it, and with None for a gap."""
    for start in range(0, len(column), _BLOCK):
        text = column.iloc[start : start + _BLOCK].astype("string").str.strip()
        yield text.to_numpy(object, na_value=None)


def _cells(column: pd.Series) -> np.ndarray:
    """A text column as one array, of integers if that loses nothing."""
    lengths = column.astype("string").str.len()
    if column.hasnans or 4 * lengths.max() * len(column) > max(_WIDE_STRINGS, 8 * lengths.sum()):
        return np.concatenate(list(_blocks(column)))
    cells = np.empty(len(column), f"U{lengths.max()}")
    for number, block in enumerate(_blocks(column)):
        cells[number * _BLOCK :][:_BLOCK] = block
    return cells.astype(np.int64) if all(map(_WHOLE.fullmatch, cells)) else cells


def may_repeat(values: np.ndarray) -> bool:
    """False if all the values differ. Their hashes are compared, so True is not quite certain."""
    hashes = np.empty(len(values), np.uint64)
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        if block.dtype.kind not in "iuf":  # text, which may hold a file name's undecodable bytes
            block = np.array([hash(value) for value in block.tolist()], np.int64)
        hashes[start : start + _BLOCK] = pd.util.hash_array(block)
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def plain(values: np.ndarray) -> np.ndarray:
    """Bytes as strings, and a vector of whole numbers as integers."""
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8")
    if values.ndim > 1:
        return values
    is_exact = values.dtype.kind == "f" and (np.abs(values) < np.float64(2**53)).all()
    return values.astype(np.int64) if is_exact and (values % 1 == 0).all() else np.array(values)


@dataclass(frozen=True)
class Unreadable:
    """A value of a MATLAB file that only MATLAB can read. `what` completes "It is"."""

    what: str

    @classmethod
    def of_class(cls, name: str) -> "Unreadable":
        cures = {"string": "cellstr", "categorical": "cellstr", "table": "table2array"}
        cure = f"{cures[name]}(...)" if name in cures else "numbers, or cellstr for text"
        return cls(f"a MATLAB {name or 'object'}, which only MATLAB can read: save it as {cure}")


def listing(items: Any, most: int = 12) -> str:
    """Some items, between commas."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return (", ".join(texts[:most]) or "nothing") + more


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order, without hidden files and editors' temporary files."""
    names = sorted(os.listdir(folder))  # as text: paths sort in another order on Windows
    names = [name for name in names if name.lower() not in ("thumbs.db", "desktop.ini")]
    return [folder / name for name in names if not name.startswith((".", "__MACOSX", "~$"))]
