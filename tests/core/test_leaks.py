"""Training rows are known again among test rows."""

import numpy as np
import pytest
from scipy import sparse

import xmodal as xm
from xmodal._core.leaks import TrainingRows
from xmodal._core.work import SERIAL

A, B = np.random.default_rng(0).standard_normal((2, 4000, 6)).astype(np.float32)


@pytest.mark.parametrize("size", [None, 1024])
@pytest.mark.parametrize("n_seen", [0, 300, 1000])
def test_the_share_of_rows_that_were_trained_on(size, n_seen):
    known = TrainingRows.of(xm.Views([A[:3000], B[:3000]]), SERIAL, size)
    rows = np.r_[np.random.default_rng(1).permutation(3000)[:n_seen], 3000 + n_seen : 4000]
    test = xm.Views([sparse.csr_array(A[rows]), B[rows].astype(np.float64)])
    assert known.share_in(test, SERIAL) == pytest.approx(n_seen / 1000, abs=0.08 * bool(size))


@pytest.mark.parametrize("n_items, share", [(200, 1), (5, 0)])
def test_a_new_caption_of_a_known_photo_but_not_of_a_known_class(n_items, share):
    views = xm.Views([xm.Repeated(A[:n_items], np.arange(1000) % n_items), B[:1000]])
    assert TrainingRows.of(views[:800], SERIAL).share_in(views[800:], SERIAL) == share


def test_one_equal_view_is_no_leak():
    known = TrainingRows.of(xm.Views([A[:100], B[:100]]), SERIAL)
    assert known.share_in(xm.Views([A[100:200], B[:100]]), SERIAL) == 0
