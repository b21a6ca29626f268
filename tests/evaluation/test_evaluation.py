import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import xmodal as xm
from tests.reference import retrieval as reference
from tests.samples import paired
from xmodal import metrics


@pytest.fixture(scope="module")
def fitted():
    views, labels = paired(widths=(12, 9, 5), multilabel=True, noise=3)
    return xm.baselines.CCA(4).fit(views), views, labels


def test_every_direction_by_name_or_position(fitted):
    model, views, labels = fitted
    report, embedded = xm.evaluate(*fitted), model.transform(views)
    assert len(report) == 9
    assert report["image", "sound"] is report[0, 2] is report["image", 2]
    assert report[2, 1].map == metrics.mean_average_precision(
        embedded[2], embedded[1], labels, labels
    )
    assert report.mean_map == pytest.approx(model.score(views, labels))
    assert f"{report[2, 1].map:.4f}" in str(report).splitlines()[7]
    assert len(xm.evaluate(*fitted, directions="cross")) == 6
    assert list(xm.evaluate(*fitted, directions=[(1, "image")])) == [("text", "image")]
    for key in [("image", "smell"), "image", (0, 3), (0, 1, 2)]:
        with pytest.raises(KeyError, match="no direction"):
            report[key]


def test_the_query_is_left_out_of_its_own_view_but_its_duplicates_stay(fitted):
    model, views, labels = fitted
    views, labels = views[np.arange(60) % 25], labels[:60]
    text = model.transform(views["text"], view="text")[np.arange(60) % 25]
    result = xm.evaluate(model, views, labels)["text", "text"]
    alone = [
        (text[i], np.delete(text, i, 0), labels[[i]], np.delete(labels, i, 0)) for i in range(60)
    ]
    wanted = [metrics.mean_average_precision(*data) for data in alone]
    np.testing.assert_allclose(result.average_precision, wanted)
    assert result.ndcg(10) == pytest.approx(np.mean([metrics.ndcg(*data, k=10) for data in alone]))
    assert result.n_gallery == 59
    kept = xm.evaluate(model, views, labels, include_query=True)["text", "text"]
    assert kept.map == pytest.approx(metrics.mean_average_precision(text, text, labels, labels))


def test_a_separate_gallery_with_other_classes(fitted):
    model, views, _ = fitted
    labels, others = ["a", "b", "z", None], ["b", "c", "a", "a", "c", "c"]
    report = xm.evaluate(model, views[:4], labels, gallery=views[4:10], gallery_labels=others)
    result = report["image", "image"]
    assert (result.n_queries, result.n_gallery, result.n_skipped) == (4, 6, 2)
    relevant = np.equal.outer(labels, others)
    random = reference.expected(reference.average_precision, np.zeros((4, 6)), relevant)
    assert result.chance == pytest.approx(random.mean())
    assert result.map_by_label() == dict(zip("ab", result.average_precision[:2], strict=True))
    assert "nothing relevant" in str(report)
    with pytest.raises(ValueError, match="separate gallery"):
        report["image", "text"].pair_recall()


def test_without_labels_only_the_pair_is_relevant(fitted):
    model, views, _ = fitted
    report, (image, text, _) = xm.evaluate(model, views), model.transform(views)
    table = reference.costs(image, text, "cosine")
    ranks = (table <= np.diag(table)[:, None]).sum(axis=1)
    assert report[0, 1].map == pytest.approx(np.mean(1 / ranks))
    assert report[0, 1].median_rank() == np.median(ranks)
    assert report.mean_map == pytest.approx(model.score(views))
    assert ("image", "image") not in report
    assert "R@10" in str(report)


def test_labels_that_no_two_items_share(fitted):
    model, views, _ = fitted
    report = xm.evaluate(model, views, np.arange(120))
    assert np.isnan(report[0, 0].map)
    assert report[0, 1].map == pytest.approx(xm.evaluate(model, views)[0, 1].map)
    assert json.dumps(report.to_dict(details=True), allow_nan=False).count('"map": null') == 3


def test_details_agree_with_the_metrics(fitted):
    model, views, labels = fitted
    report = pickle.loads(pickle.dumps(xm.evaluate(*fitted, directions=[(0, 1)])))
    (details,) = json.loads(json.dumps(report.to_dict(details=True, k=[3, 7])))["directions"]
    result, data = report[0, 1], (*model.transform(views)[:2], labels, labels)
    for name, method, function in [
        ("map_at_k", result.map_at_k, metrics.mean_average_precision),
        ("precision_at_k", result.precision_at_k, metrics.precision_at_k),
        ("recall_at_k", result.recall_at_k, metrics.recall_at_k),
        ("ndcg_at_k", result.ndcg, metrics.ndcg),
    ]:
        np.testing.assert_allclose([details[name]["7"], method(7)], function(*data, k=7))
    curve = metrics.precision_recall_curve(*data)
    np.testing.assert_allclose(list(details["precision_recall_curve"].values()), curve)
    np.testing.assert_allclose(result.precision_recall_curve(), curve)
    for recalls in (list(details["pair_recall"].values()), result.pair_recall()):
        np.testing.assert_allclose(recalls, metrics.pair_recall(*data[:2]))
    of_label = result.average_precision[labels[:, 2] == 1]
    assert details["map_by_label"]["2"] == pytest.approx(of_label.mean())


def test_a_fitted_search(fitted):
    _, views, labels = fitted
    search = GridSearchCV(xm.baselines.CCA(), {"n_components": [1, 3]}, cv=2)
    with pytest.raises(TypeError, match="fitted"):
        xm.evaluate(search, views, labels)
    with pytest.raises(NotFittedError):
        xm.evaluate(search.estimator, views, labels)
    report = xm.evaluate(search.fit(views, labels), views, labels)
    assert report.mean_map == pytest.approx(search.best_estimator_.score(views, labels))


def test_bad_input(fitted):
    model, views, labels = fitted
    for options, message in [
        ({"labels": labels[:5]}, "labels has 5 rows"),
        ({"labels": labels, "gallery": views}, "gallery_labels is missing"),
        ({"gallery": views}, "labels is missing"),
        ({"gallery_labels": labels}, "without gallery"),
        ({"directions": [(0, 0)]}, "needs labels"),
        ({"directions": ("image", "text")}, "directions must be"),
        ({"labels": [None] * 120}, "No query shares a label"),
    ]:
        with pytest.raises(ValueError, match=message):
            xm.evaluate(model, views, **options)


def test_chance_on_wikipedia(data_folder):
    test = xm.datasets.load(data_folder / "wikipedia").test
    report = xm.evaluate(xm.baselines.CCA(5).fit(test.views), test.views, test.labels)
    assert report["image", "text"].chance == pytest.approx(0.118, abs=5e-4)


def test_an_evaluation_needs_no_numba_and_numba_needs_no_cache():
    script = """
import sys
import xmodal as xm
views = [[[1, 0], [0, 1], [1, 3], [2, 1]]] * 2
model = xm.baselines.CCA(1).fit(views)
str(xm.evaluate(model, views)), str(xm.evaluate(model, views, [0, 1, 1, 0])), xm.Index
assert "numba" not in sys.modules
from numba.core import caching
def refuse(self):
    raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
from xmodal._evaluation.cuts import weigh_hits
assert isinstance(weigh_hits._cache, caching.NullCache)
print(xm.metrics.precision_at_k([[1, 0]], [[1, 1], [2, 1]], [1], [1, 2], k=2))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "0.5"
