"""What the methods of a collection share: its file, its encoder and its items in memory."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._collection.gallery import Gallery
from xmodal._collection.store import Connection, Store
from xmodal._collection.terms import Term, is_vector
from xmodal._core.files import PathLike
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal.encoders import Encoder


class BaseCollection:
    """The state of a `Collection`, which documents the arguments."""

    def __init__(
        self,
        path: PathLike,
        encoder: Any = None,
        *,
        n_threads: int | None = None,
        verbose: bool | None = None,
        **running: Any,
    ) -> None:
        self._store, self._work = Store(path), Work(n_threads, verbose)
        self._options: dict[str, Any] = running | {"n_threads": n_threads, "verbose": verbose}
        self._default = Encoder(**self._options)
        if isinstance(encoder, str | os.PathLike):
            encoder = Encoder(encoder, **self._options)
        self._encoder, self._lock = encoder, threading.RLock()
        self._gallery = Gallery(None, self._work)
        with self._store.reading() as db:
            if encoder is not None:
                self._encoder_for(db)

    @property
    def path(self) -> Path:
        return self._store.path

    @property
    def encoder(self) -> Any:
        """The encoder, which loads on first use. None if the collection holds own features."""
        with self._store.reading() as db:
            return None if db.setting("image_width") else self._encoder_for(db)

    def _require(self) -> None:
        if not self._store.exists():
            raise FileNotFoundError(f"There is no collection in {self.path}: add photos first.")

    @contextmanager
    def _view(self) -> Iterator[tuple[Connection, Gallery]]:
        """The file at one moment, and the same items in memory."""
        with self._lock, self._store.reading() as db:
            if (edition := db.setting("edition")) != self._gallery.edition:
                self._gallery = Gallery(edition, self._work)
            self._gallery.catch_up(db)
            yield db, self._gallery

    def _encoder_for(self, db: Connection) -> Any:
        if db.setting("image_width"):
            raise ValueError(
                f"{self.path} holds your own features and has no encoder: it takes vectors only."
            )
        identity = db.setting("encoder")
        with self._lock:
            if self._encoder is None and identity is None:
                return self._default
            if self._encoder is None:
                self._encoder = Encoder._from_identity(identity, **self._options)
            if identity is not None:
                self._encoder._check(identity)
            return self._encoder

    def _encoded(self, term: Term) -> np.ndarray:
        if is_vector(term.value):
            return Rows(np.asarray(term.value), f"The {term.kind} vector")[:][0]
        with self._store.reading() as db:
            encoder = self._encoder_for(db)
        encode = encoder.encode_texts if term.kind == "text" else encoder.encode_images
        return encode([term.value])[0]
