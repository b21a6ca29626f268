"""Inferring how to parse label text, and which name belongs to which label."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

from xmodal._tables.sniffing import DRESSED_NUMBER
from xmodal.datasets._formats.arrays import Array
from xmodal.datasets._infer.variables import Variable
from xmodal.datasets._labels import LIST, texts_in

#: How R, spreadsheets, databases and pandas write a missing value.
_MISSING = {"NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "<NA>"}


def infer_label_text(parts: Sequence[Array]) -> dict[str, Any]:
    """Infer the separators and the missing-value words from the cells of all the parts."""
    cells = set().union(*(texts_in(part.values) for part in parts if not part.numeric))
    if all(map(LIST.fullmatch, cells)):
        return {}
    holds, missing, cells = f"{parts[0].origin} holds", sorted(cells & _MISSING), cells - _MISSING
    if missing and not all(map(str.isdecimal, cells)):
        raise _doubt(f"{holds} {missing[0]!r}", "that marks no label", missing=missing)
    separators = _marks(cells) or _blank(cells, holds)
    odd = [cell for cell in cells if not cell.isdecimal()]
    if odd and not separators and all(re.fullmatch(DRESSED_NUMBER, cell) for cell in odd):
        raise _doubt(f"{holds} {min(odd)!r}", "that is several class ids", separators=",")
    seen: dict[str, str] = {}
    marks = f"[{separators}]" if separators else "(?!)"
    for name in sorted({normalize("NFC", p.strip()) for c in cells for p in re.split(marks, c)}):
        if (twin := seen.setdefault(normalize("NFKC", name).casefold().rstrip("."), name)) != name:
            kept = json.dumps({"label_text": {"separators": separators}})
            advice = f"Spell them alike, or pass layout='{kept}' if they are two labels."
            raise ValueError(f"{holds} both {twin!r} and {name!r}. {advice}")
    return {
        key: value for key, value in {"separators": separators, "missing": missing}.items() if value
    }


def _doubt(fact: str, meaning: str, **setting: Any) -> ValueError:
    ways = [f"layout='{json.dumps({'label_text': text})}'" for text in (setting, {})]
    return ValueError(f"{fact}. Pass {ways[0]} if {meaning}, or {ways[1]} if it is one class.")


def _marks(cells: set[str]) -> str:
    """Cells such as "sky;water" are sets if some of their pieces recur in other cells."""
    pieces = [{piece.strip() for piece in re.split("[;|,]", cell)} - {""} for cell in cells]
    uses = Counter(piece for found in pieces for piece in found)
    if not any(len(found) > 1 and uses[piece] > 1 for found in pieces for piece in found):
        return ";|," * any(len(found) > 2 and all(map(str.isdecimal, found)) for found in pieces)
    # In names such as "tench, fish" most pieces belong to one name, and none stands alone.
    are_names = not cells & uses.keys() and 2 * sum(n == 1 for n in uses.values()) > len(uses)
    return "" if are_names and not all(map(str.isdecimal, uses)) else ";|,"


def _blank(cells: set[str], holds: str) -> str:
    """The words of a cell are labels if they are class ids, or mostly fill a cell on their own."""
    words = {cell: set(cell.split()) for cell in cells}
    if not (phrases := sorted(cell for cell in cells if len(words[cell]) > 1)):
        return ""
    used = [word for phrase in phrases for word in words[phrase]]
    mostly_alone = 4 * sum(word in cells for word in used) > 3 * len(used)
    if all(map(str.isdecimal, used)) or (mostly_alone and len(phrases) > 2):
        return " \t"
    if mostly_alone or sum(map(len, words.values())) >= 2 * len(set().union(*words.values())):
        raise _doubt(f"{holds} {phrases[0]!r}", "each word is a label", separators=" ")
    return ""


def infer_label_names(found: list[Variable], parts: list[Variable]) -> dict[str, Any] | None:
    """The names are those of a matrix's columns, or of class ids that clearly count from 0 or 1."""
    if not (names := next((v for v in found if v.is_vector and not v.numeric), None)):
        return None
    if len(parts[0].shape) == 2 and not parts[0].is_vector:
        starts = [0] * (parts[0].shape[1] == names.size and not parts[0].columns)
    elif all(part.values.dtype.kind in "iu" for part in parts):
        least, most = min(p.values.min() for p in parts), max(p.values.max() for p in parts)
        starts = [start for start in (0, 1) if start <= least and most < names.size + start]
    else:
        starts = []
    return {"source": names.source[0], "counts_from": starts[0]} if len(starts) == 1 else None
