"""The kernels of approximate search, in each instruction set, against NumPy."""

import numpy as np
import pytest

import xmodal as xm
from tests.reference import retrieval as reference
from tests.search.test_index import rows
from xmodal import _kernels
from xmodal._core.contract import METRICS
from xmodal._search import contents, flat, inputs
from xmodal._search.ivf import calibration


@pytest.fixture
def kernel(variant, monkeypatch):
    module = _kernels.load(variant, "ivf")
    monkeypatch.setattr(contents, "kernels", module)
    return module


def unblocked(blocks):
    """Each slot's codes (low halves, then high halves), scale, stretch, bias and error."""
    n_bytes = blocks.shape[1] // 16 - 8
    both = blocks[:, : 16 * n_bytes].reshape(-1, n_bytes, 16).swapaxes(1, 2).reshape(-1, n_bytes)
    words, biases = (part.ravel() for part in np.hsplit(blocks[:, 16 * n_bytes :].view("<u4"), 2))
    scales, stretches = (words & 0xFFFF0000).view("f4"), (words << 16).view("f4")
    errors = (1 + (biases & 15) / 16) * 2.0 ** ((biases >> 4 & 15) - 8.0)
    return np.hstack([both & 15, both >> 4]), scales, stretches, biases.view("f4"), errors


@pytest.mark.parametrize("n_bytes", [8, 56, 152])
@pytest.mark.parametrize("entries", ["random", "largest"])
def test_the_scan_adds_up_table_entries(variant, kernel, n_bytes, entries):
    random = np.random.default_rng(n_bytes)
    items = random.integers(256, size=(70, n_bytes + 8), dtype=np.uint8)
    terms = items[:, n_bytes:].view("<u4")
    scale, stretch, bias = random.standard_normal((3, 70), np.float32).view(np.uint32)
    terms[:, 0], terms[:, 1] = scale & 0x7FFF0000 | stretch >> 16, bias
    slots, blocks = random.permutation(80)[:70], np.zeros((5, 16 * (n_bytes + 8)), np.uint8)
    blocks.view(np.float32)[:, -16:] = np.nan
    _kernels.load(variant, "pq").file_items(items, slots, blocks)
    codes, scales, stretches, biases, errors = unblocked(blocks)
    np.testing.assert_array_equal(codes[slots, :n_bytes], items[:, :n_bytes] & 15)

    # The four entries that share a byte may be unequal, and add up to 255 at most.
    tops = np.array([[130] * 4 + [60] * 4, [45] * 4 + [20] * 4]).take(np.arange(n_bytes) % 8, 1)
    shares = random.random((2, n_bytes, 16)) if entries == "random" else np.ones((2, n_bytes, 16))
    tables = (tops[:, :, None] * shares).astype(np.uint8)
    sums = tables.reshape(-1, 16)[np.arange(2 * n_bytes), codes].sum(axis=1)
    given = {"centroid": 3, "along": -2, "base": -9, "step": 0.5}
    given |= {"margin": 0.25, "noise": 7, "slack": 11}
    estimates = 3 * (1 + stretches) - 2 * biases + scales * (0.5 * sums - 9)
    bounds = estimates + scales * (0.25 * errors + 7) + 11
    for limit in (-np.inf, np.nanmedian(bounds)):
        places, *found = zip(*kernel.scan(blocks, tables, given, limit), strict=True)
        wanted = np.flatnonzero(bounds >= limit)
        assert list(places) == wanted.tolist() and len(wanted) in (70, 35)
        np.testing.assert_allclose(found, [estimates[wanted], bounds[wanted]], 1e-6, 1e-5)


@pytest.mark.parametrize(("dtype", "largest"), [(np.int8, 128), (np.int16, 1000)])
@pytest.mark.parametrize("width", [16, 48])
def test_products_of_whole_numbers_are_exact(kernel, dtype, largest, width):
    random = np.random.default_rng(width)
    matrix = random.integers(-largest, largest, (12, width), dtype)
    vector = random.integers(-32768, 32768, width, np.int16)
    matrix[0], matrix[1], vector[:6] = -largest, largest - 1, [-32768, 32767, 127, 128, -128, -129]
    wanted = (matrix.astype(np.int64) @ vector).astype(np.float32)
    np.testing.assert_array_equal(kernel.products(matrix, vector), wanted, strict=True)


def test_the_nearest_codewords(variant):
    random = np.random.default_rng(0)
    points, books = rows(37, width=12), random.standard_normal((3, 4, 16), np.float32)
    subspaces = np.int32([[5, 0, 9, 2], [1, 11, 0, 0], [7, 0, 0, 0]])
    books[1, 2:] = books[2, 1:] = 0
    codes, rebuilt = _kernels.load(variant, "pq").quantize(points, subspaces, books)
    wanted = np.zeros_like(points)
    for code, axes, book, width in zip(codes.T, subspaces, books, (4, 2, 1), strict=True):
        gaps = np.square(points[:, axes[:width], None] - book[:width]).sum(axis=1)
        np.testing.assert_array_equal(code, gaps.argmin(axis=1))
        wanted[:, axes[:width]] = book[:width, code].T
    np.testing.assert_array_equal(rebuilt, wanted)


def test_every_finite_float16_is_widened_exactly(kernel):
    halves = np.arange(1 << 16, dtype=np.uint16)
    halves = halves[np.isfinite(halves.view(np.float16))][None]
    for some in (halves, halves[:, 5:12].copy()):
        kernel.widen_rows(some, out := np.empty(some.shape, np.float32))
        assert out.tobytes() == some.view(np.float16).astype(np.float32).tobytes()


