"""Which parts there are, and which axis of each matrix runs over the items."""

from collections import Counter
from math import prod

import numpy as np

from xmodal.datasets._formats.on_disk import OnDisk
from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Variable, listing
from xmodal.datasets._guess.groups import HOW_TO_NAME, Group
from xmodal.datasets._guess.names import PARTS, part_of

Counts = tuple[int, ...]
#: For one photo, on average.
_MOST_CAPTIONS = 100_000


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
        raise ValueError(_triplets(views) or _mismatch(groups, parts))
    decided = {ways[0] for group, ways in fitting.items() if len(ways) == 1 and group is not labels}
    # Equal widths are no proof that the columns are the items: the rows may simply differ.
    if decided == {True} and not labels and all(False in options[group] for group in fitting):
        raise ValueError(
            _triplets(views)
            or f"{listing(groups)} have different numbers of rows. If their columns are the items, "
            "add .T to each name, as in views=['A.T', 'B.T']."
        )
    return {g: ways[0] if len(ways) == 1 else decided == {True} for g, ways in fitting.items()}


def two_lengths(
    views: list[Group], labels: Group | None, parts: tuple[str, ...]
) -> dict[Group, bool] | None:
    """What `orient` would give, if the views as stored have two lengths: photos and captions."""
    counts = {view: _options(view, parts, False).get(False) for view in views}
    firm = {found for view, found in counts.items() if view.firm}
    lengths = firm if len(firm) > 1 else firm | set(counts.values()) - {None}
    if len(lengths) != 2 or None in lengths or _triplets(views):
        return None
    totals = sorted(sum(found or ()) for found in lengths)
    if totals[1] > _MOST_CAPTIONS * totals[0]:
        return None
    turned = {view: False for view in views if counts[view] in lengths}
    if labels is None:
        return turned
    ways = [way for way, found in _options(labels, parts, True).items() if found in lengths]
    return turned | {labels: ways[0]} if ways else None


def _triplets(views: list[Group]) -> str:
    """What to say of a sparse matrix that is stored as MATLAB's spconvert takes it."""
    for matrix in (view.main for view in views):
        if (
            isinstance(matrix.value, np.ndarray | OnDisk)
            and matrix.numeric
            and matrix.shape[1:] == (3,)
            and matrix.shape[0] > 3
        ):
            places = matrix.value[:1000][:, :2]
            counted = (places >= 1).all() and (places == np.round(places)).all()
            in_order = (places[1:] >= places[:-1]).all(axis=0).any()
            distinct = len(np.unique(places, axis=0)) >= len(places) - 1
            if counted and distinct and (in_order or len(places) > 20):
                return (
                    f"The shapes of {listing(views)} do not fit together, and {matrix.origin} "
                    "looks like the (row, column, value) triplets of a sparse matrix. Build the "
                    "matrix with spconvert or scipy.sparse.coo_array, and save that."
                )
    return ""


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
    is_table = any(m.columns or m.ids is not None or m.sources for m in members)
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
        if unmatched := _unmatched_ids([group.members[part] for group in groups]):
            return unmatched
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


def _unmatched_ids(sources: list[Variable]) -> str:
    """What to say of tables of different lengths that name some of the same items."""
    first, *others = [s for s in sources if s.ids is not None] or [sources[0]]
    for other in others:
        ours, theirs = (np.asarray(source.ids).astype(str) for source in (first, other))
        if len(ours) == len(theirs) or not len(np.intersect1d(ours, theirs)):
            continue
        odd = np.setxor1d(ours, theirs)
        cause = f"{str(odd[0])!r} is in only one" if len(odd) else "some are repeated"
        return f"{first} and {other} do not fit together, and their ids differ: {cause}."
    return ""


def bare_as_training(views: list[Group], groups: list[Group], request: Request) -> None:
    """Beside image_test, and with no image_train, image is the training part."""
    split = [view for view in views if {"all", "test"} <= view.members.keys()]
    if not split or any({"train", "gallery"} & view.members.keys() for view in split):
        return
    whole, test = split[0].members["all"], split[0].members["test"]
    if part_of(whole) == "all" or all(_holds_rows(*view.at(("all", "test"))) for view in split):
        if not request.keeps_split:
            return
        raise ValueError(
            f"{whole} seems to hold the rows of {test} too. Pass split=False or a share of test "
            f"rows to read it alone, or name the parts of each view: '{whole.name},{test.name}'."
        )
    for group in groups:
        if "all" in group.members and "train" not in group.members:
            group.members = {"train": group.members.pop("all")} | group.members


def _holds_rows(whole: Variable, some: Variable) -> bool:
    """Whether the first few rows of `some` are in `whole`, where both are plain arrays."""
    if not all(isinstance(v.value, np.ndarray) and len(v.shape) == 2 for v in (whole, some)):
        return False
    if whole.shape[1] != some.shape[1] or not 0 < some.shape[0] < whole.shape[0] or not some.size:
        return False
    first = whole.value[:, 0]
    return all((whole.value[first == row[0]] == row).all(axis=1).any() for row in some.value[:8])
