"""Pairing two sources' rows by id, and checking that pairing by position is safe."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from xmodal._tables.matching import best_numbered, n_shared, numbered, places_of, without_folders
from xmodal.datasets._formats.arrays import Array, listing
from xmodal.datasets._infer.variables import NAMINGS, Variable
from xmodal.datasets._keys import matched_rows
from xmodal.datasets._names import role_named, side_of
from xmodal.datasets._request import ReadRequest

_ID_WORDS = re.compile(r"([-_./ ]*(u?ids?|key|(file)?names?|files?|paths?|url|list))+$", re.I)
_IN_STEP = "Give both the same ids, or pass ids=False if their rows are in step."
Match = tuple[Variable, Variable]


def with_ids(
    sources: list[Variable], vectors: list[Variable], request: ReadRequest
) -> list[Variable]:
    """The sources, with the vectors of ids that are stored beside them as their keys.

    image_ids, or ids in the group or file image, are the image's. Others are those of their whole
    file; or, if they have a file to themselves, of every array that has none.
    """
    vectors = [vector for vector in vectors if vector.naming != "index"]
    plain = [member for source in sources for member in source.joined or [source]]
    loose = [key for key in vectors if not any(_is_for(key, source) for source in plain)]
    apart = [key for key in loose if key.file not in {source.file for source in plain}]

    def keyed(source: Variable) -> Variable:
        near = [key for key in vectors if _is_for(key, source)]
        near += [key for key in loose if not key.table and key.file == source.file]
        near, far = ([k for k in keys if k.size == source.n_named] for keys in (near, apart))
        return source if source.key else replace(source, keys=(*(near or far), *source.keys))

    return [_joined(s, map(keyed, s.joined), request) if s.joined else keyed(s) for s in sources]


def _joined(source: Variable, keyed: Iterator[Variable], request: ReadRequest) -> Variable:
    members = list(keyed)
    if any(map(_reorders, infer_matches(members, [], request).values())):
        raise ValueError(f"{listing(members)} cannot be joined: their ids differ in order.")
    return replace(source, keys=next((member.keys for member in members if member.keys), ()))


def _reorders(match: Match) -> bool:
    return not np.array_equal(matched_rows(*match, partial=True), np.arange(match[0].size))


def _is_for(key: Variable, source: Variable) -> bool:
    scope = _ID_WORDS.sub("", key.stem)
    if not scope or len(key.keys) > 1:
        return False
    if side_of(scope) and "/" not in scope and side_of(scope) == side_of(source.stem):
        return key.file == source.file or role_named(source.stem) != "labels"
    return bool(re.match(rf"{re.escape(scope)}($|[-_./ ])", source.stem))


def infer_matches(
    sources: list[Variable], vectors: list[Variable], request: ReadRequest
) -> dict[Variable, Match]:
    """The ids that put each source in the order of the first source that has ids."""
    lead = next((source for source in sources if source.key), sources[0])
    found: dict[Variable, Match | None] = dict.fromkeys(lead.keys[:1])
    for source in (s for s in sources if s.keys and s.keys[0] not in found):
        found[source.keys[0]] = _match(source, lead, request)
    matches = {s: match for s in sources if s.keys and (match := found[s.keys[0]])}
    if request.ids is not False:
        _require_in_step(sources, lead, matches, vectors)
    return matches


def _require_in_step(sources: list[Variable], lead: Variable, matches: dict, vectors: list) -> None:
    """Refuse to pair by position if anything suggests that the orders differ."""
    loose = [s for s in sources if s not in matches and not set(s.keys[:1]) & set(lead.keys)]
    loose = [source for source in loose if source != lead and source.n_named == lead.n_named]
    apart = [source for source in loose if source.file != lead.file]
    if apart and any(map(_reorders, matches.values())):
        raise ValueError(
            f"{apart[0].origin} has no ids, and the other files list the items in different "
            f"orders. Give it ids, or pass ids=False if it follows {lead.origin}."
        )
    beside = [(s, s.keys[0]) for s in sources if s.keys and s.keys[0].file != s.file]
    for ours, theirs in [*product(loose, [lead]), *beside]:
        if doubt := _doubt_position(ours, theirs, vectors):
            both = f"{ours.origin} and {theirs.origin}"
            raise ValueError(f"{both} can only be paired by position, but {doubt}")


def _match(source: Variable, lead: Variable, request: ReadRequest) -> Match | None:
    """Find the ids that pair two sources. A data frame's default index is not used as ids."""
    pairs = sorted(product(source.keys, lead.keys), key=_rank)
    kinds = [{key.naming for key in pair} - {"index"} for pair in pairs]
    pairs = [p for p, k in zip(pairs, kinds, strict=True) if "implied" not in k or len(k) == 1]
    main = next((pair for pair in pairs if all(key.naming != "text" for key in pair)), None)
    for pair in pairs:
        order = _order(*pair)
        if order is None and pair == main and _share_ids(*pair):
            order = matched_rows(*pair, partial=request.partial)
        if order is None:
            continue
        _require_agreement(pair, order, pairs)
        in_step = np.array_equal(order, np.arange(pair[0].size))
        if any(map(_is_fresh, pair)) and not in_step:
            raise ValueError(
                f"{pair[0].origin} and {pair[1].origin} differ, and one is an unnamed index that "
                "only counts its rows. Head both 'id' to pair by them, or remove them."
            )
        return None if all(map(_is_fresh, pair)) else pair
    if main and request.ids is not False and source.n_named == lead.n_named:
        _require_same_numbers(*main)
    return None


