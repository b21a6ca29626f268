"""What an encoder does around its model, and the commands that use it."""

import json
import pickle
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import xmodal as xm
from tests.cli.conftest import xmodal as xmodal
from tests.encoders import tiny
from tests.encoders.tiny import PICTURES, TEXTS, drawn
from xmodal.encoders import Encoder, _patches, _runtime, encode_folder


def test_a_collection_of_siglips_finds_photos_by_words_and_as_they_are_shown(siglip, photos):
    house, exif = drawn("green", "triangle"), Image.Exif()
    exif[0x0112] = 6
    house.rotate(90, expand=True).save(photos / "green.png", exif=exif)
    drawn("red").save(photos / "red.jpg")
    (collection := xm.Collection(photos.parent / "c", siglip)).add(photos)
    assert [hit.id for hit in collection.search("a red circle")] == ["red.jpg", "green.png"]
    hit = collection.search(image=house)[0]
    assert (hit.id, hit.score) == ("green.png", pytest.approx(1, abs=1e-4))


def test_a_new_collection_has_siglip_2_and_kept_features_still_match(tmp_path):
    assert str(xm.Collection(tmp_path / "new").encoder) == "google/siglip2-base-patch16-224"
    assert str(Encoder()) == "google/siglip-base-patch16-224"


def test_texts_with_the_same_tokens_are_encoded_once(joint, monkeypatch):
    seen, run = [], _runtime.TextTower.__call__
    monkeypatch.setattr(_runtime.TextTower, "__call__", lambda s, t: seen.extend(t) or run(s, t))
    vectors = Encoder(joint).encode_texts(["RED Bus", "a long way", "red bus", "RED Bus"])
    assert len(seen) == 2
    assert (vectors == vectors[0]).all(axis=1).tolist() == [True, False, True, True]


def test_long_texts_are_cut_and_counted_and_empty_ones_refused(joint):
    encoder, fits = Encoder(joint), "a " * (tiny.LENGTH - 2)
    with pytest.warns(UserWarning, match="2 of 4 texts were cut to the encoder's 64 tokens"):
        vectors = encoder.encode_texts([fits, fits + "b", "a " * 500, "half a pair \ud83d"])
    assert (vectors[:3] == vectors[0]).all()
    with pytest.raises(ValueError, match="Text 1 is empty"):
        encoder.encode_texts(["a", " "])
    with pytest.raises(TypeError, match="Text 0 is nan"):
        encoder.encode_texts([np.nan])
    with pytest.raises(TypeError, match="must be a list"):
        encoder.encode_texts("a dog")


def test_a_collection_counts_long_and_empty_captions_in_one_note_each(joint, photos, monkeypatch):
    monkeypatch.setattr("xmodal._collection.indexing.CAPTION_BATCH", 2)
    PICTURES[0].save(photos / "a.png")
    captions = ["short", "", *(f"{word} " * 500 for word in ("one", "two", "three"))]
    with pytest.warns(UserWarning) as warned:
        report = xm.Collection(photos.parent / "c", joint).add(photos, {"a.png": captions})
    assert [str(each.message) for each in warned] == report.notes
    assert report.notes == [
        "Empty captions, skipped: 1 (a.png).",
        "3 of 4 texts were cut to the encoder's 64 tokens.",
    ]


def test_an_unreadable_picture_never_shifts_the_others(joint):
    encoder = Encoder(joint, precision="float32", batch_size=2)
    sources = [b"", PICTURES[0], b"junk", b"", *PICTURES[1:]]
    batches = list(encoder._image_batches(sources))
    assert [batch.rows for batch in batches] == [[1], [], [4, 5]]
    assert [list(batch.skipped) for batch in batches] == [[0], [2, 3], []]
    assert [len(batch.vectors) for batch in batches] == [1, 0, 2]
    found = np.vstack([batches[0].vectors, batches[2].vectors])
    assert_allclose(found, encoder.encode_images(PICTURES), atol=1e-5)
    with pytest.raises(ValueError, match="Picture 0 cannot be read as an image: it is empty"):
        encoder.encode_images(sources)


def test_decoding_runs_on_threads_and_one_batch_ahead(joint, monkeypatch):
    threads, decode = [], _patches.open_picture
    monkeypatch.setattr(
        _patches, "open_picture", lambda *a: threads.append(threading.get_ident()) or decode(*a)
    )
    batches = Encoder(joint, batch_size=2, n_threads=2)._image_batches(PICTURES * 20)
    next(batches)
    batches.close()
    assert 2 <= len(threads) <= 4 and threading.get_ident() not in threads


def test_tiny_and_thin_pictures(joint, tmp_path, monkeypatch):
    sizes = [(1, 1), (3, 3), (40, 3), (1, 60_000), (64, 64)]
    pictures = [Image.new("RGB", size, (200, 30, 90)) for size in sizes]
    resized, resize = [], Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", lambda s, size, **k: resized.append(size) or resize(s, size, **k)
    )
    for encoder in Encoder(joint), Encoder(tiny.vision(tmp_path), joint):
        vectors = encoder.encode_images(pictures)
        assert (vectors @ vectors[-1]).min() > 0.999
    assert max(map(max, resized)) < 2000


def test_several_threads_share_an_encoder(joint):
    encoder = Encoder(joint, precision="float32", n_threads=1)
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda text: encoder.encode_texts([text])[0], TEXTS * 4))
    assert_allclose(rows, encoder.encode_texts(TEXTS * 4), atol=1e-5)


