import _thread
import signal
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss

import xmodal as xm
from tests.samples import paired
from xmodal._solvers import posteriors as calibration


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
        assert np.abs(model.predict_proba(rows, view) - 0.25).mean() < 0.09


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
    monkeypatch.setattr("xmodal._solvers.label_regression.CALIBRATION_ROWS", 600)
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


@pytest.mark.parametrize("captions", [1, 3])
def test_one_member_a_class_still_ranks(captions):
    random = np.random.default_rng(0)
    centres, maps = random.standard_normal((60, 8)), random.standard_normal((2, 8, 20))

    def draw(view, classes):
        return centres[classes] @ maps[view] + 2 * random.standard_normal((len(classes), 20))

    owner, new = np.arange(60 * captions) % 60, np.arange(240) % 60
    views = [xm.Repeated(draw(0, np.arange(60)), owner), draw(1, owner)]
    with pytest.warns(UserWarning, match="alone in their class"):
        model = xm.SemanticMatching().fit(views, owner)
    test = [draw(0, new), draw(1, new)], new
    assert model.score(*test) > 0.3  # chance is 0.04


@pytest.mark.parametrize("embedding", [None, xm.MDLL()], ids=str)
@pytest.mark.parametrize("repeated", [False, True])
def test_blocks_of_scores_change_nothing(embedding, repeated, monkeypatch):
    views, labels = paired(150, multilabel=True, noise=3)
    if repeated:
        owner = np.random.default_rng(0).permutation(150) % 60
        views, labels = [xm.Repeated(views["image"][:60], owner), views["text"]], labels[owner]
    whole = xm.SemanticMatching(embedding).fit(views, labels)
    monkeypatch.setattr("xmodal._solvers.posteriors.BLOCK_SCORES", 150)
    one, two = (xm.SemanticMatching(embedding, n_threads=n).fit(views, labels) for n in (1, 2))
    assert one.ridges_ == whole.ridges_
    assert_allclose(one.transform(views), whole.transform(views), atol=1e-7)
    assert np.array_equal(one.transform(views), two.transform(views))


def test_an_interrupt_ends_the_calibration_of_every_view(monkeypatch):
    calls, interrupted = [], []
    predict = calibration._Logistic._predict

    def interrupt_once(*args):
        calls.append(None)
        if len(calls) == 30:
            interrupted.append(_thread.interrupt_main())
        return predict(*args)

    monkeypatch.setattr(calibration._Logistic, "_predict", interrupt_once)
    monkeypatch.setattr(calibration, "BLOCK_SCORES", 400)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            xm.SemanticMatching(n_threads=2).fit(*paired(2000, noise=3))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert interrupted and len(calls) < 40


def test_memory_is_bounded_however_many_the_classes(monkeypatch):
    monkeypatch.setattr("xmodal._solvers.label_regression.CALIBRATION_SCORES", 1 << 18)
    random, labels = np.random.default_rng(0), np.arange(6000) % 3000
    centres = random.standard_normal((3000, 7))
    views = [centres[labels, :d] + 0.1 * random.standard_normal((6000, d)) for d in (6, 7)]
    tracemalloc.start()
    try:
        model = xm.SemanticMatching(n_threads=1).fit(views, labels)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 3000**2 / 2  # half of one matrix of classes × classes
    assert model.score([view[:200] for view in views]) > 0.2
