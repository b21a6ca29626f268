"""What a linear method needs to know of the data: covariances, and feature sums by label set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from xmodal._core.labels import Labels
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.linalg import RANK_TOLERANCE, Scaling, column_scales, principal_axes
from xmodal._solvers.moments import Moments, accumulate
from xmodal._solvers.wide import Reduction, reduce_if_wide


@dataclass
class ViewSummary:
    """One view in r working coordinates: its centred, scaled features, rotated if it is wide.

    Attributes
    ----------
    mean, scales : arrays of shape (n_features,)
        What is taken off the raw features, and what they are then multiplied by.
    covariance : array of shape (r, r)
        With divisor n.
    sums : array of shape (G, r)
        The sum of the rows of each label set.
    total_variance, n_varying : float, int
        The trace of the whole view's covariance, and its number of non-constant columns.
    noise : float
        Eigenvalues of `covariance` below this share of the largest are rounding error.
    lift : function
        Turns r × k directions into the n_features × k weights that act on raw, centred rows.
    repeats : int
        The rows less their groups.
    within : array of shape (r, r) or None
        The part of `covariance` that lies within groups, if there is any.
    """

    mean: np.ndarray
    scales: np.ndarray
    covariance: np.ndarray
    sums: np.ndarray
    total_variance: float
    n_varying: int
    noise: float
    lift: Callable[[np.ndarray], np.ndarray]
    repeats: int = 0
    within: np.ndarray | None = None
    _axes: tuple[np.ndarray, np.ndarray] | None = field(default=None, init=False, repr=False)

    @property
    def mean_eigenvalue(self) -> float:
        """The unit in which ridges are given."""
        return self.total_variance / self.n_varying

    @property
    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues of the covariance within its numerical rank, and their vectors."""
        # In Python 3.11 a cached_property has one lock for all views, which would take turns.
        if self._axes is None:
            self._axes = principal_axes(self.covariance, self.noise)
        return self._axes

    def coarsen(self, noise: float) -> None:
        """Take a higher `noise`, without finding the axes again."""
        if self._axes is not None and noise > self.noise:
            values, vectors = self._axes
            kept = np.flatnonzero(values > noise * values[0])
            self._axes = values[kept], vectors[:, kept]
        self.noise = noise

    def whitener(self, ridge: float) -> np.ndarray:
        """W, of shape (r, rank), with Wᵀ (covariance + ridge × mean eigenvalue × I) W = I."""
        values, vectors = self.axes
        return vectors / np.sqrt(values + ridge * self.mean_eigenvalue)


@dataclass
class Summary:
    """The views' summaries, with what they share.

    Attributes
    ----------
    count, skipped : int
        The rows that count, and those left out for having no label.
    cross : dict
        ``cross[i, j]``, for i < j, is the covariance between two views, if it was asked for.
    within : dict
        The part of `cross` that lies within groups. A missing entry is zero.
    names, sets, counts
        The c label names, the G × c boolean CSR array of label sets, and the rows with each.
    single : bool
        The statistics have float32's precision.
    """

    views: list[ViewSummary]
    count: int
    skipped: int
    cross: dict[tuple[int, int], np.ndarray]
    single: bool
    counts: np.ndarray
    names: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    sets: Any = None
    within: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)

    @property
    def n_groups(self) -> int:
        """The number of independent samples."""
        return self.count - self.views[0].repeats


def summarize(
    views: Sequence[Rows],
    labels: Labels | None,
    work: Work,
    *,
    cross: bool,
    standardize: Scaling = True,
) -> Summary:
    """Summarise paired rows of any size. Views of ordinary width are read once."""
    return summarize_with_rows(views, labels, work, cross=cross, standardize=standardize)[0]


def summarize_with_rows(
    views: Sequence[Rows], labels: Labels | None, work: Work, *, cross: bool, standardize: Scaling
) -> tuple[Summary, list[Rows]]:
    """The summary, and the rows that it read: for a wide view of few rows, their coordinates."""
    reductions = [
        reduce_if_wide(views, position, labels, work, standardize=standardize)
        for position in range(len(views))
    ]
    rows = [r.rows if r else view for r, view in zip(reductions, views, strict=True)]
    projections = [r.projection if r else None for r in reductions]
    moments = accumulate(rows, labels, work, cross=cross, projections=projections)
    subjects = [view.what for view in views]
    return from_moments(moments, subjects, standardize=standardize, reductions=reductions), rows


def from_moments(
    moments: Moments,
    subjects: Sequence[str],
    *,
    standardize: Scaling,
    reductions: Sequence[Reduction | None] | None = None,
) -> Summary:
    """Scale the moments. `subjects` name the views in messages."""
    n = moments.count
    views = []
    scales: list[np.ndarray] = []

    def scaled(product: np.ndarray, i: int, j: int) -> np.ndarray:
        return product * (scales[j] / n) * scales[i][:, None]

    for i, reduction in enumerate(reductions or [None] * len(subjects)):
        covariance = moments.products[i, i] / n
        if reduction:
            scale = np.ones(len(covariance))
            mean, variances, lift = reduction.mean, reduction.variances, reduction.lift
        else:
            mean, variances = moments.means[i], np.diag(covariance)
            scale = column_scales(mean, variances, standardize=standardize)
            variances, lift = variances * scale**2, partial(np.multiply, scale[:, None])
        if not variances.any():
            raise ValueError(f"{subjects[i]} is the same in every training row: nothing to learn.")
        covariance *= scale
        covariance *= scale[:, None]
        scales.append(scale)
        views.append(
            ViewSummary(
                mean=mean,
                scales=reduction.scales if reduction else scale,
                covariance=covariance,
                sums=moments.sums[i] * scale,
                total_variance=float(variances.sum()),
                n_varying=int(np.count_nonzero(variances)),
                noise=RANK_TOLERANCE if moments.single else RANK_TOLERANCE**2,
                lift=lift,
                repeats=moments.repeats,
                within=scaled(moments.within[i, i], i, i) if (i, i) in moments.within else None,
            )
        )
    cross, within = (
        {(i, j): scaled(product, i, j) for (i, j), product in products.items() if i != j}
        for products in (moments.products, moments.within)
    )
    summary = Summary(views, n, moments.skipped, cross, moments.single, moments.counts)
    summary.within = within
    if moments.labels is not None:
        summary.names, summary.sets = moments.labels.names, moments.labels.sets
    return summary
