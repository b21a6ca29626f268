"""Reading captions from JSON, and from the records of Parquet and Excel files."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from xmodal._captions.table import CaptionTable, Row, storable
from xmodal._tables.names import part_named


def from_objects(path: Path, content: Any) -> CaptionTable:
    try:
        rows, fixed = _rows(storable(content))
        columns = list(dict.fromkeys(key for row in rows for key in dict.keys(row)))
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        lack = f" (an entry lacks {error})" if isinstance(error, KeyError) else ""
        raise ValueError(
            f"{path} is not laid out as COCO's or Karpathy's captions, a list of records, or a "
            f"dict from file name to captions{lack}."
        ) from None
    if not rows:
        raise ValueError(f"{path} is empty.")
    return CaptionTable(columns, rows, fixed)


def _rows(content: Any) -> tuple[list[Row], bool]:
    match content:
        case {"images": list(images), "annotations": list(annotations)}:
            return _coco(images, annotations), True
        case {"images": list(images)} if images and "sentences" in images[0]:
            return [_karpathy(image) for image in images], True
        case {"images": list(records)} | {"annotations": list(records)} | list(records):
            return records, False
    if any(part_named(key) and _are_records(value) for key, value in content.items()):
        parts = {key: value for key, value in content.items() if _are_records(value)}
        return [{"split": part} | row for part, rows in parts.items() for row in rows], False
    if all(isinstance(value, dict) for value in content.values()):
        return [{**value, "image": name} for name, value in content.items()], False
    return [{"image": name, "caption": value} for name, value in content.items()], True


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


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
