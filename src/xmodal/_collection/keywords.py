"""Finding a query's words in captions, metadata and file names."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xmodal._collection import words
from xmodal._collection.connection import Connection, Record
from xmodal._collection.words import FILE_NAME, UNSPACED, Tokens, fields_of, tokens_of

#: Only this many of a query's words are looked up. A caption copied whole is still found.
MAX_WORDS = 32
#: Whether a word is a name is read from this many of the items that have it.
N_EXAMPLES = 5
#: If more items than this have all the words, the words identify no item. The slow search for
#: them as a phrase with stop words is then skipped.
COMMON = 1000
#: A number with fewer characters identifies an item only if it is a whole value.
SHORTEST_NUMBER = 3

_QUOTED = re.compile(r'["“”„«»「」]([^"“”„«»「」]*)["“”„«»「」]')
#: Japanese writes its particles and endings in hiragana, between the words that carry the meaning.
_SEPARATORS = re.compile(r"[\s,;、。\uff0c\u3041-\u3096]+")
_IS_UNSPACED = re.compile(f"[{UNSPACED}]").match
_STOP_WORDS = frozenset(
    (word,)
    for word in (
        *("a", "an", "and", "are", "as", "at", "by", "for", "from", "in", "is", "of", "on"),
        *("or", "some", "the", "to", "with"),
    )
)


class Fit(Enum):
    """How an item's text fits a query, from the closest fit to the loosest."""

    QUOTED = auto()  # it has the phrases that are in quotes
    WHOLE = auto()  # one of its texts is the query
    PHRASE = auto()  # it has the query's words in a row
    WORDS = auto()  # it has all the words
    NAMES = auto()  # it has those that are names or numbers
    SOME = auto()  # it has any


class Matches(NamedTuple):
    """The items that fit in one way, and the phrases that they were found by."""

    fit: Fit
    numbers: np.ndarray
    phrases: Sequence[Tokens]


def unquoted(text: str) -> str:
    """A query as the encoder is to read it."""
    return _QUOTED.sub(r"\1", text).strip() or text


