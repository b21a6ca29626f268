"""Cross-modality similarity-sensitive hashing."""

from typing import Any

import numpy as np

from xmodal._core.params import check_int
from xmodal._solvers.linalg import Scaling, fix_signs, singular_pairs
from xmodal.baselines._sampled import SampledModel

#: The thresholds that are tried, in standard deviations.
CUTS = np.array([0, *(sign * step / 4 for step in range(1, 7) for sign in (1, -1))])


class CMLSSH(SampledModel):
    """Similarity-sensitive hashing across views, after Bronstein et al. (2010): ±1 codes.

    For two views, without labels. Each round of boosting adds a bit: a thresholded projection of
    each view, which agree on the true pairs and disagree on random ones. The pairs that it gets
    wrong weigh more in the next round.

    Parameters
    ----------
    n_components : int
        The number of bits.
    n_directions : int
        The leading singular vectors that each round tries.
    n_negatives : int
        The number of random pairs.
    standardize : bool or "soft"
        As in `CCA`.
    max_samples : int
        The maximum number of true pairs to train on, as in `LCMH`.
    random_state, n_threads, verbose
        As in `SCM`.

    Attributes
    ----------
    projections_, thresholds_ : list of arrays, one per view
        Each bit's direction, and the value at which it flips.
    alphas_ : array of shape (n_components,)
        Each round's weight in boosting. Hamming distance counts the bits alike.
    """

    _saved = "projections_ thresholds_ alphas_"

    def __init__(
        self,
        n_components: int = 16,
        *,
        n_directions: int = 4,
        n_negatives: int = 10_000,
        standardize: Scaling = "soft",
        max_samples: int = 20_000,
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_directions = n_directions
        self.n_negatives = n_negatives
        self.standardize = standardize
        self.max_samples = max_samples
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def metric(self) -> str:
        """How embeddings are compared."""
        return "hamming"

    def _check_params(self) -> None:
        super()._check_params()
        for name in ("n_components", "n_directions", "n_negatives"):
            check_int(name, getattr(self, name))

    def _learn(self, views: list[np.ndarray], random: np.random.Generator) -> None:
        n, m = len(views[0]), min(self.n_negatives, 20 * len(views[0]))
        first = random.integers(n, size=m)
        second = (first + random.integers(1, n, size=m)) % n
        X, Y = np.vstack([views[0], views[0][first]]), np.vstack([views[1], views[1][second]])
        similar, weights = np.repeat([1.0, -1.0], [n, m]), np.repeat([0.5 / n, 0.5 / m], [n, m])
        rounds = []
        with self._work.bar("Boosting", self.n_components) as step:
            for _ in range(self.n_components):
                r, p, a, q, b = self._best_bit(X, Y, similar, weights)
                alpha = np.arctanh(min(r, 1 - 1e-6))
                weights *= np.exp(-alpha * similar * np.where((X @ p > a) == (Y @ q > b), 1, -1))
                weights /= weights.sum()
                rounds.append((p, q, a, b, alpha))
                step()
        p, q, a, b, self.alphas_ = map(np.array, zip(*rounds, strict=True))
        self.projections_, self.thresholds_ = [p.T, q.T], [a, b]
        self.n_components_ = self.n_components

    def _best_bit(
        self, X: np.ndarray, Y: np.ndarray, similar: np.ndarray, weights: np.ndarray
    ) -> tuple[Any, ...]:
        """The weighted agreement r of the best bit, then each view's direction and threshold."""
        signed, means = weights * similar, (weights @ X, weights @ Y)
        _, directions = singular_pairs((X - means[0]).T @ (signed[:, None] * (Y - means[1])))
        if not directions[0].size:
            raise ValueError("The views have nothing in common: no component was found.")
        best: tuple[Any, ...] = (-np.inf,)
        for p, q in zip(*(d.T[: self.n_directions] for d in fix_signs(*directions)), strict=True):
            x, y = X @ p, Y @ q
            a, b = weights @ x + x.std() * CUTS, weights @ y + y.std() * CUTS
            r = np.where(x > a[:, None], signed, -signed) @ np.where(y[:, None] > b, 1.0, -1.0)
            i, j = np.unravel_index(r.round(9).argmax(), r.shape)
            if r[i, j] > best[0] + 1e-9:
                best = r[i, j], p, a[i], q, b[j]
        return best

    def _encode(self, points: np.ndarray, position: int) -> np.ndarray:
        above = points @ self.projections_[position] > self.thresholds_[position]
        return np.where(above, 1.0, -1.0)
