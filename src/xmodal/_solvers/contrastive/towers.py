"""The function that embeds one view, and its start from CCA."""

from dataclasses import dataclass, replace

import numpy as np

from xmodal._core.matrices import unit_rows
from xmodal._core.rows import Matrix, dense
from xmodal._solvers.contrastive.settings import ContrastiveSettings
from xmodal._solvers.fading import Fade
from xmodal._solvers.linalg import as_factors, project
from xmodal._solvers.subspace import canonical_directions
from xmodal._solvers.summary import Summary, ViewSummary

#: For aligned views, the `reach` over which what was learned fades.
REACH = 0.3


@dataclass(frozen=True)
class Tower:
    """Embeds x as (z, 1, relu((z, 1) @ hidden)) @ weights, where z are its `features`.

    `scales` multiply the centred columns. For a wide view they are a matrix instead, which
    projects it on its canonical directions.
    """

    mean: np.ndarray
    scales: np.ndarray
    hidden: np.ndarray
    weights: np.ndarray

    def features(self, block: Matrix) -> np.ndarray:
        """The block's features, centred and scaled to a mean variance of 1."""
        if self.scales.ndim == 2:
            return project(block, self.mean, self.scales)
        rounded = self.mean.astype(block.dtype)
        features = dense(block) - rounded
        features -= (self.mean - rounded).astype(block.dtype)
        features *= as_factors(self.scales, block.dtype)
        return features

    def embed(self, block: Matrix) -> np.ndarray:
        """Rows of length 1, in the block's float type."""
        features, d = self.features(block), len(self.hidden) - 1
        embeddings = features @ self.weights[:d] + self.weights[d]
        if self.hidden.size:
            units = features @ self.hidden[:d] + self.hidden[d]
            embeddings += np.maximum(units, 0, out=units) @ self.weights[d + 1 :]
        return unit_rows(embeddings).astype(block.dtype, copy=False)


def blended(block: Matrix, tower: Tower | None, blend: float) -> np.ndarray:
    """Embeddings whose products are (1 − blend) × the rows' cosine + blend × the learned one."""
    parts = [(1 - blend) ** 0.5 * dense(unit_rows(block))] if blend < 1 else []
    if tower is not None and blend > 0:
        parts.append(blend**0.5 * tower.embed(block))
    return np.hstack(parts, dtype=block.dtype)


def familiarity(fade: Fade, block: Matrix) -> np.ndarray:
    """A column: 1 for rows that are like the training items, and 0 for unfamiliar ones."""
    return fade.weights(fade.cosines(dense(block)), REACH)


def faded(embeddings: np.ndarray, weights: np.ndarray, width: int) -> np.ndarray:
    """Embeddings that keep their first `width` columns, the rows as given, and weigh the others."""
    parts = embeddings[:, :width], weights * embeddings[:, width:]
    return np.hstack(parts, dtype=embeddings.dtype)


def start(summary: Summary, ridges: np.ndarray, settings: ContrastiveSettings) -> list[Tower]:
    """Ridge CCA, with each component weighted by its correlation; or random weights."""
    directions, correlations = canonical_directions(summary, ridges, settings.n_components)
    if not len(correlations):
        raise ValueError("The views have nothing in common: no component was found.")
    towers = [_tower(v, d, correlations) for v, d in zip(summary.views, directions, strict=True)]
    if settings.init != "random":
        return towers
    random = np.random.default_rng(settings.seed)
    draws = [random.standard_normal(tower.weights.shape, np.float32) for tower in towers]
    return [replace(t, weights=w / len(w) ** 0.5) for t, w in zip(towers, draws, strict=True)]


def _tower(view: ViewSummary, directions: np.ndarray, correlations: np.ndarray) -> Tower:
    """Features and outputs have a mean variance of 1, so that one learning rate suits all data."""
    spreads = np.sqrt(np.einsum("ij,ij->j", view.covariance @ directions, directions))
    gains = correlations / np.sqrt(np.mean((spreads * correlations) ** 2))
    if len(view.covariance) == len(view.mean):
        unit = view.mean_eigenvalue**0.5
        scales, weights = view.scales / unit, directions * gains * unit
    else:
        spreads = np.maximum(spreads, 1e-6 * spreads.max())
        scales, weights = view.lift(directions / spreads), np.diag(spreads * gains)
    weights = np.vstack([weights, np.zeros(len(gains))], dtype=np.float32)
    return Tower(view.mean, scales, np.zeros((len(weights), 0), np.float32), weights)


def with_hidden_layer(tower: Tower, units: int, random: np.random.Generator) -> Tower:
    """The same function, with hidden units whose outputs start with no weight."""
    inputs, k = tower.weights.shape
    hidden = random.standard_normal((inputs, units), np.float32) / inputs**0.5
    weights = np.vstack([tower.weights, np.zeros((units, k), np.float32)])
    return replace(tower, hidden=hidden, weights=weights)
