import numpy as np
from numpy.testing import assert_allclose

from xmodal._comparison.significance import holm, query_test, resampled_test


def test_holm():
    assert_allclose(holm([0.01, 0.04, 0.03, 0.005, 0.9]), [0.04, 0.09, 0.09, 0.025, 0.9])
    assert holm([]).size == 0


def test_overlapping_splits_of_equal_models_are_rarely_significant():
    random = np.random.default_rng(0)
    p_values = []
    for _ in range(400):
        items = random.standard_normal(200)
        splits = np.array([random.choice(items, 50, replace=False).mean() for _ in range(10)])
        p_values.append(resampled_test(splits, 50 / 150))
    assert 0.02 < np.mean(np.less(p_values, 0.05)) < 0.08


def test_the_luck_of_seeds_is_not_taken_for_a_difference():
    random = np.random.default_rng(0)
    tables = random.standard_normal((400, 1, 300)) + 0.3 * random.standard_normal((400, 5, 1))

    def significant(gain):
        return np.mean([query_test(t.mean(0) + gain, t.mean(1) + gain) < 0.05 for t in tables])

    assert 0.02 < significant(0) < 0.08
    assert significant(0.8) > 0.9


def test_queries_with_nothing_relevant_are_left_out():
    differences, mean = np.array([0.1, 0.3, 0.2]), np.array([0.2])
    assert query_test(np.append(differences, np.nan), mean) == query_test(differences, mean) < 0.1
    assert query_test(np.array([0.2, np.nan]), mean) == 1
