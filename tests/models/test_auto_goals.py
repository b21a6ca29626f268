"""What AutoModel is asked to find, its final against Contrastive, and aligned views."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xmodal as xm
from tests.models.test_aligned import towers, untrained
from tests.models.test_auto import winner
from xmodal._validation.scores import pair_ndcg

# Four topics in three broad directions, and fainter detail that tells the pairs apart.
RANDOM, LABELS = np.random.default_rng(0), np.arange(400) % 4
HIDDEN = np.hstack([2.5 * np.eye(4)[LABELS], RANDOM.standard_normal((400, 8)) / 2])
NOISE = RANDOM.standard_normal((2, 400, 12)) * np.repeat([0.6, 0.15], [4, 8])
VIEWS = xm.Views(image=HIDDEN + NOISE[0], text=(HIDDEN + NOISE[1]) @ RANDOM.normal(size=(12, 14)))


@cache
def fitted(goal, labelled):
    model = xm.AutoModel(None, goal=goal, n_threads=1)
    return model.fit(VIEWS[:100], LABELS[:100] if labelled else None)


def test_each_goal_is_best_at_its_own_job():
    topics, pairs = fitted("auto", True), fitted("pairs", True)
    assert (topics.goal_, pairs.goal_) == ("topics", "pairs")
    assert topics.score(VIEWS[100:], LABELS[100:]) > pairs.score(VIEWS[100:], LABELS[100:]) + 0.03
    assert pairs.score(VIEWS[100:]) > topics.score(VIEWS[100:]) + 0.1
    assert "for topics (assumed)" in topics.leaderboard()
    assert "for pairs  " in pairs.leaderboard() and "Contrastive" in pairs.leaderboard(None)


def test_pairs_ignores_labels():
    assert_allclose(
        fitted("pairs", True).transform(VIEWS[:9]), fitted("pairs", False).transform(VIEWS[:9])
    )


def test_topics_without_labels_favours_broad_directions():
    broad, pairs = fitted("topics", False), fitted("pairs", False)
    assert broad.goal_ == "topics" and "broad" in winner(broad)["model"]
    assert broad.score(VIEWS[100:], LABELS[100:]) > pairs.score(VIEWS[100:], LABELS[100:]) + 0.02


def test_a_bad_goal_is_named():
    with pytest.raises(ValueError, match="goal must be"):
        xm.AutoModel(goal="classes").fit(VIEWS)


def test_the_final_learns_from_rows_that_the_search_never_saw(monkeypatch):
    monkeypatch.setattr("xmodal._models.selection.sample.MAX_ROWS", 30)
    monkeypatch.setattr("xmodal._models.selection.sample.MIN_ROWS", 30)
    image, text = towers(500, 24, noise=0.5).arrays
    views = xm.Views(image=image, text=text[:, :20][:, ::-1])
    model = xm.AutoModel(None, goal="pairs", n_threads=1).fit(views[:300])
    alone = xm.Contrastive(n_threads=1).fit(views[:300])
    assert model.score(views[300:]) > alone.score(views[300:]) - 0.02
    assert "Contrastive" in model.leaderboard(None)


def test_hubs_are_corrected_inside_saved_embeddings(tmp_path):
    # Items near the mean have no direction of their own, and crowd together.
    hidden = np.random.default_rng(0).exponential(1, (500, 12)) ** 2
    noise = 0.3 * np.random.default_rng(1).standard_normal((2, 500, 12))
    views = xm.Views(image=hidden + noise[0], text=(hidden + noise[1])[:, ::-1])
    xm.save(xm.AutoModel(None, n_threads=1).fit(views[:200]), tmp_path / "model")
    model = xm.load(tmp_path / "model")
    assert model.hubs_ and model.capabilities.hub_columns == 2
    a, b = model.transform(views[200:])
    assert pair_ndcg([a, b]).mean() > pair_ndcg([a[:, :-2], b[:, :-2]]).mean()


@pytest.mark.parametrize("n_rows", [2, 7, 25, 60])
def test_aligned_views_are_never_made_worse(n_rows):
    views = towers(n_rows + 400, noise=1.2)
    model = xm.AutoModel(None, n_threads=1).fit(views[400:])
    assert model.score(views[:400]) > untrained(views[:400]) - 0.005


def test_aligned_views_keep_classes_that_training_never_saw():
    classes = np.arange(800) // 40
    topics = 0.6 * np.random.default_rng(0).standard_normal((20, 96))[classes]
    views = xm.Views([topics + array for array in towers(800).arrays])
    seen, new = slice(0, 400, 2), slice(400, None)
    model = xm.AutoModel(None, n_threads=1).fit(views[seen], classes[seen])
    assert model.score(views[new], classes[new]) > untrained(views[new], classes[new]) - 0.01
    assert model.score(views[new]) > untrained(views[new]) - 0.02
