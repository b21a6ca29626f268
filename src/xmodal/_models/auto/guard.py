"""Learning topics from aligned views without losing what they could do untrained.

An encoder finds classes that no training row has, and each item's own pair. A model of the
training labels forgets both, and ordinary validation would never show it.
"""

from collections.abc import Iterator

import numpy as np

from xmodal._models.auto.candidates import Candidate, Recipe
from xmodal._models.auto.sample import Sample
from xmodal._models.auto.trials import Trial, beats, surely_beats
from xmodal._models.auto.validation import Fold, Validation

#: The shares of a blend that go to no training. An encoder's cosines vary far less than posteriors.
SHARES = (0.0, 0.5, 0.75, 0.875, 0.94, 0.97, 0.99)
#: What a blend may lose on unseen classes, or in finding pairs.
TOLERANCE = 0.003


def guarded(
    validation: Validation, rivals: list[Candidate], untrained: Recipe, keep_pairs: bool
) -> Candidate:
    """The best blend of a rival with no training that loses nothing, or else no training."""
    sample, plain = validation.sample, Candidate((untrained,))
    checks = [validation.on(list(_unseen_classes(sample)))]
    if keep_pairs:
        checks.append(validation.on([fold.by_pairs() for fold in validation.folds]))
    best: Trial | None = None
    with sample.clock.share(1):
        baseline = validation.trial(plain)
        # Centring has seen the whole sample, so no fold could show what it does to new classes.
        for rival in (each for each in rivals if each.recipes[0].model != "no training"):
            for share in SHARES:
                candidate = rival.with_share(untrained, share) if share else rival
                trial = validation.trial(candidate)
                if not (surely_beats(trial, baseline) and beats(trial, best)):
                    continue
                if all(_harmless(check, candidate, plain) for check in checks if check.folds):
                    best = trial
    return best.candidate if best else plain


def _harmless(check: Validation, candidate: Candidate, plain: Candidate) -> bool:
    return beats(check.trial(candidate), check.trial(plain), 0, -TOLERANCE)


def _unseen_classes(sample: Sample) -> Iterator[Fold]:
    """Folds that each hold out every row with one of a third, or a half, of the labels."""
    assert sample.labels is not None
    matrix = sample.labels.matrix()
    present = sample.random.permutation(np.unique(matrix.indices))
    n_folds = 3 if len(present) >= 9 else 2
    for k in range(n_folds):
        held_out = np.flatnonzero(matrix[:, present[k::n_folds]].sum(axis=1))
        fold = Fold(sample, held_out)
        if min(part.sets.shape[0] for part in (fold.relevance, sample.labels[fold.train])) > 1:
            yield fold
