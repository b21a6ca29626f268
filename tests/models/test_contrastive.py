"""What Contrastive promises beyond the contract of every model."""

import tracemalloc
from functools import cache, partial

import dask.array as da
import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import xmodal as xm
from tests.samples import captioned, paired
from xmodal._solvers.contrastive import algorithm, batches, step
from xmodal._validation import folds

PHOTOS, CAPTIONS, OWNER = captioned(900, (24, 20), noise=0.9)
VIEWS = xm.Views(image=xm.Repeated(PHOTOS, OWNER), text=CAPTIONS)
TRAIN, TEST = VIEWS[OWNER < 600], VIEWS[OWNER >= 600]


def new(**params):
    return xm.Contrastive(**{"n_threads": 1} | params)


def recall(model, views=TEST):
    return xm.evaluate(model, views).mean_recall


@pytest.fixture(autouse=True)
def one_fold(monkeypatch):
    monkeypatch.setattr(algorithm, "make_folds", partial(folds.make_folds, enough=1))


@cache
def fitted():
    return new().fit(TRAIN)


def test_passes_from_a_random_start_reach_cca():
    model = new(init="random", learning_rate=0.2, temperature=0.15).fit(TRAIN)
    first, best = model.history_[0], model.history_[model.n_iter_]
    assert best["loss"] < 0.6 * first["loss"] and best["validation"] > 2 * first["validation"]
    assert recall(model) > 0.95 * recall(new(max_iter=0).fit(TRAIN))
    assert len(model.history_) == min(model.n_iter_ + model.patience, model.max_iter) + 1


def test_it_stops_at_once_if_the_start_is_best():
    model = new(learning_rate=30).fit(TRAIN)
    assert model.n_iter_ == 0 and len(model.history_) == 1 + model.patience
    assert_array_equal(model.transform(TEST), new(max_iter=0).fit(TRAIN).transform(TEST))


def test_a_hidden_layer_learns_what_no_linear_map_can():
    points = np.random.default_rng(0).standard_normal((1500, 5))
    views = xm.Views(
        signed=points, size=np.c_[np.abs(points[:, :4]), points[:, 4], points[:, :1] * 0]
    )
    linear, deep = (
        new(hidden=units, dropout=0, learning_rate=0.2, max_iter=12).fit(views[:1200])
        for units in (0, 64)
    )
    assert deep.score(views[1200:]) > 2 * linear.score(views[1200:])


@pytest.mark.parametrize("pace", ["agreement", "loss"])
def test_wrong_pairs_are_counted_found_and_left_out(pace):
    text, wrong = TRAIN["text"].copy(), np.random.default_rng(0).random(len(TRAIN)) < 0.5
    text[wrong] = np.random.default_rng(1).permutation(text[wrong])
    views = xm.Views(image=TRAIN["image"], text=text)
    model = new(pace=pace).fit(views)
    assert model.selected_.mean() == pytest.approx(0.5, abs=0.06)
    assert np.mean(model.selected_ == wrong) < 0.1
    assert roc_auc_score(~wrong, model.agreement(views)) > 0.97
    assert model.score(TEST) > new(pace=None).fit(views).score(TEST) + 0.015
    assert fitted().selected_.all()


def test_a_given_share_is_kept_and_copies_share_their_fate():
    views = paired(80)[0][np.arange(240) % 80]
    model = new(keep=0.75).fit(views)
    assert model.selected_.sum() == 180 == model.history_[-1]["n_selected"]
    assert_array_equal(model.selected_[:80], model.selected_[160:])


def test_agreement_is_the_cosine_without_the_hub_columns():
    model = new(hubs=1.0, max_iter=0).fit(TRAIN)
    image, text = model.transform(TEST)
    assert image.shape[1] == model.n_components_ + 2
    assert_allclose(model.agreement(TEST), (image * text)[:, :-2].sum(axis=1), atol=1e-6)
    lazy = model.agreement([TEST["image"], da.from_array(TEST["text"], (500, 7))])
    assert_allclose(lazy.compute(), model.agreement(TEST), atol=1e-6)


def test_rows_repeated_in_a_plain_array_are_items_too():
    model = new().fit([np.asarray(TRAIN["image"]), TRAIN["text"]])
    assert model.score(TEST) == pytest.approx(fitted().score(TEST), abs=0.01)
    assert model.history_[0]["loss"] == pytest.approx(fitted().history_[0]["loss"], rel=0.3)


