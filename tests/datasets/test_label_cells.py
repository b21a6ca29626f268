"""Label columns and indexes as pandas and R write them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.datasets.miniatures import IMAGE, MULTI, TEXT, refusal
from xmodal.datasets import load

NAMES = np.array(["blue sky", "it's", "sea, open"])


def write(folder, labels, index=None):
    pd.DataFrame(IMAGE, index=index).to_csv(folder / "image.csv")
    pd.DataFrame(TEXT, index=index).to_csv(folder / "text.csv")
    pd.DataFrame({"labels": labels}).to_csv(folder / "labels.csv")
    return folder


@pytest.mark.parametrize("kind", [list, set, tuple, np.array, np.ndarray.tolist])
@pytest.mark.parametrize("names", [NAMES, np.array([3, 7, 12])])
def test_lists_of_labels(tmp_path, kind, names):
    rows = [names[row == 1] for row in MULTI[1:]] + [names[:0]]
    labels = load(write(tmp_path, [kind(row) for row in rows])).train.labels
    assert labels.tolist() == [set(row.tolist()) for row in rows]


@pytest.mark.parametrize("rows", [MULTI.astype(int).tolist(), list(MULTI.astype(float))])
def test_lists_of_zeros_and_ones_are_a_matrix(tmp_path, rows):
    assert_array_equal(load(write(tmp_path, rows)).train.labels, MULTI)


def test_na_is_a_class_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="missing label"):
        assert load(write(tmp_path, ["NA", "dog"] * 10)).train.labels[0] == "NA"


def test_a_fresh_index_does_not_reorder_rows(tmp_path):
    folder = write(tmp_path, [1, 2] * 10, index=np.arange(20) * 7 % 20)
    assert "only counts its rows" in refusal(folder)
