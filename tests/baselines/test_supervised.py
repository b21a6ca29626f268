"""The supervised rivals, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import MultiTaskLasso

import xmodal as xm
from tests.reference import rivals
from tests.reference.rivals import assert_same_up_to_sign, standardized
from tests.samples import paired
from xmodal.baselines import CCA, CVH, LCFS, LGCFL, MLCCA, SCM

VIEWS, LABELS = paired(multilabel=True)
X, Z = map(standardized, VIEWS.arrays)
UNIT = LABELS / np.linalg.norm(LABELS, axis=1, keepdims=True)
#: The regressions start from the ridges that best predict the labels.
RIDGES = MLCCA(standardize=True).fit(VIEWS, LABELS).ridges_


@pytest.mark.parametrize(("balance", "tolerance"), [(False, 1e-7), (True, 3e-3)])
@pytest.mark.parametrize("unit", [False, True])
def test_mlcca(balance, tolerance, unit):
    settings = {"sigma": 1.5, "ridge": 0.2, "balance": balance, "unit_labels": unit}
    model = MLCCA(3, weighting=0, standardize=True, **settings).fit(VIEWS, LABELS)
    theirs, correlations = rivals.mlcca(X, Z, UNIT if unit else LABELS, 1.5, 0.2, 3, balance)
    assert_same_up_to_sign(model.transform(VIEWS), theirs, tolerance)
    assert_allclose(model.correlations_, correlations, rtol=tolerance)


def test_supervised_cvh():
    codes = CVH(3, sigma=1.5, ridge=0.2, standardize=True).fit_transform(VIEWS, LABELS)
    relaxed = np.vstack(rivals.cvh(X, Z, rivals.similarity(UNIT, 1.5, True), 0.2, 3))
    relaxed *= np.sign((relaxed * np.vstack(codes)).sum(axis=0))
    clear = np.abs(relaxed) > 0.01
    assert_array_equal(np.vstack(codes)[clear], np.sign(relaxed[clear]))


@pytest.mark.parametrize("unit", [False, True])
def test_lcfs(unit):
    model = LCFS(alpha=0.02, beta=0.05, unit_labels=unit, standardize=True)
    theirs = rivals.lcfs([X, Z], UNIT if unit else LABELS, RIDGES, 0.02, 0.05, 5)
    assert_allclose(model.fit_transform(VIEWS, LABELS), theirs, atol=1e-6)


def test_uncoupled_lcfs_converges_to_the_multi_task_lasso():
    model = LCFS(alpha=0.05, beta=0, max_iter=1000, standardize=True).fit(VIEWS, LABELS)
    theirs = MultiTaskLasso(0.05, tol=1e-12, max_iter=10**5).fit(X, UNIT).coef_.T
    assert not theirs.any(axis=1).all()
    assert_allclose(model.transform(VIEWS)[0], X @ theirs, atol=2e-4)


def test_lcfs_rounds_lower_the_objective():
    def objective(rounds):
        model = LCFS(alpha=0.02, beta=0.1, max_iter=rounds, standardize=False)
        M = model.fit_transform([X, Z], LABELS)
        loss = ((M - (UNIT - UNIT.mean(axis=0))) ** 2).sum() / (2 * len(X))
        rows = np.linalg.norm(np.vstack(model.weights_), axis=1).sum()
        trace = np.sqrt(np.linalg.svdvals(np.hstack(M)) ** 2 / len(X) + 1e-4).sum()
        return loss + 0.02 * rows + 0.1 * trace

    assert (np.diff([objective(rounds) for rounds in range(1, 9)]) < 0).all()


@pytest.mark.parametrize("slack", ["sets", "rows"])
@pytest.mark.parametrize("group_size", [1, 3])
def test_lgcfl(slack, group_size):
    model = LGCFL(alpha=0.02, group_size=group_size, slack=slack, standardize=True)
    theirs = rivals.lgcfl([X, Z], UNIT, RIDGES, 0.02, group_size, slack == "sets", 5)
    assert_allclose(model.fit_transform(VIEWS, LABELS), theirs, atol=1e-6)


def test_scm_is_semantic_matching_on_cca():
    matching = xm.SemanticMatching(CCA(5)).fit(VIEWS, LABELS).transform(VIEWS)
    assert_allclose(SCM(5).fit_transform(VIEWS, LABELS), matching)
    model = SCM(5, ranking="correlation").fit(VIEWS, LABELS)
    images, texts = (e / np.linalg.norm(e, axis=1)[:, None] for e in model.transform(VIEWS))
    assert model.metric == "cosine"
    assert_allclose(images @ texts.T, np.corrcoef(*matching)[: len(X), len(X) :], atol=1e-10)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MLCCA(sigma=0), "sigma must be"),
        (MLCCA(balance="no"), "balance must be"),
        (MLCCA(unit_labels=None), "unit_labels must be"),
        (LCFS(alpha=0), "alpha must be"),
        (LCFS(max_iter=0), "max_iter must be"),
        (LGCFL(group_size=[2, 0.5]), "group_size must be"),
        (LGCFL(slack=None), "slack must be"),
        (SCM(ranking="l1"), "ranking must be"),
        (SCM(ridge=-1), "ridge must be"),
    ],
    ids=repr,
)
def test_bad_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(VIEWS, LABELS)


def test_groups_are_refused_where_features_must_be_mixed():
    views, labels = paired(20, (6000, 4))
    with pytest.raises(ValueError, match="6,000 features is too wide"):
        LGCFL(group_size=4).fit(views, labels)
    assert LGCFL(group_size=[1, 2]).fit(views, labels).score(views, labels) > 0.6
