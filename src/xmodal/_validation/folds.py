"""Dividing rows into those to learn from and those to hold out. No group is ever split."""

from dataclasses import dataclass

import numpy as np

from xmodal._core.labels import Labels
from xmodal._validation.thresholds import (
    ENOUGH_GROUPS,
    FOLD_GROUPS,
    FOLD_ROWS,
    MIN_GROUPS,
    N_FOLDS,
    N_LABEL_FOLDS,
)


@dataclass(frozen=True, eq=False)
class Fold:
    """Increasing row numbers: those to learn from, and those to score.

    Of very many held-out rows only some are scored, so a row may be in neither.
    """

    train: np.ndarray
    held: np.ndarray


def group_order(groups: np.ndarray, seed: int) -> np.ndarray:
    """Each row's group, with the groups numbered from 0 in a random order."""
    found, places = np.unique(groups, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(found))[places]


def partition(groups: np.ndarray, seed: int, n_folds: int = N_FOLDS) -> list[Fold]:
    """Folds that hold out every row once, however few or many the groups."""
    part = group_order(groups, seed) % n_folds
    return [Fold(np.flatnonzero(part != k), np.flatnonzero(part == k)) for k in np.unique(part)]


def make_folds(
    groups: np.ndarray, seed: int, *, n_folds: int = N_FOLDS, enough: int = ENOUGH_GROUPS
) -> list[Fold]:
    """No fold for a handful of groups, one for thousands, and up to `n_folds` in between.

    Parameters
    ----------
    groups : array of shape (n_rows,)
    seed : int
    n_folds : int
        Each fold holds out one of this many parts of the groups, but at most `FOLD_GROUPS`.
    enough : int
        Folds are added until they hold out this many groups.
    """
    order = group_order(groups, seed)
    n_groups = int(order.max(initial=-1)) + 1
    if n_groups < MIN_GROUPS:
        return []
    count = min(n_folds, -(-enough // min(n_groups // n_folds, FOLD_GROUPS)))
    within_limit = order < n_folds * FOLD_GROUPS
    return [_fold(order, within_limit & (order % n_folds == k)) for k in range(count)]


def cluster_folds(
    groups: np.ndarray, clusters: np.ndarray, seed: int, n_folds: int = N_LABEL_FOLDS
) -> list[Fold]:
    """Folds that each hold out whole clusters, such as subjects or folders, and their groups.

    They show what a model does to kinds of items that it never saw. A fold that would leave too
    few groups on either side is left out.
    """
    order, part = group_order(groups, seed), group_order(clusters, seed) % n_folds
    return _whole_groups(order, [part == k for k in range(n_folds)])


def label_folds(groups: np.ndarray, labels: Labels, seed: int) -> list[Fold]:
    """As `cluster_folds`, where each fold holds out every row that has one of some labels."""
    matrix = labels.matrix()
    sizes = matrix.sum(axis=0)
    # A label on most rows, like "outdoors", would leave nothing to learn from.
    usable = np.flatnonzero((sizes > 0) & (sizes < len(labels) / 3))
    usable = np.random.default_rng(seed).permutation(usable)
    n_folds = min(N_LABEL_FOLDS, len(usable) // 2)  # one label alone has no ranking to score
    masks = [matrix[:, usable[k::n_folds]].sum(axis=1) > 0 for k in range(n_folds)]
    return _whole_groups(group_order(groups, seed), masks)


def _whole_groups(order: np.ndarray, masks: list[np.ndarray]) -> list[Fold]:
    folds = []
    for mask in masks:
        held = np.isin(order, order[mask])
        if min(len(np.unique(order[side])) for side in (held, ~held)) >= MIN_GROUPS // 2:
            folds.append(_fold(order, held))
    return folds


def _fold(order: np.ndarray, held: np.ndarray) -> Fold:
    scored = np.flatnonzero(np.isin(order, np.unique(order[held])[:FOLD_GROUPS]))
    scored = np.random.default_rng(0).permutation(scored)[:FOLD_ROWS]
    return Fold(np.flatnonzero(~held), np.sort(scored))
