"""MPDL's kernels and steps, against the formulas."""

from itertools import combinations_with_replacement, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri
from sklearn.linear_model import Lasso

from tests.reference import mpdl as reference
from xmodal._core.work import SERIAL, Work
from xmodal._kernels import load
from xmodal._solvers.mpdl.codes import Atoms, solve_codes
from xmodal._solvers.mpdl.graph import neighbour_graph, stack
from xmodal._solvers.mpdl.pacing import Sketch, matched_share

ALPHA, BETA, GAMMA = PENALTIES = (0.7, 0.3, 1.5)
both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])
any_shape = pytest.mark.parametrize(("n_views", "n_atoms"), [(2, 1), (2, 37), (3, 7), (2, 211)])


class Problem:
    def __init__(self, n_views=2, n_atoms=5, n_rows=70, dtype=np.float64, seed=0):
        random = np.random.default_rng(seed)
        self.X = [random.normal(size=(n_rows, 8 + i)) for i in range(n_views)]
        self.D = [random.normal(size=(n_atoms, x.shape[1])) / 3 for x in self.X]
        self.S = random.normal(size=(n_views, n_rows, n_atoms)).astype(dtype)
        self.v = (random.random(n_rows) < 0.7).astype(np.uint8)
        graphs = [reference.gaussian_graph(x, 4) for x in self.X]
        self.L, self.graph = list(map(reference.laplacian, graphs)), stack(graphs, dtype)
        self.correlations = np.array([x @ d.T for x, d in zip(self.X, self.D, strict=True)], dtype)
        self.atoms = Atoms.of(self.D, np.dtype(dtype))
        self.squares = sum((x**2).sum(axis=1) for x in self.X)
        self.close = dict.fromkeys(("rtol", "atol"), 1e-4 if dtype == np.float32 else 1e-10)

    def objective(self, S, penalties=PENALTIES):
        return reference.objective(self.X, self.D, S, self.v, self.L, *penalties)

    def step(self, kernel, codes, penalties=PENALTIES, momentum=0.0):
        following = np.empty_like(codes)
        curvatures = (self.atoms.norms + GAMMA * len(codes)).astype(codes.dtype)
        panels = kernel.in_panels(self.atoms.grams)
        fixed = (self.correlations, panels, curvatures, self.v, self.graph, penalties)
        halves = [(0, 3), (3, len(self.v))]
        sums = [kernel.step(self.S, codes, following, *fixed, momentum, *h) for h in halves]
        return following, np.sum(sums, axis=0)

    def solve(self, max_iter, tol=0.0, penalties=PENALTIES):
        codes = self.S.copy()
        fixed = (self.correlations, self.atoms, self.v, self.graph, penalties)
        return codes, solve_codes(codes, *fixed, (max_iter, tol), SERIAL)


@both_types
@any_shape
def test_a_step_is_eq_10(variant, dtype, n_views, n_atoms):
    p = Problem(n_views, n_atoms, dtype=dtype)
    before = p.S[:, ::-1].copy()
    codes = before.copy()
    following, sums = p.step(load(variant, "fista"), codes, momentum=0.4)
    t = reference.step_sizes(p.D, p.v, p.L, BETA, GAMMA)
    slope = reference.gradient(p.X, p.D, p.S.astype(float), p.v, p.L, BETA, GAMMA)
    new = reference.soft_threshold(p.S - t * slope, ALPHA * t)
    assert_allclose(codes, new, **p.close)
    assert_allclose(following, new + 0.4 * (new - before), **p.close)
    terms = [(p.S - new) ** 2, (p.S - new) * (new - before), new**2]
    assert_allclose(sums, [(term / t / 2).sum() for term in terms], **p.close)


