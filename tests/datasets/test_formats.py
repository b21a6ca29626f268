"""What the libraries that read each format would get wrong, if left to their defaults."""

import gzip
import re
import struct
from decimal import Decimal

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import sparse
from scipy.io import mmwrite

from tests.datasets.miniatures import (
    CLASSES,
    IMAGE,
    MULTI,
    TEST,
    TEXT,
    assert_part,
    refusal,
    save_matlab,
)
from xmodal.datasets import load
from xmodal.datasets._load import read_matrix

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = np.arange(20)
PARTS = np.where(ROWS < 14, "train", "test")


def wide(**columns):
    views = pd.DataFrame(IMAGE).add_prefix("img_").join(pd.DataFrame(TEXT).add_prefix("txt_"))
    return pd.DataFrame(columns, ROWS).join(views)


def save_arrow(folder, **columns):
    table = pa.table({"image": IMAGE.tolist(), "text": TEXT.tolist()} | columns)
    pq.write_table(table, folder / "a.parquet", row_group_size=7)
    return folder / "a.parquet"


@pytest.mark.parametrize(
    "column, labels",
    [
        (
            pa.array(["cat", "dog", None, "cat"] * 5).dictionary_encode(),
            ["cat", "dog", None, "cat"],
        ),
        (pa.array([4, None, 7, 4] * 5), [4, None, 7, 4]),
        (pa.array([True, None, False, True] * 5), [1, None, 0, 1]),
        (pa.array([b"cat", "é".encode()] * 10), ["cat", "é"] * 2),
        ([[3, 7], [7, 9]] * 10, [{3, 7}, {7, 9}] * 2),
        ([[3, 7], None, [], [7, 9]] * 5, [{3, 7}, set(), set(), {7, 9}]),
        ([["a", None], ["b", "a"]] * 10, [{"a"}, {"a", "b"}] * 2),
        ([[0, 1, 1], None, [1, 0, 0], [0, 0, 1]] * 5, [[0, 1, 1], [0] * 3, [1, 0, 0], [0, 0, 1]]),
    ],
)
def test_parquet_labels(tmp_path, column, labels):
    assert load(save_arrow(tmp_path, label=column)).train.labels.tolist() == labels * 5
    path = save_arrow(tmp_path, kind=column)
    assert load(path, labels="kind").train.labels.tolist() == labels * 5


@pytest.mark.parametrize(
    "column",
    [
        pa.FixedShapeTensorArray.from_numpy_ndarray(IMAGE.reshape(20, 1, 5)),
        pa.array(IMAGE.tolist(), pa.list_(pa.float64(), 5)),
        pa.array(IMAGE.tolist(), pa.large_list(pa.float64())),
        IMAGE.reshape(20, 5, 1).tolist(),
        [[Decimal(f"{value:.4f}") for value in row] for row in IMAGE],
    ],
)
def test_parquet_matrices(tmp_path, column):
    assert_part(load(save_arrow(tmp_path, image=column)).train, labels=None)


@pytest.mark.parametrize(
    "fault, words", [(None, "no value in row 4"), ([0.5], "1 values in row 4")]
)
def test_a_faulty_row_of_a_list_column(tmp_path, fault, words):
    rows = IMAGE.tolist()
    assert words in refusal(save_arrow(tmp_path, sound=[*rows[:3], fault, *rows[4:]]))


@pytest.mark.parametrize("order", [list, sorted])
def test_the_vectors_of_spark(tmp_path, order):
    def vector(row, is_dense):
        places = np.flatnonzero(row)
        fields = {"type": 0, "size": len(row), "indices": places, "values": row[places]}
        if is_dense:
            fields = {"type": 1, "size": None, "indices": None, "values": row}
        return dict(order(fields.items()))

    image = [vector(row, True) for row in IMAGE]
    text = [vector(row, row.sum() > 3) for row in TEXT]
    assert_part(load(save_arrow(tmp_path, image=image, text=text)).train, labels=None)
    assert "no value in row 2" in refusal(save_arrow(tmp_path, text=[text[0], None, *text[2:]]))


