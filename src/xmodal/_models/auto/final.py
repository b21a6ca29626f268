"""The final, for finding pairs: the search's winner meets `Contrastive`, on all the rows.

`Contrastive` validates itself, so its folds serve for everything: its rivals are fitted on their
training rows, and blends and hub corrections need only the held-out embeddings.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._models.auto.candidates import Candidate, Recipe, blend
from xmodal._models.auto.clock import Clock
from xmodal._models.auto.trials import TIE, Trial, beats, surely_beats
from xmodal._models.pipeline import ViewPipeline
from xmodal._solvers.held_out import pair_ranks
from xmodal._solvers.hubs import Hubs
from xmodal._solvers.pairs import Pairs

#: The strengths of hub correction that are tried, and the bank that they are tried with.
STRENGTHS, TRIAL_BANK = (0.0, 0.35, 0.7, 1.0), 1024
#: The most rows on which a rival of `Contrastive` is fitted for a fold.
MAX_RIVAL_ROWS = 30_000
#: The shares of a blend that go to the search's winner, and to no training.
RIVAL_SHARES, UNTRAINED_SHARES = (0.5, 0.25), (0.5, 0.85, 0.95)
#: What a blend must gain to be worth its extra width.
BLEND_MARGIN = 0.001
#: The standard errors that displace `Contrastive` on aligned views, where it keeps most of them.
ALIGNED_CAUTION = 1.5

Embed = Callable[[Rows, int], np.ndarray]


@dataclass
class Fold:
    """Held-out pairs, a bank of training items, and each recipe's embeddings of both."""

    train: Pairs
    held: Pairs

    def __post_init__(self) -> None:
        found = [self.held.distinct(i) for i in range(len(self.held.views))]
        self.places = [places for _, places in found]
        banks, self.bank_groups = self.train.bank(TRIAL_BANK, np.random.default_rng(0))
        items = [view.take(rows) for view, (rows, _) in zip(self.held.views, found, strict=True)]
        self.rows = [Rows(view.load(), view.what) for view in (*items, *banks)]
        self.groups = np.unique(self.held.groups[self.held.rows], return_inverse=True)[1]
        self.embeddings: dict[Recipe, list[np.ndarray]] = {}

    def enter(self, recipe: Recipe, embed: Embed) -> None:
        """Embed the items, then the bank, of each view."""
        n_views = len(self.places)
        self.embeddings[recipe] = [embed(rows, i % n_views) for i, rows in enumerate(self.rows)]

    def scores(self, candidate: Candidate, work: Work) -> list[np.ndarray]:
        """For each of the `STRENGTHS`, each held-out group's mean NDCG."""
        parts = zip(*(self.embeddings[recipe] for recipe in candidate.recipes), strict=True)
        joined = [blend(each, candidate.weights, candidate.length_powers) for each in parts]
        joined = [rows.astype(np.float32, copy=False) for rows in joined]
        items, banks = joined[: len(self.places)], joined[len(self.places) :]
        hubs = Hubs.fit(banks, self.bank_groups)
        offsets = [hubs.offsets(rows, i, work) * hubs.length**2 for i, rows in enumerate(items)]
        offsets = [each.astype(np.float32) for each in offsets]
        gains = np.zeros((len(STRENGTHS), len(self.held)))
        directions = list(combinations(range(len(items)), 2))
        for i, j in directions:
            products = items[i] @ items[j].T

            def gain(
                strength: float, i: int = i, j: int = j, scores: np.ndarray = products
            ) -> np.ndarray:
                scores = scores - strength * offsets[j]
                scores -= strength * offsets[i][:, None]
                ranks = pair_ranks(scores, self.places[i], self.places[j])
                return np.mean(1 / np.log2(1.0 + np.array(ranks)), axis=0)

            gains += work.map(gain, STRENGTHS)
        sizes = np.bincount(self.groups) * len(directions)
        return [np.bincount(self.groups, each) / sizes for each in gains]


