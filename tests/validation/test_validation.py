import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import average_precision_score, ndcg_score

from xmodal._core.labels import encode_labels
from xmodal._core.rows import Rows
from xmodal._validation.folds import cluster_folds, label_folds, make_folds, partition
from xmodal._validation.gains import beats, margin, standard_error, surely_beats
from xmodal._validation.scores import HeldOut, pair_ndcg


def grouped(n_groups, size=3):
    """Groups with gaps in their numbers, whose rows are scattered."""
    return np.random.default_rng(0).permutation(7 * np.repeat(np.arange(n_groups), size))


@pytest.mark.parametrize(
    ("n_groups", "n_folds", "n_held"),
    [(19, 0, 0), (20, 5, 20), (333, 5, 333), (1000, 3, 600), (3000, 1, 600), (9000, 1, 1000)],
)
def test_folds_hold_out_enough_whole_groups_and_none_twice(n_groups, n_folds, n_held):
    groups = grouped(n_groups)
    folds = make_folds(groups, seed=1)
    held = [group for fold in folds for group in np.unique(groups[fold.held])]
    assert (len(folds), len(held), len(set(held))) == (n_folds, n_held, n_held)
    for fold in folds:
        assert not np.isin(groups[fold.train], groups[fold.held]).any()
        assert len(fold.train) + len(fold.held) == len(groups)


def test_of_huge_groups_only_some_rows_are_scored_and_none_is_learned():
    groups = grouped(20, 2000)
    fold = make_folds(groups, seed=0)[0]
    assert (len(fold.held), len(fold.train)) == (5000, 32000)
    assert not np.isin(groups[fold.train], groups[fold.held]).any()


@pytest.mark.parametrize("n_groups", [2, 50])
def test_a_partition_holds_out_every_row_once(n_groups):
    groups = grouped(n_groups)
    folds = partition(groups, 0, 3)
    assert_array_equal(np.sort(np.concatenate([f.held for f in folds])), range(len(groups)))
    assert all(len(f.held) and not np.isin(groups[f.train], groups[f.held]).any() for f in folds)


def test_clusters_and_labels_are_held_out_whole():
    groups = grouped(120)
    classes = groups // 7 % 6
    tags = np.c_[np.eye(6)[classes], np.ones(len(groups))]
    for folds in (cluster_folds(groups, classes, 0), label_folds(groups, encode_labels(tags), 0)):
        assert len(folds) == 3
        for fold in folds:
            assert len(set(classes[fold.held])) == 2
            assert set(classes[fold.held]).isdisjoint(classes[fold.train])
    assert not cluster_folds(groups, np.zeros(len(groups)), 0)


def test_a_group_in_two_clusters_is_not_parted():
    groups = grouped(300, 2)
    for fold in cluster_folds(groups, np.arange(600) % 9, 0):
        assert not np.isin(groups[fold.train], groups[fold.held]).any()


def test_a_gain_is_judged_as_by_a_paired_t_test():
    scores, rival = np.random.default_rng(0).normal([[0.4], [0]], 1, (2, 60))
    t = stats.ttest_rel(scores, rival).statistic
    assert np.mean(scores - rival) / standard_error(scores, rival) == pytest.approx(t)
    assert beats(scores, rival, t - 0.01) and not beats(scores, rival, t + 0.01)
    assert not beats(scores, scores, 0) and margin(scores[:1] + 9, rival[:1], 1) < 0


@pytest.mark.parametrize(("n_groups", "sure"), [(50, False), (400, True)])
def test_two_standard_errors_are_sure_only_among_many_groups(n_groups, sure):
    gains = stats.zscore(np.arange(n_groups), ddof=1) + 2 / n_groups**0.5
    assert surely_beats(gains, np.zeros(n_groups)) == sure


def test_scores_are_those_of_scikit_learn():
    random, classes = np.random.default_rng(0), np.arange(40) % 3
    a, b = random.standard_normal((2, 40, 5))
    both = a @ b.T, b @ a.T
    expected = np.mean([ndcg_score(np.eye(40), scores) for scores in both])
    assert pair_ndcg([a, b]).mean() == pytest.approx(expected)
    rows = np.arange(40)
    held = HeldOut([Rows(a, "a"), Rows(b, "b")], rows, rows, encode_labels(classes))
    expected = [
        np.mean([average_precision_score(classes == classes[i], scores[i]) for scores in both])
        for i in rows
    ]
    assert_allclose(held.topic_scores([a, b]), expected)


def test_a_photo_is_embedded_once_and_found_by_its_best_caption():
    owner, photos = np.array([0, 0, 1, 1, 2]), np.eye(3)
    captions = np.array([[1, 0, 0], [0.1, 0.5, 0], [0, 1, 0], [0, 0.9, 0], [0, 0, 1]])
    views = [Rows(photos, "photo").repeat(owner), Rows(captions, "caption")]
    held = HeldOut(views, np.arange(4), owner)
    assert [len(items) for items in held.items] == [2, 4]
    scores = held.pair_scores([items.load() for items in held.items])
    assert_allclose(scores, [(3 + 1 / np.log2(3)) / 4, 1])


def test_a_model_that_ties_everything_earns_the_last_rank():
    assert_allclose(pair_ndcg([np.zeros((7, 2))] * 2), 1 / 3)