def test_a_pickle_holds_no_weights_and_is_pinned_to_them(joint, tmp_path):
    encoder = Encoder(folder := shutil.copytree(joint, tmp_path / "model"), batch_size=2)
    assert pickle.loads(pickle.dumps(Encoder("some/model"))).shared_space
    expected = encoder.encode_texts(TEXTS)
    data = pickle.dumps(encoder)
    assert len(data) < 1000
    assert np.array_equal(pickle.loads(data).encode_texts(TEXTS), expected)
    del encoder  # which maps the weights, so that Windows would not let them be replaced
    tiny.joint(folder, seed=1)
    with pytest.raises(ValueError, match="has the revision"):
        pickle.loads(data).encode_texts(TEXTS)


def test_progress_is_shown_only_when_asked(joint, capfd):
    Encoder(joint).encode_images(PICTURES)
    assert capfd.readouterr() == ("", "")
    Encoder(joint, verbose=True).encode_images(PICTURES)
    assert "Encoding photos" in capfd.readouterr().err


def test_a_folder_with_junk_in_it(joint, photos):
    PICTURES[0].save(photos / "red.jpg")
    PICTURES[1].save(photos / "blue.JPG")
    for name in "b.jpg", "._red.jpg", "Thumbs.db":
        (photos / name).touch()
    encoder = Encoder(joint, precision="float32")
    captions = {"b.jpg": "lost", "red.jpg": ["red", "round"], "blue.JPG": "blue"}
    with pytest.warns(UserWarning, match=r"Skipped 1 \(b.jpg\): it is empty"):
        features = encode_folder(photos, captions, encoder)
    assert features["name"].tolist() == ["blue.JPG", "red.jpg"]
    assert features["owner"].tolist() == [0, 1, 1]
    assert_allclose(features["text"], encoder.encode_texts(["blue", "red", "round"]), atol=1e-5)
    assert_allclose(features["image"][1:], encoder.encode_images([photos / "red.jpg"]), atol=1e-5)
    assert json.loads(features["encoder"].item()) == encoder.identity


def test_from_raw_files_to_a_fitted_model(xmodal, photos, tmp_path):
    lines, colours = ["image,caption,label,split"], ["red", "green", "blue"]
    for n in range(45):
        colour, part = colours[n % 3], "train" if n < 36 else "test"
        drawn(colour, size=(60 + n, 64)).save(photos / f"{n}.png")
        captions = [f"{colour} {n}", f"{colour} round {n}"][: 1 + n % 2]
        lines += [f"{n}.png,{caption},{colour},{part}" for caption in captions]
    drawn("black").save(photos / "uncaptioned.png")
    (tmp_path / "captions.csv").write_text("\n".join(lines))
    tiny.vision(tmp_path / "v"), tiny.sentence(tmp_path / "t")
    tiny.sentence(tmp_path / "t2", seed=1)

    said = xmodal("encode photos --captions captions.csv --encoder v --text-encoder t -o f.npz")
    assert "46 photos and 67 captions" in said.stdout and "uncaptioned.png" in said.stderr
    data = xm.datasets.load("f.npz")
    assert (len(data.train), len(data.test)) == (54, 13)
    assert [colours[int(name[:-4]) % 3] for name in data.test.ids] == data.test.labels.tolist()
    for model in "mdll", "mpdl -p n_components=8":
        said = xmodal(f"fit f.npz --model {model} -o model.xmodal").stderr
        assert "Warning" not in said and "left out: 1 of" in said  # the photo with no caption
        report = xm.evaluate(xm.load("model.xmodal"), data.test.views, data.test.labels)
        assert report["image", "text"].map > 0.8
    assert "mR" in xmodal("evaluate model.xmodal f.npz").stdout
    assert "CCA" in xmodal("compare f.npz --models cca --repeats 1 --candidates 1").stdout

    said = xmodal("index photos --captions captions.csv --encoder v --text-encoder t -o c")
    assert "run 'xmodal learn c'" in said.stderr and "run learn" in xmodal.error(
        "find c red --mode visual"
    )
    assert xmodal.json("learn c --threads 1")["kept"]
    hits = xmodal.json("find c 'blue 5' -k 5 --mode visual")["hits"]
    assert [hit["metadata"].get("label") for hit in hits] == ["blue"] * 5
    assert "cannot be mixed" in xmodal.error("index photos --encoder v --text-encoder t2 -o c")


def test_the_commands_errors_are_one_line(xmodal, joint, photos):
    encode = f"encode photos --encoder {joint} -o f.npz"
    assert "holds no pictures" in xmodal.error(encode)
    (photos / "a.jpg").touch()
    assert "No picture in photos can be read" in xmodal.error(encode)
    assert "written as .npz" in xmodal.error(f"{encode} -o f.csv")
    assert "PART=FILE" in xmodal.error(f"{encode} --split-list test.txt")
    (photos / "c.csv").write_bytes("image,one,two\na.jpg,café,b".encode("cp1252"))
    assert "--encoding cp1252" in xmodal.error(encode := f"{encode} --captions photos/c.csv")
    assert "--caption-column none" in xmodal.error(encode := f"{encode} --encoding cp1252")


@pytest.mark.parametrize("lacking", [["onnxruntime"], ["PIL", "onnx", "tokenizers"]])
def test_a_missing_extra_is_named_before_any_work(xmodal, photos, lacking, monkeypatch):
    PICTURES[0].save(photos / "a.png")
    for name in lacking:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr("xmodal.encoders._encoder.locate", lambda *_: pytest.fail("It may fetch"))
    for command in "encode", "index":
        assert 'pip install ".[encoders]"' in xmodal.error(f"{command} photos -o out")
    assert not Path("out").exists()
