"""The arrays of a file or folder, looked up by source name. Each file is read once."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from xmodal._core.on_disk import as_matrix, join
from xmodal._core.reading import reading
from xmodal._tables.numeric import Dialect, read_frame
from xmodal._tables.text import COMPRESSED, suffix_of
from xmodal._tables.typed import JSON_LINES, PARQUET, SPREADSHEET
from xmodal.datasets._formats import pieces
from xmodal.datasets._formats.arrays import Array, listing
from xmodal.datasets._formats.hdf5 import read_hdf5
from xmodal.datasets._formats.matlab import read_matlab
from xmodal.datasets._formats.numpy import read_npy, read_npy_piece, read_npz, read_safetensors
from xmodal.datasets._formats.parquet import read_json_lines, read_parquet
from xmodal.datasets._formats.scipy import read_arff, read_matrix_market
from xmodal.datasets._formats.table import Content, Table
from xmodal.datasets._formats.zarr import is_zarr, read_zarr

TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".list")
_HDF5 = (".h5", ".hdf5", ".hdf")
_ARRAYS = {".mat": read_matlab, ".npy": read_npy, ".npz": read_npz, ".mtx": read_matrix_market}
_ARRAYS[".safetensors"] = read_safetensors
_COMPRESSIBLE = (*TEXT, *JSON_LINES, ".arff", ".mtx")
_KINDS = (*_ARRAYS, *_HDF5, *PARQUET, *SPREADSHEET, *TEXT, *JSON_LINES, ".arff")
_PICKLES = (".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib")
_ARCHIVES = (".zip", ".rar", ".7z", ".tgz", ".tar", *COMPRESSED)


def is_readable(path: Path) -> bool:
    """Whether a path can be read as one file of arrays or one table. Some folders can."""
    if is_zarr(path):
        return True
    if not path.is_file():
        first = [piece.path for piece in pieces.pieces(path)[:1]]
        # A folder of numbered .txt files has a caption for each photo.
        return any(is_readable(f) and not (path.is_dir() and f.suffix == ".txt") for f in first)
    if not path.suffix:  # as in the UCI repository
        with path.open("rb") as file:
            return bool(re.fullmatch(rb"[-+.,;eE\d\s]+", file.read(80)))
    return suffix_of(path) in (_COMPRESSIBLE if path.suffix.lower() in COMPRESSED else _KINDS)


class Place(NamedTuple):
    """What one name of a source means: an array, or else some columns of a table."""

    file: str
    suffix: str
    array: Array | None
    columns: list[int]


class Contents:
    """The files under a path, by their paths within it. A path that is one file has its own name.

    Parameters
    ----------
    dialect_of : callable
        Gives the dialect of a text table, from its name here and its first file.
    layout : dict
        Its "incomplete" accepts a file that lacks pieces or chunks, and "partial" empty rows.

    Attributes
    ----------
    files : dict
        What has been read. A public data set's arrays stand under "", whatever files held them.
    """

    def __init__(self, path: Path, encoding: str | None, dialect_of: Callable, layout: Any) -> None:
        self.path, self.encoding, self.dialect_of, self.layout = path, encoding, dialect_of, layout
        self.complete, self.partial = not layout.get("incomplete"), bool(layout.get("partial"))
        # A folder of feat_1.npy and feat_2.npy may hold two views, unless it is called feat.
        is_open = any(
            not (p.sure or p.whole.startswith(path.stem)) for p in pieces.pieces(path)[:1]
        )
        self.is_folder = path.is_dir() and (not is_readable(path) or (is_open and not path.suffix))
        self.files: dict[str, Content] = {}
        self.dialects: dict[str, Dialect] = {}
        self._arrays: dict[tuple[str, ...], Array] = {}

    def read(self, file: str) -> Content:
        if file not in self.files:
            path = self.path / file if self.is_folder else self.path
            self.files[file] = self._labelled(self._read(file, path), file)
        return self.files[file]

    def read_again(self, file: str, dialect: Dialect) -> None:
        self.dialects[file] = dialect
        del self.files[file]

    def close(self) -> None:
        """Give back the memory of the tables, which Arrow would keep for itself."""
        self.files, self._arrays = {}, {}
        if arrow := sys.modules.get("pyarrow"):
            arrow.default_memory_pool().release_unused()

    def _read(self, file: str, path: Path) -> Content:
        if is_zarr(path):
            return read_zarr(path, self.complete)
        if not (found := pieces.pieces(path)):
            return self._read_file(file, path)
        pieces.refuse_logged(path)
        if self.complete:
            pieces.require_all(found)
        if (suffix := suffix_of(found[0].path)) in PARQUET:
            return read_parquet(path, {piece.path: piece.number for piece in found})
        if any("=" in step for step in found[0].path.relative_to(path.parent).parts[1:-1]):
            raise ValueError(f"{path} is partitioned by a column, which only Parquet may be.")
        read = read_npy_piece if suffix == ".npy" else partial(self._read_file, file)
        return pieces.joined(found, [read(piece.path) for piece in found])

    def _read_file(self, file: str, path: Path) -> Content:
        suffix = suffix_of(path)
        if path.suffix.lower() in _PICKLES:
            raise ValueError(
                f"{path} is a pickle, which is never loaded because it can run code. "
                "Save its arrays with numpy.savez or as safetensors."
            )
        if not is_readable(path):
            kinds = f"not of a kind that is read: {listing(_KINDS, 30)} or Zarr"
            is_archive = path.suffix.lower() in _ARCHIVES
            raise ValueError(f"{path} is {'an archive: unpack it' if is_archive else kinds}.")
        if suffix in _ARRAYS:
            return _ARRAYS[suffix](path)
        if suffix in _HDF5:
            return read_hdf5(path, self.complete)
        if suffix in PARQUET:
            return read_parquet(path, {path: 0})
        if suffix in (".arff", *JSON_LINES):
            return (read_arff if suffix == ".arff" else read_json_lines)(path, self.encoding)
        with reading(path, "a table of text"):
            if file not in self.dialects:
                self.dialects[file] = self.dialect_of(file, path)
            return Table(**read_frame(path, self.encoding, self.dialects[file]))

    def _labelled(self, content: Content, file: str) -> Content:
        """Record the file's name in each of its arrays."""
        if isinstance(content, Table):
            apart = [self._as_column(array, content, file) for array in content.apart]
            return replace(content, file=file, apart=apart)
        within = f" in {file}" * self.is_folder
        return [replace(a, file=file, origin=a.name + within if a.name else file) for a in content]

    def _as_column(self, array: Array, table: Table, file: str) -> Array:
        problem = None if self.partial and array.absent is not None else array.problem
        origin = f"column {array.name} of {file}"
        return replace(array, file=file, origin=origin, pieces=table.pieces, problem=problem)

    def address(self, file: str, name: str) -> str:
        """What a layout calls an array or some columns of a file."""
        return f"{file}/{name}" if self.is_folder and file and name else name or file

    def array(self, source: str | Sequence[str]) -> Array:
        """The array that a source names. Several names are joined side by side."""
        names = (source,) if isinstance(source, str) else tuple(source)
        if names not in self._arrays:
            blocks = list(self._blocks([self.place(name) for name in names]))
            self._arrays[names] = blocks[0] if len(blocks) == 1 else _side_by_side(blocks)
        return self._arrays[names]

    def ids(self, source: str | Sequence[str]) -> Array:
        """The ids that a source names. Several vectors, such as index levels, are combined."""
        if isinstance(source, str) or len(source) == 1:
            array = self.array(source)
            if not array.is_vector:
                raise ValueError(array.problem or f"{array} is no vector.")
            return array
        levels = [self.ids(name) for name in source]
        rows = zip(*(level.names.tolist() for level in levels), strict=True)
        values = np.array(["/".join(map(str, row)) for row in rows])
        return Array("index", values, f"the index of {levels[0].file}", levels[0].file)

    def _blocks(self, places: list[Place]) -> Iterator[Array]:
        for (file, suffix, array), run in groupby(places, lambda place: place[:3]):
            table: Any = self.files[file]
            array = array or table.array([i for place in run for i in place.columns])
            if suffix == ".header":
                array = Array("", np.array(array.headings or []), f"the header of {file}", file)
            elif suffix and len(array.shape) > 1:
                array = array.transposed()
            yield array

    def place(self, name: str) -> Place:
        for bare in dict.fromkeys([name, name.removesuffix(".T"), name.removesuffix(".header")]):
            for file, inner in self._files_for(bare):
                array, columns = _within(self.read(file), inner)
                if array or columns:
                    return Place(file, name[len(bare) :], array, columns)
        raise ValueError(f"The layout names {name!r}, which is not there.")

    def _files_for(self, name: str) -> Iterator[tuple[str, str]]:
        if "" in self.files:
            yield "", name
        steps = PurePosixPath(name).parts
        if not self.is_folder and "" not in self.files:
            yield self.path.name, "" if name == self.path.name else name
        elif self.is_folder and ".." not in steps and not Path(name).anchor:
            for file in ("/".join(steps[: n + 1]) for n in range(len(steps))):
                if file in self.files or is_readable(self.path / file):
                    yield file, name[len(file) + 1 :]


def _within(content: Content, name: str) -> tuple[Array | None, list[int]]:
    arrays = content.apart if isinstance(content, Table) else content
    found = next((array for array in arrays if array.name == name), None)
    if found or not isinstance(content, Table):
        return found, []
    if name == "#index" and (rows := content.counter) is not None:
        return Array(name, np.array(rows), f"the index of {content.file}", content.file), []
    return None, content.select(name) if name else list(range(len(content.names)))


def _side_by_side(blocks: list[Array]) -> Array:
    for block in blocks:
        block.require_numbers()
    if len({block.shape[0] for block in blocks}) > 1:
        raise ValueError(f"{listing(blocks)} cannot be joined: their rows differ.")
    value = join([as_matrix(block.value) for block in blocks], axis=1)
    return Array("", value, " + ".join(block.origin for block in blocks), blocks[0].file)
