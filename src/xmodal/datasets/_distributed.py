"""A data set's matrices as Dask arrays, whose workers read the files themselves."""

import io
import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any
from uuid import uuid4

import numpy as np
from scipy import sparse

from xmodal._core.on_disk import OnDisk
from xmodal._core.partial import Partial
from xmodal._core.repeated import Repeated
from xmodal._core.views import Views
from xmodal.datasets._dataset import Part

#: A partition has at most this many rows, and this many values in all its views together.
PARTITION_ROWS, PARTITION_VALUES = 1 << 18, 1 << 26


def partition_rows(*matrices: Any) -> int:
    """A power of two. It does not depend on the cluster, so neither do results."""
    width = sum(prod(m.shape[1:]) for m in matrices if not sparse.issparse(getattr(m, "data", m)))
    fitting = max(PARTITION_VALUES // max(width, 1), 1)
    return min(PARTITION_ROWS, 1 << (fitting.bit_length() - 1))


def on_workers(part: Part) -> Part:
    """The part with Dask arrays for its views, and for labels that were left on disk."""
    views: Any = part.views
    size = partition_rows(*views.arrays)
    labels = as_dask(part.labels, size) if is_in_file(part.labels) else part.labels
    arrays = {name: as_dask(views[name], size) for name in views.names}
    return replace(part, views=Views(arrays), labels=labels)


def is_in_file(array: Any) -> bool:
    return isinstance(array, OnDisk) or (isinstance(array, np.memmap) and bool(array.filename))


def as_dask(array: Any, size: int) -> Any:
    """Partitions of `size` rows. Those of an array in memory are sent with the graph."""
    import dask.array as da

    if isinstance(array, Partial):
        return Partial(as_dask(array.data, size), array.present)
    if isinstance(array, Repeated):
        return Repeated._of(as_dask(array.data, size), array.index)
    n_rows, *rest = array.shape
    spans = [slice(at, min(at + size, n_rows)) for at in range(0, max(n_rows, 1), size)]
    name, graph = f"read-{uuid4().hex}", {}
    if is_in_file(array):
        array = array if isinstance(array, OnDisk) else OnDisk(array, str(array.filename))
        graph[source := f"file-{uuid4().hex}"] = _by_reference(replace(array, rows=None))
        blocks = [(_reader(array.rows, span), source) for span in spans]
    else:
        blocks = [array[span] for span in spans]
    keyed = {(name, number, *[0] * len(rest)): block for number, block in enumerate(blocks)}
    chunks = (tuple(span.stop - span.start for span in spans), *((n,) for n in rest))
    meta = np.empty((0, *rest), array.dtype)
    meta = sparse.csr_array(meta) if sparse.issparse(array) else meta
    return da.Array({**graph, **keyed}, name, chunks, meta=meta)


def _reader(rows: np.ndarray | None, span: slice) -> Callable[[bytes], np.ndarray]:
    """The rows of a split come in order, and are sent as one bit for each row of the file."""
    if rows is None:
        return partial(_read, span)
    chosen = rows[span]
    if not len(chosen) or (np.diff(chosen) <= 0).any() or np.ptp(chosen) > 64 * len(chosen):
        return partial(_read, chosen)
    mask = np.zeros(np.ptp(chosen) + 1, bool)
    mask[chosen - chosen[0]] = True
    return partial(_read_marked, int(chosen[0]), np.packbits(mask))


def _read(rows: slice | np.ndarray, file: bytes) -> np.ndarray:
    return np.require(pickle.loads(file)[rows], requirements=["C", "OWNDATA", "ENSUREARRAY"])


def _read_marked(first: int, bits: np.ndarray, file: bytes) -> np.ndarray:
    return _read(first + np.flatnonzero(np.unpackbits(bits)), file)


def _by_reference(array: OnDisk) -> bytes:
    """It stays pickled on the workers, since Dask would copy a memory map to move it."""
    _MapPickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(array)
    return file.getvalue()


class _MapPickler(pickle.Pickler):
    """Pickles a memory map as its place in its file, and not as its values."""

    def reducer_override(self, value: Any) -> Any:
        if not (isinstance(value, np.memmap) and value.filename):
            return NotImplemented
        whole: Any = value
        while isinstance(whole.base, np.memmap):
            whole = whole.base
        offset = whole.offset + value.ctypes.data - whole.ctypes.data
        return _mapped, (str(value.filename), value.shape, value.dtype, offset, value.strides)


def _mapped(path: str, shape: Any, dtype: np.dtype, offset: int, strides: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "r"), offset, strides)
