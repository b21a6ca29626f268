"""From the selected variables to the parts of a data set."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from xmodal.datasets._dataset import Part
from xmodal.datasets._formats.request import Request
from xmodal.datasets._formats.variables import Variable, plain, warn
from xmodal.datasets._guess.groups import require_numbers
from xmodal.datasets._guess.selection import Selection
from xmodal.datasets._pairs import Pairs


@dataclass
class Parts:
    """The parts as the files have them, and what may split them further.

    Attributes
    ----------
    markers : dict
        The vectors of the split, by part, in the order of the rows or of the photos.
    photos : (array, int) or None
        For one part of photos and captions: each row's photo, and how many photos there are.
    used : set of Variable
        Those that paired or linked rows.
    """

    parts: dict[str, Part]
    label_names: dict[int, str] | None = None
    markers: dict[str, Variable] = field(default_factory=dict)
    photos: tuple[np.ndarray, int] | None = None
    used: set[Variable] = field(default_factory=set)


def assemble(selection: Selection, request: Request, folder: Path, notes: list[str]) -> Parts:
    found = Parts({})
    for key in selection.parts:
        pairs = Pairs(selection, key, request, notes)
        found.parts[key] = pairs.part(folder)
        for name, marker in selection.split.members.items() if selection.split else ():
            values = pairs.in_order(marker) if marker in pairs.markers else plain(marker.array())
            found.markers[name] = Variable(marker.name, values, marker.origin, marker.role)
        found.used |= pairs.used()
    if len(found.parts) == 1 and pairs.index is not None:
        found.photos = pairs.index, pairs.n_photos
    found.label_names = _label_names(selection, list(found.parts.values()), notes)
    offered = ["validation" in view.members for view in selection.views]
    if "train" in found.parts and offered and all(offered):
        _add_validation(found, selection, request, folder, notes)
    return found


def _add_validation(
    found: Parts, selection: Selection, request: Request, folder: Path, notes: list[str]
) -> None:
    """Nothing depends on these rows, so a fault in them is only a reason to go without."""
    try:
        require_numbers(*(view.members["validation"] for view in selection.views))
        pairs = Pairs(selection, "validation", request, notes)
        part = pairs.part(folder)
        if _widths(part) != _widths(found.parts["train"]):
            raise ValueError("They have other columns than the training rows.")
    except ValueError as error:
        warn(f"The validation rows are not read. {error}")
    else:
        if len(part):
            found.parts["validation"] = part
            found.used |= pairs.used()
            selection.parts += ("validation",)


def _widths(part: Part) -> list[int]:
    return [] if part.views is None else [array.shape[1] for array in part.views.arrays]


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
    names = plain(selection.label_names.main.array()).tolist()
    if labels[0].ndim == 2:
        starts = [0] if labels[0].shape[1] == len(names) else []
    else:
        least, most = min(part.min() for part in labels), max(part.max() for part in labels)
        starts = [start for start in (0, 1) if start <= least and most < len(names) + start]
    if len(starts) == 1:
        return dict(enumerate(names, starts[0]))
    notes.append("the label names are not used: it is not clear which label has which")
    return None
