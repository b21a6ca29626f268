"""Inferring each caption's photo when photos have several. Either view may be the photos."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xmodal._core.on_disk import OnDisk, as_matrix
from xmodal._core.rows import block_rows, dense
from xmodal._tables.matching import first_rows, look_up
from xmodal.datasets._formats.arrays import listing
from xmodal.datasets._infer.variables import Variable
from xmodal.datasets._names import USUAL_CAPTIONS, role_of, side_of
from xmodal.datasets._request import ReadRequest

#: Of a larger view on disk, only so many values at each end are compared with their copies.
_MOST_COMPARED = 1 << 25
Variables = list[Variable]


class Link(NamedTuple):
    """The views with a row a caption, and the vector that gives the `rows` of their photos.

    It holds the ids in `key`, or else row numbers that count from `start`.
    """

    captions: Variables
    vector: Any = None
    rows: Any = None
    key: Any = None
    start: int = 0


def _names_items(vector: Variable) -> bool:
    """Whether a vector is named as something that may say which item each row shows."""
    roles, side = (role_of(vector.heading), vector.role), side_of(vector.heading)
    if "owner" in roles or vector.naming == "index" or side == "text":
        return "owner" in roles
    return "ids" in roles or (side == "image" and ("rows" in roles or not vector.numeric))


def infer_link(
    views: Variables, sources: Variables, vectors: Variables, asked: Any, request: ReadRequest
) -> Link | None:
    """Infer the link. `vectors` are the unused and id vectors, and `asked` is from owner=."""
    counts = {view.shape[0] for view in views}
    if request.owner is False or len(views) < 2:
        return None
    if stacks := [view for view in views if view.runs is not None]:
        return _stacked(stacks[0], views)
    if asked and asked.size not in counts:
        raise ValueError(f"owner names {asked}, which is not one value a row of {listing(views)}.")
    named = (v for v in ([asked] if asked else filter(_names_items, vectors)) if v.size in counts)
    links = [link for vector in named for link in _links(vector, views, sources, request)]
    if not links and len(counts) > 1:
        links = _links_by_names(vectors, views, sources)
    if links:
        return _agreed(links)
    return _in_order(views, vectors, request) if len(counts) == 2 else None


def _stacked(stack: Variable, views: Variables) -> Link:
    beside = [view for view in views if stack.shape[0] == view.shape[0] != stack.n_named]
    return Link(beside or [stack])


def _agreed(links: list[Link]) -> Link:
    if not all(np.array_equal(link.rows, links[0].rows) for link in links[1:]):
        ways = " or ".join(dict.fromkeys(map(_argument, links)))
        raise ValueError(f"The items of {links[0].captions[0]} are in doubt. Pass {ways}.")
    return links[0]


def _argument(link: Link) -> str:
    if link.key is None:
        return f"owner='{link.vector.name}@{link.start}' if it counts rows from {link.start}"
    return f"owner={link.vector.name!r} with ids={link.key.name!r} if it holds those"


def _by_id(vector: Variable, views: Variables, sources: Variables) -> list[Link]:
    """A candidate link for each id vector of the photos, whether or not it fits well."""
    captions = _captions(vector, views)
    n_photos = next(view.n_named for view in views if view not in captions)
    keyed = [s.keys for s in sources if s.key and s not in captions and s.n_named == n_photos]
    keys = (
        [k for k in keyed[0] if k.naming != "implied"] if keyed and vector not in keyed[0] else []
    )
    keys = [key for key in keys if key.is_distinct] or [k for k in keys if k.size < vector.size]
    return [Link(captions, vector, look_up(key.names, vector.names), key) for key in keys]


def _links_by_names(vectors: Variables, views: Variables, sources: Variables) -> list[Link]:
    """Text under any name, or numbers named as ids, if all are among the photos' ids.

    A caption_id of 0 to 4 names no photos, though each may be some photo's id.
    """
    fewest, most = min(view.shape[0] for view in views) / 2, max(view.shape[0] for view in views)
    ids = [v for v in vectors if v.size == most and (not v.numeric or role_of(v.name) == "ids")]
    links = (link for vector in ids for link in _by_id(vector, views, sources))
    return [link for link in links if link.rows.min() >= 0 and len(np.unique(link.rows)) > fewest]


def _links(
    vector: Variable, views: Variables, sources: Variables, request: ReadRequest
) -> list[Link]:
    """The links that a vector could mean. `assemble` reports a named owner that fits none."""
    is_firm = isinstance(request.owner, str) or role_of(vector.name) == "owner"
    if vector.is_distinct and not is_firm:
        return []
    captions, by_id = _captions(vector, views), _by_id(vector, views, sources)
    photos = next(view for view in views if view not in captions)
    starts = possible_starts(vector.names, photos.shape[0], request.partial)
    whole = [link for link in by_id if link.rows.min() >= 0][:1]
    if _are_pairs(vector, views, photos, any([request.owner, whole, starts * is_firm])):
        return []
    if start := re.search(r"(?<=@)[01]$", str(request.owner)):
        return [Link(captions, vector, start=int(start[0]))]
    by_number = [Link(captions, vector, vector.values - start, None, start) for start in starts]
    if vector.numeric and role_of(vector.name) in ("owner", "rows") and not (request.ids and whole):
        return _as_rows(whole, _counted(by_number, photos)) or [Link(captions, vector)]
    return whole or _misses(by_id) or _by_number(vector, photos, by_number, is_firm)


def _as_rows(by_id: list[Link], by_number: list[Link]) -> list[Link]:
    """Numbers that are named as rows may still be the photos' ids, if those are numbers too."""
    return [link for link in by_id if link.key.numeric or not by_number] + by_number


