import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import RidgeCV

import xmodal as xm
from tests.samples import paired
from xmodal._core import rows as rows_module
from xmodal._core.labels import encode_labels
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL
from xmodal._solvers import wide
from xmodal._solvers.label_ridge import label_ridge
from xmodal._solvers.moments import accumulate
from xmodal._solvers.summary import summarize

VIEWS, LABELS = paired(100, (6, 200), multilabel=True)
LABELS[:3] = LABELS[50] = 0
X, Z = (
    VIEWS["image"] + 100,
    np.where(VIEWS["text"] > np.quantile(VIEWS["text"], 0.98), VIEWS["text"], 0),
)


def moments(rows, form=np.asarray):
    views = [Rows(X[rows], "X"), Rows(form(Z[rows]), "Z")]
    names = [set(np.flatnonzero(row)) for row in LABELS[rows]]
    return accumulate(views, encode_labels(names), SERIAL, cross=True)


def assert_describes_all_rows(result):
    kept = LABELS.any(axis=1)
    centred = [view[kept] - view[kept].mean(axis=0) for view in (X, Z)]
    member = (result.labels.sets.toarray()[:, None] == LABELS[kept]).all(axis=2)
    assert (result.count, result.skipped) == (96, 4)
    assert_allclose(result.means[0], X[kept].mean(axis=0))
    assert_allclose(result.counts, member.sum(axis=1))
    for (i, j), product in result.products.items():
        assert_allclose(product, centred[i].T @ centred[j], atol=1e-8)
    for sums, view in zip(result.sums, centred, strict=True):
        assert_allclose(sums.toarray(), member @ view, atol=1e-9)


@pytest.mark.parametrize("block", [2, 17, 4096])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_moments_equal_their_statement_in_blocks_of_any_size(monkeypatch, block, form):
    monkeypatch.setattr(rows_module, "BLOCK_ROWS", block)
    assert_describes_all_rows(moments(slice(None), form))


@given(st.sets(st.integers(1, 99), min_size=1, max_size=5))
def test_moments_add(cuts):
    first, *others = (moments(rows) for rows in np.split(np.arange(100), sorted(cuts)))
    assert_describes_all_rows(sum(others, first))


def test_the_ridge_is_near_that_of_leave_one_out():
    views, labels = paired(150, (60, 9), noise=8)
    summary = summarize(
        [Rows(a, "X") for a in views.arrays], encode_labels(labels), SERIAL, cross=False
    )
    scaled = views["image"] / views["image"].std(axis=0)
    oracle = RidgeCV(150 * np.logspace(-3, 3, 61)).fit(scaled, labels).alpha_ / 150
    assert label_ridge(summary.views[0], summary) == pytest.approx(oracle, rel=0.3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_span_of_the_rows_is_exact(monkeypatch, form):
    expected = xm.MDLL().fit([X, Z], LABELS).transform([X, Z])
    monkeypatch.setattr(wide, "MAX_FEATURES", 100)
    assert_allclose(xm.MDLL().fit([X, form(Z)], LABELS).transform([X, Z]), expected, atol=1e-6)


@pytest.mark.parametrize("model", [xm.MDLL(), xm.baselines.CCA(4, ridge=1.0)])
def test_the_guided_svd_retrieves_like_the_exact_fit(monkeypatch, model):
    views, labels = paired(2500, (12, 600), noise=12)
    views = xm.Views(image=paired(2500)[0]["image"], text=sparse.csr_array(views["text"] > 20))
    exact = model.fit(views[:2000], labels[:2000]).score(views[2000:], labels[2000:])
    for name, value in {"MAX_FEATURES": 100, "MAX_ROWS": 100, "N_SINGULAR": 8}.items():
        monkeypatch.setattr(wide, name, value)
    reduced = model.fit(views[:2000], labels[:2000]).score(views[2000:], labels[2000:])
    assert exact > 0.5 and reduced == pytest.approx(exact, abs=0.01) and reduced != exact


def test_a_constant_column_of_a_sparse_view_is_ignored():
    views, labels = paired(4000, (6, 300))
    tags = np.where(views["text"] > np.quantile(views["text"], 0.98), 1.0, 0)
    tags[:, 0] = 0.1
    model = xm.MDLL().fit([views["image"], sparse.csr_array(tags)], labels)
    assert model.weights_[1].any() and not model.weights_[1][0].any()


def test_a_view_that_starts_empty_and_turns_dense():
    late = np.r_[np.zeros((300, 6)), VIEWS["image"]].astype(np.float32)
    result = accumulate([Rows(late, "X")], None, SERIAL, cross=False)
    assert_allclose(result.products[0, 0], 400 * np.cov(late.T, bias=True))


@pytest.mark.parametrize("cut", [0, 1, 37])
def test_float32_columns_whose_squares_underflow_or_overflow_keep_their_digits(cut):
    units = np.array([1e-40, 5e-33, 1e-20, 1, 1e15, 1e25])
    views = [(view[:, :6] * units).astype(np.float32) for view in VIEWS.arrays]
    parts = [
        accumulate([Rows(view[rows], "X") for view in views], None, SERIAL, cross=True)
        for rows in (slice(cut, None), slice(cut))[: 1 + bool(cut)]
    ]
    centred = [view - view.mean(axis=0, dtype=np.float64) for view in views]
    for (i, j), product in sum(parts[1:], parts[0]).products.items():
        expected = (centred[i] / units).T @ (centred[j] / units)
        assert_allclose(product / np.outer(units, units), expected, atol=1e-5 * expected.max())


def test_a_column_far_from_zero_in_a_sparse_view_keeps_its_variance():
    stamped = np.c_[Z, 1.7e9 + X[:, 0]]
    result = accumulate([Rows(sparse.csr_array(stamped), "Z")], None, SERIAL, cross=False)
    assert_allclose(result.products[0, 0] / 100, np.cov(stamped.T, bias=True), atol=1e-6)
