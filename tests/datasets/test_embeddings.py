"""Embeddings in the forms that large jobs write."""

import pickle
import shutil

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

import xmodal as xm
from tests.datasets.miniatures import (
    CLASSES,
    IMAGE,
    TEXT,
    assert_part,
    refusal,
    write_clip_retrieval,
)
from xmodal._core import parquet_lists
from xmodal._core.on_disk import OnDisk
from xmodal.datasets import load

ROWS = np.arange(20)
NAMES = np.array([f"{row}.jpg" for row in ROWS])


def shards(folder, n_shards=12, **metadata):
    metadata = {"image_path": NAMES, "width": 300 + ROWS % 3, "height": 200.5 + ROWS} | metadata
    return write_clip_retrieval(folder, IMAGE, TEXT, pd.DataFrame(metadata), n_shards)


@pytest.mark.parametrize("n_shards", [1, 12])
def test_the_shards_of_clip_retrieval_are_two_lazy_views(tmp_path, n_shards):
    train = load(shards(tmp_path, n_shards, label=CLASSES)).train
    assert train.views.names == ("img_emb", "text_emb")
    assert all(isinstance(view, OnDisk) for view in train.views.arrays)
    assert_part(pickle.loads(pickle.dumps(train)))
    assert_array_equal(train.ids, NAMES)
    for key in (slice(3, 17), [19, 0, 7, 7], slice(5, 5)):
        assert_array_equal(train.views["img_emb"][key], IMAGE[key])


