"""How well the views of each pair match, under any fitted model."""

from itertools import combinations
from typing import Any

from xmodal._core.matrices import unit_rows


def agreement(model: Any, views: Any) -> Any:
    """The model's own measure, or else the mean cosine between a pair's embeddings."""
    if hasattr(model, "agreement"):
        return model.agreement(views)
    units = map(unit_rows, model.transform(views))
    cosines = [(a * b).sum(axis=1) for a, b in combinations(units, 2)]
    return sum(cosines) / len(cosines)
