from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import xmodal as xm
from bench.data import real_split
from tests.samples import paired
from xmodal._solvers.blends import blend


def winner(model):
    (row,) = [row for row in model.leaderboard_ if row["chosen"]]
    return row


def curved(n_rows):
    """Views that no linear map relates, and classes that no plane separates."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, 3))
    Z = np.abs(X) + 0.05 * random.standard_normal(X.shape)
    return xm.Views(image=X, text=Z), (np.abs(X[:, :2]) > 0.7) @ [1, 2]


@pytest.mark.parametrize("labelled", [True, False])
def test_it_finds_what_linear_models_cannot(labelled):
    views, y = curved(350)
    train, test = (y[:200], y[200:]) if labelled else (None, None)
    model = xm.AutoModel(None).fit(views[:200], train)
    linear = (xm.SemanticMatching() if labelled else xm.baselines.CCA()).fit(views[:200], train)
    assert model.score(views[200:], test) > linear.score(views[200:], test) + 0.3
    assert model.criterion_ == ("MAP" if labelled else "pair NDCG") and not model.timed_out_


def test_aligned_views_are_left_untrained(tmp_path):
    X, noise = np.random.default_rng(0).standard_normal((2, 160, 200))
    views = xm.Views(image=X, text=X + 2 * noise)
    xm.save(xm.AutoModel(None).fit(views[:60]), tmp_path / "model")
    model = xm.load(tmp_path / "model")
    assert winner(model)["model"] == "no training" and model.score(views[60:]) > 0.97


def test_equal_widths_alone_do_not_fool_it():
    views, _ = paired(200, (10, 10), noise=0.1)
    model = xm.AutoModel(None).fit(views[:100])
    assert "no training" not in winner(model)["model"] and model.score(views[100:]) > 0.8


def test_labels_that_name_one_pair_each_are_not_learned_as_classes():
    views, _ = paired(200, noise=0.1)
    model = xm.AutoModel(None).fit(views[:100], np.arange(100))
    assert model.goal_ == "pairs" and model.score(views[100:]) > 0.8


def test_many_labels_go_to_mdll(monkeypatch):
    monkeypatch.setattr("xmodal._models.selection.topics.MAX_LABELS", 3)
    monkeypatch.setattr("xmodal._models.selection.screening.N_TARGETS", 3)
    table = xm.AutoModel(None).fit(*paired(noise=2)).leaderboard(None)
    assert "MDLL" in table and "SemanticMatching" not in table


def test_the_leaderboard_is_sorted_and_foretells_new_rows():
    views, labels = paired(400, noise=2.5)
    model = xm.AutoModel(None).fit(views[:200], labels[:200])
    scores = [row["score"] for row in model.leaderboard_]
    assert len(scores) > 3 and scores == sorted(scores, reverse=True)
    assert winner(model)["score"] == pytest.approx(model.score(views[200:], labels[200:]), abs=0.08)
    assert len(model.leaderboard(1).splitlines()) in (3, 4) and "*" in model.leaderboard(1)


def test_noise_earns_no_score():
    views = list(np.random.default_rng(0).standard_normal((2, 180, 100)))
    model = xm.AutoModel(None).fit(views, np.arange(180) % 4)
    assert model.leaderboard_[0]["score"] < 0.36  # chance is 0.30


def test_one_seed_gives_one_model_on_any_threads_within_any_ample_limit():
    views, labels = paired(330, noise=3)
    one = xm.AutoModel(None, n_threads=1).fit(views, labels)
    two = xm.AutoModel(1e4, n_threads=2).fit(views, labels)
    assert one.leaderboard_ == two.leaderboard_
    assert_array_equal(one.transform(views), two.transform(views))


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("limit", [1e-9, 25, 50])
def test_the_search_stops_at_its_limit_with_a_usable_model(labelled, limit, monkeypatch):
    eigh = Mock(wraps=np.linalg.eigh)  # a second a decomposition
    monkeypatch.setattr(np.linalg, "eigh", eigh)
    monkeypatch.setattr("xmodal._models.selection.contest.monotonic", lambda: eigh.call_count)
    views, labels = paired(noise=2)
    model = xm.AutoModel(limit).fit(views, labels if labelled else None)
    assert model.timed_out_ and model.search_time_ <= limit + 20
    assert any(row["score"] for row in model.leaderboard_) == (limit > 1)
    assert model.score(views, labels) > 0.6 and "*" in model.leaderboard()


def test_large_data_is_searched_in_part_and_refitted_whole(monkeypatch):
    monkeypatch.setattr("xmodal._models.selection.sample.MAX_ROWS", 200)
    monkeypatch.setattr("xmodal._models.selection.sample.TOTAL_WIDTH", 100)
    views, labels = paired(700, (3, 2), noise=1)
    columns = 500 * labels.argmax(axis=1) + np.arange(700) // 4 % 20
    tags = sparse.csr_array((np.ones(700), (np.arange(700), columns)), shape=(700, 6000))
    views = xm.Views(image=views["image"], text=views["text"], tags=tags)
    model = xm.AutoModel(None).fit(views[:500], labels[:500])
    report = xm.evaluate(model, views[500:], labels[500:])
    assert report["tags", "tags"].map > 0.99 and winner(model)["score"] < report.mean_map


def test_dask_arrays_give_the_local_model():
    da = pytest.importorskip("dask.array")
    views, y = curved(90)
    lazy = {name: da.from_array(views[name], (50, -1)) for name in views.names}
    for labels in (y, None):
        found = xm.AutoModel(None).fit(lazy, labels).transform(lazy)
        expected = xm.AutoModel(None).fit_transform(views, labels)
        assert_allclose((found[0] @ found[1].T).compute(), expected[0] @ expected[1].T, atol=1e-6)


def test_the_stored_winner_equals_its_pipelines_fitted_afresh():
    views, y = curved(150)
    for pipeline in xm.AutoModel(None).fit(views, y).models_:
        assert pipeline.transformers_["image"].n_components_ < 150
        assert_allclose(
            pipeline.transform(views), clone(pipeline).fit_transform(views, y), atol=1e-8
        )


def test_a_blend_adds_its_members_similarities():
    a, b, c = np.random.default_rng(0).random((3, 5, 4))
    joined = blend([a, c, b], [0.2, 0.4, 0.4], [0, 1, 0])
    mean, unit = (a + 2 * b) / 3, c / np.linalg.norm(c, axis=1, keepdims=True)
    assert_allclose(joined @ joined.T, 0.6 * mean @ mean.T + 0.4 * unit @ unit.T)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_rows", [2, 5, 13])
def test_a_handful_of_pairs_with_one_rare_class(n_rows):
    views, _ = paired(n_rows, (1, 30))
    for y in (None, np.arange(n_rows) == 0):
        assert np.isfinite(xm.AutoModel().fit_transform(views, y)).all()


@pytest.mark.parametrize("limit", [0, -1, "30", np.nan])
def test_a_bad_limit_is_named(limit):
    with pytest.raises(ValueError, match="time_limit"):
        xm.AutoModel(limit).fit(*paired())


def test_real_images_and_tags(data_folder):
    train, labels, test, test_labels = real_split("mirflickr-724, gist + tags")
    assert xm.AutoModel(None).fit(train, labels).score(test, test_labels) > 0.585
