import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import hypergeom, nhypergeom
from sklearn.metrics import average_precision_score, ndcg_score

from tests.reference import retrieval as reference
from xmodal import metrics
from xmodal._core.contract import METRICS
from xmodal._core.work import SERIAL
from xmodal._evaluation import measures, ranking
from xmodal._evaluation.hits import hit_chances
from xmodal._kernels import load
from xmodal.metrics import mean_average_precision


def problem(n_queries=30, n_items=300, width=6, seed=0):
    random = np.random.default_rng(seed)
    queries, gallery = (random.standard_normal((n, width)) for n in (n_queries, n_items))
    return queries, gallery, random.random((n_queries, 5)) < 0.4, random.random((n_items, 5)) < 0.3


def tied_problem(seed, metric, n_items):
    queries, gallery, query_labels, gallery_labels = problem(4, n_items, 2, seed)
    query_labels[0] = gallery_labels[0] = True
    coarse = np.sign if metric == "hamming" else np.rint
    return coarse(queries), coarse(gallery), query_labels, gallery_labels


def shared(query_labels, gallery_labels):
    return query_labels.astype(int) @ gallery_labels.T


def of_scores(scores, relevant, function=mean_average_precision, **options):
    gallery = np.array(scores, float)[:, None]
    return function([[1.0]], gallery, [1], np.array(relevant, int), metric="dot", **options)


def test_four_ties_with_two_relevant():
    assert of_scores([1, 1, 1, 1], [1, 1, 0, 0]) == pytest.approx(49 / 72)
    assert of_scores([1, 1, 1, 1], [1, 1, 0, 0], k=2) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("divisor", "value"), [("retrieved", 1), ("min", 1 / 3), ("relevant", 1 / 4)]
)
def test_divisors(divisor, value):
    scores = [6, 5, 4, 3, 2, 1]
    assert of_scores(scores, [1, 0, 0, 1, 1, 1], k=3, divisor=divisor) == pytest.approx(value)
    assert of_scores(scores, [0, 0, 0, 1, 1, 1], k=3, divisor=divisor) == 0


def test_the_only_relevant_item_is_last():
    assert of_scores(-np.arange(2000), np.arange(2000) == 1999) == pytest.approx(1 / 2000)


def test_negative_scores():
    random = np.random.default_rng(0)
    scores, relevant = random.integers(-90, -1, 50), random.random(50) < 0.3
    assert of_scores(scores, relevant) == of_scores(scores + 100, relevant)


