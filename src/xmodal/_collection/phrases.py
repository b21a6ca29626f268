"""Short texts: the words that captions share, a column's tags, and their vectors."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from xmodal._collection.connection import Connection, matrix
from xmodal._collection.filters import column_values
from xmodal._collection.values import comparable
from xmodal._core.work import Work
from xmodal._tables.names import plain
from xmodal.encoders import EncoderLike
from xmodal.encoders._protocol import text_vectors

#: The most short queries that are made from captions, and the fewest photos that share one.
MOST_PHRASES, LEAST_PHOTOS = 256, 3
#: The most values that a column of labels may have, as each is encoded.
MOST_TAGS = 5000
#: Values are lists of words if more than this share of the photos have one that is rare.
RARE_SHARE, RARE = 1 / 3, 2
#: The names by which a column of tags is asked for, if it was stored as captions.
CAPTION_HEADINGS = ("tags", "tag", "keywords", "caption", "captions")
#: The photos or texts whose mean stands for a tag, in a collection that has no encoder.
N_AVERAGED = 100

#: The collection's encoder, which is looked for only if something is to be encoded.
GetEncoder: TypeAlias = Callable[[], EncoderLike]


def phrases_of(caption: str, stop_words: frozenset[str]) -> set[str]:
    """The words of a caption, and the pairs of neighbouring words, that are no stop words."""
    found, previous = set(), ""
    for token in caption.lower().split():
        word = token.strip("".join(c for c in token if unicodedata.category(c)[0] in "PS"))
        if len(word) < 2 or word in stop_words or not any(map(str.isalpha, word)):
            previous = ""
            continue
        found.add(word)
        if previous and token.startswith(word):
            found.add(f"{previous} {word}")
        previous = word if token.endswith(word) else ""
    return found


def common_phrases(photos: Sequence[set[str]]) -> list[str]:
    """Of the phrases of each photo, the commonest that still tell photos apart."""
    counts = Counter(phrase for phrases in photos for phrase in phrases)
    telling = [phrase for phrase, n in counts.items() if LEAST_PHOTOS <= n <= len(photos) / 2]
    telling.sort(key=lambda phrase: (-counts[phrase] / len(phrase.split()), phrase))
    return telling[:MOST_PHRASES]


def holds_captions(db: Connection, column: str) -> bool:
    """Whether a name stands for the captions, as `add` reads a lone column "tags" as those."""
    if not isinstance(column, str):
        raise TypeError(f"Give the name of one column, not {column!r:.60}.")
    return (
        plain(column) in CAPTION_HEADINGS
        and bool(db.value("SELECT 1 FROM captions"))
        and not column_values(db, column, required=False)
    )


def read_tags(db: Connection, column: str, separator: str | None) -> dict[int, list[str]]:
    """By item number, its classes or tags. Those that differ only in case get one spelling.

    With no `separator`, a value is cut at commas, semicolons and bars. If no value has one, it is
    cut at spaces where whole values are too rare to be classes, but their words are not.
    """
    values: dict[int, list[str]] = defaultdict(list)
    if holds_captions(db, column):
        query = "SELECT item, text FROM captions WHERE text IS NOT NULL ORDER BY item, position"
        for number, text in db.execute(query):
            values[number].append(text)
    else:
        values = column_values(db, column)
    if separator is not None:
        tags = _cut(values, re.escape(separator) or "(?!)")
    elif (tags := _cut(values, "[,;|]")) == _cut(values, "(?!)"):
        words = _cut(values, r"\s")
        single = all(len(each) == 1 for each in values.values())
        if single and _rare_share(tags) > RARE_SHARE > _rare_share(words):
            tags = words
    if (count := len({tag for each in tags.values() for tag in each})) > MOST_TAGS:
        raise ValueError(
            f"The column {column!r} has {count:,} different values, and classes or tags may have "
            f"{MOST_TAGS:,}. If each value holds several tags, give their separator."
        )
    return tags


def _cut(values: Mapping[int, list[str]], pattern: str) -> dict[int, list[str]]:
    spellings: dict[str, str] = {}
    tags = {}
    for number, cells in values.items():
        parts = (part.strip() for cell in cells for part in _parts(cell, pattern))
        if found := [spellings.setdefault(comparable(part), part) for part in parts if part]:
            tags[number] = list(dict.fromkeys(found))
    return tags


def _parts(cell: str, pattern: str) -> list[str]:
    if cell.startswith("[") and cell.endswith("]"):  # a list, as pandas writes it in a CSV file
        return [a or b for a, b in re.findall(r"'([^']*)'|\"([^\"]*)\"", cell)] or re.split(
            r"[,\s]", cell[1:-1]
        )
    return re.split(pattern, cell)


def _rare_share(tags: Mapping[int, list[str]]) -> float:
    counts = np.array(list(Counter(tag for each in tags.values() for tag in each).values()))
    return float(counts[counts <= RARE].sum() / max(counts.sum(), 1))


def as_query(tag: str) -> str:
    """A tag as a person would type it."""
    return " ".join(tag.replace("_", " ").split()) or tag


def encode_phrases(
    db: Connection,
    texts: Iterable[str],
    encoder: GetEncoder,
    work: Work,
    unsaved: dict[str, np.ndarray] | None = None,
) -> np.ndarray:
    """The vectors of some texts. New ones go in `unsaved` if given, or else in the file."""
    texts, query = list(texts), "SELECT vector FROM phrases WHERE text = ?"
    known = {text: matrix([blob])[0] for text in texts if (blob := db.value(query, text))}
    known |= unsaved or {}
    if missing := [text for text in dict.fromkeys(texts) if text not in known]:
        with work.bar("Encoding short queries", len(missing)) as step:
            new = dict(zip(missing, text_vectors(encoder(), missing, step)[0], strict=True))
        known |= new
        if unsaved is None:
            keep_phrases(db, new)
        else:
            unsaved |= new
    return np.array([known[text] for text in texts], np.float32)


def keep_phrases(db: Connection, vectors: Mapping[str, np.ndarray]) -> None:
    rows = [(text, vector.astype("<f4").tobytes()) for text, vector in vectors.items()]
    with db.change():
        db.executemany("REPLACE INTO phrases VALUES (?, ?)", rows)


def mean_vectors(db: Connection, names: Sequence[str], tags: Mapping[int, list[str]]) -> np.ndarray:
    """With no encoder, a tag is the mean of its items' texts or, with no texts, of the items."""
    table, item = ("captions", "item") if db.setting("text_width") else ("items", "number")
    keys: dict[str, list[bytes]] = defaultdict(list)
    for number, its in tags.items():
        if wanting := [tag for tag in its if len(keys[tag]) < N_AVERAGED]:
            found = db.execute(f"SELECT key FROM {table} WHERE {item} = ?", (number,)).fetchall()
            for tag in wanting:
                keys[tag] += [key for (key,) in found]
    means = np.zeros((len(names), db.setting("text_width") or db.setting("image_width")), "f4")
    for row, name in enumerate(names):
        if keys[name]:
            means[row] = db.vectors(keys[name]).mean(axis=0)
    return means
