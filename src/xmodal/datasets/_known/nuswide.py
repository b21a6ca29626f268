"""The official NUS-WIDE distribution: zipped, unpacked, or unpacked into one folder."""

import re
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._core.reading import reading
from xmodal.datasets._formats.arrays import Array, listing
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._formats.images import find_images
from xmodal.datasets._known.cache import cached
from xmodal.datasets._known.layouts import known_layout
from xmodal.datasets._known.nuswide_text import TextFile, parse_features, parse_labels
from xmodal.datasets._known.sources import NUS_WIDE
from xmodal.datasets._request import ReadRequest

_LABELS = re.compile(r"labels_(?P<concept>[^_]+)(_(?P<part>train|test))?\.txt")
_FOLDERS = re.compile("nus|groundtruth|labels|concept|low.?level|tags|imagelist|features", re.I)
_ARCHIVES = re.compile(r"(.*nus.*|groundtruth|concept.*|low.?level.*|imagelist|tags)\.zip", re.I)
#: The file of all the rows, and the pattern of the training and test files.
_FEATURES = {
    "BoW": ("BoW_int.dat", "BoW_{}_int.dat"),
    "Tags1k": ("AllTags1k.txt", "{}_Tags1k.dat"),
} | {
    name: (f"Normalized_{name}.dat", f"{{}}_Normalized_{name}.dat")
    for name in ("CH", "CM55", "CORR", "EDH", "WT")
}
_OWN = {n.format(p).lower() for ns in _FEATURES.values() for n in ns for p in ("Train", "Test")}
_OWN.add("concepts81.txt")
_IMAGE_LIST = ("Imagelist.txt", "{}Imagelist.txt")
_DEFAULT_VIEWS = {"BoW": "image", "Tags1k": "text"}
#: A folder with such files holds someone's own features, unless the ground truth is there too.
_OTHER_DATA = (".mat", ".npy", ".npz", ".h5", ".hdf5", ".zarr", ".parquet", ".csv", ".tsv")


def _find(path: Path) -> dict[str, TextFile] | None:
    """The distribution's files by their names in lower case, if `path` is NUS-WIDE."""
    if path.is_file() and path.suffix.lower() != ".zip":
        return None
    inside = list(path.iterdir()) if path.is_dir() else []
    is_root = any(child.stem.lower() in ("groundtruth", "alllabels") for child in inside)
    if not is_root and any(child.suffix.lower() in _OTHER_DATA for child in inside):
        return None
    found = list(_walk(path, 3))
    if path.is_file() and _ARCHIVES.fullmatch(path.name):
        siblings = sorted(p for p in path.parent.iterdir() if _ARCHIVES.fullmatch(p.name))
        found = [file for sibling in siblings for file in _walk(sibling, 0)] + found
    files = {file.name.lower(): file for file in sorted(found, key=lambda f: f.member is None)}
    in_place = any(re.search("AllLabels|TrainTestLabels", f"{f.path}{f.member}") for f in found)
    many = sum(bool(_LABELS.fullmatch(name)) for name in files) >= 81
    return files if in_place or many or _OWN & files.keys() else None


def _walk(path: Path, depth: int) -> Iterator[TextFile]:
    if path.is_dir():
        for child in sorted(path.iterdir()):
            if child.is_dir():
                if depth and _FOLDERS.search(child.name):
                    yield from _walk(child, depth - 1)
            elif child.suffix.lower() in (".txt", ".dat") or _ARCHIVES.fullmatch(child.name):
                yield from _walk(child, depth)
    elif path.suffix.lower() == ".zip":
        with reading(path, "a zip archive"), zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
        yield from (TextFile(path.resolve(), m.filename, m.file_size, m.CRC) for m in members)
    elif path.is_file():
        yield TextFile(path.resolve(), None, path.stat().st_size, path.stat().st_mtime_ns)


