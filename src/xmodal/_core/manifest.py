"""Nested values as the JSON of an archive's manifest, with the arrays kept apart."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

_SPARSE_PARTS = ("data", "indices", "indptr")


class Codec:
    """Turns values into JSON and back. A subclass adds types in the two `_other` methods.

    None, booleans, integers, finite floats, strings, lists and dicts keyed by strings are
    themselves. Anything else is an object with a "type".

    Parameters
    ----------
    store : callable
        For writing, takes an array and returns its member's name. For reading, the reverse.
    """

    #: The kinds of array that a member may hold.
    KINDS = "biufSU"

    def __init__(self, store: Callable[[Any], Any]) -> None:
        self.store = store

    def encode(self, value: Any, where: str) -> Any:
        """The JSON for a value. `where` names it in errors."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            plain = self.encode(value.item(), where)
            if isinstance(plain, str):
                return plain
            return {"type": "scalar", "dtype": value.dtype.name, "value": plain}
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if type(value) in (list, tuple):
            items = [self.encode(item, f"{where}[{i}]") for i, item in enumerate(value)]
            return items if type(value) is list else {"type": "tuple", "items": items}
        if type(value) is dict:
            return self._encode_dict(value, where)
        if type(value) in (np.ndarray, np.memmap) and value.dtype.kind in self.KINDS + "OT":
            return self._encode_array(value, where)
        from scipy import sparse  # not before, so that a file of dense arrays opens quickly

        if sparse.issparse(value):
            value = value if value.format == "csc" else value.tocsr()
            parts = {name: self.encode(getattr(value, name), where) for name in _SPARSE_PARTS}
            shape = [int(size) for size in value.shape]
            return {"type": "sparse", "layout": value.format, "shape": shape, **parts}
        return self._encode_other(value, where)

    def decode(self, node: Any) -> Any:
        """The value for some JSON."""
        match node:
            case list():
                return [self.decode(item) for item in node]
            case {"type": "tuple", "items": list(items)}:
                return tuple(self.decode(items))
            case {"type": "dict", "items": list(pairs)}:
                return dict(self.decode(pairs))
            case {"type": "float", "value": "nan" | "inf" | "-inf" as text}:
                return float(text)
            case {"type": "scalar", "dtype": str(name), "value": value}:
                return number_type(name)(self.decode(value))
            case {"type": "array", "file": str(name), "dtype": dtype, "shape": shape}:
                array = self.store(name)
                if (array.dtype.str[1:], list(array.shape)) != (dtype, shape):
                    raise ValueError(f"{name} is not of the type and shape in the manifest.")
                return _as_slice(array) if node.get("sliced") else array
            case {"type": "objects", "shape": list(shape), "items": list(items)}:
                return np.fromiter(self.decode(items), object, len(items)).reshape(shape)
            case {"type": "sparse", "layout": "csr" | "csc" as layout, "shape": [rows, columns]}:
                parts = tuple(self.decode(node[name]) for name in _SPARSE_PARTS)
                return _sparse_matrix(layout, parts, (rows, columns))
            case {"type": _}:
                return self._decode_other(node)
            case dict():
                return {key: self.decode(item) for key, item in node.items()}
        return node

    def _encode_dict(self, value: dict[Any, Any], where: str) -> dict[Any, Any]:
        pairs = [[self.encode(k, where), self.encode(value[k], f"{where}[{k!r}]")] for k in value]
        plain = "type" not in value and all(isinstance(key, str) for key in value)
        return dict(pairs) if plain else {"type": "dict", "items": pairs}

    def _encode_array(self, array: np.ndarray, where: str) -> dict[str, Any]:
        shape = list(array.shape)
        if array.dtype.kind in "OT":
            items = self.encode(array.ravel().tolist(), where)
            return {"type": "objects", "shape": shape, "items": items}
        dtype = array.dtype.str[1:]
        node = {"type": "array", "file": self.store(array), "dtype": dtype, "shape": shape}
        sliced = array.ndim == 2 and not array.flags.forc and array.itemsize in array.strides
        return node | {"sliced": True} if sliced else node

    def _encode_other(self, value: Any, where: str) -> Any:
        raise TypeError(
            f"Cannot save {where}, of type {type(value).__name__}: a file holds arrays, numbers "
            "and text, and never code."
        )

    def _decode_other(self, node: dict[str, Any]) -> Any:
        raise ValueError(f"its manifest has an unknown or incomplete {node.get('type')!r} entry.")


def number_type(name: str) -> Any:
    """The NumPy scalar type of a name such as "float32"."""
    dtype = np.dtype(name)
    if dtype.kind not in "biuf":
        raise ValueError(f"{name!r} is not a type of number.")
    return dtype.type


def _sparse_matrix(layout: str, parts: tuple[np.ndarray, ...], shape: tuple[int, int]) -> Any:
    from scipy import sparse

    from xmodal._core.matrices import checked_sparse

    form = sparse.csr_array if layout == "csr" else sparse.csc_array
    return checked_sparse(form(parts, shape=shape))


def _as_slice(matrix: np.ndarray) -> np.ndarray:
    """The matrix inside a larger one, as when saved. BLAS rounds such a slice its own way."""
    if not matrix.flags.c_contiguous:
        return _as_slice(matrix.T).T
    return np.pad(matrix, ((0, 0), (0, min(1, matrix.shape[1]))))[:, : matrix.shape[1]]
