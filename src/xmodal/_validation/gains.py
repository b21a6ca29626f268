"""Whether one model's gain over another is real. Scores are of the same held-out groups."""

import numpy as np

from xmodal._validation.thresholds import SURE, SURE_GROUPS, TIE


def standard_error(scores: np.ndarray, rival: np.ndarray) -> float:
    """The standard error of the mean difference. It is infinite for a single score."""
    gains = scores - rival
    return float(gains.std(ddof=1) / len(gains) ** 0.5) if len(gains) > 1 else np.inf


def margin(scores: np.ndarray, rival: np.ndarray, errors: float) -> float:
    """The mean gain over the rival, less this many standard errors."""
    doubt = errors * standard_error(scores, rival) if errors else 0.0
    return float(np.mean(scores - rival)) - doubt


def beats(scores: np.ndarray, rival: np.ndarray, errors: float, least: float = TIE) -> bool:
    """Whether the gain is more than `least` plus this many standard errors."""
    return margin(scores, rival, errors) > least


def surely_beats(scores: np.ndarray, rival: np.ndarray) -> bool:
    """Whether the gain is sure enough to change a working space. Fewer groups need more gain."""
    return beats(scores, rival, float(np.interp(len(scores), SURE_GROUPS, SURE)))