@pytest.mark.parametrize("metric", METRICS)
@given(seed=st.integers(0, 10_000), n_items=st.integers(1, 9), k=st.integers(1, 10))
def test_every_metric_is_the_mean_over_all_orders_of_the_ties(metric, seed, n_items, k):
    data = tied_problem(seed, metric, n_items)
    table, grades = reference.costs(*data[:2], metric), shared(*data[2:])
    divisors = ("retrieved", "min", "relevant")

    def plainly(hits):
        return [
            reference.average_precision(hits),
            *(reference.average_precision(hits, k, divisor) for divisor in divisors),
            hits[:k].mean(),
            hits[:k].sum() / hits.sum(),
            *reference.precision_at_recalls(hits, 5),
        ]

    found = [
        mean_average_precision(*data, metric=metric),
        *(mean_average_precision(*data, metric=metric, k=k, divisor=d) for d in divisors),
        metrics.precision_at_k(*data, metric=metric, k=k),
        metrics.recall_at_k(*data, metric=metric, k=k),
        *metrics.precision_recall_curve(*data, metric=metric, n_points=5)[0],
    ]
    np.testing.assert_allclose(found, reference.expected(plainly, table, grades > 0).mean(axis=0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
def test_average_precision_matches_scikit_learn(metric, dtype):
    queries, gallery, *labels = problem()
    found = metrics.average_precision(
        queries.astype(dtype), gallery.astype(dtype), *labels, metric=metric
    )
    table, relevant = reference.costs(queries, gallery, metric), shared(*labels) > 0
    wanted = [
        average_precision_score(hits, -cost) if hits.any() else np.nan
        for cost, hits in zip(table, relevant, strict=True)
    ]
    assert np.isnan(wanted).any()
    np.testing.assert_allclose(found, wanted, atol=1e-12 if dtype == np.float64 else 1e-4)


@pytest.mark.parametrize("gain", ["linear", "exponential"])
@pytest.mark.parametrize("coarse", [np.asarray, np.rint])
def test_ndcg_matches_scikit_learn(gain, coarse):
    queries, gallery, *labels = problem()
    queries, gallery, grades = coarse(queries), coarse(gallery), shared(*labels)
    scored = grades.any(axis=1)
    gains = (grades if gain == "linear" else 2**grades - 1)[scored]
    scores = -reference.costs(queries, gallery, "dot")[scored]
    found = metrics.ndcg(queries, gallery, *labels, metric="dot", k=[20, 1, 999], gain=gain)
    np.testing.assert_allclose(found, [ndcg_score(gains, scores, k=k) for k in (20, 1, None)])
    assert metrics.ndcg(queries, gallery, *labels, metric="dot", gain=gain) == pytest.approx(
        found[2]
    )


@pytest.fixture
def ranks(variant, monkeypatch):
    """Each build of the ranking kernels in turn."""
    monkeypatch.setattr("xmodal._evaluation.ties.ranks", load(variant, "ranks"))
    monkeypatch.setattr("xmodal._evaluation.measures.kernels", load(variant, "ranks"))


SPREADS = {
    "normal": lambda random, n: random.standard_normal(n),
    "heavy tails": lambda random, n: random.standard_cauchy(n),
    "lumpy": lambda random, n: random.integers(150, size=n) + 1e-3 * random.integers(9, size=n),
    "rare ties": lambda random, n: random.integers(1 << 19, size=n),
    "a rare crowd": lambda random, n: random.random(n) * np.where(np.arange(n) < 60, 1e-4, 1),
    "near zero": lambda random, n: random.random(n) ** 40,
    "few values": lambda random, n: random.integers(7, size=n),
    "one outlier": lambda random, n: np.append(random.random(n - 1), 1e20),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spread", SPREADS)
def test_any_spread_of_scores(spread, dtype, ranks):
    random = np.random.default_rng(0)
    scores = SPREADS[spread](random, 5000).astype(dtype)
    scores[np.abs(scores) < 1e-30] = 0
    # The second column keeps rows with equal scores distinct.
    gallery = np.column_stack([scores, random.permutation(5000) / 5000]).astype(dtype)
    labels = random.random((5000, 4)) < [0.002, 0.1, 0.5, 1]
    queries = np.array([[1, 0], [-1, 0]] * 4, dtype)
    wanted = np.repeat(np.eye(4, dtype=int), 2, axis=0)
    found = metrics.average_precision(queries, gallery, wanted, labels, metric="dot")
    plain = [
        reference.tied_average_precision(-query[0] * scores, labels[:, row.argmax()])
        for query, row in zip(queries, wanted, strict=True)
    ]
    np.testing.assert_allclose(found, plain, rtol=1e-12)


@pytest.mark.parametrize("k", [63, 64, 65, 128, 500, 999])
@pytest.mark.parametrize("share", [0.6, 1])
def test_a_cut_among_many_untied_hits(share, k, ranks):
    hits = np.random.default_rng(k).random(1000) < share
    assert of_scores(-np.arange(1000), hits, k=k, divisor="min") == pytest.approx(
        reference.average_precision(hits, k, "min"), rel=1e-12
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_kernel_adds_products_to_its_own_columns(variant, dtype):
    queries, gallery = (rows.astype(dtype) for rows in problem()[:2])
    out, wanted = np.ones((2, 30, 310), dtype)
    wanted[:, 7:307] += queries @ gallery.T
    load(variant, "scores").add_products(queries, gallery, out, 7)
    np.testing.assert_allclose(out, wanted, atol=1e-5)


@pytest.mark.parametrize("metric", METRICS)
def test_column_major_input_changes_nothing(metric):
    queries, gallery, *labels = problem()
    sides = np.sign(queries), np.sign(gallery)
    found = mean_average_precision(*map(np.asfortranarray, sides), *labels, metric=metric)
    assert found == mean_average_precision(*sides, *labels, metric=metric)


def test_one_large_tie_follows_the_hypergeometric_laws():
    size, hits, k = 3000, 700, 400
    tie = np.ones(size), np.arange(size) < hits
    inside, ranks = np.arange(1, k + 1), np.arange(1, k + 1)
    sums = [np.mean((1 + (x - 1) * (ranks - 1) / (k - 1)) / ranks) for x in inside]
    assert of_scores(*tie, k=k) == pytest.approx(hypergeom(size, hits, k).pmf(inside) @ sums)
    precision, recall = of_scores(*tie, metrics.precision_recall_curve, n_points=4)
    misses = np.arange(size - hits + 1)
    for value, j in zip(precision, (recall * hits).astype(int), strict=True):
        chances = nhypergeom(size, size - hits, j).pmf(misses)
        assert value == pytest.approx(chances @ (j / (j + misses)))


@pytest.mark.parametrize("width", [24, 300])
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_tags_and_codes_tie_exactly(metric, width):
    queries, gallery, *labels = problem(width=width)
    labels[0][:, 0] = True
    for binary in (np.sign, lambda values: values > 1):
        data = binary(queries).astype(np.float32), binary(gallery).astype(np.float32)
        table, relevant = reference.costs(*data, metric), shared(*labels) > 0
        plain = list(map(reference.tied_average_precision, table, relevant))
        np.testing.assert_allclose(metrics.average_precision(*data, *labels, metric=metric), plain)


@pytest.mark.parametrize("metric", METRICS)
def test_shuffling_a_gallery_with_duplicates_changes_nothing(metric):
    queries, gallery, query_labels, gallery_labels = problem(width=70)
    random = np.random.default_rng(1)
    queries, gallery = queries.astype(np.float32), gallery[random.integers(37, size=300)]
    gallery = gallery.astype(np.float32)
    if metric == "hamming":
        queries, gallery = np.sign(queries), np.sign(gallery)
    query_labels[:, 0] = True
    table = reference.costs(queries, gallery, metric)
    plain = list(
        map(reference.tied_average_precision, table, shared(query_labels, gallery_labels) > 0)
    )
    first, second = (
        metrics.average_precision(
            queries, gallery[order], query_labels, gallery_labels[order], metric=metric
        )
        for order in (np.arange(300), random.permutation(300))
    )
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, plain)


@pytest.mark.parametrize("metric", METRICS)
def test_blocks_and_threads_change_nothing(metric, monkeypatch):
    queries, gallery, *labels = problem(100)
    data = np.sign(queries), np.sign(gallery), *labels
    whole = metrics.average_precision(*data, metric=metric, n_threads=1)
    for name, value in {"BLOCK_BYTES": 70_000, "TASK_VALUES": 3000, "BATCH_VALUES": 1000}.items():
        monkeypatch.setattr(ranking, name, value)
    for name in ("TILE_QUERIES", "TILE_ITEMS"):
        monkeypatch.setattr(f"xmodal._evaluation.gallery.{name}", 17)
    np.testing.assert_allclose(metrics.average_precision(*data, metric=metric, n_threads=2), whole)


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e6, 1e30])
def test_scale_changes_nothing(metric, scale):
    queries, gallery, *labels = problem()
    scaled = (scale * queries).astype(np.float32), (scale * gallery).astype(np.float32)
    wanted = mean_average_precision(queries, gallery, *labels, metric=metric)
    assert mean_average_precision(*scaled, *labels, metric=metric) == pytest.approx(
        wanted, abs=1e-5
    )


def test_euclidean_far_from_the_origin():
    queries, gallery, *labels = problem()
    far = [(1e4 + 1e-2 * values).astype(np.float32) for values in (queries, gallery)]
    near = [values.astype(float) - 1e4 for values in far]
    found, wanted = (mean_average_precision(*x, *labels, metric="euclidean") for x in (far, near))
    assert found == pytest.approx(wanted, abs=1e-9)


def test_forms_of_embeddings_agree_and_are_not_changed():
    queries, gallery, *labels = problem()
    wanted = mean_average_precision(queries, gallery, *labels)
    queries.flags.writeable = gallery.flags.writeable = False
    for form in (np.asarray, np.asfortranarray, sparse.coo_array, np.ndarray.tolist):
        assert mean_average_precision(form(queries), form(gallery), *labels) == pytest.approx(
            wanted
        )


def test_labels_share_one_vocabulary():
    gallery = [[3.0], [2.0], [1.0]]
    found = metrics.average_precision(
        [[1.0]] * 4, gallery, ["c", "z", None, {"b", "c"}], ["a", "b", "c"], metric="dot"
    )
    np.testing.assert_allclose(found, [1 / 3, np.nan, np.nan, (1 / 2 + 2 / 3) / 2])


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
def test_hit_rate_by_a_search_is_that_of_the_whole_ranking(metric, monkeypatch):
    queries, gallery, *_ = problem(300, 4000, 48)
    random = np.random.default_rng(0)
    gallery[:400] = gallery[400:800]  # ties, for some queries across a cut
    labels = random.random((300, 30)) < 0.06, random.random((4000, 30)) < [0.04] * 29 + [0]
    whole = ranking.Ranking.of(queries, gallery, labels, metric, SERIAL)
    wanted = whole.measure(measures.hit(4000, [5, 1]))[1]
    assert np.isnan(wanted).any() and (wanted == 0.5).any()

    ranked, original = [], ranking.Ranking.measure
    spy = lambda self, measure: ranked.append(len(self.queries)) or original(self, measure)  # noqa: E731
    monkeypatch.setattr(ranking.Ranking, "measure", spy)
    np.testing.assert_array_equal(hit_chances(whole, [5, 1]), wanted)
    assert 0 < sum(ranked) < 100
    found = metrics.hit_rate(2.0**500 * queries, 2.0**500 * gallery, *labels, metric=metric, k=5)
    assert found == pytest.approx(np.nanmean(wanted[:, 0]))


def test_pair_recall_and_median_rank():
    queries, gallery, *_ = problem(60, 60)
    queries, gallery = np.rint(queries + gallery), np.rint(gallery)
    table = reference.costs(queries, gallery, "dot")
    ahead, level = ((test(table, np.diag(table)[:, None])).sum(1) for test in (np.less, np.equal))
    wanted = [np.clip((k - ahead) / level, 0, 1).mean() for k in (1, 5, 10)]
    np.testing.assert_allclose(metrics.pair_recall(queries, gallery, metric="dot"), wanted)
    assert metrics.pair_recall(queries, gallery, metric="dot", k=5) == pytest.approx(wanted[1])
    assert metrics.median_rank(queries, gallery, metric="dot") == np.median(ahead + (level + 1) / 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"k": -1}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"divisor": "all"}, "divisor must be"),
        ({"metric": "l1"}, "metric must be"),
        ({"metric": "hamming"}, "Hamming codes"),
        ({"gallery": np.ones((0, 2)), "gallery_labels": []}, "gallery is empty"),
        ({"queries": np.ones((0, 2)), "query_labels": []}, "no queries"),
        ({"queries": [[0, np.nan]]}, "NaN at row 0, column 1"),
        ({"queries": [[1, 2, 3]]}, "gallery has 2 columns"),
        ({"gallery_labels": [1]}, "gallery_labels has 1 rows"),
        ({"gallery_labels": None}, "gallery_labels is missing"),
        ({"gallery_labels": None, "query_labels": None}, "1 queries and 2 gallery rows"),
        ({"query_labels": [7]}, "No query shares a label"),
        ({"query_labels": [None]}, "No query shares a label"),
        ({"gallery_labels": [None, None]}, "No query shares a label"),
    ],
)
def test_bad_input(change, message):
    good = {
        "queries": [[1, 2]],
        "gallery": np.eye(2),
        "query_labels": [1],
        "gallery_labels": [1, 2],
    }
    with pytest.raises(ValueError, match=message):
        mean_average_precision(**good | change)
