"""Which columns of a table are its ids, labels, split and owner, and no features."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import bare_name, warn
from xmodal.datasets._guess.names import role_of
from xmodal.datasets._guess.sheet import Sheet

_COLUMN_ROLES = {"ids": "ids", "rows": "ids", "split": "split", "owner": "owner"}
_COLUMN_ROLES |= dict.fromkeys(("labels", "label names", "either"), "labels")
_ID_HEADING = re.compile(r"|#|no\.|row|Unnamed: \d+|(img|image|photo|item|doc|text|pair)id", re.I)


def column_role(name: str) -> str | None:
    """What a heading makes of its column: "ids", "labels", "split", "owner" or None."""
    if _ID_HEADING.fullmatch(name):
        return "ids"
    return None if name[-1].isdigit() else _COLUMN_ROLES.get(role_of(name) or "")


def holds_labels(path: Path, request: Request) -> bool:
    """Whether a file is named as the labels, by its own name or by labels=."""
    asked = {path.name, bare_name(path)} & set(request.atoms("labels"))
    return bool(asked) or role_of(bare_name(path)) in ("labels", "either")


class ColumnRoles:
    """The rules that give each column of a table its role."""

    def __init__(self, sheet: Sheet, request: Request) -> None:
        self.sheet, self.request, self.table = sheet, request, sheet.table
        self.frame, self.names, self.text = sheet.frame, sheet.names, sheet.text
        #: The columns that are ids by their values, in spite of their headings.
        self.guessed: set[int] = set()
        self.is_labels = holds_labels(self.table.path, request)

    def find(self, claimed: dict[int, str]) -> dict[int, str]:
        """The columns that are not features."""
        roles = dict(self.table.shared) | self._heading_roles() | self._level_roles()
        last = len(self.names) - 1
        if last > 1 and self.names[last] == "0" and self.names[last - 1].isdecimal():
            roles[last] = "labels"  # the header 0, 1, ..., k, 0 is two frames side by side
        roles |= claimed
        for i in sorted(self.text - roles.keys()):
            if not self.sheet.holds_numbers(i):
                is_id = last > 0 and "ids" not in roles.values() and self.sheet.is_distinct(i)
                roles[i] = "ids" if is_id and not self.sheet.holds_vectors(i) else "text"
        rest = "labels" if self.is_labels and not self.has_label_column(roles) else "other"
        roles = {i: rest if role == "text" and last > 0 else role for i, role in roles.items()}
        return roles if self.request.ids is False else self._with_row_numbers(roles)

    def has_label_column(self, roles: dict[int, str]) -> bool:
        """In a file of labels, the column that is called so leaves the others without a role."""
        named = (column_role(self.names[i]) == "labels" for i in roles if roles[i] == "labels")
        return self.is_labels and any(named)

    def _heading_roles(self) -> dict[int, str]:
        """A heading gives its column a role, unless the column is empty."""
        return {
            i: "other" if self.frame.iloc[:, i].isna().all() else role
            for i, name in enumerate(self.table.header or ())
            if (role := column_role(name)) and not self._is_feature_after_all(i)
        }

    def _level_roles(self) -> dict[int, str]:
        """An index is never a feature. A level that names no other role is the ids if it can be."""
        roles, levels = {}, self.table.levels
        for i in levels:
            named = column_role(self.names[i])
            is_id = len(levels) == 1 or self.sheet.is_distinct(i)
            roles[i] = (
                named if named in ("labels", "split", "owner") else "ids" if is_id else "other"
            )
        return roles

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
        if i in self.text or not (i or self.names[i]):  # the latter is an index, whatever it holds
            return False
        values = self.frame.iloc[:, i].to_numpy(float, na_value=np.nan)
        if (values != np.round(values))[np.isfinite(values)].any():
            return True
        beside = self.sheet.beside(i)
        if self.names[i] == "y" and len(beside) == 2 and self.names[i - 1] == "x":
            return True
        # Labels are often called "label" and put beside the tags, but seldom in their midst.
        needed = 2 if self.names[i].lower() == "label" else 1
        tags = (self.names[j].lower() != "label" and self.sheet.counts_a_word(j) for j in beside)
        return self.sheet.counts_a_word(i) and sum(tags) >= needed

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


def _distinct_integers(column: pd.Series) -> bool:
    values = column.to_numpy(float, na_value=np.nan)
    return bool(np.isfinite(values).all() and (values % 1 == 0).all() and column.is_unique)
