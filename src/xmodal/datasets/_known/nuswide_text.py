"""Parsing the text files of NUS-WIDE, on disk or in its archives."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from scipy import sparse

from xmodal._core.memory import require_memory
from xmodal._core.reading import reading
from xmodal._core.work import Work

_BLOCK_LINES = 4096


@dataclass(frozen=True)
class TextFile:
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


def parse_labels(files: list[TextFile]) -> np.ndarray:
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


def parse_features(file: TextFile, as_sparse: bool) -> Any:
    """A table of features as float32, a block of lines at a time."""
    if not as_sparse:
        require_memory(4 * file.size, f"Reading {file.name}")
    blocks: list[Any] = []
    with file.open() as text, Work().bar(f"Reading {file.name}", None) as step:
        filled = (line for line in text if not line.isspace())
        while lines := list(islice(filled, _BLOCK_LINES)):
            try:
                block = np.asarray_chkfinite(_numbers("".join(lines), np.float32))
            except ValueError as error:
                raise ValueError(_first_fault(lines, len(blocks) * _BLOCK_LINES)) from error
            blocks.append(sparse.csr_array(block) if as_sparse else block)
            step()
        if not blocks:
            raise ValueError("it is empty")
        return sparse.vstack(blocks, format="csr") if as_sparse else np.concatenate(blocks)


def _first_fault(lines: list[str], offset: int) -> str:
    width = len(lines[0].split())
    for number, cells in enumerate(map(str.split, lines), offset + 1):
        for cell in cells:
            if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", cell, re.ASCII):
                return f"row {number:,} has {cell[:40]!r}, not a number between blanks"
        if len(cells) != width:
            return f"row {number:,} has {len(cells)} values, and the row before it {width}"
    return "it holds a number too large for float32"
