"""Putting a refitted model's embeddings in the space of the model that it replaces.

A fit fixes its space only up to a rotation. The rotation that brings the new embeddings of some
rows nearest to their old ones (orthogonal Procrustes) changes none of the new model's rankings.
"""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from xmodal._core.contract import Estimator, capabilities_of
from xmodal._core.groups import complete, item_groups
from xmodal._core.labels import Labels, encode_labels
from xmodal._core.matrices import unit_rows
from xmodal._core.rows import Rows

#: The rotation is fitted on at most this many rows, and checked on this many items.
FITTED_ROWS, CHECKED_ITEMS = 8192, 1000
#: Old vectors stay valid if new queries keep this share of the old queries' MAP above chance.
KEPT_SHARE = 0.9
#: If the old model has less than this share of the new one's MAP above chance, it was fitted on
#: other features.
RELATED_SHARE = 0.2
#: The pull towards no rotation, which decides the directions that the rows do not span.
PRIOR = 1e-6


def checked_rotation(new: Estimator, old: Estimator, views: Sequence[Rows], y: Any) -> np.ndarray:
    """The rotation from the new model's space to the old one's, if old vectors stay valid."""
    hub_columns = capabilities_of(old).hub_columns
    if (new.metric, capabilities_of(new).hub_columns) != (old.metric, hub_columns):
        raise must_embed_again("the new model compares embeddings in another way")
    random = np.random.default_rng(0)
    embedded, before = [], []
    for position, view in enumerate(views):
        sample = view.stored.take(_draw(view.stored.mask, FITTED_ROWS, random))
        embedded.append(_embedded(new, sample, position))
        before.append(_embedded(old, sample, position))
    rotation = _procrustes(np.vstack(embedded), np.vstack(before), old.metric, hub_columns)

    rows, labels = _checked_items(views, y, random)
    if labels.sets.shape[0] < 2:
        raise must_embed_again("there are too few complete pairs to check the new space on")
    checked = [view.take(rows) for view in views]
    after = [_embedded(new, view, i) @ rotation for i, view in enumerate(checked)]
    before = [_embedded(old, view, i) for i, view in enumerate(checked)]
    _check_compatible(after, before, labels, old.metric)
    return rotation


def must_embed_again(cause: str) -> ValueError:
    """The error of an update that would make stored vectors invalid."""
    return ValueError(
        f"The model cannot be updated in the space of its old vectors: {cause}. It is unchanged. "
        "Fit it again instead, and then the gallery must be embedded again."
    )


def _draw(allowed: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    return np.sort(random.permutation(np.flatnonzero(allowed))[:size])


def _checked_items(
    views: Sequence[Rows], y: Any, random: np.random.Generator
) -> tuple[np.ndarray, Labels]:
    """One complete pair of each of some items, and their labels: without enough, one label each."""
    rows = _draw(complete(views), FITTED_ROWS, random)
    if (groups := item_groups([view.take(rows) for view in views])) is not None:
        rows = rows[np.unique(groups, return_index=True)[1]]
    rows = np.sort(random.permutation(rows)[:CHECKED_ITEMS])
    labels = None if y is None else encode_labels(y)[rows]
    if labels is None or labels.sets.shape[0] < 2 or np.mean(labels.index >= 0) < 0.5:
        labels = encode_labels(rows)
    return rows, labels


def _embedded(model: Estimator, rows: Rows, position: int) -> np.ndarray:
    return np.asarray(model.transform(rows, position), np.float64)


def _procrustes(new: np.ndarray, old: np.ndarray, metric: str, hub_columns: int) -> np.ndarray:
    """The scaled rotation that takes `new` nearest to `old`. Hub columns are only scaled."""
    source, target = (rows[:, : rows.shape[1] - hub_columns] for rows in (new, old))
    if metric == "cosine":
        source, target = unit_rows(source), unit_rows(target)
    cross = source.T @ target
    cross += PRIOR * np.linalg.norm(cross) * np.eye(*cross.shape)
    left, _, right = np.linalg.svd(cross, full_matrices=False)
    # Old and new vectors share a gallery, so their scores need one scale.
    scale = np.linalg.norm(target) / np.linalg.norm(source @ left)
    return scale * block_diag(left @ right, np.eye(hub_columns))


def _check_compatible(
    new: Sequence[np.ndarray], old: Sequence[np.ndarray], labels: Labels, metric: str
) -> None:
    from xmodal.metrics import mean_average_precision

    def score(queries: Sequence[np.ndarray], gallery: Sequence[np.ndarray]) -> float:
        maps = [
            mean_average_precision(queries[a], gallery[b], labels, labels, metric=metric)
            for a, b in permutations(range(len(new)), 2)
        ]
        return float(np.mean(maps))

    blank = [np.ones((len(labels), 1))] * len(new)  # every item ties
    chance = score(blank, blank)
    before, mixed, after = score(old, old), score(new, old), score(new, new)
    if before - chance < RELATED_SHARE * (after - chance):
        raise must_embed_again(
            f"the old model hardly works on this data (MAP {before:.3f}, against {after:.3f} for "
            "the new one), as if its features were of another kind"
        )
    if mixed - chance < KEPT_SHARE * (min(before, after) - chance):
        raise must_embed_again(f"new queries would lower MAP from {before:.3f} to {mixed:.3f}")