def test_other_parquet_columns_are_listed_and_can_be_named(tmp_path):
    about = [{"bytes": b"\xff\xd8", "kind": int(kind)} for kind in CLASSES]
    taken = pd.date_range("2020-01-01", periods=20)
    path = save_arrow(tmp_path, id=[2**60 + 1, None, *range(18)], about=about, taken=taken)
    data = load(path, labels="about.kind")
    assert_part(data.train)
    assert data.train.ids[0] == str(2**60 + 1)
    assert "column taken" in str(data) and "column about.bytes" in str(data)


@pytest.mark.parametrize(
    "name", ["part.{}.parquet", "part-{:05}-1f-c000.snappy.parquet", "{}.parquet"]
)
def test_a_table_in_pieces(tmp_path, name):
    (folder := tmp_path / "x.parquet").mkdir()
    (folder / "_SUCCESS").touch()
    for number in range(12):
        piece = wide(label=CLASSES).rename_axis("id").iloc[np.array_split(ROWS, 12)[number]]
        piece.to_parquet(folder / name.format(number))
    for path in (folder, tmp_path):
        assert_part(load(path).train)
        assert_array_equal(load(path).train.ids, ROWS)
    wide().to_parquet(folder / name.format(12))
    assert "different columns" in refusal(folder)


def test_a_table_partitioned_by_a_column(tmp_path):
    wide(label=CLASSES, split=PARTS).to_parquet(tmp_path / "x", partition_cols=["split"])
    assert_part(load(tmp_path / "x").test, TEST)


def test_pieces_of_the_parts(tmp_path):
    pieces = {"train-00000-of-00002": ROWS[:7], "train-00001-of-00002": ROWS[7:14]}
    for name, rows in (pieces | {"test-00000-of-00001": ROWS[TEST]}).items():
        wide(label=CLASSES).iloc[rows].to_parquet(tmp_path / f"{name}.parquet", index=False)
    assert_part(load(tmp_path).train, slice(14))
    assert_part(load(tmp_path).test, TEST)
    (tmp_path / "train-00001-of-00002.parquet").unlink()
    assert "1 of its 2 pieces" in refusal(tmp_path)


def test_pieces_of_text_are_one_table(tmp_path):
    for number, rows in enumerate(np.array_split(ROWS, 3)):
        wide(label=CLASSES).iloc[rows].to_csv(tmp_path / f"part-0000{number}.csv", index=False)
    assert_part(load(tmp_path).train)


@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize("corner", [["", "", ""], ["-", "-", "-"], ["text", "number", "word"]])
def test_a_line_of_units(tmp_path, separator, corner):
    header, *rows = (
        wide(id=ROWS, label=CLASSES, split=PARTS)
        .to_csv(None, sep=separator, index=False)
        .splitlines()
    )
    for units in (["px"] * 5 + ["count"] * 7, ["px"] * 5 + [""] * 7):
        (tmp_path / "a.csv").write_text("\n".join([header, separator.join(corner + units), *rows]))
        assert re.search(
            "line 2|'px', not a plain number, in data row 1", refusal(tmp_path / "a.csv")
        )


@pytest.mark.parametrize("index", [False, True])
def test_a_second_header_row_of_numbers(tmp_path, index):
    frame = pd.DataFrame(np.random.default_rng(0).standard_normal((20, 3)))
    pd.concat({"img": frame, "txt": -frame}, axis=1).to_csv(tmp_path / "a.csv", index=index)
    assert "line 2" in refusal(tmp_path / "a.csv")
    data = load(tmp_path / "a.csv", layout={"tables": {"a.csv": {"header": 1, "start": 3}}})
    assert np.allclose(data.train.views["txt"], -frame)


@pytest.mark.parametrize("name", ["label", "601"])
def test_a_column_is_typed_as_a_whole(tmp_path, name):
    """pandas reads so wide a table 1,024 rows at a time."""
    labels = ["1", "2", "3"] * 700
    labels[5], labels[-1] = "", "1;2"
    header = ",".join([*(f"{view}{i}" for view in "ab" for i in range(300)), name])
    lines = [header] * (name == "label") + ["7," * 600 + label for label in labels]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    assert set().union(*load(tmp_path / "a.csv", labels=name).train.labels) == {1, 2, 3}


