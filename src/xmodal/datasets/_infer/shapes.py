"""Which parts there are, and which axis of each matrix runs over the items."""

from collections import Counter
from dataclasses import replace
from math import prod

import numpy as np

from xmodal.datasets._formats.arrays import listing
from xmodal.datasets._infer.families import HOW_TO_NAME, Family
from xmodal.datasets._infer.variables import Variable
from xmodal.datasets._layout import PARTS

Counts = tuple[int, ...]


def choose_parts(views: list[Family], keeps_split: bool) -> tuple[str, ...]:
    """The parts that the views have in common: a split if two views have it."""
    whole = [view for view in views if "all" in view.members]
    if (
        not keeps_split
        and len(whole) >= min(2, len(views))
        and all(v in whole for v in views if v.firm)
    ):
        return ("all",)
    votes: Counter[tuple[str, ...]] = Counter()
    for view in views:
        split = tuple(part for part in PARTS if part in view.members)
        votes.update(dict.fromkeys([split, ("all",) * (view in whole)], 2 if view.firm else 1))
    del votes[()]
    return max(votes, key=lambda p: (min(votes[p], 2), len(p), votes[p]), default=("validation",))


def orient(views: list[Family], labels: Family | None, parts: tuple) -> dict[Family, bool] | None:
    """The families that have equally many items, and for each whether it must be transposed."""
    families = views + ([labels] if labels else [])
    options = {family: _options(family, parts, family is labels) for family in families}
    fitting = _fitting(options)
    n_views = sum(view in fitting for view in views)
    if any(f.firm and f not in fitting for f in families) or n_views < min(2, len(views)):
        return None
    decided = {ways[0] for f, ways in fitting.items() if len(ways) == 1 and f is not labels}
    # Equal widths are no proof that the columns are the items: the rows may simply differ.
    if decided == {True} and not labels and all(False in options[f] for f in fitting):
        return None
    return {f: ways[0] if len(ways) == 1 else decided == {True} for f, ways in fitting.items()}


def _fitting(options: dict[Family, dict[bool, Counts]]) -> dict[Family, list[bool]]:
    """For each family, the orientations that give the most common number of items."""
    votes: Counter[Counts] = Counter()
    for family, choices in options.items():
        votes.update(dict.fromkeys(choices.values(), 100 if family.firm else 1))
    upright = Counter(choices.get(False) for choices in options.values())
    best = max(votes, key=lambda counts: (votes[counts], upright[counts], counts), default=())
    ways = {f: [way for way in found if found[way] == best] for f, found in options.items()}
    return {family: found for family, found in ways.items() if found}


def as_stored(
    views: list[Family], labels: Family | None, parts: tuple
) -> dict[Family, bool] | None:
    """What `orient` would give for views of different lengths, such as photos and captions."""
    counts = {view: _options(view, parts, False).get(False) for view in views}
    firm = {found for view, found in counts.items() if view.firm}
    lengths = firm if len(firm) > 1 else firm | set(counts.values()) - {None}
    if None in lengths or (views and not lengths):
        return None
    turned = {view: False for view in views if counts[view] in lengths}
    if labels is None:
        return turned
    options = _options(labels, parts, True)
    ways = [way for way, found in options.items() if found in lengths] or list(options)
    return turned | {labels: ways[0]} if ways else None


def _options(family: Family, parts: tuple[str, ...], is_labels: bool) -> dict[bool, Counts]:
    """The numbers of items in the parts, as stored and transposed, where the widths then agree."""
    if len(members := family.at(parts)) < len(parts):
        return {}
    if is_labels and family.main.is_vector:
        return {False: tuple(member.size for member in members)}
    options = {}
    for turned in (False,) if any(map(_is_upright, members)) else (False, True):
        shapes = [member.shape[:: -1 if turned else 1] or (0,) for member in members]
        counts, widths = tuple(s[0] for s in shapes), {prod(s[1:]) for s in shapes}
        if len(widths) == 1 and not (turned and is_labels and sum(counts) <= max(widths)):
            options[turned] = counts
    return options


def _is_upright(variable: Variable) -> bool:
    """Whether its rows are known to be the items, from headings, ids, lists or the user."""
    is_told = variable.joined or variable.source[0].endswith(".T") or variable.runs is not None
    return bool(is_told or variable.columns or variable.key or variable.lists)


def misfit(families: list[Family], parts: tuple[str, ...]) -> str:
    for family in families:
        if missing := [part for part in parts if part not in family.members]:
            lack = "is split, unlike" if missing == ["all"] else f"has no {missing[0]} part, unlike"
            others = listing(other for other in families if missing[0] in other.members)
            return f"{family} {lack} {others}. {HOW_TO_NAME}"
    fault = "do not fit together: each needs the same columns in every part"
    return f"The shapes of {listing(families)} {fault}. {HOW_TO_NAME}"


def has_bare_training(views: list[Family], keeps_split: bool) -> bool:
    """Beside image_test, and with no image_train, image is the training part."""
    split = [view for view in views if {"all", "test"} <= view.members.keys()]
    if not split or any({"train", "gallery"} & view.members.keys() for view in split):
        return False
    whole, test = split[0].at(("all", "test"))
    is_whole = whole.stem != whole.name  # as in image_all
    if not (is_whole or all(_holds_rows(*view.at(("all", "test"))) for view in split)):
        return True
    if keeps_split:
        raise ValueError(
            f"{whole} seems to hold the rows of {test} too. Pass split=False or a share of test "
            f"rows to read it alone, or name the parts of each view: '{whole.name},{test.name}'."
        )
    return False


def bare_as_training(family: Family) -> Family:
    bare = "all" if "train" in family.members else "train"
    return replace(
        family, members={bare if k == "all" else k: v for k, v in family.members.items()}
    )


def _holds_rows(whole: Variable, some: Variable) -> bool:
    """Whether the first few rows of `some` are in `whole`, where both are plain arrays."""
    if not all(isinstance(v.value, np.ndarray) and len(v.shape) == 2 for v in (whole, some)):
        return False
    if whole.shape[1] != some.shape[1] or not 0 < some.shape[0] < whole.shape[0] or not some.size:
        return False
    first = whole.value[:, 0]
    return all((whole.value[first == row[0]] == row).all(axis=1).any() for row in some.value[:8])
