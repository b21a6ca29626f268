"""Ids that are missing from one side."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import xmodal as xm
from tests.datasets.miniatures import CLASSES, IMAGE, MULTI, TEXT, refusal
from xmodal.datasets import load

ROWS = np.arange(20)
NAMES = np.array([f"p{row}" for row in ROWS])


def filled(view):
    """With NaN where the view is missing."""
    if not isinstance(view, xm.Partial):
        return np.asarray(view)
    matrix = np.full(view.shape, np.nan)
    matrix[view.present] = np.asarray(view.data)
    return matrix


def gapped(matrix, present):
    return np.where(np.isin(np.arange(len(matrix)), present)[:, None], matrix, np.nan)


def table(matrix, rows, **columns):
    return pd.DataFrame(matrix).add_prefix("f").assign(id=NAMES, **columns).iloc[rows]


@pytest.mark.parametrize("texts", [ROWS[:4:-1], ROWS[:7:-1], ROWS[10:13]])
@pytest.mark.parametrize("split", [None, 0.3])
def test_tables_that_share_only_some_ids(tmp_path, texts, split):
    table(IMAGE, ROWS[:15]).to_csv(tmp_path / "image.csv", index=False)
    table(TEXT, texts).to_csv(tmp_path / "text.csv", index=False)
    pd.DataFrame({"id": NAMES, "label": CLASSES})[::2].to_csv(tmp_path / "labels.csv", index=False)
    assert "partial=True" in refusal(tmp_path)
    data = load(tmp_path, partial=True, split=split)
    parts = [part for part in (data.train, data.test) if part]
    assert sorted(id_ for part in parts for id_ in part.ids) == sorted({*NAMES[:15], *NAMES[texts]})
    for part in parts:
        rows = pd.Index(NAMES).get_indexer(part.ids)
        assert_array_equal(filled(part.views["image"]), gapped(IMAGE, ROWS[:15])[rows])
        assert_array_equal(filled(part.views["text"]), gapped(TEXT, texts)[rows])
        assert part.labels.tolist() == [None if row % 2 else CLASSES[row] for row in rows]


def test_arrays_with_a_label_matrix_for_some(save, tmp_path):
    save(image=IMAGE, image_ids=NAMES, text=TEXT[:9], text_ids=NAMES[:9])
    np.savez(tmp_path / "truth", labels=MULTI[5:], ids=NAMES[5:])
    train = load(tmp_path, partial=True).train
    assert_array_equal(filled(train.views["text"]), gapped(TEXT, ROWS[:9]))
    assert_array_equal(train.labels, MULTI * (ROWS >= 5)[:, None])


def test_photos_with_no_caption_and_captions_with_no_photo(save):
    owner = np.r_[2:20, 2:4]
    path = save(image=IMAGE[:18], name=NAMES[:18], text=TEXT, image_id=NAMES[owner])
    assert "partial=True" in refusal(path)
    train = load(path, partial=True).train
    assert_array_equal(train.ids, NAMES[np.r_[owner, 0, 1]])
    assert_array_equal(filled(train.views["image"]), gapped(IMAGE, ROWS[:18])[np.r_[owner, 0, 1]])
    assert_array_equal(filled(train.views["text"]), gapped(np.r_[TEXT, TEXT[:2]], ROWS))
    assert len(set(train.views.groups)) == 20


def test_nulls_in_a_column_of_lists(tmp_path):
    text = [None if row % 3 else values for row, values in enumerate(TEXT + 0.5)]
    pd.DataFrame({"image": list(IMAGE), "text": text}).to_parquet(path := tmp_path / "a.parquet")
    assert "partial=True" in refusal(path)
    assert_array_equal(
        filled(load(path, partial=True).train.views["text"]), gapped(TEXT + 0.5, ROWS[::3])
    )


def test_views_with_no_ids_must_still_be_equally_long(save):
    assert "do not fit" in refusal(save(image=IMAGE, text=TEXT[:17]), partial=True)
