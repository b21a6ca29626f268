"""Graphs on disk: built once, by one process at a time, and never seen half written."""

import hashlib
import os
import shutil
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from xmodal._core.cache import cache_folder
from xmodal._core.paths import patiently
from xmodal.encoders._architecture import Architecture

Session = TypeVar("Session")

#: Part of each graph's name, so that one built by another version of `_graphs` is not used.
FORMAT = 1
GRAPH, WEIGHTS = "graph.onnx", "weights.bin"
#: Temporary folders that stand in for a cache that cannot be written, until the process ends.
_temporary: list[TemporaryDirectory[str]] = []


def open_graph(tower: Architecture, levels: int, load: Callable[[Path], Session]) -> Session:
    """`load` the tower's graph, after building it if it is absent or cannot be loaded."""
    model = hashlib.sha256(tower.source.revision.encode()).hexdigest()[:20]
    precision = f"int{levels}" if levels else "float32"
    folder = cache_folder() / "graphs" / f"{model}-{tower.kind}-{precision}-{FORMAT}"
    if (session := _loaded(folder, load)) is not None:
        return session
    from filelock import FileLock

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):  # the system releases it if the process is killed
            if (session := _loaded(folder, load)) is not None:
                return session
            _write(tower, levels, folder)
            return load(folder / GRAPH)
    except OSError:  # a read-only home, or a full disk
        _temporary.append(TemporaryDirectory(prefix="xmodal-", ignore_cleanup_errors=True))
        _write(tower, levels, folder := Path(_temporary[-1].name, "graph"))
        return load(folder / GRAPH)


def _loaded(folder: Path, load: Callable[[Path], Session]) -> Session | None:
    try:
        return load(folder / GRAPH) if (folder / GRAPH).exists() else None
    except Exception:  # ONNX Runtime's errors have no other common base
        return None


def _write(tower: Architecture, levels: int, folder: Path) -> None:
    """Build in a draft folder, then rename it. A killed build's draft is taken over by the next."""
    build = import_module("xmodal.encoders._graphs").build  # imports onnx, which is slow
    draft = folder.with_name(f"{folder.name}.part")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        with open(draft / WEIGHTS, "wb") as weights, open(draft / GRAPH, "wb") as graph:
            graph.write(build(tower, levels, weights, WEIGHTS))
            for file in weights, graph:
                file.flush()
                os.fsync(file.fileno())
        shutil.rmtree(folder, ignore_errors=True)
        patiently(lambda: draft.rename(folder))
    finally:
        shutil.rmtree(draft, ignore_errors=True)
