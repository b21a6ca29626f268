"""Finding the few rows that lie so far from the rest that they would decide a whole fit.

Such a row is a fill value like −9999, or is in the wrong units. It is treated as a missing view.
The limit grows with the tail of the other rows, so counts and other heavy-tailed data pass.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse

from xmodal._core.blocks import reduce_partitions
from xmodal._core.labels import Labels
from xmodal._core.rows import BLOCK_VALUES, Matrix, Rows, dense
from xmodal._core.work import Work
from xmodal._kernels import row_scan

#: Among fewer rows than this, none can be called an outlier.
MIN_ROWS = 8
#: The first rows, from which the columns' centres and spreads are estimated.
SAMPLE_ROWS = 128
#: An outlier is at least this many times as far out as the farthest ordinary rows.
FACTOR = 20
#: Outliers would raise the view's variance by more than this factor.
INFLATION = 1.5
#: Distances are kept as the upper half of a float32, to within 1%. A histogram of this many bins
#: then says all about them, however many rows there are.
LEVELS = 1 << 16
#: Among batches: the rows that fix the scale, and the distances that are kept to judge others by.
SETTLED_ROWS, KEPT_SQUARES = 32, 2048


@dataclass(frozen=True)
class RobustScale:
    """Each column's typical value and spread, which a few outliers do not move."""

    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, sample: Matrix) -> Self:
        """Estimate it from medians. A spread counts only the values that differ from the centre."""
        sample = sample[~_filled(sample)]
        (n, width), used = sample.shape, np.flatnonzero((sample != 0).sum(axis=0))
        centre, spread, counts = np.zeros(width), np.ones(width), np.zeros(width, int)
        if not len(used):
            return cls(centre, spread)
        columns = np.sort(np.ascontiguousarray(dense(sample[:, used]).T))
        centre[used] = columns[:, (n - 1) // 2]
        gaps = np.sort(np.abs(columns - centre[used, None]))
        counts[used] = np.count_nonzero(gaps, axis=1)
        spread[used] = gaps[np.arange(len(used)), n - 1 - counts[used] // 2]
        # No column is magnified beyond the usual one, and one never seen to vary not at all.
        order = np.argsort(spread)
        floor = spread[order[np.searchsorted(counts[order].cumsum(), counts.sum() / 2)]] or 1.0
        return cls(centre, np.maximum(np.where(counts, spread, spread[used].max()), floor))

    def squares(self, block: Matrix) -> np.ndarray:
        """Each row's squared distance from the centre, in spreads."""
        with np.errstate(over="ignore"):
            if not sparse.issparse(block):
                centre, spread = self.centre.astype(block.dtype), self.spread.astype(block.dtype)
                spread, out = np.maximum(spread, np.finfo(block.dtype).tiny), np.empty(len(block))
                assert centre.shape == spread.shape == block.shape[1:]
                row_scan.squares(np.ascontiguousarray(block), centre, spread, out)
                return out
            # The columns whose centre is not zero are mostly filled, and so few.
            filled = np.flatnonzero(self.centre)
            weights = np.where(self.centre == 0, 1 / self.spread, 0)
            terms = (block.data * weights[block.indices]) ** 2
            owners = np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
            rest = np.bincount(owners, terms, block.shape[0])
            if not len(filled):
                return rest
            part = RobustScale(self.centre[filled], self.spread[filled])
            return rest + part.squares(block[:, filled].toarray())


def without_outliers(
    views: Sequence[Rows], work: Work, variances: Sequence[np.ndarray] | None = None
) -> list[Rows]:
    """The views with their outliers marked as missing, and a warning that names those rows.

    This costs a pass over the rows, unless the columns' `variances` show that there is no outlier.
    """
    screened = []
    for position, view in enumerate(views):
        known = None if variances is None else variances[position]
        found = () if view.screened else outliers(view, work, known)
        screened.append(leave_out(view, np.asarray(found, np.intp)))
    return screened


def leave_out(view: Rows, found: np.ndarray) -> Rows:
    """The view with these outliers marked as missing. It will not be screened again."""
    if len(found):
        listed = ", ".join(map(str, found[:5]))
        more = f" and {len(found) - 5:,} more" * (len(found) > 5)
        warnings.warn(
            f"{view.what} has values far beyond all its others, such as a fill value or a wrong "
            f"unit, in row{'s' * (len(found) > 1)} {listed}{more}, counting from 0. The fit treats "
            "the view as missing there.",
            stacklevel=2,
        )
        kept = view.mask.copy()
        kept[found] = False
        view = view.where(kept).among(kept)
    return view.as_screened()


def outliers(view: Rows, work: Work, variances: np.ndarray | None = None) -> np.ndarray:
    """The numbers of the rows that are outliers. An item that recurs is judged once."""
    items, index = view.stored.distinct()
    if len(items) < MIN_ROWS:
        return np.zeros(0, np.intp)
    scale, typical = _from_first_rows(items, work)
    spread = scale.spread
    if variances is not None and np.sum(variances / spread / spread) <= INFLATION * typical:
        return np.zeros(0, np.intp)

    def histogram(views: Sequence[Rows], _: Labels | None, work: Work) -> np.ndarray:
        return np.bincount(_levels(views[0], scale, work), minlength=LEVELS)

    counts = reduce_partitions(histogram, [items], None, work, "Checking rows")
    used, first = np.flatnonzero(counts), items.offset
    far_levels = used[far_rows(*_decoded(used), counts=counts[used])]
    if not len(far_levels):
        return np.zeros(0, np.intp)

    def far(views: Sequence[Rows], _: Labels | None, work: Work) -> list[np.ndarray]:
        found = np.isin(_levels(views[0], scale, work), far_levels)
        return [np.flatnonzero(found) + (views[0].offset - first)]

    rows = np.concatenate(reduce_partitions(far, [items], None, work, "Finding outliers"))
    if index is not None:
        rows = np.flatnonzero(np.isin(index, rows))
    return rows if view.present is None else np.flatnonzero(view.present)[rows]


def survey(rows: Rows, scale: RobustScale, work: Work) -> tuple[np.ndarray, np.ndarray]:
    """Each row's squared distance, and whether it holds one value throughout."""

    def partition(views: Sequence[Rows], _: Labels | None, work: Work) -> list[np.ndarray]:
        return [_levels(views[0], scale, work)]

    return _decoded(np.concatenate(reduce_partitions(partition, [rows], None, work)))


def far_rows(
    squares: np.ndarray, filled: np.ndarray, rest: float = 0, counts: np.ndarray | None = None
) -> np.ndarray:
    """Which rows are outliers, from a `survey`. Only rows of one fill value may be many.

    Together they must outweigh all the others, whose squares include `rest`. Each entry stands
    for one row, or for `counts` rows.
    """
    counts = np.ones(len(squares), np.int64) if counts is None else counts
    usual = np.flatnonzero(~filled & (squares > 0))
    usual = usual[np.argsort(squares[usual])]
    n = _n_ordinary(int(counts[usual].sum()))
    if counts.sum() < MIN_ROWS or not n:
        return np.zeros(len(squares), bool)
    median, farthest = squares[usual[counts[usual].cumsum().searchsorted([n // 2, n - 1], "right")]]
    with np.errstate(over="ignore", invalid="ignore"):
        far = squares > FACTOR**2 * (farthest / median) * farthest
        weights = squares * counts
        return far & (weights[far].sum() > weights[~far].sum() + rest)


def _levels(view: Rows, scale: RobustScale, work: Work) -> np.ndarray:
    """Each local row's distance in two bytes. It is negative for a fill value."""

    def measure(rows: slice) -> np.ndarray:
        block = view[rows]
        distances = np.minimum(np.sqrt(scale.squares(block)), 1e38).astype(np.float32)
        signed = np.where(_filled(block), -distances, distances)
        return (signed.view(np.uint32) >> 16).astype(np.uint16)

    blocks = view.blocks(1 if view.sparse else 16 * view.shape[1])
    return np.concatenate(work.map(measure, blocks, "Checking rows"))


def _decoded(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared distances that `_levels` stand for, and which are those of a fill value."""
    distances = (levels.astype(np.uint32) << 16).view(np.float32)
    return distances.astype(np.float64) ** 2, np.signbit(distances)


def _n_ordinary(n: int) -> int:
    """How many of n distances are left without the farthest: 5 or 2% at most."""
    return n - max(1, min(5, n // 8), n // 50) if n >= MIN_ROWS // 2 else 0


def _ordinary(squares: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """The sorted squared distances, without zeros, fills, and the farthest."""
    squares = np.sort(squares[~filled & (squares > 0)])
    return squares[: _n_ordinary(len(squares))]


def _filled(block: Matrix) -> np.ndarray:
    if sparse.issparse(block):
        maybe = np.flatnonzero(np.diff(block.indptr) == block.shape[1])
    else:
        maybe = np.flatnonzero((block[:, 0] == block[:, -1]) & (block[:, 0] != 0))
    filled = np.zeros(block.shape[0], bool)
    if block.shape[1] > 1 and len(maybe):
        rows = dense(block[maybe])
        filled[maybe] = (rows == rows[:, :1]).all(axis=1)
    return filled


def _from_first_rows(rows: Rows, work: Work) -> tuple[RobustScale, float]:
    """The first rows' scale, and their mean squared distance without the far ones."""

    def partition(views: Sequence[Rows], _: Labels | None, __: Work) -> list:
        scale = RobustScale.of(sample := views[0][:])
        ordinary = _ordinary(scale.squares(sample), _filled(sample))
        capped = np.minimum(ordinary, 25 * np.median(ordinary)) if len(ordinary) else ordinary
        return [(scale, capped.sum() / sample.shape[0])]

    size = min(np.clip(BLOCK_VALUES // rows.shape[1], MIN_ROWS, SAMPLE_ROWS), len(rows))
    return reduce_partitions(
        partition, [rows.take(np.arange(size)).in_one_partition()], None, work
    )[0]


@dataclass
class BatchScreen:
    """Finds the outliers of one view batch by batch, against the batches before.

    Attributes
    ----------
    first : array or None
        The first rows, until there are enough to fix the scale.
    scale : pair of arrays, or None
        The fields of the `RobustScale`.
    squares : array
        The squared distances of some earlier rows.
    rest : float
        The sum of those of the other earlier rows.
    """

    first: np.ndarray | None = None
    scale: tuple[np.ndarray, np.ndarray] | None = None
    squares: np.ndarray = field(default_factory=lambda: np.zeros(0))
    rest: float = 0.0

    def add(self, view: Rows, work: Work) -> Rows:
        """The next batch, with its outliers marked as missing."""
        items, index = view.stored.distinct()
        if not len(items):
            return view
        earlier = np.zeros((0, items.shape[1])) if self.first is None else self.first
        few = self.scale is None and len(earlier) + len(items) < SETTLED_ROWS
        if self.scale is not None:
            scale = RobustScale(*self.scale)
        elif len(items) >= SETTLED_ROWS:
            scale = _from_first_rows(items, work)[0]
        else:
            scale = RobustScale.of(np.vstack([earlier, dense(items[:])]))
        squares, filled = survey(items, scale, work)
        squares = np.r_[scale.squares(earlier), self.squares, squares]
        filled = np.r_[_filled(earlier), np.zeros(len(self.squares), bool), filled]
        far = far_rows(squares, filled, self.rest)
        if far[: len(earlier)].any():
            raise ValueError(
                f"{view.what} had values far beyond all its others in row {far.argmax()} of the "
                "first batches, which were too small to show it. Start again without that row."
            )
        kept, far = squares[~far & ~filled], far[-len(items) :]
        if few:
            self.first = np.vstack([earlier, dense(items[:])[~far]])
        else:
            self.first, self.scale = None, (scale.centre, scale.spread)
            self.squares = kept[-KEPT_SQUARES:].copy()
            self.rest += float(kept[:-KEPT_SQUARES].sum())
        return leave_out(view, np.flatnonzero(view.mask)[far if index is None else far[index]])
