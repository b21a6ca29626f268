import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.reference import sparse_coding as reference
from xmodal import _kernels
from xmodal._core.work import SERIAL, Work
from xmodal._solvers import lasso
from xmodal._solvers.lasso import solve_lasso


def problem(n_rows, n_atoms, width, seed=0):
    random = np.random.default_rng(seed)
    atoms = random.standard_normal((n_atoms, width)) * random.uniform(0.5, 2, (n_atoms, 1))
    return random.standard_normal((n_rows, width)), atoms / width**0.5


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 3e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize(("n_rows", "n_atoms"), [(1, 1), (17, 7), (50, 45)])
def test_every_build_matches_the_plain_statement(
    variant, monkeypatch, dtype, error, n_rows, n_atoms
):
    monkeypatch.setattr(lasso, "kernel", _kernels.load(variant, "lasso"))
    X, atoms = problem(n_rows, n_atoms, 120)
    codes = solve_lasso(atoms @ atoms.T, (X @ atoms.T).astype(dtype), 0.5, SERIAL, tol=0)
    assert codes.dtype == dtype
    assert_allclose(codes, reference.lasso(X, atoms, 0.5, sweeps=60), atol=error)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_gets_the_same_bits_in_any_lane_and_on_any_threads(dtype):
    X, atoms = problem(1100, 40, 25)
    gram, correlations = atoms @ atoms.T, (X @ atoms.T).astype(dtype)
    codes = solve_lasso(gram, correlations, 0.7, SERIAL)
    assert_array_equal(solve_lasso(gram, correlations[::-1], 0.7, Work(3))[::-1], codes)
    assert_array_equal(solve_lasso(gram, correlations[5:6], 0.7, SERIAL), codes[5:6])


def test_any_start_leads_to_the_minimiser_and_no_round_loses_ground():
    X, atoms = problem(40, 90, 60)
    given = (atoms @ atoms.T, X @ atoms.T, 0.3, SERIAL)
    codes = start = np.random.default_rng(1).standard_normal((40, 90))
    kept = start.copy()
    for _ in range(4):
        before = reference.objective(X, atoms, codes, 0.3)
        codes = solve_lasso(*given, start=codes, max_rounds=1)
        assert (reference.objective(X, atoms, codes, 0.3) <= before + 1e-10).all()
    assert_allclose(solve_lasso(*given, start=start, tol=0), solve_lasso(*given, tol=0), atol=1e-9)
    assert_array_equal(start, kept)


def test_a_start_is_forgotten_where_zero_is_best():
    codes = solve_lasso(np.eye(3), np.full((2, 3), 1e-30), 1.0, SERIAL, start=np.ones((2, 3)))
    assert not codes.any()


def test_a_working_set_beyond_memory_is_refused(monkeypatch):
    monkeypatch.setattr("xmodal._core.memory.SMALL", 0)
    monkeypatch.setattr("xmodal._core.memory.available_memory", lambda: 1000)
    with pytest.raises(MemoryError, match="Raise alpha"):
        solve_lasso(np.eye(9), np.ones((1, 9)), 0.1, SERIAL)
