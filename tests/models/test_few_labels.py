"""SemanticMatching and AutoModel with unlabelled pairs, with one-view items, and updated."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

import xmodal as xm
from xmodal._core.labels import encode_labels
from xmodal._solvers.blends import blend_views
from xmodal._solvers.propagation import DECAY, N_NEIGHBOURS, neighbour_graph, propagate
from xmodal._validation.balance import label_share, other_examples

MODELS = {
    "SemanticMatching": lambda: xm.SemanticMatching(n_threads=1),
    "AutoModel": lambda: xm.AutoModel(None, goal="topics", n_threads=1),
}
both_models = pytest.mark.parametrize("name", MODELS)
N_TRAIN = 180


def topical(n_rows=480):
    """Six classes in shared directions, among other shared directions and much private noise."""
    random, classes = np.random.default_rng(0), np.arange(n_rows) % 6
    hidden = np.c_[3 * np.eye(6)[classes], np.zeros((n_rows, 3))]
    hidden += random.standard_normal(hidden.shape) * np.repeat([0.4, 1], [6, 3])
    image, text = (
        hidden @ random.standard_normal((9, d)) + 2.5 * random.standard_normal((n_rows, d))
        for d in (30, 24)
    )
    return xm.Views(image=image, text=text), classes


VIEWS, CLASSES = topical()
TRAIN, TEST = VIEWS[:N_TRAIN], (VIEWS[N_TRAIN:], CLASSES[N_TRAIN:])


def first_labels(count, classes=CLASSES, n_rows=N_TRAIN):
    return [*classes[:count].tolist(), *[None] * (n_rows - count)]


def gapped(*masks):
    parts = [xm.Partial(view[mask], mask) for view, mask in zip(TRAIN.arrays, masks, strict=True)]
    return xm.Views(dict(zip(TRAIN.names, parts, strict=True)))


@cache
def with_labels(name, count):
    if not count:
        return (MODELS[name]() if name == "AutoModel" else xm.baselines.CCA()).fit(TRAIN)
    return MODELS[name]().fit(TRAIN, first_labels(count))


@both_models
def test_a_handful_of_labels_does_no_harm_and_a_few_more_help(name):
    none, handful, more = (with_labels(name, count).score(*TEST) for count in (0, 3, 24))
    alone = xm.SemanticMatching().fit(TRAIN[:24], CLASSES[:24]).score(*TEST)
    assert handful > none - 0.005 and more > max(none, alone) + 0.03
    assert with_labels(name, 24).n_unlabelled_ == N_TRAIN - 24


@both_models
def test_a_blend_is_saved_whole_and_still_gives_probabilities(name, tmp_path):
    xm.save(model := with_labels(name, 24), tmp_path / "model")
    loaded = xm.load(tmp_path / "model")
    assert_allclose(loaded.transform(TRAIN), model.transform(TRAIN))
    assert loaded.transform(TRAIN)[0].shape[1] == loaded.n_components_ > 6
    posteriors = loaded.predict_proba(TEST[0]["text"], "text")
    assert_allclose(posteriors.sum(axis=1), 1)
    assert np.mean(loaded.classes_[posteriors.argmax(axis=1)] == TEST[1]) > 0.8


def test_a_winner_without_labels_gives_no_probabilities():
    assert not any(hasattr(with_labels("AutoModel", 0), a) for a in ("predict_proba", "classes_"))


def test_the_few_labelled_items_may_all_lack_tags():
    text = TRAIN["text"] * (np.arange(N_TRAIN) >= 3)[:, None]
    model = xm.SemanticMatching().fit({"image": TRAIN["image"], "text": text}, first_labels(3))
    assert model.score(*TEST) > with_labels("SemanticMatching", 0).score(*TEST) - 0.02


def test_the_whole_share_leaves_only_the_posteriors():
    model = xm.SemanticMatching(label_share=1).fit(TRAIN, first_labels(24))
    assert_allclose(model.transform(TRAIN)[1], model.predict_proba(TRAIN["text"], "text"))


def test_labels_that_neighbours_do_not_share_are_not_propagated():
    """Each view shows the label in one faint column, among much else that the views share."""
    random, classes = np.random.default_rng(0), np.arange(900) % 2
    hidden = random.standard_normal((900, 12))
    views = xm.Views(
        [
            np.c_[hidden + 0.05 * e[:, 1:], classes + 0.25 * e[:, 0]]
            for e in random.normal(size=(2, 900, 13))
        ]
    )
    model = xm.SemanticMatching().fit(views[:600], first_labels(60, classes, 600))
    alone = xm.SemanticMatching().fit(views[:60], classes[:60])
    assert model.score(views[600:], classes[600:]) > alone.score(views[600:], classes[600:]) - 0.02


@both_models
@pytest.mark.parametrize("n_pairs", [0, 12])
def test_labelled_items_with_one_view_teach_nearly_as_pairs_do(name, n_pairs):
    rows = np.arange(N_TRAIN)
    views = gapped(*((rows < n_pairs) | (rows // 6 % 2 == side) for side in (0, 1)))
    model = MODELS[name]().fit(views, CLASSES[:N_TRAIN])
    pairs = xm.SemanticMatching().fit(TRAIN[:90], CLASSES[:90])
    assert model.score(*TEST) > pairs.score(*TEST) - 0.04
    assert model.n_incomplete_ == N_TRAIN - n_pairs


@both_models
def test_unlabelled_pairs_carry_the_labels_of_images_over_to_texts(name):
    views = gapped(np.ones(N_TRAIN, bool), np.arange(N_TRAIN) >= 60)
    model = MODELS[name]().fit(views, first_labels(60))
    posteriors = model.predict_proba(TEST[0]["text"], "text")
    assert np.mean(posteriors.argmax(axis=1) == TEST[1]) > 0.8


@both_models
def test_a_view_that_no_label_can_reach_is_named(name):
    first = np.arange(N_TRAIN) < 60
    with pytest.raises(ValueError, match="'text' has too few labelled items"):
        MODELS[name]().fit(gapped(first, ~first), first_labels(60))


def test_captions_of_one_photo_count_as_one_labelled_item():
    owner = np.repeat(np.arange(N_TRAIN), 3)
    captions = TRAIN["text"][owner] + np.random.default_rng(0).standard_normal((len(owner), 24))
    views = xm.Views(image=xm.Repeated(TRAIN["image"], owner), text=captions)
    model = xm.SemanticMatching().fit(views, [first_labels(18)[photo] for photo in owner])
    assert model.label_share_ == pytest.approx(2 / 9, abs=0.01)
    assert model.score(*TEST) > with_labels("SemanticMatching", 0).score(*TEST)


def test_an_update_fits_the_same_winner_with_no_new_search(monkeypatch):
    model = MODELS["AutoModel"]().fit(TRAIN[:120], first_labels(24, n_rows=120))
    stored, table = model.transform(TEST[0])[0], model.leaderboard_
    before = model.score(*TEST)
    monkeypatch.setattr("xmodal._models.auto.Sample", None)
    queries = model.update(TRAIN, first_labels(36)).transform(TEST[0])[1]
    after = xm.metrics.mean_average_precision(queries, stored, TEST[1], TEST[1], metric="dot")
    assert model.leaderboard_ == table and model.n_unlabelled_ == N_TRAIN - 36
    assert after > before - 0.02


def test_an_update_keeps_the_width_when_all_the_labels_arrive():
    model = xm.SemanticMatching().fit(TRAIN, first_labels(24))
    width = model.n_components_
    model.update(TRAIN, CLASSES[:N_TRAIN])
    assert model.n_components_ == model.transform(TRAIN)[0].shape[1] == width


def test_propagation_solves_the_linear_system_on_the_neighbour_graph():
    random = np.random.default_rng(0)
    points = random.standard_normal((60, 4))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    edges = kneighbors_graph(points, N_NEIGHBOURS).toarray()
    edges += edges.T
    graph = edges / np.sqrt(np.outer(edges.sum(axis=1), edges.sum(axis=1)))
    assert_allclose(neighbour_graph(points).toarray(), graph)
    targets = random.random((10, 3))
    weights = np.linalg.inv(np.eye(60) - DECAY * graph)[10:, :10]
    expected = np.r_[targets, weights @ targets / weights.sum(axis=1, keepdims=True)]
    assert_allclose(propagate(sparse.csr_array(graph), np.arange(10), targets), expected, atol=1e-3)


def test_a_members_say_does_not_depend_on_its_scale():
    posteriors, cosines = np.random.default_rng(0).random((2, 2, 50, 4))
    scores = []
    for scale in (1, 100):
        a, b = blend_views([scale * posteriors, cosines], (0.3, 0.7), (0, 1))
        scores.append((a @ b.T).ravel())
    assert np.corrcoef(scores)[0, 1] == pytest.approx(1)


def test_other_examples_are_counted_by_label():
    assert other_examples(encode_labels([{"a", "b"}, {"a"}, {"a"}, None])) == (3 * 2 + 0) / 4


@pytest.mark.parametrize(
    ("n_held", "best", "expected"),
    [(10, 0, 0.5), (30, 0, 0.02), (30, 1, 0.5), (80, 1, 1), (80, 0.5, 0.5)],
)
def test_held_out_labels_move_the_share_only_if_there_are_enough(n_held, best, expected):
    assert label_share(7, lambda share: np.full(n_held, -abs(share - best))) == expected
