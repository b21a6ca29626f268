"""Every layout of captions gives the same pairs, or an error that names the cause."""

import csv
import gzip
import json
import unicodedata
from datetime import datetime

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xmodal.encoders import read_captions

PHOTOS = ["a.jpg", "b b.jpg"]
A1, A2, B = "A dog, running .", '" Hi " , he says', "猫 <b> =1+1"
TEXTS = {"a.jpg": [A1, A2], "b b.jpg": [B]}
QUOTED = '""" Hi "" , he says"'
ROWS = [("a.jpg", A1), ("b b.jpg", B), ("a.jpg", A2)]
CSV = f'a.jpg,"{A1}"\nb b.jpg,{B}\na.jpg,{QUOTED}\n'

LAYOUTS = {
    "Flickr8k.token.txt": f"a.jpg#0\t{A1}\na.jpg#1\t{A2}\nb b.jpg#0\t{B}\n",
    "tokens-from-a-spreadsheet.csv": CSV.replace(".jpg", ".jpg#0"),
    "tokens-quoted.txt": f'"a.jpg#0"\t"{A1}"\n"b b.jpg#0"\t"{B}"\n"a.jpg#1"\t{QUOTED}\n',
    "flickr8k-cn.txt": f"a.jpg#enc#0 {A1}\na.jpg#enc#1 {A2}\nb b.jpg#zhb#0 {B}\n",
    "numbered-cells.csv": "image,caption\n" + CSV.replace(".jpg", ".jpg#enc#0"),
    "bare-ids.tsv": "".join(f"{name[:-4]}\t{text}\n" for name, text in ROWS),
    "bare-ids.csv": CSV.replace(".jpg", ""),
    "lines.json": "".join(json.dumps({"image": n, "text": t}) + "\n" for n, t in ROWS),
    "kaggle.txt": f"image,caption\n{CSV}",
    "flickr30k.csv": "image_name| comment_number| comment\n"
    + "".join(f"{name}| {n}| {text}\n" for n, (name, text) in enumerate(ROWS)),
    "headless.csv": CSV,
    "headless.tsv": "".join(f"{name}\t{text}\n" for name, text in ROWS),
    "spaces.txt": "".join(f"{name}   {text}\n" for name, text in ROWS),
    "unquoted.tsv": "filepath\ttext\n" + "".join(f"{name}\t{text}\n" for name, text in ROWS),
    "typed.csv": f"Image, Caption\na.jpg, {A1}\n\nb b.jpg , {B}\na.jpg, {QUOTED} \n",
    "excel.csv": f"\ufeffPhotos;;\r\n;;\r\nCaption;File Name;\r\n{A1};a.jpg;\r\n{B};b b.jpg;\r\n"
    f"{QUOTED};a.jpg;\r\n;;\r\n",
    "joined.csv": "image,caption\n" + CSV.replace("\nb b", "\nimage,caption\nb b"),
    "wide.csv": f'image,caption_1,caption_2\na.jpg,"{A1}",{QUOTED}\nb b.jpg,{B},\n',
    "stems.csv": "image_id,caption\n" + CSV.replace(".jpg", ""),
    "capitals.csv": "image,caption\n" + CSV.replace(".jpg", ".JPG"),
    "windows.csv": "path,caption\n" + "".join(f"C:\\old\\{line}\n" for line in CSV.splitlines()),
    "metadata.jsonl": "".join(json.dumps({"file_name": n, "text": t}) + "\n" for n, t in ROWS),
    "records.json": json.dumps([{"image": f"./{n}", "caption": t} for n, t in TEXTS.items()]),
    "dict.json": json.dumps(TEXTS, indent=2),
    "coco.json": json.dumps(
        {
            "images": [{"id": 7, "file_name": "b b.jpg"}, {"id": 0, "file_name": "a.jpg"}],
            "annotations": [{"image_id": 7 * (n != "a.jpg"), "caption": t} for n, t in ROWS],
        }
    ),
    "karpathy.json": json.dumps(
        {"images": [{"filename": n, "sentences": [{"raw": t} for t in TEXTS[n]]} for n in TEXTS]}
    ),
}


@pytest.fixture
def read(tmp_path):
    def run(content, name="captions.csv", photos=PHOTOS, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_captions(tmp_path / name, tmp_path / "photos", _photos=photos, **options)

    return run


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(read, name):
    found = read(LAYOUTS[name], name)
    assert (found.texts, found.metadata, found.absent) == (TEXTS, {}, {})


@given(
    st.lists(st.tuples(st.sampled_from(PHOTOS), st.text(",;|\t\n\"' aé#\u2028")), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path_factory, rows, delimiter, quoting):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("image", "text"), *rows])
    texts = read_captions(path, ".", _photos=PHOTOS).texts
    for photo in PHOTOS:
        assert texts.get(photo, []) == [t.strip() for n, t in rows if n == photo and t.strip()]


