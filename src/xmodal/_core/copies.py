"""Finding the rows of plain arrays that show one item, as if they had been declared `Repeated`.

Equal rows are not always one item: many photos have no tags, or the same stock caption. So three
rules apply. A row with hardly any values proves nothing. A row that is paired with very many others
is taken for a stock caption. And only one view's copies make items, because chaining through two
views would soon join everything.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import sparse

from xmodal._core.blocks import reduce_partitions
from xmodal._core.labels import Labels
from xmodal._core.memory import require_memory
from xmodal._core.rows import Matrix, Rows
from xmodal._core.work import Work
from xmodal._kernels import row_scan

#: Rows with fewer values than this that are not zero can be equal by chance.
RICH = 4
#: A row that is paired with more different rows than this is a stock row, not an item.
MAX_PARTNERS = 64
#: The least share of a view's distinct rows that must recur for them to be items.
RECURRING = 0.05
#: Below this share of the rows, copies make no difference to a fit.
MATERIAL = 0.02
#: A larger view is read whole only if this many of its rows show copies.
PROBE_ROWS = 8192
#: Of more rows than this on Dask, about this many show whether copies are worth a key for each row.
SAMPLED_ROWS = 1 << 18
#: What finding the items holds for each row of each view, at its peak.
INDEX_BYTES = 48


def with_items(views: Sequence[Rows], work: Work, *, thorough: bool = False) -> list[Rows]:
    """The views, with an `index` wherever equal rows are one item.

    Unless `thorough`, copies too few to sway a fit are skipped.
    """
    views, n_rows = list(views), len(views[0])
    if n_rows < 2 or not (thorough or any(_probe(view, work) for view in views)):
        return views
    if not thorough and sample_rules_out_copies(views, work):
        return views
    require_memory(
        INDEX_BYTES * n_rows * len(views),
        f"Finding which of {n_rows:,} rows are copies",
        "Remove the copies first, or give a view whose rows recur as xmodal.Repeated.",
    )
    keys = [fingerprints(view, work) for view in views]
    rich = [key & np.uint64(1) > 0 for key in keys]
    pairs = _joined(numbered(*keys), np.any(rich, axis=0), np.arange(n_rows))
    copied = n_rows - pairs.max() - 1 > (0 if thorough else MATERIAL * n_rows)
    indexes = [pairs if copied else None] * len(views)
    declared = [i for i, view in enumerate(views) if view.index is not None]
    for i in declared:
        indexes[i] = _equal_rows(keys[i], rich[i], np.asarray(views[i].index))
    if not declared:
        found = [_equal_rows(*view, pairs) for view in zip(keys, rich, strict=True)]
        shares = [_share_in_items(index, pairs) for index in found]
        if max(shares):
            best = int(np.argmax(shares))
            indexes[best] = found[best]
    return [view.with_index(index) for view, index in zip(views, indexes, strict=True)]


def sample_rules_out_copies(views: Sequence[Rows], work: Work) -> bool:
    """Whether these are large Dask arrays, in which a sample shows too few copies to matter."""
    plain = all(v.distributed and v.index is None and v.present is None for v in views)
    return plain and len(views[0]) > SAMPLED_ROWS and not _may_be_material(views, work)


def fingerprints(view: Rows, work: Work, *, single: bool = False) -> np.ndarray:
    """64 bits per row, which equal rows share. The lowest is set if it has `RICH` values.

    With `single`, rows are compared as float32, whatever their type.
    """
    keys = np.zeros(len(view), np.uint64)  # a missing row is not rich
    items, index = view.stored.distinct()
    hashes = partial(_hashes, dtype=np.dtype(np.float32) if single else view.dtype)
    if len(items):
        found = np.concatenate(reduce_partitions(hashes, [items], None, work, "Finding copies"))
        keys[view.mask] = found if index is None else found[index]
    return keys


def numbered(*keys: np.ndarray) -> np.ndarray:
    """Each row's combination of the keys, numbered from 0 in order of appearance."""
    joint = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        values, places = np.unique(key, return_inverse=True)
        _, first, joint = np.unique(joint * len(values) + places, True, True)
    return first.argsort().argsort()[joint]


def first_rows(index: np.ndarray) -> np.ndarray:
    """The first row of each item, in the order of the items' numbers."""
    return np.unique(index, return_index=True)[1]


