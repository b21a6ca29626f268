"""Saving a fit between rounds, so that it can go on after a kill to the same result.

Each partition writes its own files. The file that names their round is replaced last, so the
folder is whole at every moment.
"""

import hashlib
import os
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.files import read_archive, write_archive
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.mpdl.partition import Partition
from xmodal._solvers.mpdl.rounds import Progress, Trainer
from xmodal._solvers.mpdl.runner import Source, make_runner
from xmodal._solvers.mpdl.settings import Settings

KIND = "checkpoint"
#: After a save, training runs for this many times as long as the save took.
WORK_RATIO = 10


class Checkpoint:
    """The files of one fit in a folder. A fit has one or two stages, each with its own rounds."""

    def __init__(self, folder: str | os.PathLike[str], *, any_seed: bool) -> None:
        self.folder, self.any_seed = Path(folder).absolute(), any_seed
        self.due = 0.0
        self.written: dict[int, int] = {}

    def claim(
        self, views: Sequence[Rows], groups: np.ndarray | None, settings: Settings, work: Work
    ) -> Settings:
        """Refuse a folder that holds another fit. With `any_seed`, take over the seed it has."""
        self.folder.mkdir(parents=True, exist_ok=True)
        path, data = _file(self.folder, "fit"), make_runner(views, groups, work).ask(_digests)
        if not path.exists():
            self.remove()
            write_archive(path, KIND, {"data": data, "settings": asdict(settings)})
            return settings
        saved = read_archive(path, KIND)
        before = saved["settings"]
        if self.any_seed:
            settings = replace(settings, seed=before["seed"])
        if saved["data"] != data:
            self._refuse("other data, other groups or other partitions")
        for name, value in asdict(settings).items():
            if before.get(name) != value:
                self._refuse(
                    "another random_state"
                    if name == "seed"
                    else f"{name}={before.get(name)!r}, not {value!r}"
                )
        return settings

    def restore(self, stage: int, trainer: Trainer, sizes: np.ndarray) -> Progress | None:
        """Put the partitions back as they were last saved, if this stage was ever saved."""
        self.due = 0.0
        if not (path := _file(self.folder, stage)).exists():
            return None
        saved = read_archive(path, KIND)
        before, now = saved["axes"], _axes(trainer)
        if before.shape != now.shape or np.abs(before - now).max() > 1e-3:
            self._refuse("a numerical library that whitens the data differently")
        progress = Progress(**saved["progress"])
        trainer.runner.step(_read, self.folder, stage, len(progress.history), sizes)
        return progress

    def save(self, stage: int, trainer: Trainer, progress: Progress) -> None:
        """Write the state after a round, unless the last save was too recent."""
        if (started := time.monotonic()) < self.due:
            return
        round_ = len(progress.history)
        trainer.runner.ask(_write, self.folder, stage, round_)
        content = {"axes": _axes(trainer), "progress": vars(progress)}
        write_archive(_file(self.folder, stage), KIND, content)
        # The round that a run resumed from stays: Dask may have to read it again.
        if stage in self.written:
            self._delete(f"{stage}-*-{self.written[stage]}")
        self.written[stage] = round_
        self.due = started + (1 + WORK_RATIO) * (time.monotonic() - started)

    def remove(self) -> None:
        """Delete this fit's files, and no others."""
        self._delete("fit")
        self._delete("*")

    def _delete(self, pattern: str) -> None:
        for path in self.folder.glob(_file(self.folder, pattern).name):
            path.unlink()

    def _refuse(self, cause: str) -> None:
        raise ValueError(
            f"The checkpoint in {self.folder} is from a fit with {cause}. "
            "Give another folder, or delete it to start afresh."
        )


def _file(folder: Path, *parts: Any) -> Path:
    return folder / f"mpdl-{'-'.join(map(str, parts))}.checkpoint"


def _axes(trainer: Trainer) -> np.ndarray:
    """A few numbers that change if a coordinate does, as when an eigenvector changes sign."""
    weights = [space.weights for space in trainer.spaces]
    return np.concatenate(
        [np.cos(np.arange(len(w))) @ w / np.linalg.norm(w, axis=0) for w in weights]
    )


def _digests(source: Source, work: Work) -> list[str]:
    digest = hashlib.sha256(b"" if source.groups is None else source.groups.tobytes())
    for view in source.views:

        def one(rows: slice, view: Rows = view) -> bytes:
            block = view[rows]
            if sparse.issparse(block):
                block = np.concatenate([block.indptr, block.indices, block.data], dtype=np.float64)
            return hashlib.sha256(block.data).digest()

        digest.update(repr(view.shape).encode())
        work.each(one, view.blocks(1 if view.sparse else None), digest.update)
    return [digest.hexdigest()]


def _write(state: Partition, folder: Path, stage: int, round_: int, work: Work) -> int:
    if not (path := _file(folder, stage, state.offset, "graph")).exists():
        write_archive(path, KIND, state.graph)
    content = {"codes": state.codes, "selected": state.selected, "trial": state.trial}
    write_archive(_file(folder, stage, state.offset, round_), KIND, content)
    return 0


def _read(
    state: Partition, folder: Path, stage: int, round_: int, sizes: np.ndarray, work: Work
) -> tuple[Partition, int]:
    graph = read_archive(_file(folder, stage, state.offset, "graph"), KIND)
    content = read_archive(_file(folder, stage, state.offset, round_), KIND)
    return replace(state, graph=graph, sizes=sizes[state.groups].astype(float), **content), 0
