"""Guards for scores: copies count as one item, and test rows must not have been trained on."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xmodal._core.copies import (
    MATERIAL,
    fingerprints,
    first_rows,
    numbered,
    sample_rules_out_copies,
    with_items,
)
from xmodal._core.groups import item_groups
from xmodal._core.labels import encode_labels
from xmodal._core.repeated import IndirectView, Repeated
from xmodal._core.rows import Rows
from xmodal._core.views import Views
from xmodal._core.work import Work

#: Public sets have a few duplicates across their splits. More than this share is a leak.
LEAKING = 0.05
#: A sample of training rows is drawn in this many runs, which are cheap to read from disk.
_RUNS = 16


def declare_copies(views: Views, work: Work, labels: Any = None, *, sure: bool = False) -> Views:
    """The views, with `Repeated` in place of a plain one whose equal rows are one item.

    With labels, or if `sure`, that takes two rows an item on average: papers score a few equal
    rows as they stand. Equal rows with different labels, or that only describe a class, stay rows.
    """
    if len(views) < 2 or any(isinstance(view, IndirectView | Rows) for view in views.arrays):
        return views
    try:
        rows = [Rows(view, "A view") for view in views.arrays]
        if sample_rules_out_copies(rows, work):
            return views
        found = with_items(rows, work, thorough=True)
    except ValueError:  # no finite matrix, which the model either takes or points out
        return views
    labels = None if labels is None else encode_labels(labels, len(views), "labels")
    most = len(views) * (0.5 if sure or labels is not None else 1 - MATERIAL)
    declared = dict(zip(views.names, views.arrays, strict=True))
    for name, view in zip(views.names, found, strict=True):
        if view.index is None or view.index.max() >= most or item_groups([view], labels) is None:
            continue
        first = first_rows(view.index)[view.index]
        if labels is None or np.array_equal(labels.index[first], labels.index):
            declared[name] = Repeated._of(views[name], first)
    return Views(declared)


@dataclass(frozen=True)
class TrainingRows:
    """The fingerprints of training rows, or of a sample of them, by which they are known again.

    Attributes
    ----------
    keys : list of lists of int
        For each view, a fingerprint a row.
    repeated : list of bool
        For each view, whether its rows are items that stand in several pairs.
    """

    n_rows: int
    keys: list[list[int]]
    repeated: list[bool]

    @classmethod
    def of(cls, views: Views, work: Work, size: int | None = None) -> Self:
        """The fingerprints of all the rows, or of about `size` of them."""
        read = [Rows(view, "A view") for view in views.arrays]
        if size is not None and size < len(views):
            starts = np.linspace(0, len(views) - size // _RUNS, _RUNS).astype(int)
            rows = np.unique(starts[:, None] + np.arange(size // _RUNS))
            read = [view.take(rows) for view in read]
        keys = [fingerprints(view, work, single=True).tolist() for view in read]
        return cls(len(views), keys, [view.index is not None for view in read])

    @property
    def is_whole(self) -> bool:
        return len(self.keys[0]) == self.n_rows

    def share_in(self, test: Views, work: Work) -> float:
        """The share of the test rows that were trained on, as a pair or by a repeated item."""
        found = self.of(test, work)
        keys = [np.array(a + b, np.uint64) for a, b in zip(self.keys, found.keys, strict=True)]
        n_known = len(self.keys[0])
        rich = [key & np.uint64(1) > 0 for key in keys]
        ways = [(numbered(*keys), np.any(rich, axis=0))]
        for key, is_rich, *repeats in zip(keys, rich, self.repeated, found.repeated, strict=True):
            # A few items that stand beside very many rows describe classes, and are meant to recur.
            if any(repeats) and len(np.unique(key)) ** 2 > len(key):
                ways.append((key, is_rich))
        seen = np.any([(np.isin(key, key[:n_known]) & ok)[n_known:] for key, ok in ways], axis=0)
        if not self.is_whole and seen.sum() < 3:  # too few to estimate from
            return 0.0
        return min(1.0, float(seen.mean()) * self.n_rows / n_known)

    def require_held_out(self, test: Views, work: Work, what: str, advice: str) -> None:
        """Refuse test rows of which more than a stray few were trained on."""
        _refuse(self.share_in(test, work) if len(test) else 0, what, advice)


def require_held_out(
    train: Views, test: Views, work: Work, what: str, advice: str, size: int | None = None
) -> None:
    """The same in one call. Views that are not finite are left for the model to point out."""
    try:
        share = TrainingRows.of(train, work, size).share_in(test, work)
    except ValueError:
        return
    _refuse(share, what, advice)


def _refuse(share: float, what: str, advice: str) -> None:
    if share > LEAKING:
        how_many = "All" if share == 1 else f"About {share:.0%}"
        raise ValueError(
            f"{how_many} of {what} are training rows, or show an item of one, so their "
            f"scores would be too high. {advice}"
        )
