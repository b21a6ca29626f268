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
TRUSTED = (0.45, 0.6)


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


def wrong_share(below_median: float) -> float:
    """The share of mismatched pairs, from the share that agree less than the median shuffled one.

    Half of the mismatched pairs fall there, and almost no others if the views are well related.
    """
    return min(2 * below_median, 1 - FIRST_SHARE)


@dataclass(frozen=True)
class Evidence:
    """What held-out pairs say of mismatches: their share, and how far that can be trusted."""

    wrong: float = 0.0
    trust: float = 0.0

    @classmethod
    def of(cls, beaten: np.ndarray) -> "Evidence":
        """From the share of shuffled pairs that agree better than each held-out pair.

        Weakly related views look like a mixture too. What sets real mismatches apart is that the
        other pairs then stand clear of the shuffled ones.
        """
        wrong = wrong_share(float(np.mean(beaten > 0.5)))
        clear = (np.mean(beaten < CLEAR) - CLEAR * wrong) / (1 - wrong)
        return cls(wrong, float(np.interp(clear, TRUSTED, (0, 1))))


def threshold(
    round_: int, mu: float, sketches: list[Sketch], evidence: Evidence, settings: Settings
) -> tuple[float, bool]:
    """The μ of a round, counted from 0, that follows `mu`; and whether the selection is final."""
    scores, *cosines = sketches
    keep, last = settings.keep, min(settings.pace_rounds, settings.max_iter) - 1
    if keep == "auto":
        wrong = evidence.wrong
        if cosines:
            wrong = wrong_share(cosines[0].share_below(cosines[1].quantile(0.5)))
        keep = 1 - evidence.trust * wrong

    def admitting(share: float) -> float:
        return float(np.nextafter(scores.quantile(min(share, keep)), np.inf))

    if settings.mu_step is None:
        share = FIRST_SHARE + (1 - FIRST_SHARE) * round_ / last if round_ < last else 1
        return admitting(share), round_ >= last
    mu = mu + settings.mu_step if round_ else admitting(FIRST_SHARE)
    return min(mu, admitting(keep)), mu >= admitting(keep)
