"""Parquet tables. A column of equally long lists of numbers is a matrix."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xmodal._core.extras import import_extra
from xmodal._core.memory import require_memory
from xmodal.datasets._formats.variables import Table, reading


def read_parquet(path: Path) -> Table:
    parquet = import_extra("pyarrow.parquet", "files", "Reading Parquet")
    with reading(path, "Parquet"), parquet.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        n_values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        require_memory(16 * n_values, "It", "Convert it to .npy, which stays on disk")
        table = file.read(use_threads=False)
        table.validate(full=True)
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        names, columns, lists = [], [], {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if hasattr(column.type, "value_field"):
                lists[name] = _lists(column.combine_chunks())
            else:
                names.append("id" if index == [name] and name.startswith("__") else name)
                columns.append(column.to_numpy())
    frame = pd.DataFrame(dict(enumerate(columns)), index=range(table.num_rows))
    return Table(frame, path, names, lists=lists)


def _lists(column: Any) -> np.ndarray:
    """A matrix; or, for lists of strings or of different lengths, an array of sets."""
    values = column.flatten().to_numpy(zero_copy_only=False)
    lengths = column.value_lengths().fill_null(0).to_numpy()
    if values.dtype.kind in "biuf" and len(set(lengths)) == 1:
        return values.reshape(len(lengths), lengths[0])
    if len(values) and isinstance(values[0], np.ndarray | dict):
        return np.full(len(lengths), None)
    return np.array([set(row.tolist()) for row in np.split(values, np.cumsum(lengths)[:-1])])
