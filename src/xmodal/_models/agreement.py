"""How well the views of each pair match, by any model."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from xmodal._core.contract import Estimator, capabilities_of
from xmodal._core.matrices import unit_rows
from xmodal._core.rows import Rows
from xmodal._core.views import Views
from xmodal._validation.wrong_pairs import N_RIVALS, are_wrong, beaten_by


def agreement(model: Estimator, views: Views) -> Any:
    """The model's own measure, or else the mean cosine between a pair's embeddings."""
    if hasattr(model, "agreement"):
        return model.agreement(views)
    return mean_cosines(_without_hubs(model, views))


def wrong_pairs(model: Estimator, views: Views) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, the share of the first view's items that fit it better, and if it is wrong."""
    own, *others = (unit_rows(Rows(e, "An embedding").load()) for e in _without_hubs(model, views))
    index = Rows(views.arrays[0], "A view").index
    items = np.arange(len(own)) if index is None else np.unique(index, return_index=True)[1]
    rivals = own[np.random.default_rng(0).permutation(items)[:N_RIVALS]]
    beaten = beaten_by(np.sum(others, axis=0), own, rivals)
    return beaten, are_wrong(beaten, len(rivals))


def _without_hubs(model: Estimator, views: Views) -> list[Any]:
    end = -capabilities_of(model).hub_columns or None
    return [embeddings[:, :end] for embeddings in model.transform(views)]


def mean_cosines(embeddings: Sequence[Any]) -> Any:
    """For each row, the mean cosine between the views. It is lazy if any is a Dask array."""
    if any(hasattr(view, "dask") for view in embeddings):
        import dask.array as da

        indexed = [part for view in embeddings for part in (da.asarray(view), "ij")]
        return da.blockwise(_cosines, "i", *indexed, concatenate=True, meta=np.zeros(0))
    starts = range(0, max(len(embeddings[0]), 1), 4096)
    return np.concatenate([_cosines(*(e[i : i + 4096] for e in embeddings)) for i in starts])


def _cosines(*blocks: np.ndarray) -> np.ndarray:
    pairs = combinations(map(unit_rows, blocks), 2)
    return np.mean([np.einsum("ij,ij->i", a, b) for a, b in pairs], axis=0)
