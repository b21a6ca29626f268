"""Which files of a folder hold data, and what reads each."""

import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

from xmodal._core.pictures import SUFFIXES
from xmodal.datasets._formats.hdf5 import read_hdf5
from xmodal.datasets._formats.numpy import read_npy, read_npz
from xmodal.datasets._formats.parquet import NUMBERED_PIECE, PIECE, pieces, read_parquet
from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.scipy import read_arff, read_matrix_market
from xmodal.datasets._formats.variables import Content, bare_name, listing, visible
from xmodal.datasets._formats.zarr import is_zarr, read_zarr
from xmodal.datasets._guess.cells import read_matlab
from xmodal.datasets._guess.names import part_named, role_of
from xmodal.datasets._guess.text import read_text

_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".list")
_BINARY: dict[str, Callable[[Path], Content]] = {
    ".mat": read_matlab,
    ".npy": read_npy,
    ".npz": read_npz,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), read_hdf5),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    ".mtx": read_matrix_market,
}
#: Beside other data, these are more often what it was made from.
_RAW = (".mtx", ".arff", ".gz")
_PICKLES = (".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib")
_ARCHIVES = (".zip", ".rar", ".7z", ".gz", ".tgz", ".tar", ".bz2", ".xz")
_NOT_READ = (".feather", ".arrow", ".xlsx", ".xls", ".safetensors", ".rds", ".rdata", ".h5ad")
_PROSE = ("readme", "license", "licence", "copying", "citation", "changelog", "requirements")
#: How far the search for misplaced data goes: its depth, and the subfolders of each folder.
_DEPTH, _BREADTH = 4, 20


def is_one_source(folder: Path) -> bool:
    """Whether a folder is a Zarr store, or one Parquet table in pieces."""
    return is_zarr(folder) or bool(pieces(folder))


def data_files(folder: Path, request: Request) -> tuple[list[Path], list[Path]]:
    """What to read of a folder and of its subfolders named train, test and so on; and what not."""
    paths = []
    for path in visible(folder):
        is_part = path.is_dir() and part_named(path.name) and not is_one_source(path)
        paths += visible(path) if is_part else [path]
    paths = list(dict.fromkeys(map(_whole_table, paths)))
    atoms = [atom for atom in request.atoms() if not re.search(r"^[/\\]|\.\.", atom)]
    files = [p for p in paths if _reader(p, request) and not p.name.lower().startswith(_PROSE)]
    deeper = filter(None, (_file_in(folder, atom) for atom in atoms))
    files = list(dict.fromkeys([*_without_raw(files, atoms), *deeper]))
    _refuse_pieces(files, request)
    opened = {above for file in files for above in file.parents if folder in above.parents}
    paths += [path for above in opened for path in map(_whole_table, visible(above))]
    return files, sorted(set(paths) - set(files) - opened)


def _without_raw(files: list[Path], atoms: list[str]) -> list[Path]:
    """Files of the raw kinds are read if they are named, or the others cannot hold two views."""
    usual = {path: bare_name(path) for path in files if path.suffix.lower() not in _RAW}
    roles = [r for r in map(role_of, usual.values()) if r not in ("labels", "ids", "split")]
    needed = roles in ([], ["image"], ["text"])

    def is_read(path: Path) -> bool:
        is_new = bare_name(path) not in usual.values()
        return path.name in atoms or (is_new and (needed or bare_name(path) in atoms))

    return [path for path in files if path in usual or is_read(path)]


def _file_in(folder: Path, atom: str) -> Path | None:
    """The file in a subfolder that a source such as sub/a.npy or sub/a.npz/image names."""
    steps = atom.split("/")
    for path in (folder.joinpath(*steps[:n]) for n in range(2, len(steps) + 1)):
        if path.suffix and path.exists():
            return path
    return None


def _whole_table(path: Path) -> Path:
    """train-00000-of-00002.parquet stands for train.parquet, if there is no such file."""
    found = NUMBERED_PIECE.fullmatch(path.name)
    whole = path.with_name(f"{found['table']}.parquet") if found else path
    return path if whole.exists() else whole


def _refuse_pieces(files: list[Path], request: Request) -> None:
    found = [file.name for file in files if PIECE.fullmatch(file.name)]
    if len(found) > 1 and not request.views:
        raise ValueError(
            f"{listing(found, 3)} look like pieces of one table. Join them, or give Parquet pieces "
            "a folder of their own; if they are views, name them with views=."
        )


def _reader(path: Path, request: Request) -> Callable[[Path], Content] | None:
    if is_zarr(path):
        return read_zarr
    if not path.is_file():
        return read_parquet if pieces(path) else None
    text, suffix = partial(read_text, request=request), path.suffix.lower()
    if not suffix:  # as in the UCI repository
        with path.open("rb") as file:
            return text if re.fullmatch(rb"[-+.,;eE\d\s]+", file.read(80)) else None
    if suffix == ".gz" and (suffix := Path(path.stem).suffix.lower()) not in (
        *_TEXT,
        ".mtx",
        ".arff",
    ):
        return None
    if suffix == ".arff":
        return partial(read_arff, encoding=request.encoding)
    return text if suffix in _TEXT else _BINARY.get(suffix)


def read_content(path: Path, request: Request) -> Content:
    if reader := _reader(path, request):
        return reader(path)
    if path.suffix.lower() in _PICKLES:
        raise ValueError(
            f"{path} is a pickle, which is never loaded because it can run code. "
            "Save its arrays with numpy.savez."
        )
    if path.suffix.lower() in _ARCHIVES:
        raise ValueError(f"{path} is an archive: unpack it first.")
    kinds = ", ".join([*_BINARY, ".arff", *_TEXT])
    raise ValueError(f"{path} is not a file of a kind that is read: {kinds} or Zarr.")


def holds_data(path: Path) -> bool:
    """Whether a file, or one in a folder, is of a kind that holds arrays or tables."""
    if path.name.lower().startswith(_PROSE):
        return False
    if path.is_dir():
        inside = islice(_listed(path), 100)
        return is_one_source(path) or any(holds_data(file) for file in inside if file.is_file())
    known = (*_BINARY, ".csv", ".tsv", ".arff", *_PICKLES, *_NOT_READ)
    return Path(path.name.lower().removesuffix(".gz")).suffix in known


def data_below(folder: Path, unread: list[Path]) -> str:
    """For a folder with nothing to read: where data is, or else what is there."""
    level = [path for path in unread if path.is_dir()]
    for _ in range(_DEPTH):
        if found := [str(path) for path in level if _is_data_set(path)]:
            return f" There is data in {listing(found, 4)}: give that folder."
        level = [p for above in level[:_BREADTH] for p in _listed(above) if p.is_dir()]
    files = [
        path.name for path in unread if path.is_file() and not path.name.lower().startswith(_PROSE)
    ]
    return f" Of a kind that is not read, it holds {listing(files)}." if files else ""


def _is_data_set(folder: Path) -> bool:
    inside = _listed(folder)
    subfolders = [path for path in inside if path.is_dir()][:_BREADTH]
    shown = [any(p.suffix.lower() in SUFFIXES for p in _listed(path)) for path in subfolders]
    parts = any(part_named(path.name) and holds_data(path) for path in subfolders)
    text = any(p.suffix.lower() in _TEXT and not p.name.lower().startswith(_PROSE) for p in inside)
    return (
        holds_data(folder) or text or parts or sum(shown) > 1 or any(map(is_one_source, subfolders))
    )


def _listed(folder: Path) -> list[Path]:
    try:
        return visible(folder)
    except OSError:
        return []
