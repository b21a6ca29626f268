"""The methods by which a collection learns, takes verdicts, and suggests words for a photo."""

import os
from contextlib import suppress
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np

from xmodal._collection import feedback, models, phrases, suggestions
from xmodal._collection.base import BaseCollection
from xmodal._collection.connection import Connection
from xmodal._collection.filters import Where
from xmodal._collection.gallery import read_rows
from xmodal._collection.items import as_id, as_ids, find_number, number_of
from xmodal._collection.learned import Learned, Suspect
from xmodal._collection.suggestions import Suggestion
from xmodal._collection.terms import read_terms
from xmodal._core.contract import Estimator
from xmodal._core.params import check_int


class Learner(BaseCollection):
    """The part of `Collection` that learns, and reports on what it has learned."""

    #: The state for which `_tags` was last called, and what it returned.
    _last_tags: tuple[tuple[Any, ...], tuple[list[str], np.ndarray]] | None = None

    @property
    def learned(self) -> Learned | None:
        """The report on the model that search uses, without its suspects. None if there is none."""
        with self._store.reading() as db:
            number = models.in_use(db)
            return None if number is None else Learned.from_record(models.record_of(db, number))

    @property
    def model(self) -> Estimator | None:
        """A copy of the last model that was stored, with the views "image" and "text"; or None.

        Search uses it, unless xmodal 0.2 stored it and it has not passed the checks of `learn`.
        Search may also apply pseudo-relevance feedback: it runs twice, and moves the query towards
        the first results. That is no part of the model, nor of an export.
        """
        with self._store.reading() as db:
            number = models.latest(db)
            return None if number is None else models.read_model(db, number, self._work)

    def learn(
        self,
        model: Estimator | None = None,
        *,
        labels: str | None = None,
        separator: str | None = None,
        where: Where | None = None,
        test: Where | None = None,
    ) -> Learned:
        """Adapt search to the captions and labels, if that helps and nothing gets clearly worse.

        No photo or caption is encoded again: only the labels, and some short queries.

        Parameters
        ----------
        model : model, optional
            A copy is fitted on the views "image" and "text", and on the labels. Where words find
            photos already, it goes inside an `Adapter`. It must be one of xmodal's models, since a
            collection's file holds no code, and not a binary one. The default is kernel ridge
            regression. With labels, validation may choose `SemanticMatching` or `MDLL` instead.
        labels : str, optional
            A column of classes or tags, to learn from as well as any captions. It may have 5,000
            labels, and "dense_residential" is read as "dense residential". "tags" or "keywords"
            also names such a column if `add` took it for the captions.
        separator : str, optional
            What stands between the tags of one value; "" keeps values whole. By default a comma,
            semicolon or bar, or else a space if whole values are too rare to be classes.
        where : dict, optional
            Learn only from the photos that pass this filter. A test split is never learned from
            unless the filter names it.
        test : dict, optional
            Hold out the photos that pass this one. By default those whose column "split" says
            "test", or else a fifth of the photos. Photos that the model in use never saw are taken
            first, and copies of a photo stay on one side. At most 1,000 are scored.

        Returns
        -------
        Learned
            A report, which can be printed.

        Notes
        -----
        The model is kept if a check on the held-out photos or the verdicts is better, and no check
        is worse. Better means a gain of 1.5 standard errors, or up to 2.5 on few queries; for
        labels, 0.02 and one standard error is enough. Worse means a loss of 0.005 and one standard
        error, or of 0.02 on 20 queries or more. For captions of subjects that were left out, only a
        loss of 0.02 counts. The model that was checked is the one used: it is not fitted again.

        Three trial fits, or one for a given `model`, choose the `Adapter`'s settings. Each leaves
        out a third of the words, and a third of the subjects, which are clusters of similar photos.
        The checks on what was left out come from these fits, and compare with no learning. The
        other checks compare with the search in use, and choose nothing.

        With separate encoders for photos and words, or features that share no space, there is no
        score to adapt. The default model is then `Contrastive`, and "before" is chance. With no
        encoder there are no short queries, and a label's vector is the mean of its items' texts.
        """
        from xmodal._collection.learning.run import Arguments, learn

        self._require()
        request = Arguments(model, labels, separator, where, test)
        with self._store.writing() as db:
            report = learn(db, request, partial(self._encoder_for, db), self._work)
            models.keep_embeddings(db, self._work)
            if models.in_use(db) or db.shared_space():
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

        `beaten_by` is the share of photos that fit the caption better than its own does. A caption
        is listed if it is more likely wrong than true, given how well all the captions fit. So
        none is listed where captions say little about how photos look.
        """
        from xmodal._collection.suspects import find_suspects

        self._require()
        with self._store.reading() as db:
            return find_suspects(db, self._work)

    def judge(self, query: Any, right: Any = (), wrong: Any = (), *, forget: Any = ()) -> None:
        """Store verdicts on a query's results. That query improves at once.

        The right photos then come first and the wrong ones last, and the others move with the
        photos that they resemble, by Rocchio's rule. This also holds when the query has filters
        or negative terms. `learn` checks its models against all verdicts.

        Parameters
        ----------
        query : str or vector
            Case and spacing do not matter.
        right, wrong : lists of ids
            A verdict replaces an earlier one on the same photo.
        forget : list of ids
            The photos whose verdicts are withdrawn.
        """
        key = feedback.query_key(query)
        self._require()
        with self._store.writing() as db, db.change():
            self._check_query(db, key)
            verdicts: dict[int, bool | None] = {}
            for ids, verdict in ((right, True), (wrong, False), (forget, None)):
                for name in as_ids(() if ids is None else ids):
                    if verdicts.setdefault(number_of(db, name), verdict) is not verdict:
                        raise ValueError(f"{name!r} has two different verdicts: give it one.")
            for number, verdict in verdicts.items():
                db.execute("DELETE FROM verdicts WHERE query = ? AND item = ?", (key, number))
                if verdict is not None:
                    db.execute("INSERT INTO verdicts VALUES (?, ?, ?)", (key, number, verdict))

    def verdicts(self, query: Any) -> dict[str, bool]:
        """The verdicts on a query, as a dict from a photo's id to True if it is right."""
        key = feedback.query_key(query)
        with self._store.reading() as db:
            return {db.record(n).id: right for n, right in feedback.verdicts_on(db, key).items()}

    def suggest(
        self, photo: Any, column: str | None = None, k: int = 5, *, save: bool = True
    ) -> list[Suggestion]:
        """The k stored captions or tags that fit a photo best, each with `text` and `score`.

        The score says how much better the text fits this photo than it fits the average one. A
        call for captions reads all of them.

        Parameters
        ----------
        photo : id, path, bytes, Pillow image, array of pixels, or vector
            A string is an id if an item has it, and otherwise a path.
        column : str, optional
            Suggest the values of this column, read as `learn` reads labels, and not captions.
        k : int
        save : bool
            Store the values' vectors, if the collection can be written. Otherwise only this object
            keeps them.
        """
        check_int("k", k)
        self._require()
        vector = self._photo_vector(photo)
        with self._store.reading() as db:
            space, identity = models.space(db, self._work), db.setting("encoder")
            unsaved = self._unsaved_phrases.setdefault(str(identity), {})
            if column is None:
                texts, vectors = suggestions.stored_captions(db, space, vector, k)
            else:
                texts, vectors = self._tags(db, column, unsaved)
            found = suggestions.best_texts(db, space, vector, texts, vectors, k)
        if save and unsaved:
            with suppress(OSError), self._store.writing() as db:  # they are only a cache
                if db.setting("encoder") == identity:
                    phrases.keep_phrases(db, self._unsaved_phrases.pop(str(identity), {}))
        return found

    @cached_property
    def _unsaved_phrases(self) -> dict[str, dict[str, np.ndarray]]:
        """Vectors of tags that are not stored yet, by encoder and text."""
        return {}

    def _tags(
        self, db: Connection, column: str, unsaved: dict[str, np.ndarray]
    ) -> tuple[list[str], np.ndarray]:
        """A column's tags and their vectors. Values are split as they were for the last model."""
        record = models.record_of(db, number) if (number := models.latest(db)) else {}
        separator = record.get("separator") if record.get("labels") == column else None
        turn = db.value("SELECT max(turn) FROM changes")
        state = column, separator, turn, db.setting("edition"), db.setting("encoder")
        if (last := self._last_tags) is not None and last[0] == state:
            return last[1]
        tags = phrases.read_tags(db, column, separator)
        names = sorted({tag for its in tags.values() for tag in its})
        if db.setting("image_width"):
            vectors = phrases.mean_vectors(db, names, tags)
        else:
            typed, encoder = map(phrases.as_query, names), partial(self._encoder_for, db)
            vectors = phrases.encode_phrases(db, typed, encoder, self._work, unsaved)
        self._last_tags = state, (names, vectors)
        return names, vectors

    def _photo_vector(self, photo: Any) -> np.ndarray:
        """The encoder's vector of a stored item, or of a new photo."""
        with self._store.reading() as db:
            if isinstance(photo, str | os.PathLike | Integral):
                name = as_id(photo)
                if isinstance(photo, Integral) or find_number(db, name) or not os.path.exists(name):
                    return read_rows(db, np.array([number_of(db, name)]))[0]
            if not (first := db.value("SELECT min(number) FROM items")):
                raise ValueError(f"{self.path} is empty, so it has nothing to suggest.")
            width = read_rows(db, np.array([first])).shape[1]
        if len(terms := read_terms(image=photo)) != 1:
            raise ValueError("Suggestions are for one photo: give its id, its file or its picture.")
        if len(vector := self._encoded(terms[0])) != width:
            raise ValueError(f"The image vector has {len(vector)} values, but photos have {width}.")
        return vector.astype(np.float32)

    def _check_query(self, db: Connection, key: str | bytes) -> None:
        """Refuse a query that no search of this collection could have."""
        width = db.setting("text_width") or db.setting("image_width")
        if isinstance(key, str) and width:
            raise ValueError(f"{self.path} holds your own features, so its queries are vectors.")
        if isinstance(key, bytes) and not width:
            raise ValueError(f"{self.path} has an encoder, so verdicts are on a query's words.")
        if isinstance(key, bytes):
            vector = np.frombuffer(key, "<f4")
            if len(vector) != width or not np.isfinite(vector).all():
                raise ValueError(f"A query here is {width} finite numbers, not {vector!r:.60}.")
