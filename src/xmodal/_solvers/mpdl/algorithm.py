"""Algorithm 1 of the paper. All that is here sees statistics only, never rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xmodal._solvers.mpdl.codes import CodeSums, update_codes
from xmodal._solvers.mpdl.dictionaries import update_dictionaries
from xmodal._solvers.mpdl.pacing import raise_threshold, score_pairs
from xmodal._solvers.mpdl.pairs import TrainingPairs
from xmodal._solvers.mpdl.settings import DEFAULT_ATOMS, MPDLSettings


@dataclass
class Progress:
    """What is known outside the partitions. `pacing` lasts until the selection is final."""

    dictionaries: list[np.ndarray]
    pacing: bool
    mu: float = 0.0
    converged: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)


def learn(pairs: TrainingPairs, now: Progress, after_round: Callable[[], Any]) -> None:
    """Run the rounds that are left.

    Eq. 14 is applied in the pass that updates the codes, which saves Dask a round trip.
    """
    settings, history = pairs.settings, now.history
    while not _finished(now, pairs):
        round_, settled = len(history), not now.pacing
        if now.pacing:
            scores = score_pairs(pairs, now.dictionaries, round_)  # eq. 13
            now.mu, now.pacing = raise_threshold(now.mu, scores, round_, settings)  # line 7
        sums = pairs.step(update_codes, now.dictionaries, now.mu, settings)  # eqs. 14 and 10
        now.dictionaries = update_dictionaries(pairs, now.dictionaries, sums, now.pacing)  # eq. 8
        history.append(objective(sums, now, settings))  # eq. 7
        now.converged = settled and _stalled(history, settings.tol)
        after_round()


def objective(sums: CodeSums, now: Progress, settings: MPDLSettings) -> dict[str, Any]:
    """Eq. 7 and its terms, as the next entry of the history."""
    views = zip(now.dictionaries, sums.grams, sums.products, strict=True)
    explained = sum(np.vdot(atoms, 2 * product - gram @ atoms) for atoms, gram, product in views)
    terms = {
        "reconstruction": max(sums.squares - float(explained), 0.0),
        "sparsity": settings.alpha * sums.l1,
        "graph": settings.beta * sums.graph,
        "coupling": settings.gamma * sums.coupling,
        "pacing": 0 - now.mu * sums.shares,
    }
    first = {"round": len(now.history) + 1, "objective": sum(terms.values())}
    return {**first, **terms, "mu": now.mu, "n_selected": sums.n_selected}


def starts_afresh(history: list[dict[str, Any]], n_rows: int, settings: MPDLSettings) -> bool:
    """Whether pairs were left out for disagreeing, with rounds and enough pairs to go on."""
    return (
        settings.pace == "agreement"
        and len(history) < settings.max_iter
        and (settings.n_components or DEFAULT_ATOMS) < history[-1]["n_selected"] < n_rows
    )


def _finished(now: Progress, pairs: TrainingPairs) -> bool:
    if now.converged or len(now.history) >= pairs.settings.max_iter:
        return True
    return not now.pacing and starts_afresh(now.history, pairs.n_rows, pairs.settings)


def _stalled(history: list[dict[str, Any]], tol: float) -> bool:
    if len(history) < 2 or not tol:
        return False
    gain = history[-2]["objective"] - history[-1]["objective"]
    return bool(gain <= tol * (history[-1]["objective"] - history[-1]["pacing"]))
