"""On macOS, NumPy and SciPy use Accelerate, which threadpoolctl does not see."""

import numpy as np
from threadpoolctl import ThreadpoolController

import xmodal as xm
from tests.samples import paired
from xmodal._core import threads


def test_a_fit_needs_no_blas_that_can_be_limited(monkeypatch):
    views, labels = paired()
    expected = xm.MDLL().fit(views, labels).transform(views)
    monkeypatch.setattr(threads, "ThreadpoolController", ThreadpoolController().select().select)
    monkeypatch.setattr(threads, "_blas", threads._blas.__wrapped__)
    assert [len(libraries) for libraries in threads._blas()] == [0, 0]
    np.testing.assert_allclose(xm.MDLL().fit(views, labels).transform(views), expected, atol=1e-6)
