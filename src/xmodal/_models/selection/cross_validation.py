"""Scoring candidates on folds of the sample. Each recipe is fitted once a fold."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from xmodal._core.groups import complete, complete_pairs, selected
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL
from xmodal._models.selection.candidates import (
    CCA_COMPONENTS,
    SMALL_BANK,
    Candidate,
    Features,
    Recipe,
)
from xmodal._models.selection.contest import Contest
from xmodal._models.selection.sample import Sample
from xmodal._models.selection.training import member_embeddings
from xmodal._solvers.blends import blend_views
from xmodal._solvers.hubs import Hubs
from xmodal._solvers.linalg import project
from xmodal._solvers.subspace import canonical_directions
from xmodal._solvers.summary import Summary, summarize
from xmodal._validation.folds import Fold, group_order, label_folds, make_folds
from xmodal._validation.scores import average_precisions, pair_ndcg
from xmodal._validation.thresholds import MIN_GROUPS

#: The most folds, and the items that they hold out in all.
N_FOLDS, HELD_OUT = 4, 700
#: `Contrastive` gains from every row, so a fold gives it up to this many, in the sample or not.
CONTRASTIVE_ROWS = 30_000
#: The models that read the views themselves, rather than the sample's maps.
_UNMAPPED = ("Contrastive", "no training")


class CrossValidation:
    """Two contests on the same fits: `topics`, which needs labels, and `pairs`."""

    def __init__(self, sample: Sample) -> None:
        folds = make_folds(sample.rows, sample.data.seed, n_folds=N_FOLDS, enough=HELD_OUT)
        self.sample, self.folds = sample, [_FittedFold(sample, fold) for fold in folds]
        self.topics = Contest("MAP", partial(self._measure, self.folds, _FittedFold.topic_scores))
        self.pairs = Contest(
            "pair NDCG", partial(self._measure, self.folds, _FittedFold.pair_scores)
        )

    def unseen_labels(self) -> Contest | None:
        """A contest in which labels that training never saw are searched for among the others."""
        sample = self.sample
        assert sample.labels is not None
        folds = label_folds(sample.rows, sample.labels, sample.data.seed)
        score = partial(_FittedFold.topic_scores, with_bank=True)
        measure = partial(self._measure, [_FittedFold(sample, fold) for fold in folds], score)
        return Contest("MAP", measure) if folds else None

    def _measure(
        self, folds: list["_FittedFold"], score: Callable[..., np.ndarray], candidate: Candidate
    ) -> np.ndarray | None:
        sample = self.sample
        if not folds or not sample.clock.allows():
            return None
        mapped = [recipe for recipe in candidate.recipes if recipe.model not in _UNMAPPED]
        maps = dict.fromkeys(key for recipe in mapped for key in enumerate(recipe.features))
        try:
            sample.work.map(lambda key: sample.mapped(*key), maps)
            # A model of the views themselves has threads of its own.
            work = sample.work if len(mapped) == len(candidate.recipes) else SERIAL
            scores = np.concatenate(work.map(lambda fold: score(fold, candidate), folds))
        except ValueError:  # some fold has nothing to learn
            return None
        sample.step()
        return scores if len(scores) >= MIN_GROUPS else None


class _FittedFold:
    """One fold, and each recipe's embeddings of its held-out rows and then of a bank."""

    def __init__(self, sample: Sample, fold: Fold) -> None:
        self.sample, self.train, self.held = sample, fold.train, fold.held
        bank = np.random.default_rng(0).permutation(fold.train)[:SMALL_BANK]
        self.shown = np.r_[fold.held, bank]
        self.views = [view.take(self.shown) for view in sample.views]
        self.is_held = np.arange(len(self.shown)) < len(fold.held)
        self._embeddings: dict[Recipe, list[np.ndarray]] = {}
        self._summaries: dict[tuple[Features, ...], Summary] = {}
        self._correlations: dict[Recipe, np.ndarray] = {}

    def topic_scores(self, candidate: Candidate, with_bank: bool = False) -> np.ndarray:
        assert self.sample.labels is not None
        labels = self.sample.labels[self.shown]
        ranked = (labels.index >= 0) & (self.is_held | with_bank)
        views, own = (
            selected(self._blended(candidate), None, ranked)[0],
            not self.sample.data.partly_labelled,
        )
        return average_precisions(views, labels[ranked], own=own)[self.is_held[ranked]]

    def pair_scores(self, candidate: Candidate) -> np.ndarray:
        views, is_pair = self._blended(candidate), complete(self.views)
        held = [view[np.flatnonzero(is_pair & self.is_held)] for view in views]
        if candidate.hubs:
            rows = np.flatnonzero(is_pair & ~self.is_held)
            hubs = Hubs.fit([view[rows] for view in views], [rows] * len(views))
            held = [hubs.corrected(each, i, candidate.hubs) for i, each in enumerate(held)]
        return pair_ndcg(held)

    def _blended(self, candidate: Candidate) -> list[Rows]:
        members = [self._embedded(recipe) for recipe in candidate.recipes]
        blended = blend_views(members, candidate.shares, candidate.length_powers)
        both = zip(blended, self.views, strict=True)
        return [Rows(rows, "An embedding").among(view.present) for rows, view in both]

    def _embedded(self, recipe: Recipe) -> list[np.ndarray]:
        """All the weightings of a CCA share one fit."""
        plain = replace(recipe, weighting=0.0)
        if plain not in self._embeddings:
            self._embeddings[plain] = (self._fit_cca if recipe.model == "CCA" else self._fit)(plain)
        weights = self._correlations.get(plain, 1) ** recipe.weighting
        return [(rows * weights).astype(np.float32) for rows in self._embeddings[plain]]

    def _mapped(self, recipe: Recipe, rows: np.ndarray) -> list[Rows]:
        return [self.sample.mapped(*key).take(rows) for key in enumerate(recipe.features)]

    def _fit(self, recipe: Recipe) -> list[np.ndarray]:
        sample, data = self.sample, self.sample.data
        if recipe.model in _UNMAPPED:
            rows = np.flatnonzero(~np.isin(data.groups, data.groups[sample.rows[self.held]]))
            rows = rows[np.argsort(group_order(data.groups[rows], data.seed))[:CONTRASTIVE_ROWS]]
            return member_embeddings(data.fit(recipe, np.sort(rows)), self.views)
        model = recipe.build(len(self.train), (), data.seed, SERIAL)
        assert model is not None and sample.labels is not None
        model.fit(self._mapped(recipe, self.train), sample.labels[self.train])
        return member_embeddings(model, self._mapped(recipe, self.shown))

    def _fit_cca(self, recipe: Recipe) -> list[np.ndarray]:
        """All the ridges for one choice of maps share a summary, and so its decompositions."""
        if recipe.features not in self._summaries:
            pairs = complete_pairs(self._mapped(recipe, self.train), None, "CCA")[0]
            summary = summarize(pairs, None, SERIAL, cross=True, standardize=False)
            self._summaries[recipe.features] = summary
        summary = self._summaries[recipe.features]
        ridges = recipe.cca_ridges(summary.count, [view.n_varying for view in summary.views])
        directions, correlations = canonical_directions(summary, np.array(ridges), CCA_COMPONENTS)
        self._correlations[recipe] = correlations
        parts = zip(self._mapped(recipe, self.shown), summary.views, directions, strict=True)
        return [project(rows.stored.load(), view.mean, view.lift(w)) for rows, view, w in parts]
