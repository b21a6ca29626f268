"""Linear cross-modal hashing."""

from typing import Any

import numpy as np

from xmodal._core.params import check_float, check_int
from xmodal._models.linear import warn_fewer_components
from xmodal._solvers.linalg import Scaling, fix_signs
from xmodal.baselines._sampled import SampledModel

N_BITS, MAX_CLUSTERS, ROWS_A_CLUSTER, LLOYD_STEPS = 16, 300, 20, 20


class LCMH(SampledModel):
    """Linear cross-modal hashing, after Zhu, Huang, Shen and Zhao (2013): ±1 codes.

    For two views, without labels. An item is described by its nearness to a few k-means centroids
    of its view. The orthonormal projections of these descriptions that differ least between the
    views are cut at their training medians.

    Parameters
    ----------
    n_components : int, optional
        The number of bits. By default 16, or as many as the centroids allow.
    n_clusters : int, optional
        The number of centroids of each view. By default one for every 20 pairs, from 16 to 300.
    n_neighbors : int
        The nearest centroids that describe an item.
    sigma : float
        Nearness is exp(−distance² / sigma), where a row's mean squared distance to its nearest
        centroid is 1.
    standardize : bool or "soft"
        As in `CCA`.
    max_samples : int
        The maximum number of pairs to train on. Each view's 512 leading principal components are
        used.
    random_state, n_threads, verbose
        As in `SCM`.

    Attributes
    ----------
    centroids_, projections_, thresholds_ : list of arrays, one per view
        The k-means centroids, each bit's direction, and the value at which it flips.
    """

    _saved = "centroids_ projections_ thresholds_ _widths_ _n_neighbors_"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_clusters: int | None = None,
        n_neighbors: int = 10,
        sigma: float = 0.2,
        standardize: Scaling = "soft",
        max_samples: int = 20_000,
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_clusters = n_clusters
        self.n_neighbors = n_neighbors
        self.sigma = sigma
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
        if self.n_clusters is not None:
            check_int("n_clusters", self.n_clusters, 2)
        check_int("n_neighbors", self.n_neighbors)
        check_float("sigma", self.sigma, positive=True)

    def _learn(self, views: list[np.ndarray], random: np.random.Generator) -> None:
        count = self.n_clusters or min(max(len(views[0]) // ROWS_A_CLUSTER, N_BITS), MAX_CLUSTERS)
        starts = _new_first(views, random.permutation(len(views[0])))[:count]
        self.centroids_ = self._work.map(lambda view: _k_means(view, view[starts]), views)
        self._n_neighbors_ = self.n_neighbors
        self._widths_ = [
            self.sigma * max(float(_squared_distances(view, centroids).min(axis=1).mean()), 0.1)
            for view, centroids in zip(views, self.centroids_, strict=True)
        ]
        first, second = (self._nearness(view, i) for i, view in enumerate(views))
        differences = np.hstack([first, -second])
        scatter = differences.T @ differences
        # The constant vector, on which the views always agree, is moved to the far end. Separate
        # clumps of centroids give equal eigenvalues, which a slight slope orders, not the rounding.
        slope = np.diag(np.linspace(0, 1e-7, len(scatter)))
        vectors = np.linalg.eigh(scatter + np.trace(scatter) / len(scatter) * (1 + slope))[1]
        self.n_components_ = min(self.n_components or N_BITS, *map(len, self.centroids_))
        warn_fewer_components(self.n_components, self.n_components_)
        self.projections_ = fix_signs(*np.split(vectors[:, : self.n_components_], [first.shape[1]]))
        self.thresholds_ = [
            np.median(nearness @ projection, axis=0) + 1e-6  # the median's own row stays below
            for nearness, projection in zip((first, second), self.projections_, strict=True)
        ]

    def _encode(self, points: np.ndarray, position: int) -> np.ndarray:
        values = self._nearness(points, position) @ self.projections_[position]
        return np.where(values > self.thresholds_[position], 1.0, -1.0)

    def _nearness(self, points: np.ndarray, position: int) -> np.ndarray:
        distances = _squared_distances(points, self.centroids_[position])
        nearest = np.sort(distances, axis=1)[:, : self._n_neighbors_]
        nearness = np.exp((nearest[:, :1] - distances) / self._widths_[position])
        nearness[distances > nearest[:, -1:]] = 0
        return nearness / nearness.sum(axis=1, keepdims=True)


def _new_first(views: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    """Rows that repeat an earlier one's item go last, since equal centroids would merge."""
    repeats = np.zeros(len(order))
    for view in views:
        repeats[np.unique(view[order, 0].round(9), return_index=True)[1]] -= 1
    return order[np.argsort(repeats, kind="stable")]


def _squared_distances(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Ties, which counts and tags are full of, go to the earlier centroid whatever the rounding."""
    lengths = (centroids**2).sum(axis=1) + 1e-8 * np.arange(len(centroids))
    return (points**2).sum(axis=1)[:, None] - 2 * points @ centroids.T + lengths


def _k_means(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Lloyd's steps. A centroid that is left with no rows is dropped."""
    for _ in range(LLOYD_STEPS):
        nearest = _squared_distances(points, centroids).argmin(axis=1)
        centroids = np.array([points[nearest == i].mean(axis=0) for i in np.unique(nearest)])
    return centroids