def _misses(by_id: list[Link]) -> list[Link]:
    """Links to ids that miss some values. Numbers that match no id may be row numbers."""
    named = [link for link in by_id if link.key.naming not in ("index", "text")]
    return [k for k in named if k.rows.max() >= 0 or k.key.numeric or not k.vector.numeric][:1]


def _by_number(vector: Variable, photos: Variable, links: list[Link], is_firm: bool) -> list[Link]:
    """Numbers that are named as ids are rows only if every photo is among them."""
    if is_firm and not links:
        raise ValueError(f"{vector} holds no row numbers of {photos}, which has no ids to match.")
    return (
        _counted(links, photos)
        if is_firm or len(pd.unique(vector.names)) == photos.shape[0]
        else []
    )


def _counted(links: list[Link], photos: Variable) -> list[Link]:
    longest = max((n_rows for _, n_rows in photos.pieces), default=0)
    if links and links[0].vector.pieces[1:] and links[0].rows.max() < longest < photos.shape[0]:
        raise ValueError(f"{links[0].vector} counts the rows within each piece. Give ids instead.")
    return links


def _captions(vector: Variable, views: Variables) -> Variables:
    """The views with a row for each of the vector's values, which are never all the views."""
    choices = (
        [view for view in views if view.shape[0] == vector.size],
        [view for view in views if view.file == vector.file],
        [view for view in views if side_of(view.name) == "text"],
    )
    return next((found for found in choices if 0 < len(found) < len(views)), views[-1:])


def _are_pairs(vector: Variable, views: Variables, photos: Variable, fits: bool) -> bool:
    """With as many captions as photos, the rows may be pairs already. In one table they are."""
    if vector.size != photos.shape[0]:
        return False
    if not fits or vector in photos.keys or (vector.table and vector.table is photos.table):
        return True
    return any(_same_within(view, vector) for view in views)


def possible_starts(values: np.ndarray, n_rows: int, partial: bool = False) -> list[int]:
    """The bases, 0 or 1, for which the values are valid row numbers."""
    values = values[values >= 0] if partial and values.dtype.kind in "if" else values
    if values.dtype.kind not in "iuf" or not len(values) or (values != np.round(values)).any():
        return []
    return [start for start in (0, 1) if start <= values.min() and values.max() < n_rows + start]


def _in_order(views: Variables, vectors: Variables, request: ReadRequest) -> Link | None:
    """Link by position, if the longer view is text, has five rows an item, or is so declared."""
    photos, longest = (pick(views, key=lambda view: view.shape[0]) for pick in (min, max))
    each, rest = divmod(longest.shape[0], photos.shape[0])
    side = side_of(longest.title) or side_of(longest.name)
    have_ids = all(view.key and view.key.naming != "index" for view in (photos, longest))
    is_usual = not have_ids and (side == "text" or (each == USUAL_CAPTIONS and not side))
    if rest or not (is_usual or request.owner == "order"):
        return None
    if request.owner != "order" and (sign := _out_of_turn(longest, photos, vectors)):
        raise ValueError(
            f"{longest} has {each} rows for each of {photos}, but {sign}. Give each row's item "
            "with owner=, or pass owner='order' if they do follow in turn."
        )
    return Link([view for view in views if view.shape[0] == longest.shape[0]])


