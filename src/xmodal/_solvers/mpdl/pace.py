"""Setting the pacing threshold μ from the distribution of the pairs' scores."""

from dataclasses import dataclass

import numpy as np

from xmodal._solvers.mpdl.settings import Settings

#: The share of the pairs that the first round learns from.
FIRST_SHARE = 0.1
#: A pair stands clear if less than this share of shuffled pairs agree better.
CLEAR = 0.05
#: The share of matched pairs that stand clear, at which ``keep="auto"`` starts to drop pairs and
#: at which it drops all that it suspects.
TRUSTED = (0.45, 0.65)


@dataclass(frozen=True)
class Sketch:
    """Rising values, each standing for the `counts` values from the one before. It can be added."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, points: int) -> "Sketch":
        """At most `points` evenly spaced order statistics, the largest among them."""
        points = min(points, len(values))
        ranks = np.arange(points + 1) * len(values) // points
        return cls(np.sort(values)[ranks[1:] - 1], np.diff(ranks))

    def __add__(self, other: "Sketch") -> "Sketch":
        values = np.concatenate([self.values, other.values])
        order = np.argsort(values, kind="stable")
        return Sketch(values[order], np.concatenate([self.counts, other.counts])[order])

    def quantile(self, share: float) -> float:
        """The least value with that share of the values, and at least one, up to it."""
        ranks = np.cumsum(self.counts)
        return float(self.values[np.searchsorted(ranks, round(share * ranks[-1]))])


def matched_share(beaten: np.ndarray) -> float:
    """The share of pairs to keep, from the share of shuffled ones that beat each held-out pair.

    Half of the mismatched pairs are beaten by most shuffled ones, and hardly any others are if
    the views are well related. Weakly related views look like such a mixture too. What sets real
    mismatches apart is that the remaining pairs then stand clear of the shuffled ones.
    """
    wrong = min(2 * np.mean(beaten > 0.5), 1 - FIRST_SHARE)
    clear = (np.mean(beaten < CLEAR) - CLEAR * wrong) / (1 - wrong)
    return float(1 - wrong * np.interp(clear, TRUSTED, (0, 1)))


def threshold(round_: int, mu: float, scores: Sketch, settings: Settings) -> tuple[float, bool]:
    """The μ of a round, counted from 0, that follows `mu`; and whether the selection is final."""

    def admitting(share: float) -> float:
        return float(np.nextafter(scores.quantile(min(share, settings.keep)), np.inf))

    if settings.mu_step is None:
        last = min(settings.pace_rounds, settings.max_iter) - 1
        share = FIRST_SHARE + (1 - FIRST_SHARE) * round_ / last if round_ < last else 1
        return admitting(share), round_ >= last
    mu = mu + settings.mu_step if round_ else admitting(FIRST_SHARE)
    return min(mu, admitting(1)), mu >= admitting(1)
