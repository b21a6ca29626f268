"""How familiar an item is, so that what was learned fades with the distance from training data.

Distances are 1 − cosine. They are measured against two that the training items set themselves, so
the same settings suit any encoder: how far a held-out item is from its nearest training item, and
how far two training items usually are from each other.

A search applies this to every query, so the file imports NumPy alone.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

#: The items on which the two distances are measured.
N_PROBES = 512
#: Distances below this are rounding.
LEAST_DISTANCE = 1e-4


@dataclass(frozen=True)
class Fade:
    """The training items of one view.

    Attributes
    ----------
    bank : float32 array
        Rows of length 1.
    near : float
        An item this close to one of the bank is as familiar as held-out items are.
    typical : float
        The median distance between two items of the bank.
    """

    bank: np.ndarray
    near: float
    typical: float

    @classmethod
    def fit(
        cls, bank: np.ndarray, groups: np.ndarray, share: float, recurs: np.ndarray | None = None
    ) -> Self:
        """Measure both distances, on items in random order.

        Parameters
        ----------
        bank : matrix
        groups : array of int
            Items of one group, such as a photo's captions, are not each other's neighbours.
        share : float
            The share of held-out items that count as near.
        recurs : boolean array, optional
            The items that occur in several groups, as tags do, and so are their own neighbours.
        """
        bank = directions(bank).astype(np.float32)
        distances = 1 - bank[:N_PROBES] @ bank.T
        apart = groups[:N_PROBES, None] != groups
        if not apart.any():
            return cls(bank, 0.0, LEAST_DISTANCE)
        typical = max(float(np.median(distances[apart])), LEAST_DISTANCE)
        nearest = np.where(apart, distances, np.inf).min(axis=1)
        if recurs is not None:
            nearest[recurs[:N_PROBES]] = 0
        return cls(bank, float(np.clip(np.quantile(nearest, share), 0, typical)), typical)

    def cosines(self, rows: np.ndarray) -> np.ndarray:
        """The cosines between each row and each item of the bank."""
        return directions(rows) @ self.bank.T

    def weights(self, cosines: np.ndarray, reach: float, plateau: float = 0.25) -> np.ndarray:
        """A column that falls from 1 to 0, at `reach` of the way from `near` to `typical`.

        It stays 1 over the share `plateau` of that fall's span.
        """
        span = max(reach * (self.typical - self.near), LEAST_DISTANCE)
        beyond = 1 - cosines.max(axis=1, keepdims=True) - self.near
        return np.clip((1 - beyond / span) / (1 - plateau), 0, 1)


def directions(rows: np.ndarray) -> np.ndarray:
    """Dense rows at length 1, in their own float type. A zero row stays zero."""
    largest = np.abs(rows).max(axis=1, keepdims=True, initial=np.finfo(rows.dtype).tiny)
    rows = rows / largest
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 0.5)
