"""Choosing the features, the model and its parameters by validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from xmodal._core.blocks import map_rows
from xmodal._core.labels import Labels
from xmodal._core.params import check_float, check_int
from xmodal._core.rows import Matrix, Rows
from xmodal._core.work import SERIAL
from xmodal._models.auto.candidates import MAX_LANDMARKS, Candidate, blend
from xmodal._models.auto.clock import Clock
from xmodal._models.auto.refit import refit
from xmodal._models.auto.sample import Sample
from xmodal._models.auto.search import Search
from xmodal._models.base import Model
from xmodal._models.pipeline import ViewPipeline
from xmodal._solvers.scaling import Columns

#: A search cut short by a limit below this many seconds is refitted with no more landmarks than it
#: used, so that the whole fit stays quick.
HURRIED = 10


class AutoModel(Model):
    """The best model for the data, found by cross-validation inside the training rows.

    For two or more views, with or without labels. It chooses a `KernelMap` for each view, then
    among `SemanticMatching`, `MDLL`, CCA, blends of them and, for views of one width, no training
    at all. With labels it selects by MAP, and without by how well true pairs are found. The search
    runs on at most 3,000 pairs; the winner is then fitted on them all.

    Parameters
    ----------
    time_limit : float or None, default 30
        The most seconds of search, which ends sooner if the candidates run out. Checking the rows
        and fitting the winner come on top. None: no limit.
    random_state : int, RandomState or None, default 0
        One seed gives one model, unless the limit cuts the search short.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default, only for long work on a terminal.

    Attributes
    ----------
    leaderboard_ : list of dict
        The candidates by falling "score", each with its "model" and "features", the standard
        "error" of its difference from the winner, and whether it was "chosen".
    criterion_ : {"MAP", "pair NDCG"}
        The score. The second is the mean of 1 / log₂(1 + the rank of the true pair).
    models_ : list of ViewPipeline
        The fitted winner: one pipeline, or the members of a blend.
    model_weights_ : list of float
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
    _saved += "model_weights_ _length_powers_ n_components_ n_unlabelled_"
    _label_use = "optional"

    leaderboard_: list[dict[str, Any]]
    models_: list[ViewPipeline]

    def __init__(
        self,
        time_limit: float | None = 30.0,
        *,
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.time_limit = time_limit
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
        header = ["", self.criterion_, "±", "model", " | ".join(self.view_names_)]
        return tabulate(rows, header, floatfmt=".4f", missingval="-")

    def _check_params(self) -> None:
        super()._check_params()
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

        winner, landmarks = self._search(views, columns, labels, seed)
        named = dict(zip(self.view_names_, views, strict=True))
        self.models_ = [
            refit(recipe, named, columns, labels, landmarks, seed, work)
            for recipe in winner.recipes
        ]
        self.model_weights_, self._length_powers_ = list(winner.weights), winner.length_powers
        self.n_components_ = self.transform(np.zeros(self.n_features_[0]), view=0).shape[1]
        self.n_unlabelled_ = max(model.n_unlabelled_ for model in self.models_)

    def _search(
        self, views: Sequence[Rows], columns: list[Columns], labels: Labels | None, seed: int
    ) -> tuple[Candidate, int]:
        """The winner, and the most landmarks to refit it with."""
        clock = Clock(self.time_limit)
        sample = Sample(views, columns, labels, seed, clock)
        with self._work.bar("Trying candidates", None) as step:
            search = Search(sample, SERIAL if sample.small else self._work, step)
            search.run()
        self.search_time_, self.timed_out_ = clock.elapsed, clock.ran_out
        self.criterion_ = "pair NDCG" if labels is None else "MAP"
        self.leaderboard_ = search.validation.leaderboard(search.winner)
        hurried = clock.ran_out and (self.time_limit or 0) < HURRIED
        return search.winner, sample.width if hurried else MAX_LANDMARKS

    def _embed(self, rows: Rows, position: int) -> Any:
        parts = [model._embed(rows, position) for model in self.models_]
        weights, powers = self.model_weights_, self._length_powers_
        if powers == [0]:
            return parts[0]
        ends = np.cumsum([part.shape[1] for part in parts[:-1]], dtype=int)

        def embed(block: Matrix) -> np.ndarray:
            return blend(np.split(block, ends, axis=1), weights, powers)

        joined = Rows(np.hstack(parts) if len(parts) > 1 else parts[0], rows.what)
        width = embed(np.zeros((0, joined.shape[1]))).shape[1]
        return map_rows(embed, joined, width, self._work)
