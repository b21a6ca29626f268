"""Sparse coding and dictionary learning, on generated data, beside SPAMS and scikit-learn."""

from functools import cache

import numpy as np
import pytest
from sklearn.linear_model import Lasso
from threadpoolctl import threadpool_limits

import xmodal as xm
from bench.data import generated_features, random_labels
from tests.reference.sparse_coding import objective
from xmodal._core.work import Work
from xmodal._solvers.dictionary_learning import learn_atoms

TWO_THREADS = "xmodal, 2 threads"


@cache
def histograms(n_rows, width, seed=0):
    """Square roots of counts shaped like NUS-WIDE's visual words: length 1, then centred."""
    counts = generated_features(random_labels(n_rows, 81, seed), width, seed=seed)["image"]
    rows = np.sqrt(counts / counts.sum(axis=1, keepdims=True))
    return rows - rows.mean(axis=0, dtype=float).astype(np.float32)


@cache
def coding_problem(n_rows, width, n_atoms, kind):
    """Rows, atoms, and an alpha that gives about 15 non-zeros a row."""
    random = np.random.default_rng(0)
    if kind == "learned":
        X = histograms(n_rows, width)
        atoms = learn_atoms(X[:4000], n_atoms, 0.08, Work(1, False), random, max_iter=3)
    else:
        # The cosine between two atoms is about 0 if they are random, and 1/3 if non-negative.
        shape = (n_atoms, width)
        atoms = random.standard_normal(shape) if kind == "random" else random.gamma(0.5, 1, shape)
        atoms = (atoms / np.linalg.norm(atoms, axis=1, keepdims=True)).astype(np.float32)
        used = random.random((n_rows, n_atoms)) < 17 / n_atoms
        X = (used * random.standard_normal(used.shape, np.float32)) @ atoms
        X += 0.05 * random.standard_normal(X.shape, np.float32)
    alphas = np.geomspace(0.02, 1, 40)
    counts = [np.count_nonzero(xm.lasso_codes(X[:32], atoms, alpha)) / 32 for alpha in alphas]
    return X, atoms, float(alphas[np.abs(np.array(counts) - 15).argmin()])


@pytest.mark.parametrize("who", ["xmodal", TWO_THREADS, "SPAMS", "scikit-learn"])
@pytest.mark.parametrize("n_atoms", [64, 256])
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("random", "float32"), ("learned", "float32"), ("non-negative", "float64")],
)
def test_lasso_codes(race, small, kind, dtype, n_atoms, who):
    X, atoms, alpha = coding_problem(*((300, 60) if small else (20_000, 500)), n_atoms, kind)
    X, atoms = X.astype(dtype), atoms.astype(dtype)
    work = f"`lasso_codes`, 20,000 × 500, {n_atoms} {kind} atoms, {dtype}"
    if who.startswith("xmodal"):
        n_threads = 2 if who == TWO_THREADS else 1
        code = lambda: xm.lasso_codes(X, atoms, alpha, n_threads=n_threads)  # noqa: E731
        codes = race(work, who, code, rounds=5)
    elif who == "SPAMS":
        lasso = pytest.importorskip("spams").lasso
        with threadpool_limits(1):
            code = lambda: lasso(X.T, D=atoms.T, lambda1=alpha / 2, numThreads=1)  # noqa: E731
            codes = race(work, who, code, rounds=2, warm=False).toarray().T
    else:
        # Faster than `sparse_encode`, which cannot be told to stop at the accuracy asked for here.
        model = Lasso(alpha / 2 / X.shape[1], fit_intercept=False, precompute=True, tol=1e-3)
        with threadpool_limits(1):
            codes = race(work, who, lambda: model.fit(atoms.T, X.T), rounds=1, warm=False).coef_
    X, codes = X[:2000].astype(float), codes[:2000]
    best = objective(X, atoms, xm.lasso_codes(X, atoms, alpha), alpha).sum()
    assert objective(X, atoms, codes, alpha).sum() == pytest.approx(best, rel=1e-4)
    assert small or 10 <= np.count_nonzero(codes) / len(codes) <= 20


class Learning:
    """Two views, and the objective that SPAMS reaches on them in five passes."""

    work = "Dictionary learning to one objective, 2 × 20,000 × 500, 64 atoms, float32"
    alpha = 0.07

    def __init__(self, small):
        n_rows, width, self.n_atoms = (256, 30, 6) if small else (20_000, 500, 64)
        self.views = [histograms(n_rows, width, seed) for seed in (0, 1)]
        self.target = None

    def spams(self):
        # Batches of 64 reach a given objective sooner than its default of 512.
        train = pytest.importorskip("spams").trainDL
        options = {"K": self.n_atoms, "lambda1": self.alpha / 2, "batchsize": 64, "verbose": False}
        with threadpool_limits(1):
            return [
                train(X.T, iter=5 * len(X) // 64, numThreads=1, **options).T for X in self.views
            ]

    def mpdl(self, rounds):
        plain = {"beta": 0, "gamma": 0, "pace": None, "init": "separate", "encoder": "lasso"}
        raw = {"ridge": None, "standardize": False, "normalize": False}
        model = xm.MPDL(self.n_atoms, alpha=self.alpha, max_iter=rounds, tol=0, **plain, **raw)
        return model.set_params(n_threads=1).fit(self.views).dictionaries_

    def solver(self, rounds):
        given = (self.n_atoms, self.alpha, Work(1, False), np.random.default_rng(0))
        return [learn_atoms(X, *given, max_iter=rounds, tol=0) for X in self.views]

    def objective(self, dictionaries):
        """With exact codes for all the rows."""
        return sum(
            objective(X, atoms, xm.lasso_codes(X, atoms, self.alpha), self.alpha).mean()
            for X, atoms in zip(self.views, dictionaries, strict=True)
        )


@pytest.fixture(scope="module")
def learning(small):
    return Learning(small)


@pytest.mark.parametrize("who", ["SPAMS", "xmodal", "xmodal, without MPDL's set-up"])
def test_dictionary_learning(race, learning, who):
    if who == "SPAMS":
        found = race(learning.work, who, learning.spams, rounds=1, warm=False)
        learning.target = learning.objective(found)
        return
    learning.target = learning.target or learning.objective(learning.spams())
    learn = learning.mpdl if who == "xmodal" else learning.solver
    for rounds in (1, 2, 3, 4, 6, 9, 14, 20, 30):
        if learning.objective(learn(rounds)) <= learning.target:
            race(learning.work, who, lambda n=rounds: learn(n), rounds=2, warm=False, passes=rounds)
            return
    pytest.fail("The objective of SPAMS was not reached.")
