"""From the columns of a table to variables: features apart from ids, labels and the split."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase

import numpy as np

from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Table, Variable, bare_name, listing, warn
from xmodal.datasets._guess.column_roles import ColumnRoles, column_role
from xmodal.datasets._guess.names import SEPARATORS, role_named
from xmodal.datasets._guess.sheet import Sheet

_DUMMY = re.compile(r"(labels?|class|category)_\D.*", re.I)
_TOTALS = ("total", "totals", "sum", "mean", "average")


class Columns:
    """Makes a variable of each column that has a role, and matrices of the rest."""

    def __init__(self, table: Table, request: Request) -> None:
        self.table, self.request, self.sheet = table, request, Sheet(table)
        self.frame, self.file = table.frame, table.path.name
        self.names, self.text = self.sheet.names, self.sheet.text
        self.rules = ColumnRoles(self.sheet, request)
        self.is_labels, self.has_labels = self.rules.is_labels, False

    def variables(self, whole: bool) -> list[Variable]:
        """The features are one matrix if `whole`, else one for each prefix."""
        asked = {atom: found for atom in self.request.atoms() if (found := self._matching(atom))}
        claimed = {
            i: role
            for role in ("labels", "owner", "ids", "split")
            for atom in self.request.atoms(role)
            for i in asked.get(atom, ())
        }
        roles = self.rules.find(claimed)
        self.has_labels = "labels" in roles.values()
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
            variable.regrouped = self.table.regrouped
        return ids + others

    def _joined_levels(self, others: list[Variable]) -> list[Variable]:
        """The levels of an index name the rows together, where none does alone."""
        names = [self.names[i] for i in self.table.levels]
        if len(names) < 2:
            return []
        levels = zip(*(self.sheet.values(i).tolist() for i in self.table.levels), strict=True)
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
        role = "other" if self.rules.has_label_column(roles) else None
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

    def _groups(self, columns: list[int], whole: bool) -> dict[str, list[int]]:
        """The feature columns by the name of their matrix. The name "" stands for the file's."""
        groups = self._by_prefix(columns)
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
        elif any(len(rest) > 3 and groups[name] == rest[:-1] for name in wide):
            self._doubt_classes(rest[-1])
        return ({"": rest} if rest else {}) | labels

    def _by_prefix(self, columns: list[int]) -> dict[str, list[int]]:
        """The columns by their headings, less the number or the category at the end."""
        groups = defaultdict(list)
        for i in columns:
            dummy = _DUMMY.fullmatch(self.names[i]) if i not in self.text else None
            prefix = dummy[1] if dummy else self.names[i].rstrip("0123456789").rstrip(SEPARATORS)
            groups[prefix].append(i)
        return groups

    def _doubt_feature(self, i: int) -> None:
        """Warn of whole numbers that stand, under a name of their own, before numbered columns."""
        if self.request.ids is not False and self.sheet.values(i).dtype.kind in "iu":
            warn(
                f"Column {self.names[i]!r} of {self.table.path} is read as a feature. If it holds "
                f"ids, pass ids={self.names[i]!r}; if it is a feature, ids=False."
            )

    def _doubt_classes(self, i: int) -> None:
        """And of a few whole numbers that stand so after them."""
        values = self.sheet.values(i)
        is_open = self.request.labels is None and not self.has_labels and values.dtype.kind in "iu"
        if is_open and 1 < len(np.unique(values)) <= len(values) / 2:
            warn(
                f"Column {self.names[i]!r} of {self.table.path} is read as a feature. If it holds "
                f"classes, pass labels={self.names[i]!r}; if it is a feature, labels=False."
            )

    def _ids(self, i: int) -> Variable:
        variable, name = self._column(i, "ids"), self.names[i]
        ids = variable.value
        if len(ids) and str(ids[-1]).lower().rstrip(":") in _TOTALS:
            raise ValueError(f"The last row of {self.file} is {str(ids[-1])!r}: remove it.")
        if re.fullmatch(r"|Unnamed: \d+", name):
            variable.naming = "index" if variable.numeric else "named"
        elif i in self.rules.guessed:
            variable.doubt = f"{variable.origin} is read as ids. Pass ids=False if it is a feature."
        elif variable.numeric and not self._is_sure_id(i) and not self.sheet.is_distinct(i):
            variable.doubt = (
                f"{variable.origin} is named like ids, and is no feature though its values repeat. "
                f"If it is one, join it to its view, as in views=['A+{name}', 'B']."
            )
        return variable

    def _is_sure_id(self, i: int) -> bool:
        is_asked = self.names[i] in self.request.atoms()
        return is_asked or i in self.table.levels or self.names[i].lower().endswith("id")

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
            return Variable("", self.sheet.values(i), self.file)
        variable = Variable(name or "id", self.sheet.values(i), origin, role)
        if role == "labels":
            return self._labels(i, variable)
        if (spelled := self.table.spelled.get(i)) is not None:
            merged = len(set(spelled.tolist())) > self.frame.iloc[:, i].nunique(dropna=False)
            variable.value = spelled.astype(str) if merged else variable.value
        if role == "other" and i in self.text:
            variable.naming = "text" if self.sheet.is_distinct(i) else "named"
            self._doubt_text(i)
            if self.sheet.holds_vectors(i):
                variable.value, variable.naming = None, "named"
                variable.problem = (
                    f"{origin} holds lists of numbers as text: save the table as Parquet, or give "
                    "each number a column."
                )
        return variable

    def _labels(self, i: int, variable: Variable) -> Variable:
        if i in self.text and self.sheet.holds_numbers(i) and not self.sheet.lists(i):
            cells = self.frame.iloc[:, i].dropna().astype(str)
            variable.problem = (
                None if cells.str.isdecimal().all() else self.sheet.problem([i], gaps=True)
            )
        elif self.names[i].lower() == "label" and self._is_among_tags(i):
            self.table.notes.append(
                f"{variable.origin} stands beside tags: if it is one, pass labels=False and join "
                f"it to them, as in views=['A', 'B+{self.names[i]}']"
            )
        return self._classes(i, variable)

    def _is_among_tags(self, i: int) -> bool:
        beside = self.sheet.beside(i)
        is_open = self.request.labels is None and self.names[i] not in self.request.atoms()
        return (
            is_open and self.sheet.counts_a_word(i) and any(map(self.sheet.counts_a_word, beside))
        )

    def _doubt_text(self, i: int) -> None:
        """Warn of a column such as f17 that is left out from between f16 and f18."""
        prefix = self.names[i].rstrip("0123456789")
        beside = [j for j in self.sheet.beside(i) if j not in self.text]
        if prefix not in ("", self.names[i]) and any(
            self.names[j].rstrip("0123456789") == prefix for j in beside
        ):
            warn(f"{self.sheet.problem([i], gaps=True)} That column is left out of the features.")

    def _matrix(self, name: str, columns: list[int], role: str | None = None) -> Variable:
        names = [self.names[i] for i in columns]
        origin = f"columns {listing(names, 1)} of {self.file}" if name else self.file
        if len(columns) == 1 and name:
            name, origin = names[0], f"column {names[0]} of {self.file}"
        variable = Variable(name, None, origin, role, problem=self.sheet.problem(columns))
        if len(columns) == 1 and self.is_labels and columns[0] not in self.text:
            variable.value, variable.problem = self.sheet.values(columns[0])[:, None], None
            self._classes(columns[0], variable)
        elif len(columns) == 1 and not variable.problem:
            variable.value = self.sheet.values(columns[0])[:, None]
        elif variable.problem:
            variable.value = np.broadcast_to(0.0, (len(self.frame), len(columns)))
        else:
            block = self.frame.iloc[:, columns]
            dtype = np.result_type(*set(block.dtypes))
            variable.value = np.ascontiguousarray(block.to_numpy(dtype))
        variable.headings = names if self.table.header else None
        return variable
