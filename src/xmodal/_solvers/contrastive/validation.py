"""Judging a model in training by how it ranks items that it has not seen."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.contrastive.learner import Learner
from xmodal._solvers.contrastive.settings import Settings
from xmodal._solvers.held_out import pair_scores, precisions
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
    count = min(N_FOLDS, -(-ENOUGH_GROUPS // size))
    return [_fold(pairs, order, order // size == k, settings, work) for k in range(count)]


def fold_of_new_labels(pairs: Pairs, settings: Settings, work: Work) -> "Fold | None":
    """A fold that holds out a third of the labels whole, if there are enough to part."""
    if pairs.labels is None:
        return None
    random, matrix = np.random.default_rng(settings.seed), pairs.labels.matrix()[pairs.rows]
    sizes = matrix.sum(axis=0)
    # A label on most rows, like "outdoors", would leave nothing to learn from.
    labels = random.permutation(np.flatnonzero((sizes > 0) & (sizes < len(pairs) / 3)))
    order = pairs.group_order(random)
    held = np.isin(order, order[matrix[:, labels[: max(len(labels) // 3, 2)]].sum(axis=1) > 0])
    if min(len(np.unique(order[side])) for side in (held, ~held)) < LEAST_GROUPS // 2:
        return None
    return _fold(pairs, order, held, settings, work)


def _fold(
    pairs: Pairs, order: np.ndarray, held: np.ndarray, settings: Settings, work: Work
) -> "Fold":
    """Of very many held-out groups, or pairs in them, only some are scored."""
    places = np.flatnonzero(held & np.isin(order, np.unique(order[held])[:FOLD_GROUPS]))
    places = np.sort(np.random.default_rng(0).permutation(places)[:FOLD_PAIRS])
    return Fold(Learner(pairs[~held], settings, work), pairs[places])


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
        labels = self.held.labels[self.held.rows[self.first]]
        firsts = [each[at[self.first]] for each, at in zip(embeddings, self.places, strict=True)]
        weight = self.learner.settings.label_weight
        return (1 - weight) * score + weight * precisions(firsts, labels, "dot")
