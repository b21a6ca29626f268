"""From a query's terms and their vectors to the best items."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xmodal._collection import feedback, models
from xmodal._collection.connection import Connection
from xmodal._collection.filters import sorted_places
from xmodal._collection.fusion import Fusion
from xmodal._collection.gallery import Gallery, read_rows
from xmodal._collection.items import Hit, as_hit, as_id, number_of
from xmodal._collection.keywords import Fit, Keywords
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
        return [self._hit(place, None, None) for place in places.tolist()]

    def by_keywords(self, text: str) -> list[Hit]:
        """Rank by keywords: the closest kind of match first, and then by BM25."""
        keywords, free, found = Keywords(self.db, text), self.among.copy(), list[int]()
        for matches in keywords.matches(loosely=True):
            places = self.gallery.places(matches.numbers)
            if len(places := places[free[places]]) > 1 and matches.fit is not Fit.WHOLE:
                ranked = self.gallery.places(keywords.by_relevance(matches))
                places = ranked[np.isin(ranked, places)]
            free[places] = False
            found += places[: self.k - len(found)].tolist()
            if len(found) == self.k:
                break
        places = self._sorted(np.array(found, np.int64))
        return [self._hit(place, None, keywords) for place in places.tolist()]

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
        query, right, wrong = visual.query(terms, rows), list[int](), list[int]()
        if learned:

            def top(query: np.ndarray, k: int) -> np.ndarray:
                return visual.rows(visual.best(query, k, gallery.present))

            query, right, wrong = feedback.refine(db, visual.space, query, terms, top)

        keywords = Keywords(db, text) if text else None
        first, last = self._marks(right) & among, self._marks(wrong) & among
        found = visual.best(query, self.k, first).tolist()
        if (rest := among & ~first & ~last).any() and keywords:
            found += Fusion(visual, query, keywords, exact_only=len(terms) > 1).best(self.k, rest)
        else:
            found += visual.best(query, self.k, rest).tolist()
        found += visual.best(query, self.k, last).tolist()
        places, hits = self._sorted(np.array(found[: self.k], np.int64)), []
        for place, score in zip(places, visual.scores(query, places).tolist(), strict=True):
            hits.append(hit := self._hit(place, score, keywords))
            hit.matched.update({"verdict": "right"} if first[place] else {})
        return hits

    def _stored(self, term: Term) -> np.ndarray:
        """The vector of a stored item that is used as a query. It is left out of the results."""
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

    def _hit(self, place: int, score: float | None, keywords: Keywords | None) -> Hit:
        record = self.db.record(int(self.gallery.numbers[place]))
        return as_hit(record, score, keywords.matched(record) if keywords else {})
