import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

import xmodal as xm
from tests.reference import retrieval as reference
from xmodal._core.contract import METRICS
from xmodal._search import exact


def rows(n_rows, metric="cosine", width=70, seed=0, dtype=np.float32):
    values = np.random.default_rng([seed, n_rows]).standard_normal((n_rows, width)).astype(dtype)
    return np.sign(values) if metric == "hamming" else values


def assert_same(found, wanted):
    np.testing.assert_array_equal(found[1], wanted[1])
    np.testing.assert_array_equal(found[0], wanted[0])


@pytest.fixture
def small_tiles(monkeypatch):
    for name, value in {"TILE_QUERIES": 9, "TILE_VALUES": 800, "LEAST_WORK": 1}.items():
        monkeypatch.setattr(exact, name, value)
    monkeypatch.setattr(exact, "MOST_WORK", 50_000)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", METRICS)
def test_search_is_brute_force(metric, dtype):
    queries, gallery = rows(20, metric, dtype=dtype), rows(500, metric, dtype=dtype)
    scores, ids = xm.Index(gallery, metric).search(queries, 12)
    wanted = reference.top_k(queries, gallery, metric, 12)
    np.testing.assert_array_equal(ids, wanted[1])
    np.testing.assert_allclose(scores, wanted[0], rtol=4 * np.finfo(dtype).resolution)
    assert scores.dtype == (np.int32 if metric == "hamming" else dtype)


def test_search_matches_scikit_learn():
    queries, gallery = rows(20, dtype=float), rows(500, dtype=float)
    wanted = NearestNeighbors(n_neighbors=10).fit(gallery).kneighbors(queries)
    np.testing.assert_allclose(xm.Index(gallery, "euclidean").search(queries), wanted)


@pytest.mark.parametrize("metric", METRICS)
@given(seed=st.integers(0, 999), n_items=st.integers(1, 120), k=st.integers(1, 130))
def test_ties_keep_the_order_of_the_gallery(metric, seed, n_items, k):
    queries, gallery = (np.rint(rows(n, metric, 3, seed)) for n in (5, n_items))
    scores, ids = xm.Index(gallery, metric).search(queries, k)
    wanted = reference.top_k(queries, gallery, metric, k)
    np.testing.assert_array_equal(ids, wanted[1])
    np.testing.assert_allclose(scores, wanted[0], rtol=1e-6)


@pytest.mark.parametrize("metric", METRICS)
def test_duplicates_score_alike_in_any_tile_batch_or_thread(metric, request):
    source = np.random.default_rng(0).integers(40, size=333)
    queries, index = rows(30, metric), xm.Index(rows(40, metric)[source], metric)
    scores, ids = wanted = index.search(queries, 25)
    np.testing.assert_array_equal(
        ids, reference.top_k(queries, rows(40, metric)[source], metric, 25)[1]
    )
    assert all(
        len(set(zip(s, source[i], strict=True))) == len(set(source[i]))
        for s, i in zip(*wanted, strict=True)
    )
    request.getfixturevalue("small_tiles")
    for index.n_threads in (1, 3):
        assert_same(index.search(queries, 25), wanted)
        assert_same(index.search(queries[4], 25), (scores[4:5], ids[4:5]))


@pytest.mark.parametrize("offsets", [(1e4, 1e4), (1e4, -1e4)])
def test_euclidean_far_from_the_origin(offsets):
    gallery = (np.repeat(offsets, 150)[:, None] + 1e-2 * rows(300)).astype(np.float32)
    scores, ids = xm.Index(gallery, "euclidean").search(gallery[::10], 5)
    wanted = reference.top_k(gallery[::10], gallery, "euclidean", 5)
    np.testing.assert_array_equal(ids, wanted[1])
    np.testing.assert_allclose(scores, wanted[0], rtol=1e-6)


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
def test_differences_that_float32_products_lose(metric):
    """Rows so alike that the matrix multiply misorders them."""
    gallery, queries = rows(1) + np.float32(1e-6) * rows(400), rows(9, dtype=float)
    ids = xm.Index(gallery, metric).search(queries, 5)[1]
    np.testing.assert_array_equal(ids, reference.top_k(queries, gallery, metric, 5)[1])


def test_cosine_of_zero_tiny_and_huge_rows():
    gallery = np.array([[-1, 0], [0, 0], [1e-42, 1e-42], [3e38, 0]], np.float32)
    scores, ids = xm.Index(gallery).search(np.array([[1e30, 0], [0, 0]], np.float32), 4)
    assert ids.tolist() == [[3, 2, 1, 0], [0, 1, 2, 3]]
    np.testing.assert_allclose(scores, [[1, 0.5**0.5, 0, -1], [0, 0, 0, 0]])


