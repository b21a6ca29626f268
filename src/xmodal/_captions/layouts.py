"""The layouts of caption files, each read as a table with a row for a photo or a caption."""

import csv
import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xmodal._core.memory import require_memory
from xmodal._core.pictures import SUFFIXES

Row = dict[str, Any]

#: A header may stand below this many lines of titles.
_TITLE_LINES = 20
#: The memory that one byte of a file can take once parsed.
_WEIGHT = 12
_DELIMITERS = ",\t;|"
_SUFFIX = "(?:" + "|".join(map(re.escape, SUFFIXES)) + ")"
#: Flickr8k's "name.jpg#0<TAB>caption".
_NUMBERED = re.compile(r"([^\t]+?)#\d+[\t ](.*)")
#: A picture's name, then what parts it from its caption or tags.
_NAMED = re.compile(rf'\s*"?([^\t"]+?{_SUFFIX})(?:#\d+)?"?(?: *([,\t;|])|:? |$)(.*)', re.IGNORECASE)
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_BINARY = {b"PK\x03\x04": "a spreadsheet or archive", b"PAR1": "a Parquet file"}


@dataclass
class CaptionTable:
    """`fixed` says that the layout itself gave the columns "image" and "caption"."""

    columns: list[str]
    rows: list[Row]
    fixed: bool = False
    notes: list[str] = field(default_factory=list)


def plain(column: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", column.casefold())


def read_text(path: Path, encoding: str | None) -> str:
    """A file's text, with every line ended by a newline alone."""
    require_memory(_WEIGHT * path.stat().st_size, f"Reading {path}")
    content = path.read_bytes()
    if kind := _BINARY.get(content[:4]):
        raise ValueError(f"{path} is {kind}. Save the captions as CSV or JSON.")
    advice = "Name its encoding, as in encoding='cp1252' or encoding='utf-16'."
    try:
        text = content.decode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"There is no text encoding named {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}, is not {encoding or 'UTF-8'}. {advice}") from None
    if "\0" in text:
        raise ValueError(f"{path} is not {encoding or 'UTF-8'} text. {advice}")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_table(path: Path, encoding: str | None, headings: Collection[str]) -> CaptionTable:
    """`headings` are the `plain` names by which a header is known."""
    text = read_text(path, encoding)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return _from_json(path, text)
    lines = text.split("\n")
    start = [(number, line) for number, line in enumerate(lines) if line.strip(" \t,;|")]
    if not start:
        raise ValueError(f"{path} is empty.")
    header = None
    for number, line in start[:_TITLE_LINES]:
        if _is_header(line, headings) and not _NAMED.match(line):
            header = number
        elif header is not None:
            break
        elif _NUMBERED.match(line) or _NAMED.match(line):
            if line != start[0][1] and _cells(start[0][1])[1:]:
                break
            return _from_lines(path, start)
    return _from_delimited(path, lines, start[0][0] if header is None else header)


def _delimiter(line: str) -> str:
    return max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", line).count)


def _cells(line: str) -> list[str]:
    return line.split(_delimiter(line))


def _is_header(line: str, headings: Collection[str]) -> bool:
    cells = [plain(cell) for cell in _cells(line) if plain(cell)]
    return len(cells) > 1 and any(cell in headings for cell in cells)


def _from_lines(path: Path, lines: list[tuple[int, str]]) -> CaptionTable:
    """No header: each line is a picture's name, and then its caption or tags."""
    rows, other, widths = [], [], set()
    for number, line in lines:
        if found := _NUMBERED.match(line):
            rows.append({"image": found[1], "caption": found[2]})
        elif found := _NAMED.match(line):
            name, delimiter, rest = found.groups()
            cells = next(csv.reader([rest], delimiter=delimiter or "\0", skipinitialspace=True), [])
            quoted = delimiter and _QUOTED.fullmatch(rest.strip())
            widths.add(len(cells) if delimiter else 1)
            rows.append({"image": name, "caption": cells[0] if quoted else rest.replace("\t", " ")})
        else:
            other.append(number + 1)
    if len(rows) > 2 and len(widths) == 1 and (width := widths.pop()) > 1:
        raise ValueError(
            f"{path} has {width + 1} columns and no header. Add a first line that names them, "
            "such as image,caption,label."
        )
    table = CaptionTable(["image", "caption"], rows, fixed=True)
    if other:
        table.notes.append(
            f"Lines of {path.name} that name no picture were left out: {len(other):,}, "
            f"the first being line {other[0]}."
        )
    return table


