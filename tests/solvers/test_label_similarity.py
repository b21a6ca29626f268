import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from xmodal._core.work import SERIAL, Work
from xmodal._kernels import load
from xmodal._solvers.label_similarity import approximate_product, similarity_product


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


def test_the_approximation_reports_its_error():
    points, sums = problem(1500, 0.3)
    exact, errors = statement(points, sums), []
    for n_landmarks in (20, 300):
        product, error = approximate_product(points, sums, np.ones(1500), n_landmarks, SERIAL)
        assert error == pytest.approx(np.linalg.norm(product - exact) / np.linalg.norm(exact), 0.6)
        errors.append(error)
    assert errors[1] < 0.01 < errors[0]
