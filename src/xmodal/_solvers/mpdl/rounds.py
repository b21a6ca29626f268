"""One round of Algorithm 1. All that is here sees statistics only, never rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xmodal._core.work import Work
from xmodal._solvers.dictionary import update_dictionary
from xmodal._solvers.mpdl import steps
from xmodal._solvers.mpdl.pace import threshold
from xmodal._solvers.mpdl.runner import Runner
from xmodal._solvers.mpdl.settings import Settings
from xmodal._solvers.mpdl.space import Space

#: The scores that each of several partitions reports for setting μ.
SKETCH_POINTS = 1024


@dataclass
class Progress:
    """What is known outside the partitions. `pacing` lasts until the selection is final."""

    dictionaries: list[np.ndarray]
    pacing: bool
    mu: float = 0.0
    converged: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Trainer:
    """The prepared partitions of `n_rows` pairs, and the rounds that are run on them."""

    runner: Runner
    spaces: list[Space]
    n_rows: int
    settings: Settings
    work: Work

    def advance(self, progress: Progress) -> None:
        """Select pairs (eq. 14), then update the codes (eq. 10) and the dictionaries (eq. 8)."""
        settings, history, was_pacing = self.settings, progress.history, progress.pacing
        if was_pacing:
            self._select(progress)
        report = self.runner.step(steps.learn, progress.dictionaries, progress.mu, settings)
        totals = dict(zip(steps.TOTALS, report[0].tolist(), strict=True))
        waiting = self.n_rows / totals["selected"] - 1 if progress.pacing else 0
        progress.dictionaries, explained = self._update_atoms(
            progress.dictionaries, report[1::2], report[2::2], settings.inertia * waiting
        )
        terms = {
            "reconstruction": max(totals["squares"] - explained, 0.0),
            "sparsity": settings.alpha * totals["l1"],
            "graph": settings.beta * totals["graph"],
            "coupling": settings.gamma * totals["coupling"],
            "pacing": 0 - progress.mu * totals["shares"],
        }
        objective = sum(terms.values())
        if history and not was_pacing and settings.tol:
            gain = history[-1]["objective"] - objective
            progress.converged = gain <= settings.tol * (objective - terms["pacing"])
        last = {"mu": progress.mu, "n_selected": int(totals["selected"])}
        history.append({"round": len(history) + 1, "objective": objective, **terms, **last})

    def regression(self, progress: Progress) -> list[np.ndarray]:
        """For each view, the atoms × coordinates matrix that predicts the other views' codes."""
        products = self.runner.ask(steps.regression_products)

        def solve(view: int) -> np.ndarray:
            penalty = progress.history[-1]["n_selected"] * self.spaces[view].penalty
            scatter, targets = np.split(products[view], [len(penalty)])
            return np.linalg.solve(scatter + np.diag(penalty), targets.T).T

        return self.work.map(solve, range(len(products)))

    def _select(self, progress: Progress) -> None:
        settings, round_ = self.settings, len(progress.history)
        encoders = self.regression(progress) if round_ and settings.pace == "agreement" else None
        points = SKETCH_POINTS if self.runner.n_partitions > 1 else self.n_rows
        scores = self.runner.step(steps.judge, progress.dictionaries, encoders, settings, points)
        progress.mu, final = threshold(round_, progress.mu, scores, settings)
        progress.pacing = not final

    def _update_atoms(
        self,
        old: list[np.ndarray],
        grams: list[np.ndarray],
        products: list[np.ndarray],
        pull: float,
    ) -> tuple[list[np.ndarray], float]:
        """The new dictionaries, and ‖ZV‖² less their reconstruction error.

        Each atom is drawn to where it was, `pull` times as strongly as its codes weigh. That is a
        proximal step, so the error still cannot rise.
        """
        dictionaries, unused, explained = [], [], 0.0
        for atoms, gram, product in zip(old, grams, products, strict=True):
            weights = pull * np.diag(gram)
            atoms, idle = update_dictionary(
                atoms, gram + np.diag(weights), product + weights[:, None] * atoms
            )
            explained += float(np.vdot(atoms, 2 * product - gram @ atoms))
            dictionaries.append(atoms)
            unused.append(idle)
        if len(places := np.flatnonzero(np.any(unused, axis=0))):
            proposal = self.runner.ask(steps.propose, dictionaries, len(places))
            places = places[: len(proposal.losses)]
            for atoms, idle, new in zip(dictionaries, unused, proposal.atoms, strict=True):
                atoms[places[idle[places]]] = new[idle[places]]
        return dictionaries, explained