def for_kernel(index, queries):
    held = index._snapshot.contents
    values, _ = inputs.read_queries(queries, held.metric, held.width, held.rows.dtype)
    return flat.for_searcher(held, values)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_stored_rows_are_scored_exactly(kernel, metric, dtype, tmp_path):
    """The later rows are so alike that float32 sums would rule out the wrong ones."""
    alike = rows(1) + (1e-3 if dtype == np.float16 else 1e-6) * rows(200)
    gallery = np.vstack([rows(50), alike]).astype(dtype)
    queries = np.vstack([rows(4), alike[:2], 1e-25 * rows(1), 1e16 * rows(1)]).astype(float)
    if metric == "hamming":
        gallery, queries = np.sign(gallery), np.sign(queries)
    index = xm.Index(gallery, metric, path=tmp_path)
    for chosen in (None, np.arange(3, 250, 2)):
        costs, found = np.empty((8, 5)), np.empty((8, 5), np.int64)
        searcher = index._snapshot.contents.new_searcher()
        searcher.score(for_kernel(index, queries), chosen, False, costs, found)
        true = reference.costs(queries, gallery.astype(float), metric)
        best = np.sort(true if chosen is None else true[:, chosen])[:, :5]
        np.testing.assert_allclose(costs, best, rtol=1e-13)
        np.testing.assert_allclose(costs, np.take_along_axis(true, found, 1), rtol=1e-13)


@pytest.mark.parametrize("metric", METRICS)
def test_predictions_are_those_of_the_centroids_and_codes(kernel, metric):
    gallery, queries = rows(600, width=40) + 1, rows(80, width=40) * np.linspace(0.1, 3, 40) - 0.5
    if metric == "hamming":
        gallery, queries = np.sign(gallery - 1), np.sign(queries)
    index = xm.Index(gallery, metric, queries=queries[5:])
    lists, values = index._snapshot.lists, for_kernel(index, queries[:5])
    space, quantizer, every = lists.space, lists.quantizer, np.tile(np.arange(600), (5, 1))
    owners, slots = calibration._locate(lists.segments, every)
    means, spreads, estimates, errors = index._snapshot.searcher.predict(values, owners, slots)

    if metric in ("cosine", "dot"):
        values = values / (np.linalg.norm(values, axis=1, keepdims=True) if metric != "dot" else 1)
        along, offset = values @ space.direction, values @ space.origin
    else:
        values = values - space.origin
        along, offset = np.full(5, space.unit), -np.square(values).sum(axis=1) / 2
    projection = quantizer.projection[:, :40] * quantizer.weights[0, :, None]
    projected = (values - np.outer(along, space.direction)) @ projection.T
    scales, lengths, list_biases, _ = quantizer.list_terms[:, owners[0]]
    centroids = quantizer.centroids[owners[0]] * (scales * lengths)[:, None]
    codes, scales, stretches, biases, _ = (a[slots[0]] for a in unblocked(lists.segments[0].blocks))
    points = centroids * (1 + stretches[:, None])
    for code, axes, book in zip(codes.T, quantizer.subspaces, quantizer.codebooks, strict=True):
        np.add.at(points.T, axes, book[:, code] * scales)

    def scores(points, biases):
        return offset[:, None] + space.unit * (projected @ points.T + np.outer(along, biases))

    true = calibration._as_scores(reference.costs(queries[:5], gallery, metric), metric)
    size = true.std(axis=1).mean()
    np.testing.assert_allclose(means, scores(centroids, list_biases), atol=2e-3 * size)
    np.testing.assert_allclose(estimates, scores(points, biases), atol=0.25 * size)
    assert (estimates - scores(points, biases)).std() < 0.05 * size
    assert 0.5 < ((true - means) / spreads).std() < 1.3
    assert 0.5 < ((true - estimates) / errors).std() < 1.3
    assert (true - estimates).std() < 0.5 * size


@pytest.mark.parametrize("k", [1, 10, 300])
def test_a_search_finds_what_its_thresholds_promise(kernel, k):
    random = np.random.default_rng(0)
    gallery = rows(60, width=20)[random.integers(60, size=3000)] + 0.5 * rows(3000, width=20)
    index, queries = xm.Index(gallery, "dot", approximate=True), rows(30, width=20, dtype=float)
    searcher, among = index._snapshot.searcher, random.random(3000) < 0.5
    true = np.where(among, queries @ gallery.T, -np.inf)
    places = calibration._locate(index._snapshot.lists.segments, np.tile(np.arange(3000), (30, 1)))
    means, spreads, estimates, errors = searcher.predict(queries, *places)
    costs, found = np.empty((30, k)), np.empty((30, k), np.int64)
    n_scanned, n_scored = searcher.search(queries, among.view("u1"), False, 1, 0.5, 0, costs, found)
    np.testing.assert_allclose(-costs, np.take_along_axis(true, found, 1), rtol=1e-12)
    cut = -costs[:, -1:]
    promised = (true > cut) & (means + spreads > cut + 1e-4) & (estimates + errors / 2 > cut + 1e-4)
    promised[np.arange(30)[:, None], found] = False
    assert not promised.any()
    assert n_scanned < 30 * (1500 + 5 * k) and n_scored < 30 * (4 * k + 20)
