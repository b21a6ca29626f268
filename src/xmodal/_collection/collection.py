"""Photos, captions and their vectors, kept on disk and searched."""

import json
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._captions.captions import skip_notes
from xmodal._collection import features, learning, models
from xmodal._collection.gallery import Gallery, Where
from xmodal._collection.indexing import Added, Indexing
from xmodal._collection.items import Hit, as_id, as_ids, number_of, read_hit
from xmodal._collection.learning import Learned, Suspect
from xmodal._collection.searching import best_items, space_of
from xmodal._collection.store import Connection, Store
from xmodal._collection.terms import Term, is_vector, read_terms
from xmodal._core.files import PathLike
from xmodal._core.params import check_int
from xmodal._core.pictures import list_pictures
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal.encoders import Encoder, read_captions


class Collection:
    """Photos with their captions and metadata, searched by words or by example.

    Any number of threads and processes may read it while one writes.

    Parameters
    ----------
    path : str or path
        A folder, which the first addition makes.
    encoder : str, path or xmodal.encoders.Encoder, optional
        A model's name on the hub, or its folder. By default the one that the collection was made
        with, or SigLIP for a new one. Any other is refused.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default only long work does, on a terminal.
    **running
        The `device`, `precision` and `batch_size` of an encoder that is not given as an object.

    Examples
    --------
    >>> import xmodal as xm
    >>> shapes = xm.Collection("shapes")
    >>> shapes.add_features(["flat", "tall"], [[3, 1], [1, 3]], metadata={"year": [2020, 2021]})
    >>> [hit.id for hit in shapes.search(image=[0, 1])]
    ['tall', 'flat']
    >>> shapes.search(image=[0, 1], where={"year": 2020})[0].metadata
    {'year': 2020}
    """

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

    @property
    def learned(self) -> Learned | None:
        """The report, without suspects, of the `learn` whose model is in use; or None."""
        with self._store.reading() as db:
            report = db.value("SELECT report FROM models WHERE number = ?", models.latest(db))
        return Learned(**json.loads(report)) if report else None

    @property
    def model(self) -> Any:
        """A copy of the learned model in use, with the views "image" and "text"; or None."""
        with self._store.reading() as db:
            number = models.latest(db)
            return None if number is None else models.read_model(db, number, self._work)

    def __len__(self) -> int:
        with self._store.reading() as db:
            return int(db.value("SELECT count(*) FROM items"))

    def __iter__(self) -> Iterator[str]:
        """The ids, in the order in which they were added."""
        with self._store.reading() as db:
            return iter([name for (name,) in db.execute("SELECT id FROM items ORDER BY number")])

    def __contains__(self, id: object) -> bool:
        with self._store.reading() as db:
            return bool(db.value("SELECT 1 FROM items WHERE id = ?", as_id(id)))

    def __getitem__(self, id: Any) -> Hit:
        with self._store.reading() as db:
            if not (number := db.value("SELECT number FROM items WHERE id = ?", as_id(id))):
                raise KeyError(id)
            return read_hit(db, number, None)

    def __repr__(self) -> str:
        return f"Collection({str(self.path)!r}, {len(self):,} items)"

    def add(self, folder: PathLike, captions: Any = None, **reading: Any) -> Added:
        """Follow a folder: encode its new and edited photos, rename the moved, drop the deleted.

        Work is saved batch by batch. A missing or empty folder is an error, and deletes nothing.

        Parameters
        ----------
        folder : str or path
            A photo's id is its path within it.
        captions : str, path or dict, optional
            What `xmodal.encoders.read_captions` reads, which also takes `**reading`. A photo that
            it does not mention keeps the captions and metadata that it has.

        Returns
        -------
        A report, with the counts `added`, `changed`, `renamed`, `removed`, `unchanged`,
        `photos_encoded` and `captions_encoded`, the dict `skipped` and the list `notes`.
        """
        if not (names := list_pictures(folder)):
            raise ValueError(f"There are no photos in {folder}, so nothing was changed.")
        said = read_captions(captions, folder, _photos=names, **reading)
        with self._store.reading() as db:
            _ = self._encoder_for(db).identity  # a wrong name or a missing extra makes no folder
        for message in said.notes:  # now, as encoding may take hours
            warnings.warn(message, stacklevel=2)
        with self._store.writing() as db:
            encoder, root = self._encoder_for(db), Path(folder).resolve()
            report = Indexing(db, root, said, encoder, self._work).run(names)
            self._encoder = encoder
            models.keep_embeddings(db, self._work)
        for message in report.notes[len(said.notes) :] + skip_notes(report.skipped):
            warnings.warn(message, stacklevel=2)
        return report

    def add_features(
        self,
        ids: Any,
        image: Any,
        text: Any = None,
        *,
        owner: Any = None,
        captions: Any = None,
        metadata: Any = None,
    ) -> None:
        """Add or replace items from your own features, in a collection that has no encoder.

        Parameters
        ----------
        ids : list
            One for each row of `image`. They are kept as strings.
        image, text : matrices
            The features of the items that are searched, and of the texts that describe them.
        owner : array of int, optional
            For each row of `text`, its row of `image`. By default they go one to one.
        captions : list of str, optional
            The words behind each row of `text`.
        metadata : data frame, dict of columns or list of dicts, optional
        """
        with self._store.writing() as db:
            if self._encoder is not None or db.setting("encoder"):
                raise ValueError(f"{self.path} has an encoder, so it takes photos, not features.")
            features.put_features(db, as_ids(ids), image, text, owner, metadata, captions)
            models.keep_embeddings(db, self._work)

    def remove(self, ids: Any) -> None:
        """Forget items. Their files stay, so adding their folder again brings them back."""
        self._require()
        with self._store.writing() as db, db.change():
            db.delete([number_of(db, name) for name in as_ids(ids)])
            db.drop_unused_vectors()

    def search(
        self,
        text: Any = None,
        image: Any = None,
        k: int = 10,
        where: Where | None = None,
        *,
        item: Any = None,
        learned: bool = True,
    ) -> list[Hit]:
        """The k best items, best first, each with `id`, `score`, `metadata`, `captions`, `path`.

        `text`, `image` and `item` may be combined. Each is one term, a dict from term to weight, or
        a list of terms and (term, weight) pairs. A negative weight means "less like this".

        Parameters
        ----------
        text : str or vector
        image : path, bytes, Pillow image, array of pixels, or vector
        k : int
        where : dict, optional
            From column to value, or to a list of values. It applies before the top k.
        item : str
            The id of a stored item, which is left out of the results.
        learned : bool
            Use the learned model, if there is one. Photos alone are always compared without it.
        """
        check_int("k", k)
        terms = read_terms(text=text, image=image, item=item)
        self._require()
        terms = [t if t.kind == "item" else t._replace(value=self._encoded(t)) for t in terms]
        with self._view() as (db, gallery):
            return best_items(db, gallery, terms, k, gallery.matching(db, where), learned)

    def learn(
        self, model: Any = None, *, where: Where | None = None, test: Where | None = None
    ) -> Learned:
        """Adapt search to the captions, if that finds held-out photos better. Nothing is encoded.

        Parameters
        ----------
        model : model, optional
            A copy is fitted on the views "image" and "text". By default `Contrastive`, paced.
        where : dict, optional
            Learn only from the photos that pass this filter.
        test : dict, optional
            Hold out the photos that pass this one. By default a fifth of the photos, 1,000 at
            most; or, with no `where`, those whose column "split" says "test", if some do.

        Returns
        -------
        A report, with `before`, `after`, `candidate` and `untrained` (mR, as fractions), `kept`,
        `n_train`, `n_held_out`, `held_out` and `suspects`.
        """
        self._require()
        with self._store.writing() as db:
            gallery = Gallery(None, self._work)
            gallery.catch_up(db)
            report = learning.learn(db, gallery, model, where, test)
            models.keep_embeddings(db, self._work)
            if models.latest(db) or db.shared_space():
                report.suspects = self.suspects()
        return report

    def undo(self) -> None:
        """Go back to the model before the last one that `learn` kept, or to none."""
        self._require()
        with self._store.writing() as db:
            if models.latest(db) is None:
                raise ValueError(f"{self.path} has learned nothing, so there is nothing to undo.")
            models.pop(db)
            models.keep_embeddings(db, self._work)

    def suspects(self) -> list[Suspect]:
        """The captions that look wrong, worst first, each with `id`, `caption` and `beaten_by`.

        That is the share of photos that fit the caption better than its own does: over a fifth.
        """
        self._require()
        with self._store.reading() as db:
            model = Gallery(None, self._work).model(db, space_of(db, True))
            return learning.find_suspects(db, model, self._work)

    def export(self, path: PathLike) -> None:
        """Write ids, folders, captions, metadata and vectors to a Parquet file."""
        self._require()
        if Path(path).resolve().name.startswith(self._store.file.name):
            raise ValueError(f"{path} is the name of a collection's own file. Choose another.")
        with self._store.reading() as db:
            features.export(db, path, self._work)

    def _browse(self, k: int, where: Where | None = None) -> list[Hit]:
        """The first k items that pass a filter, with no query."""
        with self._view() as (db, gallery):
            numbers = gallery.numbers[gallery.matching(db, where)][:k]
            return [read_hit(db, number, None) for number in numbers.tolist()]

    def _choices(self, most: int) -> dict[str, dict[str, int]]:
        """For each column of at most so many values, how many items have each value."""
        with self._view() as (db, gallery):
            return {
                name: {value: len(values[value]) for value in sorted(values)}
                for name, values in gallery.columns(db).items()
                if len(values) <= most
            }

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
