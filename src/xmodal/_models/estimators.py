"""Fitting and embedding with any estimator, from input that has been validated already.

xmodal's own methods take `Rows` and `Labels` as they are. A user's get ordinary matrices.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from xmodal._core.blocks import map_rows
from xmodal._core.contract import Estimator
from xmodal._core.groups import complete, complete_pairs
from xmodal._core.labels import Labels, encode_labels
from xmodal._core.rows import Matrix, Rows, dense
from xmodal._core.views import Views
from xmodal._core.work import SERIAL, Work


def fit_rows(model: Estimator, views: Mapping[str, Rows], y: Any, **fit_params: Any) -> Estimator:
    """Fit the model in place, and return it."""
    if _takes_rows(model.fit):
        model.fit(dict(views), y, **fit_params)
        return model
    rows = list(views.values())
    if not complete(rows).all():
        rows, y = complete_pairs(rows, y if y is None else encode_labels(y), type(model).__name__)
    matrices = Views({name: own_copy(view) for name, view in zip(views, rows, strict=True)})
    model.fit(matrices, plain_labels(y), **fit_params)
    return model


def embed_rows(model: Estimator, rows: Rows, position: int) -> Any:
    """The embeddings of one view's rows: an array or, for Dask rows, a Dask array."""
    if _takes_rows(model.transform):
        return model.transform(rows, view=position)

    def embed(block: Matrix) -> np.ndarray:
        return np.asarray(dense(model.transform(block.copy(), view=position)))

    trial = rows[:1] if len(rows) else np.ones((1, rows.shape[1]), rows.dtype)
    # A user's method may not be safe to call from two threads.
    return map_rows(embed, rows, embed(trial).shape[1], SERIAL)


def work_of(model: object) -> Work:
    """The threads and progress bars that a model was given."""
    own = Work(getattr(model, "n_threads", None), getattr(model, "verbose", None))
    return getattr(model, "_work", own)


def own_copy(rows: Rows) -> Matrix:
    """The whole matrix, for code that may change it in place."""
    return rows.load().copy()


def labels_for(model: Estimator, labels: Labels | None) -> Any:
    """The labels in a form that this model's `fit` takes."""
    return labels if _takes_rows(model.fit) else plain_labels(labels)


def plain_labels(y: Any) -> Any:
    """Labels in a form that users write: a class per row, or else a 0/1 matrix."""
    if not isinstance(y, Labels):
        return y
    matrix = y.matrix()
    if not y.positional and (matrix.sum(axis=1) == 1).all():
        return y.names[matrix.indices]
    return matrix.toarray().astype(np.int8)


def _takes_rows(method: Callable[..., Any]) -> bool:
    return (getattr(method, "__module__", None) or "").startswith("xmodal.")
