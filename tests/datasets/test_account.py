"""Everything in a file has a role or is listed, and what may spoil a result is refused."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.datasets.miniatures import CLASSES, IMAGE, MULTI, TEST, TEXT, TRAIN, assert_part, refusal
from xmodal.datasets import load

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = np.arange(20)
WORDS = np.array(["oil", "fish", "sun"])[CLASSES - 1]


def advised(path, match, **arguments):
    """The data as loaded with the argument that the error suggests."""
    message = refusal(path, **arguments)
    assert re.search(match, message)
    name, value = re.search(r"(\w+)='(.*?)'", message).groups()
    return load(path, **arguments | {name: value})


def test_a_bare_name_beside_a_test_part_is_the_training_part(save):
    whole = {"image": IMAGE, "text": TEXT, "labels": CLASSES}
    tests = {f"{name}_test": values[TEST] for name, values in whole.items()}
    path = save(**{name: values[TRAIN] for name, values in whole.items()}, **tests)
    for views in (None, ["image", "text"], ["image,image_test", "text,text_test"]):
        assert_part(load(path, views=views).train, TRAIN)
        assert_part(load(path, views=views).test, TEST)
    assert_part(load(path, split=False).train)
    assert "seems to hold the rows of image_test" in refusal(save(**whole, **tests))
    assert_part(load(path, split=False).train)


def test_the_layout_of_noisy_mnist(save):
    arrays = {"trainLabel": CLASSES[TRAIN], "testLabel": CLASSES[TEST], "tuneLabel": CLASSES[:7]}
    for number, values in enumerate((IMAGE, TEXT), 1):
        parts = {"X": values[TRAIN], "XTe": values[TEST], "XV": values[:7] + 1}
        arrays |= {f"{name}{number}": rows for name, rows in parts.items()}
    data = load(save(**arrays))
    assert re.search("ignored: .*XV1 .*XV2", str(data))
    assert_part(data.train, TRAIN)
    assert_part(data.test, TEST)


def test_validation_variables(save):
    arrays = {
        f"{name}_{part}": values[rows]
        for name, values in (("I", IMAGE), ("T", TEXT), ("L", CLASSES))
        for part, rows in (("tr", slice(10)), ("val", slice(10, 14)), ("te", TEST))
    }
    assert_part(load(save(**arrays)).validation, slice(10, 14))
    data = load(save(**arrays), split=4, top_labels=2)
    assert_part(data.validation, [10, 12, 13])
    assert len(data.train) + len(data.test) == 11
    assert "T_val (3 × 7)" in refusal(path := save(**arrays | {"T_val": TEXT[:3]}))
    assert load(path, views=["I_tr,I_te", "T_tr,T_te"]).validation is None


def test_every_variable_is_named(save):
    extras = {f"stray{number}": np.array(number) for number in range(40)}
    data = load(save(a=IMAGE, b=TEXT, ids=ROWS, names=ROWS.astype(str), **extras))
    assert set(re.findall(r"\w+", str(data))) >= {"a", "b", "ids", "names", *extras}


@pytest.mark.parametrize("values", [WORDS, CLASSES * 1.0])
def test_labels_under_another_name(save, values):
    path = save(a=IMAGE, b=TEXT, diet=values, weight=IMAGE[:, 0])
    assert "ignored: diet (20), weight (20)" in str(load(path))
    assert_part(load(path, labels="diet").train, labels=values)


@pytest.mark.parametrize("values", [ROWS < 14, np.where(ROWS < 14, "train", "test")])
def test_a_split_under_another_name(save, values):
    assert_part(load(save(a=IMAGE, b=TEXT, fold=values), split="fold").test, TEST, None)


def test_ids_of_the_parts_beside_data_in_one_piece(save):
    path = save(a=IMAGE, b=TEXT, id=ROWS + 5, train_id=ROWS[TRAIN] + 5, test_id=ROWS[TEST] + 5)
    assert_part(load(path, split="train_id,test_id").test, TEST, None)


@pytest.mark.parametrize("header", [False, ["diet"], ["x"]])
def test_a_file_of_words(tmp_path, header):
    for name, values in (("gene", IMAGE), ("lipid", TEXT)):
        pd.DataFrame(values).add_prefix("f").to_csv(tmp_path / f"{name}.csv", index=False)
    pd.Series(WORDS).to_csv(tmp_path / "diet.csv", index=False, header=header)
    assert_part(load(tmp_path, labels="diet").train, labels=WORDS)


@pytest.mark.parametrize("other", [WORDS[::-1], ROWS % 2, IMAGE[:, 0]])
def test_a_labels_file_with_another_column(save, tmp_path, other):
    save(image=IMAGE, text=TEXT)
    pd.DataFrame({"label": WORDS, "note": other}).to_csv(tmp_path / "labels.csv", index=False)
    data = load(tmp_path)
    assert_part(data.train, labels=WORDS)
    assert "ignored: column note of labels.csv" in str(data)
    assert_part(load(tmp_path, labels="labels.csv").train, labels=WORDS)


def write_table(folder, frame):
    frame.to_csv(folder / "image.csv", index=False)
    np.save(folder / "text", TEXT)
    return folder


def test_features_that_pass_for_ids(tmp_path):
    frame = pd.DataFrame(IMAGE, columns=list("abcde"))
    assert "ids: column key" in str(load(write_table(tmp_path, frame.assign(key=ROWS % 12))))
    assert_array_equal(
        load(tmp_path, views=["image+key", "text"]).train.views.arrays[0][:, 5], ROWS % 12
    )
    assert "ids: column year" in str(load(write_table(tmp_path, frame.assign(year=ROWS + 1990))))
    assert_array_equal(load(tmp_path, ids=False).train.views["image"][:, 5], ROWS + 1990)


def test_classes_that_pass_for_a_feature(tmp_path):
    write_table(tmp_path, pd.DataFrame(IMAGE).add_prefix("f").assign(species=CLASSES))
    assert_part(advised(tmp_path, "'species' .* may hold the labels").train)
    assert load(tmp_path, labels=False).train.views["image"].shape == (20, 6)


@pytest.mark.parametrize("rows", [IMAGE.tolist(), list(IMAGE)])
def test_vectors_written_as_text(tmp_path, rows):
    write_table(tmp_path, pd.DataFrame(IMAGE).add_prefix("f").assign(sound=rows))
    assert "column sound of image.csv holds lists of numbers as text" in refusal(tmp_path)
    train = load(tmp_path, views=["image", "text"]).train
    assert_part(train, labels=None)
    assert train.ids is None


def test_a_column_of_words_among_numbered_features(tmp_path):
    frame = pd.DataFrame(IMAGE).add_prefix("f").assign(f2=["n/a"] * 15 + [1.5] * 5)
    assert "'n/a', not a plain number" in refusal(write_table(tmp_path, frame), labels=False)


def test_a_tag_called_label_at_the_edge(tmp_path):
    tags = pd.DataFrame(
        TEXT.astype(int), columns=["label", "dog", "sky", "sea", "car", "bus", "cat"]
    )
    tags.to_csv(tmp_path / "text.csv", index=False)
    np.save(tmp_path / "image", IMAGE)
    assert "labels: column label" in str(load(tmp_path))
    assert_part(load(tmp_path, views=["image", "label+text"], labels=False).train, labels=None)
    assert_part(load(tmp_path, views=["image", "label:cat"], labels=False).train, labels=None)


def test_files_that_are_not_read(save, tmp_path):
    save(image=IMAGE, text=TEXT)
    (tmp_path / "figure.pdf").touch()
    assert "not read: figure.pdf" in str(load(tmp_path))
    (tmp_path / "more").mkdir()
    np.save(tmp_path / "more/answers.npy", MULTI)
    (tmp_path / "labels.json").touch()
    assert "not read: figure.pdf, labels.json, more" in str(load(tmp_path))
    assert_part(load(tmp_path, labels="more/answers.npy").train, labels=MULTI)


def test_a_data_set_two_folders_down(tmp_path):
    for view in ("photos", "sketches"):
        (tmp_path / "cufs/archive/faces" / view).mkdir(parents=True)
        (tmp_path / "cufs/archive/faces" / view / "1.jpg").touch()
    message = refusal(tmp_path / "cufs")
    assert "it has archive. If they are in a subfolder, give that." in message
    assert "1.jpg" in refusal(tmp_path / "cufs/archive/faces/photos")
