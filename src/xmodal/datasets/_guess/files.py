"""The variables of one file, or of all the files of a folder."""

import os
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Content, Table, Variable, bare_name
from xmodal.datasets._guess.column_roles import column_role
from xmodal.datasets._guess.columns import Columns
from xmodal.datasets._guess.names import (
    SEPARATORS,
    part_of,
    role_named,
    role_of,
    split_name,
    stem_of,
)
from xmodal.datasets._guess.sources import read_content
from xmodal.datasets._guess.text import read_text

#: A variable that cannot be read is a reason to refuse its file only if it is named as these.
_NEEDED = ("image", "text", "first", "labels", "either")


def read_file(path: Path, request: Request, notes: list[str]) -> list[Variable]:
    """The variables of one file. The file's name stands in for a name that they lack."""
    variables = _variables(read_content(path, request), path, request, notes, whole=False)
    file_stem = split_name(bare_name(path))[0]
    for variable in variables:
        variable.origin = variable.origin or path.name
        if not variable.name:
            variable.name, variable.aliases = bare_name(path), [path.name]
        elif not stem_of(variable) and not variable.is_vector:
            variable.aliases.append(variable.name)
            variable.name = f"{file_stem}/{variable.name}"
    return variables


def read_folder(
    folder: Path, files: list[Path], request: Request, notes: list[str]
) -> list[Variable]:
    """The variables of some files of a folder, named after them."""
    contents: dict[Path, Content] = {}
    for path in files:
        try:
            contents[path] = read_content(path, request)
        except ValueError as error:
            # It matters only if the file is needed, which by default it is.
            role = None if role_of(bare_name(path)) else "view"
            contents[path] = [Variable("", None, path.name, role, problem=str(error))]
    names = _short_names(folder, files)
    _settle_headers(contents, names, request)
    _mark_shared_columns(contents, names)
    whole = {path for path in files if len(files) > 1 and split_name(names[path])[0]}
    found = {
        path: _variables(content, path, request, notes, path in whole)
        for path, content in contents.items()
    }
    uses = Counter(variable.name for variables in found.values() for variable in variables)
    for path, variables in found.items():
        _alias_labels(variables, path.relative_to(folder))
        for variable in variables:
            alone = len(variables) == 1 and not isinstance(contents[path], Table)
            _rename(variable, path.relative_to(folder), names[path], alone, uses[variable.name] > 1)
    return [variable for variables in found.values() for variable in variables]


def _variables(
    content: Content, path: Path, request: Request, notes: list[str], whole: bool
) -> list[Variable]:
    if isinstance(content, Table):
        table, content = content, Columns(content, request).variables(whole)
        notes += table.notes
    for variable in content:
        if variable.name and variable.value is None and role_of(variable.name) not in _NEEDED:
            variable.role = variable.role or "other"
        for member in (variable, *variable.keys):
            member.file = path
    return _without_links(content, notes)


def _alias_labels(variables: list[Variable], file: Path) -> None:
    """A table that holds one column of labels and no matrix may be named for that column."""
    labels = [variable for variable in variables if variable.role == "labels"]
    if len(labels) == 1 and all(v.name and (v.is_vector or v.role) for v in variables):
        labels[0].aliases += [file.as_posix(), file.with_name(bare_name(file)).as_posix()]


def _without_links(variables: list[Variable], notes: list[str]) -> list[Variable]:
    """The names of one array are one variable, unless they give it different roles or parts."""
    meanings = {v: (role_of(v.name), part_of(v)) for v in variables if v.stored}
    kept: dict[Any, dict[tuple, Variable]] = defaultdict(dict)
    dropped = set()
    for variable in sorted(meanings, key=lambda v: not any(meanings[v])):
        names = kept[variable.stored]
        meaning = meanings[variable] if any(meanings[variable]) or not names else next(iter(names))
        if (first := names.setdefault(meaning, variable)) is not variable:
            first.aliases.append(variable.name)
            dropped.add(variable)
            notes.append(f"{variable.name} and {first.name} are links to one array")
    return [variable for variable in variables if variable not in dropped]


