"""Which pairs are easy: their groups (eq. 4), their scores (eq. 13) and the threshold μ."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.vq import kmeans, vq

from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._kernels import pacing
from xmodal._solvers.mpdl.codes import Atoms, code_blocks, fit_each_pair
from xmodal._solvers.mpdl.coordinates import N_LEADING
from xmodal._solvers.mpdl.encoders import regression_encoders
from xmodal._solvers.mpdl.pairs import Partition, TrainingPairs, own_rows
from xmodal._solvers.mpdl.settings import MPDLSettings

#: The rows that k-means sees.
GROUP_ROWS = 2400
#: The scores that each of several partitions reports for setting μ.
SKETCH_POINTS = 1024
#: The share of the pairs that the first round learns from.
FIRST_SHARE = 0.1
#: A pair stands clear if less than this share of shuffled pairs agree better.
CLEAR = 0.05
#: The share of matched pairs that stand clear, at which ``keep="auto"`` starts to drop pairs and
#: at which it drops all that it suspects.
TRUSTED = (0.45, 0.65)


@dataclass(frozen=True)
class Sketch:
    """Some of the values, each standing for `counts` that are no larger. Sketches can be added."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, points: int) -> "Sketch":
        """At most `points` evenly spaced order statistics, the largest among them."""
        points = min(points, len(values))
        ranks = np.arange(points + 1) * len(values) // points
        return cls(np.sort(values)[ranks[1:] - 1], np.diff(ranks))

    def __add__(self, other: "Sketch") -> "Sketch":
        return Sketch(np.append(self.values, other.values), np.append(self.counts, other.counts))

    def quantile(self, share: float) -> float:
        """The least value with that share of the values, and at least one, up to it."""
        order = np.argsort(self.values, kind="stable")
        ranks = np.cumsum(self.counts[order])
        return float(self.values[order[np.searchsorted(ranks, round(share * ranks[-1]))]])


def score_pairs(pairs: TrainingPairs, dictionaries: list[np.ndarray], round_: int) -> Sketch:
    """Give each pair the score that eq. 14 compares with μ, and return their distribution.

    It is (e + γf) / g, or by agreement (1 − cosine) / g. Codes are fitted to the pair as if it
    were selected; by agreement, after the first round, they are predicted from each view alone.
    """
    predict = round_ and pairs.settings.pace == "agreement"
    encoders = regression_encoders(pairs) if predict else None
    return pairs.step(_score, dictionaries, encoders, pairs.settings, pairs.n_partitions == 1)


def _score(
    state: Partition,
    dictionaries: list[np.ndarray],
    encoders: list[np.ndarray] | None,
    settings: MPDLSettings,
    alone: bool,
    work: Work,
) -> tuple[Partition, Sketch]:
    correlations = state.project(dictionaries, work)
    atoms = Atoms.of(dictionaries, state.codes.dtype)
    gamma = settings.gamma if settings.pace == "loss" else 0.0
    if encoders is None:
        start = state.codes if state.trial is None else state.trial
        trial = fit_each_pair(start, correlations, atoms, gamma, settings, work)
    else:
        trial = state.project(encoders, work)
    if settings.pace == "loss":
        scores = state.sizes * losses(state, trial, correlations, atoms, gamma, work)
    else:
        scores = state.sizes * (1 - agreements(trial, work))
    state = replace(state, trial=trial, scores=scores, correlations=correlations if alone else None)
    return state, Sketch.of(scores, len(scores) if alone else SKETCH_POINTS)


def losses(
    state: Partition,
    codes: np.ndarray,
    products: np.ndarray,
    atoms: Atoms,
    gamma: float,
    work: Work,
) -> np.ndarray:
    """Each pair's e + γf, from its `products` with the atoms."""
    out = np.empty(len(state.selected))
    given = (codes, products, atoms.grams, state.squares(), gamma)
    work.map(lambda rows: pacing.losses(*given, rows.start, rows.stop, out), code_blocks(codes))
    return out


def agreements(codes: np.ndarray, work: Work) -> np.ndarray:
    """The mean cosine between the views' codes of each row."""
    codes, out = np.ascontiguousarray(codes), np.empty(codes.shape[1])
    work.map(lambda rows: pacing.agreements(codes, rows.start, rows.stop, out), code_blocks(codes))
    return out


def raise_threshold(
    mu: float, scores: Sketch, round_: int, settings: MPDLSettings
) -> tuple[float, bool]:
    """The μ of a round, counted from 0, that follows `mu`; and whether it has further to go."""

    def admitting(share: float) -> float:
        return float(np.nextafter(scores.quantile(min(share, settings.keep)), np.inf))

    if settings.mu_step is None:
        last = min(settings.pace_rounds, settings.max_iter) - 1
        share = FIRST_SHARE + (1 - FIRST_SHARE) * round_ / last if round_ < last else 1
        return admitting(share), round_ < last
    mu = mu + settings.mu_step if round_ else admitting(FIRST_SHARE)
    return min(mu, admitting(1)), mu < admitting(1)


def matched_share(beaten: np.ndarray) -> float:
    """The share of pairs to keep, from the share of shuffled ones that beat each held-out pair.

    Half of the mismatched pairs are beaten by most shuffled ones, and hardly any others are if
    the views are well related. Weakly related views look like such a mixture too. What sets real
    mismatches apart is that the remaining pairs then stand clear of the shuffled ones.
    """
    wrong = min(2 * np.mean(beaten > 0.5), 1 - FIRST_SHARE)
    clear = (np.mean(beaten < CLEAR) - CLEAR * wrong) / (1 - wrong)
    return float(1 - wrong * np.interp(clear, TRUSTED, (0, 1)))


def find_centres(pairs: TrainingPairs, count: int) -> np.ndarray:
    """The centres of at most `count` groups, in the views' leading coordinates side by side."""
    seed = pairs.settings.seed

    def cluster(sample: list[np.ndarray], work: Work) -> np.ndarray:
        points = np.vstack(sample, dtype=np.float64)
        first = np.random.default_rng(seed).permutation(len(points))[:count]
        return kmeans(points, points[first], thresh=1e-4 * points.std())[0]

    return pairs.ask(_sampled, pairs.sample(GROUP_ROWS), then=cluster)


def nearest_centres(state: Partition, centres: np.ndarray, work: Work) -> np.ndarray:
    """Each pair's group."""
    blocks = split(len(state.selected), 4096)
    return np.concatenate(work.map(lambda rows: vq(_leading(state, rows), centres)[0], blocks))


def _sampled(state: Partition, rows: np.ndarray, work: Work) -> list[np.ndarray]:
    return [_leading(state, own_rows(rows, state.offset, len(state.selected)))]


def _leading(state: Partition, rows: slice | np.ndarray) -> np.ndarray:
    return np.hstack([features.leading[rows, :N_LEADING] for features in state.features])
