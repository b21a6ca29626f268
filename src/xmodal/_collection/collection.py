"""Photos, captions and their vectors, kept on disk and searched."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xmodal._collection import descriptions, filters, models
from xmodal._collection.columns import Column
from xmodal._collection.connection import Connection
from xmodal._collection.filters import Where
from xmodal._collection.items import Hit, as_id, as_ids, find_number, number_of, read_hit
from xmodal._collection.keywords import unquoted
from xmodal._collection.learner import Learner
from xmodal._collection.report import Added
from xmodal._collection.searching import MODES, Search
from xmodal._collection.terms import Term, read_terms
from xmodal._core.params import check_choice, check_int
from xmodal.encoders import EncoderLike
from xmodal.encoders._protocol import as_encoder, identity_of

if TYPE_CHECKING:
    from xmodal._collection.duplicates import Duplicates
    from xmodal._collection.info import Info

# Methods import the modules that only they need, so that a first search starts quickly.

PathLike = str | os.PathLike[str]

#: The number of results of a query, unless more or fewer are asked for.
DEFAULT_K = 10


class Collection(Learner):
    """Photos with their captions and metadata, searched by words or by example.

    `len` counts the items, iterating gives their ids, and ``collection[id]`` gives one item. Any
    number of threads and processes may read it while one writes, and they see each batch as it is
    saved.

    Parameters
    ----------
    path : str or path
        A folder, which the first addition makes.
    encoder : str, path or object, optional
        A model's name on the hub, its folder, or an object with `name`, `shared_space`,
        `encode_images(paths)` and `encode_texts(texts)`. By default the one that the collection was
        made with, or SigLIP 2 for a new one. Any other is refused.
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
            return iter(db.ids())

    def __contains__(self, id: object) -> bool:
        with self._store.reading() as db:
            return bool(find_number(db, as_id(id)))

    def __getitem__(self, id: Any) -> Hit:
        with self._store.reading() as db:
            if not (number := find_number(db, as_id(id))):
                raise KeyError(id)
            return read_hit(db, number, None)

    def __repr__(self) -> str:
        return f"Collection({str(self.path)!r}, {len(self):,} items)"

    def add(
        self,
        folder: PathLike,
        captions: Any = None,
        *,
        prune: bool = False,
        exclude: str | Iterable[str] = (),
        include: str | Iterable[str] = (),
        location: bool | None = None,
        **reading: Any,
    ) -> Added:
        """Add a folder's photos, or bring them up to date after edits, renames and deletions.

        Work is saved batch by batch. A missing or empty folder is an error, and deletes nothing.

        Parameters
        ----------
        folder : str or path
            A photo's id is its path within it.
        captions : str, path or dict, optional
            What `xmodal.encoders.read_captions` reads, which also takes `**reading`. It changes
            only the captions and metadata that it supplied itself. A dict replaces what earlier
            dicts gave a photo, so ``{"a.jpg": []}`` takes that away.
        prune : bool
            Also drop the items of subfolders that are gone, empty or unreadable.
        exclude : str or list of str
            Patterns of files and subfolders to leave out, now and in later runs. A pattern matches
            a file's name, a subfolder or a path, in any case.
        include : str or list of str
            Patterns that were excluded, or that match removed photos, to take in again.
        location : bool, optional
            True stores the columns `latitude` and `longitude`, now and in later runs, and False
            takes them out. A new collection does not store them.

        Returns
        -------
        Added
            A report that counts every change.
        """
        from xmodal._captions.captions import Captions, read_captions
        from xmodal._collection.indexing import Indexing, Request, as_pattern, list_photos, root_of

        def read(present: list[str], gone: set[str]) -> Captions:
            return read_captions(captions, folder, _photos=present, _gone=gone, **reading)

        with self._store.reading() as db:
            encoder, root = self._encoder_for(db), root_of(db, folder)
        patterns = [[as_pattern(each, root) for each in as_ids(its)] for its in (exclude, include)]
        request = Request(root, read, prune, patterns[0], patterns[1], location)
        if not self._store.exists():  # a mistake makes no folder
            read(list_photos(root, request.exclude).pictures, set())
            identity_of(encoder)
        with self._store.writing() as db:
            encoder = self._encoder_for(db)
            report = Indexing(db, request, encoder, self._work).run()
            self._named = db.setting("encoder"), encoder
            models.keep_embeddings(db, self._work)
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

        An item that is replaced keeps its texts if `text` is not given, and the columns that
        `metadata` does not have. A missing value empties its cell. In such a collection, queries
        are vectors, and words search only the stored text.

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
        from xmodal._collection.features import put_features

        with self._store.writing() as db:
            if self._encoder is not None or db.setting("encoder"):
                raise ValueError(f"{self.path} has an encoder, so it takes photos, not features.")
            keys = put_features(db, as_ids(ids), image, text, owner, metadata, captions)
            models.keep_embeddings(db, self._work, keys)

    def remove(self, ids: Any) -> None:
        """Delete items, with their captions.

        Their files stay, and `add` leaves them out even if they are renamed. For a photo that is
        already deleted, this erases the captions that were kept for its return.
        """
        self._require()
        with self._store.writing() as db, db.change():
            for name in dict.fromkeys(as_ids(ids)):
                if find_number(db, name) or not descriptions.erase(db, name):
                    descriptions.retire(db, number_of(db, name), removed=True)

    def forget(self, source: PathLike) -> Added:
        """Remove the captions and metadata that one source supplied. `info` lists the sources."""
        self._require()
        with self._store.writing() as db, db.change():
            descriptions.forget(db, os.fspath(source), report := Added())
        return report

    def reencode(self, encoder: PathLike | EncoderLike) -> Added:
        """Change the encoder. Captions, metadata and verdicts stay, but learned models go.

        Every photo and caption is encoded again, so all the photos must be within reach. Search
        uses the old vectors meanwhile, and a run that was cut short goes on where it stopped.
        """
        from xmodal._collection.reencoding import reencode

        self._require()
        new = as_encoder(encoder, **self._options)
        with self._store.writing() as db:
            if db.setting("image_width"):
                raise ValueError(
                    f"{self.path} holds your own features: it has no photos to encode."
                )
            report, self._encoder = reencode(db, new, self._work), new
        return report

    def search(
        self,
        text: Any = None,
        image: Any = None,
        k: int | None = None,
        where: Where | None = None,
        *,
        item: Any = None,
        learned: bool = True,
        mode: str = "both",
        sort: str | None = None,
    ) -> list[Hit]:
        """Find items by words, by photos or by stored items, the best first.

        `text`, `image` and `item` may be combined. Each is one term, a dict from term to weight, or
        a list of terms and (term, weight) pairs. A negative weight means "less like this". With no
        terms, `where` or `sort` alone lists the items.

        A query has up to 64 terms. Where words and photos are mixed, each term is scaled so that
        its scores spread equally over the collection. Otherwise a photo would drown the words.

        Parameters
        ----------
        text : str or vector
        image : path, bytes, Pillow image, array of pixels, or vector
        k : int, optional
            By default 10 results of a query, or the whole of a list.
        where : dict, optional
            From column to a value, a list of them, or a dict such as ``{">=": 2020, "!=": 2022}``.
            It applies before the top k.
        item : str
            The id of a stored item, which is left out of the results.
        learned : bool
            Use the learned model and verdicts. Photos alone are always compared without them.
        mode : {"both", "visual", "keywords"}
            Whether words are compared with the pictures; looked up in captions, metadata and file
            names; or both.
        sort : str, optional
            A column, or "-column" for high to low. It orders a list, or the top k of a query.

        Returns
        -------
        list of Hit
        """
        check_choice("mode", mode, MODES)
        count = DEFAULT_K if k is None else check_int("k", k)
        terms = read_terms(text=text, image=image, item=item)
        if not terms and where is None and sort is None:
            raise ValueError("There is nothing to search for: give words, a photo or a filter.")
        self._require()
        typed = [term.value for term in terms if term.is_words and term.weight > 0]
        only_words, words = len(typed) == len(terms), " ".join(typed) if mode != "visual" else ""
        if mode == "keywords" and not only_words:
            raise ValueError("A search by keywords takes only words, with positive weights.")
        if not terms:
            with self._searching(k, where, sort) as search:
                return search.listing()
        with self._store.reading() as db:
            encoder, can_look = db.setting("encoder"), _words_meet_pictures(db, learned)
        if mode == "keywords" or (only_words and words and not can_look):
            with self._searching(count, where, sort) as search:
                hits = search.by_keywords(words)
            if hits or mode == "keywords":  # or else go on, to say why pictures are no help
                return hits
        vectors = list(map(self._vector, terms))  # before the lock, so that others can search
        with self._searching(count, where, sort) as search:
            if search.db.setting("encoder") != encoder:
                vectors = list(map(self._vector, terms))
            return search.by_pictures(terms, vectors, learned, words)

    @contextmanager
    def _searching(self, k: int | None, where: Where | None, sort: str | None) -> Iterator[Search]:
        with self._view() as (db, gallery):
            among = filters.matching(db, gallery, where)
            yield Search(db, gallery, k or len(among), among, sort)

    def _vector(self, term: Term) -> np.ndarray | None:
        if term.is_words:
            return self._encoded(term._replace(value=unquoted(term.value)))
        return None if term.kind == "item" else self._encoded(term)

    def encode(self, image: Any) -> np.ndarray:
        """The vector of a photo, to pass as `image` to any number of searches."""
        (term,) = read_terms(image=[image])
        return self._encoded(term)

    def count(self, where: Where | None = None) -> int:
        """How many items pass a filter."""
        with self._view() as (db, gallery):
            return int(np.count_nonzero(filters.matching(db, gallery, where)))

    def columns(self, most: int = 20) -> dict[str, Column]:
        """Summarise each column of metadata.

        A summary has the column's `type`, `n_items`, `n_values`, its range from `low` to `high`,
        and its commonest `values`, of which there are no more than `most`.
        """
        with self._view() as (db, gallery):
            return gallery.columns(db).summaries(most)

    def prepare(self) -> None:
        """Load the encoder, the index and the columns now, so that no search waits for them.

        Otherwise a program's first search reads the vectors once, and its second builds the index.
        """
        self.columns()
        if encoder := self.encoder:
            encoder.encode_texts(["a photo"])
        with self._view() as (db, gallery):
            gallery.prepare(db, models.space(db, self._work))

    def duplicates(self) -> "list[Duplicates]":
        """The groups of copies of one photo: exact ones, and resized or recompressed ones.

        Each group is a list of ids, the largest picture first, whose `exact` says whether all the
        files are equal. This reads every photo and compares pixels. So another shot of the same
        scene is not a copy, and nor is a cropped, mirrored or recoloured one. In a collection of
        your own features, only equal rows are found.
        """
        from xmodal._collection.duplicates import find_duplicates

        self._require()
        with self._store.reading() as db:
            rows = db.execute("SELECT id, folder, key FROM items ORDER BY number").fetchall()
        return find_duplicates(rows, self._work)

    def info(self) -> "Info":
        """Report the collection's folders, sources and columns, and what is missing or left out.

        The whole file is checked, and damage is a ValueError.
        """
        from xmodal._collection.info import check, summarise

        self._require()
        with self._store.reading() as db:
            check(db, self._work)
        columns = self.columns(5)
        with self._store.reading() as db:
            return summarise(db, columns)

    def export(self, path: PathLike) -> None:
        """Write the items and their vectors to a Parquet file.

        Its columns are `id`, `folder`, `captions`, `metadata` (as JSON), `vector` and, after
        learning, `learned`. The file's own metadata, under "xmodal", names the encoder and the
        metric of `learned`. Queries for that column must pass through the same model:
        ``collection.model.transform(vectors, view="text")``.
        """
        from xmodal._collection.features import export

        self._require()
        if Path(path).resolve().name.casefold().startswith(self._store.file.name):
            raise ValueError(f"{path} is the name of a collection's own file. Choose another.")
        with self._store.reading() as db:
            export(db, path, self._work)


def _words_meet_pictures(db: Connection, learned: bool) -> bool:
    """Whether there is an encoder for words, and a space that they share with photos."""
    has_space = db.shared_space() or (learned and models.in_use(db) is not None)
    return has_space and not db.setting("image_width")
