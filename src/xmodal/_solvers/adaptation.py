"""The embeddings of `Adapter`: an encoder's own cosine, plus a learned score that fades.

    score(q, x) = cos(q, x) + h(x) · (strength · g(q) · learned(q, x) − level(q))

g and h are the familiarity of the query and of the gallery item. The level is most of what the
learned score adds to the query's best training items. With it taken off, learning reorders the
familiar items among themselves, but hardly moves the best of them against an unfamiliar item.

A search applies this to every query, so the file imports NumPy alone.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xmodal._solvers.fading import Fade, directions

GALLERY, QUERIES = 0, 1
#: A gallery item is unfamiliar once its nearest training item is about as far as a random one.
#: The fall is late and steep: a half-familiar item would escape half of the level, and so rise.
GALLERY_REACH, GALLERY_PLATEAU = 1.1, 0.6
#: The training items on which a query's level is measured, and the share that are its best.
N_SAMPLED, BEST_SHARE, LEAST_BEST = 1024, 0.05, 3
#: The share of the level that is taken off. With all of it, half of the items that learning found
#: would fall behind unfamiliar items that they were ahead of.
LEVEL_SHARE = 0.85


@dataclass(frozen=True)
class KernelExpansion:
    """The function exp(sharpness · (cosines with a bank − 1)) @ coefficients."""

    sharpness: float
    coefficients: np.ndarray

    def __call__(self, cosines: np.ndarray) -> np.ndarray:
        return kernel(cosines, self.sharpness) @ self.coefficients


@dataclass(frozen=True)
class Adaptation:
    """All that `Adapter` has learned. Lists have an entry for the gallery and one for the queries.

    Attributes
    ----------
    fades : list of Fade
    expansions : list of KernelExpansion
        The learned embeddings. It is empty if another model supplies them.
    centre : array
        The mean learned embedding of the gallery's training items.
    sample : matrix
        The learned embeddings, less `centre`, of the first items of the gallery's bank.
    scale : float
        The factor at which learned scores vary as much as the cosines do.
    n_described : int, optional
        Only so many items of the gallery's bank had queries, and only they make an item familiar.
    """

    fades: list[Fade]
    expansions: list[KernelExpansion]
    centre: np.ndarray
    sample: np.ndarray
    scale: float
    strength: float
    reach: float
    n_described: int | None = None

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The reverse of `state`."""
        fades = [Fade(**fields) for fields in state["fades"]]
        expansions = [KernelExpansion(**fields) for fields in state["expansions"]]
        given: dict[str, Any] = state | {"fades": fades, "expansions": expansions}
        return cls(**given)

    def state(self) -> dict[str, Any]:
        """The adaptation as plain values, which a file can hold."""
        fades = [dict(vars(fade)) for fade in self.fades]
        expansions = [dict(vars(expansion)) for expansion in self.expansions]
        return vars(self) | {"fades": fades, "expansions": expansions}

    @property
    def n_features(self) -> int:
        """The first columns of an embedding, which are the row itself at length 1."""
        return int(self.fades[GALLERY].bank.shape[1])

    @property
    def width(self) -> int:
        return self.n_features + len(self.centre) + 1

    def embed(
        self, rows: np.ndarray, position: int, learned: np.ndarray | None = None
    ) -> np.ndarray:
        """Rows whose dot products are the scores. `learned` is another model's embeddings."""
        unit, fade = directions(rows), self.fades[position]
        cosines = fade.cosines(rows)
        if learned is None:
            learned = self.expansions[position](cosines)
        if position == GALLERY:
            weights = gallery_weights(fade, cosines[:, : self.n_described])
            return np.hstack([unit, weights * (learned - self.centre), weights], dtype=rows.dtype)
        learned = learned * (self.strength * self.scale * fade.weights(cosines, self.reach))
        plain = unit @ self.fades[GALLERY].bank[: len(self.sample)].T
        level = _mean_of_best(plain + learned @ self.sample.T) - _mean_of_best(plain)
        return np.hstack([unit, learned, -LEVEL_SHARE * level], dtype=rows.dtype)


def gallery_weights(fade: Fade, cosines: np.ndarray) -> np.ndarray:
    """The familiarity h, as a column."""
    return fade.weights(cosines, GALLERY_REACH, GALLERY_PLATEAU)


def kernel(cosines: np.ndarray, sharpness: float) -> np.ndarray:
    """The Gaussian kernel between rows of length 1."""
    values = cosines - 1
    values *= sharpness
    return np.exp(values, out=values)


def _mean_of_best(scores: np.ndarray) -> np.ndarray:
    count = min(max(round(BEST_SHARE * scores.shape[1]), LEAST_BEST), scores.shape[1])
    return np.partition(scores, -count, axis=1)[:, -count:].mean(axis=1, keepdims=True)
