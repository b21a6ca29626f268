"""ONNX Runtime against transformers: the two default models, and tiny random ones."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from tests.encoders import tiny
from tests.encoders.tiny import PICTURES, TEXTS, drawn, unit
from xmodal.encoders import Encoder, _graphs, _runtime
from xmodal.encoders._encoder import COLLECTION_DEFAULT, DEFAULT
from xmodal.encoders._protocol import text_vectors

HARD_TEXTS = [
    "A RED Circle.",
    "cats/dogs <b>5 > 3</b>,  “quoted” — it’s…\n1,234.50 $",
    "ΟΔΟΣ İstanbul ﬁne ＡＢＣ！ 红色的圆 مرحبا 🎉",
    "a green triangle " + "on a plain and empty background, " * 12,
]


def cosines(first, second):
    return np.sum(first * second, axis=1)


@pytest.mark.parametrize("name", [DEFAULT, COLLECTION_DEFAULT])
def test_the_real_models_agree_with_transformers(tf, name, photos, monkeypatch):
    monkeypatch.undo()  # their graphs are large, and are shared through the usual cache
    siglip = Encoder(name, precision="float32", n_threads=1)
    large = drawn("green", "triangle", (2400, 1800))
    grain = np.random.default_rng(0).integers(0, 30, (1800, 2400, 1), np.uint8)
    paths = [photos / name for name in ("a.png", "b.jpg")]
    drawn("red", size=(300, 200)).save(paths[0])
    Image.fromarray(np.maximum(large, grain) - grain).save(paths[1])

    inputs = tf.AutoProcessor.from_pretrained(name)(
        text=[text.lower() for text in HARD_TEXTS],
        images=[*map(Image.open, paths)],
        return_tensors="pt",
        **{"padding": "max_length", "max_length": 64, "truncation": True},
    )
    expected = tf.AutoModel.from_pretrained(name).requires_grad_(False)(**inputs)
    with pytest.warns(UserWarning, match="1 of 4 texts was cut"):
        images, words = siglip.encode_images(paths), siglip.encode_texts(HARD_TEXTS)
    assert isinstance(siglip._image_tower(), _runtime.ImageTower)
    assert isinstance(siglip._text_tower(), _runtime.TextTower)
    assert_allclose(images, expected.image_embeds, atol=1e-5)
    assert_allclose(words, expected.text_embeds, atol=1e-5)
    assert (words[[0, 3]] @ images.T).argmax(axis=1).tolist() == [0, 1]
    assert siglip.name.startswith(f"{name}@") and len(siglip.name) == len(name) + 41

    rounded = Encoder(name, precision="int8", n_threads=1)
    assert 0.997 < cosines(rounded.encode_images(paths[1:]), images[1:])[0] < 0.99999
    assert _runtime.was_measured(siglip._image_tower().tower) and rounded.name == siglip.name
    assert _runtime.was_measured(siglip._text_tower().tower)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("Siglip", {}),
        ("Siglip", {"dtype": "bfloat16", "max_shard_size": "40KB"}),
        ("Siglip2", {}),
        ("CLIP", {}),
        ("CLIP", {"hidden_act": "gelu", "dtype": "float16"}),
    ],
)
def test_each_family_gives_what_transformers_gives(tf, family, changes, tmp_path):
    folder = tiny.joint(tmp_path / "model", family=family, **changes)
    model = tf.AutoModel.from_pretrained(folder, dtype="float32")
    processor = tf.AutoImageProcessor.from_pretrained(folder)
    tokenizer = tf.BertTokenizer.from_pretrained(folder)
    padding = {} if family == "CLIP" else {"padding": "max_length", "max_length": tiny.LENGTH}
    pictures, texts = [*PICTURES, drawn("black", size=(41, 131))], [*TEXTS, "a cat"]

    encoder = Encoder(folder, batch_size=3)
    images, words = encoder.encode_images(pictures), encoder.encode_texts(texts)
    for row, (picture, text) in enumerate(zip(pictures, texts, strict=True)):
        ids = tokenizer(text, return_tensors="pt", **padding).input_ids
        expected = model(input_ids=ids, **processor(picture, return_tensors="pt"))
        assert_allclose(images[row], unit(expected.image_embeds)[0], atol=2e-5)
        assert_allclose(words[row], unit(expected.text_embeds)[0], atol=2e-5)
    assert not encoder._networks and images.dtype == words.dtype == np.float32

    rounded = Encoder(folder, precision="int8")
    assert 1e-4 < np.abs(rounded.encode_images(pictures) - images).max() < 0.03
    assert np.array_equal(rounded.encode_texts(texts), Encoder(folder).encode_texts(texts))
    assert 1e-4 < np.abs(text_vectors(rounded, texts, lambda: None)[0] - words).max() < 0.03


def test_early_clip_files_pool_at_the_highest_token(tf, tmp_path):
    folder = tiny.joint(tmp_path / "model", family="CLIP")
    config = json.loads((folder / "config.json").read_text())
    tiny.edit_config(folder, text_config=config["text_config"] | {"eos_token_id": 2})
    ids = tf.AutoTokenizer.from_pretrained(folder)("a zoo is", return_tensors="pt").input_ids
    expected = tf.AutoModel.from_pretrained(folder).get_text_features(ids).pooler_output
    assert_allclose(Encoder(folder).encode_texts(["a zoo is"]), unit(expected), atol=2e-5)


def test_the_defaults_of_a_sparse_config_are_transformers(tf):
    from xmodal.encoders._architecture import _DEFAULTS

    for (family, kind), ours in _DEFAULTS.items():
        whole = tf.AutoConfig.for_model(family)
        theirs = whole.vision_config if kind == "image" else whole.text_config
        assert ours == {key: getattr(theirs, key) for key in ours}
        assert theirs.num_hidden_layers == 12


def test_an_integer_product_is_not_ruined_by_one_large_channel(tmp_path):
    random = np.random.default_rng(0)
    x, matrix = random.normal(size=(2, 9, 64)), random.normal(size=(20, 64))
    x[..., 5], matrix[:, 5] = 40, 0  # it fills the range, and adds nothing to the product
    x[0, 3], x[1] = 0, x[1] * 1e6
    x, matrix = x.astype(np.float32), matrix.astype(np.float32)

    with open(tmp_path / "weights", "wb") as file:
        graph = _graphs._Graph(None, file, "weights")
        product = graph._integer_product("x", matrix, _runtime.integer_levels())
        (tmp_path / "graph").write_bytes(graph.finished({"x": 3}, product))
    found = _runtime._session(tmp_path / "graph", 1, True).run(None, {"x": x})[0]
    errors, sizes = (np.linalg.norm(each, axis=2) for each in (found - x @ matrix.T, x @ matrix.T))
    assert (errors <= 0.08 * sizes).all()  # without mixing, 0.12 on average


def test_the_largest_integers_do_not_overflow():
    levels = _runtime.integer_levels()
    left, right = np.full((200, 768), 2 * levels, np.uint8), np.full((768, 48), -levels, np.int8)
    session = _runtime._session(_graphs.integer_product(right), 1, True)
    assert_allclose(session.run(None, {"left": left})[0], -768 * 2 * levels**2, rtol=1e-6)


@pytest.mark.parametrize(
    ("found", "measured", "in_int8"),
    [("X86_V3", True, True), ("ASIMDDP", True, True), ("AVX", True, False), ("AVX2", False, False)],
)
def test_int8_is_the_default_only_where_it_pays(joint, monkeypatch, found, measured, in_int8):
    monkeypatch.setattr(np, "show_config", lambda _: {"SIMD Extensions": {"found": [found]}})
    if measured:
        monkeypatch.setattr(_runtime, "was_measured", lambda _: True)
    expected = Encoder(joint, precision="int8" if in_int8 else "float32").encode_images(PICTURES)
    assert np.array_equal(Encoder(joint).encode_images(PICTURES), expected)


def test_a_photo_depends_on_neither_its_batch_nor_the_threads(joint):
    together = Encoder(joint, precision="int8", n_threads=3, batch_size=2).encode_images(
        PICTURES * 3
    )
    alone = Encoder(joint, precision="int8", n_threads=1).encode_images(PICTURES[2:])
    assert (together[2::3] == alone).all()


def test_a_query_imports_little_and_builds_no_image_tower(joint, cache):
    Encoder(joint).encode_texts(TEXTS)
    code = (
        f"import os, sys, xmodal.encoders as e; e.Encoder({str(joint)!r}).encode_texts(['a']); "
        "print({'torch', 'transformers', 'onnx', 'PIL', 'sklearn'} & set(sys.modules), "
        "os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set() 1\n"
    assert not list(cache.glob("graphs/*image*"))


def test_only_other_models_and_devices_need_torch(joint, tmp_path, monkeypatch):
    other = tiny.vision(tmp_path / "other")
    odd = shutil.copytree(joint, tmp_path / "odd")
    (odd / "preprocessor_config.json").write_text('{"image_processor_type": "BitImageProcessor"}')
    for name in "torch", "transformers":
        monkeypatch.setitem(sys.modules, name, None)
    assert Encoder(joint).encode_images(PICTURES).shape == Encoder(joint).encode_texts(TEXTS).shape
    for encoder, subject in (
        (Encoder(other, joint), "The encoder .*other"),
        (Encoder(odd), "The encoder .*odd"),
        (Encoder(joint, device="cuda"), "The device cuda"),
        (Encoder(joint, precision="bfloat16"), "bfloat16"),
    ):
        with pytest.raises(ModuleNotFoundError, match=rf"{subject} needs torch.*\[torch\]"):
            encoder.encode_images(PICTURES)
    with pytest.raises(ValueError, match="int8 is only for SigLIP"):
        Encoder(other, joint, precision="int8").encode_images(PICTURES)
