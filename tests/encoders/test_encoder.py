"""Encoders against transformers' own calls: the real SigLIP, and tiny ones with random weights."""

import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import xmodal as xm
from tests.cli.conftest import xmodal as xmodal
from tests.encoders import tiny
from tests.encoders.tiny import drawn
from xmodal.encoders import Encoder, encode_folder
from xmodal.encoders._encoder import DEFAULT

TEXTS = ["a dog", "two boats in a harbour at night", "a red bus"]
PICTURES = [drawn("red"), drawn("blue", "square"), drawn("green", "triangle", (50, 90))]


# Every worker collects this file, but only the one that runs it should spend seconds on torch.
@pytest.fixture(scope="module", autouse=True)
def networks():
    with (module := import_module("xmodal.encoders._networks")).threads(1):
        yield module


@pytest.fixture
def tf():
    return import_module("transformers")


@pytest.fixture(scope="module")
def joint(tmp_path_factory):
    return tiny.joint(tmp_path_factory.mktemp("joint"))


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    return folder


def unit(tensor):
    return (tensor / tensor.norm(dim=1, keepdim=True)).detach().numpy()


def theirs(tf, folder):
    return tf.AutoModel.from_pretrained(folder), tf.AutoImageProcessor.from_pretrained(folder)


def test_siglip_agrees_with_transformers_and_finds_drawn_shapes(tf, siglip, photos):
    large = drawn("green", "triangle", (2400, 1800))
    grain = np.random.default_rng(0).integers(0, 30, (1800, 2400, 1), np.uint8)
    large = Image.fromarray(np.maximum(large, grain) - grain)
    paths = [photos / name for name in ("a.png", "b.jpg")]
    drawn("red", size=(300, 200)).save(paths[0])
    large.save(paths[1])
    texts = ["A RED Circle.", "a green triangle " + "on a plain and empty background, " * 6]

    inputs = tf.AutoProcessor.from_pretrained(DEFAULT)(
        text=texts, images=[*map(Image.open, paths)], padding="max_length", return_tensors="pt"
    )
    expected = siglip._tower("image").network.model.requires_grad_(False)(**inputs)
    images, words = siglip.encode_images(paths), siglip.encode_texts(texts)
    assert np.sum(images * expected.image_embeds.numpy(), axis=1).min() > 0.999
    assert_allclose(words, expected.text_embeds, atol=1e-5)
    assert_allclose(siglip.encode_texts(["a red circle"])[0], words[0], atol=1e-5)
    assert (words @ images.T).argmax(axis=1).tolist() == [0, 1]
    assert siglip.identity["text"]["name"] == DEFAULT
    assert len(siglip.identity["text"]["revision"]) == 40


def test_a_collection_of_siglips_finds_photos_by_words_and_as_they_are_shown(siglip, photos):
    house, exif = drawn("green", "triangle"), Image.Exif()
    exif[0x0112] = 6
    house.rotate(90, expand=True).save(photos / "green.png", exif=exif)
    drawn("red").save(photos / "red.jpg")
    (collection := xm.Collection(photos.parent / "c", siglip)).add(photos)
    assert [hit.id for hit in collection.search("a red circle")] == ["red.jpg", "green.png"]
    hit = collection.search(image=house)[0]
    assert (hit.id, hit.score) == ("green.png", pytest.approx(1, abs=1e-4))


@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_a_joint_model_gives_what_transformers_gives_for_each_item_alone(tf, family, tmp_path):
    folder = tiny.joint(tmp_path, family=family)
    (model, processor), tokenizer = theirs(tf, folder), tf.AutoTokenizer.from_pretrained(folder)
    encoder = Encoder(folder, precision="float32", batch_size=2)
    padding = {"padding": "max_length", "max_length": tiny.LENGTH} if family == "Siglip" else {}
    images, texts = encoder.encode_images(PICTURES), encoder.encode_texts(TEXTS)
    for row, (picture, text) in enumerate(zip(PICTURES, TEXTS, strict=True)):
        ids = tokenizer(text, return_tensors="pt", **padding).input_ids
        expected = model(input_ids=ids, **processor(picture, return_tensors="pt"))
        assert_allclose(images[row], unit(expected.image_embeds)[0], atol=1e-5)
        assert_allclose(texts[row], unit(expected.text_embeds)[0], atol=1e-5)
    assert encoder.shared_space and images.dtype == texts.dtype == np.float32


