"""One pass over paired rows, reduced to statistics that can be added."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.blocks import reduce_partitions
from xmodal._core.labels import Labels, concatenate
from xmodal._core.memory import require_memory
from xmodal._core.rows import BLOCK_ROWS, Matrix, Rows, block_rows, dense
from xmodal._core.threads import resolve_threads, split
from xmodal._core.work import Work

#: Below this share of non-zeros, sparse products beat BLAS, however the rows are stored.
SPARSE_DENSITY = 0.03

#: A function applied to each block of a view before it is summed, and the width of its result.
Projection = tuple[Callable[[Matrix], np.ndarray], int]


@dataclass
class Moments:
    """Centred first and second moments of some rows, in float64. ``a + b`` has the rows of both.

    With labels, only labelled rows count.

    Attributes
    ----------
    count, skipped : int
        The rows that count, and those left out for having no label.
    means : list of arrays, one a view
    products : dict
        ``products[i, j]`` is XᵢᵀXⱼ for centred views, with i = j and, if asked for, i < j.
    labels : Labels or None
        The distinct label sets, as labels of one row each.
    counts : array of shape (G,)
        The rows with each set.
    sums : list of arrays of shape (G, n_features)
        The sum of each set's centred rows.
    single : bool
        Some products were taken in float32.
    """

    count: int
    skipped: int
    means: list[np.ndarray]
    products: dict[tuple[int, int], np.ndarray]
    labels: Labels | None
    counts: np.ndarray
    sums: list[np.ndarray]
    single: bool

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        share = other.count / max(count, 1)
        gaps = [b - a for a, b in zip(self.means, other.means, strict=True)]
        total = replace(
            self,
            count=count,
            skipped=self.skipped + other.skipped,
            means=[mean + share * gap for mean, gap in zip(self.means, gaps, strict=True)],
            products={
                (i, j): mine
                + other.products[i, j]
                + np.outer(self.count * share * gaps[i], gaps[j])
                for (i, j), mine in self.products.items()
            },
            single=self.single or other.single,
        )
        if self.labels is None or other.labels is None:
            return total
        labels = concatenate([self.labels, other.labels])
        n_sets = labels.sets.shape[0]
        total.labels = replace(labels, index=np.arange(n_sets, dtype=np.int32))
        total.counts = np.zeros(n_sets, np.int64)
        total.sums = [np.zeros((n_sets, len(mean))) for mean in total.means]
        for part, places in zip(
            (self, other), np.split(labels.index, [len(self.labels)]), strict=True
        ):
            total.counts[places] += part.counts
            for i, sums in enumerate(total.sums):
                gap = part.means[i] - total.means[i]
                for sets in split(len(places), BLOCK_ROWS):
                    sums[places[sets]] += part.sums[i][sets] + np.outer(part.counts[sets], gap)
        return total


def accumulate(
    views: Sequence[Rows],
    labels: Labels | None,
    work: Work,
    *,
    cross: bool,
    projections: Sequence[Projection | None] | None = None,
) -> Moments:
    """Read the rows once. `cross` asks for the products between views."""
    projections = projections or [None] * len(views)
    function = partial(_accumulate, cross=cross, projections=projections)
    return reduce_partitions(function, views, labels, work)


def _accumulate(
    views: Sequence[Rows],
    labels: Labels | None,
    work: Work,
    *,
    cross: bool,
    projections: Sequence[Projection | None],
) -> Moments:
    n_rows = len(views[0])
    readers = [_Reader(v, p, labels) for v, p in zip(views, projections, strict=True)]
    widths = [reader.width for reader in readers]
    pairs = [(i, i) for i in range(len(views))]
    pairs += combinations(range(len(views)), 2) if cross else []
    counts = np.zeros(0, np.int64) if labels is None else labels.counts
    _check_memory(widths, pairs, len(counts), work)
    totals = [np.zeros(width) for width in widths]
    products = {(i, j): np.zeros((widths[i], widths[j])) for i, j in pairs}
    sums = [np.zeros((len(counts), width)) for width in widths]

    def block_terms(rows: slice) -> list[Callable[[], Any]]:
        index = np.zeros(rows.stop - rows.start, int) if labels is None else labels.index[rows]
        kept = index >= 0
        blocks = [reader.read(rows, kept) for reader in readers]
        sets, places = np.unique(index[kept], return_inverse=True)
        member = sparse.csr_array(
            (np.ones(len(places), np.float32), (places, np.arange(len(places)))),
            shape=(len(sets), len(places)),
        )
        with np.errstate(over="ignore", invalid="ignore"):
            adders = [_adder(products[i, j], blocks[i].T @ blocks[j]) for i, j in pairs]
        for i, block in enumerate(blocks):
            by_set = member @ block
            adders.append(_adder(totals[i], by_set.sum(axis=0, dtype=np.float64)))
            if labels is not None:
                adders.append(_adder(sums[i], by_set, sets))
        return adders

    def add(adders: list[Callable[[], Any]]) -> None:
        for adder in adders:
            adder()

    size = block_rows(max(reader.held for reader in readers) // 2)
    work.each(block_terms, split(n_rows, size), add, "Reading rows")

    count = n_rows if labels is None else int(counts.sum())
    gaps = [total / max(count, 1) for total in totals]
    for (i, j), product in products.items():
        if not np.isfinite(product).all():
            raise ValueError(f"{views[i].what} has values whose squares overflow: rescale it.")
        product -= np.outer(count * gaps[i], gaps[j])
    for i, gap in enumerate(gaps):
        # What centring leaves of a constant column that could not be shifted is rounding error.
        constant = np.diag(products[i, i]) < 5e-13 * count * gap**2
        products[i, i][constant] = products[i, i][:, constant] = 0
    for by_set, gap in zip(sums, gaps, strict=True):
        for sets in split(len(counts), BLOCK_ROWS):
            by_set[sets] -= np.outer(counts[sets], gap)
    return Moments(
        count=count,
        skipped=n_rows - count,
        means=[reader.shift + gap for reader, gap in zip(readers, gaps, strict=True)],
        products=products,
        labels=labels and replace(labels, index=np.arange(len(counts), dtype=np.int32)),
        counts=counts,
        sums=sums,
        single=any(reader.dtype == np.float32 for reader in readers),
    )


def _adder(total: np.ndarray, term: Matrix, rows: np.ndarray | None = None) -> Callable[[], Any]:
    """``total[rows] += term``, made ready to call: one thread does all the adding."""
    if sparse.issparse(term):
        entries = term.tocoo()
        at = entries.row.astype(np.int64) if rows is None else rows[entries.row].astype(np.int64)
        return partial(np.add.at, total.ravel(), at * total.shape[1] + entries.col, entries.data)
    if rows is None:
        return partial(np.add, total, term, total)
    return lambda: total.__setitem__(rows, total[rows] + term)


class _Reader:
    """Gives a view's blocks in the form that is quickest to multiply without losing precision.

    Dense blocks have a rough mean taken off, so that float32 keeps the digits that vary. Sparse
    ones cannot be shifted, and are multiplied in float64 instead.
    """

    def __init__(self, view: Rows, projection: Projection | None, labels: Labels | None) -> None:
        self.view = view
        self.project = projection[0] if projection else None
        self.width = projection[1] if projection else view.shape[1]
        self.held = self.width if view.sparse else view.shape[1]
        first = 0 if labels is None else int(np.argmax(labels.index >= 0))
        rows = slice(first, first + min(256, block_rows(self.held)))
        sample = dense(self._block(rows))
        if labels is not None:
            sample = sample[labels.index[rows] >= 0]
        self.sparse = np.count_nonzero(sample) <= SPARSE_DENSITY * sample.size
        self.dtype = np.dtype(np.float64) if self.sparse else sample.dtype
        self.shift = np.zeros(self.width, self.dtype)
        if not self.sparse:
            self.shift[:] = sample.mean(axis=0, dtype=np.float64)

    def read(self, rows: slice, kept: np.ndarray) -> Matrix:
        block = self._block(rows)
        compressed = _compressed(block) if self.sparse else None
        if compressed is not None:
            return compressed if kept.all() else compressed[kept]
        return dense(block if kept.all() else block[kept]) - self.shift

    def _block(self, rows: slice) -> Matrix:
        block = self.view[rows]
        return self.project(block) if self.project else block


def _compressed(block: Matrix) -> Matrix | None:
    """The block as float64 CSR, unless it is much denser than the view's first rows were."""
    most = 3 * SPARSE_DENSITY * block.shape[0] * block.shape[1]
    if sparse.issparse(block):
        return block.astype(np.float64, copy=False) if block.nnz <= most else None
    places = np.flatnonzero(block != 0)
    if len(places) > most:
        return None
    starts = np.searchsorted(places, np.arange(len(block) + 1) * block.shape[1])
    values = block.ravel()[places].astype(np.float64, copy=False)
    return sparse.csr_array((values, places % block.shape[1], starts), shape=block.shape)


def _check_memory(widths: list[int], pairs: list[tuple[int, int]], n_sets: int, work: Work) -> None:
    copies = 3 + min(resolve_threads(work.n_threads), 8)
    values = copies * sum(widths[i] * widths[j] for i, j in pairs) + 2 * n_sets * sum(widths)
    require_memory(
        8 * values,
        f"Fitting on {' + '.join(f'{width:,}' for width in widths)} features"
        + (f" and {n_sets:,} distinct label sets" if n_sets else ""),
        "Use fewer features or labels.",
    )
