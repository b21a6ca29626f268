"""Which variables are the views, the labels, the ids and the split."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from xmodal._tables.names import part_named
from xmodal.datasets._formats.arrays import listing
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._infer import roles, shapes
from xmodal.datasets._infer.families import (
    HOW_TO_NAME,
    Family,
    find,
    gather,
    turned,
    view_name,
    with_role,
)
from xmodal.datasets._infer.variables import Variable
from xmodal.datasets._names import USUAL_CAPTIONS, role_of, side_of
from xmodal.datasets._request import ReadRequest

#: A longer middle axis holds tokens or lines of pixels, not captions.
_MOST_STACKED = 20


class Selection(NamedTuple):
    """The meaning given to each variable. Views and labels have a row for each item or pair.

    Attributes
    ----------
    parts : tuple of str
        The members of the families that are used.
    ids : list of Family
        Those that may be the ids, the likeliest first.
    owner : Family or None
        What owner= names.
    others : list of Family
        All that no argument names.
    """

    parts: tuple[str, ...]
    views: dict[str, Family]
    labels: Family | None
    ids: list[Family]
    owner: Family | None
    split: Family | None
    others: list[Family]


def select(contents: Contents, variables: list[Variable], request: ReadRequest) -> Selection:
    variables = roles.with_titles([_as_column(contents, variable) for variable in variables])
    asked = _asked(contents, variables, request)
    views, others = _views(asked, variables, request)
    if shapes.has_bare_training(views, request.keeps_split):
        views, others = (list(map(shapes.bare_as_training, found)) for found in (views, others))
        asked = {key: list(map(shapes.bare_as_training, found)) for key, found in asked.items()}
    labels = None if request.labels is False else _labels(asked["labels"], others, views)
    if not (views or labels):
        raise ValueError(f"No features were found among {listing(variables)}. {HOW_TO_NAME}")
    views = _with_stacks(views, [family.main for family in asked["owner"]], request)
    parts = shapes.choose_parts(_rows(views, labels), request.keeps_split)
    ways = _ways(views, labels, parts, others, request)
    upright = {f: f.map(lambda v: turned(contents, v)) if way else f for f, way in ways.items()}
    views, labels = (
        [upright[v] for v in views if v in upright],
        labels and upright.get(labels, labels),
    )
    rows = _rows(views, labels)
    parts += ("validation",) * ("train" in parts and all("validation" in f.members for f in rows))
    split = _split(asked["split"], others, rows, parts, request)
    ids = [] if request.ids is False else asked["ids"] or _ids(others, rows[0])
    return Selection(parts, _named(views), labels, ids, _owner(asked["owner"], rows), split, others)


def _rows(views: list[Family], labels: Family | None) -> list[Family]:
    """The families that define the rows: the views, or else the labels."""
    return views or list(filter(None, [labels]))


def _labels(asked: list[Family], others: list[Family], views: list[Family]) -> Family | None:
    labels = roles.choose_labels(asked or with_role(others, "labels"), views)
    return _following(labels, views[0]) if labels and views and not asked else labels


def _views(
    asked: dict, variables: list[Variable], request: ReadRequest
) -> tuple[list[Family], ...]:
    """The views, and the families that no argument names with each Y settled."""
    stacks = [family for family in asked["owner"] if not family.main.is_vector]
    named = [
        v for found in asked.values() for f in found if f not in stacks for v in f.members.values()
    ]
    taken = {name.removesuffix(".T") for variable in named for name in variable.source}
    others = gather([v for v in variables if v.source[0].removesuffix(".T") not in taken])
    views = asked["views"] or with_role(others, "view")
    # With labels=False, a Y beside one other matrix can only be the second view.
    has_labels = bool(asked["labels"]) or (request.labels is False and len(views) < 2)
    others = roles.with_labels_settled(others, views, has_labels)
    wants_labels = request.labels is None and not with_role(others, "labels")
    roles.refuse_unsettled(
        with_role(others, "either") * (wants_labels or not asked["views"]), others
    )
    return asked["views"] or roles.choose_views(others, wants_labels), others


def _as_column(contents: Contents, variable: Variable) -> Variable:
    """MATLAB often stores a vector as a row. One that is named as a view is one item."""
    is_row = variable.is_vector and variable.shape[0] < variable.size and not variable.table
    is_view = role_of(variable.cell or variable.name) in ("image", "text", "first")
    return turned(contents, variable) if is_row and not is_view else variable


def _asked(contents: Contents, variables: list[Variable], request: ReadRequest) -> dict[str, list]:
    """The families that each argument names."""
    asked: dict[str, list[Family]] = {"views": []}
    keywords = {"official", "order"} - {variable.name for variable in variables}
    for argument in ("labels", "ids", "split", "owner"):
        source, asked[argument] = getattr(request, argument), []
        if isinstance(source, str) and source not in keywords:
            asked[argument] = find(contents, re.sub("@[01]$", "", source), variables, argument)
    asked["ids"] = [family.map(lambda v: replace(v, naming="asked")) for family in asked["ids"]]
    for name, source in request.views:
        found = find(contents, source, variables, "views")
        for number, family in enumerate(found, 1):
            title = name and (name if len(found) == 1 else f"{name}{number}")
            asked["views"].append(replace(family, name=title or ""))
    return asked


def _with_stacks(views: list[Family], asked: list[Variable], request: ReadRequest) -> list[Family]:
    """An n × k × d view gets a row for each caption, if it is named as text or by owner=."""
    for view in views if len(views) > 1 and request.owner is not False else ():
        others = [other.main.shape for other in views if other is not view]
        if view.main in asked if asked else _holds_captions(view, others, request):
            return [view.map(Variable.unstacked) if other is view else other for other in views]
    return views


def _holds_captions(view: Family, others: list[tuple[int, ...]], request: ReadRequest) -> bool:
    n_photos, each, _ = view.main.shape if len(view.main.shape) == 3 else (0, 0, 0)
    if not 1 < each <= _MOST_STACKED or all(shape[:1] != (n_photos,) for shape in others):
        return False
    if side := side_of(view.name or view.main.title or view.stem):
        return side == "text"
    if request.owner != "order" and each == USUAL_CAPTIONS and all(len(s) < 3 for s in others):
        raise ValueError(
            f"{view.main} may hold {USUAL_CAPTIONS} captions an item. If so, pass "
            f"owner={view.stem!r}; to flatten it to one row an item, owner=False."
        )
    return request.owner == "order"


def _ways(
    views: list[Family],
    labels: Family | None,
    parts: tuple,
    others: list[Family],
    request: ReadRequest,
) -> dict[Family, bool]:
    """The views that fit together and the labels, and whether each must be transposed."""
    _require_sound(views, labels, parts)
    test_is_unlabelled = labels is not None and [*labels.members] == ["train"] != [*parts]
    fitting = None if test_is_unlabelled and "train" in parts else labels
    lengths = {view.main.shape[:1] for view in views}
    owned = request.owner or any((f.main.size,) in lengths for f in with_role(others, "owner"))
    # An owner makes views of two lengths photos and captions, however else they might fit.
    is_settled = request.partial or (owned and request.owner is not False and len(lengths) == 2)
    rules = (shapes.as_stored, shapes.orient) if is_settled else (shapes.orient, shapes.as_stored)
    if ways := next(filter(None, (rule(views, fitting, parts) for rule in rules)), None):
        return ways
    raise ValueError(shapes.misfit([*views, *filter(None, [fitting])], parts))


def _require_sound(views: list[Family], labels: Family | None, parts: tuple) -> None:
    """Raise any fault within a file first, as it explains more than a shape mismatch."""
    for view in (view for view in views if view.firm):
        for member in view.at(parts) or [view.main]:
            member.require_numbers()
    if labels and (labels.main.problem or labels.main.value is None):
        fault = labels.main.problem or f"{labels} holds neither numbers nor strings."
        raise ValueError(f"{fault} Pass labels=False to go without labels.")


def _following(family: Family, view: Family) -> Family:
    """The family's members under the parts that the user gave to the view's."""
    own = {key: member.part for key, member in view.members.items()}
    if len(set(own.values())) < len(own):
        return family
    own = {k: part if part != "all" or part in family.members else k for k, part in own.items()}
    members = {key: family.members[part] for key, part in own.items() if part in family.members}
    return replace(family, members=members or family.members)


def _named(views: list[Family]) -> dict[str, Family]:
    names = [view.name or view.main.title or view_name(view.stem) or "features" for view in views]
    counts = Counter(names)
    named = {
        name if counts[name] == 1 else view.stem.rpartition("/")[0] or f"{name}{number}": view
        for number, (name, view) in enumerate(zip(names, views, strict=True), 1)
    }
    if len(named) < len(views):
        raise ValueError(f"The views {listing(views)} need different names: give a dict.")
    return named


def _ids(others: list[Family], first: Family) -> list[Family]:
    """The candidate ids, starting with those in the first view's table."""
    found = [_following(family, first) for family in with_role(others, "ids")]
    if all(v.keys and v.keys[0].name == "header" for v in first.members.values()):
        found.append(Family("header", {part: v.keys[0] for part, v in first.members.items()}))
    return sorted(found, key=lambda family: family.main not in first.main.keys[:1])


