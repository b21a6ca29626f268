"""Views whose rows are rescaled or left out, wherever they are stored, with no dense copy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.rows import Matrix, Rows
from xmodal._solvers.distances import squared_lengths
from xmodal._solvers.mpdl.settings import Settings

#: With ``normalize="auto"``, views wider than this get rows of length 1 unless standardised.
WIDE = 1000


def normalizes(width: int, standardize: bool, settings: Settings) -> bool:
    """Whether a view of that width has its rows scaled to length 1."""
    if settings.normalize == "auto":
        return width > WIDE and not standardize
    return bool(settings.normalize)


def scaled(views: Sequence[Rows], standardize: bool, settings: Settings) -> list[Rows]:
    """The views, with rows of length 1 where `normalize` asks for that."""
    return [_unit(v) if normalizes(v.shape[1], standardize, settings) else v for v in views]


def unit_rows(block: Any) -> Matrix:
    """Rows scaled to length 1. Those of zeros, and those that are not finite, stay as they are."""
    dtype = Rows(block, "").dtype
    if sparse.issparse(block):
        block = sparse.csr_array(block, dtype=np.float64, copy=True)
    else:
        block = np.array(block, np.float64)
    lengths = np.sqrt(squared_lengths(block))
    lengths[~np.isfinite(lengths) | (lengths == 0)] = 1
    if sparse.issparse(block):
        block.data /= np.repeat(lengths, np.diff(block.indptr))
    else:
        block /= lengths[:, None]
    return block.astype(dtype, copy=False)


def subset(view: Rows, kept: np.ndarray) -> Rows:
    """The rows that a mask keeps. Those of a Dask array stay in their partitions."""
    if view.distributed:
        import dask.array as da

        data = view.data.rechunk({1: -1})
        masks = np.split(kept, np.cumsum(data.chunks[0])[:-1])
        parts = [
            da.from_delayed(block[mask], (int(mask.sum()), view.shape[1]), meta=data._meta)
            for block, mask in zip(
                data.map_blocks(_by_row).to_delayed().ravel(), masks, strict=True
            )
            if mask.any()
        ]
        return Rows(da.concatenate(parts), view.what)
    numbers = np.flatnonzero(kept)
    if view.sparse:
        return Rows(view[numbers], view.what)
    return Rows(_Lazy(lambda rows: view[numbers[rows]], len(numbers), view), view.what)


def _by_row(block: Any) -> Any:
    return block.tocsr() if sparse.issparse(block) else block


def _unit(view: Rows) -> Rows:
    if view.distributed:
        meta = view.data._meta.astype(view.dtype)
        return Rows(view.data.rechunk({1: -1}).map_blocks(unit_rows, meta=meta), view.what)
    if view.sparse:
        return Rows(unit_rows(view.load()), view.what)
    return Rows(_Lazy(lambda rows: unit_rows(view[rows]), len(view), view), view.what)


class _Lazy:
    """A dense matrix whose rows are made as they are read."""

    def __init__(self, read: Callable[[Any], np.ndarray], n_rows: int, like: Rows) -> None:
        self.read, self.shape, self.dtype = read, (n_rows, like.shape[1]), like.dtype

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.read(rows)
