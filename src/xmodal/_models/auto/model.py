"""Choosing the features, the model and its parameters by validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities
from xmodal._core.labels import Labels
from xmodal._core.params import check_choice, check_float, check_int
from xmodal._core.rows import Matrix, Rows
from xmodal._models.auto.candidates import blend
from xmodal._models.auto.contest import Contest
from xmodal._models.base import Model
from xmodal._models.pipeline import ViewPipeline
from xmodal._solvers.hubs import BANK_SIZE, Hubs
from xmodal._solvers.pairs import Pairs
from xmodal._solvers.scaling import Columns


class AutoModel(Model):
    """The best model for the data, found by cross-validation inside the training rows.

    For two or more views, with or without labels. It chooses a `KernelMap` for each view, then
    among `SemanticMatching`, `MDLL`, CCA and blends of them, on at most 3,000 pairs. To find pairs,
    the winner then meets `Contrastive` on all the rows, with blends and hub correction. Views that
    are aligned already stay as they are unless held-out items clearly gain.

    Parameters
    ----------
    time_limit : float or None, default 30
        The most seconds of search, which ends sooner if the candidates run out. Checking the rows,
        one fit of `Contrastive` and fitting the winner come on top. None: no limit.
    goal : {"auto", "topics", "pairs"}, default "auto"
        What a query should find: items like it, or its own pair. "pairs" ignores labels. "auto"
        assumes topics if there are labels, or if pairs can hardly be found, and otherwise pairs.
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
        The last round's candidates by falling "score", each with its "model" and "features", the
        standard "error" of its difference from the winner, and whether it was "chosen".
    criterion_ : {"MAP", "pair NDCG"}
        The score. The second is the mean of 1 / log₂(1 + the rank of the true pair).
    models_ : list of ViewPipeline
        The fitted winner: one pipeline, or the members of a blend.
    model_weights_ : list of float
    hubs_ : float
        The strength of the hub correction.
    search_time_ : float
        In seconds.
    timed_out_ : bool
        Some candidates were left untried for lack of time.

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

    _saved = "leaderboard_ criterion_ search_time_ timed_out_ models_ "
    _saved += "model_weights_ _length_powers_ n_components_ n_unlabelled_ "
    _saved += "goal_ hubs_ _hubs_"

    leaderboard_: list[dict[str, Any]]
    models_: list[ViewPipeline]
    # What a model from before these fields has.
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
        hub_columns = len(self.view_names_) if self._hubs_ else 0
        return Capabilities(hub_columns=hub_columns, keeps_alignment=True)

    def _read_labels(self, y: Any, n_rows: int) -> Labels | None:
        return super()._read_labels(None if self.goal == "pairs" else y, n_rows)

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("goal", self.goal, ("auto", "topics", "pairs"))
        if self.time_limit is not None:
            check_float("time_limit", self.time_limit, positive=True)

    def _fit(self, views: Sequence[Rows], labels: Labels | None) -> None:
        work = self._work
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        columns = [Columns.of(view, work, labels) for view in views]
        for view, stats in zip(views, columns, strict=True):
            if not stats.variances.any():
                raise ValueError(
                    f"{view.what} is the same in every training row: nothing to learn."
                )

        named = dict(zip(self.view_names_, views, strict=True))
        contest = Contest(named, columns, labels, self.time_limit, seed, work)
        with work.bar("Trying candidates", None) as step:
            contest.run(self.goal, step)
        self.search_time_, self.timed_out_ = contest.clock.elapsed, contest.clock.ran_out
        self.goal_ = "topics" if contest.for_topics else "pairs"
        self.criterion_ = "MAP" if contest.by_labels else "pair NDCG"
        self.leaderboard_, winner = contest.leaderboard, contest.winner

        self.models_ = [contest.fit(recipe) for recipe in winner.recipes]
        self.model_weights_, self._length_powers_ = list(winner.weights), winner.length_powers
        self.hubs_, self._hubs_ = winner.hubs, None
        if winner.hubs:
            banks, groups = Pairs.of(views, None).bank(BANK_SIZE, np.random.default_rng(seed))
            embedded = [
                Rows(self._embed(bank, i), bank.what).load() for i, bank in enumerate(banks)
            ]
            self._hubs_ = dict(vars(Hubs.fit(embedded, groups)))
        self.n_components_ = self.transform(np.zeros(self.n_features_[0]), view=0).shape[1]
        self.n_unlabelled_ = max(model.n_unlabelled_ for model in self.models_)

    def _embed(self, rows: Rows, position: int) -> Any:
        parts = [model._embed(rows, position) for model in self.models_]
        weights, powers = self.model_weights_, self._length_powers_
        hubs, strength = Hubs(**self._hubs_) if self._hubs_ else None, self.hubs_
        if powers == [0]:
            return parts[0]
        ends = np.cumsum([part.shape[1] for part in parts[:-1]], dtype=int)

        def embed(block: Matrix) -> np.ndarray:
            blended = blend(np.split(block, ends, axis=1), weights, powers)
            return hubs.corrected(blended, position, strength) if hubs else blended

        joined = Rows(np.hstack(parts) if len(parts) > 1 else parts[0], rows.what)
        width = embed(np.zeros((1, joined.shape[1]))).shape[1]
        return map_rows(embed, joined.with_index(rows.index), width, self._work, size=512)