def _owner(asked: list[Family], views: list[Family]) -> Family | None:
    if len(asked) > 1:
        raise ValueError(f"owner could be any of {listing(asked)}: put its file's name first.")
    if not asked or any(view.main.runs is not None for view in views):
        return None
    if not asked[0].main.is_vector:
        raise ValueError(f"owner names {asked[0]}, which is no vector, nor an n × k × d view.")
    return asked[0]


def _split(
    found: list[Family],
    others: list[Family],
    views: list[Family],
    parts: tuple,
    request: ReadRequest,
) -> Family | None:
    """The masks, row numbers or words that split data which is in one piece."""
    if not found and request.keeps_split and len(parts) == 1:
        sizes = {n for view in views for v in view.at(parts) for n in (v.shape[0], v.n_named)}
        fitting = [family for family in others if family.main.size in sizes or family.main.key]
        for family in with_role(others, "split", "rows"):
            fits = family.role == "split" and family in fitting
            found += [family] * bool(fits or {"train", "test"} & family.members.keys())
        found = found or [family for family in fitting if _names_parts(family.main)]
    if len(found) > 1:
        advice = f"Name one, as in split={found[0].stem or found[0].main.name!r}."
        raise ValueError(f"The split could be any of {listing(found)}. {advice}")
    return found[0] if found else None


def _names_parts(variable: Variable) -> bool:
    """Whether a vector called "part" holds only words such as train, dev and test, or gaps."""
    if variable.heading.lower() != "part" or variable.numeric or not variable.is_vector:
        return False
    words = set(variable.values.tolist()) - {None, ""}
    return bool(words) and all(part_named(str(word)) for word in words)
