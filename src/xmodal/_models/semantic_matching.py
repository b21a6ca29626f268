"""Ranking by the chance of sharing a label."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities
from xmodal._core.groups import item_groups, shuffled
from xmodal._core.labels import Labels
from xmodal._core.memory import require_memory
from xmodal._core.params import check_choice, check_float
from xmodal._core.rows import Matrix, Rows
from xmodal._core.threads import single_threaded_blas
from xmodal._core.views import view_position
from xmodal._core.work import Work
from xmodal._models.base import Model
from xmodal._solvers.classifier import Block, Classifier, classify, classify_views
from xmodal._solvers.linalg import Scaling, project
from xmodal._solvers.posteriors import Calibration, probabilities, row_blocks
from xmodal._solvers.ridge_path import RIDGES, RidgePath, label_path, principal_coordinates
from xmodal._solvers.summary import Summary, summarize
from xmodal._validation.folds import partition

#: The most rows on which the ridge is chosen and the scores are calibrated; of so many items
#: or fewer, up to five times as many.
CALIBRATION_ROWS = 8192
#: The most scores that calibration holds for a view. Over 2,048 labels, it takes fewer rows.
CALIBRATION_SCORES = 1 << 24
#: Nothing is learned from held-out rows if over this share of them are alone in their labels.
MAX_ALONE = 0.5
#: The ridge in that case, as a multiple of the mean eigenvalue.
PLAIN_RIDGE = 3.0
#: A class of no more rows than this, on average, may be one photo with its captions.
MAX_CAPTIONS = 10
#: The times that an embedding is fitted again, each without some rows.
N_FOLDS = 3


class SemanticMatching(Model):
    """Embed each item as its label posteriors, and rank by the chance of sharing a label.

    Supervised, for two or more views. Each view is regressed onto the labels, and the scores are
    calibrated on held-out predictions: by a softmax if every row has one label, and otherwise by a
    sigmoid a label. With one label a row, the dot product of two items' posteriors is the chance
    that they share it.

    Parameters
    ----------
    embedding : model, optional
        A model such as ``MDLL()`` or ``MPDL()``. A copy is fitted, and the posteriors are learned
        from its embeddings instead of from the features.
    ridge : "auto" or float, default "auto"
        The regression's penalty, as a multiple of the view's mean eigenvalue. "auto" chooses one
        for each view by leave-one-out validation.
    discount : float, default 0.5
        With several labels a row, the dot product counts shared labels, though one is enough. So
        `transform` divides the posteriors by their sum to this power, from 0 to 1.
    standardize : bool or "soft", default "soft"
        Give every feature unit variance. "soft" holds back those of low variance, like rare tags.
        Embeddings are left as they are.
    random_state : int, RandomState or None, default 0
        Draws the rows for calibration, if there are more than 8,192, and an embedding's folds.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default, only for long work on a terminal.

    Attributes
    ----------
    classes_ : array of shape (n_labels,)
        The label names, sorted: the columns of the embeddings.
    multilabel_ : bool
    ridges_ : list of float
    embedding_ : model or None
    n_unlabelled_ : int
        The training rows that were left out for having no label.

    Examples
    --------
    >>> import xmodal as xm
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = xm.SemanticMatching().fit(xm.Views(top=X[:, :32], bottom=X[:, 32:]), y)
    >>> model.predict_proba(X[:2, :32], view="top").argmax(axis=1)
    array([0, 1])
    """

    _saved = "embedding_ ridges_ weights_ intercepts_ means_ "
    _saved += "classes_ multilabel_ n_components_ n_unlabelled_"
    capabilities = Capabilities(labels="required")

    embedding_: Any

    def __init__(
        self,
        embedding: Any = None,
        *,
        ridge: float | Literal["auto"] = "auto",
        discount: float = 0.5,
        standardize: Scaling = "soft",
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.embedding = embedding
        self.ridge = ridge
        self.discount = discount
        self.standardize = standardize
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def metric(self) -> str:
        """Embeddings are compared by their dot product."""
        return "dot"

    def predict_proba(self, X: Any, view: int | str) -> Any:
        """The probability of each label in `classes_`, for the rows of one view."""
        self._check_fitted()
        position = view_position(view, self.view_names_)
        with single_threaded_blas():
            return self._posteriors(self._known_view(X, position), position, 0)

    def _check_params(self) -> None:
        super()._check_params()
        if self.embedding is not None and not isinstance(self.embedding, Model):
            raise ValueError(f"embedding must be a model such as MDLL(), not {self.embedding!r}.")
        if not (isinstance(self.ridge, str) and self.ridge == "auto"):
            check_float("ridge", self.ridge, positive=True)
        check_float("discount", self.discount, most=1)
        check_choice("standardize", self.standardize, (True, False, "soft"))

    def _fit(self, views: Sequence[Rows], labels: Labels | None) -> None:
        assert labels is not None
        labelled = np.flatnonzero(labels.index >= 0)
        groups = _groups(views, labels)
        order = shuffled(labelled, groups, check_random_state(self.random_state))
        few = groups is not None and len(np.unique(groups[order])) <= CALIBRATION_ROWS
        order = order[: CALIBRATION_ROWS * (5 if few and len(order) <= 5 * CALIBRATION_ROWS else 1)]
        c = len(labels.names)
        order = order[: max(2, CALIBRATION_SCORES // c)]
        size = 8 * c * (3 * len(order) + 6 * sum(self.n_features_))
        require_memory(size, f"Calibrating {c:,} labels")
        if alone := _mostly_alone(labels, groups):
            warnings.warn(
                "Most items are alone in their class, so SemanticMatching cannot choose a ridge or "
                "calibrate. It still ranks, but predict_proba is nearly flat. If the labels only "
                "name the pairs, fit without them, as with Contrastive.",
                stacklevel=3,
            )

        self.embedding_, features, summary = self._summarize(views, labels)
        if self.embedding_ is None or len(order) < len(labelled) or alone:
            self._fit_summary(summary, features, np.sort(order), labels, self._work)
            return
        # An embedding has seen its training rows, so leaving one out of the regression is not
        # enough: the embedding is fitted again without each fold.
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        parts = partition(labelled if groups is None else groups[labelled], seed, N_FOLDS)
        folds = [labelled[part.held] for part in parts]
        try:
            by_fold = [self._fold_scores(views, labels, fold, np.sort(order)) for fold in folds]
        except ValueError:  # too few rows or labels remain without a fold
            self._fit_summary(summary, features, np.sort(order), labels, self._work)
            return
        rule = _calibration(summary, labels, groups, np.sort(order))

        def solve(i: int) -> Classifier:
            path, ridges = label_path(summary.views[i], summary), self._ridges(summary, i)
            blocks = [block for of_fold in by_fold for block in of_fold[i]]
            return classify(path, ridges, blocks, rule, self._work)

        self._keep(summary, [solve(i) for i in range(len(views))])

    def _summarize(
        self, views: Sequence[Rows], labels: Labels
    ) -> tuple[Any, Sequence[Rows], Summary]:
        """The fitted embedding if any, the features that the regression reads, their summary."""
        embedding, standardize = None, self.standardize
        if self.embedding is not None:
            embedding = clone(self.embedding)
            named = dict(zip(self.view_names_, views, strict=True))
            embedding.fit(named, labels)
            views = [v.by_item(partial(embedding.transform, view=i)) for i, v in enumerate(views)]
            standardize = False
        summary = summarize(views, labels, self._work, cross=False, standardize=standardize)
        return embedding, views, summary

    def _fold_scores(
        self, views: Sequence[Rows], labels: Labels, fold: np.ndarray, sample: np.ndarray
    ) -> list[list[Block]]:
        """For each view, the scores of a fold of the sample from a model of the other rows."""
        rest = np.setdiff1d(np.arange(len(labels)), fold)
        embedding, _, summary = self._summarize([view.take(rest) for view in views], labels[rest])
        places, parts = np.searchsorted(sample, fold), row_blocks(len(fold), len(labels.names))
        scores: list[list[Block]] = []
        for i, view in enumerate(summary.views):
            embedded = Rows(embedding.transform(views[i][fold], view=i), views[i].what)
            coordinates = principal_coordinates(view, embedded, np.arange(len(fold)))
            score = partial(_scores, label_path(view, summary), self._ridges(summary, i))
            scores.append([(places[part], partial(score, coordinates[part])) for part in parts])
        return scores

    def _fit_summary(
        self,
        summary: Summary,
        features: Sequence[Rows],
        sample: np.ndarray,
        labels: Labels,
        work: Work,
    ) -> None:
        """Fit from statistics, calibrating on the left-out scores of a sample of their rows."""
        rule = _calibration(summary, labels, _groups(features, labels), sample)

        def prepare(i: int) -> tuple[RidgePath, np.ndarray, np.ndarray]:
            view = summary.views[i]
            coordinates = principal_coordinates(view, features[i], sample)
            return label_path(view, summary), self._ridges(summary, i, rule.learn), coordinates

        paths, grids, coordinates = zip(*work.map(prepare, range(len(features))), strict=True)
        self._keep(summary, classify_views(paths, grids, coordinates, rule, work))

    def _ridges(self, summary: Summary, position: int, learn: bool = True) -> np.ndarray:
        """What may be added to a view's covariance."""
        view = summary.views[position]
        if not isinstance(self.ridge, str):
            return np.array([self.ridge * view.mean_eigenvalue])
        if not learn:
            return np.array([PLAIN_RIDGE * view.mean_eigenvalue])
        return RIDGES * view.total_variance / summary.n_groups

    def _keep(self, summary: Summary, classifiers: Sequence[Classifier]) -> None:
        pairs = list(zip(summary.views, classifiers, strict=True))
        self.ridges_ = [float(fit.ridge / view.mean_eigenvalue) for view, fit in pairs]
        self.weights_ = [view.lift(view.axes[1] @ fit.weights) for view, fit in pairs]
        self.intercepts_ = [fit.intercepts for fit in classifiers]
        self.means_ = [view.mean for view in summary.views]
        self.classes_, self.multilabel_ = summary.names, _multilabel(summary)
        self.n_components_, self.n_unlabelled_ = len(summary.names), summary.skipped

    def _embed(self, rows: Rows, position: int) -> Any:
        return self._posteriors(rows, position, self.discount)

    def _posteriors(self, rows: Rows, position: int, discount: float) -> Any:
        if self.embedding_ is not None:
            rows = rows.by_item(partial(self.embedding_.transform, view=position))
        mean, weights = self.means_[position], self.weights_[position]
        intercepts, multilabel = self.intercepts_[position], self.multilabel_

        def embed(block: Matrix) -> np.ndarray:
            logits = project(block, mean, weights)
            logits += intercepts
            posteriors = probabilities(logits, multilabel=multilabel)
            if multilabel and discount:
                posteriors /= posteriors.sum(axis=1, keepdims=True) ** discount
            return posteriors

        return map_rows(embed, rows, len(intercepts), self._work, "Embedding")


