"""Ranking each view's maps on their own, at the cost of one decomposition a map."""

from dataclasses import dataclass, replace

import numpy as np

from xmodal._core.rows import dense
from xmodal._core.work import Work
from xmodal._models.auto.candidates import Features, feature_options
from xmodal._models.auto.sample import Sample
from xmodal._solvers.linalg import RANK_TOLERANCE, principal_axes
from xmodal._solvers.ridge_path import RIDGES, RidgePath, best_on_path

#: The most columns to predict.
N_TARGETS = 96
#: How often the bandwidth may be doubled or halved.
GAMMA_STEPS = 3
#: A map ranks above an earlier one only if its correlation is higher by this much.
TIE = 1e-3


@dataclass(frozen=True)
class Screened:
    """A map, how well it predicts left-out rows, and with which ridge."""

    features: Features
    correlation: float = -np.inf
    ridge: float = 3.0


def screen(sample: Sample, work: Work, share: float) -> list[list[Screened]]:
    """Each view's maps, best first, as far as a share of the time allows.

    A map is judged by its leave-one-out prediction of the labels or, without labels, of the other
    views. That is far less noisy than a retrieval score, and needs no search over combinations.
    """
    options = [feature_options(columns) for columns in sample.columns]
    found: list[list[Screened]] = [[] for _ in options]
    with sample.clock.share(share):
        targets = _targets(sample, [choices[0] for choices in options], work)

        def judge(job: tuple[int, Features]) -> tuple[int, Screened]:
            position, features = job
            return position, _judge(sample, position, features, targets[position])

        def run(jobs: list[tuple[int, Features]]) -> None:
            work.each(judge, jobs, lambda result: _insert(found[result[0]], result[1]))

        jobs = [(i, features) for i, choices in enumerate(options) for features in choices]
        run(sorted(jobs, key=lambda job: options[job[0]].index(job[1])))
        for _ in range(GAMMA_STEPS):
            run([(i, features) for i, maps in enumerate(found) for features in _bandwidths(maps)])
    return [maps or [Screened(first)] for maps, (first, *_) in zip(found, options, strict=True)]


def _insert(ranked: list[Screened], new: Screened) -> None:
    beaten = (i for i, old in enumerate(ranked) if new.correlation > old.correlation + TIE)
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


def _judge(sample: Sample, position: int, features: Features, targets: np.ndarray) -> Screened:
    mapped = sample.mapped(position, features)
    sample.clock.check()
    variances, coordinates = _principal(mapped)
    if not len(variances):
        return Screened(features)
    sample.clock.check()
    n = len(sample)
    path = RidgePath(variances, coordinates.T @ targets / n, targets.mean(axis=0), n)
    scores = path.left_out(coordinates, targets, RIDGES * variances.sum() / n)
    best, correlation, _ = best_on_path(scores, targets)
    return Screened(features, correlation, float(RIDGES[best]))


def _targets(sample: Sample, defaults: list[Features], work: Work) -> list[np.ndarray]:
    """What each view is to predict."""
    labels = sample.labels
    if labels is not None and labels_recur(sample):
        matrix = labels.matrix().astype(np.float64)
        if matrix.shape[1] > N_TARGETS:
            matrix = matrix @ sample.random.standard_normal((matrix.shape[1], N_TARGETS))
        return [dense(matrix)] * len(defaults)

    def leading(position: int) -> np.ndarray:
        coordinates = _principal(sample.mapped(position, defaults[position]))[1]
        coordinates = coordinates[:, : max(N_TARGETS // len(defaults), 8)]
        return coordinates / (np.linalg.norm(coordinates) or 1)

    parts = work.map(leading, range(len(defaults)))
    return [np.hstack(parts[:i] + parts[i + 1 :]) for i in range(len(parts))]


def labels_recur(sample: Sample) -> bool:
    """The sample has labels that can be learned, unlike ids that name one pair each."""
    if sample.labels is None:
        return False
    rows_by_label = sample.labels.sets.T @ sample.labels.counts
    return bool(rows_by_label[rows_by_label > 2].sum() > rows_by_label.sum() / 2)
