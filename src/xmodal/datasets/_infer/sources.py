"""Which files of a folder hold data."""

import re
from collections import defaultdict
from pathlib import Path

from xmodal._tables.names import part_named
from xmodal._tables.text import COMPRESSED, bare_name, suffix_of
from xmodal._tables.typed import JSON_LINES, PARQUET, SPREADSHEET
from xmodal.datasets._formats.arrays import listing, visible
from xmodal.datasets._formats.contents import Contents, is_readable
from xmodal.datasets._formats.pieces import Piece, form, piece_of, pieces
from xmodal.datasets._names import role_of

#: Next to other data, files of these kinds are usually its raw input.
_RAW = (".mtx", ".arff", *COMPRESSED, *JSON_LINES, *SPREADSHEET)
_PROSE = ("readme", "license", "licence", "copying", "citation", "changelog", "requirements")


def data_files(contents: Contents, atoms: list[str]) -> list[Path]:
    """What to read of a folder, of its subfolders named train, test and so on, and by name."""
    folder = contents.path
    files = _files_in(folder)
    if not files and (folder / "data").is_dir():  # as on the Hugging Face Hub
        files = _files_in(folder / "data")
    files = _without_raw(_with_pieces_joined(contents, files, atoms), atoms)
    for steps in (atom.split("/") for atom in atoms if not re.search(r"^[/\\]|\.\.|:", atom)):
        deeper = (folder.joinpath(*steps[:n]) for n in range(2, len(steps) + 1))
        if not set(files) & {*folder.joinpath(*steps).parents}:
            files += [path for path in deeper if path.suffix and path.exists()][:1]
    return list(dict.fromkeys(files))


def _files_in(folder: Path) -> list[Path]:
    paths = []
    for path in visible(folder):
        is_part = path.is_dir() and part_named(path.name) and not is_readable(path)
        paths += visible(path) if is_part else [path]
    return [p for p in paths if not p.name.lower().startswith(_PROSE) and is_readable(p)]


def _with_pieces_joined(contents: Contents, files: list[Path], atoms: list[str]) -> list[Path]:
    """train-00000-of-00002.parquet stands for train.parquet, if there is no such file."""
    series: dict[Path, list[Piece]] = defaultdict(list)
    for piece in filter(None, map(piece_of, filter(Path.is_file, files))):
        series[piece.path.with_name(piece.whole)].append(piece)
    wholes: dict[Path, Path] = {}
    for whole, found in series.items():
        names = {name for piece in found for name in (piece.path.name, bare_name(piece.path))}
        if whole.exists() or names & {atom.split("/")[0] for atom in atoms}:
            continue
        is_told = found[0].sure or {whole.name, bare_name(whole)} & set(atoms)
        others = [file for file in files if file not in {piece.path for piece in found}]
        if (len(found) > 1 or found[0].total) and (is_told or _are_pieces(contents, found, others)):
            wholes |= {piece.path: whole for piece in found}
    return list(dict.fromkeys(wholes.get(file, file) for file in files))


def _are_pieces(contents: Contents, found: list[Piece], others: list[Path]) -> bool:
    """Whether numbered files are pieces. feat_1.npy and feat_2.npy could be two views."""
    numbers = sorted(piece.number for piece in found)
    if numbers[0] > 1 and numbers[-1] - numbers[0] >= len(numbers):  # resnet_50 and resnet_101
        return False
    files = [piece.path.relative_to(contents.path).as_posix() for piece in found]
    trial = Contents(contents.path, contents.encoding, contents.dialect_of, contents.layout)
    if form(trial.read(files[0])) != form(trial.read(files[1])):
        return False
    alike = filter(None, map(piece_of, others))
    if len(set(numbers) & {piece.number for piece in alike}) > 1:
        return True
    names, whole = [bare_name(piece.path) for piece in found], bare_name(Path(found[0].whole))
    raise ValueError(
        f"{listing(names, 4)} may be views, or the pieces of one. Name them with views=, each by "
        f"itself as in {names[0]!r}, or together as {whole!r}."
    )


def _without_raw(files: list[Path], atoms: list[str]) -> list[Path]:
    """Raw files and folders of pieces are read if named, or if the rest cannot hold two views."""

    def is_raw(path: Path) -> bool:
        first = pieces(path)[:1] if path.is_dir() else []
        return path.suffix.lower() in _RAW or any(suffix_of(p.path) not in PARQUET for p in first)

    usual = {path: bare_name(path) for path in files if not is_raw(path)}
    roles = [role_of(name) for name in usual.values() if not name.startswith("meta")]
    needed = [r for r in roles if r not in ("labels", "ids", "split")] in ([], ["image"], ["text"])

    def is_read(path: Path) -> bool:
        name = bare_name(path)
        is_wanted = needed or name in atoms or role_of(name) in ("labels", "split")
        return path.name in atoms or (name not in usual.values() and is_wanted)

    return [path for path in files if path in usual or is_read(path)]
