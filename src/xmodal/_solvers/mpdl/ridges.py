"""Choosing the scaling and the whitening ridges, by how well held-out pairs find each other.

Ridge CCA on a sample stands in for the fit, which it resembles and which is far slower.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from xmodal._core.rows import Matrix, dense
from xmodal._core.work import Work
from xmodal._solvers.linalg import column_scales, principal_axes
from xmodal._solvers.mpdl.pacing import matched_share
from xmodal._solvers.mpdl.pairs import TrainingPairs
from xmodal._solvers.mpdl.settings import DEFAULT_ATOMS, MPDLSettings
from xmodal._solvers.mpdl.whitening import normalize
from xmodal._validation.folds import Fold, make_folds
from xmodal._validation.gains import margin
from xmodal._validation.thresholds import BEST_OF_MANY, MIN_GROUPS

#: The ridges tried, as multiples of the mean non-zero eigenvalue; the search starts from `PLAIN`.
RIDGES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
PLAIN = 0.3
#: The most rows that the search sees.
SAMPLE_ROWS = 2400
#: Folds are tried until this many rows have been held out.
ENOUGH_ROWS = 1400
#: Once this share of the held-out partners come first, the few that don't are too few to go by,
#: and near misses count too: by a logistic step of this width, in deviations of the cosines.
SATURATED, BLUR = 0.75, 0.3
#: The principal axes of each view that the search sees.
MAX_AXES = 320


@dataclass(frozen=True)
class Choice:
    """Whether features are standardised, each view's ridge, the matched share, and `tie`."""

    standardize: bool
    ridges: list
    matched: float = 1.0
    tie: float = 0.0


def choose(pairs: TrainingPairs) -> Choice:
    """Settle what the settings leave open, from a sample."""
    settings = pairs.settings
    if "auto" not in (settings.standardize, settings.ridge, settings.pace and settings.keep):
        return Choice(settings.standardize, settings.ridge)
    rows = pairs.sample(SAMPLE_ROWS)
    items = np.unique(rows if pairs.items is None else pairs.items[rows], return_inverse=True)[1]
    n_items = pairs.n_rows if pairs.items is None else pairs.items.max() + 1
    return pairs.on_rows(rows, _choose, items, (items.max() + 1) / n_items, settings)


def _choose(
    views: list[Matrix], items: np.ndarray, sampled: float, settings: MPDLSettings, work: Work
) -> Choice:
    options = [True, False] if settings.standardize == "auto" else [settings.standardize]
    if items.max() + 1 < MIN_GROUPS:
        return Choice(
            options[0], [PLAIN] * len(views) if settings.ridge == "auto" else settings.ridge
        )
    searches = [_RidgeSearch(views, items, option, sampled, settings, work) for option in options]
    first = max(np.mean(search.trial(search.start).beaten == 0) for search in searches)
    found = [search.best(blurred=first > SATURATED and settings.version > 1) for search in searches]
    return max(found, key=lambda scored: round(scored[0], 4))[1]


class Ranks(NamedTuple):
    """How held-out queries find their partners. The last axis is that of the queries."""

    #: The log of the partner's rank, and the same with near misses counted in part.
    logs: np.ndarray
    blurred_logs: np.ndarray
    #: The share of the other items that come before it.
    beaten: np.ndarray
    #: Its cosine's margin over theirs, in deviations.
    margins: np.ndarray


