"""Several captions a photo: what tells each one's photo. Either view may play either part."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xmodal._core.on_disk import OnDisk, as_matrix
from xmodal._core.rows import block_rows, dense
from xmodal.datasets._formats.arrays import listing
from xmodal.datasets._infer.names import USUAL_CAPTIONS, role_of, side_of
from xmodal.datasets._infer.variables import Variable
from xmodal.datasets._keys import first_rows, look_up
from xmodal.datasets._request import Request

#: Of a larger view on disk, only so many values at each end are compared with their copies.
_MOST_COMPARED = 1 << 25
Variables = list[Variable]


class Link(NamedTuple):
    """The views with a row a caption; what tells their photos, with its fields in a layout."""

    captions: Variables
    vector: Variable | None = None
    fields: Any = None
    rows: Any = None


def _names_items(vector: Variable) -> bool:
    """Whether a vector is named as something that may say which item each row shows."""
    roles, side = (role_of(vector.heading), vector.role), side_of(vector.heading)
    if "owner" in roles or vector.naming == "index" or side == "text":
        return "owner" in roles
    return "ids" in roles or (side == "image" and ("rows" in roles or not vector.numeric))


def infer_link(
    views: Variables, sources: Variables, vectors: Variables, asked: Any, request: Request
) -> Link | None:
    """`vectors` are all that have no other use, or hold ids. `asked` is what owner= names."""
    counts = {view.shape[0] for view in views}
    if request.owner is False or len(views) < 2:
        return None
    if stack := next((view for view in views if view.runs is not None), None):
        return Link(
            [v for v in views if v == stack or stack.shape[0] == v.shape[0] != stack.n_named]
        )
    if asked and asked.size not in counts:
        raise ValueError(f"owner names {asked}, which is not one value a row of {listing(views)}.")
    named = [asked] if asked else [v for v in vectors if v.size in counts and _names_items(v)]
    # Failing those, text under any name may hold the photos' ids.
    others = [v for v in vectors if v.size == max(counts) > min(counts) and v not in named]
    for told in (named, others):
        found = (_link(v, views, sources, request, told is named) for v in told)
        links = list(filter(None, found))
        if not all(np.array_equal(link.rows, links[0].rows) for link in links[1:]):
            both = listing(link.vector for link in links)
            raise ValueError(f"Any of {both} could link the views. Name one with owner=.")
        if links:
            return links[0]
    return _in_order(views, vectors, request) if len(counts) == 2 else None


def _link(
    vector: Variable, views: Variables, sources: Variables, request: Request, is_named: bool
) -> Link | None:
    """The link that a vector tells. It is an error if one that must tell it cannot."""
    is_firm = isinstance(request.owner, str) or role_of(vector.name) == "owner"
    if vector.is_distinct and is_named and not is_firm:
        return None
    captions = _captions(vector, views)
    photos = next(view for view in views if view not in captions)
    lead = next(
        (s for s in sources if s not in captions and s.n_named == photos.n_named and s.key), photos
    )
    keys = [key for key in lead.keys if key.naming != "implied" and vector not in lead.keys]
    # A caption_id of 0 to 4 names no photos, though each may be some photo's id.
    n_values, n_photos = len(pd.unique(vector.names)), photos.shape[0]
    if (
        not is_named
        and vector.numeric
        and (role_of(vector.name) != "ids" or 2 * n_values <= n_photos)
    ):
        return None
    places = {key: look_up(key.names, vector.names) for key in keys}
    whole = [
        key
        for key in keys
        if places[key].min() >= 0 and (key.is_distinct or key.size < vector.size)
    ]
    whole.sort(key=lambda key: not key.is_distinct)
    starts = possible_starts(vector.names, n_photos, request.partial)
    if vector.size == n_photos and _are_pairs(
        vector, views, photos, request.owner or whole or (starts and is_firm)
    ):
        return None
    if start := re.search(r"(?<=@)[01]$", str(request.owner)):
        return Link(captions, vector, {"counts_from": int(start[0])})
    holds_rows = vector.numeric and role_of(vector.name) in ("owner", "rows")
    if holds_rows and starts and not request.ids:
        whole = [key for key in whole if key.numeric]
        if whole and not any(np.array_equal(places[whole[0]], vector.values - s) for s in starts):
            raise ValueError(
                f"{vector} could hold row numbers, or the ids in {whole[0].origin}. Pass "
                f"owner='{vector.name}@{starts[0]}' or ids={whole[0].name!r}."
            )
    if is_named and not holds_rows:  # numbers that match no name at all may still be row numbers
        named = [key for key in keys if key.naming not in ("index", "text") and key.is_distinct]
        whole += [k for k in named if places[k].max() >= 0 or k.numeric or not vector.numeric]
    if whole:
        return Link(captions, vector, {"ids": whole[0].source}, places[whole[0]])
    if not (is_named and (is_firm or holds_rows or (starts and n_values == n_photos))):
        return None
    first = _first_number(vector, photos, starts)
    return Link(captions, vector, {"counts_from": first}, vector.values - first)


def _captions(vector: Variable, views: Variables) -> Variables:
    """The views with a row for each of the vector's values, which are never all the views."""
    choices = (
        [view for view in views if view.shape[0] == vector.size],
        [view for view in views if view.file == vector.file],
        [view for view in views if side_of(view.name) == "text"],
    )
    return next((found for found in choices if 0 < len(found) < len(views)), views[-1:])


