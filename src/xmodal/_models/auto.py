"""Choosing the features, the model and its parameters by validation."""

import warnings
from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from xmodal._core.contract import Capabilities
from xmodal._core.groups import complete, complete_pairs, without_copies
from xmodal._core.labels import Labels
from xmodal._core.params import check_choice, check_float, check_int
from xmodal._core.rows import Rows
from xmodal._core.views import view_position
from xmodal._models.base import Model
from xmodal._models.pipeline import ViewPipeline
from xmodal._models.selection.candidates import MAX_LANDMARKS
from xmodal._models.selection.contest import Clock, Outcome
from xmodal._models.selection.cross_validation import CrossValidation
from xmodal._models.selection.pairs import choose_for_pairs
from xmodal._models.selection.sample import Sample
from xmodal._models.selection.topics import choose_for_topics
from xmodal._models.selection.training import TrainingSet, fit_pipeline, member_embeddings
from xmodal._solvers.blends import SPREAD_ROWS, blend_rows, blend_weights
from xmodal._solvers.hubs import BANK_SIZE, Hubs
from xmodal._solvers.pairs import Pairs

#: The fitted fields that say what the search chose, which `update` keeps.
_CHOICE = (
    "leaderboard_ criterion_ search_time_ timed_out_ goal_ model_weights_ _length_powers_ hubs_"
)


