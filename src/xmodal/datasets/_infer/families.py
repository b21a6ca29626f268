"""Variables grouped across the parts, and found by the names that the user gives."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from xmodal.datasets._formats.arrays import listing
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._infer.variables import Variable
from xmodal.datasets._layout import PARTS
from xmodal.datasets._names import role_named, role_of, split_name
from xmodal.datasets._request import parse_source

HOW_TO_NAME = "Name them, as in views=['A', 'B'], labels='C' (or labels=False), or give a layout."


@dataclass(frozen=True, eq=False)
class Family:
    """The variables that hold one thing for the several parts, such as I_tr and I_te.

    Attributes
    ----------
    members : dict
        The variables by part. The key "all" is for one that is not split.
    role : str or None
        "view", "labels", "either", "ids", "split", "rows", "owner", "label names", "view names"
        or "other".
    firm : bool
        It is an error for it not to fit, where another would be ignored as a stray.
    name : str
        The name that the user gave to its view.
    """

    stem: str
    members: dict[str, Variable]
    role: str | None = None
    firm: bool = True
    name: str = ""

    @property
    def main(self) -> Variable:
        return max(self.members.values(), key=lambda variable: variable.size)

    def at(self, parts: Iterable[str]) -> list[Variable]:
        return [self.members[part] for part in parts if part in self.members]

    def map(self, change: Callable[[Variable], Variable]) -> "Family":
        return replace(self, members={part: change(v) for part, v in self.members.items()})

    def __str__(self) -> str:
        return " / ".join(map(str, self.members.values()))


def with_role(families: list[Family], *roles: str) -> list[Family]:
    return [family for family in families if family.role in roles]


def gather(variables: list[Variable]) -> list[Family]:
    """Group the variables by stem. Two with the same stem and part go to different families."""
    found: dict[tuple[str, int], dict[str, Variable]] = defaultdict(dict)
    seen: Counter[tuple[str, str]] = Counter()
    for variable in variables:
        found[variable.stem, seen[variable.stem, variable.part]][variable.part] = variable
        seen[variable.stem, variable.part] += 1
    families = []
    for (stem, _), members in found.items():
        members = dict(sorted(members.items(), key=lambda item: item[0] != "train"))
        families.append(Family(stem, members, *_role(Family(stem, members))))
    return families


def _role(family: Family) -> tuple[str | None, bool]:
    main = family.main
    named = role_of(main.cell) if main.cell else role_named(family.stem)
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
    return _role_by_shape(main, named if family.stem else named or "split")


def _role_by_shape(main: Variable, named: str | None) -> tuple[str | None, bool]:
    if main.is_vector and named in ("ids", "split", "rows", "owner"):
        return named, False
    known = named in ("image", "text", "first")
    is_view = known or (main.numeric and (main.cell or not main.is_vector))
    return ("view", known) if is_view and len(main.shape) > 1 else (None, False)


def find(contents: Contents, source: str, variables: list[Variable], argument: str) -> list[Family]:
    """The family that an argument names. A cell array gives one for each member."""
    pieces = parse_source(source)

    def named(atom: str) -> list[Family]:
        name = atom.removesuffix(".T")
        # Between commas, "image" is that variable alone, and not image_test as well.
        ranks = ([v for v in variables if name in _names(v)[r]] for r in range(len(pieces) < 2, 4))
        if not (found := next(filter(None, ranks), None)):
            there = listing(variables, 30)
            raise ValueError(f"{argument} names {name!r}, which is not there. There is {there}.")
        families = gather([turned(contents, v) if atom != name else v for v in found])
        cells = {variable.cell and split_name(variable.cell)[0] for variable in found}
        if argument == "views" and len(families) > 1 and (None in cells or len(cells) > 1):
            raise ValueError(f"{name!r} could be any of {listing(found)}: put its file first.")
        return [replace(family, firm=True) for family in families]

    found = [_beside(contents, list(map(named, atoms))) for atoms in pieces]
    if len(found) == 1:
        return found[0]
    if len(set(map(len, found))) > 1 or any(len(f.members) > 1 for fs in found for f in fs):
        raise ValueError(f"In {argument}={source!r}, name one variable between the commas.")
    return [
        Family(families[0].stem, dict(zip(PARTS, (f.main for f in families), strict=False)))
        for families in zip(*found, strict=True)
    ]


def _names(variable: Variable) -> list[list[str]]:
    """The names that refer to a variable, from the strictest match to the loosest."""
    loose = [variable.name, variable.stem, view_name(variable.stem)]
    loose += [variable.cell, split_name(variable.cell)[0]] if variable.cell else []
    loose += [name.rpartition("/")[2] for name in loose]
    exact = [variable.name, variable.stem, *variable.aliases]
    return [[variable.name], exact, loose, [variable.title]]


def turned(contents: Contents, variable: Variable) -> Variable:
    """A variable transposed. The header of a table then names the rows."""
    if len(variable.shape) < 2:
        return variable
    source, keys = tuple(f"{name}.T" for name in variable.source), list[Variable]()
    if variable.headings and variable.table and len(source) == 1:
        header = (f"{variable.source[0]}.header",)
        naming = "named" if variable.columns else "index"
        keys.append(Variable.of(contents.array(header), header, name="header", naming=naming))
    return replace(variable.transposed(), source=source, keys=tuple(keys))


def _beside(contents: Contents, terms: list[list[Family]]) -> list[Family]:
    if len(terms) == 1:
        return terms[0]
    families, joined = [family for term in terms for family in term], {}
    for part, first in families[0].members.items():
        members = tuple(member for family in families for member in family.at([part]))
        if len(members) < len(families):
            raise ValueError(f"{listing(families)} cannot be joined: their parts differ.")
        source = tuple(name for member in members for name in member.source)
        joined[part] = Variable.of(contents.array(source), source, name=first.name, joined=members)
    return [Family("+".join(family.stem.rpartition("/")[2] for family in families), joined)]


def view_name(stem: str) -> str:
    last = stem.rpartition("/")[2]
    return {"i": "image", "t": "text"}.get(last.lower(), re.sub(r"[{}]|[-_. ]?\*", "", last))
