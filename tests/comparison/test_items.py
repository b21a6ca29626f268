"""Comparisons where an item stands in several rows."""

import numpy as np
import pytest
from scipy import stats

import xmodal as xm
from tests.samples import captioned, paired
from xmodal.baselines import CCA, CFA


def photos_in(views):
    return {row.tobytes() for row in np.asarray(views["image"])}


@pytest.mark.filterwarnings("ignore:View 'image' has only")
@pytest.mark.parametrize("declared", [True, False])
def test_no_photo_is_on_both_sides_of_a_split(declared):
    seen = []

    class Spy(CCA):
        def fit(self, views, y=None):
            super().fit(views, y).trained_ = photos_in(views)
            return self

        def transform(self, X, view=None):
            if view is None:
                seen.append((len(self.trained_), len(photos_in(X)), self.trained_ & photos_in(X)))
            return super().transform(X, view)

    photos, captions, owner = captioned()
    views = xm.Views(image=xm.Repeated(photos, owner) if declared else photos[owner], text=captions)
    comparison = xm.compare([Spy()], views, n_repeats=2, n_candidates=2, test_size=8)
    assert seen == [(24, 8, set()), (24, 8, set()), (32, 8, set())] * 2
    assert (comparison.to_dict()["n_train"], comparison.to_dict()["n_test"]) == (32, 8)


def test_rows_that_describe_a_class_do_not_take_it_to_one_side():
    random, labels = np.random.default_rng(0), np.arange(80) % 4
    described = random.standard_normal((4, 6))[labels]
    views = [described + random.standard_normal((80, 6)), described]
    assert xm.compare([CCA()], views, labels, n_repeats=1, n_candidates=1).to_dict()["n_test"] == 20


def test_mean_recall_and_a_test_over_photos():
    photos, captions, owner = captioned(80, noise=1.5)
    views = xm.Views(image=xm.Repeated(photos, owner), text=captions)
    train, test, models = views[owner >= 30], views[owner < 30], [CCA(2), CFA()]
    comparison = xm.compare(models, train, test=test, n_repeats=1, n_candidates=1)
    reports = [xm.evaluate(model.fit(train), test) for model in models]
    assert comparison["CCA"].mean_recall == reports[0].mean_recall
    assert comparison["CCA"].to_dict()["mean_recall"] == reports[0].mean_recall
    header, rows = comparison.table()
    assert f"{100 * reports[0].mean_recall:.1f}" in [row[header.index("mR")] for row in rows]
    assert comparison.to_csv().splitlines()[0].endswith("mean_recall")

    def by_photo(report):
        totals = np.bincount(owner[owner < 30], report[1, 0].average_precision)
        return report[0, 1].average_precision + totals * 30 / len(test)

    expected = stats.ttest_rel(*map(by_photo, reports)).pvalue
    assert comparison.p_value("CCA", "CFA") == pytest.approx(expected)


def test_a_view_that_some_items_lack():
    views, labels = paired(120)
    present = np.arange(120) % 3 > 0
    views = xm.Views(image=views["image"], text=xm.Partial(views["text"][present], present))
    comparison = xm.compare([xm.MDLL(), xm.baselines.CCA()], views, labels, n_repeats=2)
    assert all(result.map > 0.7 and result.query_seconds > 0 for result in comparison.results)
