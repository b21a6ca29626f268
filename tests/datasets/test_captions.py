"""Several captions a photo."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import xmodal as xm
from tests.datasets.miniatures import CLASSES, IMAGE, dense, refusal, save_matlab
from xmodal._core import on_disk
from xmodal.datasets import load

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

_random = np.random.default_rng(1)
CAPTIONS = _random.standard_normal((100, 3)).round(4)
IN_ORDER = np.arange(100) // 5
UNEVEN = _random.permutation(np.r_[:20, _random.integers(20, size=80)])
NAMES = np.array([f"p{row}.jpg" for row in range(20)])
PARTS = np.array(["train"] * 12 + ["dev"] * 3 + ["test"] * 5)


@pytest.fixture
def save(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "data.npz", **({"image": IMAGE, "text": CAPTIONS} | arrays))
        return tmp_path / "data.npz"

    return save


def assert_linked(part, owner, rows=slice(None), labels=None):
    photos, captions = part.views.arrays
    assert isinstance(photos, xm.Repeated) and photos.data.shape[0] == len(set(owner[rows]))
    assert_allclose(np.asarray(photos), IMAGE[owner[rows]], rtol=1e-14)
    assert_allclose(dense(captions), CAPTIONS[: len(owner)][rows], rtol=1e-14)
    assert_array_equal(part.labels, None if labels is None else labels[owner[rows]])


def table(matrix, prefix="f", **columns):
    return pd.concat([pd.DataFrame(columns), pd.DataFrame(matrix).add_prefix(prefix)], axis=1)


@pytest.mark.parametrize("text", [CAPTIONS, CAPTIONS.reshape(20, 5, 3)])
@pytest.mark.parametrize("labels", [CLASSES, CLASSES[IN_ORDER]])
def test_five_captions_in_order(save, text, labels):
    data = load(save(text=text, labels=labels, ids=NAMES))
    assert_linked(data.train, IN_ORDER, labels=CLASSES)
    assert_array_equal(data.train.ids, NAMES[IN_ORDER])
    assert "20 items in 100 pairs" in str(data) and "ignored" not in str(data)


def test_each_part_has_its_own_link(tmp_path):
    variables = {"I_tr": IMAGE[:14], "T_tr": CAPTIONS[:70], "L_tr": CLASSES[:14]}
    variables |= {"I_te": IMAGE[14:], "T_te": sparse.csr_array(CAPTIONS[70:]), "L_te": CLASSES[14:]}
    path = save_matlab(tmp_path / "a.mat", variables, "7")
    assert_linked(load(path).test, IN_ORDER, slice(70, None), CLASSES)
    assert_linked(load(path, split=False).train, IN_ORDER, labels=CLASSES)


def test_other_arrays_with_three_axes_are_flattened_as_before(tmp_path):
    stack, path = CAPTIONS.reshape(20, 5, 3), tmp_path / "a.npz"
    np.savez(path, image=stack, text=IMAGE)
    assert load(path).train.views["image"].shape == (20, 15)
    np.savez(path, a=IMAGE, b=stack)
    assert "pass owner='b'" in refusal(path)
    assert load(path, owner=False).train.views["b"].shape == (20, 15)
    assert_linked(load(path, owner="b").train, IN_ORDER)
    np.savez(path, image=IMAGE, text=stack)
    assert load(path, owner=False).train.views["text"].shape == (20, 15)


@pytest.mark.parametrize(
    "arrays",
    [
        {"owner": UNEVEN},
        {"owner": UNEVEN + 1.0},
        {"image_index": UNEVEN, "caption_id": np.arange(100) % 5},
        {"owner": NAMES[UNEVEN], "name": NAMES},
        {"owner": UNEVEN, "name": [f"{19 - row}.jpg" for row in range(20)]},
        {"image_id": 100 - 3 * UNEVEN, "id": 100 - 3 * np.arange(20)},
        {"shows": NAMES[UNEVEN], "files": NAMES},
        {"text_ids": [f"{name}#{n}" for n, name in enumerate(NAMES[UNEVEN])], "image_ids": NAMES},
    ],
)
def test_a_variable_tells_the_owner(save, arrays):
    assert_linked(load(save(labels=CLASSES, **arrays)).train, UNEVEN, labels=CLASSES)


def test_either_view_may_repeat(save):
    views = load(save(image=CAPTIONS, text=IMAGE, owner=UNEVEN)).train.views
    assert_array_equal(views["text"].index, UNEVEN)
    assert_array_equal(views["image"], CAPTIONS)


def test_as_many_captions_as_photos(save):
    owner = np.arange(20) * 7 % 20
    assert_linked(load(save(text=CAPTIONS[:20], owner=owner)).train, owner)
    assert_linked(load(save(text=CAPTIONS[:20], of=UNEVEN[:20]), owner="of@0").train, UNEVEN[:20])


def test_the_owner_outweighs_a_transposition_that_would_fit(save):
    views = load(save(image=np.tile(IMAGE, 20), owner=UNEVEN)).train.views
    assert views["image"].data.shape == (20, 100)


@pytest.mark.parametrize(
    "arrays, arguments, words",
    [
        ({"text": CAPTIONS[:99]}, {}, "owner='image_id'"),
        ({"text": CAPTIONS[:99]}, {"owner": "order"}, "do not fit"),
        ({"image": CAPTIONS, "text": IMAGE}, {}, "owner='order'"),
        ({}, {"owner": False}, "do not fit"),
        ({"txt2pic": UNEVEN}, {}, "owner='txt2pic'"),
        (
            {"owner": UNEVEN, "image_idx": IN_ORDER},
            {},
            "owner='image_idx@0' if it counts rows from 0",
        ),
        ({"owner": np.r_[UNEVEN[:99], 20]}, {}, "Row 100 of owner is 20, which is out of range"),
        ({"owner": np.r_[-1, UNEVEN[1:]]}, {}, "negative"),
        ({"owner": np.r_[0.5, UNEVEN[1:]]}, {}, "not a whole number"),
        ({"owner": np.r_[np.nan, UNEVEN[1:]]}, {}, "not a whole number"),
        ({"owner": np.r_[["x"], NAMES[UNEVEN[1:]]], "id": NAMES}, {}, "holds 'x'"),
        ({"owner": NAMES[UNEVEN]}, {}, "has no ids"),
        ({"owner": UNEVEN, "id": np.arange(20)[::-1]}, {}, "with ids='id' if it holds those or"),
        ({"of": UNEVEN[:7]}, {"owner": "of"}, "not one value a row"),
        ({"owner": UNEVEN, "is_train": np.arange(100) < 70}, {}, "both in and out of training"),
    ],
)
def test_refusals(save, arrays, arguments, words):
    assert words in refusal(save(**arrays), **arguments)


def test_the_advice_is_good(save):
    assert_linked(load(save(txt2pic=UNEVEN), owner="txt2pic").train, UNEVEN)
    path = save(owner=UNEVEN, id=np.arange(20)[::-1])
    assert_linked(load(path, owner="owner@0").train, UNEVEN)
    assert_linked(load(path, ids="id").train, 19 - UNEVEN)
    assert len(load(save(image=CAPTIONS, text=IMAGE), owner="order").train) == 100


def test_photos_with_no_caption_are_counted(save, tmp_path):
    owner = np.where(np.isin(UNEVEN, (3, 4)), 5, UNEVEN)
    data = load(save(owner=owner, labels=CLASSES))
    assert_linked(data.train, owner, labels=CLASSES)
    assert "left out: 2 of the 20 items" in str(data)
    owner = np.maximum(UNEVEN, 1)
    assert "from 0 or owner='owner@1' if" in refusal(save(owner=owner))
    assert_linked(load(save(owner=owner), owner="owner@0").train, owner)
    assert_linked(load(save(owner=owner, encoder="{}")).train, owner)
    path = save_matlab(tmp_path / "a.mat", {"I": IMAGE, "T": CAPTIONS, "owner": owner}, "7")
    assert "owner='owner@1'" in refusal(path)
    assert_linked(load(path, owner="owner@1").train, owner - 1)


def test_captions_that_go_round_the_photos_are_refused(save):
    message = refusal(save(text=np.tile(IMAGE, (5, 1)) + 0.1 * CAPTIONS[:, :1]))
    assert "rows 20 apart are alike" in message and "owner=" in message
    assert len(load(save(text=IMAGE[IN_ORDER] + 0.1 * CAPTIONS[:, :1])).train) == 100


@pytest.mark.parametrize("noise, ids", [(0, {}), (1e-3, {"id": NAMES[UNEVEN]})])
def test_a_split_across_copies_or_equal_ids_is_refused(save, noise, ids):
    image, is_train = IMAGE[UNEVEN] + noise * CAPTIONS[:, :1], np.arange(100) < 75
    assert "allow_leak=True" in refusal(path := save(image=image, is_train=is_train, **ids))
    assert len(load(path, allow_leak=True).test) == 25
    assert load(save(image=image, is_train=UNEVEN < 15, **ids)).test


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("heading", ["image_id", "id", "owner", "image"])
def test_tables_are_linked_by_name(tmp_path, suffix, heading):
    frames = {
        "photos": table(IMAGE, name=NAMES),
        "captions": table(CAPTIONS, **{heading: NAMES[UNEVEN]}),
        "labels": pd.DataFrame({"name": NAMES, "label": CLASSES, "split": PARTS})[::-1],
    }
    for name, frame in frames.items():
        getattr(frame, f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    data = load(tmp_path, views=["photos", "captions"])
    assert_linked(data.test, UNEVEN, UNEVEN >= 15, CLASSES)
    assert_array_equal(data.test.ids, NAMES[UNEVEN[UNEVEN >= 15]])
    assert_array_equal(load(tmp_path).test.views["photos"], data.test.views["photos"])


@pytest.mark.parametrize("ids", [{"id": NAMES[UNEVEN]}, {"owner": UNEVEN}, {"image_id": UNEVEN}])
def test_ids_that_repeat_in_one_table(tmp_path, ids):
    columns = {"caption_id": np.arange(100)} | ids | {"label": CLASSES[UNEVEN]}
    frame = table(IMAGE[UNEVEN], "img_", **columns).join(table(CAPTIONS, "txt_"))
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    assert_linked(load(path).train, UNEVEN, labels=CLASSES)
    assert isinstance(load(path, owner=False).train.views["img"], np.ndarray)
    assert "No view is the same" in refusal(path, owner="label")
    frame.assign(split=["train", "test"] * 50).to_csv(path, index=False)
    assert "both in and out of training" in refusal(path)


@pytest.mark.parametrize("owner", [IN_ORDER, np.sort(UNEVEN)])
def test_a_list_of_captions_in_each_row_of_parquet(tmp_path, owner):
    text = [CAPTIONS[owner == row].tolist() for row in range(20)]
    frame = pd.DataFrame({"id": NAMES, "image": list(IMAGE), "text": text, "label": CLASSES})
    frame.to_parquet(tmp_path / "a.parquet")
    assert_linked(load(tmp_path / "a.parquet").train, owner, labels=CLASSES)
    (folder := tmp_path / "two").mkdir()
    frame[["id", "image"]][::-1].to_parquet(folder / "image.parquet")
    frame[["id", "text", "label"]].to_parquet(folder / "text.parquet")
    assert_linked(load(folder).train, owner, labels=CLASSES)


@pytest.mark.parametrize(
    "markers",
    [
        {"part": PARTS},
        {"split": PARTS[UNEVEN]},
        {"train_idx": np.r_[:12], "val_idx": np.r_[12:15], "test_idx": np.r_[15:20]},
    ],
)
def test_the_files_split(save, markers):
    data = load(save(owner=UNEVEN, labels=CLASSES, **markers))
    for part, name in ((data.train, "train"), (data.validation, "dev"), (data.test, "test")):
        assert_linked(part, UNEVEN, PARTS[UNEVEN] == name, CLASSES)


def test_with_no_training_part_the_dev_part_trains(save):
    data = load(save(owner=UNEVEN, part=PARTS.tolist()[14:15] * 15 + ["test"] * 5))
    assert data.train is data.validation
    assert_linked(data.test, UNEVEN, UNEVEN >= 15)


@pytest.mark.parametrize("split", [0.25, 5])
def test_a_random_split_counts_photos_and_keeps_them_whole(save, split):
    data = load(save(owner=UNEVEN, name=NAMES), split=split)
    is_test = np.isin(NAMES[UNEVEN], data.test.ids)
    assert len(set(data.test.ids)) == 5
    assert_linked(data.test, UNEVEN, is_test)
    assert_linked(data.train, UNEVEN, ~is_test)


@pytest.mark.parametrize("noise, ids", [(0, {}), (1e-3, {"id": NAMES[UNEVEN]})])
def test_a_random_split_keeps_copies_and_equal_ids_together(save, noise, ids):
    data = load(save(image=IMAGE[UNEVEN] + noise * CAPTIONS[:, :1], **ids), split=0.3)
    train, test = (part.views["image"] for part in (data.train, data.test))
    assert np.abs(train[:, None] - test).sum(axis=2).min() > 0.1
    assert 24 <= len(test) <= 36


def test_independent_rows_are_split_as_they_were(save):
    data = load(save(text=CAPTIONS[:20], id=np.arange(20)), split=5, random_state=3)
    assert_array_equal(data.test.ids, np.sort(np.random.default_rng(3).permutation(20)[:5]))


@pytest.mark.parametrize("text", [CAPTIONS, CAPTIONS.reshape(20, 5, 3)])
def test_both_views_stay_on_disk(tmp_path, text, monkeypatch):
    monkeypatch.setattr(on_disk, "block_rows", lambda width: 7)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(image=IMAGE, text=text, is_train=np.arange(20) % 3 > 0)
    train = pickle.loads(pickle.dumps(load(tmp_path / "a.h5").train))
    assert isinstance(train.views["image"].data, on_disk.OnDisk)
    assert isinstance(train.views["text"], on_disk.OnDisk)
    assert_linked(train, IN_ORDER, IN_ORDER % 3 > 0)


def test_scattered_rows_on_disk_are_read_without_what_lies_between():
    class Stored:
        shape, dtype, n_read = (4000, 512), np.float32, 0

        def __getitem__(self, rows):
            self.n_read += rows.stop - rows.start
            return np.arange(4000, dtype=np.float32)[rows, None].repeat(512, axis=1)

    rows = np.r_[3000, 5, 6, 9, 1000, 5]
    assert_array_equal(on_disk.OnDisk(stored := Stored(), "")[rows][:, 0], rows)
    assert stored.n_read == 7


@pytest.mark.parametrize(
    "name, sizes",
    [
        ("flickr8k/dino-minilm.npz", {"train": 5997, "dev": 1000, "test": 1000}),
        ("ucm/dino-minilm.npz", {"train": 1890, "test": 210}),
    ],
)
def test_real_feature_files(data_folder, name, sizes):
    data, stored = load(data_folder / name), dict(np.load(data_folder / name))
    for word, n_photos in sizes.items():
        part = data.validation if word == "dev" else getattr(data, word)
        rows = stored["part"][stored["owner"]] == word
        assert part.views["image"].data.shape[0] == n_photos
        for view, chosen in (("image", stored["owner"][rows]), ("text", rows)):
            assert np.asarray(part.views[view]).tobytes() == stored[view][chosen].tobytes()
        assert_array_equal(part.ids, stored["name"][stored["owner"][rows]])


@pytest.mark.parametrize("pattern", ["1.{}", "{}e3"])
def test_ids_that_pass_for_numbers(tmp_path, pattern):
    ids = np.array([pattern.format(row + 1) for row in range(20)])
    table(IMAGE, id=ids).to_csv(tmp_path / "image.csv", index=False)
    table(CAPTIONS, image_id=ids[UNEVEN]).to_csv(tmp_path / "text.csv", index=False)
    assert_linked(load(tmp_path).train, UNEVEN)


def test_two_photos_with_one_id(save):
    names = np.where(NAMES == "p3.jpg", "p4.jpg", NAMES)
    assert "holds 'p4.jpg' twice" in refusal(save(name=names, image_id=names[UNEVEN]))


def test_a_photo_in_the_training_file_and_in_the_test_file(tmp_path):
    frame = table(IMAGE[IN_ORDER], "img_", id=IN_ORDER).join(table(CAPTIONS, "txt_"))
    frame[:72].to_csv(tmp_path / "train.csv", index=False)
    frame[72:].to_csv(tmp_path / "test.csv", index=False)
    assert "11% of the test rows are training rows, or show an item of one" in refusal(tmp_path)
    frame[75:].assign(id=IN_ORDER[:25]).to_csv(tmp_path / "test.csv", index=False)
    assert_linked(load(tmp_path).test, IN_ORDER, slice(75, None))


def test_rounds_of_captions_that_each_have_a_style_of_their_own(save):
    random = np.random.default_rng(0)
    image, styles = random.standard_normal((60, 6)), 5 * random.standard_normal((3, 1, 6))
    rounds = image + styles + 0.1 * random.standard_normal((3, 60, 6))
    with pytest.raises(ValueError, match="rows 60 apart are alike"):
        load(save(image=image, text=rounds.reshape(-1, 6)))
    assert len(load(save(image=image, text=rounds.swapaxes(0, 1).reshape(-1, 6))).train) == 180


@pytest.mark.parametrize("held_out", ["test", "val"])
@pytest.mark.parametrize("in_training", [np.arange(200) % 2 == 0, np.arange(200) % 3 > 0])
def test_a_split_between_the_two_captions_of_a_photo(save, held_out, in_training):
    image, text = np.random.default_rng(0).standard_normal((2, 200, 6))
    split = np.where(in_training, "train", held_out)
    path = save(image=image[np.arange(200) // 2], text=text, split=split)
    with pytest.raises(ValueError, match=r"are training rows.*allow_leak"):
        load(path)
    assert len(load(path, allow_leak=True).train) == in_training.sum()


def test_rounds_of_captions_whose_photos_are_sorted_by_class(save):
    random = np.random.default_rng(0)
    classes = np.repeat(random.standard_normal((10, 6)), 20, axis=0)
    image = classes + 0.1 * random.standard_normal((200, 6))
    rounds = image + 0.1 * random.standard_normal((5, 200, 6))
    rounds[:, 1::2] = rounds[:, ::2]  # neighbours are often described in the same words
    with pytest.raises(ValueError, match="rows 200 apart are alike"):
        load(save(image=image, text=rounds.reshape(-1, 6)))
    assert len(load(save(image=image, text=rounds.swapaxes(0, 1).reshape(-1, 6))).train) == 1000


@pytest.mark.parametrize("names", [("image", "tags"), ("dino", "text")])
def test_photos_that_share_a_stock_caption_are_no_leak(tmp_path, names):
    image, text = np.random.default_rng(0).standard_normal((2, 200, 6))
    views = dict(zip(names, (image, text[np.arange(200) % 40]), strict=True))
    np.savez(tmp_path / "a.npz", **views, is_train=np.arange(200) < 150)
    assert len(load(tmp_path / "a.npz").test) == 50
