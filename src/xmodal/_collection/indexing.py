"""Bringing a collection up to date with a folder, one saved batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._collection.changes import Changes, File, find_changes, why_unread
from xmodal._collection.store import Connection, key_of
from xmodal._core.pictures import PictureError, open_picture
from xmodal._core.threads import split
from xmodal._core.work import Work

#: Captions are encoded, and saved, this many at a time.
CAPTION_BATCH = 256


@dataclass
class Added:
    """What `Collection.add` did. It prints as a sentence."""

    added: int = 0
    changed: int = 0
    renamed: int = 0
    removed: int = 0
    unchanged: int = 0
    photos_encoded: int = 0
    captions_encoded: int = 0
    #: The reason for each file that could not be read.
    skipped: dict[str, str] = field(default_factory=dict)
    #: What else was left out or cut, as sentences.
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        names = ("added", "changed", "renamed", "removed", "unchanged")
        counts = {name: getattr(self, name) for name in names} | {"skipped": len(self.skipped)}
        said = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        return (
            f"Photos: {said}. "
            f"Encoded: photos {self.photos_encoded:,}, captions {self.captions_encoded:,}."
        )


class Indexing:
    """One run over a folder. `captions` is what `read_captions` gave."""

    def __init__(
        self, db: Connection, folder: Path, captions: Any, encoder: Any, work: Work
    ) -> None:
        self.db, self.folder, self.captions = db, folder, captions
        self.encoder, self.work = encoder, work
        self.report = Added(notes=list(captions.notes))

    def run(self, names: list[str]) -> Added:
        db, report = self.db, self.report
        changes = find_changes(db, self.folder, names)
        report.skipped = changes.skipped
        self._settle_known(changes)
        self._encode_photos(changes.fresh)
        if len(report.skipped) == len(names):
            name, reason = next(iter(report.skipped.items()))
            raise ValueError(
                f"No photo in {self.folder} can be read, so nothing was changed. {name}: {reason}"
            )
        with db.change():
            db.delete([item.number for item in changes.gone])
            db.drop_unused_vectors()
        report.removed = len(changes.gone)
        self._encode_captions()
        return report

    def _settle_known(self, changes: Changes) -> None:
        """Rename what moved, and give the photos that need no encoding their captions."""
        db, report = self.db, self.report
        located = [(file, file.item) for file in changes.moved + changes.fresh if file.item]
        with db.change():
            if changes.untouched or changes.moved:  # or else it waits for a photo that can be read
                db.delete([item.number for item in changes.gone])
            db.executemany(  # two photos may have swapped names
                "UPDATE items SET id = NULL WHERE number = ?", [(i.number,) for _, i in located]
            )
            for file, item in located:
                stamp = file.stamp if file.key == item.key else item.stamp
                db.execute(
                    "UPDATE items SET id = ?, folder = ?, stamp = ? WHERE number = ?",
                    (file.id, str(self.folder), stamp, item.number),
                )
            report.renamed = sum(f.id != i.id and f.key == i.key for f, i in located)
            known = [file for file in changes.untouched + changes.moved if file.item]
            described = [self._describe(file.item.number, file.id) for file in known if file.item]
            if any(described) or any(file.id != item.id for file, item in located):
                db.edited()
        report.unchanged = len(known) - report.renamed

    def _describe(self, number: int, name: str) -> bool:
        """Set what the caption file says of a photo, and return whether its metadata changed."""
        if texts := self.captions.texts.get(name):
            self.db.set_captions(number, [(text, key_of("text", text.encode())) for text in texts])
        metadata = self.captions.metadata.get(name)
        return bool(metadata) and self.db.set_metadata(number, metadata)

    def _encode_photos(self, files: list[File]) -> None:
        copies = {file.id for file in files if file.key and self.db.has_vector(file.key)}
        with self.db.change():
            for file in (file for file in files if file.id in copies):
                self._save(file, None)
        # Files that were skipped before are tried again, which alone must not load the encoder.
        files = list(dropwhile(self._skips, (file for file in files if file.id not in copies)))
        for batch in self.encoder._image_batches([file.path for file in files]):
            self.report.skipped |= {files[row].id: why for row, why in batch.skipped.items()}
            with self.db.change():
                for row, vector in zip(batch.rows, batch.vectors, strict=True):
                    self._save(files[row], vector)
            self.report.photos_encoded += len(batch.rows)

    def _skips(self, file: File) -> bool:
        try:
            open_picture(file.path, 1)
        except PictureError as error:
            self.report.skipped[file.id] = error.reason
        return file.id in self.report.skipped

    def _save(self, file: File, vector: np.ndarray | None) -> None:
        db = self.db
        try:
            key = file.read_key()
        except OSError as error:
            self.report.skipped[file.id] = why_unread(error)
            return
        if vector is not None and not db.has_vector(key):
            db.put_vectors([key], vector[None])
        if db.setting("encoder") is None:
            db.set("encoder", self.encoder.identity)
            db.set("shared_space", self.encoder.shared_space)
        if file.item:
            number = file.item.number
            query = "UPDATE items SET stamp = ?, key = ? WHERE number = ?"
            db.execute(query, (file.stamp, key, number))
            db.edited()
            self.report.changed += 1
        else:
            query = (
                "INSERT INTO items (id, folder, stamp, key) VALUES (?, ?, ?, ?) RETURNING number"
            )
            number = db.value(query, file.id, str(self.folder), file.stamp, key)
            self.report.added += 1
        self._describe(number, file.id)

    def _encode_captions(self) -> None:
        waiting: Sequence[tuple[bytes, str]] = self.db.execute(
            "SELECT DISTINCT key, text FROM captions WHERE key NOT IN (SELECT key FROM vectors) "
            "ORDER BY length(text), text"
        ).fetchall()
        n_cut = 0
        with self.work.bar("Encoding captions", len(waiting)) as step:
            for block in split(len(waiting), CAPTION_BATCH):
                keys, texts = zip(*waiting[block], strict=True)
                vectors, cut = self.encoder._text_vectors(texts, step)
                with self.db.change():
                    self.db.put_vectors(keys, vectors)
                n_cut += cut
        self.report.captions_encoded = len(waiting)
        if n_cut:
            self.report.notes.append(self.encoder._cut_note(n_cut, len(waiting)))
