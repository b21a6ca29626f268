"""What there is to learn from: photos, the texts that describe them, and which are held out."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from xmodal._collection import phrases
from xmodal._collection.connection import Connection
from xmodal._collection.filters import Where, column_values, passing
from xmodal._core.partial import Partial
from xmodal._core.repeated import Repeated
from xmodal._core.views import Views
from xmodal._core.work import Work
from xmodal._tables.names import part_named, plain
from xmodal._validation.thresholds import FOLD_GROUPS, MIN_GROUPS, N_FOLDS

#: The fewest photos to learn from and judge on.
LEAST_PHOTOS = MIN_GROUPS // 2
#: The most photos with no caption or label that are read. A third are held out for the checks.
MOST_UNDESCRIBED = 1500
SPLIT = "split"


class Kind(IntEnum):
    """Where a text comes from. A phrase is a word or two that several captions share."""

    CAPTION = 0
    TAG = 1
    PHRASE = 2


class Described:
    """The distinct photos that have captions or tags. Each is known by the key of its vector."""

    def __init__(self, db: Connection, tags: dict[int, list[str]], with_captions: bool) -> None:
        self.db, self.item_tags = db, tags
        self.key_of: dict[int, bytes] = dict(db.execute("SELECT number, key FROM items"))
        #: For each photo, its captions: the keys of their vectors, and their texts.
        self.captions: dict[bytes, list[tuple[bytes, str | None]]] = defaultdict(list)
        query = (
            "SELECT item, key, text FROM captions WHERE key IN (SELECT key FROM vectors) "
            "ORDER BY item, position"
        )
        for number, key, text in db.execute(query) if with_captions else ():
            self.captions[self.key_of[number]].append((key, text))
        self.tags: dict[bytes, set[str]] = defaultdict(set)
        for number, its in tags.items():
            self.tags[self.key_of[number]].update(its)
        self.keys = set(self.captions) | set(self.tags)

    def passing(self, where: Where | None) -> set[bytes]:
        return self.keys & {self.key_of[number] for number in passing(self.db, where).tolist()}

    def test_split(self) -> tuple[set[bytes], str]:
        """The photos that a column "split" reserves for testing, and its words for that."""
        keys, words = set(), set()
        for number, values in column_values(self.db, SPLIT, required=False).items():
            if found := [value for value in values if part_named(value) == "test"]:
                keys.add(self.key_of[number])
                words.update(found)
        return keys & self.keys, f"{SPLIT}={', '.join(sorted(words))}"


@dataclass(frozen=True)
class Division:
    """The keys of the photos to learn from and of those to hold out, and how those were chosen."""

    train: list[bytes]
    held: list[bytes]
    how: str
    #: The model to beat learned from the held-out photos.
    leaked: bool = False


def divide(
    described: Described, seen: set[bytes], where: Where | None, test: Where | None
) -> Division:
    """Hold out photos that are not among those `seen` by the model to beat, if there are enough.

    Keys are digests, so their order is as good as random.
    """
    pool, (reserved, how) = described.passing(where), described.test_split()
    others = {name: value for name, value in (where or {}).items() if plain(name) != SPLIT}
    if len(others) < len(where or {}) or reserved == described.keys:
        reserved -= pool  # they were asked for by name, or nothing else is described
    pool -= reserved
    if test:
        chosen, how = described.passing(test), ", ".join(f"{n}={v}" for n, v in test.items())
    elif len(chosen := reserved & described.passing(others)) < 2:
        count = min(round(len(pool) / N_FOLDS), FOLD_GROUPS)
        chosen = set(sorted(pool, key=lambda key: (key in seen, key))[:count])
        how = "chosen at random"
    train, held = sorted(pool - chosen), sorted(chosen - seen)[:FOLD_GROUPS]
    if min(len(train), len(chosen)) < 2 or len(train) + len(chosen) < LEAST_PHOTOS:
        raise ValueError(
            f"Learning needs at least {LEAST_PHOTOS} photos with captions or labels, two or more "
            f"on each side, but there are {len(train)} to learn from and {len(chosen)} to hold out."
        )
    if len(held) < min(len(chosen), LEAST_PHOTOS):
        return Division(train, sorted(chosen)[:FOLD_GROUPS], how, leaked=True)
    return Division(train, held, how)


@dataclass(frozen=True)
class Examples:
    """Photos and texts in memory.

    Attributes
    ----------
    photos, texts : matrices
    kinds : array
        The `Kind` of each text.
    links : sparse matrix of shape (n_texts, n_photos)
        How often each text describes each photo.
    train, held : arrays of int
        Rows of `photos`.
    background, undescribed : arrays of int
        Rows of the photos with no text: those that a model may see, and those held out.
    """

    photos: np.ndarray
    texts: np.ndarray
    kinds: np.ndarray
    links: sparse.csr_array
    train: np.ndarray
    held: np.ndarray
    background: np.ndarray
    undescribed: np.ndarray

    def pairs(self, photos: np.ndarray, texts: np.ndarray) -> tuple[Views, sparse.csr_array | None]:
        """The linked pairs among some photos and a mask of texts; and each pair's photo's tags."""
        table = self.links[np.flatnonzero(texts)][:, photos].T.tocsr().tocoo()
        photo_rows = np.repeat(photos[table.row], table.data)
        text_rows = np.repeat(np.flatnonzero(texts)[table.col], table.data)
        views = Views(image=_taken(self.photos, photo_rows), text=_taken(self.texts, text_rows))
        tags = self.links[np.flatnonzero(texts & (self.kinds == Kind.TAG))].T.tocsr()[photo_rows]
        return views, tags if tags.nnz else None

    def with_background(self, photos: np.ndarray, texts: np.ndarray, others: np.ndarray) -> Views:
        """The `pairs`, and then some other photos, which have no text."""
        views = self.pairs(photos, texts)[0]
        if not len(others):
            return views
        image, n_pairs = views["image"], len(views)
        if not isinstance(image, Repeated):
            image = Repeated(image, np.arange(n_pairs))
        index = np.r_[image.index, len(image.data) + np.arange(len(others))]
        return Views(
            image=Repeated(np.vstack([image.data, self.photos[others]]), index),
            text=Partial(views["text"], np.arange(len(index)) < n_pairs),
        )


def _taken(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray | Repeated:
    distinct, index = np.unique(rows, return_inverse=True)
    return Repeated(vectors[distinct], index) if len(distinct) < len(rows) else vectors[rows]


def read_examples(
    described: Described, division: Division, encoder: phrases.GetEncoder, work: Work
) -> Examples:
    """Which phrases and tags there are, and their vectors, depends on the training photos alone."""
    db, keys, n_train = described.db, division.train + division.held, len(division.train)
    captions = [[text_key for text_key, _ in described.captions.get(key, ())] for key in keys]
    tags = [described.tags.get(key, set()) for key in keys]
    caption_keys = list(dict.fromkeys(key for its in captions for key in its))
    tag_names = sorted(set().union(*tags[:n_train]))
    blocks = [db.vectors(caption_keys)] if caption_keys else []
    words: list[set[str]] = [set() for _ in keys]
    if db.setting("image_width"):  # the user's own features, so no word can be encoded
        common, train = [], set(division.train)
        known = {n: its for n, its in described.item_tags.items() if described.key_of[n] in train}
        blocks += [phrases.mean_vectors(db, tag_names, known)] if tag_names else []
    else:
        words = [_phrases_about(described, key) for key in keys]
        typed = list(map(phrases.as_query, tag_names))
        taken = {text.lower() for text in typed}
        common = [text for text in phrases.common_phrases(words[:n_train]) if text not in taken]
        if typed or common:
            blocks.append(phrases.encode_phrases(db, typed + common, encoder, work))

    undescribed = sorted(set(described.key_of.values()) - described.keys)[:MOST_UNDESCRIBED]
    n_photos = len(keys) + len(undescribed)
    tables = [
        _table(caption_keys, captions, n_photos),
        _table(tag_names, tags, n_photos),
        _table(common, words, n_photos),
    ]
    return Examples(
        db.vectors(keys + undescribed),
        np.vstack(blocks),
        np.repeat(list(Kind), [table.shape[0] for table in tables]),
        sparse.csr_array(sparse.vstack(tables)),
        *np.split(np.arange(n_photos), [n_train, len(keys), n_photos - len(undescribed) // 3]),
    )


def _phrases_about(described: Described, key: bytes) -> set[str]:
    """The words and pairs of words in a photo's captions."""
    texts = (text or "" for _, text in described.captions.get(key, ()))
    return {phrase for text in texts for phrase in phrases.phrases_of(text, ENGLISH_STOP_WORDS)}


def _table(
    names: Sequence[Hashable], by_photo: Sequence[Iterable[Hashable]], n_photos: int
) -> sparse.csr_array:
    """A row for each name, with how often each photo has it."""
    row_of = {name: row for row, name in enumerate(names)}
    cells = [(row_of[n], photo) for photo, its in enumerate(by_photo) for n in its if n in row_of]
    rows, columns = np.array(cells, np.intp).reshape(-1, 2).T
    return sparse.csr_array((np.ones(len(rows), np.int32), (rows, columns)), (len(names), n_photos))
