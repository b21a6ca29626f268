"""Codes for new rows, predicted from one view alone."""

from collections.abc import Sequence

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

    def solve(products: np.ndarray) -> np.ndarray:
        scatter, targets = np.split(products, [products.shape[1]])
        return np.linalg.solve(scatter, targets.T).T

    return pairs.work.map(solve, pairs.ask(_normal_equations))


def _normal_equations(state: Partition, work: Work) -> Sums:
    """For each view, ZᵀVZ and its ridge above TᵀVZ, where T is the mean of the others' codes."""

    def products(view: int) -> np.ndarray:
        features, targets = state.features[view], np.delete(state.codes, view, axis=0).mean(axis=0)
        ridge = np.diag(int(state.selected.sum()) * features.space.penalty)
        against = features.against(targets, state.selected, work)
        return np.vstack([features.scatter(state.selected, work) + ridge, against])

    return Sums(products(view) for view in range(len(state.features)))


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