def _from_delimited(path: Path, lines: list[str], header: int) -> CaptionTable:
    delimiter = _delimiter(lines[header])
    records = _all_records(path, lines, header, delimiter)
    names = [name.strip() for name in records[0][1]]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"{path} has two columns named {twice[0]!r}.")
    rows = []
    for number, cells in records[1:]:
        if any(cell.strip() for cell in cells[len(names) :]):
            if len(names) > 2:
                raise ValueError(
                    f"{path}, line {number}, has {len(cells)} cells under {len(names)} headings. "
                    f"Put a caption that holds {delimiter!r} in double quotes."
                )
            # With two columns, all that follows the name can only be its caption.
            cells = [cells[0], lines[number - 1].partition(delimiter)[2]]
        if cells != records[0][1] and any(cell.strip() for cell in cells):
            rows.append(dict(zip(names, (cell.strip() for cell in cells), strict=False)))
    table = CaptionTable([name for name in names if name], rows)
    if any(line.strip(" \t,;|") for line in lines[:header]):
        table.notes.append(
            f"The lines of {path.name} above line {header + 1} were taken as titles."
        )
    if any(row.get("") for row in rows):
        table.notes.append(f"A column of {path.name} has no heading, and was left out.")
    return table


def _all_records(
    path: Path, lines: list[str], first: int, delimiter: str
) -> list[tuple[int, list[str]]]:
    try:
        return list(_records(path, lines, first, delimiter, csv.QUOTE_MINIMAL))
    except ValueError:
        if delimiter in ",;":
            raise
        # Files parted by tabs or bars are often written with no quoting at all.
        return list(_records(path, lines, first, delimiter, csv.QUOTE_NONE))


def _records(
    path: Path, lines: list[str], first: int, delimiter: str, quoting: Any
) -> Iterator[tuple[int, list[str]]]:
    """Each record's line number and cells."""
    text = io.StringIO("\n".join(line.rstrip(" ") for line in lines[first:]))
    reader = csv.reader(
        text, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=delimiter != "|"
    )
    swallowed = re.compile(rf'\n"?[^\n]*{_SUFFIX}"? *{re.escape(delimiter)}', re.IGNORECASE)
    number = first + 1
    try:
        for cells in reader:
            if any("\n" in cell and swallowed.search(cell) for cell in cells):
                raise csv.Error("a quote is not closed")
            yield number, cells
            number = first + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {number}: {error}. A cell that starts with a quote must end with one, "
            "and have those inside it doubled."
        ) from None


def _from_json(path: Path, text: str) -> CaptionTable:
    content, decoder, at = [], json.JSONDecoder(object_pairs_hook=_without_repeats), 0
    visible = re.compile(r"\S")
    try:
        while found := visible.search(text, at):
            value, at = decoder.raw_decode(text, found.start())
            content.append(value)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}.") from None
    whole = content[0] if len(content) == 1 and path.suffix.lower() == ".json" else content
    try:
        rows, fixed = _json_rows(whole)
        columns = list(dict.fromkeys(key for row in rows for key in dict.keys(row)))
    except (KeyError, TypeError, AttributeError) as error:
        lack = f" (an entry lacks {error})" if isinstance(error, KeyError) else ""
        raise ValueError(
            f"{path} is not laid out as COCO's or Karpathy's captions, a list of records, or a "
            f"dict from file name to captions{lack}."
        ) from None
    if not rows:
        raise ValueError(f"{path} is empty.")
    return CaptionTable(columns, rows, fixed)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Row:
    """json itself would keep only the last of two captions under one name."""
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {key!r} twice. Put several captions in a list")
    return found


def _json_rows(content: Any) -> tuple[list[Row], bool]:
    match content:
        case {"images": list(images), "annotations": list(annotations)}:
            return _coco(images, annotations), True
        case {"images": list(images)} if images and "sentences" in images[0]:
            return [_karpathy(image) for image in images], True
        case {"images": list(records)} | {"annotations": list(records)} | list(records):
            return records, False
    if all(isinstance(value, dict) for value in content.values()):
        return [{**value, "image": name} for name, value in content.items()], False
    return [{"image": name, "caption": value} for name, value in content.items()], True


def _coco(images: list[Row], annotations: list[Row]) -> list[Row]:
    captions = defaultdict(list)
    for annotation in annotations:
        captions[str(annotation["image_id"])].append(annotation["caption"])
    if len({str(image["id"]) for image in images}) < len(images):
        raise KeyError("an id of its own")
    rows = [
        {key: value for key, value in image.items() if key not in ("id", "file_name")}
        | {"image": image["file_name"], "caption": captions.pop(str(image["id"]), [])}
        for image in images
    ]
    return rows + [{"image": f"image_id {key}", "caption": left} for key, left in captions.items()]


def _karpathy(image: Row) -> Row:
    own = ("filename", "sentences", "sentids", "imgid")
    captions = [sentence["raw"] for sentence in image["sentences"]]
    kept = {key: value for key, value in image.items() if key not in own}
    return kept | {"image": image["filename"], "caption": captions}