def test_the_gradient_by_finite_differences(variant):
    p, smooth = Problem(3, 3, n_rows=9), (0.0, BETA, GAMMA)
    codes = p.S.copy()
    p.step(load(variant, "fista"), codes, smooth)
    slope = (p.S - codes) / reference.step_sizes(p.D, p.v, p.L, BETA, GAMMA)
    for nudge, value in zip(1e-5 * np.eye(p.S.size), slope.ravel(), strict=True):
        up, down = (p.objective(p.S + sign * nudge.reshape(p.S.shape), smooth) for sign in (1, -1))
        assert (up - down) / 2e-5 == pytest.approx(value, abs=1e-6)


@both_types
@any_shape
def test_terms_losses_and_agreements(variant, dtype, n_views, n_atoms):
    p, pacing, out = Problem(n_views, n_atoms, dtype=dtype), load(variant, "pacing"), np.empty(70)
    p.S[0, 5] = 0
    exact = p.S.astype(float)
    terms = [p.objective(exact, w) - p.objective(exact, (0, 0, 0)) for w in np.eye(3)]
    found = load(variant, "fista").penalty_terms(p.S, p.v, p.graph, 0, 70)
    assert_allclose(found, terms, **p.close)
    pacing.losses(p.S, p.correlations, p.atoms.grams, p.squares, GAMMA, 0, 70, out)
    assert_allclose(out, reference.losses(p.X, p.D, exact, GAMMA), **p.close)
    pacing.agreements(p.S, 0, 70, out)
    assert_allclose(out, reference.agreements(exact), **p.close)


@pytest.mark.parametrize("mu", [0.0, 90.0, 200.0, 1e6])
def test_eq_14_is_the_best_of_all_selections(variant, mu):
    p, sizes = Problem(n_rows=9), np.repeat([2.0, 3, 4], [2, 3, 4])
    losses = reference.losses(p.X, p.D, p.S, GAMMA)
    best = min(product((0, 1), repeat=9), key=lambda v: v @ (losses - mu / sizes))
    selected, codes = p.v.copy(), np.zeros_like(p.S)
    load(variant, "pacing").admit(losses * sizes, mu, p.S, codes, selected, 0, 9)
    assert_array_equal(selected, best)
    assert_array_equal(codes, p.S * (selected > p.v)[:, None])


def test_codes_meet_their_optimality_conditions_and_fista_stops():
    p = Problem(3)
    codes, iterations = p.solve(5000, 1e-11)
    slope = reference.gradient(p.X, p.D, codes, p.v, p.L, BETA, GAMMA)
    assert iterations < 500 and 0.1 < np.mean(codes == 0) < 0.9
    assert_allclose(slope[codes != 0], -ALPHA * np.sign(codes[codes != 0]), atol=1e-7)
    assert np.abs(slope[codes == 0]).max() <= ALPHA + 1e-7


def test_uncoupled_codes_are_scikit_learns_lasso():
    p = Problem()
    codes, _ = p.solve(5000, 1e-11, (ALPHA, 0.0, 0.0))
    for x, d, found in zip(p.X, p.D, codes, strict=True):
        lasso = Lasso(ALPHA / 2 / x.shape[1], fit_intercept=False, tol=1e-12).fit(d.T, x.T)
        assert_allclose(found, lasso.coef_ * p.v[:, None], atol=1e-6)


@given(st.integers(0, 1000), st.integers(1, 12), st.tuples(*[st.sampled_from([0.0, 0.1, 9.0])] * 3))
def test_the_code_step_never_raises_the_objective(seed, max_iter, penalties):
    p = Problem(n_rows=12, seed=seed)
    for _ in range(3):
        before, p.S = p.objective(p.S, penalties), p.solve(max_iter, 0.0, penalties)[0]
        assert p.objective(p.S, penalties) <= before * (1 + 1e-12)


