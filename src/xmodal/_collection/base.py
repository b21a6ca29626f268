"""What the methods of a collection share: its file, its encoder and its items in memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._collection.connection import Connection
from xmodal._collection.gallery import Gallery
from xmodal._collection.store import Store
from xmodal._collection.terms import Term, is_vector
from xmodal._core.work import Work
from xmodal.encoders import Encoder, EncoderLike
from xmodal.encoders._encoder import COLLECTION_DEFAULT
from xmodal.encoders._protocol import as_encoder, check_identity, query_vector


class BaseCollection:
    """The state of a `Collection`, which documents the arguments."""

    def __init__(
        self,
        path: str | PathLike[str],
        encoder: str | PathLike[str] | EncoderLike | None = None,
        *,
        n_threads: int | None = None,
        verbose: bool | None = None,
        **running: Any,
    ) -> None:
        self._store, self._work = Store(path), Work(n_threads, verbose)
        self._options: dict[str, Any] = running | {"n_threads": n_threads, "verbose": verbose}
        self._default = Encoder(COLLECTION_DEFAULT, **self._options)
        #: The encoder that the user chose; and the one that the file names, with its identity.
        self._encoder = None if encoder is None else as_encoder(encoder, **self._options)
        self._named: tuple[Any, EncoderLike] | None = None
        self._gallery: Gallery | None = None
        self._lock = threading.RLock()
        with self._store.reading() as db:
            if encoder is not None:
                self._encoder_for(db)

    @property
    def path(self) -> Path:
        """The collection's folder."""
        return self._store.path

    @property
    def encoder(self) -> EncoderLike | None:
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
            if self._gallery is None or not self._gallery.follows(db):
                self._gallery = Gallery(db, self._work)
            self._gallery.catch_up(db)
            yield db, self._gallery

    def _encoder_for(self, db: Connection) -> EncoderLike:
        if db.setting("image_width"):
            raise ValueError(
                f"{self.path} holds your own features and has no encoder: it takes vectors only."
            )
        identity = db.setting("encoder")
        if self._encoder is not None:
            if identity is not None:
                check_identity(self._encoder, identity)
            return self._encoder
        if (identity := identity or db.setting("intended_encoder")) is None:
            return self._default
        if (named := self._named) is None or named[0] != identity:
            self._named = named = identity, Encoder.from_identity(identity, **self._options)
        return named[1]

    def _encoded(self, term: Term) -> np.ndarray:
        if is_vector(term.value):
            from xmodal._core.rows import Rows

            return Rows(np.asarray(term.value), f"The {term.kind} vector")[:][0]
        with self._store.reading() as db:
            encoder = self._encoder_for(db)
        return query_vector(encoder, term.kind, term.value)
