"""Finding a model in a folder or the hub's cache, and refusing one that cannot be used."""

import hashlib
import json
import shutil

import numpy as np
import pytest

from tests.encoders import tiny
from tests.encoders.tiny import PICTURES, TEXTS
from xmodal.encoders import Encoder
from xmodal.encoders._protocol import check_identity


def test_a_moved_folder_is_the_same_encoder_and_other_weights_are_not(joint, tmp_path):
    identity = json.loads(json.dumps(Encoder(joint).identity))
    moved = Encoder(shutil.copytree(joint, tmp_path / "moved"))
    check_identity(moved, identity)
    assert Encoder.from_identity(identity).shared_space

    other = Encoder(tiny.joint(tmp_path / "moved", seed=1))
    with pytest.raises(ValueError, match=r"made by .*joint.* at sha256.* of .*moved at sha256"):
        check_identity(other, identity)
    with pytest.raises(ValueError, match=r"has the revision sha256:\w+, not sha256"):
        Encoder.from_identity(moved.identity).encode_texts(TEXTS)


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
        check_identity(cached, Encoder("some/model", revision=old).identity)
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


def with_its_own_code(folder):
    (folder / "own.py").write_text("raise SystemExit")
    tiny.edit_config(
        folder, model_type="own", auto_map={"AutoConfig": "own.C", "AutoModel": "own.M"}
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "no safetensors"),
        (lambda f: (f / "model.safetensors").write_bytes(b"short"), "cannot be loaded"),
        (lambda f: (f / "tokenizer.json").unlink(), "Pair it with a text encoder"),
        (
            lambda f: tiny.edit_config(f, vision_config=tiny.VISION | {"num_hidden_layers": 3}),
            "lacks w",
        ),
        (with_its_own_code, "code of its own, which is never run"),
        (tiny.sentence, "does not put photos and text in one space"),
        (shutil.rmtree, "is not a folder"),
    ],
)
def test_unusable_models_are_refused(joint, tmp_path, spoil, message):
    spoil(folder := shutil.copytree(joint, tmp_path / "model"))
    with pytest.raises(ValueError, match=message):
        Encoder(folder).encode_images(PICTURES)


@pytest.mark.parametrize(
    ("lost", "listed", "complete"),
    [
        (["1_Pooling/config.json"], False, False),
        (["1_Pooling/config.json", "modules.json"], False, False),
        (["config_sentence_transformers.json"], True, False),
        ([], False, True),
        ([], True, True),
    ],
)
def test_a_partly_cached_sentence_encoder_is_refused_offline(
    joint, tmp_path, monkeypatch, lost, listed, complete
):
    from huggingface_hub._tree_cache import TreeCacheEntry, write_tree_cache

    repository, commit = tmp_path / "models--some--model", "a" * 40
    folder = tiny.sentence(repository / "snapshots" / commit, pooling="cls_token")
    (folder / "config_sentence_transformers.json").write_text("{}")
    if listed:
        names = [file.relative_to(folder).as_posix() for file in folder.rglob("*.*")]
        entries = {name: TreeCacheEntry(size=1, blob_id="0") for name in names}
        write_tree_cache(str(repository), commit, entries)
    for name in lost:
        (folder / name).unlink()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    encoder = Encoder(joint, "some/model", text_revision=commit)
    if complete:
        assert encoder.name.endswith(f"some/model@{commit}")
    else:
        with pytest.raises(ValueError, match="download of the encoder some/model is incomplete"):
            encoder.encode_texts(TEXTS)


def test_large_weights_are_digested_once_until_they_change(joint, tmp_path, monkeypatch):
    name, folder = Encoder(joint).name, shutil.copytree(joint, tmp_path / "model")
    monkeypatch.setattr("xmodal.encoders._sources._SLOW_TO_DIGEST", 0)
    assert Encoder(folder).name == name
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")
        assert Encoder(folder).name == name
    assert Encoder(tiny.joint(folder, seed=1)).name != name