def test_quotes_that_do_not_enclose_a_caption_are_part_of_it(read):
    assert read('a.jpg\t"Stop" or "go"').texts == {"a.jpg": ['"Stop" or "go"']}


def test_a_last_caption_may_overflow_into_columns_with_no_heading(read):
    found = read("id,size,title,,\na,M,Tie, Pin,and Set\nb b,L,Hat, red,", caption_column="Title")
    assert found.texts == {"a.jpg": ["Tie, Pin,and Set"], "b b.jpg": ["Hat, red"]}


def test_tag_files(read):
    for content in "a.jpg sky sea\nb b.jpg\n", "a.jpg\tsky\tsea\n", "id,tags\na,sky sea\n":
        assert read(content, "tags.txt").texts == {"a.jpg": ["sky sea"]}


def test_other_columns_are_metadata_as_typed(read):
    found = read(
        "image,n,caption,label,Set,tags\na.jpg,0,x,007,train,\na.jpg,1,y,,TRAINING,\n"
        "b b.jpg,0,z,NA,test,sea"
    )
    assert found.metadata == {
        "a.jpg": {"label": "007", "split": "train"},
        "b b.jpg": {"label": "NA", "split": "test", "tags": "sea"},
    }
    assert found.notes == ["The column 'n' was left out: it varies within a photo (a.jpg)."]
    karpathy = {"images": [{"filename": "a.jpg", "split": "val", "sentences": [{"raw": "x"}]}]}
    assert read(json.dumps(karpathy), "k.json").metadata == {"a.jpg": {"split": "val"}}
    labels = read("image,label\na.jpg,dog")
    assert (labels.texts, labels.metadata) == ({}, {"a.jpg": {"label": "dog"}})


def test_what_is_left_out_is_counted_and_named(read):
    found = read("a.jpg.1#0\tx\na.jpg.1#1\ty\nnonsense\na.jpg#0\t\na.jpg#1\tz\n", "tokens.txt")
    assert (found.texts, found.absent) == ({"a.jpg": ["z"]}, {"a.jpg.1": ["x", "y"]})
    assert found.notes == [
        "Lines of tokens.txt that name no picture were left out: 1, the first being line 3.",
        "Empty captions, skipped: 1 (a.jpg).",
        "Photos that are named but not there: 1 (a.jpg.1), with 2 captions.",
        "Photos with no caption: 1 (b b.jpg).",
    ]


def test_a_caption_never_goes_to_a_namesake(read):
    photos = ["day/1.jpg", "day/2.jpg", "sea/3.jpg", unicodedata.normalize("NFD", "é.jpg")]
    found = read(
        "1.jpg,a\nday/1.jpg,b\nnight/2.jpg,c\n3.jpg,d\nphotos/é.jpg,e\n", "c.txt", photos=photos
    )
    assert found.texts == {"day/1.jpg": ["b"], photos[3]: ["e"]}
    assert list(found.absent) == ["1.jpg", "night/2.jpg", "3.jpg"]
    assert "3.jpg and sea/3.jpg" in found.notes[0]
    found = read("image,caption\n1.png,a\n2.png,b", photos=["2.png", "2020/1.png"])
    assert (found.texts, found.absent) == ({"2.png": ["b"]}, {"1.png": ["a"]})
    with pytest.raises(ValueError, match=r"may be day/1.jpg or night/1.jpg"):
        read("1.jpg,a", photos=["day/1.jpg", "night/1.jpg"])
    for content in "day/1.jpg,a", "day/night/1.jpg,a":  # day is here, so it is not the top
        with pytest.raises(ValueError, match="No caption belongs"):
            read(content, photos=["day/2.jpg", "night/1.jpg", "1.jpg"])


def test_a_file_of_bare_names_reaches_into_subfolders(read):
    photos = ["1.jpg", "day/2.jpg", "x/sea/3.jpg"]
    found = read("1.jpg,a\n2.jpg,b\nsea/3.jpg,c", photos=photos)
    assert found.texts == dict(zip(photos, (["a"], ["b"], ["c"]), strict=True))


@pytest.mark.parametrize("name", ["IMG_1.png", "img_1"])
def test_a_photo_that_has_gone_keeps_its_name(read, name):
    found = read(
        f"image,caption,year\n{name},a,1999", photos=["2020/IMG_1.png"], _gone=["IMG_1.png"]
    )
    assert (found.texts, found.metadata, found.absent) == ({}, {}, {"IMG_1.png": ["a"]})
    (source,) = found.sources
    assert source.texts == {"IMG_1.png": ["a"]} and source.metadata["IMG_1.png"] == {"year": "1999"}


