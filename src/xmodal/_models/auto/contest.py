"""The whole choice: a search on a sample, then a final or a guard, then the winner's fit."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from xmodal._core.labels import Labels
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL, Work
from xmodal._models.auto.candidates import AS_GIVEN, MAX_LANDMARKS, Candidate, Recipe
from xmodal._models.auto.clock import Clock
from xmodal._models.auto.final import Final
from xmodal._models.auto.guard import guarded
from xmodal._models.auto.refit import fit_contrastive, refit
from xmodal._models.auto.sample import Sample
from xmodal._models.auto.screening import labels_recur
from xmodal._models.auto.search import MAX_UNTRAINED_WIDTH, MIN_PAIRS, Search
from xmodal._models.auto.trials import TIE, leaderboard
from xmodal._models.pipeline import ViewPipeline
from xmodal._solvers.alignment import are_aligned
from xmodal._solvers.scaling import Columns

#: A search cut short by a limit below this many seconds has no final, and is refitted with no more
#: landmarks than it used, so that the whole fit stays quick.
HURRIED = 10
#: The share of the time that the search may take, if a final or a guard may follow.
SEARCH_SHARE = 0.6
#: The units of a hidden layer, the fewest groups that it is tried on, and what it costs in fits
#: without one.
HIDDEN, HIDDEN_GROUPS, HIDDEN_COST = 1024, 4000, 4


@dataclass
class Contest:
    """After `run`, it has the `winner`, and the `leaderboard` of the round that decided."""

    views: Mapping[str, Rows]
    columns: Sequence[Columns]
    labels: Labels | None
    time_limit: float | None
    seed: int
    work: Work

    def run(self, goal: str, step: Callable[[], object]) -> None:
        """Choose."""
        views = list(self.views.values())
        self.clock = Clock(self.time_limit)
        self.fitted: dict[Recipe, ViewPipeline] = {}
        self.sample = sample = Sample(views, self.columns, self.labels, self.seed, self.clock)
        untrained = self._untrained()
        if untrained and goal == "auto" and not labels_recur(sample):
            goal = "pairs"

        search = Search(sample, goal, SERIAL if sample.small else self.work, step)
        search.run(1.0 if search.supervised and not untrained else SEARCH_SHARE)
        self.for_topics, self.by_labels = search.for_topics, self.labels is not None
        self.hurried = self.clock.ran_out and (self.time_limit or 0) < HURRIED
        self.winner, trials = search.winner, search.validation.trials
        solved = search.best and search.best.score > 1 - TIE
        if untrained:
            self.winner = Candidate((untrained,))
        if untrained and search.supervised and len(sample) >= MIN_PAIRS:
            self.winner = guarded(search.validation, search.rivals, untrained, goal == "auto")
        elif (untrained or not (self.for_topics or solved)) and not self.hurried:
            final = self._final(search.rivals[0], untrained, step)
            if final.trials and final.winner:
                self.winner, trials, self.by_labels = final.winner, final.trials, False
        self.leaderboard = leaderboard(trials, self.winner)

    def fit(self, recipe: Recipe) -> ViewPipeline:
        """One of the winner's recipes, fitted on all the rows."""
        if recipe in self.fitted:
            return self.fitted[recipe]
        # Beside Contrastive, more landmarks add little and cost much.
        few = self.hurried or any(each in self.fitted for each in self.winner.recipes)
        most = self.sample.width if few else MAX_LANDMARKS
        return refit(recipe, self.views, self.columns, self.labels, most, self.seed, self.work)

    def _untrained(self) -> Recipe | None:
        """The recipe that leaves the views as they are, if they are aligned already."""
        wide = any(c.sparse and len(c.mean) > MAX_UNTRAINED_WIDTH for c in self.columns)
        if wide or not are_aligned(self.sample.views):
            return None
        return Recipe("no training", (AS_GIVEN,) * len(self.views))

    def _final(
        self, rival: Candidate, untrained: Recipe | None, step: Callable[[], object]
    ) -> Final:
        def fit(recipe: Recipe, views: Sequence[Rows]) -> ViewPipeline:
            step()
            named = dict(zip(self.views, views, strict=True))
            return refit(recipe, named, self.columns, None, self.sample.width, self.seed, self.work)

        final = Final(fit, untrained, self.clock, self.work)
        linear = Recipe("Contrastive", (AS_GIVEN,) * len(self.views))
        # A ValueError says that some fold has nothing to learn.
        with self.clock.share(1), suppress(ValueError):
            with self.clock.stopped():
                self._enter(linear, final)
            if not final.folds:
                return final
            final.enter_rival(rival)
            if self.sample.n_groups >= HIDDEN_GROUPS:
                with self.clock.share(1):
                    self.clock.check(ahead=HIDDEN_COST * self.clock.stood)
                    self._enter(replace(linear, hidden=HIDDEN), final)
            final.try_blends(rival)
        return final

    def _enter(self, recipe: Recipe, final: Final) -> None:
        self.fitted[recipe], folds = fit_contrastive(recipe, self.views, self.seed, self.work)
        final.enter_validated(recipe, folds)