def _are_pairs(vector: Variable, views: Variables, photos: Variable, links: Any) -> bool:
    """With as many captions as photos, the rows may be pairs already. In one table they are."""
    if not links or vector in photos.keys or (vector.table and vector.table is photos.table):
        return True
    return not vector.is_distinct and any(_same_within(view, vector) for view in views)


def possible_starts(values: np.ndarray, n_rows: int, partial: bool = False) -> list[int]:
    """From what the values may count, if they are row numbers."""
    values = values[values >= 0] if partial and values.dtype.kind in "if" else values
    if values.dtype.kind not in "iuf" or not len(values) or (values != np.round(values)).any():
        return []
    return [start for start in (0, 1) if start <= values.min() and values.max() < n_rows + start]


def _first_number(vector: Variable, photos: Variable, starts: list[int]) -> int:
    if not vector.numeric:
        raise ValueError(f"{vector} names items, but {photos} has no ids to match: give it some.")
    longest = max((n_rows for _, n_rows in photos.pieces), default=0)
    if len(vector.pieces) > 1 and vector.values.max() < longest < photos.shape[0]:
        raise ValueError(f"{vector} counts the rows within each piece. Give ids as owner=.")
    if len(starts) == 2:
        raise ValueError(
            f"{vector} holds neither 0 nor {photos.shape[0]:,}, so it may count from 0 or from 1. "
            f"Pass owner='{vector.name}@0' or owner='{vector.name}@1'."
        )
    return starts[0] if starts else 0


def _in_order(views: Variables, vectors: Variables, request: Request) -> Link | None:
    """Equally many rows an item, one after another: if they are text, or five, or so declared."""
    photos, longest = (pick(views, key=lambda view: view.shape[0]) for pick in (min, max))
    each, rest = divmod(longest.shape[0], n_photos := photos.shape[0])
    side = side_of(longest.title) or side_of(longest.name)
    have_ids = all(view.key and view.key.naming != "index" for view in (photos, longest))
    is_usual = not have_ids and (side == "text" or (each == USUAL_CAPTIONS and not side))
    if rest or not (is_usual or request.owner == "order"):
        return None
    if request.owner != "order":
        index = np.arange(longest.shape[0]) // each
        odd = [
            v.name for v in vectors if v.size == len(index) and _groups_otherwise(v.names, index)
        ]
        if odd or _goes_round(as_matrix(longest.value), n_photos, each):
            sign = (
                f"{odd[0]} groups them otherwise"
                if odd
                else f"rows {n_photos:,} apart are more alike"
            )
            raise ValueError(
                f"{longest} has {each} rows for each of {photos}, but {sign}. Give each row's "
                f"item, as in owner={[*odd, 'image_id'][0]!r}, or pass owner='order' if they do "
                "follow in turn."
            )
    return Link([view for view in views if view.shape[0] == longest.shape[0]])


def _groups_otherwise(values: np.ndarray, index: np.ndarray) -> bool:
    """Whether values name about as many items as there are, but not in the order of `index`."""
    n_photos = index[-1] + 1
    if values.dtype.kind == "f" or not n_photos / 2 < len(pd.unique(values)) <= n_photos:
        return False
    if starts := possible_starts(values, n_photos):
        return not any(np.array_equal(values - start, index) for start in starts)
    return not np.array_equal(first_rows(values), first_rows(index))


def _goes_round(matrix: Any, n_photos: int, each: int) -> bool:
    """Whether all the first captions come before all the second ones, by the look of them."""
    first = np.linspace(0, n_photos - 1, min(n_photos, 500)).astype(int)
    with np.errstate(all="ignore"):
        gain = _distances(matrix, first * each, first * each + 1) - _distances(
            matrix, first, first + n_photos
        )
        return len(first) >= 6 and gain.mean() > 4 * gain.std() / len(first) ** 0.5


def _distances(matrix: Any, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.abs(dense(matrix[rows]).astype(float) - dense(matrix[others])).sum(axis=1)


def infer_repeats(views: Variables, vectors: Variables, asked: Any, request: Request) -> dict:
    """Where rows share an id, a view that is the same in all of them holds each item once."""
    found: dict[str, Variable] = {}
    for vector in (
        ([asked] if asked else filter(_names_items, vectors)) if request.owner is not False else ()
    ):
        single = [view for view in views if view.title not in found]
        fitting = [
            view for view in single if view.n_named == vector.size and not vector.is_distinct
        ]
        same = [view.title for view in fitting if _same_within(view, vector)]
        found |= dict.fromkeys(same if asked or len(same) < len(single) else (), vector)
    if asked and not found:
        raise ValueError(f"No view is the same in all the rows that share {asked.origin}.")
    return found


def _same_within(view: Variable, ids: Variable) -> bool:
    """Whether rows with one id are copies. In float16, batches on a GPU round differently."""
    matrix, first = as_matrix(view.value), first_rows(ids.names)
    copies, most = np.flatnonzero(first != np.arange(len(first))), _MOST_COMPARED // matrix.shape[1]
    if isinstance(matrix, OnDisk | np.memmap) and len(copies) > 2 * most:
        copies = np.r_[copies[:most], copies[-most:]]
    for rows in np.split(copies, range(16, len(copies), block_rows(matrix.shape[1]))):
        allowed = (
            np.abs(matrix[rows], dtype=float).sum(axis=1) / 100 if matrix.dtype == np.float16 else 0
        )
        if not (_distances(matrix, rows, first[rows]) <= allowed).all():
            return False
    return len(copies) > 0 and first.any()
