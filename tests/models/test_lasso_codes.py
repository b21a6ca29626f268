import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import sparse_encode
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

import xmodal as xm
from tests.reference.sparse_coding import objective, violation

pytestmark = pytest.mark.filterwarnings(
    "error::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning"
)

RANDOM = np.random.default_rng(0)
X, ATOMS = RANDOM.standard_normal((60, 30)), RANDOM.standard_normal((20, 30))
CODES = xm.lasso_codes(X, ATOMS, 4.0)
ROTATION = np.linalg.qr(RANDOM.standard_normal((30, 30)))[0]
HARD = {
    "overcomplete": RANDOM.standard_normal((150, 12)),
    "ill-conditioned": ROTATION * np.logspace(0, -6, 30) @ ROTATION[::-1],
    "smooth bumps": np.exp(-50 * np.subtract.outer(*(np.linspace(0, 1, n) for n in (80, 40))) ** 2),
    "zero and duplicate": np.vstack([0 * ATOMS[:2], ATOMS, ATOMS, -2 * ATOMS[:5]]),
    "near duplicates": np.vstack([ATOMS, ATOMS + 1e-4 * RANDOM.standard_normal(ATOMS.shape)]),
    "averages of atoms": np.vstack([ROTATION[:8], RANDOM.dirichlet(np.ones(8), 20) @ ROTATION[:8]]),
    "unequal lengths": ATOMS * np.logspace(-3, 3, 20)[:, None],
    "ties": RANDOM.integers(0, 2, (60, 8)).astype(float),
}


def test_against_scikit_learn():
    descent = Lasso(2.0 / X.shape[1], fit_intercept=False, tol=1e-12, max_iter=10_000)
    assert 0.2 < np.mean(CODES != 0) < 0.8
    assert_allclose(CODES, sparse_encode(X, ATOMS, algorithm="lasso_lars", alpha=2.0), atol=1e-6)
    assert_allclose(CODES, descent.fit(ATOMS.T, X.T).coef_, atol=1e-6)


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("share", [0.1, 1e-3, 1e-6])
def test_hard_dictionaries_meet_the_optimality_conditions(kind, share):
    atoms, random = HARD[kind], np.random.default_rng(1)
    rows = random.standard_normal((32, len(atoms))) @ atoms + random.random((32, atoms.shape[1]))
    rows = rows.astype(np.float32)
    alpha = share * np.abs(rows @ atoms.T).max()
    codes = xm.lasso_codes(rows.astype(float), atoms, alpha)
    assert violation(rows, atoms, codes, alpha) < 1e-4
    single = xm.lasso_codes(rows, atoms, alpha)
    assert single.dtype == np.float32
    assert_allclose(*(objective(rows, atoms, s, alpha) for s in (single, codes)), rtol=1e-4)


@given(
    st.integers(1, 40), st.integers(1, 70), st.integers(1, 25), st.integers(-3, 1), st.booleans()
)
def test_any_shape_is_solved(n_rows, n_atoms, width, exponent, whole):
    random = np.random.default_rng([n_rows, n_atoms, width])
    rows, atoms = (random.standard_normal((n, width)) for n in (n_rows, n_atoms))
    if whole:
        rows, atoms = rows.round(), atoms.round()
    alpha = 10.0**exponent
    assert violation(rows, atoms, xm.lasso_codes(rows, atoms, alpha), alpha) < 1e-8


def test_many_equally_good_atoms():
    assert_allclose(xm.lasso_codes(np.ones(200), np.eye(200), 1), np.full((1, 200), 0.5))


def test_of_parallel_atoms_only_the_first_longest_is_used():
    codes = xm.lasso_codes(X, np.vstack([0 * ATOMS, ATOMS / 2, ATOMS, -ATOMS]), 4.0)
    assert_allclose(codes[:, 40:60], CODES, atol=1e-12)
    assert not codes[:, :40].any() and not codes[:, 60:].any()


