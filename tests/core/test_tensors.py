"""PyTorch's tensors, wherever arrays are taken."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import xmodal as xm
from tests.samples import paired
from xmodal._core.labels import encode_labels
from xmodal._core.rows import Rows, dense

torch = pytest.importorskip("torch")

X = np.arange(12, dtype=np.float32).reshape(4, 3)
FORMS = {
    "bfloat16": lambda tensor: tensor.bfloat16(),
    "with gradients": lambda tensor: tensor.requires_grad_(),
    "sparse": lambda tensor: tensor.to_sparse(),
    "a list of rows": lambda tensor: list(tensor.bfloat16()),
}


@pytest.mark.parametrize("form", FORMS)
def test_features_are_read_as_float32(form):
    rows = Rows(FORMS[form](torch.tensor(X)), "X")
    assert rows.dtype == np.float32
    assert_array_equal(dense(rows.load()), X)


@pytest.mark.parametrize("labels", [[3, 7, 3], [[3, 7], [7], [1, 3]], [[0, 1], [1, 1], [1, 0]]])
def test_labels_as_a_list_of_tensors(labels):
    found, expected = encode_labels(list(map(torch.tensor, labels))), encode_labels(labels)
    assert_array_equal(found.names, expected.names)
    assert_array_equal(found.matrix().toarray(), expected.matrix().toarray())


def test_a_model_and_an_index_take_bfloat16():
    views, labels = paired()
    short = xm.Views([torch.tensor(view).bfloat16() for view in views.arrays])
    plain = xm.Views([view.float().numpy() for view in short.arrays])
    classes = labels.argmax(axis=1)
    model = xm.MDLL().fit(short, list(torch.tensor(classes)))
    rows = np.arange(120) % 3 > 0
    assert model.score(short[rows], classes[rows]) == (
        xm.MDLL().fit(plain, classes).score(plain[rows], classes[rows])
    )
    found, expected = (xm.Index(v.arrays[0]).search(v.arrays[0][:3]) for v in (short, plain))
    assert_array_equal(found, expected)
