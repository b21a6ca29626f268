"""Refusing, before it starts, work that cannot fit in memory."""

import sys
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from scipy import sparse

#: Requests below this many bytes are not worth a look at the system.
SMALL = 64 << 20
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> int:
    """The bytes that this process can still allocate, within the limits set on it."""
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit = process.rlimit(kind)[0]
            if limit != psutil.RLIM_INFINITY:
                room.append(limit - taken)
        for path in map(Path, _CGROUP_LIMITS):
            if path.exists() and (text := path.read_text().strip()).isdigit():
                room.append(int(text) - (used.rss - used.shared))
    return max(min(room), 0)


def held_bytes(value: Any) -> int:
    """The size of the arrays in a value, through containers, dataclasses and sparse matrices."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if is_dataclass(value) or sparse.issparse(value):
        value = vars(value)
    parts = value.values() if isinstance(value, dict) else value
    return sum(map(held_bytes, parts)) if isinstance(value, dict | list | tuple) else 0


def require_memory(n_bytes: float, what: str, advice: str = "") -> None:
    """Raise MemoryError, with the size, if `what` needs more than is available."""
    if n_bytes > SMALL and n_bytes > (available := available_memory()):
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.2f} GB of memory, "
            f"and {available / 1e9:,.2f} GB is available. {advice}".rstrip()
        )
