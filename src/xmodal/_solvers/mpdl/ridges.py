"""Choosing the scaling and the whitening ridges, by how well held-out pairs find each other.

Ridge CCA on a sample stands in for the fit, which it resembles and which is far dearer.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from xmodal._core.rows import Matrix, dense
from xmodal._core.work import Work
from xmodal._solvers.linalg import column_scales, principal_axes
from xmodal._solvers.mpdl.pacing import matched_share
from xmodal._solvers.mpdl.pairs import Pairs
from xmodal._solvers.mpdl.settings import DEFAULT_ATOMS, Settings
from xmodal._solvers.mpdl.whitening import normalize

#: The ridges tried, as multiples of the mean non-zero eigenvalue; the search starts from `PLAIN`.
RIDGES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
PLAIN = 0.3
#: With fewer rows than this, none are held out.
LEAST_ROWS = 20
#: The most rows that the search sees.
SAMPLE_ROWS = 2400
N_FOLDS = 5
#: One view's ridge parts from the others only for a gain of this many standard errors.
DOUBT = 3
#: Folds are tried until this many rows have been held out.
ENOUGH_ROWS = 1400
#: The principal axes of each view that the search sees.
MAX_AXES = 320


@dataclass(frozen=True)
class Choice:
    """Whether features are standardised, each view's ridge, and the share of matched pairs."""

    standardize: bool
    ridges: list
    matched: float = 1.0


def choose(pairs: Pairs) -> Choice:
    """Settle what the settings leave open, from a sample."""
    settings = pairs.settings
    if "auto" not in (settings.standardize, settings.ridge, settings.pace and settings.keep):
        return Choice(settings.standardize, settings.ridge)
    return pairs.on_sample(SAMPLE_ROWS, _choose, pairs.n_rows, settings)


def _choose(views: list[Matrix], n_rows: int, settings: Settings, work: Work) -> Choice:
    options = [True, False] if settings.standardize == "auto" else [settings.standardize]
    if (size := views[0].shape[0]) < LEAST_ROWS:
        return Choice(
            options[0], [PLAIN] * len(views) if settings.ridge == "auto" else settings.ridge
        )

    found = [_search(views, option, size / n_rows, settings, work) for option in options]
    return max(found, key=lambda scored: round(scored[0], 4))[1]


def _search(
    views: list[Matrix], standardize: bool, sampled: float, settings: Settings, work: Work
) -> tuple[float, Choice]:
    """Climb from the plain ridges to the best ones. More rows need less, hence `sampled`."""
    found = work.map(lambda view: _coordinates(view, standardize, settings), views)
    points, units = zip(*found, strict=True)
    fold_of = np.random.default_rng(0).permutation(len(points[0])) % N_FOLDS
    count = min(N_FOLDS, -(-ENOUGH_ROWS * N_FOLDS // len(fold_of)))
    folds = work.map(lambda fold: _HeldOut(points, fold_of == fold), range(count))
    n_atoms = settings.n_components or DEFAULT_ATOMS

    @cache
    def link(view: int, ridges: tuple) -> np.ndarray:
        return np.hstack(work.map(lambda fold: fold.trial(view, ridges, n_atoms), folds))

    def trial(ridges: list) -> np.ndarray:
        return np.stack([link(view, both) for view, both in enumerate(pairwise(ridges))], axis=1)

    def gain(move: list[int]) -> float:
        """The fall in log rank, less what chance could explain."""
        now, then = (trial([RIDGES[place] for place in at])[0] for at in (places, move))
        falls = (now - then).mean(axis=0)
        doubt = DOUBT if np.ptp(np.subtract(move, places)) else 0
        return round(float(falls.mean() - doubt * falls.std() / np.sqrt(len(falls))), 6)

    if settings.ridge == "auto":
        places = [RIDGES.index(PLAIN)] * len(views)
        while gain(best := max(_moves(places), key=gain)) > 0:
            places = best
        tried: list[Any] = [RIDGES[place] for place in places]
        ridges = [float(ridge * unit * sampled) for ridge, unit in zip(tried, units, strict=True)]
    else:
        ridges = settings.ridge
        tried = [None if r is None else r / u / sampled for r, u in zip(ridges, units, strict=True)]
    log_ranks, beaten, margins = trial(tried)
    # Where every pair is found, the margin decides between the scalings.
    score = float(0.1 * margins.mean() - log_ranks.mean())
    return score, Choice(standardize, ridges, min(map(matched_share, beaten)))


def _moves(places: list[int]) -> list[list[int]]:
    """One view's ridge a step up or down, or those of all."""
    steps = np.vstack([np.ones(len(places), int), np.eye(len(places), dtype=int)])
    moves = np.vstack([places + steps, places - steps])
    return moves[((moves >= 0) & (moves < len(RIDGES))).all(axis=1)].tolist()


def _coordinates(view: Matrix, standardize: bool, settings: Settings) -> tuple[np.ndarray, float]:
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


class _HeldOut:
    """Ridge CCA of each view with the next, fitted without the held-out rows."""

    def __init__(self, points: tuple[np.ndarray, ...], held_out: np.ndarray) -> None:
        self.values, self.held_out, kept = [], [], []
        for view in points:
            view = view - view[~held_out].mean(axis=0)
            train = view[~held_out]
            values, axes = principal_axes(train.T @ train / len(train))
            self.values.append(values)
            self.held_out.append(view[held_out] @ axes)
            kept.append(train @ axes)
        self.cross = [a.T @ b / len(a) for a, b in pairwise(kept)]

    def trial(self, view: int, ridges: tuple, n_atoms: int) -> np.ndarray:
        """Three rows, for the held-out queries of both views.

        They are the log of the partner's rank, the share of other items that come before it, and
        its cosine's margin over theirs, in deviations.
        """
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
        own = cosines.diagonal() - 1e-6
        ranks = np.concatenate(
            [(cosines >= own[:, None]).sum(axis=1), (cosines >= own).sum(axis=0)]
        )
        margins = np.tile(own - cosines.mean(), 2) / (cosines.std() + 1e-6)
        return np.array([np.log(ranks), (ranks - 1) / (len(own) - 1), margins])
