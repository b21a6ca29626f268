"""Ranking by the chance of sharing a label."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities, Estimator, check_estimator
from xmodal._core.groups import complete
from xmodal._core.labels import Labels
from xmodal._core.params import check_choice, check_float
from xmodal._core.rows import Matrix, Rows
from xmodal._core.threads import single_threaded_blas
from xmodal._core.views import view_position
from xmodal._models.base import Model
from xmodal._models.cca import CCA
from xmodal._models.estimators import embed_rows, fit_rows
from xmodal._models.unlabelled import PartlyLabelled, embedded
from xmodal._solvers.blends import SPREAD_ROWS, blend_rows, blend_weights
from xmodal._solvers.classifier import Block, ViewClassifier
from xmodal._solvers.label_regression import LabelRegression, label_groups, mostly_alone
from xmodal._solvers.linalg import Scaling, project
from xmodal._solvers.posteriors import discounted, is_multilabel, probabilities
from xmodal._solvers.summary import summarize
from xmodal._validation.folds import partition

#: How many times an embedding is fitted again, each time without some of the rows.
N_FOLDS = 3
#: Items that lack a view are skipped if this share of every label's items have them all.
MOSTLY_PAIRS = 0.95


class SemanticMatching(Model):
    """Embeds each item as its label probabilities, and ranks by the chance of sharing a label.

    Supervised, for two or more views. Each view is regressed onto the labels, and the scores are
    calibrated on held-out predictions: by a softmax if every row has one label, and otherwise by a
    sigmoid for each label. With one label per row, the dot product of two items' probabilities
    (their posteriors) is the chance that they share it.

    Labelled items may lack views. Pairs with no label are used too: labels are propagated to them,
    and while labels are few, the similarity is blended with that of a CCA of all the pairs.

    Parameters
    ----------
    embedding : model, optional
        A model such as ``MDLL()`` or ``MPDL()``. A copy is fitted, and the posteriors are learned
        from its embeddings instead of from the features.
    ridge : "auto" or float, default "auto"
        The regression's penalty, as a multiple of the view's mean eigenvalue. "auto" chooses one
        for each view by leave-one-out validation.
    discount : float, default 0.5
        With several labels per row, the dot product counts shared labels, though one is enough. So
        `transform` divides the posteriors by their sum to this power, from 0 to 1. That ranked
        better in validation than taking the labels to be independent.
    label_share : "auto" or float, default "auto"
        The posteriors' share of the similarity, above 0 and up to 1. It matters only if at least 20
        items, and a tenth of them all, are unlabelled pairs. "auto" sets it by the number of labels
        and by validation. With 1, embeddings have only the posteriors' columns.
    standardize : bool or "soft", default "soft"
        Give every feature unit variance. "soft" holds back those of low variance, like rare tags.
        Embeddings are left as they are.
    random_state : int, RandomState or None, default 0
        Draws the folds, and the rows for calibration if there are more than 8,192.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default, only for long work on a terminal.

    Attributes
    ----------
    classes_ : array of shape (n_labels,)
        The label names, sorted: the first columns of the embeddings.
    multilabel_ : bool
        Whether any training row had several labels.
    ridges_ : list of float
        The ridge that was used for each view.
    embedding_ : model or None
        The fitted copy of `embedding`.
    label_share_ : float
        The share that was used.
    pair_model_ : CCA or None
        The other member of the blend, if `label_share_` is under 1.
    n_unlabelled_ : int
        The number of training rows that had no label.

    Notes
    -----
    No complete pair is needed. A view with no labelled item at all learns through the unlabelled
    pairs, as when one set of photos has classes and another has captions.

    Calibration leaves out each item in turn, which says nothing about an item that is alone in its
    class. If over half the items are, the fit warns and does not calibrate. The embeddings then
    rank by the regression's scores, and `predict_proba` is nearly flat.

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
    _saved += "classes_ multilabel_ n_components_ n_unlabelled_ "
    _saved += "label_share_ pair_model_ _blend_weights_"
    capabilities = Capabilities(labels="required", unlabelled_rows=True, missing_views=True)

    embedding_: Estimator | None
    # Defaults for models that were saved before these fields existed.
    label_share: float | Literal["auto"] = "auto"
    label_share_ = 1.0
    pair_model_: CCA | None = None
    _blend_weights_: Sequence[float] = (1.0,)

    def __init__(
        self,
        embedding: Estimator | None = None,
        *,
        ridge: float | Literal["auto"] = "auto",
        discount: float = 0.5,
        label_share: float | Literal["auto"] = "auto",
        standardize: Scaling = "soft",
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.embedding = embedding
        self.ridge = ridge
        self.discount = discount
        self.label_share = label_share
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
        if self.embedding is not None:
            check_estimator(self.embedding, "embedding")
        if not (isinstance(self.label_share, str) and self.label_share == "auto"):
            check_float("label_share", self.label_share, positive=True, most=1)
        if not (isinstance(self.ridge, str) and self.ridge == "auto"):
            check_float("ridge", self.ridge, positive=True)
        check_float("discount", self.discount, most=1)
        check_choice("standardize", self.standardize, (True, False, "soft"))

    def _fit(self, views: Sequence[Rows], labels: Labels | None) -> None:
        assert labels is not None
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        self.classes_, self.multilabel_ = labels.names, is_multilabel(labels)
        self.n_unlabelled_ = int(np.count_nonzero(labels.index < 0))
        self.n_components_ = len(labels.names)
        self.label_share_, self.pair_model_, self._blend_weights_ = 1.0, None, [1.0]
        groups = label_groups(views, labels)
        data = PartlyLabelled.of(views, labels, groups, self.standardize, seed, self._work)
        alone = mostly_alone(labels, groups)
        if alone and data is None:
            warnings.warn(
                "Most items are alone in their class, so SemanticMatching cannot choose a ridge or "
                "calibrate. It still ranks, but predict_proba is nearly flat. If the labels only "
                "name the pairs, fit without them, as with Contrastive.",
                stacklevel=3,
            )

        self.embedding_ = self._fitted_embedding(views, labels)
        if data and self.embedding is None:
            found: list[ViewClassifier | None] = [None] * len(views)
            with suppress(ValueError):  # a view may be the same in all of a few labelled rows
                found = self._from_labels(views, labels, seed)
            found = data.improved(found, self.ridge, learn=not alone)
        else:
            found = self._from_labels(views, labels, seed)
        classifiers = [each for each in found if each is not None]
        if len(classifiers) < len(views):
            raise ValueError(
                f"{views[found.index(None)].what} has too few labelled items to tell labels apart, "
                "and no unlabelled pairs carried labels over to it."
            )
        self.ridges_ = [each.ridge for each in classifiers]
        self.means_ = [each.mean for each in classifiers]
        self.weights_ = [each.weights for each in classifiers]
        self.intercepts_ = [each.intercepts for each in classifiers]
        if data and self.label_share != 1:
            self._blend_with_pairs(data, classifiers)

    def _fitted_embedding(self, views: Sequence[Rows], labels: Labels) -> Estimator | None:
        if self.embedding is None:
            return None
        named = dict(zip(self.view_names_, views, strict=True))
        return fit_rows(clone(self.embedding), named, labels)

    def _from_labels(
        self, views: Sequence[Rows], labels: Labels, seed: int
    ) -> list[ViewClassifier | None]:
        """Each view's classifier of its labelled rows, or None if they have nothing to teach."""
        standardize = self.standardize if self.embedding is None else False
        settings = self.multilabel_, self.ridge, standardize, seed, self._work
        features = _features(self.embedding_, views)

        def regression(positions: Sequence[int], rows: np.ndarray) -> LabelRegression:
            chosen = [_some(features[position], rows) for position in positions]
            return LabelRegression(chosen, labels[rows], *settings)

        def renumbered(fits: list[ViewClassifier], rows: np.ndarray) -> list[ViewClassifier | None]:
            return [replace(fit, rows=rows[fit.rows]) for fit in fits]

        if _pairs_suffice(is_pair := complete(views), labels):
            rows = np.flatnonzero(is_pair)
            together = regression(range(len(views)), rows)
            folds = self._fold_scores([_some(v, rows) for v in views], labels[rows], together, seed)
            fits = together.by_folds(folds) if folds else together.by_left_out_rows()
            return renumbered(fits, rows)
        found: list[ViewClassifier | None] = []
        for position, view in enumerate(views):
            rows = np.flatnonzero(view.mask)
            if labels[rows].sets.shape[0] < 2:
                found.append(None)
            else:
                found += renumbered(regression([position], rows).by_left_out_rows(), rows)
        return found

    def _fold_scores(
        self, views: Sequence[Rows], labels: Labels, regression: LabelRegression, seed: int
    ) -> list[list[list[Block]]]:
        """An embedding has seen its training rows, so it is fitted again without each fold."""
        sample, groups = regression.sample, regression.groups
        if self.embedding is None or not regression.rule.learn or len(sample) < labels.counts.sum():
            return []
        scores = []
        for fold in partition(sample if groups is None else groups[sample], seed, N_FOLDS):
            rest = np.setdiff1d(np.arange(len(labels)), sample[fold.held])
            train = [view.take(rest) for view in views]
            try:
                embedding = self._fitted_embedding(train, labels[rest])
                features = _features(embedding, train)
                summary = summarize(
                    features, labels[rest], self._work, cross=False, standardize=False
                )
            except ValueError:  # too few rows or labels remain without the fold
                return []
            held = _features(embedding, [view.take(sample[fold.held]) for view in views])
            scores.append(regression.fold_scores(summary, held, fold.held))
        return scores

    def _blend_with_pairs(
        self, data: PartlyLabelled, classifiers: Sequence[ViewClassifier]
    ) -> None:
        share = self.label_share
        self.label_share_ = (
            data.label_share(classifiers, self.discount) if isinstance(share, str) else float(share)
        )
        if self.label_share_ == 1:
            return
        rows = np.sort(data.unlabelled[:SPREAD_ROWS])
        sample = list(enumerate(view.take(rows) for view in data.views))
        members = [
            [np.asarray(self._posteriors(view, i, self.discount)) for i, view in sample],
            [embedded(data.pair_model, view, i) for i, view in sample],
        ]
        shares = self.label_share_, 1 - self.label_share_
        self.pair_model_, self._blend_weights_ = (
            data.pair_model,
            blend_weights(members, shares, (0, 1)),
        )
        self.n_components_ += self.pair_model_.n_components_

    def _narrow(self, position: int) -> np.ndarray:
        """Read one view in an orthonormal basis of its weights, which is returned."""
        assert self.embedding_ is None and self.pair_model_ is None
        basis, self.weights_[position] = np.linalg.qr(self.weights_[position])
        self.means_[position] = self.means_[position] @ basis
        self.n_features_ = tuple(len(weights) for weights in self.weights_)
        return basis

    def _rotate(self, matrix: np.ndarray) -> None:
        super()._rotate(matrix)
        self.n_components_ = matrix.shape[1]

    def _embed(self, rows: Rows, position: int) -> Any:
        posteriors = self._posteriors(rows, position, self.discount)
        if self.pair_model_ is None:
            return posteriors
        members = posteriors, self.pair_model_.transform(rows, view=position)
        return blend_rows(members, self._blend_weights_, (0, 1), rows, self._work)

    def _posteriors(self, rows: Rows, position: int, discount: float) -> Any:
        if self.embedding_ is not None:
            rows = rows.by_item(partial(embed_rows, self.embedding_, position=position))
        mean, weights = self.means_[position], self.weights_[position]
        intercepts, multilabel = self.intercepts_[position], self.multilabel_

        def embed(block: Matrix) -> np.ndarray:
            logits = project(block, mean, weights)
            logits += intercepts
            posteriors = probabilities(logits, multilabel=multilabel)
            return discounted(posteriors, discount) if multilabel else posteriors

        return map_rows(embed, rows, len(intercepts), self._work, "Embedding")


def _features(embedding: Estimator | None, views: Sequence[Rows]) -> Sequence[Rows]:
    """What the regression reads."""
    if embedding is None:
        return views
    return [v.by_item(partial(embed_rows, embedding, position=i)) for i, v in enumerate(views)]


def _pairs_suffice(is_pair: np.ndarray, labels: Labels) -> bool:
    """Views teach each other on complete pairs, which is worth more than a few other items."""
    sizes = [each.sets.T @ each.counts for each in (labels[is_pair], labels)]
    return bool((sizes[0] >= MOSTLY_PAIRS * sizes[1]).all())


def _some(view: Rows, rows: np.ndarray) -> Rows:
    return view if len(rows) == len(view) else view.take(rows)
