"""Running other models and devices with torch and transformers, which this module imports."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers

from xmodal.encoders._patches import open_for
from xmodal.encoders._sources import Source, settings
from xmodal.encoders._tokenizers import Tokens, readable

_SAFELY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
#: sentence-transformers' names for the ways of pooling that are supported.
_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls"}


class Network:
    """A model on its device."""

    def __init__(self, source: Source, device: str, precision: str, n_threads: int | None) -> None:
        self.source, self.device, self.n_threads = source, _device(device), n_threads
        if precision == "auto":
            precision = "bfloat16" if has_bfloat16(self.device) else "float32"
        self.dtype = getattr(torch, precision)
        with _loading(source):
            model, report = transformers.AutoModel.from_pretrained(
                source.folder,
                dtype=self.dtype,
                use_safetensors=True,
                output_loading_info=True,
                **_SAFELY,
            )
        # transformers fills missing weights at random. A classifier's file often has no pooler.
        missing = sorted(report["missing_keys"])
        if lost := [key for key in missing if not key.startswith("pooler.")]:
            raise ValueError(f"The encoder {source.name} lacks weights, such as {lost[0]}.")
        self.has_pooler = not missing
        self.is_joint = hasattr(model, "get_image_features") and hasattr(model, "get_text_features")
        self.model = model.to(self.device).eval()

    def placed(self, inputs: Any) -> dict[str, torch.Tensor]:
        return {
            key: value.to(self.device, self.dtype if value.is_floating_point() else None)
            for key, value in inputs.items()
        }


class ImageTower:
    """Pictures to vectors, prepared by the model's own processor."""

    def __init__(self, network: Network, exact: bool) -> None:
        self.network, self.exact = network, exact
        with _loading(network.source):
            self.processor = transformers.AutoImageProcessor.from_pretrained(
                network.source.folder, backend="pil", **_SAFELY
            )
        self.size = dict(getattr(self.processor, "size", None) or {})
        if getattr(network.model.config, "mask_ratio", 0):
            raise ValueError(
                f"The encoder {network.source.name} hides a random part of each photo, so its "
                "vectors would be random too. Choose another, such as facebook/dinov2-small."
            )

    def prepare(self, source: Any) -> Any:
        """One picture's inputs. Any thread may call it."""
        return self.processor(images=open_for(source, self.size, self.exact), return_tensors="np")

    @torch.inference_mode()
    def __call__(self, prepared: Sequence[Any]) -> np.ndarray:
        network, model = self.network, self.network.model
        stacked = {key: np.concatenate([one[key] for one in prepared]) for key in prepared[0]}
        inputs = network.placed({key: torch.from_numpy(value) for key, value in stacked.items()})
        with threads(network.n_threads):
            output = (model.get_image_features if network.is_joint else model)(**inputs)
        if network.has_pooler and getattr(output, "pooler_output", None) is not None:
            return _rows(output.pooler_output)
        has_token = any(name.endswith("cls_token") for name, _ in model.named_parameters())
        if not has_token or output.last_hidden_state.ndim != 3:
            raise ValueError(
                f"The encoder {network.source.name} has neither a pooler nor a class token, so it "
                "gives no one vector for a photo. Choose another, such as facebook/dinov2-small."
            )
        return _rows(output.last_hidden_state[:, 0])


