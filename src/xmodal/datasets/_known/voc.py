"""Hwang and Grauman's features of PASCAL VOC 2007."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from xmodal.datasets._formats.images import find_images
from xmodal.datasets._formats.matlab import read_tree
from xmodal.datasets._formats.variables import Variable, reading
from xmodal.datasets._known.sources import VOC

_N_TAGS = 399


def is_voc(variables: list[Variable]) -> bool:
    """Whether variables read in the ordinary way turned out to be these files."""
    return any("D1/taglist" in variable.name for variable in variables)


def read_voc(path: Path, read: Callable[[Path], Any], notes: list[str]) -> list[Variable]:
    """The folder that holds train.mat and test.mat, or one such file."""
    folder = path if path.is_dir() else path.parent
    files = {part: folder / f"{part}.mat" for part in ("train", "test")}
    if not path.is_dir():
        files = {"all": path}
    if missing := [file.name for file in files.values() if not file.is_file()]:
        raise FileNotFoundError(f"{folder} lacks {' and '.join(missing)}. {VOC}")
    n_tags, variables = _count_tags(folder / "voc.mat", read), []
    for part, file in files.items():
        tree = read_tree(file)
        with reading(file, "Hwang and Grauman's VOC 2007"):
            variables += _variables(tree, part, file, n_tags)
    notes.append("text is each tag's absolute rank feature, 1 / log2(1 + its first position)")
    return variables


def _count_tags(file: Path, read: Callable[[Path], Any]) -> int:
    if not file.is_file():
        return _N_TAGS
    sizes = [v.size for v in read(file) if v.is_vector and not v.numeric]
    return max(sizes, default=_N_TAGS)


def _variables(tree: dict[str, Any], part: str, file: Path, n_tags: int) -> list[Variable]:
    def field(name: str) -> list[np.ndarray]:
        values = []
        for struct in ("D1", "D2"):
            if not isinstance(tree.get(struct), dict) or name not in tree[struct]:
                raise ValueError(f"it has no struct array {struct} with the field {name}")
            found = tree[struct][name]
            values += found if isinstance(found, list) else [found]
        return [np.ravel(value) for value in values]

    def variable(name: str, source: str, value: np.ndarray, role: str) -> Variable:
        return Variable(f"{part}/{name}", value, f"{source} in {file.name}", role)

    names = np.concatenate(field("filename"))
    image = variable("image", "gist", np.stack(field("gist")), "view")
    image.aliases, image.images = ["gist"], find_images(file.parent, names)
    text = variable("text", "taglist", _absolute_ranks(field("taglist"), n_tags), "view")
    text.aliases = ["taglist", "tags"]
    labels = variable("labels", "objectcount", np.stack(field("objectcount")) > 0, "labels")
    others = [
        variable(n, n, np.stack(field(n)), "spare") for n in ("color", "bow") if n in tree["D1"]
    ]
    for other in others:
        other.images = image.images
    return [image, text, labels, variable("id", "filename", names, "ids"), *others]


def _absolute_ranks(tag_lists: list[np.ndarray], n_tags: int) -> np.ndarray:
    ranks = np.zeros((len(tag_lists), n_tags))
    for row, tags in enumerate(tag_lists):
        if not np.isin(tags, np.arange(1, n_tags + 1)).all():
            raise ValueError(f"the taglist of image {row + 1} is not numbers from 1 to {n_tags}")
        distinct, first = np.unique(tags.astype(int), return_index=True)
        ranks[row, distinct - 1] = 1 / np.log2(2 + first)
    return ranks
