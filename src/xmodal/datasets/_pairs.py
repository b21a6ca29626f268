"""The rows of one part: every source put in one order, and each photo beside its captions."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._core.repeated import Repeated
from xmodal._core.views import Views
from xmodal.datasets._dataset import Part
from xmodal.datasets._formats.images import find_images
from xmodal.datasets._formats.on_disk import as_matrix, repeat_rows, take_rows, turn
from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Variable, listing, plain
from xmodal.datasets._guess.groups import Group
from xmodal.datasets._guess.labels import read_labels
from xmodal.datasets._guess.links import (
    HOW_TO_LINK,
    Link,
    find_link,
    first_rows,
    names_items,
    same_within,
)
from xmodal.datasets._guess.names import role_named
from xmodal.datasets._guess.pairing import Pairing, attach_ids, keys_of_joined
from xmodal.datasets._guess.roles import with_role
from xmodal.datasets._guess.selection import Selection


class Pairs:
    """The sources of one part, and the row of each that every pair takes."""

    def __init__(self, selection: Selection, key: str, request: Request, notes: list[str]) -> None:
        self.selection, self.request, self.notes = selection, request, notes
        self.views = {view.name: _upright(selection, view, key) for view in selection.views}
        self.labels, self.ids, self.owner = (
            _upright(selection, group, key) if group and key in group.members else None
            for group in (selection.labels, selection.ids, selection.owner)
        )
        views = list(self.views.values())
        self.beside = [source for source in (self.labels, self.ids) if source]
        lengths = {source.shape[0] for source in views or self.beside[:1]}
        self.markers = _markers(selection, lengths)
        taken = (selection.labels, selection.split, *selection.views)
        free = [g for g in selection.others if g not in taken and g.role != "labels"]
        #: Those that may name items; and those that may at least show the order of the rows.
        self.vectors = _vectors([*free, selection.ids, *selection.asked_ids], key)
        self.all_vectors = _vectors([*selection.others, selection.labels, selection.split], key)
        self.repeated_by: list[Variable] = []
        self._attach_ids(key)
        self.link = find_link(views, self.beside, self.vectors, self.owner, request)
        if self.link is None and len(lengths) > 1:
            misfit = selection.misfit or f"{listing(views)} have different numbers of rows."
            raise ValueError(f"{misfit} {HOW_TO_LINK}")
        if odd := [source for source in self.beside if _n_named(source) not in lengths]:
            raise ValueError(f"{odd[0]} does not fit {listing(views)}.")
        self._pair(views + self.beside + self.markers)

    def _attach_ids(self, key: str) -> None:
        joined = {g.name: g.members[key].sources for g in self.selection.views if g.joined}
        views = [part for name, view in self.views.items() for part in joined.get(name, [view])]
        if self.request.ids is not False:
            counts = {s: _n_named(s) for s in [*views, *filter(None, [self.labels]), *self.markers]}
            attach_ids(counts, _id_vectors(self.selection, key))
        for name, members in joined.items():
            self.views[name].keys = keys_of_joined(members)

    def _pair(self, sources: list[Variable]) -> None:
        trusts = self.request.ids is False
        captions = [source for source in sources if self._is_of_captions(source)]
        named = [source for source in sources if source not in captions or source.runs is not None]
        self.n_photos = _n_named(named[0])
        self.photos = Pairing(named, self.notes, trusts)
        self.captions = self.index = None
        if self.link:
            told = self.link.told_by[:1]
            rows = [replace(s, keys=[]) if s.runs is not None else s for s in captions]
            self.captions = Pairing(rows + told, self.notes, trusts)
            self.index = self._index(self.link)
            self.captions.report(told, self.all_vectors)
        self.photos.report([s for s in sources if s is self.ids and not s.keys], self.all_vectors)

    def _index(self, link: Link) -> np.ndarray:
        """Each row's photo, in the order of the captions' lead and of the photos'."""
        assert self.captions is not None
        index, stack = link.index, next((s for s in link.captions if s.runs is not None), None)
        if stack and (order := self.photos.order(stack)) is not None:
            index = np.argsort(order)[index]
        if link.told_by and (order := self.captions.order(link.told_by[0])) is not None:
            index = index[order]
        photos = next(view for view in self.views.values() if view not in link.captions)
        how = "by position, one item's rows after another's" if not stack else "by the first axis"
        how = listing(vector.origin for vector in link.told_by) if link.told_by else how
        self.notes.append(f"owner of each row of {link.captions[0].origin}: {how}")
        if lone := self.n_photos - len(np.unique(index)):
            have = "has" if lone == 1 else "have"
            self.notes.append(
                f"left out: {lone:,} of the {self.n_photos:,} items of {photos.origin}, which "
                f"{have} no row in {link.captions[0].origin}"
            )
        return index

    def _is_of_captions(self, source: Variable) -> bool:
        if self.link is None or source in self.views.values():
            return self.link is not None and source in self.link.captions
        if all(view.shape[0] == len(self.link.index) for view in self.views.values()):
            told = [*self.link.told_by[:1], *(s for s in self.link.captions if s.runs is None)]
            return bool(source.keys) and any(source.keys is other.keys for other in told)
        return _n_named(source) == len(self.link.index)

    def _order(self, source: Variable) -> np.ndarray | None:
        if source.runs is not None:
            return None
        pairing = self.captions if self._is_of_captions(source) else self.photos
        return pairing.order(source) if pairing else None

    def in_order(self, source: Variable, values: Any = None) -> Any:
        """A source's values, or others with its rows, in the order of the photos or captions."""
        values = plain(source.array()) if values is None else values
        return values if (order := self._order(source)) is None else take_rows(values, order)

    def _by_row(self, source: Variable, values: Any) -> Any:
        """The same, with a photo's values beside each of its captions."""
        values = self.in_order(source, values)
        if self.index is None or self._is_of_captions(source):
            return values
        is_view = source in self.views.values() and values.ndim > 1
        return repeat_rows(values, self.index) if is_view else values[self.index]

    def part(self, folder: Path) -> Part:
        views = {name: self._by_row(view, view.value) for name, view in self.views.items()}
        views = views if self.link else self._with_repeats(views)
        ids = self._by_row(self.ids, plain(self.ids.array())) if self.ids else None
        labels = None
        if self.labels and self.selection.labels:
            members = list(self.selection.labels.members.values())
            labels = read_labels(self.labels.value, self.labels.origin, members)
            labels = self._by_row(self.labels, labels)
        return Part(Views(views) if views else None, labels, ids, self._images(folder, ids))

    def _with_repeats(self, views: dict[str, Any]) -> dict[str, Any]:
        """Where rows share an id, a view that is the same in all of them holds each item once."""
        if self.request.owner is False or len(views) < 2:
            return views
        for vector in [self.owner] if self.owner else filter(self._names_rows, self.vectors):
            first = first_rows(self.in_order(vector))
            single = [name for name in views if not isinstance(views[name], Repeated)]
            same = [name for name in single if first.any() and same_within(views[name], first)]
            if same and (self.owner or len(same) < len(single)):
                views = views | {name: repeat_rows(views[name], first) for name in same}
                self.repeated_by.append(vector)
                self.notes.append(f"owner of each row, for {listing(same)}: {vector.origin}")
        if self.owner and not self.repeated_by:
            raise ValueError(f"No view is the same in all the rows that share {self.owner.origin}.")
        return views

    def _names_rows(self, vector: Variable) -> bool:
        is_beside = not vector.keys or any(vector.keys[0] in v.keys for v in self.views.values())
        return is_beside and vector.size == self.n_photos and names_items(vector)

    def _images(self, folder: Path, ids: np.ndarray | None) -> dict[str, np.ndarray]:
        named = {name: view for name, view in self.views.items() if view.images is not None}
        if images := {name: self._by_row(view, view.images) for name, view in named.items()}:
            return images
        if ids is None or not self.selection.ids or (paths := find_images(folder, ids)) is None:
            return {}
        stem = self.selection.ids.stem
        shown = [
            name for name in self.views if stem.startswith(name) or role_named(name) == "image"
        ]
        return dict.fromkeys(shown[:1], paths)

    def used(self) -> set[Variable]:
        found = self.photos.used | (self.captions.used if self.captions else set())
        return found | set(self.link.told_by if self.link else self.repeated_by)


