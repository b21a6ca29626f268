"""Codes whose agreements between views follow the dot products of embeddings.

Signs of a rotation (iterative quantisation: Gong and Lazebnik, 2011) keep only angles, and their
errors are left to chance. So they are only the start. Each view's bits are then chosen, row by row,
to give the least squared error in its scores against the other views' codes.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._solvers.linalg import principal_axes, singular_pairs

ROTATION_STEPS = 10
#: The fewest and most rounds. Long codes cost more and gain less, so get ROUND_BITS / bits.
ROUNDS, ROUND_BITS = (2, 6), 1024
#: The softness of each sweep of `kernels.anneal`.
SOFTNESS = np.append(np.linspace(1, 0, 8), 0)
#: What is added to the variance of each bit.
RIDGE = 1e-3
BLOCK_ROWS = 512


class Coder(NamedTuple):
    """An embedding x gets the code b with the least ``b @ gram @ b − 2 (x @ weights + bias) @ b``.

    `gram` is the weighted mean outer product of the codes that b will meet.
    """

    weights: np.ndarray
    bias: np.ndarray
    gram: np.ndarray

    def encode(self, embeddings: np.ndarray) -> np.ndarray:
        """The ±1 codes of some rows."""
        return best_codes(self.gram, embeddings @ self.weights + self.bias)

    def relaxed(self, embeddings: np.ndarray) -> np.ndarray:
        """The best b of some rows, if that need not be ±1."""
        return np.linalg.solve(self.gram, (embeddings @ self.weights + self.bias).T).T


def best_codes(gram: np.ndarray, fields: np.ndarray) -> np.ndarray:
    """For each row h of `fields`, which is overwritten, ±1 bits b with a low b G b − 2 b h."""
    from xmodal._solvers.hashing.kernels import anneal

    anneal(gram, fields, SOFTNESS, codes := np.zeros(fields.shape))
    return codes


def fit_coders(
    views: Sequence[np.ndarray],
    n_bits: int,
    random: np.random.Generator,
    work: Work,
    gain: float = 1,
) -> list[Coder]:
    """A coder for each view, from a float64 sample of its embeddings. Rows need not be paired."""
    centred = [view - view.mean(axis=0) for view in views]
    rotation = _rotation(np.vstack(centred), n_bits, random)
    codes = [_signs(view @ rotation) for view in centred]
    # Scores are to vary `gain` times as much as those of the starting codes do.
    spread = _score_variance([code - code.mean(axis=0) for code in codes])
    scale = gain * np.sqrt(spread / (_score_variance(centred) or 1))
    coders = []
    for i in list(range(len(views))) * int(np.clip(ROUND_BITS // n_bits, *ROUNDS)):
        met = np.vstack([*codes[:i], *codes[i + 1 :]])
        others = np.vstack([*views[:i], *views[i + 1 :]])
        shares = _shares(others)
        weighted, mean = shares[:, None] * met, shares @ met
        # Only differences between scores count, so their mean stays what it is.
        level = codes[i].mean(axis=0) @ mean - scale * views[i].mean(axis=0) @ (shares @ others)
        gram = met.T @ weighted + RIDGE * np.eye(n_bits)
        coders.append(coder := Coder(scale * others.T @ weighted, level * mean, gram))
        blocks = [views[i][rows] for rows in split(len(views[i]), BLOCK_ROWS)]
        codes[i] = np.vstack(work.map(coder.encode, blocks, "Learning codes"))
    return coders[-len(views) :]


def _shares(queries: np.ndarray) -> np.ndarray:
    """Weights that sum to 1. An error upsets a query's ranking the more, the flatter its scores."""
    spreads = ((queries - queries.mean(axis=0)) ** 2).sum(axis=1)
    weights = 1 / (spreads + (0.1 * spreads.mean() or 1))
    return weights / weights.sum()


def _rotation(rows: np.ndarray, n_bits: int, random: np.random.Generator) -> np.ndarray:
    """Width × bits directions, within the leading principal axes, whose signs lose little."""
    axes = singular_pairs(rows)[1][1][:, :n_bits]
    # This start doesn't depend on the signs that the axes happen to have.
    rows, target = rows @ axes, axes.T @ random.standard_normal((len(axes), n_bits))
    for _ in range(ROTATION_STEPS):
        values, vectors = principal_axes(target @ target.T)
        rotation = (vectors / np.sqrt(values)) @ (vectors.T @ target)
        target = rows.T @ _signs(rows @ rotation)
    return axes @ rotation


def _signs(values: np.ndarray) -> np.ndarray:
    return np.where(values >= 0, 1.0, -1.0)


def _score_variance(views: Sequence[np.ndarray]) -> float:
    """The sum, over pairs of centred views, of the variance of their rows' dot products."""
    some = [view[:: len(view) // 1024 + 1] for view in views]
    return float(sum(np.mean((a @ b.T) ** 2) for a, b in combinations(some, 2)))
