"""From a query's terms and their vectors to the best items."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xmodal._collection import feedback, models
from xmodal._collection.connection import Connection
from xmodal._collection.filters import sorted_places
from xmodal._collection.fusion import Fusion, Ranked
from xmodal._collection.gallery import Gallery, read_rows
from xmodal._collection.items import Hit, as_hit, as_id, number_of
from xmodal._collection.keywords import Fit, Keywords, matched
from xmodal._collection.terms import Term
from xmodal._collection.visual import Visual

MODES = ("both", "visual", "keywords")


@dataclass
class Search:
    """One search for the k best of the places that `among` marks."""

    db: Connection
    gallery: Gallery
    k: int
    among: np.ndarray
    sort: str | None

    def listing(self) -> list[Hit]:
        places = self._sorted(np.flatnonzero(self.among))[: self.k]
        return [self._hit(Ranked(place), None) for place in places.tolist()]

    def by_keywords(self, text: str) -> list[Hit]:
        """The closest fits first, and among those by BM25."""
        keywords, free, found = Keywords(self.db, text), self.among.copy(), list[Ranked]()
        for matches in keywords.matches(loosely=True):
            places = self.gallery.places(matches.numbers)
            if len(places := places[free[places]]) > 1 and matches.fit is not Fit.WHOLE:
                ranked = self.gallery.places(keywords.by_relevance(matches))
                places = ranked[np.isin(ranked, places)]
            free[places] = False
            found += [Ranked(place, tuple(matches.phrases)) for place in places[: self.k].tolist()]
            if len(found) >= self.k:
                break
        return self._hits(found[: self.k], [None] * len(found[: self.k]))

    def by_pictures(
        self, terms: Sequence[Term], vectors: Sequence[np.ndarray | None], learned: bool, text: str
    ) -> list[Hit]:
        """Rank by the terms' vectors, fused with the matches of `text` unless that is empty."""
        db, gallery, among = self.db, self.gallery, self.among
        rows = [
            self._stored(term) if vector is None else vector
            for term, vector in zip(terms, vectors, strict=True)
        ]
        if not among.any():
            return []
        learned = learned and any(term.kind == "text" for term in terms)
        visual = Visual(db, gallery, models.space(db, gallery.work, learned))
        query, right, wrong = visual.query(terms, rows), [], []
        if learned:

            def top(query: np.ndarray, k: int) -> np.ndarray:
                return visual.rows(visual.best(query, k, gallery.present))

            query, right, wrong = feedback.refine(db, visual.space, query, terms, top)

        def best(marks: np.ndarray) -> list[Ranked]:
            return list(map(Ranked, visual.best(query, self.k, marks).tolist()))

        first, last = self._marks(right) & among, self._marks(wrong) & among
        if (rest := among & ~first & ~last).any() and text:
            fusion = Fusion(visual, query, Keywords(db, text), exact_only=len(terms) > 1)
            middle = fusion.best(self.k, rest)
        else:
            middle = best(rest)
        found = (best(first) + middle + best(last))[: self.k]
        scores = visual.scores(query, np.array([each.place for each in found], np.int64))
        return self._hits(found, scores.tolist(), first)

    def _stored(self, term: Term) -> np.ndarray:
        """The vector of an item that is a term, and so no result."""
        number = np.array([number_of(self.db, as_id(term.value))])
        self.among[self.gallery.places(number)] = False
        return read_rows(self.db, number)[0]

    def _marks(self, numbers: Sequence[int]) -> np.ndarray:
        marks = np.zeros_like(self.among)
        marks[self.gallery.places(np.array(numbers, np.int64))] = True
        return marks

    def _sorted(self, places: np.ndarray) -> np.ndarray:
        if self.sort is None:
            return places
        return sorted_places(self.db, self.gallery, places, self.sort)

    def _hits(
        self, found: list[Ranked], scores: Sequence[float | None], right: np.ndarray | None = None
    ) -> list[Hit]:
        hits = {
            each.place: self._hit(each, score) for each, score in zip(found, scores, strict=True)
        }
        for place in (place for place in hits if right is not None and right[place]):
            hits[place].matched["verdict"] = "right"
        return [hits[place] for place in self._sorted(np.array(list(hits), np.int64)).tolist()]

    def _hit(self, ranked: Ranked, score: float | None) -> Hit:
        record = self.db.record(int(self.gallery.numbers[ranked.place]))
        return as_hit(record, score, matched(record, ranked.phrases) if ranked.phrases else {})
