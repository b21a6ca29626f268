"""Tables as pandas and R write them."""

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


def test_na_is_no_label_among_numbers_and_in_doubt_among_words(tmp_path):
    assert load(write(tmp_path, ["NA", "2"] * 10)).train.labels.tolist() == [None, 2] * 10
    assert '"missing": ["NA"]' in refusal(write(tmp_path, ["NA", "dog"] * 10))
    for text, first in (({}, "NA"), ({"missing": ["NA"]}, None)):
        assert load(tmp_path, layout={"label_text": text}).train.labels[0] == first


def test_a_fresh_index_does_not_reorder_rows(tmp_path):
    folder = write(tmp_path, [1, 2] * 10, index=np.arange(20) * 7 % 20)
    assert "only counts its rows" in refusal(folder)


def numbered(matrix, prefix="f"):
    return pd.DataFrame(matrix).add_prefix(prefix)


def folder_of(folder, image, text=None):
    image.to_csv(folder / "image.csv", index=False)
    (numbered(TEXT) if text is None else text).to_csv(folder / "text.csv", index=False)
    return folder


def test_an_empty_last_column_does_not_hide_the_header(tmp_path):
    image = numbered(IMAGE).assign(label=[1, 2] * 10, notes="")
    assert "'notes'" in refusal(folder_of(tmp_path, image))


def test_repeated_ids_never_become_a_feature_unnoticed(tmp_path):
    image = numbered(IMAGE)
    image.insert(0, "imgid", 100 + np.arange(20) // 2)
    assert load(folder_of(tmp_path, image)).train.views["image"].shape == IMAGE.shape
    assert "ids='subject'" in refusal(
        folder_of(tmp_path, image.rename(columns={"imgid": "subject"}))
    )


def test_headers_with_numbers(tmp_path):
    image = pd.DataFrame(IMAGE, columns=400 + 10 * np.arange(IMAGE.shape[1]))
    text = numbered(TEXT).rename(columns={"f1": "2007"})
    assert len(load(folder_of(tmp_path, image, text)).train) == 20
    pd.concat({"a": pd.DataFrame(IMAGE), "b": pd.DataFrame(TEXT)}, axis=1).to_csv(
        tmp_path / "2.csv"
    )
    assert "two header rows" in refusal(tmp_path / "2.csv")


def test_commas_inside_class_names(tmp_path):
    names = ["tench, fish", "shark, fish", "owl, bird", "hen, bird"] * 5
    assert load(write(tmp_path, names)).train.labels.tolist() == names


def test_ids_in_different_folders_pair_the_rows(tmp_path):
    image = numbered(IMAGE).assign(path=[f"images/{i}.jpg" for i in range(20)])
    text = numbered(TEXT).assign(path=[f"texts/{i}.txt" for i in range(20)])[::-1]
    assert_array_equal(load(folder_of(tmp_path, image, text)).train.views["text"], TEXT)


def test_dummy_columns_are_the_labels(tmp_path):
    dummies = pd.get_dummies(pd.DataFrame({"label": ["cat", "dog"] * 10}), dtype=int)
    table = pd.concat([numbered(IMAGE, "img_"), numbered(TEXT, "txt_"), dummies], axis=1)
    table.to_csv(tmp_path / "pairs.csv", index=False)
    assert_array_equal(load(tmp_path / "pairs.csv").train.labels, dummies)


def test_class_ids_between_commas_and_columns_picked_by_pattern(tmp_path):
    table = pd.concat([numbered(IMAGE, "img_"), numbered(TEXT, "txt_")], axis=1)
    table.assign(labels=["1,2,3", "1,3", "2", "3"] * 5).to_csv(tmp_path / "a.csv", index=False)
    data = load(tmp_path / "a.csv", views={"image": "img_*", "text": "txt_*"})
    assert data.train.labels[:3].tolist() == [{1, 2, 3}, {1, 3}, {2}]
    assert "ignored" not in str(data)


@pytest.mark.parametrize("twin", ["Sky", "sky.", "ｓｋｙ"])
def test_nearly_equal_class_names_are_refused(tmp_path, twin):
    assert "Spell them alike" in refusal(write(tmp_path, [twin, *["sky"] * 9, *["dog"] * 10]))
    assert len(set(load(tmp_path, layout={"label_text": {}}).train.labels)) == 3
