"""A linear classifier for each view, whose logits are calibrated."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from xmodal._core.work import Work
from xmodal._solvers.posteriors import calibrate, probabilities
from xmodal._solvers.ridge_path import RidgePath, best_on_path

#: The share of a view's targets that the other views' posteriors make up, when it learns from them.
TAUGHT = 0.5


@dataclass(frozen=True)
class Classifier:
    """Logits are ``coordinates @ weights + intercepts``.

    `held_out` has the posteriors of the rows that it was calibrated on.
    """

    ridge: float
    weights: np.ndarray
    intercepts: np.ndarray
    held_out: np.ndarray


def classify(
    path: RidgePath,
    ridges: np.ndarray,
    scores: Iterable[np.ndarray],
    targets: np.ndarray,
    shares: np.ndarray,
    multilabel: bool,
    groups: np.ndarray | None = None,
) -> Classifier:
    """Take the ridge whose held-out `scores` follow the `targets` best, and calibrate on those."""
    best, _, chosen = best_on_path(scores, targets)
    worth = 1.0 if groups is None else len(np.unique(groups)) / len(groups)
    matrix, intercepts = calibrate(chosen, targets, shares, multilabel=multilabel, worth=worth)
    held_out = probabilities(chosen @ matrix + intercepts, multilabel=multilabel)
    return Classifier(ridges[best], path.weights(ridges[best]) @ matrix, intercepts, held_out)


def classify_views(
    paths: Sequence[RidgePath],
    grids: Sequence[np.ndarray],
    coordinates: Sequence[np.ndarray],
    targets: np.ndarray,
    multilabel: bool,
    work: Work,
    groups: np.ndarray | None = None,
) -> list[Classifier]:
    """Each view's classifier, calibrated by leaving out each of a sample of its training rows.

    Rows of one of the `groups` are left out together.

    If the sample is all the rows, a second round learns from the other views' posteriors as well
    as from the labels: they tell a typical member of a class from a doubtful one.
    """
    views, shares, n = range(len(paths)), paths[0].means, paths[0].count

    def from_labels(i: int) -> Classifier:
        scores = paths[i].left_out(coordinates[i], targets, grids[i], groups)
        return classify(paths[i], grids[i], scores, targets, shares, multilabel, groups)

    first = work.map(from_labels, views, "Calibrating")
    if len(targets) < n:
        return first

    def from_others(i: int) -> Classifier:
        others = np.mean([first[j].held_out for j in views if j != i], axis=0)
        soft = (1 - TAUGHT) * targets + TAUGHT * others
        path = RidgePath(paths[i].variances, coordinates[i].T @ soft / n, soft.mean(axis=0), n)
        ridges = grids[i][np.abs(np.log10(grids[i] / first[i].ridge)) < 1.1]
        scores = path.left_out(coordinates[i], soft, ridges, groups)
        return classify(path, ridges, scores, targets, shares, multilabel, groups)

    return work.map(from_others, views, "Calibrating")