def test_shapes():
    index = xm.Index(rows(7))
    assert [part.shape for part in index.search(rows(1)[0], 3)] == [(1, 3)] * 2
    assert [part.shape for part in index.search(rows(0), 3)] == [(0, 3)] * 2
    assert sorted(index.search(rows(1), 10**12)[1][0]) == list(range(7))


def test_an_id_added_twice_names_two_items():
    index = xm.Index([[1.0, 0.0], [0.0, 1.0]], ids=["a", "b"])
    index.add([[1.0, 0.1]], ids=["a"])
    assert index.search([[1.0, 0.0]], k=5)[1].tolist() == [["a", "a", "b"]]


def test_forms_of_input():
    gallery, queries = rows(50, "hamming"), rows(5, "hamming")
    for metric in ("cosine", "hamming"):
        wanted = xm.Index(gallery, metric).search(queries)[1]
        for form in (np.asfortranarray, sparse.csc_array, np.int8, np.ndarray.tolist):
            assert (xm.Index(form(gallery), metric).search(form(queries))[1] == wanted).all()
    assert (xm.Index(gallery > 0, "hamming").search(queries)[1] == wanted).all()


def test_the_index_keeps_its_own_copy():
    gallery, ids = rows(20), np.arange(20)
    index = xm.Index(gallery, ids=ids)
    wanted = index.search(rows(3))
    gallery[:], ids[:], index.ids[:] = 0, 0, 0
    assert_same(index.search(rows(3)), wanted)


@pytest.mark.parametrize("metric", METRICS)
def test_adding_equals_building_at_once(metric):
    gallery, names = rows(100, metric), [f"item {i}" for i in range(100)]
    index = xm.Index(gallery[:1], metric, names[:1])
    for start, stop in [(1, 1), (1, 30), (30, 31), (31, 32), (32, 100)]:
        index.add(gallery[start:stop], names[start:stop])
    assert index.ids.tolist() == names
    assert_same(index.search(gallery), xm.Index(gallery, metric, names).search(gallery))


def test_adding_loses_nothing():
    index = xm.Index(np.float32([[1]]), "dot", np.uint64([2**63 + 1])).add([[1 + 1e-12]], [5])
    assert index.search([1.0])[1].tolist() == [[5, 2**63 + 1]]
    for gallery, ids in [([[np.nan]], [1]), ([[1]], ["a"]), ([[1]], [-1]), ([[1]], None)]:
        with pytest.raises(ValueError, match=r"NaN|ids"):
            index.add(gallery, ids)
    assert len(index) == len(index.ids) == 2


def test_adding_row_by_row_seldom_moves_the_gallery():
    index, places = xm.Index(rows(100)), []
    for row in rows(200):
        places.append(index.add(row)._snapshot.contents.rows.ctypes.data)
    assert np.count_nonzero(np.diff(places)) < 5


def test_threads_search_and_add_at_once():
    gallery = rows(200)
    index = xm.Index(gallery[:100], ids=np.arange(100))

    def add_and_find(row):
        return index.add(gallery[row], [row]).search(gallery[[row, row - 100]], 1)[1].ravel()

    with ThreadPoolExecutor(4) as pool:
        found = np.array(list(pool.map(add_and_find, range(100, 200))))
    assert found.T.tolist() == [list(range(100, 200)), list(range(100))]


@pytest.mark.parametrize("metric", METRICS)
def test_pickling(metric):
    index = xm.Index(rows(50, metric), metric, np.arange(50) * 3)
    assert_same(
        pickle.loads(pickle.dumps(index)).search(rows(4, metric)), index.search(rows(4, metric))
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xm.Index(rows(0)), "gallery is empty"),
        (lambda: xm.Index(rows(3), "l2"), "metric must be"),
        (lambda: xm.Index(rows(3), "hamming"), "Hamming codes"),
        (lambda: xm.Index(rows(3), target_recall=95), "target_recall must be"),
        (lambda: xm.Index([[1, 0, -1]], "hamming"), "-1 at row 0, column 2"),
        (lambda: xm.Index(1e30 * rows(3), "dot"), "would overflow float32"),
        (lambda: xm.Index(rows(3), ids=[1, 2]), "3 rows need one id each"),
        (lambda: xm.Index(rows(2), ids=[1, "2"]), "all whole numbers or all strings"),
        (lambda: xm.Index(rows(3)).add(rows(1), [1]), "made without ids"),
        (lambda: xm.Index(rows(3)).add(rows(1, width=2)), "gallery has 70 columns"),
        (lambda: xm.Index(rows(3)).search(rows(2).T), "looks transposed"),
        (lambda: xm.Index(rows(3)).search(np.nan * rows(1)), "NaN at row 0"),
        *((lambda k=k: xm.Index(rows(3)).search(rows(1), k), "k must be") for k in (0, -1, 2.5)),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
