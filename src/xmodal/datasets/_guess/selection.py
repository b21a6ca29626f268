"""Which variables are the views, the labels, the ids and the split."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import product

from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Variable, lineage, listing
from xmodal.datasets._guess.groups import (
    HOW_TO_NAME,
    Group,
    find,
    gather,
    require_numbers,
    view_name,
)
from xmodal.datasets._guess.names import part_of
from xmodal.datasets._guess.roles import (
    choose_labels,
    choose_views,
    give_titles,
    names_parts,
    refuse_unsettled,
    settle_labels,
    with_role,
)
from xmodal.datasets._guess.shapes import bare_as_training, choose_parts, orient, two_lengths
from xmodal.datasets._guess.stacks import unstack_captions

_KEYWORDS = (("split", "official"), ("owner", "order"))


@dataclass
class Selection:
    """The meaning given to each variable.

    Attributes
    ----------
    parts : tuple of str
        The members of the groups that are used.
    turned : dict
        For each view, and the labels, whether the items are its columns.
    owner : Group or None
        What owner= names.
    asked_ids : list of Group
        All that ids= names, which may be in several files.
    others : list of Group
        All that no argument names.
    misfit : str
        What to say if views of different lengths turn out to have no link.
    """

    parts: tuple[str, ...]
    views: list[Group]
    labels: Group | None
    turned: dict[Group, bool]
    others: list[Group]
    misfit: str = ""
    ids: Group | None = None
    asked_ids: list[Group] = field(default_factory=list)
    owner: Group | None = None
    split: Group | None = None
    label_names: Group | None = None
    view_names: list[Variable] = field(default_factory=list)

    def lengths(self) -> list[dict[str, int]]:
        """The number of rows in each part, for photos and then, if they differ, for captions."""
        found = []
        for group in self.views or filter(None, [self.labels]):
            members = {part: group.members[part] for part in self.parts}
            axis, is_vector = -self.turned[group], group is self.labels and group.main.is_vector
            found.append({p: v.size if is_vector else v.shape[axis] for p, v in members.items()})
        return sorted(found, key=lambda counts: sum(counts.values()))


def select(variables: list[Variable], request: Request) -> Selection:
    suppliers = give_titles(gather(variables))
    asked = _asked(variables, request)
    taken = lineage(v for groups in asked.values() for g in groups for v in g.members.values())
    taken -= {v for g in asked.get("owner", ()) for v in g.members.values() if len(v.shape) == 3}
    groups = gather([variable for variable in variables if variable not in taken])
    views, labels = _views_and_labels(groups, asked, request, variables)
    if not (first := views[0] if views else labels):
        raise ValueError(f"No features were found among {listing(variables)}. {HOW_TO_NAME}")
    unstack_captions(views, asked.get("owner", []), request)
    parts = choose_parts(views or [first], request.keeps_split)
    selection = _fitted(views, labels, parts, groups, request)
    selection.view_names, selection.label_names = suppliers, labels and _names(groups)
    selection.owner = _owner(asked.get("owner", []), selection.views)
    selection.ids = None if request.ids is False else _ids(selection, asked.get("ids"))
    selection.asked_ids = asked.get("ids", [])
    selection.split = _split(selection, asked.get("split", []), request.keeps_split)
    return selection


def _fitted(
    views: list[Group], labels: Group | None, parts: tuple, others: list[Group], request: Request
) -> Selection:
    """The views that fit together."""
    _require_sound(views, labels, parts)
    test_is_unlabelled = labels is not None and [*labels.members] == ["train"] != [*parts]
    fitting = None if test_is_unlabelled and "train" in parts else labels
    is_told = _is_link_told(views, others, request)
    try:
        turned, misfit = orient(views, fitting, parts), ""
    except ValueError as error:
        turned, misfit = {}, str(error)
    if (misfit or is_told) and request.owner is not False:
        turned = two_lengths(views, fitting, parts) or turned
    if not turned:
        raise ValueError(misfit)
    views = _named([view for view in views if view in turned])
    require_numbers(*(member for view in views for member in view.at(parts)))
    return Selection(parts, views, labels, turned, others, misfit)


def _require_sound(views: list[Group], labels: Group | None, parts: tuple) -> None:
    """A fault within a file says more than the shapes would, so it is raised first."""
    require_numbers(*(member for view in views if view.firm for member in view.at(parts)))
    require_numbers(*(view.main for view in views if view.firm and view.main.value is None))
    if labels and (labels.main.problem or labels.main.value is None):
        labels.main.array()


def _is_link_told(views: list[Group], others: list[Group], request: Request) -> bool:
    """Then views of two lengths are photos and captions, however else they might be made to fit."""
    lengths = {view.main.shape[:1] for view in views}
    told = any((owner.main.size,) in lengths for owner in with_role(others, "owner"))
    return told or bool(request.owner) or any(view.main.runs is not None for view in views)


def _owner(asked: list[Group], views: list[Group]) -> Group | None:
    if len(asked) > 1:
        raise ValueError(f"owner could be any of {listing(asked)}: put its file's name first.")
    if not asked or any(view.main.runs is not None for view in views):
        return None
    if not asked[0].main.is_vector:
        raise ValueError(f"owner names {asked[0]}, which is no vector, nor an n × k × d view.")
    return asked[0]


def _names(groups: list[Group]) -> Group | None:
    named = with_role(groups, "label names")
    return next((g for g in named if g.main.is_vector and not g.main.numeric), None)


def _asked(variables: list[Variable], request: Request) -> dict[str, list[Group]]:
    """The groups that each argument names."""
    asked = {}
    for argument in ("labels", "ids", "split", "owner"):
        source = getattr(request, argument)
        is_keyword = (argument, source if isinstance(source, str) else "") in _KEYWORDS
        if isinstance(source, str) and (not is_keyword or source in (v.name for v in variables)):
            asked[argument] = find(re.sub("@[01]$", "", source), variables, argument)
    for variable in (v for group in asked.get("ids", ()) for v in group.members.values()):
        variable.naming = "asked"
    for name, source in request.views:
        groups = find(source, variables, "views")
        for number, group in enumerate(groups, 1):
            if name is not None:
                group.name = name if len(groups) == 1 else f"{name}{number}"
        asked.setdefault("views", []).extend(groups)
    return asked


def _views_and_labels(
    groups: list[Group], asked: dict[str, list[Group]], request: Request, variables: list[Variable]
) -> tuple[list[Group], Group | None]:
    views = asked.get("views") or with_role(groups, "view")
    # With labels=False, a Y beside one other matrix can only be the second view.
    settle_labels(groups, views, "labels" in asked or (request.labels is False and len(views) < 2))
    if "views" not in asked:
        refuse_unsettled(groups, variables)
        views = choose_views(groups)
    bare_as_training(views, groups + [g for found in asked.values() for g in found], request)
    if request.labels is False:
        return views, None
    candidates = asked.get("labels") or with_role(groups, "labels")
    if not candidates:
        refuse_unsettled(groups, variables)
    labels = choose_labels(candidates, views)
    follows = views and "labels" not in asked
    return views, _following(labels, views[0]) if labels and follows else labels


def _following(group: Group, view: Group) -> Group:
    """The group's members under the parts that the user gave to the view's."""
    own = {key: part_of(member) or "all" for key, member in view.members.items()}
    if len(set(own.values())) < len(own):
        return group
    own = {
        key: part if part != "all" or part in group.members else key for key, part in own.items()
    }
    members = {key: group.members[part] for key, part in own.items() if part in group.members}
    return Group(group.stem, members or group.members, group.role, group.firm)


def _named(views: list[Group]) -> list[Group]:
    for view in views:
        view.name = view.name or view.main.title or view_name(view.stem) or "features"
    counts = Counter(view.name for view in views)
    for number, view in enumerate(views, 1):
        if counts[view.name] > 1:
            view.name = view.stem.rpartition("/")[0] or f"{view.name}{number}"
    if len({view.name for view in views}) < len(views):
        raise ValueError(f"The views {listing(views)} need different names: give a dict.")
    return views


def _ids(selection: Selection, asked: list[Group] | None) -> Group | None:
    """The photos' ids before the captions', and those of the first view's table before others."""
    first = selection.views[0] if selection.views else selection.labels
    assert first is not None
    found = asked or [_following(group, first) for group in with_role(selection.others, "ids")]
    if not asked and all(v.keys and v.keys[0].name == "header" for v in first.members.values()):
        found.append(Group("header", {part: v.keys[0] for part, v in first.members.items()}))
    found.sort(key=lambda group: group.main not in first.main.keys[:1])
    for counts, group in product(selection.lengths(), found):
        if counts.items() <= {(part, v.size) for part, v in group.members.items() if v.is_vector}:
            return group
    if asked:
        raise ValueError(f"ids names {asked[0]}, which is not one id for each row of {first}.")
    return None


def _split(selection: Selection, found: list[Group], wanted: bool) -> Group | None:
    """The masks, row numbers or words that split data which is in one piece."""
    if not found and wanted and len(selection.parts) == 1:
        sizes = {size for counts in selection.lengths() for size in counts.values()}
        for group in with_role(selection.others, "split", "rows"):
            fits = group.role == "split" and group.main.size in sizes
            found += [group] * bool(fits or {"train", "test"} & group.members.keys())
        called_part = [g for g in selection.others if g.stem.rpartition("/")[2].lower() == "part"]
        found = found or [g for g in called_part if g.main.size in sizes and names_parts(g.main)]
    if len(found) > 1:
        advice = f"Name one, as in split={found[0].stem or found[0].main.name!r}."
        raise ValueError(f"The split could be any of {listing(found)}. {advice}")
    return found[0] if found else None
