"""Changing a collection's encoder. The old vectors stay in use until all the new ones are made."""

import warnings
from pathlib import Path

from xmodal._captions.table import counted
from xmodal._collection.changes import content_key
from xmodal._collection.connection import Connection
from xmodal._collection.indexing import encode_captions
from xmodal._collection.report import Added
from xmodal._core.paths import stamp_of
from xmodal._core.work import Work
from xmodal.encoders import EncoderLike
from xmodal.encoders._protocol import cut_note, identity_of, image_batches


def reencode(db: Connection, encoder: EncoderLike, work: Work) -> Added:
    """Encode all photos and captions again. A run that was cut short goes on where it stopped."""
    identity, report = identity_of(encoder), Added()
    if db.setting("next_encoder") != identity:
        with db.change():
            db.execute("DELETE FROM next_vectors")
            db.set("next_encoder", identity)
    keys, paths = _waiting(db)
    for batch in image_batches(encoder, paths, work) if paths else ():
        for row, reason in batch.skipped.items():
            raise ValueError(f"{paths[row]} cannot be read: {reason}. The encoder was not changed.")
        with db.change():
            db.put_vectors([keys[row] for row in batch.rows], batch.vectors, "next_vectors")
        report.photos_encoded += len(batch.rows)
    if n_cut := encode_captions(db, encoder, work, report, "next_vectors"):
        report.notes.append(cut_note(encoder, n_cut, report.captions_encoded))
    if db.value("SELECT count(*) FROM models"):
        report.notes.append("What was learned was for the old encoder's vectors: learn again.")
    with db.change():
        for table in ("vectors", "embeddings", "models", "phrases"):
            db.execute(f"DELETE FROM {table}")
        db.execute(
            "INSERT INTO vectors SELECT * FROM next_vectors "
            "WHERE key IN (SELECT key FROM items UNION ALL SELECT key FROM captions)"
        )
        db.execute("DELETE FROM next_vectors")
        db.execute("DELETE FROM settings WHERE name = 'next_encoder'")
        db.set("encoder", identity)
        db.set("shared_space", bool(encoder.shared_space))
        db.new_edition()
    for message in report.notes:
        warnings.warn(message, stacklevel=3)
    return report


def _waiting(db: Connection) -> tuple[list[bytes], list[Path]]:
    """The photos that have no new vector yet, each with a file that still has its content."""
    files, lost = dict[bytes, Path](), dict[bytes, str]()
    for name, folder, stamp, key in db.execute(
        "SELECT id, folder, stamp, key FROM items "
        "WHERE key NOT IN (SELECT key FROM next_vectors) ORDER BY number"
    ).fetchall():
        path = Path(folder, name)
        try:
            if stamp_of(path) == stamp or content_key(str(path)) == key:
                files[key] = path
        except OSError:
            pass
        lost[key] = name
    if names := [name for key, name in lost.items() if key not in files]:
        raise ValueError(
            f"A new encoder must read every photo, but some have gone or changed: {counted(names)}."
            " Put them back, or index their folder again, with --prune if they are gone for good."
        )
    return list(files), list(files.values())
