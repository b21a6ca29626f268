import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from tests.reference import sparse_coding as reference
from tests.samples import paired
from xmodal._core.work import SERIAL
from xmodal._solvers.lasso import solve_lasso
from xmodal.baselines import CDL, JDL, SCDL

VIEWS = paired(80)[0]
every_model = pytest.mark.parametrize("kind", [JDL, SCDL, CDL])


def coordinates(model):
    parts = zip(VIEWS.arrays, model.means_, model.weights_, strict=True)
    points = [(X - mean) @ weights for X, mean, weights in parts]
    return [X / np.linalg.norm(X, axis=1, keepdims=True) for X in points]


def test_jdl_is_stationary_for_one_code_and_embeds_by_each_views_lasso():
    model = JDL(5, alpha=0.2, l2=0, max_iter=300, tol=1e-10).fit(VIEWS)
    views = coordinates(model)
    X, atoms = np.hstack(views) / 2**0.5, np.hstack(model.dictionaries_) / 2**0.5
    codes = reference.lasso(X, atoms, 0.2)
    assert_allclose(reference.dictionary_sweep(X, atoms, codes), atoms, atol=2e-3)
    for view, part, found in zip(views, model.dictionaries_, model.transform(VIEWS), strict=True):
        assert reference.violation(view, part, found, 0.2) < 1e-9


@pytest.mark.parametrize("kind", [SCDL, CDL])
def test_coupled_models_match_the_plain_statement(kind):
    shared = {"alpha": 0.1, "max_iter": 4, "tol": 0}
    own = {"gamma": 0.7, "l2": 0.3, "map_ridge": 0.2, "map_rate": 0.4}
    start, model = JDL(5, **shared).fit(VIEWS), kind(5, **shared, **own).fit(VIEWS)
    views, stacked = coordinates(start), np.hstack(start.dictionaries_)
    joint = solve_lasso(stacked @ stacked.T, np.hstack(views) @ stacked.T, 0.2, SERIAL, tol=0)
    atoms, maps = reference.coupled(
        kind.__name__, views, start.dictionaries_, joint, 4, alpha=0.1, **own
    )
    assert model.n_iter_ == 4
    for i, found in enumerate(model.transform(VIEWS)):
        assert_allclose(model.dictionaries_[i], atoms[i], atol=1e-4)
        padded = np.hstack([views[i], 0 * joint]), np.hstack([atoms[i], 0.3**0.5 * np.eye(5)])
        assert_allclose(found, reference.lasso(*padded, 0.1) @ maps[i], atol=1e-3)


def test_jdl_takes_three_views():
    views = paired(150, (12, 9, 7))[0]
    assert JDL().fit(views[:100]).score(views[100:]) > 0.4


@every_model
def test_wide_and_sparse_views(kind):
    views, labels = paired(120, (6000, 6000))
    views = [views["image"], sparse.csr_array(views["text"] > 5)]
    model = kind(8).fit([view[:80] for view in views])
    assert model.dictionaries_[0].shape[1] < 80
    assert model.score([view[80:] for view in views], labels[80:]) > 0.9


@every_model
def test_atoms_from_a_sample_and_without_whitening(kind):
    views, labels = paired(400)
    assert kind(ridge=None, max_samples=100).fit(views).score(views, labels) > 0.7


@every_model
def test_no_more_atoms_than_pairs(kind):
    with pytest.warns(UserWarning, match="using 4 components"):
        assert kind(10).fit(paired(5, (50, 50))[0]).n_components_ == 4


@every_model
def test_all_zero_codes_are_an_error(kind):
    with pytest.raises(ValueError, match="alpha=2"):
        kind(alpha=2.1).fit(VIEWS)


def test_codes_that_diverge_are_an_error():
    with pytest.raises(ValueError, match="without bound"):
        SCDL(gamma=30, l2=1, map_ridge=1, map_rate=0.3).fit(VIEWS)


@pytest.mark.parametrize(
    "bad",
    [{"alpha": 0}, {"l2": -1}, {"map_rate": 2}, {"ridge": "x"}, {"max_samples": 1}, {"tol": None}],
)
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        CDL(**bad).fit(VIEWS)
