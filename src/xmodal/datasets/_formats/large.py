"""Ids and labels of very many rows, handled without a Python object or a copy for each row."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd

from xmodal._core import on_disk
from xmodal._core.rows import block_rows
from xmodal.datasets._formats.arrays import Array

_BLOCK = 1 << 16


def is_large(value: Any) -> bool:
    """Whether an array is in a file, and too large to be copied into memory without need."""
    in_file = isinstance(value, on_disk.OnDisk | np.memmap)
    return in_file and prod(value.shape) * value.dtype.itemsize > on_disk.IN_MEMORY


def is_label_matrix(array: Array) -> bool:
    """Whether its first rows show a column for each label. Lists may hold class ids instead."""
    if not array.numeric or array.problem or len(array.shape) != 2 or array.is_vector:
        return False
    return bool(np.abs(array.value[: block_rows(array.shape[1])]).max() <= 1)


def factorized(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number among the distinct values, and those in order of appearance."""
    codes, found = np.empty(len(values), np.int32), []
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(values), _BLOCK)]
    for block in blocks:
        codes[block], distinct = pd.factorize(values[block], use_na_sentinel=False)
        found.append(distinct)
    places, distinct = pd.factorize(np.concatenate([values[:0], *found]), use_na_sentinel=False)
    starts = np.cumsum([0, *map(len, found)])
    for block, start in zip(blocks, starts, strict=False):
        codes[block] = places[start + codes[block].astype(np.intp)]
    return codes, distinct
