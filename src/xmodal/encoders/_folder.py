"""A folder of photos and their captions, as the arrays of a feature file."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._captions.captions import Captions, read_captions, skip_notes
from xmodal._core.files import PathLike
from xmodal._core.pictures import scan_folder
from xmodal._core.pictures.listing import Listing
from xmodal._core.work import Work
from xmodal._tables.names import plain
from xmodal.encoders._encoder import Encoder
from xmodal.encoders._protocol import (
    EncoderLike,
    as_encoder,
    checked_rows,
    identity_of,
    image_batches,
)

LABELS = ("label", "class", "category")


def encode_folder(
    folder: PathLike, captions: Any = None, encoder: EncoderLike | None = None
) -> dict[str, np.ndarray]:
    """Encode a folder's photos and their captions.

    Saved by ``np.savez(path, **features)``, the result is a data set for `xmodal.datasets.load`.
    Pictures that cannot be read are named in a warning, and left out with their captions.

    Parameters
    ----------
    folder : path
    captions : optional
        What `read_captions` takes as its source, or what it returned.
    encoder : Encoder or EncoderLike, optional

    Returns
    -------
    dict
        "image" and "name" have a row for each photo, as do "part" and "label" if the captions give
        a split or a class. "text" and "owner", its photo's row, have one for each caption.
        "encoder" is the encoder's identity, as JSON.
    """
    encoder = Encoder() if encoder is None else as_encoder(encoder)
    listing = checked_listing(folder)
    names = listing.pictures
    if not isinstance(captions, Captions):
        captions = read_captions(captions, folder, _photos=names)
        for note in captions.notes:
            warnings.warn(note, stacklevel=2)
    identity = json.dumps(identity_of(encoder))

    kept, parts, skipped = [], [], dict(listing.unsupported)
    for batch in image_batches(encoder, [Path(folder, name) for name in names], Work()):
        kept += [names[row] for row in batch.rows]
        parts += [batch.vectors] if batch.rows else []
        skipped |= {names[row]: reason for row, reason in batch.skipped.items()}
    reports = skip_notes(skipped)
    if not kept:
        raise ValueError(f"No picture in {folder} can be read. {reports[0]}")
    for report in reports:
        warnings.warn(report, stacklevel=2)

    features = {"image": np.concatenate(parts), "name": np.array(kept)}
    pairs = [(row, text) for row, name in enumerate(kept) for text in captions.texts.get(name, ())]
    if pairs:
        features["text"] = checked_rows(encoder, "encode_texts", [text for _, text in pairs])
        features["owner"] = np.array([row for row, _ in pairs], np.int32)
    metadata = [captions.metadata.get(name, {}) for name in kept]
    return features | columns_of(metadata) | {"encoder": np.array(identity)}


def checked_listing(folder: PathLike) -> Listing:
    """The pictures of a folder that has some, and whose subfolders can all be read."""
    listing = scan_folder(folder)
    for name, reason in listing.unreadable.items():
        raise OSError(f"The folder {Path(folder, name)} cannot be read: {reason}.")
    if not (listing.pictures or listing.unsupported):
        raise ValueError(f"{folder} holds no pictures.")
    return listing


def columns_of(metadata: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    """The split and the class, with "" where a photo has none."""
    present = dict.fromkeys(key for values in metadata for key in values)
    label = next((key for name in LABELS for key in present if plain(key) == name), None)
    return {
        variable: np.array([str(values.get(key, "")) for values in metadata])
        for variable, key in (("part", "split"), ("label", label))
        if key in present
    }
