"""Bringing a collection up to date with a folder, one saved batch at a time."""

import copy
import os
import posixpath
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

import numpy as np

from xmodal._captions.captions import Captions, skip_notes
from xmodal._captions.table import counted
from xmodal._collection import descriptions
from xmodal._collection.changes import Changes, File, find_changes, size_of, why_unread
from xmodal._collection.connection import Connection
from xmodal._collection.report import Added
from xmodal._collection.sources import EXIF, Supplied, Supply, Update
from xmodal._core import pictures
from xmodal._core.paths import Spellings, as_listed, path_in
from xmodal._core.threads import split
from xmodal._core.work import SERIAL, Work
from xmodal.encoders import Encoder, EncoderLike
from xmodal.encoders._protocol import cut_note, identity_of, image_batches, text_vectors

#: Captions are encoded, and saved, this many at a time.
CAPTION_BATCH = 256
#: The columns that come from a photo's EXIF data.
TAKEN, LOCATION = "taken", ("latitude", "longitude")
#: What was read from that data.
DATE, DATE_AND_LOCATION = "date", "date and location"


@dataclass(frozen=True)
class Request:
    """The arguments of `Collection.add`. `read` takes the photos that are there, and the gone."""

    root: str
    read: Callable[[list[str], set[str]], Captions]
    prune: bool
    exclude: list[str]
    include: list[str]
    location: bool | None


def root_of(db: Connection, folder: str | os.PathLike[str]) -> str:
    """A folder's one name in the collection, however it was typed on a disk that ignores case."""
    query = "SELECT folder FROM items WHERE folder IS NOT NULL UNION SELECT folder FROM former"
    known = Spellings(name for (name,) in db.execute(query))
    return known.of(str(as_listed(Path(folder).resolve())))


def as_pattern(typed: str, root: str) -> str:
    """A path into the folder, as a shell completes it, means that path within the folder."""
    path = Path(typed)
    whole = Path(Spellings([root]).of(str(path.parent.resolve())), path.name)
    if Path(root) in whole.parents and (path.is_absolute() or len(path.parts) > 1):
        return whole.relative_to(root).as_posix()
    return typed


def list_photos(root: str, patterns: Sequence[str]) -> pictures.Listing:
    if not (listing := pictures.scan_folder(root, patterns)).pictures:
        others = "".join(f" {note}" for note in skip_notes(listing.unsupported))
        but = f" outside the excluded {', '.join(patterns)}" if patterns else ""
        raise ValueError(f"There are no photos in {root}{but}, so nothing was changed.{others}")
    return listing


