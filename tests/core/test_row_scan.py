import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from xmodal._kernels import load

pytestmark = [
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
    pytest.mark.parametrize("width", [1, 32, 77]),
]


def test_fingerprints_equal_their_statement(variant, dtype, width):
    random = np.random.default_rng(0)
    # Some of the zeros are negative: they change the hash, but not the count.
    rows = (random.normal(size=(40, width)) * (random.random((40, width)) < 0.05)).astype(dtype)
    words = rows.view(np.uint32).astype(np.uint64)
    words ^= words >> 16
    words ^= words >> 12
    keys, out = np.random.PCG64(0).random_raw(words.shape[1]), np.empty(40, np.uint64)
    load(variant, "row_scan").fingerprints(rows, keys, 3, out)
    assert_array_equal(out, (words @ keys) << np.uint64(1) | (np.count_nonzero(rows, axis=1) >= 3))


def test_squares_equal_their_statement(variant, dtype, width):
    centre, spread, *rows = 1 + np.random.default_rng(0).random((9, width), dtype)
    out = np.empty(7)
    load(variant, "row_scan").squares(np.array(rows), centre, spread, out)
    assert_allclose(out, (((rows - centre) / spread) ** 2).sum(axis=1), rtol=1e-5)


def test_compression_equals_scipy_s_or_says_that_it_lacks_room(variant, dtype, width):
    random = np.random.default_rng(0)
    rows = (random.normal(size=(300, width)) * (random.random((300, width)) < 0.03)).astype(dtype)
    expected, compress = sparse.csr_array(rows), load(variant, "row_scan").compress
    parts = np.empty(301, np.int32), np.empty(expected.nnz, np.int32), np.empty(expected.nnz)
    assert compress(rows, *parts) == expected.nnz
    for part, wanted in zip(parts, (expected.indptr, expected.indices, expected.data), strict=True):
        assert_array_equal(part, wanted)
    assert compress(rows, parts[0], parts[1][1:], parts[2][1:]) == -1
