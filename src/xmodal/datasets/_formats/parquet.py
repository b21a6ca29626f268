"""Parquet tables, in one file or in pieces. A column of equally long lists is a matrix."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
from scipy import sparse

from xmodal._core.extras import import_extra
from xmodal._core.matrices import checked_sparse
from xmodal._core.memory import require_memory
from xmodal.datasets._formats.variables import Table, Variable, reading, visible

#: What Dask, Spark and Arrow call the pieces of a table; and what Hugging Face calls them.
PIECE = re.compile(r"(part[-.]\d+([-.].*)?|[0-9a-f]{32}-\d+)\.\w+")
NUMBERED_PIECE = re.compile(r"(?P<table>.+)-\d+-of-(?P<of>\d+)(-[0-9a-f]+)?\.parquet")
_SUFFIXES = (".parquet", ".pq")
_SPARK_VECTOR = ("type", "size", "indices", "values")
#: Longer binary cells are no ids.
_KEY_BYTES = 80


def pieces(path: Path) -> list[Path]:
    """The files, in order, that hold the rows of one table between them. Otherwise none."""
    if path.is_dir():
        found = _pieces_in(path, path.suffix.lower() in _SUFFIXES)
    elif not path.exists() and path.suffix == ".parquet":
        named = ((file, NUMBERED_PIECE.fullmatch(file.name)) for file in visible(path.parent))
        found = [file for file, name in named if name and name["table"] == path.stem]
    else:
        return []
    return sorted(found, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), p.as_posix()))


def _pieces_in(folder: Path, is_named: bool) -> list[Path]:
    found = []
    with suppress(PermissionError):
        for path in folder.iterdir():
            numbered = is_named and re.fullmatch(r"(part|data|chunk)?[-_.]?\d+(_\d+)?", path.stem)
            if path.name.startswith((".", "_")):
                continue
            if "=" in path.name and path.is_dir() and (inner := _pieces_in(path, True)):
                found += inner
            elif path.suffix in _SUFFIXES and (numbered or PIECE.fullmatch(path.name)):
                found.append(path)
            else:
                return []
    return found


def read_parquet(path: Path) -> Table:
    import_extra("pyarrow.parquet", "files", "Reading Parquet")
    with reading(path, "Parquet"):
        table, index, counter = _read(path)
        names: list[str] = []
        columns, apart, levels = [], [], []
        for name, column in zip(table.column_names, map(_stored, table.columns), strict=True):
            if found := _apart(name, column, path):
                apart += found
                continue
            if name in index:
                levels.append(len(names))
            names.append("" if name in index and name.startswith("__") else name)
            columns.append(_values(column))
    frame = pd.DataFrame(dict(enumerate(columns)), index=range(table.num_rows))
    regrouped = any(
        "=" in file.parent.name and file.parent != path for file in pieces(path) if path.is_dir()
    )
    return Table(
        frame, path, names, apart=apart, levels=levels, counter=counter, regrouped=regrouped
    )


def _read(path: Path) -> tuple[Any, list[str], range | None]:
    """The table, the names of its index columns, and its unnamed index if that only counts."""
    import pyarrow as pa

    files = pieces(path) or [path]
    numbered = NUMBERED_PIECE.fullmatch(files[0].name)
    if files != [path] and numbered and int(numbered["of"]) != len(files):
        raise ValueError(f"{len(files)} of its {int(numbered['of'])} pieces are there")
    tables, index, counter = zip(*(_read_piece(file, path) for file in files), strict=True)
    if len(files) == 1:
        return tables[0], index[0], counter[0]
    for file, table in zip(files, tables, strict=True):
        if set(table.column_names) != set(tables[0].column_names):
            raise ValueError(f"its pieces {files[0].name} and {file.name} have different columns")
    require_memory(2 * sum(table.nbytes for table in tables), "It")
    plain = [pa.table(list(map(_stored, table.columns)), table.column_names) for table in tables]
    return pa.concat_tables(plain, promote_options="permissive"), index[0], None


def _read_piece(path: Path, whole: Path) -> tuple[Any, list[str], range | None]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        n_values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        require_memory(16 * n_values, "It", "Convert it to .npy, which stays on disk")
        table = file.read(use_threads=False)
    table.validate(full=True)
    index, counter = [], None
    for level in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(level, str):
            index.append(level)
            continue
        # pandas keeps a range in the metadata alone, where it outlives the filtering of rows.
        rows, name = range(level["start"], level["stop"], level["step"]), level["name"]
        if len(rows) == table.num_rows and name is None:
            counter = rows
        elif len(rows) == table.num_rows and str(name) not in table.column_names:
            table = table.add_column(0, str(name), [np.arange(rows.start, rows.stop, rows.step)])
            index.append(str(name))
    for step in path.relative_to(whole).parts[:-1] if path.is_relative_to(whole) else ():
        name, _, value = map(unquote, step.partition("="))
        cell = pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pa.string())
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(cell, table.num_rows))
    return table, index, counter


def _stored(column: Any) -> Any:
    """A column as its plain values. Arrow's own `to_numpy` fills the nulls of a dictionary."""
    import pyarrow as pa

    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array(
            [chunk.storage for chunk in column.chunks], column.type.storage_type
        )
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _values(column: Any) -> np.ndarray:
    """Null is NaN among numbers, and None in text and among integers that a float would round.

    Bytes that are not text, such as UUIDs, are given in hexadecimal.
    """
    import pyarrow as pa

    if pa.types.is_decimal(column.type) or (pa.types.is_boolean(column.type) and column.null_count):
        column = column.cast(pa.float64())
    values = column.to_numpy()
    if pa.types.is_integer(column.type) and column.null_count and (np.abs(values) >= 2**53).any():
        return column.cast(pa.string()).to_numpy()
    if _is_bytes(column):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.large_string()).to_numpy()
        return np.array([None if cell is None else cell.hex() for cell in values], object)
    return values