class Final:
    """It has a `winner` at any moment, so that the clock can stop it anywhere.

    Parameters
    ----------
    fit : function
        Fits a recipe on some views, at a cost that suits a trial.
    untrained : Recipe or None
        For aligned views: the rows as they are, which only clear evidence displaces.
    """

    def __init__(
        self,
        fit: Callable[[Recipe, Sequence[Rows]], ViewPipeline],
        untrained: Recipe | None,
        clock: Clock,
        work: Work,
    ) -> None:
        self.fit, self.untrained, self.clock, self.work = fit, untrained, clock, work
        self.folds: list[Fold] = []
        self.trials: dict[Candidate, Trial | None] = {}
        self.best: Trial | None = None

    @property
    def winner(self) -> Candidate | None:
        """The best candidate so far."""
        if self.untrained:
            plain = Candidate((self.untrained,))
            if not surely_beats(self.best, self.trials.get(plain)):
                return plain
        return self.best.candidate if self.best else None

    def enter_validated(self, recipe: Recipe, folds: Sequence[tuple[Pairs, Pairs, Embed]]) -> None:
        """Try a `Contrastive` on its own folds. The first one brings them."""
        if not self.folds:
            self.folds = [Fold(train, held) for train, held, _ in folds]
            if self.untrained and folds:
                self._enter(self.untrained)
                self._offer(Candidate((self.untrained,)))
        if folds:
            for fold, (_, _, embed) in zip(self.folds, folds, strict=True):
                fold.enter(recipe, embed)
            self._offer(Candidate((recipe,)))

    def enter_rival(self, rival: Candidate) -> None:
        """Try the search's winner. A tie goes to it, as the cheaper, unless views are aligned."""
        for recipe in rival.recipes:
            if recipe not in self.folds[0].embeddings:
                self._enter(recipe, self.clock.check)
        self._offer(rival, caution=ALIGNED_CAUTION * bool(self.untrained), margin=-TIE)

    def try_blends(self, rival: Candidate) -> None:
        """Try the rival with the best `Contrastive`, and with no training."""
        alone = [
            t for t in self.trials.values() if t and t.candidate.recipes[0].model == "Contrastive"
        ]
        (contrastive,) = max(alone, key=lambda trial: trial.score).candidate.recipes
        for candidate in self._blends(rival, contrastive):
            self.clock.check()
            self._offer(candidate, ALIGNED_CAUTION if self.untrained else 0.5, BLEND_MARGIN)

    def _blends(self, rival: Candidate, contrastive: Recipe) -> Iterator[Candidate]:
        for share in RIVAL_SHARES:
            yield rival.with_share(contrastive, 1 - share)
        if self.untrained and self.untrained not in rival.recipes:
            for share in UNTRAINED_SHARES:
                yield rival.with_share(self.untrained, share)

    def _enter(self, recipe: Recipe, check: Callable[[], None] = lambda: None) -> None:
        for fold in self.folds:
            check()
            train = fold.train
            if len(train) > MAX_RIVAL_ROWS:
                order = np.argsort(train.group_order(np.random.default_rng(0)), kind="stable")
                train = train[np.sort(order[:MAX_RIVAL_ROWS])]
            fold.enter(recipe, self.fit(recipe, train.paired())._embed)

    def _offer(self, candidate: Candidate, caution: float = 0.5, margin: float = TIE) -> None:
        """Score it with each hub correction. Its best leads if it gains enough."""
        scores = np.hstack([fold.scores(candidate, self.work) for fold in self.folds])
        plain, *corrected = (
            Trial(replace(candidate, hubs=strength), each)
            for strength, each in zip(STRENGTHS, scores, strict=True)
        )
        best = max(corrected, key=lambda trial: trial.score)
        best = best if beats(best, plain, 0.5) else plain
        self.trials |= {trial.candidate: trial for trial in (plain, best)}
        if beats(best, self.best, caution, margin):
            self.best = best
