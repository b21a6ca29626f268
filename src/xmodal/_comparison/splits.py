"""The data of a comparison, and how it is split for each repeat."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from numbers import Integral
from typing import Any

import numpy as np

from xmodal._core.blocks import sum_blocks
from xmodal._core.copies import with_items
from xmodal._core.frames import require_same_order
from xmodal._core.groups import find_groups, item_groups
from xmodal._core.labels import Labels, encode_labels, share_names
from xmodal._core.leaks import declare_copies
from xmodal._core.params import check_float
from xmodal._core.rows import Rows, block_rows
from xmodal._core.views import Views, matched
from xmodal._core.work import SERIAL
from xmodal._evaluation.distinct import declared_index

#: Tuning holds out this share of the training items, but no more than `MAX_VALIDATION`.
VALIDATION_SHARE = 0.25
MAX_VALIDATION = 5000


@dataclass(frozen=True)
class Subset:
    """Some rows. Those that share an item have one number in `groups`, which counts from 0."""

    views: Views
    labels: Labels | None
    groups: np.ndarray

    def __len__(self) -> int:
        """The number of items: a photo with its captions is one."""
        return int(self.groups.max(initial=-1)) + 1

    @property
    def repeated(self) -> bool:
        """Whether any view is `Repeated`."""
        return any(declared_index(view) is not None for view in self.views.arrays)

    def divide(self, n_held_out: int, random: np.random.Generator) -> tuple["Subset", "Subset"]:
        """Split off a random sample of the items. Returns the rest, and then the sample."""
        held_out = (random.permutation(len(self)) < n_held_out)[self.groups]
        return self._take(~held_out), self._take(held_out)

    def _take(self, rows: np.ndarray) -> "Subset":
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return Subset(self.views[rows], None if self.labels is None else self.labels[rows], groups)


@dataclass(frozen=True)
class Split:
    """What every model gets in one repeat. Without a `gallery`, the test items are searched."""

    train: Subset
    test: Subset
    gallery: Subset | None
    seed: int

    def validation_split(self) -> tuple[Subset, Subset]:
        """The training items, divided for tuning."""
        size = min(round(VALIDATION_SHARE * len(self.train)), MAX_VALIDATION)
        return self.train.divide(size, np.random.default_rng(self.seed))


@dataclass(frozen=True)
class Design:
    """The data, and how many of its items are tested in each repeat."""

    data: Subset
    test: Subset | None
    gallery: Subset | None
    n_test: int
    #: Whether each repeat's training items are its gallery.
    searches_train: bool = False

    @classmethod
    def read(cls, given: dict[tuple[str, str], tuple[Any, Any]], test_size: Any) -> "Design":
        """Check the views and labels of the data, test and gallery, keyed by their keywords.

        Faults in the data are found here, where rows still have the user's numbers, and so that
        they are not reported as the failure of every model.
        """
        parts: list[Subset | None] = []
        for names, (views, labels) in given.items():
            parts.append(_read_part(views, labels, names, parts[0] if parts else None))
        data, test, gallery = parts
        if data is None or len(data.views.names) < 2:
            raise ValueError("compare needs two or more views.")
        if gallery is not None and (test is None or data.labels is None):
            raise ValueError("A separate gallery needs test= as its queries, and labels.")
        if data.labels is not None:
            share_names([p.labels for p in parts if p is not None and p.labels is not None])
        n_test = _count(test_size, len(data)) if test is None else len(test)
        n_train = len(data) - n_test * (test is None)
        if min(n_train, n_test) < 2:
            raise ValueError(
                f"There would be {max(n_train, 0)} training and {n_test} test rows, but each side "
                "needs at least 2. Check test_size and the data."
                + " Rows that share an item count as one."
                * (len(data) < len(data.views))
            )
        return cls(data, test, gallery, n_test)

    @property
    def n_train(self) -> int:
        """The number of items that a model is fitted on."""
        return len(self.data) - self.n_test * (self.test is None)

    @property
    def n_gallery(self) -> int | None:
        """The number of items in the gallery, if it is separate from the queries."""
        if self.searches_train:
            return self.n_train
        return None if self.gallery is None else len(self.gallery)

    @property
    def directions(self) -> list[tuple[str, str]]:
        """Each (query view, gallery view)."""
        return list(permutations(self.data.views.names, 2))

    def splits(self, n_repeats: int, random_state: Any) -> Iterator[Split]:
        """Each repeat in turn, so that only one split is in memory."""
        random = np.random.default_rng(random_state)
        for _ in range(n_repeats):
            seed = int(random.integers(2**31))
            train, test = self.data, self.test
            if test is None:
                train, test = self.data.divide(self.n_test, random)
            yield Split(train, test, train if self.searches_train else self.gallery, seed)


def _count(test_size: Any, n_items: int) -> int:
    if isinstance(test_size, Integral):
        return int(test_size)
    return round(check_float("test_size, as a share,", test_size, positive=True, most=1) * n_items)


def _read_part(
    views: Any, labels: Any, keywords: tuple[str, str], data: Subset | None
) -> Subset | None:
    keyword, labels_keyword = keywords
    if views is None:
        if labels is not None:
            raise ValueError(f"{labels_keyword} was given without {keyword}.")
        return None
    views = Views(views)
    if data is not None:
        if (labels is None) != (data.labels is None):
            raise ValueError(f"Give both y and {labels_keyword}, or neither.")
        views = _like(views, data.views, keyword)
    where = "" if data is None else f" of {keyword}"
    read = [Rows(views[name], f"View {name!r}{where}") for name in views.names]
    for rows in (rows for rows in read if rows.mask.any()):
        size = block_rows(1 if rows.sparse else rows.shape[1])
        sum_blocks(lambda *_: [0], [rows.stored.distinct()[0]], None, SERIAL, size=size)
    require_same_order(
        {f"view {n!r}{where}": views[n] for n in views.names} | {labels_keyword: labels}
    )
    labels = None if labels is None else encode_labels(labels, len(views), labels_keyword)
    if any(rows.index is not None for rows in read):
        groups = find_groups(read, SERIAL)
    else:  # equal rows that only describe a class must not take the whole class to one side
        groups = item_groups(with_items(read, SERIAL, thorough=True), labels)
    views = declare_copies(views, SERIAL, labels)
    return Subset(views, labels, np.arange(len(views)) if groups is None else groups)


def _like(views: Views, training: Views, keyword: str) -> Views:
    """The views under the training views' names, and in their order."""
    names = training.names
    if (known := matched(views, names)) is not None:
        views = known
    if views.names != names or any(views[n].shape[1] != training[n].shape[1] for n in names):
        raise ValueError(f"{keyword} is {views}, which does not match the training {training}.")
    return views
