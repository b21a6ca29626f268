import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from xmodal._core.work import SERIAL, Work
from xmodal._kernels import load
from xmodal._solvers.label_similarity import similarity_product


def statement(points, sums):
    return np.expm1(-cdist(points, points, "sqeuclidean")) @ sums


def problem(n_sets, spread, dtype=np.float64):
    random = np.random.default_rng(0)
    points = spread * random.standard_normal((n_sets, 5))
    return points.astype(dtype), random.standard_normal((n_sets, 7)).astype(dtype)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize("spread", [1e-5, 0.3, 3])
@pytest.mark.parametrize("n_sets", [2, 37, 1100])
def test_kernel_equals_its_statement(variant, dtype, tolerance, spread, n_sets):
    points, sums = problem(n_sets, spread, dtype)
    expected = statement(points, sums)[1:]
    out = np.zeros_like(sums[1:])
    load(variant, "label_similarity").accumulate(points, sums, 1, n_sets, out)
    assert_allclose(out, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def test_threads_do_not_change_the_product():
    points, sums = problem(2500, 0.3)
    product = similarity_product(points, sums, SERIAL)
    assert_allclose(product, statement(points, sums), atol=1e-10)
    assert_array_equal(similarity_product(points, sums, Work(3)), product)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize("spread", [1e-5, 0.3, 3])
def test_a_tile_equals_its_statement(variant, dtype, tolerance, spread):
    a, b = np.split(problem(60, spread, dtype)[0], [23])
    expected, out = np.expm1(-cdist(a, b, "sqeuclidean")), np.empty((23, 37), dtype)
    load(variant, "label_similarity").fill(a, b, out)
    assert_allclose(out, expected, rtol=0, atol=tolerance * np.abs(expected).max())
