import pickle

import numpy as np
import pytest

import xmodal as xm
from tests.reference import retrieval as reference
from tests.search.test_index import assert_same, rows
from xmodal._search.spaces import METRICS


@pytest.mark.parametrize("metric", METRICS)
def test_a_fixed_number_of_lists(metric):
    gallery, queries = rows(3000, metric, 24), rows(70, metric, 24)
    index = xm.Index(gallery[:500], metric, approximate=True, n_probes=2)
    index.add(gallery[500:2500]).add(gallery[2500:])
    scores, ids = index.search(queries)
    best = xm.Index(gallery, metric).search(queries)[0]
    sign = -1 if metric in ("cosine", "dot") else 1
    true = sign * np.take_along_axis(reference.costs(queries, gallery, metric), ids, axis=1)
    np.testing.assert_allclose(scores, true, rtol=1e-6)
    assert 0.1 < index.recall(queries) == np.mean(sign * scores <= sign * best[:, -1:]) < 0.9
    assert_same(pickle.loads(pickle.dumps(index)).search(queries), (scores, ids))
    assert sorted(index.search(queries[0], 5000)[1][0]) == list(range(3000))
    index.n_probes = 3000
    assert_same(index.search(queries), xm.Index(gallery, metric).search(queries))


@pytest.mark.parametrize("metric", METRICS)
def test_the_recall_is_about_what_was_asked(metric):
    random = np.random.default_rng(0)
    topics = random.standard_normal((300, 32))
    gallery, queries = (
        topics[random.integers(300, size=n)] + random.standard_normal((n, 32))
        for n in (12_000, 300)
    )
    queries = queries * np.linspace(0.2, 2, 32) + 0.5  # another view has its own spread and centre
    if metric == "hamming":
        gallery, queries = np.sign(gallery), np.sign(queries)
    index = xm.Index(np.float32(gallery), metric, approximate=True)
    queries = np.float32(queries)
    assert 0.95 <= index.recall(queries) < 1
    for index.target_recall, most in (
        (0.7, 0.995 if metric == "hamming" else 0.98),
        (0.99, 1),
        (1, 1),
    ):
        assert index.target_recall <= index.recall(queries) <= most


def test_the_default_recall_from_photos_to_real_captions(data_folder):
    arrays = np.load(data_folder / "flickr8k" / "siglip.npz")
    index = xm.Index(arrays["text"], approximate=True)
    assert 0.95 <= index.recall(arrays["image"][::8]) < 0.995


@pytest.mark.parametrize("metric", ["dot", "euclidean"])
@pytest.mark.parametrize(("size", "ratio"), [(1, 1e6), (1e10, 1e-16), (1e-30, 1), (1, 1e60)])
def test_queries_of_another_scale(metric, size, ratio):
    gallery, queries = size * rows(900, dtype=float), size * ratio * rows(20, dtype=float)
    index = xm.Index(gallery, metric, approximate=True, n_probes=900)
    assert_same(index.search(queries), xm.Index(gallery, metric).search(queries))
    index.n_probes = None
    assert index.recall(queries) >= 0.9


def test_an_index_is_not_clustered_again_when_it_is_loaded(tmp_path, monkeypatch):
    index = xm.Index(rows(2000, width=8), approximate=True, target_recall=0.5)
    xm.save(index.add(rows(900, width=8)), tmp_path / "index")
    monkeypatch.delattr("xmodal._search.ivf.kmeans.Centres.nearest")
    loaded = xm.load(tmp_path / "index")
    assert loaded.target_recall == 0.5
    assert_same(loaded.search(rows(50, width=8)), index.search(rows(50, width=8)))


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "hamming"])
def test_added_rows_are_found_at_once(metric):
    gallery = rows(1500, metric)
    index = xm.Index(gallery[:1000], metric, approximate=True, n_probes=3)
    for start, stop in ((1000, 1001), (1001, 1100), (1100, 1500)):
        found = index.add(gallery[start:stop]).search(gallery[start:stop], 1)[1]
        assert found.ravel().tolist() == list(range(start, stop))


def test_results_are_the_same_on_any_threads():
    gallery, queries = rows(5000, width=16), rows(60, width=16)
    one, three = (xm.Index(gallery, approximate=True, n_threads=n).search(queries) for n in (1, 3))
    assert_same(one, three)


@pytest.mark.parametrize("metric", METRICS[:3])
def test_one_row_equal_rows_and_zero_queries(metric):
    queries = np.vstack([rows(2), 0 * rows(1)])
    for gallery in (rows(1), rows(1).repeat(500, axis=0), 0 * rows(500), rows(2).repeat(250, 0)):
        found = xm.Index(gallery, metric, approximate=True).search(queries)
        assert_same(found, xm.Index(gallery, metric).search(queries))
    assert xm.Index(rows(500), metric, approximate=True).search(rows(0))[1].shape == (0, 10)
