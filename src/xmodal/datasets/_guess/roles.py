"""Telling views from labels where the names leave it open."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.labels import encode_labels
from xmodal.datasets._formats.on_disk import OnDisk, turn
from xmodal.datasets._formats.variables import Variable, listing, plain
from xmodal.datasets._guess.groups import HOW_TO_NAME, Group, view_name
from xmodal.datasets._guess.labels import listed_labels
from xmodal.datasets._guess.names import part_named, role_named, split_name

#: How many rows of a matrix on disk are looked at.
_SAMPLE = 1000


def with_role(groups: list[Group], *roles: str) -> list[Group]:
    return [group for group in groups if group.role in roles]


def give_titles(groups: list[Group]) -> list[Variable]:
    """Name the members of a cell array and the X and Y of hashing papers.

    Returns the variables that supplied names.
    """
    views, suppliers = with_role(groups, "view"), []
    titles: dict[Group, str] = {}
    for members in _cells(views):
        for view in members:
            for copy in views:
                if not copy.main.cell and _equal(copy.main.value, view.main.value):
                    titles[view] = view_name(copy.stem)
        for names in (group.main for group in with_role(groups, "view names")):
            if names.is_vector and not names.numeric and names.size == len(members):
                titles |= zip(members, map(str, names.array()), strict=True)
                suppliers.append(names)
    named = {role_named(view.stem): view for view in views}
    if with_role(groups, "labels") and named.keys() <= {"first", "image"}:
        for group in with_role(groups, "either"):
            if group.stem[-1] in "yY" and not group.main.is_vector:
                titles[group] = "text"
                titles |= {named["first"]: "image"} if named.keys() == {"first"} else {}
    for group, title in titles.items():
        for variable in group.members.values():
            variable.title = title
    return suppliers


def settle_labels(groups: list[Group], views: list[Group], has_labels: bool) -> None:
    """Decide whether each Y is the labels or a view, and what each "classes" is."""
    for group in with_role(groups, "labels"):
        if _lists_classes(group.main, views):
            group.role = "label names"
    has_labels |= bool(with_role(groups, "labels"))
    has_text = any(role_named(view.stem) == "text" for view in views)
    for group in with_role(groups, "either"):
        indicators, one_hot = _indicators(group.main)
        views_are_complete = has_text or _cells(views) or (one_hot and len(views) > 1)
        if group.main.is_vector or group.main.problem or (indicators and views_are_complete):
            group.role = "labels"
        elif not indicators or (has_labels and not one_hot):
            group.role = "view"


def refuse_unsettled(groups: list[Group], variables: list[Variable]) -> None:
    for group in with_role(groups, "either"):
        advice = f"The variables are {listing(variables)}. {HOW_TO_NAME}"
        raise ValueError(f"{group} could be labels or features. {advice}")


def choose_views(groups: list[Group]) -> list[Group]:
    """The views in their order: those of a cell array if there is one, else every matrix."""
    views = with_role(groups, "view")
    cells = _cells(views)
    known = Counter(view_name(view.stem) for view in views if view.firm and not view.main.cell)
    if max(known["image"], known["text"]) > 1 or len(cells) > 1:
        advice = f"Give one file. Or n{HOW_TO_NAME[1:]}"
        raise ValueError(f"It holds more than one data set: {listing(views, 6)}. {advice}")
    if len({view.stem for view in views}) < len(views):
        raise ValueError(f"Some of {listing(views)} have the same name. {HOW_TO_NAME}")
    if cells and not known["image"]:
        for view in cells[0]:
            view.firm = True
        return cells[0]
    order = {"image": 0, "first": 1, "text": 2}
    views = _without_answers(views, groups)
    return sorted(views, key=lambda v: order.get(role_named(v.main.title or v.stem) or "", 3))


def _without_answers(views: list[Group], groups: list[Group]) -> list[Group]:
    """Similarities between the items, and classes under an unknown name, give the answers away."""
    one_hot = [view for view in views if not view.firm and _indicators(view.main)[1]]
    regular = [v for v in views if v.firm or not (v in one_hot or _symmetric(v.main))]
    for group in one_hot if len(regular) > 1 and not with_role(groups, "labels") else ():
        group.role = "either"
    return regular if len(regular) > 1 else views


def choose_labels(candidates: list[Group], views: list[Group]) -> Group | None:
    """The labels. Several candidates that have the views' parts must say the same."""
    for group in candidates:
        group.members = {part: listed_labels(v) for part, v in group.members.items()}
    parts = views[0].members.keys() - {"all", "validation"} if views else set()
    candidates = [group for group in candidates if parts <= group.members.keys()] or candidates
    if len(candidates) > 1:
        readable = {group: classes for group in candidates if (classes := _classes(group))}
        if len(set(readable.values())) > 1:
            advice = f"Name them, as in labels={next(iter(readable)).stem!r}."
            raise ValueError(f"The labels could be any of {listing(readable)}. {advice}")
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


def _cells(views: list[Group]) -> list[list[Group]]:
    """The members of each cell array that has several."""
    cells = defaultdict(list)
    for view in views:
        if view.main.cell:
            cells[split_name(view.main.cell)[0]].append(view)
    return [members for members in cells.values() if len(members) > 1]


def _lists_classes(variable: Variable, views: list[Group]) -> bool:
    """A vector called "classes" may name the classes rather than give each item's."""
    if not variable.is_vector or variable.problem or variable.lists or not views:
        return False
    if any(variable.size in v.shape[:1] for view in views for v in view.members.values()):
        return False
    values = variable.array()
    return values.dtype != object and len(np.unique(values)) == len(values)


def _indicators(variable: Variable) -> tuple[bool, bool]:
    """Whether a matrix holds only 0/1 or −1/+1, and whether it has one 1 for each item."""
    matrix = variable.value
    if not variable.numeric or len(variable.shape) != 2:
        return False, False
    if isinstance(matrix, OnDisk | np.memmap):
        is_tall = matrix.shape[0] >= matrix.shape[1]
        matrix = (matrix if is_tall else turn(matrix))[:_SAMPLE]
    values = matrix.data if sparse.issparse(matrix) else matrix
    if not all(((v == 0) | (np.abs(v) == 1)).all() for v in (values[:8], values)):
        return False, False
    axes = [axis for axis in (0, 1) if matrix.shape[1 - axis] == (values == 1).sum()]
    return True, any(((matrix == 1).sum(axis) == 1).all() for axis in axes)


def _equal(a: Any, b: Any) -> bool:
    in_memory = not any(value is None or isinstance(value, OnDisk) for value in (a, b))
    if not in_memory or a.shape != b.shape or sparse.issparse(a) != sparse.issparse(b):
        return False
    return not (a != b).nnz if sparse.issparse(a) else np.array_equal(a, b)


def _symmetric(variable: Variable) -> bool:
    """A matrix of similarities between the items."""
    return len(variable.shape) == 2 and _equal(variable.value, turn(variable.value))


def names_parts(variable: Variable) -> bool:
    """Whether a vector holds only words such as train, dev and test, and perhaps gaps."""
    if not variable.is_vector or variable.numeric or variable.problem or variable.lists:
        return False
    words = [word for word in plain(variable.array()).tolist() if word]
    return bool(words and part_named(str(words[0]))) and all(map(part_named, set(map(str, words))))
