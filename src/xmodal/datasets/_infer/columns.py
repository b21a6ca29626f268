"""Grouping a table's columns into variables: features, ids, labels and the split."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from xmodal._tables.text import bare_name
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._formats.table import Table
from xmodal.datasets._infer.column_roles import column_roles, doubt_about, holds_vectors
from xmodal.datasets._infer.variables import Variable, variables_of
from xmodal.datasets._names import SEPARATORS, column_role, holds_labels, role_named
from xmodal.datasets._request import ReadRequest

_DUMMY = re.compile(r"(labels?|class|category)_\D.*", re.I)
_TOTALS = ("total", "totals", "sum", "mean", "average")
#: As clip-retrieval and img2dataset write it: its numbers are sizes and scores, and no view.
_METADATA = re.compile(r"meta(data)?([-_.]?\d+)?", re.I)


class TableVariables:
    """Makes a variable of each column that has a role, and matrices of the rest.

    `shared` has the roles of the columns that the other tables of a folder repeat.
    """

    def __init__(
        self, contents: Contents, table: Table, request: ReadRequest, shared: dict
    ) -> None:
        self.contents, self.table, self.request, self.names = contents, table, request, table.names
        self.path = Path(table.file)
        self.is_labels = holds_labels(self.path, request)
        self.asked = {atom: found for atom in request.atoms() if (found := self._matching(atom))}
        self.claimed = {
            i: role
            for role in ("labels", "owner", "ids", "split")
            for atom in request.atoms(role)
            for i in self.asked.get(atom, ())
        }
        self.roles = column_roles(table, request, shared, self.claimed)

    def variables(self, whole: bool) -> list[Variable]:
        """The features are one matrix if `whole`, else one for each prefix."""
        ids = [i for i, role in self.roles.items() if role == "ids"]
        ids.sort(key=self._rank)
        found = list(map(self._column, ids))
        if not ids and len(self.table.levels) > 1:  # the levels name the rows together
            source = tuple(self._source([i])[0] for i in self.table.levels)
            found.append(Variable.of(self.contents.ids(source), source, name="id", role="ids"))
        found += self._others(whole) + variables_of(self.contents, self.table.file)
        keys = [v for v in found if v.role == "ids" or v.naming == "text"]
        if self.table.counter is not None:
            source = (self.contents.address(self.table.file, "#index"),)
            keys.append(Variable.of(self.contents.array(source), source, naming="implied"))
        return [replace(variable, keys=tuple(keys), table=self.table) for variable in found]

    def _rank(self, i: int) -> tuple:
        is_index = i in self.table.levels and not column_role(self.names[i])
        return i not in self.claimed, not self.names[i], is_index, i

    def _others(self, whole: bool) -> list[Variable]:
        """The variables other than ids: columns with a role, matrices, and requested columns."""
        wide = [self.asked.get(atom, []) for atom in self.request.atoms("labels")]
        several = {i for columns in wide if len(columns) > 1 for i in columns}
        single = [i for i, role in self.roles.items() if role != "ids" and i not in several]
        found = list(map(self._column, single))
        free = [i for i in range(len(self.names)) if i not in self.roles]
        is_named = any(v.role == "labels" and column_role(v.name) for v in found)
        is_aside = _METADATA.fullmatch(bare_name(self.path)) or (self.is_labels and is_named)
        matrices = self._by_prefix(free) if is_aside else self._matrices(free, whole)
        found += [self._matrix(*item, "other" if is_aside else None) for item in matrices.items()]
        taken = {self.names[i] or "id" for i in self.roles.keys() - several}
        return found + self._asked_for(taken | {variable.name for variable in found})

    def _asked_for(self, taken: set[str]) -> list[Variable]:
        """The columns that the arguments name, unless they are a variable under that name."""
        found = []
        for atom, columns in self.asked.items():
            name = atom.rpartition("/")[2]
            if len(columns) > 1 and atom in self.request.atoms("views"):
                # A range passes over columns with a role, but with labels=False may end in "label".
                ends = name.split(":") if self.request.labels is False else ()
                columns = [i for i in columns if i not in self.roles or self.names[i] in ends]
            found += [self._matrix(name, columns, "other")] if columns and name not in taken else []
        return found

    def _matching(self, atom: str) -> list[int]:
        """The columns of a name, a pattern or a range, which may follow the file's name."""
        file, _, pattern = atom.rpartition("/")
        is_ours = file in ("", self.table.file, self.path.name, bare_name(self.path))
        return self.table.select(pattern) if is_ours else []

    def _matrices(self, columns: list[int], whole: bool) -> dict[str, list[int]]:
        """The feature columns by the name of their matrix. The name "" stands for the file's."""
        groups = self._by_prefix(columns)
        if "" in groups or self.is_labels:
            return {"": columns} if columns else {}
        wide = [name for name, members in groups.items() if len(members) > 1]
        labels = {name: groups[name] for name in wide if role_named(name) == "labels"}
        has_lists = any(array.numeric or array.lists for array in self.table.apart)
        if has_lists or (not whole and len(wide) - len(labels) > 1):
            return groups
        rest = sorted(set(columns).difference(*labels.values()))
        return ({"": rest} if rest else {}) | labels

    def _by_prefix(self, columns: list[int]) -> dict[str, list[int]]:
        """Group columns by their heading without its final number or category."""
        groups = defaultdict(list)
        for i in columns:
            dummy = _DUMMY.fullmatch(self.names[i]) if i not in self.table.text else None
            prefix = dummy[1] if dummy else self.names[i].rstrip("0123456789").rstrip(SEPARATORS)
            groups[prefix].append(i)
        return groups

    def _source(self, columns: list[int]) -> tuple[str, ...]:
        return tuple(self.contents.address(self.table.file, n) for n in self.table.ranges(columns))

    def _variable(self, columns: list[int], **changes: Any) -> Variable:
        source = self._source(columns)
        return Variable.of(self.contents.array(source), source, **changes)

    def _column(self, i: int) -> Variable:
        name, role, table = self.names[i], self.roles[i], self.table
        if role == "text":  # the only column
            return self._variable([i], name="")
        variable = self._variable([i], name=name or "id", role=role)
        last = str(table.frame.iat[-1, i]) if len(table.frame) else ""
        if role == "ids" and last.lower().rstrip(":") in _TOTALS:
            raise ValueError(f"The last row of {table.file} is {last!r}: remove it.")
        if role == "ids" and i in self.claimed:
            return replace(variable, naming="asked")
        if role == "ids" and variable.numeric and re.fullmatch(r"|Unnamed: \d+", name):
            return replace(variable, naming="index")
        if role == "other" and i in table.text and holds_vectors(table, i):
            problem = (
                f"{variable.origin} holds lists of numbers as text: save the table as Parquet, "
                "give each number a column, or name the other views with views=."
            )
            return replace(variable, value=None, role="view", problem=problem)
        # A long column is checked in full for repeats only if it is used to pair rows.
        is_key = role == "other" and i in table.text and table.frame.iloc[:4096, i].is_unique
        return replace(variable, naming="text") if is_key else variable

    def _matrix(self, name: str, columns: list[int], role: str | None = None) -> Variable:
        variable = self._variable(columns, name=name, role=role)
        if len(columns) == 1:
            problem = self.table.problem(columns, gaps=self.is_labels) if role != "other" else None
            value = variable.value if columns[0] in self.table.text else variable.value[:, None]
            name = name and self.names[columns[0]]
            return replace(variable, name=name, value=value, problem=problem)
        if variable.problem or role or self.is_labels:
            return variable
        has_labels = "labels" in self.roles.values()
        return replace(variable, problem=doubt_about(self.table, columns, self.request, has_labels))
