"""Tokenizers that give the same tokens as transformers, from the same files."""

import string
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from xmodal.encoders._architecture import Architecture
from xmodal.encoders._sources import settings

Tokens = tuple[int, ...]

#: No token is longer, so the rest of a huge text need not be read.
_TOKEN_CHARACTERS = 100
#: By tokenizer class. SigLIP 2's loads twenty times faster than its tokenizer.json does.
_SENTENCEPIECE_FILES = {
    "SiglipTokenizer": "spiece.model",
    "GemmaTokenizer": "tokenizer.model",
    "Siglip2Tokenizer": "tokenizer.model",
}
_NO_PUNCTUATION = str.maketrans("▁", " ", string.punctuation)


class Tokenizer(NamedTuple):
    """`encode` gives at most `limit` tokens, and whether the text was cut."""

    encode: Callable[[str], tuple[Tokens, bool]]
    limit: int
    pad: int


def readable(text: str, limit: int) -> str:
    """Cut a text to what `limit` tokens can cover, and drop lone surrogates."""
    return text[: _TOKEN_CHARACTERS * limit].encode(errors="replace").decode()


def vocabulary_file(folder: Path) -> Path | None:
    """The file that `load_tokenizer` reads, or None if only transformers can read the model's."""
    kind = settings(folder, "tokenizer_config.json").get("tokenizer_class", "")
    names = [_SENTENCEPIECE_FILES.get(kind.removesuffix("Fast")), "tokenizer.json"]
    if (folder / "added_tokens.json").exists():  # which a SentencePiece file does not hold
        names = names[1:]
    return next((folder / name for name in names if name and (folder / name).is_file()), None)


def load_tokenizer(tower: Architecture, file: Path) -> Tokenizer:
    folder = tower.source.folder
    config = settings(folder, "special_tokens_map.json") | settings(folder, "tokenizer_config.json")
    limit = tower.config["max_position_embeddings"]
    limit = int(min(limit, config.get("model_max_length") or limit))
    pad = config.get("pad_token") or ""
    pad = pad["content"] if isinstance(pad, dict) else pad
    try:
        if file.suffix == ".json":
            return _from_json(file, limit, pad)
        return _from_sentencepiece(file, limit, pad, config)
    except Exception as error:  # tokenizers raises plain Exception
        raise ValueError(f"{file} cannot be loaded: {error}") from error


def _from_json(file: Path, limit: int, pad: str) -> Tokenizer:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(file))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    room = limit - tokenizer.num_special_tokens_to_add(False)

    def encode(text: str) -> tuple[Tokens, bool]:
        encoding = tokenizer.encode(text, add_special_tokens=False)
        cut = len(encoding) > room
        encoding.truncate(room)
        return tuple(tokenizer.post_process(encoding).ids), cut

    return Tokenizer(encode, limit, tokenizer.token_to_id(pad) or 0)


def _from_sentencepiece(file: Path, limit: int, pad: str, config: dict[str, Any]) -> Tokenizer:
    from sentencepiece import SentencePieceProcessor

    model = SentencePieceProcessor(model_proto=file.read_bytes())
    is_siglip = file.name == "spiece.model"
    first = [model.bos_id()] if config.get("add_bos_token") else []
    last = [model.eos_id()] if config.get("add_eos_token", True) else []
    room = limit - len(first + last)

    def encode(text: str) -> tuple[Tokens, bool]:
        if is_siglip:  # it was trained without punctuation
            text = " ".join(text.translate(_NO_PUNCTUATION).split())
        ids = model.encode(text)
        return (*first, *ids[:room], *last), len(ids) > room

    return Tokenizer(encode, limit, model.piece_to_id(pad))