@pytest.mark.parametrize(
    "cells, labels",
    [
        (["01", "1", "001", "1"], ["01", "1", "001", "1"]),
        (["01", "02", "10", ""], [1, 2, 10, None]),
        (["1", "1.0", "2", ""], [1, 1, 2, None]),
    ],
)
def test_labels_of_digits(tmp_path, cells, labels):
    wide(label=cells * 5).to_csv(tmp_path / "a.csv", index=False)
    assert load(tmp_path / "a.csv").train.labels.tolist() == labels * 5
    wide(id=ROWS).to_csv(tmp_path / "a.csv", index=False)
    pd.DataFrame({"id": ROWS, "x": cells * 5}).to_csv(tmp_path / "labels.csv", index=False)
    assert load(tmp_path, views=["img_*", "txt_*"]).train.labels.tolist() == labels * 5


def test_the_parts_decide_together_what_digits_mean(tmp_path):
    for part, cells in (("train", ["01", "2"]), ("test", ["1", "2"])):
        wide(label=cells * 10).to_csv(tmp_path / f"{part}.csv", index=False)
    data = load(tmp_path, allow_leak=True)
    assert (data.train.labels[0], data.test.labels[0]) == ("01", "1")


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
@pytest.mark.parametrize("header", ["", "labels\n"])
def test_rows_of_class_ids(tmp_path, separator, header):
    np.savez(tmp_path / "features.npz", image=IMAGE, text=TEXT)
    rows = [[3, 14, 7], [7], [1, 3], [2, 9]] * 5
    lines = (separator.join(map(str, row)) for row in rows)
    (tmp_path / "labels.txt").write_text(header + "\n".join(lines))
    assert load(tmp_path).train.labels.tolist() == list(map(set, rows))


def test_a_stray_quotation_mark(tmp_path):
    lines = wide(note="x", label=CLASSES).to_csv(None, sep="\t", index=False).splitlines()
    lines[3], lines[6] = '"' + lines[3], 'x"' + lines[6][1:]
    (tmp_path / "a.tsv").write_text("\n".join(lines))
    assert "data row 3, " in refusal(tmp_path / "a.tsv")


@pytest.mark.parametrize("encoding, line", [("cp1252", 20), ("utf-16", 1), ("utf-16-le", 20)])
def test_encodings(tmp_path, encoding, line):
    labels = np.array(["sky"] * 18 + ["café"] * 2)
    path = tmp_path / "a.csv"
    wide(label=labels).to_csv(path, index=False, encoding=encoding, lineterminator="\n")
    message = refusal(path)
    assert f"line {line} " in message and "encoding='cp1252'" in message
    assert_part(load(path, encoding=encoding).train, labels=labels)
    assert_part(load(tmp_path, encoding=encoding).train, labels=labels)
    with pytest.raises(ValueError, match="must be a text encoding"):
        load(path, encoding="hex")


def test_compressed_text_and_matrix_market(tmp_path):
    np.savetxt(tmp_path / "image.csv.gz", IMAGE, delimiter=",")
    mmwrite(tmp_path / "text.mtx", sparse.coo_array(TEXT))
    (tmp_path / "labels.txt.gz").write_bytes(gzip.compress("\n".join(map(str, CLASSES)).encode()))
    assert_part(load(tmp_path).train)
    np.savez(tmp_path / "features.npz", image=IMAGE, text=TEXT)
    assert_part(load(tmp_path).train)
    assert "not read: image.csv.gz, text.mtx" in str(load(tmp_path))


def test_arff(tmp_path):
    frame = wide().assign(**{"class": ["cat", "?"] * 10})
    kinds = {name: "{cat,dog}" if name == "class" else "numeric" for name in frame}
    header = "".join(f"@attribute {name} {kind}\n" for name, kind in kinds.items())
    rows = frame.to_csv(header=False, index=False)
    (tmp_path / "a.arff").write_text(f"% made up\n@relation pairs\n{header}@data\n{rows}")
    assert_part(load(tmp_path / "a.arff").train, labels=np.array(["cat", None] * 10))


