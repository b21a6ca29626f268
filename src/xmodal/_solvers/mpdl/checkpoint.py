"""Saving a fit between rounds, so that it can go on after a kill to the same result.

Each partition writes its own files. The file that names their round is replaced last, so the
folder is whole at every moment.
"""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.files import PathLike, read_archive, write_archive
from xmodal._core.paths import patiently
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.mpdl.algorithm import Progress
from xmodal._solvers.mpdl.pairs import Partition, PartitionInput, TrainingPairs
from xmodal._solvers.mpdl.settings import VERSION, MPDLSettings

KIND = "checkpoint"
#: The fields saved of `Progress` and of a `Partition`. Settings go by their parameters' names.
PROGRESS = ("dictionaries", "pacing", "mu", "converged", "history")
PARTITION = ("codes", "selected", "trial")
#: The settings that version 1 did not have, with the values that it worked by.
ADDED = {"tie": 0.0, "version": 1}
#: After a save, training runs for this many times as long as the save took.
WORK_RATIO = 10


class Checkpoint:
    """The files of one fit in a folder; with no folder, nothing is saved.

    A fit has one or two stages, each with its own rounds.
    """

    def __init__(self, folder: PathLike | None, *, any_seed: bool) -> None:
        self.folder: Any = None if folder is None else Path(folder).absolute()
        self.any_seed, self.stage, self.due = any_seed, 0, 0.0
        self.written: int | None = None

    def claim(
        self, views: Sequence[Rows], groups: np.ndarray | None, settings: MPDLSettings, work: Work
    ) -> MPDLSettings:
        """Refuse a folder that holds another fit. With `any_seed`, take over the seed it has."""
        if not self.folder:
            return settings
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (path := _file(self.folder, "fit")).exists():
            self.remove()
            data = TrainingPairs(views, groups, settings, work).ask(_digests)
            _write(path, {"data": data, "settings": vars(settings)})
            return settings
        saved = _read(
            path, {"data": (), "settings": tuple(n for n in vars(settings) if n not in ADDED)}
        )
        before = ADDED | saved["settings"]
        if before["version"] in range(1, VERSION):
            settings = replace(settings, version=before["version"])
        if settings.version == 1:
            settings = replace(settings, tie=0.0 if settings.tie == "auto" else settings.tie)
            if before["neighbors"] == "exact" and settings.neighbors == "auto":  # without faiss
                settings = replace(settings, neighbors="exact")
        if self.any_seed:
            settings = replace(settings, seed=before["seed"])
        if saved["data"] != TrainingPairs(views, groups, settings, work).ask(_digests):
            self._refuse("other data, other groups or other partitions")
        for name, value in vars(settings).items():
            if before[name] != value:
                differs = f"{name}={before[name]!r}, not {value!r}"
                self._refuse("another random_state" if name == "seed" else differs)
        return settings

    def restore(self, pairs: TrainingPairs) -> Progress | None:
        """Begin the next stage, and put its partitions back as they were if it was ever saved."""
        self.stage, self.due, self.written = self.stage + 1, 0.0, None
        if not self.folder or not (path := _file(self.folder, self.stage)).exists():
            return None
        saved = _read(path, {"axes": (), "progress": PROGRESS})
        before, now = saved["axes"], _axes(pairs)
        if before.shape != now.shape or np.abs(before - now).max() > 1e-3:
            self._refuse("a numerical library that whitens the data differently")
        progress = Progress(**{name: saved["progress"][name] for name in PROGRESS})
        pairs.step(_restore_partition, self.folder, self.stage, len(progress.history))
        return progress

    def save(self, pairs: TrainingPairs, progress: Progress) -> None:
        """Write the state after a round, unless the last save was too recent."""
        if not self.folder or (started := time.monotonic()) < self.due:
            return
        pairs.ask(_save_partition, self.folder, self.stage, len(progress.history))
        fields = {name: getattr(progress, name) for name in PROGRESS}
        _write(_file(self.folder, self.stage), {"axes": _axes(pairs), "progress": fields})
        # The round that a run resumed from stays: Dask may have to read it again.
        if self.written:
            self._delete(f"{self.stage}-*-{self.written}")
        self.written = len(progress.history)
        self.due = started + (1 + WORK_RATIO) * (time.monotonic() - started)

    def remove(self) -> None:
        """Delete this fit's files, and no others."""
        if self.folder:
            self._delete("fit")
            self._delete("*")
            for draft in self.folder.glob(".mpdl-*.checkpoint.*.part"):  # left by a kill
                patiently(partial(draft.unlink, missing_ok=True))

    def _delete(self, pattern: str) -> None:
        for path in self.folder.glob(_file(self.folder, pattern).name):
            patiently(path.unlink)

    def _refuse(self, cause: str) -> None:
        raise ValueError(
            f"The checkpoint in {self.folder} is from a fit with {cause}. "
            "Give another folder, or delete it to start afresh."
        )


def _file(folder: Path, *parts: Any) -> Path:
    return folder / f"mpdl-{'-'.join(map(str, parts))}.checkpoint"


def _write(path: Path, content: Any) -> None:
    write_archive(path, KIND, content, version=VERSION)


def _read(path: Path, fields: dict[str, tuple[str, ...]]) -> Any:
    """A file that has these fields, each with those named for it."""

    def whole(content: Any) -> Any:
        missing = [name for name in fields if name not in content]
        missing = missing or [
            part for name in fields for part in fields[name] if part not in content[name]
        ]
        if missing:
            raise ValueError(f"it lacks the field {missing[0]!r}.")
        return content

    return read_archive(path, KIND, finish=whole, version=VERSION)


def _axes(pairs: TrainingPairs) -> np.ndarray:
    """A few numbers that change if a coordinate does, as when an eigenvector changes sign."""
    spaces = [coordinates.space for coordinates in pairs.coordinates]
    weights = [space.weights / np.linalg.norm(space.weights, axis=0) for space in spaces]
    return np.concatenate([np.cos(np.arange(len(w))) @ w for w in weights])


def _digests(source: PartitionInput, work: Work) -> list[str]:
    digest = hashlib.sha256(b"" if source.groups is None else source.groups.tobytes())
    digest.update(b"" if source.items is None else source.items.astype("<i8").tobytes())
    for view in source.views:

        def one(rows: slice, view: Rows = view) -> bytes:
            block = view[rows]
            if sparse.issparse(block):
                block = np.concatenate([block.indptr, block.indices, block.data], dtype=np.float64)
            return hashlib.sha256(block.data).digest()

        digest.update(repr(view.shape).encode())
        work.each(one, view.blocks(1 if view.sparse else None), digest.update)
    return [digest.hexdigest()]


def _save_partition(state: Partition, folder: Path, stage: int, round_: int, work: Work) -> int:
    if not (path := _file(folder, stage, state.offset, "graph")).exists():
        _write(path, state.graph)
    _write(_file(folder, stage, state.offset, round_), {n: getattr(state, n) for n in PARTITION})
    return 0


def _restore_partition(
    state: Partition, folder: Path, stage: int, round_: int, work: Work
) -> tuple[Partition, int]:
    graph = _read(_file(folder, stage, state.offset, "graph"), {})
    saved = _read(_file(folder, stage, state.offset, round_), dict.fromkeys(PARTITION, ()))
    fields = {name: saved[name] for name in PARTITION}
    return replace(state, graph=graph, **fields), 0
