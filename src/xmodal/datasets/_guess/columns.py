"""From the columns of a table to variables: features apart from ids, labels and the split."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd

from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Table, Variable, bare_name, listing, plain, warn
from xmodal.datasets._guess.names import SEPARATORS, role_named, role_of

#: What a spreadsheet may make of a number: 1,234.5, 12 %, (3), $4, −5.
DRESSED_NUMBER = r"['(]?[-+−–]?[$€£]?\s*[-+]?[\d.,][\d.,'’\s\xa0\u202f]*([eE][-+]?\d+)?[-%)$€£ ]*"
_COLUMN_ROLES = {"ids": "ids", "rows": "ids", "split": "split", "owner": "owner"}
_COLUMN_ROLES |= dict.fromkeys(("labels", "label names", "either"), "labels")
_ID_HEADING = re.compile(r"|#|no\.|row|Unnamed: \d+|(img|image|photo|item|doc|text|pair)id", re.I)
_DUMMY = re.compile(r"(labels?|class|category)_\D.*", re.I)
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_TOTALS = ("total", "totals", "sum", "mean", "average")


def column_role(name: str) -> str | None:
    """What a heading makes of its column: "ids", "labels", "split", "owner" or None."""
    if _ID_HEADING.fullmatch(name):
        return "ids"
    return None if name[-1].isdigit() else _COLUMN_ROLES.get(role_of(name) or "")


def holds_labels(path: Path, request: Request) -> bool:
    """Whether a file is named as the labels, by its own name or by labels=."""
    asked = {path.name, bare_name(path)} & set(request.atoms("labels"))
    return bool(asked) or role_of(bare_name(path)) in ("labels", "either")


class Columns:
    """The rules that give each column of a table its role."""

    def __init__(self, table: Table, request: Request) -> None:
        self.table, self.request, self.file = table, request, table.path.name
        self.frame = table.frame
        width = self.frame.shape[1]
        self.names = table.header or [str(number) for number in range(1, width + 1)]
        self.text = {i for i, dtype in enumerate(self.frame.dtypes) if dtype.kind not in "biuf"}
        #: The columns that are ids by their values, in spite of their headings.
        self.guessed: set[int] = set()
        self.is_labels = holds_labels(table.path, request)

    def variables(self, whole: bool) -> list[Variable]:
        """The features are one matrix if `whole`, else one for each prefix."""
        asked = {atom: found for atom in self.request.atoms() if (found := self._matching(atom))}
        claimed = {
            i: role
            for role in ("labels", "owner", "ids", "split")
            for atom in self.request.atoms(role)
            for i in asked.get(atom, ())
        }
        roles = self._roles(claimed)
        id_columns = [i for i, role in roles.items() if role == "ids"]
        id_columns.sort(
            key=lambda i: (
                i not in claimed,
                not self.names[i],
                not column_role(self.names[i]) and i in self.table.levels,
                i,
            )
        )
        ids = list(map(self._ids, id_columns))
        others = self._others(roles, asked, whole) + self.table.apart
        ids = ids or self._joined_levels(others)
        keys = ids + self._spare_keys(others)
        for variable in ids + others:
            variable.keys, variable.gaps = keys, self.table.gaps
            variable.line_by_line = self.table.line_by_line
        return ids + others

    def _joined_levels(self, others: list[Variable]) -> list[Variable]:
        """The levels of an index name the rows together, where none does alone."""
        names = [self.names[i] for i in self.table.levels]
        if len(names) < 2:
            return []
        levels = zip(*(self._values(i).tolist() for i in self.table.levels), strict=True)
        values = np.array(["/".join(map(str, level)) for level in levels])
        sources = [v for v in others if v.name in names and v.role == "other"]
        return [Variable("id", values, f"the index of {self.file}", "ids", sources=sources)]

    def _spare_keys(self, others: list[Variable]) -> list[Variable]:
        """What else may pair the rows with another table's."""
        keys = [v for v in others if v.naming == "text"]
        if (rows := self.table.counter) is not None:
            values = np.arange(rows.start, rows.stop, rows.step)
            keys.append(Variable("index", values, f"the index of {self.file}", naming="implied"))
        return keys

    def _others(self, roles: dict[int, str], asked: dict, whole: bool) -> list[Variable]:
        """The columns with a role but ids, the matrices, and what else the arguments name."""
        wide = [asked.get(atom, []) for atom in self.request.atoms("labels")]
        several = {i for columns in wide if len(columns) > 1 for i in columns}
        found = [self._column(i, r) for i, r in roles.items() if r != "ids" and i not in several]
        free = [i for i in range(len(self.names)) if i not in roles]
        role = "other" if self._has_label_column(roles) else None
        groups = (
            {self.names[free[0]]: free} if role and len(free) == 1 else self._groups(free, whole)
        )
        found += [self._matrix(name, columns, role) for name, columns in groups.items()]
        taken = {v.name for v in found} | {self.names[i] or "id" for i in roles.keys() - several}
        for atom, columns in asked.items():
            name, columns = atom.rpartition("/")[2], self._named_by(atom, columns, roles)
            found += [self._matrix(name, columns, "other")] if columns and name not in taken else []
        return found

    def _named_by(self, atom: str, columns: list[int], roles: dict[int, str]) -> list[int]:
        """A view's pattern or range passes over the columns that have a role."""
        if len(columns) < 2 or atom not in self.request.atoms("views"):
            return columns
        return [i for i in columns if i not in roles or self._is_freed(i, roles[i], atom)]

    def _has_label_column(self, roles: dict[int, str]) -> bool:
        """In a file of labels, the column that is called so leaves the others without a role."""
        named = (column_role(self.names[i]) == "labels" for i in roles if roles[i] == "labels")
        return self.is_labels and any(named)

    def _is_freed(self, i: int, role: str, atom: str) -> bool:
        """With labels=False, a range such as "label:sky" makes a feature of its end."""
        is_end = self.names[i] in atom.rpartition("/")[2].split(":") and i not in self.text
        return is_end and role in ("labels", "ids") and getattr(self.request, role) is False

    def _matching(self, atom: str) -> list[int]:
        """The columns of a name, a pattern or a range, which may follow the file's name."""
        file, _, pattern = atom.rpartition("/")
        if file and file not in (self.file, bare_name(self.table.path)):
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
                roles[i] = "other" if self.frame.iloc[:, i].isna().all() else role
        roles |= self._level_roles()
        last = len(self.names) - 1
        if last > 1 and self.names[last] == "0" and self.names[last - 1].isdecimal():
            roles[last] = "labels"  # the header 0, 1, ..., k, 0 is two frames side by side
        roles |= claimed
        for i in sorted(self.text - roles.keys()):
            if not self._holds_numbers(i):
                is_id = last > 0 and "ids" not in roles.values() and self._is_distinct(i)
                roles[i] = "ids" if is_id else "text"
        rest = "labels" if self.is_labels and not self._has_label_column(roles) else "other"
        roles = {i: rest if role == "text" and last > 0 else role for i, role in roles.items()}
        return roles if self.request.ids is False else self._with_row_numbers(roles)

    def _level_roles(self) -> dict[int, str]:
        """An index is never a feature. A level that names no other role is the ids if it can be."""
        roles, levels = {}, self.table.levels
        for i in levels:
            named = column_role(self.names[i])
            is_id = len(levels) == 1 or self._is_distinct(i)
            roles[i] = (
                named if named in ("labels", "split", "owner") else "ids" if is_id else "other"
            )
        return roles

    def _is_distinct(self, i: int) -> bool:
        return bool(self.frame.iloc[:, i].is_unique)

    def _with_row_numbers(self, roles: dict[int, str]) -> dict[int, str]:
        """The first and the last feature are ids if they number the rows."""
        free = [i for i in range(len(self.names)) if i not in roles]
        for i in (free[0], free[-1]) if len(free) > 1 else ():
            # A short table that has its ids may well have another column of distinct numbers.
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
        tags = (self.names[j].lower() != "label" and self._counts_a_word(j) for j in beside)
        return self._counts_a_word(i) and sum(tags) >= needed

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
            is_named = self.table.header and not self.names[i].isdecimal()
            self.guessed |= {i} if is_named and (i != features[0] or values.min() > 1) else set()
            return True
        if any(_distinct_integers(self.frame.iloc[:, j]) for j in others):
            return False
        rest = self.frame.iloc[:, others].to_numpy(float)
        stands_out = (rest != np.round(rest)).any() or values.max() > 10 * rest.max(initial=0)
        if not (stands_out or (len(values) >= 8 and (np.diff(values) > 0).all())):
            return False
        warn(
            f"Column {i + 1} of {self.table.path} has a different whole number in each row, "
            "and is read as ids. Pass ids=False if it is a feature."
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
        if (not whole and len(wide) - len(labels) > 1) or any(
            v.numeric or v.lists for v in self.table.apart
        ):
            return groups
        rest = sorted(set(columns).difference(*labels.values()))
        if any(len(rest) > 3 and groups[name] == rest[1:] for name in wide):
            self._doubt_feature(rest[0])
        return ({"": rest} if rest else {}) | labels

    def _doubt_feature(self, i: int) -> None:
        """Warn of whole numbers that stand, under a name of their own, before numbered columns."""
        if self.request.ids is not False and self._values(i).dtype.kind in "iu":
            warn(
                f"Column {self.names[i]!r} of {self.table.path} is read as a feature. If it holds "
                f"ids, pass ids={self.names[i]!r}; if it is a feature, ids=False."
            )

    def _ids(self, i: int) -> Variable:
        variable, name = self._column(i, "ids"), self.names[i]
        ids = variable.value
        if len(ids) and str(ids[-1]).lower().rstrip(":") in _TOTALS:
            raise ValueError(f"The last row of {self.file} is {str(ids[-1])!r}: remove it.")
        if re.fullmatch(r"|Unnamed: \d+", name):
            variable.naming = "index" if variable.numeric else "named"
        elif i in self.guessed:
            variable.doubt = f"{variable.origin} is read as ids. Pass ids=False if it is a feature."
        elif variable.numeric and not self._is_sure_id(i) and not self._is_distinct(i):
            variable.doubt = (
                f"{variable.origin} is named like ids, and is no feature though its values repeat. "
                f"If it is one, join it to its view, as in views=['A+{name}', 'B']."
            )
        return variable

    def _is_sure_id(self, i: int) -> bool:
        is_asked = self.names[i] in self.request.atoms()
        return is_asked or i in self.table.levels or self.names[i].lower().endswith("id")

    def _values(self, i: int) -> np.ndarray:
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

    def _classes(self, i: int, variable: Variable) -> Variable:
        """Let a column of labels keep its leading zeros, for all the parts to decide on."""
        if (spelled := self.table.spelled.get(i)) is not None:
            variable.value, variable.digits = spelled.reshape(variable.shape), True
        return variable

    def _column(self, i: int, role: str) -> Variable:
        name = self.names[i]
        origin = f"column {name if self.table.header and name else i + 1} of {self.file}"
        if role == "labels" and not column_role(name) and i == len(self.names) - 1:
            origin = f"the last column of {self.file}"
        if role == "text":  # the only column
            return Variable("", self._values(i), self.file)
        variable = Variable(name or "id", self._values(i), origin, role)
        if role == "labels":
            return self._labels(i, variable)
        if (spelled := self.table.spelled.get(i)) is not None:
            merged = len(set(spelled.tolist())) > self.frame.iloc[:, i].nunique(dropna=False)
            variable.value = spelled.astype(str) if merged else variable.value
        if role == "other" and i in self.text:
            variable.naming = "text" if self._is_distinct(i) else "named"
            self._doubt_text(i)
        return variable

    def _labels(self, i: int, variable: Variable) -> Variable:
        if i in self.text and self._holds_numbers(i) and not self._lists(i):
            cells = self.frame.iloc[:, i].dropna().astype(str)
            variable.problem = (
                None if cells.str.isdecimal().all() else self._problem([i], gaps=True)
            )
        elif self.names[i].lower() == "label" and self._is_among_tags(i):
            self.table.notes.append(
                f"{variable.origin} stands beside tags: if it is one, pass labels=False and join "
                f"it to them, as in views=['A', 'B+{self.names[i]}']"
            )
        return self._classes(i, variable)

    def _is_among_tags(self, i: int) -> bool:
        beside = [j for j in (i - 1, i + 1) if 0 <= j < len(self.names)]
        is_open = self.request.labels is None and self.names[i] not in self.request.atoms()
        return is_open and self._counts_a_word(i) and any(map(self._counts_a_word, beside))

    def _doubt_text(self, i: int) -> None:
        """Warn of a column such as f17 that is left out from between f16 and f18."""
        prefix = self.names[i].rstrip("0123456789")
        beside = [j for j in (i - 1, i + 1) if 0 <= j < len(self.names) and j not in self.text]
        if prefix not in ("", self.names[i]) and any(
            self.names[j].rstrip("0123456789") == prefix for j in beside
        ):
            warn(f"{self._problem([i], gaps=True)} That column is left out of the features.")

    def _matrix(self, name: str, columns: list[int], role: str | None = None) -> Variable:
        names = [self.names[i] for i in columns]
        origin = f"columns {listing(names, 1)} of {self.file}" if name else self.file
        if len(columns) == 1 and name:
            name, origin = names[0], f"column {names[0]} of {self.file}"
        variable = Variable(name, None, origin, role, problem=self._problem(columns))
        if len(columns) == 1 and self.is_labels and columns[0] not in self.text:
            variable.value, variable.problem = self._values(columns[0])[:, None], None
            self._classes(columns[0], variable)
        elif len(columns) == 1 and not variable.problem:
            variable.value = self._values(columns[0])[:, None]
        elif variable.problem:
            variable.value = np.broadcast_to(0.0, (len(self.frame), len(columns)))
        else:
            block = self.frame.iloc[:, columns]
            dtype = np.result_type(*set(block.dtypes))
            variable.value = np.ascontiguousarray(block.to_numpy(dtype))
        variable.headings = names if self.table.header else None
        return variable

    def _problem(self, columns: list[int], gaps: bool = False) -> str | None:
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


def _distinct_integers(column: pd.Series) -> bool:
    values = column.to_numpy(float, na_value=np.nan)
    return bool(np.isfinite(values).all() and (values % 1 == 0).all() and column.is_unique)