@pytest.mark.parametrize("kind", ["soft", "hard", "external"])
def test_hdf5_links(tmp_path, kind):
    with h5py.File(tmp_path / "b.h5", "w") as other, h5py.File(tmp_path / "a.h5", "w") as file:
        file["image"], (other if kind == "external" else file)["a/raw"] = IMAGE, TEXT
        links = {"soft": h5py.SoftLink("/a/raw"), "external": h5py.ExternalLink("b.h5", "a/raw")}
        file["text"] = links.get(kind) or file["a/raw"]
        file["loop"], file["latest"] = file["/"], h5py.SoftLink("/image")
    data = load(tmp_path / "a.h5")
    assert data.train.views.names == ("image", "text")
    assert_part(data.train, labels=None)
    assert "latest (20 × 5)" in str(data)
    if kind == "external":
        (tmp_path / "b.h5").unlink()
        assert "text is a link to b.h5:a/raw, which is missing" in refusal(tmp_path / "a.h5")


@pytest.mark.parametrize("dtype", [h5py.vlen_dtype(float), complex, [("a", float)]])
def test_an_hdf5_data_set_that_is_no_matrix(tmp_path, dtype):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(image=IMAGE, text=TEXT)
        file.create_dataset("sound", (20,), dtype)
    assert_part((data := load(tmp_path / "a.h5")).train, labels=None)
    assert "ignored: sound" in str(data)