class Indexing:
    """One run over a folder. All that needs no encoder is settled in its first transaction."""

    def __init__(self, db: Connection, request: Request, encoder: EncoderLike, work: Work) -> None:
        self.db, self.request, self.root = db, request, request.root
        self.encoder, self.work, self.report = encoder, work, Added()
        self.updates: list[Update] = []
        self.supplied, self.former = descriptions.all_supplied(db), descriptions.all_former(db)
        self.with_location = bool(db.setting("location"))

    def run(self) -> Added:
        db, report = self.db, self.report
        with db.change():
            listing = list_photos(self.root, patterns := self._remember_request())
            changes = find_changes(db, self.root, listing.pictures, patterns, self.request.prune)
            report.skipped, report.left_out = changes.skipped, len(changes.unwanted)
            # Files that were skipped before are tried again, which alone must not load the encoder.
            changes.fresh = list(dropwhile(self._skips, changes.fresh))
            self._require_a_photo(changes)
            self._read_captions(listing, changes)
            self._follow_files(changes)
            self._follow_sources(changes)
            self._follow_former_items()
        n_told = len(report.notes)
        self._encode_photos(changes.fresh)
        n_cut = encode_captions(db, self.encoder, self.work, report)
        report.skipped |= listing.unsupported
        self._note_bare_photos()
        report.notes += [cut_note(self.encoder, n_cut, report.captions_encoded)] if n_cut else []
        for message in report.notes[n_told:] + skip_notes(report.skipped):
            warnings.warn(message, stacklevel=3)
        return report

    def _remember_request(self) -> list[str]:
        """Store what is to hold for later runs too. Returns all the patterns to exclude."""
        db, request = self.db, self.request
        patterns = db.setting("exclude") or []
        removed = db.execute("SELECT number, id FROM former WHERE removed").fetchall()
        spelled = pictures.plain_pattern
        for pattern in request.include:
            back = [(number,) for number, name in removed if pictures.excluded(name, [pattern])]
            if not (back or spelled(pattern) in map(spelled, patterns)):
                raise ValueError(
                    f"{pattern!r} matches no removed photo, and is none of the excluded patterns: "
                    f"{', '.join(patterns) or 'there are none'}."
                )
            db.executemany("DELETE FROM former WHERE number = ?", back)
        included = set(map(spelled, request.include))
        kept = [pattern for pattern in patterns if spelled(pattern) not in included]
        if (kept := list(dict.fromkeys(kept + request.exclude))) != patterns:
            db.set("exclude", kept)
        if db.setting("encoder") is None:  # this binds nobody who names another
            db.set("intended_encoder", identity_of(self.encoder))
        if request.location is not None:
            db.set("location", request.location)
            self.with_location = request.location
        return kept

    def _skips(self, file: File) -> bool:
        if file.key and self.db.has_vector(file.key):
            return False
        try:
            pictures.open_picture(file.path, 1)
        except pictures.PictureError as error:
            # A user's own encoder may read what Pillow cannot.
            tried = image_batches(self.encoder, [Path(file.path)], SERIAL)
            if isinstance(self.encoder, Encoder) or next(tried).skipped:
                self.report.skipped[file.id] = error.reason
        return file.id in self.report.skipped

    def _require_a_photo(self, changes: Changes) -> None:
        if not (changes.untouched or changes.moved or changes.fresh or changes.unwanted):
            name, reason = next(iter(self.report.skipped.items()))
            raise ValueError(
                f"No photo in {self.root} can be read, so nothing was changed. {name}: {reason}"
            )

    def _read_captions(self, listing: pictures.Listing, changes: Changes) -> None:
        """Read the sources, and say what is amiss now, as encoding may take hours."""
        report, root = self.report, self.root
        report.missing = [item.id for item in changes.missing]
        present = listing.pictures + report.missing
        files = changes.untouched + changes.moved + changes.fresh + changes.unwanted
        known = [each for file in files if (each := file.item or file.former)]
        known += changes.gone + changes.missing
        here = {each.number for each in known}
        names = {each.id for each in known}
        query = "SELECT id FROM former WHERE folder = ?"
        names.update(name for (name,) in self.db.execute(query, (root,)))
        for number, supplied in (self.supplied | self.former).items():
            names.update(
                s["name"] for s in supplied.values() if number in here or s["folder"] == root
            )
        captions = self.request.read(present, names.difference(present))
        spellings = Spellings({n for each in (self.supplied | self.former).values() for n in each})
        for source in captions.sources:
            source.name = spellings.of(source.name)
        self.updates = [Update(source, root, set(present)) for source in captions.sources]
        report.notes += captions.notes
        report.notes += [f"Cannot read {name}: {why}." for name, why in listing.unreadable.items()]
        if report.missing:
            folders = sorted({posixpath.dirname(name) for name in report.missing})
            report.notes.append(
                f"Subfolders that are gone, empty or unreadable: {counted(folders)}. Their "
                f"{len(report.missing):,} items were kept; prune=True, or --prune, drops them."
            )
        for message in report.notes:
            warnings.warn(message, stacklevel=4)

    def _follow_files(self, changes: Changes) -> None:
        """Retire the items whose file was deleted, and rename those whose file moved."""
        db, report = self.db, self.report
        for item in changes.gone:
            descriptions.retire(db, item.number, removed=False)
            self.former[item.number] = self.supplied.pop(item.number, {})
            report.tell(item.id, "removed")
        report.removed = len(changes.gone)
        located = [(file, file.item) for file in changes.moved + changes.fresh if file.item]
        for _, item in located:  # two photos may have swapped names
            db.execute("UPDATE items SET id = NULL WHERE number = ?", (item.number,))
        for file, item in located:
            stamp = file.stamp if file.key == item.key else item.stamp
            query = "UPDATE items SET id = ?, folder = ?, stamp = ? WHERE number = ?"
            db.execute(query, (file.id, self.root, stamp, item.number))
            if file.id != item.id:
                db.touch(item.number)
                report.tell(file.id, f"renamed from {item.id}")
        for item in (item for item in changes.missing if item.folder != self.root):
            db.update(item.number, folder=self.root)
        for file in (file for file in changes.unwanted if file.former):
            assert file.former
            query = "UPDATE former SET id = ?, folder = ?, stamp = ?, key = ? WHERE number = ?"
            row = file.id, self.root, file.stamp, file.key or file.former.key
            if row != file.former[1:]:
                db.execute(query, (*row, file.former.number))
        for item in changes.vacated:
            db.execute(
                "UPDATE former SET stamp = ? WHERE number = ?", (size_of(item.stamp), item[0])
            )
        if self.request.prune:
            db.drop_former_vectors()

    def _follow_sources(self, changes: Changes) -> None:
        """Let each source change what it supplied, wherever the photo is now."""
        db, report = self.db, self.report
        intact = {f.item.number: f for f in changes.untouched + changes.moved if f.item}
        query = "SELECT number, id FROM items WHERE folder = ?"
        names = dict(db.execute(query, (self.root,)).fetchall())
        missing = {item.number for item in changes.missing}
        for update in self.updates:
            update.recognise((name, self.supplied.get(n, {})) for n, name in names.items())
        for number in names | self.supplied:
            before, name = self.supplied.get(number, {}), names.get(number)
            supplied = self._updated(before, name, name is not None and number not in missing)
            if file := intact.get(number):
                self._read_exif(supplied, file, again=False)
            differences = []
            if supplied != before:
                self.supplied[number] = supplied
                differences = report.compare(*descriptions.describe(db, number, supplied))
            if differences:
                report.tell(name or db.record(number).id, *differences)
            if file and file.item and file.id != file.item.id:
                report.renamed += 1
            elif file or (differences and (name is None or number in missing)):
                report.updated += bool(differences)
                report.unchanged += not differences

    def _follow_former_items(self) -> None:
        for number, before in self.former.items():
            if (supplied := self._updated(before, None, False)) != before:
                descriptions.set_former(self.db, number, supplied)

    def _updated(self, supplied: Supplied, name: str | None, reachable: bool) -> Supplied:
        supplied = {source: copy.copy(supply) for source, supply in supplied.items()}
        for update in self.updates:
            update.apply(supplied, name, reachable)
        if not self.with_location and (exif := supplied.get(EXIF)):
            exif["metadata"] = {c: value for c, value in exif["metadata"].items() if c == TAKEN}
            exif["name"] = DATE
        return supplied

    def _read_exif(self, supplied: Supplied, file: File, again: bool) -> None:
        """EXIF data is a source too, which all others overrule. Its name says what was asked."""
        asked = DATE_AND_LOCATION if self.with_location else DATE
        if not again and EXIF in supplied and supplied[EXIF]["name"] == asked:
            return
        metadata: dict[str, object] = {}
        if taken := pictures.date_taken(file.path):
            metadata[TAKEN] = taken.isoformat(" ", "seconds")
        if self.with_location and (place := pictures.location(file.path)):
            metadata |= dict(zip(LOCATION, place, strict=True))
        supplied[EXIF] = Supply(folder="", name=asked, captions=[], metadata=metadata, turn=-1)

    def _encode_photos(self, files: list[File]) -> None:
        copies = {file.id for file in files if file.key and self.db.has_vector(file.key)}
        with self.db.change():
            for file in (file for file in files if file.id in copies):
                self._save(file, None)
        if not (files := [file for file in files if file.id not in copies]):
            return
        for batch in image_batches(self.encoder, [Path(file.path) for file in files], self.work):
            self.report.skipped |= {files[row].id: why for row, why in batch.skipped.items()}
            with self.db.change():
                for row, vector in zip(batch.rows, batch.vectors, strict=True):
                    self._save(files[row], vector)
            self.report.photos_encoded += len(batch.rows)

    def _save(self, file: File, vector: np.ndarray | None) -> None:
        db, report = self.db, self.report
        try:
            key = file.read_key()
        except OSError as error:
            report.skipped[file.id] = why_unread(error)
            return
        if vector is not None and not db.has_vector(key):
            check_width(db, self.encoder, "items", len(vector))
            db.put_vectors([key], vector[None])
        if db.setting("encoder") is None:
            db.set("encoder", identity_of(self.encoder))
            db.set("shared_space", bool(self.encoder.shared_space))
        if file.item:
            db.release([file.item.key])
            db.update(number := file.item.number, stamp=file.stamp, key=key)
            supplied = self.supplied.get(number, {})
            report.changed += 1
            report.tell(file.id, "photo edited")
        else:
            number = db.insert(file.id, key, self.root, file.stamp)
            earlier = descriptions.revive(db, file.former.number, number) if file.former else {}
            supplied = self._updated(earlier, file.id, True)
            report.added += not file.former
            report.restored += bool(file.former)
        self._read_exif(supplied, file, again=True)
        differences = report.compare(*descriptions.describe(db, number, supplied))
        if file.item:
            report.tell(file.id, *differences)
        elif file.former:
            report.tell(file.id, f"restored from {path_in(file.former.folder, file.former.id)}")

    def _note_bare_photos(self) -> None:
        """Note the photos that have no caption, but only if this run read some captions."""
        query = (
            "SELECT id FROM items WHERE folder = ? AND number NOT IN (SELECT item FROM captions) "
            "ORDER BY id"
        )
        if any(update.source.whole and update.has_captions for update in self.updates) and (
            bare := [name for (name,) in self.db.execute(query, (self.root,))]
        ):
            self.report.notes.append(f"Photos with no caption: {counted(bare)}.")