@pytest.mark.parametrize(
    ("network", "pooling"),
    [("Dinov2Model", "mean_tokens"), ("ViTForImageClassification", "cls_token")],
)
def test_a_pair_pools_as_each_model_asks(tf, network, pooling, tmp_path):
    folders = tiny.vision(tmp_path / "v", 0, network), tiny.sentence(tmp_path / "t", 0, pooling)
    encoder = Encoder(*folders, precision="float32")
    model, processor = theirs(tf, folders[0])
    states = model(**processor(PICTURES, return_tensors="pt")).last_hidden_state
    assert_allclose(encoder.encode_images(PICTURES), unit(states[:, 0]), atol=1e-5)

    model = tf.AutoModel.from_pretrained(folders[1])
    tokenizer = tf.AutoTokenizer.from_pretrained(folders[1])
    for text, vector in zip(TEXTS, encoder.encode_texts(TEXTS), strict=True):
        states = model(**tokenizer(text, return_tensors="pt")).last_hidden_state
        pooled = states[:, 0] if pooling == "cls_token" else states.mean(1)
        assert_allclose(vector, unit(pooled)[0], atol=1e-5)
    assert not encoder.shared_space
    assert not Encoder._from_identity(encoder.identity).shared_space


def test_texts_with_the_same_tokens_are_encoded_once(joint, networks, monkeypatch):
    seen, run = [], networks.TextTower.__call__
    monkeypatch.setattr(networks.TextTower, "__call__", lambda s, t: seen.extend(t) or run(s, t))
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


def test_decoding_runs_on_threads_and_one_batch_ahead(joint, networks, monkeypatch):
    threads, decode = [], networks.open_picture
    monkeypatch.setattr(
        networks, "open_picture", lambda *a: threads.append(threading.get_ident()) or decode(*a)
    )
    batches = Encoder(joint, batch_size=2)._image_batches(PICTURES * 20)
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


@pytest.mark.parametrize("flag", ["avx512_bf16", "avx2"])
def test_bfloat16_is_used_where_the_cpu_has_it(joint, flag, monkeypatch):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {flag: True})
    auto, half, full = (
        np.vstack([encoder.encode_images(PICTURES), encoder.encode_texts(TEXTS)])
        for encoder in (Encoder(joint, precision=p) for p in ("auto", "bfloat16", "float32"))
    )
    assert np.array_equal(auto, half if flag == "avx512_bf16" else full)
    assert np.sum(half * full, axis=1).min() > 0.999 and not np.array_equal(half, full)


def test_progress_is_shown_only_when_asked(joint, capfd):
    Encoder(joint).encode_images(PICTURES)
    assert capfd.readouterr() == ("", "")
    Encoder(joint, verbose=True).encode_images(PICTURES)
    assert "Encoding photos" in capfd.readouterr().err


def test_a_moved_folder_is_the_same_encoder_and_other_weights_are_not(joint, tmp_path):
    identity = json.loads(json.dumps(Encoder(joint).identity))
    moved = Encoder(shutil.copytree(joint, tmp_path / "moved"))
    moved._check(identity)
    assert Encoder._from_identity(identity).shared_space

    other = Encoder(tiny.joint(tmp_path / "moved", seed=1))
    with pytest.raises(ValueError, match=r"made by .*joint.* at sha256.* of .*moved at sha256"):
        other._check(identity)
    with pytest.raises(ValueError, match=r"has the revision sha256:\w+, not sha256"):
        Encoder._from_identity(moved.identity).encode_texts(TEXTS)


