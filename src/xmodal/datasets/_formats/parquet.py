"""Parquet tables, in one file or in pieces, and JSON Lines. A column of lists may be a matrix."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
from scipy import sparse

from xmodal._core.extras import import_extra
from xmodal._core.frames import list_lengths, odd_row, plain_arrow
from xmodal._core.matrices import checked_sparse
from xmodal._core.memory import require_memory
from xmodal._core.parquet_lists import RowGroup, on_disk
from xmodal._core.reading import reading
from xmodal._tables.typed import json_lines
from xmodal.datasets._formats.arrays import Array
from xmodal.datasets._formats.table import Table

_SPARK_VECTOR = ("type", "size", "indices", "values")
#: Longer binary cells, such as pictures, are no ids.
_KEY_BYTES = 80


def read_json_lines(path: Path, encoding: str | None) -> Table:
    pa = import_extra("pyarrow", "files", "Reading JSON Lines")
    with reading(path, "JSON Lines of objects"):
        return _table(pa.Table.from_struct_array(pa.array(json_lines(path, encoding))), [])


def read_parquet(path: Path, files: dict[Path, int]) -> Table:
    """The table at `path`, from its `files` and their numbers."""
    pa = import_extra("pyarrow", "files", "Reading Parquet")
    with reading(path, "Parquet"):
        groups, schema, unread = _survey(list(files))
        apart = {name: Array(name, None) for name in unread}
        for field in schema if groups else ():
            is_list = hasattr(getattr(field.type, "storage_type", field.type), "value_field")
            if is_list and (found := on_disk(groups, field.name)):
                value, runs = found
                lists = (lambda value=value: value[:].tolist()) if value.ndim == 2 else None
                apart[field.name] = Array(field.name, value, runs=runs, lists=lists)
        names = [name for name in schema.names if name not in apart]
        n_values = sum(group.n_values[name] for group in groups for name in names)
        require_memory(16 * n_values, "It", "Store its features as lists, which stay on disk")
        tables, index, counter = zip(*(_read_piece(f, path, names) for f in files), strict=True)
        table = _table(pa.concat_tables(tables, promote_options="permissive"), index[0])
    pa.default_memory_pool().release_unused()
    lengths = Counter[Path]()
    for group in groups:
        lengths[group.path] += group.n_rows
    places = {name: place for place, name in enumerate(schema.names)}
    arrays = sorted([*table.apart, *apart.values()], key=lambda a: places.get(a.name, len(places)))
    return replace(
        table,
        frame=table.frame.reindex(range(lengths.total())),
        apart=arrays,
        counter=counter[0] if len(files) == 1 else None,
        regrouped=any("=" in file.parent.name and path in file.parent.parents for file in files),
        pieces=tuple((n, lengths[file.resolve()]) for file, n in files.items() if file != path),
    )


def _survey(files: list[Path]) -> tuple[list[RowGroup], Any, set[str]]:
    """Read from the metadata the row groups, the schema, and the columns of large binary data."""
    from pyarrow.parquet import ParquetFile

    groups, schemas, n_bytes = [], [], Counter[str]()
    for path in files:
        with ParquetFile(path) as file:
            schemas.append(file.schema_arrow)
            metadata, leaves = file.metadata, list(file.schema)
        if set(names := schemas[-1].names) != set(schemas[0].names):
            raise ValueError(f"its pieces {files[0].name} and {path.name} have different columns")
        known = set(names)
        owners = [leaf.path for leaf in leaves]
        for i in range(len(owners)):
            while owners[i] not in known and "." in owners[i]:
                owners[i] = owners[i].rpartition(".")[0]
        for number in range(metadata.num_row_groups):
            group, n_values = metadata.row_group(number), Counter[str]()
            for i, (leaf, name) in enumerate(zip(leaves, owners, strict=True)):
                n_values[name] += group.column(i).num_values
                if leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE":
                    n_bytes[name] += group.column(i).total_uncompressed_size
            if group.num_rows:
                groups.append(RowGroup(path.resolve(), number, group.num_rows, n_values))
    most = max(_KEY_BYTES * sum(group.n_rows for group in groups), 1 << 16)
    return groups, schemas[0], {name for name, size in n_bytes.items() if size > most}


def _read_piece(path: Path, whole: Path, names: list[str]) -> tuple[Any, list[str], range | None]:
    """Read some columns. Also return the index columns' names, and an unnamed range index."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        table, n_rows = file.read(names, use_threads=False), file.metadata.num_rows
        levels = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    table.validate(full=True)
    columns = dict(zip(table.column_names, map(plain_arrow, table.columns), strict=True))
    if len(columns) < table.num_columns:
        raise ValueError("two of its columns have one name")
    index, counter = [level for level in levels if isinstance(level, str)], None
    # pandas keeps a range in the metadata alone, where it outlives the filtering of rows.
    for level in (level for level in levels if not isinstance(level, str)):
        rows, name = range(level["start"], level["stop"], level["step"]), level["name"]
        if len(rows) == n_rows and name is None:
            counter = rows
        elif len(rows) == n_rows and str(name) not in columns:
            columns = {str(name): np.arange(rows.start, rows.stop, rows.step)} | columns
            index.append(str(name))
    for step in path.relative_to(whole).parts[:-1] if path.is_relative_to(whole) else ():
        name, _, value = map(unquote, step.partition("="))
        cell = pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pa.string())
        columns.setdefault(name, pa.repeat(cell, n_rows))
    return pa.table(columns), index, counter


