"""Every form of the linear rivals gives its in-memory result from batches, disk and Dask."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from tests.samples import paired
from xmodal.baselines import (
    CCA,
    CFA,
    CVH,
    LCFS,
    LGCFL,
    MLCCA,
    PLS,
    SCM,
    Bilinear,
    Eigentransform,
)

ONE_PASS = [CCA(), CFA(), PLS(), PLS(mode="regression"), Bilinear(), Eigentransform()]
ONE_PASS += [CVH(), CVH(3, sigma=2), MLCCA(3), LCFS(), LGCFL(group_size=2)]
REREADING = [MLCCA(3, balance=False), LGCFL(slack="rows")]
VIEWS, LABELS = paired(150, multilabel=True)
LABELS[::11] = 0


def assert_fits_alike(model, other, views=VIEWS, labels=LABELS):
    expected = np.vstack(clone(model).fit(views, labels).transform(views))
    assert_allclose(np.vstack(other.transform(views)), expected, atol=1e-6)


@pytest.mark.parametrize("model", ONE_PASS, ids=repr)
def test_batches_with_new_label_sets(model):
    batched = clone(model)
    for rows in np.array_split(np.lexsort(LABELS.T)[::-1], 4):
        batched.partial_fit(VIEWS[rows], LABELS[rows])
    assert_fits_alike(model, batched)


def test_features_are_selected_alike_from_few_wide_rows_and_from_batches():
    views, labels = paired(40, (1010, 5))
    model = LGCFL(max_iter=1)
    batched = clone(model).partial_fit(views[:20], labels[:20]).partial_fit(views[20:], labels[20:])
    assert_fits_alike(model, batched, views, labels)


@pytest.mark.parametrize("model", REREADING, ids=repr)
def test_forms_that_reread_rows_refuse_batches(model):
    with pytest.raises(ValueError, match="reads the rows more than once"):
        clone(model).partial_fit(VIEWS, LABELS)


@pytest.mark.parametrize("model", REREADING, ids=repr)
def test_forms_that_reread_rows_take_disk_and_sparse_and_skip_unlabelled_rows(model, tmp_path):
    np.save(tmp_path / "image.npy", VIEWS["image"])
    stored = [np.load(tmp_path / "image.npy", mmap_mode="r"), sparse.csc_array(VIEWS["text"])]
    labelled = LABELS.any(axis=1)
    assert_fits_alike(model, clone(model).fit(stored, LABELS), VIEWS[labelled], LABELS[labelled])


@pytest.mark.parametrize("model", [*ONE_PASS, *REREADING, SCM()], ids=repr)
def test_dask(model):
    da = pytest.importorskip("dask.array")
    lazy = [da.from_array(array, chunks=(40, -1)) for array in VIEWS.arrays]
    fitted = clone(model).fit(lazy, LABELS)
    assert_fits_alike(model, fitted)
    assert_allclose(fitted.transform(lazy)[1].compute(), fitted.transform(VIEWS)[1], atol=1e-10)


@pytest.mark.parametrize("model", REREADING, ids=repr)
def test_rereading_on_a_cluster(model, cluster):
    da = pytest.importorskip("dask.array")
    lazy = [da.from_array(array, chunks=(80, -1)) for array in VIEWS.arrays]
    assert_fits_alike(model, clone(model).fit(lazy, LABELS))
