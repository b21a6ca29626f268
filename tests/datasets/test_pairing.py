"""Where two sources name their items, rows are paired by name or the load is refused."""

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.datasets.miniatures import CLASSES, IMAGE, TEXT, assert_part, refusal
from xmodal.datasets import load

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS, MIXED = np.arange(20), np.arange(20) * 7 % 20
NAMES = np.array([f"s{row}" for row in ROWS])


def frames(**columns):
    return [pd.DataFrame(v).add_prefix("f").assign(**columns) for v in (IMAGE, TEXT)]


def write(folder, image, text, suffix="csv", **options):
    for name, frame in (("image", image), ("text", text)):
        getattr(frame, f"to_{suffix}")(folder / f"{name}.{suffix}", **options)
    return folder


@pytest.mark.parametrize("names", [NAMES, 100 + 3 * MIXED])
def test_items_in_columns(tmp_path, names):
    image, text = (frame.set_axis(names) for frame in frames())
    write(tmp_path, image.T, text.iloc[MIXED].T)
    pd.DataFrame({"id": names, "label": CLASSES})[::-1].to_csv(tmp_path / "labels.csv", index=False)
    train = load(tmp_path, views=["image.T", "text.T"]).train
    assert_part(train)
    assert_array_equal(train.ids.astype(str), names.astype(str))


@pytest.mark.parametrize("name", ["id", "sample"])
@pytest.mark.parametrize("ids", [ROWS, 10 + 2 * ROWS, NAMES])
def test_a_named_index_of_parquet(tmp_path, name, ids):
    image, text = (frame.set_index(name) for frame in frames(**{name: ids}))
    train = load(write(tmp_path, image, text.iloc[MIXED], "parquet")).train
    assert_part(train, labels=None)
    assert_array_equal(train.ids, ids)


