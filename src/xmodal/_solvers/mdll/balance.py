"""Choosing the weights of ψ's three terms (see `few_labels`), by validation on labelled pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xmodal._core.labels import Labels
from xmodal._validation.balance import label_share
from xmodal._validation.gains import surely_beats
from xmodal._validation.scores import average_precisions

#: The candidates for the direct term's share of the weight that the two label terms have.
DIRECT_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)


class HeldTerms(NamedTuple):
    """One held-out pair of each group: ``embeddings[term][view]``, and their labels."""

    embeddings: list[list[np.ndarray]]
    labels: Labels

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """How well each pair finds the others that share a label with it."""
        terms = list(zip(np.sqrt(weights), self.embeddings, strict=True))
        joined = [np.hstack([root * term[i] for root, term in terms]) for i in range(2)]
        return average_precisions(joined, self.labels, "cosine", own=False)


def choose_weights(
    folds: Sequence[HeldTerms], examples: float, direct: float, pair_weight: float | None
) -> np.ndarray:
    """The weights of the pairs, the shared labels and the direct labels.

    The two label terms start with a total weight that grows with `examples`, the mean number of
    other examples of a label. `direct` is the direct term's starting share of that. Validation
    changes either only if the held-out pairs clearly gain.
    """

    def scores(share: float, direct: float) -> np.ndarray:
        return np.concatenate([[], *(fold.scores(_weights(share, direct)) for fold in folds)])

    if pair_weight is None:
        share = label_share(examples, lambda share: scores(share, direct))
    else:
        share = 1 - pair_weight
    if folds:
        tried = {each: scores(share, each) for each in DIRECT_SHARES}
        best = max(tried, key=lambda each: tried[each].mean())
        direct = best if surely_beats(tried[best], scores(share, direct)) else direct
    return _weights(share, direct)


def _weights(share: float, direct: float) -> np.ndarray:
    return np.array([1 - share, share * (1 - direct), share * direct])
