"""Labels in every form that users hold them, reduced to their distinct sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.partitions import constant, each_block, task
from xmodal._core.rows import block_rows
from xmodal._core.tensors import from_tensor
from xmodal._core.threads import split
from xmodal._core.work import computed

_FORMS = "Give class ids or names, a 0/1 matrix with one column a label, or a list of sets."
_NO_LABEL = "For a row with no label, use None or an empty set."
_BLANKS = "For a pandas column with blanks, give y.to_numpy(object, na_value=None)."


@dataclass(frozen=True)
class Labels:
    """The labels of n rows.

    Attributes
    ----------
    names : array of shape (c,)
        Sorted integers or strings.
    sets : boolean CSR array of shape (G, c)
        The distinct non-empty label sets.
    index : int32 array of shape (n,)
        Each row's set, or −1 for a row with no label.
    positional : bool
        The names are only the column numbers of a 0/1 matrix.
    """

    names: np.ndarray
    sets: Any
    index: np.ndarray
    positional: bool = False

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | np.ndarray) -> "Labels":
        """The labels of some rows, with the same names and only the sets that they use."""
        index = self.index[rows]
        used = np.unique(index[index >= 0])
        index = np.where(index >= 0, np.searchsorted(used, index), -1).astype(np.int32)
        return replace(self, sets=self.sets[used], index=index)

    @property
    def counts(self) -> np.ndarray:
        """The number of rows with each set."""
        return np.bincount(self.index + 1, minlength=self.sets.shape[0] + 1)[1:]

    @property
    def labelled(self) -> np.ndarray:
        """For each row, whether it has a label."""
        return self.index >= 0

    def n_labelled(self, among: np.ndarray) -> int:
        """The number of rows that have a label, of those where `among` is True."""
        return int(self.counts.sum() if among.all() else np.count_nonzero(self.labelled & among))

    def where(self, kept: np.ndarray) -> "Labels":
        """The labels of the rows where `kept` is True."""
        return self[kept]

    def local(self) -> "Labels":
        """These labels, held by this process."""
        return self

    def partitions(self, bounds: Sequence[slice]) -> list[Any]:
        """The labels of each run of rows, as nodes of a Dask graph."""
        return [constant(self[rows]) for rows in bounds]

    def matrix(self) -> Any:
        """The n × c boolean CSR array."""
        empty = sparse.csr_array((1, len(self.names)), dtype=bool)
        return sparse.vstack([empty, self.sets], format="csr")[self.index + 1]


def encode_labels(y: Any, n_rows: int | None = None, what: str = "y") -> Labels:
    """Read class ids or names, a 0/1 or −1/+1 matrix, or sets. None is a row with no label."""
    labels = y.local() if isinstance(y, Labels) else _encode(y, what)
    if n_rows is not None:
        require_rows((len(labels), *getattr(y, "shape", ())[1:]), n_rows, what)
    return labels


def require_rows(shape: tuple[int, ...], n_rows: int, what: str) -> None:
    """Refuse labels of this shape, unless they have a row for each row of the features."""
    if shape[0] != n_rows:
        cause = " It looks transposed: rows must be samples." if shape[1:] == (n_rows,) else ""
        raise ValueError(f"{what} has {shape[0]} rows, but the features have {n_rows}.{cause}")


def share_names(parts: Sequence[Labels]) -> list[Labels]:
    """The same labels over one vocabulary, the union of theirs."""
    widths = {len(part.names) for part in parts if part.positional}
    if len(widths) > 1:
        raise ValueError(
            f"The label matrices have different numbers of columns: {sorted(widths)}. "
            "Column j must be the same label in each."
        )
    if widths:
        parts = [_as_columns(part, min(widths)) for part in parts]
    named = [part.names for part in parts if len(part.names)] or [parts[0].names]
    if len({names.dtype.kind for names in named}) > 1:
        raise ValueError("Some labels are numbers and others are strings. Use one kind for all.")
    names = np.unique(np.concatenate(named))
    return [_renamed(part, names, np.searchsorted(names, part.names)) for part in parts]


def concatenate(parts: Sequence[Labels]) -> Labels:
    """The labels of the parts' rows, one part after another."""
    parts = share_names(parts)
    merged = _distinct(sparse.vstack([part.sets for part in parts], format="csr"), parts[0].names)
    ends = np.cumsum([part.sets.shape[0] for part in parts])
    index = [
        np.append(places, np.int32(-1))[part.index]
        for part, places in zip(parts, np.split(merged.index, ends[:-1]), strict=True)
    ]
    return replace(merged, index=np.concatenate(index), positional=parts[0].positional)


