"""Choosing the model that best finds an item's own pair."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from xmodal._core.groups import complete
from xmodal._core.rows import Rows
from xmodal._models.pipeline import ViewPipeline
from xmodal._models.selection.candidates import AS_GIVEN, Candidate, Recipe
from xmodal._models.selection.contest import BLEND_GAIN, Contest, Outcome
from xmodal._models.selection.correlation import (
    broad_cca,
    cca_on,
    is_solved,
    offer_untrained,
    pairs_are_hard,
    tune_cca,
)
from xmodal._models.selection.cross_validation import CrossValidation
from xmodal._models.selection.sample import Sample
from xmodal._models.selection.screening import nth_best, screen_by_pairs
from xmodal._solvers.blends import blend_views
from xmodal._solvers.hubs import Hubs
from xmodal._solvers.pairs import Pairs
from xmodal._validation.folds import Fold, group_order, make_folds
from xmodal._validation.gains import surely_beats
from xmodal._validation.scores import HeldOut
from xmodal._validation.thresholds import LIKELY, TIE

#: The share of the time that the sample may take, before the final.
SAMPLE_TIME = 0.6
#: The final's most folds, the groups that they hold out, and the most rows that one learns from.
FINAL_FOLDS, FINAL_GROUPS, FINAL_ROWS = 4, 350, 30_000
#: The strengths of hub correction that are tried, and the bank that they are tried with.
STRENGTHS, TRIAL_BANK = (0.0, 0.35, 0.7, 1.0), 1024
#: The shares of a blend that go to the sample's winner.
RIVAL_SHARES = (0.5, 0.25, 0.1)
#: The units of a hidden layer, the fewest groups that it is tried on, and what it costs in fits
#: without one.
HIDDEN, HIDDEN_GROUPS, HIDDEN_COST = 1024, 4000, 4


def choose_for_pairs(sample: Sample, *, or_topics: bool = False) -> Outcome:
    """Tune CCA on the sample. The best then meets `Contrastive` in a final, on all the rows.

    With `or_topics`, a broad CCA wins at once if pairs turn out to be too hard to find.
    """
    data, clock, contest = sample.data, sample.clock, CrossValidation(sample).pairs
    with clock.until(SAMPLE_TIME):
        if data.untrained:
            offer_untrained(contest, sample)
            if is_solved(contest):
                return Outcome(Candidate.of(data.untrained), contest)
        ranked = screen_by_pairs(sample)
        first = Candidate.of(cca_on(nth_best(ranked, 0)))
        contest.offer(first)
        or_topics = or_topics and not data.untrained and pairs_are_hard(contest, sample, ranked)
        tune_cca(contest, ranked)
    if or_topics and pairs_are_hard(contest, sample, ranked):
        contest.scores(broad := Candidate.of(broad_cca(contest, sample, ranked)))
        return Outcome(broad, contest)
    rival = contest.leader or first
    pairs = np.flatnonzero(complete(data.views))
    folds = make_folds(data.groups[pairs], data.seed, n_folds=FINAL_FOLDS, enough=FINAL_GROUPS)
    if not folds or clock.hurried or (is_solved(contest) and not data.untrained):
        return Outcome(Candidate.of(data.untrained) if data.untrained else rival, contest)
    final = _Final(sample, [Fold(pairs[fold.train], pairs[fold.held]) for fold in folds])
    return final.for_aligned(rival) if data.untrained else final.for_unaligned(rival)


class _Final:
    """A contest on folds of all the rows, in which each candidate gets its best hub correction."""

    def __init__(self, sample: Sample, folds: list[Fold]) -> None:
        self.sample, self.folds = sample, [_FinalFold(sample, fold) for fold in folds]
        self.contest = Contest("pair NDCG", self._measure)
        self.contrastive = Recipe("Contrastive", (AS_GIVEN,) * len(sample.views))

    def for_unaligned(self, rival: Candidate) -> Outcome:
        """A tie between `Contrastive` and the rival goes to the rival, as the cheaper."""
        contest, best = self.contest, Candidate.of(self.contrastive)
        seconds = self._enter(best, rival)
        contest.offer(best)
        if self.sample.data.n_groups >= HIDDEN_GROUPS:
            deeper = Candidate.of(replace(self.contrastive, hidden=HIDDEN))
            if self.sample.clock.allows(HIDDEN_COST * seconds) and contest.offer(deeper, LIKELY):
                best = deeper
        contest.offer(self._with_hubs(rival), 0, -TIE)
        for share in RIVAL_SHARES:
            contest.offer(self._with_hubs(best.mixed(rival, share)), LIKELY, BLEND_GAIN)
        return Outcome(contest.leader or rival, contest)

    def for_aligned(self, rival: Candidate) -> Outcome:
        """`Contrastive` has guarded aligned views itself, so only a sure gain displaces it."""
        data, clock, contest = self.sample.data, self.sample.clock, self.contest
        assert data.untrained is not None
        before = clock.elapsed
        fitted = data.fit(self.contrastive)
        clock.credit(clock.elapsed - before)
        start, untrained = Candidate.of(self.contrastive), Candidate.of(data.untrained)
        if not fitted.model_.blend_:
            start = replace(untrained, hubs=fitted.model_.hubs_)
        self._enter(start, rival)
        contest.scores(untrained)
        winner, baseline = start, contest.scores(start)
        for share in (1.0, *RIVAL_SHARES):
            candidate = self._with_hubs(start.mixed(rival, share))
            scores = contest.scores(candidate)
            sure = scores is not None and baseline is not None and surely_beats(scores, baseline)
            if sure and contest.beats(candidate, winner, 0):
                winner = candidate
        return Outcome(winner, contest, {self.contrastive: fitted})

    def _enter(self, first: Candidate, rival: Candidate) -> float:
        """Keep the folds that there is time for, and one at least. Returns what they take."""
        clock, count, seconds = self.sample.clock, 0, 0.0
        for fold in self.folds:
            if count and not clock.allows(seconds / count):
                break
            before = clock.elapsed
            with suppress(ValueError):  # the fold has nothing to learn
                fold.fit(first)
            if not count:
                clock.credit(seconds := clock.elapsed - before)
                before = clock.elapsed
            with suppress(ValueError):
                fold.fit(rival)
            count, seconds = count + 1, seconds + clock.elapsed - before
        self.folds = self.folds[:count]
        return seconds

    def _measure(self, candidate: Candidate) -> np.ndarray | None:
        try:
            return np.concatenate([fold.scores(candidate) for fold in self.folds])
        except ValueError:
            return None

    def _with_hubs(self, candidate: Candidate) -> Candidate:
        plain, *corrected = (replace(candidate, hubs=strength) for strength in STRENGTHS)
        best = max(corrected, key=self.contest.mean)
        best = best if self.contest.beats(best, plain, LIKELY) else plain
        for other in set(corrected) - {best}:
            self.contest.results.pop(other, None)
        return best


class _FinalFold:
    """Held-out items, a bank of training items, and each recipe's embeddings of both."""

    def __init__(self, sample: Sample, fold: Fold) -> None:
        self.sample, data = sample, sample.data
        order = np.argsort(group_order(data.groups[fold.train], data.seed), kind="stable")
        self.train = np.sort(fold.train[order[:FINAL_ROWS]])
        self.held = HeldOut(data.views, fold.held, data.groups)
        random = np.random.default_rng(data.seed)
        banks, self.bank_groups = Pairs.of(data.views, None)[self.train].bank(TRIAL_BANK, random)
        self.banks = [Rows(bank.load(), bank.what) for bank in banks]
        self.embeddings: dict[Recipe, list[np.ndarray]] = {}
        self.as_they_are: dict[Recipe, list[np.ndarray]] = {}

    def fit(self, candidate: Candidate) -> None:
        """Embed the items, and then the banks, by each recipe that is new."""
        for recipe in candidate.recipes:
            if recipe not in self.embeddings:
                model = self.sample.data.fit(recipe, self.train, self.sample.width)
                items, banks = (_embedded(model, rows) for rows in (self.held.items, self.banks))
                end = -model.capabilities.hub_columns or None
                self.as_they_are[recipe] = items
                self.embeddings[recipe] = [rows[:, :end] for rows in (*items, *banks)]
                self.sample.step()

    def scores(self, candidate: Candidate) -> np.ndarray:
        """One for each held-out group."""
        self.fit(candidate)
        if candidate.as_it_is:
            return self.held.pair_scores(self.as_they_are[candidate.recipes[0]])
        members = [self.embeddings[recipe] for recipe in candidate.recipes]
        blended = blend_views(members, candidate.shares, candidate.length_powers)
        items, banks = blended[: len(self.banks)], blended[len(self.banks) :]
        if candidate.hubs:
            hubs = Hubs.fit(banks, self.bank_groups)
            items = [hubs.corrected(rows, i, candidate.hubs) for i, rows in enumerate(items)]
        return self.held.pair_scores(items)


def _embedded(model: ViewPipeline, views: list[Rows]) -> list[np.ndarray]:
    return [np.asarray(model.transform(rows, view=i), np.float32) for i, rows in enumerate(views)]
