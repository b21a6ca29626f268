"""Finding a model's files, and their revision, without loading it."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from xmodal._core.extras import import_extra
from xmodal.encoders._identity import DIGEST

#: Weights as safetensors, settings and vocabularies: never a pickle, and never code.
_PATTERNS = ["model*.safetensors", "*.json", "*.model", "vocab.txt", "merges.txt"]
#: What a model needs, each as the files of which any one will do.
_ALWAYS = (("config.json",), ("model.safetensors", "model.safetensors.index.json"))
_BY_KIND = {
    "image": ("preprocessor_config.json", "processor_config.json"),
    "text": ("tokenizer.json", "vocab.txt", "vocab.json", "*.model"),
}


@dataclass(frozen=True)
class Source:
    """A model on this disk. The revision is the hub's commit, or a digest of a folder's files."""

    name: str
    revision: str
    folder: Path


def locate(name: str, revision: str | None, kinds: tuple[str, ...]) -> Source:
    """The model that encodes these kinds, "image" or "text". The network is the last resort."""
    if os.path.isdir(name):
        folder = Path(name).resolve()
        _require(folder, name, kinds)
        source = Source(str(folder), _digest(folder), folder)
        if revision not in (None, source.revision):
            raise ValueError(
                f"The encoder in {folder} has the revision {source.revision}, not {revision}."
            )
        return source
    if os.path.isabs(name) or name.startswith(".") or os.path.exists(name):
        raise ValueError(f"The encoder {name} is not a folder.")
    cached = _cached(name, revision)
    if cached is None or _lacking(cached, kinds) or _may_lack_pooling(cached, kinds):
        cached = _download(name, revision, cached)
    _require(cached, name, kinds)
    return Source(name, cached.name, cached)


def settings(folder: Path, name: str) -> dict:
    """One of a model's JSON files, or nothing if it has no such file."""
    try:
        return json.loads((folder / name).read_bytes()) if (folder / name).is_file() else {}
    except ValueError as error:
        raise ValueError(f"{folder / name} is damaged: {error}.") from error


def _cached(name: str, revision: str | None) -> Path | None:
    hub = import_extra("huggingface_hub", "encoders", "Encoding")
    config = hub.try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(config).parent if isinstance(config, str) else None


def _download(name: str, revision: str | None, cached: Path | None) -> Path:
    hub = import_extra("huggingface_hub", "encoders", "Encoding")
    try:
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=_PATTERNS))
    except Exception as error:  # the hub's own errors, and those of its HTTP client
        if cached is not None and not _lacking(cached, ()):
            return cached
        pinned = f" --revision {revision}" if revision else ""
        raise ValueError(
            f"The encoder {name} is not on this computer, and the hub did not give it "
            f"({type(error).__name__}). Check the name and the network, or fetch it elsewhere with "
            f"'hf download {name}{pinned} --local-dir FOLDER' and name that folder."
        ) from error


def _may_lack_pooling(folder: Path, kinds: tuple[str, ...]) -> bool:
    """transformers alone caches a sentence encoder without the files that say how it pools."""
    return kinds == ("text",) and not (
        any(folder.glob("*Pooling/config.json")) or "text_config" in settings(folder, "config.json")
    )


def _lacking(folder: Path, kinds: tuple[str, ...]) -> list[str]:
    needs = [*_ALWAYS, *(_BY_KIND[kind] for kind in kinds)]
    shards = settings(folder, "model.safetensors.index.json").get("weight_map", {}).values()
    needs += [(shard,) for shard in set(shards)]
    return [names[0] for names in needs if not any(any(folder.glob(name)) for name in names)]


def _require(folder: Path, name: str, kinds: tuple[str, ...]) -> None:
    advice = {
        "config.json": "is not a transformers model",
        "model.safetensors": "has no safetensors weights, and pickled ones can run code",
        "preprocessor_config.json": "does not encode photos",
        "tokenizer.json": "does not encode text. Pair it with a text encoder, such as "
        "sentence-transformers/all-MiniLM-L6-v2",
    }
    if lacking := _lacking(folder, kinds):
        reason = advice.get(lacking[0], "is incomplete")
        raise ValueError(f"The encoder {name} lacks {lacking[0]}: it {reason}.")


def _digest(folder: Path) -> str:
    files = {file for pattern in (*_PATTERNS, "*Pooling/*.json") for file in folder.glob(pattern)}
    whole = hashlib.sha256()
    for file in sorted(file for file in files if not file.name.startswith(".")):
        with file.open("rb") as opened:
            whole.update(hashlib.file_digest(opened, "sha256").digest())
    return DIGEST + whole.hexdigest()[:40]
