"""Choosing the scaling and the whitening ridges, by how well held-out pairs agree."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from xmodal._core.blocks import Sums
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.linalg import principal_axes, project
from xmodal._solvers.mpdl.features import normalized
from xmodal._solvers.mpdl.settings import Settings
from xmodal._solvers.mpdl.start import joined
from xmodal._solvers.summary import summarize

#: The ridges tried, in mean eigenvalues.
RIDGES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
#: What is used where there are too few rows to hold some out.
PLAIN_RIDGE = 0.3
LEAST_ROWS = 20
N_FOLDS = 5
#: Folds are tried until this many rows have been held out.
ENOUGH_ROWS = 1400
MAX_AXES = 384
#: With ``normalize="auto"``, views wider than this get rows of length 1 unless standardised.
WIDE = 1000


def scaled_views(views: Sequence[Rows], standardize: bool, settings: Settings) -> list[Rows]:
    """The views, with rows of length 1 where `normalize` asks for that."""
    chosen = [normalizes(view.shape[1], standardize, settings) for view in views]
    return [normalized(view) if unit else view for view, unit in zip(views, chosen, strict=True)]


def normalizes(width: int, standardize: bool, settings: Settings) -> bool:
    """Whether a view of that width has its rows scaled to length 1."""
    if settings.normalize == "auto":
        return width > WIDE and not standardize
    return bool(settings.normalize)


def choose(
    subjects: list[str], n_rows: int, settings: Settings, sample: Sums, work: Work
) -> tuple[bool, list]:
    """`standardize` and a ridge for each view, where `settings` leave them open."""
    views = [Rows(joined(parts), what) for parts, what in zip(sample, subjects, strict=True)]
    options = [True, False] if settings.standardize == "auto" else [settings.standardize]
    if len(views[0]) < LEAST_ROWS:
        given = [PLAIN_RIDGE] * len(views) if settings.ridge == "auto" else settings.ridge
        return options[0], list(given)
    found = [_search(scaled_views(views, s, settings), s, settings, work) for s in options]
    best = int(np.argmax([score for score, _ in found]))
    ridges = found[best][1]
    if settings.ridge == "auto":
        ridges = [ridge * len(views[0]) / n_rows for ridge in ridges]
    return options[best], ridges


def _search(
    views: list[Rows], standardize: bool, settings: Settings, work: Work
) -> tuple[float, list]:
    summary = summarize(views, None, work, cross=False, standardize=standardize)
    units = [view.total_variance / len(view.axes[0]) for view in summary.views]
    points = [
        project(rows[:], view.mean, view.lift(view.axes[1][:, :MAX_AXES] / np.sqrt(unit)))
        for rows, view, unit in zip(views, summary.views, units, strict=True)
    ]
    fold_of = np.random.default_rng(0).permutation(len(views[0])) % N_FOLDS
    count = min(N_FOLDS, -(-ENOUGH_ROWS * N_FOLDS // len(fold_of)))
    folds = work.map(lambda fold: _Fold(points, fold_of == fold), range(count))
    n_atoms = settings.n_components or 32

    @cache
    def link(i: int, first: float | None, second: float | None) -> float:
        return sum(work.map(lambda fold: fold.separation(i, first, second, n_atoms), folds))

    def score(ridges: list) -> float:
        return sum(link(i, *both) for i, both in enumerate(pairwise(ridges)))

    if settings.ridge != "auto":
        return score(settings.ridge), list(settings.ridge)
    places = [RIDGES.index(PLAIN_RIDGE)] * len(views)
    while True:
        moves = [places] + [
            [*places[:i], place + step, *places[i + 1 :]]
            for i, place in enumerate(places)
            for step in (1, -1)
            if 0 <= place + step < len(RIDGES)
        ]
        best = max(moves, key=lambda move: round(score([RIDGES[p] for p in move]), 6))
        if best is places:
            ridges = [RIDGES[place] for place in places]
            return score(ridges), ridges
        places = best


class _Fold:
    """Ridge CCA of each view with the next, fitted without the held-out rows."""

    def __init__(self, points: list[np.ndarray], held_out: np.ndarray) -> None:
        self.values, self.held_out, kept = [], [], []
        for view in points:
            view = view - view[~held_out].mean(axis=0, dtype=np.float64)
            train = view[~held_out]
            values, axes = principal_axes(train.T @ train / len(train), 1e-9)
            self.values.append(values)
            self.held_out.append(view[held_out] @ axes)
            kept.append(train @ axes)
        self.cross = [a.T @ b / len(a) for a, b in pairwise(kept)]

    def separation(self, i: int, first: float | None, second: float | None, n_atoms: int) -> float:
        """By how many deviations a held-out pair's cosine is above that of a shuffled one."""
        left, right = (
            np.ones(len(values)) if ridge is None else (values + ridge) ** -0.5
            for values, ridge in zip(self.values[i : i + 2], (first, second), strict=True)
        )
        cross = left[:, None] * self.cross[i] * right
        if not cross.size:
            return 0.0
        basis = cross[:, : n_atoms + 10]
        for _ in range(2):
            basis = np.linalg.qr(cross @ (cross.T @ basis))[0]
        u, weights, vt = np.linalg.svd(basis.T @ cross, full_matrices=False)
        weights = weights[:n_atoms] ** POWER
        a = _unit(self.held_out[i] @ (left[:, None] * (basis @ u[:, :n_atoms]) * weights))
        b = _unit(self.held_out[i + 1] @ (right[:, None] * vt[:n_atoms].T * weights))
        cosines = a @ b.T
        if MODE == 1:
            return -float(
                np.log((cosines >= cosines.diagonal()[:, None]).sum(1)).mean()
                + np.log((cosines >= cosines.diagonal()).sum(0)).mean()
            )
        if MODE == 2:
            return float(cosines.diagonal().mean() - cosines.mean())
        return float((cosines.diagonal().mean() - cosines.mean()) / (cosines.std() + 1e-12))


POWER = 1
MODE = 0


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
