"""A pretrained encoder of photos and text."""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from xmodal._core.extras import import_extra
from xmodal._core.params import check_choice, check_int
from xmodal._core.pictures import PictureError
from xmodal._core.threads import resolve_threads
from xmodal._core.work import Work
from xmodal.encoders._identity import KINDS, Identity, described, name_of
from xmodal.encoders._sources import Source, locate

DEFAULT = "google/siglip-base-patch16-224"
BATCH_SIZE = 16


class ImageBatch(NamedTuple):
    """The positions of the pictures that were read, their vectors, and why others were not."""

    rows: list[int]
    vectors: np.ndarray
    skipped: dict[int, str]


Batch = ImageBatch


class Encoder:
    """Photos and text to vectors of unit length, by a pretrained transformers model.

    Nothing is fetched or loaded until it is needed, and a cached model needs no network. Weights
    are read from safetensors only, and a model's own code is never run.

    Parameters
    ----------
    name : str or path
        A name on the Hugging Face hub, or a model's folder. Alone, it encodes both kinds into one
        space, as SigLIP and CLIP do.
    text : str or path, optional
        A separate encoder of text. The two spaces then differ until a model has learned from pairs.
    revision, text_revision : str, optional
        A commit, tag or branch on the hub. By default the cached one, or else the newest.
    device : str
        A torch device, such as "cuda" or "mps".
    precision : {"auto", "float32", "bfloat16"}
        "auto" is bfloat16 where the device has instructions for it.
    batch_size : int
        The photos or texts encoded at once.
    n_threads : int, optional
    verbose : bool, optional
        Whether to show progress. By default it appears on a terminal, for long work.
    """

    def __init__(
        self,
        name: str | os.PathLike[str] = DEFAULT,
        text: str | os.PathLike[str] | None = None,
        *,
        revision: str | None = None,
        text_revision: str | None = None,
        device: str = "cpu",
        precision: str = "auto",
        batch_size: int = BATCH_SIZE,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        check_choice("precision", precision, ("auto", "float32", "bfloat16"))
        resolve_threads(n_threads)
        if text is None and text_revision is not None:
            raise ValueError("text_revision is for a separate text encoder, and none is named.")
        self.device, self.precision = device, precision
        self.batch_size = check_int("batch_size", batch_size)
        self.n_threads, self.verbose = n_threads, verbose
        first = (os.fspath(name), revision)
        second = first if text is None else (os.fspath(text), text_revision)
        self._asked = {"image": first, "text": second}
        self._sources: dict[tuple[str, str | None], Source] = {}
        self._networks: dict[Source, Any] = {}
        self._towers: dict[str, Any] = {}
        self._lock = threading.RLock()

    @classmethod
    def from_identity(cls, identity: Identity, **options: Any) -> Self:
        """The very encoder that had this `identity`. `options` are the device and the like."""
        image, text = (identity[kind] for kind in KINDS)
        if not image["revision"]:
            raise ValueError(
                f"The vectors were made by an encoder object named {image['name']!r}, which only "
                "your own program has. Give it that object, as in xm.Collection(path, encoder)."
            )
        options = {"revision": image["revision"], "text_revision": text["revision"], **options}
        return cls(image["name"], text["name"], **options)

    _from_identity = from_identity

    @property
    def name(self) -> str:
        """Identifies the vectors, whatever the device and the precision."""
        return name_of(self.identity)

    @property
    def identity(self) -> Identity:
        """The name and revision for "image" and for "text", to be kept beside the vectors."""
        sources = {kind: self._source(kind) for kind in KINDS}
        return {kind: {"name": s.name, "revision": s.revision} for kind, s in sources.items()}

    @property
    def shared_space(self) -> bool:
        """Whether a photo's and a text's vectors can be compared as they are."""
        return self._asked["image"] == self._asked["text"]

    def _check(self, identity: Identity) -> None:
        """Raise ValueError, naming both, if vectors with this `identity` are another encoder's."""
        own = self.identity
        if self.name != name_of(identity):
            raise ValueError(
                f"The vectors were made by {described(identity)}, and cannot be mixed with those "
                f"of {described(own)}."
            )

    def encode_images(self, images: Iterable[Any]) -> np.ndarray:
        """A float32 row for each path, bytes, binary file, Pillow image or array.

        A picture that cannot be read is a ValueError that names it and the cause.
        """
        images, parts = _listed(images, "images"), []
        for batch in self._image_batches(images):
            for row, reason in batch.skipped.items():
                is_path = isinstance(images[row], str | os.PathLike)
                name = "The picture" if len(images) == 1 else f"Picture {row}"
                raise PictureError(os.fspath(images[row]) if is_path else name, reason)
            parts.append(batch.vectors)
        return np.concatenate(parts) if parts else np.empty((0, 0), np.float32)

    def _image_batches(self, images: Iterable[Any]) -> Iterator[ImageBatch]:
        """Encode a batch at a time, while threads decode the next. Unreadable ones are skipped."""
        if not (images := _listed(images, "images")):
            return
        tower, size = self._tower("image"), self.batch_size
        pool = ThreadPoolExecutor(resolve_threads(self.n_threads))
        started = (
            {row: pool.submit(tower.prepare, images[row]) for row in range(len(images))[at:][:size]}
            for at in range(0, len(images) + size, size)
        )
        try:
            with Work(verbose=self.verbose).bar("Encoding photos", len(images)) as step:
                for futures, _ in pairwise(started):
                    yield self._batch(tower, futures)
                    for _ in futures:
                        step()
        finally:
            pool.shutdown(cancel_futures=True)

    def encode_texts(self, texts: Iterable[str]) -> np.ndarray:
        """A float32 row for each text. Texts with the same tokens are encoded once.

        Those beyond the model's length are cut, and counted in a warning.
        """
        if not (texts := _listed(texts, "texts")):
            return np.empty((0, 0), np.float32)
        for row, text in enumerate(texts):
            if not isinstance(text, str):
                raise TypeError(f"Text {row} is {text!r:.40}, not a string.")
            if not text.strip():
                raise ValueError(
                    "The text is empty." if len(texts) == 1 else f"Text {row} is empty."
                )
        with Work(verbose=self.verbose).bar("Encoding text", len(set(texts))) as step:
            vectors, n_cut = self._text_vectors(texts, step)
        if n_cut:
            warnings.warn(self._cut_note(n_cut, len(texts)), stacklevel=2)
        return vectors

    def _text_vectors(
        self, texts: Sequence[str], step: Callable[[], Any]
    ) -> tuple[np.ndarray, int]:
        """The vectors, and how many texts were cut. `step` is called for each one encoded."""
        tower = self._tower("text")
        read = {text: tower.tokens(text) for text in dict.fromkeys(texts)}
        # In order of length, so that little is padded.
        distinct = sorted(dict.fromkeys(tokens for tokens, _ in read.values()), key=len)
        parts = []
        for at in range(0, len(distinct), self.batch_size):
            parts.append(self._run(tower, distinct[at : at + self.batch_size]))
            for _ in parts[-1]:
                step()
        place = {tokens: row for row, tokens in enumerate(distinct)}
        vectors = np.concatenate(parts)[[place[read[text][0]] for text in texts]]
        return vectors, sum(read[text][1] for text in texts)

    def _cut_note(self, n_cut: int, n_texts: int) -> str:
        return (
            f"{n_cut:,} of {n_texts:,} texts {'was' if n_cut == 1 else 'were'} cut to the "
            f"encoder's {self._tower('text').limit} tokens."
        )

    def __str__(self) -> str:
        return " + ".join(dict.fromkeys(name for name, _ in self._asked.values()))

    def __repr__(self) -> str:
        names = [name for name, _ in dict.fromkeys(self._asked.values())]
        return f"Encoder({', '.join(map(repr, names))})"

    def _source(self, kind: str) -> Source:
        asked = self._asked[kind]
        with self._lock:
            if asked not in self._sources:
                _require_libraries()
                self._sources[asked] = locate(*asked, KINDS if self.shared_space else (kind,))
            return self._sources[asked]

    def _tower(self, kind: str) -> Any:
        with self._lock:
            if kind not in self._towers:
                source, networks = self._source(kind), _networks()
                if source not in self._networks:
                    self._networks[source] = networks.Network(source, self.device, self.precision)
                network = self._networks[source]
                if self.shared_space and not network.is_joint:
                    raise ValueError(f"{source.name} does not put photos and text in one space.")
                tower = networks.ImageTower if kind == "image" else networks.TextTower
                self._towers[kind] = tower(network)
            return self._towers[kind]

    def _batch(self, tower: Any, futures: dict[int, Future[Any]]) -> ImageBatch:
        prepared, skipped = {}, {}
        for row, future in futures.items():
            try:
                prepared[row] = future.result()
            except PictureError as error:
                skipped[row] = error.reason
        if not prepared:
            return ImageBatch([], np.empty((0, 0), np.float32), skipped)
        return ImageBatch(list(prepared), self._run(tower, list(prepared.values())), skipped)

    def _run(self, tower: Any, inputs: Sequence[Any]) -> np.ndarray:
        with _networks().threads(self.n_threads):
            return tower(inputs)


def _require_libraries() -> None:
    """Name the extra before anything is downloaded, and without the seconds of importing torch."""
    for module in ("torch", "transformers", "PIL"):
        if find_spec(module) is None:
            import_extra(module, "encoders", "Encoding")


def _networks() -> Any:
    return import_module("xmodal.encoders._networks")


def _listed(items: Any, what: str) -> list[Any]:
    if isinstance(items, str | bytes | os.PathLike) or hasattr(items, "read"):
        raise TypeError(f"{what} must be a list. Put a single one in brackets.")
    return list(items)
