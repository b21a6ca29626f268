"""A pretrained encoder of photos and text."""

import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from xmodal._core.extras import require_extra
from xmodal._core.params import check_choice, check_int
from xmodal._core.pictures import PictureError
from xmodal._core.threads import resolve_threads
from xmodal._core.work import Work
from xmodal.encoders import _runtime
from xmodal.encoders._identity import KINDS, Identity, name_of
from xmodal.encoders._sources import Source, default_prompt, locate
from xmodal.encoders._tokenizers import Tokens

if TYPE_CHECKING:
    from xmodal.encoders._networks import Network

#: A collection records its encoder, so new ones can take the better model. Features that users
#: keep elsewhere do not, and the two models' vectors would be mixed unnoticed if `DEFAULT` changed.
DEFAULT = "google/siglip-base-patch16-224"
COLLECTION_DEFAULT = "google/siglip2-base-patch16-224"
BATCH_SIZE = 16
_LIBRARIES = ("PIL", "onnx", "onnxruntime", "safetensors", "sentencepiece", "tokenizers")


class ImageTower(Protocol):
    """Encodes pictures, without normalising. Threads `prepare` each, and a call ends a batch."""

    def prepare(self, source: Any) -> Any: ...

    def __call__(self, prepared: Sequence[Any]) -> np.ndarray: ...


class TextTower(Protocol):
    """Encodes texts of at most `limit` tokens, without normalising the vectors."""

    limit: int

    def tokens(self, text: str) -> tuple[Tokens, bool]: ...

    def __call__(self, texts: Sequence[Tokens]) -> np.ndarray: ...


class ImageBatch(NamedTuple):
    """The positions of the pictures that were read, their vectors, and why others were not."""

    rows: list[int]
    vectors: np.ndarray
    skipped: dict[int, str]


