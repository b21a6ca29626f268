"""The order in which candidates are tried, and when one displaces another."""

from collections.abc import Callable
from dataclasses import replace

from xmodal._auto.candidates import LINEAR, Candidate, Features, Recipe, feature_options
from xmodal._auto.sample import Sample
from xmodal._auto.screening import Screened, labels_recur, screen
from xmodal._auto.validation import Trial, Validation
from xmodal._core.work import Work

#: Fewer pairs than this cannot tell candidates apart.
MIN_PAIRS = 12
#: The share of the time that screening may take.
SCREENING_SHARE = 0.6
#: The most labels for SemanticMatching, training rows for a blend, and width for no training.
MAX_LABELS, MAX_BLENDED_ROWS, MAX_UNTRAINED_WIDTH = 256, 20_000, 4096
#: Differences in score below this are rounding.
TIE = 1e-4
#: Fine detail that finds pairs only this much better costs more in topical retrieval than it gains.
BROAD_MARGIN = 0.01


class Search:
    """A search that has a `winner` at any moment, so that the clock can stop it anywhere."""

    def __init__(self, sample: Sample, n_rows: int, work: Work, step: Callable[[], object]) -> None:
        self.sample, self.work = sample, work
        self.validation = Validation(sample, work, step)
        self.blends = n_rows <= MAX_BLENDED_ROWS
        self.supervised = labels_recur(sample)
        self.semantic = self.supervised and len(sample.labels.names) <= MAX_LABELS  # type: ignore[union-attr]
        self.best: Trial | None = None
        self.broad: Trial | None = None
        few = len(sample) < MIN_PAIRS
        maps = [Screened(LINEAR if few else feature_options(c)[0]) for c in sample.columns]
        self.default = self._semantic(maps) if self.semantic else self._cca(maps)

    @property
    def winner(self) -> Candidate:
        """The best candidate so far."""
        if self.broad and not _beats(self.best, self.broad, 1, BROAD_MARGIN):
            return self.broad.candidate
        return self.best.candidate if self.best else Candidate((self.default,))

    def run(self) -> None:
        """Try candidates until they, or the time, run out."""
        if len(self.sample) < MIN_PAIRS:
            return
        with self.sample.clock.share(1):
            self._offer(self.default)
            for recipe in self._untrained():
                self._offer(recipe, caution=1 if self.semantic else 0)
            if self.best and self.best.score > 1 - TIE:
                return
            ranked = screen(self.sample, self.work, SCREENING_SHARE)
            if self.semantic:
                self._match_labels(ranked)
            else:
                self._match_pairs(ranked)

    def _match_labels(self, ranked: list[list[Screened]]) -> None:
        first, *others = (self._semantic(_nth(ranked, k)) for k in range(3))
        # Screening and averaging are better bets than one noisy score, so a tie goes to them.
        candidate = Candidate((first,))
        self._offer(candidate, caution=-1)
        if self.blends:
            candidate = candidate.with_share(others[0], 1 / 2).with_share(others[1], 1 / 3)
            self._offer(candidate, caution=-0.5)
        posteriors = self.winner
        rivals = [self._cca(_nth(ranked, 0))]
        if len(ranked) == 2:
            rivals.append(Recipe("MDLL", first.features))
        for recipe in rivals:
            self._offer(recipe, caution=1)
        if self.blends:
            for recipe in rivals:
                for share in (0.05, 0.15, 0.4):
                    self._offer(posteriors.with_share(recipe, share), caution=1)

    def _match_pairs(self, ranked: list[list[Screened]]) -> None:
        maps = _nth(ranked, 0)
        if self.sample.labels is None:
            self._try_broad(maps)
        elif self.supervised and len(maps) == 2:
            self._offer(Recipe("MDLL", tuple(entry.features for entry in maps)))
        linear = [
            next((e for e in entries if e.features.kernel == "linear"), Screened(LINEAR))
            for entries in ranked
        ]
        starts = [self.default, self._cca(maps), self._cca(linear)]
        tuned = sorted(filter(None, map(self._tune_weighting, starts)), key=lambda t: -t.score)
        if not tuned:
            return
        leader = self._tune_ridges(tuned[0])
        if self.blends:
            second = self._tune_weighting(self._cca(_nth(ranked, 1)))
            for other in filter(None, [*tuned[1:], second]):
                self._offer(self.best.candidate.with_share(other.candidate.recipes[0], 1 / (1 + len(self.best.candidate.recipes))), caution=1)

    def _try_broad(self, maps: list[Screened]) -> None:
        """Models that predict the main directions of one view, the narrowest views first."""
        widths = [view.shape[1] for view in self.sample.views]
        for anchor in sorted(range(len(maps)), key=widths.__getitem__)[:2]:
            chosen = [Screened(LINEAR) if i == anchor else entry for i, entry in enumerate(maps)]
            recipe = replace(self._cca(chosen), anchor=anchor, weighting=1.0)
            trial = self.validation.trial(Candidate((recipe,)))
            if _beats(trial, self.broad, 1):
                self.broad = trial

    def _tune_weighting(self, recipe: Recipe) -> Trial | None:
        """All weightings share one fit."""
        best = None
        for weighting in (2.0, 1.0, 4.0):
            trial = self._offer(replace(recipe, weighting=weighting))
            best = trial if _beats(trial, best) else best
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
                    if trial is None or not _beats(trial, best, 0.5):
                        break
                    best = trial
                if best is not start:
                    break
        return best

    def _offer(self, entry: Recipe | Candidate, caution: float = 0.5) -> Trial | None:
        """Score a candidate. It takes the lead if it gains more than `caution` standard errors."""
        trial = self.validation.trial(Candidate((entry,)) if isinstance(entry, Recipe) else entry)
        if _beats(trial, self.best, caution):
            self.best = trial
        return trial

    def _untrained(self) -> list[Recipe]:
        """Views of one width may be aligned already."""
        columns = self.sample.columns
        widths = {len(stats.mean) for stats in columns}
        any_sparse = any(stats.sparse for stats in columns)
        if len(widths) > 1 or (any_sparse and max(widths) > MAX_UNTRAINED_WIDTH):
            return []
        scalings = [None, "tfidf"] if any_sparse else ["unit", "pearson", None]
        return [Recipe("no training", (Features("linear", s),) * len(columns)) for s in scalings]

    @staticmethod
    def _semantic(maps: list[Screened]) -> Recipe:
        return Recipe("SemanticMatching", tuple(entry.features for entry in maps))

    @staticmethod
    def _cca(maps: list[Screened]) -> Recipe:
        features, ridges = zip(*((entry.features, entry.ridge) for entry in maps), strict=True)
        return Recipe("CCA", features, ridges, weighting=2.0)


def _nth(ranked: list[list[Screened]], k: int) -> list[Screened]:
    return [entries[min(k, len(entries) - 1)] for entries in ranked]


def _beats(new: Trial | None, old: Trial | None, caution: float = 0, margin: float = TIE) -> bool:
    if new is None or old is None:
        return new is not None
    gain, error = new.gain_over(old)
    return gain > margin + caution * error
