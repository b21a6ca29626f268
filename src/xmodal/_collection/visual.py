"""Ranking photos by their vectors."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from xmodal._collection.connection import Connection
from xmodal._collection.gallery import BLOCK, Gallery, read_rows
from xmodal._collection.models import Space
from xmodal._collection.terms import Term, summed

#: Words and photos in one query are balanced on about this many items.
SAMPLE = 256
#: Up to this many items are scored straight from the file, with no index.
FEW = 64
#: The recall of an approximate index. It is built for words, so photos are searched exactly.
TARGET_RECALL = 0.98


class Visual:
    """The gallery in one space, for the length of one search. Items are known by their places."""

    def __init__(self, db: Connection, gallery: Gallery, space: Space) -> None:
        self.db, self.gallery, self.space = db, gallery, space
        self._indexed, gallery.wants_index = gallery.wants_index, True
        self._by_words = False
        #: The last query that was scored, and its scores so far.
        self._scored, self._scores = np.zeros(0), np.zeros(0)

    def query(self, terms: Sequence[Term], vectors: Sequence[np.ndarray]) -> np.ndarray:
        """The weighted sum of the terms, whose vectors are the encoder's."""
        present, space, rows = self.gallery.present, self.space, []
        width = read_rows(self.db, self.gallery.numbers[[present.argmax()]]).shape[1]
        for term, vector in zip(terms, vectors, strict=True):
            is_text = term.kind == "text"
            rows.append(space.embed(vector[None], "text") if is_text else vector[None])
            if rows[-1].shape[1] != width and not (is_text and space.number is not None):
                raise ValueError(
                    f"The {'text' if is_text else 'image'} vector has {len(vector)} values, but "
                    f"photos have {width}."
                )
            rows[-1] = rows[-1] if is_text else space.example(rows[-1])
        self._by_words = all(term.kind == "text" for term in terms)
        sample = None
        if len({term.kind == "text" for term in terms}) > 1:
            places = np.flatnonzero(present)
            sample = self._scaled(self.rows(places[:: len(places) // SAMPLE + 1]))
        return summed(terms, self._scaled(np.vstack(rows)), sample)

    def rows(self, places: np.ndarray) -> np.ndarray:
        return read_rows(self.db, self.gallery.numbers[places], self.space)

    def scores(self, query: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Scores that are the same to the last bit, whichever way the items were found."""
        if query is not self._scored:
            self._scored, self._scores = query, np.full(len(self.gallery.present), np.nan)
        scaled, new = (
            self._scaled(query[None].astype(float)),
            places[np.isnan(self._scores[places])],
        )
        for start in range(0, len(new), BLOCK):
            rows = self._scaled(self.rows(block := new[start : start + BLOCK]).astype(float))
            self._scores[block] = (rows * scaled).sum(axis=1)
        return self._scores[places]

    def best(self, query: np.ndarray, k: int, among: np.ndarray) -> np.ndarray:
        """The k best of the places that `among` marks, best first."""
        if np.count_nonzero(among) <= max(k, FEW):
            places = np.flatnonzero(among)
        elif self._indexed:
            index, places = self.gallery.index(self.db, self.space)
            among = among if len(places) == len(among) else among.take(places)
            index.target_recall = TARGET_RECALL if self._by_words else 1
            places = index.search(query, k, among=None if among.all() else among)[1][0]
        else:
            places, rows = np.flatnonzero(among), self._all_rows
            scores = np.einsum("ij,j->i", rows, query.astype(np.float32))[places]
            places = places[np.argsort(-scores, kind="stable")[:k]]
        return places[np.lexsort((places, -self.scores(query, places)))[:k]]

    @cached_property
    def _all_rows(self) -> np.ndarray:
        """A row for each place, for a search that has no index."""
        present = np.flatnonzero(self.gallery.present)
        rows = np.zeros((len(self.gallery.present), self.rows(present[:1]).shape[1]), np.float32)
        for start in range(0, len(present), BLOCK):
            block = present[start : start + BLOCK]
            rows[block] = self._scaled(self.rows(block))
        return rows

    def _scaled(self, rows: np.ndarray) -> np.ndarray:
        """Rows whose dot products are the scores. A zero vector has cosine 0."""
        if self.space.metric != "cosine":
            return rows
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=float))[:, None]
        return rows / np.where(lengths > 0, lengths, 1).astype(rows.dtype)
