"""Finding out on loading, rather than at first use, that the parts of a file don't fit together."""

from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.contract import METRICS
from xmodal._core.params import check_choice, check_int
from xmodal._models.base import Model
from xmodal._registry import CLASSES
from xmodal._storage.classes import stored_name

#: The trial rows of a wider view are sparse, so that a declared width costs no memory.
MAX_DENSE_WIDTH = 1 << 20


def trial_widths(model: Any) -> list[int] | None:
    """The width of each view's embedding of trial rows, or None if the model refuses them."""
    try:
        return _embed_trial(model)
    except (TypeError, ValueError):
        return None


def check_loaded(content: dict[str, Any]) -> Any:
    """The model of a file's content, once it has shown that it works as it did when saved."""
    model = content["model"]
    if stored_name(type(model)) not in CLASSES:
        raise ValueError("it holds no model or index.")
    if isinstance(model, Model):
        _check_views(model)
    if "_batches_" in vars(model):
        model._check_batches()
    try:
        same = content["widths"] is None or _embed_trial(model) == content["widths"]
    except ValueError as error:
        raise ValueError(f"its parts do not fit together ({error})") from error
    if not same:
        raise ValueError("its embeddings do not have the width that they had when it was saved.")
    return model


def missing_fields(model: Any) -> str:
    """The declared fields that a fitted estimator lacks, and that have no default, in words."""
    fields = Model._saved.split() if _unsolved(model) else getattr(model, "_fields", [])
    missing = [name for name in fields if name not in vars(model)]
    fitted = len(missing) < len(fields)  # the models among a pipeline's parameters are not
    return ", ".join(repr(name) for name in missing if fitted and not hasattr(type(model), name))


def _unsolved(model: Any) -> bool:
    return "_batches_" in vars(model) and "weights_" not in vars(model)


def _embed_trial(model: Any) -> list[int] | None:
    if not hasattr(model, "transform") or _unsolved(model):
        return None
    if isinstance(model, Model):
        check_choice("metric", model.metric, METRICS)
        rows = [model.transform(_rows(n), view=i) for i, n in enumerate(model.n_features_)]
    else:
        rows = [model.transform(_rows(model.n_features_in_))]
    if not all(row.ndim == 2 and len(row) == 2 and np.isfinite(row).all() for row in rows):
        raise ValueError("a trial row has no finite embedding")
    return [int(row.shape[1]) for row in rows]


def _rows(width: int) -> Any:
    if width <= MAX_DENSE_WIDTH:
        return np.ones((2, width))
    return sparse.csr_array(([1.0, 1.0], [0, 0], [0, 1, 2]), shape=(2, width))


def _check_views(model: Model) -> None:
    names, widths, columns = model.view_names_, model.n_features_, model._columns_
    if not (
        isinstance(names, tuple)
        and all(isinstance(name, str) for name in names)
        and 2 <= len(set(names)) == len(names) == len(widths) == len(columns)
    ):
        raise ValueError("the names and widths of its views do not agree.")
    for width, header in zip(widths, columns, strict=True):
        if check_int("a view's width", width) != (width if header is None else len(header)):
            raise ValueError("the columns and widths of its views do not agree.")
