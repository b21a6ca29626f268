"""Pairing rows by name. Every source of every format is put in order here."""

import re
import unicodedata
from collections.abc import Callable
from itertools import product

import numpy as np
import pandas as pd

from xmodal.datasets._formats.variables import NAMINGS, Variable, listing, plain, warn
from xmodal.datasets._guess.names import role_named, side_of, stem_of
from xmodal.datasets._guess.position import doubt_position

_EXTRAS = re.compile(r"^0+(?=\d)|(\.(0+|jpe?g|png|bmp|gif|tiff?|webp|txt))?(#\d+)?$", re.I)
_ID_WORDS = re.compile(r"([-_./ ]*(u?ids?|key|(file)?names?|files?|paths?|url|list))+$", re.I)


def _without_extras(name: str) -> str:
    """007, 7, 7.0, 007.JPG and 007.jpg#2 are one item."""
    return _EXTRAS.sub("", unicodedata.normalize("NFC", name).casefold())


def _without_folders(name: str) -> str:
    """So are images/7.jpg and texts/7.txt."""
    return _without_extras(re.split(r"[/\\]", name)[-1])


def _number_in(name: str) -> str:
    return " ".join(re.findall(r"[1-9]\d*|0(?!\d)", _without_folders(name)))


def _numbered(a: np.ndarray, b: np.ndarray, spell: Callable[[str], str] | None) -> list[np.ndarray]:
    """Both lists of names as numbers, which are equal where the names are spelled alike."""
    if a.dtype.kind != b.dtype.kind or a.dtype == object:
        a, b = a.astype(str), b.astype(str)
    codes, names = pd.factorize(np.concatenate([a, b]), use_na_sentinel=False)
    if spell:
        codes = pd.factorize(np.array([spell(str(name)) for name in names], object))[0][codes]
    return np.split(codes, [len(a)])