class TextTower:
    """Text to vectors, tokenised, padded and pooled as in the model's training."""

    def __init__(self, network: Network, prompt: str) -> None:
        self.network, folder = network, network.source.folder
        with _loading(network.source):
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_SAFELY)
        config = network.model.config
        sentence = settings(folder, "sentence_bert_config.json")
        limits = (
            self.tokenizer.model_max_length,
            getattr(config.get_text_config(), "max_position_embeddings", None),
            sentence.get("max_seq_length"),
        )
        self.limit = min(filter(None, limits))
        # SigLIP was trained on lower case padded to its full length, and reads the last position.
        self.is_siglip = config.model_type.startswith("siglip")
        self.lower = self.is_siglip or sentence.get("do_lower_case", False)
        self.pooling, pools_prompt = ("", True) if network.is_joint else _pooling(network.source)
        self.prompt = prompt
        #: The first tokens, which the pooling leaves out: the prompt's, without an end marker.
        self.unpooled = 0
        if prompt and not pools_prompt:
            ids = self.tokenizer.encode(prompt.lower() if self.lower else prompt)
            self.unpooled = len(ids) - (ids[-1] in self.tokenizer.all_special_ids)
        self._lock = threading.Lock()  # a tokenizer keeps its truncation as state

    def tokens(self, text: str) -> tuple[Tokens, bool]:
        """A text's tokens, and whether it was cut."""
        text = readable(self.prompt + text, self.limit)
        text = text.lower() if self.lower else text
        with self._lock:
            ids = self.tokenizer.encode(text, truncation=True, max_length=self.limit + 1)
            if cut := len(ids) > self.limit:
                ids = self.tokenizer.encode(text, truncation=True, max_length=self.limit)
        return tuple(ids), cut

    @torch.inference_mode()
    def __call__(self, texts: Sequence[Tokens]) -> np.ndarray:
        network = self.network
        length = self.limit if self.is_siglip else max(map(len, texts))
        pad = self.tokenizer.pad_token_id or 0
        ids = torch.tensor([[*text, *[pad] * (length - len(text))] for text in texts])
        mask = (torch.arange(length) < torch.tensor([[len(text)] for text in texts])).long()
        masks = {} if self.is_siglip else {"attention_mask": mask}
        inputs = network.placed({"input_ids": ids, **masks})
        with threads(network.n_threads):
            if network.is_joint:
                return _rows(network.model.get_text_features(**inputs).pooler_output)
            states = network.model(**inputs).last_hidden_state.float()
        if self.pooling == "cls":
            return _rows(states[:, self.unpooled])
        return _rows((states * inputs["attention_mask"][..., None])[:, self.unpooled :].sum(1))


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has bfloat16 instructions. Without them, float32 is much faster."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():  # as on a Mac
        return False
    found = torch.cpu.get_capabilities()
    return any(found.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    """Run torch on this many threads. None leaves its own choice."""
    before = torch.get_num_threads()
    if count is None or count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _rows(vectors: torch.Tensor) -> np.ndarray:
    return vectors.flatten(1).float().cpu().numpy()


def _device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0][:200]
        raise ValueError(f"The device {name!r} cannot be used: {reason}.") from error


def _pooling(source: Source) -> tuple[str, bool]:
    """A sentence encoder's pooling, and whether it includes the prompt. The default is the mean."""
    modes, config = ["mean"], {}
    for module in settings(source.folder, "modules.json"):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            config = settings(source.folder, f"{module['path']}/config.json")
            if not config:
                raise ValueError(
                    f"The encoder {source.name} is incomplete: it lacks "
                    f"{module['path']}/config.json, which says how it pools."
                )
            flags = [key for key in config if key.startswith("pooling_mode_") and config[key]]
            modes = [key.removeprefix("pooling_mode_") for key in flags]
            modes = modes or [str(config.get("pooling_mode"))]
        elif kind not in ("Transformer", "Normalize"):
            raise ValueError(f"The encoder {source.name} has a {kind} module: not supported.")
    if len(modes) > 1 or modes[0] not in _POOLINGS:
        raise ValueError(
            f"The encoder {source.name} pools by {' and '.join(modes)}: only mean and cls are "
            "supported."
        )
    return _POOLINGS[modes[0]], config.get("include_prompt", True)


@contextmanager
def _loading(source: Source) -> Iterator[None]:
    """Keep transformers' bars and advice off the screen, and name the encoder in its errors."""
    logging: Any = transformers.utils.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # transformers, safetensors and tokenizers each have their own
        reason = " ".join(str(error).split())[:300]
        if "trust_remote_code" in str(error):
            reason = "it needs code of its own, which is never run."
        raise ValueError(f"The encoder {source.name} cannot be loaded: {reason}") from error
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
