"""Which pairs are wrong: the one definition behind `xmodal audit` and a collection's suspects.

A pair is *beaten* by the share of rivals, other items of the first view, that fit it better than
its own. For a wrong pair that share is uniform from 0 to 1. For true pairs it is small, but how
small depends on the data: a description that says little of how a thing looks is often beaten.
So no fixed share marks a wrong pair. The shares are fitted as a mixture of the two kinds, and a
pair is *wrong* if that is the likelier kind for it.
"""

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from scipy.special import ndtr, ndtri

from xmodal._core.rows import block_rows
from xmodal._core.threads import split

#: The most rivals that a pair is compared with, and the fewest that tell anything.
N_RIVALS, MIN_RIVALS = 2000, 4
#: The bins into which the shares are counted.
N_BINS = 40
#: The limits of the mixture: the mean and deviation of true pairs' probits, and the wrong share.
MEANS, DEVIATIONS, MOST_WRONG = (-8.0, 0.0), (0.4, 1.5), 0.95
#: A pair stands clear if it is beaten by less than this share. True pairs as a whole do so if
#: this share of them does.
CLEAR_SHARE, MOSTLY_CLEAR = 0.05, 0.9
#: The gain in log likelihood that shows two kinds of pairs.
EVIDENCE = 5.0


def beaten_by(queries: np.ndarray, own: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """For each query, the share of the rivals whose dot product with it is above its own item's.

    A copy of its own item among the rivals ties, and so does not count.
    """
    scores = np.einsum("ij,ij->i", queries, own)
    scores += 1e-5 * np.abs(scores)
    shares = np.empty(len(queries))
    for rows in split(len(queries), block_rows(len(rivals))):
        shares[rows] = (queries[rows] @ rivals.T > scores[rows, None]).mean(axis=1)
    return shares


def are_wrong(beaten: np.ndarray, n_rivals: int) -> np.ndarray:
    """Which pairs are more likely wrong than true, from the `beaten_by` of all the pairs.

    The probits of true pairs' shares are taken to be normal, with a mean and a deviation that are
    fitted along with the share of wrong pairs. No pair is wrong unless true pairs stand clear of
    their rivals, or the shares clearly hold two kinds.
    """
    if n_rivals < MIN_RIVALS or not len(beaten):
        return np.zeros(len(beaten), bool)
    # Bins are narrow at both ends, and each begins at a whole number of rivals.
    end = ndtri(1 / n_rivals)
    starts = np.unique(np.r_[0, np.round(n_rivals * ndtr(np.linspace(end, -end, N_BINS - 1)))])
    bins = np.searchsorted(starts, np.round(beaten * n_rivals), "right") - 1
    counts, edges = np.bincount(bins, minlength=len(starts)), np.r_[starts / n_rivals, 1]

    one_kind, two_kinds = _fit(counts, edges, 0.0), _fit(counts, edges, MOST_WRONG)
    mean, deviation, _ = two_kinds.x
    stand_clear = ndtr((ndtri(CLEAR_SHARE) - mean) / deviation) >= MOSTLY_CLEAR
    if not stand_clear and one_kind.fun - two_kinds.fun < EVIDENCE:
        return np.zeros(len(beaten), bool)
    wrong, true = _chances(two_kinds.x, edges)
    return np.logical_or.accumulate((wrong > true) & (edges[:-1] >= CLEAR_SHARE))[bins]


def _chances(parameters: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each bin, the chance that a pair is wrong and falls in it; and that it is true."""
    mean, deviation, share = parameters
    true = np.diff(ndtr((ndtri(edges) - mean) / deviation))
    return share * np.diff(edges), (1 - share) * true


def _fit(counts: np.ndarray, edges: np.ndarray, most_wrong: float) -> OptimizeResult:
    """The parameters of `_chances` by maximum likelihood, and the negative log likelihood."""

    def loss(parameters: np.ndarray) -> float:
        return float(-counts @ np.log(np.add(*_chances(parameters, edges)) + 1e-300))

    bounds = [MEANS, DEVIATIONS, (0, most_wrong)]
    starts = [(-2, 1, most_wrong / 20), (-4, 1, most_wrong / 4)]
    fits = [minimize(loss, start, method="Nelder-Mead", bounds=bounds) for start in starts]
    return min(fits, key=lambda fit: fit.fun)
