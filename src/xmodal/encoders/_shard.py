"""Encoding one shard, in this process or on a worker.

A shard's files are named by a digest of its input, and each appears whole or not at all. Its record
is written last. So a kill at any moment leaves either a finished shard, or no record of one.
"""

import json
import threading
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.lib.format import write_array_header_1_0

from xmodal._captions.captions import skip_notes
from xmodal._core.feature_folder import SHARDS, Shard, shard_file, write_json
from xmodal._core.files import atomic_write
from xmodal._core.threads import resolve_threads
from xmodal._core.work import Work
from xmodal.encoders._encoder import Encoder
from xmodal.encoders._photos import DamagedInputError, Input, Photos, digest_of

#: The captions that are encoded and written at a time.
_CAPTIONS = 4096

#: On a worker, the encoder of the latest job, by its settings. Its tasks share one loaded model.
_loaded: dict[str, Encoder] = {}
_loading = threading.Lock()


@dataclass(frozen=True)
class Job:
    """Where features go, and what makes them. `key` identifies the encoder and its precision."""

    folder: Path
    encoder: Encoder
    key: str

    def record_file(self, name: str) -> Path:
        return self.folder / SHARDS / f"{digest_of(self.key, name)}.json"

    def finished(self, name: str) -> Shard | None:
        """The shard that an earlier run made of the input with this name."""
        shard = read_record(self.record_file(name))
        return None if shard is None or shard.lost_file(self.folder) else shard


def read_record(path: Path) -> Shard | None:
    try:
        return Shard(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def encode_on_worker(job: Job, source: Input, stamp: str) -> Shard | str:
    settings = repr(job.encoder.__getstate__())
    with _loading:
        if settings not in _loaded:
            _loaded.clear()
        encoder = _loaded.setdefault(settings, job.encoder)
    return encode_shard(replace(job, encoder=encoder), source, stamp, Work(verbose=False))


def encode_shard(job: Job, source: Input, stamp: str, work: Work) -> Shard | str:
    """The shard of an input, or why the input is damaged. Unchanged content is encoded once."""
    before, earlier = source.stamp(thorough=False), job.finished(source.name)
    try:
        with source.opened() as photos:
            digest = digest_of(job.key, photos.digest())
            if earlier and earlier.digest == digest:
                shard = replace(earlier, stamp=stamp)
            else:
                shard = _Writer(job, photos, digest).write(source.name, stamp, work)
        if source.stamp(thorough=False) != before:
            if not (earlier and earlier.digest == digest):  # they may not be what their name says
                for file in shard.files(job.folder):
                    file.unlink()
            raise DamagedInputError(f"The input {source.name} changed while it was being read.")
    except DamagedInputError as error:
        warnings.warn(str(error), stacklevel=2)
        return str(error)
    write_json(job.record_file(source.name), asdict(shard))
    return shard


class _Writer:
    """Writes vectors as they are made, so that memory holds only a few batches."""

    def __init__(self, job: Job, photos: Photos, digest: str) -> None:
        self.job, self.photos, self.digest = job, photos, digest
        self.kept: list[int] = []
        self.skipped, self.n_cut = dict(photos.skipped), 0
        self.widths: dict[str, int] = {}

    def write(self, name: str, stamp: str, work: Work) -> Shard:
        self._write_rows("image", self._images(work, f"Photos of shard {name}"))
        captions = [self.photos.captions[row] for row in self.kept]
        self._write_rows(
            "text", self._texts([*chain(*captions)], work, f"Captions of shard {name}")
        )
        for note in skip_notes(self.skipped):
            warnings.warn(note, stacklevel=2)

        counts = np.array([len(texts) for texts in captions], np.intp)
        items = {key: values[self.kept] for key, values in self.photos.columns.items()}
        if self.kept:
            items["name"] = np.array([self.photos.names[row] for row in self.kept])
            items["owner"] = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
            self.widths["name"] = int(np.char.str_len(items["name"]).max())
            with atomic_write(shard_file(self.job.folder, self.digest, "items")) as file:
                np.savez(file, **items)  # type: ignore[arg-type]
        return Shard(
            name,
            stamp,
            self.digest,
            n_photos=len(self.kept),
            n_captions=int(counts.sum()),
            n_captioned=int(np.count_nonzero(counts)),
            n_skipped=len(self.skipped),
            n_cut=self.n_cut,
            widths=self.widths,
            parts=sorted(set(items["part"].tolist())) if "part" in items else [""],
            has_labels="label" in items,
        )

    def _images(self, work: Work, title: str) -> Iterator[np.ndarray]:
        encoder, names = self.job.encoder, self.photos.names
        # Whole batches, enough of them to keep the threads busy.
        size = encoder.batch_size * (
            4 + 4 * resolve_threads(encoder.n_threads) // encoder.batch_size
        )
        with work.bar(title, len(names)) as step:
            for start in range(0, len(names), size):
                rows = range(len(names))[start : start + size]
                for batch in encoder._image_batches(map(self.photos.picture, rows)):
                    self.kept += [rows[row] for row in batch.rows]
                    self.skipped |= {names[rows[row]]: why for row, why in batch.skipped.items()}
                    if batch.rows:
                        yield batch.vectors
                    for _ in (*batch.rows, *batch.skipped):
                        step()

    def _texts(self, texts: list[str], work: Work, title: str) -> Iterator[np.ndarray]:
        with work.bar(title, len(texts)) as step:
            for start in range(0, len(texts), _CAPTIONS):
                some = texts[start : start + _CAPTIONS]
                vectors, n_cut = self.job.encoder._text_vectors(some, step, stored=False)
                self.n_cut += n_cut
                yield vectors

    def _write_rows(self, kind: str, batches: Iterable[np.ndarray]) -> None:
        """A .npy header leaves room for the number of rows to grow, so it is written again last."""
        batches = iter(batches)
        if (first := next(batches, None)) is None:
            return
        n_rows, self.widths[kind] = 0, first.shape[1]
        header = {"descr": "<f4", "fortran_order": False}
        with atomic_write(shard_file(self.job.folder, self.digest, kind)) as file:
            write_array_header_1_0(file, header | {"shape": first.shape})
            for batch in chain([first], batches):
                file.write(batch.astype("<f4").tobytes())
                n_rows += len(batch)
            file.seek(0)
            write_array_header_1_0(file, header | {"shape": (n_rows, first.shape[1])})
