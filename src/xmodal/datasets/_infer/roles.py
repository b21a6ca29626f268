"""Telling views from labels where the names leave it open."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.labels import encode_labels
from xmodal._core.on_disk import OnDisk, turn
from xmodal.datasets._formats.arrays import listing
from xmodal.datasets._formats.large import is_label_matrix, is_large
from xmodal.datasets._infer.families import HOW_TO_NAME, Family, gather, view_name, with_role
from xmodal.datasets._infer.variables import Variable
from xmodal.datasets._labels import label_values
from xmodal.datasets._names import role_named, split_name

#: How many rows of a matrix on disk are looked at.
_SAMPLE = 1000


def with_titles(variables: list[Variable]) -> list[Variable]:
    """Name the members of a cell array and the X and Y of hashing papers."""
    families = gather(variables)
    views = with_role(families, "view")
    titles = _cell_titles(views, with_role(families, "view names"))
    named = {role_named(view.stem): view for view in views}
    if with_role(families, "labels") and named.keys() <= {"first", "image"}:
        for family in with_role(families, "either"):
            if family.stem[-1] in "yY" and not family.main.is_vector:
                titles[family] = "text"
                titles |= {named["first"]: "image"} if named.keys() == {"first"} else {}
    own = {v: title for family, title in titles.items() for v in family.members.values()}
    return [replace(v, title=own[v]) if v in own else v for v in variables]


def _cell_titles(views: list[Family], lists: list[Family]) -> dict[Family, str]:
    """Name a cell array's views from a list of names, or from named copies of them."""
    titles = {}
    for members in _cells(views):
        for view, copy in ((view, copy) for view in members for copy in views):
            if not copy.main.cell and _equal(copy.main.value, view.main.value):
                titles[view] = view_name(copy.stem)
        for names in (family.main for family in lists):
            if names.is_vector and not names.numeric and names.size == len(members):
                titles |= zip(members, map(str, names.values), strict=True)
    return titles


def with_labels_settled(
    families: list[Family], views: list[Family], has_labels: bool
) -> list[Family]:
    """Decide what each "classes" is, and whether each Y is the labels or a view."""
    lists = [f for f in with_role(families, "labels") if _lists_classes(f.main, views)]
    roles = dict.fromkeys(lists, "label names")
    has_labels |= len(with_role(families, "labels")) > len(lists)
    has_text = any(role_named(view.stem) == "text" for view in views)
    for family in with_role(families, "either"):
        indicators, one_hot = _indicators(family.main)
        views_are_complete = has_text or _cells(views) or (one_hot and len(views) > 1)
        if family.main.is_vector or not family.main.numeric or (indicators and views_are_complete):
            roles[family] = "labels"
        elif not indicators or (has_labels and not one_hot):
            roles[family] = "view"
    return [replace(f, role=roles[f]) if f in roles else f for f in families]


def refuse_unsettled(unsettled: list[Family], families: list[Family]) -> None:
    for family in unsettled:
        advice = f"The variables are {listing(families)}. {HOW_TO_NAME}"
        raise ValueError(f"{family} could be labels or features. {advice}")


def choose_views(families: list[Family], wants_labels: bool) -> list[Family]:
    """The views in their order: those of a cell array if there is one, else every matrix."""
    views = with_role(families, "view")
    cells = _cells(views)
    known = Counter(view_name(view.stem) for view in views if view.firm and not view.main.cell)
    if max(known["image"], known["text"]) > 1 or len(cells) > 1:
        advice = f"Give one file. Or n{HOW_TO_NAME[1:]}"
        raise ValueError(f"It holds more than one data set: {listing(views, 6)}. {advice}")
    if len({view.stem for view in views}) < len(views):
        raise ValueError(f"Some of {listing(views)} have the same name. {HOW_TO_NAME}")
    if cells and not known["image"]:
        return [replace(view, firm=True) for view in cells[0]]
    order, views = (
        {"image": 0, "first": 1, "text": 2},
        _without_answers(views, families, wants_labels),
    )
    return sorted(views, key=lambda v: order.get(role_named(v.main.title or v.stem) or "", 3))


def _without_answers(views: list[Family], families: list[Family], wants_labels: bool) -> list:
    """Drop similarity matrices and unnamed one-hot labels, which would leak the answers."""
    one_hot = [view for view in views if not view.firm and _indicators(view.main)[1]]
    regular = [v for v in views if v.firm or not (v in one_hot or _symmetric(v.main))]
    refuse_unsettled(one_hot * (wants_labels and len(regular) > 1), families)
    return regular if len(regular) > 1 else views


def choose_labels(candidates: list[Family], views: list[Family]) -> Family | None:
    """The labels. Several candidates that have the views' parts must say the same."""
    candidates = [family.map(_listed) for family in candidates]
    parts = views[0].members.keys() - {"all", "validation"} if views else set()
    candidates = [family for family in candidates if parts <= family.members.keys()] or candidates
    if len(candidates) > 1:
        readable = {family: classes for family in candidates if (classes := _classes(family))}
        if len(set(readable.values())) > 1:
            advice = f"Name them, as in labels={next(iter(readable)).stem!r}."
            raise ValueError(f"The labels could be any of {listing(readable)}. {advice}")
        candidates = list(readable) or candidates
    return candidates[0] if candidates else None


def _listed(labels: Variable) -> Variable:
    if not labels.lists or (is_large(labels.value) and is_label_matrix(labels)):
        return labels
    return replace(labels, value=label_values(labels), problem=None)


def _classes(family: Family) -> bytes | None:
    """Which rows have equal labels, whatever their form; None if they are not labels."""
    try:
        values = family.main.values
        index = encode_labels(values.T if values.shape[0] < values.shape[-1] else values).index
    except ValueError:
        return None
    _, first, inverse = np.unique(index, return_index=True, return_inverse=True)
    return first[inverse].tobytes()


def _cells(views: list[Family]) -> list[list[Family]]:
    """The members of each cell array that has several."""
    cells = defaultdict(list)
    for view in views:
        if view.main.cell:
            cells[split_name(view.main.cell)[0]].append(view)
    return [members for members in cells.values() if len(members) > 1]


def _lists_classes(variable: Variable, views: list[Family]) -> bool:
    """A vector called "classes" may name the classes rather than give each item's."""
    if not variable.is_vector or variable.problem or variable.lists or variable.key or not views:
        return False
    fits = any(variable.size in v.shape[:1] for view in views for v in view.members.values())
    return not fits and variable.values.dtype != object and variable.is_distinct


def _indicators(variable: Variable) -> tuple[bool, bool]:
    """Whether a matrix holds only 0/1 or −1/+1, and whether it has one 1 for each item."""
    matrix = variable.value
    if not variable.numeric or len(variable.shape) != 2:
        return False, False
    if isinstance(matrix, OnDisk | np.memmap):
        is_tall = matrix.shape[0] >= matrix.shape[1] or variable.table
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
