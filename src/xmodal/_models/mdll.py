"""Multi-label double-layer learning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from xmodal._core.contract import Capabilities
from xmodal._core.groups import complete
from xmodal._core.labels import Labels
from xmodal._core.params import check_choice, check_float, check_int
from xmodal._core.rows import Rows
from xmodal._models.batches import Batches
from xmodal._models.linear import LinearModel
from xmodal._solvers.label_ridge import label_ridge
from xmodal._solvers.linalg import Scaling, fix_signs
from xmodal._solvers.mdll.common_space import (
    Side,
    deflated_pairs,
    faint_pairs,
    leading_pairs,
)
from xmodal._solvers.mdll.few_labels import FewLabels, FewLabelsSummary, lifted
from xmodal._solvers.mdll.label_space import LabelSpace, relative_change
from xmodal._solvers.mdll.landmarks import Cores
from xmodal._solvers.mdll.reading import summarize_in_turn
from xmodal._solvers.mdll.sample import LabelledSample
from xmodal._solvers.summary import Summary, ViewSummary
from xmodal._solvers.totals import Totals
from xmodal._validation.balance import worth_using

MAX_COMPONENTS = 100
#: Retrieval likes a little more ridge than label prediction does. No fixed ridge would do: the best
#: ranges from 0.01 to 16 mean eigenvalues on the measured sets.
RIDGE_FACTOR = 1.5
#: Above this many label sets, float32 features get a float32 label similarity: twice as quick.
FLOAT32_SETS = 2000
#: With more labelled items than this, unlabelled pairs would cost time and add nothing.
MANY_LABELLED = 10_000


@dataclass
class Layers:
    """What the two layers find. The directions are in the coordinates of their summary."""

    directions: list[np.ndarray]
    projection: np.ndarray
    labels: LabelSpace
    history: list[dict[str, float]]
    ridges: list[float | None]
    error: float | None


class MDLL(LinearModel):
    """Multi-label double-layer learning (He et al., 2018): supervised, for two views.

    One layer finds the directions in which the views covary between items with similar labels.
    The other re-learns, from those directions, which labels are similar. They take turns.

    The defaults are those that retrieve best; `as_published` gives the paper's algorithm.

    Parameters
    ----------
    n_components : int, optional
        The width of the embeddings. By default, the rank of the data, up to 100.
    sigma : float
        The width of the label similarity exp(−distance² / sigma). Unless `anchor` is None, the
        mean squared distance between two items' labels is 1.
    mu : float or "auto"
        The penalty on the label projection. "auto" weighs it like an average label's rows.
    max_iter : int
        The maximum number of rounds. With 1, the second layer has no effect on the embeddings.
    tol : float
        Stop once the label projection changes by less than this share. 0 runs every round.
    ridge : float, "auto" or None
        Whiten each view with this ridge, in units of its mean eigenvalue. "auto" chooses one for
        each view by generalised cross-validation. With None, views are not whitened.
    weighting : float
        Scale each component by its singular value to this power.
    anchor : float or None
        The share of label distances that the original labels keep, the rest being learned. None:
        the paper's plain L P, starting from a rectangular identity.
    deflate : bool
        Deflate the views after each component, as in the paper, rather than take one SVD a round.
    standardize : bool or "soft"
        Give every feature unit variance. "soft" holds back those of low variance, like rare tags.
    n_landmarks : int, "auto" or None
        Approximate the label similarity through this many label sets. Above 2,000 distinct sets,
        "auto" takes as many as bring the measured error below 0.001, and is exact where that would
        be no quicker, as with a small `sigma`. With None it is always exact.
    pair_weight : float or "auto"
        If some pairs have no label, the weight from 0 to 1 that the pairing itself gets beside the
        labels. "auto" chooses it by validation. It skips unlabelled pairs if they are under 20 or
        under a tenth of the items, or if over 10,000 items have labels. 0 leaves unlabelled pairs
        out, as the paper does.
    random_state : ignored
        The fit is deterministic.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress bars. By default, only for long work on a terminal.

    Attributes
    ----------
    classes_ : array of shape (n_labels,)
        The label names, sorted.
    label_projection_ : array of shape (n_labels, n_components_)
        P: where each label lies in the common space.
    history_ : list of dict
        For each "round": the "covariance" that the components capture (the sum of their singular
        values), the "loss" of the label projection per row, and its relative "change".
    n_iter_ : int
    pair_weight_ : float
        The weight that was used.
    ridges_ : list of float or None
        Each view's whitening ridge.
    similarity_error_ : float or None
        The measured relative error that landmarks caused in the last round's covariance between
        the views. None if the label similarity was exact.

    Examples
    --------
    >>> import numpy as np, xmodal as xm
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> views = xm.Views(top=X[:, :32], bottom=X[:, 32:])
    >>> model = xm.MDLL().fit(views[:1000], y[:1000])
    >>> model.transform(X[1000:, :32], view="top").shape
    (797, 9)
    """

    _saved = "label_projection_ classes_ history_ n_iter_ ridges_ similarity_error_ pair_weight_"
    _needs_cross = False
    #: The default for models that were saved before `pair_weight` existed.
    pair_weight: float | Literal["auto"] = 0.0
    pair_weight_ = 0.0

    def __init__(
        self,
        n_components: int | None = None,
        sigma: float = 3.0,
        mu: float | Literal["auto"] = "auto",
        max_iter: int = 20,
        tol: float = 0.01,
        *,
        ridge: float | Literal["auto"] | None = "auto",
        weighting: float = 0.5,
        anchor: float | None = 0.5,
        deflate: bool = False,
        standardize: Scaling = "soft",
        n_landmarks: int | Literal["auto"] | None = "auto",
        pair_weight: float | Literal["auto"] = "auto",
        random_state: Any = None,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.sigma = sigma
        self.mu = mu
        self.max_iter = max_iter
        self.tol = tol
        self.ridge = ridge
        self.weighting = weighting
        self.anchor = anchor
        self.deflate = deflate
        self.standardize = standardize
        self.n_landmarks = n_landmarks
        self.pair_weight = pair_weight
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @classmethod
    def as_published(cls, **params: Any) -> Self:
        """The paper's algorithm and settings (σ = 100, μ = 1, 20 rounds), changed by `params`."""
        paper: dict[str, Any] = {
            "sigma": 100.0,
            "mu": 1.0,
            "max_iter": 20,
            "tol": 0.0,
            "ridge": None,
            "weighting": 0.0,
            "anchor": None,
            "deflate": True,
            "standardize": True,
            "n_landmarks": None,
            "pair_weight": 0.0,
        }
        return cls(**paper | params)

    @property
    def capabilities(self) -> Capabilities:  # type: ignore[override]
        unlabelled = self.pair_weight != 0
        return Capabilities("required", unlabelled, missing_views=True, two_views=True)

    def _check_params(self) -> None:
        super()._check_params()
        check_float("sigma", self.sigma, positive=True)
        check_int("max_iter", self.max_iter)
        check_float("tol", self.tol)
        check_float("weighting", self.weighting)
        check_choice("deflate", self.deflate, (True, False))
        if self.mu != "auto":
            check_float("mu", self.mu)
        if self.ridge not in ("auto", None):
            check_float("ridge", self.ridge)
        if self.anchor is not None:
            check_float("anchor", self.anchor, most=1)
        if self.n_landmarks not in ("auto", None):
            check_int("n_landmarks", self.n_landmarks)
        if self.pair_weight != "auto":
            check_float("pair_weight", self.pair_weight, most=1)

    def _uses_unlabelled(self, n_labelled: int, n_unlabelled: int) -> bool:
        if self.pair_weight != "auto":
            return self.pair_weight > 0 and n_unlabelled > 0
        return n_labelled <= MANY_LABELLED and worth_using(n_unlabelled, n_labelled)

    def _summarize(self, views: Sequence[Rows], labels: Labels | None) -> Summary:
        assert labels is not None
        whole = complete(views)
        n_labelled = max(labels.n_labelled(view.mask) for view in views)
        if self._uses_unlabelled(
            n_labelled, int(np.count_nonzero(whole)) - labels.n_labelled(whole)
        ):
            return FewLabelsSummary.read(views, labels, self._work, self._standardizes)
        return summarize_in_turn(views, labels, self._work, self._standardizes)

    def _batch_totals(
        self, batches: Batches, views: Sequence[Rows], labels: Labels | None
    ) -> Totals:
        """While labels are few, prepare for unlabelled pairs, which any later batch may bring."""
        assert labels is not None
        earlier = batches.totals.pairs.count if batches.totals else 0
        n_labelled = earlier + labels.n_labelled(complete(views))
        prepared = batches.totals is None or batches.sample is not None
        if not (prepared and self._uses_unlabelled(n_labelled, n_unlabelled=MANY_LABELLED)):
            batches.sample = None
            return super()._batch_totals(batches, views, labels)
        sample = LabelledSample.of(views, labels, [None, None], earlier)
        sample = LabelledSample.from_state(batches.sample) + sample if batches.sample else sample
        batches.sample = sample.state()
        return Totals.of(views, labels, self._work, cross=True, unlabelled=True)

    def _batch_summary(self, batches: Batches, subjects: Sequence[str]) -> Summary:
        totals = batches.counted
        if self.pair_weight not in ("auto", 0) and totals.pairs.skipped and not batches.sample:
            raise ValueError(
                "The unlabelled pairs of the batches so far were left out. "
                "Set pair_weight before the first batch."
            )
        if batches.sample and totals.unlabelled:
            n_labelled = max(totals.view(i).count for i in range(2))
            if self._uses_unlabelled(n_labelled, totals.unlabelled.count):
                sample, scalings = (
                    LabelledSample.from_state(batches.sample),
                    [self._standardizes] * 2,
                )
                return FewLabelsSummary.of(FewLabels(totals, sample, subjects, scalings))
        return super()._batch_summary(batches, subjects)

    def _solve(self, summary: Summary) -> list[np.ndarray]:
        if not isinstance(summary, FewLabelsSummary):
            self.pair_weight_ = 0.0
            return self._kept(self._layers(summary), summary).directions
        problem = summary.problem
        labelled = problem.labelled(problem.totals)
        direct = self._kept(self._layers(labelled), labelled)
        weights, shares = problem.solve(
            lambda summary: self._layers(summary).directions,
            lifted(labelled, direct.directions),
            None if self.pair_weight == "auto" else self.pair_weight,
            self.n_components or MAX_COMPONENTS,
        )
        self.pair_weight_ = float(shares[0])
        sums = [v.sums.times(v.directions(w)) for v, w in zip(labelled.views, weights, strict=True)]
        self.label_projection_ = direct.labels.regress(sums[0] + sums[1])
        return summary.directions(weights)

    def _kept(self, solution: Layers, summary: Summary) -> Layers:
        self.label_projection_, self.classes_ = solution.projection, summary.names
        self.history_, self.n_iter_ = solution.history, len(solution.history)
        self.ridges_, self.similarity_error_ = solution.ridges, solution.error
        return solution

    def _layers(self, summary: Summary) -> Layers:
        work = self._work
        ridges, sides = self._whiten(summary)
        labels = LabelSpace(summary, sides, None if self.mu == "auto" else self.mu, self.anchor)
        wanted = self.n_components or MAX_COMPONENTS
        within_rank = min(wanted, *(len(side.variances) for side in sides))
        if not self.deflate:
            within_rank = min(within_rank, len(summary.counts) - 1)
        find_pairs = deflated_pairs if self.deflate else leading_pairs
        cores = Cores(sides, summary.sets, self.n_landmarks, within_rank, self.weighting, work)

        projection = labels.start(wanted)
        history = []
        with work.bar("MDLL rounds", None if self.tol else self.max_iter) as step:
            for number in range(1, self.max_iter + 1):
                core = cores.at(labels.points(projection) / np.sqrt(self.sigma))
                pairs, values = find_pairs(sides, core, within_rank)
                if not len(values):
                    raise ValueError(
                        "The labels say nothing about the features: ψ is zero. With anchor=None, "
                        "n_components must reach at least one label that varies."
                    )
                directions = self._weighted(pairs, values)
                previous, (projection, loss) = projection, labels.solve(directions)

                change = relative_change(previous, projection)
                history.append(
                    {
                        "round": number,
                        "covariance": float(values.sum()),
                        "loss": loss,
                        "change": change,
                    }
                )
                step()
                if change < self.tol:
                    break

        # Components too faint to sway the rounds are worked out once, if they were asked for.
        exact = not self.deflate and sides[0].dtype == np.float64
        if self.n_components and len(values) < within_rank and exact:
            directions = self._weighted(*faint_pairs(sides, core, within_rank))
            projection, _ = labels.solve(directions)

        weights = [side.axes @ columns for side, columns in zip(sides, directions, strict=True)]
        projection, *weights = fix_signs(projection, *weights)
        return Layers(weights, projection, labels, history, ridges, cores.error)

    def _rotate(self, matrix: np.ndarray) -> None:
        super()._rotate(matrix)
        self.label_projection_ = self.label_projection_ @ matrix

    def _weighted(self, pairs: list[np.ndarray], values: np.ndarray) -> list[np.ndarray]:
        return [pair * (values / values[0]) ** self.weighting for pair in pairs]

    def _whiten(self, summary: Summary) -> tuple[list[float | None], list[Side]]:
        # Deflation reaches singular values far below float32's precision.
        quick = summary.single and len(summary.counts) > FLOAT32_SETS and not self.deflate
        dtype = np.float32 if quick else np.float64

        def whiten(view: ViewSummary) -> tuple[float | None, Side]:
            ridge = (
                RIDGE_FACTOR * label_ridge(view, summary) if self.ridge == "auto" else self.ridge
            )
            return ridge, Side.of(view, ridge, dtype)

        ridges, sides = zip(*self._work.map(whiten, summary.views), strict=True)
        return list(ridges), list(sides)
