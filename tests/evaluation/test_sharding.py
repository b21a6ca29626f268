from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import xmodal as xm
from tests.samples import paired
from xmodal._core import copies
from xmodal._core.partitioned_labels import PartitionedLabels
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL
from xmodal._evaluation import measures as m
from xmodal._evaluation import shard, sharded
from xmodal._evaluation.ranking import Ranking


@pytest.fixture
def no_rows_on_the_client(monkeypatch):
    """Workers are other processes, so they still read rows."""
    return lambda: monkeypatch.setattr(Rows, "__getitem__", lambda *_: pytest.fail("rows read"))


def test_evaluation_on_a_cluster(cluster, no_rows_on_the_client):
    views, labels = paired(multilabel=True, noise=3)
    labels[:50] = 0  # the whole first partition
    model = xm.baselines.CCA(4).fit(views)
    wanted, score = xm.evaluate(model, views, labels), model.score(views)
    curve = wanted[0, 1].precision_recall_curve()
    no_rows_on_the_client()
    spread = {
        "image": da.from_array(views["image"], (50, 5)),
        "text": da.from_array(views["text"], (35, -1)),
    }
    report = xm.evaluate(model, spread, da.from_array(labels, 40))
    for key, result in wanted.items():
        np.testing.assert_allclose(report[key].average_precision, result.average_precision)
        assert report[key].chance == pytest.approx(result.chance)
    np.testing.assert_allclose(report[0, 1].precision_recall_curve(), curve)
    assert model.score(spread) == pytest.approx(score)


def test_either_side_may_be_local(cluster, no_rows_on_the_client):
    views, labels = paired(widths=(6, 6))
    queries, gallery = views["image"][:30], views["text"].copy()
    wanted = xm.metrics.mean_average_precision(queries, gallery, labels[:30], labels)
    no_rows_on_the_client()
    for sides in [(da.from_array(queries, 11), gallery), (queries, da.from_array(gallery, 50))]:
        found = xm.metrics.mean_average_precision(*sides, labels[:30], labels)
        assert found == pytest.approx(wanted)
    gallery[70, 2] = np.nan
    with pytest.raises(ValueError, match="gallery has NaN at row 70, column 2"):
        xm.metrics.mean_average_precision(queries, da.from_array(gallery, 50), labels[:30], labels)


@pytest.fixture
def shards(request, monkeypatch):
    """Shards of 40 rows and several rounds, with each way of ranking."""
    few = {"counts": 1000, "costs": -1, "mixed": 45}[request.param]
    for name, value in {"SHARD_ROWS": 40, "ROUND_QUERIES": 64, "FEW_RELEVANT": few}.items():
        monkeypatch.setattr(sharded, name, value)
    monkeypatch.setattr(Ranking, "_measure_on_workers", lambda *_: pytest.fail("not sharded"))
    with dask.config.set(scheduler="synchronous"):
        yield


