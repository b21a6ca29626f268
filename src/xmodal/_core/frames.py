"""Views that come from data frames: columns of lists, Dask's frames, and what an index says.

None of pandas, Arrow, polars and Dask is imported unless the user's value is already theirs.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from xmodal._core.work import computed


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def from_columns(value: Any, what: str) -> Any:
    """A column of equally long lists as a matrix, and a Dask data frame as a Dask array.

    A table whose only column holds lists stands for that column. All else is left as it is.
    """
    library = _library(value)
    if library.startswith("dask") and hasattr(value, "to_dask_array"):
        return _from_dask(value, what)
    if library not in ("pandas", "polars", "pyarrow"):
        return value
    if library == "polars" and hasattr(value, "collect"):
        value = value.collect()
    column = value
    if len(getattr(value, "shape", ())) == 2:
        if value.shape[1] != 1:
            return value
        column = (
            value.iloc[:, 0]
            if library == "pandas"
            else value[:, 0]
            if library == "polars"
            else value[0]
        )
    if (matrix := _stacked(column, what)) is None:
        return value
    if library == "pandas" and hasattr(column, "iloc"):
        import pandas as pd

        return pd.DataFrame(matrix, column.index, copy=False)
    return matrix


def _stacked(column: Any, what: str) -> np.ndarray | None:
    """The lists of a column, one below another. None if it holds no lists."""
    if _library(column) == "pyarrow":
        column = plain_arrow(column)
        return arrow_matrix(column, what) if hasattr(column.type, "value_field") else None
    cells = np.asarray(column)
    if cells.dtype != object or cells.ndim > 1:
        return cells if cells.ndim > 1 else None
    lengths = np.array([len(cell) if np.ndim(cell) else 0 for cell in cells], int)
    if not lengths.any():
        return None
    require_equal_lengths(lengths, what)
    return np.stack(cells.tolist()).reshape(len(cells), -1)


def plain_arrow(column: Any) -> Any:
    """An Arrow column as its plain values. Arrow's own `to_numpy` fills a dictionary's nulls."""
    import pyarrow as pa

    column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    if isinstance(column.type, pa.BaseExtensionType):
        stored = [chunk.storage for chunk in column.chunks]
        column = pa.chunked_array(stored, column.type.storage_type)
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def list_lengths(column: Any) -> np.ndarray:
    """How many values each row of an Arrow column of lists has. A null has none."""
    import pyarrow.compute as pc

    return np.asarray(pc.list_value_length(column).fill_null(0))


def arrow_matrix(column: Any, what: str, first_row: int = 0) -> np.ndarray:
    """An Arrow column of lists, or of lists of lists, with all of a row's values side by side."""
    import pyarrow as pa
    import pyarrow.compute as pc

    n_rows = len(column)
    while hasattr((column := plain_arrow(column)).type, "value_field"):
        require_equal_lengths(list_lengths(column), what, first_row)
        column = pc.list_flatten(column)
    column = column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column
    return column.to_numpy().reshape(n_rows, len(column) // max(n_rows, 1))


def require_equal_lengths(lengths: np.ndarray, what: str, first_row: int = 0) -> None:
    if problem := odd_row(lengths, what, first_row):
        advice = " If items lack this view, give the other rows as an xmodal.Partial."
        raise ValueError(problem + advice * bool(lengths.min() == 0))


def odd_row(lengths: np.ndarray, what: str, first_row: int = 0) -> str | None:
    """What to say of the first list whose length is not the usual one."""
    if len(lengths) and lengths.min() < lengths.max():
        usual = int(np.bincount(lengths[lengths > 0]).argmax())
        row = int((lengths != usual).argmax())
        found = f"{lengths[row]:,} values" if lengths[row] else "no value"
        place = f"row {first_row + row + 1:,}, counting from 1"
        return f"{what} has {found} in {place}, where others have {usual:,}."
    return None


def _from_dask(frame: Any, what: str) -> Any:
    import dask
    import dask.array as da

    lengths = computed(frame.map_partitions(len)).tolist()
    parts = [(part, n) for part, n in zip(frame.to_delayed(), lengths, strict=True) if n]
    if not parts:
        raise ValueError(f"{what} has no rows.")
    first = computed(dask.delayed(lambda part: _partition(part.iloc[:1], what))(parts[0][0]))
    # A list of whole numbers in the first row says nothing of the other rows.
    like = first if first.dtype.kind == "f" else first.astype(np.float64)
    read = dask.delayed(_partition, pure=True)
    return da.concatenate(
        [da.from_delayed(read(p, what, like), (n, like.shape[1]), meta=like[:0]) for p, n in parts]
    )


def _partition(frame: Any, what: str, like: np.ndarray | None = None) -> np.ndarray:
    frame = from_columns(frame, f"A partition of {what[0].lower()}{what[1:]}")
    frame = frame.to_frame() if frame.ndim == 1 else frame
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(
                f"{what} has a column that is not numeric: {name!r} ({dtype}). If it held lists "
                "that Dask made into text, set Dask's option dataframe.convert-string to False."
            )
    if like is not None and frame.shape[1] != like.shape[1]:
        raise ValueError(f"{what} has rows of {like.shape[1]:,} and of {frame.shape[1]:,} values.")
    single = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in frame.dtypes)
    dtype = (np.float32 if single else np.float64) if like is None else like.dtype
    return frame.to_numpy(dtype, na_value=np.nan)


def require_same_order(values: Mapping[str, Any]) -> None:
    """Refuse data frames or series whose indexes show that their rows are out of step.

    The keys say what each is, as in "view 'image'". Values with no index are skipped.
    """
    indexed = {
        what: value.index
        for what, value in values.items()
        if _library(value).startswith(("pandas", "dask")) and hasattr(value, "loc")
    }
    if len(indexed) < 2:
        return
    indexes = {what: computed(index) for what, index in indexed.items()}
    for (first, ours), (second, theirs) in combinations(indexes.items(), 2):
        if len(ours) == len(theirs) and _out_of_step(ours, theirs):
            raise ValueError(
                f"The indexes of {first} and {second} have the same items in different rows. To "
                "pair them by index, give second.loc[first.index]; if the rows are in step, "
                "give .to_numpy() of each."
            )


def _out_of_step(ours: Any, theirs: Any) -> bool:
    if ours.equals(theirs) or ours.nlevels != theirs.nlevels:
        return False
    counting = [_only_counts(ours), _only_counts(theirs)]
    if {ours.inferred_type, theirs.inferred_type} == {"integer", "string"}:
        ours, theirs = ours.astype(str), theirs.astype(str)
    shared = ours.isin(theirs)
    moved = bool((shared & (ours.to_numpy(object) != theirs.to_numpy(object))).any())
    # An index that only counts the rows may have been reset, and meets any numbers by chance.
    if any(counting):
        return bool(moved and not all(counting) and shared.all() and theirs.isin(ours).all())
    return moved


def _only_counts(index: Any) -> bool:
    """An unnamed 0, 1, 2, and so on, which starts again in each partition or joined frame."""
    if index.name is not None or index.dtype.kind not in "iu":
        return False
    values = np.asarray(index)
    restarts = (values[1:] == 0) & (values[:-1] > 0)
    return bool(values[0] == 0 and ((np.diff(values) == 1) | restarts).all())