def test_an_index_of_several_levels(tmp_path):
    levels = {"subject": ROWS // 4, "trial": ROWS % 4}
    image, text = (frame.set_index(list(levels)) for frame in frames(**levels))
    for rows in (ROWS, MIXED):
        train = load(write(tmp_path, image, text.iloc[rows], "parquet")).train
        assert_part(train, labels=None)
        assert train.ids[6] == "1/2"
    assert_part(load(tmp_path, labels="image/trial").train, labels=ROWS % 4)


def test_an_index_that_only_counts_beside_a_shuffled_one(tmp_path):
    image, text = frames()
    assert "only counts" in refusal(write(tmp_path, image, text.iloc[MIXED], "parquet"))
    data = load(write(tmp_path, image.assign(id=MIXED), text, "parquet"))
    assert_part(data.train, labels=None)
    assert "paired by position" in str(data)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_names_outweigh_an_index_that_only_counts(tmp_path, suffix):
    image, text = frames(sample=NAMES)
    text = text.iloc[MIXED].reset_index(drop=True)
    assert_part(load(write(tmp_path, image, text, suffix, index=True)).train, labels=None)


@pytest.mark.parametrize("name", ["sample", "image_id"])
def test_two_columns_that_disagree(tmp_path, name):
    image, text = frames(**{name: NAMES})
    write(tmp_path, image.assign(id=ROWS), text.iloc[MIXED].assign(id=ROWS), index=False)
    assert f"ids='{name}'" in refusal(tmp_path)
    assert_part(load(tmp_path, ids=name).train, labels=None)


def test_ids_with_nothing_in_common(tmp_path):
    image, text = frames()
    image, text = image.assign(id=NAMES), text.assign(id=[f"t{row}" for row in ROWS])
    assert_part(load(write(tmp_path, image, text, index=False)).train, labels=None)
    assert "different orders" in refusal(write(tmp_path, image, text.iloc[MIXED], index=False))
    write(tmp_path, image, text.assign(id=list("abcdefghijklmnopqrst")), index=False)
    assert "no id in common" in refusal(tmp_path)
    assert_part(load(tmp_path, ids=False).train, labels=None)


def in_one_file(folder, ids):
    arrays = {"image": IMAGE, "image_ids": ids, "text": TEXT[MIXED], "text_ids": ids[MIXED]}
    np.savez(folder / "a.npz", **arrays)
    return folder / "a.npz"


def in_two_files(folder, ids):
    np.savez(folder / "image.npz", features=IMAGE, ids=ids)
    np.savez(folder / "text.npz", features=TEXT[MIXED], ids=ids[MIXED])
    return folder


def in_four_files(folder, ids):
    for name, values, rows in (("gist", IMAGE, ROWS), ("tags", TEXT, MIXED)):
        np.save(folder / name, values[rows])
        np.savetxt(folder / f"{name}_ids.txt", ids[rows], "%s")
    return folder


def in_groups(folder, ids):
    with h5py.File(folder / "a.h5", "w") as file:
        for name, values, rows in (("a", IMAGE, ROWS), ("b", TEXT, MIXED)):
            file[f"{name}/features"] = values[rows]
            file[f"{name}/id"] = ids[rows].astype("S") if ids is NAMES else ids[rows]
    return folder / "a.h5"


@pytest.mark.parametrize("save", [in_one_file, in_two_files, in_four_files, in_groups])
@pytest.mark.parametrize("ids", [NAMES, ROWS + 50])
def test_arrays_with_ids_beside_them(tmp_path, save, ids):
    data = load(save(tmp_path, ids))
    assert_part(data.train, labels=None)
    assert_array_equal(data.train.ids, ids)
    assert "ignored" not in str(data)


def test_two_series_of_numbers_in_one_file(tmp_path):
    for text_id in (ROWS + 1, 15 + 3 * ROWS):
        np.savez(tmp_path / "a.npz", image=IMAGE, text=TEXT, image_id=ROWS, text_id=text_id)
        assert_part(load(tmp_path / "a.npz").train, labels=None)


def test_a_list_of_ids_names_the_arrays_beside_it(tmp_path):
    np.savez(tmp_path / "features.npz", image=IMAGE, text=TEXT)
    np.savetxt(tmp_path / "ids.txt", NAMES, "%s")
    pd.DataFrame({"id": NAMES, "label": CLASSES})[::-1].to_csv(tmp_path / "labels.csv", index=False)
    assert_part(load(tmp_path).train)


@pytest.mark.parametrize("column", ["a", "b"])
def test_matrices_side_by_side_must_have_the_same_ids(tmp_path, column):
    for name, values, ids in (("a", IMAGE[:, :2], NAMES), ("b", IMAGE[:, 2:], NAMES[MIXED])):
        if name == column:
            pd.DataFrame(values, pd.Index(ids, name="id")).to_csv(tmp_path / f"{name}.csv")
        else:
            np.savez(tmp_path / name, features=values, ids=ids)
    np.save(tmp_path / "c", TEXT)
    assert "cannot be joined" in refusal(
        tmp_path, views=["a+b/features" if column == "a" else "a/features+b", "c"]
    )


def test_a_source_without_ids_among_others_that_differ(tmp_path):
    image, text = frames(id=NAMES)
    np.save(write(tmp_path, image, text.iloc[MIXED], index=False) / "labels", CLASSES)
    assert "labels.npy has no ids" in refusal(tmp_path)
    assert_part(load(tmp_path, ids=False).train)


def test_an_empty_column_is_not_the_ids(tmp_path):
    image, text = frames()
    write(tmp_path, image.assign(name=None), text, index=False)
    pd.DataFrame({"id": NAMES, "label": CLASSES}).to_csv(tmp_path / "labels.csv", index=False)
    train = load(tmp_path).train
    assert_part(train)
    assert_array_equal(train.ids, NAMES)


def test_empty_rows_in_different_places(tmp_path):
    image, text = frames()
    image.iloc[3], text.iloc[9] = np.nan, np.nan
    assert "empty rows in different places" in refusal(write(tmp_path, image, text, index=False))


def test_lists_of_ids_as_the_split(tmp_path):
    write(tmp_path, *frames(id=NAMES), index=False)
    np.savetxt(tmp_path / "train.txt", NAMES[MIXED[:14]], "%s")
    np.savetxt(tmp_path / "test.txt", NAMES[MIXED[14:]], "%s")
    assert_part(load(tmp_path).test, np.sort(MIXED[14:]), None)
    np.savetxt(tmp_path / "test.txt", ["s1", "t2"], "%s")
    assert "'t2', which is not in column id" in refusal(tmp_path)


def test_a_reversed_index_is_noticed_like_a_shuffled_one(tmp_path):
    image, text = frames()
    assert "only counts" in refusal(write(tmp_path, image, text[::-1], "parquet"))


def test_an_index_of_fractions_is_no_feature(tmp_path):
    image, text = (frame.set_axis(ROWS / 4) for frame in frames())
    assert_part(load(write(tmp_path, image, text.iloc[MIXED])).train, labels=None)


def test_ids_that_one_table_holds_as_floats(tmp_path):
    image, text = frames(id=3 * ROWS)
    write(tmp_path, image, text.astype(float).iloc[MIXED], index=False)
    assert_part(load(tmp_path).train, labels=None)


def test_ids_of_bytes(tmp_path):
    image, text = frames(id=[bytes([255, row]) for row in ROWS])
    train = load(write(tmp_path, image, text.iloc[MIXED], "parquet", index=False)).train
    assert_part(train, labels=None)
    assert train.ids[1] == "ff01"


@pytest.mark.parametrize("name, ids", [("samples", NAMES), ("index", ROWS)])
def test_a_vector_of_any_name_that_two_files_have_in_different_orders(tmp_path, name, ids):
    for rows in (ROWS, MIXED):
        np.savez(tmp_path / "image.npz", features=IMAGE, **{name: ids})
        np.savez(tmp_path / "text.npz", features=TEXT[rows], **{name: ids[rows]})
        assert_part(load(tmp_path, ids=name if rows is MIXED else None).train, labels=None)
    assert f"ids='{name}'" in refusal(tmp_path)
    assert_array_equal(load(tmp_path, ids=False).train.views["text"], TEXT[MIXED])


def test_a_column_among_the_features_that_two_tables_have_in_different_orders(tmp_path):
    image, text = frames()
    for frame in (image, text):
        frame.insert(2, "subject", 100 + 3 * ROWS)
    assert "ids='subject'" in refusal(write(tmp_path, image, text.iloc[MIXED], index=False))
    assert_part(load(tmp_path, ids="subject").train, labels=None)
    image["subject"] = text["subject"] = ROWS % 5
    assert "ids=False" in refusal(write(tmp_path, image, text.iloc[MIXED], index=False))


def test_labels_and_a_split_in_both_tables(tmp_path):
    image, text = frames(label=CLASSES, split=np.where(ROWS < 14, "train", "test"))
    write(tmp_path, image, text.sort_values("label"), index=False)
    assert "labels='image/label'" in refusal(tmp_path)
    assert "split='image/split'" in refusal(tmp_path, labels="image/label")
    assert "in different orders" in refusal(tmp_path, labels="image/label", split="image/split")


def test_partitions_beside_a_table_without_ids(tmp_path):
    image, text = frames(id=NAMES)
    image.assign(label=CLASSES).to_parquet(tmp_path / "image.parquet", partition_cols=["label"])
    text.to_parquet(tmp_path / "text.parquet")
    assert_part(load(tmp_path).train, np.argsort(CLASSES, kind="stable"))
    text.drop(columns="id").to_parquet(tmp_path / "text.parquet")
    assert "partitions do not keep the order" in refusal(tmp_path)
    (tmp_path / "text.parquet").unlink()
    np.save(tmp_path / "text", TEXT)
    assert "ids=False" in refusal(tmp_path)
    image.assign(site=CLASSES).to_parquet(tmp_path / "more.parquet", partition_cols=["site"])
    assert "ids=False" in refusal(tmp_path, views=["more", "text"], labels=False)


def test_a_table_that_lacks_an_item(tmp_path):
    image, text = frames(id=NAMES)
    assert "'s7' is in only one" in refusal(write(tmp_path, image, text.drop(7), index=False))
