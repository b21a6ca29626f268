"""Text, quotes and typed tables, as both data sets and caption files get them."""

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from xmodal._tables.delimited import records, separator_of
from xmodal._tables.text import COMPRESSED, read_text, suffix_of
from xmodal._tables.typed import json_lines, parquet_rows, sheet_records


@pytest.mark.parametrize("suffix", COMPRESSED)
def test_compressed_text(tmp_path, suffix):
    with COMPRESSED[suffix](path := tmp_path / f"a.CSV{suffix}", "wb") as file:
        file.write("\ufeffé\r\nb\r".encode())
    assert (suffix_of(path), read_text(path, None)) == (".csv", "é\nb\n")
    for damaged in (path.read_bytes()[:-9], b"plain text, and not compressed"):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="cannot be decompressed"):
            read_text(path, None)


def test_another_encoding_is_named_by_its_line(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("a\nb\né".encode("cp1252"))
    with pytest.raises(ValueError, match="line 3 is not UTF-8"):
        read_text(path, None)
    assert read_text(path, "cp1252") == "a\nb\né"


def cells(text):
    lines = text.split("\n")
    return [record.cells for record in records("a", lines, separator_of(lines[0]))]


def test_stray_quotes_join_no_rows():
    text = '1\t"A dog\n2\ta cat\n3\tsays hi"'
    assert cells(text) == [["1", '"A dog'], ["2", "a cat"], ["3", 'says hi"']]
    with pytest.raises(ValueError, match="line 1: a quote opens"):
        cells(text.replace("\t", ","))


@pytest.mark.parametrize("second", ["scan of 12.jpg, retouched", "Paris, 1920", "no comma"])
def test_a_cell_of_two_lines_is_kept_whole(second):
    found = cells(f'007.jpg,"A street\n{second}"\n\nb.jpg,NA')
    assert found == [["007.jpg", f"A street\n{second}"], ["b.jpg", "NA"]]


def test_json_lines(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"a": "x\u2028y"}\n\n{"a": [1]}\n', "utf-8")
    assert json_lines(path, None) == [{"a": "x\u2028y"}, {"a": [1]}]
    path.write_text('{"a": 1}\n{"a": 1, "a": 2}')
    with pytest.raises(ValueError, match=r"line 2.*'a' twice"):
        json_lines(path, None)


def test_parquet_and_spreadsheets(tmp_path):
    rows = [{"id": "007", "tags": ["a", "b"]}, {"id": None, "tags": []}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert parquet_rows(tmp_path / "a.parquet") == rows
    book = openpyxl.Workbook()
    for row in (["id", "n"], [], ["007", 1.5], [None, 2]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert sheet_records(tmp_path / "a.xlsx") == [(1, ["id", "n"]), (3, ["007", 1.5]), (4, ["", 2])]
    with pytest.raises(ValueError, match="cannot be read as a spreadsheet"):
        sheet_records(tmp_path / "a.parquet")