def _short_names(folder: Path, files: list[Path]) -> dict[Path, str]:
    """The files' names without their suffix, and without a prefix that all share: mfeat-."""
    prefix = os.path.commonprefix(list(map(bare_name, files))) if len(files) > 1 else ""  # noqa: RUF071
    cut = max(map(prefix.rfind, SEPARATORS)) + 1
    if split_name(prefix[:cut])[1] or not all(bare_name(p)[cut : cut + 1].isalpha() for p in files):
        cut = 0
    return {p: "/".join([*p.relative_to(folder).parent.parts, bare_name(p)[cut:]]) for p in files}


def _rename(variable: Variable, file: Path, short: str, alone: bool, repeated: bool) -> None:
    """Name a variable after its file, unless its own name says more."""
    own = variable.name
    if not variable.origin.endswith(file.name):
        variable.origin = f"{own} in {file.as_posix()}" if own else file.as_posix()
    else:
        variable.origin = variable.origin.removesuffix(file.name) + file.as_posix()
    variable.aliases += (
        [f"{bare_name(file)}/{own}", f"{file.as_posix()}/{own}", f"{file.name}/{own}", own]
        if own
        else []
    )
    if variable.cell:
        variable.cell = f"{short}/{variable.cell}"
    if own and not alone:
        variable.name = f"{short}/{own}"
        return
    variable.aliases += [file.as_posix(), file.with_name(bare_name(file)).as_posix()]
    stem, part = split_name(short)
    if role_named(stem_of(variable)) and not repeated and not role_named(stem):
        variable.name = f"{part}/{own}" if part and not part_of(variable) else own
    else:
        variable.name = f"{part_of(variable)}/{short}" if part_of(variable) and not part else short
    if variable.numeric and not variable.is_vector and not role_named(stem_of(variable)):
        variable.role = variable.role or "view"  # a file of its own is never dropped as a stray


def _settle_headers(
    contents: dict[Path, Content], names: dict[Path, str], request: Request
) -> None:
    """A doubtful first row is a header if the table is otherwise one row too long."""
    lengths, numbered = set(), False
    for path, content in contents.items():
        part = split_name(names[path])[1]
        if not isinstance(content, Table):
            lengths |= {(part_of(v) or part, v.shape[0]) for v in content if v.shape}
        elif not content.doubtful:
            lengths.add((part, len(content.frame)))
            numbered |= "0" in (content.header or ())
    for path, table in contents.items():
        if isinstance(table, Table) and table.doubtful:
            part, n_rows = split_name(names[path])[1], len(table.frame)
            one_number = table.frame.shape[1] == 1 and table.frame.dtypes.iloc[0].kind in "iuf"
            too_long = (part, n_rows - 1) in lengths and (part, n_rows) not in lengths
            if too_long and (numbered or not one_number):
                contents[path] = read_text(path, request, has_header=True)


def _mark_shared_columns(contents: dict[Path, Content], names: dict[Path, str]) -> None:
    """A first or last column that all the tables of a part repeat is no view's feature."""
    by_part: dict[str | None, list[Table]] = defaultdict(list)
    for path, table in contents.items():
        if isinstance(table, Table) and table.frame.shape[1] > 1:
            by_part[split_name(names[path])[1]] += [table] * (role_of(names[path]) != "labels")
    for alike, place in product(by_part.values(), (0, -1)):
        if len(alike) > 1 and not alike[0].frame.equals(alike[1].frame):
            role = _shared_role([table.frame.iloc[:, place] for table in alike])
            for table in alike:
                is_level = place % table.frame.shape[1] in table.levels
                if (
                    role
                    and not is_level
                    and not (table.header and column_role(table.header[place]))
                ):
                    table.shared[place % table.frame.shape[1]] = role


def _shared_role(columns: list[Any]) -> str | None:
    first, counts = columns[0].to_numpy(), columns[0].value_counts()
    whole = first.dtype.kind != "f" or (first == np.round(first)).all()
    # Rare tags may agree by chance.
    varied = len(counts) > 1 and len(first) - counts.max() >= min(8, len(first) / 2)
    if whole and varied and all(np.array_equal(first, other.to_numpy()) for other in columns[1:]):
        return "ids" if len(counts) == len(first) else "labels"
    return None
