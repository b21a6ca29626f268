import numpy as np
import pytest

import xmodal as xm
from tests.samples import paired
from xmodal._core.rows import Rows

da = pytest.importorskip("dask.array")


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
