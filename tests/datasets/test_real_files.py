import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.datasets.miniatures import refusal
from xmodal.datasets import load


@pytest.mark.parametrize(
    "name, n_train, n_test, widths, label_shape",
    [
        ("wikipedia", 2173, 693, {"image": 128, "text": 10}, ()),
        ("mat-layouts/FSH_uci_all.mat", 1500, 500, {"image": 76, "text": 64, "P": 240}, ()),
        (
            "mat-layouts/FMVACC_3-sources.mat",
            169,
            None,
            {"bbc": 3560, "guardian": 3631, "reuters": 3068},
            (),
        ),
        ("mat-layouts/mvd_Movies.mat", 617, None, {"X1": 1878, "X2": 1398}, ()),
        ("mirflickr-25k", 20015, None, {"text": 1386}, (24,)),
        ("mirflickr-724.npz", 506, 218, {"gist": 512, "tags": 1386, "dino": 384}, (24,)),
        (
            "nuswide-851.npz",
            595,
            256,
            {"gist": 512, "tags": 802, "dino": 384, "minilm": 384},
            (81,),
        ),
        ("cufs.npz", 188, None, {"photo": 12500, "sketch": 12500}, None),
    ],
)
def test_shapes(data_folder, name, n_train, n_test, widths, label_shape):
    data = load(data_folder / name)
    views, labels = data.train.views, data.train.labels
    assert (len(data.train), data.test and len(data.test)) == (n_train, n_test)
    assert [(name, views[name].shape[1]) for name in views.names] == list(widths.items())
    assert (None if labels is None else labels.shape[1:]) == label_shape


@pytest.mark.parametrize("name", ["MTFH_wikiData.mat", "RFDH_wikiData.mat"])
def test_the_copies_of_wikipedia_agree(data_folder, name):
    original, copy = load(data_folder / "wikipedia"), load(data_folder / "mat-layouts" / name)
    for ours, theirs in ((original.train, copy.train), (original.test, copy.test)):
        for view in ("image", "text"):
            assert_array_equal(ours.views[view], theirs.views[view])
        classes = theirs.labels if theirs.labels.ndim == 1 else theirs.labels.argmax(axis=1) + 1
        assert_array_equal(ours.labels, classes)


def test_the_digits_as_text_and_as_matlab_73(data_folder):
    text = load(data_folder / "mfeat").train
    matlab = load(data_folder / "mat-layouts/v73_Handwritten_fea.mat").train
    assert [name.upper() for name in text.views.names] == list(matlab.views.names)
    for ours, theirs in zip(text.views.arrays, matlab.views.arrays, strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
    assert_array_equal(text.labels + 1, matlab.labels)


def test_the_corrupt_file(data_folder):
    assert "cannot be read" in refusal(data_folder / "mat-layouts/mvd_BBC4view.mat")


def test_voc_labels(data_folder):
    data = load(data_folder / "voc2007-labels.npz")
    assert (data.train.labels.shape, data.test.labels.shape) == ((5011, 20), (4952, 20))


def test_nuswide(data_folder):
    labels = load(data_folder / "nuswide").train.labels
    assert labels.shape == (269_648, 81)
    top = load(data_folder / "nuswide", top_labels=10).train.labels
    assert len(top) == 186_577
    assert len(np.unique(top @ 2 ** np.arange(10))) == 418
    official = load(data_folder / "nuswide", split="official")
    assert (len(official.train), len(official.test)) == (161_789, 107_859)
    assert_array_equal(official.train.labels.sum(0) + official.test.labels.sum(0), labels.sum(0))


def test_the_file_names_of_cufs(data_folder, tmp_path):
    names = np.load(data_folder / "cufs.npz")
    for folder, view in (("photos", "photo"), ("sketches", "sketch")):
        (tmp_path / folder).mkdir()
        for row, name in enumerate(names[f"{view}_file"]):
            Image.new("L", (2, 2), row).save(tmp_path / folder / name, "PNG")
    data = load(tmp_path, split="official")
    assert sorted(data.train.views["photo"][:, 0]) == list(range(88))
    for part in (data.train, data.test):
        assert_array_equal(*part.views.arrays)
