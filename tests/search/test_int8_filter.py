"""The int8 filter: its kernel against NumPy, and searches that try to defeat its bound."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy._core._multiarray_umath import __cpu_features__

import xmodal as xm
from tests.reference import retrieval as reference
from xmodal import _kernels
from xmodal._core.contract import METRICS
from xmodal._core.work import SERIAL
from xmodal._search import exact, int8_filter
from xmodal._search.nearest import nearest, prepare
from xmodal._search.prepared import describe, with_int8

FLOAT_METRICS = METRICS[:3]


def hard_rows(kind, n_rows, width, dtype=np.float32):
    random = np.random.default_rng([0, n_rows])
    noise, common = random.standard_normal((n_rows, width)), np.random.default_rng(1).random(width)
    return {
        "normal": lambda: noise,
        "near-duplicates": lambda: common + 1e-6 * noise,
        "few distinct": lambda: noise[random.integers(7, size=n_rows) % n_rows],
        "lengths": lambda: noise * 10 ** random.uniform(-6, 6, (n_rows, 1)),
        "huge column": lambda: noise * np.where(np.arange(width) == width // 2, 1e5, 1),
        "two huge columns": lambda: noise * np.where(np.arange(width) < 2, 1e5, 1),
        "offset": lambda: 1e4 * common + noise,
        # Equal magnitudes and signs make the 16-bit sums as large as they can be.
        "signs": lambda: np.sign(noise[:, :1]) * np.sign(np.cos(np.arange(width) * noise[:, -1:])),
        "neighbours": lambda: (
            noise[:, :1] * (np.arange(width) // 2 == np.arange(n_rows)[:, None] % 9)
        ),
        "tags": lambda: noise > 2,
        "improving": lambda: noise + np.linspace(-3, 3, n_rows)[:, None],
        "tiny": lambda: 1e-22 * noise,
        "huge": lambda: 1e15 * noise,
    }[kind]().astype(dtype)


KINDS = ["normal", "near-duplicates", "few distinct", "lengths", "huge column", "two huge columns"]
KINDS += ["offset", "signs", "neighbours", "tags", "improving", "tiny", "huge"]


@pytest.fixture
def kernel(variant, monkeypatch):
    """One build of the kernel, which even small galleries use."""
    module = _kernels.load(variant, "int8_scan")
    monkeypatch.setattr(int8_filter, "int8_scan", module)
    monkeypatch.setattr(int8_filter, "pays", lambda rows: True)
    monkeypatch.setattr(int8_filter, "SHORTEST", 0)
    monkeypatch.setattr(int8_filter, "ITEMS_A_RESULT", 1)
    return module


def test_the_instructions_in_use_are_those_that_numpy_finds(variant, kernel):
    assert ("neon" in _kernels.VARIANTS) is __cpu_features__["ASIMD"]
    assert kernel.IS_VECTORISED is (variant != "portable")
    assert kernel.USES_DOT_PRODUCT is (variant == "neon" and __cpu_features__["ASIMDDP"])


def survivors(kernel, int8, queries, limits, spans):
    pairs, bounds = np.empty((9000, 2), np.uint32), np.empty((9000, 2), np.float32)
    terms = int8.panels, int8.reach, int8.allowed, queries, np.float32(limits)
    scan, count = kernel.Scan(int8.rounder(), *terms, pairs, bounds), 0
    for start, stop in spans:
        reached, count = scan.run(start, stop, count, 9000)
        assert reached == stop
    return *pairs[:count].T, *bounds[:count].T, scan.margins


@pytest.mark.parametrize("metric", FLOAT_METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_no_bound_is_above_its_cost(kernel, kind, metric):
    for width in (1, 7, 68, 203):
        gallery = hard_rows(kind, 210, width)
        queries = np.vstack([gallery[:9], -gallery[:2], hard_rows(kind, 6, width)]).astype(float)
        int8 = prepare(gallery, metric).int8
        for some in (queries, queries[-1:]):
            limits, spans = [np.inf] * len(some), [(0, 5), (5, 210)]
            q, item, lower, _, margins = survivors(kernel, int8, some, limits, spans)
            assert sorted(q * 210 + item) == list(range(len(some) * 210))
            costs = reference.costs(some, gallery, metric)
            costs = costs**2 / 2 if metric == "euclidean" else costs
            assert (lower < (costs + margins[:, None])[q, item]).all()


def test_estimates_and_bounds_are_those_of_the_rounded_rows(kernel):
    gallery, queries = hard_rows("normal", 100, 200), hard_rows("normal", 7, 200, float)
    int8 = prepare(gallery, "dot").int8
    lines = int8.panels.reshape(7, 53, 16, 4).transpose(0, 2, 1, 3).reshape(112, 53, 4)[:100]
    slack, scale = (np.uint32(lines[:, 50].copy().view("<u2").T) << 16).view(np.float32)
    along = lines[:, 51].copy().view(np.float32)
    rounded = (lines[:, :50].reshape(100, 200) - 128.0) * scale[:, None]
    rest = gallery - along * int8.direction
    rest *= np.where(np.arange(200) ** 2 * 2654435761 % 2**32 >> 31, 1, -1)
    for _ in range(4):
        first, second = np.hsplit(rest, 2)
        rest = np.dstack([first + second, first - second]).reshape(100, 200) / 2**0.5
    errors = rest - rounded
    assert (np.abs(errors) <= 0.5001 * scale[:, None]).all()
    needed = np.sqrt((errors**2 + (0.011 * rounded) ** 2).sum(axis=1))
    assert (needed <= slack).all() and (slack < 1.02 * needed).all()

    q, item, lower, estimate, _ = survivors(kernel, int8, queries, [np.inf] * 7, [(0, 100)])
    costs = -(queries @ gallery.T)[q, item]
    assert np.abs(estimate - costs).max() < 0.1 * costs.std()
    assert (estimate - lower).max() < 0.5 * costs.std()

    allowed = np.arange(100) % 3 > 0
    kept = survivors(kernel, int8.among(allowed), queries, -np.arange(7), [(3, 99)])
    wanted = (lower < -1.0 * q) & allowed[item] & (item >= 3) & (item < 99)
    assert sorted(kept[0] * 100 + kept[1]) == sorted((q * 100 + item)[wanted])


def assert_as_without_the_filter(gallery, queries, metric, k):
    items = prepare(gallery, metric)
    assert items.int8
    for some in (queries, queries[:1]):
        found = nearest(some, items, k, metric, SERIAL)
        wanted = nearest(some, replace(items, int8=None), k, metric, SERIAL)
        np.testing.assert_array_equal(found[1], wanted[1])
        np.testing.assert_array_equal(found[0], wanted[0], strict=True)


@pytest.mark.parametrize("metric", FLOAT_METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_results_are_those_of_the_float_pass(kernel, kind, metric):
    for dtype, k in ((np.float32, 10), (np.float64, 1)):
        gallery = hard_rows(kind, 1501, 70, dtype)
        queries = np.vstack([hard_rows(kind, 14, 70, dtype), gallery[-2:], 0 * gallery[:1]])
        assert_as_without_the_filter(gallery, queries, metric, k)


@pytest.mark.parametrize("metric", FLOAT_METRICS)
@pytest.mark.parametrize(("file", "view"), [("siglip", "image"), ("dino-minilm", "text")])
def test_real_features(data_folder, kernel, file, view, metric):
    arrays = np.load(data_folder / "ucm" / f"{file}.npz")  # many of its captions are repeated
    gallery, queries = arrays["text"][::3].astype(np.float32), arrays[view][::99]
    assert_as_without_the_filter(gallery, queries.astype(np.float32), metric, 10)


@pytest.fixture
def multiplied(monkeypatch):
    """The spans that are left to the float pass."""
    spans, original = [], exact._multiply_and_select

    def spy(items, span, *rest):
        spans.append(span)
        original(items, span, *rest)

    monkeypatch.setattr(exact, "_multiply_and_select", spy)
    return spans


@pytest.mark.parametrize(
    ("kind", "metric", "gives_up"),
    [
        ("normal", "cosine", False),
        ("lengths", "dot", False),
        ("huge column", "dot", False),
        ("offset", "euclidean", False),
        ("near-duplicates", "cosine", True),
        ("few distinct", "dot", True),
    ],
)
def test_the_float_pass_takes_over_only_where_the_bound_fails(
    kernel, multiplied, kind, metric, gives_up
):
    xm.Index(hard_rows(kind, 8000, 64), metric, n_threads=1).search(hard_rows(kind, 30, 64), 5)
    assert [span.start < 1500 for span in multiplied] == [True] * gives_up


def test_queries_too_long_for_the_bounds(kernel):
    gallery = hard_rows("normal", 500, 20, float)
    assert_as_without_the_filter(gallery, 1e60 * gallery[:5], "dot", 3)
    assert prepare(1e60 * gallery, "dot").int8 is None


@pytest.mark.parametrize("metric", FLOAT_METRICS)
def test_added_rows_are_rounded_too(kernel, metric):
    gallery = hard_rows("lengths", 300, 30)
    gallery = gallery[np.argsort(np.abs(gallery).sum(axis=1))]
    index = xm.Index(gallery[:5], metric)
    for part in np.split(gallery[5:], [1, 11, 12, 100]):
        index.add(part)
    index.add(gallery[:3].astype(float))
    gallery = np.vstack([gallery, gallery[:3]])
    assert index._snapshot.prepared.int8
    found = index.search(gallery[::9], 4)[1]
    np.testing.assert_array_equal(found, reference.top_k(gallery[::9], gallery, metric, 4)[1])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n_allowed", [0, 3, 700])
def test_searching_among_some_items(kernel, monkeypatch, metric, n_allowed):
    monkeypatch.setattr(exact, "LEAST_WORK", 1)
    gallery, queries = (np.sign(hard_rows("normal", n, 40)) for n in (1500, 9))
    chosen = np.sort(np.random.default_rng(0).permutation(1500)[:n_allowed])
    scores, places = reference.top_k(queries, gallery[chosen], metric, 5)
    for approximate in (False, True):
        index = xm.Index(gallery, metric, -np.arange(1500), approximate=approximate, n_threads=3)
        found = index.search(queries, 5, among=np.isin(index.ids, -chosen))
        np.testing.assert_array_equal(found[1], -chosen[places], strict=True)
        np.testing.assert_allclose(found[0], scores, rtol=1e-6)


@pytest.mark.parametrize("among", [[0, 1, 1], [True, False], "all"])
def test_among_must_be_a_mask(among):
    with pytest.raises(ValueError, match="True or False for each of the 3 items"):
        xm.Index(np.eye(3)).search([1, 0, 0], among=among)


def test_nearest_neither_copies_nor_changes_the_gallery():
    gallery = hard_rows("normal", 20_000, 128)
    wanted = xm.Index(gallery).search(gallery[1:3], 4)
    tracemalloc.start()
    found = nearest(gallery[1:3], prepare(gallery, "cosine"), 4, "cosine", SERIAL)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.45 * gallery.nbytes
    np.testing.assert_array_equal(found, wanted)
    extreme = np.float32([[1e30, 0], [0, 1]])
    assert nearest(extreme, extreme, 1, "cosine", SERIAL)[1].tolist() == [[0], [1]]
    assert extreme[0, 0] == np.float32(1e30)


@pytest.mark.parametrize("width", [8, 45, 48, 49, 64, 200])
def test_the_filter_adds_at_most_three_tenths_to_the_memory(width):
    items = describe(hard_rows("normal", 4000, width), "euclidean")
    int8 = with_int8(items, SERIAL).int8
    held = items.rows.nbytes + items.scales.nbytes + items.offsets.nbytes
    assert not int8 or int8.panels.nbytes <= 0.3 * held
    assert int8 or width < 64 or not _kernels.int8_scan.IS_VECTORISED