def _probe(view: Rows, work: Work) -> bool:
    """Whether a sample of the rows suggests that enough of them are copies to matter."""
    items = view.stored.distinct()[0]
    n, size = len(items), min(len(items), PROBE_ROWS)
    if size < n:
        # In a file the first rows are cheap. They miss only repeats of very many items.
        drawn = np.random.default_rng(0).choice(n, size, replace=False, shuffle=False)
        items = items.take(np.sort(drawn) if items.resident else np.arange(size))
    keys = fingerprints(items, Work(work.n_threads, False))
    keys = np.sort(keys[keys & np.uint64(1) > 0])
    return int(np.count_nonzero(keys[1:] == keys[:-1])) > MATERIAL * size * size / max(n, 1)


def _may_be_material(views: Sequence[Rows], work: Work) -> bool:
    """Copies reach half the share that would matter. Only a sample of the keys leaves the workers.

    The sample is chosen by the keys themselves, so it holds all the copies of a row or none.
    """
    step = -(-len(views[0]) // SAMPLED_ROWS)
    sample = partial(_sampled_keys, step=step)
    parts = reduce_partitions(sample, views, None, work, "Looking for copies")
    copied = sum(count for count, _ in parts)
    for position in range(len(views)):
        keys, pairs = np.concatenate([samples[position] for _, samples in parts], axis=1)
        first = first_rows(pairs)
        partners = np.unique(keys[first], return_counts=True)[1]
        recurring = np.count_nonzero((partners > 1) & (partners <= MAX_PARTNERS))
        if recurring > RECURRING / 2 * len(partners):
            return True
        copied += step * (len(pairs) - len(first))
    return copied > MATERIAL / 2 * len(views[0])


def _sampled_keys(
    views: Sequence[Rows], _: Labels | None, work: Work, step: int
) -> list[tuple[int, list[np.ndarray]]]:
    """A partition's copied pairs, and for each view a sample of keys with their pairs' keys."""
    keys = np.array([fingerprints(view, work) for view in views])
    rich = keys & np.uint64(1) > 0
    pairs = _keys(np.arange(len(views)), 1).ravel() @ keys
    distinct = np.zeros(len(pairs), bool)
    distinct[first_rows(pairs)] = True
    chosen = rich & distinct & (_keys(keys.ravel(), 1).reshape(keys.shape) // 2 % step == 0)
    samples = [np.array([key[rows], pairs[rows]]) for key, rows in zip(keys, chosen, strict=True)]
    return [(int(np.count_nonzero(rich.any(axis=0) & ~distinct)), samples)]


def _hashes(
    views: Sequence[Rows], _: Labels | None, work: Work, dtype: np.dtype
) -> list[np.ndarray]:
    (view,) = views
    width = view.shape[1]
    words, least = dtype.itemsize // 4, min(RICH, width)
    keys = _keys(np.arange(0 if view.sparse else width), words).ravel()

    def hash_block(rows: slice) -> np.ndarray:
        with np.errstate(over="ignore"):
            block: Matrix = view[rows].astype(dtype, copy=False)
        if not sparse.issparse(block):
            out = np.empty(len(block), np.uint64)
            row_scan.fingerprints(block, keys, least, out)
            return out
        values = block.data.view(np.uint32).reshape(-1, words)
        values = values ^ (values >> 16)  # as the kernel folds them
        values ^= values >> 12
        terms = (values * _keys(block.indices, words)).sum(axis=1)
        sums, counts = (_row_sums(part, block.indptr) for part in (terms, block.data != 0))
        return sums << np.uint64(1) | (counts >= least)

    return work.map(hash_block, view.blocks(1 if view.sparse else 4 * words * width))


def _keys(columns: np.ndarray, words: int) -> np.ndarray:
    """An odd, well-mixed multiplier for each 32-bit word of these columns."""
    keys = (columns[:, None].astype(np.int64) * words + np.arange(words) + 1).view(np.uint64)
    for _ in range(3):
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    return keys | np.uint64(1)


def _row_sums(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    running = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(values, dtype=np.uint64, out=running[1:])
    return np.diff(running[ends])


def _joined(classes: np.ndarray, trusted: np.ndarray, units: np.ndarray) -> np.ndarray:
    """A row's class where that is trusted, and otherwise its unit."""
    return numbered(np.where(trusted, classes, -1 - units))


def _equal_rows(keys: np.ndarray, rich: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The units, joined where they have one row that is neither poor nor stock."""
    classes = numbered(keys)
    partners = np.bincount(classes[first_rows(units)])
    return _joined(classes, rich & (partners[classes] <= MAX_PARTNERS), units)


def _share_in_items(index: np.ndarray, pairs: np.ndarray) -> float:
    """The share of the rows that have a copy, or 0 if only a few rows recur."""
    if np.mean(np.bincount(index[first_rows(pairs)]) > 1) < RECURRING:
        return 0.0
    return float(np.mean(np.bincount(index)[index] > 1))
