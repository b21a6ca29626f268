"""Cross-validating candidates, with the statistics that they have in common computed once."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np

from xmodal._core.rows import Rows, dense
from xmodal._core.work import SERIAL, Work
from xmodal._evaluation import measures
from xmodal._evaluation.ranking import Ranking, own_pairs
from xmodal._models.auto.candidates import Candidate, Features, Recipe, blend
from xmodal._models.auto.clock import TimedWork
from xmodal._models.auto.sample import Sample
from xmodal._models.auto.trials import Trial
from xmodal._solvers.linalg import project
from xmodal._solvers.summary import Summary, summarize

#: With more views than this, each is ranked against the next only.
ALL_DIRECTIONS = 3


class Fold:
    """One split of the sample. Each map is summarised, and decomposed, once."""

    def __init__(self, sample: Sample, held_out: np.ndarray) -> None:
        self.sample, self.held_out = sample, held_out
        self.train = np.setdiff1d(np.arange(len(sample)), held_out)
        labels = sample.labels
        self.labels = None if labels is None else labels[self.train]
        self.relevance = own_pairs(len(held_out)) if labels is None else labels[held_out]
        self.labelled = labels is not None
        self._summaries: dict[tuple[int, Features], Summary] = {}
        self._crosses: dict[tuple[Features, ...], dict[tuple[int, int], np.ndarray]] = {}
        self._embeddings: dict[Recipe, list[np.ndarray]] = {}
        self._canonical: dict[Recipe, tuple[list[np.ndarray], np.ndarray]] = {}

    def by_pairs(self) -> "Fold":
        """The same split and fits, scored by how well each pair is found, whatever its labels."""
        fold = copy(self)
        fold.relevance, fold.labelled = own_pairs(len(self.held_out)), False
        return fold

    def scores(self, candidate: Candidate) -> np.ndarray:
        """Each held-out pair's average precision or, without labels, the NDCG of its match."""
        by_view = zip(*map(self._embed, candidate.recipes), strict=True)
        views = [
            Rows(blend(parts, candidate.weights, candidate.length_powers), "An embedding")
            for parts in by_view
        ]
        if len(views) <= ALL_DIRECTIONS:
            directions = list(permutations(views, 2))
        else:
            directions = list(zip(views, views[1:] + views[:1], strict=True))
        n, labels = len(self.held_out), self.relevance
        measure = measures.average_precision(n) if self.labelled else measures.first_rank
        total = np.zeros(n)
        for queries, gallery in directions:
            self.sample.clock.check()
            values = Ranking(queries, gallery, labels, labels, "dot", SERIAL).measure(measure)[1]
            total += values if self.labelled else 1 / np.log2(1 + values)
        return total / len(directions)

    def _embed(self, recipe: Recipe) -> list[np.ndarray]:
        if recipe.model == "no training":
            scaled = (self.sample.scaled(i, f) for i, f in enumerate(recipe.features))
            return [dense(rows[self.held_out]) for rows in scaled]
        if recipe.model == "CCA":
            plain = replace(recipe, weighting=0.0)
            if plain not in self._canonical:
                self._canonical[plain] = self._fit(plain)
            embeddings, correlations = self._canonical[plain]
            return [rows * correlations**recipe.weighting for rows in embeddings]
        if recipe not in self._embeddings:
            self._embeddings[recipe] = self._fit(recipe)[0]
        return self._embeddings[recipe]

    def _fit(self, recipe: Recipe) -> tuple[list[np.ndarray], np.ndarray]:
        """The held-out rows' embeddings and, from CCA, its correlations."""
        mapped = [self.sample.mapped(i, f) for i, f in enumerate(recipe.features)]
        parts = [self._summary(i, f) for i, f in enumerate(recipe.features)]
        summary = replace(parts[0], views=[part.views[0] for part in parts])
        widths = [view.n_varying for view in summary.views]
        model = recipe.build(len(self.train), widths, self.sample.seed, SERIAL)
        held_out = [rows[self.held_out] for rows in mapped]
        self.sample.clock.check()
        if recipe.model == "SemanticMatching":
            model.embedding_, work = None, TimedWork(1, False, clock=self.sample.clock)
            views = [Rows(rows[self.train], "A view") for rows in mapped]
            model._fit_summary(summary, views, np.arange(len(self.train)), self.labels, work)
            views = [Rows(rows, "A view") for rows in held_out]
            return [model._embed(rows, i) for i, rows in enumerate(views)], np.zeros(0)
        if recipe.model == "CCA":
            summary.cross = self._cross(recipe.features, summary)
        directions = model._solve(summary)
        embeddings = [
            project(rows, view.mean, view.lift(columns))
            for rows, view, columns in zip(held_out, summary.views, directions, strict=True)
        ]
        return embeddings, getattr(model, "correlations_", np.zeros(0))

    def _summary(self, position: int, features: Features) -> Summary:
        key = (position, features)
        if key not in self._summaries:
            self.sample.clock.check()
            rows = Rows(self.sample.mapped(*key)[self.train], self.sample.views[position].what)
            summary = summarize([rows], self.labels, SERIAL, cross=False, standardize=False)
            summary.views[0].axes  # noqa: B018  (decomposed here, as a step of its own)
            self._summaries[key] = summary
        return self._summaries[key]

    def _cross(
        self, features: tuple[Features, ...], summary: Summary
    ) -> dict[tuple[int, int], np.ndarray]:
        if features not in self._crosses:
            centred = [
                self.sample.mapped(i, features[i])[self.train] - view.mean
                for i, view in enumerate(summary.views)
            ]
            self._crosses[features] = {
                (i, j): centred[i].T @ centred[j] / len(self.train)
                for i, j in combinations(range(len(centred)), 2)
            }
        return self._crosses[features]


class Validation:
    """Every pair of the sample is held out once. `trials` has each candidate that was scored."""

    def __init__(self, sample: Sample, work: Work, step: Callable[[], object]) -> None:
        self.sample, self.work, self.step = sample, work, step
        n_folds = 4 if 200 < len(sample) < 1000 else 3
        order = sample.random.permutation(len(sample))
        self.folds = [Fold(sample, np.sort(order[k::n_folds])) for k in range(n_folds)]
        self.trials: dict[Candidate, Trial | None] = {}

    def trial(self, candidate: Candidate) -> Trial | None:
        """The candidate's result, or None if some fold leaves it nothing to learn."""
        if candidate not in self.trials:
            recipes = [recipe for recipe in candidate.recipes if recipe.model != "no training"]
            maps = dict.fromkeys(key for recipe in recipes for key in enumerate(recipe.features))
            try:
                self.work.map(lambda key: self.sample.mapped(*key), maps)
                scores = self.work.map(lambda fold: fold.scores(candidate), self.folds)
                self.trials[candidate] = Trial(candidate, np.concatenate(scores))
            except ValueError:
                self.trials[candidate] = None
            self.step()
        return self.trials[candidate]

    def on(self, folds: list[Fold]) -> "Validation":
        """The same sample, validated on other folds."""
        other = copy(self)
        other.folds, other.trials = folds, {}
        return other
