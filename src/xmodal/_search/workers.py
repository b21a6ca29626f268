"""What an index needs of Dask: rows from the workers, and a folder that all of them see."""

import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._core.memory import require_memory
from xmodal._core.partitions import row_blocks
from xmodal._core.rows import Rows
from xmodal._core.work import computed


def current_client() -> Any:
    """The ``dask.distributed`` client that would compute a Dask array now, or None."""
    if "distributed" not in sys.modules:
        return None
    from dask.base import get_scheduler

    return getattr(get_scheduler(), "__self__", None)


def on_workers(rows: Rows) -> bool:
    """Whether all the rows are in a Dask array."""
    return rows.distributed and rows.present is None


def n_bytes(rows: Rows) -> int:
    """The size of the rows as a dense matrix of floats."""
    return len(rows) * rows.shape[1] * rows.dtype.itemsize


def pulled(rows: Rows, advice: str) -> Rows:
    """The rows in this process, if there is room for them, their blocks and an index of them."""
    if not on_workers(rows):
        return rows
    require_memory(3 * n_bytes(rows), f"Bringing {len(rows):,} rows from Dask to here", advice)
    return Rows(computed(rows.data.rechunk({1: -1})), rows.what, rows.offset)


def blocks_of(rows: Rows) -> Iterator[tuple[slice, Any]]:
    """Each partition that has rows: their numbers, and its delayed block."""
    start = 0
    for size, block in zip(rows.data.chunks[0], row_blocks(rows.data), strict=True):
        if size:
            yield slice(start, start + size), block
        start += size


def cut(values: Any, spans: list[slice]) -> list[Any]:
    """Consecutive spans of a NumPy or Dask array with a value for each row. Dask's are delayed."""
    if isinstance(values, np.ndarray):
        return [values[span] for span in spans]
    return row_blocks(values, spans)


def require_shared(marker: Path) -> None:
    """Refuse to go on unless each worker sees a file that was just made."""
    if client := current_client():
        anywhere = {"allow_other_workers": True, "pure": False}  # in case that worker is lost
        workers = client.nthreads()
        client.gather([client.submit(look_for, marker, workers=w, **anywhere) for w in workers])


def look_for(marker: Path) -> None:
    """The same for this worker. The file goes when its write ends, so a late task stops here."""
    if not marker.exists():
        raise unshared(marker.parent, f"The Dask worker on {socket.gethostname()}")


def unshared(folder: Path, who: str) -> FileNotFoundError:
    """The error for a folder that only some hosts see."""
    return FileNotFoundError(
        f"{who} cannot see the index's files in {folder}. The folder must be on storage that the "
        "client and all the workers share, under the same path."
    )
