"""Which parts there are, and which axis of each matrix runs over the items."""

from collections import Counter
from math import prod

from xmodal.datasets._formats.variables import listing
from xmodal.datasets._guess.groups import HOW_TO_NAME, Group
from xmodal.datasets._guess.names import PARTS

Counts = tuple[int, ...]


def choose_parts(views: list[Group], keeps_split: bool) -> tuple[str, ...]:
    """The parts that the views have in common: a split if two views have it."""
    if not keeps_split and all("all" in view.members for view in views if view.firm):
        whole = [view for view in views if "all" in view.members]
        if len(whole) >= min(2, len(views)):
            return ("all",)
    votes: Counter[tuple[str, ...]] = Counter()
    for view in views:
        split = tuple(part for part in PARTS if part in view.members)
        for parts in (split, ("all",) if "all" in view.members else ()):
            votes[parts] += 2 if view.firm else 1
    del votes[()]
    if not votes:
        return ("validation",)
    return max(votes, key=lambda parts: (min(votes[parts], 2), len(parts), votes[parts]))


def orient(views: list[Group], labels: Group | None, parts: tuple[str, ...]) -> dict[Group, bool]:
    """The groups that fit together, and for each whether it must be transposed."""
    groups = views + ([labels] if labels else [])
    options = {group: _options(group, parts, group is labels) for group in groups}
    fitting = _fitting(options)
    n_views = sum(view in fitting for view in views)
    if any(group.firm and group not in fitting for group in groups) or n_views < min(2, len(views)):
        raise ValueError(_mismatch(groups, parts))
    decided = {ways[0] for group, ways in fitting.items() if len(ways) == 1 and group is not labels}
    # Equal widths are no proof that the columns are the items: the rows may simply differ.
    if decided == {True} and not labels and all(False in options[group] for group in fitting):
        raise ValueError(
            f"{listing(groups)} have different numbers of rows. If their columns are the items, "
            "add .T to each name, as in views=['A.T', 'B.T']."
        )
    return {g: ways[0] if len(ways) == 1 else decided == {True} for g, ways in fitting.items()}


def _fitting(options: dict[Group, dict[bool, Counts]]) -> dict[Group, list[bool]]:
    """The ways in which each group can have the numbers of items that most agree on."""
    votes: Counter[Counts] = Counter()
    for group, choices in options.items():
        votes.update(dict.fromkeys(choices.values(), 100 if group.firm else 1))
    upright = Counter(choices.get(False) for choices in options.values())
    best = max(votes, key=lambda counts: (votes[counts], upright[counts], counts), default=())
    ways = {g: [way for way in found if found[way] == best] for g, found in options.items()}
    return {group: found for group, found in ways.items() if found}


def _options(group: Group, parts: tuple[str, ...], is_labels: bool) -> dict[bool, Counts]:
    """The numbers of items in the parts, as stored and transposed, where the widths then agree."""
    if len(members := group.at(parts)) < len(parts):
        return {}
    if is_labels and group.main.is_vector:
        return {False: tuple(member.size for member in members)}
    options = {}
    is_table = any(member.columns or member.ids is not None or member.sources for member in members)
    for turned in (False,) if is_table else (False, True):
        shapes = [member.shape[:: -1 if turned else 1] or (0,) for member in members]
        counts, widths = tuple(s[0] for s in shapes), {prod(s[1:]) for s in shapes}
        if len(widths) == 1 and not (turned and is_labels and sum(counts) <= max(widths)):
            options[turned] = counts
    return options


def _mismatch(groups: list[Group], parts: tuple[str, ...]) -> str:
    for group in groups:
        if missing := [part for part in parts if part not in group.members]:
            lack = "is split, unlike" if missing == ["all"] else f"has no {missing[0]} part, unlike"
            others = listing(other for other in groups if missing[0] in other.members)
            return f"{group} {lack} {others}. {HOW_TO_NAME}"
    for part in parts:
        *views, last = (group.members[part] for group in groups)
        lengths = {length for view in views for length in view.shape[:1]}
        if not last.line_by_line or len(lengths) != 1:
            continue
        counts = f"{last.origin} has {last.size:,} values, which does not fit {listing(views)}."
        if (surplus := last.size - lengths.pop()) == 1:
            return f"{counts} If its first line is a heading, make that 'label'."
        if surplus < 0:
            return (
                f"{counts} Empty lines are skipped: to leave an item without a label, "
                "give the file a column of ids too."
            )
    return (
        f"The shapes of {listing(groups)} do not fit together: each needs one row an item, and "
        f"the same columns in every part. {HOW_TO_NAME}"
    )
