"""The order in which candidates are tried, and when one displaces another."""

from collections.abc import Callable
from dataclasses import replace

from xmodal._core.work import Work
from xmodal._models.auto.candidates import LINEAR, Candidate, Features, Recipe, feature_options
from xmodal._models.auto.sample import Sample
from xmodal._models.auto.screening import Screened, labels_recur, screen
from xmodal._models.auto.trials import TIE, Trial, beats
from xmodal._models.auto.validation import Validation

#: Fewer pairs than this cannot tell candidates apart.
MIN_PAIRS = 12
#: The share of the time that screening may take.
SCREENING_SHARE = 0.7
#: The most labels for SemanticMatching, training rows for a blend, and width for no training.
MAX_LABELS, MAX_BLENDED_ROWS, MAX_UNTRAINED_WIDTH = 256, 20_000, 4096
#: A runner-up among maps must predict at least this share as well as the best.
CLOSE = 0.9
#: What a blend of different models must gain to be worth its extra width.
BLEND_MARGIN = 0.001
#: Where pairs are hard to find, fine detail that finds them only a little better costs more in
#: topical retrieval than it gains. So below this score a broad model is tried, and favoured.
HARD_TO_FIND, BROAD_MARGIN = 0.5, 0.015
#: The most ridge on the views that predict a broad model's anchor.
BROAD_RIDGE = 2.0