@pytest.mark.parametrize("photo", ["007.jpg", "val/COCO_val2014_000000000007.jpg", "7.jpg"])
def test_an_id_is_a_number_however_it_is_padded(read, photo):
    photos = [photo, "IMG_0008.jpg", "0017.jpg"]
    files = {
        "c.csv": "id,caption\n7,x\n8,y",
        "c.txt": "7\tx\n8\ty",
        "c.json": '[{"image_id": 7.0, "caption": "x"}, {"image_id": 8, "caption": "y"}]',
    }
    for name, content in files.items():
        found = read(content, name, photos=photos)
        assert (found.texts, found.absent) == ({photo: ["x"]}, {"8": ["y"]})
    assert read("id,caption\n7,x\n007,y", photos=["007.jpg"]).texts == {"007.jpg": ["y"]}


@pytest.mark.parametrize("first", ["photo", "CT, axial, image, text", "scan of 12.jpg, retouched"])
@pytest.mark.parametrize("separator", "\t,")
def test_the_first_row_of_a_file_with_no_header_is_kept(read, first, separator):
    content = separator.join(["ROCO_1", f"{first}\nROCO_2", "b\nROCO_3", "c"])
    photos = ["ROCO_1.jpg", "ROCO_2.jpg", "ROCO_3.jpg"]
    assert read(content, photos=photos).texts["ROCO_1.jpg"] == [first]
    if first.count(",") < 3:  # which would be a header with three known headings
        assert read(content, photos=photos[1:]).absent == {"ROCO_1": [first]}


@pytest.mark.parametrize("header", ["id\tcaption\n", ""])
def test_stray_quotes_join_no_rows(read, header):
    content = f'{header}a\t"The Wave, a print\nb\tplain\nc\ta nail of 3"\n'
    assert read(content, "c.tsv", photos=["a.jpg", "b.jpg", "c.jpg"]).texts == {
        "a.jpg": ['"The Wave, a print'],
        "b.jpg": ["plain"],
        "c.jpg": ['a nail of 3"'],
    }


@pytest.mark.parametrize("header", ["image,caption\n", ""])
@pytest.mark.parametrize("second", ["scan of 12.jpg, retouched", "12, High Street"])
def test_a_caption_of_two_lines_stays_whole(read, header, second):
    found = read(
        f'{header}a.jpg,"A mill\n{second}"\n12.jpg,Room #4 here', photos=["a.jpg", "12.jpg"]
    )
    assert found.texts == {"a.jpg": [f"A mill\n{second}"], "12.jpg": ["Room #4 here"]}


def test_compressed_files_parquet_and_spreadsheets(read, tmp_path):
    assert read(gzip.compress(LAYOUTS["kaggle.txt"].encode()), "c.csv.gz").texts == TEXTS
    assert read(gzip.compress(LAYOUTS["metadata.jsonl"].encode()), "c.jsonl.gz").texts == TEXTS
    frame = pd.DataFrame({"image": [{"bytes": b"x", "path": name} for name in TEXTS]})
    frame = frame.assign(text=TEXTS.values(), day=[datetime(2020, 5, 1), None], year=[None, 2020])
    found = read(frame.to_parquet(), "c.parquet")
    assert found.texts == TEXTS
    assert found.metadata == {"a.jpg": {"day": "2020-05-01"}, "b b.jpg": {"year": 2020}}
    book = openpyxl.Workbook()
    rows = [
        ["Our photos"],
        [],
        [None, "File", "Caption", "Day"],
        [None, 7, 1984, datetime(2020, 5, 1)],
    ]
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "book")
    found = read((tmp_path / "book").read_bytes(), "c.xlsx", photos=["007.jpg"])
    assert (found.texts, found.metadata) == (
        {"007.jpg": ["1984"]},
        {"007.jpg": {"Day": "2020-05-01"}},
    )


def test_records_under_the_names_of_parts_may_list_several_photos(read):
    content = {
        "train": [{"id": "CXR1", "report": "Clear.", "image_path": ["CXR1/0.png", "CXR1/1.png"]}],
        "val": [],
        "test": [{"id": "CXR2", "report": "Not.", "image_path": ["CXR2/0.png"], "split": "test"}],
    }
    found = read(json.dumps(content), "a.json", photos=["CXR1/0.png", "CXR1/1.png", "CXR2/0.png"])
    assert list(found.texts.values()) == [["Clear."], ["Clear."], ["Not."]]
    assert [values["split"] for values in found.metadata.values()] == ["train", "train", "test"]


