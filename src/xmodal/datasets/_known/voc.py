"""Hwang and Grauman's features of PASCAL VOC 2007."""

from pathlib import Path
from typing import Any

import numpy as np

from xmodal._core.reading import reading
from xmodal.datasets._formats.arrays import Array
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._formats.images import find_images
from xmodal.datasets._formats.matlab import read_matlab, read_tree
from xmodal.datasets._known.layouts import known_layout
from xmodal.datasets._known.sources import VOC
from xmodal.datasets._request import ReadRequest

_N_TAGS = 399


def read_voc(contents: Contents, request: ReadRequest, notes: list[str]) -> dict[str, Any] | None:
    """The folder that holds train.mat and test.mat, or one such file."""
    path = contents.path
    folder = path if path.is_dir() else path.parent
    files = {p: folder / f"{p}.mat" for p in ("train", "test")} if path.is_dir() else {"all": path}
    there: list[Any] = [
        contents.read(f.name) for f in files.values() if f.suffix == ".mat" and f.is_file()
    ]
    if not any(array.name.startswith("D1/taglist") for arrays in there for array in arrays):
        return None
    if missing := [file.name for file in files.values() if not file.is_file()]:
        raise FileNotFoundError(f"{folder} lacks {' and '.join(missing)}. {VOC}")
    tags = read_matlab(folder / "voc.mat") if (folder / "voc.mat").is_file() else []
    n_tags, arrays = (
        max((a.size for a in tags if a.is_vector and not a.numeric), default=_N_TAGS),
        [],
    )
    for part, file in files.items():
        tree = read_tree(file)
        with reading(file, "Hwang and Grauman's VOC 2007"):
            arrays += _arrays(tree, part, file, n_tags)
    notes.append("text is each tag's absolute rank feature, 1 / log2(1 + its first position)")
    return known_layout(contents, arrays, request)


def _arrays(tree: dict[str, Any], part: str, file: Path, n_tags: int) -> list[Array]:
    def field(name: str) -> list[np.ndarray]:
        values = []
        for struct in ("D1", "D2"):
            if not isinstance(tree.get(struct), dict) or name not in tree[struct]:
                raise ValueError(f"it has no struct array {struct} with the field {name}")
            found = tree[struct][name]
            values += found if isinstance(found, list) else [found]
        return [np.ravel(value) for value in values]

    def array(name: str, source: str, value: np.ndarray, images: Any = None) -> Array:
        also = (source, "tags") if name == "text" else (source,)
        return Array(f"{part}/{name}", value, f"{source} in {file.name}", images=images, also=also)

    names = np.concatenate(field("filename"))
    images = find_images(file.parent, names)
    others = [name for name in ("color", "bow") if name in tree["D1"]]
    return [
        array("image", "gist", np.stack(field("gist")), images=images),
        array("text", "taglist", _absolute_ranks(field("taglist"), n_tags)),
        array("labels", "objectcount", np.stack(field("objectcount")) > 0),
        array("ids", "filename", names),
        *(array(name, name, np.stack(field(name)), images=images) for name in others),
    ]


def _absolute_ranks(tag_lists: list[np.ndarray], n_tags: int) -> np.ndarray:
    ranks = np.zeros((len(tag_lists), n_tags))
    for row, tags in enumerate(tag_lists):
        if not np.isin(tags, np.arange(1, n_tags + 1)).all():
            raise ValueError(f"the taglist of image {row + 1} is not numbers from 1 to {n_tags}")
        distinct, first = np.unique(tags.astype(int), return_index=True)
        ranks[row, distinct - 1] = 1 / np.log2(2 + first)
    return ranks
