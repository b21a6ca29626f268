"""The Wikipedia set of Rasiwasia et al., as distributed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from xmodal.datasets._formats.images import find_images
from xmodal.datasets._formats.text import opened
from xmodal.datasets._formats.variables import Variable, reading
from xmodal.datasets._known.sources import WIKIPEDIA

_FEATURES, _CATEGORIES = "raw_features.mat", "categories.list"
_LISTS = {part: f"{part}set_txt_img_cat.list" for part in ("train", "test")}


def is_wikipedia(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _LISTS.values())


def read_wikipedia(
    folder: Path, read: Callable[[Path], Any], encoding: str | None
) -> list[Variable]:
    if missing := [name for name in (_FEATURES, *_LISTS.values()) if not (folder / name).is_file()]:
        raise FileNotFoundError(f"{folder} lacks {' and '.join(missing)}. {WIKIPEDIA}")
    variables = read(folder / _FEATURES)
    names: list[str] = []
    if (folder / _CATEGORIES).is_file():
        with reading(folder / _CATEGORIES, "text"), opened(folder / _CATEGORIES, encoding) as text:
            lines = text.read().splitlines()
        names = [line.strip() for line in lines if line.strip()]
        variables.append(Variable("label_names", np.array(names), _CATEGORIES))
    for part, file in _LISTS.items():
        frame = read(folder / file).frame
        has_classes = frame.shape[1] == 3 and frame.dtypes.iloc[2].kind in "if"
        if not has_classes or frame.isna().any(axis=None):
            raise ValueError(f"Each line of {file} must hold a text id, an image id and a class.")
        texts, images, classes = (np.array(frame[column].tolist()) for column in frame)
        variables.append(Variable(f"L_{part}", classes, f"column 3 of {file}", "labels"))
        variables.append(Variable(f"id_{part}", texts, f"column 1 of {file}", "ids"))
        folders = {number: f"{name}/" for number, name in enumerate(names, 1)}
        files = [f"{folders.get(c, '')}{i}.jpg" for c, i in zip(classes, images, strict=True)]
        for variable in variables:
            if variable.name in (f"I_{part[:2]}", f"I_{part}"):
                variable.images = find_images(folder, np.array(files))
    return variables
