"""The text formats that SciPy reads: Matrix Market and ARFF."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from xmodal._core.memory import require_memory
from xmodal._core.reading import reading
from xmodal._tables.text import opened
from xmodal.datasets._formats.arrays import Array
from xmodal.datasets._formats.table import Table


def read_matrix_market(path: Path) -> list[Array]:
    from scipy.io import mminfo, mmread

    with reading(path, "Matrix Market"):
        require_memory(32 * mminfo(path)[2], "It")
        # SciPy 1.18 warns that sparse arrays will replace sparse matrices. Either will do.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            matrix = mmread(path)
    return [Array("", sparse.coo_array(matrix) if sparse.issparse(matrix) else matrix)]


def read_arff(path: Path, encoding: str | None) -> Table:
    from scipy.io.arff import loadarff

    with reading(path, "ARFF, with a value in every column"), opened(path, encoding) as file:
        rows, meta = loadarff(file)
    columns = [rows[name] for name in meta.names()]
    frame = pd.DataFrame(
        dict(enumerate(_nominal(c) if c.dtype.kind == "S" else c for c in columns))
    )
    return Table(frame, meta.names())


def _nominal(column: np.ndarray) -> np.ndarray:
    """Names, with None for "?"; or numbers, as in the {0,1} of tags."""
    names = np.char.decode(column)
    if all(name.isdecimal() and str(int(name)) == name for name in np.unique(names)):
        return names.astype(np.int64)
    return np.array([None if name == "?" else name for name in names.tolist()], object)
