"""From the columns of a table to variables: features apart from ids, labels and the split."""

import re
import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd

from xmodal.datasets._names import SEPARATORS, role_named, split_name
from xmodal.datasets._request import Request
from xmodal.datasets._variables import Variable, listing

#: What a spreadsheet may make of a number: 1,234.5, 12 %, (3), $4, −5.
DRESSED_NUMBER = r"['(]?[-+−–]?[$€£]?\s*[-+]?[\d.,][\d.,'’\s\xa0\u202f]*([eE][-+]?\d+)?[-%)$€£ ]*"
_COLUMN_ROLES = {"ids": "ids", "rows": "ids", "split": "split"}
_COLUMN_ROLES |= dict.fromkeys(("labels", "label names", "either"), "labels")
_ID_HEADING = re.compile(r"|#|no\.|row|Unnamed: \d+|(img|image|photo|item|doc|text|pair)id", re.I)
_DUMMY = re.compile(r"(labels?|class|category)_\D.*", re.I)
_TOTALS = ("total", "totals", "sum", "mean", "average")


@dataclass(eq=False)
class Table:
    """A text or Parquet table.

    Attributes
    ----------
    frame : DataFrame
    header : list of str or None
    doubtful : bool
        The first row was read as values, but may be a header.
    line_by_line : bool
        It is text with one value a line.
    lists : dict
        The columns that hold a list in each row.
    shared : dict
        The roles of columns, by position, that other tables of the folder repeat.
    """

    frame: pd.DataFrame
    path: Path
    header: list[str] | None
    notes: list[str] = field(default_factory=list)
    doubtful: bool = False
    line_by_line: bool = False
    lists: dict[str, np.ndarray] = field(default_factory=dict)
    shared: dict[int, str] = field(default_factory=dict)


def column_role(name: str) -> str | None:
    """What a heading makes of its column: "ids", "labels", "split" or None."""
    if _ID_HEADING.fullmatch(name):
        return "ids"
    role = None if name[-1].isdigit() else role_named(split_name(name)[0])
    return _COLUMN_ROLES.get(role or "")


def table_variables(table: Table, request: Request, *, whole: bool) -> list[Variable]:
    """The variables of a table, which is one matrix if `whole`, else one for each prefix."""
    return _Columns(table, request).variables(whole)


