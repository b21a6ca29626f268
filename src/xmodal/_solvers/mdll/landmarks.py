"""The core of ψ from a low-rank label similarity, by Nyström's method, and its measured error.

With C the similarity of every label set to r landmark sets, and W that among the landmarks,
K ≈ C W⁻¹ Cᵀ. The core is then (CᵀS₁)ᵀ W⁻¹ (CᵀS₂), at a cost linear in the number of sets. The sums
are whitened only once they are reduced to r rows, so those of a sparse view stay sparse.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

import numpy as np
from scipy import linalg

from xmodal._core.rows import Matrix
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._solvers.label_similarity import similarity_tile
from xmodal._solvers.linalg import singular_pairs
from xmodal._solvers.mdll.common_space import Side, exact_core
from xmodal._solvers.set_sums import SetSums

#: The relative error of the core that "auto" accepts. On the measured sets, MAP moved by
#: under 0.0001 at this error, and by up to 0.005 at 0.07.
TOLERANCE = 1e-3
#: Up to this many label sets, the exact similarity costs too little to be worth replacing.
FEW_SETS = 2000
#: The ranks that "auto" tries. Above a quarter of the sets, the exact similarity is as quick.
LEAST_RANK, MOST_RANK = 256, 4096
#: Doubling the landmarks divides the error by at most this factor.
BEST_GAIN = 10
#: The error is measured on about this many label sets, along this many random directions.
N_PROBES, N_DIRECTIONS = 256, 32
#: The number of label sets in one block of work.
BLOCK_SETS = 2048


class Cores:
    """Gives each round's core of ψ, exactly or through landmarks.

    With `n_landmarks` "auto", their number doubles until the measured error is small enough, and
    the next round starts from there. If no affordable number will do, the core is exact.

    Attributes
    ----------
    error : float or None
        The relative error of the last core, or None if that was exact.
    """

    def __init__(
        self,
        sides: list[Side],
        sets: Matrix,
        n_landmarks: int | Literal["auto"] | None,
        n_components: int,
        weighting: float,
        work: Work,
    ) -> None:
        self.sides, self.work = sides, work
        self.n_components, self.weighting = n_components, weighting
        self.automatic = n_landmarks == "auto"
        self.error: float | None = None
        n_sets = sets.shape[0]
        self.ranks: list[int] = []
        if n_landmarks != "auto":
            self.ranks = [n_landmarks] if n_landmarks and n_landmarks < n_sets else []
        elif n_sets > FEW_SETS:
            rank, most = max(LEAST_RANK, 2 * n_components), min(n_sets // 4, MOST_RANK)
            while rank < 1.5 * most:
                self.ranks.append(min(rank, most))
                rank *= 2
        self.landmarks = Landmarks(sides, sets, work) if self.ranks else None

    def at(self, points: np.ndarray) -> np.ndarray:
        """ψ in the sides' bases, for label points already divided by √σ."""
        square = float(self.sides[0].sums.counts.sum()) ** 2
        if self.landmarks:
            for core, error in self.landmarks.cores(points, tuple(self.ranks)):
                if not self.automatic or (excess := error / self._tolerance(core)) <= 1:
                    self.error = error
                    return core / square
                del self.ranks[0]
                if excess > BEST_GAIN ** len(self.ranks):
                    break
        self.landmarks = self.error = None
        return exact_core(self.sides, points, self.work) / square

    def _tolerance(self, core: np.ndarray) -> float:
        """A `weighting` below 0.5 magnifies the faint components, and their errors with them."""
        if self.weighting >= 0.5 or not core.any():
            return TOLERANCE
        values = singular_pairs(core)[0][: self.n_components]
        return TOLERANCE * float(values[-1] / values[0]) ** (1 - 2 * self.weighting)


