"""Weighing the pairs against the labels, by validation on however few labelled pairs there are.

Candidates are averaged, each by its prior times the exponential of its held-out score. A dozen
labelled pairs then cannot overrule the prior by luck, and rounding cannot make the result jump.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit, softmax

from xmodal._core.labels import Labels
from xmodal._core.matrices import unit_rows
from xmodal._core.rows import dense
from xmodal._solvers.moments import Moments

#: The candidates: the weight of the labels, and the direct term's share of that.
LABEL_WEIGHTS = (0.003, 0.03, 0.15, 0.3, 0.5, 0.7, 0.85, 0.97)
DIRECT_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
#: The prior gives labels half the weight once a labelled item shares a label with so many others.
EVEN_PEERS = 6
#: The prior's standard deviation in log-odds, and its penalty on the direct share.
PRIOR_SPREAD, DIRECT_PENALTY = 0.7, 5.0
#: A gain of this much in the sum of the average precisions multiplies a candidate's weight by e.
TEMPERATURE = 0.5


class HeldTerms(NamedTuple):
    """Some held-out pairs: ``embeddings[term][view]``, their labels and their groups."""

    embeddings: list[list[np.ndarray]]
    labels: Labels
    groups: np.ndarray

    def score(self, weights: np.ndarray) -> float:
        """The sum over groups of the average precision, as each view searches the other.

        A query's own group is left out: finding it says nothing about finding a topic.
        """
        first = np.unique(self.groups, return_index=True)[1]
        terms = list(zip(np.sqrt(weights), self.embeddings, strict=True))
        a, b = (unit_rows(np.hstack([root * t[i][first] for root, t in terms])) for i in range(2))
        labels = self.labels.matrix()[first]
        scores, relevant = a @ b.T, dense(labels @ labels.T)
        np.fill_diagonal(scores, -np.inf)
        np.fill_diagonal(relevant, False)
        total = 0.0
        for direction in (scores, scores.T):
            hits = np.take_along_axis(relevant, np.argsort(-direction), axis=1)
            precisions = hits * hits.cumsum(axis=1) / np.arange(1, len(hits) + 1)
            total += np.sum(precisions.sum(axis=1) / np.maximum(hits.sum(axis=1), 1)) / 2
        return total


def choose_weights(
    folds: Sequence[HeldTerms], labelled: Moments, n_items: int, pair_weight: float | None
) -> np.ndarray:
    """The weights of the three terms. `n_items` is the fewest labelled items that a view has."""
    options = LABEL_WEIGHTS if pair_weight is None else [1 - pair_weight]
    weight, direct = (grid.ravel() for grid in np.meshgrid(options, DIRECT_SHARES))
    candidates = np.stack([1 - weight, weight * (1 - direct), weight * direct], axis=1)
    evidence = np.array([sum(fold.score(each) for fold in folds) for each in candidates])
    evidence = evidence / TEMPERATURE - DIRECT_PENALTY * direct
    if pair_weight is None:
        assert labelled.labels is not None
        sizes = labelled.labels.sets.T @ labelled.counts * (n_items / labelled.count)
        peers = max(sizes @ sizes / sizes.sum() - 1, 0.1)
        expected = min(2 * np.log(peers / EVEN_PEERS), logit(LABEL_WEIGHTS[-1]))
        evidence -= ((logit(weight) - expected) / PRIOR_SPREAD) ** 2 / 2
    return softmax(evidence) @ candidates
