"""Which variables are the views, the labels, the ids and the split."""

from collections import Counter
from dataclasses import dataclass

from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Variable, listing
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
    refuse_unsettled,
    settle_labels,
    with_role,
)
from xmodal.datasets._guess.shapes import choose_parts, orient


@dataclass
class Selection:
    """The meaning given to each variable.

    Attributes
    ----------
    parts : tuple of str
        The members of the groups that are used.
    turned : dict
        For each view, and the labels, whether the items are its columns.
    spare : list of Variable
        Those that have no other use.
    """

    parts: tuple[str, ...]
    views: list[Group]
    labels: Group | None
    ids: Group | None
    label_names: Group | None
    split: Group | None
    turned: dict[Group, bool]
    spare: list[Variable]

    def account(self) -> list[str]:
        """A line for each thing that was found, and one for what was ignored."""
        titled = [(f"view {view.name}", view) for view in self.views]
        others = {"labels": self.labels, "ids": self.ids}
        others |= {"label names": self.label_names, "split": self.split}
        titled += [(title, group) for title, group in others.items() if group]
        lines, used = [], set()
        for title, group in titled:
            members = list(group.members.values())
            members = members if group is self.split else group.at(self.parts) or members
            used |= _lineage(members)
            lines.append(f"{title}: {listing(members)}{', transposed' * self.turned.get(group, 0)}")
        # Columns that were picked by a pattern are also a variable under their common prefix.
        shown = {str(variable) for variable in used}
        ignored = [variable for variable in self.spare if str(variable) not in shown]
        return lines + [f"ignored: {listing(ignored, 20)}"] * bool(ignored)


def select(variables: list[Variable], request: Request) -> Selection:
    suppliers = give_titles(gather(variables))
    asked = _asked(variables, request)
    taken = _lineage([v for groups in asked.values() for g in groups for v in g.members.values()])
    groups = gather([variable for variable in variables if variable not in taken])
    views, labels = _views_and_labels(groups, asked, request, variables)
    if not (first := views[0] if views else labels):
        raise ValueError(f"No features were found among {listing(variables)}. {HOW_TO_NAME}")
    parts = choose_parts(views or [first], request.keeps_split)
    turned = _oriented(views, labels, parts)
    views = _named([view for view in views if view in turned])
    first = views[0] if views else first
    counts = _counts(first, parts, turned, first is labels)
    ids = None if request.ids is False else _ids(groups, asked.get("ids"), first, counts)
    split = _split(groups, asked.get("split", []), counts, request.keeps_split)
    spare = [v for v in variables if v not in suppliers and not (v.role == "ids" and ids)]
    return Selection(parts, views, labels, ids, labels and _names(groups), split, turned, spare)


def _oriented(views: list[Group], labels: Group | None, parts: tuple[str, ...]) -> dict:
    """What `orient` finds, unless a fault within a file says more than the shapes would."""
    require_numbers(*(member for view in views if view.firm for member in view.at(parts)))
    if labels and (labels.main.problem or labels.main.value is None):
        labels.main.array()
    test_is_unlabelled = labels is not None and [*labels.members] == ["train"] != [*parts]
    turned = orient(views, None if test_is_unlabelled and "train" in parts else labels, parts)
    require_numbers(*(member for view in views if view in turned for member in view.at(parts)))
    return turned


def _counts(group: Group, parts: tuple[str, ...], turned: dict, is_labels: bool) -> dict[str, int]:
    axis, is_vector = -1 if turned[group] else 0, is_labels and group.main.is_vector
    return {p: group.members[p].size if is_vector else group.members[p].shape[axis] for p in parts}


def _names(groups: list[Group]) -> Group | None:
    named = with_role(groups, "label names")
    return next((g for g in named if g.main.is_vector and not g.main.numeric), None)


def _asked(variables: list[Variable], request: Request) -> dict[str, list[Group]]:
    """The groups that each argument names."""
    asked = {}
    for argument in ("labels", "ids", "split"):
        source = getattr(request, argument)
        is_own_split = argument == "split" and request.keeps_split
        if isinstance(source, str) and (not is_own_split or source in (v.name for v in variables)):
            asked[argument] = find(source, variables, argument)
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
    if request.labels is False:
        return views, None
    candidates = asked.get("labels") or with_role(groups, "labels")
    if not candidates:
        refuse_unsettled(groups, variables)
    labels = choose_labels(candidates)
    follows = views and "labels" not in asked
    return views, _following(labels, views[0]) if labels and follows else labels


def _following(group: Group, view: Group) -> Group:
    """The group's members under the parts that the user gave to the view's."""
    own = {key: part_of(member) or "all" for key, member in view.members.items()}
    if len(set(own.values())) < len(own):
        return group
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


def _ids(
    groups: list[Group], asked: list[Group] | None, first: Group, counts: dict[str, int]
) -> Group | None:
    found = asked or [_following(group, first) for group in with_role(groups, "ids")]
    # The ids in the first view's own table come before any others.
    found.sort(key=lambda g: g.main.ids is None or g.main.ids is not first.main.ids)
    for group in found:
        if counts.items() <= {(part, v.size) for part, v in group.members.items() if v.is_vector}:
            return group
    if asked:
        raise ValueError(f"ids names {asked[0]}, which is not one id for each row of {first}.")
    return None


def _split(groups: list[Group], found: list[Group], counts: dict, wanted: bool) -> Group | None:
    """The masks, row numbers or words that split data which is in one piece."""
    if not found and wanted and len(counts) == 1:
        for group in with_role(groups, "split", "rows"):
            fits = group.role == "split" and group.main.size in counts.values()
            found += [group] * bool(fits or {"train", "test"} & group.members.keys())
    if len(found) > 1:
        raise ValueError(f"The split could be any of {listing(found)}. Name it with split=.")
    return found[0] if found else None


def _lineage(variables: list[Variable]) -> set[Variable]:
    """The variables and all that they were made from."""
    return set(variables).union(*(_lineage(variable.sources) for variable in variables))
