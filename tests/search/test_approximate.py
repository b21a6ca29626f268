import pickle
from functools import cache

import numpy as np
import pytest

import xmodal as xm
from tests.reference import retrieval as reference
from tests.search.test_index import assert_same, rows
from xmodal._core.contract import METRICS
from xmodal._core.work import SERIAL, Work
from xmodal._search.ivf import inverted_file, kmeans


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


@cache
def across_views():
    """Clustered items, queries that use a few of their minor axes, and an index built for those."""
    random = np.random.default_rng(0)
    topics = random.standard_normal((200, 48))
    gallery = topics[random.integers(200, size=10_000)] + random.standard_normal((10_000, 48))
    gallery = (gallery * np.linspace(2, 0.5, 48)).astype(np.float16)
    queries = np.float32(random.standard_normal((900, 48)) * np.geomspace(0.01, 1, 48) ** 2 + 0.02)
    return gallery, queries[:500], queries[500:], xm.Index(gallery, queries=queries[:500])


def scanned(index, queries, among=None):
    effort = index._snapshot.lists.effort(len(index), 10, index.target_recall, None)
    results = np.empty((len(queries), 10)), np.empty((len(queries), 10), np.int64)
    mask = None if among is None else among.view(np.uint8)
    return index._snapshot.searcher.search(queries.astype(float), mask, True, *effort, *results)[0]


@pytest.mark.parametrize(("target", "k"), [(0.8, 10), (0.95, 1), (0.95, 4), (0.95, 10), (0.9, 60)])
def test_the_recall_outside_the_sample_is_a_little_above_the_target(target, k):
    *_, queries, index = across_views()
    index = pickle.loads(pickle.dumps(index))
    index.target_recall = target
    assert target - 0.01 <= index.recall(queries, k) <= 1 - (1 - target) / 5


def test_a_sample_saves_work_and_scores_stay_exact():
    gallery, _, queries, index = across_views()
    plain = xm.Index(gallery, approximate=True)
    assert plain.recall(queries) >= 0.945
    assert scanned(index, queries) < scanned(plain, queries) / 1.5
    assert index._snapshot.contents.rows.dtype == np.float16
    scores, ids = index.search(queries[:9])
    true = -reference.costs(queries[:9], gallery.astype(float), "cosine")
    np.testing.assert_array_equal(scores, np.take_along_axis(true, ids, 1).astype(np.float32))
    assert_same(index.search(queries[3]), (scores[3:4], ids[3:4]))


@pytest.mark.parametrize("sample", ["one", "few", "copies", "zeros"])
def test_a_poor_sample_does_not_lower_the_recall(sample):
    gallery, given, queries, _ = across_views()
    samples = {"one": given[0], "few": given[:20], "copies": given[:6].repeat(90, 0)}
    index = xm.Index(gallery[:4000], queries=samples.get(sample, 0 * given))
    assert index.recall(queries) >= 0.945


@pytest.mark.parametrize("kind", ["half", "nearly all", "a ninth", "the worst half"])
def test_a_filter_keeps_the_recall_and_stays_approximate(kind):
    gallery, _, queries, index = across_views()
    shares, chance = {"half": 0.5, "nearly all": 0.999, "a ninth": 0.11}, rows(10_000)[:, 0]
    chance = gallery[:, -1] if kind == "the worst half" else chance
    among = chance <= np.quantile(chance, shares.get(kind, 0.5))
    scores, ids = index.search(queries, among=among)
    best = xm.Index(gallery).search(queries, among=among)[0]
    assert among[ids].all() and 0.945 <= np.mean(scores >= best[:, -1:]) < 1
    if kind in ("half", "nearly all"):
        assert scanned(index, queries, among) < 2 * scanned(index, queries)


@pytest.mark.parametrize("metric", METRICS[:3])
def test_one_hot_rows(metric):
    gallery = np.eye(200, dtype=np.float32)[np.random.default_rng(0).integers(200, size=3000)]
    index = xm.Index(gallery, metric, approximate=True)
    assert min(index.recall(rows(200, width=200)), index.recall(gallery[:200])) >= 0.945


def test_rows_unlike_the_first_are_found_once_added():
    gallery, sample, queries, _ = across_views()
    index = xm.Index(gallery[:4000], "dot", queries=sample)
    for more in (gallery[4000:4300] * 3 + 1, 1e9 * gallery[5000:5200].astype(np.float32)):
        assert index.add(more).recall(queries) >= 0.94


def test_additions_are_merged_into_few_segments_and_calibrated_again(monkeypatch):
    monkeypatch.setattr(inverted_file, "MOST_UNFILED", 5)
    index = xm.Index(rows(1000, width=8), approximate=True)
    for count in range(60):
        lists = index.add(rows(10, width=8, seed=count))._snapshot.lists
        assert len(lists.segments) <= 3 and lists.n_filed == len(index)
    assert (lists.n_trained, lists.calibration.n_rows) == (1000, 1500)
    assert index.add(rows(2400, width=8))._snapshot.lists.n_trained == 4000


def test_grouped_centres_are_nearly_always_the_nearest():
    points = rows(3000, width=6)
    grouped = kmeans.Centres.grouped(rows(1500, width=6), SERIAL)
    wanted = reference.top_k(points[:300], grouped.centres, "euclidean", 1)[1].ravel()
    assert len(grouped.groups) > 50
    assert (grouped.assign(points, SERIAL)[:300] == wanted).mean() > 0.97


@pytest.mark.parametrize("approximate", [False, True])
def test_many_results_come_in_short_tasks_for_ctrl_c(approximate, monkeypatch):
    index, counts = xm.Index(rows(9000, width=4), approximate=approximate, n_threads=2), []
    monkeypatch.setattr(inverted_file.InvertedFile, "effort", lambda *_: (3, 3, 0))
    monkeypatch.setattr(Work, "each", lambda _, run, tasks, *rest: counts.append(len(tasks)))
    monkeypatch.setattr("xmodal._search.flat.from_searcher", lambda *given: given[2:4])
    queries, dtype = rows(2000, width=4), np.dtype(np.float32)
    index._snapshot.top_k(queries, 1000, dtype, (0.95, None), None, index._work)
    assert 2000 * 1000 / counts[0] < 100_000


@pytest.mark.parametrize(
    ("queries", "message"),
    [(rows(0), "queries is empty"), (rows(9, width=3), "70 columns"), (np.nan * rows(2), "NaN")],
)
def test_a_bad_sample_is_refused_before_anything_is_written(queries, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        xm.Index(rows(50), queries=queries, path=tmp_path / "index")
    assert not (tmp_path / "index").exists()


def test_each_saved_array_is_checked():
    def arrays(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            if isinstance(node[key], np.ndarray):
                yield node, key
            elif isinstance(node[key], dict | list):
                yield from arrays(node[key])

    state = xm.Index(rows(200, width=9), queries=rows(40, width=9) + 3).remove(5)._state()
    places = list(arrays([state["inverted_file"], state["numbering"]]))
    for node, key in places:
        whole = node[key]
        for wrong in (whole.astype(np.complex64), whole[..., None], None):
            node[key] = wrong
            with pytest.raises((ValueError, TypeError, AttributeError)):
                xm.Index._from_state(state)
        node[key] = whole
    assert len(places) > 20 and len(xm.Index._from_state(state)) == 199
    state["inverted_file"]["segments"][0]["starts"][1] = 10**6
    with pytest.raises(ValueError, match="starts of the index do not fit"):
        xm.Index._from_state(state)
