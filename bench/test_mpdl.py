"""MPDL beside its NumPy statement, on generated features shaped like NUS-WIDE's."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import xmodal as xm
from bench.data import generated_features, random_labels
from tests.reference import mpdl as reference
from xmodal._core.work import SERIAL
from xmodal._kernels import fista, pacing
from xmodal._solvers.mpdl.codes import Atoms
from xmodal._solvers.mpdl.coordinates import N_LEADING
from xmodal._solvers.mpdl.graph import neighbour_graph, no_graph

ALPHA, GAMMA = 0.05, 0.2
SOFT_THRESHOLD = "Soft-threshold step, 2 × 20,000 × 64"
PACING = "Pacing losses and selection, 2 × 20,000 × 500"
THREADS = {"xmodal": 1, "xmodal, 2 threads": 2}


@cache
def pairs(n_rows, small):
    return generated_features(random_labels(n_rows, 20), *((40, 30) if small else (500, 1000)))


@pytest.mark.parametrize("who", ["NumPy", *THREADS])
def test_fit(race, small, who):
    """Both whiten, find exact neighbours, start alike and run the same iterations, in float32."""
    views, work = (
        pairs(400 if small else 20_000, small),
        "MPDL fit, 20,000 × (500 + 1,000), 64 atoms",
    )
    groups = np.arange(len(views)) % 10
    model = xm.MPDL(8 if small else 64, ridge=1.0, standardize=True, neighbors="exact")
    model.set_params(max_iter=11, code_iter=10, tol=0)
    if who == "NumPy":
        with threadpool_limits(1):
            fit = lambda: reference.fit(views.arrays, groups, model, N_LEADING)  # noqa: E731
            objectives = race(work, who, fit, rounds=1, warm=False)[0]
        history = model.fit(views, pace_groups=groups).history_
        assert history[-1]["objective"] == pytest.approx(objectives[-1], rel=0.01)
    else:
        model.set_params(n_threads=THREADS[who]).fit(views[:200])
        race(
            work, who, lambda: model.fit_transform(views, pace_groups=groups), rounds=2, warm=False
        )


class Step:
    """Two views of 500 features, and codes of 64 atoms."""

    def __init__(self, n_rows):
        random = np.random.default_rng(0)
        self.n = n_rows
        self.X = random.standard_normal((2, n_rows, 500), np.float32)
        self.D = random.standard_normal((2, 64, 500), np.float32) / 500**0.5
        self.point, self.codes = random.standard_normal((2, 2, n_rows, 64), np.float32)
        self.correlations = self.X @ self.D.transpose(0, 2, 1)
        self.squares = (self.X**2).sum(axis=(0, 2), dtype=np.float64)
        self.atoms = Atoms.of(list(self.D), np.dtype(np.float32))
        self.selected = np.ones(n_rows, np.uint8)
        self.sizes = random.integers(100, 200, n_rows).astype(float)


@pytest.fixture(scope="module")
def step(small):
    return Step(500 if small else 20_000)


@pytest.mark.parametrize("who", ["NumPy", "NumPy, from Gram matrices", "xmodal"])
def test_soft_threshold_step(race, step, who):
    """Gradient, shrinkage, momentum and the sums that decide on restarting and stopping."""
    point, grams, correlations = step.point, step.atoms.grams, step.correlations
    curvatures = (step.atoms.norms + 2 * GAMMA).astype(np.float32)
    codes, following = step.codes.copy(), np.empty_like(point)

    def residuals():
        return shrink((point @ step.D - step.X) @ step.D.transpose(0, 2, 1))

    def from_grams():
        return shrink(point @ grams - correlations)

    def shrink(slope):
        size = 1 / curvatures[:, None, None]
        slope += GAMMA * (point - point[::-1])
        new = reference.soft_threshold(point - size * slope, ALPHA / 2 * size)
        moved, change = point - new, new - codes
        sums = np.vdot(moved, moved), np.vdot(moved, change), np.vdot(new, new)
        return new, new + 0.5 * change, sums

    graph = no_graph(2 * step.n, np.float32)
    fixed = (correlations, step.atoms.panels, curvatures, step.selected, graph)

    def kernel():
        sums = fista.step(point, codes, following, *fixed, (ALPHA, 0, GAMMA), 0.5, 0, step.n)
        return codes, following, sums

    with threadpool_limits(1):
        function = {"NumPy": residuals, "xmodal": kernel}.get(who, from_grams)
        found = race(SOFT_THRESHOLD, who, function, rounds=20)
    assert_allclose(found[0], from_grams()[0], atol=1e-4)


@pytest.mark.parametrize("who", ["NumPy", "NumPy, from Gram matrices", "xmodal"])
def test_pacing(race, step, who):
    codes, grams, mu = step.codes, step.atoms.grams, 180_000.0
    losses, selected = np.empty(step.n), step.selected.copy()

    def residuals():
        return reference.losses(step.X, step.D, codes, GAMMA) * step.sizes < mu

    def from_grams():
        errors = (codes * (codes @ grams - 2 * step.correlations)).sum(axis=(0, 2)) + step.squares
        return (errors + GAMMA * ((codes[0] - codes[1]) ** 2).sum(axis=1)) * step.sizes < mu

    def kernel():
        pacing.losses(codes, step.correlations, grams, step.squares, GAMMA, 0, step.n, losses)
        pacing.admit(losses * step.sizes, mu, codes, step.point, selected, 0, step.n)
        return selected

    function = {"NumPy": residuals, "xmodal": kernel}.get(who, from_grams)
    with threadpool_limits(1):
        found = race(PACING, who, function, rounds=20)
    assert np.mean(found == residuals()) > 0.999


@pytest.mark.parametrize("who", ["matrix multiply", "memory traffic"])
@pytest.mark.parametrize("work", [SOFT_THRESHOLD, PACING], ids=["soft_threshold", "pacing"])
def test_limits_of_the_steps(race, step, work, who):
    """The product with the Gram matrices, kept in the cache; and the reads and writes alone."""
    codes, following = step.codes.copy(), np.empty_like(step.point)
    tile, out = codes[:, :500].copy(), following[:, :500].copy()

    def multiply():
        for _ in range(step.n // 500):
            np.matmul(tile, step.atoms.grams, out=out)

    def traffic():
        if work == PACING:
            return np.vdot(codes, step.correlations)
        return np.add(step.point, step.correlations, following), np.negative(codes, codes)

    with threadpool_limits(1):
        race(work, who, multiply if who == "matrix multiply" else traffic, rounds=20)


@pytest.mark.parametrize("who", ["xmodal", "exact"])
def test_neighbours(race, small, who):
    """The approximate graph beside the exact one."""
    counts = pairs(600 if small else 40_000, small)["image"]
    counts = counts - counts.mean(axis=0)
    points = np.ascontiguousarray(counts @ np.linalg.eigh(counts.T @ counts)[1][:, -N_LEADING:])

    def find(points):
        return neighbour_graph(points, 5, "exact" if who == "exact" else "approximate", SERIAL)

    with threadpool_limits(1):
        find(points[:500])
        race("5 neighbours of 40,000 × 64", who, lambda: find(points), rounds=1, warm=False)