def test_a_title_is_the_caption_only_if_there_is_no_other(read):
    found = read("image,Title,year\na.jpg,Sunflowers,1888", "c.csv")
    assert found.texts == {"a.jpg": ["Sunflowers"]}
    assert found.metadata == {"a.jpg": {"Title": "Sunflowers", "year": "1888"}}
    found = read("image,title,description\na.jpg,Sunflowers,A vase", "c.csv")
    assert (found.texts, found.metadata) == (
        {"a.jpg": ["A vase"]},
        {"a.jpg": {"title": "Sunflowers"}},
    )


def test_nan_is_missing_and_everything_can_be_stored(read):
    found = read(
        '{"image": "a.jpg", "text": "cut \\ud83d", "year": NaN, "zoom": Infinity}\n'
        '{"image": "a.jpg", "text": NaN, "year": NaN}\n'
        '{"image": "b b.jpg", "text": "\\ud83d\\ude00", "year": 2020}',
        "c.jsonl",
    )
    assert found.texts == {"a.jpg": ["cut \ufffd"], "b b.jpg": ["😀"]}
    assert found.metadata == {"a.jpg": {"zoom": "Infinity"}, "b b.jpg": {"year": 2020}}


def test_one_photo_whose_rows_differ_costs_no_other_its_column(read):
    photos = ["a.jpg", "b.jpg", "c.jpg"]
    found = read("image,text,year\na,w,1\na,x,2\nb,y,3\nc,z,4", photos=photos)
    assert [values["year"] for values in found.metadata.values()] == [["1", "2"], "3", "4"]
    labels = read("image,label\na,dog\na,cat", photos=photos)
    assert labels.metadata == {"a.jpg": {"label": ["dog", "cat"]}}


def test_each_source_says_what_it_gave(read, tmp_path):
    (listed := tmp_path / "test.txt").write_text("a.jpg")
    table, split = read("image,text,n\na.jpg,,1\nb b.jpg,x,", splits={"test": listed}).sources
    assert (table.name, table.whole) == (str((tmp_path / "captions.csv").resolve()), True)
    assert table.texts == {"a.jpg": [], "b b.jpg": ["x"]} and table.metadata == {
        "a.jpg": {"n": "1"}
    }
    assert split.metadata == {"a.jpg": {"split": "test"}}
    (given,) = read_captions({"a.jpg": [], "b b": float("nan")}, tmp_path, _photos=PHOTOS).sources
    assert (given.whole, given.texts) == (False, {"a.jpg": [], "b b.jpg": []})
    assert read("image,text\n", _gone=[]).sources[0].texts == {}


