"""The Wikipedia set of Rasiwasia et al., as distributed."""

from pathlib import Path

import numpy as np

from xmodal.datasets._images import find_images
from xmodal.datasets._matlab import read_matlab
from xmodal.datasets._sources import WIKIPEDIA
from xmodal.datasets._text import read_text
from xmodal.datasets._variables import Variable, reading

_FEATURES, _CATEGORIES = "raw_features.mat", "categories.list"
_LISTS = {part: f"{part}set_txt_img_cat.list" for part in ("train", "test")}


def is_wikipedia(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _LISTS.values())


def read_wikipedia(folder: Path) -> list[Variable]:
    if missing := [name for name in (_FEATURES, *_LISTS.values()) if not (folder / name).is_file()]:
        raise FileNotFoundError(f"{folder} lacks {' and '.join(missing)}. {WIKIPEDIA}")
    variables = read_matlab(folder / _FEATURES)
    names: list[str] = []
    if (folder / _CATEGORIES).is_file():
        with reading(folder / _CATEGORIES, "UTF-8 text"):
            lines = (folder / _CATEGORIES).read_text("utf-8-sig").splitlines()
        names = [line.strip() for line in lines if line.strip()]
        variables.append(Variable("label_names", np.array(names), _CATEGORIES))
    for part, file in _LISTS.items():
        frame = read_text(folder / file).frame
        if (
            frame.shape[1] != 3
            or frame.dtypes.iloc[2].kind not in "if"
            or frame.isna().any(axis=None)
        ):
            raise ValueError(f"Each line of {file} must hold a text id, an image id and a class.")
        texts, images, classes = (np.array(frame[column].tolist()) for column in frame)
        variables.append(Variable(f"L_{part}", classes, f"column 3 of {file}", "labels"))
        variables.append(Variable(f"id_{part}", texts, f"column 1 of {file}", "ids"))
        folders = {number: f"{name}/" for number, name in enumerate(names, 1)}
        files = [f"{folders.get(c, '')}{i}.jpg" for c, i in zip(classes, images, strict=True)]
        for variable in variables:
            if (variable.stem, variable.part) == ("I", part):
                variable.images = find_images(folder, np.array(files))
    return variables
