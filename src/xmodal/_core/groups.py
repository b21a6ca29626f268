"""Groups: the rows that share an item, and so must stay on one side of any split."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy import sparse

from xmodal._core.copies import MATERIAL, first_rows, numbered, with_items
from xmodal._core.labels import Labels
from xmodal._core.rows import Rows
from xmodal._core.work import Work

#: Within a fit, items are not chained through several views into a group of more than this share.
MAX_CHAINED = 0.25


def find_groups(views: Sequence[Rows], work: Work, *, thorough: bool = True) -> np.ndarray | None:
    """Each row's group, from declared items and from copies. None if every row is its own.

    Unless `thorough`, copies too few to sway a fit or a score are skipped.
    """
    views = with_items(views, work, thorough=thorough)
    return _connected([view.index for view in views if view.index is not None])


def item_groups(views: Sequence[Rows], labels: Labels | None = None) -> np.ndarray | None:
    """The groups on which a fit validates, for the views that `Model._fit` is given.

    A view that only describes each row's class is skipped: no class could be learned without
    its one item.
    """
    indexes = [view.index for view in views if view.index is not None]
    indexes = [index for index in indexes if not _describes_classes(index, labels)]
    groups = _connected(indexes)
    if groups is not None and np.bincount(groups).max() > MAX_CHAINED * len(groups):
        return _connected([min(indexes, key=lambda index: len(np.unique(index)))])
    return groups


def distinct_pairs(views: Sequence[Rows], labels: Labels | None = None) -> np.ndarray | None:
    """The rows that are no copy of an earlier pair and its labels. None if that is nearly all."""
    keys = [view.index for view in views if view.index is not None]
    if len(keys) < len(views):
        return None
    if labels is not None:  # rows with no label are all counted
        keys.append(np.where(labels.index >= 0, labels.index, -1 - np.arange(len(labels))))
    kept = first_rows(numbered(*keys))
    return kept if 1 < len(kept) < (1 - MATERIAL) * len(views[0]) else None


def without_copies(
    views: Sequence[Rows], labels: Labels | None
) -> tuple[list[Rows], Labels | None]:
    """The views and labels of `distinct_pairs`."""
    if (kept := distinct_pairs(views, labels)) is None:
        return list(views), labels
    return [view.take(kept) for view in views], None if labels is None else labels[kept]


def complete(views: Sequence[Rows]) -> np.ndarray:
    """For each row, whether it has every view. Like `Rows.mask`, it must not be written to."""
    masks = [view.present for view in views if view.present is not None]
    return reduce(np.logical_and, masks) if masks else views[0].mask


def selected(
    views: Sequence[Rows], labels: Labels | None, kept: np.ndarray
) -> tuple[list[Rows], Labels | None]:
    """The views and labels of the rows where `kept` is True."""
    if kept.all():
        return list(views), labels
    return [view.where(kept) for view in views], None if labels is None else labels.where(kept)


def complete_pairs(
    views: Sequence[Rows], labels: Labels | None, model: str
) -> tuple[list[Rows], Labels | None]:
    """The views and labels of the rows that have every view, for the `model` of this name."""
    kept = complete(views)
    if (count := np.count_nonzero(kept)) < min(2, len(kept)):
        raise ValueError(
            f"{model} learns from items that have every view, but {count} of the {len(kept):,} do. "
            "With labels, MDLL, SemanticMatching and AutoModel need no such pairs."
        )
    return selected(views, labels, kept)


def shuffled(
    rows: np.ndarray, groups: np.ndarray | None, random: np.random.Generator | np.random.RandomState
) -> np.ndarray:
    """Row numbers in random order, with those of a group together. Any start is a fair sample."""
    if groups is None:
        return random.permutation(rows)
    return rows[np.argsort(random.permutation(groups.max() + 1)[groups[rows]], kind="stable")]


def _connected(indexes: Sequence[np.ndarray]) -> np.ndarray | None:
    if not indexes or not (n := len(indexes[0])):
        return None
    groups = indexes[0]
    if len(indexes) > 1:
        from scipy.sparse.csgraph import connected_components

        firsts = [np.take(*np.unique(index, True, True)[1:]) for index in indexes]
        ends = np.tile(np.arange(n), len(indexes)), np.concatenate(firsts)
        groups = connected_components(sparse.csr_array((np.ones(len(ends[0])), ends), (n, n)))[1]
    distinct, groups = np.unique(groups, return_inverse=True)
    return groups if len(distinct) < n else None


def _describes_classes(index: np.ndarray, labels: Labels | None) -> bool:
    if labels is None or labels.sets.nnz > labels.sets.shape[0]:
        return False
    return len(np.unique(index[labels.index >= 0])) <= labels.sets.shape[0]
