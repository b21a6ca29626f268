"""Setting the pacing threshold μ from the distribution of the pairs' scores."""

from dataclasses import dataclass

import numpy as np

from xmodal._solvers.mpdl.settings import Settings

#: The share of the pairs that the first round learns from.
FIRST_SHARE = 0.1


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

    def share_below(self, value: float) -> float:
        """The share of the values that are less."""
        return float(self.counts[self.values < value].sum() / self.counts.sum())


def matched_share(given: Sketch, shuffled: Sketch) -> float:
    wrong = min(2 * given.share_below(shuffled.quantile(0.5)), 1 - FIRST_SHARE)
    return 1 - wrong


def threshold(
    round_: int, mu: float, sketches: list[Sketch], settings: Settings
) -> tuple[float, bool]:
    """The μ of a round, counted from 0, after `mu`; and whether it has reached its final share."""
    scores, *agreement = sketches
    keep = matched_share(*agreement) if settings.keep == "auto" else settings.keep

    def above(share: float) -> float:
        return float(np.nextafter(scores.quantile(min(share, keep)), np.inf))

    if settings.mu_step is not None and round_:
        mu = mu + settings.mu_step
    else:
        mu = above(FIRST_SHARE + (1 - FIRST_SHARE) * round_ / (settings.pace_rounds - 1))
    return min(mu, above(keep)), mu >= above(keep)
