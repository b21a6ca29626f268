"""Hubs: items that score high for almost every query, and so crowd out the right ones.

Each item is scored against a bank of training items of the other views. A penalty that grows with
those scores, called its offset, is subtracted at search time. It is the soft maximum of the scores,
minus the mean of that over all items.

An item that is unlike all the training items also scores low against the bank, but that says
nothing about how it will score against new queries. So a negative offset fades to 0 with the
distance from the item's own view.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from xmodal._core.matrices import squared_lengths
from xmodal._core.threads import split
from xmodal._core.work import SERIAL, Work
from xmodal._kernels import contrastive as kernel

#: The items of each view that are kept, by default.
BANK_SIZE = 8192
#: The temperature of the soft maximum, in standard deviations of the scores.
SOFTNESS = 0.4
#: The items of each view on which the scores' spread, and the usual offset, are measured.
N_PROBES = 256
#: The shares of held-out items that keep all of a negative offset, and that keep any.
FAMILIAR_SHARES = (0.9, 0.99)
TILE = (256, 1024)


@dataclass(frozen=True)
class Hubs:
    """The banks of all the views. Scores are dot products, or −½‖a − b‖² if `euclidean`.

    Attributes
    ----------
    banks : list of float32 arrays
        Embeddings, less `origin` and divided by `length`.
    usual : list of float
        Each view's mean offset, which is taken off its offsets.
    limits : list of pairs, or None
        For each view, the squared distances from its bank between which a negative offset fades.
        Release 0.2 stored none.
    """

    banks: list[np.ndarray]
    origin: np.ndarray
    length: float
    temperature: float
    usual: list[float]
    euclidean: bool
    limits: list[list[float]] | None = None

    @classmethod
    def fit(
        cls, banks: Sequence[np.ndarray], groups: Sequence[np.ndarray], *, euclidean: bool = False
    ) -> Self:
        """Build the banks from each view's embeddings, in random order, and their groups."""
        origin = banks[0].mean(axis=0, dtype=np.float64) * euclidean
        banks = [bank - origin for bank in banks] if euclidean else banks
        length = float(np.mean([squared_lengths(b, np.float64).mean() for b in banks])) ** 0.5 or 1
        banks = [(bank / length).astype(np.float32) for bank in banks]
        scores = banks[0][:N_PROBES] @ banks[1][:N_PROBES].T
        scores -= scores.mean(axis=0)
        scores -= scores.mean(axis=1, keepdims=True)
        temperature = SOFTNESS * float(scores.std()) or 1.0
        # A new item does not find its own pair in the bank, so neither may a probe.
        usual = []
        for position, bank in enumerate(banks):
            probed = np.unique(groups[position][: min(N_PROBES, len(bank) // 4 + 1)])
            probes = bank[np.isin(groups[position], probed)][:N_PROBES]
            rest = [b[~np.isin(g, probed)] for b, g in zip(banks, groups, strict=True)]
            others = [b if len(b) else banks[i] for i, b in enumerate(rest) if i != position]
            usual.append(float(_soft_maxima(probes, others, temperature, euclidean, SERIAL).mean()))
        limits = [_limits(bank, group) for bank, group in zip(banks, groups, strict=True)]
        return cls(banks, origin, length, temperature, usual, euclidean, limits)

    def offsets(self, embeddings: np.ndarray, position: int, work: Work = SERIAL) -> np.ndarray:
        """The `excess` of each item of one view, but never negative for an unfamiliar one."""
        offsets = self.excess(embeddings, position, work)
        if self.limits is None or not len(low := np.flatnonzero(offsets < 0)):
            return offsets
        points = ((embeddings[low] - self.origin) / self.length).astype(embeddings.dtype)
        bank, (near, far) = (
            self.banks[position].astype(points.dtype, copy=False),
            self.limits[position],
        )
        parts = split(len(points), TILE[0])
        nearest = work.map(lambda rows: _nearest(points[rows], bank, near), parts)
        offsets[low] *= np.clip((far - np.concatenate(nearest)) / (far - near), 0, 1)
        return offsets

    def excess(self, embeddings: np.ndarray, position: int, work: Work = SERIAL) -> np.ndarray:
        """How much more than is usual each item of one view scores, in units of `length`²."""
        others = [bank.astype(embeddings.dtype, copy=False) for bank in self.banks]
        del others[position]
        queries = ((embeddings - self.origin) / self.length).astype(embeddings.dtype)
        maxima = _soft_maxima(queries, others, self.temperature, self.euclidean, work)
        return maxima - self.usual[position]

    def columns(self, offsets: np.ndarray, position: int) -> np.ndarray:
        """One more coordinate per view, which takes the offsets off the scores between views.

        For a dot product they are (−h, 1) in one view and (1, −h) in the other. Two items of one
        view gain 1 + h h′, and since offsets are centred and small, that ranks nothing anew.
        Distances have (√(1 + 2h), 0) and (0, √(1 + 2h)), which gain about (h − h′)² within a view.
        """
        columns = np.full((len(offsets), len(self.banks)), float(not self.euclidean))
        columns[:, position] = (
            np.sqrt(np.maximum(1 + 2 * offsets, 0)) if self.euclidean else -offsets
        )
        return columns * self.length

    def corrected(self, embeddings: np.ndarray, position: int, strength: float) -> np.ndarray:
        """The embeddings, followed by their `columns`."""
        columns = self.columns(strength * self.offsets(embeddings, position), position)
        return np.hstack([embeddings, columns], dtype=embeddings.dtype)


def _limits(bank: np.ndarray, groups: np.ndarray) -> list[float]:
    """The limits of fading, from the distances of bank items to their nearest other group."""
    probes, halves = bank[: 2 * N_PROBES], _halves(bank)
    probed = groups[: len(probes)]
    related = np.isin(groups, probed)
    best = np.full(len(probes), -np.inf, bank.dtype)
    for tile in split(len(bank), TILE[1] // 2):
        scores = bank[tile] @ probes.T
        scores += halves[tile, None]
        if related[tile].any():
            scores[groups[tile, None] == probed] = -np.inf
        np.maximum(best, scores.max(axis=0), out=best)
    nearest = np.nan_to_num(squared_lengths(probes) - 2 * best, posinf=0)
    near, far = np.quantile(nearest, FAMILIAR_SHARES).tolist()
    return [near, max(far, near + 1e-3)]


def _nearest(points: np.ndarray, bank: np.ndarray, enough: float) -> np.ndarray:
    """Each point's least squared distance from the bank. The search ends once it is `enough`."""
    nearest, sought = np.full(len(points), np.inf), np.arange(len(points))
    lengths = squared_lengths(points)
    for tile in split(len(bank), TILE[1] // 2):
        scores = points[sought] @ bank[tile].T
        scores += _halves(bank[tile])
        nearest[sought] = np.minimum(nearest[sought], lengths[sought] - 2 * scores.max(axis=1))
        if not len(sought := sought[nearest[sought] > enough]):
            break
    return nearest


def _soft_maxima(
    queries: np.ndarray, banks: list[np.ndarray], temperature: float, euclidean: bool, work: Work
) -> np.ndarray:
    """The mean, over the banks, of each query's soft maximum."""
    if euclidean:
        queries = np.column_stack([queries, _halves(queries), np.ones_like(queries[:, 0])])
        banks = [np.column_stack([b, np.ones_like(b[:, 0]), _halves(b)]) for b in banks]
    out = np.empty((len(banks), len(queries)))

    def fill(rows: slice) -> None:
        tile = np.empty(TILE, queries.dtype)
        for bank, maxima in zip(banks, out, strict=True):
            kernel.soft_maxima(queries[rows], bank, temperature, tile, maxima[rows])

    work.map(fill, split(len(queries), TILE[0]))
    return out.mean(axis=0)


def _halves(points: np.ndarray) -> np.ndarray:
    return squared_lengths(points) / -2
