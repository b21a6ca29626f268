"""Scoring candidates on folds of the sample. Each recipe is fitted once a fold."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from xmodal._core.groups import complete, complete_pairs, selected
from xmodal._core.rows import Rows, dense
from xmodal._core.work import SERIAL
from xmodal._models.selection.candidates import CCA_COMPONENTS, Candidate, Features, Recipe
from xmodal._models.selection.contest import Contest
from xmodal._models.selection.sample import Sample
from xmodal._models.selection.training import member_embeddings
from xmodal._solvers.blends import blend_views
from xmodal._solvers.linalg import project
from xmodal._solvers.subspace import canonical_directions
from xmodal._solvers.summary import Summary, summarize
from xmodal._validation.folds import Fold, partition
from xmodal._validation.scores import average_precisions, pair_ndcg
from xmodal._validation.thresholds import MIN_GROUPS


class CrossValidation:
    """Two contests on the same fits: `topics`, which needs labels, and `pairs`.

    By default every row of the sample is held out once.
    """

    def __init__(self, sample: Sample, folds: Sequence[Fold] | None = None) -> None:
        if folds is None:
            n = len(sample)
            n_folds = 4 if 200 < n < 1000 else 3
            folds = partition(np.arange(n), sample.data.seed, n_folds) if n >= MIN_GROUPS else []
        self.sample, self.folds = sample, [_FittedFold(sample, fold) for fold in folds]
        self.topics = Contest("MAP", lambda each: self._measure(each, _FittedFold.topic_scores))
        self.pairs = Contest("pair NDCG", lambda each: self._measure(each, _FittedFold.pair_scores))

    def _measure(
        self, candidate: Candidate, score: Callable[["_FittedFold", Candidate], np.ndarray]
    ) -> np.ndarray | None:
        sample = self.sample
        if not self.folds or not sample.clock.allows():
            return None
        mapped = [recipe for recipe in candidate.recipes if recipe.model != "no training"]
        maps = dict.fromkeys(key for recipe in mapped for key in enumerate(recipe.features))

        def in_time(fold: _FittedFold) -> np.ndarray | None:
            return score(fold, candidate) if sample.clock.allows() else None

        try:
            sample.work.map(lambda key: sample.mapped(*key), maps)
            parts = [part for part in sample.work.map(in_time, self.folds) if part is not None]
        except ValueError:  # some fold has nothing to learn
            return None
        sample.step()
        enough = len(parts) == len(self.folds) and sum(map(len, parts)) >= MIN_GROUPS
        return np.concatenate(parts) if enough else None


class _FittedFold:
    """One fold, and the embeddings of its held-out rows by each recipe that was tried."""

    def __init__(self, sample: Sample, fold: Fold) -> None:
        self.sample, self.train, self.held = sample, fold.train, fold.held
        self.views = [view.take(fold.held) for view in sample.views]
        self._embeddings: dict[Recipe, list[np.ndarray]] = {}
        self._summaries: dict[tuple[Features, ...], Summary] = {}
        self._correlations: dict[Recipe, np.ndarray] = {}

    def topic_scores(self, candidate: Candidate) -> np.ndarray:
        assert self.sample.labels is not None
        labels = self.sample.labels[self.held]
        views, known = selected(self._blended(candidate), labels, labels.index >= 0)
        assert known is not None
        return average_precisions(views, known, own=not self.sample.data.partly_labelled)

    def pair_scores(self, candidate: Candidate) -> np.ndarray:
        views = selected(self._blended(candidate), None, complete(self.views))[0]
        return pair_ndcg([view.load() for view in views])

    def _blended(self, candidate: Candidate) -> list[Rows]:
        members = [self._embedded(recipe) for recipe in candidate.recipes]
        blended = blend_views(members, candidate.shares, candidate.length_powers)
        both = zip(blended, self.views, strict=True)
        return [Rows(rows, "An embedding").among(view.present) for rows, view in both]

    def _embedded(self, recipe: Recipe) -> list[np.ndarray]:
        if recipe.model == "no training":
            return [self._untrained(*key) for key in enumerate(recipe.features)]
        unweighted = replace(recipe, weighting=0.0)
        if unweighted not in self._embeddings:
            fit = self._fit_cca if recipe.model == "CCA" else self._fit_model
            self._embeddings[unweighted] = fit(unweighted)
        embeddings = self._embeddings[unweighted]
        if not recipe.weighting:
            return embeddings
        return [rows * self._correlations[unweighted] ** recipe.weighting for rows in embeddings]

    def _untrained(self, position: int, features: Features) -> np.ndarray:
        present = self.sample.views[position].present
        rows = Rows(self.sample.transformed(position, features), "A view").among(present)
        return dense(rows.take(self.held).stored.load())

    def _mapped(self, recipe: Recipe, rows: np.ndarray) -> list[Rows]:
        return [self.sample.mapped(*key).take(rows) for key in enumerate(recipe.features)]

    def _fit_model(self, recipe: Recipe) -> list[np.ndarray]:
        sample = self.sample
        if recipe.model == "Contrastive":
            pipeline = sample.data.fit(recipe, sample.rows[self.train], n_threads=1, verbose=False)
            return member_embeddings(pipeline, self.views)
        model = recipe.build(len(self.train), (), sample.data.seed, SERIAL)
        assert model is not None and sample.labels is not None
        model.fit(self._mapped(recipe, self.train), sample.labels[self.train])
        return member_embeddings(model, self._mapped(recipe, self.held))

    def _fit_cca(self, recipe: Recipe) -> list[np.ndarray]:
        """All the ridges for one choice of maps share a summary, and so its decompositions."""
        if recipe.features not in self._summaries:
            views = self._mapped(recipe, self.train)
            pairs = complete_pairs(views, None, "CCA")[0]
            summary = summarize(pairs, None, SERIAL, cross=True, standardize=False)
            self._summaries[recipe.features] = summary
        summary = self._summaries[recipe.features]
        ridges = recipe.cca_ridges(summary.count, [view.n_varying for view in summary.views])
        directions, correlations = canonical_directions(summary, np.array(ridges), CCA_COMPONENTS)
        if not len(correlations):
            raise ValueError("The views have nothing in common.")
        self._correlations[recipe] = correlations
        parts = zip(self._mapped(recipe, self.held), summary.views, directions, strict=True)
        return [project(rows.stored.load(), view.mean, view.lift(w)) for rows, view, w in parts]