class _RidgeSearch:
    """The ridges for one scaling. More items need less ridge, hence `sampled`."""

    def __init__(
        self,
        views: list[Matrix],
        items: np.ndarray,
        standardize: bool,
        sampled: float,
        settings: MPDLSettings,
        work: Work,
    ) -> None:
        self.standardize, self.settings, self.work = standardize, settings, work
        found = work.map(lambda view: _coordinates(view, standardize, settings), views)
        points, self.units = [each[0] for each in found], [each[1] * sampled for each in found]
        folds = make_folds(items, 0, enough=ENOUGH_ROWS * (items.max() + 1) // len(items))
        self.folds = work.map(lambda fold: _FoldCCA(points, fold, items), folds)
        self.links: dict[tuple, np.ndarray] = {}
        self.start: list[Any] = [PLAIN] * len(views)
        if settings.ridge != "auto":
            self.start = [r and r / u for r, u in zip(settings.ridge, self.units, strict=True)]

    def trial(self, ridges: list) -> Ranks:
        """With a row for each view and the next."""
        links = [self._link(view, both) for view, both in enumerate(pairwise(ridges))]
        return Ranks(*np.stack(links, axis=1))

    def best(self, *, blurred: bool) -> tuple[float, Choice]:
        """Climb from the plain ridges to the best ones, and score those."""

        def costs(ridges: list) -> np.ndarray:
            ranks = self.trial(ridges)
            return (ranks.blurred_logs if blurred else ranks.logs).mean(axis=0)

        def gain(move: list[int]) -> float:
            """The fall in log rank, less what chance could explain."""
            now, then = (costs([RIDGES[place] for place in at]) for at in (places, move))
            one_view = np.ptp(np.subtract(move, places)) > 0
            return round(margin(now, then, BEST_OF_MANY if one_view else 0), 6)

        tried, ridges = self.start, self.settings.ridge
        if ridges == "auto":
            places = [RIDGES.index(PLAIN)] * len(tried)
            while gain(best := max(_moves(places), key=gain)) > 0:
                places = best
            tried = [RIDGES[place] for place in places]
            ridges = [float(ridge * unit) for ridge, unit in zip(tried, self.units, strict=True)]
        ranks = self.trial(tried)
        # Where every pair is found, the margin decides between the scalings.
        score = float(0.1 * ranks.margins.mean() - costs(tried).mean())
        return score, Choice(self.standardize, ridges, min(map(matched_share, ranks.beaten)))

    def _link(self, view: int, ridges: tuple) -> np.ndarray:
        if (view, ridges) not in self.links:
            n_atoms = self.settings.n_components or DEFAULT_ATOMS
            parts = self.work.map(lambda fold: fold.trial(view, ridges, n_atoms), self.folds)
            self.links[view, ridges] = np.hstack(parts)
        return self.links[view, ridges]


def _moves(places: list[int]) -> list[list[int]]:
    """One view's ridge a step up or down, or those of all."""
    steps = np.vstack([np.ones(len(places), int), np.eye(len(places), dtype=int)])
    moves = np.vstack([places + steps, places - steps])
    return moves[((moves >= 0) & (moves < len(RIDGES))).all(axis=1)].tolist()


def _coordinates(
    view: Matrix, standardize: bool, settings: MPDLSettings
) -> tuple[np.ndarray, float]:
    """The rows on their leading principal axes, scaled so that the mean non-zero eigenvalue is 1.

    With them comes that eigenvalue in the unit of ridges, the mean variance of a feature.
    """
    n_rows, width = view.shape
    block = view if width > n_rows else dense(view)
    block = normalize(block) if settings.normalizes(width, standardize) else block.copy()
    block = block.astype(np.float64, copy=False)
    if sparse.issparse(block):
        mean, variances = mean_variance_axis(block, axis=0)
    else:
        mean = block.mean(axis=0)
        block -= mean
        variances = np.einsum("ij,ij->j", block, block) / n_rows
    scales = column_scales(mean, variances, standardize=standardize)
    if sparse.issparse(block):
        block = block @ sparse.diags_array(scales)
    else:
        block *= scales
    if not (n_varying := int(np.count_nonzero(scales))):
        return np.zeros((n_rows, 1)), 1.0
    if width > n_rows:
        gram = dense(block @ block.T)
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
    else:
        gram = block.T @ block
    values, axes = _leading_axes(gram / np.trace(gram))
    rank = len(values) if len(values) < MAX_AXES else min(n_rows - 1, n_varying)
    points = axes * np.sqrt(values) if width > n_rows else block @ axes / np.sqrt(np.trace(gram))
    return points * np.sqrt(n_rows * rank), n_varying / rank


def _leading_axes(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(gram) <= MAX_AXES:
        return principal_axes(gram)
    basis = np.random.default_rng(0).standard_normal((len(gram), MAX_AXES))
    basis = np.linalg.qr(gram @ (gram @ basis))[0]
    values, axes = principal_axes(basis.T @ gram @ basis)
    return values, basis @ axes


class _FoldCCA:
    """Ridge CCA of each view with the next, fitted without the held-out rows."""

    def __init__(self, points: list[np.ndarray], fold: Fold, items: np.ndarray) -> None:
        self.rivals = np.tile(items[fold.held, None] != items[fold.held], (2, 1))
        self.values, self.held_out, kept = [], [], []
        for view in points:
            view = view - view[fold.train].mean(axis=0)
            train = view[fold.train]
            values, axes = principal_axes(train.T @ train / len(train))
            self.values.append(values)
            self.held_out.append(view[fold.held] @ axes)
            kept.append(train @ axes)
        self.cross = [a.T @ b / len(a) for a, b in pairwise(kept)]

    def trial(self, view: int, ridges: tuple, n_atoms: int) -> Ranks:
        """For the queries of both views. The rows of a query's own item are no rivals."""
        left, right = (
            np.ones(len(values)) if ridge is None else (values + ridge) ** -0.5
            for values, ridge in zip(self.values[view : view + 2], ridges, strict=True)
        )
        cross = left[:, None] * self.cross[view] * right
        basis = np.linalg.qr(cross @ (cross.T @ (cross @ (cross.T @ cross[:, : n_atoms + 10]))))[0]
        reduced = basis.T @ cross
        squares, axes = (part[..., :n_atoms] for part in principal_axes(reduced @ reduced.T))
        a = self.held_out[view] @ (left[:, None] * (basis @ axes) * np.sqrt(squares))
        b = self.held_out[view + 1] @ (right[:, None] * (reduced.T @ axes))
        cosines = np.zeros((len(a), len(a)), np.float32)
        if squares.size:
            cosines = normalize(a).astype(np.float32) @ normalize(b).astype(np.float32).T
        own, spread = cosines.diagonal() - 1e-6, cosines.std() + 1e-6
        leads = np.vstack([cosines - own[:, None], cosines.T - own[:, None]])
        ahead = np.count_nonzero((leads >= 0) & self.rivals, axis=1)
        near = ((1 + np.tanh(leads / (2 * BLUR * spread))) * self.rivals).sum(axis=1) / 2
        margins = np.tile(own - cosines.mean(), 2) / spread
        return Ranks(np.log1p(ahead), np.log1p(near), ahead / self.rivals.sum(axis=1), margins)
