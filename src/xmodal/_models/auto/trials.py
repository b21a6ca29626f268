"""Candidates' held-out scores: when one displaces another, and the table of them all."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xmodal._models.auto.candidates import Candidate

#: Differences in score below this are rounding.
TIE = 1e-4


@dataclass(frozen=True)
class Trial:
    """A candidate, and the score of each pair, or group of pairs, while it was held out."""

    candidate: Candidate
    scores: np.ndarray

    @property
    def score(self) -> float:
        """The mean."""
        return float(self.scores.mean())

    def gain_over(self, other: "Trial") -> tuple[float, float]:
        """The mean difference on the same pairs, and its standard error."""
        gaps = self.scores - other.scores
        return float(gaps.mean()), float(gaps.std() / np.sqrt(len(gaps)))


def beats(new: Trial | None, old: Trial | None, caution: float = 0, margin: float = TIE) -> bool:
    """The new trial gains `margin` plus `caution` standard errors. Any beats none."""
    if new is None or old is None:
        return new is not None
    gain, error = new.gain_over(old)
    return gain > margin + caution * error


def surely_beats(new: Trial | None, untrained: Trial | None) -> bool:
    """The evidence that it takes to change aligned views. The fewer the pairs, the more."""
    if new is None or untrained is None:
        return False
    return beats(new, untrained, float(np.interp(len(new.scores), (50, 400), (2.5, 1.5))))


def leaderboard(
    trials: Mapping[Candidate, Trial | None], winner: Candidate
) -> list[dict[str, Any]]:
    """A row a trial, best first. A winner that was never scored has None for its figures."""
    reference = trials.get(winner)
    rows = [
        {
            **trial.candidate.describe(),
            "score": trial.score,
            "error": reference and trial.gain_over(reference)[1],
            "chosen": trial is reference,
        }
        for trial in sorted(filter(None, trials.values()), key=lambda t: -t.score)
    ]
    unscored = {**winner.describe(), "score": None, "error": None, "chosen": True}
    return rows if reference else [unscored, *rows]
