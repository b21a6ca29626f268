"""Judging a model in training by how it ranks items that it has not seen."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL, Work
from xmodal._retrieval import measures
from xmodal._retrieval.ranking import Ranking
from xmodal._solvers.contrastive.learner import Learner
from xmodal._solvers.contrastive.settings import Settings
from xmodal._solvers.pairs import Pairs

#: With fewer groups of pairs than this, held-out ones could tell nothing.
LEAST_GROUPS = 20
#: A fold holds out a fifth of the groups, but no more groups or pairs than this.
N_FOLDS, FOLD_GROUPS, FOLD_PAIRS = 5, 1000, 5000
#: Folds are added until they hold out this many groups in all.
ENOUGH_GROUPS = 500


def make_folds(pairs: Pairs, settings: Settings, work: Work) -> list["Fold"]:
    """No fold for a handful of items, one for thousands, and up to five in between."""
    order = pairs.group_order(np.random.default_rng(settings.seed))
    n_groups = int(order.max()) + 1
    if n_groups < LEAST_GROUPS:
        return []
    size = min(n_groups // N_FOLDS, FOLD_GROUPS)
    folds = []
    for number in range(min(N_FOLDS, -(-ENOUGH_GROUPS // size))):
        held = order // size == number
        # Of a group with very many pairs, only some are scored.
        places = np.random.default_rng(number).permutation(np.flatnonzero(held))[:FOLD_PAIRS]
        folds.append(Fold(Learner(pairs[~held], settings, work), pairs[np.sort(places)]))
    return folds


class Fold:
    """A learner, and the pairs that are held out from it."""

    def __init__(self, learner: Learner, held: Pairs) -> None:
        self.learner, self.held = learner, held
        found = [held.distinct(position) for position in range(len(held.views))]
        self.places = [places for _, places in found]
        self.items = [
            Rows(view.take(rows).load(), view.what)
            for view, (rows, _) in zip(held.views, found, strict=True)
        ]
        _, self.first, self.groups = np.unique(
            held.groups[held.rows], return_index=True, return_inverse=True
        )

    def embeddings(self, blend: float) -> list[np.ndarray]:
        """Of each view's held-out items."""
        return [self.learner.embed(rows, i, blend) for i, rows in enumerate(self.items)]

    def scores(self, blend: float, strengths: Sequence[float]) -> list[np.ndarray]:
        """How well each held-out group is found, for each strength of the hub correction."""
        embeddings = self.embeddings(blend)
        if not any(strengths):
            return [self._score(embeddings)] * len(strengths)
        hubs, work = self.learner.hubs(blend), self.learner.work
        offsets = [hubs.offsets(items, i, work) for i, items in enumerate(embeddings)]

        def score(strength: float) -> np.ndarray:
            columns = [hubs.columns(strength * each, i) for i, each in enumerate(offsets)]
            both = zip(embeddings, columns, strict=True)
            return self._score([np.hstack(parts, dtype=np.float32) for parts in both])

        return work.map(score, strengths)

    def beaten(self, blend: float) -> np.ndarray:
        """For each held-out pair, the share of made-up pairs that agree better."""
        embeddings, random = self.embeddings(blend), np.random.default_rng(0)
        rows = np.arange(len(self.held))
        left, right = random.integers(len(rows), size=(2, FOLD_PAIRS))
        apart = self.groups[left] != self.groups[right]

        def agreement(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            products = [
                (embeddings[i][self.places[i][left]] * embeddings[j][self.places[j][right]]).sum(1)
                for i, j in combinations(range(len(embeddings)), 2)
            ]
            return np.sum(products, axis=0)

        chance = np.sort(agreement(left[apart], right[apart]))
        return 1 - np.searchsorted(chance, agreement(rows, rows)) / max(len(chance), 1)

    def _score(self, embeddings: Sequence[np.ndarray]) -> np.ndarray:
        """The mean of 1 / √rank and, as far as labels count, of the average precision."""
        by_pair = pair_scores(embeddings, self.places)
        score = np.bincount(self.groups, by_pair) / np.bincount(self.groups)
        if self.held.labels is None:
            return score
        labels, n = self.held.labels[self.held.rows[self.first]], len(self.first)
        views = [
            Rows(items[places[self.first]], "An embedding")
            for items, places in zip(embeddings, self.places, strict=True)
        ]
        rankings = [
            Ranking(a, b, labels, labels, "dot", SERIAL)
            for a, b in zip(views, views[1:] + views[:1], strict=True)
        ]
        precisions = [ranking.measure(measures.average_precision(n))[1] for ranking in rankings]
        weight = self.learner.settings.label_weight
        return (1 - weight) * score + weight * np.nan_to_num(np.mean(precisions, axis=0))


def pair_scores(embeddings: Sequence[np.ndarray], places: Sequence[np.ndarray]) -> np.ndarray:
    """For each pair, the mean over the directions of 1 / √rank. `places` are its items' rows."""
    ranks: list[np.ndarray] = []
    for i, j in combinations(range(len(embeddings)), 2):
        ranks += pair_ranks(embeddings[i] @ embeddings[j].T, places[i], places[j])
    return np.mean(np.power(ranks, -0.5), axis=0)


def pair_ranks(scores: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
    """For each pair, the rank of its row's best match, and of its column's. Ties rank last."""
    ranks = []
    for matrix, queries in ((scores, rows), (scores.T, columns)):
        best = np.full(len(matrix), -np.inf, scores.dtype)
        np.maximum.at(best, queries, scores[rows, columns])
        ahead = (matrix >= best[:, None]).view(np.uint8)
        ranks.append(ahead.sum(axis=1, dtype=np.uint32)[queries])
    return ranks


def margin(scores: np.ndarray, rival: np.ndarray, errors: float) -> float:
    """By how much the scores beat the rival's, less some standard errors of that."""
    gains = scores - rival
    return float(gains.mean() - errors * gains.std(ddof=1) / len(gains) ** 0.5)
