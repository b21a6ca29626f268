"""A view's kernel features, computed as they are read."""

from typing import Any

import numpy as np

from xmodal._core.rows import Rows, block_rows
from xmodal._core.threads import split
from xmodal._models.kernel_map import KernelMap

#: Features of up to this many bytes are computed once and held.
HELD_BYTES = 128 << 20


def mapped(kernel_map: KernelMap, rows: Rows) -> Any:
    """``kernel_map.transform(rows)``, or a stand-in for it if it would be large."""
    size = len(rows) * kernel_map.n_components_ * rows.dtype.itemsize
    if size <= HELD_BYTES or rows.distributed or kernel_map._keeps_sparse(rows):
        return kernel_map.transform(rows)
    return _Lazy(kernel_map, rows)


class _Lazy:
    """Looks like an array on disk, which every model reads block by block."""

    def __init__(self, kernel_map: KernelMap, rows: Rows) -> None:
        self.rows, self.function = rows, kernel_map._mapping(rows)
        self.shape, self.dtype = (len(rows), kernel_map.n_components_), rows.dtype

    def __getitem__(self, key: slice | np.ndarray) -> np.ndarray:
        chosen = np.arange(*key.indices(self.shape[0])) if isinstance(key, slice) else key
        out = np.empty((len(chosen), self.shape[1]), self.dtype)
        width = max(self.shape[1], 0 if self.rows.sparse else self.rows.shape[1])
        for part in split(len(chosen), block_rows(width)):
            numbers = chosen[part]
            run = slice(int(numbers[0]), int(numbers[-1]) + 1)
            unbroken = run.stop - run.start == len(numbers)
            out[part] = self.function(self.rows[run if unbroken else numbers])
        return out
