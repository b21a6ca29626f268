"""Candidates' held-out scores, which of them leads, and the time that is left to try more."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np

from xmodal._models.pipeline import ViewPipeline
from xmodal._models.selection.candidates import Candidate, Recipe
from xmodal._validation.gains import beats, standard_error
from xmodal._validation.thresholds import CLEAR, TIE

#: What a blend must gain to be worth its extra width.
BLEND_GAIN = 0.001
#: In seconds.
SHORT_LIMIT = 10


class Clock:
    """The time limit. Work that asks for time and is refused is left undone."""

    def __init__(self, limit: float | None) -> None:
        self.start, self.limit = monotonic(), math.inf if limit is None else limit
        #: The share of the limit that may be used for now.
        self.share = 1.0
        self.ran_out = False

    @property
    def elapsed(self) -> float:
        """Seconds since the start."""
        return monotonic() - self.start

    @property
    def hurried(self) -> bool:
        """A short limit has run out, so the whole fit should stay quick."""
        return self.ran_out and self.limit < SHORT_LIMIT

    def allows(self, seconds: float = 0.0) -> bool:
        """There is time for a step, or for work of so many seconds."""
        allowed = self.elapsed + seconds < self.share * self.limit
        self.ran_out |= not allowed
        return allowed

    @contextmanager
    def until(self, share: float) -> Iterator[None]:
        """A stage that leaves time for later ones."""
        before, self.share = self.share, self.share * share
        try:
            yield
        finally:
            self.share = before

    def credit(self, seconds: float) -> None:
        """So many of the seconds that have passed do not count against the limit."""
        self.start += seconds


@dataclass
class Contest:
    """Candidates, all scored on the same held-out groups.

    `measure` gives None for a candidate that there is no time for, or that has nothing to learn.
    """

    criterion: str
    measure: Callable[[Candidate], np.ndarray | None]
    results: dict[Candidate, np.ndarray] = field(default_factory=dict)
    leader: Candidate | None = None

    def scores(self, candidate: Candidate) -> np.ndarray | None:
        """One score a held-out group."""
        if candidate not in self.results and (found := self.measure(candidate)) is not None:
            self.results[candidate] = found
        return self.results.get(candidate)

    def mean(self, candidate: Candidate) -> float:
        """The mean score, which is −∞ if there is none."""
        scores = self.scores(candidate)
        return -math.inf if scores is None else float(scores.mean())

    def beats(
        self, new: Candidate, old: Candidate | None, errors: float = CLEAR, least: float = TIE
    ) -> bool:
        """It gains `least` plus so many standard errors. One that has a score beats none."""
        rival = None if old is None else self.scores(old)
        scores = self.scores(new)
        return scores is not None and (rival is None or beats(scores, rival, errors, least))

    def offer(self, candidate: Candidate, errors: float = CLEAR, least: float = TIE) -> bool:
        """The candidate takes the lead if it `beats` the leader."""
        if leads := self.beats(candidate, self.leader, errors, least):
            self.leader = candidate
        return leads

    def leaderboard(self, winner: Candidate) -> list[dict[str, Any]]:
        """A row a candidate, best first. A winner that was never scored has None for figures."""
        reference = self.results.get(winner)
        rows = [
            {
                **candidate.describe(),
                "score": float(scores.mean()),
                "error": None if reference is None else standard_error(scores, reference),
                "chosen": candidate == winner,
            }
            for candidate, scores in sorted(self.results.items(), key=lambda row: -row[1].mean())
        ]
        unscored = {**winner.describe(), "score": None, "error": None, "chosen": True}
        return [unscored, *rows] if reference is None else rows


@dataclass(frozen=True)
class Outcome:
    """The winner, the contest that decided, and the recipes that are fitted on all the rows."""

    winner: Candidate
    contest: Contest
    fitted: dict[Recipe, ViewPipeline] = field(default_factory=dict)
