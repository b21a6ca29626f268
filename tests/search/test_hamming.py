"""The Hamming kernels, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xmodal as xm
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._evaluation.ranking import Ranking
from xmodal._search import hamming
from xmodal._search.spaces import pack_bits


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
def test_the_items_at_each_distance_are_counted_by_relevance(n_bits):
    random = np.random.default_rng(0)
    queries, gallery = codes(21, n_bits, 2), codes(1300, n_bits, 3)
    asked, known = (random.random((len(side), 5)) < 0.25 for side in (queries, gallery))
    asked[:, 0] |= ~asked.any(axis=1)
    expected = np.zeros((21, 2, n_bits + 1))
    places = np.arange(21)[:, None], (asked @ known.T) + 0, (n_bits - queries @ gallery.T) // 2
    np.add.at(expected, places, 1)
    ranking = Ranking.of(queries, gallery, (asked, known), "hamming", Work(1))
    assert_array_equal(ranking.measure(lambda levels: levels.counts + 0.0)[1], expected)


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


@pytest.mark.parametrize("metric", ["dot", "cosine", "euclidean"])
@pytest.mark.parametrize("embedded", [False, True])
def test_rerank_is_an_exact_search_among_the_nearest_codes(metric, embedded):
    random = np.random.default_rng(0)
    items, probes, width = codes(200, 21, 0), codes(4, 21, 1), 5 if embedded else 21
    queries = random.standard_normal((4, width))
    gallery = random.standard_normal((200, width)) if embedded else None
    index = xm.Index(items, "hamming", ids=1000 + np.arange(200))
    scores, ids = index.rerank(probes, queries, 6, n_candidates=30, gallery=gallery, metric=metric)
    exact = xm.Index(gallery if embedded else items, metric, ids=index.ids)
    for i, candidates in enumerate(index.search(probes, 30)[1]):
        expected = exact.search(queries[i], 6, among=np.isin(index.ids, candidates))
        assert_allclose(scores[i], expected[0][0])
        assert_array_equal(ids[i], expected[1][0])


def test_rerank_refuses_what_does_not_match():
    items = codes(20, 8, 0)
    index = xm.Index(items, "hamming")
    assert index.rerank(items[:0], items[:0])[1].shape == (0, 10)
    with pytest.raises(ValueError, match="has 8 columns"):
        index.rerank(items[:, :7], items)
    with pytest.raises(ValueError, match="codes of 20 queries and 20 items, but real values of 3 "):
        index.rerank(items, items[:3])
    with pytest.raises(ValueError, match="of 20 and 5"):
        index.rerank(items, items, gallery=items[:5])
    with pytest.raises(ValueError, match="index of codes"):
        xm.Index(items).rerank(items, items)
    with pytest.raises(ValueError, match="unpackbits"):
        index.search(np.packbits(np.tile(items, 8) > 0, axis=1))