def embeddings(kind, n_rows, random):
    values = random.standard_normal((n_rows, 7))
    if kind == "copies":
        return values[random.integers(n_rows // 3, size=n_rows)].astype(np.float32)
    return {"real": values, "whole": np.round(values), "codes": np.sign(values)}[kind]


def assert_same_measures(queries, gallery, labels, metric, leave_out=False):
    sides = [(queries, gallery), (da.from_array(queries, 50), da.from_array(gallery, (23, 4)))]
    local, spread = (
        replace(Ranking.of(*side, labels, metric, SERIAL), leave_out=leave_out) for side in sides
    )
    n, cuts = local.n_items, [1, 3, 7]
    top = [m.hit(n, cuts), m.precision(n, cuts), m.recall(n, cuts), m.ndcg(n, cuts, "exponential")]
    top += [m.average_precision(n, 5, divisor) for divisor in m.DIVISORS]
    whole = [m.average_precision(n), m.ndcg(n, None), m.precision_by_recall(4)]
    for measures in (top, whole):
        for found, wanted in zip(spread.measure(*measures), local.measure(*measures), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-12)


@pytest.mark.parametrize(
    ("shards", "metric", "kind"),
    [
        ("mixed", "cosine", "copies"),
        ("counts", "cosine", "whole"),
        ("mixed", "dot", "real"),
        ("costs", "euclidean", "whole"),
    ],
    indirect=["shards"],
)
def test_shards_give_each_query_its_measures_in_memory(shards, metric, kind):
    random = np.random.default_rng(0)
    gallery, labels = embeddings(kind, 130, random), random.random((130, 4)) < [0.4, 0.2, 0.1, 0.02]
    leave_out = kind == "whole"
    queries = gallery if leave_out else gallery[:20] + 1
    assert_same_measures(queries, gallery, (labels[: len(queries)], labels), metric, leave_out)


@pytest.mark.parametrize("shards", ["counts"], indirect=True)
def test_codes_pairs_and_shards_that_are_empty(shards):
    random = np.random.default_rng(1)
    codes, labels = embeddings("codes", 130, random), random.random((130, 3)) < 0.3
    assert_same_measures(codes, codes, (labels, labels), "hamming", leave_out=True)
    real = embeddings("real", 130, random)
    assert_same_measures(real + random.standard_normal(real.shape), real, None, "euclidean")
    assert_same_measures(real[:9], np.ones((130, 7)), ([0] * 9, [0] * 130), "dot")


@pytest.mark.parametrize("shards", ["counts", "costs"], indirect=True)
def test_copies_tie_however_products_round_and_keys_collide(shards, monkeypatch):
    def uneven(scored, queries):
        costs = -queries @ scored.rows.T
        return costs * (1 + np.random.default_rng().uniform(0, 1e-9, costs.shape))

    monkeypatch.setattr(shard, "_scores", uneven)
    monkeypatch.setattr(shard, "fingerprints", lambda rows, _: (rows[:][:, 0] > 0).astype("u8"))
    random = np.random.default_rng(2)
    gallery, labels = embeddings("copies", 130, random).astype(float), random.integers(3, size=130)
    assert_same_measures(gallery[:10] + 1, gallery, (labels[:10], labels), "dot")


@pytest.mark.parametrize("shards", ["mixed"], indirect=True)
def test_evaluate_shards_a_gallery_and_leaves_its_labels_and_keys(shards, cluster, monkeypatch):
    views, labels = paired(multilabel=True, noise=3)
    model, queries = xm.baselines.CCA(4).fit(views), views[:15]
    options = {"directions": [("image", "text")]}
    wanted = xm.evaluate(
        model, queries, labels[:15], gallery=views, gallery_labels=labels, **options
    )
    monkeypatch.setattr(copies, "SAMPLED_ROWS", 50)
    monkeypatch.setattr(copies, "_joined", lambda keys, *_: np.arange(15).reshape(keys.shape))
    monkeypatch.setattr(PartitionedLabels, "index", property(lambda _: pytest.fail("labels came")))
    gallery = {name: da.from_array(views[name], 50) for name in views.names}
    options |= {"gallery": gallery, "gallery_labels": da.from_array(labels, 35)}
    with dask.config.set(scheduler=cluster):
        found = xm.evaluate(model, queries, labels[:15], **options)
    assert not [key for key in cluster.futures if "GalleryShard" in str(key)]
    np.testing.assert_allclose(found[0, 1].average_precision, wanted[0, 1].average_precision)
    assert found[0, 1].chance == pytest.approx(wanted[0, 1].chance)


@pytest.mark.parametrize("shards", ["counts"], indirect=True)
def test_sparse_blocks_labels_in_other_forms_and_bad_rows(shards):
    random = np.random.default_rng(3)
    gallery, classes = embeddings("whole", 100, random), np.arange(100) // 25
    blocks = da.from_array(gallery, 30).map_blocks(sparse.csr_array)
    for asked, known in [
        (np.eye(4)[[0, 3]], classes),
        (np.array(["b", "e"]), np.array(list("abcd"))[classes]),
    ]:
        wanted = xm.metrics.average_precision(gallery[:2], gallery, asked, known)
        found = xm.metrics.average_precision(gallery[:2], blocks, asked, da.from_array(known, 25))
        np.testing.assert_allclose(found, wanted)
    gallery[70, 2] = np.nan
    with pytest.raises(ValueError, match="gallery has NaN at row 70, column 2"):
        xm.metrics.pair_recall(np.ones((100, 7)), da.from_array(gallery, 30))