class _Columns:
    def __init__(self, table: Table, request: Request) -> None:
        self.table, self.request, self.file = table, request, table.path.name
        self.frame = table.frame
        width = self.frame.shape[1]
        self.names = table.header or [str(number) for number in range(1, width + 1)]
        self.text = {i for i, dtype in enumerate(self.frame.dtypes) if dtype.kind not in "biuf"}
        self.is_labels = role_named(split_name(table.path.stem)[0]) in ("labels", "either")

    def variables(self, whole: bool) -> list[Variable]:
        asked = {atom: found for atom in self.request.atoms() if (found := self._matching(atom))}
        claimed = {
            i: role
            for role in ("labels", "ids", "split")
            for atom in self.request.atoms(role)
            for i in asked.get(atom, ())
        }
        roles = self._roles(claimed)
        id_columns = sorted(
            (i for i, role in roles.items() if role == "ids"),
            key=lambda i: (i not in claimed, not self.names[i], i),
        )
        ids = self._ids(id_columns[0]) if id_columns else None
        wide = [asked.get(atom, []) for atom in self.request.atoms("labels")]
        several = {i for columns in wide if len(columns) > 1 for i in columns}
        variables = [self._column(i, roles[i]) for i in id_columns]
        variables += [
            self._column(i, role) for i, role in roles.items() if role != "ids" and i not in several
        ]
        free = [i for i in range(len(self.names)) if i not in roles]
        for name, columns in self._groups(free, whole).items():
            variables.append(self._matrix(name, columns))
        taken = {variable.name for variable in variables}
        for atom, columns in asked.items():
            if len(columns) > 1 and atom in self.request.atoms("views"):
                columns = [i for i in columns if i not in roles]
            if columns and atom.rpartition("/")[2] not in taken:
                variables.append(self._matrix(atom.rpartition("/")[2], columns, "other"))
        variables += [
            Variable(name, values, f"column {name} of {self.file}")
            for name, values in self.table.lists.items()
        ]
        fresh_index = ids is not None and self._is_fresh_index(id_columns[0], ids)
        for variable in variables:
            variable.ids, variable.fresh_index = ids, fresh_index
            variable.line_by_line = self.table.line_by_line
        return variables

    def _is_fresh_index(self, i: int, ids: np.ndarray) -> bool:
        unnamed = re.fullmatch(r"|Unnamed: \d+", self.names[i])
        return bool(unnamed and ids.dtype.kind == "i" and (np.diff(ids) == 1).all())

    def _matching(self, atom: str) -> list[int]:
        """The columns of a name, a pattern or a range, which may follow the file's name."""
        file, _, pattern = atom.rpartition("/")
        if file and file not in (self.file, self.table.path.stem):
            return []
        if pattern in self.names:
            return [self.names.index(pattern)]
        first, _, last = pattern.partition(":")
        if first in self.names and last in self.names:
            return list(range(self.names.index(first), self.names.index(last) + 1))
        if not set("*?[") & set(pattern):
            return []
        return [i for i, name in enumerate(self.names) if fnmatchcase(name, pattern)]

    def _roles(self, claimed: dict[int, str]) -> dict[int, str]:
        """The columns that are not features."""
        roles = dict(self.table.shared)
        for i, name in enumerate(self.table.header or ()):
            if (role := column_role(name)) and not self._is_feature_after_all(i):
                roles[i] = role
        last = len(self.names) - 1
        if last > 1 and self.names[last] == "0" and self.names[last - 1].isdecimal():
            roles[last] = "labels"  # the header 0, 1, ..., k, 0 is two frames side by side
        roles |= claimed
        for i in sorted(self.text - roles.keys()):
            if not self._holds_numbers(i):
                is_id = last > 0 and "ids" not in roles.values() and self.frame.iloc[:, i].is_unique
                roles[i] = "ids" if is_id else "text"
        free = [i for i in range(last + 1) if i not in roles]
        if len(free) > 1 and self.request.ids is not False:
            # A short table that has its ids may well have another column of distinct numbers.
            for i in (free[0], free[-1]):
                is_first = i == free[0] and "ids" not in roles.values()
                if (is_first or len(self.frame) >= 8) and self._numbers_rows(i, free):
                    roles[i] = "ids"
        return roles

    def _is_feature_after_all(self, i: int) -> bool:
        """A coordinate called y; or a word such as "class" or "key" in a vocabulary."""
        if i in self.text:
            return False
        values = self.frame.iloc[:, i].to_numpy(float, na_value=np.nan)
        if (values != np.round(values))[np.isfinite(values)].any():
            return True
        beside = [j for j in (i - 1, i + 1) if 0 <= j < len(self.names)]
        if self.names[i] == "y" and len(beside) == 2 and self.names[i - 1] == "x":
            return True
        # Labels are often called "label" and put beside the tags, but seldom in their midst.
        needed = 2 if self.names[i].lower() == "label" else 1
        return self._counts_a_word(i) and sum(map(self._is_tag, beside)) >= needed

    def _is_tag(self, i: int) -> bool:
        return self.names[i].lower() != "label" and self._counts_a_word(i)

    def _counts_a_word(self, i: int) -> bool:
        if i in self.text or not self.names[i].isalpha():
            return False
        values = self.frame.iloc[:, i]
        return bool(values.isin((0, 1)).all() or 2 * (values == 0).sum() > len(values))

    def _holds_numbers(self, i: int) -> bool:
        cells = self.frame.iloc[:, i].dropna().astype(str).str.strip()
        numbers = sum(bool(re.fullmatch(DRESSED_NUMBER, cell)) for cell in cells[:1000])
        return 2 * numbers >= len(cells[:1000])

    def _lists(self, i: int) -> bool:
        """Whether some cell, such as 1,4,7 or 1;4 or 1 4, can only be several class ids."""
        cells = self.frame.iloc[:, i].dropna().astype(str)
        return bool(cells.str.fullmatch(r"\d+((, ?\d{1,2}){2,}|( \d{1,2})+|( ?[;|] ?\d+)+)").any())

    def _numbers_rows(self, i: int, features: list[int]) -> bool:
        """Whether a column has a different whole number in each row, unlike the others."""
        if i in self.text or len(self.frame) < 3 or not _distinct_integers(self.frame.iloc[:, i]):
            return False
        values = self.frame.iloc[:, i].to_numpy(float)
        others = [j for j in features if j != i and j not in self.text][:50]
        if np.ptp(values) == len(values) - 1:
            return True
        if any(_distinct_integers(self.frame.iloc[:, j]) for j in others):
            return False
        rest = self.frame.iloc[:, others].to_numpy(float)
        stands_out = (rest != np.round(rest)).any() or values.max() > 10 * rest.max(initial=0)
        if not (stands_out or (len(values) >= 8 and (np.diff(values) > 0).all())):
            return False
        warnings.warn(
            f"Column {i + 1} of {self.table.path} has a different whole number in each row, "
            "and is read as ids. Pass ids=False if it is a feature.",
            stacklevel=2,
        )
        return True

    def _groups(self, columns: list[int], whole: bool) -> dict[str, list[int]]:
        """The feature columns by the name of their matrix. The name "" stands for the file's."""
        groups = defaultdict(list)
        for i in columns:
            dummy = _DUMMY.fullmatch(self.names[i]) if i not in self.text else None
            prefix = dummy[1] if dummy else self.names[i].rstrip("0123456789").rstrip(SEPARATORS)
            groups[prefix].append(i)
        if "" in groups or self.is_labels:
            return {"": columns} if columns else {}
        wide = [name for name, members in groups.items() if len(members) > 1]
        labels = {name: groups[name] for name in wide if role_named(name) == "labels"}
        if (not whole and len(wide) - len(labels) > 1) or self.table.lists:
            return groups
        rest = sorted(set(columns).difference(*labels.values()))
        if any(len(rest) > 3 and groups[name] == rest[1:] for name in wide):
            self._doubt_feature(rest[0])
        return ({"": rest} if rest else {}) | labels

    def _doubt_feature(self, i: int) -> None:
        """Warn of whole numbers that stand, under a name of their own, before numbered columns."""
        if self.request.ids is not False and self._values(i).dtype.kind in "iu":
            warnings.warn(
                f"Column {self.names[i]!r} of {self.table.path} is read as a feature. If it holds "
                f"ids, pass ids={self.names[i]!r}; if it is a feature, ids=False.",
                stacklevel=2,
            )

    def _ids(self, i: int) -> np.ndarray:
        ids = self._values(i)
        if len(ids) and str(ids[-1]).lower().rstrip(":") in _TOTALS:
            raise ValueError(f"The last row of {self.file} is {str(ids[-1])!r}: remove it.")
        return ids

    def _values(self, i: int) -> np.ndarray:
        """One column, as integers where nothing is lost by that."""
        column = self.frame.iloc[:, i]
        if i not in self.text:
            values = column.to_numpy()
            whole = values.dtype.kind == "f" and (np.abs(values) < 2**53).all()
            return values.astype(np.int64) if whole and (values % 1 == 0).all() else values
        texts = [None if pd.isna(cell) else str(cell).strip() for cell in column.to_numpy(object)]
        if None in texts:
            return np.array(texts, object)
        plain = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(text)) for text in texts)
        return np.array(texts, str).astype(np.int64 if plain else str)

    def _column(self, i: int, role: str) -> Variable:
        name = self.names[i]
        origin = f"column {name if self.table.header and name else i + 1} of {self.file}"
        if role == "labels" and not column_role(name) and i == len(self.names) - 1:
            origin = f"the last column of {self.file}"
        if role == "text":
            role = "labels" if self.is_labels else "other"
            if len(self.names) == 1:
                return Variable("", self._values(i), self.file)
        variable = Variable(name or "id", self._values(i), origin, role)
        if role == "labels" and i in self.text and self._holds_numbers(i) and not self._lists(i):
            variable.problem = self._problem([i])
        return variable

    def _matrix(self, name: str, columns: list[int], role: str | None = None) -> Variable:
        names = [self.names[i] for i in columns]
        origin = f"columns {listing(names, 1)} of {self.file}" if name else self.file
        if len(columns) == 1 and name:
            name, origin = names[0], f"column {names[0]} of {self.file}"
        variable = Variable(name, None, origin, role, problem=self._problem(columns))
        if len(columns) == 1 and not variable.problem:
            variable.value = self._values(columns[0])[:, None]
        elif variable.problem:
            variable.value = np.broadcast_to(0.0, (len(self.frame), len(columns)))
        else:
            block = self.frame.iloc[:, columns]
            variable.value = np.ascontiguousarray(
                block.to_numpy(np.result_type(*set(block.dtypes)))
            )
        if self.table.header and not all(map(str.isdecimal, names)):
            variable.columns = names
        return variable

    def _problem(self, columns: list[int]) -> str | None:
        """Where the first cell that is not a number stands."""
        block = self.frame.iloc[:, columns]
        bad = block.isna().to_numpy().copy()
        floats = [place for place, dtype in enumerate(block.dtypes) if dtype.kind == "f"]
        bad[:, floats] |= np.isinf(block.iloc[:, floats].to_numpy(float))
        for place, i in enumerate(columns):
            if i in self.text:
                failed = pd.to_numeric(block.iloc[:, place], errors="coerce").isna().to_numpy()
                bad[:, place] = failed if failed.any() else True
        if not bad.any():
            return None
        row, place = divmod(int(bad.argmax()), len(columns))
        cell = block.iloc[row, place]
        found = "no value" if pd.isna(cell) else f"{str(cell)[:40]!r}, not a plain number,"
        name = repr(self.names[columns[place]]) if self.table.header else columns[place] + 1
        advice = " Use a decimal point, and no mark between thousands." * ("," in str(cell))
        return f"{self.file} has {found} in data row {row + 1}, column {name}.{advice}"


def _distinct_integers(column: pd.Series) -> bool:
    values = column.to_numpy(float, na_value=np.nan)
    return bool(np.isfinite(values).all() and (values % 1 == 0).all() and column.is_unique)
