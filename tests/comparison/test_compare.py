import csv
import io
import json
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import xmodal as xm
from tests.samples import paired
from xmodal._comparison.tuning import GRIDS, grid_for
from xmodal.baselines import CCA, CFA, MLCCA

VIEWS, LABELS = paired(160, noise=1.5)
FIXED = {
    "views": VIEWS[:100],
    "y": LABELS[:100],
    "test": VIEWS[100:],
    "test_labels": LABELS[100:],
    "n_candidates": 1,
}


class Spy(CCA):
    """Records the items that it is fitted on, and those that it embeds."""

    calls: ClassVar[list] = []

    def _fit(self, views, labels):
        self.calls.append(("fit", self.get_params(), set(views[0][:][:, 0])))
        super()._fit(views, labels)

    def _embed(self, rows, position):
        if position == 0:
            self.calls.append(("embed", self.get_params(), set(rows[:][:, 0])))
        return super()._embed(rows, position)


@pytest.fixture
def calls():
    Spy.calls.clear()
    return Spy.calls


@pytest.fixture(scope="module")
def comparison():
    models = {"weak": CFA(1), "=1+1": MLCCA(), "broken": CCA(-1), "[a_b] & <i>\\x": CCA()}
    return xm.compare(models, VIEWS, LABELS, n_repeats=4, n_candidates=2)


@pytest.mark.parametrize("gallery", [{}, {"gallery": VIEWS[:100], "gallery_labels": LABELS[:100]}])
def test_figures_are_those_of_evaluate(gallery):
    comparison = xm.compare([CCA(), CFA(1)], **FIXED, **gallery, n_repeats=2)
    reports = [
        xm.evaluate(model.fit(VIEWS[:100]), VIEWS[100:], LABELS[100:], **gallery)
        for model in (CCA(), CFA(1))
    ]
    result, direction = comparison["CCA"], reports[0]["text", "image"]
    assert_allclose([result.map, result.spread], [reports[0].mean_map, 0], atol=1e-12)
    assert_allclose(result.direction_maps["text", "image"], [direction.map] * 2)
    curve = result.curves["text", "image"], comparison.recall
    assert_allclose(curve, direction.precision_recall_curve())
    assert comparison.chance == pytest.approx(direction.chance)
    by_query = [r[0, 1].average_precision + r[1, 0].average_precision for r in reports]
    assert comparison["CFA"].p_value == pytest.approx(stats.ttest_rel(*by_query).pvalue, abs=0)


def test_models_share_splits_and_effort_and_tuning_never_sees_the_test_items(calls):
    xm.compare([Spy(), Spy(2)], VIEWS, LABELS, n_repeats=1, test_size=40, n_candidates=5)
    first, second = ([c for c in calls if c[1]["n_components"] == k] for k in (None, 2))
    assert [(kind, rows) for kind, _, rows in first] == [(kind, rows) for kind, _, rows in second]
    fits = [(params, rows) for kind, params, rows in first if kind == "fit"]
    assert [len(rows) for _, rows in fits] == [90] * 5 + [120]
    assert len({repr(params) for params, _ in fits[:5]}) == 5
    train, test, validation = fits[-1][1], first[-1][2], first[1][2]
    assert len(test) == 40 and not test & train
    assert validation == train - fits[0][1]


def test_tuning_finds_the_better_value_and_passes_over_one_that_fails():
    grids = {"CFA": {"n_components": [-1, 4]}}
    tuned = xm.compare([CFA(1)], **FIXED | {"n_candidates": 8}, grids=grids, n_repeats=2)["CFA"]
    assert tuned.params == [{"n_components": 4}] * 2
    assert tuned.n_candidates == 3
    assert tuned.map == pytest.approx(xm.compare([CFA(4)], **FIXED, n_repeats=1)["CFA"].map)


def test_what_the_user_set_is_not_tuned():
    assert set(grid_for(CCA(ridge=0), None)) == set(GRIDS["CCA"]) - {"ridge"}
    assert "model__ridge" in grid_for(xm.ViewPipeline({}, CCA()), None)


@pytest.mark.filterwarnings("ignore:n_components")
@pytest.mark.parametrize("name", GRIDS)
def test_built_in_grids_are_valid_and_fill_the_budget(name):
    model = getattr(xm.baselines, name, None) or getattr(xm, name)
    changes = [{key: value} for key, values in GRIDS[name].items() for value in values]
    assert len({repr(model(**change)) for change in changes} - {repr(model())}) >= 7
    for change in changes:
        model(**change)._check_params()


