"""Encoding many inputs into a folder of shards, so that a second run does only what is left."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from xmodal._captions.table import counted
from xmodal._core.feature_folder import MANIFEST, SHARDS, Manifest, Shard, shard_file
from xmodal._core.partitions import constant, task
from xmodal._core.work import Work
from xmodal.encoders._encoder import Encoder
from xmodal.encoders._identity import described, name_of
from xmodal.encoders._inputs import FolderInput
from xmodal.encoders._photos import Input, digest_of
from xmodal.encoders._shard import Job, encode_on_worker, encode_shard, read_record


@contextmanager
def opened_job(folder: Path, encoder: Encoder) -> Iterator[tuple[Job, Manifest]]:
    """Create the folder or take it over, and keep other runs out of it."""
    if not folder.absolute().parent.is_dir():
        raise ValueError(f"Cannot write {folder}: there is no folder {folder.parent}.")
    others = [p for p in folder.glob("*") if not (p.name.startswith(".") or _is_empty_shards(p))]
    if others and Manifest.read(folder) is None:
        raise ValueError(
            f"{folder} holds other files, such as {others[0].name}. Name a new folder."
        )
    settings = {"precision": encoder.precision, "device": str(encoder.device).partition(":")[0]}
    manifest = Manifest(encoder.identity, settings)
    (folder / SHARDS).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(f"Another 'xmodal encode' is writing {folder}.") from None
    with lock:
        if (earlier := Manifest.read(folder)) and any((folder / SHARDS).glob("*.json")):
            _require_same_encoder(folder, earlier, manifest)
        else:
            manifest.write(folder)
        yield Job(folder.absolute(), encoder, digest_of(encoder.name, settings)), manifest


def encode_inputs(
    job: Job,
    manifest: Manifest,
    inputs: Sequence[Input],
    work: Work,
    *,
    prune: bool,
    distributed: bool,
) -> tuple[list[Shard], int]:
    """All the shards in order, and how many of them were kept from an earlier run."""
    stamps = [source.stamp() for source in inputs]
    earlier = [job.finished(source.name) for source in inputs]
    results: list[Shard | str | None] = [
        shard if shard and shard.stamp == stamp else None
        for shard, stamp in zip(earlier, stamps, strict=True)
    ]
    if not prune:
        _require_nothing_gone(job, inputs, {s.digest for s in results if isinstance(s, Shard)})
    if left := [i for i, result in enumerate(results) if result is None]:
        manifest.write(job.folder)
        encoded = _encode(job, [(inputs[i], stamps[i]) for i in left], work, distributed)
        for i, result in zip(left, encoded, strict=True):
            results[i] = result

    shards = _checked(job, results)
    replace(manifest, shards=shards).write(job.folder)
    _remove_unused(job, shards)
    return shards, sum(
        bool(a and a.digest == b.digest) for a, b in zip(earlier, shards, strict=True)
    )


def _checked(job: Job, results: Sequence[Shard | str | None]) -> list[Shard]:
    """The shards, if every input gave one. A string says why an input did not."""
    shards = [result for result in results if isinstance(result, Shard)]
    if faults := [result for result in results if isinstance(result, str)]:
        raise ValueError(
            f"{len(faults):,} of the {len(results):,} shards could not be encoded. {faults[0]} "
            "Repair the input, or add --allow-damaged to use what can be read. Then run this "
            "again: the other shards are kept."
        )
    if not any(shard.n_photos for shard in shards):
        raise ValueError("No picture of the input can be read.")
    for file in filter(None, (shard.lost_file(job.folder) for shard in shards)):
        raise OSError(f"{file} was written, but is not there. Do the workers share this folder?")
    return shards


def _encode(
    job: Job, inputs: list[tuple[Input, str]], work: Work, distributed: bool
) -> list[Shard | str]:
    if distributed:
        shared = constant(job)
        tasks = [task(encode_on_worker, shared, constant(each), stamp) for each, stamp in inputs]
        return list(work.compute(task(list, tasks), "Encoding shards"))
    results = []
    with work.bar("Encoding shards", len(inputs)) as step:
        for source, stamp in inputs:
            results.append(encode_shard(job, source, stamp, work))
            step()
    return results


def _is_empty_shards(path: Path) -> bool:
    return path.name == SHARDS and path.is_dir() and not any(path.iterdir())


def _require_same_encoder(folder: Path, earlier: Manifest, now: Manifest) -> None:
    if name_of(earlier.encoder) != name_of(now.encoder):
        then, new = described(earlier.encoder), described(now.encoder)
    elif changed := [key for key in now.settings if earlier.settings.get(key) != now.settings[key]]:
        then, new = (f"--{changed[0]} {m.settings.get(changed[0])}" for m in (earlier, now))
    else:
        return
    raise ValueError(
        f"The features in {folder} were made with {then}, and cannot be mixed with those of {new}. "
        "Name another folder, or delete this one."
    )


def _require_nothing_gone(job: Job, inputs: Sequence[Input], current: set[str]) -> None:
    """Features whose photos are no longer there cannot be made again, so they are never dropped."""
    photos = {name for each in inputs if isinstance(each, FolderInput) for name in each.names}
    names, gone = {source.name for source in inputs}, []
    for shard in filter(None, map(read_record, sorted((job.folder / SHARDS).glob("*.json")))):
        if shard.digest in current or not shard.n_photos or shard.lost_file(job.folder):
            continue
        if photos:
            with np.load(shard_file(job.folder, shard.digest, "items")) as items:
                gone += [name for name in items["name"].tolist() if name not in photos]
        elif shard.input not in names:
            gone.append(shard.input)
    if gone:
        raise ValueError(
            f"{job.folder} has the features of inputs that are not given now: "
            f"{counted(sorted(set(gone)))}. Give them too, name another folder, or add --prune to "
            "drop their features."
        )


def _remove_unused(job: Job, shards: list[Shard]) -> None:
    """Remove outdated shards, and the drafts that killed runs have left."""
    used = {file for s in shards for file in (*s.files(job.folder), job.record_file(s.input))}
    ours = ("*.json", "*.image.npy", "*.text.npy", "*.items.npz", ".*.part")
    files = [file for pattern in ours for file in (job.folder / SHARDS).glob(pattern)]
    for file in (*files, *job.folder.glob(f".{MANIFEST}.*.part")):
        if file not in used:
            with suppress(OSError):  # Windows keeps a file that is being read
                file.unlink()
