"""Variables grouped across the parts, and found by the names that the user gives."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from xmodal.datasets._formats.on_disk import as_matrix, join, turn
from xmodal.datasets._formats.request import parse_source
from xmodal.datasets._formats.variables import Variable, listing
from xmodal.datasets._guess.names import PARTS, part_of, role_named, role_of, split_name, stem_of

HOW_TO_NAME = "Name them, as in views=['A', 'B'], labels='C' (or labels=False)."


@dataclass(eq=False)
class Group:
    """The variables that hold one thing for the several parts, such as I_tr and I_te.

    Attributes
    ----------
    members : dict
        The variables by part. The key "all" is for one that is not split.
    role : str or None
        "view", "labels", "either", "ids", "split", "rows", "owner", "label names",
        "view names", "other" or "spare".
    firm : bool
        It is an error for it not to fit, where another would be ignored as a stray.
    joined : bool
        Each member is its sources, side by side.
    """

    stem: str
    members: dict[str, Variable] = field(default_factory=dict)
    role: str | None = None
    firm: bool = False
    name: str = ""
    joined: bool = False

    @property
    def main(self) -> Variable:
        return max(self.members.values(), key=lambda variable: variable.size)

    def at(self, parts: tuple[str, ...]) -> list[Variable]:
        return [self.members[part] for part in parts if part in self.members]

    def __str__(self) -> str:
        return " / ".join(map(str, self.members.values()))


def gather(variables: list[Variable]) -> list[Group]:
    """Group the variables by stem. Two with the same stem and part go to different groups."""
    groups: dict[tuple[str, int], Group] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for variable in variables:
        stem, part = stem_of(variable), part_of(variable) or "all"
        group = groups.setdefault((stem, seen[stem, part]), Group(stem))
        group.members[part] = variable
        seen[stem, part] += 1
    for group in groups.values():
        group.members = dict(sorted(group.members.items(), key=lambda item: item[0] != "train"))
        group.role, group.firm = _role(group)
    return list(groups.values())


def _role(group: Group) -> tuple[str | None, bool]:
    main = group.main
    named = role_of(main.cell) if main.cell else role_named(group.stem)
    if main.role:
        return main.role, True
    if main.problem and named not in ("labels", "either") and not main.is_vector:
        return "view", True
    if main.size <= 1 and not main.problem:
        return ("labels", True) if named == "labels" and main.value is None else (None, False)
    if named == "either" and main.cell and not main.is_vector:
        return "view", False
    if named in ("labels", "either", "label names", "view names"):
        return named, True
    return _role_by_shape(main, named if group.stem or named else "split")


def _role_by_shape(main: Variable, named: str | None) -> tuple[str | None, bool]:
    if main.is_vector and named in ("ids", "split", "rows", "owner"):
        return named, False
    known = named in ("image", "text", "first")
    if len(main.shape) > 1 and (known or (main.numeric and (main.cell or not main.is_vector))):
        return "view", known
    return None, False


def find(source: str, variables: list[Variable], argument: str) -> list[Group]:
    """The group that an argument names, or one for each member if it names a cell array."""
    pieces = parse_source(source)
    # Between commas, "image" is that variable alone, and not image_test as well.
    first = [_own_name] if len(pieces) > 1 else []
    found = [_beside([_find(a, variables, argument, first) for a in atoms]) for atoms in pieces]
    if len(found) == 1:
        return found[0]
    if len(set(map(len, found))) > 1 or any(len(g.members) > 1 for gs in found for g in gs):
        raise ValueError(f"In {argument}={source!r}, name one variable between the commas.")
    return [
        Group(groups[0].stem, dict(zip(PARTS, (g.main for g in groups), strict=False)), firm=True)
        for groups in zip(*found, strict=True)
    ]


def _find(atom: str, variables: list[Variable], argument: str, first: list) -> list[Group]:
    name = atom.removesuffix(".T")
    for keys in (*first, _exact_keys, _loose_keys, lambda variable: [variable.title]):
        if found := [variable for variable in variables if name in keys(variable)]:
            break
    else:
        raise ValueError(
            f"{argument} names {name!r}, which is not there. There is {listing(variables, 30)}."
        )
    groups = gather(found)
    cells = {variable.cell and split_name(variable.cell)[0] for variable in found}
    if argument == "views" and len(groups) > 1 and (None in cells or len(cells) > 1):
        raise ValueError(f"{name!r} could be any of {listing(found)}: put its file's name first.")
    for group in groups:
        group.firm = True
        if atom != name:
            group.members = {part: _turned(v) for part, v in group.members.items()}
    return groups


def _own_name(variable: Variable) -> list[str]:
    return [variable.name]


def _exact_keys(variable: Variable) -> list[str]:
    return [variable.name, stem_of(variable), *variable.aliases]


def _loose_keys(variable: Variable) -> list[str]:
    names = [variable.name, stem_of(variable), view_name(stem_of(variable))]
    names += [variable.cell, split_name(variable.cell)[0]] if variable.cell else []
    return [*names, *(name.rpartition("/")[2] for name in names)]


def _turned(variable: Variable) -> Variable:
    if variable.value is None:
        return variable
    turned = replace(variable, value=turn(variable.value), origin=f"{variable.origin} transposed")
    turned.keys, turned.headings, turned.sources, turned.gaps = [], None, [variable], ()
    if variable.ids is not None:
        turned.headings = list(map(str, variable.ids.tolist()))
        turned.sources.append(variable.keys[0])
    if variable.headings:
        key = Variable("header", np.array(variable.headings), f"the header of {variable.origin}")
        key.naming, key.keys = "named" if variable.columns else "index", turned.keys
        turned.keys.append(key)
    return turned


def _beside(terms: list[list[Group]]) -> list[Group]:
    if len(terms) == 1:
        return terms[0]
    groups = [group for term in terms for group in term]
    joined = Group("+".join(group.stem.rpartition("/")[2] for group in groups), firm=True)
    joined.joined = True
    for part, first in groups[0].members.items():
        members = [group.members[part] for group in groups if part in group.members]
        require_numbers(*members)
        if len(members) < len(groups) or len({v.shape[0] for v in members}) > 1:
            raise ValueError(f"{listing(groups)} cannot be joined: their rows differ.")
        value = join([as_matrix(variable.value) for variable in members], axis=1)
        origin = " + ".join(variable.origin for variable in members)
        keys = next((variable.keys for variable in members if variable.keys), [])
        joined.members[part] = Variable(first.name, value, origin, file=first.file, keys=keys)
        joined.members[part].sources = members
    return [joined]


def require_numbers(*variables: Variable) -> None:
    for variable in variables:
        if variable.problem or not (variable.numeric and variable.size and variable.shape):
            raise ValueError(variable.problem or f"{variable} is not a matrix of real numbers.")


def view_name(stem: str) -> str:
    last = stem.rpartition("/")[2]
    return {"i": "image", "t": "text"}.get(last.lower(), re.sub(r"[{}]|[-_. ]?\*", "", last))
