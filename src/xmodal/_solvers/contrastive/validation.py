"""Judging a model in training by how it ranks items that it has not seen."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from xmodal._core.work import Work
from xmodal._solvers.contrastive.settings import ContrastiveSettings
from xmodal._solvers.contrastive.towers import faded, familiarity
from xmodal._solvers.contrastive.trainer import Trainer
from xmodal._solvers.pairs import Pairs
from xmodal._validation.folds import Fold
from xmodal._validation.scores import HeldOut
from xmodal._validation.thresholds import FOLD_ROWS


class FoldTrainer:
    """A trainer on the training rows of a fold, and the pairs that are held out from it."""

    def __init__(
        self, pairs: Pairs, fold: Fold, settings: ContrastiveSettings, aligned: bool, work: Work
    ) -> None:
        self.trainer = Trainer(pairs[fold.train], settings, work)
        self.held = HeldOut(pairs.views, fold.held, pairs.groups, pairs.labels)
        #: For aligned views, the familiarity of each view's held-out items.
        self._weights = None
        if aligned:
            both = zip(self.trainer.fades(), self.held.items, strict=True)
            self._weights = [familiarity(fade, items.load()) for fade, items in both]

    def embeddings(self, blend: float) -> list[np.ndarray]:
        """The embeddings of each view's held-out items, before any fading."""
        return [self.trainer.embed(rows, i, blend) for i, rows in enumerate(self.held.items)]

    def scores(self, blend: float, strengths: Sequence[float]) -> list[np.ndarray]:
        """How well each held-out group is found, for each strength of the hub correction."""
        embeddings = self.embeddings(blend)
        if not any(strengths):
            return [self._score(embeddings, blend)] * len(strengths)
        hubs, work = self.trainer.hubs(blend), self.trainer.work
        offsets = [hubs.offsets(items, i, work) for i, items in enumerate(embeddings)]

        def score(strength: float) -> np.ndarray:
            columns = [hubs.columns(strength * each, i) for i, each in enumerate(offsets)]
            both = zip(embeddings, columns, strict=True)
            return self._score([np.hstack(parts, dtype=np.float32) for parts in both], blend)

        return work.map(score, strengths)

    def beaten(self, blend: float) -> np.ndarray:
        """For each held-out pair, the share of made-up pairs that agree better."""
        embeddings, random = self.embeddings(blend), np.random.default_rng(0)
        groups, places = self.held.groups, self.held.places
        left, right = random.integers(len(groups), size=(2, FOLD_ROWS))
        apart, rows = groups[left] != groups[right], np.arange(len(groups))

        def agreement(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            products = [
                (embeddings[i][places[i][left]] * embeddings[j][places[j][right]]).sum(1)
                for i, j in combinations(range(len(embeddings)), 2)
            ]
            return np.sum(products, axis=0)

        chance = np.sort(agreement(left[apart], right[apart]))
        return 1 - np.searchsorted(chance, agreement(rows, rows)) / max(len(chance), 1)

    def _score(self, embeddings: Sequence[np.ndarray], blend: float) -> np.ndarray:
        """How well pairs are found and, as far as labels count, topics."""
        if self._weights and blend < 1:
            width = self.held.items[0].shape[1]
            embeddings = [
                faded(*each, width) for each in zip(embeddings, self._weights, strict=True)
            ]
        by_pair = self.held.pair_scores(embeddings)
        if self.held.labels is None:
            return by_pair
        weight = self.trainer.settings.label_weight
        return (1 - weight) * by_pair + weight * self.held.topic_scores(embeddings)
