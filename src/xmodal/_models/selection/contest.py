"""Candidates' held-out scores, which of them leads, and the time that is left to try more."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np

from xmodal._models.pipeline import ViewPipeline
from xmodal._models.selection.candidates import Candidate, Recipe
from xmodal._validation.gains import beats, standard_error, surely_beats
from xmodal._validation.thresholds import CLEAR, TIE

#: What a blend must gain to be worth its extra width.
BLEND_GAIN = 0.001


class Clock:
    """The time limit. Work that asks for time and is refused is left undone."""

    def __init__(self, limit: float | None) -> None:
        self.start, self.limit = monotonic(), math.inf if limit is None else limit
        #: The share of the limit that may be used for now.
        self.share = 1.0
        self.ran_out = False
        #: The seconds for which the clock was stopped.
        self.stood = 0.0

    @property
    def elapsed(self) -> float:
        """The seconds that count against the limit."""
        return monotonic() - self.start - self.stood

    def allows(self, seconds: float = 0.0) -> bool:
        """Whether there is time for a step, or for work of this many seconds."""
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

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Work that is done whatever the time, and does not count against the limit."""
        start, share, self.share = monotonic(), self.share, math.inf
        try:
            yield
        finally:
            self.stood, self.share = self.stood + monotonic() - start, share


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
        """Whether it gains `least` plus this many standard errors. Any score beats no score."""
        rival = None if old is None else self.scores(old)
        scores = self.scores(new)
        return scores is not None and (rival is None or beats(scores, rival, errors, least))

    def offer(self, candidate: Candidate, errors: float = CLEAR, least: float = TIE) -> bool:
        """Score the candidate, and give it the lead if it `beats` the leader."""
        if leads := self.beats(candidate, self.leader, errors, least):
            self.leader = candidate
        return leads

    def sure_winner(
        self,
        start: Candidate,
        candidates: Iterable[Candidate],
        allowed: Callable[[Candidate], bool] = bool,
    ) -> Candidate:
        """The best allowed candidate that surely beats one that works already, or else that one."""
        winner, baseline = start, self.scores(start)
        for candidate in candidates:
            scores = self.scores(candidate)
            sure = scores is not None and baseline is not None and surely_beats(scores, baseline)
            if sure and self.beats(candidate, winner, 0) and allowed(candidate):
                winner = candidate
        return winner

    def leaderboard(self, winner: Candidate) -> list[dict[str, Any]]:
        """A row per candidate, best first. A winner that was never scored has None for figures."""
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
