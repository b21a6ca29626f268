"""What the cells of a table hold, column by column."""

import re

import numpy as np
import pandas as pd

from xmodal.datasets._formats.variables import Table, plain

#: What a spreadsheet may make of a number: 1,234.5, 12 %, (3), $4, −5.
DRESSED_NUMBER = r"['(]?[-+−–]?[$€£]?\s*[-+]?[\d.,][\d.,'’\s\xa0\u202f]*([eE][-+]?\d+)?[-%)$€£ ]*"
_VECTOR = re.compile(r"(tensor\(|array\()?\[+\s*-?\d+\.\d*(e[-+]\d+)?[\s,]+-?\d")
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Sheet:
    """A table with a name for each column. `text` are the columns that are not numbers."""

    def __init__(self, table: Table) -> None:
        self.table, self.frame, self.file = table, table.frame, table.path.name
        width = self.frame.shape[1]
        self.names = table.header or [str(number) for number in range(1, width + 1)]
        self.text = {i for i, dtype in enumerate(self.frame.dtypes) if dtype.kind not in "biuf"}

    def beside(self, i: int) -> list[int]:
        return [j for j in (i - 1, i + 1) if 0 <= j < len(self.names)]

    def values(self, i: int) -> np.ndarray:
        """One column, as integers where nothing is lost by that."""
        column = self.frame.iloc[:, i]
        if i not in self.text:
            return plain(column.to_numpy())
        codes, cells = pd.factorize(column)
        cells = cells.astype(object) if cells.dtype.kind in "mM" else cells
        texts = [str(cell).strip() for cell in cells.tolist()]
        if (codes < 0).any():
            return np.array([*texts, None], object)[codes]
        is_whole = all(map(_WHOLE.fullmatch, texts))
        return (np.array(list(map(int, texts)), np.int64) if is_whole else np.array(texts, str))[
            codes
        ]

    def is_distinct(self, i: int) -> bool:
        return bool(self.frame.iloc[:, i].is_unique)

    def holds_numbers(self, i: int) -> bool:
        cells = self.frame.iloc[:, i].dropna().astype(str).str.strip()
        numbers = sum(bool(re.fullmatch(DRESSED_NUMBER, cell)) for cell in cells[:1000])
        return 2 * numbers >= len(cells[:1000])

    def holds_vectors(self, i: int) -> bool:
        """Whether the first cell is a list of measurements, as pandas writes one in text."""
        return bool(len(self.frame) and _VECTOR.match(str(self.frame.iat[0, i])))

    def lists(self, i: int) -> bool:
        """Whether some cell, such as 1,4,7 or 1;4 or 1 4, can only be several class ids."""
        cells = self.frame.iloc[:, i].dropna().astype(str)
        return bool(cells.str.fullmatch(r"\d+((, ?\d{1,2}){2,}|( \d{1,2})+|( ?[;|] ?\d+)+)").any())

    def counts_a_word(self, i: int) -> bool:
        if i in self.text or not self.names[i].isalpha():
            return False
        values = self.frame.iloc[:, i]
        return bool(values.isin((0, 1)).all() or 2 * (values == 0).sum() > len(values))

    def problem(self, columns: list[int], gaps: bool = False) -> str | None:
        """Where the first cell that is not a number stands. With `gaps`, it may be empty."""
        block = self.frame.iloc[:, columns]
        bad = block.isna().to_numpy().copy()
        floats = [place for place, dtype in enumerate(block.dtypes) if dtype.kind == "f"]
        bad[:, floats] |= np.isinf(block.iloc[:, floats].to_numpy(float))
        for place, i in enumerate(columns):
            if i in self.text:
                failed = pd.to_numeric(block.iloc[:, place], errors="coerce").isna().to_numpy()
                bad[:, place] = failed if failed.any() else True
        if gaps:
            bad &= block.notna().to_numpy()
        if not bad.any():
            return None
        row, place = divmod(int(bad.argmax()), len(columns))
        cell = block.iloc[row, place]
        found = "no value" if pd.isna(cell) else f"{str(cell)[:40]!r}, not a plain number,"
        name = repr(self.names[columns[place]]) if self.table.header else columns[place] + 1
        advice = " Use a decimal point, and no mark between thousands." * ("," in str(cell))
        return f"{self.file} has {found} in data row {row + 1}, column {name}.{advice}"
