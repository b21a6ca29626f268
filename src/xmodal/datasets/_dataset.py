"""What `load` returns."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from xmodal._core.repeated import Repeated
from xmodal._core.views import Views
from xmodal.datasets._layout import Layout


@dataclass(frozen=True, eq=False)
class Part:
    """The training, validation, test or gallery rows of a data set.

    Where a photo has several captions, there is a row a caption. The photos' view is then a
    `Repeated`, and their labels, ids and paths stand beside each of their captions.

    Attributes
    ----------
    views : Views or None
        None only where the files hold labels alone.
    labels : ndarray or None
        Class ids or names, a 0/1 matrix with one column a label, or an array of sets.
    ids : ndarray or None
        A number or a string for each item.
    images : dict
        For each view that has image files, an array with each item's path.
    """

    views: Views | None
    labels: np.ndarray | None = None
    ids: np.ndarray | None = None
    images: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        rows = self.labels if self.views is None else self.views
        return 0 if rows is None else len(rows)

    def __repr__(self) -> str:
        contents = [] if self.views is None else [repr(self.views)]
        if self.labels is not None:
            contents.append(f"labels: {' × '.join(map(str, self.labels.shape))}")
        if self.ids is not None:
            contents.append("ids")
        return f"Part({', '.join(contents)})"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Paired features, as read from files. Print it to see what was understood.

    Attributes
    ----------
    path : Path
    train : Part
        All the items, if there is no split.
    test : Part or None
        The test items, or the queries.
    gallery : Part or None
        The database that the queries search. It is `train` itself unless the files tell them apart.
    validation : Part or None
        The files' own validation or dev part. It is `train` too, if they have no training part.
    label_names : dict or None
        The name of each class id, or of each column number of a label matrix.
    notes : tuple of str
        Which variable or file became what, and what was ignored.
    layout : Layout
        The same in full, to be saved, edited and given back to `load`.
    """

    path: Path
    train: Part
    test: Part | None = None
    gallery: Part | None = None
    label_names: dict[int, str] | None = None
    notes: tuple[str, ...] = ()
    #: The headings of each view that came from a table.
    _columns: dict[str, list[str] | None] = field(default_factory=dict)
    validation: Part | None = None
    layout: Layout | None = None

    def _with_views(self, names: dict[str, str]) -> "Dataset":
        """Only some views, as {new name: present name}. Parts that were one object stay one."""

        def chosen(part: Any) -> Part:
            views = Views({new: part.views[old] for new, old in names.items()})
            images = {new: part.images[old] for new, old in names.items() if old in part.images}
            return replace(part, views=views, images=images)

        made = {part: chosen(part) for part in self._parts().values()}
        parts: Any = {name: made[part] for name, part in self._parts().items()}
        return replace(self, **parts)

    def _parts(self) -> dict[str, Part]:
        names = ("train", "validation", "test", "gallery")
        return {name: part for name in names if (part := getattr(self, name)) is not None}

    def __repr__(self) -> str:
        parts = self._parts()
        summary = ", ".join(_size(part, name) for name, part in parts.items())
        summary = summary if len(parts) > 1 else f"{_size(self.train, 'items')}, no split"
        return "\n  ".join([f"{self.path}: {summary}", *self.notes])


def _size(part: Part, name: str) -> str:
    for array in () if part.views is None else part.views.arrays:
        if isinstance(array, Repeated):
            return f"{np.count_nonzero(np.bincount(array.index)):,} {name} in {len(part):,} pairs"
    return f"{len(part):,} {name}"
