"""From variables to the parts of a data set, with a record of each decision."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._core.labels import encode_labels
from xmodal._core.views import Views
from xmodal.datasets._dataset import Part
from xmodal.datasets._images import find_images
from xmodal.datasets._names import role_named
from xmodal.datasets._on_disk import as_matrix, take_rows, turn
from xmodal.datasets._request import Request
from xmodal.datasets._roles import (
    HOW_TO_NAME,
    Group,
    choose_labels,
    choose_views,
    find,
    gather,
    require_numbers,
    settle_either,
    view_name,
)
from xmodal.datasets._shapes import choose_parts, orient
from xmodal.datasets._variables import Variable, listing


@dataclass
class Layout:
    """The parts as the files have them, and the vectors, by part, that may split them further."""

    parts: dict[str, Part]
    label_names: dict[int, str] | None
    markers: dict[str, Variable]


def arrange(variables: list[Variable], request: Request, folder: Path, notes: list[str]) -> Layout:
    return _Arranger(variables, request, folder, notes).layout()


class _Arranger:
    def __init__(
        self, variables: list[Variable], request: Request, folder: Path, notes: list[str]
    ) -> None:
        self.variables, self.request, self.folder, self.notes = variables, request, folder, notes
        self.used: set[Variable] = set()
        self.lines: list[str] = []
        self.asked = {
            argument: find(source, variables, argument)
            for argument in ("labels", "ids", "split")
            if isinstance(source := getattr(request, argument), str)
            and not (argument == "split" and self._means_own_split())
        }
        self.views = [view for pair in request.views for view in self._asked_views(*pair)]
        taken = [group for groups in (*self.asked.values(), self.views) for group in groups]
        self.taken = {v for g in taken for member in g.members.values() for v in _lineage(member)}
        self.groups = gather([variable for variable in variables if variable not in self.taken])

    def _means_own_split(self) -> bool:
        return self.request.keeps_split and all(v.name != "official" for v in self.variables)

    def _asked_views(self, name: str | None, source: str) -> list[Group]:
        groups = find(source, self.variables, "views")
        for number, group in enumerate(groups, 1):
            if name is not None:
                group.name = name if len(groups) == 1 else f"{name}{number}"
            elif (
                re.fullmatch(r"\w+", source)
                and source in group.main.aliases
                and not group.main.part
            ):
                group.name = view_name(source)
        return groups

    def layout(self) -> Layout:
        views, labels = self._views_and_labels()
        keys = choose_parts(views or [labels], self.request.keeps_split)  # type: ignore[list-item]
        if views and labels and "labels" not in self.asked:
            labels = self._following(labels, views[0])
        for group in views:
            for key in set(keys) & group.members.keys():
                if group.firm or group.main.problem:
                    require_numbers(group.members[key])
        if labels and labels.main.value is None:
            labels.main.array()
        # A test set may come without labels.
        partial = labels is not None and "train" in labels.members and labels.main.part == "train"
        partial = partial and bool(views) and len(labels.members) == 1 < len(keys)  # type: ignore[union-attr]
        turned = orient(views, None if partial else labels, keys)
        views = [view for view in views if view in turned]
        self._name(views)
        ids = self._ids(views[0] if views else labels, keys, turned)  # type: ignore[arg-type]
        for view in views:
            self._record(f"view {view.name}", view, keys, turned[view])
        self._record("labels", labels, keys, labels in turned and turned[labels])
        self._record("ids", ids, keys)
        parts = {key: self._part(key, views, labels, ids, turned) for key in keys}
        names = self._label_names(labels, parts[keys[0]])
        markers = self._markers(keys, views, len(parts[keys[0]]))
        if ignored := [v for v in self.variables if v not in self.used]:
            self.lines.append(f"ignored: {listing(ignored, 20)}")
        self.notes[:0] = self.lines
        return Layout(parts, names, markers)

    def _views_and_labels(self) -> tuple[list[Group], Group | None]:
        matrices = self.views or self._with_role("view")
        for group in self._with_role("labels"):
            if _lists_classes(group.main, matrices):
                group.role = "label names"
        if not self.views:
            settle_either(self.groups, "labels" in self.asked or self.request.labels is False)
        elif not self._with_role("labels"):
            for group in self._with_role("either"):
                if group.main.is_vector or len(self.views) > 1:
                    group.role = "labels" if group.main.is_vector else self._y_role(group)
        views = self.views or choose_views(self.groups)
        candidates = self.asked.get("labels") or self._with_role("labels")
        labels = None if self.request.labels is False else choose_labels(candidates)
        if not views and not labels:
            raise ValueError(
                f"No features were found among {listing(self.variables)}. {HOW_TO_NAME}"
            )
        for group in candidates:
            if labels and group.main.ids is not None and not group.main.columns:
                self.used |= set(group.members.values()) if _same_values(group, labels) else set()
        return views, labels

    def _y_role(self, group: Group) -> str | None:
        """With the views named, a matrix Y is taken as labels only where that is certain."""
        try:
            settle_either(
                [*self.groups, *(Group(v.stem, v.members, "view") for v in self.views)], False
            )
        except ValueError:
            if self.request.labels is None:
                raise
        return group.role

    def _with_role(self, *roles: str) -> list[Group]:
        return [group for group in self.groups if group.role in roles]

    def _following(self, group: Group, view: Group) -> Group:
        """The group's members under the parts that the user gave to the view's."""
        own = {key: member.part or "all" for key, member in view.members.items()}
        if len(set(own.values())) < len(own):
            return group
        members = {key: group.members[part] for key, part in own.items() if part in group.members}
        return Group(group.stem, members or group.members, group.role, group.firm)

    def _name(self, views: list[Group]) -> None:
        for group in self._with_role("view names"):
            in_cell = [re.search(r"\{(\d+)\}$", view.stem) for view in views]
            if not group.main.numeric and all(m and int(m[1]) <= group.main.size for m in in_cell):
                for view, match in zip(views, in_cell, strict=True):
                    view.name = view.name or str(group.main.array().ravel()[int(match[1]) - 1])  # type: ignore[index]
                self.used.add(group.main)
        for view in views:
            view.name = view.name or view_name(view.stem) or "features"
        counts = Counter(view.name for view in views)
        for number, view in enumerate(views, 1):
            if counts[view.name] > 1:
                view.name = f"{view.stem.rpartition('/')[0] or view.name + str(number)}"
        if len({view.name for view in views}) < len(views):
            raise ValueError(f"The views {listing(views)} need different names: give a dict.")

    def _ids(self, first: Group, keys: tuple[str, ...], turned: dict[Group, bool]) -> Group | None:
        if self.request.ids is False:
            return None
        axis = -1 if turned[first] else 0
        counts = {key: first.members[key].shape[axis] for key in keys}
        if first.main.is_vector and first.role == "labels":
            counts = {key: first.members[key].size for key in keys}
        found = self.asked.get("ids") or [self._following(g, first) for g in self._with_role("ids")]
        # The first view's own ids come before any others.
        found.sort(key=lambda g: g.main.ids is None or g.main.ids is not first.main.ids)
        for group in found:
            sizes = {key: v.size for key, v in group.members.items() if v.is_vector}
            if counts.items() <= sizes.items():
                self.used |= {v for g in found for v in g.members.values() if v.ids is not None}
                return group
        if "ids" in self.asked:
            raise ValueError(f"ids names {found[0]}, which is not one id for each row of {first}.")
        return None

    def _record(
        self, title: str, group: Group | None, keys: tuple[str, ...], turned: bool = False
    ) -> None:
        if group is not None:
            members = [group.members[key] for key in keys if key in group.members]
            self.used.update(variable for member in members for variable in _lineage(member))
            self.lines.append(f"{title}: {listing(members)}{', transposed' if turned else ''}")

    def _part(
        self,
        key: str,
        views: list[Group],
        labels: Group | None,
        ids: Group | None,
        turned: dict[Group, bool],
    ) -> Part:
        groups = [group for group in (*views, labels, ids) if group and key in group.members]
        lead = next((g.members[key] for g in groups if g.members[key].ids is not None), None)
        values, images = {}, {}
        for group in groups:
            variable = group.members[key]
            value = variable.value if group in views else variable.array()
            value = turn(value) if turned.get(group) else value
            value = _in_column_order(as_matrix(value) if group in views else value, variable, group)
            order = self._order(variable, lead)
            values[group] = value if order is None else take_rows(value, order)
            if group in views and variable.images is not None:
                images[group.name] = variable.images[slice(None) if order is None else order]
        arrays = Views({view.name: values[view] for view in views}) if views else None
        found_ids = _plain(values[ids]) if ids else None
        if views and not images and ids and found_ids is not None:
            paths = find_images(self.folder, found_ids)
            pictured = [v for v in views if v.name in ids.stem or role_named(v.name) == "image"]
            images = {pictured[0].name: paths} if pictured and paths is not None else {}
        found_labels = None
        if labels in values and labels is not None:
            n_rows = None if arrays is None else len(arrays)
            found_labels = _labels(values[labels], n_rows, labels.members[key])
        return Part(arrays, found_labels, found_ids, images)

    def _order(self, variable: Variable, lead: Variable | None) -> np.ndarray | None:
        """The order that puts a table's rows beside the first table's, if their ids differ."""
        if lead is None or variable.ids is None or lead.ids is None or variable.ids is lead.ids:
            return None
        ours, theirs = variable.ids.astype(str), lead.ids.astype(str)
        if np.array_equal(ours, theirs):
            return None
        if not np.isin(ours, theirs).any():
            self.notes.append(f"{variable.origin} is paired by position: its ids are its own")
            return None
        order = np.argsort(ours)
        if not np.array_equal(ours[order], np.unique(theirs)) or len(ours) != len(theirs):
            odd = np.setxor1d(ours, theirs)
            cause = f"{str(odd[0])!r} is in only one" if len(odd) else "some are repeated"
            raise ValueError(f"The ids of {variable.origin} and {lead.origin} differ: {cause}.")
        self.notes.append(f"{variable.origin} is reordered to match the ids of {lead.origin}")
        return order[np.searchsorted(ours[order], theirs)]

    def _label_names(self, labels: Group | None, part: Part) -> dict[int, str] | None:
        if labels is None or part.labels is None or part.labels.dtype.kind not in "iu":
            return None
        if part.labels.ndim == 2 and (columns := next(iter(labels.members.values())).columns):
            return dict(enumerate(columns))
        for group in self._with_role("label names"):
            if group.main.numeric or not group.main.is_vector:
                continue
            names = _plain(group.main.array()).tolist()
            if part.labels.ndim == 2:
                starts = [0] if part.labels.shape[1] == len(names) else []
            else:
                classes = np.concatenate([v.array().ravel() for v in labels.members.values()])
                starts = [s for s in (0, 1) if s <= classes.min() <= classes.max() < len(names) + s]
            if len(starts) == 1:
                self._record("label names", group, tuple(group.members))
                return dict(enumerate(names, starts[0]))
        return None

    def _markers(
        self, keys: tuple[str, ...], views: list[Group], n_rows: int
    ) -> dict[str, Variable]:
        """The masks, row numbers or words that split data which is in one piece."""
        found = self.asked.get("split", [])
        if not found and len(keys) == 1 and self.request.keeps_split:
            found = self._with_role("split")
            found += [g for g in self._with_role("rows") if {"train", "test"} & g.members.keys()]
            found = [g for g in found if g.main.size == n_rows or "all" not in g.members]
        if len(found) > 1:
            raise ValueError(f"The split could be any of {listing(found)}. Name it with split=.")
        if not found:
            return {}
        self._record("split", found[0], tuple(found[0].members))
        lead = next((v.main for v in views if v.main.ids is not None), None)
        markers = {}
        for key, variable in found[0].members.items():
            order = self._order(variable, lead) if len(keys) == 1 else None
            values = _plain(variable.array())
            markers[key] = Variable(
                key, values if order is None else values[order], variable.origin
            )
        return markers


def _lineage(variable: Variable) -> list[Variable]:
    return [variable, *(older for source in variable.sources for older in _lineage(source))]


def _same_values(a: Group, b: Group) -> bool:
    return np.array_equal(a.main.value, b.main.value)


def _lists_classes(variable: Variable, views: list[Group]) -> bool:
    """A vector called "classes" may name the classes rather than give each item's."""
    if not variable.is_vector or variable.problem or not views:
        return False
    if any(variable.size in v.shape[:1] for view in views for v in view.members.values()):
        return False
    values = variable.array()
    return values.dtype != object and len(np.unique(values)) == len(values)