def _best_numbered(a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
    """The same, in the strictest spelling under which the most names of `b` are in `a`."""
    best, most = [], -1
    for spell in (None, _without_extras, _without_folders):
        codes = _numbered(a, b, spell)
        if (found := np.isin(codes[1], codes[0]).sum()) > most:
            best, most = codes, found
        if most == len(b):
            break
    return best


def _places(codes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    places = np.full(len(codes) + len(wanted), -1)
    places[codes] = np.arange(len(codes))
    return places[wanted]


def look_up(names: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
    """The place of each wanted name, or −1. None if the names are not distinct."""
    codes, wanted = _best_numbered(names, wanted)
    return _places(codes, wanted) if np.bincount(codes).max() == 1 else None


def values_of(key: Variable) -> np.ndarray:
    return plain(key.array())


def only_counts(key: Variable) -> bool:
    values = values_of(key)
    if key.naming == "index" and values.dtype.kind == "U" and np.char.isdecimal(values).all():
        values = values.astype(float)
    return values.dtype.kind in "iuf" and bool((np.diff(values) == 1).all())


def attach_ids(sources: dict[Variable, int], vectors: list[Variable]) -> None:
    """Give arrays, of these numbers of rows, the vectors of ids that are stored beside them.

    image_ids, or ids in the group or file image, are the image's. Others are those of their whole
    file; or, if they have a file to themselves, of every array that has none.
    """
    files = {source.file for source in sources}
    loose = [key for key in vectors if not any(_is_for(key, source) for source in sources)]
    apart = [key for key in loose if key.file not in files]
    for source, n_rows in sources.items():
        near = [key for key in vectors if _is_for(key, source)]
        near += [key for key in loose if not key.keys and key.file == source.file]
        if source.ids is None and (found := _of_size(near, n_rows) or _of_size(apart, n_rows)):
            source.keys = found + source.keys
    for key in {key for source in sources for key in source.keys}:
        key.keys = key.keys or [key]


def _of_size(keys: list[Variable], n_rows: int) -> list[Variable]:
    return [key for key in keys if key.size == n_rows]


def _is_for(key: Variable, source: Variable) -> bool:
    scope, stem = _ID_WORDS.sub("", stem_of(key)), stem_of(source)
    if not scope or (key.keys and any(other is not key for other in key.keys[1:])):
        return False
    if side_of(scope) and "/" not in scope and side_of(scope) == side_of(stem):
        return key.file == source.file or role_named(stem) != "labels"
    return bool(re.match(rf"{re.escape(scope)}($|[-_./ ])", stem))


class Pairing:
    """Puts the sources that have equally many rows in the order of the first that names its rows.

    Attributes
    ----------
    lead : Variable
    used : set of Variable
        The keys that paired rows.
    """

    def __init__(self, sources: list[Variable], notes: list[str], trusts_position: bool) -> None:
        self.lead = next((source for source in sources if source.ids is not None), sources[0])
        self.notes, self.trusts_position = notes, trusts_position
        self.used: set[Variable] = set()
        self._orders: dict[Variable, np.ndarray | None] = {}
        self._by_position: list[Variable] = []
        for source in sources:
            self.order(source)

    def order(self, source: Variable) -> np.ndarray | None:
        """The source's row for each of the lead's. None if they are in step."""
        mark = source.keys[0] if source.keys else source
        if mark not in self._orders:
            together = source is self.lead or self.lead.keys[:1] == [mark]
            self._orders[mark] = None if together else self._pair(source)
        return self._orders[mark]

    def report(self, skip: list[Variable], vectors: list[Variable]) -> None:
        """Say where position had to do, and check it against all else that the files hold."""
        lead, loose = self.lead, [source for source in self._by_position if source not in skip]
        if loose and self.used:
            self.notes.append(f"paired by position with {lead.origin}: {listing(loose)}")
        elif loose:
            self.notes.append("rows are paired by position")
        if self.trusts_position:
            return
        reordered = any(order is not None for order in self._orders.values())
        for source in loose:
            if reordered and source.file != lead.file:
                warn(
                    f"{source.origin} has no ids, and the other files list the items in different "
                    f"orders. It is taken to follow {lead.origin}: give it ids if it does not."
                )
            doubt_position(source, lead, vectors)

    def _pair(self, source: Variable) -> np.ndarray | None:
        pairs = [pair for pair in product(source.keys, self.lead.keys) if _may_match(*pair)]
        pairs.sort(key=_rank)
        main = next((pair for pair in pairs if all(k.naming != "text" for k in pair)), None)
        for pair in pairs:
            if (order := _match(*pair, required=pair == main)) is None:
                continue
            _require_agreement(pair, order, pairs)
            in_step = np.array_equal(order, np.arange(len(order)))
            if in_step and all(map(_is_fresh, pair)):
                break
            self.used.update(pair)
            how = "paired by name" if in_step else "reordered to match the ids"
            self.notes.append(f"{source.origin} is {how}: {pair[0].origin}, {pair[1].origin}")
            return None if in_step else order
        else:
            if main and not self.trusts_position:
                self._doubt_position(source, main)
        self._by_position.append(source)
        return None

    def _doubt_position(self, source: Variable, keys: tuple) -> None:
        """Both have ids, which do not pair them."""
        if any(key.naming == "implied" for key in keys):
            return
        ours, theirs = _numbered(values_of(keys[0]), values_of(keys[1]), _number_in)
        both = f"{keys[0].origin} and {keys[1].origin}"
        advice = "Give both the same ids, or pass ids=False if their rows are in step."
        if np.array_equal(ours, theirs):
            return
        if np.array_equal(np.sort(ours), np.unique(theirs)):
            raise ValueError(f"{both} number the items alike, but in different orders. {advice}")
        if source.file != self.lead.file and not any(map(_is_fresh, keys)):
            self.notes.append(f"{source.origin} shares no id with {self.lead.origin}")
            warn(f"{both} have no id in common, so the rows are paired by position. {advice}")


def _rank(pair: tuple) -> tuple:
    """Surer keys first, and among those the ones that are called alike, then any but text_id."""
    own = any(side_of(key.heading) == "text" for key in pair)
    return sum(NAMINGS.index(key.naming) for key in pair), len({key.heading for key in pair}), own


def _is_fresh(key: Variable) -> bool:
    return key.naming in ("index", "implied") and only_counts(key)


def _may_match(ours: Variable, theirs: Variable) -> bool:
    """Every data frame has an index, so one that was not even written says nothing about ids."""
    namings = {ours.naming, theirs.naming}
    return "implied" not in namings or namings <= {"implied", "index"}


def _match(ours: Variable, theirs: Variable, required: bool) -> np.ndarray | None:
    """Our row for each of theirs. None if the two do not name the same items."""
    a, b = values_of(ours), values_of(theirs)
    if a.dtype.kind == b.dtype.kind and np.array_equal(a, b):
        return np.arange(len(a)) if required or pd.Index(a).is_unique else None
    codes, wanted = _best_numbered(a, b) if required else _numbered(a, b, None)
    if required and np.array_equal(codes, wanted):
        return np.arange(len(a))
    order = _places(codes, wanted)
    if np.array_equal(np.sort(order), np.arange(len(a))):
        _refuse_fresh_index(ours, theirs, order)
        return order
    if not required or (order < 0).all() or _are_numbered_apart(ours, theirs, order):
        return None
    odd = [*b[order < 0][:1], *a[~np.isin(codes, wanted)][:1]]
    cause = f"{str(odd[0])!r} is in only one" if odd else "some are repeated"
    advice = " Pass ids=False if their rows are in step." * (ours.file == theirs.file)
    raise ValueError(f"The ids in {ours.origin} and {theirs.origin} differ: {cause}.{advice}")


def _are_numbered_apart(ours: Variable, theirs: Variable, order: np.ndarray) -> bool:
    """One file's image_id and text_id may be two series of numbers, which meet by chance."""
    if {ours.naming, theirs.naming} & {"text", "implied"}:
        return True
    if ours.file != theirs.file or not (ours.numeric and theirs.numeric):
        return False
    return 2 * len(np.unique(order[order >= 0])) <= len(order) or all(
        map(only_counts, (ours, theirs))
    )


def _refuse_fresh_index(ours: Variable, theirs: Variable, order: np.ndarray) -> None:
    if (_is_fresh(ours) or _is_fresh(theirs)) and (np.diff(order) != 1).any():
        raise ValueError(
            f"{ours.origin} and {theirs.origin} are in different orders, and one is an unnamed "
            "index that only counts its rows. Head both 'id' to pair the rows by them, or remove "
            "them to pair by position."
        )


def _require_agreement(chosen: tuple, order: np.ndarray, pairs: list) -> None:
    """Two tables may share a second column of names, which must pair them in the same way."""
    for ours, theirs in pairs if all(key.naming != "asked" for key in chosen) else ():
        new = [key for key in (ours, theirs) if key not in chosen]
        if not new or any(key.naming in ("index", "implied") for key in (ours, theirs)):
            continue
        alike = ours.heading == theirs.heading or side_of(new[0].heading) == "image"
        other = _match(ours, theirs, False) if alike else None
        if other is not None and not np.array_equal(other, order):
            raise ValueError(
                f"{chosen[0].origin} and {new[0].origin} pair the rows in different ways. Name "
                f"the ids, with ids={chosen[0].heading!r} or ids={new[0].heading!r}."
            )


def keys_of_joined(members: list[Variable]) -> list[Variable]:
    """The keys of matrices that stand side by side, whose rows must be in step."""
    pairing = Pairing(members, [], trusts_position=True)
    if any(pairing.order(member) is not None for member in members):
        raise ValueError(f"{listing(members)} cannot be joined: their ids are in different orders.")
    return pairing.lead.keys
