"""How much weight a model of a few labels gets, beside a model of all the pairs."""

from collections.abc import Callable

import numpy as np

from xmodal._core.labels import Labels
from xmodal._validation.gains import beats, surely_beats
from xmodal._validation.thresholds import CLEAR, MIN_GROUPS

#: Unlabelled pairs are skipped if they are less than this share of the groups.
FEW_UNLABELLED = 0.1
#: The two models start with equal weight when a label has this many other examples, on average.
EVEN_EXAMPLES = 7
#: Validation multiplies or divides the odds by this factor, at most this many times.
ODDS_STEP, MAX_STEPS = 3.0, 4
#: With fewer held-out groups than this, luck could raise the odds, so they are only lowered.
RAISING_GROUPS = 50
#: The least share of the labels, and the share above which they get all the weight.
LEAST_SHARE, WHOLE_SHARE = 0.02, 0.9


def worth_using(n_unlabelled: int, n_labelled: int) -> bool:
    """Whether there are enough unlabelled groups to add something to the labelled ones."""
    return n_unlabelled >= max(MIN_GROUPS, FEW_UNLABELLED * (n_unlabelled + n_labelled))


def other_examples(labels: Labels) -> float:
    """The mean, over each label of each row, of the other rows that have it."""
    sizes = (labels.sets.T @ labels.counts).astype(float)
    return float(sizes @ (sizes - 1) / max(sizes.sum(), 1))


def label_share(examples: float, scores: Callable[[float], np.ndarray | None]) -> float:
    """The labels' share: set by the count of `other_examples`, then corrected by validation.

    A handful of held-out labels cannot choose a share, since luck would often give all the weight
    to a model that knows next to nothing. So the count of labels sets it, and they only correct it.
    `scores` gives the held-out scores under a share, or None if there are none.
    """
    odds = max(examples / EVEN_EXAMPLES, LEAST_SHARE)
    best = scores(_share(odds))
    if best is None or len(best) < MIN_GROUPS:
        return _share(odds)
    start = odds = min(odds, ODDS_STEP * WHOLE_SHARE / (1 - WHOLE_SHARE))
    for factor in [1 / ODDS_STEP] + [ODDS_STEP] * (len(best) >= RAISING_GROUPS):
        for _ in range(MAX_STEPS):
            found = scores(_share(odds * factor))
            if found is None:
                break
            # Too small a share only gains less, but too large a one does harm.
            if not (surely_beats(found, best) if factor > 1 else beats(found, best, CLEAR)):
                break
            odds, best = odds * factor, found
        if odds != start:
            break
    return _share(odds)


def _share(odds: float) -> float:
    share = odds / (1 + odds)
    return 1.0 if share > WHOLE_SHARE else max(round(share, 2), LEAST_SHARE)
