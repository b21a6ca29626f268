"""What a round asks of each partition: dictionaries or a threshold go in, statistics come out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xmodal._core.blocks import Sums
from xmodal._core.work import SERIAL, Work
from xmodal._kernels import fista, pacing
from xmodal._solvers.lasso import solve_lasso
from xmodal._solvers.mpdl.codes import Atoms, code_blocks, fit_each_pair, solve_codes
from xmodal._solvers.mpdl.features import add_up
from xmodal._solvers.mpdl.pace import Sketch
from xmodal._solvers.mpdl.partition import Partition
from xmodal._solvers.mpdl.settings import Settings

#: What `learn` totals, in order. The first three are terms of eq. 7 without their weights.
TOTALS = ("l1", "graph", "coupling", "squares", "shares", "selected")


def judge(
    state: Partition,
    dictionaries: list[np.ndarray],
    encoders: list[np.ndarray] | None,
    settings: Settings,
    points: int,
    work: Work,
) -> tuple[Partition, Sketch]:
    """Score every pair, by codes that are fitted to it or else predicted by `encoders`.

    Reports a sketch of the scores, of at most `points` values.
    """
    correlations = state.project(dictionaries, work)
    atoms = Atoms.of(dictionaries, state.codes.dtype)
    gamma = settings.gamma if settings.pace == "loss" else 0.0
    if encoders is None:
        start = state.codes if state.trial is None else state.trial
        trial = fit_each_pair(
            start, correlations, atoms, settings.alpha, gamma, settings.stopping, work
        )
    else:
        trial = state.project(encoders, work)
    if settings.pace == "loss":
        scores = state.sizes * state.losses(trial, correlations, atoms, gamma, work)
    else:
        scores = state.sizes * (1 - agreements(trial, work))
    state = replace(state, trial=trial, scores=scores, correlations=correlations)
    return state, Sketch.of(scores, points)


def agreements(codes: np.ndarray, work: Work = SERIAL) -> np.ndarray:
    """The mean cosine between the views' codes of each row."""
    codes, out = np.ascontiguousarray(codes), np.empty(codes.shape[1])
    work.map(lambda rows: pacing.agreements(codes, rows.start, rows.stop, out), code_blocks(codes))
    return out


def learn(
    state: Partition, dictionaries: list[np.ndarray], mu: float, settings: Settings, work: Work
) -> tuple[Partition, Sums]:
    """Select by eq. 14 if the pairs were just judged, then update the codes.

    Reports `TOTALS`, and then SᵀVS and SᵀVZ for each view.
    """
    codes, selected, blocks = state.codes.copy(), state.selected.copy(), code_blocks(state.codes)
    correlations, trial = state.correlations, state.trial
    if correlations is None or trial is None or state.scores is None:
        correlations, trial = state.project(dictionaries, work), None
        selected |= settings.pace is None
    else:
        judged = (state.scores, mu, trial, codes, selected)
        work.map(lambda rows: pacing.admit(*judged, rows.start, rows.stop), blocks)
    atoms, graph = Atoms.of(dictionaries, codes.dtype), state.graph
    if settings.beta or settings.gamma:
        given = (correlations, atoms, selected, graph, settings.penalties, settings.stopping)
        solve_codes(codes, *given, work)
    else:  # Nothing ties the rows together, and each is a plain lasso.
        for own, gram, targets in zip(codes, atoms.grams, correlations, strict=True):
            own[:] = solve_lasso(gram, targets, settings.alpha, work, start=own) * selected[:, None]
    state = replace(
        state, codes=codes, selected=selected, trial=trial, scores=None, correlations=None
    )
    terms = add_up(
        lambda r: fista.penalty_terms(codes, selected, graph, r.start, r.stop), blocks, work
    )
    totals = [*terms, state.squares() @ selected, (1 / state.sizes) @ selected, selected.sum()]
    products = [a for view in range(len(codes)) for a in _products(state, view, work)]
    return state, Sums([np.array(totals), *products])


def _products(state: Partition, view: int, work: Work) -> tuple[np.ndarray, np.ndarray]:
    def chosen(rows: slice) -> np.ndarray:
        return state.chosen(state.codes[view, rows], rows)

    gram = add_up(lambda rows: (part := chosen(rows)).T @ part, code_blocks(state.codes), work)
    return gram, state.features[view].against(chosen, work)


@dataclass(frozen=True)
class Proposal:
    """New atoms for each view, with the losses they would ease. ``a + b`` keeps `count`."""

    count: int
    losses: np.ndarray
    atoms: list[np.ndarray]

    def __add__(self, other: "Proposal") -> "Proposal":
        losses = np.concatenate([self.losses, other.losses])
        kept = np.argsort(-losses, kind="stable")[: self.count]
        atoms = [np.vstack(both)[kept] for both in zip(self.atoms, other.atoms, strict=True)]
        return Proposal(self.count, losses[kept], atoms)


def propose(state: Partition, dictionaries: list[np.ndarray], count: int, work: Work) -> Proposal:
    """The directions, in every view, of the largest residuals among the selected pairs."""
    atoms = Atoms.of(dictionaries, state.codes.dtype)
    losses = state.losses(state.codes, state.project(dictionaries, work), atoms, 0.0, work)
    rows = np.flatnonzero(state.selected)
    rows = np.sort(rows[np.argsort(-losses[rows], kind="stable")[:count]])
    directions = []
    for features, codes, dictionary in zip(state.features, state.codes, dictionaries, strict=True):
        residuals = features[rows] - codes[rows] @ dictionary
        lengths = np.linalg.norm(residuals, axis=1, keepdims=True)
        directions.append(residuals / np.where(lengths > 0, lengths, 1))
    return Proposal(count, losses[rows], directions)


def regression_products(state: Partition, work: Work) -> Sums:
    """For each view, ZᵀVZ above TᵀVZ, where T is the mean of the other views' codes."""

    def products(view: int) -> np.ndarray:
        def targets(rows: slice) -> np.ndarray:
            return state.chosen(np.delete(state.codes[:, rows], view, axis=0).mean(axis=0), rows)

        features = state.features[view]
        return np.vstack([features.scatter(state.selected, work), features.against(targets, work)])

    return Sums(products(view) for view in range(len(state.features)))


def outcome(
    state: Partition, dictionaries: list[np.ndarray], settings: Settings, work: Work
) -> Sums:
    """The selection, in a list so that partitions join, and its all-zero codes in each view."""
    if settings.encoder == "lasso":
        zero = np.abs(state.project(dictionaries, work)).max(axis=2) <= settings.alpha / 2
    else:
        zero = ~state.codes.any(axis=2)
    selected = state.selected.astype(bool)
    report: list[Any] = [[selected], zero[:, selected].sum(axis=1)]
    return Sums(report)
