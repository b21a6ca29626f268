"""How well the views of each pair match, by any model."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from xmodal._core.contract import capabilities_of
from xmodal._core.matrices import unit_rows


def agreement(model: Any, views: Any) -> Any:
    """The model's own measure, or else the mean cosine between a pair's embeddings."""
    if hasattr(model, "agreement"):
        return model.agreement(views)
    end = -capabilities_of(model).hub_columns or None
    return mean_cosines([embeddings[:, :end] for embeddings in model.transform(views)])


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
