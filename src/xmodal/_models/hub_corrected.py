"""Any model, with its hubs corrected inside its embeddings."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities, Estimator, capabilities_of
from xmodal._core.labels import encode_labels
from xmodal._core.matrices import unit_rows
from xmodal._core.params import check_float, check_int
from xmodal._core.rows import Rows
from xmodal._models.agreement import agreement
from xmodal._models.wrapper import Wrapper
from xmodal._solvers.hubs import BANK_SIZE, Hubs
from xmodal._solvers.pairs import Pairs


class HubCorrected(Wrapper):
    """Any model, with a penalty on hubs: the items that score high for almost every query.

    Each item is scored against a sample of training items of the other views, called the bank. A
    penalty that grows with those scores is subtracted at search time. It is stored in one more
    column per view, so any index or vector database that compares by `metric` applies it. Do not
    normalise the embeddings. Search within one view ranks as it did. An item that is unlike all the
    training items gains nothing.

    Parameters
    ----------
    model : model
        The model to correct. Its metric may be any but "hamming".
    strength : float
        The share of the full penalty that is applied.
    bank_size : int
        The maximum number of items of each view in the bank. Their embeddings are saved with the
        model, and each new item is compared with them as it is embedded.
    prefit : bool
        If True, the model is fitted already, and `fit` only draws the bank.
    random_state : int, RandomState or None, default 0
        The seed. One seed gives one result.

    Attributes
    ----------
    model_ : model
        The fitted copy of the model.

    Examples
    --------
    >>> import numpy as np, xmodal as xm
    >>> random = np.random.default_rng(0)
    >>> image = random.normal(size=(100, 8))
    >>> model = xm.HubCorrected(xm.baselines.CCA(4)).fit([image, image[:, :6]])
    >>> model.transform(image, view=0).shape, model.metric
    ((100, 6), 'dot')
    """

    _saved = "_hubs_ _strength_"

    def __init__(
        self,
        model: Estimator,
        strength: float = 0.5,
        *,
        bank_size: int = BANK_SIZE,
        prefit: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.strength = strength
        self.bank_size = bank_size
        self.prefit = prefit
        self.random_state = random_state

    @property
    def metric(self) -> str:
        """It is "euclidean" if the model's is, and otherwise "dot"."""
        return "euclidean" if super().metric == "euclidean" else "dot"

    @property
    def capabilities(self) -> Capabilities:
        hub_columns = len(self.view_names_) if "_hubs_" in vars(self) else 0
        return replace(super().capabilities, hub_columns=hub_columns)

    def fit(self, views: Any, y: Any = None, **fit_params: Any) -> Self:
        """Fit a copy of the model, which gets `y` and `fit_params`, and draw the bank."""
        with self._fitting(views, y) as (rows, _):
            self.model_ = self._fitted(self._copy_of_model(), rows, y, fit_params)
            if capabilities_of(self.model_).hub_columns:
                name = type(self.model_).__name__
                raise ValueError(f"This {name} has corrected its hubs already: use it as it is.")
            pairs = Pairs.of(rows, None)
            left_out = self.n_unlabelled_ and not self.capabilities.unlabelled_rows
            if left_out and not self.prefit:
                pairs = pairs[encode_labels(y).index >= 0]
            self._fit_bank(pairs)
        return self

    def agreement(self, views: Any) -> Any:
        """How well the views of each pair match, by the model alone."""
        self._check_fitted()
        return agreement(self.model_, views)

    def _check_params(self) -> None:
        super()._check_params()
        if self.model.metric == "hamming":
            raise ValueError("Binary codes have no room for a hub correction.")
        check_float("strength", self.strength, most=1)
        check_int("bank_size", self.bank_size)

    def _fit_bank(self, pairs: Pairs) -> None:
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        banks, groups = pairs.bank(self.bank_size, random)
        embedded = [self._inner(bank, position).load() for position, bank in enumerate(banks)]
        hubs = Hubs.fit(embedded, groups, euclidean=self.metric == "euclidean")
        self._hubs_, self._strength_ = dict(vars(hubs)), float(self.strength)

    def _inner(self, rows: Rows, position: int) -> Rows:
        embeddings = self._model_embeddings(rows, position)
        return embeddings.map(unit_rows) if self.model_.metric == "cosine" else embeddings

    def _embed(self, rows: Rows, position: int) -> Any:
        hubs, strength = Hubs(**self._hubs_), self._strength_
        inner = self._inner(rows, position)

        def correct(block: np.ndarray) -> np.ndarray:
            return hubs.corrected(block, position, strength)

        width = inner.shape[1] + len(self.view_names_)
        return map_rows(correct, inner, width, self._work, "Correcting hubs", size=512)