def _upright(selection: Selection, group: Group, key: str) -> Variable:
    """A group's member with one row an item: a view as a matrix, and labels in memory."""
    variable = group.members[key]
    if group is selection.ids or group is selection.owner:
        return variable
    value = plain(variable.array()) if group is selection.labels else variable.value
    value = turn(value) if selection.turned.get(group) else value
    value = value if group is selection.labels else as_matrix(value)
    value = _in_column_order(value, variable, group)
    return replace(variable, value=value, title=group.name, sources=[variable])


def _n_named(source: Variable) -> int:
    """How many rows its keys would name."""
    if source.runs is not None:
        return len(source.runs)
    return source.size if source.is_vector and not source.sources else source.shape[0]


def _markers(selection: Selection, lengths: set[int]) -> list[Variable]:
    """The vectors of the split that have a value for each row."""
    split = selection.split.members.values() if selection.split else ()
    return [m for m in split if m.is_vector and m.size in lengths and len(selection.parts) == 1]


def _vectors(groups: list[Group | None], key: str) -> list[Variable]:
    """The vectors of numbers or strings that these groups have in a part."""
    found = [v for group in filter(None, groups) for v in group.at((key,))]
    found = [v for v in dict.fromkeys(found) if v.is_vector and not v.problem and not v.lists]
    return [v for v in found if v.value.dtype.kind in "iufUSO"]


def _id_vectors(selection: Selection, key: str) -> list[Variable]:
    groups = [*filter(None, [selection.ids]), *selection.asked_ids]
    groups += with_role(selection.others, "ids")
    found = dict.fromkeys(v for group in groups for v in group.at((key,)))
    return [v for v in found if v.is_vector and not v.problem and v.naming != "index"]


def _in_column_order(value: Any, variable: Variable, group: Group) -> Any:
    """The columns of a test table in the order of the training table's."""
    first = next(iter(group.members.values()))
    if not (variable.columns and first.columns) or variable.columns == first.columns:
        return value
    if value.ndim == 1:
        return value
    if sorted(variable.columns) != sorted(set(first.columns)):
        raise ValueError(f"{variable.origin} and {first.origin} have different column names.")
    places = {name: place for place, name in enumerate(variable.columns)}
    return value[:, [places[name] for name in first.columns]]
