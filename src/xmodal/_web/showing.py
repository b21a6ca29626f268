"""An item's texts and values, as the page, JSON and a spreadsheet need them."""

import json
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from markupsafe import Markup

from xmodal._collection import Hit
from xmodal._core.text import csv_text

#: The letters of a text that a result shows, and how many stand before the first match.
_EXCERPT, _LEAD = 240, 40
#: Scripts with no spaces between words: Thai and its neighbours, kana, Han and Hangul.
_UNSPACED = re.compile("[\u0e00-\u11ff\u2e80-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]")
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?")


def value_texts(value: Any) -> list[str]:
    """A metadata value, or each of a list, as one would type it."""
    if isinstance(value, list):
        return [text for each in value for text in value_texts(each)]
    if isinstance(value, float) and value.is_integer():
        return [str(int(value))]
    if value is None or isinstance(value, str):
        return [value] if value else []
    return [json.dumps(value, ensure_ascii=False)]


def json_ready(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    match value:
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else json.dumps(value)
        case list():
            return [json_ready(each) for each in value]
        case dict():
            return {key: json_ready(each) for key, each in value.items()}
    return value


def excerpt(text: str, queries: Sequence[str] = ()) -> Markup:
    """The start of a text, or the part with the queries' words in it, which are marked."""
    spans = list(_occurrences(text, queries))
    start = spans[0][0] - _LEAD if spans and spans[0][0] > 2 * _LEAD else 0
    stop, at, shown = start + _EXCERPT, start, Markup("…" * (start > 0))
    for first, last in spans:
        if last <= stop:
            shown += Markup("{}<mark>{}</mark>").format(text[at:first], text[first:last])
            at = last
    return shown + text[at:stop] + "…" * (stop < len(text))


def _occurrences(text: str, queries: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Where the words stand, whatever their case and accents."""
    words = set(re.findall(r"[^\W_]+", "".join(map(_folded, " ".join(queries)))))
    telling = {word for word in words if len(word) > 2 or not (word.isascii() and word.isalpha())}
    patterns = [
        word if _UNSPACED.search(word) else rf"(?<![^\W_]){word}(?![^\W_])"
        for word in sorted(telling or words, key=len, reverse=True)
    ]
    if not patterns:
        return
    letters = [_folded(letter) for letter in text]
    places = [place for place, folded in enumerate(letters) for _ in folded] + [len(text)]
    for found in re.finditer("|".join(patterns), "".join(letters)):
        yield places[found.start()], places[found.end()]


def _folded(letter: str) -> str:
    parts = unicodedata.normalize("NFKD", letter).casefold()
    return "".join(part for part in parts if not unicodedata.combining(part))


def as_csv(hits: Sequence[Hit]) -> str:
    """A row for each hit. The byte order mark tells spreadsheets that it is UTF-8."""
    scored = any(hit.score is not None for hit in hits)
    n_captions = max((len(hit.captions) for hit in hits), default=0)
    numbered = [f"caption_{number}" for number in range(1, n_captions + 1)]
    header = ["id", *["score"] * scored, *(["caption"] if n_captions == 1 else numbered)]
    columns = list(dict.fromkeys(name for hit in hits for name in hit.metadata))
    rows: list[list[Any]] = [
        header + [f"{name} (metadata)" if name in header else name for name in columns]
    ]
    for hit in hits:
        captions = hit.captions + [""] * (n_captions - len(hit.captions))
        values = [_cell(hit.metadata.get(name)) for name in columns]
        rows.append([hit.id, *[hit.score] * scored, *captions, *values])
    return "\ufeff" + csv_text(rows)


def _cell(value: Any) -> Any:
    """A negative number is no formula, so it needs no apostrophe."""
    text = "; ".join(value_texts(value))
    is_number = _NEGATIVE.fullmatch(text) and str(Decimal(text)) == text
    return Decimal(text) if is_number else text