def _out_of_turn(captions: Variable, photos: Variable, vectors: Variables) -> str | None:
    """A sign that captions do not follow their photos in order, if there is one."""
    if photos.pieces and photos.pieces == captions.pieces[: len(photos.pieces)]:
        return f"{photos.origin} may only lack its last pieces"
    n_photos = photos.shape[0]
    each, matrix = captions.shape[0] // n_photos, as_matrix(captions.value)
    for vector in (vector for vector in vectors if vector.size == captions.shape[0]):
        if _groups_otherwise(vector.names, np.arange(vector.size) // each):
            return f"owner={vector.name!r} would group them otherwise"
    if n_photos >= max(6, each) and _are_rounds(matrix, n_photos, each):
        return f"rows {n_photos:,} apart are alike"
    return None


def _are_rounds(matrix: Any, n_photos: int, each: int) -> bool:
    """Whether rows a round apart are alike, and the ends of runs do not stand out nearly as much.

    Neighbours are alike in either order if the photos are sorted by class. So rows a round apart
    need only come clearly more than halfway from strangers to neighbours.
    """

    def distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        steps = _differences(matrix, rows, others)
        # A round may have a style of its own, such as a language, which all its rows share.
        return np.abs(steps - np.median(steps, axis=0)).sum(axis=1)

    random = np.random.default_rng(0)
    some = 1 + random.permutation(n_photos - 1)[:500]
    # Were the rows in turn, these would be other photos' captions with the same place in their run.
    others = (some + each * random.integers(n_photos, size=len(some))) % (n_photos // each * each)
    with np.errstate(all="ignore"):
        rounds, strangers = (distances(some, rows + n_photos) for rows in (some, others))
        within, across = (distances(some * each, some * each + step) for step in (1, -1))
        gain = (strangers + within) / 2 - rounds
        is_clear = gain.mean() > 4 * gain.std() / len(some) ** 0.5
        return bool(is_clear and (strangers - rounds).mean() > 2 * (across - within).mean())


def _groups_otherwise(values: np.ndarray, index: np.ndarray) -> bool:
    """Whether values name about as many items as there are, but not in the order of `index`."""
    n_photos = index[-1] + 1
    if values.dtype.kind == "f" or not n_photos / 2 < len(pd.unique(values)) <= n_photos:
        return False
    if starts := possible_starts(values, n_photos):
        return not any(np.array_equal(values - start, index) for start in starts)
    return not np.array_equal(first_rows(values), first_rows(index))


def _differences(matrix: Any, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return dense(matrix[rows]).astype(float) - dense(matrix[others])


def infer_repeats(views: Variables, vectors: Variables, asked: Any) -> dict[str, Variable]:
    """Where rows share an id, a view that is the same in all of them holds each item once."""
    found: dict[str, Variable] = {}
    for vector in [asked] if asked else filter(_names_items, vectors):
        single = [view for view in views if view.title not in found]
        same = [v.title for v in single if v.n_named == vector.size and _same_within(v, vector)]
        found |= dict.fromkeys(same if asked or len(same) < len(single) else (), vector)
    if asked and not found:
        raise ValueError(f"No view is the same in all the rows that share {asked.origin}.")
    return found


def _same_within(view: Variable, ids: Variable) -> bool:
    """Whether rows with one id are copies. In float16, batches on a GPU round differently."""
    if ids.is_distinct:
        return False
    matrix, first = as_matrix(view.value), first_rows(ids.names)
    copies, most = np.flatnonzero(first != np.arange(len(first))), _MOST_COMPARED // matrix.shape[1]
    if isinstance(matrix, OnDisk | np.memmap) and len(copies) > 2 * most:
        copies = np.r_[copies[:most], copies[-most:]]
    tolerance = 0.01 if matrix.dtype == np.float16 else 0
    for rows in np.split(copies, range(16, len(copies), block_rows(matrix.shape[1]))):
        allowed = tolerance and tolerance * np.abs(matrix[rows], dtype=float).sum(axis=1)
        if not (np.abs(_differences(matrix, rows, first[rows])).sum(axis=1) <= allowed).all():
            return False
    return bool(len(copies) and first.any())
