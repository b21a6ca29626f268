"""A transformer a view, in front of a model."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Capabilities, Estimator
from xmodal._core.groups import selected
from xmodal._core.labels import Labels
from xmodal._core.rows import Rows, dense
from xmodal._core.views import view_position
from xmodal._models import steps
from xmodal._models.estimators import embed_rows
from xmodal._models.kernel_map import KernelMap
from xmodal._models.wrapper import Wrapper

_OWN = ("transformers", "model")


def _model_has(method: str) -> Callable[["ViewPipeline"], bool]:
    return lambda pipeline: hasattr(pipeline._wrapped, method)


class ViewPipeline(Wrapper):
    """Transform each view, then pass the results to a model. It is itself a model.

    The steps' parameters are named after their keys, for `set_params` and ``GridSearchCV``:
    ``image__gamma`` for the key "image", ``0__gamma`` or ``view0__gamma`` for the key 0, and
    ``model__sigma``. A key alone replaces its transformer.

    The pipeline has the model's `agreement`, `predict_proba`, `packed` and `real_queries`, if the
    model has them. With no transformers it gives exactly the model's results.

    A view is large if it has over 20,000 rows and over 2²⁵ values (zeros of a sparse view aside).
    ``StandardScaler``, ``MinMaxScaler`` and ``MaxAbsScaler`` then still learn from all its rows,
    block by block. Any other scikit-learn transformer is fitted on a seeded sample of that size,
    the same for memory, disk and Dask. To choose its rows yourself, fit it first and wrap it in
    ``FrozenEstimator``. Large views and Dask arrays are transformed block by block, so a
    transformer's result for a row must not depend on the other rows.

    Parameters
    ----------
    transformers : dict
        From a view's name or position to a scikit-learn transformer, such as `KernelMap`. A view
        that is left out, or given None or "passthrough", reaches the model unchanged.
    model : model or "passthrough"
        With "passthrough" the transformed views, which must have one width, are the embeddings.

    Attributes
    ----------
    transformers_ : dict
        The fitted copies of the transformers, by view name.
    model_ : model or None
        The fitted copy of the model.

    Notes
    -----
    Large `KernelMap` features are computed as the model reads them, so a linear model never holds
    them all. If the model skips unlabelled rows, so do the transformers. An item that repeats is
    fitted and transformed once.

    Examples
    --------
    >>> import xmodal as xm
    >>> pipeline = xm.ViewPipeline({"image": xm.KernelMap()}, xm.MDLL())
    >>> pipeline.set_params(image__gamma=4, model__sigma=1).get_params()["image__gamma"]
    4
    """

    _saved = "transformers_"

    transformers_: dict[str, Any]

    def __init__(
        self, transformers: Mapping[str | int, Any], model: Estimator | Literal["passthrough"]
    ) -> None:
        self.transformers = transformers
        self.model = model

    @property
    def capabilities(self) -> Capabilities:
        if _skipped(self.model):
            unchanged = not self.transformers
            return Capabilities(labels="ignored", missing_views=True, keeps_alignment=unchanged)
        return super().capabilities

    @property
    def classes_(self) -> np.ndarray:
        """The labels that the model knows."""
        return self.model_.classes_

    @property
    def selected_(self) -> np.ndarray:
        """The training pairs that a paced model kept."""
        return self.model_.selected_

    def fit(self, views: Any, y: Any = None, **fit_params: Any) -> Self:
        """Fit copies of the transformers, and then of the model, which gets `fit_params`."""
        with self._fitting(views, y) as (rows, labels):
            # The rows have been screened as given, and a transformer may well stretch their tails.
            features = [view.as_screened() for view in self._fit_transformers(rows, y, labels)]
            if _skipped(self.model):
                self._check_one_width(features)
                self.model_ = None
            else:
                self.model_ = self._fitted(self._copy_of_model(), features, y, fit_params)
        return self

    def transform(self, X: Any, view: int | str | None = None, *, labels: Any = None) -> Any:
        """Embed one view, or all. `labels` are for a model that codes a gallery from them."""
        if labels is None:
            return super().transform(X, view)
        if not self.capabilities.labelled_gallery:
            raise ValueError('Only BinaryCodes with gallery="labelled" takes labels here.')
        if view is None:
            features = self._all_features(X)
            return self.model_.transform(features, labels=labels)
        rows, position = self._one_view(X, view)
        return self.model_.transform(rows, position, labels=labels)

    @available_if(_model_has("agreement"))
    def agreement(self, views: Any) -> Any:
        """The model's `agreement`, of the transformed views."""
        features = self._all_features(views)
        return self.model_.agreement(features)

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: Any, view: int | str) -> Any:
        """The model's `predict_proba`, of the transformed view."""
        features, position = self._one_view(X, view)
        return self.model_.predict_proba(features, position)

    @available_if(_model_has("packed"))
    def packed(self, X: Any, view: int | str, *, labels: Any = None) -> np.ndarray:
        """The model's `packed`, of the transformed view."""
        features, position = self._one_view(X, view)
        return self.model_.packed(features, position, labels=labels)

    @available_if(_model_has("real_queries"))
    def real_queries(self, X: Any, view: int | str) -> Any:
        """The model's `real_queries`, of the transformed view."""
        features, position = self._one_view(X, view)
        return self.model_.real_queries(features, position)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters and, if `deep`, each transformer and the parameters of every step."""
        params = super().get_params(deep)
        if deep and isinstance(self.transformers, Mapping):
            for key, transformer in self.transformers.items():
                params.setdefault(str(key), transformer)
                if hasattr(transformer, "get_params") and not isinstance(transformer, type):
                    params |= {f"{key}__{k}": v for k, v in transformer.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including those of the steps."""
        self.transformers = params.pop("transformers", self.transformers)
        if isinstance(self.transformers, Mapping):
            for key in self.transformers:
                if isinstance(key, Integral) and f"view{key}" not in self.transformers:
                    params = {_by_position(name, key): value for name, value in params.items()}
                if key not in _OWN and str(key) in params:
                    self.transformers = {**self.transformers, key: params.pop(str(key))}
        return super().set_params(**params)

    def _check_params(self) -> None:
        if not isinstance(self.transformers, Mapping):
            raise ValueError(
                "transformers must be a dict from view names or positions to transformers, "
                f"not {self.transformers!r}."
            )
        for key, step in self.transformers.items():
            if key in _OWN or "__" in str(key):
                raise ValueError(f"{key!r} cannot name a step: give that view by its position.")
            if not _skipped(step) and (isinstance(step, type) or not hasattr(step, "transform")):
                raise ValueError(f"{step!r}, given for view {key!r}, is not a transformer.")
        if not (isinstance(self.model, str) and self.model == "passthrough"):
            super()._check_params()

    def _fit_transformers(self, views: Sequence[Rows], y: Any, labels: Labels | None) -> list[Rows]:
        """Returns the transformed views."""
        names = self.view_names_
        positions = [view_position(key, names) for key in self.transformers]
        if len(set(positions)) < len(positions):
            raise ValueError(f"The keys {list(self.transformers)} give one view twice.")
        features = list(views)
        labels = self._partial_labels(labels)
        self.transformers_ = {}
        for position, step in zip(positions, self.transformers.values(), strict=True):
            if _skipped(step):
                continue
            name, rows = names[position], views[position]
            self.transformers_[name] = step = clone(step)
            if isinstance(step, KernelMap):
                (stored,), known = selected([rows], labels, rows.mask)
                # It never reads labels, so it may learn from every row that the model will.
                step._fit_labelled(stored, None if self.capabilities.unlabelled_rows else known)
                features[position] = self._features(rows, position)
            else:
                features[position] = steps.fit_apply(step, rows, y, labels, self._work)
        return features

    def _partial_labels(self, labels: Labels | None) -> Labels | None:
        """A supervised model's labels, if some rows lack one. Transformers learn from the rest."""
        if labels is None or self.capabilities.labels != "required":
            return None
        return None if labels.labelled.all() else labels

    def _check_one_width(self, features: Sequence[Rows]) -> None:
        widths = {
            name: rows.shape[1] for name, rows in zip(self.view_names_, features, strict=True)
        }
        if len(set(widths.values())) > 1:
            raise ValueError(f"Without a model the views need one width, but have {widths}.")

    def _features(self, rows: Rows, position: int) -> Rows:
        step = self.transformers_.get(self.view_names_[position])
        if isinstance(step, KernelMap):
            return step._features(rows.stored).among(rows.present)
        return rows if step is None else rows.by_item(partial(steps.apply, step))

    def _one_view(self, X: Any, view: int | str) -> tuple[Rows, int]:
        self._check_fitted()
        position = view_position(view, self.view_names_)
        return self._features(self._known_view(X, position), position), position

    def _all_features(self, views: Any) -> list[Rows]:
        self._check_fitted()
        return [self._features(rows, i) for i, rows in enumerate(self._known_views(views))]

    def _embed(self, rows: Rows, position: int) -> Any:
        features = self._features(rows, position)
        if self.model_ is None:
            return map_rows(dense, features, features.shape[1], self._work)
        return embed_rows(self.model_, features, position)


def _skipped(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def _by_position(name: str, position: Any) -> str:
    step, separator, rest = name.partition("__")
    return f"{position}{separator}{rest}" if step == f"view{position}" else name