@both_types
@pytest.mark.parametrize(("n", "depth", "k"), [(2, 1, 1), (96, 3, 95), (333, 37, 4), (250, 2, 3)])
def test_the_search_is_exact_where_float32_products_are_not(variant, dtype, n, depth, k):
    random, kernel = np.random.default_rng(0), load(variant, "neighbours")
    points = (random.integers(9, size=(n, depth)) + 1e5 * random.integers(2, size=(n, 1))) * 2.0**40
    squares = cdist(points.astype(dtype), points.astype(dtype), "sqeuclidean")
    np.fill_diagonal(squares, np.inf)
    search = kernel.Search(points := points.astype(dtype), k)
    blocks = [slice(at, min(at + kernel.BLOCK_UNIT, n)) for at in range(0, n, kernel.BLOCK_UNIT)]
    for both in reversed(list(combinations_with_replacement(blocks, 2))):
        search.compare(points, *both)
    assert_array_equal(search.ids, np.argsort(squares, kind="stable")[:, :k])
    assert_allclose(search.squares, np.sort(squares)[:, :k])


@pytest.mark.parametrize("n", [380, 400])
def test_the_graph_has_gaussian_weights_between_neighbours_in_any_blocks(monkeypatch, n):
    monkeypatch.setattr("xmodal._solvers.mpdl.neighbours.SEARCH_ROWS", 96)
    points = np.random.default_rng(0).normal(size=(n, 6))
    found = neighbour_graph(points, 4, "exact", Work(3))
    assert_allclose(found.toarray(), reference.gaussian_graph(points, 4).toarray(), atol=1e-10)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_rows_that_overflowed_are_refused():
    with pytest.raises(ValueError, match="rescale"):
        neighbour_graph(np.array([[0], [1], [np.inf]]), 1, "exact", SERIAL)


def test_duplicate_rows_are_not_their_own_neighbours():
    graph = neighbour_graph(np.repeat(np.eye(2), 10, axis=0), 3, "exact", SERIAL).toarray()
    assert not graph.diagonal().any() and not graph[:10, 10:].any()
    assert (graph.sum(axis=1) >= 3).all()


def test_the_approximate_graph_is_near_the_exact_one_on_any_number_of_threads():
    points = np.random.default_rng(0).normal(size=(3000, 5))
    exact = neighbour_graph(points, 5, "exact", SERIAL)
    one, three = (neighbour_graph(points, 5, "approximate", Work(n)) for n in (1, 3))
    assert (one != three).nnz == 0
    assert 0.9 < one.multiply(exact).nnz / exact.nnz < 1


def test_the_approximate_graph_of_equal_rows_and_of_lone_ones():
    points = np.zeros((9000, 2))
    points[[0, 500, 1000]] = [[1e30, 0], [0, 1e30], [-1e30, 0]]
    for rows in (points, points[1001:]):
        graph = neighbour_graph(rows, 3, "approximate", SERIAL)
        assert not graph.diagonal().any() and 0 < graph.data.min() <= graph.data.max() <= 1
        assert (np.diff(graph.indptr)[~rows.any(axis=1)] >= 3).all()


@given(st.lists(st.integers(1, 400), min_size=1, max_size=5), st.floats(0.01, 1))
def test_added_sketches_give_nearly_the_quantile_of_all_the_values(lengths, share):
    parts = [np.random.default_rng(i).normal(i, size=n) for i, n in enumerate(lengths)]
    values = np.concatenate(parts)
    for points, slack in ((400, 1), (20, 1 + len(values) / 20 + len(parts))):
        first, *others = (Sketch.of(part, points) for part in parts)
        count = np.sum(values <= sum(others, first).quantile(share))
        assert abs(count - share * len(values)) <= slack


def test_only_pairs_that_stand_apart_from_the_rest_count_as_mismatched():
    uniform = np.linspace(0, 1, 1000)
    assert matched_share(np.r_[uniform, np.zeros(3000)]) == pytest.approx(0.75)
    weak = ndtr(ndtri(uniform) - 0.7)
    assert matched_share(weak) == matched_share(uniform) == matched_share(0 * uniform) == 1