@pytest.mark.parametrize("kind", ["overcomplete", "zero and duplicate", "unequal lengths"])
def test_alpha_zero_is_the_shortest_least_squares_solution(kind):
    atoms = HARD[kind]
    rows = X[:, : atoms.shape[1]]
    expected = np.linalg.lstsq(atoms.T, rows.T)[0].T
    assert_allclose(xm.lasso_codes(rows, atoms, 0), expected, rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize("alpha", [0, 1])
def test_zero_rows_and_a_zero_dictionary(alpha):
    assert not xm.lasso_codes(0 * X, ATOMS, alpha).any()
    assert not xm.lasso_codes(X, 0 * ATOMS, alpha).any()
    assert xm.lasso_codes(X[:0], ATOMS, alpha).shape == (0, 20)


@pytest.mark.parametrize(("dtype", "big"), [(np.float32, 1e15), (np.float64, 1e150)])
@pytest.mark.parametrize("powers", [(1, 1), (1, -1), (-1, 1), (-1, -1), (2, 0), (-2, 0)])
def test_any_scale(dtype, big, powers):
    a, b = (big**power for power in powers)
    codes = xm.lasso_codes((a * X).astype(dtype), (b * ATOMS).astype(dtype), 4.0 * a * b)
    assert_allclose(codes.astype(float) * (b / a), CODES, atol=1e-5)


def test_a_huge_alpha_gives_zeros():
    assert not xm.lasso_codes(X.astype(np.float32) * 1e-20, ATOMS, 1e300).any()


def test_a_row_does_not_depend_on_its_neighbours():
    others = np.vstack([1e9 * X, np.tile(X, (20, 1)), X[7]])
    codes = xm.lasso_codes(others, ATOMS, 4.0, n_threads=1)
    assert_allclose(codes[-1:], xm.lasso_codes(X[7], ATOMS, 4.0), atol=1e-14)
    assert_array_equal(xm.lasso_codes(others, ATOMS, 4.0, n_threads=3), codes)


def test_sparse_integer_and_stored_input(tmp_path):
    counts = np.clip(60 * X, 0, 255).astype(np.uint8)
    expected = xm.lasso_codes(counts.astype(float), ATOMS, 50)
    np.save(tmp_path / "x.npy", np.asfortranarray(counts))
    stored = np.load(tmp_path / "x.npy", mmap_mode="r")
    for rows in (counts, counts.tolist(), sparse.coo_matrix(counts), stored):
        assert_allclose(xm.lasso_codes(rows, sparse.csc_array(ATOMS), 50), expected, atol=1e-10)


def test_dask_input_gives_a_lazy_result():
    da = pytest.importorskip("dask.array")
    codes = xm.lasso_codes(da.from_array(X, chunks=(25, 10)), ATOMS, 4.0)
    assert isinstance(codes, da.Array)
    assert_allclose(codes.compute(), CODES, atol=1e-12)


def test_rows_that_do_not_converge_are_counted(monkeypatch):
    monkeypatch.setattr("xmodal._solvers.lasso.MAX_ROUNDS", {np.dtype(float): 1})
    with pytest.warns(ConvergenceWarning, match="of 3 rows") as caught:
        xm.lasso_codes(np.vstack([X[:3], 0 * X]), ROTATION, 1e-3)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, ATOMS.T, 1), "transposed"),
        ((X, ATOMS[:0], 1), "no atoms"),
        ((X, ATOMS, -1), "alpha"),
        ((X, ATOMS, np.nan), "alpha"),
        ((X * np.nan, ATOMS, 1), "X has NaN at row 0"),
        ((X, ATOMS + np.inf, 1), "dictionary has infinity"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        xm.lasso_codes(*arguments)


def test_too_many_atoms_are_refused():
    with pytest.raises(MemoryError, match="1,000,000 atoms"):
        xm.lasso_codes(np.ones(2), np.ones((1_000_000, 2)), 1)
