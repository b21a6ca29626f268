import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from xmodal._core.labels import encode_labels
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL
from xmodal._kernels import load
from xmodal._solvers import set_sums
from xmodal._solvers.moments import Moments, accumulate

RANDOM = np.random.default_rng(0)
CLASSES = RANDOM.integers(150, size=600)
TAGS = (RANDOM.random((600, 200)) < 0.01) * RANDOM.random((600, 200))


def moments(X, rows=slice(None)):
    return accumulate([Rows(X[rows], "X")], encode_labels(CLASSES[rows]), SERIAL, cross=False)


def statement(X, found):
    names = found.labels.names[found.labels.sets.indices]
    return (names[:, None] == CLASSES) @ (X - X.mean(axis=0, dtype=np.float64))


@pytest.mark.parametrize("total_type", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.float32, np.float64, sparse.csr_array])
def test_the_kernel_adds_the_product(monkeypatch, variant, total_type, form):
    monkeypatch.setattr(set_sums, "sparse_product", load(variant, "sparse_product"))
    a, b = TAGS[:, :30], TAGS[:, 20:57]
    total = np.ones((30, 37), total_type)
    set_sums.add_product(total, sparse.csr_array(a), form(b))
    assert_allclose(total, 1 + a.T @ b, rtol=1e-6)


@pytest.mark.parametrize("kind", ["sparse", "with a time stamp", "turns dense"])
def test_sums_stay_sparse_while_they_can_and_add_exactly(kind):
    X = TAGS.copy()
    if kind == "with a time stamp":
        X[:, 0] = 1e6 + np.arange(600)
    if kind == "turns dense":
        X[400:] += 3
    total = moments(X, slice(250)) + moments(X, slice(250, 400)) + moments(X, slice(400, None))
    sums, expected = total.sums[0], statement(X, total)
    assert sums.sparse == (kind != "turns dense")
    assert_allclose(sums.toarray(), expected, atol=1e-8)
    weights, matrix = TAGS[: len(expected), :9], TAGS[:200, :7]
    assert_allclose(sums.combined(weights), weights.T @ expected, atol=1e-8)
    assert_allclose(sums.times(matrix), expected @ matrix, atol=1e-8)


@pytest.mark.parametrize("unit", [1, 1e-42, 1e30])
def test_compact_moments_are_smaller_unless_that_would_lose_digits(unit):
    X = ((100 + np.random.default_rng(1).standard_normal((600, 8))) * unit).astype(np.float32)
    parts = [moments(X, rows) for rows in (slice(300), slice(300, None))]
    total = parts[0].compact() + parts[1].compact()
    assert (len(pickle.dumps(total)) < 0.8 * len(pickle.dumps(parts[0] + parts[1]))) == (unit == 1)
    assert_allclose(total.sums[0].toarray() / unit, statement(X, total) / unit, atol=1e-5)


def test_sums_that_were_saved_centred_can_be_added_to():
    first = moments(TAGS + 5, slice(300))
    saved = Moments.from_state(first.state() | {"sums": [first.sums[0].toarray()]})
    total = saved + moments(TAGS + 5, slice(300, None))
    assert_allclose(total.sums[0].toarray(), statement(TAGS + 5, total), atol=1e-10)