class Search:
    """A search that has a `winner` at any moment, so that the clock can stop it anywhere."""

    def __init__(self, sample: Sample, goal: str, work: Work, step: Callable[[], object]) -> None:
        self.sample, self.goal, self.work = sample, goal, work
        self.validation = Validation(sample, work, step)
        self.blends = sample.n_groups <= MAX_BLENDED_ROWS
        self.supervised = labels_recur(sample)
        n_labels = 0 if sample.labels is None else len(sample.labels.names)
        self.semantic = self.supervised and n_labels <= MAX_LABELS
        self.best: Trial | None = None
        self.broad: Trial | None = None
        self.presumed: Recipe | None = None
        few = len(sample) < MIN_PAIRS
        maps = [Screened(LINEAR if few else feature_options(c)[0]) for c in sample.columns]
        self.default = self._semantic(maps) if self.semantic else self._cca(maps)

    @property
    def winner(self) -> Candidate:
        """The best candidate so far."""
        if self.presumed:
            return Candidate((self.presumed,))
        if self.broad and self.for_topics:
            return self.broad.candidate
        return self.best.candidate if self.best else Candidate((self.default,))

    @property
    def for_topics(self) -> bool:
        """The goal, as given or as the data suggests."""
        if self.goal != "auto":
            return self.goal == "topics"
        return self.supervised or bool(
            self.broad and not beats(self.best, self.broad, 1, BROAD_MARGIN)
        )

    @property
    def rivals(self) -> list[Candidate]:
        """The best candidate of each kind of model, the winner first."""
        trials = sorted(filter(None, self.validation.trials.values()), key=lambda t: -t.score)
        kinds: dict[frozenset[str], Candidate] = {}
        for candidate in (self.winner, *(trial.candidate for trial in trials)):
            kind = frozenset(recipe.model for recipe in candidate.recipes)
            if len(kind) == 1:
                kinds.setdefault(kind, candidate)
        return list(kinds.values())

    def run(self, share: float) -> None:
        """Try candidates until they, or this share of the time, run out."""
        if len(self.sample) < MIN_PAIRS:
            return
        with self.sample.clock.share(share):
            self._offer(self.default)
            untrained = self._try_untrained()
            if self.best and self.best.score > 1 - TIE:
                return
            ranked = screen(self.sample, self.work, SCREENING_SHARE)
            if self.semantic:
                self._match_labels(ranked, untrained)
            else:
                self._match_pairs(ranked, untrained)

    def _try_untrained(self) -> Trial | None:
        """Views of one width may be aligned already."""
        columns = self.sample.columns
        widths = {len(stats.mean) for stats in columns}
        any_sparse = any(stats.sparse for stats in columns)
        if len(widths) > 1 or (any_sparse and max(widths) > MAX_UNTRAINED_WIDTH):
            return None
        best = None
        for scaling in [None, "tfidf"] if any_sparse else ["unit", "pearson", None]:
            recipe = Recipe("no training", (Features("linear", scaling),) * len(columns))
            trial = self.validation.trial(Candidate((recipe,)))
            best = trial if beats(trial, best) else best
        # It has nothing to overfit, so without labels a tie goes to it.
        if best and beats(best, self.best, *((1, TIE) if self.supervised else (-0.5, -TIE))):
            self.best = best
        return best

    def _match_labels(self, ranked: list[list[Screened]], untrained: Trial | None) -> None:
        first, second, third = (self._semantic(_nth(ranked, k)) for k in range(3))
        # Screening is a better bet than one noisy score, so a tie, or lack of time, goes to it.
        if self.best is None or self.best.candidate.recipes == (self.default,):
            self.presumed = first
        self._offer(first, caution=-1)
        self.presumed = None
        rivals = [self._offer(self._cca(_nth(ranked, 0))), untrained]
        if len(ranked) == 2:
            rivals.append(self._offer(Recipe("MDLL", first.features)))
        if self.blends and len({first, second, third}) > 1:
            average = Candidate((first,)).with_share(second, 1 / 2).with_share(third, 1 / 3)
            self._offer(average, caution=0)
        self._try_blends(rivals, shares=(0.1, 0.4))

    def _match_pairs(self, ranked: list[list[Screened]], untrained: Trial | None) -> None:
        maps = _nth(ranked, 0)
        starts = [self._tune_weighting(self._cca(maps))]
        hard = self.goal == "auto" and self.best and self.best.score < HARD_TO_FIND
        if self.sample.labels is None and (hard or self.goal == "topics"):
            self._try_broad(maps)
        if self.supervised and len(maps) == 2:
            self._offer(Recipe("MDLL", tuple(entry.features for entry in maps)))
        linear = [
            next((e for e in entries if e.features.kernel == "linear"), Screened(LINEAR))
            for entries in ranked
        ]
        for recipe in (self._cca(linear), self.default, self._cca(_nth(ranked, 1))):
            starts.append(self._tune_weighting(recipe))
        found = sorted(filter(None, starts), key=lambda trial: -trial.score)
        if found:
            tuned = self._tune_ridges(found[0])
            self._try_blends([tuned, *found[1:3], untrained], shares=(0.5,))

    def _try_broad(self, maps: list[Screened]) -> None:
        """Models that predict the main directions of one view, the narrowest views first."""
        widths = [view.shape[1] for view in self.sample.views]
        for anchor in sorted(range(len(maps)), key=widths.__getitem__)[:2]:
            chosen = [replace(entry, ridge=min(entry.ridge, BROAD_RIDGE)) for entry in maps]
            chosen[anchor] = Screened(LINEAR)
            recipe = replace(self._cca(chosen), anchor=anchor, weighting=1.0)
            trial = self.validation.trial(Candidate((recipe,)))
            if beats(trial, self.broad, 1):
                self.broad = trial

    def _try_blends(self, others: list[Trial | None], shares: tuple[float, ...]) -> None:
        """The leader with a share of each other single recipe."""
        leader = self.best
        if leader is None or not self.blends:
            return
        for other in filter(None, others):
            (recipe,) = other.candidate.recipes
            for share in () if recipe in leader.candidate.recipes else shares:
                trial = self._offer(leader.candidate.with_share(recipe, share), margin=BLEND_MARGIN)
                if not beats(trial, leader):
                    break

    def _tune_weighting(self, recipe: Recipe) -> Trial | None:
        """All weightings share one fit."""
        best = None
        for weighting in (2.0, 1.0, 4.0):
            trial = self._offer(replace(recipe, weighting=weighting))
            best = trial if beats(trial, best) else best
        return best

    def _tune_ridges(self, best: Trial) -> Trial:
        """Walk all the ridges together and then, for two views, each alone."""
        n_views = len(self.sample.views)
        for moved in [range(n_views), *([[0], [1]] if n_views == 2 else [])]:
            for factor in (0.2, 5):
                start = best
                for _ in range(3):
                    (recipe,) = best.candidate.recipes
                    ridges = [r * factor if i in moved else r for i, r in enumerate(recipe.ridges)]
                    trial = self._tune_weighting(replace(recipe, ridges=tuple(ridges)))
                    if trial is None or not beats(trial, best, 0.5):
                        break
                    best = trial
                if best is not start:
                    break
        return best

    def _offer(
        self, entry: Recipe | Candidate, caution: float = 1, margin: float = TIE
    ) -> Trial | None:
        """Score a candidate. It leads if it gains `margin` plus `caution` standard errors."""
        trial = self.validation.trial(Candidate((entry,)) if isinstance(entry, Recipe) else entry)
        if beats(trial, self.best, caution, margin):
            self.best = trial
        return trial

    @staticmethod
    def _semantic(maps: list[Screened]) -> Recipe:
        return Recipe("SemanticMatching", tuple(entry.features for entry in maps))

    @staticmethod
    def _cca(maps: list[Screened]) -> Recipe:
        features, ridges = zip(*((entry.features, entry.ridge) for entry in maps), strict=True)
        return Recipe("CCA", features, ridges, weighting=2.0)


def _nth(ranked: list[list[Screened]], k: int) -> list[Screened]:
    """Each view's k-th best kind of map, at its best bandwidth."""
    chosen = []
    for entries in ranked:
        kinds: dict[Features, Screened] = {}
        for entry in entries:
            kinds.setdefault(replace(entry.features, gamma=1.0), entry)
        close = [e for e in kinds.values() if e.correlation >= CLOSE * entries[0].correlation]
        chosen.append(close[k] if k < len(close) else entries[0])
    return chosen
