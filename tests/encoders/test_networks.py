"""Models that run on transformers, against its own calls."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.encoders import tiny
from tests.encoders.tiny import PICTURES, TEXTS, unit
from xmodal.encoders import Encoder

pytestmark = pytest.mark.usefixtures("tf")


def theirs(tf, folder):
    return tf.AutoModel.from_pretrained(folder), tf.AutoImageProcessor.from_pretrained(folder)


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
    assert not Encoder.from_identity(encoder.identity).shared_space


@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_a_device_named_for_torch_gives_the_same_vectors(family, tmp_path):
    folder = tiny.joint(tmp_path / "model", family=family)
    on_torch, on_onnx = (Encoder(folder, device=d, precision="float32") for d in ("cpu:0", "cpu"))
    assert_allclose(on_torch.encode_images(PICTURES), on_onnx.encode_images(PICTURES), atol=2e-5)
    assert_allclose(on_torch.encode_texts(TEXTS), on_onnx.encode_texts(TEXTS), atol=2e-5)
    assert len(on_torch._networks) == 1 and on_torch.name == on_onnx.name


@pytest.mark.parametrize(
    ("flag", "has_onednn", "chosen"),
    [("avx512_bf16", True, "bfloat16"), ("avx2", True, "float32"), ("bf16", False, "float32")],
)
def test_bfloat16_is_used_where_it_is_fast(joint, flag, has_onednn, chosen, monkeypatch):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {flag: True})
    monkeypatch.setattr("torch.backends.mkldnn.is_available", lambda: has_onednn)
    found = {
        precision: Encoder(joint, device="cpu:0", precision=precision).encode_texts(TEXTS)
        for precision in ("auto", "bfloat16", "float32")
    }
    assert np.array_equal(found["auto"], found[chosen])
    assert 0 < np.abs(found["bfloat16"] - found["float32"]).max() < 0.03


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ("ViTMAEModel", "hides a random part"),
        ("IJepaModel", "neither a pooler nor a class token"),
        ("SegformerModel", "neither a pooler nor a class token"),
    ],
)
def test_a_model_with_no_vector_for_a_photo_is_refused(joint, tmp_path, network, message):
    sizes = {"num_encoder_blocks": 1, "depths": [1], "num_attention_heads": [1], "sr_ratios": [1]}
    folder = tiny.vision(tmp_path / "v", 0, network, **(sizes if "Segformer" in network else {}))
    with pytest.raises(ValueError, match=message):
        Encoder(folder, joint).encode_images(PICTURES)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_a_default_prompt_goes_before_each_text(tf, joint, tmp_path, include_prompt):
    folder = tiny.sentence(tmp_path / "t")
    prompts = {"prompts": {"query": "ask ", "other": "no "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    pooling = {"pooling_mode_mean_tokens": True, "include_prompt": include_prompt}
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    model, tokenizer = (
        tf.AutoModel.from_pretrained(folder),
        tf.AutoTokenizer.from_pretrained(folder),
    )

    def pooled(text, start):
        states = model(**tokenizer(text, return_tensors="pt")).last_hidden_state
        return unit(states[:, start:].mean(1))[0]

    encoder = Encoder(joint, folder, precision="float32")
    expected = pooled("ask a dog", 0 if include_prompt else len("[ask"))
    assert_allclose(encoder.encode_texts(TEXTS)[0], expected, atol=1e-5)
    identity = encoder.identity
    assert Encoder.from_identity(identity).name == encoder.name

    del identity["text"]["prompt"]  # as it is recorded for vectors that were made without it
    earlier = Encoder.from_identity(identity, precision="float32")
    assert_allclose(earlier.encode_texts(TEXTS)[0], pooled("a dog", 0), atol=1e-5)
    assert earlier.identity == identity and earlier.name != encoder.name


def test_unusable_settings_are_refused(joint, tmp_path):
    with pytest.raises(ValueError, match="device 'gpu' cannot be used"):
        Encoder(joint, device="gpu").encode_texts(TEXTS)
    with pytest.raises(ValueError, match="pools by max_tokens"):
        Encoder(joint, tiny.sentence(tmp_path, pooling="max_tokens")).encode_texts(TEXTS)
    (tmp_path / "1_Pooling/config.json").unlink()
    with pytest.raises(ValueError, match=r"is incomplete: it lacks 1_Pooling/config\.json"):
        Encoder(joint, tmp_path).encode_texts(TEXTS)
