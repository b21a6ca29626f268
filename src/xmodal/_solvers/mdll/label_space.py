"""From the common space to the labels (C2L): the projection P and the points L′, eqs. 9 to 11."""

import numpy as np
from scipy import linalg, sparse

from xmodal._core.memory import require_memory
from xmodal._solvers.linalg import label_vectors, principal_axes
from xmodal._solvers.mdll.common_space import Side
from xmodal._solvers.summary import Summary


class LabelSpace:
    """The label sets L, and their regression on the common space.

    With `anchor` None, L holds 0s and 1s and L′ = L P, as in the paper. Each round then widens the
    gaps between P's singular values, until a few directions decide all distances. Otherwise:

    - L's rows have unit length, so that an item with many labels is not far from everything;
    - P's singular values are replaced by their roots, and the rows of L P given unit length;
    - L′ joins those points with L itself, which makes up `anchor` of the squared distances;
    - the mean squared distance between two items is 1, which is the unit of σ.
    """

    def __init__(
        self, summary: Summary, sides: list[Side], mu: float | None, anchor: float | None
    ) -> None:
        n_sets, n_labels = summary.sets.shape
        require_memory(
            8 * (5 * n_sets + 3 * n_labels) * n_labels,
            f"MDLL on {n_labels:,} labels in {n_sets:,} distinct sets",
            "Keep only the commoner labels.",
        )
        self.anchor, self.counts, self.sides = anchor, summary.counts, sides
        self.sets = label_vectors(summary.sets, unit=anchor is not None)
        gram = 2 * (self.sets.T @ sparse.diags_array(self.counts * 1.0) @ self.sets).toarray()
        mu = float(np.trace(gram) / np.count_nonzero(np.diag(gram))) if mu is None else mu
        gram[np.diag_indices(n_labels)] += mu
        # Labels that always occur together, or never, make the matrix singular when μ is 0.
        self.inverse = linalg.inv(gram) if mu > 1e-9 * gram.max() else linalg.pinvh(gram)
        self.label_sums = [side.sums.combined(self.sets) @ side.axes for side in sides]  # LᵀX, LᵀZ

    def start(self, n_components: int) -> np.ndarray:
        """The first P. The paper's drops the labels past `n_components`; ours keeps all."""
        n_labels = len(self.inverse)
        return np.eye(n_labels, n_labels if self.anchor is not None else n_components)

    def points(self, projection: np.ndarray) -> np.ndarray:
        """L′, one row per label set, in the fewest columns that preserve its distances."""
        if self.anchor is None:
            return self.sets @ np.linalg.qr(projection.T).R.T
        squares, axes = principal_axes(projection.T @ projection)
        learned = self.sets @ (projection @ (axes / squares**0.25))
        learned /= np.maximum(np.linalg.norm(learned, axis=1, keepdims=True), 1e-300)
        return np.hstack(
            [self._spread(learned, 1 - self.anchor), self._spread(self.sets.toarray(), self.anchor)]
        )

    def solve(self, directions: list[np.ndarray]) -> tuple[np.ndarray, float]:
        """P by eq. 10, and the loss of eq. 9 there, per row."""
        targets = self.label_sums[0] @ directions[0] + self.label_sums[1] @ directions[1]
        projection = self.inverse @ targets
        energy = sum(
            (side.variances @ columns**2).sum()
            for side, columns in zip(self.sides, directions, strict=True)
        )
        return projection, float(energy - np.vdot(projection, targets) / self.counts.sum()) / 2

    def regress(self, sums: np.ndarray) -> np.ndarray:
        """P by eq. 10, from the sums by label set of both views' embeddings."""
        return self.inverse @ (self.sets.T @ sums)

    def _spread(self, points: np.ndarray, mean_square: float) -> np.ndarray:
        """The points, centred and scaled to this mean squared distance between two items."""
        shares = self.counts / self.counts.sum()
        points -= shares @ points
        now = 2 * shares @ np.einsum("ij,ij->i", points, points)
        return points * np.sqrt(mean_square / now) if now else points


def relative_change(old: np.ndarray, new: np.ndarray) -> float:
    """How far P Pᵀ has moved. Label distances depend on P only through it."""
    before, between, after = (
        np.sum((a.T @ b) ** 2) for a, b in ((old,) * 2, (old, new), (new,) * 2)
    )
    return float(np.sqrt(max(before - 2 * between + after, 0) / max(before, after)))