def test_columns_can_be_named(read):
    content = "old,new,en,fr\nb b.jpg,a.jpg,dog,chien"
    with pytest.raises(ValueError, match=r"'old' or 'new'. Name it with image_column="):
        read(content)
    with pytest.raises(ValueError, match=r"'en' or 'fr'. Name it with caption_column="):
        read(content, image_column="new")
    both = read(content, image_column="new", caption_column=["fr", "en"])
    assert both.texts == {"a.jpg": ["chien", "dog"]}
    assert read(content, image_column="new", caption_column=False).metadata["a.jpg"]["en"] == "dog"
    with pytest.raises(ValueError, match=r"no column 'de', only 4 \(old, new, en, fr"):
        read(content, image_column="new", caption_column="de")


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_an_encoding_is_named_and_never_guessed(read, encoding, line):
    content = "image,caption\na.jpg,café".encode(encoding)
    with pytest.raises(ValueError, match=f"line {line} is not UTF-8.*encoding="):
        read(content)
    assert read(content, encoding=encoding).texts == {"a.jpg": ["café"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "\n", "is empty"),
        ("c.csv", "image,caption,label\na.jpg,one, two,dog", "line 2, has 4 cells under 3"),
        ("c.csv", 'image,caption\na.jpg,"open\nb b.jpg,shut"', "line 2: a quote opens"),
        ("c.csv", "image,caption,caption\na.jpg,x,y", "two columns named 'caption'"),
        ("c.csv", "image,text,tags\na.jpg,x,y", "'text' or 'tags'"),
        ("c.csv", "a.jpg,x,dog\n" * 3, "3 columns and no header"),
        ("c.csv", "image,text,split\na.jpg,x,train\na.jpg,y,test", "a.jpg is in two splits"),
        ("c.csv", "image,caption\nz.jpg,x", "No caption belongs.*'z.jpg'.*'a.jpg'"),
        ("c.csv", "image,caption".encode("utf-16-le"), "Give its encoding"),
        ("c.xlsx", b"PK\x03\x04", "cannot be read as a spreadsheet"),
        ("c.txt", "Read me\nfirst", "no header, and no line.*'Read me'"),
        ("c.xls", b"", "as .xlsx or CSV"),
        ("c.csv", 'id,caption\n1,"open\n2,more\n3,shut"\na,x', "line 2: a quote opens"),
        ("c.csv", "image,caption,year,\na.jpg,one, two,2020", "has 4 cells under 3"),
        ("c.json", '{"a.jpg": ', "not valid JSON.*line 1"),
        ("c.json", '{"a.jpg": "x", "a.jpg": "y"}', "'a.jpg' twice"),
        ("c.json", '{"images": [], "annotations": [{"image_id": 1}]}', "lacks 'caption'"),
        ("c.json", '{"a.jpg": [[1, 2]]}', "not text"),
        ("c.json", "[1, 2]", "not laid out as"),
    ],
)
def test_unclear_files_are_refused(read, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


def test_captions_among_the_photos(tmp_path):
    for name in "train/a.jpg", "test/a.jpg", "b.png":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert read_captions(None, tmp_path).texts == {}
    (tmp_path / "b.txt").write_text("0 0.5 0.5 0.2 1e-1\n12 .1 .2 .3 .4\n")
    assert read_captions(None, tmp_path).notes == [
        "Text files of boxes' coordinates, left out: 1 (b.txt)."
    ]
    (tmp_path / "train/a.txt").write_text("one\n\ntwo\n")
    assert read_captions(None, tmp_path).texts == {"train/a.jpg": ["one", "two"]}
    (tmp_path / "train/metadata.csv").write_text("file_name,text\na.jpg,x")
    (tmp_path / "test/metadata.jsonl").write_text('{"file_name": "a.jpg", "text": "y", "n": 3}')
    found = read_captions(None, tmp_path)
    assert found.texts == {"train/a.jpg": ["x"], "test/a.jpg": ["y"]}
    assert found.metadata == {"test/a.jpg": {"n": 3}}
    assert read_captions(tmp_path / "train/metadata.csv", tmp_path).texts == {"train/a.jpg": ["x"]}


def test_a_subfolders_table_speaks_of_no_other_subfolder(tmp_path):
    for name in "train/a.jpg", "test/b.jpg", "test/c.jpg", "notes/all.csv":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (table := tmp_path / "train/metadata.csv").write_text("file,text\na.jpg,x\nb.jpg,y\nc.jpg,z")
    for source in None, table:
        found = read_captions(source, tmp_path)
        assert (found.texts, list(found.absent)) == ({"train/a.jpg": ["x"]}, ["b.jpg", "c.jpg"])
    table.write_text("file,text\nb.jpg,y\n../test/c.jpg,z")
    assert read_captions(None, tmp_path).texts == {"test/c.jpg": ["z"]}
    (tmp_path / "test/a.jpg").touch()
    table.write_text("file,text\ntest/a.jpg,y")
    assert read_captions(None, tmp_path).texts == {"test/a.jpg": ["y"]}
    (table := tmp_path / "notes/all.csv").write_text("file,text\nb.jpg,y")
    assert read_captions(table, tmp_path).texts == {"test/b.jpg": ["y"]}


def test_lists_of_names_give_the_split(read, tmp_path):
    (test := tmp_path / "Flickr_8k.testImages.txt").write_text("b b.jpg\r\nz.jpg\r\n")
    name = "Flickr8k.token.txt"
    assert read(LAYOUTS[name], name).metadata == {"b b.jpg": {"split": "test"}}
    assert read(CSV, splits={"val": test}).metadata == {"b b.jpg": {"split": "val"}}
    with pytest.raises(ValueError, match="in two splits"):
        read(CSV, splits={"train": test, "test": test})


def test_real_files(data_folder):
    ucm = read_captions(data_folder / "ucm/captions.csv", data_folder / "ucm/images")
    assert [len(texts) for texts in ucm.texts.values()] == [5] * 2100 and not ucm.notes
    assert sum(values["split"] == "test" for values in ucm.metadata.values()) == 210
    assert ucm.metadata["1.jpg"] == {"label": "agricultural", "split": "train"}
    folder = data_folder / "flickr8k"
    flickr = read_captions(folder / "Flickr8k.token.txt", folder / "images")
    assert [len(texts) for texts in flickr.texts.values()] == [5] * 1000
    assert list(flickr.metadata.values()) == [{"split": "test"}] * 1000
    assert len(flickr.absent["2258277193_586949ec62.jpg.1"]) == 5
