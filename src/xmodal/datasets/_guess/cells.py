"""MATLAB's cell arrays and structs as variables: a cell holds a view, or one item's labels."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from xmodal.datasets._formats.matlab import read_tree
from xmodal.datasets._formats.on_disk import OnDisk
from xmodal.datasets._formats.variables import Unreadable, Variable
from xmodal.datasets._guess.names import role_of

#: A cell array with more members than this has one an item, not one a view.
_MOST_VIEWS = 32
_DEPTH = 3


def read_matlab(path: Path) -> list[Variable]:
    return [v for name, value in read_tree(path).items() for v in _flatten(name, value, _DEPTH)]


def _flatten(name: str, value: Any, depth: int) -> Iterator[Variable]:
    if isinstance(value, dict) and depth:
        for field, member in value.items():
            yield from _flatten(f"{name}/{field}", member, depth - 1)
    elif isinstance(value, Unreadable):
        role = None if role_of(name) in ("image", "text", "first") else "other"
        yield Variable(name, None, role=role, problem=f"{name} is {value.what}.")
    elif not isinstance(value, list):
        yield Variable(name, None if isinstance(value, dict) else value)
    elif value and all(_is_array(member) and member.shape in ((1,), (1, 1)) for member in value):
        yield Variable(name, np.concatenate([_vector(member) for member in value]))
    elif 0 < len(value) <= _MOST_VIEWS and all(map(_is_array, value)):
        for number, member in enumerate(value, 1):
            yield Variable(f"{name}{{{number}}}", member, cell=name)
    else:
        yield _by_item(name, value)


def _by_item(name: str, cells: list) -> Variable:
    """A cell for each item is read only as labels, and so only if it is named so or asked for."""

    def lists() -> list:
        if None in (rows := list(map(_label_list, cells))):
            raise ValueError(f"{name} does not hold class ids or names in each cell.")
        return rows

    if not cells:
        return Variable(name, None)
    problem = f"{name} has a cell for each item: to use it as a view, stack them with cell2mat."
    role = None if role_of(name) == "labels" else "other"
    return Variable(name, None, role=role, lists=lists, problem=problem)


def _label_list(member: Any) -> list[Any] | None:
    """One item's labels, from a vector of ids or a cell array of names."""
    pieces = member if isinstance(member, list) else [member]
    if not all(_is_array(piece) and sum(n > 1 for n in piece.shape) < 2 for piece in pieces):
        return None
    labels = [label for piece in pieces for label in _vector(piece).tolist() if label != ""]
    return [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels]


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | OnDisk) or sparse.issparse(value)


def _vector(value: Any) -> np.ndarray:
    return np.ravel(value.toarray() if sparse.issparse(value) else value)
