"""Rank fusion: merging the keyword matches of a query into its visual ranking.

Scores of the two kinds have no common scale, and only some photos have text at all. So the visual
ranking stands, and each match is only promised a place in it that it will not fall below.

- Quoted phrases, numbers and names are promised the first places. Pictures cannot tell them.
- Other words are promised every nth place, where one in n of the photos that look like the query
  has text of the kind that matched. Photos with and without captions then get their fair shares.
- A name counts as an ordinary word if the photos that have it also look like it, as with a class
  named Harbor.
"""

import json
import math
from collections.abc import Iterator, Set

import numpy as np

from xmodal._collection.keywords import SHORTEST_NUMBER, Fit, Keywords, Matches, has_number
from xmodal._collection.visual import Visual
from xmodal._collection.words import CAPTION, FILE_NAME, Tokens

#: The number of top visual results with which the keyword matches are compared.
DEPTH = 60
#: Pictures confirm the matches if they make up this share of those that have text, and this many
#: times the share that chance would give.
CONFIRMING_SHARE, CONFIRMING_RATIO = 0.3, 2.0
#: Up to this many exact matches come first, since so few cannot bury other results.
FEW = 5
#: The least spacing of matches that pictures do not confirm, of those that lack some of the words,
#: and the greatest spacing of any.
UNCONFIRMED, PARTIAL, WIDEST = 2.0, 4.0, 10.0


class Fusion:
    """One search. `exact_only` promises nothing to ordinary words."""

    def __init__(
        self, visual: Visual, query: np.ndarray, keywords: Keywords, exact_only: bool
    ) -> None:
        self.visual, self.query, self.keywords = visual, query, keywords
        self.db, self.gallery, self.exact_only = visual.db, visual.gallery, exact_only

    def best(self, k: int, among: np.ndarray) -> list[int]:
        """The k best of the places that `among` marks. They are the first k for any larger k."""
        looks = self.visual.best(self.query, max(k, DEPTH), among)
        promised = list(self._promises(k, among, looks))[::-1]
        order: dict[int, None] = {}
        for place in looks.tolist():
            while promised and promised[-1][0] <= len(order):
                order[promised.pop()[1]] = None
            order[place] = None
        return list(order)[:k]

    def _promises(
        self, k: int, among: np.ndarray, looks: np.ndarray
    ) -> Iterator[tuple[float, int]]:
        """Each match's latest rank and its place, in order. Closer fits never come later."""
        free, due, spacing, n_promised = among.copy(), 0.0, 0.0, 0
        for matches in self.keywords.matches(loosely=False):
            marks = np.zeros_like(among)
            marks[self.gallery.places(matches.numbers)] = True
            if not (new := marks & free).any():
                continue
            free &= ~new
            spacing = max(spacing, self._spacing(matches, marks & among, among, looks[:DEPTH]))
            if spacing and matches.fit in (Fit.NAMES, Fit.SOME):
                due = max(due, spacing - 1)
            if due >= k or (spacing and self.exact_only):
                return
            best = looks[new[looks]]
            count = min(
                math.ceil((k - due) / spacing) if spacing else k, int(np.count_nonzero(new))
            )
            best = best[:count] if len(best) >= count else self.visual.best(self.query, count, new)
            for place in best.tolist():
                yield due, place
                due += spacing
            if max(due, n_promised := n_promised + count) >= k:
                return

    def _spacing(
        self, matches: Matches, marks: np.ndarray, among: np.ndarray, top: np.ndarray
    ) -> float:
        """The ranks from one of these matches to the next. With 0 they all come first."""
        keywords, fit, count = self.keywords, matches.fit, np.count_nonzero(marks)
        exact = fit in (Fit.WHOLE, Fit.PHRASE)
        is_long = len("".join(keywords.tokens)) >= SHORTEST_NUMBER  # 3d is in many a file name
        is_number = has_number([keywords.tokens]) and (is_long or fit is Fit.WHOLE)
        if fit is Fit.QUOTED or (exact and is_number):
            return 0
        names = [] if fit is Fit.SOME else list(filter(keywords.is_name, keywords.words))
        is_name = fit in (Fit.WHOLE, Fit.NAMES) or 0 < len(names) == len(keywords.words)
        if exact and count <= FEW and (is_name or len(keywords.tokens) >= 3):
            return 0
        share, confirmed = self._compare(marks, int(np.count_nonzero(among)), top)
        if confirmed:
            return min(max(1 / share, 1 if fit is not Fit.SOME else PARTIAL), WIDEST)
        if fit is Fit.WHOLE or self._means_a_name(fit, names):
            return 0
        least = PARTIAL if fit is Fit.SOME else UNCONFIRMED
        return least if is_name else min(max(1 / share, least), WIDEST)

    def _means_a_name(self, fit: Fit, names: list[Tokens]) -> bool:
        """Typed alone and in small letters, forest is not just the first name of a donor."""
        typed = self.keywords.words
        in_small_letters = (typed[name].islower() and not has_number([name]) for name in names)
        has_other_words = len(typed) > 1 and fit is not Fit.NAMES
        return not all(in_small_letters) or (bool(names) and has_other_words)

    def _compare(self, marks: np.ndarray, n_items: int, top: np.ndarray) -> tuple[float, bool]:
        """Two facts about the photos that look most like the query.

        They are the share that have text in the field that matched, and whether enough of those
        are matches themselves.
        """
        example = top[marks[top]][0] if marks[top].any() else marks.argmax()
        fields = self.keywords.matched(self.db.record(int(self.gallery.numbers[example]))).keys()
        has_text = self._have(fields, top) | marks[top]
        share, count = max(has_text.sum(), 1) / len(top), np.count_nonzero(marks)
        if not len(rivals := top[has_text][:count]):
            return share, False
        chance = count / max(share * n_items, count)
        least = min(max(CONFIRMING_SHARE, CONFIRMING_RATIO * chance), (1 + chance) / 2)
        return share, bool(marks[rivals].mean() >= least)

    def _have(self, fields: Set[str], places: np.ndarray) -> np.ndarray:
        """For each of these places, whether its item has text in any of the fields."""
        if FILE_NAME in fields:
            return np.ones(len(places), bool)
        numbers = self.gallery.numbers[places]
        having = self.db.numbers(
            "SELECT number AS n FROM items WHERE number IN (SELECT value FROM json_each(?)) AND ("
            "  ? AND EXISTS (SELECT 1 FROM captions WHERE item = number) OR EXISTS ("
            "    SELECT 1 FROM json_each(metadata) WHERE key IN (SELECT value FROM json_each(?))))",
            json.dumps(numbers.tolist()),
            CAPTION in fields,
            json.dumps(list(fields)),
        )
        return np.isin(numbers, having)
