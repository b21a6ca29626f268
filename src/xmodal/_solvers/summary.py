"""What a linear method needs to know of the data: covariances, and feature sums by label set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from xmodal._core.groups import complete, selected
from xmodal._core.labels import Labels
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.linalg import RANK_TOLERANCE, Scaling, column_scales, principal_axes
from xmodal._solvers.moments import Moments
from xmodal._solvers.set_sums import SetSums
from xmodal._solvers.totals import Totals
from xmodal._solvers.wide import Reduction, is_wide, reduce_wide


@dataclass
class ViewSummary:
    """One view in r working coordinates: its centred, scaled features, rotated if it is wide.

    Attributes
    ----------
    mean, scales : arrays of shape (n_features,)
        What is taken off the raw features, and what they are then multiplied by.
    variances : array of shape (n_features,)
        Of the raw features.
    covariance : array of shape (r, r)
        With divisor n.
    sums : SetSums of shape (G, r)
    total_variance, n_varying : float, int
        The trace of the whole view's covariance, and its number of non-constant columns.
    noise : float
        Eigenvalues of `covariance` below this share of the largest are rounding error.
    lift : function
        Turns r × k directions into the n_features × k weights that act on raw, centred rows.
    repeats : int
        The summary's count less this view's independent rows.
    within : array of shape (r, r) or None
        The part of `covariance` that lies within groups, if there is any.
    """

    mean: np.ndarray
    scales: np.ndarray
    variances: np.ndarray
    covariance: np.ndarray
    sums: SetSums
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

    def directions(self, weights: np.ndarray) -> np.ndarray:
        """The reverse of `lift`, for a view that was not rotated."""
        scales = self.scales[:, None]
        return np.divide(weights, scales, out=np.zeros(weights.shape), where=scales > 0)

    def between(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The covariance between two weights' embeddings, for a view that was not rotated."""
        return self.directions(left).T @ (self.covariance @ self.directions(right))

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
    if labels is None:
        views = selected(views, None, complete(views))[0]
    else:
        _require_rows([labels.n_labelled(v.mask) for v in views], [v.what for v in views])
    rows, reductions = reduced(views, labels, work, standardize, by_pairs=labels is None)
    projections = [r.projection if r else None for r in reductions]
    totals = Totals.of(rows, labels, work, cross=cross, projections=projections)
    subjects = [view.what for view in views]
    return from_totals(totals, subjects, standardize=standardize, reductions=reductions), rows


def reduced(
    views: Sequence[Rows], labels: Labels | None, work: Work, scaling: Scaling, *, by_pairs: bool
) -> tuple[list[Rows], list[Reduction | None]]:
    """The rows to read, and the reduction of each wide view. `by_pairs`, the others guide it."""
    reductions = []
    for i, view in enumerate(views):
        others = [*views[:i], *views[i + 1 :]] if by_pairs else []
        wide = is_wide(view)
        reductions.append(reduce_wide(view, others, labels, work, scaling) if wide else None)
    return [r.rows if r else view for r, view in zip(reductions, views, strict=True)], reductions


def from_totals(
    totals: Totals,
    subjects: Sequence[str],
    *,
    standardize: Scaling | Sequence[Scaling],
    reductions: Sequence[Reduction | None] | None = None,
) -> Summary:
    """As `from_moments`, where each view may have rows that the others lack."""
    moments, independent = totals.completed()
    _require_rows(independent if totals.unpaired else [moments.count] * len(subjects), subjects)
    summary = from_moments(moments, subjects, standardize=standardize, reductions=reductions)
    if totals.unpaired:
        for i, view in enumerate(summary.views):
            view.repeats = summary.count - independent[i]
            if reductions and reductions[i]:
                shift = view.directions(view.directions(view.lift(moments.means[i][:, None])))
                view.mean = view.mean + shift[:, 0]
    return summary


def _require_rows(counts: Sequence[int], subjects: Sequence[str]) -> None:
    for count, subject in zip(counts, subjects, strict=True):
        if count < 2:
            raise ValueError(
                f"{subject} has {count} row{'' if count else 's'} to learn from, and needs 2. "
                "A row counts if it has a label or, for a model without labels, every other view."
            )


def from_moments(
    moments: Moments,
    subjects: Sequence[str],
    *,
    standardize: Scaling | Sequence[Scaling],
    reductions: Sequence[Reduction | None] | None = None,
) -> Summary:
    """Scale the moments. `subjects` name the views in messages."""
    n = moments.count
    scalings: Any = standardize if np.ndim(standardize) else [standardize] * len(subjects)
    views = []
    scales: list[np.ndarray] = []

    def scaled(product: np.ndarray, i: int, j: int) -> np.ndarray:
        return product * (scales[j] / n) * scales[i][:, None]

    for i, reduction in enumerate(reductions or [None] * len(subjects)):
        covariance = moments.products[i, i] / n
        if reduction:
            scale = np.ones(len(covariance))
            mean, raw, lift = reduction.mean, reduction.variances, reduction.lift
            variances = raw * reduction.scales**2
        else:
            mean, raw = moments.means[i], np.diag(covariance).copy()
            scale = column_scales(mean, raw, standardize=scalings[i])
            variances, lift = raw * scale**2, partial(np.multiply, scale[:, None])
        if not variances.any():
            raise ValueError(f"{subjects[i]} is the same in every training row: nothing to learn.")
        covariance *= scale
        covariance *= scale[:, None]
        scales.append(scale)
        views.append(
            ViewSummary(
                mean=mean,
                scales=reduction.scales if reduction else scale,
                variances=raw,
                covariance=covariance,
                sums=moments.sums[i].scaled(scale),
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