def test_hdf5_rows_that_are_not_there(tmp_path):
    layout = h5py.VirtualLayout(TEXT.shape, TEXT.dtype)
    for start in (0, 10):
        with h5py.File(tmp_path / f"{start}.h5", "w") as file:
            file["rows"] = TEXT[start : start + 10]
        layout[start : start + 10] = h5py.VirtualSource(f"{start}.h5", "rows", (10, 7))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["image"] = IMAGE
        file.create_virtual_dataset("text", layout)
    assert_part(load(tmp_path / "a.h5").train, labels=None)
    (tmp_path / "10.h5").unlink()
    assert "source 10.h5:rows is missing" in refusal(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("image", data=IMAGE, chunks=(8, 5), compression="gzip")
        file.create_dataset("text", TEXT.shape, float, chunks=(5, 7))[:15] = TEXT[:15]
    assert "were never written" in refusal(tmp_path / "a.h5")
    assert not load(tmp_path / "a.h5", layout={"incomplete": True}).train.views["text"][15:].any()


def test_zarr_chunks_and_versions(tmp_path, monkeypatch):
    group = zarr.open_group(path := str(tmp_path / "a.zarr"), mode="w")
    group["text"] = TEXT
    zarr.open_array(f"{path}/image", mode="w", shape=(20, 5), chunks=(8, 5), dtype=float)[:] = IMAGE
    assert_part(load(path).train, labels=None)
    max(file for file in (tmp_path / "a.zarr/image").rglob("*0") if file.is_file()).unlink()
    assert "lacks 1 of its 3 chunks" in refusal(path)
    (tmp_path / "b.zarr").mkdir()
    (tmp_path / "b.zarr/zarr.json").write_text('{"zarr_format": 3, "node_type": "array"}')
    monkeypatch.setattr(zarr, "__version__", "2.18.7")
    assert "needs zarr 3" in refusal(tmp_path / "b.zarr")


@pytest.mark.parametrize(
    "labels, lost, is_read",
    [
        (ROWS % 3, "1", False),
        (ROWS // 5 + 1, "1", False),
        (ROWS // 5, None, True),
        (1 * (ROWS == 7), None, True),
    ],
)
def test_a_zarr_chunk_of_labels_that_is_not_there(tmp_path, labels, lost, is_read):
    zarr.save_group(path := str(tmp_path / "a.zarr"), image=IMAGE, text=TEXT)
    zarr.open_array(f"{path}/labels", mode="w", shape=(20,), chunks=(5,), dtype=int)[:] = labels
    for file in (tmp_path / "a.zarr/labels").rglob("[0-9]"):
        if file.name == lost or not labels[5 * int(file.name) :][:5].any():
            file.unlink()
    if is_read:
        assert_part(load(path).train, labels=labels)
    else:
        assert "lacks 1 of its 4 chunks" in refusal(path)


def element(kind, data):
    return struct.pack("=II", kind, len(data)) + data + bytes(-len(data) % 8)


def array(kind, *elements):
    """A MATLAB 5 array of a class, which SciPy cannot write."""
    return element(14, element(6, struct.pack("=II", kind, 0)) + b"".join(elements))


@pytest.mark.parametrize("version", ["6", "7.3"])
@pytest.mark.parametrize("kind, cure", [("string", "cellstr"), ("table", "table2array")])
def test_matlab_objects(tmp_path, version, kind, cure):
    path = save_matlab(tmp_path / "a.mat", {"I": IMAGE, "T": TEXT}, version)
    if version == "6":
        handle = array(
            13, element(5, struct.pack("=ii", 1, 1)), element(1, b""), element(6, bytes(4))
        )
        names = (element(1, text.encode()) for text in ("labels", "MCOS", kind))
        path.write_bytes(path.read_bytes() + array(17, *names, handle))
    else:
        with h5py.File(path, "r+") as file:
            file["labels"] = np.zeros((1, 6), np.uint32)
            file["labels"].attrs.update(MATLAB_class=np.bytes_(kind), MATLAB_object_decode=3)
    assert cure in refusal(path)
    assert_part(load(path, labels=False).train, labels=None)


def test_matlab_text_above_u_ffff(tmp_path):
    path = save_matlab(tmp_path / "a.mat", {"I": IMAGE, "T": TEXT, "L": CLASSES}, "6")
    shape, text = struct.pack("=ii", 1, 4), "a😀b".encode("utf-16-le")
    note = array(4, element(5, shape), element(1, b"note"), element(17, text))
    path.write_bytes(path.read_bytes() + note)
    assert_part(load(path).train)
    assert "text that SciPy cannot read" in refusal(path, labels="note")


def test_a_cell_for_each_item_under_any_name(tmp_path):
    cells = [np.flatnonzero(row) + 1.0 for row in np.tile(MULTI, (2, 1))]
    variables = {"I": np.tile(IMAGE, (2, 1)), "T": np.tile(TEXT, (2, 1)), "topics": cells}
    labels = load(save_matlab(tmp_path / "a.mat", variables, "7"), labels="topics").train.labels
    assert labels.tolist() == list(map(set, cells))


@pytest.mark.parametrize("labels", [{}, {"L": CLASSES}])
def test_triplets_of_sparse_matrices(tmp_path, labels):
    views = {name: np.c_[np.argwhere(m) + 1, m[m != 0]] for name, m in (("a", IMAGE), ("b", TEXT))}
    assert "do not fit" in refusal(save_matlab(tmp_path / "a.mat", views | labels, "7"))


def test_pictures(tmp_path):
    strokes = Image.new("RGBA", (2, 1))
    strokes.putpixel((0, 0), (0, 0, 0, 255))
    for view, names in (("day", ["img0", "img1", "img2"]), ("night", ["img_0", "img1", "img2"])):
        (tmp_path / view).mkdir()
        for name in names:
            strokes.save(tmp_path / view / f"{name}.png")
    (tmp_path / "day/img3.pdf").touch()
    data = load(tmp_path)
    assert_array_equal(data.train.views["day"], [[0, 255]] * 3)
    assert "not read: day/img3.pdf" in str(data)
    assert "no official split" in refusal(tmp_path, split="official")
    matrix, ids, _ = read_matrix(tmp_path / "night/img1.png")
    assert (matrix.tolist(), ids.tolist()) == ([[0, 255]], ["img1"])
    assert read_matrix(tmp_path / "night")[0].shape == (3, 2)


def test_a_table_of_few_rows_and_many_columns_is_parsed_in_one_piece(tmp_path, monkeypatch):
    calls, read = [], pd.read_csv
    monkeypatch.setattr(pd, "read_csv", lambda *a, **k: calls.append(k) or read(*a, **k))
    np.savetxt(tmp_path / "a.csv", wide := np.tile(IMAGE[:3], 900), "%.4f", ",")
    assert_array_equal(read_matrix(tmp_path / "a.csv")[0], wide)
    assert [call["low_memory"] for call in calls] == [False]
