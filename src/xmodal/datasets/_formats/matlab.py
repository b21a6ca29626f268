"""MATLAB files of either version."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.on_disk import OnDisk
from xmodal._core.reading import reading
from xmodal.datasets._formats.arrays import Array, Unreadable
from xmodal.datasets._formats.matlab5 import read_version5
from xmodal.datasets._formats.matlab73 import read_version73

#: A cell array longer than this has a member for each item, and not for each view.
_MOST_VIEWS = 32
_DEPTH = 3


def read_tree(path: Path) -> dict[str, Any]:
    """The variables, shaped as in MATLAB.

    A cell array is a list, a struct a dict, a struct array a dict of lists, and text an array of
    strings. An object is `Unreadable`, and anything else that is not numbers is None.
    """
    with reading(path, "a MATLAB file"):
        with path.open("rb") as file:
            version = file.read(128)[124:]
        if version in (b"\0\1IM", b"\1\0MI"):
            return read_version5(path)
        if version in (b"\0\2IM", b"\2\0MI"):
            return read_version73(path)
        raise ValueError("it has no header of version 5 to 7.3. Save it again with -v7")


def read_matlab(path: Path) -> list[Array]:
    """The fields of a struct are named as in "data/X", and the cells of an array as in "X{1}"."""
    return [a for name, value in read_tree(path).items() for a in _flatten(name, value, _DEPTH)]


def _flatten(name: str, value: Any, depth: int) -> Iterator[Array]:
    if isinstance(value, dict) and depth:
        for field, member in value.items():
            yield from _flatten(f"{name}/{field}", member, depth - 1)
    elif isinstance(value, Unreadable):
        yield Array(name, None, problem=f"{name} is {value.what}.")
    elif not isinstance(value, list) or not value:
        yield Array(name, None if isinstance(value, dict | list) else value)
    elif all(_is_array(member) and member.shape in ((1,), (1, 1)) for member in value):
        yield Array(name, np.concatenate([_vector(member) for member in value]))
    elif len(value) <= _MOST_VIEWS and all(map(_is_array, value)):
        yield from (Array(f"{name}{{{n}}}", member) for n, member in enumerate(value, 1))
    else:
        problem = f"{name} has a cell for each item: to use it as a view, stack them with cell2mat."
        yield Array(name, None, lists=lambda: [_list(name, c) for c in value], problem=problem)


def _list(name: str, cell: Any) -> list[Any]:
    """One item's labels, from a vector of ids or a cell array of names."""
    pieces = cell if isinstance(cell, list) else [cell]
    if not all(_is_array(piece) and sum(n > 1 for n in piece.shape) < 2 for piece in pieces):
        raise ValueError(f"{name} does not hold class ids or names in each cell.")
    labels = [label for piece in pieces for label in _vector(piece).tolist() if label != ""]
    return [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels]


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | OnDisk) or sparse.issparse(value)


def _vector(value: Any) -> np.ndarray:
    return np.ravel(value.toarray() if sparse.issparse(value) else value)