def test_owners_come_from_the_metadata_though_batches_round_differently(tmp_path):
    owner = np.arange(60) % 20
    image = (IMAGE[owner] * (1 + 1e-3 * (np.arange(60) // 20))[:, None]).astype(np.float16)
    metadata = pd.DataFrame({"key": np.arange(60), "image_path": NAMES[owner]})
    train = load(write_clip_retrieval(tmp_path, image, np.eye(60), metadata, 7)).train
    assert_array_equal(train.views["img_emb"].index, owner)
    assert_array_equal(train.ids, NAMES[owner])


@pytest.mark.parametrize("lost", [["img_emb"], ["metadata"], ["img_emb", "text_emb", "metadata"]])
def test_a_gap_in_the_numbers(tmp_path, lost):
    shards(tmp_path, 4)
    for name in lost:
        next((tmp_path / name).glob("*_2.*")).unlink()
    assert "piece 2 is missing" in refusal(tmp_path)
    if len(lost) == 3:
        rows = np.r_[:10, 15:20]
        assert_part(load(tmp_path, layout={"incomplete": True}).train, rows, None)


def test_shards_that_are_lost_at_different_ends(tmp_path):
    shards(tmp_path, 4)
    for name in ("img_emb/img_emb_0.npy", "text_emb/text_emb_3.npy", "metadata/metadata_3.parquet"):
        (tmp_path / name).unlink()
    assert "piece 0 is missing" in refusal(tmp_path)
    assert "pieces differ in their numbers" in refusal(tmp_path, layout={"incomplete": True})


def test_lost_last_shards_do_not_make_the_texts_several_captions(tmp_path):
    (shards(tmp_path, 2) / "img_emb/img_emb_1.npy").rename(tmp_path / "img_emb/README.md")
    shutil.rmtree(tmp_path / "metadata")
    assert "may only lack its last pieces" in refusal(tmp_path)


@pytest.mark.parametrize("names", [("cam01", "cam02"), ("net_101", "net_50")])
def test_views_with_numbers_in_their_names(tmp_path, names):
    np.save(tmp_path / names[0], IMAGE)
    np.save(tmp_path / names[1], TEXT if "cam01" in names else -IMAGE)
    assert load(tmp_path).train.views.names == names


@pytest.mark.parametrize("name", ["{}_{}", "{}-{:05}-of-00004", "{}_{:03}"])
def test_shards_side_by_side_in_one_folder(tmp_path, name):
    for view, values in (("image", IMAGE), ("text", TEXT), ("labels", CLASSES)):
        for number, piece in enumerate(np.split(values, 4)):
            np.save(tmp_path / name.format(view, number), piece)
    assert_part(load(tmp_path).train)


def test_numbered_files_that_may_be_views(tmp_path):
    np.save(tmp_path / "emb_1", IMAGE)
    np.save(tmp_path / "emb_2", TEXT)
    assert_part(load(tmp_path).train, labels=None)
    np.save(tmp_path / "emb_2", -IMAGE)
    assert "may be views, or the pieces of one" in refusal(tmp_path)
    assert load(tmp_path, views=["emb_1", "emb_2"]).train.views.shape == (20, 2)
    assert_array_equal(load(tmp_path, views=["emb"]).train.views["emb"], np.r_[IMAGE, -IMAGE])


def test_owners_that_count_within_each_shard(tmp_path):
    for number, image in enumerate(np.split(IMAGE, 2)):
        np.savez(tmp_path / f"shard_{number}", image=image, text=TEXT + number, owner=ROWS // 2)
    assert "counts the rows within each piece" in refusal(tmp_path)


def test_a_delta_lake_table(tmp_path):
    (table := tmp_path / "pairs").mkdir()
    frame = pd.DataFrame({"image": list(IMAGE), "text": list(TEXT)})
    for version in ("0a1b2c3d", "4e5f6a7b"):
        frame.to_parquet(table / f"part-00000-{version}-c000.snappy.parquet")
    (table / "_delta_log").mkdir()
    assert "Delta Lake" in refusal(table) and "Delta Lake" in refusal(tmp_path)


def test_a_repository_of_hugging_face(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "README.md").touch()
    pictures = [{"bytes": np.random.default_rng(row).bytes(9000), "path": "x"} for row in ROWS]
    columns = {
        "photo": pictures,
        "image_id": NAMES,
        "image_emb": list(IMAGE),
        "text_emb": list(TEXT),
    }
    pieces = {"train-00000-of-00002": (0, 7), "train-00001-of-00002": (7, 7)}
    for name, rows in (pieces | {"test-00000-of-00001": (14, 6)}).items():
        pq.write_table(pa.table(columns).slice(*rows), tmp_path / "data" / f"{name}.parquet")
    data = load(tmp_path)
    assert data.test.views.names == ("image_emb", "text_emb")
    assert_part(data.test, slice(14, 20), None)
    whole = load(tmp_path, split=False).train
    assert_part(whole, labels=None)
    assert all(isinstance(view, OnDisk) for view in whole.views.arrays)


def test_a_parquet_column_is_streamed_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_lists, "_BATCH_VALUES", 15)
    monkeypatch.setattr(parquet_lists, "_KEPT_BYTES", 0)
    table = pa.table({"image": list(IMAGE), "text": list(TEXT), "label": CLASSES})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=11)
    train = pickle.loads(pickle.dumps(load(tmp_path / "a.parquet").train))
    for key in (slice(9, 13), slice(0, 2), [19, 4, 4, 12], slice(None), -1):
        assert_array_equal(train.views["image"][key], IMAGE[key])
    assert len(train.views["image"].stored._kept) == 1
    fitted = (xm.baselines.CCA(n_components=2).fit(v) for v in (train.views, [IMAGE, TEXT]))
    assert_allclose(*(model.transform(IMAGE, view=0) for model in fitted), atol=1e-9)


def test_lists_of_other_lengths_that_add_up_are_found_as_they_are_read(tmp_path):
    rows = [*IMAGE[:18].tolist(), [0.5] * 4, [0.5] * 6]
    pq.write_table(pa.table({"image": rows, "text": list(TEXT)}), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="4 values in row 19"):
        load(tmp_path / "a.parquet").train.views["image"][:]


def test_safetensors(tmp_path):
    image = IMAGE.astype(ml_dtypes.bfloat16)
    save_file({"image": image, "text": TEXT, "labels": CLASSES}, tmp_path / "a.safetensors")
    train = load(tmp_path / "a.safetensors", split=5).train
    rows = np.sort(np.random.default_rng(0).permutation(20)[5:])
    assert isinstance(train.views["image"], OnDisk)
    assert_array_equal(train.views["image"], image[rows].astype(np.float32))
    assert_array_equal(train.labels, CLASSES[rows])
    (tmp_path / "a.safetensors").write_bytes((tmp_path / "a.safetensors").read_bytes()[:-9])
    assert "cannot be read" in refusal(tmp_path / "a.safetensors")


@pytest.mark.parametrize("suffix", ["jsonl", "xlsx"])
def test_labels_as_json_lines_or_a_spreadsheet(tmp_path, suffix):
    np.savez(tmp_path / "features", image=IMAGE, text=TEXT, ids=NAMES)
    frame, path = pd.DataFrame({"id": NAMES, "label": CLASSES})[::-1], tmp_path / f"labels.{suffix}"
    if suffix == "xlsx":
        frame.to_excel(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)
    assert_part(load(tmp_path).train)


def test_shards_of_one_number_and_different_lengths(tmp_path):
    rows = np.random.default_rng(0).standard_normal((20, 4))
    for name, end in (("image", 10), ("text", 8)):
        np.save(tmp_path / f"{name}_0.npy", rows[:end])
        np.save(tmp_path / f"{name}_1.npy", rows[end:])
    with pytest.raises(ValueError, match=r"their pieces differ.*ids=False"):
        load(tmp_path)
    assert np.array_equal(load(tmp_path, ids=False).train.views["text"], rows)


def test_a_table_with_one_column_of_lists_goes_by_its_file(tmp_path):
    rows = np.random.default_rng(0).standard_normal((20, 4))
    for name, values in (("photos", rows), ("words", -rows)):
        frame = pd.DataFrame({"id": range(20), "embedding": list(values)})
        frame.to_parquet(tmp_path / f"{name}.parquet")
    views = load(tmp_path, views={"text": "words", "image": "photos.parquet"}).train.views
    assert np.array_equal(views["text"], -rows) and np.array_equal(views["image"], rows)
