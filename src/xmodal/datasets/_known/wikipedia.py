"""The Wikipedia set of Rasiwasia et al., as distributed."""

from typing import Any

import numpy as np

from xmodal._tables.text import read_text
from xmodal.datasets._formats.arrays import Array
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._formats.images import find_images
from xmodal.datasets._known.layouts import known_layout
from xmodal.datasets._known.sources import WIKIPEDIA
from xmodal.datasets._request import ReadRequest

_FEATURES, _CATEGORIES = "raw_features.mat", "categories.list"
_LISTS = {part: f"{part}set_txt_img_cat.list" for part in ("train", "test")}


def read_wikipedia(
    contents: Contents, request: ReadRequest, notes: list[str]
) -> dict[str, Any] | None:
    folder = contents.path
    if not any((folder / name).is_file() for name in _LISTS.values()):
        return None
    if missing := [name for name in (_FEATURES, *_LISTS.values()) if not (folder / name).is_file()]:
        raise FileNotFoundError(f"{folder} lacks {' and '.join(missing)}. {WIKIPEDIA}")
    listed = folder / _CATEGORIES
    lines = read_text(listed, request.encoding).splitlines() if listed.is_file() else []
    names = dict(enumerate(filter(None, map(str.strip, lines)), 1))
    arrays = [Array("label_names", np.array([*names.values()]), _CATEGORIES)] * bool(names)
    for part, file in _LISTS.items():
        texts, images, classes = (contents.array(f"{file}/#{n}").values for n in (1, 2, 3))
        if classes.dtype.kind != "i":
            raise ValueError(f"Each line of {file} must hold a text id, an image id and a class.")
        files = [f"{names.get(c, '.')}/{i}.jpg" for c, i in zip(classes, images, strict=True)]
        shown = {"image": find_images(folder, np.array(files))}
        for view, letter in (("image", "I"), ("text", "T")):
            name = f"{letter}_{part[:2]}"
            value, also = contents.array(f"{_FEATURES}/{name}").value, (letter, name)
            arrays.append(Array(f"{part}/{view}", value, name, images=shown.get(view), also=also))
        arrays.append(Array(f"{part}/labels", classes, f"column 3 of {file}", also=("L",)))
        arrays.append(Array(f"{part}/ids", texts, f"column 1 of {file}", also=("id",)))
    layout = known_layout(contents, arrays, request)
    if names and request.labels is None:
        layout["label_names"] = {"source": "label_names", "counts_from": 1}
    return layout