def _multilabel(summary: Summary) -> bool:
    return bool(summary.sets.nnz > summary.sets.shape[0])


def _groups(views: Sequence[Rows], labels: Labels) -> np.ndarray | None:
    """A view's one item for a large class describes it. For a small class, it is a member."""
    return item_groups(views, labels if len(labels) > MAX_CAPTIONS * labels.sets.shape[0] else None)


def _calibration(
    summary: Summary, labels: Labels, groups: np.ndarray | None, rows: np.ndarray
) -> Calibration:
    targets = labels.sets[labels.index[rows]].toarray()
    shares, learn = (
        summary.sets.T @ summary.counts / summary.count,
        not _mostly_alone(labels, groups),
    )
    groups = None if groups is None else groups[rows]
    return Calibration(targets, shares, _multilabel(summary), groups, learn)


def _mostly_alone(labels: Labels, groups: np.ndarray | None) -> bool:
    """An item that is left out takes its class along, if it is the only member."""
    index = labels.index if groups is None else np.unique([groups, labels.index], axis=1)[1]
    counts = np.bincount(index + 1, minlength=labels.sets.shape[0] + 1)[1:]
    alone = ~(labels.sets @ (labels.sets.T @ counts > 1))
    return bool(counts[alone].sum() > MAX_ALONE * counts.sum())


def _scores(
    path: RidgePath, ridges: np.ndarray, coordinates: np.ndarray, places: slice
) -> Iterator[np.ndarray]:
    return (coordinates @ path.weights(ridge) for ridge in ridges[places])