def _is_bytes(column: Any) -> bool:
    return "binary" in str(column.type).partition("<")[0]


def _apart(name: str, column: Any, path: Path) -> list[Variable]:
    """The variables of a column that holds no single number or word in each row."""
    import pyarrow as pa

    origin = f"column {name} of {path.name}"
    if pa.types.is_struct(column.type):
        if sorted(field.name for field in column.type) == sorted(_SPARK_VECTOR):
            return [_spark_vectors(Variable(name, None, origin), column.combine_chunks())]
        fields = zip(column.type, map(_stored, column.flatten()), strict=True)
        return [
            variable
            for field, values in fields
            for inner in [f"{name}.{field.name}"]
            for variable in _apart(inner, values, path)
            or [Variable(inner, _values(values), f"column {inner} of {path.name}", "other")]
        ]
    if hasattr(column.type, "value_field"):
        return [_lists(Variable(name, None, origin), column.combine_chunks())]
    is_long = _is_bytes(column) and column.nbytes > _KEY_BYTES * len(column)
    if is_long:
        with suppress(pa.ArrowInvalid):
            column.cast(pa.large_string())
            return []
    return [Variable(name, None, origin)] * (is_long or pa.types.is_map(column.type))


def _spark_vectors(variable: Variable, column: Any) -> Variable:
    """Spark ML's vectors. A row of type 0 is sparse, and has a size and indices."""
    fields = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
    kinds, sizes, indices, values = (fields[name] for name in _SPARK_VECTOR)
    is_dense = kinds.fill_null(1).to_numpy() == 1
    lengths = values.value_lengths().fill_null(0).to_numpy()
    widths = np.where(is_dense, lengths, sizes.cast("int64").fill_null(0).to_numpy())
    width, data = int(widths.max(initial=0)), values.flatten().to_numpy()
    if (widths != width).any():
        variable.value = np.broadcast_to(0.0, (len(widths), width))
        variable.problem = _odd_row(variable, widths, width)
    elif is_dense.all():
        variable.value = data.reshape(len(widths), width)
    else:
        starts = np.r_[0, np.cumsum(lengths)]
        places = np.arange(len(data)) - np.repeat(starts[:-1], lengths)
        stored = indices.take(np.flatnonzero(~is_dense))
        places[np.repeat(~is_dense, lengths)] = stored.flatten().to_numpy()
        matrix = sparse.csr_array((data, places, starts), (len(widths), width))
        variable.value = checked_sparse(matrix)
    return variable


def _odd_row(variable: Variable, lengths: np.ndarray, width: int) -> str:
    row = int((lengths != width).argmax())
    found = f"{lengths[row]:,} values" if lengths[row] else "no value"
    return f"{variable.origin} has {found} in row {row + 1:,}, where others have {width:,}."


def _lists(variable: Variable, column: Any) -> Variable:
    """A matrix, or one for each row; or, for lists of strings or of different lengths, sets."""
    import pyarrow as pa

    lengths = column.value_lengths().fill_null(0).to_numpy()
    inner = _stored(pa.chunked_array([column.flatten()]))
    if hasattr(inner.type, "value_field"):
        rows = _lists(Variable(variable.name, None, variable.origin), inner.combine_chunks())
        if rows.numeric and not rows.problem and rows.runs is None and len(set(lengths)) == 1:
            variable.value = rows.value.reshape(len(lengths), lengths[0], *rows.shape[1:])
        elif rows.numeric and len(rows.shape) == 2:
            variable.value, variable.problem, variable.runs = rows.value, rows.problem, lengths
        return variable
    if pa.types.is_nested(inner.type) or _is_bytes(inner):
        return variable
    values, variable.lists = _values(inner), column.to_pylist
    is_numeric, width = (
        values.dtype.kind in "biuf",
        int(np.median(lengths[lengths > 0] if lengths.any() else 0)),
    )
    if is_numeric and (lengths == width).all():
        variable.value = values.reshape(len(lengths), width)
    elif is_numeric and _is_matrix_with_faults(values, lengths, width):
        variable.value = np.broadcast_to(0.0, (len(lengths), width))
        variable.problem = _odd_row(variable, lengths, width)
        variable.role = None if 2 * np.isin(lengths, (0, width)).sum() > len(lengths) else "other"
    else:
        lists = np.split(values, np.cumsum(lengths)[:-1])
        variable.value = np.array([set(row.tolist()) - {None} for row in lists])
    return variable


def _is_matrix_with_faults(values: np.ndarray, lengths: np.ndarray, width: int) -> bool:
    """Measurements, or lists of one length with gaps, and not sets of class ids."""
    fractional = values.dtype.kind == "f" and np.nan_to_num(values % 1).any()
    return bool(fractional or (width > 1 and np.isin(lengths, (0, width)).all()))
