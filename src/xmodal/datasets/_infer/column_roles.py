"""Finding the columns of a table that hold ids, labels, the split or owners."""

import re
from pathlib import Path

import numpy as np

from xmodal._tables.sniffing import DRESSED_NUMBER
from xmodal.datasets._formats.table import Table
from xmodal.datasets._names import column_role, holds_labels
from xmodal.datasets._request import ReadRequest

_VECTOR = re.compile(r"(tensor\(|array\()?\[+\s*-?\d+\.\d*(e[-+]\d+)?[\s,]+-?\d")
#: Fewer rows than this may hold distinct whole numbers by chance.
_FEW_ROWS = 8


def column_roles(table: Table, request: ReadRequest, shared: dict, claimed: dict) -> dict[int, str]:
    """The columns that are not features. `claimed` has those that the arguments name."""
    names, last = table.names, len(table.names) - 1
    roles = shared | {
        i: "other" if table.frame.iloc[:, i].isna().all() else role
        for i, name in enumerate(table.header or ())
        if (role := column_role(name)) and not _is_feature_after_all(table, i)
    }
    for i in table.levels:  # an index is never a feature
        is_id = len(table.levels) == 1 or table.array([i]).is_distinct
        named = column_role(names[i])
        roles[i] = named if named in ("labels", "split", "owner") else "ids" if is_id else "other"
    if last > 1 and names[last] == "0" and names[last - 1].isdecimal():
        roles[last] = "labels"  # the header 0, 1, ..., k, 0 is two frames side by side
    roles |= claimed
    roles |= _text_roles(table, roles, holds_labels(Path(table.file), request))
    return roles if request.ids is False else _with_row_numbers(table, roles)


def _with_row_numbers(table: Table, roles: dict[int, str]) -> dict[int, str]:
    """The first and the last feature are ids if they number the rows."""
    free = [i for i in range(len(table.names)) if i not in roles]
    for i in (free[0], free[-1]) if len(free) > 1 else ():
        # A short table that has its ids may well have another column of distinct numbers.
        fewest = 3 if i == free[0] and "ids" not in roles.values() else _FEW_ROWS
        is_long = len(table.frame) >= fewest and _distinct_integers(table, i)
        if is_long and np.ptp(table.frame.iloc[:, i].to_numpy()) == len(table.frame) - 1:
            roles[i] = "ids"
    return roles


def _text_roles(table: Table, roles: dict[int, str], is_labels: bool) -> dict[int, str]:
    """The first column of distinct text is the ids, unless there are others."""
    has_labels = any(role == "labels" and column_role(table.names[i]) for i, role in roles.items())
    rest = "labels" if is_labels and not has_labels else "other"
    found: dict[int, str] = {}
    for i in sorted(table.text - roles.keys()):
        is_alone = len(table.names) == 1 and not table.apart
        if is_alone and (is_labels or not _holds_numbers(table, i)):
            found[i] = "text"
        elif not _holds_numbers(table, i):
            is_id = "ids" not in (roles | found).values() and table.array([i]).is_distinct
            found[i] = "ids" if is_id and not holds_vectors(table, i) else rest
    return found


def _holds_numbers(table: Table, i: int) -> bool:
    """Whether a text column is really numeric: most cells are, or its numbered neighbours are."""
    if table.regrouped:  # the column that it is partitioned by comes back as text
        return False
    prefix = table.names[i].rstrip("0123456789")
    beside = [table.names[j] for j in _beside(table, i) if j not in table.text]
    if prefix not in ("", table.names[i]) and prefix in (n.rstrip("0123456789") for n in beside):
        return True
    cells = table.frame.iloc[:, i].dropna()[:1000].astype(str).str.strip()
    return 2 * sum(bool(re.fullmatch(DRESSED_NUMBER, cell)) for cell in cells) >= len(cells)


def holds_vectors(table: Table, i: int) -> bool:
    """Whether the first cell is a list of measurements, as pandas writes one in text."""
    return bool(len(table.frame) and _VECTOR.match(str(table.frame.iat[0, i])))


def _beside(table: Table, i: int) -> list[int]:
    return [j for j in (i - 1, i + 1) if 0 <= j < len(table.names)]


def _is_feature_after_all(table: Table, i: int) -> bool:
    """Whether a column with a role's name is a feature, such as a coordinate y or a word."""
    name, beside = table.names[i], _beside(table, i)
    if i in table.text or not (i or name):  # the latter is an index, whatever it holds
        return False
    values = table.frame.iloc[:, i].to_numpy(float, na_value=np.nan)
    if (values != np.round(values))[np.isfinite(values)].any():
        is_id = column_role(name) == "ids" and i in table.spelled
        return not (is_id and (name.lower().endswith("id") or table.array([i]).is_distinct))
    if name == "y" and len(beside) == 2 and table.names[i - 1] == "x":
        return True
    # Labels are often called "label" and put beside the tags, but seldom in their midst.
    tags = sum(table.names[j].lower() != "label" and _counts_a_word(table, j) for j in beside)
    return _counts_a_word(table, i) and tags >= (2 if name.lower() == "label" else 1)


def _counts_a_word(table: Table, i: int) -> bool:
    if i in table.text or not table.names[i].isalpha():
        return False
    values = table.frame.iloc[:, i]
    return bool(values.isin((0, 1)).all() or 2 * (values == 0).sum() > len(values))


def _distinct_integers(table: Table, i: int) -> bool:
    array = table.array([i])
    return array.value.dtype.kind in "iu" and array.is_distinct


def doubt_about(
    table: Table, columns: list[int], request: ReadRequest, has_labels: bool
) -> str | None:
    """Why the first or last feature column may really be ids or classes, if it may."""
    for i in (i for i in (columns[0], columns[-1]) if table.array([i]).value.dtype.kind in "iu"):
        n_values, n_rows = table.frame.iloc[:, i].nunique(), len(table.frame)
        others = [j for j in columns if j != i]
        prefixes = {table.names[j].rstrip("0123456789") for j in others}
        # It has a name of its own beside numbered columns, or is alone in never repeating.
        is_odd = len(others) > 2 and len(prefixes) == 1 and prefixes != {""}
        is_odd &= table.names[i].rstrip("0123456789") not in prefixes
        is_ids = n_values == n_rows >= _FEW_ROWS
        is_ids = is_ids and not any(_distinct_integers(table, j) for j in others[:50])
        is_classes = is_odd and not has_labels and 1 < n_values <= n_rows / 2
        argument = "ids" if is_ids or (is_odd and i == columns[0]) else "labels" * is_classes
        if argument and getattr(request, argument) is None:
            return (
                f"Column {table.names[i]!r} of {table.file} may hold the {argument}. If so, pass "
                f"{argument}={table.names[i]!r}; if it is a feature, {argument}=False."
            )
    return None
