"""The whole fit: choose on held-out items, then learn from all the pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from xmodal._core.work import Work
from xmodal._solvers.contrastive.settings import ContrastiveSettings, Hyperparameters
from xmodal._solvers.contrastive.towers import Tower
from xmodal._solvers.contrastive.trainer import RESTARTS, Trainer
from xmodal._solvers.contrastive.validation import FoldTrainer
from xmodal._solvers.fading import Fade
from xmodal._solvers.hubs import Hubs
from xmodal._solvers.mpdl.pacing import matched_share
from xmodal._solvers.pairs import Pairs
from xmodal._validation.folds import label_folds, make_folds
from xmodal._validation.gains import beats, surely_beats
from xmodal._validation.thresholds import CLEAR, LIKELY

#: The factor between neighbouring ridges, and the most steps that their tuner takes.
RIDGE_STEP, RIDGE_STEPS = 3.0, 5
#: The blends that are tried for aligned views. All are below 1, because an unfamiliar item is
#: scored only by its row as given.
BLENDS = (0.0, 0.05, 0.15, 0.35, 0.6, 0.85, 0.95)
#: Epochs are judged at no less than this blend, under which they would hardly show.
JUDGED_BLEND = 0.6
STRENGTHS, USUAL_STRENGTH = (0.0, 0.35, 0.7, 1.0), 0.7
#: Fewer wrong pairs than this share are not worth looking for.
FEW_WRONG = 0.02
#: The fit is repeated on all the pairs if more than this share was held out.
REFIT_SHARE = 0.03


@dataclass(frozen=True)
class Fitted:
    """What a fit learned. It has no towers if the rows are best left as they are."""

    choice: Hyperparameters
    towers: list[Tower]
    hubs: Hubs | None
    selected: np.ndarray
    history: list[dict[str, Any]]
    fades: list[Fade]


def fit(pairs: Pairs, settings: ContrastiveSettings, aligned: bool, work: Work) -> Fitted:
    """The whole fit. Aligned views start from the identity, and change only if that helps."""
    choice = Hyperparameters(
        keep=settings.keep or 1.0, blend=float(not aligned), hubs=settings.hubs or 0.0
    )
    history: list[dict[str, Any]] = []
    divided = make_folds(pairs.groups, settings.seed)
    if folds := [FoldTrainer(pairs, fold, settings, aligned, work) for fold in divided]:
        choice, history = _validated(choice, folds, pairs, settings, aligned, work)
        for entry in history:
            entry["n_selected"] = round(entry["n_selected"] * len(pairs))
    for fold in folds:
        fold.trainer.rest()
    trainer = Trainer(pairs, settings, work)
    if choice.epochs and len(folds[0].trainer.pairs) > (1 - REFIT_SHARE) * len(pairs):
        trainer.towers = folds[0].trainer.towers
        trainer.select(choice)
    else:
        _repeat(trainer, choice)
    hubs = trainer.hubs(choice.blend, settings.bank_size) if choice.hubs else None
    fades = trainer.fades() if aligned and (choice.blend or hubs) else []
    return Fitted(choice, trainer.towers, hubs, trainer.selected, history, fades)


def _validated(
    choice: Hyperparameters,
    folds: list[FoldTrainer],
    pairs: Pairs,
    settings: ContrastiveSettings,
    aligned: bool,
    work: Work,
) -> tuple[Hyperparameters, list[dict[str, Any]]]:
    """Each hyperparameter in turn, as the folds choose it, and the history of their epochs."""
    tuner = Tuner(folds, settings, aligned)
    choice = tuner.blend(tuner.ridge(choice))
    for _ in range(RESTARTS):
        choice = tuner.share_to_keep(choice)
        if choice.keep == 1:
            break
        for fold in folds:
            fold.trainer.restart(choice)
        choice = tuner.blend(tuner.ridge(choice))
    choice, history = tuner.epochs(choice, work)
    choice = tuner.blend(choice)
    unseen = None
    if aligned and choice.blend and pairs.labels is not None:
        for part in label_folds(pairs.groups, pairs.labels, settings.seed)[:1]:
            unseen = FoldTrainer(pairs, part, settings, aligned, work)
            choice = _harmless(unseen, choice)
    choice = tuner.hubs(choice, unseen)
    return choice if choice.blend else replace(choice, epochs=0), history


def _repeat(trainer: Trainer, choice: Hyperparameters) -> None:
    if not choice.blend:
        trainer.select(choice)
        return
    trainer.start(choice.ridge)
    for _ in range(RESTARTS if choice.keep < 1 else 0):
        trainer.restart(choice)
    with trainer.work.bar("Fitting on all pairs", choice.epochs) as advance:
        for _ in range(choice.epochs):
            trainer.train(choice)
            advance()


def _harmless(fold: FoldTrainer, choice: Hyperparameters) -> Hyperparameters:
    """Lower the blend until labels that training never saw are found as well as before."""
    _repeat(fold.trainer, choice)
    before = fold.scores(0.0, [0.0])[0]
    blends = (blend for blend in reversed(BLENDS) if blend <= choice.blend)
    return replace(
        choice, blend=next(b for b in blends if not beats(before, fold.scores(b, [0.0])[0], LIKELY))
    )


class Tuner:
    """Each method settles one part of a `Hyperparameters`, and leaves the folds' trainers at it."""

    def __init__(
        self, folds: Sequence[FoldTrainer], settings: ContrastiveSettings, aligned: bool
    ) -> None:
        self.folds, self.settings, self.aligned = folds, settings, aligned

    def scores(self, blend: float, strengths: Sequence[float] = (0.0,)) -> np.ndarray:
        """A row for each strength of the hub correction, and a column for each held-out group."""
        return np.hstack([fold.scores(blend, strengths) for fold in self.folds])

    def ridge(self, choice: Hyperparameters) -> Hyperparameters:
        """Climb from the present ridge, up or else down, while that clearly helps."""

        def at(ridge: float) -> np.ndarray:
            for fold in self.folds:
                fold.trainer.start(ridge)
            return self.scores(1.0)[0]

        ridge, best = choice.ridge, at(choice.ridge)
        for step in (RIDGE_STEP, 1 / RIDGE_STEP) if self.settings.init != "random" else ():
            for _ in range(RIDGE_STEPS):
                if not beats(scores := at(ridge * step), best, LIKELY):
                    break
                ridge, best = ridge * step, scores
            if ridge != choice.ridge:
                break
        for fold in self.folds:
            fold.trainer.start(ridge)
        return replace(choice, ridge=ridge)

    def blend(self, choice: Hyperparameters) -> Hyperparameters:
        """The least weight for what was learned that is within a standard error of the best.

        New items are less like the training ones than held-out items are, and need more of the
        rows as they were.
        """
        if not self.aligned:
            return choice
        scores = np.vstack([self.scores(blend) for blend in BLENDS])
        sure = [i for i, row in enumerate(scores) if surely_beats(row, scores[0])]
        best = max(sure, key=lambda i: scores[i].mean(), default=0)
        near = (i for i in sure if not beats(scores[best], scores[i], CLEAR))
        return replace(choice, blend=BLENDS[next(near, 0)])

    def share_to_keep(self, choice: Hyperparameters) -> Hyperparameters:
        """Estimate the share of the pairs that are matched."""
        if self.settings.keep is not None:
            return choice
        share = matched_share(np.concatenate([fold.beaten(choice.blend) for fold in self.folds]))
        return replace(choice, keep=share if share < 1 - FEW_WRONG else 1.0)

    def epochs(
        self, choice: Hyperparameters, work: Work
    ) -> tuple[Hyperparameters, list[dict[str, Any]]]:
        """Train until held-out items stop gaining, and go back to the best epoch or the start."""
        settings, trainers = self.settings, [fold.trainer for fold in self.folds]
        if not settings.max_iter:
            return choice, []
        # The first epochs make more hubs, and look like a loss unless those are corrected.
        usual = USUAL_STRENGTH * bool(choice.blend)
        blend = max(choice.blend, JUDGED_BLEND) if choice.blend else BLENDS[1]
        judged = blend, [usual if settings.hubs is None else settings.hubs]
        best, towers = self.scores(*judged)[0], [trainer.towers for trainer in trainers]
        history: list[dict[str, Any]] = []

        def record(losses: Any, scores: np.ndarray) -> None:
            figures = {"loss": float(np.mean(losses)), "validation": float(scores.mean())}
            history.append({"round": len(history), **figures, "n_selected": choice.keep})

        with work.bar("Training", None) as advance:
            for number in range(1, settings.max_iter + 1):
                losses = [trainer.train(choice) for trainer in trainers]
                if not history:
                    record([each[0] for each in losses], best)
                record(np.concatenate(losses), scores := self.scores(*judged)[0])
                advance()
                if beats(scores, best, 0.0 if choice.epochs else LIKELY):
                    choice, best = replace(choice, epochs=number), scores
                    towers = [trainer.towers for trainer in trainers]
                elif number - choice.epochs >= settings.patience:
                    break
        for trainer, kept in zip(trainers, towers, strict=True):
            trainer.towers = kept
        return choice, history

    def hubs(self, choice: Hyperparameters, unseen: FoldTrainer | None = None) -> Hyperparameters:
        """The strength of the hub correction. It has to help labels that are `unseen`, too."""
        if self.settings.hubs is not None:
            return choice
        scores = self.scores(choice.blend, STRENGTHS)
        # A few held-out items hardly show hubs, and a blend for pairs nearly always has some.
        likely = self.aligned and choice.blend and self.folds[0].held.labels is None
        usual = STRENGTHS.index(USUAL_STRENGTH) if likely else 0
        better = partial(beats, errors=LIKELY) if choice.blend and not likely else surely_beats
        sure = [i for i, row in enumerate(scores) if better(row, scores[usual])]
        best = max(sure, key=lambda i: scores[i].mean(), default=usual)
        if best and unseen is not None:
            corrected, plain = unseen.scores(choice.blend, [STRENGTHS[best], 0.0])
            best *= beats(corrected, plain, CLEAR)
        return replace(choice, hubs=STRENGTHS[best])
