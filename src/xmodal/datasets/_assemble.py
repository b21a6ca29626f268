"""Building a data set's parts from a layout. Nothing is guessed: a mismatch is an error."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from xmodal._core.on_disk import OnDisk, as_matrix, repeat_rows, take_rows
from xmodal._core.partial import Partial
from xmodal._core.views import Views
from xmodal._tables.matching import first_rows
from xmodal._tables.names import part_named
from xmodal.datasets._alignment import Alignment
from xmodal.datasets._dataset import Part
from xmodal.datasets._formats.arrays import Array
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._formats.images import find_images
from xmodal.datasets._formats.large import factorized, is_label_matrix, is_large
from xmodal.datasets._labels import labels_at, read_labels
from xmodal.datasets._layout import Entry, Layout, PartLayout


class Assembled(NamedTuple):
    """The parts as the files have them.

    Attributes
    ----------
    columns : dict
        The headings of each view that came from a table.
    masks : dict
        The rows that the split of a data set in one part gives to each new part.
    items : array or None
        For a data set in one part, of items with several pairs: each row's item.
    """

    parts: dict[str, Part]
    label_names: dict[int, str] | None
    columns: dict[str, list[str] | None]
    masks: dict[str, np.ndarray]
    items: np.ndarray | None


def assemble(contents: Contents, layout: Layout, notes: list[str], lazy: bool) -> Assembled:
    """If `lazy`, large label matrices and the names that `xmodal encode` wrote stay on disk."""
    layouts = {key: PartLayout.of(part) for key, part in layout["parts"].items()}
    _require_alike(layouts)
    first = next(iter(layouts.values()))
    columns = {name: contents.array(entry.source).columns for name, entry in first.views.items()}
    stored = {key: contents.array(p.labels.source) for key, p in layouts.items() if p.labels}
    labels = _labels(list(stored.values()), layout.get("label_text", {}), lazy)
    label_columns = next(iter(stored.values())).columns if labels and labels[0].ndim == 2 else None
    read = dict(zip(stored, labels, strict=True))
    parts = {}
    for key, part in layouts.items():
        aligned = Alignment(contents, part, notes)
        views = {name: _view(aligned, part.views[name], columns[name]) for name in columns}
        ids = part.ids and _ids(aligned, part.ids, lazy)
        found = None
        if part.labels:
            found = _in_column_order(read[key], stored[key], label_columns)
            if not aligned.is_in_step(part.labels):
                found = labels_at(found, aligned.rows(part.labels))
        parts[key] = Part(Views(views) if views else None, found, ids, _images(aligned, part, ids))
    if len({tuple(v.shape[1] for v in p.views.arrays) for p in parts.values() if p.views}) > 1:
        raise ValueError("The parts do not fit together: a view needs the same columns in each.")
    names = dict(enumerate(label_columns)) if label_columns else None
    if named := layout.get("label_names"):
        values = contents.ids(named["source"]).values.tolist()
        names = dict(enumerate(values, named.get("counts_from", 0)))
    items = aligned.taken.get("item") if len(parts) == 1 else None
    return Assembled(parts, names, columns, _masks(aligned, part.split), items)


def _require_alike(layouts: Mapping[str, PartLayout]) -> None:
    if len({frozenset(part.views) for part in layouts.values()}) != 1:
        raise ValueError("The layout needs parts, each with the same views.")
    if len(layouts) > 1 and ("all" in layouts or any(part.split for part in layouts.values())):
        raise ValueError('A part that is "all" or has a split must be the only part.')
    if not all(part.views or part.labels for part in layouts.values()):
        raise ValueError("Each part of the layout needs views or labels.")


def _labels(stored: list[Array], text: Mapping[str, Any], lazy: bool) -> list[Any]:
    if lazy and any(is_large(a.value) for a in stored) and all(map(is_label_matrix, stored)):
        return [array.value for array in stored]  # they are checked as a model reads them
    return read_labels(stored, text)


def _view(aligned: Alignment, entry: Entry, columns: list[str] | None) -> Any:
    array = aligned.array(entry)
    array.require_numbers()
    value = _in_column_order(as_matrix(array.value), array, columns)
    if aligned.is_in_step(entry) and array.absent is None and not entry.repeats:
        return value
    rows = aligned.rows(entry)
    if array.absent is not None:
        rows = np.where(array.absent[rows], -1, rows)
    present = rows >= 0
    rows = rows[present]
    if entry.repeats:
        items = first_rows(aligned.contents.ids(entry.repeats.source).names)
        value = repeat_rows(value, rows[first_rows(items[aligned.rows(entry.repeats)[present]])])
    elif aligned.taken and entry.per == "item" and not entry.stacked:
        value = repeat_rows(value, rows)
    elif not np.array_equal(rows, np.arange(value.shape[0])):
        value = take_rows(value, rows)
    if not present.all():
        aligned.notes.append(f"{array.origin} is missing in {(~present).sum():,} rows")
    return value if present.all() else Partial(value, present)


def _in_column_order(value: Any, array: Array, columns: list[str] | None) -> Any:
    """The columns of a test table in the order of the training table's."""
    if not (array.columns and columns) or array.columns == columns or value.ndim == 1:
        return value
    if sorted(array.columns) != sorted(set(columns)):
        raise ValueError(f"{array.origin} and the first part have different column names.")
    places = {name: place for place, name in enumerate(array.columns)}
    return value[:, [places[name] for name in columns]]


