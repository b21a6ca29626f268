"""Several models as one, whose similarity is a weighted sum of theirs.

Each member has a length power: its embeddings are divided by their length to that power, so that 1
gives the cosine. Label posteriors have the power 0, and share their columns.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xmodal._core.blocks import map_rows
from xmodal._core.rows import Matrix, Rows
from xmodal._core.work import Work
from xmodal._solvers.scaling import damp_lengths

#: The rows on which the spread of a member's similarities is measured.
SPREAD_ROWS = 384


def blend(
    embeddings: Sequence[np.ndarray], weights: Sequence[float], length_powers: Sequence[float]
) -> np.ndarray:
    """One view's embedding, from those of the members: posteriors averaged, and the rest joined."""
    posteriors, parts = [], []
    for rows, weight, power in zip(embeddings, weights, length_powers, strict=True):
        if power:
            parts.append(weight**0.5 * damp_lengths(rows, power))
        else:
            posteriors.append((weight, rows))
    if posteriors:
        total = sum(weight for weight, _ in posteriors)
        parts.insert(0, sum(weight / total**0.5 * rows for weight, rows in posteriors))
    return np.hstack(parts)


def blend_rows(
    embeddings: Sequence[Any],
    weights: Sequence[float],
    length_powers: Sequence[float],
    rows: Rows,
    work: Work,
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Any:
    """`blend` and then `finish`, block by block, for arrays or Dask arrays that embed `rows`."""
    ends = np.cumsum([part.shape[1] for part in embeddings[:-1]], dtype=int)

    def embed(block: Matrix) -> np.ndarray:
        return finish(blend(np.split(block, ends, axis=1), weights, length_powers))

    joined = Rows(np.hstack(embeddings) if len(embeddings) > 1 else embeddings[0], rows.what)
    width = embed(np.zeros((1, joined.shape[1]))).shape[1]
    return map_rows(embed, joined.with_index(rows.index), width, work, size=512)


def blend_weights(
    members: Sequence[Sequence[np.ndarray]], shares: Sequence[float], length_powers: Sequence[float]
) -> list[float]:
    """The weights, with sum 1, under which each member has its share of influence on a ranking.

    An encoder's cosines vary far less than posteriors do, so each share is divided by the spread of
    the member's similarities. `members` has each one's embeddings of some rows of every view.
    """
    if not any(length_powers) or len(members) == 1:
        return [float(share) for share in shares]
    spreads = [_spread(*member) for member in zip(members, length_powers, strict=True)]
    weights = np.divide(shares, spreads)
    return (weights / weights.sum()).tolist()


def blend_views(
    members: Sequence[Sequence[np.ndarray]], shares: Sequence[float], length_powers: Sequence[float]
) -> list[np.ndarray]:
    """Each view's blend, with weights that are measured on these same rows."""
    weights = blend_weights(members, shares, length_powers)
    return [blend(parts, weights, length_powers) for parts in zip(*members, strict=True)]


def _spread(views: Sequence[np.ndarray], length_power: float) -> float:
    """The deviation of the scores within a ranking, or 1 if they all tie."""
    a, b = (damp_lengths(rows[:SPREAD_ROWS].astype(float), length_power) for rows in views[:2])
    if not (scores := a @ b.T).size:
        return 1.0
    spread = np.sqrt((scores.var(axis=0).mean() + scores.var(axis=1).mean()) / 2)
    return float(spread) if spread > 1e-6 * np.abs(scores).max() else 1.0