def _renamed(part: Labels, names: np.ndarray, columns: np.ndarray) -> Labels:
    sets = part.sets
    shape = (sets.shape[0], len(names))
    sets = sparse.csr_array((sets.data, columns[sets.indices], sets.indptr), shape=shape)
    return replace(part, names=names, sets=sets)


def _as_columns(part: Labels, width: int) -> Labels:
    """Class ids as the columns of a matrix, where it is certain from what they count."""
    if part.positional:
        return part
    if not len(part.names):
        return replace(part, positional=True)
    if part.names.dtype.kind == "i":
        fits = [b for b in (0, 1) if b <= part.names[0] and part.names[-1] < width + b]
        if len(fits) == 1:
            return replace(part, names=part.names - fits[0], positional=True)
    raise ValueError(
        f"Some labels are a matrix of {width} unnamed columns and others are ids or names, "
        "and it is not clear which column is which label. Give them all in one form."
    )


def _encode(y: Any, what: str) -> Labels:
    y = from_tensor(y)
    if sparse.issparse(y):
        return _from_matrix(y, what) if y.shape[1:] > (1,) else _encode(y.toarray(), what)
    if hasattr(y, "to_dask_array"):  # a data frame, whose partitions know the columns' names
        return concatenate(computed(task(list, [task(_encode, p, what) for p in y.to_delayed()])))
    if hasattr(y, "dask"):  # only each partition's sets, and four bytes per row, come back
        return concatenate(each_block(_encode, y, what))
    if hasattr(y, "columns") and y.shape[1] > 1:
        return _from_frame(y, what)
    if isinstance(y, list | tuple) and _lists_items(y):
        return _from_items(y, what)
    y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim == 2:
        return _from_matrix(y, what)
    if y.ndim != 1:
        raise ValueError(f"{what} has shape {y.shape}. {_FORMS}")
    if y.dtype == object:
        return _from_items(y, what)
    names, index = np.unique(_as_names(y, what), return_inverse=True)
    return _distinct(sparse.eye_array(len(names), dtype=bool, format="csr"), names, index)


def _lists_items(y: Sequence[Any]) -> bool:
    """The rows name their labels, rather than make up an array."""
    if any(isinstance(row, set | frozenset | str | None) for row in y):
        return True
    if len({len(row) if hasattr(row, "__len__") else -1 for row in y}) > 1:
        return True
    return bool(y) and isinstance(y[0], list | tuple) and any(isinstance(x, str) for x in y[0])


def _as_names(values: np.ndarray, what: str) -> np.ndarray:
    if values.dtype.kind in "UST":
        values = np.array(values.tolist() if values.dtype.kind == "T" else values, dtype=str)
        if (values == "").any():
            raise ValueError(f"{what} holds an empty name. {_NO_LABEL}")
        return values
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{what} holds values of type {values.dtype}. {_FORMS}")
    if values.dtype.kind == "f":
        bad = values[~(np.isfinite(values) & (values == np.round(values)))]
        if len(bad) and np.isnan(bad[0]):
            raise ValueError(f"{what} holds NaN, which is not a class id. {_NO_LABEL} {_BLANKS}")
        if len(bad):
            raise ValueError(f"{what} holds {bad[0]}, which is not a class id. {_FORMS}")
    return values.astype(np.int64)