def _ids(aligned: Alignment, entry: Entry, lazy: bool) -> Any:
    array = aligned.contents.ids(entry.source)
    are_encoded = isinstance(array.value, OnDisk) and not array.numeric
    names = array.value if lazy and are_encoded and is_large(array.value) else array.names
    if aligned.is_in_step(entry):
        return names
    if (rows := aligned.rows(entry)).min() >= 0:
        return take_rows(names, rows)
    level = aligned.level_rows(entry.per)
    added = [None] * aligned.lengths[entry.per] + aligned.added[entry.per] + [None]
    return np.array(
        [added[at] if row < 0 else names[row] for row, at in zip(rows, level, strict=True)]
    )


def _images(aligned: Alignment, part: PartLayout, ids: Any) -> dict[str, np.ndarray]:
    """The pictures that views were read from, or else those that the ids name."""
    arrays = {name: aligned.array(entry) for name, entry in part.views.items()}
    if shown := {name: a.images for name, a in arrays.items() if a.images is not None}:
        return {name: paths[aligned.rows(part.views[name])] for name, paths in shown.items()}
    path = aligned.contents.path
    if not isinstance(ids, np.ndarray):
        return {}
    if not part.ids or (paths := find_images(path if path.is_dir() else path.parent, ids)) is None:
        return {}
    called = aligned.contents.ids(part.ids.source).name
    names = [n for n in arrays if called.startswith(n) or n.lower().startswith(("image", "img"))]
    return dict.fromkeys(names[:1], paths)


def _masks(aligned: Alignment, split: Mapping[str, Entry]) -> dict[str, np.ndarray]:
    masks = {}
    for key, entry in split.items():
        if entry.is_list:
            masks[key] = aligned.listed(entry)
        else:
            found = marked(aligned.contents.ids(entry.source), key)
            if not aligned.is_in_step(entry):
                rows = aligned.rows(entry)
                found = {part: mask[rows] & (rows >= 0) for part, mask in found.items()}
            masks |= found
    return masks


def marked(marker: Array, key: str) -> dict[str, np.ndarray]:
    """A mask for each part that the words name, or a 0/1 vector as the mask of part `key`."""
    if marker.numeric:
        if not np.isin(marker.values, (0, 1)).all():
            raise ValueError(f"{marker} is neither a mask nor words such as train and test.")
        return {"train" if key == "all" else key: marker.values == 1}
    index, found = factorized(marker.values)
    words = [word if isinstance(word, str) else "" for word in found.tolist()]
    if unknown := [word for word in words if word and not part_named(word)]:
        raise ValueError(f"{marker} holds {unknown[0]!r}, where train or test is expected.")
    if not any(words):
        raise ValueError(f"{marker} is empty. Pass split=False.")
    named = np.array([part_named(word) or "" for word in words])
    return {part: (named == part)[index] for part in [*named.tolist(), ""]}
