"""From the selected variables to the parts of a data set, their rows paired."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._core.views import Views
from xmodal.datasets._dataset import Part
from xmodal.datasets._formats.images import find_images
from xmodal.datasets._formats.on_disk import as_matrix, take_rows, turn
from xmodal.datasets._formats.variables import Variable
from xmodal.datasets._guess.groups import Group
from xmodal.datasets._guess.labels import read_labels
from xmodal.datasets._guess.names import role_named
from xmodal.datasets._guess.selection import Selection


@dataclass
class Parts:
    """The parts as the files have them, and the vectors, by part, that may split them further."""

    parts: dict[str, Part]
    label_names: dict[int, str] | None
    markers: dict[str, Variable]


def assemble(selection: Selection, folder: Path, notes: list[str]) -> Parts:
    parts = {key: _part(selection, key, folder, notes) for key in selection.parts}
    markers = {}
    for key, variable in selection.split.members.items() if selection.split else ():
        values = _plain(variable.array())
        if len(parts) == 1:
            values = _paired(values, variable, _lead(selection, *parts), notes)
        markers[key] = Variable(key, values, variable.origin)
    return Parts(parts, _label_names(selection, list(parts.values()), notes), markers)


def _part(selection: Selection, key: str, folder: Path, notes: list[str]) -> Part:
    lead = _lead(selection, key)

    def values(group: Group) -> Any:
        variable, is_view = group.members[key], group in selection.views
        value = variable.value if is_view else _plain(variable.array())
        value = turn(value) if selection.turned.get(group) else value
        value = _in_column_order(as_matrix(value) if is_view else value, variable, group)
        return _paired(value, variable, lead, notes)

    views = (
        Views({view.name: values(view) for view in selection.views}) if selection.views else None
    )
    labels, ids = None, None if selection.ids is None else values(selection.ids)
    if selection.labels and key in selection.labels.members:
        origin = selection.labels.members[key].origin
        parts = [member.value for member in selection.labels.members.values()]
        n_rows = None if views is None else len(views)
        labels = read_labels(values(selection.labels), n_rows, origin, parts)
    images = {
        view.name: _paired(view.members[key].images, view.members[key], lead, notes)
        for view in selection.views
        if view.members[key].images is not None
    }
    if not images and selection.ids and (paths := find_images(folder, np.asarray(ids))) is not None:
        for view in selection.views:
            if selection.ids.stem.startswith(view.name) or role_named(view.name) == "image":
                images = images or {view.name: paths}
    return Part(views, labels, ids, images)


def _lead(selection: Selection, key: str) -> Variable | None:
    """The first variable whose rows have ids: the others follow its order."""
    groups = [group for group in (*selection.views, selection.labels, selection.ids) if group]
    return next((v for group in groups for v in group.at((key,)) if v.ids is not None), None)


def _paired(values: Any, variable: Variable, lead: Variable | None, notes: list[str]) -> Any:
    """The rows of a table, in the order of the leading table's ids."""
    if lead is None or variable.ids is None or lead.ids is None or variable.ids is lead.ids:
        return values
    if np.array_equal(variable.ids, lead.ids):
        return values
    ours, theirs = _comparable(variable.ids), _comparable(lead.ids)
    if not np.isin(ours, theirs).any():  # images/7.jpg and texts/7.txt
        ours, theirs = (
            _comparable(np.array([re.split(r"[/\\]", name)[-1] for name in ids.tolist()]))
            for ids in (ours, theirs)
        )
    if np.array_equal(ours, theirs):
        return values
    if not np.isin(ours, theirs).any():
        notes.append(f"{variable.origin} is paired by position: it shares no id with {lead.origin}")
        return values
    order = np.argsort(ours)
    if len(ours) != len(theirs) or not np.array_equal(ours[order], np.unique(theirs)):
        odd = [*lead.ids[~np.isin(theirs, ours)], *variable.ids[~np.isin(ours, theirs)]]
        cause = f"{str(odd[0])!r} is in only one" if odd else "some are repeated"
        raise ValueError(f"The ids of {variable.origin} and {lead.origin} differ: {cause}.")
    if variable.fresh_index or lead.fresh_index:
        raise ValueError(
            f"The unnamed index columns of {variable.origin} and {lead.origin} are in different "
            "orders, and one only counts its rows. Head both 'id' to pair the rows by them, or "
            "remove them to pair by position."
        )
    notes.append(f"{variable.origin} is reordered to match the ids of {lead.origin}")
    return take_rows(values, order[np.searchsorted(ours[order], theirs)])


def _comparable(ids: np.ndarray) -> np.ndarray:
    """007, 7 and 007.jpg are one item."""
    extras = re.compile(r"^0+(?=\d)|\.(jpe?g|png|bmp|gif|tiff?|webp|txt)$", re.I)
    return np.array([extras.sub("", str(name)) for name in ids.tolist()])


def _label_names(
    selection: Selection, parts: list[Part], notes: list[str]
) -> dict[int, str] | None:
    labels = [part.labels for part in parts if part.labels is not None]
    if not (selection.labels and labels) or any(part.dtype.kind not in "iu" for part in labels):
        return None
    if labels[0].ndim == 2 and (columns := next(iter(selection.labels.members.values())).columns):
        return dict(enumerate(columns))
    if selection.label_names is None:
        return None
    names = _plain(selection.label_names.main.array()).tolist()
    if labels[0].ndim == 2:
        starts = [0] if labels[0].shape[1] == len(names) else []
    else:
        least, most = min(part.min() for part in labels), max(part.max() for part in labels)
        starts = [start for start in (0, 1) if start <= least and most < len(names) + start]
    if len(starts) == 1:
        return dict(enumerate(names, starts[0]))
    notes.append("the label names are not used: it is not clear which label has which")
    return None


def _plain(values: np.ndarray) -> np.ndarray:
    """Bytes as strings, and whole numbers as integers."""
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8")
    if values.ndim > 1:
        return values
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
