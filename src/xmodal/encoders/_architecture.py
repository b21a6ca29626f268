"""The shapes and weights of a SigLIP or CLIP model, read from its files without transformers."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from xmodal.encoders._sources import Source, settings

#: transformers' names of activations, and ONNX Runtime's.
ACTIVATIONS = {"gelu_pytorch_tanh": "FastGelu", "quick_gelu": "QuickGelu", "gelu": "Gelu"}

# config.json leaves out what equals these defaults of transformers.
_SIGLIP = {"num_attention_heads": 12, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
_CLIP = {"num_attention_heads": 12, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
_DEFAULTS: dict[tuple[str, str], dict[str, Any]] = {
    ("siglip", "image"): _SIGLIP | {"patch_size": 16},
    ("siglip", "text"): _SIGLIP | {"max_position_embeddings": 64},
    ("siglip2", "image"): _SIGLIP | {"patch_size": 16},
    ("siglip2", "text"): _SIGLIP | {"max_position_embeddings": 64},
    ("clip", "image"): _CLIP | {"patch_size": 32},
    ("clip", "text"): _CLIP
    | {"num_attention_heads": 8, "max_position_embeddings": 77, "eos_token_id": 49407},
}


@dataclass(frozen=True)
class Architecture:
    """One tower of a model. `config` has transformers' names, with its defaults filled in.

    The `family` of SigLIP 2 is "siglip", unless it keeps photos' proportions (NaFlex).
    """

    source: Source
    kind: str
    family: str
    config: dict[str, Any]

    @property
    def prefix(self) -> str:
        """What the names of the tower's weights start with."""
        return "vision_model" if self.kind == "image" else "text_model"

    def weight(self, name: str) -> np.ndarray:
        return np.asarray(self._file(name).get_tensor(name), np.float32)

    def rows(self, name: str, rows: np.ndarray) -> np.ndarray:
        """``weight(name)[rows]``, without reading the rest of a table of up to a gigabyte."""
        table = self._file(name).get_slice(name)
        distinct, places = np.unique(rows, return_inverse=True)
        if distinct[-1] >= table.get_shape()[0]:
            raise ValueError(f"The tokenizer of {self.source.name} does not fit its weights.")
        read = np.concatenate([table[row : row + 1] for row in distinct.tolist()])
        return read.astype(np.float32)[places.reshape(rows.shape)]

    def _file(self, name: str) -> Any:
        if name not in self._files:
            raise ValueError(f"The encoder {self.source.name} lacks weights, such as {name}.")
        file = self._files[name]
        if file.get_slice(name).get_dtype() == "BF16":
            import_module("ml_dtypes")  # registers bfloat16 with NumPy
        return file

    @cached_property
    def _files(self) -> dict[str, Any]:
        """The open file that holds each weight."""
        from safetensors import SafetensorError, safe_open

        folder, names = self.source.folder, {"model.safetensors"}
        if not (folder / "model.safetensors").exists():
            names = set(settings(folder, "model.safetensors.index.json")["weight_map"].values())
        try:
            files = [safe_open(folder / name, "numpy") for name in names]
        except SafetensorError as error:
            raise ValueError(f"The encoder {self.source.name} cannot be loaded: {error}") from error
        return {name: file for file in files for name in file.keys()}  # noqa: SIM118


def architecture_of(source: Source, kind: str) -> Architecture | None:
    """The tower that encodes "image" or "text", or None if it is not one that we can build."""
    whole = settings(source.folder, "config.json")
    family = whole.get("model_type", "")
    if (family, kind) not in _DEFAULTS:
        return None
    key = "vision_config" if kind == "image" else "text_config"
    given = whole.get(f"{key}_dict") or whole.get(key) or {}  # early CLIP files have both
    config = {"num_hidden_layers": 12} | _DEFAULTS[family, kind] | given
    if config["hidden_act"] not in ACTIVATIONS or not config.get("vision_use_head", True):
        return None
    return Architecture(source, kind, family, config)