class Landmarks:
    """Landmark sets, and probe sets on which the error is measured. Both serve every round."""

    def __init__(self, sides: Sequence[Side], sets: Matrix, work: Work) -> None:
        self.sides, self.work, self.dtype = sides, work, sides[0].dtype
        self.sums = [side.sums.astype(self.dtype) for side in sides]
        counts, random = self.sums[0].counts, np.random.default_rng(0)
        self.order = _landmark_order(sets, counts, random)

        chances = np.minimum(N_PROBES * np.sqrt(counts) / np.sqrt(counts).sum(), 1)
        self.probes = np.flatnonzero(random.random(len(counts)) < chances)
        self.chances = chances[self.probes]
        first = sides[0].sums.toarray(self.probes) @ sides[0].projector
        self.probe_products = first @ first.T
        # Random directions keep the length of a row of the second view's sums, on average.
        self.directions = random.normal(0, N_DIRECTIONS**-0.5, (sides[1].width, N_DIRECTIONS))
        sketch = sides[1].sums.times(sides[1].projector @ self.directions)
        self.sketch = SetSums(sketch.astype(self.dtype), counts, np.zeros(N_DIRECTIONS))

    def cores(self, points: np.ndarray, ranks: Sequence[int]) -> Iterator[tuple[np.ndarray, float]]:
        """For each of the rising ranks: n²ψ in the sides' bases, and its relative error."""
        points = np.ascontiguousarray(points - points.mean(axis=0), self.dtype)
        probes = points[self.probes].astype(np.float64)
        (exact,) = self._similarity_rows(points, self.probes, [self.sketch])
        reduced = [np.zeros((0, side.width)) for side in self.sides]
        for rank in ranks:
            added = self._similarity_rows(points, self.order[len(reduced[0]) : rank], self.sums)
            projectors = [side.projector for side in self.sides]
            added = self.work.map(
                lambda pair: pair[0] @ pair[1], zip(added, projectors, strict=True)
            )
            reduced = [np.vstack(both) for both in zip(reduced, added, strict=True)]
            landmarks = points[self.order[:rank]].astype(np.float64)
            solve = partial(linalg.cho_solve, self._cholesky(landmarks), check_finite=False)
            core = solve(reduced[0]).T @ reduced[1]
            found = (similarity_tile(probes, landmarks) + 1) @ solve(reduced[1] @ self.directions)
            yield core, self._error(found - exact) / (float(np.linalg.norm(core)) or 1.0)

    def _similarity_rows(
        self, points: np.ndarray, chosen: np.ndarray, sums: Sequence[SetSums]
    ) -> list[np.ndarray]:
        """The chosen rows of K S, exactly, for each S of the `sums`."""
        centres = points[chosen]
        totals = [np.zeros((len(chosen), len(each.origin)), order="F") for each in sums]

        def block_terms(sets: slice) -> list[np.ndarray]:
            tile = similarity_tile(points[sets], centres)
            return [each.combined(tile, sets) for each in sums]

        def add(terms: list[np.ndarray]) -> None:
            for total, term in zip(totals, terms, strict=True):
                total += term

        self.work.each(block_terms, split(len(points), BLOCK_SETS), add, "Label similarity")
        return totals

    def _cholesky(self, landmarks: np.ndarray) -> tuple[np.ndarray, bool]:
        """W's Cholesky factor. A ridge keeps W⁻¹ from magnifying the rounding errors of CᵀS."""
        among = similarity_tile(landmarks, landmarks)
        ridge = max(-among.mean() * float(np.finfo(self.dtype).eps) ** 0.75, 1e-14 * len(among))
        among += 1
        np.fill_diagonal(among, 1 + ridge)
        return np.linalg.cholesky(among).T, False

    def _error(self, residuals: np.ndarray) -> float:
        """The Frobenius norm of S₁ᵀ E S₂ for the error E of K, from the probes' rows of E S₂.

        Its square is a sum over pairs of label sets. Each pair of probes is weighted by the inverse
        of its chance of being drawn (Horvitz and Thompson's estimate).
        """
        terms = self.probe_products * (residuals @ residuals.T)
        weights, own = 1 / self.chances, np.diag(terms)
        between = weights @ terms @ weights - own @ weights**2
        return float(np.sqrt(own @ weights + max(between, 0)))


def _landmark_order(sets: Matrix, counts: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A random order of all the label sets, in which those with more rows tend to come first.

    The first two sets that hold each label are moved forward, into every second place. A rare label
    with no landmark would cause an error that the probes can miss.
    """
    order = np.argsort(random.exponential(size=len(counts)) / counts)
    by_label = sets[order].tocsc()
    earlier = np.arange(by_label.nnz) - np.repeat(by_label.indptr[:-1], np.diff(by_label.indptr))
    moved, places = np.unique(by_label.indices[earlier < 2]), np.arange(len(order))
    places[moved] = np.arange(len(moved))
    return order[np.argsort(places, kind="stable")]