class AutoModel(Model):
    """The best model for the data, found by cross-validation inside the training rows.

    It takes two or more views, with labels for all, some or none of the rows. Labelled items may
    lack views. On at most 3,000 items, it chooses a `KernelMap` for each view, and then chooses
    among `SemanticMatching`, `MDLL`, CCA and blends of them. To find pairs, it also tries
    `Contrastive` and hub correction. Views that are aligned already stay as they are unless
    held-out items clearly gain.

    Parameters
    ----------
    time_limit : float or None, default 30
        The time allowed for the search, in seconds, or None for no limit. Checking the rows, one
        trial of `Contrastive` and fitting the winner come on top. If a limit under 10 seconds runs
        out, `Contrastive` is not tried and the winner gets fewer landmarks.
    goal : {"auto", "topics", "pairs"}, default "auto"
        What a query should find: items like it, or its own pair. "pairs" ignores labels. "auto"
        assumes topics if there are labels that recur, or if pairs can hardly be found. Otherwise it
        assumes pairs.
    random_state : int, RandomState or None, default 0
        One seed gives one model, unless the limit cuts the search short.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default, only for long work on a terminal.

    Attributes
    ----------
    goal_ : {"topics", "pairs"}
        The goal that was given or assumed.
    leaderboard_ : list of dict
        The candidates, with the best "score" first. Each has its "model" and "features", the
        standard "error" of its difference from the winner, and whether it was "chosen".
    criterion_ : {"MAP", "pair NDCG"}
        The score. The second is the mean of 1 / log₂(1 + the rank of the true pair).
    models_ : list of ViewPipeline
        The fitted winner: one pipeline, or the members of a blend.
    model_weights_ : list of float
        The weight of each of `models_` in the blend.
    hubs_ : float
        The strength of the hub correction.
    search_time_ : float
        In seconds.
    timed_out_ : bool
        Some candidates were left untried for lack of time.

    Notes
    -----
    With fewer than 20 items nothing can be validated, and the model is a linear one. Otherwise the
    winner is fitted on all the rows, with up to 2,048 landmarks for each view.

    In the name of a blend, such as "0.7 CCA + 0.3 SemanticMatching", the numbers are the members'
    shares of the ranking. Some models' scores vary far more than others', so `model_weights_` holds
    each share divided by that spread.

    `update` fits the same winner again. It searches again only if a model of topics had no labels
    and now gets some.

    Examples
    --------
    >>> import xmodal as xm
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> views = xm.Views(top=X[:, :32], bottom=X[:, 32:])
    >>> model = xm.AutoModel().fit(views[:150], y[:150])
    >>> model.score(views[150:300], y[150:300]) > 0.6
    True
    """

    _saved = f"{_CHOICE} models_ _hubs_ n_components_ n_unlabelled_"

    leaderboard_: list[dict[str, Any]]
    models_: list[ViewPipeline]
    # Defaults for models that were saved before these fields existed.
    goal = "auto"
    goal_: str | None = None
    hubs_ = 0.0
    _hubs_: dict[str, Any] | None = None

    def __init__(
        self,
        time_limit: float | None = 30.0,
        *,
        goal: str = "auto",
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.time_limit = time_limit
        self.goal = goal
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def metric(self) -> str:
        """Embeddings are scaled so that their dot product is the winner's similarity."""
        return "dot"

    def leaderboard(self, top: int | None = 10) -> str:
        """A table of the `top` candidates (None: all) and the winner, which is starred."""
        from tabulate import tabulate

        self._check_fitted()
        last = len(self.leaderboard_) if top is None else check_int("top", top)
        rows = [
            ["*" * row["chosen"], row["score"], row["error"], row["model"], row["features"]]
            for place, row in enumerate(self.leaderboard_)
            if place < last or row["chosen"]
        ]
        goal = f", for {self.goal_}{' (assumed)' * (self.goal == 'auto')}" if self.goal_ else ""
        header = ["", self.criterion_, "±", f"model{goal}", " | ".join(self.view_names_)]
        return tabulate(rows, header, floatfmt=".4f", missingval="-")

    @property
    def capabilities(self) -> Capabilities:
        hub_columns = len(self.view_names_) if self.hubs_ else 0
        return Capabilities(
            unlabelled_rows=True, missing_views=True, hub_columns=hub_columns, keeps_alignment=True
        )

    @property
    def classes_(self) -> np.ndarray:
        """The columns of `predict_proba`."""
        if not self._classifiers:
            raise AttributeError("This AutoModel has no member that gives label probabilities.")
        return self._classifiers[0][1].classes_

    @available_if(lambda self: bool(self._classifiers))
    def predict_proba(self, X: Any, view: int | str) -> Any:
        """The probability of each label in `classes_`, if the winner has a `SemanticMatching`."""
        position = view_position(view, self.view_names_)
        rows, total = self._known_view(X, position), sum(weight for weight, _ in self._classifiers)
        return sum(
            w / total * model.predict_proba(rows, position) for w, model in self._classifiers
        )

    @property
    def _classifiers(self) -> list[tuple[float, ViewPipeline]]:
        members = zip(
            vars(self).get("model_weights_", ()), vars(self).get("models_", ()), strict=True
        )
        return [(weight, model) for weight, model in members if hasattr(model, "predict_proba")]

    def _read_labels(self, y: Any, n_rows: int) -> Labels | None:
        """Labels that tell no rows apart count as none, as long as some rows lack them."""
        labels = super()._read_labels(None if self.goal == "pairs" else y, n_rows)
        useless = labels is not None and labels.sets.shape[0] == 1 and (labels.index < 0).any()
        return None if useless else labels

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("goal", self.goal, ("auto", "topics", "pairs"))
        if self.time_limit is not None:
            check_float("time_limit", self.time_limit, positive=True)

    def _fit(self, views: Sequence[Rows], labels: Labels | None) -> None:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        data, goal = self._training_set(views, labels, seed), self.goal
        if labels is not None and not data.labels_are_topics:
            data, goal = self._training_set(views, None, seed), "pairs"
        clock = Clock(self.time_limit)
        # A candidate's warnings are about choices that the user did not make.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            with self._work.bar("Trying candidates", None) as step:
                validation = CrossValidation(sample := Sample(data, clock, step))
                if data.labels is not None or goal == "topics":
                    outcome = choose_for_topics(validation, keep_pairs=goal == "auto")
                else:
                    outcome = choose_for_pairs(validation, or_topics=goal == "auto")
            self.search_time_, self.timed_out_ = clock.elapsed, clock.ran_out
            self._fit_winner(outcome, sample)
        broad = any(recipe.anchor is not None for recipe in outcome.winner.recipes)
        assumed = "topics" if data.labels is not None or broad else "pairs"
        self.goal_ = assumed if self.goal == "auto" else self.goal
        self.criterion_ = outcome.contest.criterion
        self.leaderboard_ = outcome.contest.leaderboard(outcome.winner)
        self._finish(data.views, data.labels, seed)

    def _training_set(self, views: Sequence[Rows], labels: Labels | None, seed: int) -> TrainingSet:
        if labels is None:
            views = complete_pairs(views, None, "Without labels that recur, AutoModel")[0]
        return TrainingSet(
            dict(zip(self.view_names_, views, strict=True)), labels, seed, self._work
        )

    def _fit_winner(self, outcome: Outcome, sample: Sample) -> None:
        winner, data = outcome.winner, sample.data
        # Beside Contrastive, more landmarks add little and cost much.
        few = sample.hurried or any(each.model == "Contrastive" for each in winner.recipes)
        most = sample.width if few else MAX_LANDMARKS
        self.models_ = [outcome.fitted.get(r) or data.fit(r, None, most) for r in winner.recipes]
        self._length_powers_, self.hubs_ = winner.length_powers, winner.hubs
        rows = np.random.default_rng(data.seed).permutation(len(sample))[:SPREAD_ROWS]
        some = [view.take(rows) for view in sample.views]
        members = [member_embeddings(model, some) for model in self.models_]
        self.model_weights_ = blend_weights(members, winner.shares, winner.length_powers)

    def _finish(self, views: Sequence[Rows], labels: Labels | None, seed: int) -> None:
        """Set the attributes that follow from the fitted members."""
        self._hubs_ = None
        if self.hubs_:
            pairs = Pairs.of(views, None)[complete(views)]
            banks, groups = pairs.bank(BANK_SIZE, np.random.default_rng(seed))
            embedded = [np.asarray(self._embed(bank, i)) for i, bank in enumerate(banks)]
            self._hubs_ = dict(vars(Hubs.fit(embedded, groups)))
        self.n_components_ = self.transform(np.zeros(self.n_features_[0]), view=0).shape[1]
        self.n_unlabelled_ = 0 if labels is None else int(np.count_nonzero(labels.index < 0))

    def _refitted(self, views: Any, y: Any) -> Self:
        """The same winner with no new search, unless labels have come that it could not use."""
        if y is not None and self.goal_ == "topics" and self.criterion_ != "MAP":
            return super()._refitted(views, y)
        new = copy(self)
        with new._fitting(views, y) as (rows, labels):
            for name in _CHOICE.split():
                setattr(new, name, copy(getattr(self, name)))
            rows, labels = without_copies(rows, labels)
            named = dict(zip(self.view_names_, rows, strict=True))
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                new.models_ = [fit_pipeline(clone(model), named, labels) for model in self.models_]
            new._finish(rows, labels, check_random_state(self.random_state).randint(2**31 - 1))
        return new

    def _rotate(self, matrix: np.ndarray) -> None:
        super()._rotate(matrix)
        self.n_components_ = matrix.shape[1]

    def _embed(self, rows: Rows, position: int) -> Any:
        parts = [model.transform(rows, view=position) for model in self.models_]
        if self._length_powers_ == [0]:
            return parts[0]
        ends = [-model.capabilities.hub_columns or None for model in self.models_]
        parts = [part[:, :end] for part, end in zip(parts, ends, strict=True)]
        hubs, strength = Hubs(**self._hubs_) if self._hubs_ else None, self.hubs_

        def correct(blended: np.ndarray) -> np.ndarray:
            return hubs.corrected(blended, position, strength) if hubs else blended

        return blend_rows(
            parts, self.model_weights_, self._length_powers_, rows, self._work, correct
        )
