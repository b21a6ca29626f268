"""What a collection asks of an encoder, whether it is an `Encoder` or a user's own object."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from xmodal._core.pictures import PictureError, open_picture
from xmodal._core.tensors import from_tensor
from xmodal._core.work import Work
from xmodal.encoders._encoder import BATCH_SIZE, Encoder, ImageBatch
from xmodal.encoders._identity import KINDS, Identity, described, name_of


@runtime_checkable
class EncoderLike(Protocol):
    """An object that turns photos and texts into vectors. It need not inherit from this class."""

    @property
    def name(self) -> str:
        """Identifies the vectors: those of two encoders with one name can be mixed."""

    @property
    def shared_space(self) -> bool:
        """Whether a photo's and a text's vectors can be compared as they are."""

    def encode_images(self, paths: list[Path], /) -> ArrayLike:
        """One row for each file."""

    def encode_texts(self, texts: list[str], /) -> ArrayLike:
        """One row for each text."""


def as_encoder(given: object, **options: Any) -> EncoderLike:
    """An encoder object as it is, or the `Encoder` of a name or folder, with these options."""
    if isinstance(given, str | os.PathLike):
        return Encoder(given, **options)
    if isinstance(given, Encoder):  # reading its name could start a download
        return given
    if not isinstance(given, EncoderLike):
        members = ("name", "shared_space", "encode_images", "encode_texts")
        lacking = ", ".join(member for member in members if getattr(given, member, None) is None)
        raise TypeError(
            "An encoder is a model's name, its folder, or an object with name, shared_space, "
            f"encode_images and encode_texts. {given!r:.60} lacks {lacking}."
        )
    if not (isinstance(given.name, str) and given.name):
        raise TypeError(f"An encoder's name is a string that is not empty, not {given.name!r:.40}.")
    if not isinstance(given.shared_space, bool | np.bool_):
        raise TypeError(f"An encoder's shared_space is True or False, not {given.shared_space!r}.")
    return given


def identity_of(encoder: EncoderLike) -> Identity:
    """The record to keep beside its vectors, as plain JSON."""
    if isinstance(encoder, Encoder):
        return encoder.identity
    return {kind: {"name": encoder.name, "revision": ""} for kind in KINDS}


def check_identity(encoder: EncoderLike, identity: Identity) -> None:
    """Raise ValueError, naming both, if vectors with this `identity` are another encoder's."""
    if encoder.name != name_of(identity):
        raise ValueError(
            f"The vectors were made by {described(identity)}, and cannot be mixed with those "
            f"of {described(identity_of(encoder))}."
        )


def image_batches(encoder: EncoderLike, paths: Sequence[Path], work: Work) -> Iterator[ImageBatch]:
    """Encode files a batch at a time, with a progress bar. Unreadable ones are skipped."""
    if isinstance(encoder, Encoder):
        yield from encoder._image_batches(paths)
        return
    with work.bar("Encoding photos", len(paths)) as step:
        for start in range(0, len(paths), BATCH_SIZE):
            rows = range(len(paths))[start : start + BATCH_SIZE]
            yield _own_batch(encoder, {row: paths[row] for row in rows})
            for _ in rows:
                step()


def text_vectors(
    encoder: EncoderLike, texts: Sequence[str], step: Callable[[], Any]
) -> tuple[np.ndarray, int]:
    """Vectors of captions to store, and how many were cut to the model's length.

    They may be encoded in int8, so a query goes through `query_vector`. `step` counts them.
    """
    if isinstance(encoder, Encoder):
        return encoder._text_vectors(texts, step, stored=True)
    vectors = checked_rows(encoder, "encode_texts", list(texts))
    for _ in texts:
        step()
    return vectors, 0


def cut_note(encoder: EncoderLike, n_cut: int, n_texts: int) -> str:
    """The sentence that reports the texts which `text_vectors` cut."""
    assert isinstance(encoder, Encoder), "no other encoder reports cuts"
    return encoder._cut_note(n_cut, n_texts, stored=True)


def query_vector(encoder: EncoderLike, kind: str, query: Any) -> np.ndarray:
    """The vector of one "text", or of one "image" in any form that `open_picture` reads."""
    if kind == "text":
        return checked_rows(encoder, "encode_texts", [query])[0]
    if isinstance(encoder, Encoder):
        return encoder.encode_images([query])[0]
    if isinstance(query, str | os.PathLike):
        return checked_rows(encoder, "encode_images", [Path(query)])[0]
    with TemporaryDirectory() as folder:  # a user's encoder is promised files
        open_picture(query).save(path := Path(folder, "query.png"), compress_level=1)
        return checked_rows(encoder, "encode_images", [path])[0]


def _own_batch(encoder: EncoderLike, paths: dict[int, Path]) -> ImageBatch:
    """Encode a batch with a user's encoder. If that fails, try again without damaged files."""
    try:
        return ImageBatch(
            list(paths), checked_rows(encoder, "encode_images", [*paths.values()]), {}
        )
    except Exception:
        skipped = {}
        for row, path in paths.items():
            try:
                open_picture(path, 1)
            except PictureError as error:
                skipped[row] = error.reason
        if not skipped:
            raise
    if not (rows := [row for row in paths if row not in skipped]):
        return ImageBatch([], np.empty((0, 0), np.float32), skipped)
    vectors = checked_rows(encoder, "encode_images", [paths[row] for row in rows])
    return ImageBatch(rows, vectors, skipped)


def checked_rows(encoder: EncoderLike, method: str, inputs: list[Any]) -> np.ndarray:
    """Call a method, and require one finite row an input."""
    given = from_tensor(getattr(encoder, method)(inputs))
    with np.errstate(over="ignore"):
        vectors = np.array(given, np.float32)
    if vectors.ndim != 2 or len(vectors) != len(inputs) or not vectors.size:
        raise ValueError(
            f"{method} of the encoder {encoder.name} must give one row for each of its "
            f"{len(inputs):,} inputs, but gave the shape {vectors.shape}."
        )
    if not (finite := np.isfinite(vectors).all(axis=1)).all():
        raise ValueError(
            f"The encoder {encoder.name} gave values that are not finite in float32, "
            f"for {str(inputs[int(finite.argmin())])!r:.200}."
        )
    return vectors
