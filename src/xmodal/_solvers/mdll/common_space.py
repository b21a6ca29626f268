"""From labels to the common space (L2C): the leading directions of ψ, eqs. 6 to 8."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xmodal._core.work import Work
from xmodal._solvers.label_similarity import similarity_product
from xmodal._solvers.linalg import (
    singular_pairs,
    top_singular_triple,
)
from xmodal._solvers.set_sums import SetSums
from xmodal._solvers.summary import ViewSummary

#: In float64, singular values of ψ below this share of the first count as zero.
EXHAUSTED = 1e-12


@dataclass(frozen=True)
class Side:
    """One view along its m principal axes, whitened or not, so that its covariance is diagonal.

    G is the number of label sets. Along the `axes`, the sums by label set are
    ``factor @ basis.T``, where `basis` has k = min(G, m) orthonormal columns. ψ expressed in the
    two views' bases is called its core. It has at most G rows and columns, and every round works
    on it. Unless G < m, the basis is the identity and there is no `triangle`.
    """

    sums: SetSums
    axes: np.ndarray
    variances: np.ndarray
    basis: np.ndarray
    triangle: np.ndarray | None
    #: The float type of the label similarity.
    dtype: type

    @classmethod
    def of(cls, view: ViewSummary, ridge: float | None, dtype: type) -> "Side":
        """With `ridge` None the axes are a pure rotation."""
        values, axes = view.axes
        if ridge is not None:
            axes = view.whitener(ridge)
            values = values / (values + ridge * view.mean_eigenvalue)
        if len(view.sums.counts) >= len(values):
            return cls(view.sums, axes, values, np.eye(len(values)), None, dtype)
        basis, triangle = np.linalg.qr(view.sums.times(axes).T)
        return cls(view.sums, axes, values, basis, triangle, dtype)

    @property
    def width(self) -> int:
        return self.basis.shape[1]

    @cached_property
    def projector(self) -> np.ndarray:
        """From the view's features to the coordinates of the core."""
        return self.axes if self.triangle is None else self.axes @ self.basis

    @cached_property
    def factor(self) -> np.ndarray:
        """The G × k sums in the coordinates of the core. Not needed with landmarks."""
        if self.triangle is not None:
            return np.ascontiguousarray(self.triangle.T, self.dtype)
        return self.sums.astype(self.dtype).times(self.axes.astype(self.dtype))


def exact_core(sides: list[Side], points: np.ndarray, work: Work) -> np.ndarray:
    """n²ψ in the sides' bases, for label points already divided by √σ."""
    narrow, wide = sorted(sides, key=lambda side: side.width)
    product = similarity_product(points, narrow.factor, work)
    core = (product.T @ wide.factor).astype(np.float64)
    return core if narrow is sides[0] else core.T


def leading_pairs(
    sides: list[Side], core: np.ndarray, n_components: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """The leading singular vectors of ψ, along each side's axes, and its singular values."""
    values, vectors = singular_pairs(core)
    kept = slice(n_components)
    return [side.basis @ v[:, kept] for side, v in zip(sides, vectors, strict=True)], values[kept]


def faint_pairs(
    sides: list[Side], core: np.ndarray, n_components: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """`leading_pairs` by a slower SVD, which also resolves values below 1e-6 of the largest."""
    left, values, right = np.linalg.svd(core, full_matrices=False)
    count = min(n_components, np.count_nonzero(values > EXHAUSTED * values[0]))
    return [sides[0].basis @ left[:, :count], sides[1].basis @ right[:count].T], values[:count]


def deflated_pairs(
    sides: list[Side], core: np.ndarray, n_components: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Like `leading_pairs`, but deflating each view by its score after every component.

    With loadings u = C r / rᵀC r and w likewise, deflation turns the term λ r sᵀ of ψ into
    λ (r − u)(s − w)ᵀ and leaves the others, so the core never grows.
    """
    core = np.array(core, order="C")
    views = [_Deflation(side, n_components) for side in sides]
    values: list[float] = []
    while len(values) < n_components and core.any():
        a, value, b = top_singular_triple(core)
        if values and value < EXHAUSTED * values[0]:
            break
        c, d = (view.take(unit) for view, unit in zip(views, (a, b), strict=True))
        core += np.stack([c, -a], axis=1) @ (value * np.stack([d, b]))
        values.append(value)
    return [view.directions[: len(values)].T for view in views], np.array(values)


class _Deflation:
    """One side's basis and covariance, as deflation changes them."""

    def __init__(self, side: Side, n_components: int) -> None:
        self.variances = side.variances
        self.basis = side.basis.T.copy()
        self.directions = np.empty((n_components, len(side.variances)))
        self.removed = np.empty_like(self.directions)  # C = diag(variances) − removedᵀ removed
        self.count = 0

    def take(self, unit: np.ndarray) -> np.ndarray:
        """Deflate by the direction r with these coordinates; return those of r − u."""
        direction = unit @ self.basis
        removed = self.removed[: self.count]
        loading = self.variances * direction - (removed @ direction) @ removed
        variance = direction @ loading
        self.directions[self.count] = direction
        self.removed[self.count] = loading / np.sqrt(variance)
        self.count += 1

        rest = direction - loading / variance
        inside = self.basis @ rest
        outside = rest - inside @ self.basis
        outside -= (self.basis @ outside) @ self.basis
        length = np.linalg.norm(outside)
        if length < 1e-13 * np.linalg.norm(rest) or not length:
            return inside
        # ψ has no part along r any more, so the new direction takes r's place in the basis.
        self.basis += np.outer(unit, outside / length - direction)
        return inside + length * unit
