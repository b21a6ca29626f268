"""Finding a model's files, and their revision, without loading it."""

import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from xmodal._core.cache import cache_folder
from xmodal._core.extras import import_extra
from xmodal._core.paths import stamp_of
from xmodal.encoders._identity import DIGEST

#: Weights as safetensors, settings and vocabularies: never a pickle, and never code.
_PATTERNS = ["model*.safetensors", "*.json", "*.model", "vocab.txt", "merges.txt"]
#: The files that a model needs. Any one file of each tuple is enough.
_ALWAYS = (("config.json",), ("model.safetensors", "model.safetensors.index.json"))
_BY_KIND = {
    "image": ("preprocessor_config.json", "processor_config.json"),
    "text": ("tokenizer.json", "vocab.txt", "vocab.json", "*.model"),
}
#: Where a sentence encoder says how it pools, how long its texts are, and what its prompt is.
_SENTENCE_FILES = re.compile(
    r"modules\.json|\w*Pooling/config\.json|sentence_bert_config\.json"
    r"|config_sentence_transformers\.json"
)
#: The digest of a file of more bytes than this is remembered, as it would delay every query.
_SLOW_TO_DIGEST = 50_000_000


@dataclass(frozen=True)
class Source:
    """A model on this disk. The revision is the hub's commit, or a digest of a folder's files."""

    name: str
    revision: str
    folder: Path


def locate(name: str, revision: str | None, kinds: tuple[str, ...]) -> Source:
    """Find a model for these kinds, "image" or "text". It is downloaded only if necessary."""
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
    if cached is None or _lacking(cached, kinds) or _may_lack_settings(name, cached, kinds):
        cached = _download(name, revision, cached)
        if _may_lack_settings(name, cached, kinds):
            raise _incomplete(name)
    _require(cached, name, kinds)
    return Source(name, cached.name, cached)


def settings(folder: Path, name: str) -> dict:
    """One of a model's JSON files, or nothing if it has no such file."""
    try:
        return json.loads((folder / name).read_bytes()) if (folder / name).is_file() else {}
    except ValueError as error:
        raise ValueError(f"{folder / name} is damaged: {error}.") from error


def default_prompt(folder: Path) -> str:
    """What sentence-transformers puts before each text of this model, unless told otherwise."""
    config = settings(folder, "config_sentence_transformers.json")
    return (config.get("prompts") or {}).get(config.get("default_prompt_name")) or ""


def _cached(name: str, revision: str | None) -> Path | None:
    """The hub's cache is read by its documented layout, since its client is slow to import."""
    cache = import_extra("huggingface_hub.constants", "encoders", "Encoding").HF_HUB_CACHE
    repository = Path(cache, "--".join(["models", *name.split("/")]))
    commit = revision or "main"
    if (reference := repository / "refs" / commit).is_file():
        commit = reference.read_text().strip()
    snapshot = repository / "snapshots" / commit
    return snapshot if (snapshot / "config.json").is_file() else None


def _download(name: str, revision: str | None, cached: Path | None) -> Path:
    hub = import_extra("huggingface_hub", "encoders", "Encoding")
    try:
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=_PATTERNS))
    except Exception as error:  # the hub's own errors, and those of its HTTP client
        if cached is not None:
            raise _incomplete(name) from error
        pinned = f" --revision {revision}" if revision else ""
        raise ValueError(
            f"The encoder {name} is not on this computer, and the hub did not give it "
            f"({type(error).__name__}). Check the name and the network, or fetch it elsewhere with "
            f"'hf download {name}{pinned} --local-dir FOLDER' and name that folder."
        ) from error


def _incomplete(name: str) -> ValueError:
    return ValueError(
        f"The download of the encoder {name} is incomplete, and the hub cannot be reached to "
        "finish it. Run this once more with a network."
    )


def _may_lack_settings(name: str, folder: Path, kinds: tuple[str, ...]) -> bool:
    """Whether pooling files may be missing, as they are if transformers did the download."""
    if kinds != ("text",) or "text_config" in settings(folder, "config.json"):
        return False
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        listed = [file.path for file in get_cached_repo_tree(name, revision=folder.name)]
    except errors.CachedRepoTreeNotFoundError:  # it was not fetched as a whole
        return not ((folder / "modules.json").exists() and any(folder.glob("*Pooling/config.json")))
    return not all((folder / file).exists() for file in filter(_SENTENCE_FILES.fullmatch, listed))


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
    for file in sorted(files, key=lambda file: file.parts):  # paths sort otherwise on Windows
        if not file.name.startswith("."):
            whole.update(_file_digest(file))
    return DIGEST + whole.hexdigest()[:40]


def _file_digest(file: Path) -> bytes:
    status = file.stat()
    state = (file, status.st_ino, stamp_of(file))
    record = cache_folder() / "digests" / hashlib.sha256(ascii(state).encode()).hexdigest()
    with suppress(OSError):
        if len(digest := record.read_bytes()) == hashlib.sha256().digest_size:
            return digest
    with file.open("rb") as opened:
        digest = hashlib.file_digest(opened, "sha256").digest()
    if status.st_size > _SLOW_TO_DIGEST:
        with suppress(OSError):
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_bytes(digest)
    return digest
