"""SigLIP, SigLIP 2 and CLIP on ONNX Runtime."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xmodal.encoders._architecture import Architecture, architecture_of
from xmodal.encoders._graph_cache import open_graph
from xmodal.encoders._sources import Source
from xmodal.encoders._tokenizers import Tokens, load_tokenizer, readable, vocabulary_file

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

#: NumPy's names for the instructions with which int8 is faster than float32.
_INT8_INSTRUCTIONS = {"AVX2", "X86_V3", "ASIMDDP"}
#: The towers whose retrieval was measured not to suffer in int8. They are known by a digest of one
#: of their weights, so that a copy in a folder counts too, and a fine-tuned one does not.
_MEASURED_IN_INT8 = {
    *("2f3118ae82f25055", "ddf2c300487358fc"),  # google/siglip-base-patch16-224: image, text
    *("9ebe756607e84b3c", "784dc7dffd5e547f"),  # google/siglip2-base-patch16-224: image, text
}
#: AVX2 adds two products of an unsigned and a signed byte in 16 bits: 2 × 180 × 90 just fits.
_NARROW_LEVELS, _FULL_LEVELS = 90, 127


class ImageTower:
    """Pictures to vectors. Each is encoded alone on one thread, so none affects another."""

    def __init__(self, tower: Architecture, steps: dict[str, Any], precision: str) -> None:
        self.tower, self.steps, self.exact = tower, steps, precision == "float32"
        levels = _levels(tower, precision)
        self.session = open_graph(tower, levels, partial(_session, threads=1, prepack=True))
        self.positions = tower.weight("vision_model.embeddings.position_embedding.weight")

    def prepare(self, source: Any) -> np.ndarray:
        """One picture's vector. Any thread may call it."""
        from xmodal.encoders._patches import patches, stretched

        grid = patches(source, self.steps, self.tower.config["patch_size"], self.exact)
        positions = self.positions
        rows, columns, width = grid.shape
        if self.tower.family == "siglip2":
            positions = stretched(positions, rows, columns)
        elif rows * columns + (self.tower.family == "clip") != len(positions):
            raise ValueError(f"The processor of {self.tower.source.name} does not fit its weights.")
        inputs = {"patches": grid.reshape(1, -1, width), "positions": positions}
        return self.session.run(None, inputs)[0].ravel()

    def __call__(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(prepared)


class TextTower:
    """Text to vectors, tokenised, padded and pooled as in the model's training."""

    def __init__(
        self, tower: Architecture, vocabulary: Path, levels: int, n_threads: int | None
    ) -> None:
        self.tower, self.tokenizer = tower, load_tokenizer(tower, vocabulary)
        self.limit = self.tokenizer.limit
        # Prepacking would copy all the weights before the first query, which is in float32.
        load = partial(_session, threads=n_threads or _cores(), prepack=levels > 0)
        self.session = open_graph(tower, levels, load)
        self.positions = tower.weight("text_model.embeddings.position_embedding.weight")

    def tokens(self, text: str) -> tuple[Tokens, bool]:
        """A text's tokens, of which the last is the one pooled, and whether it was cut."""
        text = readable(text, self.limit)
        if self.tower.family != "clip":  # trained on lower case, padded to the full length
            ids, cut = self.tokenizer.encode(text.lower())
            return ids + (self.tokenizer.pad,) * (self.limit - len(ids)), cut
        ids, cut = self.tokenizer.encode(text)
        end = self.tower.config["eos_token_id"]  # early files say 2, and mean the highest token
        end = max(ids) if end == 2 else end
        if end not in ids:
            raise ValueError(f"The tokenizer of {self.tower.source.name} does not end its texts.")
        return ids[: ids.index(end) + 1], cut

    def __call__(self, texts: Sequence[Tokens]) -> np.ndarray:
        """The texts come in order of length. Those of one length are encoded together."""
        parts = []
        for length, group in groupby(texts, len):
            table, ids = "text_model.embeddings.token_embedding.weight", np.array(list(group))
            tokens = self.tower.rows(table, ids) + self.positions[:length]
            parts.append(self.session.run(None, {"tokens": tokens})[0][:, 0])
        return np.concatenate(parts)


def image_tower(source: Source, precision: str) -> ImageTower | None:
    """None if only transformers can run the model."""
    from xmodal.encoders._patches import processor_settings

    tower, steps = architecture_of(source, "image"), processor_settings(source.folder)
    if tower is None or steps is None:
        return None
    return ImageTower(tower, steps, precision)


def text_tower(source: Source, precision: str, n_threads: int | None) -> TextTower | None:
    """None if only transformers can run the model."""
    tower, vocabulary = architecture_of(source, "text"), vocabulary_file(source.folder)
    if tower is None or vocabulary is None:
        return None
    return TextTower(tower, vocabulary, _levels(tower, precision), n_threads)


def _levels(tower: Architecture, precision: str) -> int:
    """The largest integer that quantised weights may have, or 0 for a float32 graph."""
    if precision == "auto":
        simd = np.show_config("dicts")["SIMD Extensions"]
        found = {*simd.get("baseline", ()), *simd.get("found", ())}
        precision = "int8" if found & _INT8_INSTRUCTIONS and was_measured(tower) else "float32"
    return integer_levels() if precision == "int8" else 0


def was_measured(tower: Architecture) -> bool:
    weight = tower.weight(f"{tower.prefix}.encoder.layers.0.mlp.fc1.bias")
    return hashlib.sha256(weight.tobytes()).hexdigest()[:16] in _MEASURED_IN_INT8


@cache
def integer_levels() -> int:
    """The largest integer that ONNX Runtime multiplies without overflow on this processor.

    Which instructions it uses depends on its build too, so it is tried.
    """
    from xmodal.encoders._graphs import integer_product

    left = np.full((32, 64), 2 * _FULL_LEVELS, np.uint8)
    right = np.full((64, 32), _FULL_LEVELS, np.int8)
    session = _session(integer_product(right), threads=1, prepack=True)
    exact = np.array_equal(session.run(None, {"left": left})[0], left.astype(int) @ right)
    return _FULL_LEVELS if exact else _NARROW_LEVELS


def _cores() -> int:
    """Unlike `resolve_threads`, this ignores a container's quota, which is slow to look up."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _session(graph: Path | bytes, threads: int, prepack: bool) -> "InferenceSession":
    # Its official builds report their use to Microsoft, unless this is set before the import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.disable_prepacking", str(int(not prepack)))
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
