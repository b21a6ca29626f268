"""What AutoModel is asked to find, its contest with Contrastive, and aligned views."""

from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xmodal as xm
from tests.models.test_aligned import towers, untrained
from tests.models.test_auto import winner
from xmodal._models.selection.candidates import Candidate
from xmodal._models.selection.contest import Contest
from xmodal._models.selection.pairs import _with_hubs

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


def test_contrastive_learns_from_rows_that_the_search_never_saw(monkeypatch):
    monkeypatch.setattr("xmodal._models.selection.sample.MAX_ROWS", 40)
    monkeypatch.setattr("xmodal._models.selection.sample.MIN_ROWS", 40)
    image, text = towers(500, 24, noise=0.5).arrays
    views = xm.Views(image=image, text=text[:, :20][:, ::-1])
    model = xm.AutoModel(None, goal="pairs", n_threads=1).fit(views[:300])
    alone = xm.Contrastive(n_threads=1).fit(views[:300])
    assert model.score(views[300:]) > alone.score(views[300:]) - 0.02
    assert "Contrastive" in model.leaderboard(None)


def test_hubs_are_corrected_inside_saved_and_updated_embeddings(tmp_path, monkeypatch):
    def always(contest, candidate):
        return replace(candidate, hubs=0.7)

    monkeypatch.setattr("xmodal._models.selection.pairs._with_hubs", always)
    xm.save(xm.AutoModel(None, goal="pairs", n_threads=1).fit(VIEWS[:60]), tmp_path / "model")
    model = xm.load(tmp_path / "model")
    assert "less 0.7 hubs" in winner(model)["model"] and model.capabilities.hub_columns == 2
    for fit in (copy(model), model.update(VIEWS[:70])):
        images, bank = fit.transform(VIEWS[100:])[0], fit.transform(VIEWS[:60])[1]
        nearest = (images[:, :-2] @ bank[:, :-2].T).max(axis=1)
        assert np.corrcoef(images[:, -2], nearest)[0, 1] < -0.8  # a hub's scores are lowered


@pytest.mark.parametrize(("gain", "strength"), [(0.1, 0.7), (0.001, 0)])
def test_the_best_hub_correction_is_taken_only_if_it_likely_gains(gain, strength):
    def measure(candidate):
        noise = np.resize([0.2, -0.2], 100) * bool(candidate.hubs)
        return noise + gain * (candidate.hubs == 0.7)

    assert _with_hubs(Contest("", measure), Candidate(())).hubs == strength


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
