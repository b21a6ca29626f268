"""Whether one model's gain over another is real. Scores are of the same held-out groups."""

import numpy as np

from xmodal._validation.thresholds import SURE, SURE_GROUPS, TIE


def standard_error(scores: np.ndarray, rival: np.ndarray) -> float:
    """Of the mean difference. A single score has no bound on it."""
    gains = scores - rival
    return float(gains.std(ddof=1) / len(gains) ** 0.5) if len(gains) > 1 else np.inf


def margin(scores: np.ndarray, rival: np.ndarray, errors: float) -> float:
    """The mean gain over the rival, less so many standard errors."""
    doubt = errors * standard_error(scores, rival) if errors else 0.0
    return float(np.mean(scores - rival)) - doubt


def beats(scores: np.ndarray, rival: np.ndarray, errors: float, least: float = TIE) -> bool:
    """The gain is more than `least` plus so many standard errors."""
    return margin(scores, rival, errors) > least


def surely_beats(scores: np.ndarray, rival: np.ndarray) -> bool:
    """The evidence that it takes to change a space that works. The fewer the groups, the more."""
    return beats(scores, rival, float(np.interp(len(scores), SURE_GROUPS, SURE)))
