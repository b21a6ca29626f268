"""Several captions a photo: which photo each belongs to. Either view may play either part."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from xmodal._core.rows import block_rows, dense
from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Variable, listing, warn
from xmodal.datasets._guess.names import role_of, side_of
from xmodal.datasets._guess.owners import by_name, by_number, possible_starts, row_numbers
from xmodal.datasets._guess.pairing import look_up, values_of
from xmodal.datasets._guess.stacks import USUAL_CAPTIONS

HOW_TO_LINK = (
    "If an item of one view has several rows of another, name the variable or column that gives "
    "each row's item, as in owner='image_id', or pass owner='order' if each has equally many, "
    "one after another."
)


@dataclass
class Link:
    """The photo of each caption, the views that have a row a caption, and what told so."""

    index: np.ndarray
    captions: list[Variable]
    told_by: list[Variable]


def names_items(vector: Variable) -> bool:
    """Whether a vector is named as something that may say which item each row shows."""
    name = vector.name.rpartition("/")[2]
    role, side = role_of(name) or vector.role, side_of(name)
    if "owner" in (role, vector.role):
        return True
    if vector.naming in ("index", "implied") or side == "text":
        return False
    return "ids" in (role, vector.role) or (
        side == "image" and (role == "rows" or not vector.numeric)
    )


def find_link(
    views: list[Variable],
    beside: list[Variable],
    vectors: list[Variable],
    asked: Variable | None,
    request: Request,
) -> Link | None:
    """The link between the views of one part, if there is one.

    `beside` are the labels and ids, and `vectors` all that have no other use, or hold ids.
    """
    counts = [view.shape[0] for view in views]
    if request.owner is False or len(views) < 2:
        return None
    if stack := next((view for view in views if view.runs is not None), None):
        return _stacked_link(stack, views)
    told = [asked] if asked else [v for v in vectors if v.size in counts and names_items(v)]
    if asked and asked.size not in counts:
        raise ValueError(f"owner names {asked}, which is not one value a row of {listing(views)}.")
    links = [_told_link(vector, views, beside, request) for vector in told]
    if len(set(counts)) > 1 and not any(links):
        links = [_link_by_names(vector, views, beside) for vector in vectors]
    if not (found := list(filter(None, links))):
        return _in_order(views, vectors, request) if len(set(counts)) > 1 else None
    return _agreed(found)


def _agreed(found: list[Link]) -> Link:
    told = [vector for link in found for vector in link.told_by[:1]]
    if not all(np.array_equal(link.index, found[0].index) for link in found):
        raise ValueError(f"Any of {listing(told)} could link the views. Name one with owner=.")
    return replace(found[0], told_by=found[0].told_by + told[1:])


def _stacked_link(stack: Variable, views: list[Variable]) -> Link | None:
    runs: Any = stack.runs
    captions = [v for v in views if v is stack or v.shape[0] == stack.shape[0] != len(runs)]
    if {view.shape[0] for view in views if view not in captions} != {len(runs)}:
        return None
    return Link(np.repeat(np.arange(len(runs)), runs), captions, [])


def _sides(vector: Variable, views: list[Variable]) -> tuple[list[Variable], list[Variable]]:
    """The views that have a row for each of the vector's values, and the others."""
    captions = [view for view in views if view.shape[0] == vector.size]
    for narrower in (
        [view for view in views if view.file == vector.file],
        [view for view in views if side_of(view.name) == "text"],
        views[-1:],
    ):
        captions = narrower if len(captions) == len(views) and narrower else captions
    return captions, [view for view in views if view not in captions]


def _photo_keys(photos: list[Variable], beside: list[Variable], vector: Variable) -> list[Variable]:
    n_photos = photos[0].shape[0]
    sources = [
        s for s in photos + beside if n_photos in (*s.shape[:1], s.size) and s.ids is not None
    ]
    keys = sources[0].keys if sources and vector not in sources[0].keys else []
    return [key for key in keys if key.naming != "implied"]


def _told_link(
    vector: Variable, views: list[Variable], beside: list[Variable], request: Request
) -> Link | None:
    """The link that a vector tells. It is an error if one that must tell it cannot."""
    values, (captions, photos) = values_of(vector), _sides(vector, views)
    is_firm = isinstance(request.owner, str) or role_of(vector.name) == "owner"
    repeats = not (_surely_distinct(values) or pd.Index(values).is_unique)
    if not (is_firm or repeats):
        return None
    keys = _photo_keys(photos, beside, vector)
    if vector.size == photos[0].shape[0]:
        # With as many captions as photos, the rows may be pairs already. In one table they are.
        if vector.keys is photos[0].keys:
            return None
        if repeats and any(same_within(view.value, first_rows(values)) for view in views):
            return None
        if not isinstance(request.owner, str) and not _links_equals(vector, keys, repeats):
            return None
    start = re.search(r"(?<=@)[01]$", str(request.owner))
    if start:
        return Link(row_numbers(vector, photos[0], int(start[0])), captions, [vector])
    found = by_name(vector, keys, photos[0], request) or by_number(vector, photos[0], is_firm)
    return found and Link(found[0], captions, [vector, *found[1]])