def test_shared_labels_pull_topics_together():
    random = np.random.default_rng(0)
    classes = np.arange(600) % 4
    hidden = np.c_[1.5 * np.eye(4)[classes], random.standard_normal((600, 10))]
    views = xm.Views([hidden @ random.standard_normal((14, width)) for width in (20, 18)])
    pairs, topics = (
        new(label_weight=weight, learning_rate=0.2).fit(views[:400], classes[:400])
        for weight in (0, 1)
    )
    assert topics.score(views[400:], classes[400:]) > pairs.score(views[400:], classes[400:]) + 0.15
    assert pairs.score(views[400:]) > topics.score(views[400:])


def test_three_views():
    views = paired(300, (12, 9, 10), noise=0.2)[0]
    model = new(hubs=0.5).fit(views[:200])
    assert min(direction.map for direction in xm.evaluate(model, views[200:]).values()) > 0.5
    assert {e.shape[1] for e in model.transform(views)} == {model.n_components_ + 3}


def test_one_result_on_any_threads_when_steps_are_shared(monkeypatch):
    monkeypatch.setattr(step, "TASK_ROWS", 32)
    params = {"init": "random", "hidden": 40, "max_iter": 2, "keep": 0.9, "hubs": 0.5}
    one, three = (new(**params, n_threads=n).fit(TRAIN) for n in (1, 3))
    assert one.n_iter_ == 2 and one.history_ == three.history_
    assert_array_equal(one.transform(TEST), three.transform(TEST))
    assert one.history_ != new(**params, random_state=1).fit(TRAIN).history_


def test_files_and_dask_arrays_are_read_a_window_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "WINDOW_VALUES", 50_000)
    params = {"init": "random", "learning_rate": 0.2, "max_iter": 2, "keep": 0.9}
    local, owner, text = new(**params).fit(TRAIN), TRAIN["image"].index, TRAIN["text"]
    with h5py.File(tmp_path / "views.h5", "w") as file:
        file["image"], file["text"] = PHOTOS[:600], text
        stored = new(**params).fit([xm.Repeated(file["image"], owner), file["text"]])
    assert_allclose(stored.transform(TEST), local.transform(TEST), atol=1e-3)
    lazy = [
        xm.Repeated(da.from_array(PHOTOS[:600], (200, -1)), owner),
        da.from_array(text, (700, 9)),
    ]
    assert recall(new(**params).fit(lazy)) > 0.9 * recall(local) > 0.3


def test_memory_does_not_follow_the_rows(tmp_path, monkeypatch):
    for module, name, value in (
        (batches, "WINDOW_VALUES", 1 << 19),
        (folds, "FOLD_GROUPS", 200),
    ):
        monkeypatch.setattr(module, name, value)
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((60_000, 256), np.float32))
    wide = np.load(tmp_path / "a.npy", mmap_mode="r")
    model = new(n_components=4, max_iter=1, keep=0.9, batch_size=256, bank_size=256)
    tracemalloc.start()
    model.fit([wide, np.array(wide[:, :4])])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < wide.nbytes / 2


def test_a_fit_on_many_pairs_is_not_repeated(monkeypatch):
    monkeypatch.setattr(folds, "FOLD_GROUPS", 15)
    monkeypatch.setattr(algorithm, "_repeat", None)
    model = new(init="random", learning_rate=0.2, max_iter=3).fit(TRAIN)
    assert recall(model) > 0.3 and len(model.selected_) == len(TRAIN)


def test_ctrl_c_keeps_the_earlier_model_and_progress_is_shown(monkeypatch, capsys):
    model = new(verbose=True, n_threads=2).fit(TRAIN)
    assert "Training" in capsys.readouterr().err

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(step._Side, "backward", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(TEST)
    assert_array_equal(model.transform(TEST), fitted().transform(TEST))


@pytest.mark.parametrize(
    "params",
    [
        {"pace": "fast"},
        {"keep": 0},
        {"keep": "half"},
        {"keep": 0.5, "pace": None},
        {"hubs": 1.5},
        {"hubs": True},
        {"init": "identity"},
        {"hidden": -1},
        {"temperature": 0.001},
        {"dropout": 1},
        {"batch_size": 1},
        {"label_weight": 2},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        new(**params).fit(TRAIN)
