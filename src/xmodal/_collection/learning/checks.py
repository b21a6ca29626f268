"""Searching for photos that a model never saw, and saying whether that got better or worse."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from xmodal._collection import feedback
from xmodal._collection.connection import Connection, matrix
from xmodal._collection.gallery import read_rows
from xmodal._collection.learned import Check
from xmodal._collection.learning.examples import Examples, Kind
from xmodal._collection.models import Space
from xmodal._collection.phrases import GetEncoder, encode_phrases
from xmodal._core.work import Work
from xmodal._validation.gains import beats, surely_beats
from xmodal._validation.thresholds import CLEAR, MIN_GROUPS

SHORT = "Short queries"
LABELS = "Labels as queries"
CAPTIONS = "Whole captions"
NEW_WORDS = "Words left out of learning"
NEW_SUBJECTS = "Short queries for subjects left out"
NEW_CAPTIONS = "Captions of subjects left out"
VERDICTS = "Your verdicts"

#: The most queries of one kind.
MOST_QUERIES = 300
#: Up to this many training photos join the gallery. They affect feedback, but are not scored.
MOST_UNSCORED = 1000
#: Photos with no description count as wrong answers, though some are right. So that those do not
#: drown the known answers, no more are scored than this, or than there are described ones.
ENOUGH_UNDESCRIBED = 50
#: A loss is clear if it is small by a standard error or more, or large on enough queries.
SMALL_LOSS, LARGE_LOSS = 0.005, 0.02

#: By the name of a check, a score for each query.
Scores: TypeAlias = dict[str, np.ndarray]


class Searches:
    """Queries whose right answers are known, and the photos that they search.

    Parameters
    ----------
    examples : Examples
    train, held : arrays of int
        The photos that the model learns from, and those that it has to find.
    queries : dict
        From the name of a check to a mask of texts. Those that no held photo answers are left out.
    """

    def __init__(
        self,
        examples: Examples,
        train: np.ndarray,
        held: np.ndarray,
        queries: Mapping[str, np.ndarray],
    ) -> None:
        n_undescribed = min(len(examples.undescribed), max(len(held), ENOUGH_UNDESCRIBED))
        unscored = train[:MOST_UNSCORED], examples.background[: MOST_UNSCORED // 2]
        rows = np.concatenate([held, examples.undescribed, *unscored])
        self.photos, self.n_scored = examples.photos[rows], len(held) + n_undescribed
        links = examples.links[:, rows[: self.n_scored]]
        answered, random = links.sum(axis=1) > 0, np.random.default_rng(0)
        chosen = {
            name: random.permutation(np.flatnonzero(mask & answered))[:MOST_QUERIES]
            for name, mask in queries.items()
        }
        every = np.concatenate(list(chosen.values()))
        self.names = np.repeat(list(chosen), [len(each) for each in chosen.values()])
        self.texts, self.relevant = examples.texts[every], links[every].toarray() > 0

    def scores(self, space: Space, gallery: np.ndarray | None = None) -> Scores:
        """Each query's average precision. `gallery` is `photos` in this space, if it is at hand."""
        if not len(self.texts):
            return {}
        if space.transform is None and not space.shared:
            precisions = _chance(self.relevant)
        else:
            gallery = space.comparable(self.photos, "image") if gallery is None else gallery
            found = searched(space, self.texts, gallery) @ gallery[: self.n_scored].T
            precisions = _average_precisions(found, self.relevant)
        return {name: precisions[self.names == name] for name in dict.fromkeys(self.names.tolist())}


def held_out_searches(examples: Examples) -> Searches:
    """Every kind of text, searching the photos that were held out one by one."""
    kinds = {LABELS: Kind.TAG, SHORT: Kind.PHRASE, CAPTIONS: Kind.CAPTION}
    queries = {name: examples.kinds == kind for name, kind in kinds.items()}
    return Searches(examples, examples.train, examples.held, queries)


