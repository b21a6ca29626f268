"""The variables of one file, or of all the files of a folder."""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._tables.text import bare_name
from xmodal.datasets._formats.arrays import Array
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._formats.table import Table
from xmodal.datasets._infer.columns import TableVariables
from xmodal.datasets._infer.dialect import with_header
from xmodal.datasets._infer.sources import data_files
from xmodal.datasets._infer.variables import Variable, variables_of
from xmodal.datasets._names import SEPARATORS, column_role, role_named, role_of, split_name
from xmodal.datasets._request import ReadRequest


def read_variables(contents: Contents, request: ReadRequest) -> list[Variable]:
    if not contents.is_folder:
        file = contents.path.name
        return [_after_file(v, Path(file)) for v in _variables(contents, file, request, {}, False)]
    files = data_files(contents, request.atoms())
    names = _short_names([path.relative_to(contents.path) for path in files])
    found: dict[str, list[Variable]] = {}
    for file in names:
        try:
            contents.read(file)
        except ValueError as error:
            # It matters only if the file is needed, which by default it is.
            role = None if role_of(bare_name(Path(file))) else "view"
            unread = Array("", None, file, file, problem=str(error))
            found[file] = [Variable.of(unread, (file,), role=role)]
    readable = {file: name for file, name in names.items() if file not in found}
    _settle_headers(contents, readable, request)
    shared = _shared_columns(contents, readable)
    for file, name in readable.items():
        whole = len(names) > 1 and bool(split_name(name)[0])
        found[file] = _variables(contents, file, request, shared[file], whole)
    uses = Counter(variable.name for variables in found.values() for variable in variables)
    return [
        _in_folder(variable, found[file], name, uses[variable.name] > 1)
        for file, name in names.items()
        for variable in found[file]
    ]


def _variables(
    contents: Contents, file: str, request: ReadRequest, shared: dict, whole: bool
) -> list[Variable]:
    if isinstance(table := contents.read(file), Table):
        return TableVariables(contents, table, request, shared).variables(whole)
    return variables_of(contents, file)


def _after_file(variable: Variable, file: Path) -> Variable:
    """Name an unnamed variable after its file, when only that file is read."""
    if not variable.name:
        return replace(variable, name=bare_name(file), aliases=(file.name,))
    if variable.stem or variable.is_vector:
        return variable
    name = f"{split_name(bare_name(file))[0]}/{variable.name}"
    return replace(variable, name=name, aliases=(variable.name,))


def _short_names(files: list[Path]) -> dict[str, str]:
    """The files' names without their suffix, and without a prefix that all share: mfeat-."""
    prefix = os.path.commonprefix(list(map(bare_name, files))) if len(files) > 1 else ""  # noqa: RUF071
    cut = max(map(prefix.rfind, SEPARATORS)) + 1
    if split_name(prefix[:cut])[1] or not all(bare_name(p)[cut : cut + 1].isalpha() for p in files):
        cut = 0
    skipped = all(file.parts[:-1][:1] == ("data",) for file in files)
    return {p.as_posix(): "/".join([*p.parent.parts[skipped:], bare_name(p)[cut:]]) for p in files}


def _in_folder(variable: Variable, all_: list[Variable], short: str, repeated: bool) -> Variable:
    """A variable named after its file, unless its own name says more."""
    own, file = variable.name, Path(variable.file)
    as_file = (variable.file, file.with_name(bare_name(file)).as_posix())
    aliases = (own, *(f"{name}/{own}" for name in (*as_file, bare_name(file), file.name)))
    if own and (len(all_) > 1 or variable.table):
        aliases += as_file * _stands_for_file(variable, all_)
        return replace(variable, name=f"{short}/{own}", aliases=aliases)
    (stem, part), own_part = split_name(short), split_name(own)[1]
    if role_named(variable.stem) and not repeated and not role_named(stem):
        name = f"{part}/{own}" if part and not own_part else own
    else:
        name = f"{own_part}/{short}" if own_part and not part else short
    # A file of its own is never dropped as a stray.
    is_view = variable.numeric and not variable.is_vector and not role_of(name)
    role = variable.role or ("view" if is_view else None)
    return replace(variable, name=name, aliases=aliases + as_file, role=role)


def _stands_for_file(variable: Variable, all_: list[Variable]) -> bool:
    """Whether the file's name refers to this variable: its only matrix, or only labels."""
    matrices = [v for v in all_ if not v.name or not (v.is_vector or v.role)]
    return (matrices or [v for v in all_ if v.role == "labels"]) == [variable]


def _settle_headers(contents: Contents, names: dict[str, str], request: ReadRequest) -> None:
    """A doubtful first row is a header if the table is otherwise one row too long."""
    headed = {file: found for file in names if (found := with_header(contents, file, request))}
    lengths, numbered = set(), False
    for file in names.keys() - headed.keys():
        part, content = split_name(names[file])[1], contents.read(file)
        if isinstance(content, Table):
            lengths.add((part, len(content.frame)))
            numbered |= "0" in (content.header or ())
        else:
            lengths |= {(split_name(a.name)[1] or part, a.shape[0]) for a in content if a.shape}
    for file, dialect in headed.items():
        table: Any = contents.read(file)
        part, (n_rows, width) = split_name(names[file])[1], table.frame.shape
        too_long = (part, n_rows - 1) in lengths and (part, n_rows) not in lengths
        if too_long and (numbered or width > 1 or table.text):
            contents.read_again(file, dialect)


def _shared_columns(contents: Contents, names: dict[str, str]) -> dict[str, dict[int, str]]:
    """A first or last column that all the tables of a part repeat is no view's feature."""
    by_part: dict[str | None, list[Table]] = defaultdict(list)
    for file, name in names.items():
        if isinstance(table := contents.read(file), Table) and len(table.names) > 1:
            by_part[split_name(name)[1]] += [table] * (role_of(name) != "labels")
    shared: dict[str, dict[int, str]] = defaultdict(dict)
    for alike, end in product(by_part.values(), (0, -1)):
        is_several = len(alike) > 1 and not alike[0].frame.equals(alike[1].frame)
        role = is_several and _shared_role([table.frame.iloc[:, end] for table in alike])
        for table in alike:
            if role and not column_role(table.names[end]):
                shared[table.file][end % len(table.names)] = role
    return shared


def _shared_role(columns: list[Any]) -> str | None:
    first, counts = columns[0].to_numpy(), columns[0].value_counts()
    whole = first.dtype.kind != "f" or (first == np.round(first)).all()
    # Rare tags may agree by chance.
    varied = len(counts) > 1 and len(first) - counts.max() >= min(8, len(first) / 2)
    if whole and varied and all(first.tolist() == other.tolist() for other in columns[1:]):
        return "ids" if len(counts) == len(first) else "labels"
    return None
