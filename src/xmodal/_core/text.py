"""Users' labels and ids as text for people to read."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import IO, Any

from xmodal._core.labels import encode_labels

#: A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(file: IO[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def guarded(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
        return f"'{cell}" if risky else cell

    csv.writer(file).writerows(map(guarded, row) for row in rows)


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """What `write_csv` writes."""
    write_csv(text := io.StringIO(), rows)
    return text.getvalue()


def label_name(label: Any, names: Mapping[Any, str] | None) -> str:
    """What a class id or a column number is called."""
    return str((names or {}).get(label, label))


def label_lists(y: Any, names: Mapping[Any, str] | None, n_rows: int | None = None) -> Any:
    """The names of each row's labels, if there are any. Rows with the same labels share a list."""
    if y is None:
        return None
    labels = encode_labels(y, n_rows, "labels")
    called = [label_name(label, names) for label in labels.names.tolist()]
    columns = labels.sets.indices.tolist()
    sets = [[called[c] for c in sorted(columns[a:b])] for a, b in pairwise(labels.sets.indptr)]
    sets.append([])
    return [sets[position] for position in labels.index.tolist()]
