"""The Hamming kernels, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xmodal as xm
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._retrieval import hamming
from xmodal._retrieval.spaces import pack_bits


def codes(n_rows, n_bits, seed):
    """Rows from all ones to all minus ones, some of them repeated."""
    random = np.random.default_rng(seed)
    rows = np.where(random.random((n_rows, n_bits)) < np.linspace(0, 1, n_rows)[:, None], 1, -1)
    return rows[np.r_[0, n_rows - 1, random.integers(n_rows, size=n_rows - 2)]]


@pytest.mark.parametrize("n_bits", [1, 7, 64, 65, 256, 1984, 1985])
@pytest.mark.parametrize(("n_queries", "n_items", "k"), [(3, 300, 5), (30, 777, 9), (12, 9, 9)])
def test_top_k_is_a_stable_sort(n_bits, n_queries, n_items, k, monkeypatch):
    monkeypatch.setattr(hamming, "LEAST_WORK", 1)
    queries, gallery = codes(n_queries, n_bits, 0), codes(n_items, n_bits, 1)
    distances = (n_bits - queries @ gallery.T) // 2
    packed = [pack_bits(Rows(side, "codes")) for side in (queries, gallery)]
    allowed = np.arange(n_items) % 11 < 9
    for n_threads, mask in ((1, None), (3, None), (2, allowed)):
        costs = distances if mask is None else np.where(mask, distances, 9999)
        order = np.argsort(costs, kind="stable")[:, :k]
        found, places = hamming.top_k(*packed, k, Work(n_threads), mask)
        assert_array_equal(places, order)
        assert_array_equal(found, np.take_along_axis(distances, order, 1))


@pytest.mark.parametrize("n_bits", [3, 64, 130])
def test_counting_by_distance_scores_as_the_dot_product_of_the_codes_does(n_bits):
    random = np.random.default_rng(0)
    sides = codes(21, n_bits, 2), codes(1300, n_bits, 3)
    arguments = (*sides, *(random.random((len(side), 5)) < 0.25 for side in sides))
    for function, options in [
        (xm.metrics.mean_average_precision, {}),
        (xm.metrics.mean_average_precision, {"k": 200}),
        (xm.metrics.precision_at_k, {"k": [1, 90]}),
        (xm.metrics.ndcg, {}),
    ]:
        expected = function(*arguments, metric="dot", **options)
        assert_allclose(function(*arguments, metric="hamming", **options), expected, rtol=1e-9)