class Encoder:
    """Photos and text to vectors of unit length, by a pretrained model.

    On the CPU, SigLIP, SigLIP 2 and CLIP run on ONNX Runtime. Other models and devices, and
    bfloat16, run on transformers, which the `torch` extra brings.

    Nothing is fetched or loaded until it is needed, and a cached model needs no network. Weights
    are read from safetensors only, and a model's own code is never run.

    Parameters
    ----------
    name : str or path
        A name on the Hugging Face hub, or a model's folder. Alone, it encodes both kinds into one
        space, as SigLIP and CLIP do.
    text : str or path, optional
        A separate encoder of text. The two spaces then differ until a model has learned from pairs.
        One such pair is "facebook/dinov2-small" and "sentence-transformers/all-MiniLM-L6-v2".
    revision, text_revision : str, optional
        A commit, tag or branch on the hub. By default the cached one, or else the newest. A
        folder's revision is a digest of its files, so the folder may move.
    device : str
        A torch device, such as "cuda" or "mps". Only the CPU has been tested.
    precision : {"auto", "int8", "float32", "bfloat16"}
        On ONNX Runtime, "auto" is int8 for the two default models, which were measured not to lose
        by it, on a processor with AVX2 or Arm's dot product. int8 applies to photos and to a
        collection's captions: queries and `encode_texts` stay in float32. On transformers, "auto"
        is bfloat16 where that is fast. Vectors of all precisions can be mixed. "float32" also
        decodes a JPEG in full unless both sides exceed 8,000 pixels, where the others decode a
        large one at a fraction of its size.
    batch_size : int
        The photos or texts encoded at once.
    n_threads : int, optional
    verbose : bool, optional
        Whether to show progress. By default it is shown for long work.

    Notes
    -----
    A vector does not depend on its batch. Text is lowered, padded and pooled as in the model's
    training. SigLIP reads at most 64 tokens, and an empty text is an error.

    A sentence encoder may pool by the mean or the first token, and its default prompt is applied.
    An image model needs a pooler or a class token, so I-JEPA and SegFormer are refused. So is
    ViT-MAE, which hides random patches. CLIP, and SigLIP 2's NaFlex variant, were tested with
    small random weights only.

    On first use, each half of the model is built as an ONNX graph, which takes a second or two.
    The graphs take 0.6 GB for a base model, in "graphs" under `XMODAL_CACHE` or the user's cache
    folder, and may be deleted at any time. `ORT_DISABLE_TELEMETRY` is set to 1 unless it is set.

    An encoder can be pickled, and so sent to Dask's workers. The pickle holds no weights.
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
        check_choice("precision", precision, ("auto", "int8", "float32", "bfloat16"))
        if n_threads is not None:
            check_int("n_threads", n_threads)
        if text is None and text_revision is not None:
            raise ValueError("text_revision is for a separate text encoder, and none is named.")
        self.device, self.precision = device, precision
        self.batch_size = check_int("batch_size", batch_size)
        self.n_threads, self.verbose = n_threads, verbose
        first = (os.fspath(name), revision)
        second = first if text is None else (os.fspath(text), text_revision)
        self._asked = {"image": first, "text": second}
        self._prompted = True
        self._unload()

    def _unload(self) -> None:
        """Forget all that was found or loaded."""
        self._sources: dict[tuple[str, str | None], Source] = {}
        self._networks: dict[Source, Network] = {}
        self._images: ImageTower | None = None
        self._texts: dict[str, TextTower] = {}
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the settings, with the revision fixed so that a worker loads the same."""
        loaded = ("_sources", "_networks", "_images", "_texts", "_lock")
        with self._lock:
            pins = {asked: (found.name, found.revision) for asked, found in self._sources.items()}
        state = {key: value for key, value in vars(self).items() if key not in loaded}
        return state | {"_asked": {kind: pins.get(a, a) for kind, a in self._asked.items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._unload()

    @classmethod
    def from_identity(cls, identity: Identity, **options: Any) -> Self:
        """The encoder with this `identity`. `options` are settings such as the device."""
        image, text = (identity[kind] for kind in KINDS)
        if not image["revision"]:
            raise ValueError(
                f"The vectors were made by an encoder object named {image['name']!r}, which only "
                "your own program has. Give it that object, as in xm.Collection(path, encoder)."
            )
        options = {"revision": image["revision"], "text_revision": text["revision"], **options}
        encoder = cls(image["name"], text["name"], **options)
        encoder._prompted = "prompt" in text  # queries must be encoded as the stored texts were
        return encoder

    @property
    def name(self) -> str:
        """Identifies the vectors, whatever the device and the precision."""
        return name_of(self.identity)

    @property
    def identity(self) -> Identity:
        """The name and revision for "image" and for "text", to be kept beside the vectors."""
        sources = {kind: self._source(kind) for kind in KINDS}
        identity = {kind: {"name": s.name, "revision": s.revision} for kind, s in sources.items()}
        if prompt := self._prompt():
            identity["text"]["prompt"] = prompt
        return identity

    @property
    def shared_space(self) -> bool:
        """Whether a photo's and a text's vectors can be compared as they are."""
        return self._asked["image"] == self._asked["text"]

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
        """Yield a batch at a time, while threads work on the next. Unreadable ones are skipped."""
        if not (images := _listed(images, "images")):
            return
        tower, size = self._image_tower(), self.batch_size
        n_threads = resolve_threads(self.n_threads)
        pool, started = ThreadPoolExecutor(n_threads), deque[Future[Any]]()
        try:
            with Work(verbose=self.verbose).bar("Encoding photos", len(images)) as step:
                for start in range(0, len(images), size):
                    ahead = images[start + len(started) : start + size + max(size, n_threads)]
                    started.extend(pool.submit(tower.prepare, image) for image in ahead)
                    rows = range(len(images))[start : start + size]
                    yield self._batch(tower, {row: started.popleft() for row in rows})
                    for _ in rows:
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
            vectors, n_cut = self._text_vectors(texts, step, stored=False)
        if n_cut:
            warnings.warn(self._cut_note(n_cut, len(texts), stored=False), stacklevel=2)
        return vectors

    def _text_vectors(
        self, texts: Sequence[str], step: Callable[[], Any], *, stored: bool
    ) -> tuple[np.ndarray, int]:
        """The vectors, and how many texts were cut. `step` is called for each one encoded.

        The captions that a collection has `stored` may be encoded in int8, and queries never are.
        """
        tower = self._text_tower(stored)
        read = {text: tower.tokens(text) for text in dict.fromkeys(texts)}
        # In order of length, so that little is padded.
        distinct = sorted(dict.fromkeys(tokens for tokens, _ in read.values()), key=len)
        parts = []
        for at in range(0, len(distinct), self.batch_size):
            parts.append(self._unit_rows(tower(distinct[at : at + self.batch_size])))
            for _ in parts[-1]:
                step()
        place = {tokens: row for row, tokens in enumerate(distinct)}
        vectors = np.concatenate(parts)[[place[read[text][0]] for text in texts]]
        return vectors, sum(read[text][1] for text in texts)

    def _cut_note(self, n_cut: int, n_texts: int, *, stored: bool) -> str:
        return (
            f"{n_cut:,} of {n_texts:,} texts {'was' if n_cut == 1 else 'were'} cut to the "
            f"encoder's {self._text_tower(stored).limit} tokens."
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
                require_extra(_LIBRARIES, "encoders", "Encoding")  # before any download
                self._sources[asked] = locate(*asked, KINDS if self.shared_space else (kind,))
            return self._sources[asked]

    def _prompt(self) -> str:
        return default_prompt(self._source("text").folder) if self._prompted else ""

    def _image_tower(self) -> ImageTower:
        with self._lock:
            source = self._source("image")
            if self._images is None and self._may_use_onnx():
                self._images = _runtime.image_tower(source, self.precision)
            if self._images is None:
                if self.precision == "int8":
                    raise ValueError("int8 is only for SigLIP, SigLIP 2 and CLIP, on the CPU.")
                network = self._network(source)
                from xmodal.encoders import _networks

                self._images = _networks.ImageTower(network, exact=self.precision == "float32")
            return self._images

    def _text_tower(self, stored: bool = False) -> TextTower:
        precision = self.precision if stored else "float32"
        with self._lock:
            if precision not in self._texts:
                self._texts[precision] = self._load_text_tower(precision)
            return self._texts[precision]

    def _load_text_tower(self, precision: str) -> TextTower:
        source, prompt = self._source("text"), self._prompt()
        may_use_onnx = self._may_use_onnx() and not prompt
        if may_use_onnx and (tower := _runtime.text_tower(source, precision, self.n_threads)):
            return tower
        network = self._network(source)
        from xmodal.encoders import _networks

        return _networks.TextTower(network, prompt)

    def _may_use_onnx(self) -> bool:
        return str(self.device) == "cpu" and self.precision != "bfloat16"

    def _network(self, source: Source) -> "Network":
        """The model on transformers, loaded once for both towers."""
        if source not in self._networks:
            purpose = f"The encoder {source.name}"
            if not self._may_use_onnx():
                purpose = "bfloat16" if str(self.device) == "cpu" else f"The device {self.device}"
            require_extra(("torch", "transformers"), "torch", purpose)
            from xmodal.encoders._networks import Network

            precision = "float32" if self.precision == "int8" else self.precision
            self._networks[source] = Network(source, self.device, precision, self.n_threads)
        if self.shared_space and not self._networks[source].is_joint:
            raise ValueError(f"{source.name} does not put photos and text in one space.")
        return self._networks[source]

    def _batch(self, tower: ImageTower, futures: dict[int, Future[Any]]) -> ImageBatch:
        prepared, skipped = {}, {}
        for row, future in futures.items():
            try:
                prepared[row] = future.result()
            except PictureError as error:
                skipped[row] = error.reason
        if not prepared:
            return ImageBatch([], np.empty((0, 0), np.float32), skipped)
        return ImageBatch(list(prepared), self._unit_rows(tower([*prepared.values()])), skipped)

    def _unit_rows(self, vectors: np.ndarray) -> np.ndarray:
        if not np.isfinite(vectors).all():
            raise ValueError(f"The encoder {self} gave values that are not finite.")
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _listed(items: Any, what: str) -> list[Any]:
    if isinstance(items, str | bytes | os.PathLike) or hasattr(items, "read"):
        raise TypeError(f"{what} must be a list. Put a single one in brackets.")
    return list(items)
