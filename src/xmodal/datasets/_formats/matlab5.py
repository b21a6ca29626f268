"""MATLAB files of versions 5 to 7, read by SciPy once their structure has been checked.

SciPy's compiled reader trusts the types, counts and indices that a file declares: a damaged one
can crash the process or make it allocate without bound. So each variable is inflated here, where
its checksum is compared, and its tags are walked before SciPy sees it.
"""

import io
import struct
import warnings
import zlib
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.io import loadmat
from scipy.io.matlab import MatlabOpaque

from xmodal._core.matrices import checked_sparse
from xmodal._core.memory import require_memory
from xmodal.datasets._formats.arrays import Unreadable

# The types of data elements, and the classes of arrays.
_NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8"}
_NUMBERS |= {12: "i8", 13: "u8"}
_MATRIX, _COMPRESSED, _UNICODE = 14, 15, (16, 17, 18)
_CELL, _STRUCT, _OBJECT, _CHAR, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 4, 5, 16, 17
_DEPTH = 32


class _Element(NamedTuple):
    type: int
    data: memoryview


def read_version5(path: Path) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    size = path.stat().st_size
    with path.open("rb") as file:
        header = file.read(128)
        order = "<" if header.endswith(b"IM") else ">"
        while tag := file.read(8):
            kind, length = struct.unpack(f"{order}II", tag.ljust(8, b"\xff"))
            _require(length <= size - file.tell(), "it is cut short")
            _require(kind in (_MATRIX, _COMPRESSED))
            require_memory(3 * length, "A variable")
            body = file.read(length)
            variables |= _parse(header, _inflate(body, order) if kind != _MATRIX else body, order)
    return variables


def _inflate(packed: bytes, order: str) -> bytes:
    stream = zlib.decompressobj()
    kind, length = struct.unpack(f"{order}II", stream.decompress(packed, 8))
    _require(kind == _MATRIX and length <= 1032 * len(packed))  # the most that zlib can achieve
    require_memory(3 * length, "A variable")
    body = stream.decompress(stream.unconsumed_tail, length + 1)
    _require(len(body) == length)
    return body


def _parse(header: bytes, body: bytes, order: str) -> dict[str, Any]:
    _check_array(memoryview(body), order, _DEPTH)
    elements = _elements(memoryview(body), order)
    if elements and struct.unpack_from(f"{order}I", elements[0].data)[0] & 0xFF == _OPAQUE:
        name, _, kind = (bytes(element.data).decode("latin-1") for element in elements[1:4])
        return {name: Unreadable.of_class(kind)}
    tag = struct.pack(f"{order}II", _MATRIX, len(body))
    try:
        with warnings.catch_warnings(action="ignore"):
            found = loadmat(io.BytesIO(b"".join([header, tag, body])))
    except TypeError as error:
        # MATLAB counts a character above U+FFFF as two, and SciPy then finds the text too short.
        if "buffer is too small" not in str(error):
            raise
        what = "text that SciPy cannot read, as with a character above U+FFFF: save it with -v7.3"
        return {bytes(elements[2].data).decode("latin-1"): Unreadable(what)}
    return {name: _plain(value) for name, value in found.items() if not name.startswith("__")}


def _plain(value: Any) -> Any:
    if sparse.issparse(value):
        return checked_sparse(value)
    if isinstance(value, MatlabOpaque):
        kind = value.flat[0][-2]
        return Unreadable.of_class(kind.decode("latin-1") if isinstance(kind, bytes) else str(kind))
    if type(value) is not np.ndarray:
        return None
    if value.dtype.names:
        fields = {name: _plain(value[name]) for name in value.dtype.names}
        return {name: cell[0] for name, cell in fields.items()} if value.size == 1 else fields
    if value.dtype == object:
        return [_plain(member) for member in value.ravel(order="F")]
    return np.char.rstrip(value) if value.dtype.kind == "U" else value


def _require(condition: Any, complaint: str = "it is damaged") -> None:
    if not condition:
        raise ValueError(complaint)


def _elements(body: memoryview, order: str) -> list[_Element]:
    elements, place = [], 0
    while place < len(body):
        kind, length = struct.unpack_from(f"{order}II", body, place)
        if kind >> 16:  # up to four bytes share the tag
            kind, length, start, place = kind & 0xFFFF, kind >> 16, place + 4, place + 8
            _require(length <= 4 and kind != _MATRIX)
        else:
            start, place = place + 8, place + 8 + length + -length % 8
        _require(start + length <= len(body))
        elements.append(_Element(kind, body[start : start + length]))
    return elements


def _integers(element: _Element, order: str) -> np.ndarray:
    _require(element.type in _NUMBERS and _NUMBERS[element.type][0] != "f")
    return np.frombuffer(element.data, order + _NUMBERS[element.type]).astype(np.int64)


def _check_array(body: memoryview, order: str, depth: int) -> None:
    """Require exactly the elements that SciPy will read, in an array and all within it."""
    if not body:
        return
    _require(depth, "its cells and structs are nested too deeply")
    first, *elements = _elements(body, order)
    _require(len(first.data) == 8)
    (flags,) = struct.unpack_from(f"{order}I", first.data)
    kind, is_complex = flags & 0xFF, flags >> 11 & 1
    if kind == _OPAQUE:
        n_plain, n_nested = 3, 1
    else:
        _require(len(elements) >= 2)
        shape, elements = _integers(elements[0], order).tolist(), elements[2:]
        _require(shape and min(shape) >= 0)
        # Every value takes room in the file, though some writers leave out a few blanks.
        _require(kind == _SPARSE or prod(shape) <= max(len(body), 4096))
        n_plain, n_nested = _contents(kind, is_complex, shape, elements, order)
    _require(len(elements) == n_plain + n_nested)
    _require(all(e.type in _NUMBERS or e.type in _UNICODE for e in elements[:n_plain]))
    for element in elements[n_plain:]:
        _require(element.type == _MATRIX)
        _check_array(element.data, order, depth - 1)


def _contents(
    kind: int, is_complex: int, shape: list[int], elements: list[_Element], order: str
) -> tuple[int, int]:
    """How many plain elements follow the array's name, and how many arrays follow those."""
    if kind == _CELL:
        return 0, prod(shape)
    if kind == _FUNCTION:
        return 0, 1
    if kind in (_STRUCT, _OBJECT):
        n_plain = 2 + (kind == _OBJECT)
        _require(len(elements) >= n_plain)
        name_length = _integers(elements[n_plain - 2], order)
        _require(len(name_length) == 1 and name_length[0] > 0)
        return n_plain, prod(shape) * (len(elements[n_plain - 1].data) // int(name_length[0]))
    if kind == _SPARSE:
        _require(len(elements) >= 3 and len(shape) == 2)
        rows, starts = (_integers(element, order) for element in elements[:2])
        _require(len(starts) > shape[1])
        starts = starts[: shape[1] + 1]
        _require(starts[0] == 0 and (np.diff(starts) >= 0).all() and starts[-1] <= len(rows))
        _require(((rows >= 0) & (rows < shape[0]))[: starts[-1]].all())
        return 3 + is_complex, 0
    _require(_CHAR <= kind < _FUNCTION)
    return 1 + (is_complex and kind != _CHAR), 0
