"""Semantic correlation matching."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from xmodal._core.contract import Capabilities
from xmodal._core.labels import Labels
from xmodal._core.params import check_choice
from xmodal._core.rows import Rows
from xmodal._models.base import Model
from xmodal._models.cca import CCA
from xmodal._models.semantic_matching import SemanticMatching
from xmodal._solvers.linalg import Scaling
from xmodal._solvers.ridges import Penalty


class SCM(Model):
    """Semantic correlation matching, after Rasiwasia et al. (2010).

    Supervised, for two or more views. `CCA` is followed by a classifier for each view, as in
    `xmodal.SemanticMatching`, and an item is embedded as its label probabilities. The classifiers
    are calibrated on held-out rows, so there is no `partial_fit`. The training rows' embeddings are
    held in memory and, if some rows have no label, so is a copy of the others.

    Parameters
    ----------
    n_components : int, optional
        The number of CCA components. The embeddings have one column per label.
    ridge, standardize
        As in `CCA`.
    ranking : {"dot", "correlation"}, default "dot"
        "dot" ranks by the chance of sharing a label, and retrieves better. "correlation" is the
        authors' choice: each item's probabilities are centred, and compared by cosine.
    random_state : int, RandomState or None, default 0
        Draws the held-out rows.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default, only for long work on a terminal.

    Attributes
    ----------
    matching_ : SemanticMatching
        It has `predict_proba`, `classes_`, and the fitted CCA as `embedding_`.
    """

    _saved = "matching_ n_components_ n_unlabelled_"
    capabilities = Capabilities(labels="required", missing_views=True)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        ridge: Penalty = "auto",
        ranking: Literal["dot", "correlation"] = "dot",
        standardize: Scaling = "soft",
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.ridge = ridge
        self.ranking = ranking
        self.standardize = standardize
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def metric(self) -> str:
        """How embeddings are compared."""
        return "dot" if self.ranking == "dot" else "cosine"

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("ranking", self.ranking, ("dot", "correlation"))

    def _fit(self, views: Sequence[Rows], labels: Labels | None) -> None:
        shared: dict[str, Any] = {"n_threads": self.n_threads, "verbose": self.verbose}
        cca = CCA(self.n_components, ridge=self.ridge, standardize=self.standardize, **shared)
        self.matching_ = SemanticMatching(cca, random_state=self.random_state, **shared)
        assert labels is not None
        labelled = labels.index >= 0
        if not labelled.all():  # CCA alone would use them all
            views, labels = [v.take(np.flatnonzero(labelled)) for v in views], labels[labelled]
        self.matching_.fit(dict(zip(self.view_names_, views, strict=True)), labels)
        self.n_components_ = self.matching_.n_components_
        self.n_unlabelled_ = int((~labelled).sum())

    def _embed(self, rows: Rows, position: int) -> Any:
        posteriors = self.matching_.transform(rows, view=position)
        if self.ranking == "dot":
            return posteriors
        return posteriors - posteriors.mean(axis=1, keepdims=True)
