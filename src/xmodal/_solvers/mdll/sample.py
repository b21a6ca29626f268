"""A bounded sample of labelled pairs to validate on, the same however the rows are batched."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xmodal._core.groups import complete, item_groups
from xmodal._core.labels import Labels, concatenate
from xmodal._core.rows import Rows, dense
from xmodal._solvers.block_reader import Projection

SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class LabelledSample:
    """Labelled pairs, in memory. ``a + b`` is the sample of the rows of both.

    Each group has a random key, made from its place among the labelled pairs, and the sample is
    the rows with the lowest keys.
    """

    views: list[np.ndarray]
    labels: Labels
    keys: np.ndarray

    @classmethod
    def of(
        cls,
        views: Sequence[Rows],
        labels: Labels,
        projections: Sequence[Projection | None],
        earlier: int = 0,
    ) -> "LabelledSample":
        """Sample these rows. `earlier` is the number of labelled pairs in previous batches."""
        rows = np.flatnonzero(complete(views) & (labels.index >= 0))
        groups = item_groups([view.take(rows) for view in views], labels[rows])
        firsts = np.arange(len(rows))
        if groups is not None:
            firsts = np.unique(groups, return_index=True)[1][groups]
        keys = np.random.PCG64(0).advance(earlier).random_raw(len(rows))[firsts]
        chosen = _lowest(keys)
        taken = [view.take(rows[chosen]) for view in views]
        taken = [t.map(*p) if p else t for t, p in zip(taken, projections, strict=True)]
        arrays = [dense(t.load()).copy() if len(t) else np.zeros(t.shape, t.dtype) for t in taken]
        return cls(arrays, labels[rows[chosen]], keys[chosen])

    def __add__(self, other: "LabelledSample") -> "LabelledSample":
        keys = np.r_[self.keys, other.keys]
        chosen = _lowest(keys)
        views = [np.vstack(both)[chosen] for both in zip(self.views, other.views, strict=True)]
        return LabelledSample(views, concatenate([self.labels, other.labels])[chosen], keys[chosen])

    def state(self) -> dict[str, Any]:
        """Plain values that can be saved."""
        return vars(self) | {"labels": dict(vars(self.labels))}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "LabelledSample":
        """The reverse of `state`."""
        return cls(state["views"], Labels(**state["labels"]), state["keys"])


def _lowest(keys: np.ndarray) -> np.ndarray:
    return np.sort(np.argsort(keys, kind="stable")[:SAMPLE_ROWS])
