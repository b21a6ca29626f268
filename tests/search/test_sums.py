"""Exact scores have the same bits on every platform, as NumPy states them here."""

import numpy as np
import pytest

import xmodal as xm
from xmodal._core.matrices import near_one


def summed(terms):
    whole = terms.shape[1] // 8 * 8
    lanes = np.zeros((len(terms), 8))
    for start in range(0, whole, 8):
        lanes += terms[:, start : start + 8]
    for half in (4, 2, 1):
        lanes = lanes[:, :half] + lanes[:, half:]
    return np.cumsum(np.hstack([lanes, terms[:, whole:]]), axis=1)[:, -1]


def stated(query, rows, metric):
    if metric == "euclidean":
        return np.sqrt(summed((query - rows) ** 2))
    if metric == "dot":
        return summed(query * rows)
    query = np.ldexp(query, near_one(query))
    product, lengths = summed(query * rows), summed(rows**2) * summed(query**2)
    return np.sign(product) * np.minimum(np.sqrt(product**2 / lengths), 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
@pytest.mark.parametrize("width", [1, 7, 8, 70, 256])
def test_scores_are_summed_in_the_stated_order(width, metric, dtype):
    random = np.random.default_rng(width)
    query, gallery = random.normal(size=(1, width)), random.normal(size=(50, width)).astype(dtype)
    (scores,), (ids,) = xm.Index(gallery, metric).search(query, 50)
    np.testing.assert_array_equal(scores, stated(query, gallery[ids].astype(float), metric))


@pytest.mark.parametrize("layout", [np.asfortranarray, lambda rows: rows.repeat(2, 1)[:, ::2]])
def test_the_layout_of_the_arrays_changes_no_bit(layout):
    queries, gallery = np.random.default_rng(0).normal(size=(2, 40, 70))
    found = xm.Index(layout(gallery), "euclidean").search(layout(queries), 5)
    np.testing.assert_array_equal(found, xm.Index(gallery, "euclidean").search(queries, 5))
