import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xmodal as xm
from bench.data import MULTILABEL, real_split
from tests.reference.mdll import mdll, mdll_word_for_word, z_score
from tests.samples import paired


@pytest.mark.parametrize(
    ("n_rows", "widths", "n_labels", "p", "sigma"),
    [
        (120, (12, 9), 4, 3, 100.0),  # p below the number of labels, G above the widths
        (120, (12, 9), 2, 7, 2.0),  # p above G
        (300, (70, 60), 7, 20, 100.0),  # a core large enough for Lanczos
        (40, (1100, 30), 5, 8, 100.0),  # wide
    ],
)
def test_as_published_equals_the_paper(n_rows, widths, n_labels, p, sigma):
    views, labels = paired(n_rows, widths, n_labels, multilabel=True)
    X, Z = map(z_score, views.arrays)
    R, S, P = mdll_word_for_word(X, Z, labels, p, sigma, 0.1, rounds=3)
    model = xm.MDLL.as_published(n_components=p, sigma=sigma, mu=0.1, max_iter=3).fit(views, labels)
    image, text = model.transform(views)
    signs = np.sign((image * (X @ R)).sum(axis=0))
    assert_allclose(image * signs, X @ R, atol=1e-7)
    assert_allclose(text * signs, Z @ S, atol=1e-7)
    assert_allclose(model.label_projection_ * signs, P, atol=1e-7)
    loss = sum(np.sum(term**2) for term in (X @ R - labels @ P, Z @ S - labels @ P, 0.1**0.5 * P))
    assert model.history_[-1]["loss"] == pytest.approx(loss / 2 / n_rows)
    assert model.n_iter_ == 3


def test_the_benchmarks_rival_is_the_same_algorithm():
    views, labels = paired(multilabel=True)
    problem = (*map(z_score, views.arrays), labels, 5)
    for quick, plain in zip(mdll(*problem), mdll_word_for_word(*problem), strict=True):
        assert_allclose(np.abs(quick), np.abs(plain), atol=1e-8)


def test_rounds_stop_when_the_projection_settles():
    views, labels = paired(multilabel=True)
    changes = [entry["change"] for entry in xm.MDLL(tol=1e-4).fit(views, labels).history_]
    assert changes[-1] < 1e-4 <= min(changes[:-1]) and len(changes) < 20
    assert xm.MDLL(tol=0, max_iter=30).fit(views, labels).n_iter_ == 30


def test_the_order_of_labels_and_rows_does_not_matter():
    views, labels = paired(n_labels=6, multilabel=True)
    model = xm.MDLL(3).fit(views, labels)
    other = xm.MDLL(3).fit(views[::-1], np.c_[labels[::-1, ::-1], np.zeros(120)])
    assert_allclose(other.transform(views), model.transform(views), atol=1e-8)
    assert_allclose(other.label_projection_[5::-1], model.label_projection_, atol=1e-8)


@pytest.mark.parametrize("make", [xm.MDLL, xm.MDLL.as_published])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_components_past_the_rank_are_dropped_with_a_warning(make, dtype):
    views, labels = paired(300, (30, 10), 6, multilabel=True)
    shares = np.abs(views["text"]) / np.abs(views["text"]).sum(axis=1, keepdims=True)
    shares = shares.astype(np.float32).astype(dtype)
    with pytest.warns(UserWarning, match="using 9 components"):
        make(n_components=10).fit([views["image"], shares], labels)
    views, _ = paired(5, (50, 50))
    with pytest.warns(UserWarning, match="using 4 components"):
        make(n_components=10).fit([a.astype(dtype) for a in views.arrays], range(5))


def test_landmarks_come_close_and_say_how_close():
    views, labels = paired(1500, (20, 20), 12, multilabel=True)
    exact, rough = (xm.MDLL(n_landmarks=n).fit(views, labels) for n in ("auto", 200))
    assert exact.similarity_error_ is None and 0 < rough.similarity_error_ < 0.01
    assert rough.score(views, labels) == pytest.approx(exact.score(views, labels), abs=1e-3)


def test_no_matrix_of_label_sets_by_label_sets():
    views, labels = paired(6000, n_labels=30, multilabel=True)
    tracemalloc.start()
    xm.MDLL(max_iter=1, n_threads=1).fit(views, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2  # an eighth of that matrix


@pytest.mark.parametrize(
    "params",
    [
        {"sigma": 0},
        {"mu": -1},
        {"max_iter": 0},
        {"n_components": 2.5},
        {"ridge": "best"},
        {"anchor": 2},
        {"standardize": "yes"},
        {"n_threads": 0},
    ],
)
def test_a_bad_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        xm.MDLL(**params).fit(*paired())


def test_progress_goes_to_stderr_when_asked_for(capsys):
    xm.MDLL().fit(*paired())
    assert capsys.readouterr() == ("", "")
    xm.MDLL(verbose=True).fit(*paired())
    out, err = capsys.readouterr()
    assert not out and "MDLL rounds" in err


@pytest.mark.parametrize(
    ("name", "least"),
    list(zip(["wikipedia", *MULTILABEL], [0.245, 0.475, 0.71, 0.55, 0.65], strict=True)),
)
def test_accuracy_on_real_data(name, least):
    views, labels, test_views, test_labels = real_split(name)
    assert xm.MDLL().fit(views, labels).score(test_views, test_labels) >= least


def test_faint_components_are_given_when_asked_for():
    views, labels = paired(400, (40, 40), 6, multilabel=True)
    strong, all_ = xm.MDLL(sigma=1e4).fit(views, labels), xm.MDLL(20, sigma=1e4).fit(views, labels)
    assert strong.n_components_ < all_.n_components_ == 20
    assert all_.score(views, labels) == pytest.approx(strong.score(views, labels), abs=1e-4)


@pytest.mark.parametrize("order", [1, -1])
def test_views_read_in_turn_give_the_model_of_one_pass_on_any_threads(monkeypatch, order):
    views, labels = paired(5000, (30, 20))
    wide, narrow = views.arrays
    # A direction that float64 resolves, but that is noise beside a float32 view.
    wide = np.c_[wide, wide[:, 0] + 1e-4 * narrow[:, 0]]
    views = [wide, narrow.astype(np.float32)][::order]
    one, three = (xm.MDLL(ridge=0, n_threads=n).fit(views, labels).weights_ for n in (1, 3))
    monkeypatch.setattr("xmodal._solvers.mdll.reading.BLOCK_ROWS", 5000)
    for found, again, expected in zip(
        one, three, xm.MDLL(ridge=0).fit(views, labels).weights_, strict=True
    ):
        assert np.array_equal(found, again)
        assert_allclose(found, expected, atol=1e-6)
