"""Where an index keeps its arrays. They only grow, so a search under way is never disturbed."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np

from xmodal._core.memory import require_memory

Record = TypeVar("Record")


class Storage(Protocol):
    """Memory, or a folder."""

    def keep(self, array: np.ndarray) -> np.ndarray:
        """An array that will never change, held here."""

    def extend(self, array: np.ndarray, blocks: Iterable[np.ndarray], count: int) -> np.ndarray:
        """The array's rows, and then `count` more from blocks of its type. It stays as it is."""


class _Room(np.ndarray):
    """Memory that only `Memory.extend` has allocated, and so may write to."""


class Memory:
    """Arrays have room behind them, which the next extension fills in place."""

    def keep(self, array: np.ndarray) -> np.ndarray:
        return array

    def extend(self, array: np.ndarray, blocks: Iterable[np.ndarray], count: int) -> np.ndarray:
        at, end, room = len(array), len(array) + count, array.base
        if not (isinstance(room, _Room) and len(room) >= end):
            shape = (end + max(at // 2, end // 64), *array.shape[1:])
            advice = "With path=, an index is kept on disk."
            require_memory(math.prod(shape) * array.itemsize, f"An index of {end:,} items", advice)
            room = _Room(shape, array.dtype)
            room[:at] = array
        for block in blocks:
            room[at : at + len(block)] = block
            at += len(block)
        return np.ndarray((end, *array.shape[1:]), array.dtype, room)


MEMORY = Memory()


def widened(array: np.ndarray, dtype: np.dtype, storage: Storage) -> np.ndarray:
    """The array, or a copy of it if its type does not hold all values of another."""
    if (wide := np.result_type(array, dtype)) == array.dtype:
        return array
    step = max((1 << 24) // max(array[:1].nbytes, 1), 1)
    blocks = (array[at : at + step].astype(wide) for at in range(0, len(array), step))
    return storage.extend(np.empty((0, *array.shape[1:]), wide), blocks, len(array))


def appended(array: np.ndarray, more: np.ndarray, storage: Storage = MEMORY) -> np.ndarray:
    """Both arrays' rows, in a type that holds them."""
    if not len(more):
        return array
    array = widened(array, more.dtype, storage)
    return storage.extend(array, [more.astype(array.dtype, copy=False)], len(more))


def kept(record: Record, storage: Storage) -> Record:
    """A dataclass with its arrays in a storage."""
    fields: Any = record
    arrays = {name: item for name, item in vars(fields).items() if isinstance(item, np.ndarray)}
    stored: Record = replace(fields, **{name: storage.keep(a) for name, a in arrays.items()})
    return stored
