"""Any model, with its hubs corrected inside its embeddings."""

from copy import deepcopy
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from xmodal._core.blocks import map_rows
from xmodal._core.labels import encode_labels
from xmodal._core.matrices import unit_rows
from xmodal._core.params import check_choice, check_float, check_int
from xmodal._core.rows import Rows
from xmodal._core.views import Views
from xmodal._core.work import Work
from xmodal._models.base import Model
from xmodal._solvers.hubs import BANK_SIZE, Hubs
from xmodal._solvers.pairs import Pairs


class HubCorrected(Model):
    """A model whose hubs, the items that are near every query, no longer crowd out the others.

    Each item's scores are lowered by how well it matches a bank of training items of the other
    views. That takes one more column a view, so any index or vector database that compares by
    `metric` applies it. Search within one view ranks as it did.

    Parameters
    ----------
    model : model
        Any whose metric is not "hamming".
    strength : float
        The share of an item's offset that is taken off its scores.
    bank_size : int
        The most items of each view that are kept. An item is compared with them as it is embedded.
    prefit : bool
        The model is fitted already, and `fit` only draws the bank.
    random_state : int, RandomState or None, default 0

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

    _saved = "model_ _hubs_ _strength_"

    model_: Any

    def __init__(
        self,
        model: Any,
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
        inner = getattr(getattr(self, "model_", self.model), "metric", None)
        return "euclidean" if inner == "euclidean" else "dot"

    @property
    def n_unlabelled_(self) -> int:
        """The training rows that a supervised model left out for having no label."""
        return int(getattr(self.model_, "n_unlabelled_", 0))

    def fit(self, views: Any, y: Any = None, **fit_params: Any) -> Self:
        """Fit a copy of the model, which gets `y` and `fit_params`, and draw the bank."""
        if self.prefit:
            self._check_params()
            self.model._check_fitted()
            known = self.model._known_views(views)
            views = Views(dict(zip(self.model.view_names_, known, strict=True)))
        with self._fitting(views, y) as (rows, _):
            if self.prefit:
                self.model_ = deepcopy(self.model)
            else:
                named = dict(zip(self.view_names_, rows, strict=True))
                self.model_ = clone(self.model).fit(named, y, **fit_params)
            if getattr(self.model_, "_hub_columns", 0):
                name = type(self.model_).__name__
                raise ValueError(f"This {name} has corrected its hubs already: use it as it is.")
            pairs = Pairs.of(rows, None)
            if self.n_unlabelled_ and not self.prefit:
                pairs = pairs[encode_labels(y).index >= 0]
            self._fit_bank(pairs)
        return self

    def __sklearn_clone__(self) -> Self:
        params = self.get_params(deep=False)
        params["model"] = deepcopy(self.model) if self.prefit else clone(self.model, safe=False)
        return type(self)(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if isinstance(self.model, Model) and not self.prefit:
            tags.target_tags.required = self.model.__sklearn_tags__().target_tags.required
        return tags

    @property
    def _hub_columns(self) -> int:
        return len(self.view_names_)

    @property
    def _work(self) -> Work:
        return getattr(getattr(self, "model_", self.model), "_work", Work())

    def _check_params(self) -> None:
        if not isinstance(self.model, Model):
            raise ValueError(f"model must be a model such as MDLL(), not {self.model!r}.")
        self.model._check_params()
        if self.model.metric == "hamming":
            raise ValueError("Binary codes have no room for a hub correction.")
        check_float("strength", self.strength, most=1)
        check_int("bank_size", self.bank_size)
        check_choice("prefit", self.prefit, (True, False))

    def _fit_bank(self, pairs: Pairs) -> None:
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        banks, groups = pairs.bank(self.bank_size, random)
        embedded = [self._inner(bank, position).load() for position, bank in enumerate(banks)]
        hubs = Hubs.fit(embedded, groups, euclidean=self.metric == "euclidean")
        self._hubs_, self._strength_ = dict(vars(hubs)), float(self.strength)

    def _inner(self, rows: Rows, position: int) -> Rows:
        embeddings = Rows(self.model_.transform(rows, view=position), rows.what)
        return embeddings.map(unit_rows) if self.model_.metric == "cosine" else embeddings

    def _embed(self, rows: Rows, position: int) -> Any:
        hubs, strength = Hubs(**self._hubs_), self._strength_
        inner = rows.by_item(lambda items: self._inner(items, position))

        def correct(block: np.ndarray) -> np.ndarray:
            return hubs.corrected(block, position, strength)

        width = inner.shape[1] + self._hub_columns
        return map_rows(correct, inner, width, self._work, "Correcting hubs", size=512)