def check_width(db: Connection, encoder: EncoderLike, table: str, width: int) -> None:
    """Refuse vectors that are unlike those stored for the table "items" or "captions"."""
    query = f"SELECT length(vector) / 4 FROM {table} JOIN vectors USING (key) LIMIT 1"
    if (stored := db.value(query)) not in (None, width):
        raise ValueError(
            f"The encoder {encoder.name} gave vectors of {width} values, but the collection's have "
            f"{stored}. An encoder that has changed needs a new name."
        )


def encode_captions(
    db: Connection, encoder: EncoderLike, work: Work, report: Added, table: str = "vectors"
) -> int:
    """Store the vectors of the captions that have none. Returns how many texts were cut."""
    waiting: Sequence[tuple[bytes, str]] = db.execute(
        f"SELECT DISTINCT key, text FROM captions WHERE key NOT IN (SELECT key FROM {table}) "
        "ORDER BY length(text), text"
    ).fetchall()
    n_cut = 0
    with work.bar("Encoding captions", len(waiting)) as step:
        for block in split(len(waiting), CAPTION_BATCH):
            keys, texts = zip(*waiting[block], strict=True)
            vectors, cut = text_vectors(encoder, texts, step)
            if table == "vectors":
                check_width(
                    db, encoder, "items" if db.shared_space() else "captions", len(vectors[0])
                )
            with db.change():
                db.put_vectors(keys, vectors, table)
            n_cut += cut
    report.captions_encoded = len(waiting)
    return n_cut
