"""A few wild rows never ruin a fit, and heavy tails are never taken for them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import xmodal as xm
from bench.data import MULTILABEL, real_split
from tests.models.test_contract import MODELS, new, scores
from tests.models.test_routes import fitted_by, routes
from tests.samples import paired
from xmodal._core.outliers import outliers
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL

VIEWS, ONE_HOT = paired(100)
IMAGE, TEXT = (view.astype(np.float32) for view in VIEWS.arrays)
CLASSES = ONE_HOT.argmax(axis=1)
RANDOM = np.random.default_rng(0)


def spoiled(view, rows, how):
    view = view.copy()
    if how == "one cell":
        view[rows, 2] = -9999
    else:
        view[rows] = view[rows] * 1e4 if how == "scaled" else how
    return view


def found(view):
    return outliers(Rows(view, "X"), SERIAL)


@pytest.mark.parametrize("name", MODELS)
def test_a_wild_row_counts_as_a_missing_view(name):
    kept = ~np.isin(np.arange(100), [17, 60])
    expected = new(name).fit([xm.Partial(IMAGE[kept], kept), TEXT], CLASSES)
    image = spoiled(spoiled(IMAGE, 17, -9999), 60, "scaled")
    with pytest.warns(UserWarning, match="'view0'.*rows 17, 60,") as said:
        model = new(name).fit([image, TEXT], CLASSES)
    assert len(said) == 1 and model.n_incomplete_ == 2
    assert_allclose(scores(model, [IMAGE, TEXT]), scores(expected, [IMAGE, TEXT]), atol=1e-4)
    assert model.score([IMAGE, TEXT], CLASSES) > 0.5


@pytest.mark.parametrize("how", [-9999, -3.4e38, "scaled", "one cell"])
@pytest.mark.parametrize("row", [0, 57])
@pytest.mark.parametrize("route", routes("CCA"))
def test_every_route_leaves_it_out(route, row, how):
    kept = np.arange(100) != row
    with pytest.warns(UserWarning, match="far beyond"):
        views = [IMAGE, spoiled(TEXT, row, how)]
        model = fitted_by(route, new("CCA"), views, CLASSES, (40, 57, 58))
    expected = new("CCA").fit([IMAGE[kept], TEXT[kept]])
    assert_allclose(scores(model, VIEWS), scores(expected, VIEWS), atol=1e-3)


def test_a_wild_row_in_batches_too_small_to_show_it_is_named_later():
    model = xm.baselines.CCA().partial_fit([spoiled(IMAGE, 1, -9999)[:2], TEXT[:2]])
    with pytest.raises(ValueError, match="row 1 of the first batches"):
        model.partial_fit([IMAGE[2:], TEXT[2:]])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("view", "rows", "how"),
    [
        (np.tile(IMAGE, (3, 1)), range(200), -9999),
        (IMAGE + 1e4, [5], -9999),
        (IMAGE * np.logspace(-3, 4, 12), [5], -9999),
        ((RANDOM.random((300, 200)) < 0.03) * 1.0, [5], -9999),
        (RANDOM.poisson(0.3, (300, 50)) * 1.0, [5, 9, 200], "scaled"),
    ],
    ids=["most rows", "offset", "mixed units", "tags", "counts"],
)
def test_wild_rows_are_found_in_any_kind_of_view(view, rows, how, form):
    assert_array_equal(found(form(spoiled(view, list(rows), how))), rows)


def test_an_item_that_recurs_is_one_outlier():
    photos = xm.Repeated(spoiled(IMAGE[:20], 3, "scaled"), np.arange(200) // 10)
    assert_array_equal(found(photos), range(30, 40))


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tails_are_not_outliers(seed):
    random, shape = np.random.default_rng(seed), (800, 40)
    lengths = random.lognormal(0, 2, (800, 1))
    for view in (
        random.poisson(lengths * random.dirichlet(np.ones(40)) * 30),
        random.lognormal(0, 2, shape),
        random.zipf(2.5, shape),
        random.standard_t(2, shape),
        random.dirichlet(np.full(40, 0.01), 800),
        (random.random(shape) < 0.002) * np.logspace(-10, 10, 40),
        np.repeat([0.0, 1.0], [790, 10])[:, None] * np.ones(40),
    ):
        assert not len(found(view))


def test_no_real_set_has_an_outlier(data_folder):
    views = [real_split(name)[0] for name in ["wikipedia", *MULTILABEL]]
    arrays = [array for each in views for array in each.arrays]
    arrays += [np.loadtxt(f, delimiter=",", skiprows=1) for f in data_folder.glob("mfeat/*.csv")]
    assert len(arrays) == 16 and not any(len(found(array)) for array in arrays)
