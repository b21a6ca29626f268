"""Codes for new rows, predicted from one view alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xmodal._core.blocks import Sums
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.alignment import are_aligned
from xmodal._solvers.mpdl.pairs import Partition, TrainingPairs
from xmodal._solvers.mpdl.settings import MPDLSettings
from xmodal._solvers.summary import Summary

#: ``tie="auto"`` for aligned views whose rows span none of the features.
MAX_TIE = 0.2


def regression_encoders(pairs: TrainingPairs) -> list[np.ndarray]:
    """For each view, the atoms × coordinates matrix that predicts the other views' mean code."""
    n_selected, *sums = pairs.ask(_normal_equations)

    def solve(view: int) -> np.ndarray:
        coordinates, (scatter, targets) = pairs.coordinates[view], sums[view]
        ridge = np.diag(n_selected * coordinates.space.penalty)
        return np.linalg.solve(coordinates.whitened_scatter(scatter) + ridge, targets.T).T

    return pairs.work.map(solve, range(len(sums)))


def _normal_equations(state: Partition, work: Work) -> Sums:
    """The selected pairs, and each view's terms of ZᵀVZ and TᵀVZ. T is the others' mean code."""
    sums: list[Any] = [int(state.selected.sum())]
    for view, features in enumerate(state.features):
        targets = np.delete(state.codes, view, axis=0).mean(axis=0)
        against = features.against(targets, state.selected, work)
        sums.append(Sums([features.scatter(state.selected, work), against]))
    return Sums(sums)


def choose_tie(views: Sequence[Rows], settings: MPDLSettings) -> float:
    """For "auto": in proportion to the features that the items of aligned views don't span."""
    if settings.encoder == "lasso":
        return 0.0
    if settings.tie != "auto":
        return float(settings.tie)
    unseen = 1 - min(len(view.distinct()[0]) for view in views) / views[0].shape[1]
    return MAX_TIE * unseen if unseen > 0 and are_aligned(views) else 0.0


def tied(weights: list[np.ndarray], summary: Summary, tie: float) -> list[np.ndarray]:
    """Each view's weights, moved by the share `tie` to the mean of the other views'.

    An encoder learned from few rows is blind outside their span. If the features mean the same in
    every view, the rows of the others show it more.
    """
    if not tie:
        return weights
    units = [view.scales[:, None] / np.sqrt(view.total_variance) for view in summary.views]
    plain = [w / np.where(unit > 0, unit, 1) for w, unit in zip(weights, units, strict=True)]
    others = [(sum(plain) - own) / (len(plain) - 1) for own in plain]
    return [
        u * ((1 - tie) * own + tie * rest)
        for u, own, rest in zip(units, plain, others, strict=True)
    ]