def _table(table: Any, index: list[str]) -> Table:
    names: list[str] = []
    columns, apart, levels = [], [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if found := _apart(name, column):
            apart += found
            continue
        levels += [len(names)] * (name in index)
        names.append("" if name in index and name.startswith("__") else name)
        columns.append(_values(column))
    frame = pd.DataFrame(dict(enumerate(columns)), index=range(table.num_rows))
    return Table(frame, names, apart, levels)


def _values(column: Any) -> Any:
    """Null is NaN among numbers. Integers that a float would then round become text.

    Text stays in Arrow's memory. Bytes that are not text, such as UUIDs, are given in hexadecimal.
    """
    import pyarrow as pa

    kind, types = column.type, pa.types
    if types.is_decimal(kind) or (types.is_boolean(kind) and column.null_count):
        column = column.cast(pa.float64())
    is_long = (
        types.is_integer(kind) and column.null_count and (abs(column.to_numpy()) >= 2**53).any()
    )
    if is_long or "binary" in str(kind) or "string" in str(kind):
        with suppress(pa.ArrowInvalid):
            return pd.arrays.ArrowStringArray(column.cast(pa.large_string()))
        return np.array([None if cell is None else cell.hex() for cell in column.to_pylist()])
    return column.to_numpy()


def _apart(name: str, column: Any) -> list[Array]:
    """The arrays of a column of lists, maps or structs. Empty for a plain column."""
    import pyarrow as pa

    if pa.types.is_map(column.type):
        return [Array(name, None)]
    if hasattr(column.type, "value_field"):
        return [_lists(name, column.combine_chunks())]
    if not pa.types.is_struct(column.type):
        return []
    if sorted(field.name for field in column.type) == sorted(_SPARK_VECTOR):
        return [_spark_vectors(name, column.combine_chunks())]
    names = (f"{name}.{field.name}" for field in column.type)
    fields = dict(zip(names, map(plain_arrow, column.flatten()), strict=True))
    return [
        array
        for inner, values in fields.items()
        for array in _apart(inner, values) or [Array(inner, pd.Series(_values(values)))]
    ]


def _spark_vectors(name: str, column: Any) -> Array:
    """Spark ML's vectors. A row of type 0 is sparse, and has a size and indices."""
    fields = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
    kinds, sizes, indices, values = (fields[name] for name in _SPARK_VECTOR)
    is_dense, lengths = kinds.fill_null(1).to_numpy() == 1, list_lengths(values)
    widths = np.where(is_dense, lengths, sizes.cast("int64").fill_null(0).to_numpy())
    shape, data = (len(widths), int(widths.max(initial=0))), values.flatten().to_numpy()
    if problem := odd_row(widths, f"Column {name}"):
        return Array(name, np.broadcast_to(0.0, shape), problem=problem)
    if is_dense.all():
        return Array(name, data.reshape(shape))
    starts = np.r_[0, np.cumsum(lengths)]
    places = np.arange(len(data)) - np.repeat(starts[:-1], lengths)
    stored = indices.take(np.flatnonzero(~is_dense))
    places[np.repeat(~is_dense, lengths)] = stored.flatten().to_numpy()
    return Array(name, checked_sparse(sparse.csr_array((data, places, starts), shape)))


def _lists(name: str, column: Any) -> Array:
    """A list column as a matrix if possible. Strings and ragged lists stay as lists."""
    import pyarrow as pa

    lengths, inner = list_lengths(column), plain_arrow(column.flatten())
    if hasattr(inner.type, "value_field"):
        rows = _lists(name, inner.combine_chunks())
        is_matrix = len(rows.shape) == 2 and rows.runs is None
        return Array(name, rows.value if is_matrix else None, problem=rows.problem, runs=lengths)
    if pa.types.is_nested(inner.type) or not len(inner):
        return Array(name, None)
    values, width = _values(inner), int(np.median(lengths[lengths > 0]))
    fits = lengths == width
    is_numeric = values.dtype.kind in "biuf"
    # Measurements, or lists of one length with gaps, are no sets of class ids.
    is_measured = values.dtype.kind == "f" and np.nan_to_num(values % 1).any()
    only_gaps = (fits | (lengths == 0)).all()
    if not is_numeric or not (only_gaps or (is_measured and 2 * fits.sum() > len(fits))):
        return Array(name, None, lists=column.to_pylist)
    require_memory(len(fits) * width * values.itemsize, f"Column {name}")
    matrix = np.zeros((len(fits), width), values.dtype)
    matrix[fits] = values[np.repeat(fits, lengths)].reshape(-1, width)
    problem = odd_row(lengths, f"Column {name}")
    absent = ~fits if only_gaps and not fits.all() else None
    if absent is not None:
        problem = f"{problem} If items may lack a view, pass partial=True."
    return Array(name, matrix, problem=problem, absent=absent, lists=column.to_pylist)
