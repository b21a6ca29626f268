"""Which variables are the views, the labels, the ids and the split."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.labels import encode_labels
from xmodal.datasets._names import PARTS, role_named, split_name
from xmodal.datasets._on_disk import OnDisk, as_matrix, join, turn
from xmodal.datasets._request import parse_source
from xmodal.datasets._variables import Variable, listing

HOW_TO_NAME = "Name them, as in views=['A', 'B'], labels='C' (or labels=False)."


@dataclass(eq=False)
class Group:
    """The variables that hold one thing for the several parts, such as I_tr and I_te.

    Attributes
    ----------
    members : dict
        The variables by part. The key "all" is for one that is not split.
    firm : bool
        It is an error for it not to fit, where another would be ignored as a stray.
    """

    stem: str
    members: dict[str, Variable] = field(default_factory=dict)
    role: str | None = None
    firm: bool = False
    name: str = ""

    @property
    def main(self) -> Variable:
        return max(self.members.values(), key=lambda variable: variable.size)

    def __str__(self) -> str:
        return " / ".join(map(str, self.members.values()))


def gather(variables: list[Variable]) -> list[Group]:
    """Group the variables by stem. Two with the same stem and part go to different groups."""
    groups: dict[tuple[str, int], Group] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for variable in variables:
        stem, part = variable.stem, variable.part or "all"
        group = groups.setdefault((stem, seen[stem, part]), Group(stem))
        group.members[part] = variable
        seen[stem, part] += 1
    for group in groups.values():
        group.role, group.firm = _role(group)
    return list(groups.values())


def _role(group: Group) -> tuple[str | None, bool]:
    main = group.main
    named = role_named(split_name(main.cell)[0] if main.cell else group.stem)
    if main.role:
        return main.role, True
    if main.size <= 1 and not main.problem:
        return ("labels", True) if named == "labels" and main.value is None else (None, False)
    if named in ("labels", "either", "label names", "view names"):
        if named == "either" and main.cell and not main.is_vector:
            return "view", False
        return named, True
    if main.is_vector and (named in ("ids", "split", "rows") or not group.stem):
        return named or "split", False
    known = named in ("image", "text", "first")
    if main.problem and main.value is None:
        return "view", True
    if main.numeric and len(main.shape) > 1 and (known or main.cell or not main.is_vector):
        return "view", known
    return None, False


def find(source: str, variables: list[Variable], argument: str) -> list[Group]:
    """The group that an argument names, or one for each member if it names a cell array."""
    pieces = parse_source(source)
    found = [_beside([_find(atom, variables, argument) for atom in atoms]) for atoms in pieces]
    if len(found) == 1:
        return found[0]
    if len(set(map(len, found))) > 1 or any(len(g.members) > 1 for gs in found for g in gs):
        raise ValueError(f"In {argument}={source!r}, name one variable between the commas.")
    return [
        Group(groups[0].stem, dict(zip(PARTS, (g.main for g in groups), strict=False)), firm=True)
        for groups in zip(*found, strict=True)
    ]


def _find(atom: str, variables: list[Variable], argument: str) -> list[Group]:
    name = atom.removesuffix(".T")
    for keys in (_exact_keys, _loose_keys):
        if found := [variable for variable in variables if name in keys(variable)]:
            break
    else:
        raise ValueError(
            f"{argument} names {name!r}, which is not there. There is {listing(variables, 30)}."
        )
    groups = gather(found)
    if argument == "views" and len(groups) > 1 and not all(v.cell for v in found):
        raise ValueError(f"{name!r} could be any of {listing(found)}: put its file's name first.")
    for group in groups:
        group.firm = True
        if atom != name:
            group.members = {part: _turned(v) for part, v in group.members.items()}
    return groups


def _exact_keys(variable: Variable) -> list[str]:
    return [variable.name, variable.stem, *variable.aliases]


def _loose_keys(variable: Variable) -> list[str]:
    names = [variable.name, variable.stem, view_name(variable.stem)]
    names += [variable.cell, split_name(variable.cell)[0]] if variable.cell else []
    return [*names, *(name.rpartition("/")[2] for name in names)]


def _turned(variable: Variable) -> Variable:
    if variable.value is None:
        return variable
    origin = f"{variable.origin} transposed"
    value = turn(variable.value)
    return replace(variable, value=value, origin=origin, ids=None, columns=None, sources=[variable])


def _beside(terms: list[list[Group]]) -> list[Group]:
    if len(terms) == 1:
        return terms[0]
    groups = [group for term in terms for group in term]
    joined = Group("+".join(group.stem.rpartition("/")[2] for group in groups), firm=True)
    for part, first in groups[0].members.items():
        members = [group.members[part] for group in groups if part in group.members]
        for variable in members:
            require_numbers(variable)
        if len(members) < len(groups) or len({v.shape[0] for v in members}) > 1:
            raise ValueError(f"{listing(groups)} cannot be joined: their rows differ.")
        if not all(np.array_equal(v.ids, first.ids) for v in members if v.ids is not None):  # type: ignore[arg-type]
            raise ValueError(f"{listing(groups)} cannot be joined: their ids differ.")
        value = join([as_matrix(variable.value) for variable in members], axis=1)
        origin = " + ".join(variable.origin for variable in members)
        joined.members[part] = Variable(first.name, value, origin, ids=first.ids, sources=members)
    return [joined]


def require_numbers(variable: Variable) -> None:
    if variable.problem or not (variable.numeric and variable.size and variable.shape):
        raise ValueError(variable.problem or f"{variable} is not a matrix of real numbers.")


def view_name(stem: str) -> str:
    last = stem.rpartition("/")[2]
    return {"i": "image", "t": "text"}.get(last.lower(), last.replace("{", "").replace("}", ""))


def settle_either(groups: list[Group], has_labels: bool) -> None:
    """Decide whether each Y is the labels or a view. Hashing papers call the text Y."""
    views = [group for group in groups if group.role == "view"]
    has_labels |= any(group.role == "labels" for group in groups)
    for group in [group for group in groups if group.role == "either"]:
        main = group.main
        if main.is_vector or main.problem:
            group.role = "labels"
            continue
        indicators, one_hot = _indicators(main.value) if main.numeric else (False, False)
        has_text = any(role_named(view.stem) == "text" for view in views)
        in_cell = sum(view.main.cell is not None for view in views) > 1
        if not indicators or (has_labels and not (has_text or one_hot or in_cell)):
            group.role = "view"
        elif in_cell or has_text or (one_hot and len(views) > 1):
            group.role = "labels"
        else:
            raise ValueError(
                f"{group} could be labels or text features. There is {listing(groups)}. "
                f"{HOW_TO_NAME}"
            )
        if group.role == "view" and has_labels:
            _name_as_hashing_papers_do(group, views)


def _name_as_hashing_papers_do(text: Group, views: list[Group]) -> None:
    roles = {role_named(view.stem): view for view in views}
    if text.stem[-1] in "yY" and "text" not in roles and roles.keys() <= {"first", "image"}:
        text.name = "text"
        if "first" in roles and "image" not in roles:
            roles["first"].name = "image"


def _indicators(matrix: Any) -> tuple[bool, bool]:
    """Whether a matrix holds only 0/1 or −1/+1, and whether it has one 1 for each item."""
    if sparse.issparse(matrix):
        values, n_ones = matrix.data, int((matrix.data == 1).sum())
    else:
        values = matrix[:1000] if isinstance(matrix, OnDisk | np.memmap) else matrix
        matrix, n_ones = values, int((values == 1).sum())
    if len(matrix.shape) != 2 or not ((values == 0) | (np.abs(values) == 1)).all():
        return False, False
    axes = [axis for axis in (0, 1) if matrix.shape[1 - axis] == n_ones]
    return True, any(((matrix == 1).sum(axis) == 1).all() for axis in axes)


def choose_views(groups: list[Group]) -> list[Group]:
    """The views in their order: those of a cell array if there is one, else every matrix."""
    views = [group for group in groups if group.role == "view"]
    cells = defaultdict(list)
    for view in views:
        if view.main.cell:
            cells[split_name(view.main.cell)[0]].append(view)
    several = [members for members in cells.values() if len(members) > 1]
    known = Counter(view_name(view.stem) for view in views if view.firm and not view.main.cell)
    if len(several) > 1 or len({view.stem for view in views}) < len(views):
        raise ValueError(f"It is not clear which of {listing(views)} are the views. {HOW_TO_NAME}")
    if max(known["image"], known["text"]) > 1:
        raise ValueError(f"It holds several data sets: {listing(views)}. Give one file.")
    if several and not known["image"]:
        for view in several[0]:
            view.firm = True
            copies = [v for v in views if not v.main.cell and _equal(v.main.value, view.main.value)]
            view.name = view_name(copies[0].stem) if copies else ""
        return several[0]
    if len(regular := [view for view in views if view.firm or not _symmetric(view.main)]) > 1:
        views = regular
    order = {"image": 0, "first": 1, "text": 2}
    return sorted(views, key=lambda view: order.get(role_named(view.name or view.stem) or "", 3))


def _equal(a: Any, b: Any) -> bool:
    if a is None or a.shape != b.shape or sparse.issparse(a) != sparse.issparse(b):
        return False
    if isinstance(a, OnDisk) or isinstance(b, OnDisk):
        return False
    return not (a != b).nnz if sparse.issparse(a) else np.array_equal(a, b)


def _symmetric(variable: Variable) -> bool:
    """A matrix of similarities between the items."""
    return len(variable.shape) == 2 and _equal(variable.value, turn(variable.value))


def choose_labels(candidates: list[Group]) -> Group | None:
    """The labels. Several candidates must say the same."""
    if len(candidates) > 1:
        readable = {group: classes for group in candidates if (classes := _classes(group))}
        if len(set(readable.values())) > 1:
            raise ValueError(
                f"The labels could be any of {listing(readable)}. Name them with labels=."
            )
        candidates = list(readable) or candidates
    return candidates[0] if candidates else None


def _classes(group: Group) -> bytes | None:
    """Which rows have equal labels, whatever their form; None if they are not labels."""
    try:
        values = group.main.array()
        index = encode_labels(values.T if values.shape[0] < values.shape[-1] else values).index
    except ValueError:
        return None
    _, first, inverse = np.unique(index, return_index=True, return_inverse=True)
    return first[inverse].tobytes()
