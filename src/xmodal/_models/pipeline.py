"""A transformer a view, in front of a model."""

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import indexable

from xmodal._core.blocks import map_rows
from xmodal._core.copies import first_rows
from xmodal._core.labels import Labels
from xmodal._core.rows import Rows, dense
from xmodal._core.views import view_position
from xmodal._core.work import Work
from xmodal._models.base import Model
from xmodal._models.kernel_map import KernelMap

_OWN = ("transformers", "model")


class ViewPipeline(Model):
    """Transform each view, then pass the results to a model. It is itself a model.

    The steps' parameters are named after their keys, for `set_params` and ``GridSearchCV``:
    ``image__gamma`` for the key "image", ``0__gamma`` or ``view0__gamma`` for the key 0, and
    ``model__sigma``. A key alone replaces its transformer.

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

    Examples
    --------
    >>> import xmodal as xm
    >>> pipeline = xm.ViewPipeline({"image": xm.KernelMap()}, xm.MDLL())
    >>> pipeline.set_params(image__gamma=4, model__sigma=1).get_params()["image__gamma"]
    4
    """

    _saved = "transformers_ model_"

    transformers_: dict[str, Any]
    model_: Any

    def __init__(self, transformers: Mapping[str | int, Any], model: Any) -> None:
        self.transformers = transformers
        self.model = model

    @property
    def metric(self) -> str:
        """That of the model, and "cosine" without one."""
        return getattr(getattr(self, "model_", self.model), "metric", "cosine")

    @property
    def n_unlabelled_(self) -> int:
        """The training rows that a supervised model left out for having no label."""
        return int(getattr(self.model_, "n_unlabelled_", 0))

    def fit(self, views: Any, y: Any = None, **fit_params: Any) -> Self:
        """Fit copies of the transformers, and then of the model, which gets `fit_params`."""
        with self._fitting(views, y) as (rows, _):
            self._fit_model(self._fit_transformers(rows, y), y, **fit_params)
        return self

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = getattr(self.model, "_label_use", None) == "required"
        return tags

    @property
    def _work(self) -> Work:
        return getattr(self.model, "_work", Work())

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
        if isinstance(self.model, Model):
            self.model._check_params()
        elif not (isinstance(self.model, str) and self.model == "passthrough"):
            raise ValueError(f"model must be a model such as MDLL(), not {self.model!r}.")

    def _fit_transformers(self, views: Sequence[Rows], y: Any) -> dict[str, Any]:
        """Returns the transformed views, by name."""
        names = self.view_names_
        positions = [view_position(key, names) for key in self.transformers]
        if len(set(positions)) < len(positions):
            raise ValueError(f"The keys {list(self.transformers)} give one view twice.")
        features: dict[str, Any] = dict(zip(names, views, strict=True))
        labels = self._partial_labels(y, len(views[0]))
        self.transformers_ = {}
        for position, step in zip(positions, self.transformers.values(), strict=True):
            if _skipped(step):
                continue
            name, rows = names[position], views[position]
            self.transformers_[name] = step = clone(step)
            if isinstance(step, KernelMap):
                features[name] = step._fit_labelled(rows, labels)._features(rows)
            else:
                features[name] = _fit_apply(step, rows, y, labels)
        return features

    def _partial_labels(self, y: Any, n_rows: int) -> Labels | None:
        """The labels, if a supervised model will leave some rows out: its transformers do too."""
        if getattr(self.model, "_label_use", None) != "required":
            return None
        labels = self.model._read_labels(y, n_rows)
        self.model._check_label_sets(labels.sets.shape[0])
        return labels if (labels.index < 0).any() else None

    def _fit_model(self, features: dict[str, Any], y: Any, **fit_params: Any) -> None:
        if isinstance(self.model, Model):
            self.model_ = clone(self.model).fit(features, y, **fit_params)
            return
        widths = {name: view.shape[1] for name, view in features.items()}
        if len(set(widths.values())) > 1:
            raise ValueError(f"Without a model the views need one width, but have {widths}.")
        self.model_ = None

    def _embed(self, rows: Rows, position: int) -> Any:
        step = self.transformers_.get(self.view_names_[position])
        if isinstance(step, KernelMap):
            rows = step._features(rows)
        elif step is not None:
            rows = rows.by_item(partial(_apply, step))
        if self.model_ is None:
            return map_rows(dense, rows, rows.shape[1], self._work)
        return self.model_.transform(rows, view=position)


def _fit_apply(step: Any, rows: Rows, y: Any, labels: Labels | None) -> Rows:
    """Fit another library's transformer on each item once: with `labels`, each labelled one."""
    if labels is None and rows.index is None:
        return Rows(step.fit_transform(_own_copy(rows), y), rows.what)
    kept = np.arange(len(rows)) if labels is None else np.flatnonzero(labels.index >= 0)
    if rows.index is not None:
        kept = kept[first_rows(rows.index[kept])]
    step.fit(_own_copy(rows.take(kept)), None if y is None else _take(y, kept))
    return rows.by_item(lambda items: step.transform(_own_copy(items)))


def _apply(step: Any, rows: Rows) -> Rows:
    """Another library's transformer may refuse no rows, or change their float type."""
    if not len(rows):
        trial = step.transform(Rows([[0.0] * rows.shape[1]], rows.what).load())
        return Rows(Rows(trial, rows.what)[:0].astype(rows.dtype), rows.what)
    features = Rows(step.transform(_own_copy(rows)), f"{rows.what}, once transformed,")
    if features.dtype == rows.dtype:
        return features
    return Rows(features.load().astype(rows.dtype), features.what)


def _skipped(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def _take(y: Any, rows: np.ndarray) -> Any:
    """Some rows of labels, in the form that they were given in."""
    y = y if isinstance(y, Labels) else indexable(y)[0]
    if hasattr(y, "iloc"):
        return y.iloc[rows]
    return [y[row] for row in rows] if isinstance(y, Sequence) else y[rows]


def _own_copy(rows: Rows) -> Any:
    """Another library's transformer may work in place."""
    return rows.load().copy()


def _by_position(name: str, position: Any) -> str:
    step, separator, rest = name.partition("__")
    return f"{position}{separator}{rest}" if step == f"view{position}" else name