def _from_items(y: Any, what: str) -> Labels:
    many = set | frozenset | list | tuple | np.ndarray
    rows = [row if isinstance(row, many) else () if row is None else (row,) for row in y]
    items = list(chain.from_iterable(rows))
    others = [item for item in items if not isinstance(item, str)]
    if odd := [item for item in others if not isinstance(item, Real | np.bool_)]:
        advice = _BLANKS if repr(odd[0]) == "<NA>" else _FORMS
        raise ValueError(f"{what} holds {odd[0]!r}, which is not a label. {advice}")
    values = _as_names(np.array(others or items), what)
    if 0 < len(others) < len(items):
        raise ValueError(f"{what} mixes numbers and strings. Use one kind for all labels.")
    names, columns = np.unique(values, return_inverse=True)
    if others and set(names.tolist()) <= {-1, 0, 1} and any(len(set(r)) < len(r) for r in rows):
        raise ValueError(f"{what} looks like a 0/1 matrix whose rows differ in length.")
    places = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    matrix = sparse.csr_array(
        (np.ones(len(items), bool), (places, columns)), shape=(len(rows), len(names))
    )
    matrix.sum_duplicates()
    return _distinct(matrix, names)


def _from_frame(frame: Any, what: str) -> Labels:
    columns = _from_items(list(frame.columns), f"The header of {what}")
    if len(columns.names) != frame.shape[1]:
        raise ValueError(f"{what} has two columns with the same name.")
    order = np.argsort(columns.matrix().indices)
    labels = _from_matrix(np.asarray(frame)[:, order], what)
    return replace(labels, names=columns.names, positional=False)


def _from_matrix(y: Any, what: str) -> Labels:
    if y.dtype == object and all(isinstance(value, Real) for value in y.flat):
        y = y.astype(np.float64)
    if y.dtype.kind not in "biuf":
        raise ValueError(f"{what} is a table of {y.dtype}. {_FORMS}")
    if sparse.issparse(y):
        y = sparse.csr_array(y, copy=True)
        y.sum_duplicates()
    places, has_zero, has_minus = [np.zeros(0, np.int64)], False, False
    for rows in [slice(None)] if sparse.issparse(y) else split(len(y), block_rows(y.shape[1])):
        block = y[rows]
        values = block.data if sparse.issparse(y) else block
        # A plain −1 beside strided unsigned integers crashes NumPy 2.0.
        on, zero, minus = values == 1, values == 0, values == np.int8(-1)
        if not (valid := on | zero | minus).all():
            raise ValueError(f"{what} is a matrix that holds {values[~valid][0]}. {_FORMS}")
        has_zero |= bool(zero.any()) or values.size < block.shape[0] * block.shape[1]
        has_minus |= bool(minus.any())
        if not sparse.issparse(y):
            places.append(np.flatnonzero(on) + rows.start * y.shape[1])
    if has_zero and has_minus:
        raise ValueError(f"{what} mixes −1 and 0. Mark an absent label with only one of them.")
    if sparse.issparse(y):
        matrix = y == 1
    else:
        owners, columns = np.divmod(np.concatenate(places), y.shape[1])
        ends = np.cumsum(np.bincount(owners + 1, minlength=len(y) + 1))
        matrix = sparse.csr_array((np.ones(len(columns), bool), columns, ends), y.shape)
    labels = _distinct(matrix, np.arange(y.shape[1]))
    return replace(labels, positional=True)


def _distinct(matrix: Any, names: np.ndarray, rows: np.ndarray | None = None) -> Labels:
    """The labels of ``matrix[rows]``, with sets in an order that the rows' order doesn't affect."""
    # A set is known by the sum of its labels' random 64-bit keys.
    keys = np.random.PCG64(0).random_raw(len(names))
    running = np.zeros(matrix.nnz + 1, np.uint64)
    np.cumsum(keys[matrix.indices], out=running[1:])
    filled = np.flatnonzero(np.diff(matrix.indptr))
    sums = np.diff(running[matrix.indptr])[filled]
    _, first, inverse = np.unique(sums, return_index=True, return_inverse=True)
    index = np.full(matrix.shape[0], -1, np.int32)
    index[filled] = inverse
    return Labels(names, matrix[filled[first]], index if rows is None else index[rows])
