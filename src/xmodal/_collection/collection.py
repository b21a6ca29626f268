"""Photos, captions and their vectors, kept on disk and searched."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xmodal._captions.captions import skip_notes
from xmodal._collection import features, models
from xmodal._collection.gallery import Where
from xmodal._collection.indexing import Added, Indexing
from xmodal._collection.items import Hit, as_id, as_ids, number_of, read_hit
from xmodal._collection.learner import Learner
from xmodal._collection.searching import best_items
from xmodal._collection.terms import read_terms
from xmodal._core.files import PathLike
from xmodal._core.params import check_int
from xmodal._core.pictures import list_pictures
from xmodal.encoders import read_captions


class Collection(Learner):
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
