"""MATLAB files of either version, as variables."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from xmodal.datasets._matlab5 import read_version5
from xmodal.datasets._matlab73 import read_version73
from xmodal.datasets._on_disk import OnDisk
from xmodal.datasets._variables import Variable, reading

#: A cell array with more members than this has one an item, not one a view.
_MOST_VIEWS = 32
_DEPTH = 3


def read_tree(path: Path) -> dict[str, Any]:
    """The variables, shaped as in MATLAB.

    A cell array is a list, a struct a dict, a struct array a dict of lists, and text an array of
    strings. Anything else that is not numbers is None.
    """
    with reading(path, "a MATLAB file"):
        with path.open("rb") as file:
            version = file.read(128)[124:]
        if version in (b"\0\1IM", b"\1\0MI"):
            return read_version5(path)
        if version in (b"\0\2IM", b"\2\0MI"):
            return read_version73(path)
        raise ValueError("it has no header of version 5 to 7.3. Save it again with -v7")


def read_matlab(path: Path) -> list[Variable]:
    return [v for name, value in read_tree(path).items() for v in _flatten(name, value, _DEPTH)]


def _flatten(name: str, value: Any, depth: int) -> Iterator[Variable]:
    if isinstance(value, dict) and depth:
        for field, member in value.items():
            yield from _flatten(f"{name}/{field}", member, depth - 1)
    elif not isinstance(value, list):
        yield Variable(name, None if isinstance(value, dict) else value)
    elif not value or not all(map(_is_array, value)):
        yield Variable(name, None)
    elif all(member.shape in ((1,), (1, 1)) for member in value):
        yield Variable(name, np.concatenate([_vector(member) for member in value]))
    elif len(value) <= _MOST_VIEWS:
        for number, member in enumerate(value, 1):
            yield Variable(f"{name}{{{number}}}", member, cell=name)
    else:
        yield Variable(name, None)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | OnDisk) or sparse.issparse(value)


def _vector(value: Any) -> np.ndarray:
    return np.ravel(value.toarray() if sparse.issparse(value) else value)
