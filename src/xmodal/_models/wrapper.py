"""What the models that hold another model share."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from xmodal._core.contract import Capabilities, Estimator, capabilities_of, check_estimator
from xmodal._core.params import check_choice
from xmodal._core.rows import Rows
from xmodal._core.views import Views, matched
from xmodal._core.work import Work
from xmodal._models.base import Model
from xmodal._models.estimators import embed_rows, fit_rows, work_of


class Wrapper(Model):
    """A model around `model`, whose fitted copy is `model_`.

    It has that model's metric, capabilities and threads, except where a subclass says otherwise.
    """

    _saved = "model_"

    model: Any
    model_: Any
    #: Whether the model is fitted already. Where a subclass has this parameter, it is not cloned.
    prefit = False

    @property
    def metric(self) -> str:
        """How embeddings are compared, which the model decides."""
        return getattr(self._wrapped, "metric", "cosine")

    @property
    def capabilities(self) -> Capabilities:
        inner = replace(capabilities_of(self._wrapped), missing_views=True)
        if self.prefit and inner.labels == "required":
            return replace(inner, labels="optional")
        return inner

    @property
    def n_components_(self) -> int:
        """The width of the embeddings."""
        return int(self.transform(np.ones(self.n_features_[0]), view=0).shape[1])

    @property
    def n_unlabelled_(self) -> int:
        """The number of training rows that had no label, if the model is supervised."""
        return int(getattr(self.model_, "n_unlabelled_", 0))

    def __sklearn_clone__(self) -> Self:
        params = self.get_params(deep=False)
        model = params.pop("model")
        model = deepcopy(model) if self.prefit else clone(model, safe=False)
        return type(self)(model=model, **clone(params, safe=False))

    @property
    def _wrapped(self) -> Any:
        """The fitted copy if there is one, and otherwise the model as given."""
        fitted = vars(self).get("model_")
        return self.model if fitted is None else fitted

    @property
    def _work(self) -> Work:
        return work_of(self._wrapped)

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("prefit", self.prefit, (True, False))
        check_estimator(self.model)
        if isinstance(self.model, Model):
            self.model._check_params()

    def _fitting(self, views: Any, y: Any) -> Any:
        if self.prefit:
            self._check_params()
            views = _as_fitted(self.model, Views(views))
        return super()._fitting(views, y)

    def _copy_of_model(self) -> Estimator:
        return deepcopy(self.model) if self.prefit else clone(self.model)

    def _fitted(
        self, model: Estimator, views: Sequence[Rows], y: Any, fit_params: dict[str, Any]
    ) -> Estimator:
        """The model, fitted on the views unless it is `prefit`."""
        if not self.prefit:
            return fit_rows(model, dict(zip(self.view_names_, views, strict=True)), y, **fit_params)
        if fit_params:
            raise ValueError(f"{', '.join(fit_params)} cannot be passed on with prefit=True.")
        return model

    def _model_embeddings(self, rows: Rows, position: int) -> Rows:
        """What the fitted model makes of one view, with each item embedded once."""
        return rows.by_item(lambda items: embed_rows(self.model_, items, position))


def _as_fitted(model: Estimator, views: Views) -> Views:
    """The views under the names, and in the order, that a fitted model knows."""
    check_is_fitted(model)
    names = tuple(getattr(model, "view_names_", views.names))
    if (known := matched(views, names)) is None:
        raise ValueError(
            f"The model was fitted on the views {list(names)}, but got {list(views.names)}."
        )
    return known
