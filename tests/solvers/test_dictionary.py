import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import dict_learning

from tests.reference import sparse_coding as reference
from xmodal import _kernels
from xmodal._core.work import SERIAL, Work
from xmodal._solvers import dictionary
from xmodal._solvers.dictionary import update_dictionary
from xmodal._solvers.dictionary_learning import learn_dictionary, replace_atoms


def planted(n_rows, n_atoms, width, seed=0):
    random = np.random.default_rng(seed)
    atoms = random.standard_normal((n_atoms, width))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    codes = random.standard_normal((n_rows, n_atoms)) * (random.random((n_rows, n_atoms)) < 0.2)
    return codes @ atoms + 0.01 * random.standard_normal((n_rows, width)), atoms, codes


def learn(X, n_atoms, alpha=0.2, work=SERIAL, **options):
    return learn_dictionary(X, n_atoms, alpha, work, np.random.default_rng(0), **options)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize(("n_atoms", "width"), [(2, 1), (37, 53)])
def test_every_build_matches_the_plain_sweep(variant, monkeypatch, dtype, error, n_atoms, width):
    monkeypatch.setattr(dictionary, "kernel", _kernels.load(variant, "dictionary"))
    X, _, codes = planted(200, n_atoms, width)
    codes[:, 1] = 0
    start = planted(1, n_atoms, width, seed=1)[1].astype(dtype)
    atoms, unused = update_dictionary(start, codes.T @ codes, codes.T @ X, max_sweeps=1)
    assert atoms.dtype == dtype and np.flatnonzero(unused).tolist() == [1]
    assert_allclose(atoms, reference.dictionary_sweep(X, start, codes), atol=error)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_sweeps_never_raise_the_objective_and_end_at_the_constrained_minimum(scale):
    X, _, codes = planted(100, 20, 30)
    codes *= np.linspace(0.5, 2, 20)
    atoms = planted(1, 20, 30, seed=1)[1].astype(np.float32)
    gram, products = codes.T @ codes, codes.T @ X
    errors = []
    for _ in range(40):
        errors.append(reference.objective(X, atoms, codes, 0).sum())
        atoms = update_dictionary(atoms, gram * scale**2, products * scale**2, max_sweeps=1)[0]
    assert np.diff(errors).max() < 1e-4
    lengths, pull = np.linalg.norm(atoms, axis=1), products - gram @ atoms
    multipliers = np.vecdot(pull, atoms)
    assert lengths.max() < 1 + 1e-6 and lengths.min() < 0.9 and multipliers.min() > -1e-3
    assert_allclose(pull, (multipliers * (lengths > 0.9999))[:, None] * atoms, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_planted_atoms_are_found_and_the_codes_are_theirs(dtype):
    X, truth, _ = planted(2000, 12, 30)
    atoms, codes = learn(X.astype(dtype), 12)
    assert atoms.dtype == codes.dtype == dtype
    assert np.abs(truth @ atoms.T).max(axis=1).min() > 0.99
    assert reference.violation(X, atoms, codes, 0.2) < 1e-3


def test_the_objective_is_as_low_as_scikit_learns():
    X = planted(200, 8, 15)[0]
    codes, atoms, _ = dict_learning(X, 8, alpha=0.1, method="cd", max_iter=15, random_state=0)
    theirs = reference.objective(X, atoms, codes, 0.2).sum()
    assert reference.objective(X, *learn(X, 8), 0.2).sum() < 1.001 * theirs


def test_threads_and_sparse_storage_change_nothing():
    X = planted(1500, 10, 20)[0]
    X[np.abs(X) < 0.3] = 0
    atoms = learn(X, 10, max_iter=3)[0]
    assert_array_equal(learn(X, 10, work=Work(3), max_iter=3)[0], atoms)
    assert_allclose(learn(sparse.csr_array(X), 10, max_iter=3)[0], atoms, atol=1e-8)


def test_repeated_rows_leave_no_atom_unused():
    X = np.repeat(np.eye(6), [200, 1, 1, 1, 1, 1], axis=0)
    atoms, codes = learn(X, 6)
    assert codes.any(axis=0).all()
    assert_allclose(np.abs(atoms).max(axis=0), 1, atol=1e-3)


@pytest.mark.parametrize("X", [np.zeros((5, 3)), np.eye(2, 3)])
def test_more_atoms_than_useful_rows(X):
    atoms, codes = learn(X, 4)
    assert_allclose(np.linalg.norm(atoms, axis=1), 1)
    assert reference.violation(X, atoms, codes, 0.2) < 1e-9


def test_an_unused_atom_turns_to_the_largest_residual():
    atoms, X = np.array([[1.0, 0, 0], [1, 0, 0]]), np.array([[9.0, 1, 0], [1, 0, -2]])
    replace_atoms(atoms, np.array([False, True]), X, np.array([[9.0, 0], [1, 0]]))
    assert_allclose(atoms, [[1, 0, 0], [0, 0, -1]])