class Keywords:
    """The words of one query. Only their tokens reach FTS5, so no text is read as its syntax."""

    def __init__(self, db: Connection, text: str) -> None:
        self.db, self.text, self.tokens = db, unquoted(text), tokens_of(text)
        self.quoted = [tokens for part in _QUOTED.findall(text) if (tokens := tokens_of(part))]
        typed = _SEPARATORS.split(_QUOTED.sub(" ", text))
        #: The tokens of each word outside quotes, and how it was typed.
        self.words = {tokens_of(word): word for word in typed if tokens_of(word)}
        self.words = {t: word for t, word in self.words.items() if t not in _STOP_WORDS}
        self.words = dict(list(self.words.items())[:MAX_WORDS])
        #: The words of scripts without spaces may be several, so pairs of characters count too.
        self._runs = [word for word in self.words if _IS_UNSPACED(word[0])]
        self._pairs = [pair for run in self._runs for pair in pairwise(run)][:MAX_WORDS]
        characters = [(character,) for run in self._runs if len(run) > 3 for character in run]
        self._characters = characters[:MAX_WORDS]
        sought = [self.tokens], [*self.quoted, *self.words, *self._pairs], self._characters
        self._sought = [[_spaced(each) for each in phrases if each] for phrases in sought]
        self._distinct = frozenset(self.tokens)
        self._names: dict[Tokens, bool] = {}

    def matches(self, loosely: bool) -> Iterator[Matches]:
        """The closest matches first. An item may come again, with a looser fit."""
        if not self.tokens:
            return
        each = list(self.words)
        for token in self._whole_tokens():
            fit = Fit.QUOTED if self.quoted else Fit.WHOLE
            yield Matches(fit, self._having([(token,)]), [self.tokens])
        if self.quoted:
            for phrases in [self.quoted + each] * bool(each) + [self.quoted]:
                yield Matches(Fit.QUOTED, self._having(phrases), phrases)
            return
        with_all = self._having(each) if each and each != [self.tokens] else None
        has_stop_word = any((token,) in _STOP_WORDS for token in self.tokens)
        if with_all is None or 0 < len(with_all) <= (COMMON if has_stop_word else math.inf):
            yield Matches(Fit.PHRASE, self._having([self.tokens]), [self.tokens])
        if with_all is not None:
            yield Matches(Fit.WORDS, with_all, each)
        if self._characters:
            apart = [w for w in each if w not in self._runs or len(w) <= 3] + self._characters
            yield Matches(Fit.WORDS, self._having(apart), apart)
        if len(each) > 1 and 0 < len(names := list(filter(self.is_name, each))) < len(each):
            yield Matches(Fit.NAMES, self._having(names), names)
        if some := [*each * loosely, *self._pairs]:
            yield Matches(Fit.SOME, self._having(some, "OR"), some)

    def matched(self, record: Record) -> dict[str, str]:
        """From each field that has the whole query, or else some of it, to its best text."""
        fields = fields_of(record.id, record.captions, record.metadata)
        texts = [
            (field, text, _spaced(tokens))
            for field, text in fields
            if not self._distinct.isdisjoint(tokens := tokens_of(text))
        ]
        for phrases in self._sought:
            found, most = {}, dict[str, int]()
            for field, text, spaced in texts:
                if (count := sum(phrase in spaced for phrase in phrases)) > most.get(field, 0):
                    found[field], most[field] = text, count
            if found:
                break
        return found

    def by_relevance(self, matches: Matches) -> np.ndarray:
        """The numbers of the items that have the phrases, by BM25, best first."""
        query = "SELECT rowid FROM keywords WHERE keywords MATCH ? ORDER BY rank, rowid"
        operator = "OR" if matches.fit is Fit.SOME else "AND"
        rows = self.db.execute(query, (_expression(matches.phrases, operator),))
        return np.array([number for (number,) in rows], np.int64)

    def is_name(self, word: Tokens) -> bool:
        """Whether a word is a long number, or the collection mostly writes it with a capital."""
        if word not in self._names:
            query = "SELECT rowid FROM keywords WHERE keywords MATCH ? LIMIT ?"
            rows = self.db.execute(query, (_expression([word]), N_EXAMPLES)).fetchall()
            if has_number([word]) or _IS_UNSPACED(word[0]):
                votes = [
                    len("".join(word)) >= (SHORTEST_NUMBER if has_number([word]) else 2)
                ] * len(rows)
            else:
                votes = [_written_as_name(word[0], self.db.record(n)) for (n,) in rows]
            self._names[word] = 2 * sum(votes) > len(votes)
        return self._names[word]

    def _having(self, phrases: Sequence[Tokens], operator: str = "AND") -> np.ndarray:
        query = "SELECT rowid AS n FROM keywords WHERE keywords MATCH ?"
        return self.db.numbers(query, _expression(phrases, operator))

    def _whole_tokens(self) -> list[str]:
        """The tokens of the texts that are the query, apart from case, accents and punctuation.

        Those spelled as it is go first, and then the rarest: 1987 is a catalogue number before it
        is a file's name, and that before it is a year.
        """
        start, spelling = words.tokens_digest(self.text), words.spelling_digest(self.text)
        query = "SELECT term, doc FROM vocabulary WHERE term >= ? AND term < ?"
        counts = dict(self.db.execute(query, (start, f"{start}z")))
        file_name = words.field_digest(FILE_NAME)
        return sorted(
            counts,
            key=lambda t: (not t.startswith(start + spelling), counts[t], t.endswith(file_name), t),
        )[:MAX_WORDS]


def _expression(phrases: Iterable[Tokens], operator: str = "AND") -> str:
    return f" {operator} ".join(f'"{" ".join(phrase)}"' for phrase in phrases)


def _spaced(tokens: Tokens) -> str:
    return f" {' '.join(tokens)} "


def has_number(phrases: Iterable[Tokens]) -> bool:
    return any(token.isdigit() for phrase in phrases for token in phrase)


def _written_as_name(token: str, record: Record) -> bool:
    """A capital that only starts a sentence does not make a name."""
    for field, text in fields_of(record.id, record.captions, record.metadata):
        if token not in tokens_of(text):
            continue
        typed = re.split(r"[\s/_]+", text.strip())
        for place, word in enumerate(typed):
            if token in tokens_of(word):
                starts = place == 0 or typed[place - 1].endswith((".", "!", "?"))
                in_prose = len(typed) > 3 and field != FILE_NAME
                goes_on = any(after[:1].isupper() for after in typed[place + 1 : place + 2])
                return word != word.lower() and (not (starts and in_prose) or goes_on)
    return False