def test_offline(joint, tmp_path, monkeypatch):
    repository, old, new = tmp_path / "models--some--model", "a" * 40, "b" * 40
    for revision in old, new:
        shutil.copytree(joint, repository / "snapshots" / revision)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(new)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ValueError, match=r"not on this computer.*hf download some/other") as error:
        Encoder("some/other").encode_texts(TEXTS)
    assert "\n" not in str(error.value)

    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *a, **k: asked.append(a))
    cached = Encoder("some/model")
    assert np.array_equal(cached.encode_texts(TEXTS), Encoder(joint).encode_texts(TEXTS))
    with pytest.raises(ValueError, match=f"some/model at {old}.*some/model at {new}"):
        cached._check(Encoder("some/model", revision=old).identity)
    assert not asked


def test_a_download_that_was_cut_short_is_finished(joint, tmp_path, monkeypatch):
    snapshot = shutil.copytree(joint, tmp_path / "models--some--model/snapshots" / ("a" * 40))
    (snapshot / "model.safetensors").unlink()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download",
        lambda *a, **k: shutil.copytree(joint, snapshot, dirs_exist_ok=True),
    )
    assert Encoder("some/model", revision="a" * 40).encode_texts(TEXTS).shape == (3, 32)


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def with_its_own_code(folder):
    (folder / "own.py").write_text("raise SystemExit")
    edit_config(folder, model_type="own", auto_map={"AutoConfig": "own.C", "AutoModel": "own.M"})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "no safetensors"),
        (lambda f: (f / "model.safetensors").write_bytes(b"short"), "cannot be loaded"),
        (lambda f: (f / "tokenizer.json").unlink(), "Pair it with a text encoder"),
        (lambda f: edit_config(f, vision_config=tiny.VISION | {"num_hidden_layers": 2}), "lacks w"),
        (with_its_own_code, "code of its own, which is never run"),
        (tiny.sentence, "does not put photos and text in one space"),
        (shutil.rmtree, "is not a folder"),
    ],
)
def test_unusable_models_are_refused(joint, tmp_path, spoil, message):
    spoil(folder := shutil.copytree(joint, tmp_path / "model"))
    with pytest.raises(ValueError, match=message):
        Encoder(folder).encode_images(PICTURES)


def test_unusable_settings_are_refused(joint, tmp_path):
    with pytest.raises(ValueError, match="device 'gpu' cannot be used"):
        Encoder(joint, device="gpu").encode_texts(TEXTS)
    with pytest.raises(ValueError, match="pools by max_tokens"):
        Encoder(joint, tiny.sentence(tmp_path, pooling="max_tokens")).encode_texts(TEXTS)


def test_torch_is_imported_only_to_encode(joint):
    code = (
        f"import sys, xmodal.encoders as e; e.Encoder({str(joint)!r}).identity; "
        "print({'torch', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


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
        assert said.count("Warning") == 1 and "left out" in said  # the photo with no caption
        report = xm.evaluate(xm.load("model.xmodal"), data.test.views, data.test.labels)
        assert report["image", "text"].map > 0.8
    assert "mR" in xmodal("evaluate model.xmodal f.npz").stdout
    assert "CCA" in xmodal("compare f.npz --models cca --repeats 1 --candidates 1").stdout

    said = xmodal("index photos --captions captions.csv --encoder v --text-encoder t -o c")
    assert "run 'xmodal learn c'" in said.stderr and "run learn" in xmodal.error("find c red")
    assert xmodal.json("learn c --threads 1")["kept"]
    hits = xmodal.json("find c 'blue 5' -k 5")["hits"]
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


@pytest.mark.parametrize("lacking", [["torch"], ["PIL", "torch", "transformers"]])
def test_a_missing_extra_is_named_before_any_work(xmodal, photos, lacking, monkeypatch):
    PICTURES[0].save(photos / "a.png")
    for name in lacking:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr("xmodal.encoders._encoder.locate", lambda *_: pytest.fail("It may fetch"))
    for command in "encode", "index":
        assert 'pip install ".[encoders]"' in xmodal.error(f"{command} photos -o out")
    assert not Path("out").exists()