def _rank(pair: Match) -> tuple:
    """Sort key: more certain ids first, then those with equal names, and text_id last."""
    own = any(side_of(key.heading) == "text" for key in pair)
    return sum(NAMINGS.index(key.naming) for key in pair), len({key.heading for key in pair}), own


def _only_counts(key: Variable) -> bool:
    values = key.names
    values = values.astype(float) if key.name == "header" and key.naming == "index" else values
    return values.dtype.kind in "iuf" and bool((np.diff(values) == 1).all())


def _is_fresh(key: Variable) -> bool:
    return key.naming in ("index", "implied") and _only_counts(key)


def _order(ours: Array, theirs: Array) -> np.ndarray | None:
    """For each id of `theirs`, its row in `ours`, if both have the same distinct ids."""
    if ours.size != theirs.size or not (ours.is_distinct and theirs.is_distinct):
        return None
    order = places_of(*numbered(ours.names, theirs.names))
    return order if order.min() >= 0 else None


def _share_ids(ours: Variable, theirs: Variable) -> bool:
    """Whether two id vectors name the same items, and do not just overlap by chance."""
    shared = n_shared(best_numbered(ours.names, theirs.names))
    are_series = ours.numeric and theirs.numeric and ours.size == theirs.size
    if are_series and ours.file == theirs.file:
        return 2 * shared > ours.size and not (_only_counts(ours) and _only_counts(theirs))
    return shared > 0 and "implied" not in (ours.naming, theirs.naming)


def _require_agreement(chosen: Match, order: np.ndarray, pairs: list[Match]) -> None:
    """Two tables may share a second column of names, which must pair them in the same way."""
    for ours, theirs in pairs if all(key.naming != "asked" for key in chosen) else ():
        new = [key for key in (ours, theirs) if key not in chosen]
        if not new or any(key.naming in ("index", "implied") for key in (ours, theirs)):
            continue
        alike = ours.heading == theirs.heading or side_of(new[0].heading) == "image"
        other = _order(ours, theirs) if alike else None
        if other is not None and not np.array_equal(other, order):
            raise ValueError(
                f"{chosen[0].origin} and {new[0].origin} pair the rows in different ways. Name "
                f"the ids, with ids={chosen[0].heading!r} or ids={new[0].heading!r}."
            )


def _require_same_numbers(ours: Variable, theirs: Variable) -> None:
    """Check ids that do not match: img_7 beside txt_7 is fine, but not in another order."""
    a, b = numbered(ours.names, theirs.names, _numbers_in)
    if "implied" in (ours.naming, theirs.naming) or np.array_equal(a, b):
        return
    both = f"{ours.origin} and {theirs.origin}"
    if np.array_equal(np.sort(a), np.unique(b)):
        raise ValueError(f"{both} number the items alike, but in different orders. {_IN_STEP}")
    if ours.file != theirs.file and not (_is_fresh(ours) or _is_fresh(theirs)):
        raise ValueError(f"{both} have no id in common. {_IN_STEP}")


def _numbers_in(name: str) -> str:
    return " ".join(re.findall(r"[1-9]\d*|0(?!\d)", without_folders(name))) or name


def _doubt_position(ours: Variable, theirs: Variable, vectors: list[Variable]) -> str | None:
    tables = [side.table for side in (ours, theirs) if side.table]
    if len({table.gaps for table in tables} - {()}) > 1:
        return f"have empty rows in different places, which are skipped. {_IN_STEP}"
    if ours.file != theirs.file and any(table.regrouped for table in tables):
        return f"partitions do not keep the order of a table's rows. {_IN_STEP}"
    if len(ours.pieces) == len(theirs.pieces) and ours.pieces != theirs.pieces:
        return f"their pieces differ in their numbers or their lengths. {_IN_STEP}"
    for name, a, b in _namesakes(ours, theirs, vectors):
        a, b = numbered(a, b)
        if not np.array_equal(a, b) and np.array_equal(np.sort(a), np.sort(b)):
            advice = f"Pass ids={name!r} to pair the rows by it, or ids=False if they are in step."
            advice = advice if len(set(a)) == len(a) else _IN_STEP
            return f"have {name!r} in different orders. {advice}"
    return None


def _namesakes(source: Variable, lead: Variable, vectors: list[Variable]) -> Iterator[tuple]:
    """The vectors and the columns of features that both sides have under one name."""
    ours, theirs = ([v for v in vectors if v.file == side.file] for side in (source, lead))
    for a, b in product(ours, theirs):
        if a.heading == b.heading and a != b and a.size == b.size == lead.n_named:
            yield a.heading, a.values, b.values
    places = {name: i for i, name in enumerate(lead.columns or ()) if not name[-1:].isdigit()}
    for i, name in enumerate(source.columns or () if source.numeric and lead.numeric else ()):
        # Two columns of only a few values, such as tags, may be alike by chance.
        if name in places and len(source.shape) == 2 and len(np.unique(source.value[:, i])) > 2:
            yield name, source.value[:, i], lead.value.reshape(lead.n_named, -1)[:, places[name]]
