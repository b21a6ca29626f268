"""Ranking each view's maps on their own, at the cost of one decomposition per map.

A map is judged by its leave-one-out prediction of the labels, or of the other views. That is far
less noisy than a retrieval score, and needs no search over combinations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xmodal._core.groups import complete
from xmodal._core.rows import dense
from xmodal._models.selection.candidates import LINEAR, Features, feature_options
from xmodal._models.selection.sample import Sample
from xmodal._solvers.linalg import RANK_TOLERANCE, principal_axes
from xmodal._solvers.ridge_path import RIDGES, RidgePath, best_on_path
from xmodal._validation.thresholds import MIN_GROUPS

#: The maximum number of columns to predict.
N_TARGETS = 96
#: How often the bandwidth may be doubled or halved.
GAMMA_STEPS = 3
#: A map ranks above an earlier one only if its correlation is higher by this much.
LEAST_GAIN = 1e-3
#: A runner-up must predict at least this share as well as the best.
CLOSE = 0.9
#: The share of the time that screening may take.
TIME_SHARE = 0.6


@dataclass(frozen=True)
class Screened:
    """A map, how well it predicts left-out rows, and with which ridge."""

    features: Features
    correlation: float = -np.inf
    ridge: float = 3.0


def screen_by_labels(sample: Sample) -> list[list[Screened]]:
    """Each view's maps, best first."""
    assert sample.labels is not None
    matrix = sample.labels.matrix().astype(np.float64)
    if matrix.shape[1] > N_TARGETS:
        random = np.random.default_rng(sample.data.seed)
        matrix = matrix @ random.standard_normal((matrix.shape[1], N_TARGETS))
    rows = [np.flatnonzero(view.mask & (sample.labels.index >= 0)) for view in sample.views]
    return _screen(sample, rows, [dense(matrix)[each] for each in rows])


def screen_by_pairs(sample: Sample) -> list[list[Screened]]:
    """Each view's maps, best first, by how they predict the other views' main directions."""
    rows, n_views = np.flatnonzero(complete(sample.views)), len(sample.views)
    if len(rows) < MIN_GROUPS:
        return [[Screened(LINEAR)]] * n_views

    def leading(position: int) -> np.ndarray:
        mapped = sample.mapped(position, feature_options(sample.data.columns[position])[0])
        coordinates = _principal(mapped[rows])[1][:, : max(N_TARGETS // n_views, 8)]
        return coordinates / (np.linalg.norm(coordinates) or 1)

    parts = sample.work.map(leading, range(n_views))
    targets = [np.hstack(parts[:i] + parts[i + 1 :]) for i in range(n_views)]
    return _screen(sample, [rows] * n_views, targets)


def nth_best(ranked: list[list[Screened]], n: int) -> list[Screened]:
    """Each view's n-th best kind of map, from 0, at its best bandwidth. Or else its best."""
    chosen = []
    for entries in ranked:
        kinds: dict[Features, Screened] = {}
        for entry in entries:
            kinds.setdefault(replace(entry.features, gamma=1.0), entry)
        close = [e for e in kinds.values() if e.correlation >= CLOSE * entries[0].correlation]
        chosen.append(close[n] if n < len(close) else entries[0])
    return chosen


def _screen(
    sample: Sample, rows: Sequence[np.ndarray], targets: Sequence[np.ndarray]
) -> list[list[Screened]]:
    options = [
        feature_options(columns) if len(each) >= MIN_GROUPS else []
        for columns, each in zip(sample.data.columns, rows, strict=True)
    ]
    found: list[list[Screened]] = [[] for _ in options]

    def judge(job: tuple[int, Features]) -> Screened | None:
        position, features = job
        if not sample.clock.allows():
            return None
        return _judged(features, sample.mapped(*job)[rows[position]], targets[position])

    def run(jobs: list[tuple[int, Features]]) -> None:
        for (position, _), new in zip(jobs, sample.work.map(judge, jobs), strict=True):
            if new:
                _insert(found[position], new)
                sample.step()

    with sample.clock.until(TIME_SHARE):
        jobs = [(i, features) for i, choices in enumerate(options) for features in choices]
        run(sorted(jobs, key=lambda job: options[job[0]].index(job[1])))
        for _ in range(GAMMA_STEPS):
            run([(i, features) for i, maps in enumerate(found) for features in _bandwidths(maps)])
    likeliest = [Screened(choices[0] if choices else LINEAR) for choices in options]
    return [maps or [default] for maps, default in zip(found, likeliest, strict=True)]


def _insert(ranked: list[Screened], new: Screened) -> None:
    beaten = (i for i, old in enumerate(ranked) if new.correlation > old.correlation + LEAST_GAIN)
    ranked.insert(next(beaten, len(ranked)), new)


def _bandwidths(ranked: list[Screened]) -> list[Features]:
    """The untried neighbours of the best kernel."""
    tried = [entry.features for entry in ranked]
    best = next((features for features in tried if features.kernel != "linear"), None)
    if best is None:
        return []
    neighbours = (replace(best, gamma=best.gamma * factor) for factor in (2, 0.5))
    return [features for features in neighbours if features not in tried]


def _principal(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centred = features - features.mean(axis=0, dtype=np.float64)
    variances, axes = principal_axes(centred.T @ centred / len(centred), RANK_TOLERANCE)
    return variances, centred @ axes


def _judged(features: Features, mapped: np.ndarray, targets: np.ndarray) -> Screened:
    variances, coordinates = _principal(mapped)
    if not len(variances):
        return Screened(features)
    n = len(mapped)
    path = RidgePath(variances, coordinates.T @ targets / n, targets.mean(axis=0), n)
    scores = path.left_out(coordinates, targets, RIDGES * variances.sum() / n)
    best, correlation, _ = best_on_path(scores, targets)
    return Screened(features, correlation, float(RIDGES[best]))