def read_nuswide(
    contents: Contents, request: ReadRequest, notes: list[str]
) -> dict[str, Any] | None:
    if (files := _find(path := contents.path)) is None:
        return None
    concepts = _concepts(path, files, notes)
    features = _wanted_features(path, files, request)
    needed = [(f"Labels_{concept}.txt", f"Labels_{concept}_{{}}.txt") for concept in concepts]
    needed += [_FEATURES[name] for name in features]
    parts = _parts(path, files, needed, request, has_features=bool(features))
    arrays = []
    for part in parts:
        sources = [files[_name(names, part).lower()] for names in needed]
        labels, images = _labels(sources[: len(concepts)], part, concepts, notes), None
        if listed := files.get(_name(_IMAGE_LIST, part).lower()):
            ids = np.array([line.replace("\\", "/") for line in listed.lines()])
            images = find_images(path if path.is_dir() else path.parent, ids)
            arrays.append(Array(f"{part}/ids", ids, listed.name))
        for name, file in zip(features, sources[len(concepts) :], strict=True):
            value = cached(file, partial(parse_features, file, name == "Tags1k"))
            title, shown = (
                f"{part}/{_DEFAULT_VIEWS.get(name, name)}",
                None if name == "Tags1k" else images,
            )
            arrays.append(Array(title, value, file.name, images=shown, also=(name,)))
        arrays.append(labels)
    if parts == ("all",) and request.split is None:
        notes.append("all the rows are read; split='official' asks for the official split")
    if len(features) < 2 and not request.views:
        lacking = [_FEATURES[name][0] for name in _DEFAULT_VIEWS if name not in features]
        notes.append(f"missing: {listing(lacking)}. {NUS_WIDE} (unpack any .rar)")
    return known_layout(contents, arrays, request)


def _name(names: tuple[str, str], part: str) -> str:
    return names[0] if part == "all" else names[1].format(part.title())


def _concepts(path: Path, files: dict[str, TextFile], notes: list[str]) -> list[str]:
    if "concepts81.txt" in files:
        if not (concepts := files["concepts81.txt"].lines()):
            raise ValueError("Concepts81.txt is empty.")
        return concepts
    concepts = sorted({found["concept"] for name in files if (found := _LABELS.fullmatch(name))})
    if not concepts:
        raise FileNotFoundError(f"{path} lacks the ground truth. {NUS_WIDE}")
    notes.append("there is no Concepts81.txt: the concepts are in alphabetical order")
    return concepts


def _wanted_features(path: Path, files: dict[str, TextFile], request: ReadRequest) -> list[str]:
    present = [
        name
        for name, names in _FEATURES.items()
        if any(_name(names, part).lower() in files for part in ("all", "train", "test"))
    ]
    if not (atoms := [name.rpartition("/")[2] for name in request.view_sources]):
        return [name for name in _DEFAULT_VIEWS if name in present]
    known = {name: name for name in _FEATURES} | {v: name for name, v in _DEFAULT_VIEWS.items()}
    if unknown := [atom for atom in atoms if atom not in known]:
        raise ValueError(f"NUS-WIDE has no view {unknown[0]!r}, only {listing(known)}.")
    return list(dict.fromkeys(known[atom] for atom in atoms))


def _parts(
    path: Path,
    files: dict[str, TextFile],
    needed: list[tuple[str, str]],
    request: ReadRequest,
    has_features: bool,
) -> tuple[str, ...]:
    """The official split or all the rows, whichever is complete and suits the request."""
    choices: list[tuple[str, ...]] = [("train", "test"), ("all",)]
    if "parts" in request.layout:
        choices = [tuple(request.layout["parts"])]
    elif not request.keeps_split or (request.split is None and not has_features):
        choices.reverse()
    elif request.split is not None:
        choices.pop()
    missing = {
        parts: [n for names in needed for p in parts if (n := _name(names, p)).lower() not in files]
        for parts in choices
    }
    parts = min(choices, key=lambda parts: len(missing[parts]))
    if missing[parts]:
        raise FileNotFoundError(f"{path} lacks {listing(missing[parts], 4)}. {NUS_WIDE}")
    return parts


def _labels(files: list[TextFile], part: str, concepts: list[str], notes: list[str]) -> Array:
    marks = cached(files, partial(parse_labels, files))
    for row, column in np.argwhere(marks > 1)[:5].tolist():
        notes.append(f"line {row + 1:,} of {files[column].name} is not 0 or 1, and is read as 0")
    origin = _name(("Labels_*.txt", "Labels_*_{}.txt"), part)
    return Array(f"{part}/labels", (marks == 1).view(np.uint8), origin, headings=concepts)