def searched(space: Space, texts: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """The queries that a search of this gallery would end with, after pseudo-relevance feedback."""
    queries = space.comparable(texts, "text")
    if not space.feedback:
        return queries
    scores = queries @ gallery.T
    rivals = np.argsort(-scores, axis=1)[:, : feedback.N_RIVALS]
    weights = np.zeros_like(scores)
    np.put_along_axis(weights, rivals, feedback.pseudo_relevance(rivals.shape[1]), axis=1)
    return feedback.shifted(space, queries, space.feedback * weights @ gallery)


def _average_precisions(scores: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """Photos that tie stand in a random order, as the right ones come first in the gallery."""
    shuffled = np.random.default_rng(0).permutation(scores.shape[1])
    order = shuffled[np.argsort(-scores[:, shuffled], axis=1, kind="stable")]
    hits = np.take_along_axis(relevant, order, axis=1)
    precisions = np.cumsum(hits, axis=1) / np.arange(1, hits.shape[1] + 1)
    return (precisions * hits).sum(axis=1) / hits.sum(axis=1)


def _chance(relevant: np.ndarray) -> np.ndarray:
    """The expected average precision of a random order."""
    n, n_right = relevant.shape[1], relevant.sum(axis=1)
    harmonic = np.sum(1 / np.arange(1, n + 1))
    return (n_right - 1) / (n - 1) + harmonic / n * (n - n_right) / (n - 1)


@dataclass(frozen=True)
class Judged:
    """The vectors of a query that has verdicts, and of the photos that are right and wrong."""

    text: np.ndarray
    photos: np.ndarray
    is_right: np.ndarray


def read_verdicts(db: Connection, encoder: GetEncoder, work: Work) -> list[Judged]:
    keys = [key for (key,) in db.execute("SELECT DISTINCT query FROM verdicts")]
    vectors: dict[str | bytes, np.ndarray]
    vectors = {key: matrix([key])[0] for key in keys if isinstance(key, bytes)}
    if words := [key for key in keys if isinstance(key, str)]:
        vectors.update(zip(words, encode_phrases(db, words, encoder, work), strict=True))
    found = []
    for key, text in vectors.items():
        verdicts = feedback.verdicts_on(db, key)
        photos = read_rows(db, np.array(list(verdicts)))
        found.append(Judged(text, photos, np.array(list(verdicts.values()))))
    return found


def verdict_scores(space: Space, judged: Sequence[Judged], photos: np.ndarray) -> Scores:
    """For each verdict, the share of the opposite ones that search puts on the proper side of it.

    The search does not know the verdicts. If a query has only one kind, `photos` are the other.
    """
    if not judged:
        return {}
    if space.transform is None and not space.shared:
        return {VERDICTS: np.full(sum(len(each.photos) for each in judged), 0.5)}
    gallery, shares = space.comparable(photos, "image"), []
    queries = searched(space, np.array([each.text for each in judged]), gallery)
    for query, each in zip(queries, judged, strict=True):
        scores = space.comparable(each.photos, "image") @ query
        right, wrong = scores[each.is_right], scores[~each.is_right]
        others = gallery @ query
        shares.append((right[:, None] > (wrong if len(wrong) else others)).mean(axis=1))
        shares.append((wrong[:, None] < (right if len(right) else others)).mean(axis=1))
    return {VERDICTS: np.concatenate(shares)}


def joined(parts: Sequence[Scores]) -> Scores:
    """The scores of several folds."""
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([part[name] for part in parts if name in part]) for name in names}


def is_worse(name: str, after: np.ndarray, before: np.ndarray, errors: float = CLEAR) -> bool:
    """Whole captions of unseen subjects are rarely typed, so only a large loss counts for them."""
    least = LARGE_LOSS if name == NEW_CAPTIONS else SMALL_LOSS
    large = len(after) >= MIN_GROUPS and np.mean(before - after) > LARGE_LOSS
    return bool(large or beats(before, after, errors, least))


def is_better(name: str, after: np.ndarray, before: np.ndarray) -> bool:
    """Labels need less evidence: they are all the queries of interest, and not a sample."""
    if name == LABELS and beats(after, before, CLEAR, LARGE_LOSS):
        return True
    return surely_beats(after, before)


def compared(after: Scores, before: Scores) -> list[Check]:
    checks = []
    for name, new in after.items():
        old, outcome = before[name], "within chance"
        if is_worse(name, new, old):
            outcome = "worse"
        elif is_better(name, new, old):
            outcome = "better"
        checks.append(Check(name, len(new), float(old.mean()), float(new.mean()), outcome))
    return checks
