"""Text as the tokens of the keyword index, which ignore case, accents and punctuation."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from xmodal._collection.values import as_texts, comparable

#: The fields that are not columns of metadata.
CAPTION, FILE_NAME = "caption", "file name"

#: Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean do not end each word with a space. Each
#: of their characters is a token, so that any run of them is found as a phrase.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\U00020000-\U0003ffff"
)
_LETTER = rf"[^\W\d_{UNSPACED}]"
#: The vowel signs of Indic scripts are not letters to `re`, but belong to their word.
_TOKEN = re.compile(rf"\d+|[{UNSPACED}]|{_LETTER}(?:{_LETTER}|[\u0900-\u0963\u0980-\u0dff])*")
#: The accents of Latin, Greek and Cyrillic, and the optional vowels of Hebrew and Arabic.
_ACCENTS = re.compile("[\xad\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f]")
#: Unicode does not decompose these.
_LIGATURES = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)
#: No token of a text mixes letters and digits. This one keeps a phrase within one field.
_BOUNDARY = " x0 "

Tokens = tuple[str, ...]


@lru_cache(maxsize=4096)
def tokens_of(text: str) -> Tokens:
    """The words and numbers of a text. AB-12, ab12 and ÀB 12 have the same."""
    if not text.isascii():
        bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
        text = unicodedata.normalize("NFC", bare).translate(_LIGATURES)
    return tuple(_TOKEN.findall(text.lower()))


def fields_of(
    name: str, captions: list[str], metadata: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Each text of an item, after the name of its field."""
    for column, value in metadata.items():
        yield from ((column, text) for text in as_texts(value))
    yield from ((CAPTION, text) for text in captions)
    yield FILE_NAME, name


def indexed_text(name: str, captions: list[str], metadata: Mapping[str, Any]) -> str:
    """An item in the keyword index: its texts' tokens, then a token for each as a whole."""
    fields = list(dict.fromkeys(fields_of(name, captions, metadata)))
    parts = [" ".join(tokens_of(text)) for _, text in fields]
    base = posixpath.basename(name)
    fields += [(FILE_NAME, base), (FILE_NAME, posixpath.splitext(base)[0])]
    return _BOUNDARY.join([*parts, " ".join(dict.fromkeys(_whole(*field) for field in fields))])


@lru_cache(maxsize=4096)
def _whole(field: str, text: str) -> str:
    """Digests of a text's tokens, spelling and field. Sorted, like texts are side by side."""
    return tokens_digest(text) + spelling_digest(text) + field_digest(field)


def tokens_digest(text: str) -> str:
    return "h0" + _digest(" ".join(tokens_of(text)), 7)


def spelling_digest(text: str) -> str:
    return _digest(comparable(text), 2)


@lru_cache(maxsize=256)
def field_digest(field: str) -> str:
    return _digest(field, 2)


def _digest(text: str, size: int) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=size).hexdigest()