def test_one_seed_gives_one_comparison_and_models_are_left_alone():
    model = xm.baselines.SCM(random_state=7)
    a, b, c = (
        xm.compare([model], VIEWS, LABELS, n_repeats=2, n_candidates=1, random_state=seed)["SCM"]
        for seed in (1, 1, 2)
    )
    assert_array_equal(a.maps, b.maps)
    assert len({*a.maps, *c.maps}) == 4
    assert model.random_state == 7 and not hasattr(model, "view_names_")
    assert xm.compare([model], **FIXED, n_repeats=2)["SCM"].spread > 0


def test_a_failure_is_reported_beside_the_others(comparison):
    assert list(comparison)[2:] == ["weak", "broken"]
    assert "n_components must be" in comparison["broken"].error
    assert "broken failed: ValueError" in str(comparison)
    assert f"{comparison['weak'].map:.4f} ± {comparison['weak'].spread:.4f}" in str(comparison)
    assert np.isnan([comparison["broken"].map, comparison.p_value("weak", "broken")]).all()


def test_all_may_fail():
    comparison = xm.compare([xm.MDLL()], VIEWS, n_repeats=2)
    assert "needs labels" in str(comparison)
    assert "failed" in comparison.to_latex() and "needs labels" in comparison.to_csv()
    assert comparison.to_dict()["chance"] is None


def test_p_is_corrected_for_overlap_and_for_all_pairs(comparison):
    best, weak = comparison.results[0], comparison["weak"]
    t = stats.ttest_rel(best.maps, weak.maps).statistic / np.sqrt(1 + 4 * 40 / 120)
    p_value = comparison.p_value(best.name, "weak")
    assert p_value == pytest.approx(2 * stats.t.sf(t, 3))
    assert 2 * p_value <= weak.p_value <= 3 * p_value * (1 + 1e-12)


def test_outputs_keep_figures_and_text(comparison):
    rows = {row["model"]: row for row in csv.DictReader(io.StringIO(comparison.to_csv()))}
    assert float(rows["'=1+1"]["map"]) == comparison["=1+1"].map
    assert rows["broken"]["map"] == ""
    latex = comparison.to_latex()
    assert r"{[}a\_b{]} \& \textless{}i\textgreater{}\textbackslash{}x" in latex
    assert latex.isascii()
    content = json.loads(json.dumps(comparison.to_dict(), allow_nan=False))
    weak = content["models"][2]
    assert weak["maps"] == comparison["weak"].maps.tolist()
    assert len(weak["directions"][0]["precision"]) == len(content["recall"])


def test_three_sparse_views_without_labels():
    arrays = [sparse.coo_array(a) for a in paired(80, (8, 7, 6), noise=0.1)[0].arrays]
    comparison = xm.compare([CCA(), CCA(), CFA()], arrays, n_repeats=2, n_candidates=2)
    assert len(comparison["CCA"].curves) == 6
    assert comparison["CCA"].map > 3 * comparison.chance
    assert comparison["CCA 2"].p_value == 1
    assert "exactly two views" in comparison["CFA"].error


def test_a_nan_is_reported_at_the_users_row():
    text = VIEWS["text"].copy()
    text[131, 2] = np.nan
    with pytest.raises(ValueError, match="'text' has NaN at row 131, column 2"):
        xm.compare([CCA()], {"image": VIEWS["image"], "text": text})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"models": []}, "one or more models"),
        ({"models": [CCA]}, "must be a model"),
        ({"n_repeats": 0}, "n_repeats"),
        ({"n_candidates": 2.5}, "n_candidates"),
        ({"test_size": 1.5}, "test_size"),
        ({"test_size": 160}, "0 training and 160 test rows"),
        ({"y": LABELS[:5]}, "y has 5 rows"),
        ({"views": [VIEWS["text"]]}, "two or more views"),
        ({"test": VIEWS}, "both y and test_labels"),
        ({"test_labels": LABELS}, "without test"),
        ({"test": VIEWS.arrays[::-1], "test_labels": LABELS}, "does not match"),
        ({"gallery": VIEWS, "gallery_labels": LABELS}, "needs test="),
        ({"grids": {"PLS": {}}}, "the models are"),
        ({"grids": {"CCA": {"rigde": [1]}}}, "rigde"),
        ({"grids": {"CCA": {"ridge": 1}}}, "a list of values"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xm.compare(**{"models": [CCA()], "views": VIEWS, "y": LABELS} | changes)