def _plain(values: np.ndarray) -> np.ndarray:
    """Bytes as strings, and whole numbers as integers."""
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8")
    if values.dtype.kind == "f" and (np.abs(values) < 2.0**53).all() and (values % 1 == 0).all():
        return values.astype(np.int64)
    return np.array(values)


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


def _labels(values: np.ndarray, n_rows: int | None, variable: Variable) -> np.ndarray:
    values = _plain(values) if values.ndim == 1 else values
    if values.ndim == 1 and values.dtype.kind in "UO":
        values = _as_sets(values)
    encode_labels(values, n_rows, variable.origin)
    if values.ndim == 2:
        return np.ascontiguousarray(values == 1).view(np.uint8)
    return values.astype(np.int64) if values.dtype.kind in "biu" else values


def _as_sets(values: np.ndarray) -> np.ndarray:
    """Cells such as "sky;water" as sets, where their pieces recur in other cells."""
    cells = {cell for cell in values.tolist() if isinstance(cell, str)}
    pieces = {cell: {p.strip() for p in re.split("[;|,]", cell)} - {""} for cell in cells}
    uses = Counter(piece for found in pieces.values() for piece in found)
    if not any(len(found) > 1 and uses[piece] > 1 for found in pieces.values() for piece in found):
        return values
    return np.array([set(pieces.get(cell, ())) for cell in values.tolist()])