def _links_equals(vector: Variable, keys: list[Variable], repeats: bool) -> bool:
    values = values_of(vector)
    for places in (look_up(values_of(key), values) for key in keys if key.naming != "index"):
        if places is not None and (places >= 0).all():
            return True
    return (
        not repeats
        and values.dtype.kind in "iu"
        and values.min() in (0, 1)
        and np.ptp(values) < len(values)
    )


def _link_by_names(vector: Variable, views: list[Variable], beside: list[Variable]) -> Link | None:
    """Text under any name, or numbers named as ids, if all are among the photos' ids."""
    if vector.size != max(view.shape[0] for view in views):
        return None
    captions, photos = _sides(vector, views)
    # A caption_id of 0 to 4 names no photos, though each may be some photo's id.
    if vector.numeric and not (
        role_of(vector.name) == "ids" and 2 * len(pd.unique(values_of(vector))) > photos[0].shape[0]
    ):
        return None
    for key in _photo_keys(photos, beside, vector):
        for n_rows in (1, vector.size):
            places = look_up(values_of(key), values_of(vector)[:n_rows])
            if places is None or (places < 0).any():
                break
        else:
            return Link(np.asarray(places), captions, [vector, key])
    return None


def _in_order(views: list[Variable], vectors: list[Variable], request: Request) -> Link | None:
    """Equally many rows an item, one after another: if they are text, or five, or so declared."""
    photos, longest = (pick(views, key=lambda view: view.shape[0]) for pick in (min, max))
    n_photos = photos.shape[0]
    each, rest = divmod(longest.shape[0], n_photos)
    side = side_of(longest.title or longest.name)
    if rest or not (
        request.owner == "order" or side == "text" or (each == USUAL_CAPTIONS and not side)
    ):
        return None
    index = np.repeat(np.arange(n_photos), each)
    if request.owner != "order":
        for vector in vectors:
            if vector.size == len(index) and _groups_otherwise(values_of(vector), index):
                raise ValueError(
                    f"{vector} may say which row of {photos.origin} each row of {longest.origin} "
                    f"belongs to. If so, pass owner={vector.name!r}; if not, owner='order'."
                )
        _doubt_order(longest, photos, each)
    return Link(index, [view for view in views if view.shape[0] == len(index)], [])


def _groups_otherwise(values: np.ndarray, index: np.ndarray) -> bool:
    """Whether values name about as many items as there are, but not in the order of `index`."""
    n_photos = index[-1] + 1
    if values.dtype.kind in "fb" or not n_photos / 2 < len(pd.unique(values)) <= n_photos:
        return False
    if starts := possible_starts(values, n_photos):
        return not any(np.array_equal(values - start, index) for start in starts)
    is_prose = any(" " in str(value) for value in values[:20])
    return not is_prose and not np.array_equal(first_rows(values), first_rows(index))


def _doubt_order(captions: Variable, photos: Variable, each: int) -> None:
    """Warn if the rows have ids, or are clearly more alike n rows apart than side by side."""
    taken = f"{captions} is taken to hold {each} rows for each of {photos}, one after another"
    advice = "Give each row's item with owner=, or pass owner='order' if this is right."
    n_photos = photos.shape[0]
    first = np.arange(min(n_photos, 200) // 2 * 2)
    near, far = (
        _distances(captions.value, rows, rows + step)
        for rows, step in ((first * each, 1), (first, n_photos))
    )
    if len(first) >= 6 and (near - far).mean() > 6 * (near - far).std() / len(first) ** 0.5:
        warn(f"{taken}, but rows {n_photos:,} apart are more alike. {advice}")
    elif all(
        view.ids is not None and view.keys[0].naming != "index" for view in (captions, photos)
    ):
        warn(f"{taken}, since their ids do not match. {advice}")


def _distances(matrix: Any, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.abs(dense(matrix[rows]).astype(float) - dense(matrix[others])).sum(axis=1)


def first_rows(values: np.ndarray) -> np.ndarray:
    """For each row, the first that has its value. A missing value equals no other."""
    if _surely_distinct(values):
        return np.arange(len(values))
    codes, names = pd.factorize(values)
    first = np.empty(len(names) + 1, np.intp)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return np.where(codes < 0, np.arange(len(codes)), first[codes])


def _surely_distinct(values: np.ndarray) -> bool:
    """Whether strings all hash apart, which is quicker to see than making objects of them."""
    if values.dtype.kind != "U" or not values.size:
        return False
    letters = np.ascontiguousarray(values).view(np.uint32).reshape(len(values), -1)
    weights = np.random.PCG64(0).random_raw(letters.shape[1])
    return len(pd.unique(np.einsum("ij,j->i", letters, weights))) == len(values)


def same_within(matrix: Any, first: np.ndarray) -> bool:
    """Whether each row is a copy of its first row."""
    copies, start, step = np.flatnonzero(first != np.arange(len(first))), 0, 16
    while start < len(copies):
        rows = copies[start : start + step]
        ours, theirs = dense(matrix[rows]), dense(matrix[first[rows]])
        if not np.array_equal(ours, theirs):
            return False
        start, step = start + step, block_rows(matrix.shape[1])
    return len(copies) > 0
