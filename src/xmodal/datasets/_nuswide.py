"""The official NUS-WIDE distribution: zipped, unpacked, or unpacked into one folder."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from scipy import sparse

from xmodal._core.memory import require_memory
from xmodal._core.work import Work
from xmodal.datasets._cache import cached
from xmodal.datasets._images import find_images
from xmodal.datasets._request import Request
from xmodal.datasets._sources import NUS_WIDE
from xmodal.datasets._variables import Variable, listing, reading

_LABELS = re.compile(r"labels_(?P<concept>[^_]+)(_(?P<part>train|test))?\.txt")
_FOLDERS = re.compile("nus|groundtruth|labels|concept|low.?level|tags|imagelist|features", re.I)
_ARCHIVES = re.compile(r"(.*nus.*|groundtruth|concept.*|low.?level.*|imagelist|tags)\.zip", re.I)
#: The file of all the rows, and the pattern of the training and test files.
_FEATURES = {
    "BoW": ("BoW_int.dat", "BoW_{}_int.dat"),
    "Tags1k": ("AllTags1k.txt", "{}_Tags1k.dat"),
    **{
        name: (f"Normalized_{name}.dat", f"{{}}_Normalized_{name}.dat")
        for name in ("CH", "CM55", "CORR", "EDH", "WT")
    },
}
_IMAGE_LIST = ("Imagelist.txt", "{}Imagelist.txt")
_DEFAULT_VIEWS = {"BoW": "image", "Tags1k": "text"}
#: A folder with such files holds someone's own features, unless the ground truth is there too.
_OTHER_DATA = (".mat", ".npy", ".npz", ".h5", ".hdf5", ".zarr", ".parquet", ".csv", ".tsv")
_BLOCK_LINES = 4096


@dataclass(frozen=True)
class _File:
    """A file on disk or in a zip archive. Its `repr` changes when it does."""

    path: Path
    member: str | None
    size: int
    version: int

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name if self.member else self.path.name

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        place = f"{self.member} in {self.path}" if self.member else self.path
        with reading(place, "a file of NUS-WIDE"):
            if self.member is None:
                with self.path.open(encoding="utf-8-sig") as file:
                    yield file
            else:
                with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as raw:
                    yield io.TextIOWrapper(raw, "utf-8-sig")

    def lines(self) -> list[str]:
        require_memory(40 * self.size, f"Reading {self.name}")
        with self.open() as file:
            return [line for line in map(str.strip, file.read().splitlines()) if line]


def find_nuswide(path: Path) -> dict[str, _File] | None:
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
    own = {"concepts81.txt"} | {
        name.format(part).lower()
        for names in _FEATURES.values()
        for name in names
        for part in ("Train", "Test")
    }
    in_place = any(re.search("AllLabels|TrainTestLabels", f"{f.path}{f.member}") for f in found)
    many = sum(bool(_LABELS.fullmatch(name)) for name in files) >= 81
    return files if in_place or many or own & files.keys() else None


def _walk(path: Path, depth: int) -> Iterator[_File]:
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
        yield from (_File(path.resolve(), m.filename, m.file_size, m.CRC) for m in members)
    elif path.is_file():
        yield _File(path.resolve(), None, path.stat().st_size, path.stat().st_mtime_ns)


def read_nuswide(
    path: Path, files: dict[str, _File], request: Request, notes: list[str]
) -> list[Variable]:
    concepts = _concepts(path, files, notes)
    features = _wanted_features(path, files, request)
    needed = [(f"Labels_{concept}.txt", f"Labels_{concept}_{{}}.txt") for concept in concepts]
    needed += [_FEATURES[name] for name in features]
    parts = _parts(path, files, needed, request, has_features=bool(features))
    variables = []
    for part in parts:
        sources = [files[_name(names, part).lower()] for names in needed]
        ids = images = None
        if listed := files.get(_name(_IMAGE_LIST, part).lower()):
            ids = np.array([line.replace("\\", "/") for line in listed.lines()])
            images = find_images(path if path.is_dir() else path.parent, ids)
            variables.append(Variable(f"{part}/id", ids, listed.name, "ids"))
        labels = _labels(sources[: len(concepts)], part, notes)
        labels.columns = concepts
        variables.append(labels)
        if ids is not None and len(ids) != len(labels.value):
            raise ValueError(f"The {part} image list and labels have different numbers of lines.")
        for name, file in zip(features, sources[len(concepts) :], strict=True):
            value = cached(file, partial(_parse, file, name == "Tags1k"))
            view = Variable(f"{part}/{_DEFAULT_VIEWS.get(name, name)}", value, file.name, "view")
            view.aliases, view.images = [name], None if name == "Tags1k" else images
            variables.append(view)
    if len(features) < 2 and not request.views:
        lacking = [_FEATURES[name][0] for name in _DEFAULT_VIEWS if name not in features]
        notes.append(f"missing: {listing(lacking)}. {NUS_WIDE} (unpack any .rar)")
    return variables


def _name(names: tuple[str, str], part: str) -> str:
    return names[0] if part == "all" else names[1].format(part.title())


def _concepts(path: Path, files: dict[str, _File], notes: list[str]) -> list[str]:
    if "concepts81.txt" in files and (concepts := files["concepts81.txt"].lines()):
        return concepts
    concepts = sorted({found["concept"] for name in files if (found := _LABELS.fullmatch(name))})
    if not concepts:
        raise FileNotFoundError(f"{path} lacks the ground truth. {NUS_WIDE}")
    notes.append("there is no Concepts81.txt: the concepts are in alphabetical order")
    return concepts


def _wanted_features(path: Path, files: dict[str, _File], request: Request) -> list[str]:
    present = [
        name
        for name, names in _FEATURES.items()
        if any(_name(names, part).lower() in files for part in ("all", "train", "test"))
    ]
    if not request.views:
        return [name for name in _DEFAULT_VIEWS if name in present]
    known = {name: name for name in _FEATURES} | {v: name for name, v in _DEFAULT_VIEWS.items()}
    if unknown := [atom for atom in request.atoms("views") if atom not in known]:
        raise ValueError(f"NUS-WIDE has no view {unknown[0]!r}, only {listing(known)}.")
    return list(dict.fromkeys(known[atom] for atom in request.atoms("views")))


def _parts(
    path: Path,
    files: dict[str, _File],
    needed: list[tuple[str, str]],
    request: Request,
    has_features: bool,
) -> tuple[str, ...]:
    """The official split or all the rows: what suits the request, of what is there in full."""
    choices: list[tuple[str, ...]] = [("train", "test"), ("all",)]
    if not request.keeps_split or (request.split is None and not has_features):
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


def _labels(files: list[_File], part: str, notes: list[str]) -> Variable:
    marks = cached(files, partial(_parse_labels, files))
    for row, column in np.argwhere(marks > 1)[:5].tolist():
        notes.append(f"line {row + 1:,} of {files[column].name} is not 0 or 1, and is read as 0")
    origin = _name(("Labels_*.txt", "Labels_*_{}.txt"), part)
    return Variable(f"{part}/labels", (marks == 1).view(np.uint8), origin, "labels")


def _parse_labels(files: list[_File]) -> np.ndarray:
    """The 0/1 matrix, with a 2 for the stray negative number of the official files."""
    columns: list[np.ndarray] = []
    for file in files:
        require_memory(8 * file.size, f"Reading {file.name}")
        with file.open() as text:
            values = _numbers(text.read(), np.int64)
            stray = values < -1
            if values.shape[1] != 1 or stray.sum() > 1 or not (stray | (values >> 1 == 0)).all():
                raise ValueError("each line must be 0 or 1")
            if columns and len(values) != len(columns[0]):
                expected = f"{files[0].name} has {len(columns[0]):,}"
                raise ValueError(f"it has {len(values):,} lines, but {expected}")
        columns.append(np.where(stray, 2, values).astype(np.uint8))
    return np.hstack(columns)


def _numbers(text: str, dtype: type) -> np.ndarray:
    """Rows of numbers between blanks. Rows of single digits, most of the bytes, need no parser."""
    if not text.strip():
        raise ValueError("it is empty")
    width = text.find("\n") + 1
    if text.isascii() and width > 1 and len(text) % width == 0:
        grid = np.frombuffer(text.encode(), np.uint8).reshape(-1, width)
        digits, gaps = grid[:, : width - 1 : 2] - ord("0"), grid[:, 1 : width - 1 : 2]
        blank = ((gaps == ord(" ")) | (gaps == ord("\t"))).all()
        if blank and (digits < 10).all() and (grid[:, -1] == ord("\n")).all():
            return digits.astype(dtype)
    return np.loadtxt(io.StringIO(text), dtype, comments=None, ndmin=2)


def _parse(file: _File, as_sparse: bool) -> Any:
    """A table of features as float32, a block of lines at a time."""
    if not as_sparse:
        require_memory(4 * file.size, f"Reading {file.name}")
    blocks: list[Any] = []
    with file.open() as text, Work().bar(f"Reading {file.name}", None) as step:
        filled = (line for line in text if not line.isspace())
        while lines := list(islice(filled, _BLOCK_LINES)):
            try:
                block = _numbers("".join(lines), np.float32)
            except ValueError as error:
                where = f"counting rows from line {len(blocks) * _BLOCK_LINES + 1:,}"
                raise ValueError(f"{str(error).partition(';')[0]} ({where})") from error
            blocks.append(sparse.csr_array(block) if as_sparse else block)
            step()
        if not blocks:
            raise ValueError("it is empty")
        return sparse.vstack(blocks, format="csr") if as_sparse else np.concatenate(blocks)
