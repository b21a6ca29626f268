"""Text and Parquet tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.datasets.miniatures import CLASSES, IMAGE, MULTI, TEST, TEXT, TRAIN, assert_part, refusal
from xmodal.datasets import load
from xmodal.datasets._load import read_matrix

NAMES = np.array(["sky", "None", "sea lion"])[CLASSES - 1]
IDS = [f"{row:03}" for row in range(20)]
HEADER = ["a", "b", "c", "d", "e"]


ID_SETS, ID_PAIRS = np.array([{3, 14}, {7}] * 10), np.array([{3, 14}, {3}] * 10)
WORD_SETS = np.array([*map(set, ["ab", "b", "bc", "c", "abc", "a"] * 3 + ["a", "b"])])
PHRASES = ["hot dog", "dog", "polar bear", "cat"]


def text(rows, separator=",", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows)


def write(path, content):
    path.write_bytes(content.encode())
    return path


def wide_frame():
    views = [pd.DataFrame(IMAGE).add_prefix("img_"), pd.DataFrame(TEXT).add_prefix("txt_")]
    return pd.concat(views, axis=1).assign(img_id=IDS, label=NAMES)


DRESSINGS = {
    "plain": lambda s: text(IMAGE, s),
    "trailing separator": lambda s: text(IMAGE, s, s + "\n"),
    "header and trailing separator": lambda s: text([HEADER], s) + text(IMAGE, s, s + "\n"),
    "CRLF and byte-order mark": lambda s: "\ufeff" + text(IMAGE, s, "\r\n"),
    "header": lambda s: text([HEADER, *IMAGE], s),
    "header of numbers": lambda s: text([range(5), *IMAGE], s),
    "header in a comment": lambda s: "# " + text([HEADER, *IMAGE], s),
    "title": lambda s: "Features, as of May 2020\n\n" + text([HEADER, *IMAGE], s),
    "title of five words": lambda s: "Our features of the photos\n" + text([HEADER, *IMAGE], s),
    "title without header": lambda s: "Features\n" + text(IMAGE, s),
    "padded title": lambda s: text([["Features", "", "", "", ""], HEADER, *IMAGE], s),
    "empty rows": lambda s: "\n" + text(IMAGE[:3], s, "\n\n") + s * 4 + "\n" + text(IMAGE[3:], s),
    "quotes": lambda s: text([[f'"{cell}"' for cell in row] for row in [HEADER, *IMAGE]], s),
}


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "   ", ", "])
@pytest.mark.parametrize("dressing", DRESSINGS)
def test_dressings(tmp_path, separator, dressing):
    matrix, ids, _ = read_matrix(write(tmp_path / "a.csv", DRESSINGS[dressing](separator)))
    assert matrix.shape == IMAGE.shape and ids is None
    assert_allclose(matrix, IMAGE, rtol=1e-14)


def test_decimal_commas(tmp_path):
    path = write(tmp_path / "a.csv", text(IMAGE, ";").replace(".", ","))
    assert_allclose(read_matrix(path)[0], IMAGE, rtol=1e-14)
    assert "thousands" in refusal(write(path, "1,234;2,500\n3,100;4,250\n"))


@pytest.mark.parametrize(
    "rows",
    [
        np.arange(40).reshape(4, 10),
        [[0, 1], [1, 1], [0, 0]],
        [[1, 2, 3], [0.5, 4.5, 1.5]],
        [[0, 1, 0, 1] * 9] * 3,
        [[3.5, 1]],
    ],
)
def test_a_first_row_of_values_is_kept(tmp_path, rows):
    assert_array_equal(read_matrix(write(tmp_path / "a.txt", text(rows, " ")))[0], rows)


@pytest.mark.parametrize(
    "header, ids",
    [
        (["id", *HEADER], IDS),
        (["photo_id", *HEADER], [7, 3] * 10),
        (["", *range(5)], list(range(20))),
        (HEADER, [f"p{row}" for row in range(20)]),
        (["thing", *HEADER], list(range(20, 0, -1))),
        (None, list(range(1, 21))),
        (None, [f"{row}.jpg" for row in range(20)]),
    ],
)
def test_an_id_column_is_no_feature(tmp_path, header, ids):
    rows = [header] * bool(header) + [[name, *row] for name, row in zip(ids, IMAGE, strict=True)]
    matrix, found, _ = read_matrix(write(tmp_path / "a.csv", text(rows)))
    assert_allclose(matrix, IMAGE, rtol=1e-14)
    assert found.tolist() == ids


def test_a_column_that_only_looks_like_ids(tmp_path):
    path = write(tmp_path / "a.csv", text([7 * n % 101, *row] for n, row in enumerate(IMAGE)))
    assert "ids='1'; if it is a feature, ids=False" in refusal(path)
    assert load(path, ids="1").train.views.arrays[0].shape == (20, 5)
    assert load(path, ids=False).train.views.arrays[0].shape == (20, 6)


@pytest.mark.parametrize(
    "content, words",
    [
        ("1.5,2\n3,\n4,5\n", "no value in data row 2, column 2"),
        ("1.5,x,7\n3,4,1\n4,5,2\n", "'x', not a plain number, in data row 1"),
        ("a,b\n1.5,2\n3,inf\n", "data row 2, column 'b'"),
        ("1.5,2\n3,4\n4,5,6\n1,1\n", "data row 3 has more"),
        ("1.5 2 3\n3 4 1\n4 5\n", "no value in data row 3"),
        ("1.5\t2\t7\n3\t4\t1\n4\t5%\t1\n", "'5%'"),
        ("id,a,b\np,1,2\nq,1,3\nTotal,2,5\n", "'Total'"),
        ("a,b\n", "no rows"),
        ("", "empty"),
        ("1,2\0\n", "not text"),
    ],
)
def test_faults_are_named(tmp_path, content, words):
    assert words in refusal(write(tmp_path / "a.csv", content))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_one_table_with_everything(tmp_path, suffix):
    frame, path = wide_frame().assign(split=["train"] * 14 + ["test"] * 6), tmp_path / f"a.{suffix}"
    getattr(frame, f"to_{suffix}")(path)
    for views in (None, ["img_*", "txt_*"], {"img": "img_0:img_4", "txt": "txt"}):
        data = load(path, views=views)
        assert data.test.views.names == ("img", "txt")
        assert_part(data.test, TEST, NAMES)
        assert data.test.ids.tolist() == IDS[TEST]


def test_columns_by_number(tmp_path):
    path = write(tmp_path / "a.txt", text(np.c_[IMAGE, TEXT, MULTI], " "))
    assert_part(load(path, views=["1:5", "6:12"], labels="13:15").train, labels=MULTI)


def test_a_column_named_as_labels_leaves_the_features(tmp_path):
    pd.DataFrame(IMAGE, columns=HEADER).assign(kind=CLASSES).to_csv(tmp_path / "a.csv", index=False)
    np.save(tmp_path / "b.npy", TEXT)
    assert_part(load(tmp_path, labels="kind").train)


def test_train_and_test_tables_with_columns_in_another_order(tmp_path):
    frame = wide_frame()
    frame[TRAIN].to_csv(tmp_path / "set_train.csv", index=False)
    frame.iloc[TEST, ::-1].to_csv(tmp_path / "set_test.csv", index=False)
    data = load(tmp_path, views=["img", "txt"])
    for name, values in (("img", IMAGE), ("txt", TEXT)):
        assert_allclose(data.train.views[name], values[TRAIN])
        assert_allclose(data.test.views[name], values[TEST])


def test_parquet_columns_of_lists(tmp_path):
    sets = [{"abc"[column] for column in np.flatnonzero(row)} for row in MULTI]
    columns = {"image": list(IMAGE), "text": list(TEXT), "labels": [list(row) for row in sets]}
    pd.DataFrame(columns, index=IDS).to_parquet(tmp_path / "a.parquet")
    train = load(tmp_path / "a.parquet").train
    assert_part(train, labels=np.array(sets))
    assert train.ids.tolist() == IDS


@pytest.mark.parametrize("header", [True, False])
def test_a_last_column_that_every_file_repeats_is_the_labels(tmp_path, header):
    for name, values in (("a", IMAGE), ("b", TEXT.astype(int))):
        frame = pd.concat([pd.DataFrame(values), pd.DataFrame(CLASSES)], axis=1)
        frame.to_csv(tmp_path / f"set-{name}.csv", index=False, header=header)
    data = load(tmp_path, views=["a", "b"])
    assert_part(data.train)
    assert "labels: the last column of set-a.csv" in str(data)


def test_frames_saved_with_their_default_headers(tmp_path):
    for name, values in (("image", IMAGE), ("text", TEXT.astype(int)), ("labels", CLASSES)):
        pd.DataFrame(values).to_csv(tmp_path / f"{name}.csv", index=False)
    write(tmp_path / "README.txt", "Twenty items, made up.")
    assert_part(load(tmp_path).train)


@pytest.mark.parametrize(
    "content, labels",
    [
        (text(CLASSES[:, None]), CLASSES),
        ("Kinds of things\nlabel\n" + text(CLASSES[:, None]), CLASSES),
        (text(NAMES[:, None]), NAMES),
        ("animal\n" + text(NAMES[:, None]), NAMES),
        (text([["id", "class"], *zip(IDS, NAMES, strict=True)]), NAMES),
        (text([["cat", "train", "bus"], *MULTI]), MULTI),
        (text([range(3), *MULTI]), MULTI),
        ("a b\nb\nb c\nc\nc b a\na\n\n" * 3 + "a\nb", WORD_SETS),
        ("id,labels\n" + text(zip(IDS, ["3 14", "7"] * 10, strict=True)), ID_SETS),
        ("id,labels\n" + text(zip(IDS, ["3;14", "3"] * 10, strict=True)), ID_PAIRS),
        ("hot dog\ndog\npolar bear\ncat\n" * 5, np.array(PHRASES * 5)),
        ("a;b\nb\n" * 10, np.array([{"a", "b"}, {"b"}] * 10)),
    ],
)
def test_label_files(tmp_path, content, labels):
    np.savez(tmp_path / "features.npz", image=IMAGE, text=TEXT)
    write(tmp_path / "labels.txt", content)
    assert_part(load(tmp_path).train, labels=labels)


def test_words_that_only_recur_are_in_doubt(tmp_path):
    np.savez(tmp_path / "features.npz", image=IMAGE, text=TEXT)
    names = np.array(["red car", "red bus", "blue car", "blue bus"] * 5)
    write(tmp_path / "labels.txt", text(names[:, None]))
    assert "holds 'blue bus'" in refusal(tmp_path)
    assert_part(load(tmp_path, layout={"label_text": {}}).train, labels=names)
    words = load(tmp_path, layout={"label_text": {"separators": " "}}).train.labels
    assert words[0] == {"red", "car"}


def test_the_parts_decide_together_that_labels_are_sets(tmp_path):
    for part, rows in (("train", TRAIN), ("test", TEST)):
        np.savez(tmp_path / f"{part}.npz", image=IMAGE[rows], text=TEXT[rows])
    write(tmp_path / "labels_train.txt", "a\nb\nc\nd\na b\nb c\na d\n" * 2)
    write(tmp_path / "labels_test.txt", "c d\na\n" * 3)
    assert load(tmp_path).test.labels.tolist() == [{"c", "d"}, {"a"}] * 3


@pytest.mark.parametrize(
    "content, cause",
    [("0\n" + "0\n1\n" * 10, "first line that is a heading"), ('a\n""\nb\n\n' * 5, "Empty lines")],
)
def test_a_list_of_labels_of_another_length(tmp_path, content, cause):
    np.savez(tmp_path / "features.npz", image=IMAGE, text=TEXT)
    write(tmp_path / "labels.csv", content)
    assert cause in refusal(tmp_path)


@pytest.mark.parametrize("place, is_tag", [(0, False), (3, True), (6, False)])
def test_a_tag_called_label(tmp_path, place, is_tag):
    words = ["cat", "dog", "sky", "sea", "car", "bus"]
    words.insert(place, "label")
    matrix, _, _ = read_matrix(write(tmp_path / "a.csv", text([words, *TEXT.astype(int)])))
    assert_array_equal(matrix, TEXT if is_tag else np.delete(TEXT, place, axis=1))


@pytest.mark.parametrize("columns", [None, list("abcde")])
@pytest.mark.parametrize("name", [17, "query.jpg"])
def test_one_row_with_its_index(tmp_path, columns, name):
    pd.DataFrame(IMAGE[:1], [name], columns).to_csv(tmp_path / "query.csv")
    matrix, ids, _ = read_matrix(tmp_path / "query.csv")
    assert_array_equal(matrix, IMAGE[:1])
    assert ids.tolist() == [name]


def test_tables_are_paired_by_their_ids(tmp_path):
    image, tags = (pd.DataFrame(v, index=pd.Index(IDS, name="id")) for v in (IMAGE, TEXT))
    image.to_csv(tmp_path / "image.csv")
    tags[::-1].to_csv(tmp_path / "text.csv")
    data = load(tmp_path)
    assert_part(data.train, labels=None)
    assert data.train.ids.tolist() == IDS and "reordered" in str(data)
    tags.rename(index={"003": "x"}).to_csv(tmp_path / "text.csv")
    assert "'003' is in only one" in refusal(tmp_path)


def test_a_short_file_is_not_dropped(tmp_path):
    for name, values in (("a", IMAGE), ("b", TEXT), ("c", IMAGE[1:, ::-1])):
        np.savetxt(tmp_path / f"{name}.txt", values)
    assert "c.txt (19 × 5)" in refusal(tmp_path)


def test_ids_after_an_index_and_in_the_last_column(tmp_path):
    frame = pd.DataFrame(IMAGE, columns=HEADER).assign(photo=np.arange(20) * 13 + 1000)
    frame.to_csv(tmp_path / "a.csv")
    assert "ids='photo'" in refusal(tmp_path / "a.csv")
    assert load(tmp_path / "a.csv", ids="photo").train.views.arrays[0].shape == IMAGE.shape


def test_words_of_a_vocabulary_are_features(tmp_path):
    words = ["class", "sky", "key", "set", "name", "sea", "y"]
    matrix, _, _ = read_matrix(write(tmp_path / "a.csv", text([words, *TEXT.astype(int)])))
    assert_array_equal(matrix, TEXT)


def test_files_of_numbers_with_no_suffix(tmp_path):
    for name, values in (("set-a", IMAGE), ("set-b", TEXT)):
        np.savetxt(tmp_path / name, values, fmt="%9.4f")
    write(tmp_path / "Makefile", "all: set-a set-b")
    assert_part(load(tmp_path, views=["a", "b"]).train, labels=None)
