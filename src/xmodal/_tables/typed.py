"""Tables whose cells have types of their own: JSON, JSON Lines, Parquet and spreadsheets."""

import json
import warnings
import zipfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from xmodal._core.extras import import_extra
from xmodal._core.memory import require_memory
from xmodal._core.reading import reading
from xmodal._tables.delimited import TextRecord
from xmodal._tables.text import read_text

PARQUET, JSON_LINES, SPREADSHEET = (".parquet", ".pq"), (".jsonl", ".ndjson"), (".xlsx", ".xlsm")


def read_json(path: Path, encoding: str | None) -> Any:
    return _parsed(read_text(path, encoding), path)


def json_lines(path: Path, encoding: str | None) -> list[Any]:
    """The value on each line that is not blank."""
    lines = enumerate(read_text(path, encoding).split("\n"), 1)
    return [_parsed(line, f"{path}, line {number:,},") for number, line in lines if line.strip()]


def _parsed(text: str, where: object) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where} is not valid JSON: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key, of which json would silently keep only the last value."""
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {key!r} twice. Put several values in a list")
    return found


def parquet_rows(path: Path) -> list[dict[str, Any]]:
    """Each row of a Parquet file, as Python's values by column."""
    parquet = import_extra("pyarrow.parquet", "files", "Reading Parquet")
    with reading(path, "Parquet"), parquet.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        sizes = (g.total_byte_size + 80 * g.num_rows * g.num_columns for g in groups)
        require_memory(sum(sizes), "It")
        return file.read(use_threads=False).to_pylist()


def sheet_records(path: Path) -> list[TextRecord]:
    """The rows of a workbook's first sheet that are not empty. An empty cell is ""."""
    openpyxl = import_extra("openpyxl", "files", "Reading a spreadsheet")
    # openpyxl warns of styles and extensions that it would not write back.
    with reading(path, "a spreadsheet"), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(path) as archive:
            require_memory(4 * sum(member.file_size for member in archive.infolist()), "It")
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            sheet = book.worksheets[0]
            sheet.reset_dimensions()  # some writers declare the wrong size
            rows = enumerate(sheet.iter_rows(values_only=True), 1)
            return [
                TextRecord(number, ["" if cell is None else cell for cell in row])
                for number, row in rows
                if any(cell not in (None, "") for cell in row)
            ]
