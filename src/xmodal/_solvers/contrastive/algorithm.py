"""The whole fit: choose on held-out items, then learn from all the pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xmodal._core.work import Work
from xmodal._solvers.contrastive.learner import RESTARTS, Learner
from xmodal._solvers.contrastive.settings import Choice, Settings
from xmodal._solvers.contrastive.towers import Tower
from xmodal._solvers.contrastive.validation import Fold, fold_of_new_labels, make_folds
from xmodal._solvers.held_out import margin
from xmodal._solvers.hubs import Hubs
from xmodal._solvers.mpdl.pacing import matched_share
from xmodal._solvers.pairs import Pairs

#: The factor between neighbouring ridges, and the most steps that their search takes.
RIDGE_STEP, RIDGE_STEPS = 3.0, 5
BLENDS = (0.0, 0.05, 0.15, 0.35, 0.6, 0.85, 1.0)
#: Passes are judged at no less than this blend, under which they would hardly show.
JUDGED_BLEND = 0.6
STRENGTHS, USUAL_STRENGTH = (0.0, 0.35, 0.7, 1.0), 0.7
#: Fewer wrong pairs than this share are not worth looking for.
FEW_WRONG = 0.02
#: The fit is repeated on all the pairs if more than this share was held out.
REFIT_SHARE = 0.03


@dataclass(frozen=True)
class Fitted:
    """What a fit learned. It has no towers if the rows are best left as they are."""

    choice: Choice
    towers: list[Tower]
    hubs: Hubs | None
    selected: np.ndarray
    history: list[dict[str, Any]]
    folds: list[Fold]


def fit(pairs: Pairs, settings: Settings, aligned: bool, work: Work) -> Fitted:
    """Aligned views start from the identity, and leave it only on held-out evidence."""
    choice = Choice(keep=settings.keep or 1.0, blend=float(not aligned), hubs=settings.hubs or 0.0)
    history: list[dict[str, Any]] = []
    if folds := make_folds(pairs, settings, work):
        search = Search(folds, settings, aligned)
        choice = search.blend(search.ridge(choice))
        for _ in range(RESTARTS):
            choice = search.share_to_keep(choice)
            if choice.keep == 1:
                break
            for fold in folds:
                fold.learner.restart(choice)
            choice = search.blend(search.ridge(choice))
        choice, history = search.passes(choice, work)
        choice = search.blend(choice)
        if aligned and choice.blend and (unseen := fold_of_new_labels(pairs, settings, work)):
            choice = _harmless(unseen, choice)
        choice = search.hubs(choice)
        choice = choice if choice.blend else replace(choice, passes=0)
        for entry in history:
            entry["n_selected"] = round(entry["n_selected"] * len(pairs))
    for fold in folds:
        fold.learner.rest()
    learner = Learner(pairs, settings, work)
    if choice.passes and len(folds[0].learner.pairs) > (1 - REFIT_SHARE) * len(pairs):
        learner.towers = folds[0].learner.towers
        learner.select(choice)
    else:
        _repeat(learner, choice)
    hubs = learner.hubs(choice.blend, settings.bank_size) if choice.hubs else None
    return Fitted(choice, learner.towers, hubs, learner.selected, history, folds)


def _repeat(learner: Learner, choice: Choice) -> None:
    if not choice.blend:
        learner.select(choice)
        return
    learner.start(choice.ridge)
    for _ in range(RESTARTS if choice.keep < 1 else 0):
        learner.restart(choice)
    with learner.work.bar("Fitting on all pairs", choice.passes) as advance:
        for _ in range(choice.passes):
            learner.train(choice)
            advance()


def _harmless(fold: Fold, choice: Choice) -> Choice:
    """Lower the blend until labels that training never saw are found as well as before."""
    _repeat(fold.learner, choice)
    before = fold.scores(0.0, [0.0])[0]
    blends = (blend for blend in reversed(BLENDS) if blend <= choice.blend)
    return replace(
        choice, blend=next(b for b in blends if margin(before, fold.scores(b, [0.0])[0], 0.5) <= 0)
    )


class Search:
    """Each method settles one part of a `Choice`, and leaves the folds' learners at it."""

    def __init__(self, folds: Sequence[Fold], settings: Settings, aligned: bool) -> None:
        self.folds, self.settings, self.aligned = folds, settings, aligned
        n_groups = sum(len(fold.first) for fold in folds)
        #: The standard errors by which a change to aligned views must gain.
        self.caution = float(np.interp(n_groups, (50, 400), (2.5, 1.5)))

    def scores(self, blend: float, strengths: Sequence[float] = (0.0,)) -> np.ndarray:
        """A row for each strength of the hub correction, and a column for each held-out group."""
        return np.hstack([fold.scores(blend, strengths) for fold in self.folds])

    def ridge(self, choice: Choice) -> Choice:
        """Climb from the present ridge, up or else down, while that clearly helps."""

        def at(ridge: float) -> np.ndarray:
            for fold in self.folds:
                fold.learner.start(ridge)
            return self.scores(1.0)[0]

        ridge, best = choice.ridge, at(choice.ridge)
        for step in (RIDGE_STEP, 1 / RIDGE_STEP) if self.settings.init != "random" else ():
            for _ in range(RIDGE_STEPS):
                if margin(scores := at(ridge * step), best, 0.5) <= 0:
                    break
                ridge, best = ridge * step, scores
            if ridge != choice.ridge:
                break
        for fold in self.folds:
            fold.learner.start(ridge)
        return replace(choice, ridge=ridge)

    def blend(self, choice: Choice) -> Choice:
        """The least weight for what was learned that is within a standard error of the best.

        New items are less like the training ones than held-out items are, and need more of the
        rows as they were.
        """
        if not self.aligned:
            return choice
        scores = np.vstack([self.scores(blend) for blend in BLENDS])
        sure = _surely_better(scores, 0, self.caution)
        best = max(sure, key=lambda i: scores[i].mean(), default=0)
        near = (i for i in sure if margin(scores[best], scores[i], 1.0) <= 0)
        return replace(choice, blend=BLENDS[next(near, 0)])

    def share_to_keep(self, choice: Choice) -> Choice:
        """Estimate the share of the pairs that are matched."""
        if self.settings.keep is not None:
            return choice
        share = matched_share(np.concatenate([fold.beaten(choice.blend) for fold in self.folds]))
        return replace(choice, keep=share if share < 1 - FEW_WRONG else 1.0)

    def passes(self, choice: Choice, work: Work) -> tuple[Choice, list[dict[str, Any]]]:
        """Train until held-out items stop gaining, and go back to the best pass or the start."""
        settings, learners = self.settings, [fold.learner for fold in self.folds]
        if not settings.max_iter:
            return choice, []
        # The first passes make more hubs, and look like a loss unless those are corrected.
        usual = USUAL_STRENGTH * bool(choice.blend)
        blend = max(choice.blend, JUDGED_BLEND) if choice.blend else BLENDS[1]
        judged = blend, [usual if settings.hubs is None else settings.hubs]
        best, towers = self.scores(*judged)[0], [learner.towers for learner in learners]
        history: list[dict[str, Any]] = []

        def record(losses: Any, scores: np.ndarray) -> None:
            figures = {"loss": float(np.mean(losses)), "validation": float(scores.mean())}
            history.append({"round": len(history), **figures, "n_selected": choice.keep})

        with work.bar("Training", settings.max_iter) as advance:
            for number in range(1, settings.max_iter + 1):
                losses = [learner.train(choice) for learner in learners]
                if not history:
                    record([each[0] for each in losses], best)
                record(np.concatenate(losses), scores := self.scores(*judged)[0])
                advance()
                if margin(scores, best, 0.0 if choice.passes else 0.5) > 0:
                    choice, best = replace(choice, passes=number), scores
                    towers = [learner.towers for learner in learners]
                elif number - choice.passes >= settings.patience:
                    break
        for learner, kept in zip(learners, towers, strict=True):
            learner.towers = kept
        return choice, history

    def hubs(self, choice: Choice) -> Choice:
        """The strength of the hub correction."""
        if self.settings.hubs is not None:
            return choice
        scores = self.scores(choice.blend, STRENGTHS)
        # A few held-out items hardly show hubs, and a blend for pairs nearly always has some.
        likely = self.aligned and choice.blend and self.folds[0].held.labels is None
        usual = STRENGTHS.index(USUAL_STRENGTH) if likely else 0
        sure = _surely_better(scores, usual, 0.5 if choice.blend and not likely else self.caution)
        best = max(sure, key=lambda i: scores[i].mean(), default=usual)
        return replace(choice, hubs=STRENGTHS[best])


def _surely_better(scores: np.ndarray, fallback: int, errors: float) -> list[int]:
    """The rows that gain so many standard errors over the fallback."""
    return [i for i, row in enumerate(scores) if margin(row, scores[fallback], errors) > 0]
