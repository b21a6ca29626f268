"""The hashing protocol, in `evaluate` and `compare`."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xmodal as xm
from tests.samples import paired
from xmodal.baselines import CCA, CVH

VIEWS, LABELS = paired(160, noise=3)
TRAIN, TEST, Y, TEST_Y = VIEWS[:120], VIEWS[120:], LABELS[:120], LABELS[120:]
KNOWN = xm.BinaryCodes(xm.SemanticMatching(), 8, gallery="labelled")


@pytest.mark.parametrize("gallery", ["features", "labelled"])
def test_a_report_has_the_papers_figures_and_says_if_labels_were_used(gallery):
    model, used = (
        xm.BinaryCodes(xm.MDLL(), 24, gallery=gallery).fit(TRAIN, Y),
        gallery != "features",
    )
    report = xm.evaluate(model, TEST, TEST_Y, gallery=TRAIN, gallery_labels=Y, k=20)
    queries = model.transform(TEST["image"], "image")
    items = model.transform(TRAIN["text"], "text", labels=Y if used else None)
    near, relevant = queries @ items.T >= 24 - 2 * 2, TEST_Y @ Y.T > 0
    assert 0 < near.any(axis=1).mean() < 1
    precision = np.mean((near & relevant).sum(axis=1) / np.maximum(near.sum(axis=1), 1))
    sides = queries, items, TEST_Y, Y
    at_k = xm.metrics.mean_average_precision(*sides, metric="dot", k=20)

    found = report.to_dict()
    assert (found["n_bits"], found["gallery_labels_used"]) == (24, used)
    assert_allclose(found["directions"][0]["precision_within_radius"]["2"], precision)
    assert_allclose(found["directions"][0]["map_at_k"]["20"], at_k)
    assert_allclose(xm.metrics.precision_within_radius(*sides), precision)
    assert_allclose(report[0, 1].precision_within_radius(24), relevant.mean())
    assert f"{at_k:.4f}" in repr(report) and f"{precision:.4f}" in repr(report)
    assert ("labels were used" if used else "labels were not used") in repr(report)


def test_the_queries_own_labels_never_code_them():
    report = xm.evaluate(model := KNOWN.fit(TRAIN, Y), TEST, TEST_Y)
    expected = xm.metrics.mean_average_precision(
        *model.transform(TEST), TEST_Y, TEST_Y, metric="dot"
    )
    assert not report.gallery_labels_used and report[0, 1].map == pytest.approx(expected)
    with pytest.raises(ValueError, match="needs binary codes"):
        xm.evaluate(CCA().fit(TRAIN), TEST, TEST_Y)[0, 1].precision_within_radius()


@pytest.mark.filterwarnings("ignore:n_components")
def test_a_comparison_by_code_length():
    models = {"CCA": CCA(), "CVH": CVH(), "known": KNOWN}
    protocol = {"test": TEST, "test_labels": TEST_Y, "gallery": "train", "n_bits": [4, 16], "k": 9}
    found = xm.compare(models, TRAIN, Y, n_repeats=1, n_candidates=2, **protocol)
    assert len(found) == 6 and not any(result.error for result in found.results)
    assert "n_components" not in found["CVH, 4 bits"].params[0]
    model = CVH(4, **found["CVH, 4 bits"].params[0]).fit(TRAIN)
    direction = xm.evaluate(model, TEST, TEST_Y, gallery=TRAIN, gallery_labels=Y)["text", "image"]
    figures = direction.map, direction.map_at_k(9), direction.precision_within_radius()

    header, rows = found.hashing_table()
    assert header[3:6] == ["MAP (4)", "MAP (16)", "MAP@9 (4)"] and len(rows) == 6
    (row,) = (row for row in rows if row[:3] == ["CVH", "features", "text → image"])
    assert row[3::2] == [f"{figure:.4f}" for figure in figures]
    assert {row[0] for row in rows if row[1] == "labels"} == {"known"}
    assert "CVH, 16 bits has only 9" in " ".join(found.notes)
    assert "known, 4 bits (gallery from labels)" in repr(found)
    assert found.to_latex().count(r"\begin{tabular}") == 2
    lines = {line["model"]: line for line in csv.DictReader(found.to_csv().splitlines())}
    assert float(lines["CVH, 4 bits"]["map at 9 text to image"]) == pytest.approx(figures[1])
    listed = json.loads(json.dumps(found.to_dict()))
    assert listed["n_gallery"] == 120
    assert all(m["gallery_labels_used"] == ("known" in m["name"]) for m in listed["models"])


def test_random_splits_search_their_own_training_rows():
    found = xm.compare([KNOWN, CCA()], VIEWS, LABELS, gallery="train", n_repeats=2, n_candidates=1)
    assert found.to_dict()["n_gallery"] == 120 and len(found.hashing_table()[1]) == 2
    assert found["BinaryCodes"].map > found["CCA"].map + 0.05
    for wrong in ({"n_bits": 0}, {"n_bits": [8, 2.5]}, {"n_bits": []}, {"gallery": "test"}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            xm.compare([CCA()], VIEWS, LABELS, **wrong)
