"""Miniatures of NUS-WIDE, VOC 2007, Wikipedia and CUFS, in the layouts of their distributions."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse

from tests.datasets.miniatures import (
    CLASSES,
    IMAGE,
    MULTI,
    TEST,
    TEXT,
    TRAIN,
    assert_part,
    refusal,
    save_matlab,
    split_variables,
)
from xmodal.datasets import load
from xmodal.datasets._known import nuswide_text
from xmodal.datasets._load import require_pairs

CONCEPTS = ["sunset", "lake", "sun"]
WORDS = np.abs(20 * IMAGE).astype(int)
SHUFFLED = np.arange(20) * 7 % 20  # the files of all the rows are not train followed by test


def lines(rows, separator="", end="\n"):
    return "".join("".join(f"{cell}{separator}" for cell in row) + end for row in rows)


def write_nuswide(folder, form):
    files = {"ConceptsList/Concepts81.txt": lines([[name] for name in CONCEPTS], end="\r\n")}
    for part, rows in (("", SHUFFLED), ("Train", TRAIN), ("Test", TEST)):
        before, after = (f"{part}_", f"_{part}") if part else ("", "")
        for column, concept in enumerate(CONCEPTS):
            values = MULTI[rows, column].astype(int)
            if (concept, part) == ("lake", "Train"):
                values[values.argmin()] = -1130179
            place = "TrainTestLabels" if part else "AllLabels"
            files[f"Groundtruth/{place}/Labels_{concept}{after}.txt"] = lines(values[:, None])
        files[f"Low_Level_Features/BoW{after}_int.dat"] = lines(WORDS[rows], " ")
        files[f"Low_Level_Features/{before}Normalized_CH.dat"] = lines(IMAGE[rows], " ", "\r\n")
        tags = f"{before}Tags1k.dat" if part else "AllTags1k.txt"
        files[f"NUS_WID_Tags/{tags}"] = lines(TEXT[rows].astype(int), "\t")
        files[f"NUS_WID_Tags/{before or 'All'}Tags81.txt"] = lines(1 - MULTI[rows], " ")
        names = [[f"actor\\{row}.jpg"] for row in np.arange(20)[rows]]
        files[f"ImageList/{part}Imagelist.txt"] = lines(names)
    for name, content in files.items():
        path = folder / (Path(name).name if form == "flat" else name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode())
    for inner in list(folder.iterdir()) if form == "zipped" else ():
        shutil.make_archive(inner, "zip", inner)
        shutil.rmtree(inner)
    return folder


def assert_nuswide(part, rows):
    assert_array_equal(part.views["image"], WORDS[rows])
    assert sparse.issparse(part.views["text"])
    assert_array_equal(part.views["text"].toarray(), TEXT[rows])
    assert_array_equal(part.labels, MULTI[rows])
    assert part.ids.tolist() == [f"actor/{row}.jpg" for row in np.arange(20)[rows]]


@pytest.mark.parametrize("form", ["folders", "flat", "zipped"])
def test_nuswide(tmp_path, form, monkeypatch):
    monkeypatch.setattr(nuswide_text, "_BLOCK_LINES", 8)
    data = load(write_nuswide(tmp_path, form))
    assert_nuswide(data.train, TRAIN)
    assert_nuswide(data.test, TEST)
    assert list(data.label_names.values()) == CONCEPTS
    assert "Labels_lake_Train.txt is not 0 or 1" in str(data)
    assert_nuswide(load(tmp_path, split=False).train, SHUFFLED)
    other = load(tmp_path, views=["CH+BoW", "Tags1k"]).test.views
    assert_allclose(other.arrays[0], np.c_[IMAGE, WORDS][TEST], rtol=1e-6)


def test_nuswide_top_concepts_at_random(tmp_path):
    data = load(write_nuswide(tmp_path, "flat"), top_labels=1, split=3)
    top = MULTI.sum(axis=0).argmax()
    assert data.label_names == {0: CONCEPTS[top]}
    assert (len(data.train), len(data.test)) == (MULTI[:, top].sum() - 3, 3)


def test_nuswide_is_parsed_once(tmp_path, cache, monkeypatch):
    load(write_nuswide(tmp_path, "flat"))
    with monkeypatch.context() as patch:
        patch.delattr(nuswide_text, "_numbers")
        assert_nuswide(load(tmp_path).test, TEST)
    for file in cache.iterdir():
        file.write_bytes(b"damaged")
    assert_nuswide(load(tmp_path).test, TEST)
    (tmp_path / "BoW_Test_int.dat").write_text(lines(WORDS[TEST] + 1000, " "))
    assert load(tmp_path).test.views["image"].min() >= 1000


def test_nuswide_with_nowhere_to_cache(tmp_path, monkeypatch):
    write_nuswide(tmp_path, "zipped")
    monkeypatch.setenv("XMODAL_CACHE", str(tmp_path / "Groundtruth.zip" / "not a folder"))
    assert_nuswide(load(tmp_path / "Groundtruth.zip").test, TEST)


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("Labels_sun_Test.txt", "0\n1\n", "it has 2 lines"),
        ("Labels_sun_Test.txt", "2\n" * 6, "must be 0 or 1"),
        ("Labels_sun_Test.txt", "", "empty"),
        ("BoW_Test_int.dat", "1 2 3 4 5\n1 2 x 4 5\n", "row 2 has 'x'"),
        ("BoW_Test_int.dat", "1 2 3 4 5\n1 2 3 4\n", "row 2 has 4 values"),
        ("Test_Tags1k.dat", "0\t1\t0\t0\t0\t0\t0\t\n", "do not fit"),
    ],
)
def test_nuswide_damaged(tmp_path, name, content, words):
    (write_nuswide(tmp_path, "flat") / name).write_text(content)
    message = refusal(tmp_path)
    assert name in message and words in message


def test_nuswide_without_features(tmp_path):
    write_nuswide(tmp_path, "zipped")
    for name in ("Low_Level_Features", "NUS_WID_Tags"):
        (tmp_path / f"{name}.zip").unlink()
    data = load(tmp_path)
    assert data.train.views is None and data.test is None
    assert_array_equal(data.train.labels, MULTI[SHUFFLED])
    with pytest.raises(ValueError, match=r"BoW_int\.dat.*Singapore"):
        require_pairs(data)
    assert "Singapore" in refusal(tmp_path, views=["CH", "text"])


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_voc(tmp_path, version):
    def save(name, rows, tags=([3, 1, 3, 4], [], [2])):
        items = tuple(
            {
                "filename": f"{row:06}.jpg",
                "gist": IMAGE[row],
                "color": TEXT[row],
                "bow": WORDS[row],
                "taglist": np.array(tags[row % 3], float),
                "objectcount": 2.0 * MULTI[row],
            }
            for row in range(20)[rows]
        )
        save_matlab(tmp_path / name, {"D1": items[:4], "D2": items[4:]}, version)

    save("train.mat", TRAIN)
    assert "Grauman" in refusal(tmp_path)
    save("test.mat", TEST)
    assert load(tmp_path).train.views["text"].shape == (14, 399)
    save_matlab(tmp_path / "voc.mat", {"voc": ["cat", "dog", "sky", "sea"]}, version)
    data = load(tmp_path)
    ranks = [[1 / np.log2(3), 0, 1, 1 / np.log2(5)], [0, 0, 0, 0], [0, 1, 0, 0]]
    assert_allclose(data.train.views["text"][:3], ranks)
    assert_array_equal(data.test.views["image"], IMAGE[TEST])
    assert_array_equal(data.test.labels, MULTI[TEST])
    assert data.test.ids[0] == "000014.jpg"
    assert_array_equal(load(tmp_path, views=["bow", "text"]).test.views["bow"], WORDS[TEST])
    save("test.mat", TEST, tags=([0], [1], [2]))
    assert "from 1 to 4" in refusal(tmp_path)


def test_wikipedia(tmp_path):
    for part, rows in (("train", TRAIN), ("test", TEST)):
        content = "".join(f"t{n}\ti{n}\t{CLASSES[n]}\r\n" for n in range(20)[rows])
        (tmp_path / f"{part}set_txt_img_cat.list").write_text(content)
    assert "lacks raw_features.mat" in refusal(tmp_path)
    save_matlab(tmp_path / "raw_features.mat", split_variables(I=IMAGE, T=TEXT), "7")
    (tmp_path / "categories.list").write_text("art\nmusic\nsport\n")
    (tmp_path / "images/art").mkdir(parents=True)
    (tmp_path / "images/art/i0.jpg").touch()
    data = load(tmp_path)
    assert_part(data.test, TEST)
    assert data.label_names == {1: "art", 2: "music", 3: "sport"}
    assert Path(data.train.images["image"][1]) == tmp_path / "images/music/i1.jpg"


def write_images(folder, names, first_shade, size=(4, 5)):
    folder.mkdir(parents=True, exist_ok=True)
    for shade, name in enumerate(names, first_shade):
        Image.new("L", size, shade).convert("RGB" if shade % 2 else "L").save(
            folder / f"{name}.png"
        )


def test_cufs(tmp_path):
    write_images(tmp_path / "photos", ["f-005-01", "f-039-01", "f1-001-01", "m-008-01"], 10)
    sketches = ["F2-005-01-sz1", "f-039-01-sz1", "f1-001-01-sz1", "M2-008-01-sz1"]
    write_images(tmp_path / "sketches", sketches, 20)
    (tmp_path / "photos/Thumbs.db").touch()
    train = load(tmp_path).train
    assert train.views.names == ("photo", "sketch")
    assert_array_equal(train.views["photo"], np.repeat([[10], [11], [12], [13]], 20, axis=1))
    assert_array_equal(train.views["sketch"], train.views["photo"] + 10)
    assert [Path(path).stem for path in train.images["sketch"]] == sketches
    assert load(tmp_path, split="official").train.ids.tolist() == ["f-005-01", "m-008-01"]

    write_images(tmp_path / "photos", ["m-009-01"], 0, size=(5, 4))
    assert "5 × 4" in refusal(tmp_path)
    write_images(tmp_path / "photos", ["m-009-01"], 0)
    assert "photos/m-009-01.png" in refusal(tmp_path)
    (tmp_path / "sketches/M2-009-01-sz1.jpg").write_bytes(b"no picture")
    assert "M2-009-01-sz1.jpg cannot be read" in refusal(tmp_path)


def test_images_in_parts_with_labels_by_name(tmp_path):
    for part, numbers in (("train", [1, 2, 10]), ("test", [3, 4])):
        write_images(tmp_path / part / "day", [f"{n}" for n in numbers], 9 * numbers[0])
        write_images(tmp_path / part / "night", [f"dark_{n}" for n in numbers], 9 * numbers[0] + 50)
        rows = "".join(f"{n:03}.png,c{n}\n" for n in numbers[::-1])
        (tmp_path / part / "labels.csv").write_text(f"id,label\n{rows}")
    data = load(tmp_path)
    assert_array_equal(data.train.views["night"], data.train.views["day"] + 50)
    assert data.train.labels.tolist() == [f"c{name}" for name in data.train.ids]
    assert len(data.test) == 2
