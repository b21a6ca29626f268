import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss

import xmodal as xm
from tests.samples import paired


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("embedding", [None, xm.MDLL(), xm.MPDL(6, pace=None)], ids=str)
def test_posteriors_are_calibrated_on_new_rows(multilabel, embedding):
    views, labels = paired(3300, (60, 40), multilabel=multilabel, noise=7)
    model = xm.SemanticMatching(embedding).fit(views[:300], labels[:300])
    assert model.multilabel_ == multilabel
    for name in views.names:
        posteriors = model.predict_proba(views[name][300:], name).ravel()
        fifths = np.array_split(np.argsort(posteriors), 5)
        gaps = [np.mean(posteriors[rows] - labels[300:].ravel()[rows]) for rows in fifths]
        assert np.abs(gaps).max() < 0.08 and posteriors.std() > 0.1


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_it_predicts_as_well_as_tuned_logistic_regression():
    views, labels = paired(2300, noise=3)
    X, y = views["image"], labels.argmax(axis=1)
    ours = xm.SemanticMatching().fit(views[:300], y[:300]).predict_proba(X[300:], "image")
    rival = LogisticRegressionCV(Cs=6, cv=3, scoring="neg_log_loss").fit(X[:300], y[:300])
    assert log_loss(y[300:], ours) < 1.05 * log_loss(y[300:], rival.predict_proba(X[300:]))


@pytest.mark.parametrize("embedding", [None, xm.MDLL()], ids=str)
def test_features_that_say_nothing_leave_the_prior(embedding):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((400, 300)), np.arange(200) % 4
    model = xm.SemanticMatching(embedding).fit([X[:200], np.eye(200)], y)
    for view, rows in enumerate([X[200:], random.dirichlet(np.ones(200), 50)]):
        assert np.abs(model.predict_proba(rows, view) - 0.25).mean() < 0.06


def test_one_label_a_row_embeds_as_posteriors_in_the_order_of_the_names():
    views, labels = paired()
    names = np.array(["pear", "fig", "apple", "lime"])[labels.argmax(axis=1)]
    model = xm.SemanticMatching().fit(views, names)
    embedded = model.transform(views["text"], view="text")
    assert_allclose(embedded, model.predict_proba(views["text"], "text"))
    assert_allclose(embedded.sum(axis=1), 1)
    assert (model.classes_[embedded.argmax(axis=1)] == names).all() and model.metric == "dot"


def test_several_labels_a_row_are_discounted():
    views, labels = paired(multilabel=True)
    model = xm.SemanticMatching().fit(views, labels)
    posteriors = model.predict_proba(views["image"], 0)
    assert_allclose(model.transform(views)[0], posteriors / posteriors.sum(axis=1)[:, None] ** 0.5)
    assert_allclose(model.set_params(discount=0).fit_transform(views, labels)[0], posteriors)


def test_a_label_that_no_row_has_and_one_that_all_have():
    views, labels = paired()
    model = xm.SemanticMatching().fit(views, np.c_[labels, np.zeros(120), np.ones(120)])
    posteriors = model.predict_proba(views["image"], 0)
    assert posteriors[:, 4].max() < 1e-9 and posteriors[:, 5].min() > 0.95


def test_calibrating_on_a_sample_loses_little(monkeypatch):
    views, labels = paired(3000, noise=3)
    whole = xm.SemanticMatching().fit_transform(views, labels)
    monkeypatch.setattr("xmodal._models.semantic_matching.CALIBRATION_ROWS", 600)
    gap = np.abs(np.subtract(whole, xm.SemanticMatching().fit_transform(views, labels))).mean()
    assert 0 < gap < 0.03


def test_an_embedding_with_too_few_rows_for_folds():
    views, _ = paired(4)
    model = xm.SemanticMatching(xm.MDLL(), ridge=2).fit(views, [0, 0, 0, 1])
    assert np.isfinite(model.transform(views)).all() and model.ridges_ == pytest.approx([2, 2])


@pytest.mark.parametrize("params", [{"embedding": "mdll"}, {"ridge": 0}, {"discount": 2}], ids=str)
def test_a_bad_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        xm.SemanticMatching(**params).fit(*paired())
