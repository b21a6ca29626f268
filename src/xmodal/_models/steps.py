"""Fitting and applying another library's transformer, without holding a large view.

Whether a view is large depends on its size alone, so memory, disk and Dask give one result.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler
from sklearn.utils import indexable

from xmodal._core.blocks import reduce_partitions, sum_blocks
from xmodal._core.copies import first_rows
from xmodal._core.labels import Labels
from xmodal._core.rows import BLOCK_ROWS, BLOCK_VALUES, Matrix, Rows, dense
from xmodal._core.threads import split
from xmodal._core.work import Work, computed
from xmodal._models.estimators import own_copy, plain_labels

#: A transformer is given about so many values at most, but at least so many rows.
MOST_VALUES, FEWEST_ROWS = 1 << 25, 20_000
#: A row counts as at least so many values, for its labels and whatever else goes with it.
NARROWEST = 32
#: What these learn follows exactly from each column's mean and spread, or from its extremes.
SCALERS = StandardScaler, MinMaxScaler, MaxAbsScaler


def fit_apply(step: Any, rows: Rows, y: Any, labels: Labels | None, work: Work) -> Rows:
    """Fit it on each item once (with `labels`, each labelled one), and transform the rows."""
    used = rows.mask if labels is None else rows.mask & labels.labelled
    if rows.index is not None:
        kept, used = np.flatnonzero(used), np.zeros(len(rows), bool)
        used[kept[first_rows(rows.index[kept])]] = True
    items = rows.where(used).with_index(None)
    most = _most_rows(items, work)
    if type(step) in SCALERS and (items.distributed or len(items) > most):
        _fit_scaler(step, items, work)
    elif len(items) > most:
        chosen = np.sort(np.random.default_rng(0).choice(len(items), most, replace=False))
        step.fit(own_copy(items.take(chosen)), _take(y, _true_at(used, chosen)))
    elif used.all() and rows.index is None and hasattr(step, "fit_transform"):
        return Rows(step.fit_transform(own_copy(rows), _take(y, None)), rows.what)
    else:
        step.fit(own_copy(items), _take(y, np.flatnonzero(used)))
        if not rows.distributed and len(rows) <= most:
            return rows.by_item(lambda items: step.transform(own_copy(items)))
    return rows.by_item(partial(apply, step))


def apply(step: Any, rows: Rows) -> Rows:
    """The transformed rows, in their float type. Large or Dask rows are transformed as read."""
    what = f"{rows.what}, once transformed,"
    if not len(rows):  # which a transformer may refuse
        trial = step.transform(np.zeros((1, rows.shape[1])))
        return Rows(Rows(trial, what)[:0].astype(rows.dtype), rows.what)
    n_values = rows.data.nnz if sparse.issparse(rows.data) else len(rows) * rows.shape[1]
    if not rows.distributed and (len(rows) <= FEWEST_ROWS or n_values <= MOST_VALUES):
        features = Rows(step.transform(own_copy(rows)), what)
        same = features.dtype == rows.dtype
        return features if same else Rows(features.load().astype(rows.dtype), what)
    first = Rows(step.transform(rows[:1].copy()), what)
    transform = partial(_transformed, step, what, first.sparse)
    features = rows.map(transform, first.shape[1], first.sparse)
    features.what, features.columns = what, first.columns
    return features


def _transformed(step: Any, what: str, compressed: bool, block: Matrix) -> Matrix:
    """The values are checked later, as they are read, when their row numbers are known."""
    values = Rows(step.transform(block.copy()), what).data
    return sparse.csr_array(values) if compressed else dense(values)


def _most_rows(rows: Rows, work: Work) -> int:
    """How many of these rows a transformer is given. Of sparse ones, zeros don't count."""
    width = rows.shape[1]
    if rows.sparse and len(rows) > max(MOST_VALUES // max(width, NARROWEST), FEWEST_ROWS):
        (total,) = sum_blocks(_n_nonzero, [rows], None, work, size=BLOCK_ROWS)
        width = int(total) // len(rows)
    return max(MOST_VALUES // max(width, NARROWEST), FEWEST_ROWS)


def _n_nonzero(blocks: list[Matrix], _: Labels | None) -> list[int]:
    return [blocks[0].count_nonzero()]


def _fit_scaler(step: Any, rows: Rows, work: Work) -> None:
    """Two rows with half the weight each stand for every partition."""
    standard = type(step) is StandardScaler
    summarize = partial(_two_rows, standard=standard)
    pairs, counts = zip(*reduce_partitions(summarize, [rows], None, work), strict=True)
    weights = {"sample_weight": np.repeat(counts, 2) / 2} if standard else {}
    step.fit(np.concatenate(pairs), **weights)
    step.n_samples_seen_ = len(rows)


def _two_rows(
    views: Sequence[Rows], _: Labels | None, work: Work, standard: bool
) -> list[tuple[np.ndarray, int]]:
    """Rows with the mean and the spread of a view's, or else with its extremes; and its length."""
    (view,) = views
    blocks = (view[block] for block in view.blocks(1 if view.sparse else None))
    if standard:
        scaler = StandardScaler(with_mean=False)
        for block in blocks:
            scaler.partial_fit(block.astype(np.float64))
        return [(scaler.mean_ + np.sqrt(scaler.var_.clip(0)) * [[-1], [1]], len(view))]
    ends = np.full((2, view.shape[1]), [[np.inf], [-np.inf]], view.dtype)
    for block in blocks:
        np.minimum(ends[0], dense(block.min(axis=0)).ravel(), out=ends[0])
        np.maximum(ends[1], dense(block.max(axis=0)).ravel(), out=ends[1])
    return [(ends, len(view))]


def _true_at(mask: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """``np.flatnonzero(mask)[ranks]`` for rising ranks, without a number for each row."""
    found, passed = [], 0
    for block in split(len(mask), BLOCK_VALUES):
        here = block.start + np.flatnonzero(mask[block])
        found.append(here[ranks[(passed <= ranks) & (ranks < passed + len(here))] - passed])
        passed += len(here)
    return np.concatenate(found)


def _take(y: Any, rows: np.ndarray | None) -> Any:
    """Some rows of labels, or all, in the form that they were given in, and in this process."""
    if hasattr(y, "dask"):
        y = y.to_dask_array(lengths=True) if hasattr(y, "to_dask_array") else y
        return computed(y if rows is None else y[rows])
    if isinstance(y, Labels):
        return plain_labels(y.local() if rows is None else y[rows])
    if y is None or rows is None:
        return y
    y = indexable(y)[0]
    if hasattr(y, "iloc"):
        return y.iloc[rows]
    return [y[row] for row in rows] if isinstance(y, Sequence) else y[rows]
